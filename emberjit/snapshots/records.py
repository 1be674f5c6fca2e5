"""What a snapshot's records mean, as far as both saving and restoring must know."""

import enum
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberc import VerifyError
from emberc.source import as_text
from emberjit.abi import codes
from emberjit.abi.items import Item

REFERENCE: Final = 5
"""The tag of a value whose payload is a record's number. Tags 0 to 4 are nil, false, true, integer and float."""


class Kind(enum.IntEnum):
    """What a record describes. The numbers are part of the format."""

    STATE = 0
    STRING = 1
    TABLE = 2
    CELL = 3
    PROGRAM = 4
    CLOSURE = 5
    BUILTIN = 6
    BOUND = 7
    SERVICE = 8
    HOST_FUNCTION = 9
    VIEW = 10
    BUFFER = 11
    THREAD = 12
    NULL = 13
    ZONE = 14
    MOMENT = 15
    EXPOSED = 16
    METHOD = 17
    CALL = 18


# Stored numbers are indexes into these, so that the kernel's own may change.
ACTIONS: Final = (codes.CONTINUE, codes.INVOKE, codes.DELIVER, codes.THROW)
STATUSES: Final = (codes.FRESH, codes.SUSPENDED, codes.RUNNING, codes.NORMAL, codes.DEAD, codes.CRASHED)
MARKERS: Final = (
    *(codes.FOR_HOST, codes.FOR_COROUTINE, codes.FOR_PCALL, codes.FOR_XPCALL),
    *(codes.FOR_HANDLER, codes.FOR_UNWINDING, codes.FOR_CLOSING, codes.FOR_FINALIZERS),
)

WITHHELD: Final = frozenset((
    *("_upvalue_cell", "_get_upvalue", "_share_upvalue", "_get_any_metatable", "_set_any_metatable"),
    *("_doom_all", "_new_userdata", "_file_write", "_as_written", "_bound_count", "_host_call", "_upvalue_id"),
    *("_replace_upvalue", "_flush", "_set_userdata_metatable"),
))  # fmt: skip
"""Built-ins that only `emberjit run` uses, or that trust their values. They are saved as false, and refused."""

FORMER_NAMES: Final = {"_twin": "_set_fallback", "_now": "os.time", "_format_time": "os.date"}
"""Maps each former name to today's. Add a line whenever a built-in or a service is renamed.

A service that becomes a built-in of the same name needs none.
"""

_LONGEST_NAME: Final = 80


def current_name(stored: bytes) -> str:
    """Returns today's name for the built-in or service that a snapshot calls `stored`."""
    name = as_text(stored[:_LONGEST_NAME])
    return FORMER_NAMES.get(name, name)


class Record(NamedTuple):
    """One object of a snapshot. Its kind says what its numbers, values and text mean."""

    kind: int
    numbers: Sequence[int]
    values: Sequence[int]
    """A tag and a payload for each."""
    text: bytes = b""

    @property
    def items(self) -> list[Item]:
        """The values as pairs of tag and payload."""
        return list(zip(self.values[::2], self.values[1::2], strict=True))


class StateNumbers(NamedTuple):
    """The numbers of the first record, which describes the VM itself."""

    is_paused: int
    is_pending: int
    action: int
    callee: int
    unpaid: int
    """How many base instructions before the running frame's position are still to be paid for: -1, 0 or 1."""
    fuel_spent: int
    output_written: int
    seed: int
    identities: int
    collector_stopped: int
    fallback_count: int
    finalizer_count: int
    random_0: int
    random_1: int
    random_2: int
    random_3: int
    step_debt: int = 0
    """Older snapshots end before this one."""

    @property
    def random(self) -> tuple[int, ...]:
        """The state of the random generator."""
        return self.random_0, self.random_1, self.random_2, self.random_3


class Roots(NamedTuple):
    """The first values of the state. Built-ins with their Lua fallbacks follow, then tables with a finalizer."""

    error: Item
    thread: Item
    main_thread: Item
    globals: Item
    loaded_modules: Item
    string_metatable: Item
    overflow: Item


def refusal(reason: str) -> VerifyError:
    """Returns the error for a damaged snapshot."""
    return VerifyError(f"the snapshot is damaged: {reason}")


def require(condition: object, reason: str) -> None:
    """Refuses the snapshot as damaged unless the condition holds."""
    if not condition:
        raise refusal(reason)
