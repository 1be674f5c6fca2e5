"""Translates one function to steps: the validator makes its stack code, and one pass over that makes the steps."""

from typing import Final, cast

from emberc.wasm import operations
from emberc.wasm.kernels.accessors import begin_wasm_output, output_wasm_table
from emberc.wasm.kernels.validator import fill_in_stack_code
from emberc.wasm.layout import StackOp
from emberjit.fusion.wasm.kernels import calling, computing, finishing, jumping, rules
from emberjit.fusion.wasm.kernels.rules import StepRule, step_rule
from emberjit.fusion.wasm.kernels.writing import defer_wasm_value, pop_values, put_wasm_step
from emberjit.fusion.wasm.layout import (
    IS_CONSTANT,
    DraftStep,
    LabelSteps,
    LoopSteps,
    PackedSteps,
    StackValue,
    StepWorkspace,
    StraightRun,
    TranslationOrder,
)
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import pointer_to
from emberkit.workspace.kernels.containers import grow_vector, take, take_zeroed
from emberkit.workspace.kernels.running import clear_state, spend
from emberkit.workspace.layout import HEADER_BYTES

_SPARE_SLOTS: Final = 3
"""No step has more operands than this."""


@inline
def _translate_by_own_rule(space: StepWorkspace, rule: StepRule) -> None:
    opcode = space.op.opcode
    if opcode == operations.LABEL:
        jumping.translate_label(space)
    elif opcode == operations.BR:
        jumping.translate_br(space)
    elif opcode == operations.BR_IF or opcode == operations.BR_UNLESS:
        jumping.translate_branch(space)
    elif opcode == operations.BR_TABLE:
        jumping.translate_br_table(space, rule)
    elif opcode == operations.RETURN:
        jumping.translate_return(space, rule)
    elif opcode == operations.DROP:
        pop_values(space, 1)
    elif opcode == operations.UNREACHABLE:
        put_wasm_step(space, rule.form, 0, 0, 0)
        space.is_reachable = False


@inline
def _translate_instruction(space: StepWorkspace) -> None:
    rule = step_rule(space.op.opcode)
    if rule.treatment == rules.AS_LOCAL_GET:
        defer_wasm_value(space, space.op.first, 0)
    elif rule.treatment == rules.AS_CONSTANT:
        defer_wasm_value(space, IS_CONSTANT, space.op.first)
    elif rule.treatment == rules.AS_LOCAL_SET:
        computing.translate_local_set(space)
    elif rule.treatment == rules.AS_NUMERIC:
        computing.translate_numeric(space, rule)
    elif rule.treatment == rules.AS_ZERO_TEST:
        computing.translate_zero_test(space, rule)
    elif rule.treatment == rules.AS_ACCESS:
        computing.translate_access(space, rule, step_rule(rules.I32_ADD))
    elif rule.treatment == rules.AS_CALL:
        calling.translate_call(space, rule)
    elif rule.treatment == rules.AS_REQUEST:
        calling.translate_request(space, rule)
    elif rule.treatment == rules.AS_SELECT:
        computing.translate_select(space, rule)
    elif rule.treatment == rules.AS_ATOMIC:
        calling.translate_atomic(space, rule)
    elif rule.treatment == rules.AS_THROW:
        calling.translate_throw(space, rule)
    elif rule.treatment == rules.AS_CATCH_VALUES:
        calling.translate_catch_values(space, rule)
    elif rule.treatment == rules.AS_PLAIN_STEP:
        computing.translate_plain_step(space, rule)
    else:
        _translate_by_own_rule(space, rule)


@inline
def _output_steps(space: StepWorkspace) -> None:
    made = cast(PackedSteps, begin_wasm_output(space, space.made, PackedSteps.SIZE))
    output_wasm_table(space, made.steps, DraftStep.SIZE)
    output_wasm_table(space, made.loops, LoopSteps.SIZE)
    output_wasm_table(space, made.runs, StraightRun.SIZE)
    output_wasm_table(space, made.origins, HalfWords.SIZE)
    made.parameter_count = space.signature.parameters.size
    made.local_count = space.code.locals.count
    made.slot_count = space.first_spare + _SPARE_SLOTS
    made.price = space.code.price
    made.size = space.code.size
    made.workspace_bytes = space.free - HEADER_BYTES


@kernel
def translate_wasm_function(space: StepWorkspace) -> None:
    """Outputs a function's `PackedSteps`. The job's input is a module, and its context is the decoded module."""
    clear_state(space, StepWorkspace.SIZE)
    space.order = pointer_to(TranslationOrder, space.option)
    fill_in_stack_code(space, space.order.function)
    code = space.code
    space.first_spare = code.locals.count + code.deepest
    space.values = cast(StackValue, take(space, code.deepest * StackValue.SIZE))
    space.places = cast(LabelSteps, take_zeroed(space, code.labels.count * LabelSteps.SIZE))
    # There is usually one step for two instructions.
    grow_vector(space, space.made.steps, DraftStep.SIZE, 2 * code.ops.count // 3)
    space.op = cast(StackOp, code.ops.items)
    jumping.begin_straight_code(space, space.op)
    for _ in range(code.ops.count):
        spend(space, 1)
        _translate_instruction(space)
        space.op += 1
    jumping.resolve_wasm_jumps(space)
    if not space.order.notes_origins:
        finishing.pair_wasm_steps(space)
    if space.order.notes_visits:
        finishing.mark_runs_unvisited(space)
    _output_steps(space)
