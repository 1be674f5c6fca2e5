"""The `math` library, except its random numbers."""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from math import pi

from emberc.numbers.arithmetic import fits_integer, fmod_fuel, is_integral
from emberjit.abi.codes import DELEGATE, FLOAT, INTEGER, NIL, STRING
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import LIBRARY_FUEL
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_boolean,
    give_float,
    give_integer,
    give_literal,
    give_nil,
    give_value,
    want_integer,
    want_number,
    want_optional_number,
)
from emberjit.kernels.faults import bad_argument
from emberjit.kernels.heap.strings import compare_strings
from emberjit.kernels.heap.tagged import as_float, is_number, is_string, pay, set_float
from emberjit.kernels.numbers.arithmetic import numbers_less
from emberjit.kernels.numbers.numerals import parse_number
from emberkit.toolkit.functions import external, inline
from emberkit.toolkit.intrinsics import below, ceil, fabs, float_function, floor, fmod, likely, remainder, sqrt

FloatFunction = Callable[[float], float]


_log, _log2, _log10 = map(float_function, ("log", "log2", "log10"))


@external("atan2")
def _atan2(y: float, x: float) -> float: ...


@inline
def _degrees(x: float) -> float:
    return x * (180.0 / pi)


@inline
def _radians(x: float) -> float:
    return x * (pi / 180.0)


@inline
def _give_whole(args: Value, whole: float) -> int:
    """Gives a whole float as an integer, if it fits one."""
    return give_integer(args, int(whole)) if fits_integer(whole) else give_float(args, whole)


def _define_float_function(name: str, function: FloatFunction, fuel: int) -> None:
    """Defines a built-in that applies a function to one float, at this price."""

    @builtin(f"math.{name}", want_number)
    def apply(vm: State, args: Value, count: int) -> int:
        pay(vm, fuel)
        return give_float(args, function(as_float(args)))


def _define_rounding(name: str, rounded: FloatFunction) -> None:
    """Defines `math.floor` or `math.ceil`."""

    @builtin(f"math.{name}", want_number)
    def apply(vm: State, args: Value, count: int) -> int:
        if args.tag == INTEGER:
            return give_value(args, args)
        return _give_whole(args, rounded(args.number))


def _define_extreme(name: str, wants_least: bool) -> None:
    """Defines `math.min` or `math.max`, which delegates unless all arguments are numbers, or all short strings."""

    @builtin(f"math.{name}", at_least=1)
    def apply(vm: State, args: Value, count: int) -> int:
        best = args
        for index in range(count):
            lesser = args + index if wants_least else best
            greater = best if wants_least else args + index
            if likely(is_number(lesser) and is_number(greater)):
                is_better = numbers_less(lesser, greater, False)
            elif lesser.tag == STRING and greater.tag == STRING:
                is_better = compare_strings(vm, lesser.string, greater.string) < 0
            else:
                return DELEGATE
            if is_better:
                best = args + index
        return give_value(args, best)


for _name in ("sin", "cos", "tan", "asin", "acos", "exp"):
    _define_float_function(_name, float_function(_name), LIBRARY_FUEL)
_define_float_function("sqrt", sqrt, 0)
_define_float_function("deg", _degrees, 0)
_define_float_function("rad", _radians, 0)
_define_rounding("floor", floor)
_define_rounding("ceil", ceil)
_define_extreme("min", True)
_define_extreme("max", False)


@builtin("math.abs", want_number)
def absolute(vm: State, args: Value, count: int) -> int:
    if args.tag == INTEGER:
        return give_integer(args, -args.integer if args.integer < 0 else args.integer)
    return give_float(args, fabs(args.number))


@builtin("math.atan", want_number, want_optional_number)
def arc_tangent(vm: State, args: Value, count: int) -> int:
    pay(vm, LIBRARY_FUEL)
    return give_float(args, _atan2(as_float(args), 1.0 if (args + 1).tag == NIL else as_float(args + 1)))


@builtin("math.log", want_number, want_optional_number)
def logarithm(vm: State, args: Value, count: int) -> int:
    pay(vm, LIBRARY_FUEL)
    x = as_float(args)
    if (args + 1).tag == NIL:
        return give_float(args, _log(x))
    base = as_float(args + 1)
    return give_float(args, _log2(x) if base == 2.0 else _log10(x) if base == 10.0 else _log(x) / _log(base))


@builtin("math.fmod", want_number, want_number)
def truncated_modulo(vm: State, args: Value, count: int) -> int:
    if args.tag == FLOAT or (args + 1).tag == FLOAT:
        pay(vm, fmod_fuel(as_float(args), as_float(args + 1)))
        return give_float(args, fmod(as_float(args), as_float(args + 1)))
    divisor = (args + 1).integer
    if divisor == 0:
        return bad_argument(vm, 1, "zero")
    return give_integer(args, 0 if divisor == -1 else remainder(args.integer, divisor))


@builtin("math.modf", want_number)
def split_fraction(vm: State, args: Value, count: int) -> int:
    if args.tag == INTEGER:
        give_value(args, args)
        set_float(args, 0.0)
        return 2
    whole = ceil(args.number) if args.number < 0.0 else floor(args.number)
    _give_whole(args, whole)
    set_float(args, 0.0 if args.number == whole else args.number - whole)
    return 2


@builtin("math.tointeger", at_least=1)
def tointeger(vm: State, args: Value, count: int) -> int:
    if is_string(args):
        parse_number(vm, args.string, args)
    if args.tag == FLOAT and is_integral(args.number):
        return give_integer(args, int(args.number))
    return give_value(args, args) if args.tag == INTEGER else give_nil(args)


@builtin("math.type", at_least=1)
def number_type(vm: State, args: Value, count: int) -> int:
    if args.tag == INTEGER:
        return give_literal(vm, args, "integer")
    return give_literal(vm, args, "float") if args.tag == FLOAT else give_nil(args)


@builtin("math.ult", want_integer, want_integer)
def unsigned_less(vm: State, args: Value, count: int) -> int:
    return give_boolean(args, below(args.integer, (args + 1).integer))
