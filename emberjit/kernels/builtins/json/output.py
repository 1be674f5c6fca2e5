"""The state of `json.encode`, and the text that it writes.

Text is built at the free end of the heap, where nothing else may be allocated meanwhile. So before a pause, what has
been built is set aside as a *piece*, and the pieces are joined at the end. None of that costs fuel.
"""

from __future__ import annotations

from typing import Final, cast

from emberc.numbers.numerals import LOWER_A, LOWER_CASE_BIT, POINT, is_digit
from emberjit.abi.codes import COLLECT, FLOAT, USERDATA
from emberjit.abi.layout import State, String, Table, Userdata, Value
from emberjit.kernels.builtins.arguments import give_object
from emberjit.kernels.builtins.conversions import add_value
from emberjit.kernels.builtins.json.quoting import add_quoted
from emberjit.kernels.builtins.json.steps import CLOSE_ARRAY, OPEN_ARRAY, text_fault
from emberjit.kernels.builtins.strings.pieces import built_text, too_large
from emberjit.kernels.diagnostics.names import name_of_type
from emberjit.kernels.heap.allocation import has_room, new_userdata, whole_words
from emberjit.kernels.heap.strings import (
    MAX_STRING,
    add_byte,
    add_bytes,
    add_literal,
    add_string,
    begin_text,
    finish_text,
)
from emberjit.kernels.heap.tagged import is_string, set_object
from emberjit.kernels.tables.updates import append
from emberkit.structs import Bytes, Struct
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, local, move_bytes, span

_UNDERSCORE: Final = ord("_")
_SHOWN_KEYS: Final = 10
"""A longer path is shown as this many keys from each end."""
_LONGEST_SHOWN_KEY: Final = 100


class Container(Struct):
    """A table or a view that is being written."""

    subject: Value = in_place()
    key: Value = in_place()
    """The key of the member that was begun last. It starts as nil in an object, and as zero in an array."""
    extent: Value = in_place()
    """An array's length. For an object, its next entry, or where its heap of sorted keys starts."""
    axis: Value = in_place()
    """Which of a view's axes it stands for."""


class Encoding(Struct):
    """The arguments of `_resume_encoding`. Its containers reach up to `vm.top`."""

    value: Value = in_place()
    has_value: Value = in_place()
    """Whether `value` is to be written next."""
    indent: Value = in_place()
    """A string, or nil for no white space at all."""
    heaps: Value = in_place()
    """The table that `ordering` uses, or nil if keys are not sorted."""
    pieces: Value = in_place()
    containers: Container = in_place(0)


@inline
def depth_of(vm: State, encoding: Encoding) -> int:
    """Counts the open containers."""
    return span(encoding.containers, cast(Container, vm.top))


@inline
def text_fits(vm: State) -> bool:
    """Tells whether all of the text has been written, with room to become a piece. If not, it notes the need."""
    return has_room(vm, Userdata.SIZE + whole_words(vm.text_length))


@kernel
def set_piece_aside(vm: State, pieces: Table) -> None:
    """Appends the text, which fits, to a list that has room for one more piece."""
    if vm.text_length > 0:
        fuel = vm.fuel
        move_bytes(cast(Bytes, vm) + (vm.free + Userdata.SIZE), built_text(vm), vm.text_length)
        piece = local(Value, 1)
        set_object(vm, piece, new_userdata(vm, vm.text_length))
        append(vm, pieces, piece)
        vm.fuel = fuel


@kernel
def give_document(vm: State, args: Value, pieces: Table) -> int:
    """Gives the whole text. To join pieces, it first has the last one set aside, by returning `COLLECT`."""
    if pieces.length > 0 and vm.text_length > 0:
        return COLLECT
    for index in range(pieces.length):
        if (pieces.array + index).tag == USERDATA and (pieces.array + index).userdata.flags == 0:
            add_bytes(vm, (pieces.array + index).userdata.data, (pieces.array + index).userdata.size)
    if vm.text_length > MAX_STRING:
        return too_large(vm)
    free = vm.free
    document = finish_text(vm)
    if not document:
        vm.free = free  # Interning may have taken the text's room before it failed.
    return give_object(vm, args, document)


@inline
def _is_name(string: String) -> bool:
    for index in range(string.length):
        byte = string.text[index]
        if not (below((byte | LOWER_CASE_BIT) - LOWER_A, 26) or byte == _UNDERSCORE or is_digit(byte)):
            return False
    return string.length > 0 and not is_digit(string.text[0])


@inline
def _add_literal_key(vm: State, key: Value) -> None:
    """Appends a key as a constant, or its type if it has no short form."""
    if key.tag <= FLOAT:
        add_value(vm, key)
    elif is_string(key) and key.string.length <= _LONGEST_SHOWN_KEY:
        add_quoted(vm, key.string)
    else:
        add_literal(vm, "<")
        add_string(vm, name_of_type(vm, key))
        add_literal(vm, ">")


@inline
def _add_key(vm: State, key: Value) -> None:
    """Appends one step of a path, as a script would write it."""
    if is_string(key) and key.string.length <= _LONGEST_SHOWN_KEY and _is_name(key.string):
        add_byte(vm, POINT)
        add_string(vm, key.string)
        return
    add_byte(vm, OPEN_ARRAY)
    _add_literal_key(vm, key)
    add_byte(vm, CLOSE_ARRAY)


@kernel
def begin_json_refusal(vm: State, encoding: Encoding, depth: int) -> None:
    """Starts a message with the path to the member that the first `depth` containers lead to."""
    begin_text(vm)
    add_literal(vm, "cannot encode value")
    for index in range(depth):
        if index < _SHOWN_KEYS or index >= depth - _SHOWN_KEYS:
            _add_key(vm, (encoding.containers + index).key)
        elif index == _SHOWN_KEYS:
            add_literal(vm, " ... ")
    add_literal(vm, ": ")


# A message is text too. So each of these first has the document's text set aside, by returning `COLLECT`.


@kernel
def refuse_value(vm: State, encoding: Encoding, reason: str) -> int:
    """Records a fault about the value that was to be written."""
    if vm.text_length > 0:
        return COLLECT
    begin_json_refusal(vm, encoding, depth_of(vm, encoding))
    add_literal(vm, reason)
    return text_fault(vm)


@kernel
def refuse_type(vm: State, encoding: Encoding) -> int:
    """Records that JSON has nothing like the value that was to be written."""
    if vm.text_length > 0:
        return COLLECT
    begin_json_refusal(vm, encoding, depth_of(vm, encoding))
    add_literal(vm, "JSON has no ")
    add_string(vm, name_of_type(vm, encoding.value))
    add_literal(vm, " values")
    return text_fault(vm)


@kernel
def refuse_key(vm: State, encoding: Encoding, depth: int, key: Value, reason: str) -> int:
    """Records a fault about a key of the table that the first `depth` containers lead to."""
    if vm.text_length > 0:
        return COLLECT
    begin_json_refusal(vm, encoding, depth)
    add_literal(vm, "the key ")
    _add_literal_key(vm, key)
    add_literal(vm, " ")
    add_literal(vm, reason)
    return text_fault(vm)
