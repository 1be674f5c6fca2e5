"""Translates labels and jumps. A comparison is fused into the branch that uses it.

Fuel costs nothing in straight code. A call pays for its whole function, a jump pays for the distance that it goes
back or is refunded what it skips, and a return is refunded the rest.

At a label that is jumped to, and after a branch, every value is in its own slot. Native code relies on that.
"""

from typing import Final, cast

from emberc.wasm import operations
from emberc.wasm.kernels.accessors import add_record, label_at
from emberc.wasm.layout import StackOp
from emberjit.fusion.wasm.kernels.calling import refund
from emberjit.fusion.wasm.kernels.rules import CONST_FORM, COUNT_FORM, I32_NE, JUMP_FORM, StepRule, step_rule
from emberjit.fusion.wasm.kernels.writing import (
    copy_wasm_value,
    has_just_made,
    last_step,
    materialize_wasm_stack,
    own_slot,
    pop_values,
    push_results,
    put_wasm_step,
    slot_of,
    step_at,
    take_back_step,
)
from emberjit.fusion.wasm.layout import NO_PRODUCER, DraftStep, LoopSteps, StackValue, StepWorkspace, StraightRun
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, span
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend

_SMALL_RANGE: Final = 1 << 32
"""A jump has room for a signed constant of 32 bits."""


@kernel
def begin_straight_code(space: StepWorkspace, first: StackOp) -> None:
    """Starts a run of steps that is entered only at its start, which is the instruction `first`."""
    space.is_reachable = True
    space.producer = NO_PRODUCER
    run = cast(StraightRun, extend(space, space.made.runs, StraightRun.SIZE, 1))
    run.step = space.made.steps.count
    run.instruction = span(cast(StackOp, space.code.ops.items), first)
    if space.order.is_counted:
        put_wasm_step(space, COUNT_FORM, 0, 0, 0).small = run.instruction


@kernel
def translate_label(space: StepWorkspace) -> None:
    """Places a label, unless code only falls through to it."""
    label = label_at(space, space.op.first)
    space.handler = label.handler
    if space.is_reachable:
        if not label.is_target:
            return
        materialize_wasm_stack(space)
    space.height = label.height
    push_results(space, label.types.size)
    (space.places + space.op.first).start = space.made.steps.count
    begin_straight_code(space, space.op + 1)


@kernel
def aim_last_step(space: StepWorkspace, number: int) -> None:
    """Makes the last step jump to a label. Its fuel is the distance back to there: a refund if that lies ahead."""
    step = last_step(space)
    step.low = number
    step.high = space.op.position - label_at(space, number).position
    (space.places + number).end = space.made.steps.count
    cast(HalfWords, extend(space, space.jumps, HalfWords.SIZE, 1))[0] = space.made.steps.count - 1


@inline
def _aim_at_step(space: StepWorkspace, jump: int, destination: int) -> None:
    step_at(space, jump).low = (destination - jump) * DraftStep.SIZE


@inline
def _must_move(space: StepWorkspace, number: int) -> bool:
    """Tests whether the values that a label takes are higher on the stack than it wants them."""
    label = label_at(space, number)
    return label.types.size > 0 and space.height != label.height + label.types.size


@kernel
def move_and_jump(space: StepWorkspace, number: int) -> None:
    """Moves the values that a label takes into place, and jumps to it."""
    label = label_at(space, number)
    taken = space.values + (space.height - label.types.size)
    spend(space, label.types.size)
    for index in range(label.types.size):
        copy_wasm_value(space, own_slot(space, label.height + index), taken + index)
    put_wasm_step(space, JUMP_FORM, 0, 0, 0)
    aim_last_step(space, number)


@inline
def _fall_through(space: StepWorkspace) -> None:
    """Removes the jump that `move_and_jump` has just added, if its label comes next."""
    following = space.op + 1
    if following.opcode == operations.LABEL and following.first == last_step(space).low:
        take_back_step(space)
        space.jumps.count -= 1


@kernel
def translate_br(space: StepWorkspace) -> None:
    """Translates `br`, which moves its label's values into place and jumps."""
    materialize_wasm_stack(space)
    move_and_jump(space, space.op.first)
    _fall_through(space)
    space.is_reachable = False


@inline
def _put_branch(space: StepWorkspace, condition: StackValue, is_negated: bool) -> None:
    """Adds a step that jumps if the condition is not zero, or else if it is, and is yet to be aimed."""
    rule = step_rule(I32_NE)
    has_constant = True
    if has_just_made(space, condition) and step_rule(space.producer).opposite != 0:
        rule = step_rule(space.producer)
        comparison = take_back_step(space)
        has_constant = comparison.opcode == rule.constant_form
        left = comparison.a
        right = comparison.constant if has_constant else comparison.b
    else:
        left = slot_of(space, condition, 0)
        right = 0
    if has_constant and rule.is_wide and not below(right + _SMALL_RANGE // 2, _SMALL_RANGE):
        put_wasm_step(space, CONST_FORM, 0, 0, space.first_spare + 1).constant = right
        right = space.first_spare + 1
        has_constant = False
    if is_negated:
        rule = step_rule(rule.opposite)
    put_wasm_step(space, rule.jump_constant_form if has_constant else rule.jump_form, left, 0, 0).small = right


@kernel
def translate_branch(space: StepWorkspace) -> None:
    """Translates `br_if` or `br_unless`. One that must move values jumps over the moves if it is not taken."""
    number = space.op.first
    condition = pop_values(space, 1)
    materialize_wasm_stack(space)
    must_move = _must_move(space, number)
    _put_branch(space, condition, must_move or space.op.opcode == operations.BR_UNLESS)
    if must_move:
        branch = space.made.steps.count - 1
        move_and_jump(space, number)
        _aim_at_step(space, branch, space.made.steps.count)
    else:
        aim_last_step(space, number)
    begin_straight_code(space, space.op + 1)


@kernel
def translate_br_table(space: StepWorkspace, rule: StepRule) -> None:
    """Adds a step that chooses, a jump for each choice, and then the moves for each label that needs some."""
    choices = cast(HalfWords, space.code.choices.items) + space.op.first
    count = space.op.second
    chooser = pop_values(space, 1)
    materialize_wasm_stack(space)
    put_wasm_step(space, rule.form, slot_of(space, chooser, 0), 0, 0).low = count - 1
    first_jump = space.made.steps.count
    for index in range(count):
        put_wasm_step(space, JUMP_FORM, 0, 0, 0)
        if not _must_move(space, choices[index]):
            aim_last_step(space, choices[index])
    for index in range(count):
        spend(space, 1)
        if _must_move(space, choices[index]):
            place = space.places + choices[index]
            if place.edge < first_jump:
                place.edge = space.made.steps.count
                move_and_jump(space, choices[index])
            _aim_at_step(space, first_jump + index, place.edge)
    if space.made.steps.count > first_jump + count:
        _fall_through(space)
    space.is_reachable = False


@kernel
def translate_return(space: StepWorkspace, rule: StepRule) -> None:
    """Translates `return`. Several results are first put side by side in their own slots."""
    count = space.op.pops
    if count > 1:
        materialize_wasm_stack(space)
    first = slot_of(space, pop_values(space, count), 0) if count > 0 else 0
    put_wasm_step(space, rule.form, first, count, 0).high = refund(space)
    space.is_reachable = False


@kernel
def resolve_wasm_jumps(space: StepWorkspace) -> None:
    """Turns the label of each jump into its distance in bytes, and lists the loops."""
    for index in range(space.jumps.count):
        spend(space, 1)
        jump = cast(HalfWords, space.jumps.items)[index]
        _aim_at_step(space, jump, (space.places + step_at(space, jump).low).start)
    for number in range(space.code.labels.count):
        spend(space, 1)
        if label_at(space, number).is_loop and label_at(space, number).is_target:
            loop = cast(LoopSteps, add_record(space, space.made.loops, LoopSteps.SIZE))
            loop.start = (space.places + number).start
            loop.end = (space.places + number).end
