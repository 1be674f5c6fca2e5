"""Starting, pausing and ending a job."""

from typing import cast

from emberkit.structs import Bytes
from emberkit.toolkit.fibers import enter_fiber, leave_fiber, never_returns, pause_fiber
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, shifted, unlikely
from emberkit.workspace.layout import DETAIL_COUNT, FAILED, HEADER_BYTES, PAUSED, SLICE_WORK, Workspace


@kernel
def start_job(
    space: Workspace, job: int, data: Bytes, size: int, context: Bytes, context_size: int, option: int, limit: int
) -> int:
    """Runs the kernel at the address `job` in an arena of `limit` bytes, and returns why it came back."""
    space.free = HEADER_BYTES  # First, since the checked build tests the other accesses against it.
    space.input, space.input_size = data, size
    space.context, space.context_size = context, context_size
    space.option = option
    space.output, space.output_size = cast(Bytes, space), 0
    space.details[DETAIL_COUNT - 1] = 0  # `fail_job` sets only the others.
    space.limit = limit
    space.work_left = SLICE_WORK
    enter_fiber(space.fiber, job)
    return space.fiber.status


@inline
def clear_state(space: Workspace, header_size: int) -> None:
    """Zeroes the fields that a subclass of this size adds to `Workspace`. One job may go through several."""
    fill_bytes(shifted(cast(Bytes, space), Workspace.SIZE), 0, header_size - Workspace.SIZE)


@kernel
def pause_job(space: Workspace) -> None:
    """Lets the host look at the clock, at Ctrl-C and at its event loop."""
    pause_fiber(space.fiber, PAUSED)
    space.work_left = SLICE_WORK


@inline
def spend(space: Workspace, work: int) -> None:
    """Counts some work, and pauses if a slice of it is done. Every loop that grows with the input must call it."""
    space.work_left -= work
    if unlikely(space.work_left < 0):
        pause_job(space)


@kernel
def fail_job(space: Workspace, message: str, first: int, second: int, third: int) -> None:
    """Ends the job with a message, and with the first three of its `details`."""
    space.message = message
    space.details[0], space.details[1], space.details[2] = first, second, third
    leave_fiber(space.fiber, FAILED)


@inline
def fail(space: Workspace, message: str, first: int, second: int, third: int) -> None:
    """Calls `fail_job`, and lets LLVM know that it does not return."""
    fail_job(space, message, first, second, third)
    never_returns()
