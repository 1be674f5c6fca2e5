"""What each operation does to a vector. These are fast paths of the kernels' arithmetic and of `math`."""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

from emberjit.abi.columns import Operation
from emberjit.batches.columns.generator import estimates
from emberjit.batches.columns.generator.estimates import Estimate
from emberjit.batches.columns.generator.vectors import FLOAT, WORD, Vector

Binary = Callable[[Vector, Vector], Vector]

_WORD_BITS: Final = 64
_INTEGER_RANGE: Final = 2.0**63


def _fits_integer(x: Vector) -> Vector:
    return (x >= -_INTEGER_RANGE) & (x < _INTEGER_RANGE)


def _safe_divisor(y: Vector) -> Vector:
    """The processor traps on 0, and may on -1."""
    return (y.equals(0) | y.equals(-1)).choose(y.like(1), y)


def _remainder(x: Vector, y: Vector) -> Vector:
    return x.apply("srem", _safe_divisor(y))


def _rounds_down(rest: Vector, y: Vector) -> Vector:
    return ~rest.equals(0) & ((rest ^ y) < 0)


def _integer_modulo(x: Vector, y: Vector) -> Vector:
    rest = _remainder(x, y)
    return _rounds_down(rest, y).choose(rest + y, rest)


def _integer_floor_division(x: Vector, y: Vector) -> Vector:
    quotient = x.apply("sdiv", _safe_divisor(y))
    return y.equals(-1).choose(-x, quotient + _rounds_down(x - quotient * y, y).bits)


def _shift_left(x: Vector, count: Vector) -> Vector:
    shifted = (count < 0).choose(x.apply("lshr", -count), x << count)
    return ((count > -_WORD_BITS) & (count < _WORD_BITS)).choose(shifted, 0)


def _remainder_fuel(x: Vector, y: Vector) -> Vector:
    steps = (abs(x).bits - abs(y).bits) >> 53
    return (steps > 0).choose(steps, 0)


def _towards_divisor(rest: Vector, y: Vector) -> Vector:
    return (((rest > 0.0) & (y < 0.0)) | ((rest < 0.0) & (y > 0.0))).choose(rest + y, rest)


def _on_integers(operation: Binary) -> Binary:
    return lambda x, y: operation(x.bits, y.bits)


UNARY: Final[dict[Operation, Callable[[Vector], Vector]]] = {
    Operation.NEGATE: lambda x: -x,
    Operation.ABSOLUTE: abs,
    Operation.SQUARE: lambda x: x * x,
    Operation.SQRT: lambda x: x.intrinsic("sqrt"),
    Operation.FLOOR: lambda x: x.intrinsic("floor"),
    Operation.CEIL: lambda x: x.intrinsic("ceil"),
    Operation.DEGREES: lambda x: x * (180.0 / math.pi),
    Operation.RADIANS: lambda x: x * (math.pi / 180.0),
    Operation.INTEGER_NEGATE: lambda x: -x.bits,
    Operation.INTEGER_ABSOLUTE: lambda x: abs(x.bits),
}
"""These and `BINARY` are done in registers, in the dispatch loop."""

BINARY: Final[dict[Operation, Binary]] = {
    Operation.LOAD: lambda _, y: y,
    Operation.ADD: lambda x, y: x + y,
    Operation.SUBTRACT: lambda x, y: x - y,
    Operation.MULTIPLY: lambda x, y: x * y,
    Operation.DIVIDE: lambda x, y: x / y,
    Operation.MINIMUM: lambda x, y: (y < x).choose(y, x),
    Operation.MAXIMUM: lambda x, y: (x < y).choose(y, x),
    Operation.EQUAL: lambda x, y: x.equals(y),
    Operation.LESS: lambda x, y: x < y,
    Operation.AT_MOST: lambda x, y: x <= y,
    Operation.INTEGER_ADD: lambda x, y: x.bits + y.bits,
    Operation.INTEGER_SUBTRACT: lambda x, y: x.bits - y.bits,
    Operation.AND: lambda x, y: x.bits & y.bits,
    Operation.OR: lambda x, y: x.bits | y.bits,
    Operation.XOR: lambda x, y: x.bits ^ y.bits,
}

ROUTINES: Final[dict[Operation, Binary]] = {
    Operation.FLOOR_DIVIDE: lambda x, y: (x / y).intrinsic("floor"),
    Operation.REMAINDER_FUEL: _remainder_fuel,
    Operation.FITS_INTEGER: lambda x, _: _fits_integer(x),
    Operation.TO_INTEGER: lambda x, _: _fits_integer(x).choose(x, 0.0).convert("fptosi", WORD),
    Operation.TO_FLOAT: lambda x, _: x.bits.convert("sitofp", FLOAT),
    Operation.INTEGER_MULTIPLY: lambda x, y: x.bits * y.bits,
    Operation.INTEGER_FLOOR_DIVIDE: _on_integers(_integer_floor_division),
    Operation.INTEGER_MODULO: _on_integers(_integer_modulo),
    Operation.INTEGER_REMAINDER: _on_integers(_remainder),
    Operation.INTEGER_MINIMUM: lambda x, y: (y.bits < x.bits).choose(y, x),
    Operation.INTEGER_MAXIMUM: lambda x, y: (x.bits < y.bits).choose(y, x),
    Operation.INTEGER_EQUAL: lambda x, y: x.bits.equals(y.bits),
    Operation.INTEGER_LESS: lambda x, y: x.bits < y.bits,
    Operation.SHIFT_LEFT: _on_integers(_shift_left),
}
"""These take many instructions on some processor, so each is a loop over memory."""


class LibraryCall(NamedTuple):
    symbol: str
    arguments: int = 1
    estimate: Callable[[Vector, Vector], Estimate] | None = None
    needs_fused_multiply: bool = True
    second: float | None = None
    """A fixed second argument."""
    correct: Binary | None = None
    """Applied to the result and the second argument."""


LIBRARY: Final = {
    Operation.SIN: LibraryCall("sin", 1, lambda x, _: estimates.sin(x)),
    Operation.COS: LibraryCall("cos", 1, lambda x, _: estimates.cos(x)),
    Operation.EXP: LibraryCall("exp", 1, lambda x, _: estimates.exp(x)),
    Operation.LOG: LibraryCall("log", 1, lambda x, _: estimates.log(x)),
    Operation.POWER: LibraryCall("pow", 2, lambda x, y: Estimate(x * x, y.equals(2.0)), needs_fused_multiply=False),
    Operation.REMAINDER: LibraryCall("fmod", 2, estimates.fmod),
    Operation.MODULO: LibraryCall("fmod", 2, estimates.fmod, correct=_towards_divisor),
    Operation.TAN: LibraryCall("tan"),
    Operation.ASIN: LibraryCall("asin"),
    Operation.ACOS: LibraryCall("acos"),
    Operation.ATAN: LibraryCall("atan2", second=1.0),
    Operation.ATAN2: LibraryCall("atan2", 2),
    Operation.LOG2: LibraryCall("log2"),
    Operation.LOG10: LibraryCall("log10"),
}
