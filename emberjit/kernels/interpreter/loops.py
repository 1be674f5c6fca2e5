"""Handlers of both `for` loops."""

from emberc.numbers.arithmetic import fits_integer
from emberjit.abi.codes import BUILTIN, BUILTIN_IPAIRS_STEP, BUILTIN_NEXT, FLOAT, GO, INTEGER, NEXT, NIL, TABLE
from emberjit.abi.layout import State, Value
from emberjit.kernels.faults import fault, value_fault
from emberjit.kernels.heap.tagged import (
    MAX_INTEGER,
    MIN_INTEGER,
    as_float,
    copy,
    copy_values,
    is_number,
    is_string,
    set_float,
    set_integer,
)
from emberjit.kernels.interpreter.calls import call_value
from emberjit.kernels.interpreter.registers import Registers, advance, handles, jump, slot_a, slot_b, suspend
from emberjit.kernels.numbers.numerals import parse_number
from emberjit.kernels.slow_paths import take_jump
from emberjit.kernels.tables.lookup import END, get_integer, next_pair, resume_position, skipping_fuel
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import ceil, floor, likely, unsigned_remainder

# A numeric loop has four slots: the counter, the limit, the step, and the variable that the body sees. When it
# counts in integers, the limit becomes the counter's exact last value, so that it cannot overflow.


@inline
def _coerce(vm: State, value: Value) -> bool:
    """Converts a numeric string in place, and tells whether the value is now a number."""
    return is_number(value) or (is_string(value) and parse_number(vm, value.string, value))


@inline
def _prepare_integers(loop: Value) -> bool:
    """Replaces the limit with the counter's last value, and tells whether the loop runs at all."""
    start = loop.integer
    limit = loop + 1
    step = (loop + 2).integer
    last = limit.integer
    if limit.tag == FLOAT:
        bound = floor(limit.number) if step > 0 else ceil(limit.number)
        if fits_integer(bound):
            last = int(bound)
        elif (bound > 0.0 and step > 0) or (bound < 0.0 and step < 0):
            last = MAX_INTEGER if step > 0 else MIN_INTEGER
        else:
            return False
    # The distance may not fit a signed integer, but it always fits an unsigned one.
    if step > 0:
        set_integer(limit, last - unsigned_remainder(last - start, step))
        return start <= last
    set_integer(limit, last + unsigned_remainder(start - last, -step))
    return start >= last


@inline
def _prepare_floats(loop: Value) -> bool:
    """Converts the three control values to floats, and tells whether the loop runs at all."""
    for index in range(3):
        set_float(loop + index, as_float(loop + index))
    start = loop.number
    limit = (loop + 1).number
    return not (limit < start if (loop + 2).number > 0.0 else start < limit)


@kernel
def prepare_loop(vm: State, loop: Value) -> int:
    """Checks and converts a numeric loop's control values, and enters or skips the loop. It may fail."""
    counts_in_integers = loop.tag == INTEGER and (loop + 2).tag == INTEGER
    if counts_in_integers and (loop + 2).integer == 0:
        return fault(vm, "'for' step is zero")
    if not _coerce(vm, loop + 1):
        return value_fault(vm, "bad 'for' limit (number expected, got {type})", loop + 1, 0)
    if not _coerce(vm, loop + 2):
        return value_fault(vm, "bad 'for' step (number expected, got {type})", loop + 2, 0)
    if not _coerce(vm, loop):
        return value_fault(vm, "bad 'for' initial value (number expected, got {type})", loop, 0)
    if as_float(loop + 2) == 0.0:
        return fault(vm, "'for' step is zero")
    runs = _prepare_integers(loop) if counts_in_integers else _prepare_floats(loop)
    copy(loop + 3, loop)
    return NEXT if runs else take_jump(vm)


@handles("FOR_PREPARE")
def for_prepare(vm: State, cpu: Registers) -> int:
    """Starts a numeric loop. The fast path is for integers with a step of one."""
    loop = slot_a(vm, cpu)
    limit = loop + 1
    step = loop + 2
    if likely(loop.tag == INTEGER and limit.tag == INTEGER and step.tag == INTEGER and step.integer == 1):
        set_integer(loop + 3, loop.integer)
        return advance(cpu) if likely(loop.integer <= limit.integer) else jump(vm, cpu)
    suspend(vm, cpu)
    return prepare_loop(vm, loop)


@handles("FOR_LOOP")
def for_loop(vm: State, cpu: Registers) -> int:
    """Steps a numeric loop, and jumps back unless it is done.

    Assembly may not have prepared the slots, so the loop also ends unless they hold numbers of one kind.
    """
    loop = slot_a(vm, cpu)
    limit = loop + 1
    step = loop + 2
    if likely(loop.tag == INTEGER and limit.tag == INTEGER and step.tag == INTEGER):
        counter = loop.integer
        if likely(counter != limit.integer):
            loop.integer = counter = counter + step.integer
            set_integer(loop + 3, counter)
            return jump(vm, cpu)
    elif loop.tag == FLOAT and limit.tag == FLOAT and step.tag == FLOAT:
        position = loop.number + step.number
        if position <= limit.number if step.number > 0.0 else limit.number <= position:
            loop.number = position
            set_float(loop + 3, position)
            return jump(vm, cpu)
    return advance(cpu)


# A generic loop has the iterator at slot `b`, then its state, the control value and the closing value, and then
# the variables at slot `a`.


@handles("FOR_IN_LOOP")
def for_in_loop(vm: State, cpu: Registers) -> int:
    """Ends a generic loop if its first variable is nil. Otherwise makes that the control value, and jumps back."""
    first = slot_a(vm, cpu)
    if first.tag == NIL:
        return advance(cpu)
    copy(first - 2, first)
    return jump(vm, cpu)


@inline
def _call_iterator(vm: State, cpu: Registers) -> int:
    copy_values(slot_a(vm, cpu), slot_b(vm, cpu), 3)
    return call_value(vm, cpu, slot_a(vm, cpu), 2)


@inline
def _enter_body(vm: State, cpu: Registers, control: Value, first: Value) -> int:
    """Does the work of the `FOR_IN_LOOP` that follows."""
    copy(control, first)
    cpu.pc += 1
    return jump(vm, cpu)


@inline
def _leave_loop(cpu: Registers, first: Value) -> int:
    """Ends a generic loop, skipping the `FOR_IN_LOOP` that follows."""
    first.tag = (first + 1).tag = NIL
    cpu.pc += 2
    return GO


@handles("FOR_IN_CALL")
def for_in_call(vm: State, cpu: Registers) -> int:
    """Calls a generic loop's iterator, or does the step itself for `pairs` and `ipairs`.

    It writes two variables even if the loop has one, since the frame has room for them.
    """
    iterator = slot_b(vm, cpu)
    first = slot_a(vm, cpu)
    state = iterator + 1
    control = iterator + 2
    if iterator.tag == BUILTIN and state.tag == TABLE and cpu.pc.results <= 2:
        table = state.table
        if iterator.integer == BUILTIN_IPAIRS_STEP and control.tag == INTEGER:
            element = get_integer(vm, table, control.integer + 1)
            if likely(element.tag != NIL):
                set_integer(first, control.integer + 1)
                copy(first + 1, element)
                return _enter_body(vm, cpu, control, first)
            if not table.metatable:
                return _leave_loop(cpu, first)
        elif iterator.integer == BUILTIN_NEXT:
            start = resume_position(vm, table, control)
            if likely(start >= 0):
                control.cursor = position = next_pair(vm, table, start, first)
                cpu.fuel -= skipping_fuel(table, start, position)
                if likely(position != END):
                    return _enter_body(vm, cpu, control, first)
                return _leave_loop(cpu, first)
    return _call_iterator(vm, cpu)
