"""Loads a small chunk without the host, into a slab that `emberjit.runtime.loading.slabs` has lent."""

from typing import Final, cast

from emberjit.abi.chunks import (
    HOST_BYTES_PER_PROGRAM,
    LEAST_MAPPED_CODE,
    LONGEST_NAME,
    LONGEST_QUOTE,
    MOST_SLAB_SOURCE,
    WORKSPACE_SHARE_SHIFT,
    CompiledChunk,
    SlabChunk,
    SlabHeader,
)
from emberjit.abi.codes import BOUND, COLLECT, DECLINED, INVOKE, NIL
from emberjit.abi.feedback import PLANE_COUNT
from emberjit.abi.layout import Closure, State, String, Value
from emberjit.abi.prices import CHUNK_FUEL, COMPILER_WORK_FUEL, REQUEST_FUEL, SLOW_SCAN_SHIFT
from emberjit.fusion.kernels.chunks import compile_without_pause
from emberjit.fusion.packed import PackedImage
from emberjit.kernels.bridge.blueprints import load_chunk, new_host_object
from emberjit.kernels.builtins.arguments import builtin, give_object
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import whole_words
from emberjit.kernels.heap.strings import add_bytes, add_literal, begin_text, finish_text, new_string
from emberjit.kernels.heap.tagged import copy, is_string
from emberkit.structs import WORD, Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, move_bytes, pointer_to
from emberkit.workspace.layout import HEADER_BYTES, Workspace

_MOST_ARENA_BYTES: Final = 1 << 20
_LITERAL_MARK: Final = ord("=")
_FILE_MARK: Final = ord("@")
_TEXT_MODE: Final = ord("t")
_LINE_FEED: Final = ord("\n")
_DOTS: Final = len("...")


@kernel
def length_before(vm: State, string: String, byte: int, most: int) -> int:
    """Returns how many of a string's first `most` bytes come before this byte, or before a zero."""
    length = 0
    while length < most and string.text[length] != byte and string.text[length] != 0:
        length += 1
    return length


@kernel
def short_chunk_name(vm: State, name: String) -> String:
    """Returns what messages call a chunk whose name has no zero byte. May allocate."""
    begin_text(vm)
    if name.text[0] == _FILE_MARK and name.length - 1 > LONGEST_NAME:
        add_literal(vm, "...")
        add_bytes(vm, name.text + (name.length + _DOTS - LONGEST_NAME), LONGEST_NAME - _DOTS)
    elif name.text[0] == _FILE_MARK or name.text[0] == _LITERAL_MARK:
        add_bytes(vm, name.text + 1, min(name.length - 1, LONGEST_NAME))
    else:
        quoted = length_before(vm, name, _LINE_FEED, LONGEST_QUOTE)
        add_literal(vm, '[string "')
        add_bytes(vm, name.text, quoted)
        if quoted < name.length or quoted == LONGEST_QUOTE:
            add_literal(vm, "...")
        add_literal(vm, '"]')
    return finish_text(vm)


@inline
def _is_short_text(vm: State, argument: Value) -> bool:
    """Tells whether an argument is a short enough string, with no zero byte."""
    if not is_string(argument):
        return False
    return length_before(vm, argument.string, 0, MOST_SLAB_SOURCE) == argument.string.length


@inline
def _allows_text(vm: State, mode: Value) -> bool:
    if mode.tag == NIL:
        return True
    return _is_short_text(vm, mode) and length_before(vm, mode.string, _TEXT_MODE, WORD) < min(mode.string.length, WORD)


@inline
def _reading_fuel(vm: State, argument: Value) -> int:
    return 0 if argument.tag == NIL else argument.string.length >> SLOW_SCAN_SHIFT


@inline
def _make_function(vm: State, handle: int, weight: int, image: PackedImage, program: int, name: String) -> Closure:
    """Makes a chunk's main function, or none if the heap is full.

    It allocates just what the service's reply does. Otherwise the price of a collection, and the point at which memory
    runs out, would depend on the engine and on pauses.
    """
    is_named_twice = name.text[0] != _FILE_MARK or name.length - 1 > LONGEST_NAME
    short_name = short_chunk_name(vm, name)
    if not short_name:
        return cast(Closure, vm)
    chunk_name = cast(String, vm)
    if is_named_twice:
        chunk_name = new_string(vm, name.text, name.length)
        if not chunk_name:
            return cast(Closure, vm)
    owner = new_host_object(vm, handle, weight, 0)
    if not owner:
        return cast(Closure, vm)
    return load_chunk(vm, owner, image, program, short_name, chunk_name)


@inline
def _append(vm: State, compiled: CompiledChunk, source: String, name: String, args: Value) -> int:
    """Copies a chunk from the workspace to the slab, and gives its main function. It may decline or collect."""
    slab = pointer_to(SlabHeader, vm.slab)
    planes_size = (PLANE_COUNT - 1) * compiled.code_size
    program = slab.free + SlabChunk.SIZE
    image = program + compiled.program_size
    planes = image + compiled.image_size
    end = whole_words(planes + planes_size + source.length)
    if end > slab.end or compiled.code_size >= LEAST_MAPPED_CODE:
        return DECLINED
    chunk = pointer_to(SlabChunk, slab.free)
    chunk.program_size = compiled.program_size
    chunk.image_size = compiled.image_size
    chunk.source_size = source.length
    move_bytes(pointer_to(Bytes, program), pointer_to(Bytes, slab.workspace + compiled.program_at), chunk.program_size)
    move_bytes(pointer_to(Bytes, image), pointer_to(Bytes, slab.workspace + compiled.image_at), chunk.image_size)
    fill_bytes(pointer_to(Bytes, planes), 0, planes_size)
    move_bytes(pointer_to(Bytes, planes + planes_size), source.text, source.length)
    weight = HOST_BYTES_PER_PROGRAM + (planes + planes_size - program) + source.length + name.length
    weight_before = vm.weight
    closure = _make_function(vm, slab.handle, weight, pointer_to(PackedImage, image), program, name)
    if not closure:
        vm.need += vm.weight - weight_before
        vm.weight = weight_before
        return COLLECT
    slab.free = end
    return give_object(vm, args, closure)


@inline
def _try_slab(vm: State, args: Value, count: int) -> int:
    """Does the work of the service `_compile` for the same fuel, or returns `DECLINED` with nothing done."""
    name = args if (args + 1).tag == NIL else args + 1
    if not (vm.slab != 0 and _is_short_text(vm, args) and _is_short_text(vm, name) and _allows_text(vm, args + 2)):
        return DECLINED
    slab = pointer_to(SlabHeader, vm.slab)
    source = args.string
    room = min(_MOST_ARENA_BYTES, min(vm.memory_limit >> WORKSPACE_SHARE_SHIFT, max(vm.memory_limit - vm.live, 0)))
    space = pointer_to(Workspace, slab.workspace)
    output = compile_without_pause(space, slab.job, source.text, source.length, (HEADER_BYTES + room) & -WORD)
    if output == 0:
        return DECLINED
    compiled = pointer_to(CompiledChunk, slab.workspace + output)
    price = REQUEST_FUEL + count + CHUNK_FUEL + compiled.last_work * COMPILER_WORK_FUEL
    fuel = vm.fuel - price - _reading_fuel(vm, args) - _reading_fuel(vm, args + 1) - _reading_fuel(vm, args + 2)
    if vm.fuel_granted - vm.run_start - fuel > vm.fuel_limit:
        return DECLINED
    outcome = _append(vm, compiled, source, name.string, args)
    if outcome >= 0:
        vm.native_fuel += price  # Compiling would not save it.
        vm.fuel = fuel
    return outcome


@builtin("_compile_into_slab")
def compile_into_slab(vm: State, args: Value, count: int) -> int:
    """Stands before the service `_compile(source, name, mode)`, to which it is bound, and spares most trips to it."""
    if (args - 1).tag != BOUND or (args - 1).bound.count != 1:
        return fault(vm, "a slab needs a compiler behind it")
    outcome = _try_slab(vm, args, count)
    if outcome != DECLINED:
        return outcome
    copy(args - 1, (args - 1).bound.values)
    return INVOKE
