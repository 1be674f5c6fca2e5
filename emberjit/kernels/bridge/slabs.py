"""Loading a small chunk without the host, into a slab that it has lent. `emberjit.runtime.slabs` is its side."""

from typing import Final, cast

from emberjit.abi.chunks import (
    LONGEST_NAME,
    LONGEST_QUOTE,
    MOST_SLAB_SOURCE,
    WORKSPACE_SHARE_SHIFT,
    CompiledChunk,
    SlabChunk,
)
from emberjit.abi.codes import BOUND, COLLECT, DECLINED, GO, INVOKE, NIL
from emberjit.abi.feedback import PLANE_COUNT
from emberjit.abi.layout import SlabOwner, State, String, Userdata, Value
from emberjit.abi.prices import CHUNK_FUEL, COMPILER_WORK_FUEL, REQUEST_FUEL, SLOW_SCAN_SHIFT
from emberjit.fusion.kernels.chunks import compile_without_pause
from emberjit.fusion.packed import PackedImage
from emberjit.kernels.bridge.tape import load_chunk, new_host_object
from emberjit.kernels.builtins.arguments import builtin, give_object
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import has_room, whole_words
from emberjit.kernels.heap.strings import add_bytes, add_literal, begin_text, finish_text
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
def lend_slab(vm: State, handle: int, address: int, size: int, workspace: int, job: int) -> int:
    """Makes a slab the one that `load` fills, at no cost in fuel. Gives `GO` or `COLLECT`."""
    if not has_room(vm, size + SlabOwner.SIZE):
        return COLLECT
    fuel = vm.fuel
    slab = cast(SlabOwner, new_host_object(vm, handle, size, SlabOwner.SIZE - Userdata.SIZE))
    slab.free, slab.end = address, address + size
    slab.workspace = workspace
    slab.job = job
    vm.slab = slab
    vm.fuel = fuel
    return GO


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
def _append(vm: State, compiled: CompiledChunk, source: String, name: String, args: Value) -> int:
    """Copies a chunk from the workspace to the slab, and gives its main function. It may decline or collect."""
    slab = vm.slab
    planes_size = (PLANE_COUNT - 1) * compiled.code_size
    program = slab.free + SlabChunk.SIZE
    image = program + compiled.program_size
    planes = image + compiled.image_size
    end = whole_words(planes + planes_size + source.length)
    if end > slab.end:
        return DECLINED
    short_name = short_chunk_name(vm, name)
    if not short_name:
        return COLLECT
    chunk = pointer_to(SlabChunk, slab.free)
    chunk.program_size = compiled.program_size
    chunk.image_size = compiled.image_size
    chunk.source_size = source.length
    move_bytes(pointer_to(Bytes, program), pointer_to(Bytes, slab.workspace + compiled.program_at), chunk.program_size)
    move_bytes(pointer_to(Bytes, image), pointer_to(Bytes, slab.workspace + compiled.image_at), chunk.image_size)
    fill_bytes(pointer_to(Bytes, planes), 0, planes_size)
    move_bytes(pointer_to(Bytes, planes + planes_size), source.text, source.length)
    closure = load_chunk(vm, slab, pointer_to(PackedImage, image), program, short_name, name)
    if closure:
        slab.free = end
    return give_object(vm, args, closure)


@inline
def _try_slab(vm: State, args: Value, count: int) -> int:
    """Does the work of the service `_compile` for the same fuel, or returns `DECLINED` with nothing done."""
    name = args if (args + 1).tag == NIL else args + 1
    if not (bool(vm.slab) and _is_short_text(vm, args) and _is_short_text(vm, name) and _allows_text(vm, args + 2)):
        return DECLINED
    slab = vm.slab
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
