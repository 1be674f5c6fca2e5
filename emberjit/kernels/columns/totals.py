"""Totals the loss of each of many programs, a chunk of rows at a time."""

from math import inf, nan
from typing import cast

from emberjit.abi.column_jobs import Real, Total, TotalRequest
from emberjit.abi.columns import CHUNK_ROWS, IMMEDIATE, MOST_SLOTS, RESULT, TARGET, WEIGHT, ColumnInstruction
from emberjit.kernels.columns.chunks import (
    Feeder,
    feed_chunk,
    length_of_program,
    open_feed,
    program_at,
    program_count,
    reserve_chunk,
    run_column_code,
    spend_on_chunk,
    words_of,
)
from emberjit.kernels.columns.writing import END, LOAD, MUL, SQUARE, STORE, SUB, SUM, write_column_code
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import bits_of, fabs
from emberkit.workspace.kernels.containers import take_zeroed


@kernel
def merge_total(total: Total, part: Total) -> None:
    """Adds the total for some further rows. Every term of the loss is a square, so nothing cancels."""
    total.loss += part.loss
    if part.weight == 0.0:
        return
    weight = total.weight + part.weight
    share = part.weight / weight
    gap = part.mean - total.mean
    target_gap = part.target_mean - total.target_mean
    between = total.weight * share
    spread = total.spread + part.spread + between * gap * gap
    covariance = total.slope * total.spread + part.slope * part.spread + between * gap * target_gap
    slope = covariance / spread if spread > 0.0 else 0.0
    turn = slope - total.slope
    part_turn = slope - part.slope
    miss = target_gap - slope * gap
    total.loss += total.spread * turn * turn + part.spread * part_turn * part_turn + between * miss * miss
    total.weight = weight
    total.mean += share * gap
    total.target_mean += share * target_gap
    total.spread = spread
    total.slope = slope


@kernel
def merge_totals(totals: Total, parts: Total, programs: int, chunks: int) -> None:
    """Adds to each program's total those of some chunks, in order."""
    for chunk in range(chunks):
        for number in range(programs):
            merge_total(totals + number, parts + (chunk * programs + number))


@inline
def _write(space: Feeder, operation: int, place: int) -> None:
    write_column_code(space, space.scratch, operation, 0, place)


@inline
def _write_constant(space: Feeder, operation: int, constant: float) -> None:
    write_column_code(space, space.scratch, operation, IMMEDIATE, bits_of(constant))


@inline
def _run_written(space: Feeder) -> float:
    code = cast(ColumnInstruction, space.scratch.items)
    space.scratch.count = 0
    return run_column_code(space, code, code)


@inline
def _weighted_sum(space: Feeder) -> float:
    """Runs the code that has been written, and returns the weighted sum of its results."""
    _write(space, MUL, WEIGHT)
    _write(space, SUM, 0)
    return _run_written(space)


@inline
def _value_at(space: Feeder, place: int, row: int) -> float:
    return (cast(Real, words_of(space, row // space.feed.block_rows, place)) + row % space.feed.block_rows).value


@kernel
def centre_column(space: Feeder, place: int, weight: float) -> float:
    """Subtracts a column's weighted mean from it, and returns the mean.

    That is measured from a row that counts, so that a constant column becomes exactly zero.
    """
    if weight == 0.0:
        return 0.0
    row = 0
    while _value_at(space, WEIGHT, row) == 0.0:
        row += 1
    origin = _value_at(space, place, row)
    _write(space, LOAD, place)
    _write_constant(space, SUB, origin)
    mean = origin + _weighted_sum(space) / weight
    _write(space, LOAD, place)
    _write_constant(space, SUB, mean)
    _write(space, STORE, place)
    _write(space, END, 0)
    _run_written(space)
    return mean


@inline
def _fit_line(space: Feeder, part: Total) -> None:
    """Finds the best line from the results of the chunk to its target, which has been centred."""
    part.mean = centre_column(space, RESULT, part.weight)
    _write(space, LOAD, RESULT)
    _write(space, SQUARE, 0)
    part.spread = _weighted_sum(space)
    _write(space, LOAD, RESULT)
    _write(space, MUL, TARGET)
    part.slope = _weighted_sum(space) / part.spread if part.spread > 0.0 else 0.0
    _write(space, LOAD, RESULT)
    _write_constant(space, MUL, part.slope)
    _write(space, SUB, TARGET)
    _write(space, SQUARE, 0)
    part.loss = _weighted_sum(space)


@kernel
def total_job(space: Feeder) -> None:
    """Outputs the totals of the programs in its input. One whose loss is no longer finite is not run again."""
    request = cast(TotalRequest, open_feed(space, Feeder.SIZE))
    reserve_chunk(space, CHUNK_ROWS, 0, MOST_SLOTS)
    programs = program_count(space)
    kept = programs * -(-space.feed.rows // CHUNK_ROWS) if request.keeps_chunks else 0
    totals = cast(Total, take_zeroed(space, (programs + kept + 1) * Total.SIZE))
    part = totals + programs
    space.output = cast(Bytes, part if request.keeps_chunks else totals)
    space.output_size = (kept if request.keeps_chunks else programs) * Total.SIZE
    for start in range(0, space.feed.rows, CHUNK_ROWS):
        feed_chunk(space, start, CHUNK_ROWS)
        weight = target_mean = 0.0
        if request.scales:
            _write_constant(space, LOAD, 1.0)
            weight = _weighted_sum(space)
            target_mean = centre_column(space, TARGET, weight)
        for number in range(programs):
            if fabs((totals + number).loss) < inf:
                part.loss = run_column_code(space, program_at(space, number), cast(ColumnInstruction, request + 1))
                if request.scales:
                    part.weight = weight
                    part.target_mean = target_mean
                    _fit_line(space, part)
                merge_total(totals + number, part)
                spend_on_chunk(space, length_of_program(space, number))
            else:
                part.loss = nan
            if request.keeps_chunks:
                part += 1
