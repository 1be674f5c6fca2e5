"""Handlers of table constructors. Their values start at slot `b`."""

from emberjit.abi.codes import COLLECT, GO, NEXT, STRING, TABLE
from emberjit.abi.layout import LINEAR_ENTRIES, Site, State, Table, Value
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.calls.stacks import live_top
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import has_room
from emberjit.kernels.heap.barrier import touch
from emberjit.kernels.heap.tagged import copy, pay, set_table
from emberjit.kernels.interpreter.registers import (
    HANDLERS,
    Accessor,
    Handler,
    Registers,
    advance,
    go_if_fuel,
    handles,
    leave,
    site_of,
    slot_a,
    slot_b,
    suspend,
)
from emberjit.kernels.slow_paths import checkpoint
from emberjit.kernels.tables.updates import (
    add_entry,
    fill_list,
    lengthen_array,
    new_table,
    set_integer_key,
    table_size,
    take_table,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, shifted, span, unlikely


def list_handler(target: Accessor, is_open: bool = False) -> Handler:
    """Makes a handler that allocates a list. An open one takes all the values up to the top of the stack."""

    @inline
    def new_list(vm: State, cpu: Registers) -> int:
        count = span(slot_b(vm, cpu), vm.top) if is_open else cpu.pc.count
        if not has_room(vm, table_size(count, 0)):
            return leave(vm, cpu, COLLECT)
        table = take_table(vm, count, 0)
        fill_list(vm, table, slot_b(vm, cpu), count)
        set_table(vm, target(vm, cpu), table)
        cpu.fuel -= OBJECT_FUEL + count
        cpu.pc += 1
        return go_if_fuel(vm, cpu, (cpu.pc - 1).progress) if is_open else GO

    return new_list


@kernel
def make_record(vm: State, values: Value, count: int, sites: Site) -> Table:
    """Allocates a table of `count` values, named by as many sites. Returns a false pointer if the heap is full."""
    table = new_table(vm, 0, count)
    if table:
        for index in range(count):
            add_entry(vm, table, STRING, byte_span(vm, (sites + index).name), values + index)
    return table


@inline
def _new_large_record(vm: State) -> int:
    """Does `NEW_RECORD` for a table with so many fields that it needs hash buckets."""
    table = make_record(vm, shifted(vm.base, vm.pc.b), vm.pc.count, shifted(vm.block.sites, vm.pc.site))
    if not table:
        return COLLECT
    set_table(vm, shifted(vm.base, vm.pc.a), table)
    return NEXT


def record_handler(target: Accessor) -> Handler:
    """Makes a handler that allocates a table of named fields, whose names are in consecutive sites."""

    @inline
    def new_record(vm: State, cpu: Registers) -> int:
        # A field that starts as nil still gets its entry, so that records from one constructor look alike.
        count = cpu.pc.count
        values = slot_b(vm, cpu)
        sites = site_of(cpu)
        names = 0
        if unlikely(count > LINEAR_ENTRIES):
            suspend(vm, cpu)
            return _new_large_record(vm)
        if not has_room(vm, table_size(0, count)):
            return leave(vm, cpu, COLLECT)
        table = take_table(vm, 0, count)
        entries = table.entries
        for index in range(count):
            entry = entries + index
            site = sites + index
            entry.key_tag, entry.key = STRING, byte_span(vm, site.name)
            copy(entry.value, values + index)
            names |= 1 << (site.bit & 63)  # The table's filter has one of 64 bits set for each name.
        table.used = table.named = count
        table.names = names
        set_table(vm, target(vm, cpu), table)
        cpu.fuel -= OBJECT_FUEL + count
        return advance(cpu)

    return new_record


@kernel
def extend_list(vm: State, values: Value, first_key: int) -> int:
    """Stores the values from `values` up in the table beneath them, from `first_key` on.

    It may allocate or fail. Nils count towards the length, as they do at the start of a constructor.
    """
    if (values - 1).tag != TABLE:
        return fault(vm, "attempt to extend a slot that holds no table")
    table = (values - 1).table
    count = span(values, live_top(vm))
    last_key = first_key + count - 1
    if first_key <= table.length + 1:
        if last_key > table.length and not lengthen_array(vm, table, last_key):
            return COLLECT
        # The border moves only across these values, which pay for any search that takes it back.
        if first_key - 1 <= table.border <= last_key:
            touch(vm, table)
            table.border = last_key
    for index in range(count):
        if not set_integer_key(vm, table, first_key + index, values + index):
            return COLLECT
    pay(vm, count)
    return checkpoint(vm)


@handles("EXTEND")
def extend(vm: State, cpu: Registers) -> int:
    """Adds a further batch of a constructor's list items to its table."""
    suspend(vm, cpu)
    return extend_list(vm, slot_b(vm, cpu), cpu.pc.integer)


HANDLERS["NEW_LIST"] = list_handler(slot_a)
HANDLERS["NEW_LIST_OPEN"] = list_handler(slot_a, is_open=True)
HANDLERS["NEW_RECORD"] = record_handler(slot_a)
