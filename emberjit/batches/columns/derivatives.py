"""The derivative of each operation, as the column code that `kernels/columns/derivatives.py` copies in.

A rule multiplies a value's adjoint by the value's derivative by one operand. Where that is not finite it gives zero,
or else a branch that a row does not take could spoil the one that it does.
"""

import math
from typing import Final

import numpy as np

from emberjit.abi.column_jobs import ADJOINT, LEFT, RIGHT, VALUE
from emberjit.abi.columns import IMMEDIATE, REVERSED, Operation
from emberjit.batches.columns.code import Step, step
from emberjit.batches.columns.nodes import ALL
from emberjit.batches.data.sources import address_of

Rule = list[Step]

_KEPT: Final = -1
"""The slot that a rule may use."""


def _load(place: int) -> Step:
    return step(Operation.LOAD, place)


def _times(*derivative: Step) -> Rule:
    """Returns the rule for the derivative that some code works out."""
    return [*derivative, step(Operation.MUL, ADJOINT), step(Operation.FINITE)]


def _over(*divisor: Step) -> Rule:
    """Returns the rule for a derivative that is one over what some code works out."""
    return [*divisor, step(Operation.DIV, ADJOINT, REVERSED), step(Operation.FINITE)]


def _by_choice(smaller: int, larger: int) -> tuple[Rule, Rule]:
    """Returns the rules for an operation that takes its right operand only where one operand is less than the other."""
    takes_right = _load(smaller), step(Operation.LESS, larger)
    masking = step(Operation.AND, ADJOINT)
    return [*takes_right, step(Operation.XOR, ALL, IMMEDIATE), masking], [*takes_right, masking]


_NEGATE: Final = step(Operation.NEG)
_SQUARE: Final = step(Operation.SQUARE)
_SAME: Final = [_load(ADJOINT)]
_OPPOSITE: Final = [*_SAME, _NEGATE]
_MINUS_QUOTIENT: Final = _times(_load(VALUE), step(Operation.SUB, LEFT), step(Operation.DIV, RIGHT))
_COSINE_OF_ARC: Final = (_load(LEFT), _SQUARE, step(Operation.SUB, 1.0, REVERSED), step(Operation.SQRT))
_RADIUS_SQUARED: Final = (
    *(_load(LEFT), _SQUARE, step(Operation.STORE, _KEPT)),
    *(_load(RIGHT), _SQUARE, step(Operation.ADD, _KEPT)),
)
_BY_EXPONENT: Final = [
    # A negative base needs its whole exponent. A mask of all ones is a NaN, which keeps that parameter as it is.
    *(_load(ADJOINT), step(Operation.ABSOLUTE), step(Operation.LESS, 0.0, REVERSED), step(Operation.STORE, _KEPT)),
    *(_load(LEFT), step(Operation.LESS, 0.0), step(Operation.AND, _KEPT), step(Operation.STORE, _KEPT)),
    *_times(_load(LEFT), step(Operation.LOG), step(Operation.MUL, VALUE)),
    step(Operation.OR, _KEPT),
]

_RULES: Final[dict[Operation, tuple[Rule, ...]]] = {
    Operation.ADD: (_SAME, _SAME),
    Operation.SUB: (_SAME, _OPPOSITE),
    Operation.MUL: (_times(_load(RIGHT)), _times(_load(LEFT))),
    Operation.DIV: (_over(_load(RIGHT)), _times(_load(VALUE), step(Operation.DIV, RIGHT), _NEGATE)),
    Operation.MOD: (_SAME, _MINUS_QUOTIENT),
    Operation.REMAINDER: (_SAME, _MINUS_QUOTIENT),
    Operation.POW: (_times(_load(VALUE), step(Operation.DIV, LEFT), step(Operation.MUL, RIGHT)), _BY_EXPONENT),
    Operation.MINIMUM: _by_choice(RIGHT, LEFT),
    Operation.MAXIMUM: _by_choice(LEFT, RIGHT),
    Operation.NEG: (_OPPOSITE,),
    Operation.ABSOLUTE: ([_load(LEFT), step(Operation.AND, -0.0), step(Operation.XOR, ADJOINT)],),
    Operation.SQRT: (_over(_load(VALUE), step(Operation.ADD, VALUE)),),
    Operation.DEGREES: ([*_SAME, step(Operation.DEGREES)],),
    Operation.RADIANS: ([*_SAME, step(Operation.RADIANS)],),
    Operation.SIN: (_times(_load(LEFT), step(Operation.COS)),),
    Operation.COS: (_times(_load(LEFT), step(Operation.SIN), _NEGATE),),
    Operation.TAN: (_times(_load(VALUE), _SQUARE, step(Operation.ADD, 1.0)),),
    Operation.ASIN: (_over(*_COSINE_OF_ARC),),
    Operation.ACOS: (_over(*_COSINE_OF_ARC, _NEGATE),),
    Operation.ATAN: (_over(_load(LEFT), _SQUARE, step(Operation.ADD, 1.0)),),
    Operation.ATAN2: (
        _times(*_RADIUS_SQUARED, step(Operation.DIV, RIGHT, REVERSED)),
        _times(*_RADIUS_SQUARED, step(Operation.DIV, LEFT, REVERSED), _NEGATE),
    ),
    Operation.EXP: (_times(_load(VALUE)),),
    Operation.LOG: (_over(_load(LEFT)),),
    Operation.LOG2: (_over(_load(LEFT), step(Operation.MUL, math.log(2))),),
    Operation.LOG10: (_over(_load(LEFT), step(Operation.MUL, math.log(10))),),
    # These three make up a choice between floats. The operand of `AND` that does not vary is the mask.
    Operation.XOR_MINUS: (_SAME, _OPPOSITE),
    Operation.AND: ([*_SAME, step(Operation.AND, RIGHT)], [*_SAME, step(Operation.AND, LEFT)]),
    Operation.XOR_PLUS: (_SAME, _SAME),
}
"""For the left operand, and then the right. Any other operation is flat almost everywhere."""

_CODES: Final = [np.array(rule, np.int64) for each in Operation for rule in (*_RULES.get(each, ()), [], [])[:2]]
DERIVATIVE_RULES: Final = np.array([(address_of(code), len(code)) for code in _CODES], np.int64)
"""A `DerivativeRule` for each operand of each operation."""
