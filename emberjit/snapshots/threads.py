"""Checks that a stored thread's frames suit its status."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberjit.abi import codes
from emberjit.abi.items import Item
from emberjit.abi.layout import SPARE_FRAMES, SPARE_SLOTS, Frame, Table, Thread, Value
from emberjit.fusion.forms import SCRATCH_SLOTS
from emberjit.snapshots.frames import FRAME_NUMBERS, FrameChecker, FrameFunction
from emberjit.snapshots.records import ACTIONS, STATUSES, Record, StateNumbers, require

ACTIVE: Final = (codes.RUNNING, codes.NORMAL)


class PlannedThread(NamedTuple):
    """A checked thread, and the room that it needs."""

    status: int
    resumer: Item
    stack: FrameChecker
    to_close: Sequence[int]

    @property
    def markers(self) -> list[int | None]:
        """The marker of each frame, or None where it runs code."""
        return [frame.marker for frame in self.stack.frames]

    @property
    def frame_capacity(self) -> int:
        """How many frames it gets room for."""
        return len(self.stack.frames) + 2 * SPARE_FRAMES

    @property
    def stack_size(self) -> int:
        """How many slots it gets room for."""
        return self.stack.reach + SCRATCH_SLOTS + SPARE_SLOTS

    @property
    def size(self) -> int:
        """Its bytes, with its frames, its stack and its list of to-be-closed variables."""
        listed = Table.SIZE + len(self.to_close) * Value.SIZE if self.to_close else 0
        return Thread.SIZE + self.frame_capacity * Frame.SIZE + self.stack_size * Value.SIZE + listed


def plan_thread(
    record: Record, state: StateNumbers, is_main: bool, callee_of: Callable[[Item], FrameFunction]
) -> PlannedThread:
    """Checks a thread's record. `callee_of` finds the function of a closure on its stack."""
    (_, status, depth) = record.numbers[:3]
    rest = record.numbers[3:]
    resumer = (record.values[0], record.values[1])
    slots = np.array(record.values[2:]).reshape(-1, 2)
    require(0 <= status < len(STATUSES) and 0 <= FRAME_NUMBERS * depth <= len(rest), "a thread is incomplete")
    status = STATUSES[status]
    stack = FrameChecker(slots, callee_of)
    next_step = {codes.RUNNING: ACTIONS[state.action], codes.CRASHED: codes.THROW}.get(status, codes.DELIVER)
    stack.check(rest[: FRAME_NUMBERS * depth], next_step, state.unpaid)
    thread = PlannedThread(status, resumer, stack, rest[FRAME_NUMBERS * depth :])
    markers = thread.markers
    if is_main:
        bottom = [codes.FOR_HOST] if state.is_paused else []
        require(status in ACTIVE and markers[:1] == bottom, "the main thread is not in the host's call")
    elif status == codes.DEAD:
        require(not markers, "a dead coroutine has frames")
    else:
        bottoms = (codes.FOR_COROUTINE, codes.FOR_CLOSING) if status in ACTIVE else (codes.FOR_COROUTINE,)
        require(markers and markers[0] in bottoms and stack.frames[0].base == 0, "a coroutine has no bottom")
    require(status in (codes.RUNNING, codes.DEAD) or stack.floor < len(slots), "a thread waits for nothing")
    require(status in ACTIVE or codes.FOR_FINALIZERS not in markers, "finalizers are suspended")
    require(status != codes.FRESH or depth == 1, "a new coroutine has run")
    require(all(0 <= slot < 1 << 31 for slot in thread.to_close), "a to-be-closed variable is in no slot")
    return thread
