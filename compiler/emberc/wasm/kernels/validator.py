"""Validates one function in a single pass, and can keep it as flat, typed stack code.

Most instructions are checked by their row of the table in `rules.py`. Code that cannot be reached is not kept.
"""

from typing import Final, cast

from emberc.wasm import operations
from emberc.wasm.kernels import control, exceptions
from emberc.wasm.kernels.accessors import (
    begin_wasm_output,
    copy_span,
    function_at,
    open_decoded_module,
    output_wasm_table,
    type_at,
)
from emberc.wasm.kernels.immediates import read_immediate
from emberc.wasm.kernels.operands import emit, pop, pop_wasm_operand, pop_wasm_operands, push, use_effort
from emberc.wasm.kernels.reading import (
    is_reference,
    read_byte,
    read_unsigned,
    read_value_type,
    read_wasm_count,
    refuse,
    refuse_proposal,
)
from emberc.wasm.kernels.rules import TYPE_BITS, TypingRule, typing_rule
from emberc.wasm.layout import (
    DEEPEST_STACK,
    MOST_LOCALS,
    ModuleWorkspace,
    PackedLabel,
    PackedSignature,
    PackedStackCode,
    StackOp,
)
from emberc.wasm.types import ANY_CODE, EXNREF_CODE, EXTERNREF_CODE, I32_CODE
from emberkit.structs import Bytes, HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes, local, move_bytes, unlikely
from emberkit.workspace.kernels.containers import extend, grow_vector, take
from emberkit.workspace.kernels.running import clear_state, spend

_LOCALS_PER_EFFORT: Final = 64
_LOCALS_PER_FUEL: Final = 8
_EFFORT_PER_INSTRUCTION: Final = 2
"""Ordinary code takes less than this, so effort adds to a function's size only if it moves many values at once."""
_ANY_EFFORT: Final = 1 << 60
_TYPE_MASK: Final = (1 << TYPE_BITS) - 1


@inline
def _add_locals(space: ModuleWorkspace, count: int) -> Bytes:
    """Makes room for the types of more locals, and returns the first."""
    use_effort(space, count // _LOCALS_PER_EFFORT)
    spend(space, 1 + count // _LOCALS_PER_EFFORT)
    return cast(Bytes, extend(space, space.code.locals, 1, count))


@inline
def _read_locals(space: ModuleWorkspace) -> None:
    parameters = space.signature.parameters
    space.code.locals.count = 0
    move_bytes(_add_locals(space, parameters.size), space.input + parameters.start, parameters.size)
    for _ in range(read_unsigned(space)):
        count = read_wasm_count(space, MOST_LOCALS - space.code.locals.count, "locals")
        kind = read_value_type(space)
        fill_bytes(_add_locals(space, count), kind, count)


@inline
def _validate_by_table(space: ModuleWorkspace, opcode: int, rule: TypingRule) -> None:
    """Validates an instruction whose types are fixed, or are those of its immediate."""
    read_immediate(space, rule)
    parameters = rule.parameters
    for _ in range(rule.pops):
        kind = parameters & _TYPE_MASK
        pop(space, space.kind if kind == ANY_CODE else kind)
        parameters >>= TYPE_BITS
    if rule.pushes != 0:
        push(space, space.kind if rule.result == ANY_CODE else rule.result)
    is_handle = space.kind == EXNREF_CODE or space.kind == EXTERNREF_CODE
    if unlikely(is_handle) and operations.GLOBAL_GET <= opcode and opcode <= operations.TABLE_SET:
        opcode += operations.FOR_HANDLE  # The host must see where handles go, to know which are alive.
    emit(space, opcode, rule.pops, rule.pushes, 0)


@inline
def _validate_select(space: ModuleWorkspace) -> None:
    """Validates the `select` that does not state its type."""
    pop_wasm_operand(space, I32_CODE)
    first = pop_wasm_operand(space, ANY_CODE)
    second = pop_wasm_operand(space, first)
    space.kind = second if first == ANY_CODE else first
    if is_reference(space.kind):
        refuse(space, "type mismatch: a select of references must state its type", 0, 0)
    push(space, space.kind)
    emit(space, operations.SELECT, 3, 1, 0)


@inline
def _validate_is_null(space: ModuleWorkspace) -> None:
    space.kind = pop_wasm_operand(space, ANY_CODE)
    if space.kind != ANY_CODE and not is_reference(space.kind):
        refuse(space, "type mismatch: expected a reference, found {0:type}", space.kind, 0)
    push(space, I32_CODE)
    emit(space, operations.REF_IS_NULL, 1, 1, 0)


@inline
def _validate_by_own_rule(space: ModuleWorkspace, opcode: int) -> None:
    if opcode == operations.END:
        control.validate_wasm_end(space)
    elif opcode == operations.BLOCK or opcode == operations.LOOP or opcode == operations.IF:
        control.validate_wasm_block(space, opcode)
    elif opcode == operations.ELSE:
        control.validate_wasm_else(space)
    elif opcode == operations.BR or opcode == operations.BR_IF:
        control.validate_wasm_branch(space, opcode)
    elif opcode == operations.BR_TABLE:
        control.validate_wasm_br_table(space)
    elif operations.CALL <= opcode and opcode <= operations.RETURN_CALL_INDIRECT:
        control.validate_wasm_call(space, opcode)
    elif opcode == operations.RETURN:
        pop_wasm_operands(space, space.signature.results)
        emit(space, opcode, space.signature.results.size, 0, 0)
        control.skip_rest_of_block(space)
    elif opcode == operations.UNREACHABLE:
        emit(space, opcode, 0, 0, 0)
        control.skip_rest_of_block(space)
    elif opcode == operations.DROP:
        space.kind = pop_wasm_operand(space, ANY_CODE)
        emit(space, opcode, 1, 0, 0)
    elif opcode == operations.SELECT:
        _validate_select(space)
    elif opcode == operations.REF_IS_NULL:
        _validate_is_null(space)
    elif opcode == operations.TRY_TABLE:
        exceptions.validate_wasm_try_table(space)
    elif opcode == operations.THROW or opcode == operations.THROW_REF:
        exceptions.validate_wasm_throw(space, opcode)
    elif opcode == operations.ATOMIC_FENCE and read_byte(space) != 0:
        refuse(space, "zero byte expected", 0, 0)


@inline
def _validate_instruction(space: ModuleWorkspace) -> None:
    space.blamed = space.at
    space.first = 0
    space.second = 0
    opcode = read_byte(space)
    if unlikely(opcode == operations.PREFIX):
        opcode = operations.PREFIXED + read_unsigned(space)
        if opcode >= operations.ATOMIC:
            refuse(space, "illegal opcode {0:#x}", opcode, 0)
    elif unlikely(opcode == operations.ATOMIC_PREFIX):
        opcode = min(operations.ATOMIC + read_unsigned(space), operations.INTERNAL - 1)
    immediate = typing_rule(opcode).immediate
    if immediate > operations.OWN_RULE:
        _validate_by_table(space, opcode, typing_rule(opcode))
    elif immediate == operations.OWN_RULE:
        _validate_by_own_rule(space, opcode)
    else:
        refuse_proposal(space, typing_rule(opcode).proposal)
        refuse(space, "illegal opcode {0:#x}", opcode, 0)


@kernel
def validate_wasm_function(space: ModuleWorkspace, index: int) -> None:
    """Validates the body that the reader is confined to, within `effort_left`. If `is_live`, it keeps the code."""
    if not space.stack:
        space.stack = cast(Bytes, take(space, DEEPEST_STACK))
    space.signature = type_at(space, function_at(space, index).type)
    space.depth = 0
    _read_locals(space)
    body = local(PackedSignature, 1)
    fill_bytes(body, 0, PackedSignature.SIZE)
    copy_span(body.results, space.signature.results)
    control.open_wasm_block(space, operations.RETURN, body)
    while space.blocks.count > 0:
        spend(space, 1)
        _validate_instruction(space)
    if space.at != space.end:
        refuse(space, "code follows the end of the function", 0, 0)
    emit(space, operations.RETURN, body.results.size, 0, 0)


@kernel
def fill_in_stack_code(space: ModuleWorkspace, index: int) -> None:
    """Fills in the workspace's `code` for a function of the decoded module that is the job's context."""
    open_decoded_module(space)
    body = function_at(space, index).body
    space.at = body.start
    space.end = body.start + body.size
    space.effort_left = _ANY_EFFORT
    space.is_live = True
    # Compilers make about one instruction for two bytes. Growing by doubling would take twice the memory.
    grow_vector(space, space.code.ops, StackOp.SIZE, 2 * body.size // 3)
    validate_wasm_function(space, index)
    code = space.code
    code.price = space.position + code.locals.count // _LOCALS_PER_FUEL
    effort = _ANY_EFFORT - space.effort_left
    instructions = max(code.ops.count + code.choices.count, max(code.labels.count, effort // _EFFORT_PER_INSTRUCTION))
    code.size = instructions + code.locals.count


@kernel
def make_wasm_stack_code(space: ModuleWorkspace) -> None:
    """Outputs the `PackedStackCode` of the function whose index is the job's option."""
    clear_state(space, ModuleWorkspace.SIZE)
    fill_in_stack_code(space, space.option)
    code = cast(PackedStackCode, begin_wasm_output(space, space.code, PackedStackCode.SIZE))
    output_wasm_table(space, code.ops, StackOp.SIZE)
    output_wasm_table(space, code.labels, PackedLabel.SIZE)
    output_wasm_table(space, code.choices, HalfWords.SIZE)
    output_wasm_table(space, code.locals, 1)
