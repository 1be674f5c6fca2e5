"""Runs many programs over many rows. The rest of this package is imported at the first call."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal

from emberc import Program
from emberjit.limits import Limits
from emberjit.policy import Machine, TierPolicy
from emberjit.runtime.loading.sources import Source

if TYPE_CHECKING:
    from concurrent.futures import Executor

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
    engine: str | TierPolicy | Machine = "auto",
    modules: Mapping[str, Source | Program] | None = None,
    seed: int = 0,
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
    from emberjit.batches.data.table import InputTable
    from emberjit.batches.options import Options
    from emberjit.batches.running import run_batch
    from emberjit.batches.watch import Watch

    options = Options(function, on_error, threads, inputs, limits, engine, modules, seed, path, arguments, returns)
    return run_batch(programs, InputTable(data), options, Watch(options.limits, progress), executor, stdout)
