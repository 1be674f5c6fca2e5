"""The operators in full, for whatever a handler's fast path leaves. Each finishes the instruction at `pc`."""

from emberc.numbers.arithmetic import float_modulo, float_power, float_result, fmod_fuel, integer_result, is_integral
from emberjit.abi.codes import (
    COLLECT,
    EXECUTE,
    FLOAT,
    INTEGER,
    LONG_STRING,
    NEXT,
    NIL,
    ON_CONCAT,
    ON_DIV,
    ON_EQ,
    ON_IDIV,
    ON_LE,
    ON_LEN,
    ON_MOD,
    ON_POW,
    RETRY,
    TABLE,
    USERDATA,
)
from emberjit.abi.layout import State, Value
from emberjit.fusion.forms import JUMP_ON_FALSE, JUMP_ON_TRUE, KEEP_TRUTH
from emberjit.kernels.calls.invoking import call_at, call_metamethod
from emberjit.kernels.faults import fault, pair_fault, value_fault
from emberjit.kernels.heap.strings import MAX_STRING, add_string, begin_text, compare_strings, finish_text
from emberjit.kernels.heap.tagged import (
    as_float,
    copy,
    is_number,
    is_string,
    pay,
    raw_equal,
    set_boolean,
    set_float,
    set_integer,
    set_object,
)
from emberjit.kernels.numbers.arithmetic import numbers_less
from emberjit.kernels.numbers.numerals import add_number
from emberjit.kernels.tables.lookup import metamethod, raw_length
from emberjit.kernels.tables.views import is_view, view_length
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import shifted, span


@inline
def destination(vm: State) -> Value:
    """Returns the slot for the current instruction's result."""
    return shifted(vm.base, vm.pc.a)


@inline
def checkpoint(vm: State) -> int:
    """Ends an instruction whose cost grows with its operands, so that the fuel is tested."""
    vm.pc += 1
    return EXECUTE


@inline
def take_jump(vm: State) -> int:
    """Takes the current instruction's jump. One that goes backwards has the fuel tested."""
    instruction = vm.pc
    vm.pc = shifted(instruction, instruction.jump)
    vm.progress += instruction.refund
    return EXECUTE if instruction.refund < 0 else RETRY


@inline
def conclude(vm: State, truth: bool) -> int:
    """Ends a comparison, which either jumps or keeps its outcome."""
    results = vm.pc.results
    if results == JUMP_ON_TRUE or results == JUMP_ON_FALSE:
        vm.fuel -= 1  # The jump is a base instruction of its own.
        vm.progress += 1
        if truth == (results == JUMP_ON_TRUE):
            return take_jump(vm)
    else:
        set_boolean(destination(vm), truth == (results == KEEP_TRUTH))
    vm.pc += 1
    return RETRY


@inline
def _either_metamethod(vm: State, x: Value, y: Value, event: int) -> Value:
    handler = metamethod(vm, x, event)
    return handler if handler.tag != NIL else metamethod(vm, y, event)


@inline
def _float_arithmetic(vm: State, event: int, x: float, y: float) -> float:
    if event == ON_MOD:
        pay(vm, fmod_fuel(x, y))
        return float_modulo(x, y)
    return float_power(x, y) if event == ON_POW else float_result(event, x, y)


@kernel
def calculate(vm: State, event: int, x: Value, y: Value, target: Value) -> int:
    """Does arithmetic on two numbers. Returns `NEXT`, or the fault of a division by zero."""
    if x.tag == FLOAT or y.tag == FLOAT or event == ON_DIV or event == ON_POW:
        set_float(target, _float_arithmetic(vm, event, as_float(x), as_float(y)))
    elif y.integer == 0 and event == ON_MOD:
        return fault(vm, "{runtime}attempt to perform 'n%0'")
    elif y.integer == 0 and event == ON_IDIV:
        return fault(vm, "{runtime}attempt to divide by zero")
    else:
        set_integer(target, integer_result(event, x.integer, y.integer))
    return NEXT


@kernel
def arithmetic(vm: State, event: int, x: Value, y: Value) -> int:
    """Applies an arithmetic operator, which may fail or call a metamethod. A unary one passes its operand twice."""
    if is_number(x) and is_number(y):
        return calculate(vm, event, x, y, destination(vm))
    handler = _either_metamethod(vm, x, y, event)
    if handler.tag != NIL:
        return call_metamethod(vm, handler, x, y)
    template = "attempt to perform arithmetic on a {type} value{origin}"
    return value_fault(vm, template, y, 1) if is_number(x) else value_fault(vm, template, x, 0)


@inline
def _is_whole(value: Value) -> bool:
    return value.tag == INTEGER or (value.tag == FLOAT and is_integral(value.number))


@inline
def _whole(value: Value) -> int:
    return value.integer if value.tag == INTEGER else int(value.number)


@kernel
def bitwise(vm: State, event: int, x: Value, y: Value) -> int:
    """Applies a bitwise operator, which may fail or call a metamethod. A unary one passes its operand twice."""
    if _is_whole(x) and _is_whole(y):
        set_integer(destination(vm), integer_result(event, _whole(x), _whole(y)))
        return NEXT
    handler = _either_metamethod(vm, x, y, event)
    if handler.tag != NIL:
        return call_metamethod(vm, handler, x, y)
    if is_number(x) and is_number(y):
        return value_fault(vm, "number{origin} has no integer representation", x, 1 if _is_whole(x) else 0)
    template = "attempt to perform bitwise operation on a {type} value{origin}"
    return value_fault(vm, template, y, 1) if is_number(x) else value_fault(vm, template, x, 0)


@inline
def _conclude_paid(vm: State, truth: bool, x: Value) -> int:
    """Ends a comparison, and has the fuel tested if it may have read a long string."""
    status = conclude(vm, truth)
    return EXECUTE if x.tag == LONG_STRING else status


@kernel
def order(vm: State, event: int, x: Value, y: Value) -> int:
    """Computes `x < y` or `x <= y`. It may fail or call a metamethod."""
    if is_number(x) and is_number(y):
        return conclude(vm, numbers_less(x, y, event == ON_LE))
    if is_string(x) and is_string(y):
        return _conclude_paid(vm, compare_strings(vm, x.string, y.string) < (event == ON_LE), x)
    handler = _either_metamethod(vm, x, y, event)
    if handler.tag != NIL:
        return call_metamethod(vm, handler, x, y)
    return pair_fault(vm, "attempt to compare {both_types}", x, y)


@kernel
def equality(vm: State, x: Value, y: Value) -> int:
    """Computes `x == y`. It may call `__eq`."""
    if x.tag == y.tag and (x.tag == TABLE or x.tag == USERDATA) and x.integer != y.integer:
        handler = _either_metamethod(vm, x, y, ON_EQ)
        if handler.tag != NIL:
            return call_metamethod(vm, handler, x, y)
    return _conclude_paid(vm, raw_equal(vm, x, y), x)


@kernel
def length(vm: State, subject: Value) -> int:
    """Computes `#subject`, calling `__len` if there is one. It may fail. The handler deals with strings."""
    if is_view(vm, subject):
        set_integer(destination(vm), view_length(vm, subject))
        return NEXT
    handler = metamethod(vm, subject, ON_LEN)
    if handler.tag != NIL:
        return call_metamethod(vm, handler, subject, subject)
    if subject.tag != TABLE:
        return value_fault(vm, "attempt to get length of a {type} value{origin}", subject, 0)
    set_integer(destination(vm), raw_length(vm, subject.table))
    return NEXT


@inline
def is_text(value: Value) -> bool:
    """Tells whether `..` takes the value without a metamethod."""
    return is_string(value) or is_number(value)


@inline
def add_text(vm: State, value: Value) -> None:
    """Appends a string or a number to the text that is being built."""
    if is_string(value):
        add_string(vm, value.string)
    else:
        add_number(vm, value)


@kernel
def concatenate(vm: State, end: Value) -> int:
    """Joins the operands below `end`, from the right, as far as the next metamethod. It may allocate or fail."""
    first = shifted(vm.base, vm.pc.b)
    start = end
    fuel = vm.fuel
    while start > first and is_text(start - 1):
        start -= 1
    if span(start, end) >= 2:
        begin_text(vm)
        for index in range(span(start, end)):
            add_text(vm, start + index)
        if vm.text_length > MAX_STRING:
            return fault(vm, "string length overflow")
        joined = finish_text(vm)
        if not joined:
            vm.fuel = fuel
            return COLLECT
        pay(vm, span(start, end))
        set_object(vm, start, joined)
        end = start + 1
    if end == first + 1:
        copy(destination(vm), first)
        return checkpoint(vm)
    x, y = end - 2, end - 1
    handler = _either_metamethod(vm, x, y, ON_CONCAT)
    if handler.tag != NIL:
        return call_at(vm, end, handler, x, y)
    culprit = y if is_text(x) else x
    return value_fault(vm, "attempt to concatenate a {type} value{origin}", culprit, span(first, culprit))
