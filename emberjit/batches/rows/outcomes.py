"""Records what became of each row, as `emberjit.abi.results` encodes it."""

import sys
from typing import Any, Final

import numpy as np

from emberc import CompileError, EmberError, VerifyError
from emberc.source import clip
from emberjit.abi.results import FIRST_FAILURE, NOT_KEPT, PENDING, STATUSES
from emberjit.batches.values.store import Cells, Store
from emberjit.errors import LimitExceeded, ScriptError, flatten, unflatten

KEPT_ERROR_BYTES: Final = 32 << 20

_LARGEST_SET_UP_ERROR: Final = 128 << 10
_LONGEST_BRIEF_MESSAGE: Final = 200
_CUT_SHORT: Final = f"Only this much was kept, since the batch's errors had passed {KEPT_ERROR_BYTES >> 20} MB."
_BYTES_PER_ERROR: Final = 2048
_BYTES_PER_FRAME: Final = 256


def _failure_tag(error: EmberError) -> int:
    if isinstance(error, LimitExceeded):
        return FIRST_FAILURE + STATUSES.index(error.kind)
    return FIRST_FAILURE + STATUSES.index("compile" if isinstance(error, CompileError | VerifyError) else "error")


def _detach(error: ScriptError) -> int:
    """Cuts an error's ties to its VM, which a function in its value would keep alive. Returns about what it takes."""
    nodes = flatten(error.value)
    error.value = unflatten(nodes)
    return _BYTES_PER_FRAME * len(error.frames) + sum(2 * sys.getsizeof(content) for _, content in nodes)


def _replace_message(error: ScriptError, message: str) -> None:
    """Makes a text the error's message, and its value too."""
    error.value = error.message = message
    error.args = (message,)


def set_up_error(error: EmberError) -> EmberError:
    """Readies a program's error to be kept. Every program may have one, so a huge one is cut short."""
    if isinstance(error, ScriptError) and _detach(error) + len(error.message) > _LARGEST_SET_UP_ERROR:
        _replace_message(error, error.message[: _LARGEST_SET_UP_ERROR // 8])
    return error.with_traceback(None)


def cut_short(error: EmberError) -> EmberError:
    """Reduces an error to its place and the start of its message, which take no more than a result may for free."""
    if isinstance(error, ScriptError):
        _replace_message(error, clip(error.message, _LONGEST_BRIEF_MESSAGE))
        error.frames = []
        error.source_line = None
        error.hint = _CUT_SHORT
    error.__cause__ = None
    return error


class Outcomes:
    """Holds a tag, a payload and the fuel for some programs on some rows, and the store that payloads refer to.

    A *cell* is one program's outcome on one row. Cells are numbered through all the programs' rows.
    """

    first_row = 0
    """The number that messages give the first row."""
    drawn = 0
    """The sum of all the draws."""
    most_weight = 0
    """What these results were allowed to weigh."""

    def __init__(self, tags: np.ndarray, payloads: np.ndarray, fuel: np.ndarray, store: Store) -> None:
        self.tags = tags
        self.payloads = payloads
        self.fuel = fuel
        self.store = store
        self.draws: list[np.ndarray] = []
        """Pairs of a cell and what its result has drawn from the pool."""
        self.hosted: dict[int, int] = {}
        """How many of a program's rows have left the kernel."""

    @classmethod
    def pending(cls, programs: int, rows: int) -> "Outcomes":
        """Makes outcomes in which no row has run."""
        shape = programs, rows
        tags = np.empty(shape, np.uint8)
        tags.fill(PENDING)
        return cls(tags, np.zeros(shape, np.int64), np.zeros(shape, np.int64), Store())

    @property
    def highest_tag(self) -> int:
        """It is `PENDING` if any row is, and otherwise that of a failure if there is one."""
        tags = self.tags
        return int(tags.item(tags.argmax())) if tags.size else 0  # For few rows, that is far quicker than `max`.

    @property
    def has_failure(self) -> bool:
        """Whether any row has failed, or is still pending."""
        return self.highest_tag >= FIRST_FAILURE

    def error_at(self, program: int, row: int) -> EmberError | None:
        """Returns a failed row's error, if that was kept."""
        payload = self.payloads[program, row]
        error: EmberError | None = None if payload < 0 else self.store.objects[payload]
        return error

    def part(self, program: int, start: int, stop: int, shares_store: bool = False) -> "Outcomes":
        """Returns a view of some rows of one program, to be filled in and then absorbed."""
        cells = np.s_[program : program + 1, start:stop]
        return Outcomes(
            self.tags[cells], self.payloads[cells], self.fuel[cells], self.store if shares_store else Store()
        )

    def absorb(self, part: "Outcomes", program: int, start: int) -> None:
        """Takes in a part at this program and row, and renumbers whatever it refers to."""
        programs, rows = part.tags.shape
        if part.store is not self.store and not part.store.is_empty:
            self.store.absorb(part.store.contents, Cells(part.tags, part.payloads))
        if part.tags.base is not self.tags:
            cells = np.s_[program : program + programs, start : start + rows]
            self.tags[cells] = part.tags
            self.payloads[cells] = part.payloads
            self.fuel[cells] = part.fuel
        for draws in part.draws:
            own_programs, own_rows = np.divmod(draws[:, 0], rows)
            draws[:, 0] = (program + own_programs) * self.tags.shape[1] + start + own_rows
            self.add_draws(draws)
        for number, count in part.hosted.items():
            self.hosted[program + number] = self.hosted.get(program + number, 0) + count

    def add_draws(self, draws: np.ndarray) -> None:
        self.draws.append(draws)
        self.drawn += int(draws[:, 1].sum())

    def reorder(self, places: np.ndarray) -> None:
        """Moves each row to its place."""
        for name in "tags", "payloads", "fuel":
            moved = np.empty_like(getattr(self, name))
            moved[:, places] = getattr(self, name)
            setattr(self, name, moved)

    def fail(self, cells: Any, error: EmberError, is_kept: bool = True) -> None:
        """Records an error for the cells that a numpy index selects. One that is not kept is found by a replay."""
        self.tags[cells] = _failure_tag(error)
        self.payloads[cells] = self.store.keep(error) if is_kept else NOT_KEPT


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
            size += _detach(error)
        if size > self._room:
            return None
        self._room -= size
        if key:
            self._known[key] = error
        return error
