"""Translates the instructions that read, write and make tables. `top` is the first free slot before the instruction."""

from typing import Final

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import MAX_SHORT_STRING, WATCHED_NAMES
from emberc.limits import MAX_OPERAND_B
from emberjit.fusion.forms import CONCATENATE, DISCARD, SITE_BYTES, SLOT_BYTES, UPVALUE_BYTES
from emberjit.fusion.kernels.names import family, form, kinds, namesake_form, with_kind
from emberjit.fusion.kernels.operands import (
    emit_with_result,
    fill_from,
    note_of,
    set_value,
    string_in_slot,
    take_operand,
    take_slot,
    take_value,
)
from emberjit.fusion.kernels.output import (
    bytes_of_constant,
    emit_fused,
    new_site,
    number_image_string,
    site_for_string,
    size_of_string,
)
from emberjit.fusion.kernels.state import Fuser, Note
from emberjit.fusion.packed import A_VALUE, AN_INTEGER, IN_SLOT, IN_UPVALUE
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.running import spend

_get_field: Final = family(["GET_FIELD_"], 1)
_set_field: Final = family(["SET_FIELD_"], 2)
_get_index: Final = family(["GET_INDEX_"], 2)
_set_index: Final = family(["SET_INDEX_"], 3)

_watched_byte: Final = lookup_table(b"".join(bytes([len(name)]) + name for name in (*WATCHED_NAMES, b"")))
"""Each name follows its length, and a zero ends them."""


@inline
def _is_watched(space: Fuser, name: int) -> bool:
    text = bytes_of_constant(space, name)
    at = 0
    while _watched_byte(at) != 0:
        size = _watched_byte(at)
        if size == size_of_string(space, name):
            same = 0
            while same < size and text[same] == _watched_byte(at + 1 + same):
                same += 1
            if same == size:
                return True
        at += 1 + size
    return False


@inline
def _stored_kind(value: Note) -> int:
    return IN_SLOT if value.kind == IN_SLOT else A_VALUE


@inline
def _read_name(space: Fuser, kind: int, table: int, name: int, slot: int, top: int) -> None:
    if size_of_string(space, name) <= MAX_SHORT_STRING:
        emit_with_result(space, _get_field(kind), slot, table, 0).site = new_site(space, name)
    else:
        emit_with_result(space, _get_index(with_kind(kind, IN_SLOT)), slot, table, string_in_slot(space, name, top))


@inline
def _write_name(space: Fuser, kind: int, table: int, name: int, top: int) -> None:
    value = take_value(space, top - SLOT_BYTES)
    if size_of_string(space, name) <= MAX_SHORT_STRING and not _is_watched(space, name):
        store = emit_fused(space, _set_field(with_kind(kind, _stored_kind(value))), 0, table, 0)
        store.site = new_site(space, name)
    else:
        operands = with_kind(with_kind(kind, IN_SLOT), _stored_kind(value))
        store = emit_fused(space, _set_index(operands), string_in_slot(space, name, top), table, 0)
    store.results = DISCARD
    set_value(store, value)


@inline
def _get_method(space: Fuser, name: int, top: int) -> None:
    subject = take_slot(space, top - SLOT_BYTES)
    space.live = top + SLOT_BYTES
    if size_of_string(space, name) <= MAX_SHORT_STRING:
        emit_fused(space, form("GET_METHOD"), top - SLOT_BYTES, subject, 0).site = new_site(space, name)
    else:
        emit_fused(space, form("MOVE"), top, subject, 0)
        emit_fused(space, form("GET_INDEX_RR"), top - SLOT_BYTES, top, string_in_slot(space, name, top + SLOT_BYTES))


@inline
def _take_key(space: Fuser, slot: int) -> Note:
    """Pops a key: a slot, or an integer that fits in `count`."""
    is_small = -MAX_OPERAND_B <= note_of(space, slot).value <= MAX_OPERAND_B
    return take_operand(space, slot, kinds("RI") if is_small else kinds("R"))


@inline
def _read_index(space: Fuser, top: int) -> None:
    slot = top - 2 * SLOT_BYTES
    table = take_operand(space, slot, kinds("RU"))
    key = _take_key(space, top - SLOT_BYTES)
    load = emit_with_result(space, _get_index(with_kind(table.kind, key.kind)), slot, table.value, 0)
    if key.kind == AN_INTEGER:
        load.count = key.value
    else:
        load.c = key.value


@inline
def _write_index(space: Fuser, top: int) -> None:
    table = take_operand(space, top - 3 * SLOT_BYTES, kinds("RU"))
    key = _take_key(space, top - 2 * SLOT_BYTES)
    value = take_value(space, top - SLOT_BYTES)
    operands = with_kind(with_kind(table.kind, key.kind), _stored_kind(value))
    store = emit_fused(space, _set_index(operands), 0, table.value, 0)
    store.results = DISCARD
    set_value(store, value)
    if key.kind == AN_INTEGER:
        store.count = key.value
    else:
        store.a = key.value


@inline
def _new_record(space: Fuser, count: int, constant: int, first: int) -> None:
    fill_from(space, first)
    record = emit_with_result(space, form("NEW_RECORD"), first, first, 0)
    record.site = space.sites.count * SITE_BYTES
    record.count = count
    keys = bytes_of_constant(space, constant)
    for _ in range(count):
        site_for_string(space, number_image_string(space, keys + 1, keys[0]))
        keys += 1 + keys[0]
    spend(space, count)


@kernel
def fuse_table(space: Fuser, opcode: int, a: int, b: int, top: int) -> None:
    """Translates an instruction for globals or tables, or `CONCAT`, which gathers its operands as a list does."""
    first = top - a * SLOT_BYTES
    match opcode:
        case op.GET_GLOBAL:
            _read_name(space, IN_UPVALUE, a * UPVALUE_BYTES, b, top, top)
        case op.SET_GLOBAL:
            _write_name(space, IN_UPVALUE, a * UPVALUE_BYTES, b, top)
        case op.GET_FIELD:
            table = take_operand(space, top - SLOT_BYTES, kinds("RU"))
            _read_name(space, table.kind, table.value, b, top - SLOT_BYTES, top)
        case op.SET_FIELD:
            table = take_operand(space, top - 2 * SLOT_BYTES, kinds("RU"))
            _write_name(space, table.kind, table.value, b, top)
        case op.GET_METHOD:
            _get_method(space, b, top)
        case op.GET_INDEX:
            _read_index(space, top)
        case op.SET_INDEX:
            _write_index(space, top)
        case op.NEW_LIST | op.NEW_LIST_OPEN | op.CONCAT:
            fill_from(space, first)
            gather = emit_with_result(space, namesake_form(opcode), first, first, 0)
            gather.results = CONCATENATE
            gather.count = a
        case op.NEW_RECORD:
            _new_record(space, a, b, first)
        case op.EXTEND | op.EXTEND_OPEN:
            fill_from(space, first - SLOT_BYTES)
            emit_fused(space, form("EXTEND"), 0, first, 0).integer = b
