"""Runs threaded code in slices. Between them Python prints, grows the stacks, and sees Ctrl-C and the clock."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberjit.errors import ConversionError, LimitExceeded, ScriptError, StackFrame
from emberjit.lab.forth.compiler import compile
from emberjit.lab.forth.generator import STACK_DESIGNS, PrimitiveTable, primitive_table
from emberjit.lab.forth.layout import CELL_BYTES, FIRST_ADDRESS, ROW_BYTES, SLOTS, STEP, ForthState, StopReason
from emberjit.lab.forth.program import ForthInstruction, ForthProgram
from emberjit.lab.forth.threader import FUSIONS, thread
from emberjit.limits import UNLIMITED, LimitReached, Limits, Meter
from emberjit.runtime.output import Output

_FIRST_CELLS: Final = 64
_PRINTED_CELLS: Final = 2048
_WRITTEN_AT_ONCE: Final = 1 << 16
_FRAMES_AT_EACH_END: Final = 10
_MOST_SHOWN: Final = 9
"""`.s` shows this many cells from the top, as gforth does."""


class _Cells:
    """An array that machine code pushes to, through three fields of the state."""

    def __init__(self, state: ForthState, name: str) -> None:
        self._state = state
        self._base = f"{name}_base"
        self._top = f"{name}_top"
        self._end = f"{name}_end"
        self.array: NDArray[np.int64] = np.empty(0, np.int64)
        self._keep(0)

    @property
    def used(self) -> NDArray[np.int64]:
        return self.array[: (getattr(self._state, self._top) - self.array.ctypes.data) // CELL_BYTES]

    def _keep(self, count: int) -> None:
        setattr(self._state, self._base, self.array.ctypes.data)
        setattr(self._state, self._top, self.array.ctypes.data + count * CELL_BYTES)
        setattr(self._state, self._end, self.array.ctypes.data + self.array.nbytes)

    def hold(self, cells: NDArray[np.int64], capacity: int) -> None:
        """Starts again with a new array of this capacity, which holds these cells."""
        self.array = np.empty(capacity, np.int64)
        self.array[: len(cells)] = cells
        self._keep(len(cells))

    def resize(self, capacity: int) -> None:
        """Moves the cells to a new array of this capacity."""
        self.hold(self.used, capacity)

    def take(self) -> list[int]:
        """Returns the cells that were pushed, and empties the array."""
        cells: list[int] = self.used.tolist()
        self._keep(0)
        return cells


class _Run(Meter):
    """One run of a program: its threaded code, its stacks and its output."""

    def __init__(
        self, program: ForthProgram, table: PrimitiveTable, fusion: str | None, limits: Limits, output: Output
    ) -> None:
        super().__init__(limits)
        self.program = program
        self.table = table
        self.output = output
        self.steps = thread(program, table, fusion)
        self.state = self.gauge = ForthState(stopped_at=self.steps.ctypes.data)
        self.calls, self.saved, self.printed = (_Cells(self.state, name) for name in ("calls", "saved", "printed"))
        self.spilled = _Cells(self.state, "spilled")
        self.printed.resize(_PRINTED_CELLS)
        self.bytes_written = 0

    def finish(self, stack: NDArray[np.int64]) -> NDArray[np.int64]:
        """Runs the program on a stack, and returns the stack that it leaves."""
        self.start_clock()
        try:
            return self._run_slices(stack)
        except LimitReached as reached:
            raise self.exceeded(reached.kind, self.traceback()) from None

    def _run_slices(self, stack: NDArray[np.int64]) -> NDArray[np.int64]:
        state = self.state
        below, ring = stack[:-SLOTS], stack[-SLOTS:].tolist()
        if self.spare_memory() < below.nbytes:
            raise LimitReached("memory")
        data = np.zeros(self.program.data_bytes // CELL_BYTES, np.int64)
        state.data = data.ctypes.data
        state.data_cells = len(data)
        self.spilled.hold(below, len(below))
        state.slots[: len(ring)] = ring
        state.stopped_at += len(ring) * STEP.itemsize
        while True:
            self.grant()
            self.table.enter(state.stopped_at, state, state.fuel)
            self.print()
            match stop := StopReason(state.reason):
                case StopReason.FINISHED:
                    return np.concatenate([self.spilled.used, np.array(self.ring(), np.int64)])
                case StopReason.SHOW_STACK:
                    self.show_stack()
                case StopReason.FUEL if self.granted == self.fuel_limit:
                    raise LimitReached("fuel")
                case StopReason.CALLS_FULL:
                    self.grow(self.calls, self.limits.whole("depth"))
                case StopReason.SAVED_FULL:
                    self.grow(self.saved, UNLIMITED)
                case StopReason.SPILLED_FULL:
                    self.grow(self.spilled, UNLIMITED)
                case _ if stop not in (StopReason.FUEL, StopReason.PRINTED_FULL):
                    raise self.fault(stop)
            self.check_clock()

    def instruction_at(self, step: int) -> ForthInstruction:
        return self.program.instructions[(step - self.steps.ctypes.data) // ROW_BYTES]

    def ring(self) -> list[int]:
        """Returns the cells in the ring, whose depth is the column of the step at which the run stopped."""
        depth = (self.state.stopped_at - self.steps.ctypes.data) % ROW_BYTES // STEP.itemsize
        return list(self.state.slots[:depth])

    def show_stack(self) -> None:
        """Does the `.s` at which the run stopped, and steps past it."""
        ring, spilled = self.ring(), self.spilled.used
        shown = [*spilled[-_MOST_SHOWN:].tolist(), *ring][-_MOST_SHOWN:]
        text = f"<{len(spilled) + len(ring)}> " + "".join(f"{cell} " for cell in shown)
        self.write([(self.instruction_at(self.state.stopped_at), text.encode())])
        self.pay(1)
        self.state.stopped_at += ROW_BYTES

    def print(self) -> None:
        """Writes what machine code has queued for output: pairs of a step and a value."""
        cells = self.printed.take()
        queued = zip(map(self.instruction_at, cells[::2]), cells[1::2], strict=True)
        self.write((instruction, self.format(instruction, value)) for instruction, value in queued)

    def write(self, texts: Iterable[tuple[ForthInstruction, bytes]]) -> None:
        """Writes what each of some instructions prints, up to the limit on output."""
        pending = bytearray()
        for instruction, text in texts:
            room = self.limits.whole("output") - self.bytes_written
            if len(text) > room:
                self.output.write(bytes(pending) + text[:room])
                raise self.exceeded("output", [self.frame(instruction)])
            pending += text
            self.bytes_written += len(text)
            if len(pending) >= _WRITTEN_AT_ONCE:
                self.output.write(bytes(pending))
                pending.clear()
                self.check_clock()
        if pending:
            self.output.write(bytes(pending))

    def format(self, instruction: ForthInstruction, value: int) -> bytes:
        """Returns the bytes that an output instruction prints for a value."""
        if instruction.primitive == "(text)":
            return self.program.texts[value]
        return b"%d " % value if instruction.primitive == "." else b"%c" % (value & 0xFF)

    # Limits

    def spare_memory(self) -> int:
        arrays = self.steps.nbytes + sum(cells.array.nbytes for cells in (self.calls, self.saved, self.spilled))
        return self.limits.whole("memory") - self.program.data_bytes - arrays

    def grow(self, cells: _Cells, most: int) -> None:
        """Enlarges a stack to at most `most` cells, or raises `LimitReached`."""
        size = len(cells.array)
        if size >= most:
            raise LimitReached("depth")
        # Taking only half of what is spare leaves room for the other stacks.
        capacity = min(max(2 * size, _FIRST_CELLS), most, size + self.spare_memory() // CELL_BYTES // 2)
        if capacity == size:
            raise LimitReached("memory")
        cells.resize(capacity)

    # Errors

    def frame(self, instruction: ForthInstruction) -> StackFrame:
        """Returns the frame of a traceback that stands for an instruction."""
        line, _, text = self.program.source.locate(instruction.token)
        function = "main chunk" if instruction.word is None else f"word '{instruction.word}'"
        return StackFrame(function, self.program.source.name, line, text)

    def traceback(self) -> list[StackFrame]:
        """Returns the calls in progress, innermost first, without the middle of a long list."""

        def frames(steps: NDArray[np.int64]) -> list[StackFrame]:
            return [self.frame(self.instruction_at(step)) for step in steps.tolist()]

        here = self.frame(self.instruction_at(self.state.stopped_at))
        calls = self.calls.used[::-1]
        if (skipped := len(calls) - 2 * _FRAMES_AT_EACH_END) <= 1:
            return [here, *frames(calls)]
        gap = StackFrame("", skipped=skipped)
        return [here, *frames(calls[:_FRAMES_AT_EACH_END]), gap, *frames(calls[-_FRAMES_AT_EACH_END:])]

    def exceeded(self, kind: str, frames: Sequence[StackFrame]) -> LimitExceeded:
        """Returns the error for a limit that was reached in the first of `frames`."""
        place = f"{frames[0].file}:{frames[0].line}: "
        if kind == "depth":
            reason = f"return stack overflow (depth limit of {self.limits.depth:,} calls exceeded)"
            return LimitExceeded(place + reason, kind, frames)
        return self.limits.exceeded(kind, frames, place)

    def fault(self, stop: StopReason) -> ScriptError:
        """Returns the error for a run that has stopped on a fault."""
        frames = self.traceback()
        message = f"{frames[0].file}:{frames[0].line}: {self.explain(stop)}"
        return ScriptError(message, message, frames)

    def explain(self, stop: StopReason) -> str:
        """Words the fault at which the run stopped."""
        instruction = self.instruction_at(self.state.stopped_at)
        stack = self.ring()
        word = f"'{instruction.token.text}'"
        match stop:
            case StopReason.DIVISION_BY_ZERO:
                return "division by zero"
            case StopReason.DIVISION_OVERFLOW:
                return f"division overflow: {stack[-2]} divided by -1 does not fit in a cell"
            case StopReason.BAD_ADDRESS if 0 <= stack[-1] - FIRST_ADDRESS < self.state.data_cells * CELL_BYTES:
                return f"bad address: {word} was given {stack[-1]}, which is not the start of a cell"
            case StopReason.BAD_ADDRESS:
                return f"bad address: {word} was given {stack[-1]}, which no 'variable' or 'allot' has reserved"
            case StopReason.BAD_INDEX:
                return (
                    f"stack underflow: {word} was given {stack[-1]}, and the stack holds {len(self.spilled.used)} more"
                )
        needs = len(self.program.primitive(instruction.primitive).inputs)
        return f"stack underflow: {word} takes {needs}, and the stack holds {len(stack)}"


def _as_cells(stack: ArrayLike) -> NDArray[np.int64]:
    """Checks a caller's stack, and returns it as cells."""
    array = np.asarray(stack)
    if array.ndim != 1:
        raise ConversionError(f"it must have one dimension, not {array.ndim}", "stack")
    if np.ma.is_masked(stack):
        raise ConversionError("a masked value has no form as a cell", "stack")
    if len(array) and (array.dtype.kind not in "iu" or array.max() > np.iinfo(np.int64).max):
        raise ConversionError(f"cells are signed 64-bit integers, and these {array.dtype} values are not", "stack")
    return array.astype(np.int64, copy=False) if len(array) else np.empty(0, np.int64)


def run(
    code: ForthProgram | str | bytes | Path,
    stack: ArrayLike = (),
    *,
    limits: Limits | None = None,
    stdout: IO[Any] | None = None,
    engine: str = "ring",
    fusion: str | None = "djn2",
) -> NDArray[np.int64]:
    """Runs Forth on a stack of integers whose top is last, and gives the stack that it leaves as a new array.

    `engine` is "ring" or "memory", and `fusion` is "djn2", "djn" or None. They change only the speed.
    """
    for option, value, choices in (("engine", engine, tuple(STACK_DESIGNS)), ("fusion", fusion, FUSIONS)):
        if value not in choices:
            raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    program = code if isinstance(code, ForthProgram) else compile(code)
    cells = _as_cells(stack)
    output = Output(stdout)
    try:
        return _Run(program, primitive_table(engine), fusion, limits or Limits(), output).finish(cells)
    finally:
        output.finish()
