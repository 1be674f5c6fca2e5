"""Defines the machine operations that only WebAssembly needs."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final

from llvmlite import ir
from numba.core import cgutils

from emberjit.abi.wasm.layout import Fiber, Slots, WasmFunction
from emberkit.toolkit.functions import intrinsic
from emberkit.toolkit.pointers import I64, POINTER

_VOID: Final = ir.VoidType()


def _call(builder: Any, symbol: str, returns: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(returns, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), arguments)


def _call_at(builder: Any, address: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(I64, [each.type for each in arguments])
    return builder.call(builder.inttoptr(address, shape.as_pointer()), arguments)


@intrinsic(_call_at)
def call_entry(entry: int, fiber: Fiber, function: WasmFunction, values: Slots, fuel: int, depth: int) -> int: ...


@intrinsic(_call_at)
def call_loop(
    entry: int, fiber: Fiber, function: WasmFunction, values: Slots, fuel: int, depth: int, slots: Slots
) -> int:
    """Native code takes over an interpreted call, at the head of a loop."""


@intrinsic(_call_at)
def call_jump(address: int, place: Slots, result: int) -> int:
    """Calls `_setjmp` or `_longjmp`. Only the low half of the result counts."""


@intrinsic(lambda builder: builder.assume(ir.IntType(1)(0)))
def never_returns() -> None:
    """Tells LLVM that this point is never reached."""


@intrinsic(lambda builder, count: builder.bitcast(builder.alloca(I64, count), POINTER))
def slots_on_stack(count: int) -> Slots:
    """Makes room on the stack for a number of slots that is known only at run time."""


@intrinsic(lambda builder: builder.ptrtoint(_call(builder, "llvm.stacksave.p0", POINTER), I64))
def stack_pointer() -> int: ...


@intrinsic(lambda builder, top: _call(builder, "llvm.stackrestore.p0", _VOID, top))
def move_stack_below(fiber: Fiber) -> None:
    """Sets the stack pointer to the fiber's record, below which its stack lies."""


@intrinsic(lambda builder, pointer: builder.ptrtoint(pointer, I64))
def address_of(pointer: Slots) -> int: ...


def _emit_word_store(builder: Any, slots: Any, index: Any, word: Any) -> None:
    builder.store_atomic(word, builder.gep(builder.bitcast(slots, I64.as_pointer()), [index]), "unordered", 8)


@intrinsic(_emit_word_store)
def store_one_word(slots: Slots, index: int, word: int) -> None:
    """Stores a word so that LLVM cannot turn a loop of them into a C call, which costs more than a few do."""
