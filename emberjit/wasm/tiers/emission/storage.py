"""Writes the operations on an instance's memories, tables and globals."""

from collections.abc import Sequence
from typing import Final

from emberc.ir.graph import Op
from emberc.wasm.operations import ACCESSES
from emberc.wasm.types import PAGE
from emberjit.abi.prices import WASM_BULK_SHIFT
from emberjit.abi.wasm import numerics
from emberjit.abi.wasm.layout import OUTSIDE_TABLE, Extent
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.tiers.emission.bounds import check_end
from emberjit.wasm.tiers.emission.frame import FLOATS, Frame
from emberkit.structs import WORD

# Regions of memory that LLVM may assume do not overlap. Memories share one, since two imports may be the same.
_LINEAR: Final = ("linear",)
_GLOBALS: Final = ("globals",)
_ELEMENTS: Final = ("elements",)


def _wide(frame: Frame, number: str) -> str:
    """Extends an i32 to 64 bits without a sign, so that sums of addresses cannot wrap."""
    return numerics.to_word(frame.unit.put, "i32", number)


def _memory(frame: Frame, index: int) -> str:
    """Returns the address of a memory's `Extent`."""
    return frame.unit.listed("memories", index) if index else frame.extent


def _place(frame: Frame, memory: int, start: str, is_float: bool = False) -> str:
    """Returns a pointer to `start` in a memory."""
    unit = frame.unit
    bases = frame.bases if memory == 0 else unit.bases_of(_memory(frame, memory))
    return unit.at(bases[is_float], start)


def emit_access(frame: Frame, op: Op, operands: list[str]) -> Sequence[str]:
    """Writes a load or a store. One in the first memory has been tested already."""
    unit = frame.unit
    access = ACCESSES[op.name]
    offset, memory = op.detail if isinstance(op.detail, tuple) else (op.detail, 0)
    address = _wide(frame, operands[0])
    if memory:
        check_end(frame, _memory(frame, memory), address, offset + access.size)
    start = _place(frame, memory, address, access.kind in FLOATS)
    own = LLVM_TYPES[access.kind]
    is_narrow = 8 * access.size < int(access.kind[1:])
    stored = f"i{8 * access.size}" if is_narrow else own
    where = f"ptr {unit.at(start, offset)}, align 1, {unit.access(_LINEAR)}"
    if access.is_store:
        value = unit.put(f"trunc {own} {operands[1]} to {stored}") if is_narrow else operands[1]
        unit.do(f"store {stored} {value}, {where}")
        return ()
    value = unit.put(f"load {stored}, {where}")
    return [unit.put(f"{'s' if access.is_signed else 'z'}ext {stored} {value} to {own}") if is_narrow else value]


def _element(frame: Frame, table: int, index: str, trap: int) -> str:
    """Returns a pointer to a table's element, after a trap if there is none."""
    unit = frame.unit
    index = _wide(frame, index)
    extent = unit.listed("tables", table)
    frame.trap_if(unit.compare("uge", index, unit.get(extent, Extent, "size")), trap)
    return unit.at(unit.pointer(extent, Extent, "base"), unit.integer("mul", index, WORD))


def load_element(frame: Frame, table: int, index: str, trap: int) -> str:
    """Loads a table's element, after a trap if there is none."""
    return frame.unit.load(_element(frame, table, index, trap), "q", _ELEMENTS)


def emit_state_access(frame: Frame, op: Op, operands: list[str]) -> Sequence[str]:
    """Writes an operation on the instance's globals, tables, functions or memories as a whole."""
    unit = frame.unit
    takes, gives = op.origin.signature
    word = None
    match op.name:
        case "global.get":
            word = unit.load(unit.listed("globals", op.detail), "q", (*_GLOBALS, gives[0]))
        case "global.set":
            value = numerics.to_word(unit.put, takes[0], operands[0])
            unit.store(unit.listed("globals", op.detail), "q", value, (*_GLOBALS, takes[0]))
        case "ref.func":
            word = unit.put(f"ptrtoint ptr {frame.record_of(op.detail)} to i64")
        case "table.get":
            word = load_element(frame, op.detail, operands[0], OUTSIDE_TABLE)
        case "table.set":
            unit.store(_element(frame, op.detail, operands[0], OUTSIDE_TABLE), "q", operands[1], _ELEMENTS)
        case "table.size":
            word = unit.get(unit.listed("tables", op.detail), Extent, "size")
        case "memory.size":
            word = unit.integer("udiv", unit.get(_memory(frame, op.detail), Extent, "size"), PAGE)
        case _:
            _emit_bulk(frame, op, *operands)
    return () if word is None else [numerics.from_word(unit.put, gives[0], word)]


def _emit_bulk(frame: Frame, op: Op, target: str, source: str, count: str) -> None:
    """Writes `memory.copy`, or `memory.fill`, whose `source` is the byte."""
    unit = frame.unit
    is_copy = op.name == "memory.copy"
    count = _wide(frame, count)
    places = []
    for memory, start in zip(op.detail if is_copy else (op.detail,), (target, source), strict=False):
        check_end(frame, _memory(frame, memory), wide := _wide(frame, start), count)
        places.append(_place(frame, memory, wide))
    frame.pay(unit.integer("lshr", count, WASM_BULK_SHIFT))
    frame.refuel()
    if is_copy:
        what = f"memmove.p0.p0.i64(ptr {places[0]}, ptr {places[1]}"
    else:
        what = f"memset.p0.i64(ptr {places[0]}, i8 {unit.put(f'trunc i32 {source} to i8')}"
    unit.do(f"call void @llvm.{what}, i64 {count}, i1 false), {unit.access(_LINEAR)}")
