"""Copying the text of JSON strings. A *plain* byte is one that needs no escape."""

from typing import Final

from emberc.numbers.numerals import SPACE
from emberjit.abi.layout import State, String, Value
from emberjit.kernels.builtins.json.blocks import BLOCK_BYTES, misplaced_bytes, plain_count
from emberjit.kernels.builtins.strings.pieces import built_text
from emberjit.kernels.builtins.strings.utf8 import decode_character
from emberjit.kernels.heap.strings import add_byte, add_bytes, add_literal
from emberjit.kernels.heap.tagged import pay
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, literal_bytes, local, move_bytes

QUOTE, BACKSLASH, LOWER_U = b'"\\u'

_FIRST_BEYOND_ASCII: Final = 0x80
_CONTROL_ESCAPES: Final = "uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"
"""The letter that follows the backslash, for each control character."""


@kernel
def add_plain_without_room(vm: State, string: String, start: int) -> int:
    """Does what `add_plain` does, where the heap is too full to read or write past the run."""
    at = start
    while at + BLOCK_BYTES <= string.length and plain_count(string.text + at) == BLOCK_BYTES:
        at += BLOCK_BYTES
    while string.text[at] >= SPACE and string.text[at] != QUOTE and string.text[at] != BACKSLASH:
        at += 1
    add_bytes(vm, string.text + start, at - start)
    return at


@inline
def add_plain(vm: State, string: String, start: int) -> int:
    """Appends the run of plain bytes at `start`, and returns where it ends. The zero after a string ends any run."""
    text = built_text(vm)
    length = vm.text_length
    last_start = vm.heap_limit - vm.free - String.SIZE - BLOCK_BYTES
    at = start
    # A block may reach past the string's end, but not past the room that is known to be free.
    while likely(length <= last_start):
        count = plain_count(string.text + at)
        move_bytes(text + length, string.text + at, BLOCK_BYTES)
        if count < BLOCK_BYTES:
            vm.text_length = length + count
            return at + count
        length += BLOCK_BYTES
        at += BLOCK_BYTES
    vm.text_length = length
    return add_plain_without_room(vm, string, at)


@inline
def valid_length(vm: State, text: Bytes, length: int) -> int:
    """Counts the bytes before the first that is not part of valid UTF-8.

    The text lies in a string, and an ASCII byte must follow it.
    """
    if length >= BLOCK_BYTES:
        misplaced = misplaced_bytes(text + (length + 1 - BLOCK_BYTES))
        for block in range(length // BLOCK_BYTES):
            misplaced |= misplaced_bytes(text + block * BLOCK_BYTES)
        if misplaced == 0:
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
