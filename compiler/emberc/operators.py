"""The table of Lua's operators on numbers, and the recipe of each.

A recipe writes an operator's LLVM instructions, for scalars and vectors alike. The kernels, the native tier and the
column kernel all take theirs from here. No recipe traps: it is for the caller to refuse a zero divisor.
"""

import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, Final, NamedTuple, TypeVar

from emberc.bytecode import opcodes as op
from emberkit.expressions import Expression

E = TypeVar("E", bound=Expression)

Recipe = Callable[..., Any]
"""Takes an `Expression` for each operand, and returns one of the same class."""

UNARY_PRECEDENCE: Final = 11
MOST_REMAINDER_FUEL: Final = 1023
"""The highest result of `remainder_fuel`."""


def _safe_divisor(y: E) -> E:
    """Replaces 0 and -1 with 1. The processor traps on 0, and on the least integer divided by -1."""
    return (y.equals(0) | y.equals(-1)).choose(y.like(1), y)


def truncated_remainder(x: E, y: E) -> E:
    """Computes `math.fmod` of two integers, which takes the sign of `x`."""
    return x.apply("srem", _safe_divisor(y))


def _rounds_down(rest: E, y: E) -> E:
    """Tests whether the division that left `rest` was inexact and negative, so that truncating it rounded up."""
    return ~rest.equals(0) & ((rest ^ y) < 0)


def _modulo(x: E, y: E) -> E:
    rest = truncated_remainder(x, y)
    return _rounds_down(rest, y).choose(rest + y, rest)


def _modulo_by_positive(x: E, y: E) -> E:
    rest = x.apply("srem", y)
    # Lua's remainder takes the divisor's sign, so a negative one, whose shift is all ones, gains the divisor.
    return rest + (y & rest >> 63)


def _floor_divide(x: E, y: E) -> E:
    quotient = x.apply("sdiv", _safe_divisor(y))
    return y.equals(-1).choose(-x, _rounds_down(x - quotient * y, y).choose(quotient - 1, quotient))


def _floor_divide_by_positive(x: E, y: E) -> E:
    # Division truncates. For a negative x, `~(~x / y)` rounds down instead, and `^ sign` is that `~`.
    sign = x >> 63
    return (x ^ sign).apply("udiv", y) ^ sign


def _shift_left(x: E, count: E) -> E:
    """Shifts right if the count is negative. Zeros come in from either side, so 64 places or more leave zero."""
    back = -count
    return count.is_below(64).choose(x << count, back.is_below(64).choose(x.apply("lshr", back), 0))


def towards_divisor(rest: E, y: E) -> E:
    """Turns the result of C's `fmod`, which has the dividend's sign, into that of `%`, which has the divisor's."""
    return (((rest > 0.0) & (y < 0.0)) | ((rest < 0.0) & (y > 0.0))).choose(rest + y, rest)


def remainder_fuel(x: E, y: E) -> E:
    """Computes the price of C's `fmod`, which takes a step for each power of two between its operands."""
    # The exponent starts at bit 52, so this is half the difference of the exponents.
    fuel = (abs(x).bits - abs(y).bits) >> 53
    return (fuel > 0).choose(fuel, 0)  # type: ignore[return-value]  # mypy widens `abs` of a type variable.


class Result(Enum):
    """The type that an operator gives for numbers."""

    LIKE_OPERANDS = "an integer if all operands are integers, and otherwise a float"
    FLOAT = "always a float"
    INTEGER = "always an integer: a float operand must be whole, and is converted"


class Operator(NamedTuple):
    """One row of the table."""

    opcode: int
    symbol: str
    precedence: int
    metamethod: str
    result: Result
    on_integers: Recipe | None
    on_floats: Recipe | None = None
    """None for `%` and `^`, which call the C library."""
    by_positive: Recipe | None = None
    """For an integer division, which fails on zero: a shorter recipe for a divisor that is known to be positive."""
    float_fuel: Recipe | None = None
    """What it costs on floats, beyond the one unit of every instruction."""

    @property
    def name(self) -> str:
        """Its name in three-address code."""
        return op.OPCODES[self.opcode].name.lower()

    @property
    def arity(self) -> int:
        return int(op.OPCODES[self.opcode].pops)

    @property
    def event(self) -> int:
        """The number by which kernels know it and its metamethod, which is its place in the table."""
        return self.opcode - op.ADD


# fmt: off
OPERATORS: Final = {each.name: each for each in (
    Operator(op.ADD, "+", 9, "__add", Result.LIKE_OPERANDS, operator.add, operator.add),
    Operator(op.SUB, "-", 9, "__sub", Result.LIKE_OPERANDS, operator.sub, operator.sub),
    Operator(op.MUL, "*", 10, "__mul", Result.LIKE_OPERANDS, operator.mul, operator.mul),
    Operator(op.MOD, "%", 10, "__mod", Result.LIKE_OPERANDS, _modulo, None, _modulo_by_positive, remainder_fuel),
    Operator(op.POW, "^", 12, "__pow", Result.FLOAT, None),
    Operator(op.DIV, "/", 10, "__div", Result.FLOAT, None, operator.truediv),
    Operator(op.IDIV, "//", 10, "__idiv", Result.LIKE_OPERANDS, _floor_divide,
             lambda x, y: (x / y).intrinsic("floor"), _floor_divide_by_positive),
    Operator(op.BAND, "&", 6, "__band", Result.INTEGER, operator.and_),
    Operator(op.BOR, "|", 4, "__bor", Result.INTEGER, operator.or_),
    Operator(op.BXOR, "~", 5, "__bxor", Result.INTEGER, operator.xor),
    Operator(op.SHL, "<<", 7, "__shl", Result.INTEGER, _shift_left),
    Operator(op.SHR, ">>", 7, "__shr", Result.INTEGER, lambda x, count: _shift_left(x, -count)),
    Operator(op.NEG, "-", UNARY_PRECEDENCE, "__unm", Result.LIKE_OPERANDS, operator.neg, operator.neg),
    Operator(op.BNOT, "~", UNARY_PRECEDENCE, "__bnot", Result.INTEGER, operator.invert),
)}
"""By name, in the order of their opcodes."""
# fmt: on

ARITHMETIC: Final = {name: each for name, each in OPERATORS.items() if each.result is not Result.INTEGER}
BITWISE: Final = {name: each for name, each in OPERATORS.items() if each.result is Result.INTEGER}
