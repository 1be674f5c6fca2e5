"""Defines the machine operations that only WebAssembly needs."""
# mypy: disable-error-code="empty-body"

from typing import Any

from llvmlite import ir

from emberjit.abi.wasm.layout import Slots
from emberkit.structs import Struct
from emberkit.toolkit.functions import intrinsic
from emberkit.toolkit.intrinsics import emit_call
from emberkit.toolkit.pointers import I64, POINTER


@intrinsic(lambda builder, count: builder.bitcast(builder.alloca(I64, count), POINTER))
def slots_on_stack(count: int) -> Slots:
    """Makes room on the stack for a number of slots that is known only at run time."""


@intrinsic(lambda builder: builder.ptrtoint(emit_call(builder, "llvm.stacksave.p0", POINTER), I64))
def stack_pointer() -> int: ...


@intrinsic(lambda builder, pointer: builder.ptrtoint(pointer, I64))
def address_of(pointer: Struct) -> int: ...


@intrinsic(lambda builder: emit_call(builder, "llvm.eh.unwind.init", ir.VoidType()))
def save_all_registers() -> None:
    """Has the function put on its stack every register in which a caller may keep a value."""


def _emit_word_store(builder: Any, slots: Any, index: Any, word: Any) -> None:
    builder.store_atomic(word, builder.gep(builder.bitcast(slots, I64.as_pointer()), [index]), "unordered", 8)


@intrinsic(_emit_word_store)
def store_one_word(slots: Slots, index: int, word: int) -> None:
    """Stores a word so that LLVM cannot turn a loop of them into a C call, which costs more than a few do."""
