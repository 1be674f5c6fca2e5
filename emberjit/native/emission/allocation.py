"""Emits the making of cells, closures and tables. A full heap is left for the interpreter to collect."""

from emberc.ir.graph import Op
from emberjit.abi import codes
from emberjit.abi.layout import Cell, Closure, Entry, Site, Table, Upvalue, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.native.effects import ENTRY, FIELD, nothing
from emberjit.native.emission.calls import function_address, place
from emberjit.native.emission.emitter import Emitter, emits
from emberjit.native.emission.fields import entry_region, name_bit, own_site
from emberjit.native.emission.ssa import IN_ARRAY, IN_CELL, SsaValue, ssa_value
from emberjit.native.emission.variables import upvalue_cell
from emberjit.native.types import CELL, CLOSURE, LIST, TABLE
from emberkit.llvm_writer import offset_of


def _allocate(emitter: Emitter, size: int) -> str:
    """Moves the heap's free pointer, and returns the new object's offset."""
    start = emitter.state("free")
    end = emitter.integer("add", start, size)
    emitter.require(emitter.compare("sle", end, emitter.state("heap_limit")), "heap", is_routine=True)
    emitter.set_state(free=end)
    return start


@emits("new_cell")
def _new_cell(emitter: Emitter, op: Op) -> SsaValue:
    cell = emitter.heap(offset := _allocate(emitter, Cell.SIZE))
    emitter.set(cell, Cell, header=codes.CELL)
    emitter.store_value(emitter.at(cell, offset_of(Cell, "value")), IN_CELL, emitter.first(op))
    return ssa_value(CELL, offset)


@emits("closure")
def _closure(emitter: Emitter, op: Op) -> SsaValue:
    enclosing, *slots = emitter.operands(op)
    captures = emitter.job.program.functions[op.detail].captures
    local_cells = iter([emitter.expect(slot, CELL).payload for slot in slots])
    cells = [next(local_cells) if each.is_local else upvalue_cell(emitter, enclosing, each.index) for each in captures]
    closure = emitter.heap(offset := _allocate(emitter, Closure.SIZE + len(cells) * Upvalue.SIZE))
    header = codes.CLOSURE | len(cells) << 8 * offset_of(Closure, "count")  # One store sets the kind and the count.
    block = emitter.get(emitter.heap(enclosing.payload), Closure, "block")
    emitter.set(closure, Closure, header=header, function=function_address(emitter, op.detail), block=block)
    for index, cell in enumerate(cells):
        emitter.set(emitter.at(closure, offset_of(Closure, "upvalues") + index * Upvalue.SIZE), Upvalue, cell=cell)
    emitter.charge(OBJECT_FUEL + len(cells))
    return ssa_value(CLOSURE, offset)


def _new_table(emitter: Emitter, length: int, used: int, names: str | int) -> tuple[SsaValue, str]:
    """Allocates a table, and returns it with the address of its first element or entry."""
    table = emitter.heap(offset := _allocate(emitter, Table.SIZE + length * Value.SIZE + used * Entry.SIZE))
    entries = emitter.integer("add", offset, Table.SIZE)
    array = emitter.integer("add", entries, used * Entry.SIZE)
    emitter.set(table, Table, header=codes.TABLE, metatable=0, array=array, entries=entries, names=names)
    emitter.set(
        table, Table, length=length, array_capacity=length, used=used, named=used, entry_capacity=used, border=length
    )
    emitter.charge(OBJECT_FUEL + length + used)
    return ssa_value(TABLE, offset), emitter.heap(entries)


@emits("new_list", variants=("inline",))
def _new_list(emitter: Emitter, op: Op) -> SsaValue:
    values = emitter.operands(op)
    table, array = _new_table(emitter, len(values), 0, 0)
    for index, value in enumerate(values):
        emitter.store_value(emitter.at(array, index * Value.SIZE), IN_ARRAY, value)
    return table


@emits("new_record", variants=("inline",))
def _new_record(emitter: Emitter, op: Op) -> SsaValue:
    values = emitter.operands(op)
    sites = [emitter.site_of(name) for name in op.detail]
    names = "0"
    for site in sites:
        names = emitter.integer("or", names, name_bit(emitter, site))
    table, entries = _new_table(emitter, 0, len(values), names)
    for index, (value, site, name) in enumerate(zip(values, sites, op.detail, strict=True)):
        entry = emitter.at(entries, index * Entry.SIZE)
        emitter.set(entry, Entry, key_tag=codes.STRING, key=emitter.get(site, Site, "name", is_fixed=True))
        emitter.store_value(entry, entry_region(name), value)
        emitter.known[ENTRY, table.payload, name] = SsaValue(0, "", entry)
        emitter.known[FIELD, table.payload, name] = value
    return table


@emits("new_list", "new_record")
def _new_table_by_call(emitter: Emitter, op: Op) -> SsaValue:
    values = emitter.operands(op)
    arguments = f"ptr {emitter.slot(emitter.origin.top)}", f"i64 {place(emitter, emitter.origin.top, values)}"
    emitter.set_state(fuel=emitter.settle_fuel())
    if op.name == "new_list":
        table = emitter.kernel("native_list", "ptr", *arguments)
    else:
        table = emitter.kernel("make_record", "ptr", *arguments, f"ptr {own_site(emitter)}")
    emitter.require(emitter.compare("ne", table, "%vm", "ptr"), "heap", is_routine=True)
    emitter.fuel = emitter.state("fuel")
    emitter.test_fuel()
    if values and values[-1].types == LIST:
        emitter.had_effect(nothing)  # The list's slots will be used again, so there is no going back to it.
    return ssa_value(TABLE, emitter.offset(table))
