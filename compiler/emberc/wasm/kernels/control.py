"""Validates blocks, branches and calls. Blocks become labels and jumps as they are met, with no recursion."""

from typing import Final, cast

from emberc.wasm import operations
from emberc.wasm.kernels.accessors import add_record, copy_span, function_at, label_at, type_at
from emberc.wasm.kernels.immediates import read_table_index
from emberc.wasm.kernels.operands import emit, pop_wasm_operand, pop_wasm_operands, push_wasm_operands, use_effort
from emberc.wasm.kernels.reading import (
    read_byte,
    read_signed,
    read_unsigned,
    read_value_type,
    read_wasm_index,
    refuse,
    refuse_about,
)
from emberc.wasm.layout import DEEPEST_NESTING, ModuleWorkspace, OpenBlock, PackedLabel, PackedSignature, Span
from emberc.wasm.types import FUNCREF_CODE, I32_CODE
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, compare_bytes, fill_bytes, literal, local, move_bytes
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend

_EMPTY_BLOCK: Final = 0x40
_TYPE_INDEX_BITS: Final = 33

# Labels


@kernel
def add_wasm_label(space: ModuleWorkspace, height: int, types: Span, is_loop: bool) -> int:
    """Makes a label that is yet to be placed, and returns its number. Code that is not kept needs none."""
    if not space.is_live:
        return 0
    label = cast(PackedLabel, add_record(space, space.code.labels, PackedLabel.SIZE))
    copy_span(label.types, types)
    label.height = height
    label.is_loop = is_loop
    return space.code.labels.count - 1


@inline
def place_label(space: ModuleWorkspace, number: int) -> None:
    """Puts a label at this point of the stack code."""
    if space.is_live:
        label_at(space, number).position = space.position
        label_at(space, number).handler = space.handler
        space.first = number
        emit(space, operations.LABEL, 0, 0, 0)


@inline
def emit_jump(space: ModuleWorkspace, opcode: int, number: int, moved: int) -> None:
    """Keeps a jump to a label, which moves this many values."""
    if space.is_live:
        label_at(space, number).is_target = True
        space.first = number
        emit(space, opcode, 0, 0, moved)


@inline
def label_types(block: OpenBlock) -> Span:
    """Returns the types that a branch to a block carries."""
    return block.signature.parameters if block.opcode == operations.LOOP else block.signature.results


@inline
def _are_same_types(space: ModuleWorkspace, first: Span, second: Span) -> bool:
    if first.size != second.size:
        return False
    return compare_bytes(space.input + first.start, space.input + second.start, first.size) == 0


# Blocks


@kernel
def open_wasm_block(space: ModuleWorkspace, opcode: int, signature: PackedSignature) -> None:
    """Starts a block whose parameters have been popped. The function's body has the opcode `RETURN`."""
    if space.blocks.count > DEEPEST_NESTING:
        refuse(space, "blocks nest deeper than the limit of {0:,}", DEEPEST_NESTING, 0)
    block = cast(OpenBlock, add_record(space, space.blocks, OpenBlock.SIZE))
    move_bytes(block.signature, signature, PackedSignature.SIZE)
    block.opcode = opcode
    block.height = space.depth
    block.is_live = space.is_live
    block.outer_handler = space.handler
    block.label = add_wasm_label(space, space.depth, label_types(block), opcode == operations.LOOP)
    space.block = block
    space.floor = space.depth
    push_wasm_operands(space, signature.parameters)


@inline
def read_block_type(space: ModuleWorkspace, signature: PackedSignature) -> None:
    """Reads what a block takes and gives."""
    fill_bytes(signature, 0, PackedSignature.SIZE)
    code = read_byte(space)
    if code == _EMPTY_BLOCK:
        return
    space.at -= 1
    if _EMPTY_BLOCK < code and code <= I32_CODE:
        signature.results.start = space.at
        signature.results.size = 1
        read_value_type(space)
        return
    index = read_signed(space, _TYPE_INDEX_BITS)
    if not below(index, space.module.types.count):
        refuse(space, "unknown type {0}", index, 0)
    move_bytes(signature, type_at(space, index), PackedSignature.SIZE)


@kernel
def validate_wasm_block(space: ModuleWorkspace, opcode: int) -> None:
    """Validates `block`, `loop` or `if`."""
    signature = local(PackedSignature, 1)
    read_block_type(space, signature)
    if opcode == operations.IF:
        pop_wasm_operand(space, I32_CODE)
    pop_wasm_operands(space, signature.parameters)
    open_wasm_block(space, opcode, signature)
    if opcode == operations.LOOP:
        # Native code may be entered here, which moves the whole stack.
        use_effort(space, space.depth)
        place_label(space, space.block.label)
    elif opcode == operations.IF:
        space.block.awaits_else = True
        emit_jump(space, operations.BR_UNLESS, add_wasm_label(space, space.floor, signature.parameters, False), 0)


@inline
def _name_of(block: OpenBlock) -> str:
    if block.opcode == operations.RETURN:
        return literal("function")
    if block.opcode == operations.BLOCK:
        return literal("block")
    if block.opcode == operations.TRY_TABLE:
        return literal("try_table")
    return literal("loop") if block.opcode == operations.LOOP else literal("if")


@inline
def _pop_results(space: ModuleWorkspace, block: OpenBlock) -> None:
    """Pops a block's results, which must be all that it has on the stack."""
    pop_wasm_operands(space, block.signature.results)
    if space.depth != space.floor:
        message = literal("type mismatch: a {0:type} is left over at the end of a {text}")
        refuse_about(space, _name_of(block), message, space.stack[space.depth - 1], 0)


@kernel
def validate_wasm_else(space: ModuleWorkspace) -> None:
    """Checks the results of an `if`'s first branch, and starts its second."""
    block = space.block
    if not block.awaits_else:
        refuse(space, "else without if", 0, 0)
    _pop_results(space, block)
    emit_jump(space, operations.BR, block.label, 0)
    space.is_live = block.is_live
    block.has_jumped = False
    block.awaits_else = False
    push_wasm_operands(space, block.signature.parameters)
    place_label(space, block.label + 1)


@kernel
def validate_wasm_end(space: ModuleWorkspace) -> None:
    """Checks the results of the innermost block, and leaves it."""
    block = space.block
    results = block.signature.results
    _pop_results(space, block)
    space.handler = block.outer_handler
    space.blocks.count -= 1
    if space.blocks.count > 0:
        space.block = block - 1
        space.floor = space.block.height
    push_wasm_operands(space, results)
    space.is_live = block.is_live
    if block.awaits_else:
        if not _are_same_types(space, block.signature.parameters, results):
            refuse(space, "type mismatch: an if without else must give what it takes", 0, 0)
        place_label(space, block.label + 1)
    is_loop = block.opcode == operations.LOOP
    place_label(space, add_wasm_label(space, block.height, results, False) if is_loop else block.label)


# Branches


@inline
def skip_rest_of_block(space: ModuleWorkspace) -> None:
    """Notes that what follows cannot be reached. It is still checked, against a stack that has whatever it needs."""
    space.depth = space.floor
    space.is_live = False
    space.block.has_jumped = True


@inline
def read_target(space: ModuleWorkspace) -> OpenBlock:
    """Reads a label, and returns its block."""
    return space.block - read_wasm_index(space, space.blocks.count, "label")


@kernel
def validate_wasm_branch(space: ModuleWorkspace, opcode: int) -> None:
    """Validates `br` or `br_if`."""
    target = read_target(space)
    types = label_types(target)
    if opcode == operations.BR_IF:
        use_effort(space, 1)
        pop_wasm_operand(space, I32_CODE)
    pop_wasm_operands(space, types)
    if opcode == operations.BR_IF:
        push_wasm_operands(space, types)
    emit_jump(space, opcode, target.label, types.size)
    if opcode == operations.BR:
        skip_rest_of_block(space)


@inline
def _check_choice(space: ModuleWorkspace, target: OpenBlock, arity: int) -> None:
    """Checks the stack against one target of a `br_table`, and leaves it as it was."""
    types = label_types(target)
    if types.size != arity:
        refuse(space, "type mismatch: the labels of a br_table take different numbers of values", 0, 0)
    depth = space.depth
    pop_wasm_operands(space, types)
    use_effort(space, arity)
    space.depth = depth


@kernel
def validate_wasm_br_table(space: ModuleWorkspace) -> None:
    """Validates a `br_table`. Its labels are read twice, since each must agree with the last."""
    count = read_unsigned(space) + 1
    start = space.at
    default = space.block
    for _ in range(count):
        spend(space, 1)
        default = read_target(space)
    pop_wasm_operand(space, I32_CODE)
    types = label_types(default)
    space.at = start
    space.first = space.code.choices.count
    space.second = count
    for _ in range(count):
        spend(space, 1)
        target = read_target(space)
        if target.last_table != start:
            target.last_table = start
            _check_choice(space, target, types.size)
        if space.is_live:
            label_at(space, target.label).is_target = True
            cast(HalfWords, extend(space, space.code.choices, HalfWords.SIZE, 1))[0] = target.label
    pop_wasm_operands(space, types)
    emit(space, operations.BR_TABLE, 0, 0, types.size)
    skip_rest_of_block(space)


@kernel
def validate_wasm_call(space: ModuleWorkspace, opcode: int) -> None:
    """Validates any of the four calls."""
    is_indirect = opcode == operations.CALL_INDIRECT or opcode == operations.RETURN_CALL_INDIRECT
    is_tail = opcode == operations.RETURN_CALL or opcode == operations.RETURN_CALL_INDIRECT
    if is_indirect:
        space.first = read_wasm_index(space, space.module.types.count, "type")
        space.second = read_table_index(space, FUNCREF_CODE)
        callee = type_at(space, space.first)
    else:
        space.first = read_wasm_index(space, space.module.functions.count, "function")
        callee = type_at(space, function_at(space, space.first).type)
    pops = callee.parameters.size
    use_effort(space, callee.results.size)
    if is_tail and not _are_same_types(space, callee.results, space.signature.results):
        refuse(space, "type mismatch: a tail call must give what its caller gives", 0, 0)
    if is_indirect:
        pop_wasm_operand(space, I32_CODE)
        pops += 1
    pop_wasm_operands(space, callee.parameters)
    if is_tail:
        emit(space, opcode, pops, 0, callee.results.size)
        skip_rest_of_block(space)
    else:
        push_wasm_operands(space, callee.results)
        emit(space, opcode, pops, callee.results.size, 0)
