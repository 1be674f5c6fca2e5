"""The metamethods of moments. The private table `moment`, which holds them, is the metatable itself.

Indexing and `tostring` know moments, and so need no call.
"""

from typing import Final

from emberjit.abi.codes import COLLECT, INTEGER
from emberjit.abi.layout import State, Value
from emberjit.abi.moments import (
    BILLION,
    DAY_SECONDS,
    DAYS,
    FIRST_SECOND,
    LAST_SECOND,
    MICROSECONDS,
    MILLISECONDS,
    NANOSECONDS,
    SECONDS,
    Moment,
)
from emberjit.kernels.builtins.arguments import builtin, failing, give_boolean, give_object
from emberjit.kernels.builtins.strings.pieces import give_text
from emberjit.kernels.builtins.times.moments import (
    add_moment,
    as_moment,
    clock_seconds,
    is_in_calendar,
    is_moment,
    new_moment,
    set_seconds,
)
from emberjit.kernels.builtins.times.zones import set_clock
from emberjit.kernels.faults import fault, pair_fault, value_fault, wrong_type
from emberjit.kernels.heap.strings import begin_text
from emberjit.kernels.heap.tagged import MAX_INTEGER, as_float, is_number
from emberjit.kernels.slow_paths import add_text, is_text
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fabs, floor

_LONGEST_SHIFT: Final = float(LAST_SECOND - FIRST_SECOND + DAY_SECONDS)
_LAST_NANOSECOND_SECONDS, _LAST_NANOSECOND = divmod(MAX_INTEGER, BILLION)
_OUT_OF_RANGE: Final = "the moment would be outside the years 1 to 9999"
_MIXED_ZONES: Final = "attempt to mix a moment that has a time zone with one that has none"


@inline
def _want_moment(vm: State, args: Value, index: int) -> bool:
    return is_moment(vm, args + index) or failing(vm, wrong_type(vm, index, "moment"))


@builtin("_moment.__newindex")
def moment_newindex(vm: State, args: Value, count: int) -> int:
    return fault(vm, "attempt to change a moment")


@builtin("_moment.__concat")
def moment_concat(vm: State, args: Value, count: int) -> int:
    begin_text(vm)
    for index in range(2):
        if is_moment(vm, args + index):
            add_moment(vm, as_moment(vm, args + index))
        elif is_text(args + index):
            add_text(vm, args + index)
        else:
            return value_fault(vm, "attempt to concatenate a {type} value", args + index, 0)
    return give_text(vm, args)


@inline
def _share_a_timeline(x: Moment, y: Moment) -> bool:
    """Tells whether two moments can be compared: not if one is a time of day in no zone, and the other has a zone."""
    return (x.zone_address == 0) == (y.zone_address == 0) or x.unit <= DAYS or y.unit <= DAYS


@inline
def _seconds_between(x: Moment, y: Moment) -> int:
    """Subtracts the whole seconds. A date stands for its midnight by the other moment's clock."""
    return clock_seconds(x) - clock_seconds(y) if x.unit <= DAYS or y.unit <= DAYS else x.seconds - y.seconds


@inline
def _ordering(x: Moment, y: Moment) -> int:
    """Returns a negative number, zero or a positive number, as `x` is before, at or after `y`."""
    seconds = _seconds_between(x, y)
    return seconds if seconds != 0 else x.nanoseconds - y.nanoseconds


@builtin("_moment.__eq")
def moment_eq(vm: State, args: Value, count: int) -> int:
    if not (is_moment(vm, args) and is_moment(vm, args + 1)):
        return give_boolean(args, False)
    x, y = as_moment(vm, args), as_moment(vm, args + 1)
    return give_boolean(args, _share_a_timeline(x, y) and _ordering(x, y) == 0)


@inline
def _give_order(vm: State, args: Value, or_equal: bool) -> int:
    if not (is_moment(vm, args) and is_moment(vm, args + 1)):
        return pair_fault(vm, "attempt to compare {both_types}", args, args + 1)
    x, y = as_moment(vm, args), as_moment(vm, args + 1)
    return give_boolean(args, _ordering(x, y) < or_equal) if _share_a_timeline(x, y) else fault(vm, _MIXED_ZONES)


@builtin("_moment.__lt")
def moment_lt(vm: State, args: Value, count: int) -> int:
    return _give_order(vm, args, False)


@builtin("_moment.__le")
def moment_le(vm: State, args: Value, count: int) -> int:
    return _give_order(vm, args, True)


@inline
def _unit_that_holds(moment: Moment, unit: int) -> int:
    """Returns the unit that a moment had before it was shifted, or a finer one if it needs that now."""
    if moment.nanoseconds != 0:
        return max(unit, MILLISECONDS if moment.nanoseconds % 1_000_000 == 0 else MICROSECONDS)
    return DAYS if unit <= DAYS and moment.seconds % DAY_SECONDS == 0 else max(unit, SECONDS)


@inline
def _fits_in_nanoseconds(moment: Moment) -> bool:
    """Tells whether 64 bits can count a moment's nanoseconds since 1970, without the count that stands for NaT."""
    if moment.seconds == _LAST_NANOSECOND_SECONDS:
        return moment.nanoseconds <= _LAST_NANOSECOND
    if moment.seconds == -_LAST_NANOSECOND_SECONDS - 1:
        return moment.nanoseconds >= BILLION - _LAST_NANOSECOND
    return abs(moment.seconds) <= _LAST_NANOSECOND_SECONDS


@kernel
def give_shifted(vm: State, args: Value, moment: Moment, amount: Value, sign: int) -> int:
    """Gives a moment plus or minus some seconds. A fraction is rounded to the microsecond, or to a finer unit."""
    if not is_number(amount):
        return value_fault(vm, "attempt to shift a moment by a {type} value", amount, 0)
    if not fabs(as_float(amount)) < _LONGEST_SHIFT:
        return fault(vm, _OUT_OF_RANGE)
    seconds = sign * amount.integer
    nanoseconds = moment.nanoseconds
    if amount.tag != INTEGER:
        whole = floor(fabs(amount.number))
        tick = 1 if moment.unit == NANOSECONDS else 1000
        direction = -sign if amount.number < 0.0 else sign
        seconds = direction * int(whole)
        nanoseconds += direction * tick * int((fabs(amount.number) - whole) * float(BILLION // tick) + 0.5)
    shifted = new_moment(vm)
    if not shifted:
        return COLLECT
    shifted.handle = moment.handle
    shifted.zone_address = moment.zone_address
    shifted.origin = moment.origin
    shifted.seconds = moment.seconds + seconds + nanoseconds // BILLION
    shifted.nanoseconds = nanoseconds % BILLION
    shifted.unit = _unit_that_holds(shifted, moment.unit)
    set_clock(shifted)
    if not is_in_calendar(shifted):
        return fault(vm, _OUT_OF_RANGE)
    if shifted.unit == NANOSECONDS and not _fits_in_nanoseconds(shifted):
        return fault(vm, "the moment would be outside the years 1677 to 2262, which its unit of nanoseconds spans")
    return give_object(vm, args, shifted)


@builtin("_moment.__add")
def moment_add(vm: State, args: Value, count: int) -> int:
    if is_moment(vm, args):
        return give_shifted(vm, args, as_moment(vm, args), args + 1, 1)
    return give_shifted(vm, args, as_moment(vm, args + 1), args, 1) if _want_moment(vm, args, 1) else vm.failure


@builtin("_moment.__sub")
def moment_sub(vm: State, args: Value, count: int) -> int:
    if not is_moment(vm, args):
        return value_fault(vm, "attempt to subtract a moment from a {type} value", args, 0)
    x = as_moment(vm, args)
    if not is_moment(vm, args + 1):
        return give_shifted(vm, args, x, args + 1, -1)
    y = as_moment(vm, args + 1)
    if not _share_a_timeline(x, y):
        return fault(vm, _MIXED_ZONES)
    set_seconds(args - 1, _seconds_between(x, y), x.nanoseconds - y.nanoseconds)
    return 1
