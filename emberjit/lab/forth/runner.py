"""Runs threaded code in slices. Between them Python prints, grows the return stack, and sees Ctrl-C and the clock."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberjit.errors import ConversionError, LimitExceeded, ScriptError, StackFrame
from emberjit.lab.forth.compiler import compile
from emberjit.lab.forth.generator import ENGINES, Engine, engine_named
from emberjit.lab.forth.layout import CELL_BYTES, FIRST_ADDRESS, ROW_BYTES, SLOTS, STEP, State, Stop
from emberjit.lab.forth.primitives import PRIMITIVES
from emberjit.lab.forth.program import Instruction, Program
from emberjit.lab.forth.threader import FUSIONS, thread
from emberjit.limits import Limits
from emberjit.runtime.output import Output

_SLICE_FUEL: Final = 4_000_000
_FIRST_CELLS: Final = 64
_PRINTED_CELLS: Final = 2048
_WRITTEN_AT_ONCE: Final = 1 << 16
_FRAMES_AT_EACH_END: Final = 10
_UNITS: Final = {"fuel": "", "depth": " calls", "memory": " bytes", "output": " bytes", "seconds": " s"}


class _Cells:
    """An array that machine code pushes to, through two fields of the state."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._top, self._end = state, f"{name}_top", f"{name}_end"
        self.array: NDArray[np.int64] = np.empty(0, np.int64)
        self._keep(0)

    @property
    def used(self) -> NDArray[np.int64]:
        return self.array[: (getattr(self._state, self._top) - self.array.ctypes.data) // CELL_BYTES]

    def _keep(self, count: int) -> None:
        setattr(self._state, self._top, self.array.ctypes.data + count * CELL_BYTES)
        setattr(self._state, self._end, self.array.ctypes.data + self.array.nbytes)

    def resize(self, capacity: int) -> None:
        used, self.array = self.used, np.empty(capacity, np.int64)
        self.array[: len(used)] = used
        self._keep(len(used))

    def take(self) -> list[int]:
        cells: list[int] = self.used.tolist()
        self._keep(0)
        return cells


class _Run:
    def __init__(self, program: Program, engine: Engine, fusion: str | None, limits: Limits, output: Output) -> None:
        self.program, self.engine, self.limits, self.output = program, engine, limits, output
        self.steps = thread(program, engine, fusion)
        self.state = State(stopped_at=self.steps.ctypes.data)
        self.calls, self.saved, self.printed = (_Cells(self.state, name) for name in ("calls", "saved", "printed"))
        self.printed.resize(_PRINTED_CELLS)
        self.deadline = time.monotonic() + self.limit("seconds")
        self.bytes_written = 0

    def finish(self, stack: list[int]) -> NDArray[np.int64]:
        state, fuel = self.state, self.limit("fuel")
        if self.spare_memory() < 0:
            raise self.exceeded("memory")
        data = np.zeros(self.program.data_bytes // CELL_BYTES, np.int64)
        state.data, state.data_cells = data.ctypes.data, len(data)
        state.slots[: len(stack)] = stack
        state.stopped_at += len(stack) * STEP.itemsize
        while True:
            granted, is_last_slice = int(min(fuel, _SLICE_FUEL)), fuel <= _SLICE_FUEL
            self.engine.enter(state.stopped_at, state, granted)
            fuel -= granted - state.fuel_left
            self.print()
            match stop := Stop(state.reason):
                case Stop.FINISHED:
                    return np.array(self.stack(), np.int64)
                case Stop.FUEL if is_last_slice:
                    raise self.exceeded("fuel")
                case Stop.CALLS_FULL:
                    self.grow(self.calls, self.limit("depth"))
                case Stop.SAVED_FULL:
                    self.grow(self.saved, math.inf)
                case _ if stop not in (Stop.FUEL, Stop.PRINTED_FULL):
                    raise self.fault(stop)
            self.check_clock()

    def instruction_at(self, step: int) -> Instruction:
        return self.program.instructions[(step - self.steps.ctypes.data) // ROW_BYTES]

    def stack(self) -> list[int]:
        depth = (self.state.stopped_at - self.steps.ctypes.data) % ROW_BYTES // STEP.itemsize
        return list(self.state.slots[:depth])

    def print(self) -> None:
        cells, pending = self.printed.take(), bytearray()
        for step, value in zip(cells[::2], cells[1::2], strict=True):
            instruction = self.instruction_at(step)
            text = self.format(instruction, value)
            room = self.limit("output") - self.bytes_written
            if len(text) > room:
                self.output.write(bytes(pending) + text[: int(room)])
                raise self.exceeded("output", [self.frame(instruction)])
            pending += text
            self.bytes_written += len(text)
            if len(pending) >= _WRITTEN_AT_ONCE:
                self.output.write(bytes(pending))
                pending.clear()
                self.check_clock()
        if pending:
            self.output.write(bytes(pending))

    def format(self, instruction: Instruction, value: int) -> bytes:
        if instruction.primitive == "(text)":
            return self.program.texts[value]
        return b"%d " % value if instruction.primitive == "." else b"%c" % (value & 0xFF)

    # Limits

    def limit(self, kind: str) -> float:
        limit: float | None = getattr(self.limits, kind)
        return math.inf if limit is None else limit

    def check_clock(self) -> None:
        if time.monotonic() >= self.deadline:
            raise self.exceeded("seconds")

    def spare_memory(self) -> float:
        arrays = self.steps.nbytes + self.calls.array.nbytes + self.saved.array.nbytes
        return self.limit("memory") - self.program.data_bytes - arrays

    def grow(self, cells: _Cells, most: float) -> None:
        size = len(cells.array)
        if size + 1 > most:
            raise self.exceeded("depth")
        # Taking only half of what is spare leaves room for the other part of the return stack.
        capacity = int(min(max(2 * size, _FIRST_CELLS), most, size + self.spare_memory() / CELL_BYTES / 2))
        if capacity == size:
            raise self.exceeded("memory")
        cells.resize(capacity)

    # Errors

    def frame(self, instruction: Instruction) -> StackFrame:
        line, _, text = self.program.source.locate(instruction.token)
        function = "main chunk" if instruction.word is None else f"word '{instruction.word}'"
        return StackFrame(function, self.program.source.name, line, text)

    def traceback(self) -> list[StackFrame]:
        def frames(steps: NDArray[np.int64]) -> list[StackFrame]:
            return [self.frame(self.instruction_at(step)) for step in steps.tolist()]

        here, calls = self.frame(self.instruction_at(self.state.stopped_at)), self.calls.used[::-1]
        if (skipped := len(calls) - 2 * _FRAMES_AT_EACH_END) <= 1:
            return [here, *frames(calls)]
        gap = StackFrame("", skipped=skipped)
        return [here, *frames(calls[:_FRAMES_AT_EACH_END]), gap, *frames(calls[-_FRAMES_AT_EACH_END:])]

    def exceeded(self, kind: str, frames: Sequence[StackFrame] = ()) -> LimitExceeded:
        frames = frames or self.traceback()
        reason = f"{kind} limit of {self.limit(kind):,}{_UNITS[kind]} exceeded"
        if kind == "depth":
            reason = f"return stack overflow ({reason})"
        return LimitExceeded(f"{frames[0].file}:{frames[0].line}: {reason}", kind, frames)

    def fault(self, stop: Stop) -> ScriptError:
        frames = self.traceback()
        message = f"{frames[0].file}:{frames[0].line}: {self.explain(stop)}"
        return ScriptError(message, message, frames)

    def explain(self, stop: Stop) -> str:
        instruction, stack = self.instruction_at(self.state.stopped_at), self.stack()
        word, needs = f"'{instruction.token.text}'", len(PRIMITIVES[instruction.primitive].inputs)
        match stop:
            case Stop.DIVISION_BY_ZERO:
                return "division by zero"
            case Stop.DIVISION_OVERFLOW:
                return f"division overflow: {stack[-2]} divided by -1 does not fit in a cell"
            case Stop.BAD_ADDRESS if 0 <= stack[-1] - FIRST_ADDRESS < self.state.data_cells * CELL_BYTES:
                return f"bad address: {word} was given {stack[-1]}, which is not the start of a cell"
            case Stop.BAD_ADDRESS:
                return f"bad address: {word} was given {stack[-1]}, which no 'variable' or 'allot' has reserved"
        if len(stack) < needs:
            return f"stack underflow: {word} takes {needs}, and the stack holds {len(stack)}"
        return f"stack overflow: {word} needs a ninth slot"


def _as_cells(stack: ArrayLike) -> list[int]:
    array = np.asarray(stack)
    if array.ndim != 1:
        raise ConversionError(f"it must have one dimension, not {array.ndim}", "stack")
    if len(array) > SLOTS:
        raise ConversionError(f"{len(array):,} values do not fit in {SLOTS} slots", "stack")
    if np.ma.is_masked(stack):
        raise ConversionError("a masked value has no form as a cell", "stack")
    if len(array) and (array.dtype.kind not in "iu" or array.max() > np.iinfo(np.int64).max):
        raise ConversionError(f"cells are signed 64-bit integers, and these {array.dtype} values are not", "stack")
    return list(array.tolist())


def run(
    code: Program | str | bytes | Path,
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
    for option, value, choices in (("engine", engine, tuple(ENGINES)), ("fusion", fusion, FUSIONS)):
        if value not in choices:
            raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    program = code if isinstance(code, Program) else compile(code)
    cells, output = _as_cells(stack), Output(stdout)
    try:
        return _Run(program, engine_named(engine), fusion, limits or Limits(), output).finish(cells)
    finally:
        output.finish()
