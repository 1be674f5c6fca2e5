"""Turning the cells of rows into values.

Rows are staged a few dozen at a time, column by column. Such short loops let the processor fetch ahead, which it
does not do from one call of a function to the next. A staged row is the function's name, and then the arguments.
"""

from typing import Final, cast

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.codes import FALSE, FLOAT, GO, INTEGER, NIL, RETRY, STRING, TRUE
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import BYTES_PER_FUEL, OBJECT_FUEL
from emberjit.abi.rows import (
    BOOLEAN,
    FLOAT32,
    FLOAT64,
    HELD_SLOTS,
    INT64,
    KNOWN_STRINGS,
    MIXED,
    SIGNED,
    STAGED_ROWS,
    UNSIGNED,
    KnownString,
    RowLoop,
    RowSource,
    StagedValue,
)
from emberjit.kernels.heap.sizing import make_room
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import copy, is_string, pay, set_object
from emberkit.structs import WORD, Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    bits_of,
    byte_span,
    compare_bytes,
    float_from_single,
    likely,
    pointer_to,
    shift_right,
    unlikely,
)

_SPREAD: Final = 0x61C8864680B583EB
_LINE_SHIFT: Final = 64 - (KNOWN_STRINGS - 1).bit_length()
_KEY_BYTES: Final = 2 * WORD


@inline
def cache_line(cache: int, key: int) -> KnownString:
    """Picks a key's line in a direct-mapped cache of strings, by multiplicative hashing."""
    return pointer_to(KnownString, cache) + shift_right(key * _SPREAD, _LINE_SHIFT)


@inline
def _bits_at(cell: Bytes, count: int) -> int:
    """Reads an unsigned cell of `count` bits."""
    if count == 64:
        return cast(Words, cell)[0]
    if count == 32:
        return cast(HalfWords, cell)[0]
    return cell[0] if count == 8 else cell[0] | cell[1] << 8


@inline
def _first_bytes(word: int, count: int) -> int:
    """Keeps the low `count` bytes of a word. It takes two shifts, since one cannot go as far as 64."""
    return word & (1 << 4 * count << 4 * count) - 1


@inline
def _short_string(vm: State, loop: RowLoop, text: Bytes, length: int, readable: int) -> int:
    """Interns a string, and returns its offset, or zero if there is no room.

    A very short one is its own key in a cache, which spares hashing it.
    """
    if length >= _KEY_BYTES or readable < _KEY_BYTES:
        return byte_span(vm, new_string(vm, text, length))
    start = _first_bytes(cast(Words, text)[0], min(length, WORD))
    # The low byte holds the length plus one, so that no key is zero as an empty line's is.
    key = _first_bytes(cast(Words, text)[1], max(length - WORD, 0)) << 8 | length + 1
    line = cache_line(loop.arguments, start + key)
    if unlikely((line.key ^ key) | (line.start ^ start) != 0):
        line.answer = byte_span(vm, new_string(vm, text, length))
        line.key = key if line.answer != 0 else 0
        line.start = start
    return line.answer


@inline
def _stage_string(vm: State, loop: RowLoop, source: RowSource, row: StagedValue, slot: StagedValue) -> None:
    """Replaces the code in a slot with its string, or marks the row as having a string still to read."""
    offsets = pointer_to(Words, source.offsets) + slot.payload
    start = offsets[0]
    length = offsets[1] - offsets[0]
    offset = 0
    if likely(length <= MAX_SHORT_STRING):
        offset = _short_string(vm, loop, pointer_to(Bytes, source.text) + start, length, source.text_size - start)
    if offset == 0:
        row.has_unread = True
        return
    slot.payload = offset
    earlier = row
    repeats = 0
    while earlier < slot:
        # Both differences are zero only for the same string, which is paid for once. This form needs no branch.
        repeats += (earlier.payload ^ offset) | (earlier.tag ^ STRING) == 0
        earlier += 1
    row.price += OBJECT_FUEL + length // BYTES_PER_FUEL if repeats == 0 else 0


@inline
def _stage_narrow(source: RowSource, row: int, cell: Bytes, slot: StagedValue) -> None:
    """Stages a cell that is not a plain 64-bit number."""
    form = source.form
    bits = _bits_at(cell, source.item_bits)
    if form == BOOLEAN:
        slot.tag = TRUE if bits != 0 else FALSE
    elif form == FLOAT32:
        slot.tag, slot.payload = FLOAT, bits_of(float_from_single(bits))
    elif form == SIGNED:
        # Shifting up and back extends the sign.
        slot.tag, slot.payload = INTEGER, bits << 64 - source.item_bits >> 64 - source.item_bits
    else:
        slot.tag = pointer_to(Bytes, source.tags)[row] if form == MIXED else INTEGER if form == UNSIGNED else STRING
        slot.payload = bits


@inline
def _stage_column(vm: State, loop: RowLoop, column: int, count: int) -> None:
    source = pointer_to(RowSource, loop.sources) + column
    rows = pointer_to(StagedValue, loop.stage)
    slots = rows + (column + 1)
    width = loop.source_count + 1
    first = loop.row
    stride = source.stride
    cells = pointer_to(Bytes, source.values) + first * stride
    if source.form <= INT64:
        tag = FLOAT if source.form == FLOAT64 else INTEGER
        for index in range(count):
            slot = slots + index * width
            slot.tag, slot.payload = tag, cast(Words, cells + index * stride)[0]
    else:
        for index in range(count):
            _stage_narrow(source, first + index, cells + index * stride, slots + index * width)
    if source.missing != 0:
        for index in range(count):
            slot = slots + index * width
            slot.tag = NIL if pointer_to(Bytes, source.missing)[first + index] != 0 else slot.tag
    if source.offsets != 0:
        for index in range(count):
            if (slots + index * width).tag == STRING:
                _stage_string(vm, loop, source, rows + index * width, slots + index * width)


@kernel
def stage_rows(vm: State, loop: RowLoop) -> None:
    """Stages the next rows. It runs between rows, and its strings count as garbage and take no fuel yet."""
    count = min(STAGED_ROWS, loop.stop - loop.row)
    fuel = vm.fuel
    name = vm.thread.stack + (HELD_SLOTS - 1)
    vm.heap_limit = loop.most_free
    for index in range(count):
        row = pointer_to(StagedValue, loop.stage) + index * (loop.source_count + 1)
        row.tag, row.payload = name.tag, name.integer
        row.price = 0
        row.has_unread = False
    for column in range(loop.source_count):
        _stage_column(vm, loop, column, count)
    loop.first_staged = loop.row
    loop.staged_count = count
    vm.fuel = fuel


@inline
def _same_text(vm: State, left: Value, right: Value) -> bool:
    if not is_string(left) or left.string.length != right.string.length:
        return False
    return left.integer == right.integer or compare_bytes(left.string.text, right.string.text, left.string.length) == 0


@inline
def _make_string(vm: State, source: RowSource, code: int) -> int:
    """Makes a column's string at `vm.top` free of charge, collecting if need be."""
    offsets = pointer_to(Words, source.offsets) + code
    fuel = vm.fuel
    while True:
        string = new_string(vm, pointer_to(Bytes, source.text) + offsets[0], offsets[1] - offsets[0])
        vm.fuel = fuel
        if string:
            set_object(vm, vm.top, string)
            return GO
        status = make_room(vm)
        if status != RETRY:
            return status


@inline
def _share_or_pay(vm: State, loop: RowLoop) -> None:
    """Replaces the string at `vm.top` with an equal earlier one, or else pays for it, as a tape would."""
    earlier = vm.thread.stack + (HELD_SLOTS - 1)
    while earlier < vm.top:
        if _same_text(vm, earlier, vm.top):
            copy(vm.top, earlier)
            return
        earlier += 1
    if loop.sets_globals == 0:
        pay(vm, OBJECT_FUEL + vm.top.string.length // BYTES_PER_FUEL)


@kernel
def push_with_unread(vm: State, loop: RowLoop, row: StagedValue) -> int:
    """Pushes a row with strings that were not staged. Returns `GO`, or a status for the host if room is short.

    Making a string may move those that are staged, so it makes them all again.
    """
    for column in range(loop.source_count):
        source = pointer_to(RowSource, loop.sources) + column
        slot = row + (column + 1)
        vm.top.tag, vm.top.integer = slot.tag, slot.payload
        if is_string(vm.top):
            cell = pointer_to(Bytes, source.values) + loop.row * source.stride
            status = _make_string(vm, source, _bits_at(cell, source.item_bits))
            if status != GO:
                return status
            _share_or_pay(vm, loop)
        vm.top += 1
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
