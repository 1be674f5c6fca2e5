"""History and profiles, as the instrumented loop records them. A script's code is unfused while it does."""

from typing import Final, cast

from emberjit.abi.codes import BOUND, BUILTIN, BUILTIN_HOST_CALL, CLOSURE, GO, NIL
from emberjit.abi.layout import Frame, Instruction, State, Value
from emberjit.abi.recording import (
    BUCKET_BITS,
    CALL,
    CROWDED_NODES,
    DEEPEST_PATH,
    FUEL_PLANE,
    MOST_NODES,
    NO_BUILTIN,
    OVERFLOW,
    RETURN,
    ROOT,
    STEP,
    TAIL_CALL,
    Recording,
    RingEvent,
)
from emberjit.fusion.forms import RETURN_THEM
from emberjit.kernels.calls.invoking import builtin_number, function_at
from emberjit.kernels.calls.stacks import is_marker
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, pointer_to, shift_right, shifted, span

_MIXER: Final = 0x2545F4914F6CDD1D
"""An odd multiplier, which mixes every bit of a key into the top bits of the product."""
_LIBRARY_FRAMES: Final = 64
"""How far beneath a function of the library to look for the line that called it."""


@inline
def recording_of(vm: State) -> Recording:
    """Returns the VM's recording, which lies outside its array."""
    return pointer_to(Recording, vm.recording)


@inline
def _address_of(instruction: Instruction) -> int:
    return byte_span(pointer_to(Instruction, 0), instruction)


@inline
def _function_address(vm: State, base: Value) -> int:
    return (base - 1).closure.function_address


# History


@inline
def _add_event(vm: State, kind: int, instruction: Instruction, depth: int, first: Value, count: int) -> RingEvent:
    """Adds an event to the history, with the first of its `count` values.

    If no history is kept, the ring is one event that nothing reads.
    """
    recording = recording_of(vm)
    event = recording.ring + recording.event_count % recording.ring_size
    recording.event_count += 1
    event.kind = kind
    event.address = _address_of(instruction)
    event.builtin = NO_BUILTIN
    event.depth = depth
    event.fuel = recording.spent - vm.run_start
    event.count = count
    event.tag, event.payload = first.tag if count > 0 else NIL, first.integer if count > 0 else 0
    return event


# The tree of calls


@kernel
def find_call_node(recording: Recording, parent: int, address: int, builtin: int) -> int:
    """Returns the number of the call tree's node for a callee of `parent`, adding it if it is new.

    In a crowded tree new nodes go under `OVERFLOW`, and in a full one that node itself is returned.
    """
    bucket = shift_right((address + (parent << 32) + builtin) * _MIXER, 64 - BUCKET_BITS)
    number = recording.buckets[bucket]
    while number != ROOT:
        node = recording.nodes + number
        if node.address == address and node.parent == parent and node.builtin == builtin:
            return number
        number = node.next
    if recording.node_count >= CROWDED_NODES and parent != OVERFLOW:
        return find_call_node(recording, OVERFLOW, address, builtin)
    if recording.node_count == MOST_NODES:
        return OVERFLOW
    number = recording.node_count
    node = recording.nodes + number
    node.address = address
    node.parent = parent
    node.builtin = builtin
    node.next = recording.buckets[bucket]
    recording.buckets[bucket] = number
    recording.node_count = number + 1
    return number


@inline
def _list_callers(vm: State, end: Frame) -> None:
    """Lists the callers' functions in `callers`, outermost first and across coroutines. A marker is zero."""
    callers = recording_of(vm).callers
    thread = vm.thread
    while True:
        for index in range(1, min(span(thread.frames, end), DEEPEST_PATH + 1 - thread.depth_beneath)):
            frame = thread.frames + index
            callers[thread.depth_beneath + index - 1] = 0 if is_marker(frame) else _function_address(vm, frame.base)
        if thread == vm.main_thread:
            return
        thread = thread.resumer
        end = thread.frame


@inline
def _find_path(vm: State, base: Value, frame: Frame, depth: int) -> int:
    """Returns the call tree's node for the running function, reusing what still holds of the last path."""
    recording = recording_of(vm)
    number = ROOT
    _list_callers(vm, frame)
    for level in range(min(depth - 1, DEEPEST_PATH)):
        address = recording.callers[level]
        known = recording.nodes + recording.path[level]
        if address != 0:
            if known.address != address or known.parent != number:
                recording.path[level] = find_call_node(recording, number, address, NO_BUILTIN)
            number = recording.path[level]
    return find_call_node(recording, number, _function_address(vm, base), NO_BUILTIN)


@inline
def _script_function_at(vm: State, base: Value, frame: Frame, depth: int) -> int:
    """Returns the address of the script's function that runs at a depth, or zero if something else is there."""
    thread = vm.thread
    while depth <= thread.depth_beneath:
        thread = thread.resumer
    waiting = thread.frames + (depth - thread.depth_beneath)
    if waiting != frame:
        if is_marker(waiting):
            return 0
        base = waiting.base
    return 0 if function_at(vm, base).is_library else _function_address(vm, base)


@inline
def _update_totals(vm: State, base: Value, frame: Frame, depth: int, is_entered: bool) -> None:
    """Stops the count of each function that has left the stack since the last step, and starts that of each new one."""
    recording = recording_of(vm)
    deepest_old = depth - 1 if is_entered else depth
    first_new = max(min(recording.depth, depth), 1)
    while recording.innermost != ROOT:
        node = recording.nodes + recording.innermost
        if node.outermost <= deepest_old and node.address == _script_function_at(vm, base, frame, node.outermost):
            break
        first_new = min(first_new, node.outermost)
        node.total += recording.spent - node.began
        node.outermost = 0
        recording.innermost = node.beneath
    for level in range(first_new, depth + 1):
        address = _script_function_at(vm, base, frame, level)
        number = find_call_node(recording, OVERFLOW, address, NO_BUILTIN) if address != 0 else OVERFLOW
        node = recording.nodes + number
        if number != OVERFLOW and node.outermost == 0:
            node.outermost = level
            node.began = recording.spent
            node.beneath = recording.innermost
            recording.innermost = number


@inline
def _fuel_counter(vm: State, instruction: Instruction, base: Value) -> Words:
    """Returns the counter of the fuel that an instruction has spent."""
    return shifted(cast(Words, instruction), FUEL_PLANE * function_at(vm, base).plane_size)


@inline
def _counter_beneath(vm: State, frame: Frame) -> Words:
    """Returns the fuel counter of the script's instruction that called into the library."""
    thread = vm.thread
    unplaced = recording_of(vm).unplaced_fuel
    for _ in range(_LIBRARY_FRAMES):
        frame -= 1
        if frame == thread.frames:
            if thread == vm.main_thread:
                return unplaced
            thread = thread.resumer
            frame = thread.frame
        elif not is_marker(frame) and not function_at(vm, frame.base).is_library:
            return _fuel_counter(vm, frame.instruction, frame.base)
    return unplaced


@kernel
def charge_step(vm: State, spent: int) -> int:
    """Charges the latest step with all the fuel spent since it began.

    If it called a built-in, that gets all but the call's own unit.
    """
    recording = recording_of(vm)
    if recording.node_count > 0:
        fuel = spent - recording.spent
        passed_on = max(fuel - 1, 0) if recording.builtin_node != ROOT else 0
        recording.line_fuel[0] += fuel
        (recording.nodes + recording.node).fuel += fuel - passed_on
        (recording.nodes + recording.builtin_node).fuel += passed_on
    recording.spent = spent
    recording.builtin_node = ROOT
    return GO


# What the loop reports


@kernel
def record_step(vm: State, pc: Instruction, base: Value, frame: Frame, fuel: int) -> None:
    """Adds the instruction at `pc` to the profile and the history.

    `fuel` is the loop's register. A step is repeated after a collection, or if it takes two fused instructions.
    """
    recording = recording_of(vm)
    function = function_at(vm, base)
    depth = vm.thread.depth_beneath + span(vm.thread.frames, frame)
    is_same_depth = depth == recording.depth
    is_repeated = recording.will_repeat or (pc != function.code and (pc - 1).progress == pc.progress)
    is_entered = pc == function.code and not is_repeated and not (is_same_depth and recording.jumps_back)
    charge_step(vm, vm.fuel_granted - fuel + pc.progress - (0 if is_repeated else 1))
    if recording.node_count > 0:
        if is_entered or not is_same_depth or recording.function != _function_address(vm, base):
            _update_totals(vm, base, frame, depth, is_entered)
            recording.node = _find_path(vm, base, frame, depth)
            (recording.nodes + recording.node).calls += is_entered
            if function.is_library:
                recording.line_fuel = _counter_beneath(vm, frame)
        if not function.is_library:
            recording.line_fuel = _fuel_counter(vm, pc, base)
    if not function.is_library and not is_repeated:
        if is_entered:
            _add_event(
                vm,
                TAIL_CALL if is_same_depth and recording.is_tail_call else CALL,
                pc,
                depth,
                base,
                function.parameters,
            )
        _add_event(vm, STEP, pc, depth, base, 0)
    recording.depth = depth
    recording.function = _function_address(vm, base)
    recording.jumps_back = pc.refund < 0
    recording.is_tail_call = pc.results == RETURN_THEM and not function.is_library
    recording.is_repeated = is_repeated
    recording.will_repeat = False


@kernel
def record_call(vm: State, pc: Instruction, base: Value, callee: Value, count: int) -> None:
    """Notes a script's call of the library, whose own steps are not shown."""
    recording = recording_of(vm)
    is_builtin = callee.tag == BUILTIN or callee.tag == BOUND
    if recording.is_repeated or function_at(vm, base).is_library:
        return
    if is_builtin or (callee.tag == CLOSURE and callee.closure.function.is_library):
        kind = TAIL_CALL if recording.is_tail_call and not recording.keeps_callers else CALL
        event = _add_event(vm, kind, pc, recording.depth + 1, callee + 1, count)
        # Like a host function, one written in Ember has no number of its own, and is named from the call.
        event.builtin = builtin_number(vm, callee) if is_builtin else BUILTIN_HOST_CALL
        if is_builtin and recording.node_count > 0:
            recording.builtin_node = find_call_node(recording, recording.node, event.address, event.builtin)
            (recording.nodes + recording.builtin_node).calls += 1


@kernel
def record_return(vm: State, pc: Instruction, base: Value, frame: Frame, first: Value, count: int) -> None:
    """Adds a return to the history, and one for each caller whose frame was kept through a tail call."""
    depth = recording_of(vm).depth
    while not function_at(vm, base).is_library:
        _add_event(vm, RETURN, pc, depth, first, count)
        frame -= 1
        depth -= 1
        if frame.instruction.results != RETURN_THEM:
            return
        pc, base = frame.instruction, frame.base
