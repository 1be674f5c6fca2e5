"""Plans programs a wave at a time. A wave is a few thousand of them, which one call of the kernel can run together."""

from collections.abc import Sequence
from typing import IO, Any, Final, NamedTuple

import numpy as np

from emberc import EmberError, Program
from emberjit.abi.columns import FORMS, IMMEDIATE, REFUSED
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.batches.columns.formulas import Formulas, gather, translate
from emberjit.batches.columns.kernel import Words
from emberjit.batches.columns.names import RESERVED_COLUMNS, Layout, Meaning, global_meaning
from emberjit.batches.columns.planning import ColumnProgram, fuel_limit, tight_limit
from emberjit.batches.columns.tracing import MATH
from emberjit.batches.data.table import InputTable
from emberjit.batches.options import Options
from emberjit.batches.rows.jobs import BatchJob, prepare
from emberjit.batches.scoring.population import Population
from emberjit.batches.watch import Watch
from emberjit.runtime.loading.sources import Source, program_within

_SPARE_FUEL: Final = 64
"""More than a row pays to start and to end, apart from the strings of its program."""


class PackedCode(NamedTuple):
    """Holds the column code of several programs end to end. Each leaves a float in the accumulator."""

    code: Words
    bounds: Words
    layout: Layout

    @property
    def programs(self) -> int:
        return len(self.bounds) - 1

    def part(self, first: int, last: int) -> "PackedCode":
        """Returns the code of the programs from `first` up to `last`."""
        bounds = self.bounds[first : last + 1]
        return PackedCode(self.code[bounds[0] : bounds[-1]], bounds - bounds[0], self.layout)


class Wave(NamedTuple):
    """Holds the planned programs of one wave."""

    bundle: PackedCode
    jobs: list[BatchJob]
    """Those that run by rows."""
    numbers: Words
    """Which program each of the bundle's is, and then each of the jobs. The rest could not be prepared."""
    errors: dict[int, EmberError]


class WavePlanner:
    """Sorts programs into those for the column kernel, those that run by rows, and those that cannot run."""

    def __init__(self, table: InputTable, options: Options, watch: Watch, stdout: IO[Any] | None) -> None:
        self._table = table
        self._options = options
        self._watch = watch
        self._stdout = stdout
        replaces_math = "math" in (options.inputs or ())
        self._uses_formulas = not (
            options.function or options.forces_rows or replaces_math or tight_limit(options.limits)
        )

    def plan(self, codes: Sequence[Source | Program], start: int, stop: int) -> Wave:
        """Plans the programs from `start` up to `stop`: single expressions all at once, and others one by one."""
        layout = Layout()
        errors = dict[int, EmberError]()
        others = np.arange(start, stop)
        numbers = list[int]()
        parts = [np.empty((0, 2), np.int64)]
        starts = list[int]()
        programs = {} if isinstance(codes, Population) else _compile(codes, start, stop, errors, self._watch)
        if errors:
            others = np.array([*programs], np.int64)
        if self._uses_formulas:
            formulas = codes.formulas(start, stop) if isinstance(codes, Population) else gather([*programs.values()])
            longest_name = max((len(each.name) for each in programs.values()), default=0)
            parts[0], offsets, is_done = self._translate(formulas, layout, longest_name)
            numbers = others[is_done].tolist()
            starts = offsets[is_done].tolist()
            others = others[~is_done]
        jobs = dict[int, BatchJob]()
        size = len(parts[0])
        for number in others.tolist():
            job = prepare(programs.get(number) or codes[number], self._table, self._options, self._watch, self._stdout)
            self._watch.check()
            if job.error:
                errors[number] = job.error
            elif isinstance(planned := job.plan_columns(self._table, self._options, predicts=True), ColumnProgram):
                numbers.append(number)
                starts.append(size)
                parts.append(_relocated(planned, layout))
                size += len(planned.code)
            else:
                jobs[number] = job
        bundle = PackedCode(np.concatenate(parts) if len(parts) > 1 else parts[0], np.array([*starts, size]), layout)
        return Wave(bundle, [*jobs.values()], np.array([*numbers, *jobs], np.int64), errors)

    def _translate(self, formulas: Formulas, layout: Layout, longest_name: int) -> tuple[Words, Words, np.ndarray]:
        """Returns the column code of formulas, where each starts, and which of them can use it."""
        meanings = {name: self._meaning(name, formulas.is_postfix) for name in formulas.reads()}
        translated = translate(formulas, meanings, layout, True)
        # Any program that might come near its limit is planned alone, with its exact fuel.
        to_start = _SPARE_FUEL + longest_name + sum(OBJECT_FUEL + len(name) for name in formulas.names)
        is_safe = translated.fuel + translated.varying_fuel + to_start <= fuel_limit(self._options.limits)
        return translated.code, translated.starts, (translated.starts != REFUSED) & is_safe

    def _meaning(self, name: str, is_postfix: bool) -> Meaning:
        """Returns what a global stands for in a formula. One that cannot use it is refused, and prepared alone."""
        if name == "math" and not is_postfix:
            return MATH
        if name in self._table and (refusal := self._table.refusal(name)):
            return str(refusal)
        return global_meaning(name, self._table.read([name]), self._options.inputs or {})


def _compile(
    codes: Sequence[Source | Program], start: int, stop: int, errors: dict[int, EmberError], watch: Watch
) -> dict[int, Program]:
    """Returns by number the programs that compile, and adds the errors of the others to `errors`."""
    programs = {}
    for number, code in enumerate(codes[start:stop], start):
        if isinstance(code, Program):
            programs[number] = code
            continue
        watch.check()
        try:
            programs[number] = program_within(code, watch)
        except EmberError as error:
            errors[number] = error.with_traceback(None)
    return programs


def _relocated(program: ColumnProgram, layout: Layout) -> Words:
    """Returns a program's code, with the columns at their places in a shared layout."""
    places = np.array([*range(RESERVED_COLUMNS), *map(layout.place, program.layout.places)])
    code = program.code.copy()
    # An instruction's first word is `operation * FORMS + form`. An operand below zero is a temporary.
    is_column = (code[:, 0] % FORMS & IMMEDIATE == 0) & (code[:, 1] >= 0)
    code[is_column, 1] = places[code[is_column, 1]]
    return code
