"""Runtime errors. A kernel records a template and its operands, and `diagnostics/wording.py` puts them into words.

Each function returns `FAULT`, for its caller to return. A template may hold these fields:

    {type} {both_types}  the type of the first recorded value; "two nil values" or "nil with number"
    {origin}             where operand `number` of the instruction came from, as in " (field 'tax')"
    {callee}             the same for what the instruction calls
    {variable}           the name of the variable in the instruction's slot `a`
    {text}               the first recorded value, a string
    {number} {byte}      the recorded number, in decimal or as a character
    {detail}             a second template
    {bad_argument}       "bad argument #1 to 'name'"; {argument_type} is that argument's type
    {given_type}         the type of argument `GIVEN_ARGUMENT`

It may start with one of these marks, which stand for no text:

    {runtime}            a built-in's message gets no position, like an operator's
    {overflow}           the error counts as reaching the depth limit
    {library}            the error is about the call of the library function that is running
"""

from typing import Final

from emberjit.abi.codes import COLLECT, FAULT
from emberjit.abi.layout import State, String, Value
from emberjit.kernels.heap.tagged import copy, fill_with_nil, set_object
from emberkit.toolkit.functions import kernel

NO_OPERAND: Final = -1
GIVEN_ARGUMENT: Final = 3
"""Which argument of `_wrong_type` is the value that it complains about."""


@kernel
def fault(vm: State, template: str) -> int:
    """Records an error message's template, with no values so far, and returns `FAULT`."""
    vm.fault_text = template
    vm.fault_is_in_instruction = False
    fill_with_nil(vm.fault_values, 2)  # The collector would follow an earlier fault's.
    return FAULT


@kernel
def number_fault(vm: State, template: str, number: int) -> int:
    """Records a fault whose template has a number in it."""
    vm.fault_number = number
    return fault(vm, template)


@kernel
def value_fault(vm: State, template: str, value: Value, number: int) -> int:
    """Records a fault about a value, with the number of the operand that it came from."""
    number_fault(vm, template, number)
    copy(vm.fault_values, value)
    return FAULT


@kernel
def string_fault(vm: State, template: str, string: String) -> int:
    """Records a fault whose `{text}` is a string. Returns `COLLECT` if that is a failed allocation's false pointer."""
    if not string:
        return COLLECT
    fault(vm, template)
    set_object(vm, vm.fault_values, string)
    return FAULT


@kernel
def pair_fault(vm: State, template: str, value: Value, other: Value) -> int:
    """Records a fault about the two operands of an operator."""
    value_fault(vm, template, value, NO_OPERAND)
    copy(vm.fault_values + 1, other)
    return FAULT


@kernel
def bad_argument(vm: State, index: int, detail: str) -> int:
    """Blames an argument of the running built-in, counted from zero."""
    vm.fault_detail = detail
    vm.fault_argument = index
    return fault(vm, "{bad_argument} ({detail})")


@kernel
def bad_value(vm: State, index: int, detail: str, value: Value) -> int:
    """Blames an argument as `bad_argument` does, with a value for the detail's `{type}`."""
    bad_argument(vm, index, detail)
    copy(vm.fault_values, value)
    return FAULT


@kernel
def complaint(vm: State, template: str, name: Value, index: int, text: Value) -> int:
    """Blames an argument of a function that is not a built-in. It goes by `name`, if its caller gives it none."""
    vm.fault_argument = index
    return pair_fault(vm, template, text, name)


@kernel
def wrong_type(vm: State, index: int, expected: str) -> int:
    """Blames an argument of the running built-in, counted from zero, for not being of the expected type."""
    vm.fault_detail = expected
    vm.fault_argument = index
    return fault(vm, "{bad_argument} ({detail} expected, got {argument_type})")
