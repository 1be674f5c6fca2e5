"""Defines each loss, as the column code that follows a program's and adds its prediction to the total."""

import functools
import math
import sys
from numbers import Integral
from typing import Any, Final, NamedTuple

import numpy as np

from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.columns import CHUNK_ROWS, IMMEDIATE, RESULT, REVERSED, TARGET, WEIGHT, Operation
from emberjit.batches.columns.code import pack_code, step
from emberjit.batches.columns.nodes import ALL
from emberjit.batches.data.column import Column
from emberjit.batches.data.table import InputTable, plain_name, read_column
from emberjit.errors import ColumnError

_KEPT, _PART = -1, -2
"""Two temporaries."""
_EPSILON: Final = sys.float_info.epsilon
_EXACT_INTEGERS: Final = 2**53
"""Accuracy compares floats, which tell integers apart only this far."""
_TARGET_BOUNDS: Final = {"log_loss": (0, 1), "accuracy": (1 - _EXACT_INTEGERS, _EXACT_INTEGERS - 1)}

_CLIP: Final = [step(Operation.MAXIMUM, _EPSILON), step(Operation.MINIMUM, 1 - _EPSILON), step(Operation.STORE, _KEPT)]
_BINARY_LOG_LOSS: Final = [
    *_CLIP,
    # The probability given to what happened is |target - 1 + p|.
    step(Operation.LOAD, TARGET),
    step(Operation.SUB, 1.0),
    step(Operation.ADD, _KEPT),
    step(Operation.ABSOLUTE),
    step(Operation.LOG),
    step(Operation.NEG),
]
_LOSSES: Final = {
    "mse": [step(Operation.SUB, TARGET), step(Operation.SQUARE)],
    "mae": [step(Operation.SUB, TARGET), step(Operation.ABSOLUTE)],
    "log_loss": [
        *_CLIP,
        step(Operation.LOG),
        step(Operation.MUL, TARGET),
        step(Operation.STORE, _PART),
        step(Operation.LOAD, _KEPT),
        step(Operation.SUB, 1.0, REVERSED),
        step(Operation.LOG),
        step(Operation.STORE, _KEPT),
        step(Operation.LOAD, TARGET),
        step(Operation.SUB, 1.0),
        step(Operation.MUL, _KEPT),
        step(Operation.SUB, _PART),
    ],
    "accuracy": [
        step(Operation.STORE, _KEPT),
        step(Operation.EQUAL, TARGET),
        step(Operation.AND, 1.0),
        # A NaN must spoil the total, and a mask of all ones is a NaN.
        step(Operation.STORE, _PART),
        step(Operation.LOAD, _KEPT),
        step(Operation.EQUAL, _KEPT),
        step(Operation.XOR, ALL, IMMEDIATE),
        step(Operation.OR, _PART),
    ],
}
_KEEP_RESULTS: Final = pack_code([step(Operation.STORE, RESULT), step(Operation.END)])
"""What follows a program that is to be scaled. The job works out its loss."""


class Loss(NamedTuple):
    """Holds the code of a loss, with the target and the weights that it reads."""

    code: bytes
    target: np.ndarray
    weights: np.ndarray | None
    scales: bool
    worst: float
    total_weight: float
    """Of the whole table."""

    def within(self, rows: slice) -> "Loss":
        """Returns the loss for just these rows."""
        return self._replace(target=self.target[rows], weights=None if self.weights is None else self.weights[rows])


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """Returns the least and the greatest value, which are NaN if any is."""
    if len(values) <= CHUNK_ROWS:  # This way starts far sooner, but may copy the array.
        return values.item(values.argmin()), values.item(values.argmax())
    return values.min().item(), values.max().item()


def _numbers(role: str, column: Column, least: float = -np.inf, most: float = np.inf) -> np.ndarray:
    """Returns the values of the target or the weights, which must all be finite numbers within the bounds."""
    values = column.values
    if column.tags is not None and np.isin(column.tags, (INTEGER, FLOAT)).all():
        values = np.where(column.tags == FLOAT, values.view(np.float64), values)
    elif column.pool is not None:
        raise ColumnError(f"the {role} must be all numbers, or all booleans")
    if column.missing is not None and column.missing.any():
        raise ColumnError(f"row {column.missing.argmax()} of the {role} is missing")
    low, high = _extremes(values) if len(values) else (0, 0)
    if not (math.isfinite(low) and math.isfinite(high) and least <= low and high <= most):
        floats = values.astype(np.float64)
        row = np.argmin(np.isfinite(floats) & (floats >= least) & (floats <= most))
        wanted = "finite" if least == -np.inf else f"finite and from {least:,} to {most:,}"
        raise ColumnError(f"row {row} of the {role} is {values[row]}, and must be {wanted}")
    return values


def _column(role: str, given: Any, table: InputTable) -> Column:
    """Returns the target or the weights, which were given as a column's label or as values."""
    if not isinstance(given, np.ndarray):
        if (name := table.name_of(given)) is not None:
            return table.column(name)
        if isinstance(given, str | bytes | Integral):
            raise table.no_column(f"the {role} {given!r}", plain_name(given))
    column = read_column(role, given, table.converters)
    if len(column.values) != table.rows:
        raise ColumnError(f"the data has {table.rows:,} rows, and the {role} {len(column.values):,}")
    return column


def without_target(table: InputTable, target: Any, loss: Loss) -> InputTable:
    """Withholds the column that is the target: the one that it names, or that it is a series of."""
    if isinstance(target, np.ndarray):
        return table
    if (name := table.name_of(target)) is not None:
        return table.without(name)
    name = table.name_of(getattr(target, "name", None))
    if name is not None and not table.refusal(name) and np.array_equal(table.column(name).values, loss.target):
        return table.without(name)
    return table


@functools.cache
def _code_of(name: str, is_binary: bool) -> bytes:
    steps = _BINARY_LOG_LOSS if is_binary else _LOSSES[name]
    return pack_code([*steps, step(Operation.MUL, WEIGHT), step(Operation.SUM)])


def make_loss(name: str, table: InputTable, target: Any, weights: Any, scales: bool = False) -> Loss:
    """Checks the target and the weights, and returns the loss of this name."""
    if name not in _LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, _LOSSES))}, not {name!r}")
    if scales and name != "mse":
        raise ValueError(f"scale=True finds the line of least squares, so the loss must be 'mse', not {name!r}")
    values = _numbers("target", _column("target", target, table), *_TARGET_BOUNDS.get(name, ()))
    weights = None if weights is None else _numbers("weights", _column("weights", weights, table), 0)
    total_weight = table.rows if weights is None else float(weights.sum(dtype=np.float64))
    if not 0 < total_weight < math.inf:
        raise ValueError(f"the weights add up to {total_weight}" if table.rows else "there are no rows to score")
    code = _KEEP_RESULTS if scales else _code_of(name, name == "log_loss" and _is_binary(values))
    return Loss(code, values, weights, bool(scales), -math.inf if name == "accuracy" else math.inf, total_weight)


def _is_binary(values: np.ndarray) -> bool:
    parts = (values[start : start + CHUNK_ROWS] for start in range(0, len(values), CHUNK_ROWS))
    return all(((part == 0) | (part == 1)).all() for part in parts)
