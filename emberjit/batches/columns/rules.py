"""The operators and `math` functions that are one operation for floats and one for integers."""

import math
from typing import Final, NamedTuple

from emberjit.abi.codes import LIBRARY_FUEL
from emberjit.abi.columns import AS_FLOATS, Operation

_MOST_REMAINDER_FUEL: Final = 1023


class Rule(NamedTuple):
    """The fields of `abi.columns.Rule`."""

    arguments: int
    on_floats: Operation
    on_integers: int = AS_FLOATS
    converts: bool = True
    fuel: int = 0
    varying_fuel: int = 0


DIVIDE_INTEGERS: Final = (Operation.INTEGER_MODULO, Operation.INTEGER_FLOOR_DIVIDE, Operation.INTEGER_REMAINDER)
"""Lua fails where their divisor is zero."""

OPERATORS: Final = {
    "add": Rule(2, Operation.ADD, Operation.INTEGER_ADD),
    "sub": Rule(2, Operation.SUBTRACT, Operation.INTEGER_SUBTRACT),
    "mul": Rule(2, Operation.MULTIPLY, Operation.INTEGER_MULTIPLY),
    "div": Rule(2, Operation.DIVIDE),
    "idiv": Rule(2, Operation.FLOOR_DIVIDE, Operation.INTEGER_FLOOR_DIVIDE),
    "mod": Rule(2, Operation.MODULO, Operation.INTEGER_MODULO, varying_fuel=_MOST_REMAINDER_FUEL),
    "pow": Rule(2, Operation.POWER),
    "neg": Rule(1, Operation.NEGATE, Operation.INTEGER_NEGATE),
}

_IN_LIBRARY: Final = ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log")

FUNCTIONS: Final = {
    **{(name, 1): Rule(1, Operation[name.upper()], fuel=LIBRARY_FUEL) for name in _IN_LIBRARY},
    ("atan", 2): Rule(2, Operation.ATAN2, fuel=LIBRARY_FUEL),
    ("sqrt", 1): Rule(1, Operation.SQRT),
    ("deg", 1): Rule(1, Operation.DEGREES),
    ("rad", 1): Rule(1, Operation.RADIANS),
    ("abs", 1): Rule(1, Operation.ABSOLUTE, Operation.INTEGER_ABSOLUTE),
    ("min", 2): Rule(2, Operation.MINIMUM, Operation.INTEGER_MINIMUM, converts=False),
    ("max", 2): Rule(2, Operation.MAXIMUM, Operation.INTEGER_MAXIMUM, converts=False),
    ("fmod", 2): Rule(2, Operation.REMAINDER, Operation.INTEGER_REMAINDER, varying_fuel=_MOST_REMAINDER_FUEL),
}
"""By name and number of arguments."""

MATH_CONSTANTS: Final = {"pi": math.pi, "huge": math.inf, "maxinteger": 2**63 - 1, "mininteger": -(2**63)}
