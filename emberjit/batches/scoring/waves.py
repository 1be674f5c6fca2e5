"""Plans programs a wave at a time. A wave is a few thousand of them, which one job runs together."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import IO, Any, Final, NamedTuple

import numpy as np

from emberc import Program
from emberjit.abi.columns import FORMS, IMMEDIATE, RESERVED_COLUMNS, Operation
from emberjit.batches.columns.code import pack_code, step
from emberjit.batches.columns.formulas import Formulas, Translated, gather, translate
from emberjit.batches.columns.names import Layout, Meaning, global_meaning
from emberjit.batches.columns.planning import ColumnProgram, tight_limit
from emberjit.batches.columns.tracing import MATH
from emberjit.batches.data.table import Data, InputTable
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import BatchJob, prepare_job
from emberjit.batches.running import is_one_program
from emberjit.batches.scoring.population import Population
from emberjit.batches.scoring.tasks import ColumnTask, RowTask
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError
from emberjit.runtime.loading.sources import Source

_SPARE_FUEL: Final = 128
"""More than a row pays to start and to end, apart from the strings of its program."""
_WAVE: Final = 2048
"""The programs that are planned, and kept, at a time."""
_LEAST_WAVE: Final = 128
_WAVES_PER_THREAD: Final = 4
_KEPT_PLANS: Final = 64
_MOST_KEPT_BYTES: Final = 16 << 10
"""The plans of small waves are kept, since making one would be a good part of a call on few rows."""

_NO_RESULT: Final = pack_code([step(Operation.LOAD, math.nan), step(Operation.FINISH)])


class Programs(NamedTuple):
    """The programs of one call."""

    codes: Sequence[Source | Program]
    """A list, or else a population."""
    is_single: bool
    """Whether one was given, and not a collection."""

    @classmethod
    def of(cls, given: Any) -> "Programs":
        """Takes one program, a population, or any other collection of programs."""
        if type(given) is list or type(given) is Population:
            return cls(given, False)
        if isinstance(given, (str, Program)) or is_one_program(given):
            return cls([given], True)
        return cls(given if isinstance(given, Population) else list(given), False)


class Wave(NamedTuple):
    """Holds the planned programs of one wave."""

    span: slice
    by_columns: ColumnTask
    """It has all of them. One that runs by rows, or cannot run, gives NaN there."""
    by_rows: RowTask | None
    row_numbers: list[int]
    """Which programs of the wave run by rows."""


class WavePlanner:
    """Sorts programs into those for the column kernel, those that run by rows, and those that cannot run."""

    def __init__(
        self, programs: Programs, table: InputTable, options: Options, exact: bool, watch: Watch, stdout: IO[Any] | None
    ) -> None:
        self.shares_calls = True
        """Whether a call on a bare column is worked out once for a wave."""
        self._codes = programs.codes
        self._is_population = type(programs.codes) is not list
        # With one program, or one vocabulary, a wrong name is the caller's mistake.
        self._raises_for_names = programs.is_single or self._is_population
        self._table = table
        self._options = options
        self._exact = exact
        self._watch = watch
        self._stdout = stdout

    def each_wave(self, work: Callable[[Wave, int], None], threads: int, largest: int = _WAVE) -> None:
        """Calls `work` with each wave, and the number of threads that it may use.

        If there are enough programs, threads take whole waves, so that they plan at the same time too.
        """
        count = len(self._codes)
        size = -(-count // (threads * _WAVES_PER_THREAD))
        size, sharers = (largest, 1) if threads == 1 or size < _LEAST_WAVE else (min(size, largest), threads)
        if 0 < count <= size:
            work(self._plan(0, count), threads)
            return
        self._watch.map(
            lambda start: work(self._plan(start, min(start + size, count)), threads // sharers),
            range(0, count, size),
            sharers,
        )

    def _plan(self, start: int, stop: int) -> Wave:
        """Plans the programs from `start` up to `stop`: formulas all at once, and others one by one."""
        data = Data(self._table.rows, {})
        translated, layout = self._translate(start, stop, data)
        code = translated.code
        jobs: dict[int, BatchJob] = {}
        if translated.refusals:
            layout = layout.copy()
            parts: list[bytes] = []
            copied = 0
            for number, position in translated.refusals:
                planned = self._plan_alone(self._codes[start + number], layout)
                if isinstance(planned, BatchJob):
                    jobs[number] = planned
                parts += code[copied:position], _NO_RESULT if isinstance(planned, BatchJob) else planned
                copied = position
            code = b"".join([*parts, code[copied:]])
            data = self._table.read(source.name for source in layout.places)
        by_rows = None
        if jobs:
            rows = self._table.read(name for job in jobs.values() for name in job.columns)
            by_rows = RowTask([*jobs.values()], np.zeros(len(jobs), bool), rows, 0, self._options, self._exact)
        return Wave(slice(start, stop), ColumnTask(code, stop - start, layout, data, self._exact), by_rows, [*jobs])

    def _translate(self, start: int, stop: int, data: Data) -> tuple[Translated, Layout]:
        """Returns the column code of those that are formulas, and adds the columns that it reads to `data`."""
        options, check = self._options, self._watch.check
        if options.function or options.forces_rows or "math" in (options.inputs or ()) or tight_limit(options.limits):
            return Translated(b"", [(number, 0) for number in range(stop - start)], False, 0, 0), Layout()
        formulas = self._formulas(start, stop)
        meanings = tuple([self._meaning(name, data) for name in formulas.globals])
        request = formulas, meanings, self.shares_calls, options.limits.whole("fuel") - _SPARE_FUEL
        if len(formulas.tokens) < _MOST_KEPT_BYTES and options.limits.seconds is None:
            return _kept_translation(*request)
        return _translation(*request, check)

    def _formulas(self, start: int, stop: int) -> Formulas:
        codes = self._codes
        if self._is_population:
            return codes.formulas(start, stop)  # type: ignore[attr-defined, no-any-return]
        if len(codes) == 1 and type(code := codes[0]) in (str, Program):
            size = len(code.packed) + len(code.source) if isinstance(code, Program) else len(code)  # type: ignore[arg-type]
            if size < _MOST_KEPT_BYTES:
                return _kept_formula(code)  # type: ignore[arg-type]
        return gather(codes[start:stop], self._watch.check)

    def _meaning(self, name: str, data: Data) -> Meaning:
        """Returns what a global stands for in a formula. One that cannot use it is refused, and planned alone."""
        if name == "math" and not self._is_population:
            return MATH
        if name in self._table:
            try:
                data.columns[name] = self._table.column(name)
            except (ColumnError, ConversionError) as refusal:
                return str(refusal)
        return global_meaning(name, data, self._options.inputs or {})

    def _plan_alone(self, code: Source | Program, layout: Layout) -> bytes | BatchJob:
        """Returns a program's column code, or else its job if it has to run by rows."""
        job = prepare_job(code, self._table, self._options, self._watch, self._stdout)
        self._watch.check()
        if self._raises_for_names and isinstance(job.error, ColumnError | ConversionError):
            raise job.error
        if job.error:
            return _NO_RESULT
        planned = job.plan_columns(self._table, self._options, predicts=True)
        return _relocated(planned, layout) if isinstance(planned, ColumnProgram) else job


def _translation(
    formulas: Formulas, meanings: Sequence[Meaning], shares_calls: bool, fuel: int, check: Callable[[], object] = bool
) -> tuple[Translated, Layout]:
    layout = Layout()
    translated = translate(
        formulas, meanings, layout, predicts=True, shares_calls=shares_calls, fuel_limit=fuel, check=check
    )
    return translated, layout


_kept_translation = functools.lru_cache(_KEPT_PLANS)(_translation)


@functools.lru_cache(_KEPT_PLANS)
def _kept_formula(code: str | Program) -> Formulas:
    return gather([code])


def _relocated(program: ColumnProgram, layout: Layout) -> bytes:
    """Returns a program's code, with the columns at their places in a shared layout."""
    places = np.array([*range(RESERVED_COLUMNS), *map(layout.place, program.layout.places)])
    code = np.frombuffer(program.code, np.int64).reshape(-1, 2).copy()
    # An instruction's first word is `operation * FORMS + form`. An operand below zero is a temporary.
    is_column = (code[:, 0] % FORMS & IMMEDIATE == 0) & (code[:, 1] >= 0)
    code[is_column, 1] = places[code[is_column, 1]]
    return code.tobytes()
