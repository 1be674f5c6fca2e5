"""Compares the results of submissions with the expected ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emberc.source import as_bytes
from emberjit.abi.results import TABLE_WEIGHT, VALUE_WEIGHT
from emberjit.batches.result import BatchResult


def weight_of(value: Any) -> int:
    """Returns at least what a result weighs that equals this value."""
    if isinstance(value, list | tuple | dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return VALUE_WEIGHT + TABLE_WEIGHT + sum(map(weight_of, items))
    if isinstance(value, str | bytes):
        return VALUE_WEIGHT + len(as_bytes(value) if isinstance(value, str) else value)
    return VALUE_WEIGHT if value is None or isinstance(value, int | float) else VALUE_WEIGHT + 2 * TABLE_WEIGHT


def _is_same(result: Any, expected: Any) -> bool:
    """Compares as Lua would, and tables by their contents. So 1 is 1.0 and is not true, and NaN is itself too."""
    if isinstance(expected, list | tuple | dict) and isinstance(result, list | tuple | dict):
        if isinstance(result, tuple) and not isinstance(expected, tuple):
            return False  # Several results are not a table.
        left, right = (_contents(each) for each in (result, expected))
        return left.keys() == right.keys() and all(_is_same(left[key], item) for key, item in right.items())
    if isinstance(result, bool) != isinstance(expected, bool | np.bool_) or isinstance(result, np.ndarray):
        return False
    if isinstance(result, str | bytes) and isinstance(expected, str | bytes) and type(result) is not type(expected):
        return len({as_bytes(each) if isinstance(each, str) else each for each in (result, expected)}) == 1
    return bool(result == expected or (result != result and expected != expected))


def _contents(table: list[Any] | tuple[Any, ...] | dict[Any, Any]) -> dict[Any, Any]:
    """Returns the keys and values that Lua would see in a table."""
    pairs = table.items() if isinstance(table, dict) else enumerate(table, 1)
    return {key: item for key, item in pairs if item is not None}


class Grades(BatchResult):
    """What `grade` returns: a batch's result, which also says which results were the expected ones."""

    passed: np.ndarray
    """Whether each submission passed each case."""

    def __repr__(self) -> str:
        return f"<Grades of shape {self.shape}: {np.count_nonzero(self.passed):,} passed>"

    def compare(self, expected: Sequence[Any]) -> None:
        """Sets `passed`."""
        shape = self._outcomes.tags.shape
        results = self._flat_objects().reshape(shape)
        passed = np.zeros(shape, bool)
        for case, answer in enumerate(expected):
            # Most results are numbers or text of the answer's own type, for which `==` is enough.
            kind = type(answer) if type(answer) in (bool, int, float, str) and answer == answer else None
            own = results[:, case].tolist()
            passed[:, case] = [each == answer if type(each) is kind else _is_same(each, answer) for each in own]
        self.passed = passed.reshape(self.shape) & self.ok
