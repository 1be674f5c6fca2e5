"""Lua's arithmetic and order on numbers. The recipes of `emberc.operators` become intrinsics here."""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterable
from typing import Any

from emberc import operators
from emberc.operators import ARITHMETIC, OPERATORS, Operator, Recipe
from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.layout import Value
from emberjit.kernels.heap.tagged import fits_integer, is_integral
from emberkit.lanes import Lanes
from emberkit.toolkit.functions import inline, intrinsic, kernel
from emberkit.toolkit.intrinsics import ceil, floor, fmod, power, remainder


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
    return x * x if y == 2.0 else power(x, y)


@inline
def numbers_less(x: Value, y: Value, or_equal: bool) -> bool:
    """Computes `x < y` or `x <= y` exactly, even between an integer and a float that cannot hold it."""
    if x.tag == INTEGER and y.tag == INTEGER:
        return x.integer <= y.integer if or_equal else x.integer < y.integer
    if x.tag == FLOAT and y.tag == FLOAT:
        return x.number <= y.number if or_equal else x.number < y.number
    if x.tag == INTEGER:
        if not fits_integer(y.number):
            return y.number > 0.0
        return x.integer <= int(floor(y.number)) if or_equal else x.integer < int(ceil(y.number))
    if not fits_integer(x.number):
        return x.number < 0.0
    return int(ceil(x.number)) <= y.integer if or_equal else int(floor(x.number)) < y.integer
