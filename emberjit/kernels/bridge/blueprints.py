"""Makes the values that Python has no type for: chunks, host functions and userdata.

Python describes each in a `Blueprint`, which is a tuple of a kind, a number and some data.
"""

from typing import Final, cast

from emberjit.abi import prices
from emberjit.abi.bridge import (
    MAKE_BUILTIN,
    MAKE_CHUNK,
    MAKE_GLOBAL,
    MAKE_HOST_FUNCTION,
    MAKE_PRIVATE_TABLE,
    MAKE_USERDATA,
    ChunkBlueprint,
)
from emberjit.abi.codes import BLOCK, BUILTIN_HOST_CALL, COLLECT, GO, IS_EXPOSED, IS_MOMENT, IS_VIEW
from emberjit.abi.layout import Block, Cell, Closure, FunctionHeader, Object, Site, State, String, Userdata, Value
from emberjit.fusion.packed import ImageString, PackedImage
from emberjit.kernels.builtins.exposed import remember_exposed
from emberjit.kernels.heap.allocation import (
    closure_size,
    has_room,
    new_bound,
    new_userdata,
    take,
    take_cell,
    take_closure,
)
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import copy, pay, set_builtin, set_object, set_table
from emberjit.kernels.tables.lookup import raw_get
from emberkit.pyobjects import PyObject
from emberkit.structs import Bytes, HalfWords
from emberkit.toolkit.cpython import bytes_length, bytes_text, int_value, tuple_item
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import move_bytes, pointer_to, shifted

KIND, NUMBER, DATA = range(3)
"""The items of a blueprint."""
_NO_CHUNK_NAME: Final = -1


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
def _new_chunk(vm: State, handle: int, chunk: ChunkBlueprint) -> Object:
    names = cast(Bytes, chunk + 1)
    name = new_string(vm, names, chunk.name_length)
    if not name:
        return name
    chunk_name = cast(String, vm)
    if chunk.chunk_name_length != _NO_CHUNK_NAME:
        chunk_name = new_string(vm, names + chunk.name_length, chunk.chunk_name_length)
        if not chunk_name:
            return chunk_name
    owner = new_host_object(vm, handle, chunk.weight, 0)
    if not owner:
        return owner
    return cast(Object, load_chunk(vm, owner, pointer_to(PackedImage, chunk.image), chunk.program, name, chunk_name))


@inline
def _new_host_function(vm: State, handle: int) -> Object:
    owner = new_host_object(vm, handle, 0, 0)
    if not owner:
        return owner
    bound = new_bound(vm, BUILTIN_HOST_CALL, 1)
    if bound:
        set_object(vm, bound.values, owner)
    pay(vm, prices.HANDLE)
    return bound


@inline
def _new_typed_userdata(vm: State, kind: int, handle: int, data: Bytes, size: int) -> Object:
    userdata = new_host_object(vm, handle, 0, size)
    if not userdata:
        return userdata
    userdata.flags = kind
    userdata.metatable = (vm.userdata_metatables + kind).table
    move_bytes(userdata.data, data, size)
    pay(vm, prices.HANDLE if kind == IS_VIEW else prices.STRING if kind == IS_MOMENT else 0)
    return cast(Object, userdata if kind != IS_EXPOSED or remember_exposed(vm, userdata) else cast(Userdata, vm))


@inline
def _new_object(vm: State, kind: int, number: int, data: PyObject) -> Object:
    if kind == MAKE_HOST_FUNCTION:
        return _new_host_function(vm, number)
    if kind == MAKE_CHUNK:
        return _new_chunk(vm, number, cast(ChunkBlueprint, bytes_text(data)))
    if kind == MAKE_GLOBAL:
        return cast(Object, new_string(vm, bytes_text(data), bytes_length(data)))
    return _new_typed_userdata(vm, kind - MAKE_USERDATA, number, bytes_text(data), bytes_length(data))


@kernel
def follow_blueprint(vm: State, blueprint: PyObject, target: Value) -> int:
    """Makes what a blueprint describes, unless that is a named tuple. Returns `GO`, or `COLLECT` with nothing paid."""
    kind = int_value(tuple_item(blueprint, KIND))
    number = int_value(tuple_item(blueprint, NUMBER))
    if kind == MAKE_BUILTIN:
        set_builtin(target, number)
        return GO
    if kind == MAKE_PRIVATE_TABLE:
        set_table(vm, target, vm.private)
        return GO
    fuel = vm.fuel
    weight = vm.weight
    made = _new_object(vm, kind, number, tuple_item(blueprint, DATA))
    if not made:
        vm.fuel = fuel
        vm.need += vm.weight - weight
        vm.weight = weight
        return COLLECT
    set_object(vm, target, made)
    if kind == MAKE_GLOBAL:
        copy(target, raw_get(vm, vm.globals, target))
    return GO
