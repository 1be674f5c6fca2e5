"""Tunes the parameters of many programs by least squares, with the Levenberg-Marquardt method."""

from __future__ import annotations

from math import inf
from typing import Final, cast

from emberjit.abi.column_jobs import Fit, FitRequest, Real
from emberjit.abi.columns import CHUNK_ROWS, ColumnInstruction
from emberjit.kernels.columns.chunks import (
    feed_chunk,
    length_of_program,
    open_feed,
    program_at,
    program_count,
    reserve_chunk,
    run_column_code,
    run_programs,
    spend_on_chunk,
)
from emberjit.kernels.columns.derivatives import FIRST_PARAMETER_SLOT, Differentiator, differentiate
from emberjit.kernels.columns.writing import LOAD, MUL, SUM, add_output, start_output, write_column_code
from emberkit.structs import WORD, Struct, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fabs, fill_bytes, move_bytes, sqrt
from emberkit.workspace.kernels.containers import take, take_zeroed

_FIRST_DAMPING: Final = 1e-3
_DAMPING_FACTOR: Final = 10.0
_LEAST_DAMPING: Final = 1e-12
_MOST_DAMPING: Final = 1e6
_LEAST_GAIN: Final = 1e-12
"""A fit ends when a step promises to remove no more than this part of the loss."""
_ENDED: Final = -1
_PRODUCT_LENGTH: Final = 3
"""A product loads a column, multiplies by another, and sums."""
_FIT_CHUNK_ROWS: Final = CHUNK_ROWS // 4
"""The derivatives make a chunk wider."""


class FittedProgram(Struct):
    """A program's fit, and where its derived code lies."""

    fit: Fit
    start: int
    length: int


class Fitter(Differentiator):
    """The state of `fit_job`."""

    programs: FittedProgram
    product_starts: Words
    """Where the code for each entry of a Gram matrix is, in `scratch`."""
    products: Real


@inline
def _entry(row: int, column: int) -> int:
    """Returns where an entry lies in a lower triangle."""
    return row * (row + 1) // 2 + column


@inline
def _triangle_size(count: int) -> int:
    return _entry(count + 1, 0)


@inline
def _best_of(fit: Fit) -> Real:
    return cast(Real, fit + 1)


@inline
def _trial_of(fit: Fit) -> Real:
    return _best_of(fit) + fit.count


@inline
def _trial_gram_of(fit: Fit) -> Real:
    return _trial_of(fit) + fit.count


@inline
def _best_gram_of(fit: Fit) -> Real:
    return _trial_gram_of(fit) + _triangle_size(fit.count)


@inline
def _is_free(gram: Real, row: int) -> bool:
    """Tells whether a parameter can move: its derivative is finite, and is not zero in every row."""
    return 0.0 < (gram + _entry(row, row)).value and (gram + _entry(row, row)).value < inf


@inline
def _factor(gram: Real, factor: Real, count: int, damping: float) -> None:
    """Finds the Cholesky factor of the damped normal equations. Its column zero gets the forward substitution."""
    for row in range(1, count + 1):
        own = factor + _entry(row, 0)
        for column in range(1, row + 1):
            is_free = _is_free(gram, row) and _is_free(gram, column)
            value = (gram + _entry(row, column)).value if is_free else 0.0
            if column == row:
                value = value * (1.0 + damping) if is_free else 1.0
            other = factor + _entry(column, 0)
            for inner in range(1, column):
                value -= (own + inner).value * (other + inner).value
            (own + column).value = sqrt(value) if column == row else value / (other + column).value
        value = (gram + _entry(row, 0)).value if _is_free(gram, row) else 0.0
        for inner in range(1, row):
            value -= (own + inner).value * (factor + _entry(inner, 0)).value
        own.value = value / (own + row).value


@inline
def _propose(fit: Fit) -> float:
    """Puts a step from the best parameters on trial. Returns about how much loss it should remove, or NaN."""
    factor = _best_gram_of(fit) + _triangle_size(fit.count)
    _factor(_best_gram_of(fit), factor, fit.count, fit.damping)
    gain = 0.0
    for row in range(fit.count, 0, -1):
        step = factor + _entry(row, 0)
        gain += step.value * step.value
        for later in range(row + 1, fit.count + 1):
            step.value -= (factor + _entry(later, row)).value * (factor + _entry(later, 0)).value
        step.value /= (step + row).value
        trial = (_best_of(fit) + (row - 1)).value - step.value
        (_trial_of(fit) + (row - 1)).value = trial
        gain += 0.0 * trial  # A parameter must stay finite.
    return gain


@kernel
def advance_fit(fit: Fit) -> None:
    """Keeps the trial if its loss is the lowest so far, and sets up the next one or ends the fit.

    Only a trial that is kept counts as a step. Any other raises the damping, which has a limit.
    """
    loss = _trial_gram_of(fit).value
    is_first = fit.damping == 0.0
    if is_first or loss < _best_gram_of(fit).value:
        move_bytes(_best_of(fit), _trial_of(fit), fit.count * WORD)
        move_bytes(_best_gram_of(fit), _trial_gram_of(fit), _triangle_size(fit.count) * WORD)
        fit.steps_left = fit.steps_left - 1 if fabs(loss) < inf else _ENDED
        if is_first or fit.damping > _LEAST_DAMPING:
            fit.damping = _FIRST_DAMPING if is_first else fit.damping / _DAMPING_FACTOR
    else:
        fit.damping *= _DAMPING_FACTOR
    fill_bytes(_trial_gram_of(fit), 0, _triangle_size(fit.count) * WORD)
    while fit.steps_left >= 0 and fit.damping < _MOST_DAMPING:
        gain = _propose(fit)
        if gain <= _LEAST_GAIN * _best_gram_of(fit).value:
            break
        if gain < inf:
            return
        fit.damping *= _DAMPING_FACTOR
    fit.steps_left = _ENDED


@inline
def _prepare_programs(space: Fitter, counts: Words) -> int:
    """Differentiates each program and starts its fit. Returns the most parameters that any has."""
    space.programs = cast(FittedProgram, take(space, program_count(space) * FittedProgram.SIZE))
    values = cast(Real, counts + program_count(space))
    most = 0
    for number in range(program_count(space)):
        program, count = space.programs + number, counts[number]
        program.fit = cast(Fit, take_zeroed(space, Fit.SIZE + (2 * count + 3 * _triangle_size(count)) * WORD))
        program.fit.count = count
        program.fit.steps_left = space.request.steps if count > 0 else _ENDED
        move_bytes(_trial_of(program.fit), values, count * WORD)
        values += count
        most = max(most, count)
        program.start = space.derived.count
        differentiate(space, program_at(space, number), length_of_program(space, number), count)
        program.length = space.derived.count - program.start
    return most


@inline
def _prepare_products(space: Fitter, count: int) -> None:
    """Writes a small program for each entry of a Gram matrix. Those of a smaller matrix come first."""
    space.product_starts = cast(Words, take(space, _triangle_size(count) * WORD))
    space.products = cast(Real, take(space, _triangle_size(count) * WORD))
    for row in range(count + 1):
        for column in range(row + 1):
            space.product_starts[_entry(row, column)] = space.scratch.count
            write_column_code(space, space.scratch, LOAD, 0, space.feed.width + row)
            write_column_code(space, space.scratch, MUL, 0, space.feed.width + column)
            write_column_code(space, space.scratch, SUM, 0, 0)


@kernel
def measure_trial(space: Fitter, program: FittedProgram) -> None:
    """Adds the loaded chunk to the Gram matrix of a program's trial."""
    fit, block_rows = program.fit, space.feed.block_rows
    for number in range(fit.count):
        slot = space.slots_end + (FIRST_PARAMETER_SLOT - number) * block_rows
        bits = cast(Words, _trial_of(fit))[number]
        for row in range(block_rows):
            slot[row] = bits
    code = cast(ColumnInstruction, space.derived.items) + program.start
    run_column_code(space, code, code)
    size = _triangle_size(fit.count)
    code = cast(ColumnInstruction, space.scratch.items)
    run_programs(space, code, space.product_starts, size, code, space.products)
    for entry in range(size):
        (_trial_gram_of(fit) + entry).value += (space.products + entry).value
    spend_on_chunk(space, program.length + _PRODUCT_LENGTH * size)


@kernel
def fit_job(space: Fitter) -> None:
    """Fits each program of its input, and outputs their parameters. The weight column has square roots of weights."""
    space.request = cast(FitRequest, open_feed(space, Fitter.SIZE))
    most = _prepare_programs(space, cast(Words, space.request + 1) + space.feed.width)
    _prepare_products(space, most)
    reserve_chunk(space, _FIT_CHUNK_ROWS, 1 + most, space.most_slots)
    is_going = True
    while is_going:
        for start in range(0, space.feed.rows, _FIT_CHUNK_ROWS):
            feed_chunk(space, start, _FIT_CHUNK_ROWS)
            for number in range(program_count(space)):
                if (space.programs + number).fit.steps_left >= 0:
                    measure_trial(space, space.programs + number)
        is_going = False
        for number in range(program_count(space)):
            fit = (space.programs + number).fit
            if fit.steps_left >= 0:
                advance_fit(fit)
                is_going = is_going or fit.steps_left >= 0
    start_output(space, 0, program_count(space) * most * WORD)
    for number in range(program_count(space)):
        fit = (space.programs + number).fit
        add_output(space, _best_of(fit), fit.count * WORD)
