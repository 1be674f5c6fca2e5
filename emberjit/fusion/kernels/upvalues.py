"""Finds the upvalues that some code assigns. The others can be read late, at the instruction that uses them.

Variables that share a slot are taken together. News of an assignment goes out to the function that owns the variable,
and from there in to all that capture it.
"""

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import a_in, b_in, captures_of, functions_of, opcode_in
from emberc.bytecode.packed import PackedFunction
from emberjit.fusion.kernels.state import IS_TARGET, Fuser
from emberkit.structs import U32, Bytes, HalfWords, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import extend, item_at, take_zeroed
from emberkit.workspace.kernels.running import spend
from emberkit.workspace.layout import Vector

# Where an upvalue is assigned: in the function or one inside it, or anywhere else.
_WITHIN: Final = 1
_ELSEWHERE: Final = 2


class _Nesting(Struct):
    """A function, and one of which it makes closures."""

    parent: U32
    child: U32


@inline
def _sets_new_cell(space: Fuser, function: PackedFunction, at: int) -> bool:
    """Tells whether a `SET_CELL` is as in a recursive `local function`: done once, before anything can read it."""
    if at < function.start + 2 or (space.marks[at] | space.marks[at - 1]) & IS_TARGET:
        return False
    making = space.code[at - 2]
    is_new = opcode_in(making) == op.MAKE_CELL and a_in(making) == a_in(space.code[at])
    return is_new and opcode_in(space.code[at - 1]) == op.CLOSURE


@inline
def _nesting(space: Fuser, nestings: Vector, index: int) -> _Nesting:
    return cast(_Nesting, item_at(space, nestings, _Nesting.SIZE, index))


@inline
def _pass_outwards(space: Fuser, nesting: _Nesting, assigner: HalfWords) -> None:
    parent = functions_of(space.program) + nesting.parent
    child = functions_of(space.program) + nesting.child
    spend(space, 1 + child.capture_count)
    for number in range(child.first_capture, child.first_capture + child.capture_count):
        capture = captures_of(space.program) + number
        if space.is_assigned[number] & _WITHIN:
            if capture.is_local:
                assigner[capture.index] = nesting.parent + 1
            else:
                space.is_assigned[parent.first_capture + capture.index] |= _WITHIN


@inline
def _pass_inwards(space: Fuser, nesting: _Nesting, assigner: HalfWords, of_locals: bool) -> None:
    """Tells a child which of the parent's locals are assigned, or else which of its upvalues."""
    parent = functions_of(space.program) + nesting.parent
    child = functions_of(space.program) + nesting.child
    spend(space, 1 + child.capture_count)
    for number in range(child.first_capture, child.first_capture + child.capture_count):
        capture = captures_of(space.program) + number
        if capture.is_local:
            is_assigned = of_locals and assigner[capture.index] == nesting.parent + 1
        else:
            is_assigned = not of_locals and space.is_assigned[parent.first_capture + capture.index] != 0
        if is_assigned:
            space.is_assigned[number] |= _ELSEWHERE


@kernel
def find_assigned_upvalues(space: Fuser) -> None:
    """Fills in `is_assigned`. The targets of jumps must have been marked."""
    program = space.program
    space.is_assigned = cast(Bytes, take_zeroed(space, program.capture_count))
    nestings = cast(Vector, take_zeroed(space, Vector.SIZE))
    # The last function, counted from one, that was seen to assign each slot, and to make each function's closure.
    assigner = cast(HalfWords, take_zeroed(space, space.deepest * HalfWords.SIZE))
    maker = cast(HalfWords, take_zeroed(space, program.function_count * HalfWords.SIZE))
    for index in range(program.function_count - 1, -1, -1):
        function = functions_of(program) + index
        first_nesting = nestings.count
        for at in range(function.start, function.end):
            spend(space, 1)
            instruction = space.code[at]
            opcode = opcode_in(instruction)
            if opcode == op.SET_UPVALUE:
                space.is_assigned[function.first_capture + a_in(instruction)] |= _WITHIN
            elif opcode == op.SET_CELL and not _sets_new_cell(space, function, at):
                assigner[a_in(instruction)] = index + 1
            elif opcode == op.CLOSURE and maker[b_in(instruction)] != index + 1:
                maker[b_in(instruction)] = index + 1
                nesting = cast(_Nesting, extend(space, nestings, _Nesting.SIZE, 1))
                nesting.parent, nesting.child = index, b_in(instruction)
                _pass_outwards(space, nesting, assigner)
        for number in range(first_nesting, nestings.count):
            _pass_inwards(space, _nesting(space, nestings, number), assigner, True)
    for number in range(nestings.count - 1, -1, -1):
        _pass_inwards(space, _nesting(space, nestings, number), assigner, False)
