"""The operators and `math` functions of formulas. Most are one operation for floats and one for integers."""

import math
from typing import Final, NamedTuple

from emberc import operators
from emberc.bytecode import opcodes as op
from emberc.operators import ARITHMETIC, MOST_REMAINDER_FUEL, UNARY_PRECEDENCE
from emberjit.abi.column_jobs import AS_FLOATS
from emberjit.abi.columns import Operation
from emberjit.abi.prices import LIBRARY_FUEL


class OperatorRule(NamedTuple):
    """Says how to do an operator or a function. It has the fields of `FormulaRule`."""

    arguments: int
    on_floats: Operation
    on_integers: int = AS_FLOATS
    converts: bool = True
    fuel: int = 0
    varying_fuel: int = 0


DIVIDE_INTEGERS: Final = (Operation.INTEGER_MOD, Operation.INTEGER_IDIV, Operation.INTEGER_REMAINDER)
"""Lua fails where their divisor is zero."""

OPERATORS: Final = {
    name: OperatorRule(
        each.arity,
        Operation[name.upper()],
        Operation[f"INTEGER_{name.upper()}"] if each.on_integers else AS_FLOATS,
        varying_fuel=MOST_REMAINDER_FUEL if each.float_fuel else 0,
    )
    for name, each in ARITHMETIC.items()
}

_IN_LIBRARY: Final = ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log")

FUNCTIONS: Final = {
    **{(name, 1): OperatorRule(1, Operation[name.upper()], fuel=LIBRARY_FUEL) for name in _IN_LIBRARY},
    ("atan", 2): OperatorRule(2, Operation.ATAN2, fuel=LIBRARY_FUEL),
    ("sqrt", 1): OperatorRule(1, Operation.SQRT),
    ("deg", 1): OperatorRule(1, Operation.DEGREES),
    ("rad", 1): OperatorRule(1, Operation.RADIANS),
    ("abs", 1): OperatorRule(1, Operation.ABSOLUTE, Operation.INTEGER_ABSOLUTE),
    ("min", 2): OperatorRule(2, Operation.MINIMUM, Operation.INTEGER_MINIMUM, converts=False),
    ("max", 2): OperatorRule(2, Operation.MAXIMUM, Operation.INTEGER_MAXIMUM, converts=False),
    ("fmod", 2): OperatorRule(2, Operation.REMAINDER, Operation.INTEGER_REMAINDER, varying_fuel=MOST_REMAINDER_FUEL),
}
"""By name and number of arguments."""

SYMBOLS: Final = {
    **{opcode: (symbol, 1) for opcode, symbol in enumerate(("==", "~=", "<", "<=", ">", ">="), op.EQ)},
    **{each.opcode: (each.symbol, each.precedence) for each in operators.OPERATORS.values()},
    op.NOT: ("not ", UNARY_PRECEDENCE),
}
"""The symbol and precedence of each operator that a formula may have, by opcode."""
CALLS: Final = {*FUNCTIONS, ("floor", 1), ("ceil", 1), ("log", 2)}
"""The name and the number of arguments of each function of `math` that a formula may call."""

MATH_CONSTANTS: Final = {"pi": math.pi, "huge": math.inf, "maxinteger": 2**63 - 1, "mininteger": -(2**63)}
