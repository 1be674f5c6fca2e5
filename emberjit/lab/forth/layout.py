"""What Python and the generated primitives agree on."""

import ctypes
import enum
from typing import Final

import numpy as np

SLOTS: Final = 8
DEPTHS: Final = SLOTS + 1
"""From an empty ring to a full one. The rest of the stack is spilled to memory."""
CELL_BYTES: Final = 8
FIRST_ADDRESS: Final = 1 << 16
"""Data starts well above zero, so that a small number used as an address is an error."""

STEP: Final = np.dtype([("primitive", np.int64), ("operand", np.int64), ("depth", np.int64)])
"""One instruction, threaded for one depth of the ring."""
ROW_BYTES: Final = DEPTHS * STEP.itemsize
"""One instruction, threaded for every depth."""


class StopReason(enum.IntEnum):
    """Why machine code came back. The step that it stopped at has changed nothing, so it can be tried again."""

    FINISHED = enum.auto()
    FUEL = enum.auto()
    SHOW_STACK = enum.auto()
    SPILLED_FULL = enum.auto()
    CALLS_FULL = enum.auto()
    SAVED_FULL = enum.auto()
    PRINTED_FULL = enum.auto()
    UNDERFLOW = enum.auto()
    BAD_INDEX = enum.auto()
    DIVISION_BY_ZERO = enum.auto()
    DIVISION_OVERFLOW = enum.auto()
    BAD_ADDRESS = enum.auto()


class ForthState(ctypes.Structure):
    """What machine code reads and writes, apart from its registers.

    The return stack is in two parts, `calls` and `saved`, so that no program can reach a return address.
    """

    _fields_ = (
        ("slots", ctypes.c_int64 * SLOTS),
        ("stopped_at", ctypes.c_int64),
        ("fuel", ctypes.c_int64),
        ("reason", ctypes.c_int64),
        ("data", ctypes.c_int64),
        ("data_cells", ctypes.c_int64),
        *(
            (f"{stack}_{pointer}", ctypes.c_int64)
            for stack in ("calls", "saved", "printed", "spilled")
            for pointer in ("base", "top", "end")
        ),
    )
