"""Turning the cells of rows into values.

Rows are staged a few dozen at a time, column by column. Such short loops let the processor fetch ahead, which it
does not do from one call of a function to the next. A staged row is a heading, and then the arguments.
"""

from typing import Final, cast

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.cells import POOLED, CellText
from emberjit.abi.codes import FLOAT, GO, INTEGER, RETRY, STRING, TAG_COUNT
from emberjit.abi.layout import State
from emberjit.abi.prices import BYTES_PER_FUEL, OBJECT_FUEL
from emberjit.abi.rows import FLOAT64, INT64, KNOWN_STRINGS, STAGED_ROWS, KnownString, RowLoop, RowSource, StagedValue
from emberjit.kernels.batches.cells import read_cell
from emberjit.kernels.batches.pools import cell_payload, cell_tag, first_bytes, holds_strings, locate_string, part_of
from emberjit.kernels.heap.sizing import make_room
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import pay
from emberkit.structs import WORD, Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, likely, local, pointer_to, shift_right, unlikely

_SPREAD: Final = 0x61C8864680B583EB
_LINE_SHIFT: Final = 64 - (KNOWN_STRINGS - 1).bit_length()
_KEY_BYTES: Final = 2 * WORD
_UNREAD: Final = TAG_COUNT
"""The tag of a staged cell that is made only when its row starts: a long string, a moment or a table."""


@inline
def cache_line(cache: int, key: int) -> KnownString:
    """Picks a key's line in a direct-mapped cache of strings, by multiplicative hashing."""
    return pointer_to(KnownString, cache) + shift_right(key * _SPREAD, _LINE_SHIFT)


@inline
def _short_string(vm: State, loop: RowLoop, text: Bytes, length: int, readable: int) -> int:
    """Interns a string, and returns its offset, or zero if there is no room.

    A very short one is its own key in a cache, which spares hashing it.
    """
    if length >= _KEY_BYTES or readable < _KEY_BYTES:
        return byte_span(vm, new_string(vm, text, length))
    start = first_bytes(cast(Words, text)[0], min(length, WORD))
    # The low byte holds the length plus one, so that no key is zero as an empty line's is.
    key = first_bytes(cast(Words, text)[1], max(length - WORD, 0)) << 8 | length + 1
    line = cache_line(loop.arguments, start + key)
    if unlikely((line.key ^ key) | (line.start ^ start) != 0):
        line.answer = byte_span(vm, new_string(vm, text, length))
        line.key = key if line.answer != 0 else 0
        line.start = start
    return line.answer


@inline
def _string_price(length: int) -> int:
    return OBJECT_FUEL + length // BYTES_PER_FUEL


@inline
def _stage_string(vm: State, loop: RowLoop, source: RowSource, row: StagedValue, slot: StagedValue) -> None:
    """Replaces the code in a slot with its string, if that is what it stands for, and the string is short."""
    part = part_of(source, slot.payload)
    text = local(CellText, 1)
    offset = 0
    length = 0
    if likely(holds_strings(part)):
        locate_string(part, slot.payload, text)
        length = text.length
        if likely(length <= MAX_SHORT_STRING):
            offset = _short_string(vm, loop, text.start, length, text.readable)
    if offset == 0:
        row.has_unread = True
        slot.tag = _UNREAD
        return
    slot.payload = offset
    row.price += _string_price(length)


@inline
def _stage_column(vm: State, loop: RowLoop, column: int, count: int) -> None:
    source = pointer_to(RowSource, loop.sources) + column
    rows = pointer_to(StagedValue, loop.stage)
    slots = rows + (column + 1)
    width = loop.source_count + 1
    first = loop.row
    stride = source.stride
    cells = pointer_to(Bytes, source.values) + first * stride
    if source.form <= INT64 and source.missing == 0:
        tag = FLOAT if source.form == FLOAT64 else INTEGER
        for index in range(count):
            slot = slots + index * width
            slot.tag, slot.payload = tag, cast(Words, cells + index * stride)[0]
        return
    for index in range(count):
        payload = cell_payload(source, first + index)
        slot = slots + index * width
        slot.tag, slot.payload = cell_tag(source, first + index, payload), payload
    if source.parts != 0:
        for index in range(count):
            if (slots + index * width).tag == POOLED:
                _stage_string(vm, loop, source, rows + index * width, slots + index * width)


@kernel
def stage_rows(vm: State, loop: RowLoop) -> None:
    """Stages the next rows. It runs between rows, and its strings count as garbage and take no fuel yet."""
    count = min(STAGED_ROWS, loop.stop - loop.row)
    fuel = vm.fuel
    vm.heap_limit = loop.most_free
    for index in range(count):
        row = pointer_to(StagedValue, loop.stage) + index * (loop.source_count + 1)
        row.price = 0
        row.has_unread = False
    for column in range(loop.source_count):
        _stage_column(vm, loop, column, count)
    loop.first_staged = loop.row
    loop.staged_count = count
    vm.fuel = fuel


@inline
def _make_cell(vm: State, source: RowSource, row: int) -> int:
    """Makes a cell at `vm.top` and pays for it, collecting if need be."""
    fuel = vm.fuel
    while not read_cell(vm, source, row, vm.top):
        vm.fuel = fuel
        status = make_room(vm)
        if status != RETRY:
            return status
    return GO


@kernel
def push_with_unread(vm: State, loop: RowLoop, row: StagedValue) -> int:
    """Pushes a row with cells that were not staged. Returns `GO`, or a status for the host if room is short."""
    collections = vm.collections
    fuel = vm.fuel
    for column in range(loop.source_count):
        slot = row + (column + 1)
        # A collection leaves the staged strings behind.
        if slot.tag == _UNREAD or (slot.tag == STRING and vm.collections != collections):
            status = _make_cell(vm, pointer_to(RowSource, loop.sources) + column, loop.row)
            if status != GO:
                return status
        else:
            vm.top.tag, vm.top.integer = slot.tag, slot.payload
            pay(vm, _string_price(vm.top.string.length) if slot.tag == STRING else 0)
        vm.top += 1
    if loop.sets_globals != 0:
        vm.run_start += fuel - vm.fuel  # Globals cost the row nothing, but the work still uses up the slice.
    return GO


@inline
def push_row(vm: State, loop: RowLoop) -> int:
    """Pushes a staged row's values. Gives a status as `push_with_unread` does."""
    count = loop.source_count
    top = vm.top
    row = pointer_to(StagedValue, loop.stage) + (loop.row - loop.first_staged) * (count + 1)
    if unlikely(row.has_unread):
        return push_with_unread(vm, loop, row)
    for index in range(count):
        (top + index).tag, (top + index).integer = (row + (index + 1)).tag, (row + (index + 1)).payload
    vm.top = top + count
    pay(vm, row.price if loop.sets_globals == 0 else 0)
    return GO
