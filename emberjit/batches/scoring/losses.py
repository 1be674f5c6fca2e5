"""Defines each loss, as the column code that follows a program's and adds its prediction to the total."""

import sys
from typing import Final, NamedTuple

import numpy as np

from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.columns import FORMS, IMMEDIATE, REVERSED, Operation
from emberjit.abi.items import bits_of
from emberjit.batches.columns.kernel import CHUNK_ROWS, Chunk, Words
from emberjit.batches.columns.nodes import ALL, NONE
from emberjit.batches.data.column import Column
from emberjit.errors import ColumnError

_TARGET, _WEIGHT, _PRESENT = range(3)
"""The reserved columns. The last is a mask that leaves out the padding of the last block."""

_KEPT, _PART = -1, -2
"""Two temporaries."""
_EPSILON: Final = sys.float_info.epsilon
_EXACT_INTEGERS: Final = 2**53


def _step(operation: Operation, operand: int | float = 0, form: int = 0) -> tuple[int, int]:
    """Encodes one instruction. A float operand is a constant, and an int is a place in memory."""
    if isinstance(operand, float):
        return operation * FORMS + (form | IMMEDIATE), bits_of(operand)
    return operation * FORMS + form, operand


_CLIP: Final = [
    _step(Operation.MAXIMUM, _EPSILON),
    _step(Operation.MINIMUM, 1 - _EPSILON),
    _step(Operation.STORE, _KEPT),
]
_BINARY_LOG_LOSS: Final = [
    *_CLIP,
    # The probability given to what happened is |target - 1 + p|.
    _step(Operation.LOAD, _TARGET),
    _step(Operation.SUB, 1.0),
    _step(Operation.ADD, _KEPT),
    _step(Operation.ABSOLUTE),
    _step(Operation.LOG),
    _step(Operation.NEG),
]
_LOSSES: Final = {
    "mse": [_step(Operation.SUB, _TARGET), _step(Operation.SQUARE)],
    "mae": [_step(Operation.SUB, _TARGET), _step(Operation.ABSOLUTE)],
    "log_loss": [
        *_CLIP,
        _step(Operation.LOG),
        _step(Operation.MUL, _TARGET),
        _step(Operation.STORE, _PART),
        _step(Operation.LOAD, _KEPT),
        _step(Operation.SUB, 1.0, REVERSED),
        _step(Operation.LOG),
        _step(Operation.STORE, _KEPT),
        _step(Operation.LOAD, _TARGET),
        _step(Operation.SUB, 1.0),
        _step(Operation.MUL, _KEPT),
        _step(Operation.SUB, _PART),
    ],
    "accuracy": [
        _step(Operation.STORE, _KEPT),
        _step(Operation.EQUAL, _TARGET),
        _step(Operation.AND, 1.0),
        # A NaN must spoil the total, and a mask of all ones is a NaN.
        _step(Operation.STORE, _PART),
        _step(Operation.LOAD, _KEPT),
        _step(Operation.EQUAL, _KEPT),
        _step(Operation.XOR, ALL, IMMEDIATE),
        _step(Operation.OR, _PART),
    ],
}


class Loss(NamedTuple):
    """Holds the code of a loss, with the target and the weights that it reads."""

    code: Words
    target: np.ndarray
    weights: np.ndarray | None

    def within(self, start: int, stop: int) -> "Loss":
        """Returns the loss for just these rows."""
        return Loss(self.code, self.target[start:stop], None if self.weights is None else self.weights[start:stop])

    def write(self, chunk: Chunk, start: int) -> None:
        """Fills a chunk's reserved columns, from the row `start` on."""
        for column, values in ((_TARGET, self.target), (_WEIGHT, self.weights)):
            if values is not None:
                chunk.write(column, values[start : start + chunk.rows].astype(np.float64, copy=False))
        chunk.write(_PRESENT, np.broadcast_to(ALL, chunk.rows), padding=NONE)

    @property
    def total_weight(self) -> float:
        return len(self.target) if self.weights is None else float(self.weights.sum(dtype=np.float64))


def _numbers(role: str, column: Column, least: float = -np.inf, most: float = np.inf) -> np.ndarray:
    """Returns the values of the target or the weights, which must all be finite numbers within the bounds."""
    values = column.values
    if column.tags is not None and np.isin(column.tags, (INTEGER, FLOAT)).all():
        values = np.where(column.tags == FLOAT, values.view(np.float64), values)
    elif column.strings is not None:
        raise ColumnError(f"the {role} must be all numbers, or all booleans")
    if column.missing is not None and column.missing.any():
        raise ColumnError(f"row {column.missing.argmax()} of the {role} is missing")
    if len(values) and not all(
        np.isfinite(end) and least <= float(end) <= most for end in (values.min(), values.max())
    ):
        floats = values.astype(np.float64)
        row = np.argmin(np.isfinite(floats) & (floats >= least) & (floats <= most))
        wanted = "finite" if least == -np.inf else f"finite and from {least:,} to {most:,}"
        raise ColumnError(f"row {row} of the {role} is {values[row]}, and must be {wanted}")
    return values


def make_loss(name: str, target: Column, weights: Column | None) -> Loss:
    """Checks the target and the weights, and returns the loss of this name."""
    if name not in _LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, _LOSSES))}, not {name!r}")
    # Accuracy compares floats, which tell integers apart only this far.
    bounds = {"log_loss": (0, 1), "accuracy": (1 - _EXACT_INTEGERS, _EXACT_INTEGERS - 1)}.get(name, ())
    values = _numbers("target", target, *bounds)
    parts = (values[start : start + CHUNK_ROWS] for start in range(0, len(values), CHUNK_ROWS))
    is_binary = name == "log_loss" and all(((part == 0) | (part == 1)).all() for part in parts)
    steps = _BINARY_LOG_LOSS if is_binary else _LOSSES[name]
    weighing = [] if weights is None else [_step(Operation.MUL, _WEIGHT)]
    code = np.array([*steps, *weighing, _step(Operation.AND, _PRESENT), _step(Operation.SUM)])
    return Loss(code, values, None if weights is None else _numbers("weights", weights, 0))
