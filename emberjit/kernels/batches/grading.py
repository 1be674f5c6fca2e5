"""Compiles, sets up and runs submission after submission, without returning to Python.

It takes only those that are soon done and never need the host. Any other keeps a pending row. Nothing outside the array
can tell that it ran, so the host starts it afresh in the ordinary way.
"""

from typing import Final, cast

from emberc.bytecode.kernels.reading import locals_of, text_of
from emberjit.abi.chunks import HOST_BYTES_PER_PROGRAM, CompiledChunk
from emberjit.abi.codes import CLOSURE, FINISHED, GO, INVOKE, OUT_OF_FUEL
from emberjit.abi.feedback import PLANE_COUNT
from emberjit.abi.layout import CARD_SHIFT, HEAP_START, NO_CARD, Closure, State, String
from emberjit.abi.results import NEEDS_ROOM
from emberjit.abi.rows import HELD_SLOTS, Grading, RowSource
from emberjit.fusion.kernels.chunks import compile_without_pause
from emberjit.fusion.packed import PackedImage
from emberjit.kernels.batches.isolation import forget_offsets
from emberjit.kernels.batches.running import run_rows, wait_for_call
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.bridge.blueprints import load_chunk, new_host_object
from emberjit.kernels.diagnostics.positions import program_of, prototype_of
from emberjit.kernels.heap.strings import grow_string_table, new_literal
from emberjit.kernels.heap.tagged import copy, set_object
from emberjit.kernels.tables.lookup import raw_get
from emberjit.limits import SLICE_FUEL
from emberkit.structs import WORD, Bytes, HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, call_address, compare_bytes, fill_bytes, move_bytes, pointer_to
from emberkit.workspace.layout import HEADER_BYTES, Workspace

GUARD_REACH = HOST_VALUES

_MOST_ARENA_BYTES: Final = 1 << 20
_ROOM: Final = 256 << 10
"""What set-up, or a row, may allocate before it collects."""
_FUEL_PER_SUBMISSION: Final = 20_000
"""What compiling and copying count as, towards the end of a slice."""


@inline
def _room_left(vm: State) -> int:
    """Returns how much may be allocated with no risk of passing the memory limit unnoticed."""
    return min(_ROOM, (vm.memory_limit - (vm.free - HEAP_START + vm.weight)) & -WORD)


@inline
def _load(vm: State, grading: Grading) -> Closure:
    """Compiles the current submission, and gives its main function or none. Its code stays in the workspace."""
    start = grading.source_ends[grading.number]
    size = grading.source_ends[grading.number + 1] - start - 1
    limit = (HEADER_BYTES + min(_MOST_ARENA_BYTES, vm.memory_limit)) & -WORD
    space = pointer_to(Workspace, grading.workspace)
    output = compile_without_pause(space, grading.job, grading.sources + start, size, limit)
    if output == 0:
        return cast(Closure, vm)
    compiled = pointer_to(CompiledChunk, grading.workspace + output)
    name = new_literal(vm, "script")
    weight = HOST_BYTES_PER_PROGRAM + size + compiled.program_size + compiled.image_size
    owner = new_host_object(vm, 0, weight + (PLANE_COUNT - 1) * compiled.code_size, 0)
    if not name or not owner:
        return cast(Closure, vm)
    image = pointer_to(PackedImage, grading.workspace + compiled.image_at)
    return load_chunk(vm, owner, image, grading.workspace + compiled.program_at, name, cast(String, vm))


@inline
def _set_up(vm: State, grading: Grading) -> bool:
    """Runs the current submission, and leaves its function at the bottom of the stack. Tells whether it could."""
    vm.heap_limit = vm.free + max(_room_left(vm), 0)
    chunk = _load(vm, grading)
    if not chunk:
        return False
    wait_for_call(vm)
    vm.callee = vm.thread.stack + (HELD_SLOTS + 1)
    set_object(vm, vm.callee, chunk)
    vm.top = vm.callee + 1
    vm.action = INVOKE
    vm.run_start = vm.fuel_granted - vm.fuel
    vm.fuel = SLICE_FUEL
    vm.fuel_granted = vm.run_start + SLICE_FUEL
    if call_address(grading.loop.interpret, vm, vm.nil, 0) != FINISHED or vm.output_length != 0:
        return False
    function = vm.thread.stack + 1
    copy(function, raw_get(vm, vm.globals, function + 1))
    return function.tag == CLOSURE and function.closure.function.is_library == 0


@inline
def _column_named(grading: Grading, name: Bytes, length: int) -> int:
    """Returns the place of the column with this name, or -1."""
    loop = grading.loop
    for column in range(grading.column_count):
        start = loop.name_ends[column]
        if loop.name_ends[column + 1] - start == length and compare_bytes(loop.names + start, name, length) == 0:
            return column
    return -1


@inline
def _choose_columns(vm: State, grading: Grading, closure: Closure) -> bool:
    """Gives the loop a column for each of a function's parameters, and tells whether there is one for each."""
    loop = grading.loop
    program = program_of(vm, closure)
    prototype = prototype_of(vm, closure)
    count = grading.column_count if grading.is_by_position != 0 else prototype.parameters
    if grading.is_by_position == 0 and (prototype.is_vararg != 0 or count > grading.column_count):
        return False
    for index in range(count):
        column = index
        if grading.is_by_position == 0:
            parameter = locals_of(program) + (prototype.first_local + index)
            column = _column_named(grading, text_of(program) + parameter.name_start, parameter.name_size)
            if column < 0:
                return False
        target = pointer_to(Bytes, loop.sources + index * RowSource.SIZE)
        move_bytes(target, cast(Bytes, grading.columns + column), RowSource.SIZE)
    loop.source_count = count
    loop.entry_fuel = grading.entry_fuel + count
    return True


@inline
def _keep_state(vm: State, grading: Grading) -> bool:
    """Makes the present state the one that rows start from, and tells whether there was room to.

    The write barrier does not cover the table of strings, so that is moved to the end, as a collection would.
    """
    loop = grading.loop
    if not grow_string_table(vm, vm.string_mask + 1) or vm.free > grading.image_capacity or _room_left(vm) <= 0:
        return False
    move_bytes(pointer_to(Bytes, loop.pristine), cast(Bytes, vm), vm.free)
    vm.boundary = byte_span(vm, vm.strings)
    vm.last_card = NO_CARD
    fill_bytes(pointer_to(Bytes, vm.card_links), 0, ((vm.boundary >> CARD_SHIFT) + 1) * HalfWords.SIZE)
    loop.room = _room_left(vm)
    loop.most_free = vm.free + _ROOM
    loop.collections = vm.collections
    forget_offsets(vm, loop)
    return True


@inline
def _run_cases(vm: State, grading: Grading) -> int:
    loop = grading.loop
    first = grading.number * loop.stop
    loop.tags = grading.tags + first
    loop.payloads = grading.payloads + first
    loop.fuel = grading.fuel + first
    loop.row = 0
    loop.is_running = 0
    loop.ending = 0
    status = run_rows(vm, loop)
    slices = 1
    # A row that is out of fuel for good has been marked, unless it has printed.
    while status == OUT_OF_FUEL and slices < grading.most_slices and vm.output_length == 0:
        status = run_rows(vm, loop)
        slices += 1
    return status


@kernel
def grade_submissions(vm: State, grading: Grading) -> int:
    """Runs submissions from `grading.number` on, for about a slice. Gives `GO`, or `NEEDS_ROOM` for the current one."""
    spent = 0
    while grading.number < grading.stop and spent < SLICE_FUEL:
        vm.free = grading.base_size
        move_bytes(cast(Bytes, vm), grading.base, grading.base_size)
        before = vm.fuel_granted - vm.fuel
        is_ready = _set_up(vm, grading) and _choose_columns(vm, grading, (vm.thread.stack + 1).closure)
        if is_ready and _keep_state(vm, grading) and _run_cases(vm, grading) == NEEDS_ROOM:
            return NEEDS_ROOM
        spent += vm.fuel_granted - vm.fuel - before + _FUEL_PER_SUBMISSION
        grading.number += 1
    return GO
