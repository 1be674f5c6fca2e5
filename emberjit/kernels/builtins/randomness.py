"""`math.random`: the xoshiro256** generator of Blackman and Vigna, seeded and ranged as in PUC Lua 5.4."""

from typing import Final

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import FLOAT
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_float,
    give_integer,
    integer_or,
    want_integer,
    want_number,
    want_optional_integer,
)
from emberjit.kernels.faults import bad_argument, fault
from emberjit.kernels.heap.tagged import pay, set_integer
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, bits_of, leading_zeros, shift_right

_WARM_UP: Final = 16
_FRACTION_BITS: Final = 53
_UNIT: Final = 2.0**-_FRACTION_BITS


@inline
def _rotate(bits: int, count: int) -> int:
    return bits << count | shift_right(bits, 64 - count)


@inline
def _next_bits(vm: State) -> int:
    """Advances the generator, and returns 64 random bits."""
    state = vm.random
    first = state[0]
    second = state[1]
    third = state[2] ^ state[0]
    fourth = state[3] ^ state[1]
    state[0] = first ^ fourth
    state[1] = second ^ third
    state[2] = third ^ second << 17
    state[3] = _rotate(fourth, 45)
    return _rotate(second * 5, 7) * 9


@kernel
def seed_random(vm: State, first: int, second: int) -> int:
    """Seeds the generator, and discards its first outputs, which resemble the seed."""
    vm.random[0] = first
    vm.random[1] = 0xFF
    vm.random[2] = second
    vm.random[3] = 0
    vm.is_unseeded = False
    for _ in range(_WARM_UP):
        _next_bits(vm)
    return 0


@builtin("math.random")
def random(vm: State, args: Value, count: int) -> int:
    if vm.is_unseeded:
        seed_random(vm, vm.seed, vm.stream)
    if count == 0:
        return give_float(args, float(shift_right(_next_bits(vm), 64 - _FRACTION_BITS)) * _UNIT)
    if count > 2:
        return fault(vm, "wrong number of arguments")
    if not (want_integer(vm, args, 0) and want_integer(vm, args, count - 1)):
        return vm.failure
    low = args.integer if count == 2 else 1
    high = (args + (count - 1)).integer
    if count == 1 and high == 0:
        return give_integer(args, _next_bits(vm))
    if low > high:
        return bad_argument(vm, 0, "interval is empty")
    # Draws within the next power of two, and rejects what is too large, so that no value is favoured.
    mask = 0 if low == high else shift_right(-1, leading_zeros(high - low))
    drawn = _next_bits(vm) & mask
    while below(high - low, drawn):
        drawn = _next_bits(vm) & mask
    return give_integer(args, low + drawn)


@builtin("math.randomseed")
def randomseed(vm: State, args: Value, count: int) -> int:
    if count > 0 and not (want_number(vm, args, 0) and want_optional_integer(vm, args, 1)):
        return vm.failure
    first = args.integer if count > 0 else vm.seed
    second = integer_or(args + 1, 0 if count > 0 else vm.stream)
    if args.tag == FLOAT:
        first = int(args.number) if is_integral(args.number) else bits_of(args.number)
    pay(vm, _WARM_UP)
    seed_random(vm, first, second)
    set_integer(args - 1, first)
    set_integer(args, second)
    return 2
