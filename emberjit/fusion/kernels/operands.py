"""The fuser's model of the stack.

A push writes nothing. It leaves a note of where the value can be had, and the instruction that pops it takes it
from there. Only a note that nothing can use, or that is about to go stale, is written out as a move.
"""

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import a_in, opcode_in
from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi import codes
from emberjit.fusion.forms import FILLS, SLOT_BYTES
from emberjit.fusion.kernels.machines import lua_can_name
from emberjit.fusion.kernels.names import form, kinds
from emberjit.fusion.kernels.output import emit_fused, instruction_at, shared_site, size_of_string
from emberjit.fusion.kernels.state import IS_TARGET, Fuser, NewInstruction, Note
from emberjit.fusion.packed import A_FLOAT, A_STRING, A_TAG, FOR_REGISTERS, IN_SLOT, IN_UPVALUE, UNFUSED
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import quotient, unlikely


@inline
def note_of(space: Fuser, slot: int) -> Note:
    """Returns the note of a slot, which is counted in bytes."""
    return space.notes + quotient(slot, SLOT_BYTES)


@inline
def push(space: Fuser, slot: int, kind: int, value: int) -> None:
    """Notes where the value of a slot, which has just come into use, can be had."""
    note = note_of(space, slot)
    note.is_pending = True
    note.kind, note.value = kind, value
    space.pending[space.pending_count] = slot
    space.pending_count += 1


@inline
def _forget(space: Fuser, slot: int) -> None:
    """Removes a slot, which is most often the last, from those that are pending."""
    note_of(space, slot).is_pending = False
    index = space.pending_count = space.pending_count - 1
    moving = space.pending[index]
    while moving != slot:
        index -= 1
        moving, space.pending[index] = space.pending[index], moving


@inline
def tag_of(kind: int, value: int) -> int:
    """Returns the tag of a constant that is not a string."""
    return value if kind == A_TAG else codes.FLOAT if kind == A_FLOAT else codes.INTEGER


@inline
def payload_of(kind: int, value: int) -> int:
    """Returns a constant operand's payload, which is zero for nil and the booleans."""
    return 0 if kind == A_TAG else value


@inline
def _move(space: Fuser, target: int, source: int) -> NewInstruction:
    if space.unpaired_move_end == space.fused.count:
        earlier = instruction_at(space, space.fused.count - NewInstruction.SIZE)
        # A pair has the `live` of its second move, so a pause before it must not lose the source of its first.
        if earlier.live <= space.live:
            space.fused.count -= NewInstruction.SIZE
            space.unpaired_move_end = 0
            pair = emit_fused(space, form("MOVE_TWO"), earlier.a, earlier.b, source)
            pair.count = target
            return pair
    move = emit_fused(space, form("MOVE"), target, source, 0)
    space.unpaired_move_end = 0 if space.options & FOR_REGISTERS else space.fused.count
    return move


@kernel
def write_operand(space: Fuser, slot: int, kind: int, value: int) -> NewInstruction:
    """Emits what puts a noted value in a slot."""
    if kind == IN_SLOT:
        instruction = _move(space, slot, value)
    elif kind == IN_UPVALUE:
        instruction = emit_fused(space, form("GET_UPVALUE"), slot, value, 0)
    elif kind == A_STRING:
        tag = codes.STRING if size_of_string(space, value) <= MAX_SHORT_STRING else codes.LONG_STRING
        instruction = emit_fused(space, form("LOAD_STRING"), slot, 0, tag)
        instruction.site = shared_site(space, value)
    else:
        instruction = emit_fused(space, form("LOAD"), slot, 0, tag_of(kind, value))
        instruction.integer = payload_of(kind, value)
    instruction.results = FILLS
    return instruction


@kernel
def take_operand(space: Fuser, slot: int, usable: int) -> Note:
    """Pops a slot as an operand of one of these `kinds`, or else as itself. The note lasts until the next push."""
    note = note_of(space, slot)
    if note.is_pending:
        _forget(space, slot)
        if unlikely(space.options & FOR_REGISTERS != 0) and not lua_can_name(space, note, slot):
            usable = 0
        if usable >> note.kind & 1:
            return note
        write_operand(space, slot, note.kind, note.value)
    note.kind, note.value = IN_SLOT, slot
    return note


@inline
def take_slot(space: Fuser, slot: int) -> int:
    """Pops a slot, and returns one that holds its value."""
    return take_operand(space, slot, kinds("R")).value


@inline
def fill(space: Fuser, slot: int) -> int:
    """Makes sure that the slot itself holds its value."""
    return take_operand(space, slot, kinds("")).value


@kernel
def settle_notes(space: Fuser, first: int, writes: bool) -> None:
    """Ends the notes of the slots from `first` up, oldest first, and writes their values out if asked to."""
    kept = 0
    for index in range(space.pending_count):
        slot = space.pending[index]
        note = note_of(space, slot)
        if slot < first:
            space.pending[kept] = slot
            kept += 1
        else:
            note.is_pending = False
            if writes:
                write_operand(space, slot, note.kind, note.value)
    space.pending_count = kept


@inline
def fill_from(space: Fuser, first: int) -> None:
    """Writes out the values that are held back for the slots from `first` up."""
    if space.pending_count > 0:
        settle_notes(space, first, True)


@inline
def drop_from(space: Fuser, first: int) -> None:
    """Forgets the values that are held back for the slots from `first` up."""
    if space.pending_count > 0:
        settle_notes(space, first, False)


@kernel
def before_writing_slot(space: Fuser, slot: int) -> None:
    """Writes out the notes that refer to a slot which is about to change, and forgets its own."""
    index = 0
    while index < space.pending_count:
        note = note_of(space, space.pending[index])
        if note.kind == IN_SLOT and note.value == slot:
            fill(space, space.pending[index])
        else:
            index += 1
    if note_of(space, slot).is_pending:
        _forget(space, slot)


@inline
def current_opcode(space: Fuser) -> int:
    """Returns the opcode of the base instruction that is being translated."""
    return opcode_in(space.code[space.at])


@inline
def next_is(space: Fuser, one: int, other: int) -> bool:
    """Tells whether the next base instruction is one of these two, and may be fused with the current one."""
    opcode = opcode_in(space.code[space.at + 1])
    is_wanted = opcode == one or opcode == other
    return is_wanted and not space.options & UNFUSED and not space.marks[space.at + 1] & IS_TARGET


@kernel
def emit_with_result(space: Fuser, form: int, slot: int, b: int, c: int) -> NewInstruction:
    """Emits an instruction whose result goes to its slot, or to the local that the next one would move it to."""
    if next_is(space, op.SET_LOCAL, op.SET_LOCAL):
        space.at += 1
        slot = a_in(space.code[space.at]) * SLOT_BYTES
        before_writing_slot(space, slot)
    return emit_fused(space, form, slot, b, c)


@inline
def take_value(space: Fuser, slot: int) -> Note:
    """Pops a value to store or return: a slot, or any constant but a string."""
    return take_operand(space, slot, kinds("RIFT"))


@inline
def set_value(instruction: NewInstruction, value: Note) -> None:
    """Puts what `take_value` gave in an instruction's `c` and `integer`."""
    if value.kind == IN_SLOT:
        instruction.c = value.value
    else:
        instruction.c, instruction.integer = tag_of(value.kind, value.value), payload_of(value.kind, value.value)


@inline
def string_in_slot(space: Fuser, constant: int, slot: int) -> int:
    """Loads a string that no operand can name into a slot above the stack."""
    space.live = slot + SLOT_BYTES
    write_operand(space, slot, A_STRING, constant).results = 0
    return slot
