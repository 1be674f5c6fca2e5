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
    fill_bytes,
    float_from_single,
    likely,
    local,
    move_bytes,
    pointer_to,
    unlikely,
)

_LENGTH_BYTES: Final = 4
_PREFIX_BYTES: Final = 4
_LONGEST: Final = (1 << 31) - 1
"""No Lua string is longer, nor any that a view can describe."""
_BLOCK_ROWS: Final = 256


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
def _bytes_from(text: CellText, first: int, most: int) -> int:
    """Returns up to eight of a string's bytes as a number, padded with zeros."""
    count = max(min(text.length - first, most), 0)
    if likely(text.readable >= first + WORD):
        return first_bytes(cast(Words, text.start + first)[0], count)
    word = 0
    for index in range(count):
        word |= text.start[first + index] << 8 * index
    return word


@inline
def _code_at(source: RowSource, row: int) -> int:
    """Returns a row's code, or zero in place of one that is not in the pool, as that of a missing value may be."""
    code = bits_at(pointer_to(Bytes, source.values + row * source.stride), source.item_bits)
    return code if below(code, source.pool_size) else 0


@inline
def _find_keys(source: RowSource, first: int, count: int, heads: Words, tails: Words) -> None:
    """Writes the two words that each row's string has, or would have, as a `StringView`."""
    text = local(CellText, 1)
    for index in range(count):
        code = _code_at(source, first + index)
        part = part_of(source, code)
        if part.form == STRING_VIEWS:
            view = cast(Words, pointer_to(StringView, part.values) + (code - part.first_code))
            heads[index] = view[0]
            tails[index] = view[1]
        else:
            locate_string(part, code, text)
            heads[index] = min(text.length, _LONGEST) | _bytes_from(text, 0, _PREFIX_BYTES) << 32
            tails[index] = _bytes_from(text, _PREFIX_BYTES, WORD)


@inline
def _is_word(source: RowSource, row: int, word: Word) -> bool:
    text = local(CellText, 1)
    code = _code_at(source, row)
    locate_string(part_of(source, code), code, text)
    return text.length == word.length and compare_bytes(word.text, text.start, word.length) == 0


@kernel
def match_strings(
    column: RowSource, count: int, words: Word, word_count: int, numbers: Bytes, lengths: HalfWords
) -> int:
    """Writes the length of each row's string, and which of some different words it is, from 1, or else zero.

    Rows match at random, so it works on a block at a time in loops that do not branch on a match.
    """
    source = local(RowSource, 1)  # No store can change a copy, so its fields stay in registers.
    move_bytes(source, column, RowSource.SIZE)
    heads = local(Words, _BLOCK_ROWS)
    tails = local(Words, _BLOCK_ROWS)
    found = local(Words, _BLOCK_ROWS)
    candidates = local(Words, _BLOCK_ROWS)
    for first in range(0, count, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, count - first)
        _find_keys(source, first, size, heads, tails)
        fill_bytes(found, 0, size * WORD)
        for number in range(1, word_count + 1):
            word = words + (number - 1)
            head, tail = word.head, word.tail
            if word.length <= INLINE_VIEW_BYTES:
                for index in range(size):
                    found[index] |= number * ((heads[index] ^ head) | (tails[index] ^ tail) == 0)
                continue
            candidate_count = 0
            for index in range(size):
                candidates[candidate_count] = index
                candidate_count += heads[index] == head
            for index in range(candidate_count):
                found[candidates[index]] |= number * _is_word(source, first + candidates[index], word)
        for index in range(size):
            numbers[first + index] = found[index]
            lengths[first + index] = heads[index] & _LONGEST
    return count


@kernel
def copy_strings(source: RowSource, count: int, ends: Words, target: Bytes) -> int:
    """Writes where each row's string ends if they lie end to end, and copies them to `target` unless it is null."""
    text = local(CellText, 1)
    size = 0
    for row in range(count):
        code = _code_at(source, row)
        locate_string(part_of(source, code), code, text)
        if target != pointer_to(Bytes, 0):
            move_bytes(target + size, text.start, text.length)
        size += text.length
        ends[row] = size
    return size
