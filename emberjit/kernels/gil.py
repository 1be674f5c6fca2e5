"""When a call from Python lets other threads run, and how it reads the clock, in Ember and in WebAssembly.

Most calls are over before dropping the GIL would pay. So a call keeps it for the first part of its slice of fuel, and
again after each host call. It is stopped there by having the rest of the slice withheld.
"""

from typing import Final

from emberkit.pyobjects import PyObject
from emberkit.toolkit.cpython import call_with_tuple, float_value, no_object, release
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import unlikely

NEVER: Final = float("inf")
"""The deadline of a call that has no limit on its time."""
_FUEL_WITH_GIL: Final = 40_000
"""This takes some tens of microseconds. Taking the GIL back from a busy thread costs 5 ms."""


@inline
def keeps_gil(fuel: int, may_end_soon: bool) -> bool:
    """Tells whether to start on this much fuel with the GIL. A call that has used up a slice will not end soon."""
    return may_end_soon or fuel <= _FUEL_WITH_GIL


@inline
def fuel_to_withhold(fuel: int) -> int:
    return max(fuel - _FUEL_WITH_GIL, 0)


@inline
def read_clock(clock: PyObject) -> float:
    """Calls `time.monotonic`, so that kernels and Python agree on a deadline."""
    reading = call_with_tuple(clock, no_object())
    now = float_value(reading)
    release(reading)
    return now


@inline
def has_passed(deadline: float, clock: PyObject) -> bool:
    return unlikely(deadline != NEVER) and read_clock(clock) > deadline
