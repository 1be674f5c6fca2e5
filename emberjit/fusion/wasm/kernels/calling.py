"""Translates calls, requests, atomic accesses and throws, whose operands and results lie in consecutive slots."""

from emberc.wasm import operations
from emberc.wasm.kernels.accessors import label_at
from emberc.wasm.layout import NO_HANDLER
from emberjit.abi.wasm.forms import ATOMIC_FIELD_BITS, OFFSET_BITS, REQUEST_INDEX_BITS
from emberjit.fusion.wasm.kernels.rules import UNREACHABLE_FORM, StepRule
from emberjit.fusion.wasm.kernels.writing import (
    materialize_wasm_stack,
    own_slot,
    pop_values,
    push_results,
    put_wasm_step,
)
from emberjit.fusion.wasm.layout import DraftStep, StepWorkspace
from emberkit.toolkit.functions import inline, kernel


@inline
def _pass_operands(space: StepWorkspace) -> int:
    """Pops a call's operands, and returns the first of the consecutive slots that they and its results are in."""
    materialize_wasm_stack(space)
    pop_values(space, space.op.pops)
    return own_slot(space, space.height) if space.op.pops + space.op.pushes > 0 else 0


@inline
def refund(space: StepWorkspace) -> int:
    """Returns the fuel of the rest of the function, as a negative price."""
    return space.op.position - space.position


@inline
def _lead_to_handler(space: StepWorkspace, step: DraftStep) -> None:
    """Tells the last step where to go with an exception. A handler comes before the code that it covers."""
    if space.handler == NO_HANDLER:
        step.high = refund(space)
    else:
        step.small = ((space.places + space.handler).start - (space.made.steps.count - 1)) * DraftStep.SIZE
        step.high = space.op.position - label_at(space, space.handler).position


@kernel
def translate_call(space: StepWorkspace, rule: StepRule) -> None:
    """Translates any of the four calls. An indirect one is followed by a step with its choice and its signature."""
    op = space.op
    is_tail = op.opcode == operations.RETURN_CALL or op.opcode == operations.RETURN_CALL_INDIRECT
    is_indirect = op.opcode == operations.CALL_INDIRECT or op.opcode == operations.RETURN_CALL_INDIRECT
    first = _pass_operands(space)
    step = put_wasm_step(space, rule.form, first, 0, 0)
    step.low = op.second if is_indirect else op.first
    if is_tail:
        step.b = op.pops - 1 if is_indirect else op.pops
        step.high = refund(space)
    else:
        _lead_to_handler(space, step)
    if is_indirect:
        put_wasm_step(space, UNREACHABLE_FORM, first + op.pops - 1, 0, 0).constant = space.order.signatures[op.first]
    push_results(space, op.pushes)
    space.is_reachable = not is_tail


@kernel
def translate_request(space: StepWorkspace, rule: StepRule) -> None:
    """Translates an instruction that the host carries out. Its constant is what `request_word` gives."""
    word = (rule.request << REQUEST_INDEX_BITS | space.op.first) << REQUEST_INDEX_BITS | space.op.second
    put_wasm_step(space, rule.form, 0, 0, _pass_operands(space)).constant = word
    push_results(space, space.op.pushes)


@kernel
def translate_atomic(space: StepWorkspace, rule: StepRule) -> None:
    """Translates an atomic access. Its constant is what `atomic_word` gives."""
    word = (rule.request << ATOMIC_FIELD_BITS | space.op.second) << OFFSET_BITS | space.op.first
    put_wasm_step(space, rule.form, 0, 0, _pass_operands(space)).constant = word
    push_results(space, space.op.pushes)


@kernel
def translate_throw(space: StepWorkspace, rule: StepRule) -> None:
    """Translates `throw`, `throw_ref`, or the `rethrow` that ends a handler."""
    step = put_wasm_step(space, rule.form, _pass_operands(space), 0, 0)
    step.low = space.op.first
    _lead_to_handler(space, step)
    space.is_reachable = False


@kernel
def translate_catch_values(space: StepWorkspace, rule: StepRule) -> None:
    """Translates the part of a handler that pushes the exception's values."""
    if space.op.pushes > 0:
        put_wasm_step(space, rule.form, 0, space.op.pushes, _pass_operands(space))
        push_results(space, space.op.pushes)
