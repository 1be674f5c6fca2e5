"""`json.decode`. Each step reads one member of the innermost open table, or closes that table."""

from __future__ import annotations

import codecs
from typing import Final, cast

from emberjit.abi.codes import (
    BUILTIN_RESUME_DECODING,
    COLLECT,
    FROM_DICT,
    HOLDS_NONE,
    INTEGER,
    INVOKE,
    NIL,
    STRING,
    TABLE,
    WATCHED,
)
from emberjit.abi.layout import State, String, Table, Value
from emberjit.abi.prices import FAST_SCAN_SHIFT, JSON_FUEL, OBJECT_FUEL
from emberjit.kernels.builtins.arguments import builtin, give_value, want_slots, want_string
from emberjit.kernels.builtins.json.quoting import QUOTE
from emberjit.kernels.builtins.json.scalars import read_json_string, read_scalar, refuse_document, skip_spaces
from emberjit.kernels.builtins.json.steps import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    DEEPEST,
    OPEN_ARRAY,
    OPEN_OBJECT,
    TOO_DEEP,
    damaged_json,
    undo_step,
)
from emberjit.kernels.calls.stacks import has_slots
from emberjit.kernels.heap.allocation import has_room
from emberjit.kernels.heap.tagged import copy, is_string, pay, set_builtin, set_integer, set_table
from emberjit.kernels.tables.lookup import may_have_name
from emberjit.kernels.tables.updates import add_entry, capacity_for, set_integer_key, set_name, table_size, take_table
from emberkit.structs import Struct, Words
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, byte_span, likely, local, span

_BYTE_ORDER_MARK: Final = int.from_bytes(codecs.BOM_UTF8, "little")
_MARK_BYTES: Final = len(codecs.BOM_UTF8)
_USUAL_ENTRIES: Final = 4
_LARGEST_GUESS: Final = 64


class OpenTable(Struct):
    """An array or an object that has not been closed yet."""

    table: Value = in_place()
    model: Value = in_place()
    """What was in the same place in the record before. If that is a table, this one is likely to be of its size."""


class Decoding(Struct):
    """The arguments of `_resume_decoding`. Its open tables reach up to `vm.top`."""

    document: Value = in_place()
    at: Value = in_place()
    result: Value = in_place()
    tables: OpenTable = in_place(0)


_FIXED_SLOTS: Final = Decoding.SIZE // Value.SIZE
_SLOTS_PER_TABLE: Final = OpenTable.SIZE // Value.SIZE


@inline
def _innermost(vm: State) -> OpenTable:
    return cast(OpenTable, vm.top) - 1


@inline
def _next_model(vm: State, parent: OpenTable) -> Value:
    """Returns the value that the parent's next member is likely to resemble."""
    table = parent.table.table
    if table.length > 0:
        return table.array + (table.length - 1)
    if parent.model.tag == TABLE and table.used < parent.model.table.used:
        return (parent.model.table.entries + table.used).value
    if parent.model.tag == TABLE and parent.model.table.length > 0:
        return parent.model.table.array
    return (table.entries + (table.used - 1)).value if table.used > 0 else vm.nil


@inline
def _new_container(vm: State, is_object: bool, model: Value, target: Value) -> bool:
    """Makes an empty array or object with the room that its model needed. Returns false if the heap is full."""
    length = 0
    entries = _USUAL_ENTRIES if is_object else 0
    if model.tag == TABLE and is_object:
        entries = capacity_for(min(model.table.used, _LARGEST_GUESS))
    elif model.tag == TABLE:
        length = min(model.table.length, _LARGEST_GUESS)
    if not has_room(vm, table_size(length, entries)):
        return False
    table = take_table(vm, length, entries)
    table.flags = FROM_DICT if is_object else HOLDS_NONE
    set_table(vm, target, table)
    pay(vm, OBJECT_FUEL)
    return True


@inline
def _read_key(vm: State, document: String, at: int, key: Value) -> int:
    """Reads a key and its colon, and returns where the value starts."""
    if document.text[at] != QUOTE:
        return refuse_document(vm, document, at, "expected a key in double quotes")
    end = read_json_string(vm, document, at, key)
    if end < 0:
        return end
    colon = skip_spaces(document.text, end)
    if document.text[colon] != COLON:
        return refuse_document(vm, document, colon, "expected ':'")
    return skip_spaces(document.text, colon + 1)


@inline
def _add_member(vm: State, table: Table, key: Value, value: Value) -> bool:
    """Adds a value to an object, or to an array if the key is nil. Returns false if the heap is full."""
    if key.tag == NIL:
        return set_integer_key(vm, table, table.length + 1, value)
    is_surely_new = key.tag == STRING and not may_have_name(table, key.string.bit)
    if likely(is_surely_new and table.used < table.entry_capacity and table.flags & WATCHED == 0):
        add_entry(vm, table, STRING, byte_span(vm, key.string), value)
        return True
    return set_name(vm, table, key.string, value)


@inline
def _read_value(vm: State, decoding: Decoding, at: int, key: Value) -> int:
    """Reads a value into the innermost table, or as the result. An array or an object is only opened."""
    document = decoding.document.string
    depth = span(decoding.tables, cast(OpenTable, vm.top))
    byte = document.text[at]
    value = local(Value, 1)
    model = local(Value, 1)
    end = at + 1
    if byte != OPEN_ARRAY and byte != OPEN_OBJECT:
        end = read_scalar(vm, document, at, value)
        if end < 0:
            return end
    elif depth >= DEEPEST:
        return refuse_document(vm, document, at, TOO_DEEP)
    else:
        copy(model, _next_model(vm, _innermost(vm)) if depth > 0 else vm.nil)
        if not (has_slots(vm, vm.top, _SLOTS_PER_TABLE) and _new_container(vm, byte == OPEN_OBJECT, model, value)):
            return COLLECT
    if depth == 0:
        copy(decoding.result, value)
    elif not _add_member(vm, _innermost(vm).table.table, key, value):
        return COLLECT
    if value.tag == TABLE:
        vm.top += _SLOTS_PER_TABLE
        copy(_innermost(vm).table, value)
        copy(_innermost(vm).model, model)
    return end


@inline
def _step(vm: State, decoding: Decoding, start: int) -> int:
    """Reads on from `start`. Returns the new offset, or a status with nothing changed."""
    document = decoding.document.string
    at = skip_spaces(document.text, start)
    key = local(Value, 1)
    key.tag = NIL
    if decoding.tables <= _innermost(vm):
        table = _innermost(vm).table.table
        is_object = table.flags & FROM_DICT != 0
        if document.text[at] == (CLOSE_OBJECT if is_object else CLOSE_ARRAY):
            vm.top -= _SLOTS_PER_TABLE
            return at + 1
        if table.length + table.used > 0:
            if document.text[at] != COMMA and is_object:
                return refuse_document(vm, document, at, "expected ',' or '}'")
            if document.text[at] != COMMA:
                return refuse_document(vm, document, at, "expected ',' or ']'")
            at = skip_spaces(document.text, at + 1)
        if is_object:
            at = _read_key(vm, document, at, key)
    return at if at < 0 else _read_value(vm, decoding, at, key)


@inline
def _give_result(vm: State, decoding: Decoding) -> int:
    document = decoding.document.string
    end = skip_spaces(document.text, decoding.at.integer)
    pay(vm, end - decoding.at.integer >> FAST_SCAN_SHIFT)
    if end < document.length:
        return refuse_document(vm, document, end, "expected the end of the text")
    return give_value(decoding.document, decoding.result)


@inline
def _is_sound(vm: State, decoding: Decoding, count: int) -> bool:
    """Tells whether these arguments are safe to go on from."""
    if count < _FIXED_SLOTS or (count - _FIXED_SLOTS) % _SLOTS_PER_TABLE != 0 or not is_string(decoding.document):
        return False
    for index in range((count - _FIXED_SLOTS) // _SLOTS_PER_TABLE):
        if (decoding.tables + index).table.tag != TABLE:
            return False
    return decoding.at.tag == INTEGER and below(decoding.at.integer, decoding.document.string.length + 1)


@builtin("_resume_decoding")
def resume_decoding(vm: State, args: Value, count: int) -> int:
    decoding = cast(Decoding, args)
    if not _is_sound(vm, decoding, count):
        return damaged_json(vm)
    if not want_slots(vm, _SLOTS_PER_TABLE):
        return vm.failure
    fuel_at_start = vm.fuel
    while True:
        fuel = vm.fuel
        start = decoding.at.integer
        is_done = decoding.result.tag != NIL and _innermost(vm) < decoding.tables
        outcome = _give_result(vm, decoding) if is_done else _step(vm, decoding, start)
        if outcome == COLLECT:
            return undo_step(vm, fuel_at_start, fuel)
        if is_done or outcome < 0:
            return outcome
        decoding.at.integer = outcome
        pay(vm, JSON_FUEL + (outcome - start >> FAST_SCAN_SHIFT))
        if vm.fuel < 0:
            return INVOKE


@builtin("json.decode", want_string)
def decode(vm: State, args: Value, count: int) -> int:
    decoding = cast(Decoding, args)
    is_marked = cast(Words, args.string.text)[0] & (1 << 8 * _MARK_BYTES) - 1 == _BYTE_ORDER_MARK
    set_integer(decoding.at, _MARK_BYTES if is_marked else 0)
    decoding.result.tag = NIL
    set_builtin(args - 1, BUILTIN_RESUME_DECODING)
    vm.top = args + _FIXED_SLOTS
    return INVOKE
