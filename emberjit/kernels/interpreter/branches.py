"""Handlers that compare and jump."""

import operator
from collections.abc import Callable
from typing import Any, Final

from emberjit.abi.codes import FLOAT, INTEGER, LONG_STRING, ON_EQ, ON_LE, ON_LT, STRING, TABLE, TRUE, USERDATA
from emberjit.abi.layout import State, Value
from emberjit.fusion.forms import NUMBER_OPERANDS, SENSES
from emberjit.kernels.heap.tagged import as_float, copy, is_number, is_true, set_boolean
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
    jump,
    jump_after,
    slot_a,
    slot_b,
    suspend,
)
from emberjit.kernels.slow_paths import equality, order
from emberjit.kernels.tables.lookup import surely_lacks
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, likely, shifted, unlikely

_UNKNOWN: Final = 2
_EXACT_FLOATS: Final = 1 << 53
"""A float holds every integer up to this size exactly."""

Ending = Callable[[State, Registers, bool], int]
"""Finishes a comparison with its outcome, by jumping or by storing it."""


@inline
def _jump_if(vm: State, cpu: Registers, truth: bool) -> int:
    return jump_after(vm, cpu, 1) if truth else advance(cpu)


@inline
def _jump_unless(vm: State, cpu: Registers, truth: bool) -> int:
    return advance(cpu) if truth else jump_after(vm, cpu, 1)


def store_truth(target: Accessor, sense: bool = True) -> Ending:
    """Makes an ending that stores whether the outcome is `sense`."""

    @inline
    def store(vm: State, cpu: Registers, truth: bool) -> int:
        set_boolean(target(vm, cpu), truth == sense)
        return advance(cpu)

    return store


@inline
def _is_exact_as_float(value: Value) -> bool:
    """Tells whether a value is a number that converts to a float without rounding."""
    return value.tag == FLOAT or (value.tag == INTEGER and below(value.integer + _EXACT_FLOATS, 2 * _EXACT_FLOATS))


def order_handler(event: int, first: Operand, second: Operand, end: Ending) -> Handler:
    """Makes a handler for `<` or `<=`. Its slow path may fail or call a metamethod."""
    left, locate_left = first
    right, locate_right = second
    holds: Callable[[Any, Any], bool] = operator.lt if event == ON_LT else operator.le

    @inline
    def compare(vm: State, cpu: Registers) -> int:
        x, y = left(vm, cpu), right(vm, cpu)
        if x.tag == INTEGER and y.tag == INTEGER:
            return end(vm, cpu, holds(x.integer, y.integer))
        if likely(x.tag == FLOAT and y.tag == FLOAT):
            return end(vm, cpu, holds(x.number, y.number))
        if likely(_is_exact_as_float(x) and _is_exact_as_float(y)):
            return end(vm, cpu, holds(as_float(x), as_float(y)))
        suspend(vm, cpu)
        return order(vm, event, locate_left(vm, cpu), locate_right(vm, cpu))

    return compare


@inline
def _quick_equality(vm: State, x: Value, y: Value) -> int:
    """Returns 1 if two values are equal, 0 if not, or `_UNKNOWN` if only the slow path can tell."""
    tag = x.tag
    if tag != y.tag:
        if likely(not (is_number(x) and is_number(y))):
            return 0
        return as_float(x) == as_float(y) if _is_exact_as_float(x) and _is_exact_as_float(y) else _UNKNOWN
    if tag == INTEGER or tag == STRING:
        return x.integer == y.integer
    if tag == FLOAT:
        return x.number == y.number
    if tag <= TRUE:
        return 1
    if unlikely(tag == LONG_STRING or tag == USERDATA):
        return _UNKNOWN
    if x.integer == y.integer:
        return 1
    if tag == TABLE and unlikely(not (surely_lacks(vm, x.table, ON_EQ) and surely_lacks(vm, y.table, ON_EQ))):
        return _UNKNOWN
    return 0


def equality_handler(second: Operand, end: Ending) -> Handler:
    """Makes a handler that compares slot `b` with an operand. Its slow path may call `__eq`."""
    right, locate_right = second

    @inline
    def compare(vm: State, cpu: Registers) -> int:
        x, y = slot_b(vm, cpu), right(vm, cpu)
        if likely(x.tag == INTEGER and y.tag == INTEGER):
            return end(vm, cpu, x.integer == y.integer)
        outcome = _quick_equality(vm, x, y)
        if likely(outcome != _UNKNOWN):
            return end(vm, cpu, outcome != 0)
        suspend(vm, cpu)
        return equality(vm, x, locate_right(vm, cpu))

    return compare


def _define_tests(sense: str, end: Ending) -> None:
    """Registers the handlers that compare slot `b` with nil or a boolean (T), and with a short string (S)."""

    @handles(f"{sense}_EQ_RT")
    def test_tag(vm: State, cpu: Registers) -> int:
        return end(vm, cpu, slot_b(vm, cpu).tag == cpu.pc.c)

    @handles(f"{sense}_EQ_RS")
    def test_name(vm: State, cpu: Registers) -> int:
        x = slot_b(vm, cpu)
        return end(vm, cpu, x.string == shifted(cpu.block.sites, cpu.pc.integer).name and x.tag == STRING)


def truth_test_handler(read: Accessor, sense: bool) -> Handler:
    """Makes a handler that jumps if the truth of a value is `sense`."""

    @inline
    def test_truth(vm: State, cpu: Registers) -> int:
        return jump(vm, cpu) if is_true(read(vm, cpu)) == sense else advance(cpu)

    return test_truth


def _short_circuit_handler(sense: bool) -> Handler:
    """Makes a handler for `and` or `or`, which keeps slot `b` and jumps if its truth is `sense`."""

    @inline
    def short_circuit(vm: State, cpu: Registers) -> int:
        if is_true(slot_b(vm, cpu)) != sense:
            return advance(cpu)
        copy(slot_a(vm, cpu), slot_b(vm, cpu))
        return jump(vm, cpu)

    return short_circuit


for _sense, _end in zip(SENSES, (_jump_if, _jump_unless), strict=True):
    _define_tests(_sense, _end)
    for _form in "RI":
        HANDLERS[f"{_sense}_EQ_R{_form}"] = equality_handler(SECOND[_form], _end)
    for _form in NUMBER_OPERANDS:
        HANDLERS[f"{_sense}_LT_{_form}"] = order_handler(ON_LT, FIRST[_form[0]], SECOND[_form[1]], _end)
        HANDLERS[f"{_sense}_LE_{_form}"] = order_handler(ON_LE, FIRST[_form[0]], SECOND[_form[1]], _end)
HANDLERS.update(
    EQ=equality_handler(SECOND["R"], store_truth(slot_a)),
    NE=equality_handler(SECOND["R"], store_truth(slot_a, False)),
    LT=order_handler(ON_LT, FIRST["R"], SECOND["R"], store_truth(slot_a)),
    LE=order_handler(ON_LE, FIRST["R"], SECOND["R"], store_truth(slot_a)),
    JUMP=jump,
    IF_TRUE=truth_test_handler(slot_b, True),
    UNLESS_TRUE=truth_test_handler(slot_b, False),
    AND=_short_circuit_handler(False),
    OR=_short_circuit_handler(True),
)
