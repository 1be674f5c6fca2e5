"""How the host puts values into a VM: it writes them on a tape of words, and one call builds them all.

A tape holds the number of objects and of values to push, then a record for each object, then the contents of
each table, then the values. The bytes of strings and userdata are in a second buffer, in the same order.

    STRING length
    TABLE array_length pair_count flags
    USERDATA handle weight size flags
    TAPE_HOST_FUNCTION handle
    TAPE_CHUNK handle weight packed_image packed_program name chunk_name
    TAPE_ANCHOR key

A chunk's names are given by object number, and its `chunk_name` may be `NO_OBJECT`. An anchor is something that the
host holds.

A value is two words: a tag and its payload, `TAPE_OBJECT` and an object's number, or `TAPE_GLOBAL` and the
number of a string that names a global.
"""

from __future__ import annotations

from typing import cast

from emberjit.abi.codes import (
    BLOCK,
    BUILTIN_HOST_CALL,
    COLLECT,
    GO,
    INVOKE,
    IS_NULL,
    NO_OBJECT,
    RUNNING,
    STRING,
    TABLE,
    TAPE_ANCHOR,
    TAPE_CHUNK,
    TAPE_GLOBAL,
    TAPE_OBJECT,
    USERDATA,
)
from emberjit.abi.layout import (
    Block,
    Cell,
    Closure,
    FunctionHeader,
    Object,
    Site,
    State,
    String,
    Table,
    Userdata,
    Value,
)
from emberjit.fusion.packed import ImageString, PackedImage
from emberjit.kernels.calls.stacks import grow_stack, has_slots, new_thread, set_limits
from emberjit.kernels.heap.allocation import (
    allocate,
    closure_size,
    has_room,
    new_bound,
    new_userdata,
    take,
    take_cell,
    take_closure,
)
from emberjit.kernels.heap.collector import SMALLEST_STRING_TABLE
from emberjit.kernels.heap.strings import grow_string_table, new_string
from emberjit.kernels.heap.tagged import copy, identity_of, pay, set_object, set_table
from emberjit.kernels.tables.lookup import get_integer, raw_get
from emberjit.kernels.tables.updates import new_table, raw_set, set_integer_key
from emberkit.structs import Bytes, HalfWords, Struct, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local, move_bytes, pointer_to, shifted


class TapeReader(Struct):
    """A position in a tape's words and in its text. `made` lists the objects that were built, by number."""

    OUTSIDE = True

    words: Words
    text: Bytes
    made: Value


@inline
def _next_word(reader: TapeReader) -> int:
    reader.words += 1
    return reader.words[-1]


@inline
def _next_text(reader: TapeReader, length: int) -> Bytes:
    reader.text += length
    return reader.text - length


@inline
def _read_value(vm: State, reader: TapeReader, target: Value) -> None:
    target.tag, target.integer = _next_word(reader), _next_word(reader)
    if target.tag == TAPE_OBJECT:
        copy(target, reader.made + target.integer)
    elif target.tag == TAPE_GLOBAL:
        copy(target, raw_get(vm, vm.globals, reader.made + target.integer))


@inline
def new_host_object(vm: State, handle: int, weight: int, size: int) -> Userdata:
    """Allocates a userdata for a host's object. Its weight takes up heap, so that it brings collections nearer."""
    if not has_room(vm, weight):
        return cast(Userdata, vm)
    vm.heap_limit -= weight
    vm.weight += weight
    userdata = new_userdata(vm, size)
    if userdata:
        userdata.handle = handle
        userdata.weight = weight
    return userdata


@inline
def _fill_sites(vm: State, block: Block, image: PackedImage) -> bool:
    """Makes each of a program's strings once, and gives it to its sites. Returns false if the heap is full."""
    numbers = shifted(cast(HalfWords, image), image.sites_at)
    strings = shifted(cast(ImageString, image), image.strings_at)
    for index in range(image.site_count):
        wanted = strings + numbers[index]
        if wanted.first_site == index:
            string = new_string(vm, pointer_to(Bytes, block.program + wanted.start), wanted.size)
            if not string:
                return False
        else:
            string = (block.sites + wanted.first_site).name
        site = block.sites + index
        site.name = string
        site.hint = 0
        site.bit = string.bit
    return True


@kernel
def load_chunk(
    vm: State, owner: Userdata, image: PackedImage, program: int, name: String, chunk_name: String
) -> Closure:
    """Makes a program's block, and a closure of its main function over the globals, or none if the heap is full.

    `owner` must keep alive both the image, which its planes follow, and the packed program at the address `program`.
    """
    block_size = Block.SIZE + image.site_count * Site.SIZE
    if not has_room(vm, block_size):
        return cast(Closure, vm)
    block = cast(Block, take(vm, block_size))
    block.header = BLOCK
    block.owner = owner
    block.program = program
    block.name = name
    block.chunk_name = chunk_name
    block.site_count = image.site_count
    if not _fill_sites(vm, block, image) or not has_room(vm, Cell.SIZE + closure_size(1)):
        return cast(Closure, vm)
    main = image.code_at + shifted(cast(HalfWords, image), image.entries_at)[0]
    closure = take_closure(vm, shifted(cast(FunctionHeader, image), main), block)
    set_table(vm, vm.immediates, vm.globals)
    closure.upvalues.cell = take_cell(vm, vm.immediates)
    return closure


@inline
def _read_chunk(vm: State, reader: TapeReader) -> Object:
    owner = new_host_object(vm, _next_word(reader), _next_word(reader), 0)
    if not owner:
        return owner
    image = pointer_to(PackedImage, _next_word(reader))
    program = _next_word(reader)
    name = (reader.made + _next_word(reader)).string
    number = _next_word(reader)
    chunk_name = cast(String, vm) if number == NO_OBJECT else (reader.made + number).string
    return cast(Object, load_chunk(vm, owner, image, program, name, chunk_name))


@inline
def _read_host_function(vm: State, reader: TapeReader) -> Object:
    owner = new_host_object(vm, _next_word(reader), 0, 0)
    if not owner:
        return owner
    bound = new_bound(vm, BUILTIN_HOST_CALL, 1)
    if bound:
        set_object(vm, bound.values, owner)
    return bound


@inline
def _read_table(vm: State, reader: TapeReader) -> Object:
    """Allocates an empty table. Until it is filled, its `border` holds the number of pairs to come."""
    length = _next_word(reader)
    pair_count = _next_word(reader)
    flags = _next_word(reader)
    table = new_table(vm, length, pair_count)
    if table:
        table.flags = flags
        table.border = pair_count
    return table


@inline
def _read_userdata(vm: State, reader: TapeReader) -> Object:
    userdata = new_host_object(vm, _next_word(reader), _next_word(reader), _next_word(reader))
    if userdata:
        userdata.flags = _next_word(reader)
        userdata.metatable = (vm.userdata_metatables + userdata.flags).table
        move_bytes(userdata.data, _next_text(reader, userdata.size), userdata.size)
    return userdata


@inline
def _read_object(vm: State, reader: TapeReader, target: Value) -> bool:
    """Builds one object, or returns false if the heap is full. The target's `cursor` says whether it is a new table."""
    record = _next_word(reader)
    target.cursor = record == TABLE
    if record == TAPE_ANCHOR:
        copy(target, get_integer(vm, vm.anchors, _next_word(reader)))
        return True
    if record == STRING:
        length = _next_word(reader)
        made = cast(Object, new_string(vm, _next_text(reader, length), length))
    elif record == TABLE:
        made = _read_table(vm, reader)
    elif record == USERDATA:
        made = _read_userdata(vm, reader)
    else:
        made = _read_chunk(vm, reader) if record == TAPE_CHUNK else _read_host_function(vm, reader)
    if made:
        set_object(vm, target, made)
    return bool(made)


@inline
def _fill_table(vm: State, reader: TapeReader, table: Table) -> int:
    pair_count = table.border
    pair = vm.immediates
    table.length = table.border = table.array_capacity
    for index in range(table.length):
        _read_value(vm, reader, table.array + index)
    for _ in range(pair_count):
        _read_value(vm, reader, pair)
        _read_value(vm, reader, pair + 1)
        status = raw_set(vm, table, pair, pair + 1)
        if status != GO:
            return status
    return GO


@inline
def _read_all(vm: State, reader: TapeReader) -> int:
    """Builds the objects, then fills the tables, which may refer to any of them, and then pushes the values."""
    object_count = _next_word(reader)
    value_count = _next_word(reader)
    if not has_slots(vm, vm.top, value_count):
        return grow_stack(vm, vm.action, value_count)
    reader.made = cast(Value, allocate(vm, object_count * Value.SIZE))
    if not reader.made:
        return COLLECT
    for index in range(object_count):
        if not _read_object(vm, reader, reader.made + index):
            return COLLECT
    for index in range(object_count):
        status = _fill_table(vm, reader, (reader.made + index).table) if (reader.made + index).cursor else GO
        if status != GO:
            return status
    for index in range(value_count):
        _read_value(vm, reader, vm.top + index)
    vm.top += value_count
    set_limits(vm, vm.thread)
    pay(vm, value_count)
    return GO


@kernel
def read_tape(vm: State, words: Words, text: Bytes) -> int:
    """Pushes the tape's values at `top`. Gives `GO`, or `RETRY` or `COLLECT` with nothing pushed."""
    reader = local(TapeReader, 1)
    fuel = vm.fuel
    weight = vm.weight
    reader.words = words
    reader.text = text
    status = _read_all(vm, reader)
    if status != GO:
        vm.fuel = fuel
        vm.need = vm.need + vm.weight - weight
        vm.weight = weight
    return status


@kernel
def set_globals(vm: State, count: int) -> int:
    """Pops `count` names, each followed by its value, into the globals."""
    first = vm.top - 2 * count
    for index in range(count):
        status = raw_set(vm, vm.globals, first + 2 * index, first + 2 * index + 1)
        if status != GO:
            return status
    vm.top = first
    return GO


@kernel
def anchor(vm: State, key: int, offset: int) -> int:
    """Keeps the value at this offset alive for the host, or lets one go if that is nil."""
    return GO if set_integer_key(vm, vm.anchors, key, shifted(cast(Value, vm), offset)) else COLLECT


@kernel
def identify(vm: State, offset: int) -> int:
    """Returns the identity of the object at this offset."""
    return identity_of(vm, shifted(cast(Object, vm), offset))


@kernel
def boot(vm: State) -> int:
    """Turns a zeroed state, with room in its heap, into an idle VM with no library."""
    vm.string_mask = -1
    vm.epoch = 1
    vm.collected_at = -1
    vm.action = INVOKE
    grow_string_table(vm, SMALLEST_STRING_TABLE)
    thread = vm.thread = vm.main_thread = new_thread(vm)
    thread.status = RUNNING
    thread.barriers = 1
    vm.frame = thread.frame
    vm.top = thread.top
    vm.callee = thread.top
    vm.base = thread.top
    vm.fallbacks = new_table(vm, 0, 0)
    vm.anchors = new_table(vm, 0, 0)
    vm.null = new_userdata(vm, 0)
    vm.null.flags = IS_NULL
    set_limits(vm, thread)
    return GO
