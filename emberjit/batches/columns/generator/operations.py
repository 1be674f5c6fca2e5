"""What each operation does to a vector. These are fast paths of the kernels' arithmetic and of `math`."""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

from emberc.operators import OPERATORS, Recipe, remainder_fuel, towards_divisor, truncated_remainder
from emberjit.abi.columns import Operation
from emberjit.batches.columns.generator import estimates
from emberjit.batches.columns.generator.estimates import Estimate
from emberkit.lanes import FLOAT, WORD, Lanes

Binary = Callable[[Lanes, Lanes], Lanes]

_INTEGER_RANGE: Final = 2.0**63


def _fits_integer(x: Lanes) -> Lanes:
    return (x >= -_INTEGER_RANGE) & (x < _INTEGER_RANGE)


def _on_integers(recipe: Recipe | None) -> Recipe:
    """Adapts a recipe to the accumulator, whose lanes have the type of floats whatever they hold."""
    assert recipe
    return lambda *operands: recipe(*(each.bits for each in operands))


def _float_forms(*names: str) -> dict[Operation, Recipe]:
    return {Operation[name.upper()]: recipe for name in names if (recipe := OPERATORS[name].on_floats)}


def _integer_forms(*names: str) -> dict[Operation, Recipe]:
    return {Operation[f"INTEGER_{name.upper()}"]: _on_integers(OPERATORS[name].on_integers) for name in names}


UNARY: Final[dict[Operation, Callable[[Lanes], Lanes]]] = {
    **_float_forms("neg"),
    Operation.ABSOLUTE: abs,
    Operation.SQUARE: lambda x: x * x,
    Operation.SQRT: lambda x: x.intrinsic("sqrt"),
    Operation.FLOOR: lambda x: x.intrinsic("floor"),
    Operation.CEIL: lambda x: x.intrinsic("ceil"),
    Operation.DEGREES: lambda x: x * (180.0 / math.pi),
    Operation.RADIANS: lambda x: x * (math.pi / 180.0),
    **_integer_forms("neg"),
    Operation.INTEGER_ABSOLUTE: lambda x: abs(x.bits),
    Operation.FINITE: lambda x: (abs(x) < math.inf).choose(x, 0.0),
}
"""These and `BINARY` are done in registers, in the dispatch loop."""

BINARY: Final[dict[Operation, Binary]] = {
    Operation.LOAD: lambda _, y: y,
    **_float_forms("add", "sub", "mul", "div"),
    Operation.MINIMUM: lambda x, y: (y < x).choose(y, x),
    Operation.MAXIMUM: lambda x, y: (x < y).choose(y, x),
    Operation.EQUAL: lambda x, y: x.equals(y),
    Operation.LESS: lambda x, y: x < y,
    Operation.AT_MOST: lambda x, y: x <= y,
    **_integer_forms("add", "sub"),
    Operation.AND: lambda x, y: x.bits & y.bits,
    Operation.OR: lambda x, y: x.bits | y.bits,
    **dict.fromkeys((Operation.XOR, Operation.XOR_MINUS, Operation.XOR_PLUS), lambda x, y: x.bits ^ y.bits),
}

ROUTINES: Final[dict[Operation, Binary]] = {
    **_float_forms("idiv"),
    Operation.REMAINDER_FUEL: remainder_fuel,
    Operation.FITS_INTEGER: lambda x, _: _fits_integer(x),
    Operation.TO_INTEGER: lambda x, _: _fits_integer(x).choose(x, 0.0).convert("fptosi", WORD),
    Operation.TO_FLOAT: lambda x, _: x.bits.convert("sitofp", FLOAT),
    **_integer_forms("mul", "idiv", "mod"),
    Operation.INTEGER_REMAINDER: _on_integers(truncated_remainder),
    Operation.INTEGER_MINIMUM: lambda x, y: (y.bits < x.bits).choose(y, x),
    Operation.INTEGER_MAXIMUM: lambda x, y: (x.bits < y.bits).choose(y, x),
    Operation.INTEGER_EQUAL: lambda x, y: x.bits.equals(y.bits),
    Operation.INTEGER_LESS: lambda x, y: x.bits < y.bits,
    Operation.SHIFT_LEFT: _on_integers(OPERATORS["shl"].on_integers),
}
"""These take many instructions on some processor, so each is a loop over memory."""


class LibraryCall(NamedTuple):
    """An operation that calls the C library for each row that its estimate, if it has one, does not settle."""

    symbol: str
    arguments: int = 1
    estimate: Callable[[Lanes, Lanes], Estimate] | None = None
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
    Operation.POW: LibraryCall("pow", 2, lambda x, y: Estimate(x * x, y.equals(2.0)), needs_fused_multiply=False),
    Operation.REMAINDER: LibraryCall("fmod", 2, estimates.fmod),
    Operation.MOD: LibraryCall("fmod", 2, estimates.fmod, correct=towards_divisor),
    Operation.TAN: LibraryCall("tan"),
    Operation.ASIN: LibraryCall("asin"),
    Operation.ACOS: LibraryCall("acos"),
    Operation.ATAN: LibraryCall("atan2", second=1.0),
    Operation.ATAN2: LibraryCall("atan2", 2),
    Operation.LOG2: LibraryCall("log2"),
    Operation.LOG10: LibraryCall("log10"),
}
