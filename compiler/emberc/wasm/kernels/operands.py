"""Keeps the validator's stack of types, and writes the stack code."""

from typing import Final, cast

from emberc.wasm.kernels.accessors import add_record
from emberc.wasm.kernels.reading import refuse
from emberc.wasm.layout import DEEPEST_STACK, ModuleWorkspace, Span, StackOp
from emberc.wasm.operations import LABEL
from emberc.wasm.types import ANY_CODE
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, move_bytes, unlikely
from emberkit.workspace.kernels.running import spend

_VALUES_PER_FUEL: Final = 4


@inline
def use_effort(space: ModuleWorkspace, effort: int) -> None:
    """Counts moved values against what the function may move."""
    space.effort_left -= effort
    if unlikely(space.effort_left < 0):
        refuse(space, "the code moves too many values, for one function or for the size of the module", 0, 0)


@kernel
def pop_wasm_operand(space: ModuleWorkspace, wanted: int) -> int:
    """Pops a value of the wanted type, and returns the type that it has. Either may be left open."""
    if space.depth == space.floor:
        if not space.block.has_jumped:
            refuse(space, "type mismatch: expected {0:type}, found nothing", wanted, 0)
        return ANY_CODE
    space.depth -= 1
    found = space.stack[space.depth]
    if found != wanted and found != ANY_CODE and wanted != ANY_CODE:
        refuse(space, "type mismatch: expected {0:type}, found {1:type}", wanted, found)
    return found


@inline
def pop(space: ModuleWorkspace, wanted: int) -> None:
    """Pops a value of the wanted type, with no call if it is there."""
    if likely(space.depth > space.floor and space.stack[space.depth - 1] == wanted):
        space.depth -= 1
    else:
        pop_wasm_operand(space, wanted)


@inline
def _deepen(space: ModuleWorkspace, count: int) -> int:
    """Makes the stack deeper by `count` values, and returns its old depth."""
    use_effort(space, count)
    depth = space.depth
    if unlikely(depth + count > DEEPEST_STACK):
        refuse(space, "the operand stack is deeper than the limit of {0:,}", DEEPEST_STACK, 0)
    space.depth = depth + count
    return depth


@inline
def push(space: ModuleWorkspace, kind: int) -> None:
    """Pushes one type on the validator's stack."""
    space.stack[_deepen(space, 1)] = kind


@kernel
def pop_wasm_operands(space: ModuleWorkspace, types: Span) -> None:
    """Pops values of the listed types, the last first."""
    use_effort(space, types.size)
    spend(space, types.size)
    for index in range(types.size):
        pop(space, space.input[types.start + types.size - 1 - index])


@kernel
def push_wasm_operands(space: ModuleWorkspace, types: Span) -> None:
    """Pushes the types that lie in a span of the module."""
    if types.size > 0:
        move_bytes(space.stack + _deepen(space, types.size), space.input + types.start, types.size)


@kernel
def keep_stack_op(space: ModuleWorkspace, opcode: int, pops: int, pushes: int, moved: int) -> None:
    """Adds the current instruction to the stack code. Its fuel grows with the values that it pops, pushes or moves."""
    if opcode != LABEL:
        space.position += 1 + (pops + pushes + moved) // _VALUES_PER_FUEL
    op = cast(StackOp, add_record(space, space.code.ops, StackOp.SIZE))
    op.opcode = opcode
    op.first = space.first
    op.second = space.second
    op.kind = space.kind
    op.pops = pops
    op.pushes = pushes
    op.origin = space.blamed
    op.position = space.position
    op.depth = space.depth
    space.code.deepest = max(space.code.deepest, space.depth)


@inline
def emit(space: ModuleWorkspace, opcode: int, pops: int, pushes: int, moved: int) -> None:
    """Keeps the current instruction, if stack code is wanted and the instruction can be reached."""
    if space.is_live:
        keep_stack_op(space, opcode, pops, pushes, moved)
