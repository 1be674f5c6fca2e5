"""Checks a stored thread's frames, and finds each one's place in this release's fused code.

The kernel trusts its frames. So each must lie above all that the one beneath still needs, have its closure under
it, and wait at an instruction that can take what the frame above will hand down.
"""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Prototype
from emberjit.abi import codes
from emberjit.abi.codes import FALSE, INTEGER
from emberjit.abi.items import Item
from emberjit.runtime.loading.code import Code
from emberjit.snapshots.records import MARKERS, require

FRAME_NUMBERS: Final = 3
_MAY_CALL: Final = frozenset((
    *(op.GET_GLOBAL, op.SET_GLOBAL, op.GET_FIELD, op.SET_FIELD, op.GET_INDEX, op.SET_INDEX, op.GET_METHOD),
    *range(op.ADD, op.BNOT + 1), op.LEN, op.CONCAT, *range(op.EQ, op.GE + 1), op.FOR_IN_CALL, op.CLOSE,
    *(op.CALL, op.CALL_OPEN, op.TAIL_CALL, op.TAIL_CALL_OPEN, op.RETURN, op.RETURN_OPEN),
))  # fmt: skip
_BOTTOM_MARKERS: Final = (codes.FOR_HOST, codes.FOR_COROUTINE, codes.FOR_CLOSING)


class FrameFunction(NamedTuple):
    """The function that a frame runs, read from the closure beneath its base."""

    code: Code
    function: int
    program_record: int

    @property
    def prototype(self) -> Prototype:
        """The function's record in its program."""
        return self.code.program.functions[self.function]


class PlacedFrame(NamedTuple):
    """A checked frame: a marker, or the address of an instruction in the program of a record."""

    marker: int | None
    address: int
    program_record: int
    base: int
    top: int


class FrameChecker:
    """Checks and places one thread's frames, from the bottom up.

    `floor` is the lowest slot that whatever comes next may use, and `reach` the highest that any frame can.
    """

    def __init__(self, slots: np.ndarray, callee_of: Callable[[Item], FrameFunction]) -> None:
        self.slots = slots
        self._callee_of = callee_of
        self.frames: list[PlacedFrame] = []
        self.floor = 0
        self.reach = len(slots)
        self.progress = 0

    def check(self, numbers: Sequence[int], action: int, unpaid: int) -> None:
        """Checks the frames in `numbers`, and adds them to `frames`.

        `action` is what the thread does next. One that waits in `resume` or `yield` is delivered to.
        """
        places, bases, tops = (numbers[first::FRAME_NUMBERS] for first in range(FRAME_NUMBERS))
        markers = [self._marker(place) for place in places]
        for index, (place, base, top) in enumerate(zip(places, bases, tops, strict=True)):
            require(self.floor <= base <= len(self.slots), "a frame overlaps the one beneath it")
            marker = markers[index]
            is_last = index == len(places) - 1
            above = None if is_last else markers[index + 1]
            require((marker in _BOTTOM_MARKERS) == (index == 0), "a thread's first frame is not its bottom")
            if marker is not None:
                require(marker != codes.FOR_CLOSING or above == codes.FOR_UNWINDING, "a thread closes nothing")
                require(not (is_last and action == codes.CONTINUE), "no function is running")
                self._add_marker(marker, base)
            elif is_last and action == codes.CONTINUE:
                self._add_paused(place, base, unpaid)
            elif above == codes.FOR_HANDLER or (is_last and action == codes.THROW):
                self._add_doomed(place, base)
            elif above == codes.FOR_FINALIZERS and self._interrupted_call(bases[index + 1]) == 0:
                self._add_interrupted(place, base, bases[index + 1])
            else:
                self._add_waiting(place, base, top)
        require(self.floor <= len(self.slots), "a frame reaches past the top of its stack")

    def _slot(self, index: int) -> Item:
        return self.slots.item(index, 0), self.slots.item(index, 1)

    def _marker(self, place: int) -> int | None:
        """Returns the marker that a negative place stands for, or None for an offset in code."""
        require(place >= -len(MARKERS), "a frame is of no known kind")
        return MARKERS[-1 - place] if place < 0 else None

    def _interrupted_call(self, slot: int) -> int:
        """Returns how many slots the call has that finalizers interrupted."""
        require(0 <= slot < len(self.slots) and self._slot(slot)[0] == INTEGER, "finalizers interrupt nothing")
        return self._slot(slot)[1]

    def _add_marker(self, marker: int, base: int) -> None:
        if marker == codes.FOR_FINALIZERS:
            size = self._interrupted_call(base)
            require(0 <= size <= base - self.floor, "finalizers interrupt a call that overlaps a frame")
            require(size > 0 or self.frames[-1].marker is None, "finalizers interrupt no instruction")
        self.frames.append(PlacedFrame(marker, 0, 0, base, 0))
        self.floor = base if marker == codes.FOR_HANDLER else base + 1

    def _open(self, offset: int, base: int) -> FrameFunction:
        """Checks what lies under a frame's base, and returns its function."""
        require(base > self.floor, "a frame has no closure")
        callee = self._callee_of(self._slot(base - 1))
        function = callee.prototype
        require(function.start <= offset < function.end, "a frame is outside its function")
        if function.is_vararg:
            tag, extra = self._slot(base - 2)
            room = base - 3 - function.parameters - self.floor
            require(tag == INTEGER and 0 <= extra <= room, "a frame's extra arguments are missing")
        self.reach = max(self.reach, base + callee.code.program.max_depths[callee.function])
        return callee

    def _add(self, callee: FrameFunction, place: int, base: int, top: int, floor: int) -> None:
        self.frames.append(PlacedFrame(None, callee.code.prepared.address + place, callee.program_record, base, top))
        self.floor = floor

    def _doing(self, callee: FrameFunction, offset: int) -> list[int]:
        """Returns the places of the fused instructions that do a base instruction's work."""
        places = callee.code.places(callee.function).doing(offset - callee.prototype.start)
        require(places, "a frame is at an instruction that cannot be interrupted")
        return places

    def _add_doomed(self, offset: int, base: int) -> None:
        """Adds a frame that has raised an error, and is kept only to be seen in a traceback."""
        callee = self._open(offset, base)
        self._add(callee, self._doing(callee, offset)[-1], base, 0, base)

    def _add_interrupted(self, offset: int, base: int, top: int) -> None:
        """Adds a frame whose instruction starts again once finalizers have run."""
        callee = self._open(offset, base)
        self._add(callee, self._doing(callee, offset)[0], base, top, base + self._depth(callee, offset))

    def _depth(self, callee: FrameFunction, offset: int) -> int:
        """Returns the fewest slots in use before an instruction, since an open list may be empty."""
        program = callee.code.program
        return program.depths[offset] - op.OPCODES[program.instruction(offset)[0]].takes_open

    def _add_waiting(self, offset: int, base: int, top: int) -> None:
        """Adds a frame that waits for a call to return."""
        callee = self._open(offset, base)
        code = callee.code
        opcode, count, _ = code.program.instruction(offset)
        require(opcode in _MAY_CALL, "a frame waits at an instruction that calls nothing")
        floor = base + code.operands_start(offset)
        if opcode == op.CONCAT:
            require(floor + 2 <= top <= floor + count, "a concatenation is outside its operands")
        elif code.comes_back(offset):
            require(top >= base + self._depth(callee, offset), "a return is outside its values")
        self._add(callee, self._doing(callee, offset)[-1], base, top, top if code.comes_back(offset) else floor)

    def _add_paused(self, offset: int, base: int, unpaid: int) -> None:
        """Adds the running frame, which goes on at `offset`."""
        callee = self._open(offset, base)
        code = callee.code
        start = callee.prototype.start
        require(abs(unpaid) <= 1 and offset - unpaid >= start, "the running function owes too much fuel")
        require(base + self._depth(callee, offset) <= len(self.slots), "the running function lacks operands")
        self.progress = offset - start - unpaid
        if unpaid < 0:
            self._add(callee, self._doing(callee, offset)[0], base, len(self.slots), base)
            return
        if code.notes.is_absorbed(offset):
            offset = self._do_absorbed(code, offset, base)
        self._add(callee, code.places(callee.function).going_on_from(offset - start), base, len(self.slots), base)

    def _do_absorbed(self, code: Code, offset: int, base: int) -> int:
        """Does the second half of a fused instruction that the pause fell inside, and returns the next offset."""
        opcode, slot, distance = code.program.instruction(offset)
        value = self._slot(base + code.program.depths[offset] - 1)
        if opcode == op.SET_LOCAL:
            self.slots[base + slot] = value
        elif (value[0] > FALSE) == (opcode == op.JUMP_IF_TRUE):
            self.progress += distance
            return offset + 1 + distance
        return offset + 1
