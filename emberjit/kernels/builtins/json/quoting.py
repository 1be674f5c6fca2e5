"""Copying the text of JSON strings. A *plain* byte is one that needs no escape."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final

from llvmlite import ir

from emberc.numbers.numerals import SPACE
from emberjit.abi.layout import State, String, Value
from emberjit.kernels.builtins.strings.masks import MASK_BYTES
from emberjit.kernels.builtins.strings.pieces import built_text
from emberjit.kernels.builtins.strings.utf8 import count_invalid_bytes, decode_character
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal
from emberjit.kernels.heap.tagged import pay
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, intrinsic, kernel
from emberkit.toolkit.guards import guard
from emberkit.toolkit.intrinsics import likely, literal_bytes, local, move_bytes
from emberkit.toolkit.pointers import I64

QUOTE, BACKSLASH, LOWER_U = b'"\\u'

_FIRST_BEYOND_ASCII: Final = 0x80
_BLOCK_BYTES: Final = 16
_BLOCK: Final = ir.VectorType(ir.IntType(8), _BLOCK_BYTES)
_CONTROL_ESCAPES: Final = "uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"
"""The letter that follows the backslash, for each control character."""


def _emit_plain_count(builder: Any, text: Any) -> Any:
    guard(builder, Bytes, text, text, I64(_BLOCK_BYTES))
    block = builder.load(builder.bitcast(text, _BLOCK.as_pointer()), align=1)
    special = builder.icmp_unsigned("<", block, _BLOCK([SPACE] * _BLOCK_BYTES))
    for byte in (QUOTE, BACKSLASH):
        special = builder.or_(special, builder.icmp_unsigned("==", block, _BLOCK([byte] * _BLOCK_BYTES)))
    mask = builder.zext(builder.bitcast(special, ir.IntType(_BLOCK_BYTES)), I64)
    return builder.cttz(builder.or_(mask, I64(1 << _BLOCK_BYTES)), ir.IntType(1)(1))


@intrinsic(_emit_plain_count)
def _plain_count(text: Bytes) -> int:
    """Counts the plain bytes at the start of a block."""


@kernel
def add_plain_without_room(vm: State, string: String, start: int) -> int:
    """Does what `add_plain` does, where the heap is too full to read or write past the run."""
    at = start
    while at + _BLOCK_BYTES <= string.length and _plain_count(string.text + at) == _BLOCK_BYTES:
        at += _BLOCK_BYTES
    while string.text[at] >= SPACE and string.text[at] != QUOTE and string.text[at] != BACKSLASH:
        at += 1
    add_bytes(vm, string.text + start, at - start)
    return at


@inline
def add_plain(vm: State, string: String, start: int) -> int:
    """Appends the run of plain bytes at `start`, and returns where it ends. The zero after a string ends any run."""
    text = built_text(vm)
    length = vm.text_length
    last_start = vm.heap_limit - vm.free - String.SIZE - _BLOCK_BYTES
    at = start
    # A block may reach past the string's end, but not past the room that is known to be free.
    while likely(length <= last_start):
        count = _plain_count(string.text + at)
        move_bytes(text + length, string.text + at, _BLOCK_BYTES)
        if count < _BLOCK_BYTES:
            vm.text_length = length + count
            return at + count
        length += _BLOCK_BYTES
        at += _BLOCK_BYTES
    vm.text_length = length
    return add_plain_without_room(vm, string, at)


@inline
def valid_length(vm: State, text: Bytes, length: int) -> int:
    """Counts the bytes before the first that is not part of valid UTF-8. An ASCII byte must follow the text."""
    if length >= MASK_BYTES and count_invalid_bytes(vm, text, length) == 0:
        return length
    at = 0
    while at < length:
        width = 1 if text[at] < _FIRST_BEYOND_ASCII else decode_character(text + at, False, local(Value, 1))
        if width < 0:
            break
        at += width
    return at


@kernel
def add_quoted(vm: State, string: String) -> None:
    """Appends a string in quotes, with the escapes that JSON requires and no others."""
    add_byte(vm, QUOTE)
    at = add_plain(vm, string, 0)
    escapes = 0
    while at < string.length:
        byte = string.text[at]
        letter = literal_bytes(_CONTROL_ESCAPES)[byte] if byte < SPACE else byte
        add_byte(vm, BACKSLASH)
        add_byte(vm, letter)
        if letter == LOWER_U:
            add_literal(vm, "00")
            add_byte(vm, literal_bytes("01")[byte >> 4])
            add_byte(vm, literal_bytes("0123456789abcdef")[byte & 15])
        escapes += 1
        at = add_plain(vm, string, at + 1)
    add_byte(vm, QUOTE)
    pay(vm, escapes)
