"""Runtime errors. A kernel records a template and its operands; `runtime/diagnostics/wording.py` puts them into words.

Each function returns `FAULT`, for its caller to return. A template may hold these fields:

    {type} {other_type}  the type names of the recorded values
    {origin}             where operand `number` of the instruction came from, as in " (field 'tax')"
    {text}               the first recorded value, a string
    {number} {byte}      the recorded number, in decimal or as a character
    {detail}             a second template
    {bad_argument}       "bad argument #1 to 'name'"; {argument_type} is that argument's type
    {runtime}            nothing, but a built-in's message then gets no position, like an operator's
    {overflow}           nothing, but the error then counts as reaching the depth limit
"""

from typing import Final

from emberjit.abi.codes import COLLECT, FAULT
from emberjit.abi.layout import State, String, Value
from emberjit.kernels.heap.tagged import copy, set_object
from emberkit.toolkit.functions import kernel

NO_OPERAND: Final = -1


@kernel
def fault(vm: State, template: str) -> int:
    """Records an error message's template, and returns `FAULT`."""
    vm.fault_text = template
    return FAULT


@kernel
def number_fault(vm: State, template: str, number: int) -> int:
    """Records a fault whose template has a number in it."""
    vm.fault_number = number
    return fault(vm, template)


@kernel
def value_fault(vm: State, template: str, value: Value, number: int) -> int:
    """Records a fault about a value, with the number of the operand that it came from."""
    copy(vm.fault_values, value)
    return number_fault(vm, template, number)


@kernel
def string_fault(vm: State, template: str, string: String) -> int:
    """Records a fault whose `{text}` is a string. Returns `COLLECT` if that is a failed allocation's false pointer."""
    if not string:
        return COLLECT
    set_object(vm, vm.fault_values, string)
    return number_fault(vm, template, 0)


@kernel
def pair_fault(vm: State, template: str, value: Value, other: Value) -> int:
    """Records a fault about the two operands of an operator."""
    copy(vm.fault_values + 1, other)
    return value_fault(vm, template, value, NO_OPERAND)


@kernel
def bad_argument(vm: State, index: int, detail: str) -> int:
    """Blames an argument of the running built-in, counted from zero."""
    vm.fault_detail = detail
    vm.fault_argument = index
    return fault(vm, "{bad_argument} ({detail})")


@kernel
def wrong_type(vm: State, index: int, expected: str) -> int:
    """Blames an argument of the running built-in, counted from zero, for not being of the expected type."""
    vm.fault_detail = expected
    vm.fault_argument = index
    return fault(vm, "{bad_argument} ({detail} expected, got {argument_type})")
