"""Making cells, closures and tables. A full heap is left for the interpreter to collect."""

from emberc.ir.graph import Op
from emberjit.abi import codes
from emberjit.abi.layout import Cell, Closure, Entry, Site, State, Table, Upvalue, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.native.emission.calls import function_address, place
from emberjit.native.emission.emitter import ENTRY, FIELD, Emitter, emits
from emberjit.native.emission.ssa import IN_ARRAY, IN_CELL, Held, held
from emberjit.native.emission.tables import entry_region, nothing_known, own_site
from emberjit.native.emission.variables import upvalue_cell
from emberjit.native.types import CELL, CLOSURE, LIST, TABLE
from emberkit.llvm_writer import offset_of


def _allocate(e: Emitter, size: int) -> str:
    start = e.state("free")
    end = e.integer("add", start, size)
    e.require(e.compare("sle", end, e.state("heap_limit")), "heap", is_routine=True)
    e.set("%vm", State, free=end)
    return start


@emits("new_cell")
def _new_cell(e: Emitter, op: Op) -> None:
    cell = e.heap(offset := _allocate(e, Cell.SIZE))
    e.set(cell, Cell, header=codes.CELL)
    e.store_value(e.at(cell, offset_of(Cell, "value")), IN_CELL, e.read(op.operands[0]))
    e.give(op, held(CELL, offset))


@emits("closure")
def _closure(e: Emitter, op: Op) -> None:
    (enclosing, *slots), captures = e.operands(op), e.job.program.functions[op.detail].captures
    local_cells = iter([e.expect(slot, CELL).payload for slot in slots])
    cells = [next(local_cells) if each.is_local else upvalue_cell(e, enclosing, each.index) for each in captures]
    closure = e.heap(offset := _allocate(e, Closure.SIZE + len(cells) * Upvalue.SIZE))
    header, block = (
        codes.CLOSURE | len(cells) << 8 * offset_of(Closure, "count"),
        e.get(e.heap(enclosing.payload), Closure, "block"),
    )
    e.set(closure, Closure, header=header, function=function_address(e, op.detail), block=block)
    for index, cell in enumerate(cells):
        e.set(e.at(closure, offset_of(Closure, "upvalues") + index * Upvalue.SIZE), Upvalue, cell=cell)
    e.charge(OBJECT_FUEL + len(cells))
    e.give(op, held(CLOSURE, offset))


def _new_table(e: Emitter, op: Op, length: int, used: int, names: str | int) -> str:
    """Gives the address of its first element or entry."""
    table = e.heap(offset := _allocate(e, Table.SIZE + length * Value.SIZE + used * Entry.SIZE))
    entries = e.integer("add", offset, Table.SIZE)
    array = e.integer("add", entries, used * Entry.SIZE)
    e.set(table, Table, header=codes.TABLE, metatable=0, array=array, entries=entries, names=names)
    e.set(table, Table, length=length, array_capacity=length, used=used, named=used, entry_capacity=used, border=length)
    e.charge(OBJECT_FUEL + length + used)
    e.give(op, held(TABLE, offset))
    return e.heap(entries)


@emits("new_list", variants=("inline",))
def _new_list(e: Emitter, op: Op) -> None:
    values = e.operands(op)
    array = _new_table(e, op, len(values), 0, 0)
    for index, value in enumerate(values):
        e.store_value(e.at(array, index * Value.SIZE), IN_ARRAY, value)


@emits("new_record", variants=("inline",))
def _new_record(e: Emitter, op: Op) -> None:
    values, sites, names = e.operands(op), [e.site_of(name) for name in op.detail], "0"
    for site in sites:
        names = e.integer(
            "or", names, e.integer("shl", 1, e.integer("and", e.get(site, Site, "bit", is_fixed=True), 63))
        )
    entries = _new_table(e, op, 0, len(values), names)
    table = e.registers[op.results[0]].payload
    for index, (value, site, name) in enumerate(zip(values, sites, op.detail, strict=True)):
        entry = e.at(entries, index * Entry.SIZE)
        e.set(entry, Entry, key_tag=codes.STRING, key=e.get(site, Site, "name", is_fixed=True))
        e.store_value(entry, entry_region(name), value)
        e.known[ENTRY, table, name], e.known[FIELD, table, name] = Held(0, "", entry), value


@emits("new_list", "new_record")
def _new_table_by_call(e: Emitter, op: Op) -> None:
    values = e.operands(op)
    arguments = f"ptr {e.slot(e.origin.top)}", f"i64 {place(e, e.origin.top, values)}"
    e.set("%vm", State, fuel=e.settle_fuel())
    if op.name == "new_list":
        table = e.kernel("native_list", "ptr", *arguments)
    else:
        table = e.kernel("make_record", "ptr", *arguments, f"ptr {own_site(e)}")
    e.require(e.compare("ne", table, "%vm", "ptr"), "heap", is_routine=True)
    e.fuel = e.state("fuel")
    e.test_fuel()
    e.give(op, held(TABLE, e.offset(table)))
    if values and values[-1].types == LIST:
        e.had_effect(nothing_known)  # The list's slots will be used again, so there is no going back to it.
