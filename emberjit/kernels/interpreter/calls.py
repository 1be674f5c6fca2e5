"""Handlers that call and return. A call's function is at slot `b`, with `c` arguments above it."""

from emberjit.abi.codes import BOUND, BUILTIN, CLOSURE, DELIVER, EXECUTE, INVOKE, LEFT_NATIVE, NIL, ON_CALL
from emberjit.abi.layout import Frame, State, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.fusion.forms import CALLS, KEEP_ALL, LIVE_OPEN
from emberjit.kernels.calls.closing import must_close
from emberjit.kernels.calls.invoking import (
    arrange_arguments,
    call_builtin,
    extra_arguments,
    extra_count,
    finish_builtin,
    original_callee,
    slots_to_enter,
)
from emberjit.kernels.calls.returns import place_results
from emberjit.kernels.calls.stacks import grow_stack, has_slots, push_frame
from emberjit.kernels.heap.tagged import copy, copy_values, is_function
from emberjit.kernels.interpreter.registers import (
    CALLEE,
    FIRST,
    HANDLERS,
    Accessor,
    Handler,
    Registers,
    advance,
    go_if_fuel,
    handles,
    slot_a,
    slot_b,
    suspend,
)
from emberjit.kernels.interpreter.variables import close_one
from emberjit.kernels.tables.lookup import metamethod
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, shifted, span, unlikely


@inline
def _push_frame(vm: State, cpu: Registers) -> None:
    """Records the current instruction as waiting for a call."""
    frame = cpu.frame
    frame.instruction = cpu.pc
    frame.base = cpu.base
    frame.block = cpu.block
    cpu.frame = frame + 1


@inline
def _invoke_slowly(vm: State, cpu: Registers, callee: Value, count: int) -> int:
    """Leaves the call to the `INVOKE` step, which can grow the stacks and call any value."""
    suspend(vm, cpu)
    vm.callee, vm.top = callee, callee + 1 + count
    return INVOKE


@inline
def _enter(vm: State, cpu: Registers, callee: Value, count: int) -> int:
    """Starts a closure whose waiting frame is in place."""
    closure = callee.closure
    function = closure.function
    block = closure.block
    base = callee + 1
    if likely(count == function.arity):
        if unlikely(shifted(base, function.frame_bytes) > vm.stack_limit):
            return _invoke_slowly(vm, cpu, callee, count)
    elif likely(has_slots(vm, base + count, slots_to_enter(function))):
        base = arrange_arguments(callee, count, function)
    else:
        return _invoke_slowly(vm, cpu, callee, count)
    cpu.fuel -= cpu.pc.progress
    cpu.pc = function.code
    cpu.base = base
    cpu.block = block
    return go_if_fuel(vm, cpu, 0)


@inline
def _call_builtin(vm: State, cpu: Registers, callee: Value, count: int) -> int:
    """Calls a built-in, and stays in the loop if it simply returns.

    The caller's frame must be pushed, since the built-in may fail or call back.
    """
    waiting = cpu.pc
    vm.frame = cpu.frame
    vm.fuel = cpu.fuel - waiting.progress
    outcome = call_builtin(vm, callee, count)
    if unlikely(outcome < 0):
        return finish_builtin(vm, outcome, cpu.fuel - waiting.progress)
    cpu.frame = cpu.frame - 1
    cpu.fuel = vm.fuel + waiting.progress - (outcome >> 2)  # Four results cost one unit.
    if likely(outcome == 1 and waiting.results == 1):
        copy(slot_a(vm, cpu), callee)
    else:
        place_results(vm, waiting, cpu.base, callee, outcome)
    cpu.pc += 1
    return go_if_fuel(vm, cpu, waiting.progress)


@inline
def call_value(vm: State, cpu: Registers, callee: Value, count: int) -> int:
    """Calls the value at `callee` with the `count` arguments above it."""
    has_frame = cpu.frame < vm.frame_limit
    _push_frame(vm, cpu)
    if likely(has_frame):
        if likely(callee.tag == CLOSURE):
            return _enter(vm, cpu, callee, count)
        if likely((callee.tag == BUILTIN or callee.tag == BOUND) and cpu.fuel >= cpu.pc.progress):
            return _call_builtin(vm, cpu, callee, count)
    return _invoke_slowly(vm, cpu, callee, count)


@inline
def _open_count(vm: State, cpu: Registers) -> int:
    """Counts the arguments of a call whose last one gave any number of values."""
    return span(slot_b(vm, cpu) + 1, vm.top)


@inline
def _call(vm: State, cpu: Registers) -> int:
    return call_value(vm, cpu, slot_b(vm, cpu), cpu.pc.c)


@inline
def _grow_stack(vm: State, extra: int) -> int:
    """Makes room for the instruction at `pc`, which then starts again. In a nested loop, native callers leave first."""
    if vm.in_native:
        vm.wanted_slots = 1
        return LEFT_NATIVE
    return grow_stack(vm, EXECUTE, extra)


@inline
def _call_open(vm: State, cpu: Registers) -> int:
    if unlikely(vm.top > vm.stack_limit):
        suspend(vm, cpu)
        return _grow_stack(vm, 1)
    return call_value(vm, cpu, slot_b(vm, cpu), _open_count(vm, cpu))


@inline
def _may_lead_to_closure(vm: State, handler: Value) -> bool:
    """Tells whether a `__call` metamethod is a closure, or has a `__call` of its own."""
    return handler.tag == CLOSURE or metamethod(vm, handler, ON_CALL).tag != NIL


@kernel
def tail_call_other(vm: State) -> int:
    """Prepares the tail call of anything but a closure, and returns `INVOKE`.

    A built-in is called from this frame, so that its errors can name the line. A closure behind `__call` replaces the
    frame.
    """
    callee = vm.callee
    if is_function(callee) or not _may_lead_to_closure(vm, metamethod(vm, callee, ON_CALL)):
        push_frame(vm, callee)
        return INVOKE
    count = span(callee, vm.top)
    vm.callee = original_callee(vm, vm.base)
    copy_values(vm.callee, callee, count)
    vm.top = vm.callee + count
    return INVOKE


@inline
def _tail_call(vm: State, cpu: Registers, count: int) -> int:
    """Moves the callee and its arguments down over the running function, and enters it."""
    callee = slot_b(vm, cpu)
    if unlikely(callee.tag != CLOSURE):
        _invoke_slowly(vm, cpu, callee, count)
        return tail_call_other(vm)
    target = original_callee(vm, cpu.base)
    copy_values(target, callee, count + 1)
    return _enter(vm, cpu, target, count)


@inline
def _tail_call_fixed(vm: State, cpu: Registers) -> int:
    return _tail_call(vm, cpu, cpu.pc.c)


@inline
def _tail_call_open(vm: State, cpu: Registers) -> int:
    return _tail_call(vm, cpu, _open_count(vm, cpu))


def _define_fetching_call(form: str, source: Accessor, call: Handler) -> None:
    """Registers a form that copies the function to slot `b`, and then calls it."""

    @handles(form)
    def fetch_and_call(vm: State, cpu: Registers) -> int:
        copy(slot_b(vm, cpu), source(vm, cpu))
        return call(vm, cpu)


for _name, _handler in zip(CALLS, (_call, _call_open, _tail_call_fixed, _tail_call_open), strict=True):
    HANDLERS[_name] = _handler
    for _suffix, _source in CALLEE.items():
        _define_fetching_call(f"{_name}_{_suffix}", _source, _handler)


@inline
def _resume_caller(vm: State, cpu: Registers, frame: Frame) -> int:
    """Pops the frame, and goes on after the instruction that waited in it."""
    waiting = frame.instruction
    cpu.fuel += waiting.progress - cpu.pc.progress
    cpu.pc = waiting + 1
    cpu.base = frame.base
    cpu.block = frame.block
    cpu.frame = frame
    return go_if_fuel(vm, cpu, waiting.progress)


@inline
def return_values(vm: State, cpu: Registers, first: Value, count: int) -> int:
    """Returns `count` values, from `first` up, to the caller."""
    frame = cpu.frame - 1
    if unlikely(frame.instruction.results < KEEP_ALL):  # A marker waits, or an instruction that called a metamethod.
        suspend(vm, cpu)
        vm.callee, vm.top = first, first + count
        return DELIVER
    cpu.fuel -= count >> VALUES_SHIFT
    place_results(vm, frame.instruction, frame.base, first, count)
    return _resume_caller(vm, cpu, frame)


def return_handler(read: Accessor) -> Handler:
    """Makes a handler that returns one value."""

    @inline
    def return_one(vm: State, cpu: Registers) -> int:
        frame = cpu.frame - 1
        result = read(vm, cpu)
        if likely(frame.instruction.results == 1):
            copy(shifted(frame.base, frame.instruction.a), result)
            return _resume_caller(vm, cpu, frame)
        copy(cpu.base, result)
        return return_values(vm, cpu, cpu.base, 1)

    return return_one


HANDLERS["RETURN_R"] = return_handler(slot_b)
HANDLERS["RETURN_V"] = return_handler(FIRST["V"].read)


@handles("RETURN_NONE")
def return_none(vm: State, cpu: Registers) -> int:
    return return_values(vm, cpu, cpu.base, 0)


@handles("RETURN")
def close_and_return(vm: State, cpu: Registers) -> int:
    """Closes any to-be-closed variables, and returns the values from slot `b` up.

    A function that has such variables uses no other form.
    """
    if unlikely(must_close(vm, cpu.base)):
        suspend(vm, cpu)
        return close_one(vm, cpu.base)
    first = slot_b(vm, cpu)
    return return_values(vm, cpu, first, span(first, vm.top) if cpu.pc.live == LIVE_OPEN else cpu.pc.count)


@handles("VARARG")
def vararg(vm: State, cpu: Registers) -> int:
    """Copies the values of `...` to slot `a`. It may grow the stack."""
    count = extra_count(cpu.base)
    if cpu.pc.results == KEEP_ALL:
        if unlikely(not has_slots(vm, slot_a(vm, cpu), count)):
            suspend(vm, cpu)
            return _grow_stack(vm, count)
        cpu.fuel -= count >> VALUES_SHIFT
    place_results(vm, cpu.pc, cpu.base, extra_arguments(cpu.base), count)
    return advance(cpu)
