"""Translates one function, and lays it out: its header, instructions and captures."""

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.columns import takes_open
from emberc.bytecode.kernels.reading import a_in, b_in, captures_of, depths_of, functions_of, opcode_in
from emberc.bytecode.packed import PackedFunction
from emberjit.fusion.forms import LIVE_OPEN, SCRATCH_SLOTS, SLOT_BYTES
from emberjit.fusion.kernels.control import fuse_control
from emberjit.fusion.kernels.machines import waits_for_accumulator
from emberjit.fusion.kernels.operands import fill, fill_from, note_of
from emberjit.fusion.kernels.operators import fuse_operator
from emberjit.fusion.kernels.output import instruction_at
from emberjit.fusion.kernels.state import (
    CLOSES,
    DECLARES_LOCAL,
    IS_TARGET,
    MOST_NOTES,
    Fuser,
    NewHeader,
    NewInstruction,
)
from emberjit.fusion.kernels.tables import fuse_table
from emberjit.fusion.kernels.variables import fuse_variable
from emberjit.fusion.packed import FOR_ACCUMULATOR, LABEL, LIBRARY, REACHED, TRACED, UNFUSED, TraceRecord
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, unlikely
from emberkit.workspace.kernels.containers import extend, item_at
from emberkit.workspace.kernels.running import fail, spend

_MOST_BYTES: Final = (1 << 31) - 1
"""Distances in an image, and in the block of its sites, are signed half words."""


@inline
def check_size(space: Fuser, size: int) -> None:
    """Fails the job if `size` bytes are more than an image can address."""
    if size > _MOST_BYTES:
        fail(space, "the program is too large to run: its code or its constants would take over 2 GB", 0, 0, 0)


@inline
def _add_to_trace(space: Fuser, kind: int, slot: int, value: int) -> None:
    record = cast(TraceRecord, extend(space, space.trace, TraceRecord.SIZE, 1))
    record.offset = space.at
    record.kind = kind
    record.slot, record.value = slot, value


@inline
def _trace_notes(space: Fuser) -> None:
    _add_to_trace(space, REACHED, 0, 0)
    for index in range(space.pending_count):
        note = note_of(space, space.pending[index])
        _add_to_trace(space, note.kind, space.pending[index], note.value)


@inline
def _translate(space: Fuser, instruction: int, top: int) -> None:
    """Translates a base instruction, and moves `at` on over the next if that is absorbed."""
    opcode, a, b = opcode_in(instruction), a_in(instruction), b_in(instruction)
    if opcode <= op.SET_UPVALUE or opcode == op.CLOSURE or opcode == op.MARK_CLOSE or opcode == op.CLOSE:
        fuse_variable(space, opcode, a, b, top)
    elif opcode <= op.EXTEND_OPEN or opcode == op.CONCAT:
        fuse_table(space, opcode, a, b, top)
    elif opcode <= op.GE:
        fuse_operator(space, opcode, top - SLOT_BYTES)
    else:
        fuse_control(space, opcode, a, b, top)


@inline
def _hold_back(space: Fuser, opcode: int, top: int) -> None:
    """Writes out the notes that unfused code, or code for the accumulator machine, may not keep."""
    if space.options & UNFUSED:
        fill_from(space, 0)
        space.unpaired_move_end = 0
    elif opcode != op.GET_LOCAL and note_of(space, top).is_pending:
        if not waits_for_accumulator(opcode, opcode_in(space.code[space.at + 1])):
            fill(space, top)


@inline
def _translate_all(space: Fuser, function: PackedFunction) -> None:
    options = space.options
    depths = depths_of(space.program)
    space.at = function.start
    while space.at < function.end:
        spend(space, 1)
        at = space.at
        instruction = space.code[at]
        top = depths[at] * SLOT_BYTES
        space.live = LIVE_OPEN if takes_open(opcode_in(instruction)) else top
        if unlikely(options & TRACED != 0):
            _trace_notes(space)
        # A stale value in the slot of a named variable would stay alive for as long as the variable does.
        if space.marks[at] & (IS_TARGET | DECLARES_LOCAL) or space.pending_count > MOST_NOTES:
            space.progress = at - function.start
            fill_from(space, 0)
            if space.marks[at] & IS_TARGET:
                space.labels[at] = space.fused.count
                space.unpaired_move_end = 0
                if options & TRACED:
                    _add_to_trace(space, LABEL, 0, space.fused.count)
        space.progress = at + 1 - function.start
        _translate(space, instruction, top)
        if unlikely(options & (UNFUSED | FOR_ACCUMULATOR) != 0):
            _hold_back(space, opcode_in(instruction), top)
        space.at += 1


@inline
def _resolve_jumps(space: Fuser) -> None:
    places = cast(HalfWords, space.jumps.items)
    for index in range(space.jumps.count):
        spend(space, 1)
        instruction = instruction_at(space, places[index])
        instruction.jump = space.labels[instruction.jump] - places[index]
    space.jumps.count = 0


@inline
def _add_captures(space: Fuser, function: PackedFunction) -> None:
    """Ends a function with its captures, and with zeros up to a whole number of instructions."""
    size = (function.capture_count * HalfWords.SIZE + NewInstruction.SIZE - 1) & -NewInstruction.SIZE
    captures = cast(HalfWords, extend(space, space.fused, 1, size))
    fill_bytes(captures, 0, size)
    for number in range(function.capture_count):
        capture = captures_of(space.program) + function.first_capture + number
        captures[number] = 2 * capture.index + capture.is_local
    spend(space, function.capture_count)


@inline
def header_of(space: Fuser, index: int) -> NewHeader:
    """Returns the header that has been written for a function."""
    return cast(NewHeader, item_at(space, space.fused, 1, space.entries[index]))


@kernel
def fuse_function(space: Fuser, index: int) -> None:
    """Adds a function to the code. The later ones, of which it may make closures, must be there already."""
    function = functions_of(space.program) + index
    entry = space.entries[index] = space.fused.count
    fill_bytes(extend(space, space.fused, 1, NewHeader.SIZE), 0, NewHeader.SIZE)
    space.first_capture = function.first_capture
    space.closes = space.marks[function.start] & CLOSES != 0
    _translate_all(space, function)
    captures = space.fused.count - entry
    _add_captures(space, function)
    check_size(space, space.fused.count)
    _resolve_jumps(space)

    header = header_of(space, index)
    header.arity = -1 if function.is_vararg else function.parameters
    header.parameters = function.parameters
    header.capture_count = function.capture_count
    header.is_library = 1 if space.options & LIBRARY else 0
    header.frame_bytes = (function.max_depth + SCRATCH_SLOTS) * SLOT_BYTES
    header.captures = captures
    header.number = index
