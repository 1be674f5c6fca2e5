"""Finds cells in a column's memory, and does the work on its strings that needs no VM."""

from typing import Final, cast

from emberjit.abi.cells import INLINE_VIEW_BYTES, POOLED, STRING_VIEWS, STRINGS, CellText, Part, StringView, Word
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.rows import BOOLEAN, CODES, FLOAT32, FLOAT64, MIXED, SIGNED, RowSource
from emberkit.structs import WORD, Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    below,
    bits_of,
    compare_bytes,
    float_from_single,
    likely,
    local,
    move_bytes,
    pointer_to,
    unlikely,
)

_LENGTH_BYTES: Final = 4


@inline
def bits_at(cell: Bytes, count: int) -> int:
    """Reads an unsigned number of `count` bits."""
    if count == 64:
        return cast(Words, cell)[0]
    if count == 32:
        return cast(HalfWords, cell)[0]
    return cell[0] if count == 8 else cell[0] | cell[1] << 8


@inline
def integer_at(address: int, size: int) -> int:
    """Reads a signed integer of four or eight bytes."""
    return pointer_to(Words, address)[0] if size == WORD else pointer_to(HalfWords, address)[0] << 32 >> 32


@inline
def first_bytes(word: int, count: int) -> int:
    """Keeps the low `count` bytes of a word. It takes two shifts, since one cannot go as far as 64."""
    return word & (1 << 4 * count << 4 * count) - 1


@inline
def cell_payload(source: RowSource, row: int) -> int:
    """Returns a cell's integer, the bits of its float, or its code."""
    bits = bits_at(pointer_to(Bytes, source.values + row * source.stride), source.item_bits)
    if source.form == FLOAT32:
        return bits_of(float_from_single(bits))
    # Shifting up and back extends the sign.
    return bits << 64 - source.item_bits >> 64 - source.item_bits if source.form == SIGNED else bits


@inline
def cell_tag(source: RowSource, row: int, payload: int) -> int:
    """Returns the tag that goes with a cell's payload, which is `POOLED` for a code."""
    form = source.form
    if source.missing != 0 and pointer_to(Bytes, source.missing)[row] != 0:
        return NIL
    if form == BOOLEAN:
        return TRUE if payload != 0 else FALSE
    if form == MIXED:
        return pointer_to(Bytes, source.tags)[row]
    return POOLED if form == CODES else FLOAT if form == FLOAT64 or form == FLOAT32 else INTEGER


@inline
def part_of(source: RowSource, code: int) -> Part:
    """Finds by bisection the part that a code belongs to."""
    part = pointer_to(Part, source.parts)
    count = source.part_count
    while unlikely(count > 1):
        half = count >> 1
        part += half if (part + half).first_code <= code else 0
        count -= half
    return part


@inline
def holds_strings(part: Part) -> bool:
    return part.form <= STRING_VIEWS


@inline
def _locate_view(part: Part, index: int, text: CellText) -> None:
    view = pointer_to(StringView, part.values) + index
    text.start = view.bytes + _LENGTH_BYTES
    text.length = view.length
    text.readable = part.text_size - index * StringView.SIZE - _LENGTH_BYTES
    if not below(view.length, INLINE_VIEW_BYTES + 1):
        # The view of a null may lead anywhere. It then counts as empty.
        size = pointer_to(Words, part.extents)[view.buffer] if below(view.buffer, part.buffer_count) else 0
        if likely(view.start >= 0 and 0 < view.length <= size - view.start):
            text.start = pointer_to(Bytes, pointer_to(Words, part.text)[view.buffer] + view.start)
            text.readable = size - view.start
        else:
            text.length = 0


@inline
def locate_string(part: Part, code: int, text: CellText) -> None:
    """Finds the bytes of a string in a part that holds strings."""
    index = code - part.first_code
    if part.form == STRINGS:
        size = part.item_size
        start = integer_at(part.values + index * size, size)
        text.start = pointer_to(Bytes, part.text + start)
        text.length = integer_at(part.values + (index + 1) * size, size) - start
        text.readable = part.text_size - start
    else:
        _locate_view(part, index, text)


@inline
def _head_of(text: CellText) -> int:
    """Returns a string's first eight bytes, padded with zeros."""
    count = min(text.length, WORD)
    if likely(text.readable >= WORD):
        return first_bytes(cast(Words, text.start)[0], count)
    head = 0
    for index in range(count):
        head |= text.start[index] << 8 * index
    return head


@inline
def _word_number(text: CellText, words: Word, word_count: int) -> int:
    head = _head_of(text)
    number = 0
    for index in range(word_count):
        word = words + index
        is_word = (word.head ^ head) | (word.length ^ text.length) == 0
        # Rows match at random, so a short word is chosen without a branch.
        if unlikely(word.length > WORD) and is_word:
            is_word = compare_bytes(word.text, text.start, word.length) == 0
        number += is_word * (index + 1)
    return number


@kernel
def match_strings(source: RowSource, count: int, words: Word, word_count: int, numbers: Bytes, lengths: Words) -> int:
    """Writes the length of each row's string, and which of some different words it is, from 1, or else zero.

    A code that is not in the pool, as that of a missing value may be, stands for the first string.
    """
    text = local(CellText, 1)
    for row in range(count):
        code = bits_at(pointer_to(Bytes, source.values + row * source.stride), source.item_bits)
        code = code if below(code, source.pool_size) else 0
        locate_string(part_of(source, code), code, text)
        numbers[row] = _word_number(text, words, word_count)
        lengths[row] = text.length
    return count


@kernel
def copy_strings(source: RowSource, count: int, target: Bytes) -> int:
    """Copies the rows' strings end to end, and returns their size. None may be missing."""
    text = local(CellText, 1)
    size = 0
    for row in range(count):
        code = cell_payload(source, row)
        locate_string(part_of(source, code), code, text)
        move_bytes(target + size, text.start, text.length)
        size += text.length
    return size
