"""Threads, with their stacks of values and of frames."""

from typing import Final, cast

from emberjit.abi.codes import COLLECT, EXECUTE, FIRST_MARKER, FRESH, GO, RETRY, THREAD
from emberjit.abi.layout import SPARE_FRAMES, SPARE_SLOTS, Block, Frame, State, Thread, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.fusion.forms import LIVE_OPEN
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import allocate
from emberjit.kernels.heap.tagged import fill_with_nil, no_table, pay
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, move_bytes, shifted, span

MAX_VALUES: Final = 1_000_000
"""The most arguments or results that one call may have."""

_HANDLER_DEPTH: Final = 200
_FIRST_SLOTS: Final = 16 + SPARE_SLOTS
_FIRST_FRAMES: Final = 4 + SPARE_FRAMES


@inline
def thread_size(stack_size: int, frame_capacity: int) -> int:
    """Returns the bytes that a thread takes with both of its stacks."""
    return Thread.SIZE + stack_size * Value.SIZE + frame_capacity * Frame.SIZE


@kernel
def new_thread(vm: State) -> Thread:
    """Allocates a thread with no frames, and one slot in use so that every call has a slot beneath it."""
    thread = cast(Thread, allocate(vm, thread_size(_FIRST_SLOTS, _FIRST_FRAMES)))
    if thread:
        thread.header = THREAD
        thread.status = FRESH
        thread.resumer = cast(Thread, vm)
        thread.to_close = no_table(vm)
        thread.depth_beneath = thread.handlers = thread.barriers = 0
        thread.frame = thread.frames = cast(Frame, thread + 1)
        thread.stack = cast(Value, thread.frames + _FIRST_FRAMES)
        thread.top = thread.stack + 1
        thread.stack_size = _FIRST_SLOTS
        thread.frame_capacity = _FIRST_FRAMES
        fill_with_nil(thread.stack, _FIRST_SLOTS)
        pay(vm, OBJECT_FUEL + _FIRST_SLOTS)
    return thread


@inline
def allowed_depth(vm: State, thread: Thread) -> int:
    """Returns how many frames a thread may have. Its resumers' frames count, and a message handler gets extra."""
    # The bottom frame is a marker, not a call.
    return vm.depth_limit + 1 - thread.depth_beneath + (_HANDLER_DEPTH if thread.handlers > 0 else 0)


@inline
def set_limits(vm: State, thread: Thread) -> None:
    """Sets the bounds that calls test for the running thread's two stacks."""
    vm.stack_limit = thread.stack + (thread.stack_size - SPARE_SLOTS)
    vm.frame_limit = thread.frames + min(thread.frame_capacity - SPARE_FRAMES, allowed_depth(vm, thread))


@inline
def live_top(vm: State) -> Value:
    """Returns the first slot that the instruction at `pc` does not need."""
    return vm.top if vm.pc.live == LIVE_OPEN else shifted(vm.base, vm.pc.live)


@inline
def park(vm: State) -> None:
    """Brings the running thread's own record up to date, before its stacks are moved."""
    vm.thread.top = live_top(vm) if vm.action == EXECUTE else vm.top
    vm.thread.frame = vm.frame


@inline
def unpark(vm: State, old_stack_offset: int) -> None:
    """Points the VM's registers at the running thread's stacks again, after they were moved."""
    thread = vm.thread
    moved_by = byte_span(vm, thread.stack) - old_stack_offset
    vm.base = shifted(vm.base, moved_by)
    vm.callee = shifted(vm.callee, moved_by)
    vm.top = thread.top
    vm.frame = thread.frame
    set_limits(vm, thread)


@inline
def move_stack(vm: State, thread: Thread, frames: Frame, stack: Value) -> None:
    """Points a parked thread, and its frames at `frames`, to a new place for its values."""
    moved_by = byte_span(thread.stack, stack)
    for index in range(span(thread.frames, thread.frame)):
        frame = frames + index
        frame.base, frame.top = shifted(frame.base, moved_by), shifted(frame.top, moved_by)
    thread.top = shifted(thread.top, moved_by)
    thread.stack = stack


@kernel
def enlarge_stack(vm: State, thread: Thread, extra: int) -> bool:
    """Gives a parked thread at least `extra` slots above its top."""
    used = span(thread.stack, thread.top)
    size = max(used + extra + SPARE_SLOTS, 2 * thread.stack_size)
    stack = cast(Value, allocate(vm, size * Value.SIZE))
    if stack:
        move_bytes(stack, thread.stack, used * Value.SIZE)
        fill_with_nil(stack + used, size - used)
        move_stack(vm, thread, thread.frames, stack)
        thread.stack_size = size
    return bool(stack)


@inline
def ensure_slots(vm: State, thread: Thread, extra: int) -> bool:
    """Gives a thread that is not running `extra` free slots. Returns false if the heap is full."""
    fits = span(thread.stack, thread.top) + extra + SPARE_SLOTS <= thread.stack_size
    return fits or enlarge_stack(vm, thread, extra)


@inline
def has_slots(vm: State, start: Value, count: int) -> bool:
    """Tells whether the running thread's stack has `count` slots from `start` on."""
    return count * Value.SIZE <= byte_span(start, vm.stack_limit)


@kernel
def grow_stack(vm: State, action: int, extra: int) -> int:
    """Makes room above the running thread's top for a step of this kind. Gives `RETRY` or `COLLECT`."""
    vm.action = action
    if vm.in_native:
        return RETRY  # Native code leaves first, since the stack cannot move under it.
    old_stack_offset = byte_span(vm, vm.thread.stack)
    park(vm)
    if not enlarge_stack(vm, vm.thread, extra):
        return COLLECT
    unpark(vm, old_stack_offset)
    return RETRY


@kernel
def enlarge_frames(vm: State) -> bool:
    """Doubles the running thread's room for frames. Returns false if the heap is full."""
    thread = vm.thread
    depth = span(thread.frames, vm.frame)
    capacity = 2 * thread.frame_capacity
    frames = cast(Frame, allocate(vm, capacity * Frame.SIZE))
    if frames:
        move_bytes(frames, thread.frames, depth * Frame.SIZE)
        thread.frames = frames
        thread.frame_capacity = capacity
        vm.frame = frames + depth
        set_limits(vm, thread)
    return bool(frames)


@kernel
def grow_frames(vm: State) -> int:
    """Makes room when `frame` is past `frame_limit`. Returns `GO`, `COLLECT`, or the fault of a stack overflow."""
    thread = vm.thread
    depth = span(thread.frames, vm.frame)
    if depth > thread.frame_capacity - SPARE_FRAMES and not enlarge_frames(vm):
        return COLLECT
    if depth <= allowed_depth(vm, thread):
        return GO
    if thread.handlers > 0:
        return fault(vm, "{overflow}error in error handling")
    return fault(vm, "{overflow}stack overflow")


@inline
def push_frame(vm: State, top: Value) -> None:
    """Suspends the instruction at `pc`, for a call that will be made at `top`."""
    frame = vm.frame
    frame.instruction, frame.base, frame.block, frame.top = vm.pc, vm.base, vm.block, top
    vm.frame = frame + 1


@inline
def pop_frame(vm: State) -> None:
    """Makes the topmost frame's instruction the one at `pc` again."""
    frame = vm.frame = vm.frame - 1
    vm.pc, vm.base, vm.block, vm.progress = (frame.instruction, frame.base, frame.block, frame.instruction.progress)


@inline
def set_marker(vm: State, frame: Frame, marker: int, base: Value) -> None:
    """Makes a frame a marker: one that runs no function, but stands for a `pcall`, the host or the like."""
    frame.instruction = vm.markers + (FIRST_MARKER - marker)
    frame.base = base
    frame.block = cast(Block, vm)


@inline
def push_marker(vm: State, marker: int, base: Value) -> None:
    """Pushes a marker frame. The slot at `base` is its own, and the call that it waits for is made above that."""
    set_marker(vm, vm.frame, marker, base)
    vm.frame += 1


@inline
def is_marker(frame: Frame) -> bool:
    """Tells whether a frame is a marker, and not a suspended Lua function."""
    return frame.instruction.results <= FIRST_MARKER
