"""The items of a pattern that match one byte: a literal, `.`, a class such as `%a`, or a set in brackets.

An item lies in its pattern from `item` up to `end`. Nothing here reads beyond `end`, whatever the two are.
"""

import string
from typing import Final

from emberjit.abi.layout import BYTE_VALUES, String
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import find_byte, literal_bytes

ESCAPE, ANY, OPEN_SET, CLOSE_SET, CARET, DASH = b"%.[]^-"
MALFORMED: Final = -1

_MEMBERS: Final = {
    "a": string.ascii_letters,
    "c": "".join(map(chr, range(ord(" ")))) + "\x7f",
    "d": string.digits,
    "g": string.ascii_letters + string.digits + string.punctuation,
    "l": string.ascii_lowercase,
    "p": string.punctuation,
    "s": string.whitespace,
    "u": string.ascii_uppercase,
    "w": string.ascii_letters + string.digits,
    "x": string.hexdigits,
    "z": "\0",
}
_LETTERS: Final = "".join(_MEMBERS) + "".join(_MEMBERS).upper()
_CHARACTERS: Final = "".join(map(chr, range(BYTE_VALUES)))

# Kernels can hold constant text but no arrays, so these tables are written in characters counted from "0".
_FIRST_CODE: Final = ord("0")
_ROW_NUMBERS: Final = "".join(chr(_FIRST_CODE + _LETTERS.find(letter) + 1) for letter in _CHARACTERS)
_ROWS: Final = "".join(
    "01"[(each in _MEMBERS[letter.lower()]) == letter.islower()] for letter in _LETTERS for each in _CHARACTERS
)


@inline
def names_class(letter: int) -> bool:
    """Tells whether `%` and this letter name a class, as `%a` does."""
    return literal_bytes(_ROW_NUMBERS)[letter] != _FIRST_CODE


@inline
def _row(letter: int) -> Bytes:
    """Returns a class's table, which has a "1" for each byte that is a member and a "0" for the others."""
    return literal_bytes(_ROWS) + (literal_bytes(_ROW_NUMBERS)[letter] - _FIRST_CODE - 1) * BYTE_VALUES


@inline
def _in_class(letter: int, byte: int) -> bool:
    """Tells whether a byte matches `%` and this letter."""
    return _row(letter)[byte] != _FIRST_CODE if names_class(letter) else letter == byte


@inline
def in_set(pattern: Bytes, item: int, end: int, byte: int) -> bool:
    """Tells whether a byte matches a set in brackets."""
    is_plain = pattern[item + 1] != CARET
    at = item + (1 if is_plain else 2)
    last = end - 1
    while at < last:
        member = pattern[at]
        if member == ESCAPE:
            if _in_class(pattern[at + 1], byte):
                return is_plain
            at += 2
        elif pattern[at + 1] == DASH and at + 2 < last:
            if member <= byte and byte <= pattern[at + 2]:
                return is_plain
            at += 3
        elif member == byte:
            return is_plain
        else:
            at += 1
    return not is_plain


@inline
def item_end(pattern: String, item: int) -> int:
    """Returns the offset after an item, or `MALFORMED` if the pattern ends first."""
    text = pattern.text
    if text[item] == ESCAPE:
        return item + 2 if item + 1 < pattern.length else MALFORMED
    if text[item] != OPEN_SET:
        return item + 1
    at = item + (2 if text[item + 1] == CARET else 1)
    while at < pattern.length:
        at += 2 if text[at] == ESCAPE else 1
        if at < pattern.length and text[at] == CLOSE_SET:
            return at + 1
    return MALFORMED


@inline
def item_matches(pattern: Bytes, item: int, end: int, byte: int) -> bool:
    """Tells whether a byte matches an item of any kind."""
    first = pattern[item]
    if first == ESCAPE:
        return _in_class(pattern[item + 1], byte)
    if first == OPEN_SET:
        return in_set(pattern, item, end, byte)
    return first == byte or first == ANY


@kernel
def run_length(pattern: Bytes, item: int, end: int, text: Bytes, most: int, matching: bool) -> int:
    """Counts the leading bytes, up to `most`, that match the item. If `matching` is false, those that do not."""
    first = pattern[item]
    count = 0
    if first == ESCAPE and names_class(pattern[item + 1]):
        row = _row(pattern[item + 1])
        wanted = _FIRST_CODE + matching
        while count < most and row[text[count]] == wanted:
            count += 1
    elif first == OPEN_SET:
        while count < most and in_set(pattern, item, end, text[count]) == matching:
            count += 1
    elif first == ANY:
        count = most if matching else 0
    elif matching:
        while count < most and text[count] == pattern[end - 1]:
            count += 1
    else:
        found = find_byte(text, pattern[end - 1], most)
        count = most if found < 0 else found
    return count
