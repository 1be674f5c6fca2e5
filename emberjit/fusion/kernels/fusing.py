"""Turns a whole packed program into a packed image."""

from typing import cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.columns import TARGET, kind_of_b
from emberc.bytecode.kernels.reading import b_in, code_of, functions_of, locals_of, opcode_in
from emberc.bytecode.packed import PackedFunction, PackedProgram
from emberjit.fusion.forms import SITE_BYTES
from emberjit.fusion.kernels.functions import check_size, fuse_function, header_of
from emberjit.fusion.kernels.state import (
    CLOSES,
    DECLARES_LOCAL,
    IS_TARGET,
    ConstantUse,
    Fuser,
    NewHeader,
    NewImage,
    NewInstruction,
    NewString,
    Note,
)
from emberjit.fusion.kernels.upvalues import find_assigned_upvalues
from emberjit.fusion.packed import TraceRecord
from emberkit.structs import Bytes, HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import copy_in_slices, extend, fill_in_slices, grow_vector, take, take_zeroed
from emberkit.workspace.kernels.running import clear_state, spend


@inline
def _mark(space: Fuser, function: PackedFunction) -> None:
    """Gives a function's instructions their marks."""
    code = space.code
    marks = space.marks
    for at in range(function.start, function.end):
        spend(space, 1)
        opcode = opcode_in(code[at])
        if kind_of_b(opcode) == TARGET:
            marks[at + 1 + b_in(code[at])] |= IS_TARGET
        elif opcode == op.MARK_CLOSE:
            marks[function.start] |= CLOSES
    for number in range(function.local_count):
        spend(space, 1)
        start = (locals_of(space.program) + function.first_local + number).start
        if start < function.end:
            marks[start] |= DECLARES_LOCAL


@inline
def _survey(space: Fuser, program: PackedProgram) -> None:
    """Learns what must be known before any function is translated, and makes room for the work."""
    space.marks = cast(Bytes, take_zeroed(space, program.instruction_count))
    for index in range(program.function_count):
        _mark(space, functions_of(program) + index)
        space.deepest = max(space.deepest, (functions_of(program) + index).max_depth)
    find_assigned_upvalues(space)
    space.notes = cast(Note, take_zeroed(space, (space.deepest + 1) * Note.SIZE))
    space.uses = cast(ConstantUse, take_zeroed(space, program.constant_count * ConstantUse.SIZE))
    space.entries = cast(HalfWords, take(space, program.function_count * HalfWords.SIZE))
    space.labels = cast(HalfWords, take(space, program.instruction_count * HalfWords.SIZE))
    # Fused code has far fewer instructions than base code, which nearly always leaves room for the rest.
    usual_size = program.instruction_count * NewInstruction.SIZE + 2 * program.function_count * NewHeader.SIZE
    grow_vector(space, space.fused, 1, usual_size)


@inline
def _pack(space: Fuser) -> NewImage:
    """Moves the code up to make room for the image's other arrays, and adds any trace after it."""
    code_size = space.fused.count
    trace_size = space.trace.count * TraceRecord.SIZE
    entries_at = NewImage.SIZE + space.strings.count * NewString.SIZE
    sites_at = entries_at + space.program.function_count * HalfWords.SIZE
    code_at = (sites_at + space.sites.count * HalfWords.SIZE + NewInstruction.SIZE - 1) & -NewInstruction.SIZE
    check_size(space, max(code_at, max(space.sites.count * SITE_BYTES, space.program.size)))
    extend(space, space.fused, 1, code_at + trace_size)
    start = space.fused.items
    copy_in_slices(space, start + code_at, start, code_size)
    fill_in_slices(space, start, 0, code_at)
    copy_in_slices(space, start + NewImage.SIZE, space.strings.items, space.strings.count * NewString.SIZE)
    copy_in_slices(space, start + entries_at, space.entries, sites_at - entries_at)
    copy_in_slices(space, start + sites_at, space.sites.items, space.sites.count * HalfWords.SIZE)
    copy_in_slices(space, start + code_at + code_size, space.trace.items, trace_size)

    image = cast(NewImage, start)
    image.function_count, image.entries_at = space.program.function_count, entries_at
    image.string_count, image.strings_at = space.strings.count, NewImage.SIZE
    image.site_count, image.sites_at = space.sites.count, sites_at
    image.code_size, image.code_at = code_size, code_at
    return image


@kernel
def fuse_program(space: Fuser, program: PackedProgram, options: int) -> NewImage:
    """Fuses a verified program, with the options in `packed`.

    A longer job casts its workspace to a `Fuser`, and so gives up the state of its earlier stages, but not the arena.
    """
    clear_state(space, Fuser.SIZE)
    space.program = program
    space.code = code_of(program)
    space.options = options
    _survey(space, program)
    for index in range(program.function_count - 1, -1, -1):
        fuse_function(space, index)
    for index in range(program.function_count):
        spend(space, 1)
        header_of(space, index).plane_size = space.fused.count
    return _pack(space)


@kernel
def fuse_job(space: Fuser) -> None:
    """Turns a verified packed program into its image, followed by any trace."""
    image = fuse_program(space, cast(PackedProgram, space.input), space.option)
    space.output, space.output_size = cast(Bytes, image), space.fused.count
