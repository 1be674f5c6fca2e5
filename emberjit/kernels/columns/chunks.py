"""Moves rows between the host's arrays and a chunk, and calls the column machine on it.

A chunk is laid out a block at a time, so that the machine reads memory in order. Every value is a word.
"""

from __future__ import annotations

from typing import Final, cast

from emberjit.abi.column_jobs import (
    BOOL8,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    NO_PLACE,
    SAME_WORD,
    UINT8,
    UINT16,
    UINT32,
    Feed,
    HostColumn,
    Real,
    StoreRequest,
)
from emberjit.abi.columns import CHUNK_ROWS, FORMS, MOST_SLOTS, WEIGHT, ColumnInstruction
from emberjit.kernels.columns.writing import END, FINISH, STORE, write_column_code
from emberkit import structs
from emberkit.structs import I16, I32, U8, U16, U32, WORD, Struct, Words, overlay
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import bits_of, byte_span, call_address, float_from_single, local, pointer_to, shifted
from emberkit.workspace.kernels.containers import extend, take
from emberkit.workspace.kernels.running import clear_state, spend
from emberkit.workspace.layout import Vector, Workspace

_CACHE_LINE: Final = 64
_ROWS_PER_UNIT: Final = 512
"""An instruction on this many rows counts as one unit of work."""
_COPY_WORK: Final = 4
"""Copying a column takes about as long as this many instructions."""
_SMALL_CHUNK_ROWS: Final = 512
"""Where one program reads each row once, the chunk might as well stay in the first cache."""
_SIGN_OF_BYTE: Final = 0x80


class HostCell(Struct):
    """One element of a host's array, in each form that it may have."""

    OUTSIDE = True

    int64: int
    int32: I32 = overlay("int64")
    uint32: U32 = overlay("int64")
    int16: I16 = overlay("int64")
    uint16: U16 = overlay("int64")
    uint8: U8 = overlay("int64")


class Feeder(Workspace):
    """The state of a job that runs column code."""

    feed: Feed
    width: int
    """The columns of a block, with any that the job adds to the feed's."""
    words: Words
    slots_end: Words
    rows: int
    blocks: int
    """These two describe the chunk that is loaded."""
    starts: Vector = structs.inline()
    """The first instruction of each program of the input, and then where they end."""
    scratch: Vector = structs.inline()
    """Code that the job writes as it goes."""


@inline
def _take_blocks(space: Feeder, count: int) -> Words:
    """Allocates room for some columns of one block, from the start of a cache line."""
    room = take(space, count * space.feed.block_rows * WORD + _CACHE_LINE)
    return cast(Words, shifted(room, -byte_span(space, room) & (_CACHE_LINE - 1)))


@inline
def _shared_calls(feed: Feed) -> ColumnInstruction:
    return cast(ColumnInstruction, cast(HostColumn, feed + 1) + feed.column_count)


@kernel
def open_feed(space: Feeder, state_size: int) -> Struct:
    """Starts a job: finds the programs in its input, and returns the request that ends its context."""
    clear_state(space, state_size)
    space.feed = cast(Feed, space.context)
    cast(Words, extend(space, space.starts, WORD, 1))[0] = 0
    for at in range(space.input_size // ColumnInstruction.SIZE):
        if (cast(ColumnInstruction, space.input) + at).opcode == FINISH * FORMS:
            cast(Words, extend(space, space.starts, WORD, 1))[0] = at + 1
    return cast(Struct, shifted(_shared_calls(space.feed), space.feed.calls_size))


@kernel
def reserve_chunk(space: Feeder, chunk_rows: int, more_columns: int, slots: int) -> None:
    """Allocates the chunk, and the machine's slots."""
    feed = space.feed
    space.width = feed.width + more_columns
    space.words = _take_blocks(space, -(-min(chunk_rows, feed.rows) // feed.block_rows) * space.width)
    space.slots_end = _take_blocks(space, slots) + slots * feed.block_rows


@inline
def program_count(space: Feeder) -> int:
    return space.starts.count - 1


@inline
def program_at(space: Feeder, number: int) -> ColumnInstruction:
    return cast(ColumnInstruction, space.input) + cast(Words, space.starts.items)[number]


@inline
def length_of_program(space: Feeder, number: int) -> int:
    return cast(Words, space.starts.items)[number + 1] - cast(Words, space.starts.items)[number]


@inline
def words_of(space: Feeder, block: int, place: int) -> Words:
    """Returns one column of one block of the chunk."""
    return space.words + (block * space.width + place) * space.feed.block_rows


@inline
def spend_on_chunk(space: Feeder, instructions: int) -> None:
    """Counts the work of some instructions on the loaded chunk, and may pause."""
    spend(space, 1 + instructions * space.blocks * space.feed.block_rows // _ROWS_PER_UNIT)


@inline
def run_programs(
    space: Feeder, code: ColumnInstruction, starts: Words, count: int, ending: ColumnInstruction, sums: Real
) -> None:
    """Runs the programs at some starts on the loaded chunk, each followed by `ending`, and stores what each sums."""
    feed, words, slots = space.feed, space.words, space.slots_end
    call_address(feed.machine, code, starts, ending, words, slots, sums, count, space.blocks, space.width, feed.exact)


@kernel
def run_column_code(space: Feeder, code: ColumnInstruction, ending: ColumnInstruction) -> float:
    """Runs one program on the loaded chunk, followed by `ending` if it finishes, and returns what it sums."""
    total = local(Real, 1)
    run_programs(space, code, cast(Words, space.starts.items), 1, ending, total)  # The first start is zero.
    return total.value


@inline
def _read_cell(cell: HostCell, storage: int) -> int:
    """Returns the word for a narrow number."""
    if storage == FLOAT32:
        return bits_of(float_from_single(cell.uint32))
    if storage == INT32:
        return cell.int32
    if storage == UINT32:
        return cell.uint32
    if storage == INT16:
        return cell.int16
    if storage == UINT16:
        return cell.uint16
    if storage == INT8:
        return (cell.uint8 ^ _SIGN_OF_BYTE) - _SIGN_OF_BYTE
    return min(cell.uint8, 1) if storage == BOOL8 else cell.uint8


@inline
def _read_cells(words: Words, column: HostColumn, first: int, count: int) -> None:
    storage, stride = column.storage, column.stride
    cells = pointer_to(HostCell, column.address + first * stride)
    if storage == SAME_WORD:
        for row in range(count):
            words[row] = stride
    elif storage != FLOAT64 and storage != INT64:
        for row in range(count):
            words[row] = _read_cell(shifted(cells, row * stride), storage)
    elif stride == WORD:  # LLVM copies these in vectors.
        for row in range(count):
            words[row] = (cells + row).int64
    else:
        for row in range(count):
            words[row] = shifted(cells, row * stride).int64


@kernel
def feed_chunk(space: Feeder, start: int, chunk_rows: int) -> None:
    """Fills the chunk from the row `start` on, and works out the shared calls.

    The last block is padded with its last row, whose weight is then zero.
    """
    feed = space.feed
    block_rows = feed.block_rows
    space.rows = min(chunk_rows, feed.rows - start)
    space.blocks = -(-space.rows // block_rows)
    for index in range(feed.column_count):
        column = cast(HostColumn, feed + 1) + index
        for block in range(space.blocks):
            words = words_of(space, block, column.place)
            count = min(block_rows, space.rows - block * block_rows)
            _read_cells(words, column, start + block * block_rows, count)
            padding = 0 if column.place == WEIGHT else words[count - 1]
            for row in range(count, block_rows):
                words[row] = padding
        spend_on_chunk(space, _COPY_WORK)
    if feed.calls_size > 0:
        run_column_code(space, _shared_calls(feed), _shared_calls(feed))


@inline
def _write_cells(cells: HostCell, column: HostColumn, words: Words, count: int) -> None:
    """Fills part of an array, whose elements are words or bytes, and lie side by side."""
    is_fixed, fixed = column.place == NO_PLACE, column.stride
    if column.storage == UINT8:
        for row in range(count):
            shifted(cells, row).uint8 = fixed if is_fixed else words[row]
    else:
        for row in range(count):
            (cells + row).int64 = fixed if is_fixed else words[row]


@inline
def _store_column(space: Feeder, column: HostColumn, offset: int, start: int) -> None:
    size = 1 if column.storage == UINT8 else WORD
    for block in range(space.blocks):
        first = block * space.feed.block_rows
        cells = pointer_to(HostCell, column.address + offset + (start + first) * size)
        count = min(space.feed.block_rows, space.rows - first)
        _write_cells(cells, column, words_of(space, block, max(column.place, 0)), count)


@kernel
def store_job(space: Feeder) -> None:
    """Runs each program of its input, and fills the host's arrays. A program's result is left in column zero."""
    request = cast(StoreRequest, open_feed(space, Feeder.SIZE))
    chunk_rows = _SMALL_CHUNK_ROWS if program_count(space) == 1 else CHUNK_ROWS
    reserve_chunk(space, chunk_rows, 0, MOST_SLOTS)
    write_column_code(space, space.scratch, STORE, 0, 0)
    write_column_code(space, space.scratch, END, 0, 0)
    for start in range(0, space.feed.rows, chunk_rows):
        feed_chunk(space, start, chunk_rows)
        for number in range(program_count(space)):
            run_column_code(space, program_at(space, number), cast(ColumnInstruction, space.scratch.items))
            for index in range(request.array_count):
                _store_column(space, cast(HostColumn, request + 1) + index, number * request.program_stride, start)
            spend_on_chunk(space, length_of_program(space, number) + _COPY_WORK * request.array_count)
