"""The verifier's checks of everything but the code: how the functions lie, the pool, and debug information."""

from typing import Final, cast

from emberc.bytecode.kernels.reading import captures_of, constants_of, functions_of, lines_of, locals_of, text_of
from emberc.bytecode.opcodes import MAX_RECORD_KEYS, MAX_SHORT_STRING, MAX_SLOTS, MAX_UPVALUES
from emberc.bytecode.packed import PackedConstant, PackedFunction, PackedProgram
from emberc.bytecode.parts import ConstantKind
from emberc.bytecode.rules import NO_OFFSET, RULE_NUMBERS, Rule
from emberc.limits import MAX_CONSTANTS, MAX_INSTRUCTIONS, MAX_PARAMETERS
from emberkit.structs import WORD, Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import compare_bytes, float_from_bits
from emberkit.workspace.kernels.containers import intern_text, take_zeroed
from emberkit.workspace.kernels.running import fail, spend
from emberkit.workspace.layout import DETAIL_COUNT, Interner, Workspace

_KIND_COUNT: Final = len(ConstantKind)
_PAYLOAD_AT: Final = PackedConstant.FIELDS["payload"].offset


@inline
def refuse_at(space: Workspace, offset: int, rule: int, message: str, first: int, second: int, third: int) -> None:
    """Ends the job with what `verify_error` words: `{0}` is the first number, and `{opcode}` is its name."""
    space.details[DETAIL_COUNT - 1] = offset * RULE_NUMBERS + rule
    fail(space, message, first, second, third)


@inline
def refuse(space: Workspace, rule: int, message: str, first: int, second: int) -> None:
    """Ends the job with a fault that no one instruction has."""
    refuse_at(space, NO_OFFSET, rule, message, first, second, 0)


@inline
def _check_tiling(space: Workspace, program: PackedProgram) -> None:
    if program.function_count == 0:
        refuse(space, Rule.TILING, "there is no function", 0, 0)
    if program.instruction_count > MAX_INSTRUCTIONS:
        refuse(space, Rule.TILING, "there are too many instructions", 0, 0)
    end = 0
    for index in range(program.function_count):
        spend(space, 1)
        function = functions_of(program) + index
        if function.start != end:
            refuse(space, Rule.TILING, "function {0} does not start at offset {1}", index, end)
        if function.end <= end:
            refuse(space, Rule.TILING, "function {0} is empty", index, 0)
        end = function.end
    if end != program.instruction_count:
        refuse(space, Rule.TILING, "the functions cover {0} instructions of {1}", end, program.instruction_count)


@kernel
def count_valid_keys(space: Workspace, keys: Bytes, size: int) -> int:
    """Counts the keys of a list, each of which follows its length. Gives zero if they break the pool's rule."""
    count = 0
    at = 0
    while at < size:
        count += 1
        length = keys[at]
        if length > MAX_SHORT_STRING or count > MAX_RECORD_KEYS:
            return 0
        earlier = 0
        while earlier < at:
            if keys[earlier] == length and compare_bytes(keys + earlier, keys + at, 1 + length) == 0:
                return 0
            earlier += 1 + keys[earlier]
        at += 1 + length
        spend(space, count)
    return count


@inline
def _is_valid(space: Workspace, program: PackedProgram, constant: PackedConstant) -> bool:
    if constant.kind == ConstantKind.KEYS:
        return count_valid_keys(space, text_of(program) + constant.payload, constant.size) > 0
    number = float_from_bits(constant.payload)
    return constant.kind != ConstantKind.FLOAT or number == number


@inline
def _check_pool(space: Workspace, program: PackedProgram) -> None:
    if program.constant_count > MAX_CONSTANTS:
        refuse(space, Rule.POOL, "there are too many constants", 0, 0)
    seen_by_kind = cast(Interner, take_zeroed(space, _KIND_COUNT * Interner.SIZE))
    distinct = 0
    for index in range(program.constant_count):
        spend(space, 1)
        constant = constants_of(program) + index
        if not _is_valid(space, program, constant):
            refuse(space, Rule.POOL, "constant {0} is not a valid number, string or key list", index, 0)
        seen = seen_by_kind + constant.kind
        distinct -= seen.entries.count
        if constant.kind == ConstantKind.STRING or constant.kind == ConstantKind.KEYS:
            intern_text(space, seen, text_of(program) + constant.payload, constant.size)
        else:
            intern_text(space, seen, cast(Bytes, constant) + _PAYLOAD_AT, WORD)
        distinct += seen.entries.count
    if distinct != program.constant_count:
        refuse(space, Rule.POOL, "a constant appears twice", 0, 0)


@inline
def _check_signature(space: Workspace, program: PackedProgram, function: PackedFunction, index: int) -> None:
    if function.parameters > MAX_PARAMETERS:
        refuse(space, Rule.SIGNATURE, "function {0} has {1} parameters", index, function.parameters)
    if function.capture_count > MAX_UPVALUES:
        refuse(space, Rule.SIGNATURE, "function {0} has {1} upvalues", index, function.capture_count)
    if index == 0 and (function.capture_count != 1 or not function.is_vararg):
        refuse(space, Rule.SIGNATURE, "the main function must take `...` and have exactly one upvalue", 0, 0)
    for number in range(function.capture_count):
        capture = captures_of(program) + function.first_capture + number
        if capture.index >= (MAX_SLOTS if capture.is_local else MAX_UPVALUES):
            refuse(space, Rule.CLOSURE, "a capture of function {0} is out of range", index, 0)
    spend(space, 1 + function.capture_count)


@inline
def _check_debug_information(space: Workspace, program: PackedProgram, function: PackedFunction, index: int) -> None:
    if function.line < 0 or function.last_line < 0:
        refuse(space, Rule.DEBUG, "the lines of function {0} are out of range", index, 0)
    for number in range(function.local_count):
        spend(space, 1)
        variable = locals_of(program) + function.first_local + number
        if variable.slot >= MAX_SLOTS or not function.start <= variable.start <= variable.end <= function.end:
            space.output, space.output_size = text_of(program) + variable.name_start, variable.name_size
            refuse(space, Rule.DEBUG, "local '{name}' of function {0} is out of range", index, 0)
    earliest_start = function.end
    for number in range(function.local_count - 1, -1, -1):
        variable = locals_of(program) + function.first_local + number
        earliest_start = min(earliest_start, variable.start)
        variable.earliest_start = earliest_start


@kernel
def verify_records(space: Workspace, program: PackedProgram) -> None:
    """Checks all of a program but its instructions."""
    _check_tiling(space, program)
    _check_pool(space, program)
    lines = lines_of(program)
    for offset in range(program.instruction_count):
        spend(space, 1)
        if lines[offset] < 0:
            refuse(space, Rule.DEBUG, "the line table does not give each instruction a line", 0, 0)
    for index in range(program.function_count):
        _check_signature(space, program, functions_of(program) + index, index)
        _check_debug_information(space, program, functions_of(program) + index, index)
