"""Writes steps, and keeps track of where each value on the stack is.

A slot of the frame holds a local, or the value at one depth of the stack. `local.get` and constants make no step:
they are deferred on the stack, and become operands.
"""

from typing import Final, cast

from emberjit.fusion.wasm.kernels.rules import CONST_FORM, COPY_FORM, LOCAL_GET
from emberjit.fusion.wasm.layout import IS_CONSTANT, NO_PRODUCER, DraftStep, StackValue, StepWorkspace
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend

_MOST_DEFERRED: Final = 8
"""Only this many values at the top of the stack may be outside their own slots, which bounds each search."""

# Steps


@inline
def step_at(space: StepWorkspace, index: int) -> DraftStep:
    """Returns a step. The pointer goes stale when another is added."""
    return cast(DraftStep, space.made.steps.items) + index


@kernel
def put_wasm_step(space: StepWorkspace, form: int, a: int, b: int, target: int) -> DraftStep:
    """Adds a step whose other fields are zero."""
    spend(space, 1)
    if space.order.notes_origins:
        cast(HalfWords, extend(space, space.made.origins, HalfWords.SIZE, 1))[0] = space.op.origin
    step = cast(DraftStep, extend(space, space.made.steps, DraftStep.SIZE, 1))
    step.opcode = form
    step.a = a
    step.b = b
    step.target = target
    step.constant = 0
    space.producer = NO_PRODUCER
    return step


@inline
def last_step(space: StepWorkspace) -> DraftStep:
    """Returns the step that was written last."""
    return step_at(space, space.made.steps.count - 1)


@inline
def take_back_step(space: StepWorkspace) -> DraftStep:
    """Removes the last step, so that the next can do its work too. It can be read until that is added."""
    step = last_step(space)
    space.made.steps.count -= 1
    if space.order.notes_origins:
        space.made.origins.count -= 1
    return step


@kernel
def copy_wasm_value(space: StepWorkspace, target: int, value: StackValue) -> None:
    """Adds a step that puts a value in a slot, unless it is there."""
    if value.slot == target:
        return
    if value.slot == IS_CONSTANT:
        put_wasm_step(space, CONST_FORM, 0, 0, target).constant = value.constant
    else:
        put_wasm_step(space, COPY_FORM, value.slot, 0, target)
    space.producer = LOCAL_GET


@inline
def slot_of(space: StepWorkspace, value: StackValue, spare: int) -> int:
    """Returns the slot of an operand. A constant is first put in the spare slot of this number."""
    if value.slot != IS_CONSTANT:
        return value.slot
    copy_wasm_value(space, space.first_spare + spare, value)
    return space.first_spare + spare


# The stack


@inline
def own_slot(space: StepWorkspace, depth: int) -> int:
    """Returns the slot for a depth of the stack, which lies above the locals."""
    return space.code.locals.count + depth


@inline
def has_just_made(space: StepWorkspace, value: StackValue) -> bool:
    """Tests whether the last step made this value. A slot of the stack is read once, so the reader may change it."""
    is_on_stack = value.slot >= space.code.locals.count
    return is_on_stack and space.producer != NO_PRODUCER and last_step(space).target == value.slot


@inline
def pop_values(space: StepWorkspace, count: int) -> StackValue:
    """Pops values, and returns the lowest. They can be read until the next push."""
    space.height -= count
    return space.values + space.height


@inline
def push_results(space: StepWorkspace, count: int) -> None:
    """Pushes values that are in their own slots."""
    spend(space, count)
    for depth in range(space.height, space.height + count):
        (space.values + depth).slot = own_slot(space, depth)
    space.height += count


@inline
def lowest_deferred(space: StepWorkspace) -> int:
    """Returns the depth below which every value is in its own slot."""
    return max(space.height - _MOST_DEFERRED, 0)


@inline
def materialize(space: StepWorkspace, depth: int) -> None:
    """Copies a deferred value to its own slot."""
    value = space.values + depth
    if value.slot != own_slot(space, depth):
        copy_wasm_value(space, own_slot(space, depth), value)
        value.slot = own_slot(space, depth)


@kernel
def materialize_wasm_stack(space: StepWorkspace) -> None:
    """Puts every value in its own slot, as jumps and calls need."""
    for depth in range(lowest_deferred(space), space.height):
        materialize(space, depth)


@inline
def make_room(space: StepWorkspace) -> None:
    """Materializes the value that one more push would take too far from the top."""
    if space.height >= _MOST_DEFERRED:
        materialize(space, space.height - _MOST_DEFERRED)


@kernel
def defer_wasm_value(space: StepWorkspace, slot: int, constant: int) -> None:
    """Pushes a local or a constant, without copying it."""
    make_room(space)
    value = space.values + space.height
    value.slot = slot
    value.constant = constant
    space.height += 1
