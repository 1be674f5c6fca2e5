"""Handlers of the operators that compute a value: arithmetic, bitwise, `not`, `#` and `..`."""

import operator

from emberc.numbers.arithmetic import integer_result, on_floats, on_integers
from emberc.operators import OPERATORS
from emberjit.abi.codes import FLOAT, INTEGER, ON_BNOT, ON_LEN, ON_NEG, TABLE
from emberjit.abi.layout import State
from emberjit.fusion.forms import ARITHMETIC, BITWISE, INTEGER_OPERANDS, NUMBER_OPERANDS
from emberjit.kernels.heap.tagged import as_float, is_number, is_string, is_true, set_boolean, set_float, set_integer
from emberjit.kernels.interpreter.registers import (
    FIRST,
    HANDLERS,
    SECOND,
    Accessor,
    Handler,
    Operand,
    Registers,
    advance,
    handles,
    slot_a,
    slot_b,
    suspend,
)
from emberjit.kernels.slow_paths import arithmetic, bitwise, concatenate, length
from emberjit.kernels.tables.lookup import raw_length, surely_lacks
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import likely


def arithmetic_handler(name: str, target: Accessor, first: Operand, second: Operand) -> Handler:
    """Makes a handler for the arithmetic operator of this name. Its slow path may fail or call a metamethod."""
    left, locate_left = first
    right, locate_right = second
    row = OPERATORS[name.lower()]
    event = row.event
    divides = row.by_positive is not None
    squares = name == "POW"
    has_integers = row.on_integers is not None
    has_floats = row.on_floats is not None
    # Numba types a branch even if it is never taken, so a missing operation needs a stand-in.
    integer_operation = on_integers(row.by_positive or row.on_integers or operator.add)
    float_operation = on_floats(row.on_floats or operator.add)

    @inline
    def calculate(vm: State, cpu: Registers) -> int:
        x, y = left(vm, cpu), right(vm, cpu)
        result = target(vm, cpu)
        if has_integers and x.tag == INTEGER and y.tag == INTEGER:
            if not divides or likely(y.integer > 0):
                set_integer(result, integer_operation(x.integer, y.integer))
                return advance(cpu)
        elif has_floats and likely(x.tag == FLOAT and y.tag == FLOAT):
            set_float(result, float_operation(x.number, y.number))
            return advance(cpu)
        elif has_floats and likely(is_number(x) and is_number(y)):
            set_float(result, float_operation(as_float(x), as_float(y)))
            return advance(cpu)
        elif squares and is_number(x) and is_number(y) and as_float(y) == 2.0:
            set_float(result, as_float(x) * as_float(x))
            return advance(cpu)
        suspend(vm, cpu)
        return arithmetic(vm, event, locate_left(vm, cpu), locate_right(vm, cpu))

    return calculate


def bitwise_handler(name: str, target: Accessor, first: Operand, second: Operand) -> Handler:
    """Makes a handler for the bitwise operator of this name. Its slow path may fail or call a metamethod."""
    left, locate_left = first
    right, locate_right = second
    event = OPERATORS[name.lower()].event

    @inline
    def combine_bits(vm: State, cpu: Registers) -> int:
        x, y = left(vm, cpu), right(vm, cpu)
        if likely(x.tag == INTEGER and y.tag == INTEGER):
            set_integer(target(vm, cpu), integer_result(event, x.integer, y.integer))
            return advance(cpu)
        suspend(vm, cpu)
        return bitwise(vm, event, locate_left(vm, cpu), locate_right(vm, cpu))

    return combine_bits


def length_handler(target: Accessor, read: Accessor) -> Handler:
    """Makes a handler for `#value`. The value must be in the VM's array, since the slow path is given its address."""

    @inline
    def measure(vm: State, cpu: Registers) -> int:
        subject = read(vm, cpu)
        if subject.tag == TABLE and likely(surely_lacks(vm, subject.table, ON_LEN)):
            set_integer(target(vm, cpu), raw_length(vm, subject.table))
        elif likely(is_string(subject)):
            set_integer(target(vm, cpu), subject.string.length)
        else:
            suspend(vm, cpu)
            return length(vm, subject)
        return advance(cpu)

    return measure


def negation_handler(target: Accessor, read: Accessor, locate: Accessor) -> Handler:
    """Makes a handler for `-value`."""

    @inline
    def negate(vm: State, cpu: Registers) -> int:
        x = read(vm, cpu)
        if x.tag == INTEGER:
            set_integer(target(vm, cpu), -x.integer)
        elif likely(x.tag == FLOAT):
            set_float(target(vm, cpu), -x.number)
        else:
            suspend(vm, cpu)
            x = locate(vm, cpu)
            return arithmetic(vm, ON_NEG, x, x)
        return advance(cpu)

    return negate


def complement_handler(target: Accessor, read: Accessor, locate: Accessor) -> Handler:
    """Makes a handler for `~value`."""

    @inline
    def invert_bits(vm: State, cpu: Registers) -> int:
        x = read(vm, cpu)
        if likely(x.tag == INTEGER):
            set_integer(target(vm, cpu), ~x.integer)
            return advance(cpu)
        suspend(vm, cpu)
        x = locate(vm, cpu)
        return bitwise(vm, ON_BNOT, x, x)

    return invert_bits


def not_handler(target: Accessor, read: Accessor) -> Handler:
    """Makes a handler for `not value`."""

    @inline
    def logical_not(vm: State, cpu: Registers) -> int:
        set_boolean(target(vm, cpu), not is_true(read(vm, cpu)))
        return advance(cpu)

    return logical_not


@handles("CONCAT")
def join(vm: State, cpu: Registers) -> int:
    """Concatenates `count` values from slot `b` up. It may allocate, fail or call `__concat`."""
    suspend(vm, cpu)
    return concatenate(vm, slot_b(vm, cpu) + cpu.pc.count)


for _name in ARITHMETIC:
    for _form in NUMBER_OPERANDS:
        HANDLERS[f"{_name}_{_form}"] = arithmetic_handler(_name, slot_a, FIRST[_form[0]], SECOND[_form[1]])
for _name in BITWISE:
    for _form in INTEGER_OPERANDS:
        HANDLERS[f"{_name}_{_form}"] = bitwise_handler(_name, slot_a, FIRST[_form[0]], SECOND[_form[1]])
for _form in "RU":
    HANDLERS[f"LEN_{_form}"] = length_handler(slot_a, FIRST[_form].read)
HANDLERS["NEG"] = negation_handler(slot_a, *FIRST["R"])
HANDLERS["BNOT"] = complement_handler(slot_a, *FIRST["R"])
HANDLERS["NOT"] = not_handler(slot_a, slot_b)
