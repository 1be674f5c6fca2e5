"""Translates the instructions that neither jump nor call. A sum is fused into the load or the store that uses it."""

from emberjit.fusion.wasm.kernels.rules import I32_ADD, USE_MEMORY_FORM, StepRule
from emberjit.fusion.wasm.kernels.writing import (
    copy_wasm_value,
    defer_wasm_value,
    has_just_made,
    last_step,
    lowest_deferred,
    make_room,
    materialize,
    own_slot,
    pop_values,
    push_results,
    put_wasm_step,
    slot_of,
    take_back_step,
)
from emberjit.fusion.wasm.layout import IS_CONSTANT, StackValue, StepWorkspace
from emberkit.toolkit.functions import inline, kernel


@inline
def _begin(space: StepWorkspace) -> StackValue:
    """Pops the current instruction's operands, makes room for its result, and returns the first operand."""
    operands = pop_values(space, space.op.pops)
    if space.op.pushes > 0:
        make_room(space)
    return operands


@inline
def _end(space: StepWorkspace) -> None:
    """Pushes the result, if there is one, and makes it the target of the last step."""
    if space.op.pushes > 0:
        last_step(space).target = own_slot(space, space.height)
        push_results(space, 1)
        space.producer = space.op.opcode


@kernel
def translate_local_set(space: StepWorkspace) -> None:
    """Sets a local, after saving deferred reads of it. The last step writes it directly if it can."""
    local = space.op.first
    value = pop_values(space, 1)
    for depth in range(lowest_deferred(space), space.height):
        if (space.values + depth).slot == local:
            materialize(space, depth)
    if has_just_made(space, value):
        last_step(space).target = local
    else:
        copy_wasm_value(space, local, value)
    if space.op.pushes > 0:
        defer_wasm_value(space, local, 0)


@kernel
def translate_numeric(space: StepWorkspace, rule: StepRule) -> None:
    """Translates a numeric instruction. A constant second operand goes into the step itself."""
    left = _begin(space)
    right = left + (space.op.pops - 1)
    if left.slot == IS_CONSTANT and rule.is_commutative:
        left, right = right, left
    a = slot_of(space, left, 0)
    if space.op.pops == 1:
        put_wasm_step(space, rule.form, a, a, 0)
    elif right.slot == IS_CONSTANT:
        put_wasm_step(space, rule.constant_form, a, 0, 0).constant = right.constant
    else:
        put_wasm_step(space, rule.form, a, right.slot, 0)
    _end(space)


@kernel
def translate_zero_test(space: StepWorkspace, rule: StepRule) -> None:
    """Translates `eqz` or `ref.is_null`, as a comparison with the constant zero."""
    put_wasm_step(space, rule.constant_form, slot_of(space, _begin(space), 0), 0, 0)
    _end(space)


@kernel
def translate_access(space: StepWorkspace, rule: StepRule, addition: StepRule) -> None:
    """Translates a load or a store, whose address is the sum of a slot and of a second slot or a constant.

    The interpreter keeps one memory at hand, so an access to another lies between two steps that swap it.
    """
    memory = space.op.second
    address = _begin(space)
    form = rule.constant_form
    b = 0
    added = 0
    if space.producer == I32_ADD and has_just_made(space, address):
        fused = take_back_step(space)
        form = rule.form if fused.opcode == addition.form else form
        a = fused.a
        b = fused.b
        added = fused.low
    else:
        a = slot_of(space, address, 0)
    stored = slot_of(space, address + 1, 1) if space.op.pushes == 0 else 0
    if memory != 0:
        put_wasm_step(space, USE_MEMORY_FORM, 0, 0, 0).low = memory
    step = put_wasm_step(space, form, a, b, stored)
    step.low = added
    step.high = space.op.first
    _end(space)
    if memory != 0:
        put_wasm_step(space, USE_MEMORY_FORM, 0, 0, 0)


@kernel
def translate_select(space: StepWorkspace, rule: StepRule) -> None:
    """Translates `select` into one step, which names both values and the condition."""
    operands = _begin(space)
    first = slot_of(space, operands, 0)
    second = slot_of(space, operands + 1, 1)
    condition = slot_of(space, operands + 2, 2)
    put_wasm_step(space, rule.form, first, second, 0).low = condition
    _end(space)


@kernel
def translate_plain_step(space: StepWorkspace, rule: StepRule) -> None:
    """Translates an instruction to one step, with operands in `a`, `b` and `target`, and immediates in the rest."""
    operands = _begin(space)
    a = slot_of(space, operands, 0) if space.op.pops > 0 else 0
    b = slot_of(space, operands + 1, 1) if space.op.pops > 1 else 0
    third = slot_of(space, operands + 2, 2) if space.op.pops > 2 else 0
    step = put_wasm_step(space, rule.form, a, b, third)
    step.low = space.op.first
    step.high = space.op.second
    _end(space)
