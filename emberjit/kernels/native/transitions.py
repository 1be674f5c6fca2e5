"""Leaving native code.

Native code keeps its frames in registers, and writes them out only on its way back to the interpreter. So
nothing may move the heap or a stack while it runs: whatever needs to is left for the interpreter to do.
"""

from emberjit.abi.codes import COLLECT, EXECUTE, RETRY
from emberjit.abi.feedback import Exit
from emberjit.abi.layout import SPARE_FRAMES, Frame, Instruction, State, Value
from emberjit.kernels.calls.closing import must_close
from emberjit.kernels.calls.stacks import enlarge_frames, grow_stack, has_slots
from emberjit.kernels.heap.sizing import make_room
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import pointer_to, span


@kernel
def leave_native(vm: State, base: Value, frame: Frame, fuel: int, taken: Exit, status: int) -> int:
    """Takes a side exit: writes the tags and frames that native code kept to itself, and returns `status`."""
    departure = taken.departure
    taken.count += 1
    frames = departure.words
    tags = departure.words + 2 * departure.frame_count
    for index in range(departure.tag_count):
        (base + tags[2 * index]).tag = tags[2 * index + 1]
    for index in range(departure.frame_count):
        waiting = frame + index
        its_base = base + frames[2 * index + 1]
        waiting.instruction = pointer_to(Instruction, frames[2 * index])
        waiting.base = its_base
        waiting.block = (its_base - 1).closure.block
    if departure.progress >= 0:
        vm.pc = departure.pc
        vm.progress = departure.progress
        vm.fuel = fuel
        vm.action = EXECUTE
        vm.base = base + departure.base
        vm.frame = frame + departure.frame_count
        vm.block = (vm.base - 1).closure.block
    return status


@inline
def _grow_stacks(vm: State) -> bool:
    """Enlarges whichever stack native code found too small. Returns false if the heap is too full."""
    if not has_slots(vm, vm.base, vm.wanted_slots) and grow_stack(vm, EXECUTE, vm.wanted_slots) == COLLECT:
        return False
    fits = span(vm.thread.frames, vm.frame) + vm.wanted_frames <= vm.thread.frame_capacity - SPARE_FRAMES
    return fits or enlarge_frames(vm)


@kernel
def make_native_room(vm: State) -> int:
    """Grows the stacks to hold all that native code has inlined, and collects if the heap is too full for that.

    Only a status of `GROW` needs an answer. If the memory limit leaves no room, the interpreter runs the code instead.
    """
    status = RETRY
    # What survived the last collection tells whether another could help, so a hopeless loop does not keep collecting.
    while status == RETRY and not _grow_stacks(vm) and vm.live + vm.need <= vm.memory_limit:
        status = make_room(vm)
    vm.wanted_slots = vm.wanted_frames = 0
    return status


@kernel
def has_variables_to_close(vm: State, level: Value) -> int:
    """Tells whether any to-be-closed variable is at or above `level`."""
    return must_close(vm, level)
