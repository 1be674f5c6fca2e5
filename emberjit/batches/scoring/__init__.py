"""Scores, predicts with and fits many programs. The rest of this package is imported at the first call."""

from collections.abc import Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, Literal

from emberc import Program
from emberjit.limits import Limits
from emberjit.policy import Machine, TierPolicy
from emberjit.runtime.loading.sources import Source

if TYPE_CHECKING:
    from concurrent.futures import Executor


def score(
    programs: Source | Program | Iterable[Source | Program],
    data: Any,
    target: Any,
    *,
    loss: Literal["mse", "mae", "log_loss", "accuracy"] = "mse",
    weights: Any = None,
    scale: bool = False,
    exact: bool = True,
    function: str | None = None,
    on_error: Literal["raise", "collect"] = "collect",
    threads: int | None = None,
    executor: "Executor | None" = None,
    inputs: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    engine: str | TierPolicy | Machine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    stdout: IO[Any] | None = None,
    path: Literal["auto", "rows"] = "auto",
    progress: bool | None = None,
) -> Any:
    """Returns each program's mean loss over the rows of `data`: an array, or one float for one program.

    `programs` may be a `Population`. `target` and `weights` are each a column's name, or an array. No program can
    read the target's column. One that fails on any row, or gives NaN or no number, scores worst: infinity, or minus
    infinity for accuracy. `scale=True` gives the squared error that is left after the best `a * f(x) + b`.
    `exact=False` lets `sin`, `cos`, `exp` and `log` differ in the last bit. The other options are those of `batch`.
    """
    from emberjit.batches.scoring import calls

    settings = calls.Settings(function, on_error, threads, inputs, limits, engine, modules, seed, path)
    scorer = calls.open_scorer(data, settings, exact, executor, stdout, progress)
    return calls.score(programs, scorer, settings, loss, target, weights, scale)


def predict(
    programs: Source | Program | Iterable[Source | Program],
    data: Any,
    *,
    exact: bool = True,
    function: str | None = None,
    on_error: Literal["raise", "collect"] = "collect",
    threads: int | None = None,
    executor: "Executor | None" = None,
    inputs: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    engine: str | TierPolicy | Machine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    stdout: IO[Any] | None = None,
    path: Literal["auto", "rows"] = "auto",
    progress: bool | None = None,
) -> Any:
    """Returns each program's result on each row of `data`, as float64 of shape (programs, rows), or (rows,) for one.

    A boolean is 0 or 1. A row that fails, or gives no number, is NaN. The options are those of `score`.
    """
    from emberjit.batches.scoring import calls

    settings = calls.Settings(function, on_error, threads, inputs, limits, engine, modules, seed, path)
    scorer = calls.open_scorer(data, settings, exact, executor, stdout, progress)
    return calls.predict(programs, scorer, settings)


def fit(
    programs: Source | Program | Iterable[Source | Program],
    data: Any,
    target: Any,
    *,
    steps: int = 10,
    weights: Any = None,
    exact: bool = True,
    function: str | None = None,
    threads: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    engine: str | TierPolicy | Machine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    stdout: IO[Any] | None = None,
    path: Literal["auto", "rows"] = "auto",
) -> Any:
    """Returns the programs with their float constants tuned by least squares, in up to `steps` steps each.

    A `Population` gives a new one. A list gives a list, and one program gives one: source for source, and a `Program`
    for a `Program`. No program's squared error gets worse. The other options are those of `score`.
    """
    from emberjit.batches.scoring import calls

    settings = calls.Settings(function, "collect", threads, inputs, limits, engine, modules, seed, path)
    scorer = calls.open_scorer(data, settings, exact, None, stdout, False)
    return calls.fit(programs, scorer, settings, target, weights, steps)
