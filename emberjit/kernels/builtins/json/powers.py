"""Powers of ten to 128 bits, with which floats go to and from decimal digits in integer arithmetic."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final

from llvmlite import ir
from numba.core import cgutils

from emberkit.structs import Struct
from emberkit.toolkit.functions import inline, intrinsic
from emberkit.toolkit.pointers import I64, POINTER

LEAST_POWER: Final = -326
MOST_POWER: Final = 324

_BITS: Final = 128
_LOG2_OF_TEN: Final = 1741647
_LOG_SHIFT: Final = 19
"""`_LOG2_OF_TEN` is a fixed-point number with this many bits of fraction."""


class Power(Struct):
    """The leading bits of a power of ten, rounded up. Both halves are unsigned."""

    OUTSIDE = READ_ONLY = True

    high: int
    low: int


def _leading_bits(exponent: int) -> tuple[int, int]:
    shift = _BITS - 1 - (exponent * _LOG2_OF_TEN >> _LOG_SHIFT)
    numerator: int = 10 ** max(exponent, 0) << max(shift, 0)
    denominator: int = 10 ** max(-exponent, 0) << max(-shift, 0)
    return divmod(-(-numerator // denominator), 1 << _BITS // 2)


def _emit_powers(builder: Any) -> Any:
    words = [half for exponent in range(LEAST_POWER, MOST_POWER + 1) for half in _leading_bits(exponent)]
    table = ir.Constant(ir.ArrayType(I64, len(words)), words)
    name = builder.module.get_unique_name("powers_of_ten")
    return builder.bitcast(cgutils.global_constant(builder.module, name, table), POINTER)


@intrinsic(_emit_powers)
def _powers() -> Power: ...


@inline
def power_of_ten(exponent: int) -> Power:
    """Returns the leading bits of `10 ** exponent`, from `LEAST_POWER` to `MOST_POWER`."""
    return _powers() + (exponent - LEAST_POWER)


@inline
def binary_exponent(exponent: int) -> int:
    """Returns the place of the leading bit of `10 ** exponent`."""
    return exponent * _LOG2_OF_TEN >> _LOG_SHIFT
