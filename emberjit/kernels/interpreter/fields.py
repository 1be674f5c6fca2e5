"""Handlers that read and write tables."""

from collections.abc import Callable

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import FLOAT, INTEGER, NIL, ON_NEWINDEX, STRING, TABLE
from emberjit.abi.layout import Site, State, Table, Value
from emberjit.kernels.heap.tagged import copy, is_string, store
from emberjit.kernels.interpreter.registers import (
    FIRST,
    HANDLERS,
    KEY,
    SECOND,
    STORED_KEY,
    Accessor,
    Handler,
    Operand,
    Registers,
    advance,
    handles,
    site_of,
    slot_a,
    slot_b,
    suspend,
)
from emberjit.kernels.tables.indexing import (
    cached_method,
    get_index,
    get_inherited,
    is_plain_hash_key,
    search_field,
    set_field,
    set_index,
    store_in_hash,
)
from emberjit.kernels.tables.lookup import find_entry, get_integer, may_have_name, surely_lacks
from emberjit.kernels.tables.updates import append, can_append, is_near_array
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, byte_span, likely


@inline
def _is_at_hint(vm: State, table: Table, site: Site) -> bool:
    """Tells whether the site's name is in the entry at which the site last found it."""
    return likely(site.hint < table.named) and likely((table.entries + site.hint).key == byte_span(vm, site.name))


def _inheritance(target: Accessor) -> Callable[[State, Registers, Value, Table], int]:
    """Makes the end of a handler, for a field that the subject lacks. It tries the cache of `__index` chains first."""

    @inline
    def inherit(vm: State, cpu: Registers, subject: Value, metatable: Table) -> int:
        found = cached_method(vm, metatable, site_of(cpu).name)
        if likely(bool(found) and (found.tag != NIL or (found == vm.nil and subject.tag == TABLE))):
            copy(target(vm, cpu), found)
            return advance(cpu)
        suspend(vm, cpu)
        return get_inherited(vm, subject, site_of(cpu))

    return inherit


def _field_reader(target: Accessor) -> Callable[[State, Registers, Value], int]:
    """Makes the body of a handler that reads a field. Its slow path may fail or call `__index`."""
    inherit = _inheritance(target)

    @inline
    def read_field(vm: State, cpu: Registers, subject: Value) -> int:
        site = site_of(cpu)
        if likely(subject.tag == TABLE):
            table = subject.table
            if _is_at_hint(vm, table, site) and likely((table.entries + site.hint).tag != NIL):
                copy(target(vm, cpu), (table.entries + site.hint).value)
                return advance(cpu)
            entry = search_field(vm, table, site)
            if entry.tag != NIL or not table.metatable:
                copy(target(vm, cpu), entry.value)
                return advance(cpu)
            return inherit(vm, cpu, subject, table.metatable)
        suspend(vm, cpu)
        return get_inherited(vm, subject, site)

    return read_field


_inherit = _inheritance(slot_a)
_read_field = _field_reader(slot_a)


@handles("GET_METHOD")
def get_method(vm: State, cpu: Registers) -> int:
    """Prepares `subject:name(...)`, with the method in slot `a` and the subject above it."""
    subject = slot_a(vm, cpu) + 1
    copy(subject, slot_b(vm, cpu))
    if subject.tag == TABLE:
        if likely(bool(subject.table.metatable) and not may_have_name(subject.table, site_of(cpu).bit)):
            return _inherit(vm, cpu, subject, subject.table.metatable)
    elif likely(is_string(subject)):
        return _inherit(vm, cpu, subject, (vm.metatables + STRING).table)
    return _read_field(vm, cpu, subject)


def get_field_handler(target: Accessor, read_subject: Accessor) -> Handler:
    """Makes a handler for `subject.name`."""
    read_field = _field_reader(target)

    @inline
    def get_field(vm: State, cpu: Registers) -> int:
        return read_field(vm, cpu, read_subject(vm, cpu))

    return get_field


def set_field_handler(read_subject: Accessor, source: Operand) -> Handler:
    """Makes a handler for `subject.name = value`. Its slow path may allocate, fail or call `__newindex`.

    It is never used for `__index` or `__mode`, whose changes the slow path must see.
    """
    read_value, locate_value = source

    @inline
    def put_field(vm: State, cpu: Registers) -> int:
        subject = read_subject(vm, cpu)
        value = read_value(vm, cpu)
        site = site_of(cpu)
        if likely(subject.tag == TABLE):
            table = subject.table
            if _is_at_hint(vm, table, site) and likely((table.entries + site.hint).tag != NIL):
                store(vm, table, (table.entries + site.hint).value, value)
                return advance(cpu)
            if store_in_hash(vm, table, search_field(vm, table, site), STRING, byte_span(vm, site.name), value):
                return advance(cpu)
        suspend(vm, cpu)
        return set_field(vm, subject, site, locate_value(vm, cpu))

    return put_field


def get_index_handler(target: Accessor, read_subject: Accessor, index: Operand) -> Handler:
    """Makes a handler for `subject[key]`. Its slow path may fail or call `__index`."""
    read_key, locate_key = index

    @inline
    def get_element(vm: State, cpu: Registers) -> int:
        subject = read_subject(vm, cpu)
        key = read_key(vm, cpu)
        if likely(subject.tag == TABLE):
            table = subject.table
            if likely(key.tag == INTEGER) and likely(below(key.integer - 1, table.length)):
                element = table.array + (key.integer - 1)
                if likely(element.tag != NIL) or not table.metatable:
                    copy(target(vm, cpu), element)
                    return advance(cpu)
            elif key.tag == STRING or key.tag == INTEGER or key.tag == TABLE:
                entry = find_entry(vm, table, key.tag, key.integer)
                if not table.metatable or entry.tag != NIL:
                    copy(target(vm, cpu), entry.value)
                    return advance(cpu)
            elif key.tag == FLOAT and is_integral(key.number) and not table.metatable:
                # Programs from before Lua had integers work out their keys with `/` and `^`.
                copy(target(vm, cpu), get_integer(vm, table, int(key.number)))
                return advance(cpu)
        suspend(vm, cpu)
        return get_index(vm, subject, locate_key(vm, cpu))

    return get_element


def set_index_handler(read_subject: Accessor, index: Operand, source: Operand) -> Handler:
    """Makes a handler for `subject[key] = value`. Its slow path may allocate, fail or call `__newindex`."""
    read_key, locate_key = index
    read_value, locate_value = source

    @inline
    def put_element(vm: State, cpu: Registers) -> int:
        subject = read_subject(vm, cpu)
        key = read_key(vm, cpu)
        value = read_value(vm, cpu)
        if likely(subject.tag == TABLE):
            table = subject.table
            if likely(key.tag == INTEGER) and likely(below(key.integer - 1, table.length)):
                element = table.array + (key.integer - 1)
                if likely(surely_lacks(vm, table, ON_NEWINDEX)) or element.tag != NIL:
                    store(vm, table, element, value)
                    return advance(cpu)
            elif is_near_array(table, key.tag, key.integer):
                if can_append(table, key.integer) and value.tag != NIL and surely_lacks(vm, table, ON_NEWINDEX):
                    append(vm, table, value)
                    return advance(cpu)
            elif is_plain_hash_key(table, key.tag, key.integer):
                if store_in_hash(vm, table, find_entry(vm, table, key.tag, key.integer), key.tag, key.integer, value):
                    return advance(cpu)
        suspend(vm, cpu)
        return set_index(vm, subject, locate_key(vm, cpu), locate_value(vm, cpu))

    return put_element


for _subject in "RU":
    _read = FIRST[_subject].read
    HANDLERS[f"GET_FIELD_{_subject}"] = get_field_handler(slot_a, _read)
    for _value in "RV":
        HANDLERS[f"SET_FIELD_{_subject}{_value}"] = set_field_handler(_read, SECOND[_value])
    for _key in "RI":
        HANDLERS[f"GET_INDEX_{_subject}{_key}"] = get_index_handler(slot_a, _read, KEY[_key])
        for _value in "RV":
            HANDLERS[f"SET_INDEX_{_subject}{_key}{_value}"] = set_index_handler(_read, STORED_KEY[_key], SECOND[_value])
