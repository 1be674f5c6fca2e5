"""The constant pool and the program's text. Each distinct constant, and each distinct text, is stored once."""

from typing import cast

from emberc.bytecode.packed import PackedConstant
from emberc.bytecode.parts import ConstantKind
from emberc.codegen.state import CodeGenerator
from emberc.syntax.kernels.symbols import facts_of, spelling_of
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import move_bytes
from emberkit.workspace.kernels.containers import copy_in_slices, extend, intern_text, take_zeroed

_INTEGER, _FLOAT, _STRING, _KEYS = map(int, ConstantKind)


@kernel
def place_text(space: CodeGenerator, symbol: int) -> int:
    """Returns where a symbol starts in the program's text, adding it if it is not there."""
    facts = facts_of(space, symbol)
    text = spelling_of(space, symbol)
    if facts.text_end == 0:
        copy_in_slices(space, extend(space, space.text, 1, text.size), text.start, text.size)
        facts.text_end = space.text.count
    return facts.text_end - text.size


@kernel
def pool_index(space: CodeGenerator, kind: int, payload: int, size: int) -> int:
    """Returns a constant's index, adding it if it is new."""
    constant = cast(PackedConstant, take_zeroed(space, PackedConstant.SIZE))
    constant.kind = kind
    constant.size = size
    constant.payload = payload
    index = intern_text(space, space.pool, cast(Bytes, constant), PackedConstant.SIZE)
    if index == space.constants.count:
        move_bytes(extend(space, space.constants, PackedConstant.SIZE, 1), constant, PackedConstant.SIZE)
    return index


@inline
def number_index(space: CodeGenerator, is_float: bool, bits: int) -> int:
    """Returns a number's index in the constant pool, and adds it if it is new."""
    return pool_index(space, _FLOAT if is_float else _INTEGER, bits, 0)


@kernel
def string_index(space: CodeGenerator, symbol: int) -> int:
    """Returns a string's index in the constant pool, and adds it if it is new."""
    facts = facts_of(space, symbol)
    if facts.constant == 0:
        facts.constant = 1 + pool_index(space, _STRING, place_text(space, symbol), spelling_of(space, symbol).size)
    return facts.constant - 1


@inline
def keys_index(space: CodeGenerator, symbol: int) -> int:
    """Returns the index of the key list whose bytes are those of a symbol."""
    return pool_index(space, _KEYS, place_text(space, symbol), spelling_of(space, symbol).size)
