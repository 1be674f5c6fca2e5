"""Records what became of each row, as `emberjit.abi.rows` encodes it."""

import sys
from typing import Any, Final

import numpy as np

from emberc import CompileError, EmberError, VerifyError
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.items import Item, bits_of
from emberjit.abi.rows import FIRST_FAILURE, NOT_KEPT, OBJECT, PENDING, RECORD, STATUSES, RowField
from emberjit.errors import LimitExceeded, ScriptError, flatten, unflatten

FIELD: Final = np.dtype([(name, np.int64) for name in RowField.FIELDS])
KEPT_ERROR_BYTES: Final = 32 << 20

_BYTES_PER_ERROR: Final = 2048
_BYTES_PER_FRAME: Final = 256


def _failure_tag(error: EmberError) -> int:
    if isinstance(error, LimitExceeded):
        return FIRST_FAILURE + STATUSES.index(error.kind)
    return FIRST_FAILURE + STATUSES.index("compile" if isinstance(error, CompileError | VerifyError) else "error")


class Outcomes:
    """Holds a tag, a payload and the fuel for some programs on some rows.

    The payload of a string, a table or an error is its place in `objects`. The fields of records are in `fields`, where
    a `row` counts through all the programs' rows.
    """

    def __init__(self, tags: np.ndarray, payloads: np.ndarray, fuel: np.ndarray) -> None:
        self.tags = tags
        self.payloads = payloads
        self.fuel = fuel
        self.objects: list[Any] = []
        self.fields: list[np.ndarray] = []

    @classmethod
    def pending(cls, programs: int, rows: int) -> "Outcomes":
        """Makes outcomes in which no row has run."""
        shape = programs, rows
        return cls(np.full(shape, PENDING, np.uint8), np.zeros(shape, np.int64), np.zeros(shape, np.int64))

    @property
    def has_failure(self) -> bool:
        """Whether any row has failed, or is still pending."""
        return bool(self.tags.max(initial=NIL) >= FIRST_FAILURE)

    def part(self, program: int, start: int, stop: int) -> "Outcomes":
        """Returns a view of some rows of one program, which has lists of its own until it is absorbed."""
        cells = np.s_[program : program + 1, start:stop]
        return Outcomes(self.tags[cells], self.payloads[cells], self.fuel[cells])

    def absorb(self, part: "Outcomes", program: int, start: int) -> None:
        """Copies a part in at this program and row, and renumbers its objects and fields."""
        programs, rows = part.tags.shape
        shift = len(self.objects)
        if shift and part.objects:
            refers = (part.tags == OBJECT) | ((part.tags >= FIRST_FAILURE) & (part.payloads != NOT_KEPT))
            part.payloads += refers * shift
        for fields in part.fields:
            fields["name"] += shift
            fields["payload"] += (fields["tag"] == OBJECT) * shift
            if programs > 1:  # Each program before a field's own has more rows here than in the part.
                fields["row"] += fields["row"] // rows * (self.tags.shape[1] - rows)
            fields["row"] += program * self.tags.shape[1] + start
        cells = np.s_[program : program + programs, start : start + rows]
        self.tags[cells] = part.tags
        self.payloads[cells] = part.payloads
        self.fuel[cells] = part.fuel
        self.objects += part.objects
        self.fields += part.fields

    def _add(self, item: Any) -> int:
        """Keeps an object, and returns its place."""
        self.objects.append(item)
        return len(self.objects) - 1

    def _item(self, value: Any) -> Item:
        """Returns the tag and payload for a result."""
        if value is None or type(value) is bool:
            return NIL if value is None else TRUE if value else FALSE, 0
        if type(value) is float:
            return FLOAT, bits_of(value)
        return (INTEGER, value) if type(value) is int else (OBJECT, self._add(value))

    def succeed(self, row: int, value: Any) -> None:
        """Records the result of a row of the only program."""
        if type(value) is dict and value and all(type(name) is str for name in value):
            fields = [(row, self._add(sys.intern(name)), *self._item(item)) for name, item in value.items()]
            self.fields.append(np.array(fields, FIELD))
            self.tags[0, row] = RECORD
        else:
            self.tags[0, row], self.payloads[0, row] = self._item(value)

    def fail(self, cells: Any, error: EmberError, is_kept: bool = True) -> None:
        """Records an error for the cells that a numpy index selects. One that is not kept is found by a replay."""
        self.tags[cells], self.payloads[cells] = _failure_tag(error), self._add(error) if is_kept else NOT_KEPT


class ErrorStore:
    """Decides which errors a batch keeps. Equal ones become one, and the rest fit in a bounded space."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._known: dict[tuple[Any, ...], EmberError] = {}

    def keep(self, error: EmberError) -> EmberError | None:
        """Returns the error to keep, which may be an equal earlier one, or None if there is no room."""
        size = _BYTES_PER_ERROR
        key = None
        if isinstance(error, ScriptError):
            if type(error.value) is str and error.__cause__ is None:
                key = type(error), error.message, error.hint, *error.frames
            if key in self._known:
                return self._known[key]
            nodes = flatten(error.value)
            error.value = unflatten(nodes)  # A function in it would keep a whole VM alive.
            size += _BYTES_PER_FRAME * len(error.frames) + sum(2 * sys.getsizeof(content) for _, content in nodes)
        if size > self._room:
            return None
        self._room -= size
        if key:
            self._known[key] = error
        return error
