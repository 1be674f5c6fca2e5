"""Machine operations that Python has no spelling for, and the parts of the C library that kernels use."""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from emberkit.structs import Bytes, Struct
from emberkit.toolkit.functions import external, inline, intrinsic
from emberkit.toolkit.guards import guard
from emberkit.toolkit.pointers import I64, POINTER, ClassType, PointerType, distance, overload

S = TypeVar("S", bound=Struct)

_I1, _I32, _I128 = ir.IntType(1), ir.IntType(32), ir.IntType(128)
_STANDARD_ERROR = 2


def emit_call(builder: Any, symbol: str, returns: Any, *arguments: Any, fixed: int | None = None) -> Any:
    """Emits a call of a symbol, and declares it. `fixed` counts the named parameters of a variadic C function."""
    shape = ir.FunctionType(returns, [each.type for each in arguments[:fixed]], var_arg=fixed is not None)
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), arguments)


# Pointers


def shifted(pointer: S, byte_count: int) -> S:
    """Moves a pointer by bytes, where `+` moves it by whole structs."""


def span(start: S, end: S) -> int:
    """Counts the structs from `start` up to `end`."""


def pointer_to(layout: type[S], address: int) -> S:
    """Turns an address outside the arena into a pointer."""


def local(layout: type[S], count: int) -> S:
    """Makes room for a constant number of structs on the C stack. Unless it escapes, it stays in registers."""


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
    """Counts the bytes from `start` up to `end`. From an arena's header, that is the offset."""


# Calls by address


def call_address(address: int, *arguments: Struct | int) -> int:
    """Calls the machine code at `address` in C's convention, and returns its integer result."""


def call_native(address: int, *arguments: Struct | int) -> None:
    """Calls machine code that returns three words in registers. The last argument is where they are stored."""


def _call_at(builder: Any, returns: Any, address: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(returns, [each.type for each in arguments])
    return builder.call(builder.inttoptr(address, shape.as_pointer()), arguments)


def _emit_native_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    *passed, results = arguments
    triple = ir.LiteralStructType([I64] * 3)
    builder.store(_call_at(builder, triple, *passed), builder.bitcast(results, triple.as_pointer()))
    return context.get_dummy_value()


overload(call_address, lambda *_: types.int64, types.Integer, variadic=True)(
    lambda context, builder, signature, arguments: _call_at(builder, I64, *arguments)
)
overload(call_native, lambda *_: types.none, types.Integer, variadic=True)(_emit_native_call)


# Branch hints


@intrinsic(lambda builder, condition: emit_call(builder, "llvm.expect.i1", _I1, condition, _I1(1)))
def likely(condition: bool) -> bool:
    """Returns the condition, and has LLVM lay the code out for its being true."""


@intrinsic(lambda builder, condition: emit_call(builder, "llvm.expect.i1", _I1, condition, _I1(0)))
def unlikely(condition: bool) -> bool: ...


# Integers


@intrinsic(lambda builder, x, y: builder.icmp_unsigned("<", x, y))
def below(x: int, y: int) -> bool:
    """Tests `x < y` without signs, so `below(index, size)` also refuses a negative index."""


@intrinsic(ir.IRBuilder.lshr)
def shift_right(x: int, count: int) -> int:
    """Shifts in zeros. The count is 0 to 63."""


@intrinsic(ir.IRBuilder.sdiv)
def quotient(x: int, y: int) -> int:
    """Divides, rounding towards zero. The divisor is neither 0 nor -1."""


@intrinsic(ir.IRBuilder.srem)
def remainder(x: int, y: int) -> int:
    """Returns what `quotient` leaves, with the sign of `x`. The divisor is neither 0 nor -1."""


@intrinsic(ir.IRBuilder.udiv)
def unsigned_quotient(x: int, y: int) -> int: ...


@intrinsic(ir.IRBuilder.urem)
def unsigned_remainder(x: int, y: int) -> int: ...


def _emit_high_product(builder: Any, x: Any, y: Any) -> Any:
    return builder.trunc(builder.lshr(builder.mul(builder.zext(x, _I128), builder.zext(y, _I128)), _I128(64)), I64)


@intrinsic(_emit_high_product)
def high_product(x: int, y: int) -> int:
    """Returns the upper half of the unsigned 128-bit product."""


@intrinsic(lambda builder, x: builder.ctlz(x, _I1(0)))
def leading_zeros(x: int) -> int: ...


# Floats


@intrinsic(lambda builder, x: builder.bitcast(x, I64))
def bits_of(x: float) -> int: ...


@intrinsic(lambda builder, x: builder.bitcast(x, ir.DoubleType()))
def float_from_bits(x: int) -> float: ...


@intrinsic(lambda builder, x: builder.zext(builder.bitcast(builder.fptrunc(x, ir.FloatType()), _I32), I64))
def single_bits_of(x: float) -> int:
    """Returns the bits of the nearest 32-bit float."""


@intrinsic(lambda builder, x: builder.fpext(builder.bitcast(builder.trunc(x, _I32), ir.FloatType()), ir.DoubleType()))
def float_from_single(bits: int) -> float:
    """Reads the low half of `bits` as a 32-bit float."""


def float_function(name: str) -> Callable[[float], float]:
    """Declares a function of one float from the C library."""

    @external(name)
    def function(x: float) -> float: ...

    return function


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
    return builder.sext(emit_call(builder, "memcmp", _I32, left, right, count), I64)


def _emit_search(builder: Any, text: Any, byte: Any, count: Any) -> Any:
    _guard_ranges(builder, count, text)
    return emit_call(builder, "memchr", POINTER, text, builder.trunc(byte, _I32), count)


def _emit_printing(builder: Any, target: Any, size: Any, *arguments: Any) -> Any:
    _guard_ranges(builder, size, target)
    return builder.sext(emit_call(builder, "snprintf", _I32, target, size, *arguments, fixed=3), I64)


@intrinsic(_emit_move)
def move_bytes(target: Struct, source: Struct, count: int) -> None:
    """Copies `count` bytes. The two ranges may overlap."""


@intrinsic(_emit_fill)
def fill_bytes(target: Struct, byte: int, count: int) -> None: ...


@intrinsic(_emit_comparison)
def compare_bytes(left: Bytes, right: Bytes, count: int) -> int:
    """Returns a number that is negative, zero or positive, as C's `memcmp` does."""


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
    """Returns the index of the first `byte` among `count`, or -1."""
    index = span(text, _search_byte(text, byte, count))
    return index if below(index, count) else -1


@intrinsic(_emit_printing)
def print_float(target: Bytes, size: int, form: Bytes, number: float) -> int:
    """Formats one number with C's `snprintf`. It writes the decimal point of the process's locale."""


@intrinsic(lambda builder, text: emit_call(builder, "strtod", ir.DoubleType(), text, POINTER(None)))
def read_float(text: Bytes) -> float:
    """Parses a number with C's `strtod`. It expects the decimal point of the process's locale."""


# The checked build


@intrinsic(lambda builder, *values: emit_call(builder, "dprintf", _I32, _I32(_STANDARD_ERROR), *values, fixed=2))
def _report(form: str, name: str, size: int, offset: int, start: int, end: int) -> None: ...


@external("abort")
def _abort() -> None: ...


@inline
def abort_at_stray_access(name: str, size: int, offset: int, start: int, end: int) -> None:
    """Ends the process, saying which kernel touched what."""
    form = literal("emberjit: the kernel %s touched %ld bytes at offset %ld, outside %ld to %ld\n")
    _report(form, name, size, offset, start, end)
    _abort()
