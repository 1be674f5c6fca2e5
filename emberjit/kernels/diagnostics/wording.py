"""The `FAULT` step: puts a recorded fault into PUC Lua's words, and raises it.

`emberjit.kernels.faults` lists the fields of a template.
"""

from typing import Final, cast

from emberc.bytecode.kernels.reading import opcode_in
from emberc.bytecode.opcodes import GE, GT
from emberjit.abi.codes import COLLECT, FAULT, NIL, THROW
from emberjit.abi.layout import Frame, State, String, Value
from emberjit.abi.origins import Inquiry
from emberjit.abi.prices import FAULT_FUEL
from emberjit.kernels.calls.stacks import grow_stack, has_slots
from emberjit.kernels.diagnostics.levels import StackLevel, read_level
from emberjit.kernels.diagnostics.names import (
    add_constant,
    add_found_name,
    add_kind_and_name,
    name_callee,
    name_of_type,
    name_operand,
    name_variable,
    public_name,
    starts_with_literal,
)
from emberjit.kernels.diagnostics.positions import add_position, has_position, waiting_instruction
from emberjit.kernels.faults import GIVEN_ARGUMENT, NO_OPERAND
from emberjit.kernels.heap.barrier import touch_roots
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_string, begin_text, compare_strings, finish_text
from emberjit.kernels.heap.tagged import is_string, pay, set_object
from emberjit.kernels.numbers.numerals import add_integer
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import find_byte, literal_bytes, literal_length, local, span

_OPENING_BRACE: Final = ord("{")
_CLOSING_BRACE: Final = ord("}")


@kernel
def _add_type_of(vm: State, value: Value) -> None:
    add_string(vm, name_of_type(vm, value))


@kernel
def _add_argument_type(vm: State, index: int) -> None:
    """Appends the type of an argument of the built-in that failed."""
    argument = vm.callee + 1 + index
    if argument < vm.top:
        _add_type_of(vm, argument)
    else:
        add_constant(vm, "no value")


@inline
def _add_both_types(vm: State, frame: Frame) -> None:
    """Appends the types of a comparison's operands. `>` and `>=` record theirs in reverse."""
    first = vm.fault_values
    second = vm.fault_values + 1
    if has_position(vm, frame) and (first.tag == NIL or second.tag == NIL):
        opcode = opcode_in(waiting_instruction(vm, frame))
        vm.nil_operand = (first.tag != NIL) != (opcode == GT or opcode == GE)
    if compare_strings(vm, name_of_type(vm, first), name_of_type(vm, second)) == 0:
        add_constant(vm, "two ")
        _add_type_of(vm, first)
        add_constant(vm, " values")
    else:
        _add_type_of(vm, first)
        add_constant(vm, " with ")
        _add_type_of(vm, second)


@kernel
def _add_origin(vm: State, operand: int, is_named: bool, inquiry: Inquiry) -> None:
    """Appends an operand's origin in brackets, if one was found, and notes for the host that the operand was nil."""
    if vm.fault_values.tag == NIL:
        vm.nil_operand = operand
    if is_named:
        add_constant(vm, " (")
        add_kind_and_name(vm, inquiry)
        add_constant(vm, ")")


@inline
def _add_blame(vm: State, frame: Frame, inquiry: Inquiry) -> None:
    """Appends the start of a complaint about an argument. The object of a method call is not counted."""
    is_named = name_callee(vm, frame, inquiry)
    is_method = is_named and starts_with_literal(literal_bytes(inquiry.kind), "method")
    position = vm.fault_argument if is_method else vm.fault_argument + 1
    is_self = is_method and position == 0
    if is_self:
        add_constant(vm, "calling '")
    else:
        add_constant(vm, "bad argument #")
        add_integer(vm, position)
        add_constant(vm, " to '")
    own_name = vm.fault_values + 1
    if is_named:
        add_found_name(vm, inquiry)
    elif is_string(own_name):
        add_string(vm, own_name.string)
    else:
        add_constant(vm, public_name(vm, vm.callee))
    add_constant(vm, "'")
    if is_self:
        add_constant(vm, " on bad self")


@inline
def _add_field(vm: State, frame: Frame, field: Bytes) -> None:
    """Appends what the field at the start of a text stands for. Those that only mark a template stand for nothing."""
    inquiry = local(Inquiry, 1)
    if starts_with_literal(field, "{type}"):
        _add_type_of(vm, vm.fault_values)
    elif starts_with_literal(field, "{origin}"):
        operand = vm.fault_number
        _add_origin(vm, operand, operand != NO_OPERAND and name_operand(vm, frame, operand, inquiry), inquiry)
    elif starts_with_literal(field, "{bad_argument}"):
        _add_blame(vm, frame, inquiry)
    elif starts_with_literal(field, "{detail}"):
        _add_template(vm, frame, vm.fault_detail)
    elif starts_with_literal(field, "{argument_type}"):
        _add_argument_type(vm, vm.fault_argument)
    elif starts_with_literal(field, "{text}"):
        add_string(vm, vm.fault_values.string)
    elif starts_with_literal(field, "{given_type}"):
        _add_argument_type(vm, GIVEN_ARGUMENT)
    elif starts_with_literal(field, "{callee}"):
        _add_origin(vm, 0, name_callee(vm, frame, inquiry), inquiry)
    elif starts_with_literal(field, "{both_types}"):
        _add_both_types(vm, frame)
    elif starts_with_literal(field, "{number}"):
        add_integer(vm, vm.fault_number)
    elif starts_with_literal(field, "{byte}"):
        add_byte(vm, vm.fault_number)
    elif starts_with_literal(field, "{variable}"):
        if name_variable(vm, frame, inquiry):
            add_found_name(vm, inquiry)
        else:
            add_constant(vm, "?")


@kernel
def _add_template(vm: State, frame: Frame, template: str) -> None:
    """Appends a template with its fields filled in. `frame` is the one that the error is blamed on."""
    rest = literal_bytes(template)
    end = rest + literal_length(template)
    while True:
        plain = find_byte(rest, _OPENING_BRACE, span(rest, end))
        add_bytes(vm, rest, span(rest, end) if plain < 0 else plain)
        if plain < 0:
            return
        field = rest + plain
        _add_field(vm, frame, field)
        rest = field + (find_byte(field, _CLOSING_BRACE, span(field, end)) + 1)


@inline
def _is_marked(vm: State, mark: str) -> bool:
    """Tells whether the fault's template starts with this field."""
    return starts_with_literal(literal_bytes(vm.fault_text), mark)


@inline
def _blamed_frame(vm: State) -> Frame:
    """Returns the frame whose instruction ran into the fault or made the bad call, or a false pointer."""
    if not _is_marked(vm, "{library}"):
        return vm.frame - 1
    level = local(StackLevel, 1)
    return level.caller if read_level(vm, vm.thread, vm.frame - 1, level) else cast(Frame, vm)


@inline
def _note_for_host(vm: State, frame: Frame, message: String) -> None:
    """Records what the host must know about the error, should it escape."""
    vm.fault_count += 1
    vm.nil_message = cast(String, vm)
    if vm.nil_operand != NO_OPERAND and has_position(vm, frame):
        vm.nil_message = message
        vm.nil_instruction = frame.address
    if _is_marked(vm, "{overflow}"):
        touch_roots(vm)
        vm.overflow = message


@kernel
def raise_fault(vm: State) -> int:
    """Makes the message of the recorded fault the current error, and gives `THROW`. May allocate."""
    if not has_slots(vm, vm.top, 1):  # A message handler that keeps overflowing the stack must not outrun it.
        return grow_stack(vm, FAULT, 1)
    fuel = vm.fuel
    frame = _blamed_frame(vm)
    vm.nil_operand = NO_OPERAND
    begin_text(vm)
    if has_position(vm, frame) and (vm.fault_is_in_instruction or not _is_marked(vm, "{runtime}")):
        add_position(vm, frame)
    _add_template(vm, frame, vm.fault_text)
    message = finish_text(vm)
    if not message:
        vm.fuel = fuel
        return COLLECT
    pay(vm, FAULT_FUEL)
    _note_for_host(vm, frame, message)
    set_object(vm, vm.error, message)
    return THROW
