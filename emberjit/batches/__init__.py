"""Runs many programs over many rows. The rest of this package is imported at the first call."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal

from emberc import Program
from emberjit.limits import Limits
from emberjit.policy import Engine
from emberjit.runtime.loading.sources import Source

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from emberjit.batches.answers import Grades
    from emberjit.batches.prepared import Rule
    from emberjit.batches.result import BatchResult


def batch(
    programs: Source | Program | Iterable[Source | Program],
    data: Any = None,
    *,
    function: str | None = None,
    arguments: Sequence[Hashable] | None = None,
    returns: Any = None,
    on_error: Literal["raise", "collect"] = "raise",
    threads: int | None = None,
    executor: "Executor | None" = None,
    inputs: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    engine: Engine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    strings: type[str] | type[bytes] = str,
    converters: Mapping[type, Callable[[Any], Any]] | None = None,
    none: Any = None,
    stdout: IO[Any] | Sequence[IO[Any]] | None = None,
    path: Literal["auto", "rows"] = "auto",
    progress: bool | None = None,
) -> "BatchResult":
    """Runs each program on each row of `data`: a mapping of names to columns, or a pandas, Polars or Arrow table.

    With `function`, the chunk runs once, and that function is called for each row, with the columns that its
    parameters name, or those in `arguments`. Without it, the chunk runs for each row, with the columns as globals.
    No row sees what another has changed. `returns` is a type that every result must fit: an Arrow type, or `bool`,
    `int`, `float` or `str`. `limits` hold for each row, with 1,000,000 fuel by default, but their `seconds` for the
    whole call.
    """
    from emberjit.batches.options import Options
    from emberjit.batches.running import run_batch
    from emberjit.batches.watch import Watch

    more = {"arguments": arguments, "returns": returns, "strings": strings, "converters": converters, "none": none}
    options = Options(function, on_error, threads, inputs, limits, engine, modules, seed, path, **more)
    return run_batch(programs, options.open(data), options, Watch(options.limits, progress), executor, stdout)


def prepare(
    programs: Source | Program | Iterable[Source | Program],
    *,
    executor: "Executor | None" = None,
    stdout: IO[Any] | Sequence[IO[Any]] | None = None,
    progress: bool | None = False,
    **options: Any,
) -> "Rule":
    """Compiles programs and runs their set-up, once. The options are those of `batch`.

    Calling the rule that it returns on a table does what `batch` would, and its `stream` does so a chunk at a time.
    """
    from emberjit.batches.options import Options
    from emberjit.batches.prepared import Rule

    rule = Rule(programs, Options(**options), executor, stdout, progress)
    rule.set_up()
    return rule


def scan(
    programs: Source | Program | Iterable[Source | Program],
    data: Any,
    *,
    by: Hashable | Sequence[Hashable] | None = None,
    executor: "Executor | None" = None,
    stdout: IO[Any] | Sequence[IO[Any]] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "BatchResult":
    """Does what `batch` does, but with memory: the rows of a group run in order, and each sees what the last one left.

    `by` names the column, or lists the columns, whose values tell the groups apart. Without it there is one group.
    Each starts from the state that set-up left. The results are in the table's order, and the options are `batch`'s.
    """
    from emberjit.batches.options import Options
    from emberjit.batches.running import Batch
    from emberjit.batches.scanning import groups_of
    from emberjit.batches.watch import Watch

    checked = Options(**options)
    checked.is_scan = True
    work = Batch(programs, checked, executor, stdout)
    watch = Watch(checked.limits, progress)
    table = checked.open(data)
    return work.run(table, watch, groups=groups_of(table, by, watch))


def grade(
    submissions: Source | Program | Iterable[Source | Program],
    cases: Any,
    expected: Any,
    *,
    function: str = "solve",
    executor: "Executor | None" = None,
    stdout: IO[Any] | Sequence[IO[Any]] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "Grades":
    """Calls each submission's `function` on each case. It returns `batch`'s result, with `passed` for each.

    `cases` is a table, or a list with a tuple of arguments for each case. `expected` has the right result for each, or
    names the column that does, which no submission can then read. Failures are collected, and `seconds` is for each
    submission, so that none can change another's verdict. The other options are those of `batch`.
    """
    from emberjit.batches.grading import run_grading
    from emberjit.batches.options import Options

    if function is None or options.pop("on_error", "collect") != "collect":
        raise ValueError("grade needs a function to call, and always collects errors")
    return run_grading(
        submissions, cases, expected, Options(function, "collect", **options), executor, stdout, progress
    )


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
    engine: Engine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    stdout: IO[Any] | None = None,
    converters: Mapping[type, Callable[[Any], Any]] | None = None,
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

    settings = calls.Settings(function, on_error, threads, inputs, limits, engine, modules, seed, path, converters)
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
    engine: Engine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    stdout: IO[Any] | None = None,
    converters: Mapping[type, Callable[[Any], Any]] | None = None,
    path: Literal["auto", "rows"] = "auto",
    progress: bool | None = None,
) -> Any:
    """Returns each program's result on each row of `data`, as float64 of shape (programs, rows), or (rows,) for one.

    A boolean is 0 or 1. A row that fails, or gives no number, is NaN. The options are those of `score`.
    """
    from emberjit.batches.scoring import calls

    settings = calls.Settings(function, on_error, threads, inputs, limits, engine, modules, seed, path, converters)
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
    engine: Engine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
    stdout: IO[Any] | None = None,
    converters: Mapping[type, Callable[[Any], Any]] | None = None,
    path: Literal["auto", "rows"] = "auto",
) -> Any:
    """Returns the programs with their float constants tuned by least squares, in up to `steps` steps each.

    A `Population` gives a new one. A list gives a list, and one program gives one: source for source, and a `Program`
    for a `Program`. No program's squared error gets worse. The other options are those of `score`.
    """
    from emberjit.batches.scoring import calls

    settings = calls.Settings(function, "collect", threads, inputs, limits, engine, modules, seed, path, converters)
    scorer = calls.open_scorer(data, settings, exact, None, stdout, False)
    return calls.fit(programs, scorer, settings, target, weights, steps)
