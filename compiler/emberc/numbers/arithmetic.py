"""Lua's arithmetic on numbers. The recipes of `emberc.operators` become intrinsics here."""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterable
from typing import Any, Final

from emberc import operators
from emberc.operators import ARITHMETIC, OPERATORS, Operator, Recipe
from emberkit.lanes import Lanes
from emberkit.toolkit.functions import inline, intrinsic, kernel
from emberkit.toolkit.intrinsics import fmod, power, remainder

TWO_TO_THE_63: Final = 2.0**63


@inline
def fits_integer(number: float) -> bool:
    """Tells whether the whole part of `number` fits 64 bits. NaN's does not."""
    return -TWO_TO_THE_63 <= number and number < TWO_TO_THE_63


@inline
def is_integral(number: float) -> bool:
    """Tells whether a float equals some 64-bit integer."""
    return fits_integer(number) and float(int(number)) == number


def _emitting(recipe: Recipe) -> Callable[..., Any]:
    """Adapts a recipe to the way in which `intrinsic` calls for code."""
    return lambda builder, *operands: recipe(*(Lanes(builder, each) for each in operands)).value


def on_integers(recipe: Recipe) -> Callable[[int, int], int]:
    """Makes an intrinsic that follows a recipe on two integers."""

    @intrinsic(_emitting(recipe))
    def operate(x: int, y: int) -> int: ...

    return operate


def on_floats(recipe: Recipe) -> Callable[[float, float], float]:
    """Makes an intrinsic that follows a recipe on two floats."""

    @intrinsic(_emitting(recipe))
    def operate(x: float, y: float) -> float: ...

    return operate


def _switching(cases: Iterable[tuple[Operator, Recipe | None]]) -> Callable[..., Any]:
    """Returns what writes a switch on an event, with a case for each operator that has a recipe."""

    def emit(builder: Any, event: Any, *operands: Any) -> Any:
        impossible = builder.append_basic_block()
        done = builder.append_basic_block()
        switch = builder.switch(event, impossible)
        builder.position_at_end(impossible)
        builder.unreachable()
        builder.position_at_end(done)
        result = builder.phi(operands[0].type)
        for operator, recipe in cases:
            if recipe:
                builder.position_at_end(builder.append_basic_block())
                switch.add_case(operator.event, builder.block)
                result.add_incoming(_emitting(recipe)(builder, *operands[: operator.arity]), builder.block)
                builder.branch(done)
        builder.position_at_end(done)
        return result

    return emit


@intrinsic(_switching([(each, each.on_integers) for each in OPERATORS.values()]))
def integer_result(event: int, x: int, y: int) -> int:
    """Applies any operator but `/` and `^` to integers. A unary one ignores `y`."""


@intrinsic(_switching([(each, each.on_floats) for each in ARITHMETIC.values()]))
def float_result(event: int, x: float, y: float) -> float:
    """Applies any arithmetic operator but `%` and `^` to floats. A unary one ignores `y`."""


@intrinsic(_emitting(operators.remainder_fuel))
def fmod_fuel(x: float, y: float) -> int: ...


_towards_divisor = on_floats(operators.towards_divisor)


@kernel
def float_modulo(x: float, y: float) -> float:
    """Computes `x % y`. The caller pays `fmod_fuel`."""
    if x > 0.0 and y > 0.0 and is_integral(x) and is_integral(y):
        return float(remainder(int(x), int(y)))  # Exact, and much faster than fmod.
    return _towards_divisor(fmod(x, y), y)


@kernel
def float_power(x: float, y: float) -> float:
    """Computes `x ^ y`. A square needs no call of the C library."""
    return x * x if y == 2.0 else power(x, y)
