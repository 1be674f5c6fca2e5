"""Machine operations that Python has no spelling for, and the parts of the C library that kernels use."""
# mypy: disable-error-code="empty-body"

from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from emberjit.abi.layout import Frame, State, Value
from emberkit.structs import Bytes, Struct
from emberkit.toolkit.functions import external, inline, intrinsic
from emberkit.toolkit.guards import guard
from emberkit.toolkit.pointers import I64, POINTER, ClassType, PointerType, distance, overload

S = TypeVar("S", bound=Struct)

_I1, _I32, _I128 = ir.IntType(1), ir.IntType(32), ir.IntType(128)


def _call(builder: Any, symbol: str, returns: Any, *arguments: Any, fixed: int | None = None) -> Any:
    shape = ir.FunctionType(returns, [each.type for each in arguments[:fixed]], var_arg=fixed is not None)
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), arguments)


# Pointers


def shifted(pointer: S, byte_count: int) -> S:
    """The pointer moved by bytes, where `+` moves it by whole structs."""


def span(start: S, end: S) -> int:
    """How many structs lie from `start` up to `end`."""


def pointer_to(layout: type[S], address: int) -> S:
    """A pointer to memory outside the VM's array."""


def local(layout: type[S], count: int) -> S:
    """Room for a constant number of structs on the C stack. Unless it escapes, it stays in registers."""


def _emit_span(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.sdiv(distance(builder, *arguments), I64(signature.args[0].layout.SIZE), flags=["exact"])


def _emit_local(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    owner, count = signature.args
    words = ir.ArrayType(I64, -(-owner.layout.SIZE * count.literal_value // 8))
    with builder.goto_entry_block():
        return builder.bitcast(builder.alloca(words), POINTER)


overload(shifted, lambda pointer, _: pointer, PointerType, types.Integer)(
    lambda context, builder, signature, arguments: builder.gep(arguments[0], [arguments[1]], inbounds=True)
)
overload(pointer_to, lambda owner, _: PointerType(owner.layout), ClassType, types.Integer)(
    lambda context, builder, signature, arguments: builder.inttoptr(arguments[1], POINTER)
)
overload(span, lambda *_: types.int64, PointerType, PointerType)(_emit_span)
overload(local, lambda owner, _: PointerType(owner.layout), ClassType, types.IntegerLiteral)(_emit_local)


@intrinsic(distance)
def byte_span(start: Struct, end: Struct) -> int:
    """How many bytes lie from `start` up to `end`. From the `State`, that is the offset."""


def _emit_builtin_call(builder: Any, address: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(I64, [each.type for each in arguments])
    return builder.call(builder.inttoptr(address, shape.as_pointer()), arguments)


@intrinsic(_emit_builtin_call)
def call_address(address: int, vm: State, args: Value, count: int) -> int:
    """Calls the built-in whose code is at `address`."""


def _emit_native_call(builder: Any, address: Any, *arguments: Any) -> None:
    *passed, outcome = arguments
    triple = ir.LiteralStructType([I64] * 3)
    shape = ir.FunctionType(triple, [each.type for each in passed])
    builder.store(
        builder.call(builder.inttoptr(address, shape.as_pointer()), passed),
        builder.bitcast(outcome, triple.as_pointer()),
    )


@intrinsic(_emit_native_call)
def call_native(address: int, vm: State, base: Value, frame: Frame, fuel: int, outcome: Struct) -> None:
    """Calls native code, which returns the three words of an `Outcome` in registers."""


# Branch hints


@intrinsic(lambda builder, condition: _call(builder, "llvm.expect.i1", _I1, condition, _I1(1)))
def likely(condition: bool) -> bool: ...


@intrinsic(lambda builder, condition: _call(builder, "llvm.expect.i1", _I1, condition, _I1(0)))
def unlikely(condition: bool) -> bool: ...


# Integers


@intrinsic(lambda builder, x, y: builder.icmp_unsigned("<", x, y))
def below(x: int, y: int) -> bool:
    """`x < y` without signs, so `below(index, size)` also refuses a negative index."""


@intrinsic(ir.IRBuilder.lshr)
def shift_right(x: int, count: int) -> int:
    """Shifts in zeros. The count is 0 to 63."""


@intrinsic(ir.IRBuilder.sdiv)
def quotient(x: int, y: int) -> int:
    """Rounds towards zero. The divisor is neither 0 nor -1."""


@intrinsic(ir.IRBuilder.srem)
def remainder(x: int, y: int) -> int:
    """Takes the sign of `x`. The divisor is neither 0 nor -1."""


@intrinsic(ir.IRBuilder.udiv)
def unsigned_quotient(x: int, y: int) -> int: ...


@intrinsic(ir.IRBuilder.urem)
def unsigned_remainder(x: int, y: int) -> int: ...


def _emit_high_product(builder: Any, x: Any, y: Any) -> Any:
    return builder.trunc(builder.lshr(builder.mul(builder.zext(x, _I128), builder.zext(y, _I128)), _I128(64)), I64)


@intrinsic(_emit_high_product)
def high_product(x: int, y: int) -> int:
    """The upper half of the unsigned 128-bit product."""


@intrinsic(lambda builder, x: builder.ctlz(x, _I1(0)))
def leading_zeros(x: int) -> int: ...


# Floats


@intrinsic(lambda builder, x: builder.bitcast(x, I64))
def bits_of(x: float) -> int: ...


@intrinsic(lambda builder, x: builder.bitcast(x, ir.DoubleType()))
def float_from_bits(x: int) -> float: ...


@intrinsic(lambda builder, x: builder.zext(builder.bitcast(builder.fptrunc(x, ir.FloatType()), _I32), I64))
def single_bits_of(x: float) -> int:
    """The bits of the nearest 32-bit float."""


@intrinsic(lambda builder, x: builder.fpext(builder.bitcast(builder.trunc(x, _I32), ir.FloatType()), ir.DoubleType()))
def float_from_single(bits: int) -> float: ...


@external("llvm.floor.f64")
def floor(x: float) -> float: ...


@external("llvm.ceil.f64")
def ceil(x: float) -> float: ...


@external("llvm.sqrt.f64")
def sqrt(x: float) -> float: ...


@external("llvm.fabs.f64")
def fabs(x: float) -> float: ...


@external("fmod")
def fmod(x: float, y: float) -> float: ...


@external("pow")
def power(x: float, y: float) -> float: ...


# Bytes


def _guard_ranges(builder: Any, count: Any, *starts: Any) -> None:
    for start in starts:
        guard(builder, Bytes, start, start, count)


def _emit_move(builder: Any, target: Any, source: Any, count: Any) -> None:
    _guard_ranges(builder, count, target, source)
    cgutils.raw_memmove(builder, target, source, count, 1)


def _emit_fill(builder: Any, target: Any, byte: Any, count: Any) -> None:
    _guard_ranges(builder, count, target)
    cgutils.memset(builder, target, count, builder.trunc(byte, ir.IntType(8)))


def _emit_comparison(builder: Any, left: Any, right: Any, count: Any) -> Any:
    _guard_ranges(builder, count, left, right)
    return builder.sext(_call(builder, "memcmp", _I32, left, right, count), I64)


def _emit_search(builder: Any, text: Any, byte: Any, count: Any) -> Any:
    _guard_ranges(builder, count, text)
    return _call(builder, "memchr", POINTER, text, builder.trunc(byte, _I32), count)


def _emit_printing(builder: Any, target: Any, size: Any, *arguments: Any) -> Any:
    _guard_ranges(builder, size, target)
    return builder.sext(_call(builder, "snprintf", _I32, target, size, *arguments, fixed=3), I64)


@intrinsic(_emit_move)
def move_bytes(target: Struct, source: Struct, count: int) -> None:
    """The two ranges may overlap."""


@intrinsic(_emit_fill)
def fill_bytes(target: Struct, byte: int, count: int) -> None: ...


@intrinsic(_emit_comparison)
def compare_bytes(left: Bytes, right: Bytes, count: int) -> int: ...


@intrinsic(lambda builder, text: text)
def literal(text: str) -> str:
    """Turns a string literal into an address at once, so that a variable can hold one of several."""


@intrinsic(lambda builder, text: text)
def literal_bytes(text: str) -> Bytes: ...


@external("strlen")
def literal_length(text: str) -> int: ...


@intrinsic(_emit_search)
def _search_byte(text: Bytes, byte: int, count: int) -> Bytes: ...


@inline
def find_byte(text: Bytes, byte: int, count: int) -> int:
    """The index of the first `byte` among `count`, or -1."""
    index = span(text, _search_byte(text, byte, count))
    return index if below(index, count) else -1


@intrinsic(_emit_printing)
def print_float(target: Bytes, size: int, form: Bytes, number: float) -> int:
    """C's `snprintf` of one number. It writes the decimal point of the process's locale."""


@intrinsic(lambda builder, text: _call(builder, "strtod", ir.DoubleType(), text, POINTER(None)))
def read_float(text: Bytes) -> float:
    """C's `strtod`. It expects the decimal point of the process's locale."""
