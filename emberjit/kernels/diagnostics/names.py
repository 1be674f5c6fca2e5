"""What messages call things: operands, callees, types and built-ins."""

from typing import Final

from emberc.bytecode.kernels.reading import a_in
from emberjit.abi.codes import BOUND, BUILTIN, ON_NAME, TABLE, USERDATA
from emberjit.abi.layout import Frame, State, String, Value
from emberjit.abi.origins import Inquiry
from emberjit.abi.prices import ORIGIN_FUEL, SCAN_SHIFT
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.calls.invoking import builtin_number, function_at
from emberjit.kernels.diagnostics.origins import describe_callee, describe_local, describe_operand
from emberjit.kernels.diagnostics.positions import (
    closure_in,
    has_position,
    program_of,
    waiting_instruction,
    waiting_offset,
)
from emberjit.kernels.heap.strings import add_bytes, add_literal
from emberjit.kernels.heap.tagged import is_string, pay, type_name
from emberjit.kernels.tables.lookup import metamethod
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, literal, literal_bytes

GUARD_REACH = HOST_VALUES

_UNDERSCORE: Final = ord("_")


@kernel
def starts_with_literal(text: Bytes, prefix: str) -> bool:
    """Tells whether a text that ends in a zero starts with a constant."""
    wanted = literal_bytes(prefix)
    index = 0
    while wanted[index] != 0 and wanted[index] == text[index]:
        index += 1
    return wanted[index] == 0


@kernel
def add_constant(vm: State, text: str) -> None:
    """Appends a constant to the text that is being built, as `add_literal` does, but in less code."""
    add_literal(vm, text)


@kernel
def _begin_inquiry(vm: State, frame: Frame, inquiry: Inquiry) -> int:
    """Readies a question about a frame's function, and returns the offset at which the frame waits."""
    inquiry.program = program_of(vm, closure_in(vm, frame))
    inquiry.function = function_at(vm, frame.base).number
    inquiry.steps = 0
    inquiry.kind = literal("")
    return waiting_offset(vm, frame)


@inline
def _end_inquiry(vm: State, inquiry: Inquiry) -> bool:
    """Pays for the search, and tells whether it found a name."""
    pay(vm, ORIGIN_FUEL + (inquiry.steps >> SCAN_SHIFT))
    return literal_bytes(inquiry.kind)[0] != 0


@kernel
def name_operand(vm: State, frame: Frame, operand: int, inquiry: Inquiry) -> bool:
    """Finds where an operand of a frame's instruction came from. Returns false if it has no name."""
    if not has_position(vm, frame):
        return False
    describe_operand(inquiry, _begin_inquiry(vm, frame, inquiry), operand)
    return _end_inquiry(vm, inquiry)


@kernel
def name_callee(vm: State, frame: Frame, inquiry: Inquiry) -> bool:
    """Finds what a frame's instruction calls the function that it waits for. Returns false if that has no name."""
    if not has_position(vm, frame):
        return False
    describe_callee(inquiry, _begin_inquiry(vm, frame, inquiry))
    return _end_inquiry(vm, inquiry)


@kernel
def name_variable(vm: State, frame: Frame, inquiry: Inquiry) -> bool:
    """Finds the variable in slot `a` of a frame's instruction. Returns false if it has no name."""
    if not has_position(vm, frame):
        return False
    describe_local(inquiry, _begin_inquiry(vm, frame, inquiry), a_in(waiting_instruction(vm, frame)))
    return _end_inquiry(vm, inquiry)


@kernel
def add_found_name(vm: State, inquiry: Inquiry) -> None:
    """Appends the name that a search has found."""
    add_bytes(vm, inquiry.name, inquiry.name_size)


@kernel
def add_kind_and_name(vm: State, inquiry: Inquiry) -> None:
    """Appends what a search has found, as in "field 'tax'"."""
    add_constant(vm, inquiry.kind)
    add_constant(vm, " '")
    add_found_name(vm, inquiry)
    add_constant(vm, "'")


@kernel
def name_of_type(vm: State, value: Value) -> String:
    """Returns what an error calls a value's type. A metatable's `__name` stands for it."""
    name = metamethod(vm, value, ON_NAME) if value.tag == TABLE or value.tag == USERDATA else vm.nil
    return name.string if is_string(name) else type_name(vm, value.tag)


@kernel
def error_type_name(vm: State) -> int:
    """Returns, for the host, the offset of the string that names the current error's type."""
    return byte_span(vm, name_of_type(vm, vm.error))


@inline
def is_public(vm: State, number: int) -> bool:
    """Tells whether scripts know the built-in with this number by a name."""
    return literal_bytes((vm.builtin_names + number).text)[0] != _UNDERSCORE


@inline
def public_name(vm: State, callee: Value) -> str:
    """Returns a built-in's path from the globals, or "?" for a private one or any other value."""
    if (callee.tag == BUILTIN or callee.tag == BOUND) and is_public(vm, builtin_number(vm, callee)):
        return (vm.builtin_names + builtin_number(vm, callee)).text
    return literal("?")
