"""The verifier: one linear pass over the code with a depth counter. `emberc.bytecode.rules` says what it demands."""

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels import columns
from emberc.bytecode.kernels.columns import (
    OPCODE_COUNT,
    column,
    kind_of_a,
    kind_of_b,
    never_goes_on,
    pops_of,
    pushes_of,
    takes_open,
)
from emberc.bytecode.kernels.reading import (
    a_in,
    b_in,
    captures_of,
    code_of,
    constants_of,
    depths_of,
    functions_of,
    opcode_in,
    text_of,
)
from emberc.bytecode.kernels.records import count_valid_keys, refuse_at, verify_records
from emberc.bytecode.opcodes import MAX_SLOTS, OPEN, Operand
from emberc.bytecode.packed import PackedFunction, PackedProgram
from emberc.bytecode.parts import ConstantKind
from emberc.bytecode.rules import Rule
from emberc.limits import MIN_OPERAND_B
from emberkit.structs import U32, Bytes, HalfWords, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below
from emberkit.workspace.kernels.containers import copy_in_slices, fill_in_slices, take, take_zeroed
from emberkit.workspace.kernels.running import spend
from emberkit.workspace.layout import Workspace

_UNKNOWN: Final = 0xFFFF_FFFF
"""The depth of an instruction that nothing has reached yet."""
_NO_KIND: Final = -1

_least_a: Final = column(lambda row: {"CONCAT": 2, "FOR_IN_CALL": 1, "FOR_IN_LOOP": 1}.get(row.name, 0))
_least_b: Final = column(
    lambda row: OPEN if row.b is Operand.RESULTS else {"EXTEND": 1, "EXTEND_OPEN": 1}.get(row.name, MIN_OPERAND_B)
)


class _Needs(Struct):
    """How many slots and upvalues must exist where a closure of a function is made."""

    slots: U32
    upvalues: U32


class _Walk(Struct):
    """Where the pass over the code stands."""

    program: PackedProgram
    needs: _Needs
    """One for each function."""
    index: int
    function: PackedFunction
    offset: int


@inline
def _refuse(space: Workspace, walk: _Walk, rule: int, message: str, first: int, second: int) -> None:
    refuse_at(space, walk.offset, rule, message, first, second, 0)


@inline
def _check_alone(space: Workspace, walk: _Walk, instruction: int) -> None:
    """Checks what an instruction shows by itself."""
    opcode, a, b = opcode_in(instruction), a_in(instruction), b_in(instruction)
    if opcode >= OPCODE_COUNT:
        _refuse(space, walk, Rule.OPCODE, "unknown instruction {0:#x}", instruction, 0)
    if (kind_of_a(opcode) == columns.UNUSED and a != 0) or (kind_of_b(opcode) == columns.UNUSED and b != 0):
        _refuse(space, walk, Rule.UNUSED, "{opcode} has an operand that it does not use", opcode, 0)
    if a < _least_a(opcode) or b < _least_b(opcode):
        _refuse(space, walk, Rule.COUNT, "an operand of {opcode} is too small", opcode, 0)
    if takes_open(opcode) and a == 0:
        _refuse(space, walk, Rule.OPEN_LIST, "{opcode} has no slot for its open list", opcode, 0)


@inline
def _opens_list(instruction: int) -> bool:
    return b_in(instruction) == OPEN and kind_of_b(opcode_in(instruction)) == columns.RESULTS


@inline
def _consumes_list(opcode: int) -> bool:
    """Tells whether an opcode, which may be unknown, takes an open list."""
    return opcode < OPCODE_COUNT and takes_open(opcode) != 0


@inline
def _following(space: Workspace, walk: _Walk) -> int:
    """Returns the next opcode of the function, or else an unknown one."""
    return opcode_in(code_of(walk.program)[walk.offset + 1]) if walk.offset + 1 < walk.function.end else OPCODE_COUNT


@inline
def _check_pairing(space: Workspace, walk: _Walk, previous: int, instruction: int) -> None:
    """Checks the instructions that need a certain neighbour."""
    opcode = opcode_in(instruction)
    if takes_open(opcode) and not _opens_list(previous):
        _refuse(space, walk, Rule.OPEN_LIST, "{opcode} does not follow an open list", opcode, 0)
    if _opens_list(instruction) and not _consumes_list(_following(space, walk)):
        _refuse(space, walk, Rule.OPEN_LIST, "the next instruction does not consume this open list", 0, 0)
    if opcode == op.FOR_IN_CALL and _following(space, walk) != op.FOR_IN_LOOP:
        _refuse(space, walk, Rule.FOR_IN, "FOR_IN_CALL is not followed by FOR_IN_LOOP", 0, 0)
    if opcode == op.FOR_IN_LOOP and (opcode_in(previous) != op.FOR_IN_CALL or a_in(previous) != a_in(instruction)):
        _refuse(space, walk, Rule.FOR_IN, "FOR_IN_LOOP {0} does not follow FOR_IN_CALL {0}", a_in(instruction), 0)


@inline
def _check_jump(space: Workspace, walk: _Walk, instruction: int, beneath: int) -> None:
    """Checks where a jump lands, and notes the depth that it arrives with."""
    opcode, a, b = opcode_in(instruction), a_in(instruction), b_in(instruction)
    depth = beneath + pushes_of(opcode, a, b)
    if opcode == op.AND or opcode == op.OR:
        depth += 1
    elif opcode == op.JUMP:
        if a > beneath:
            _refuse(space, walk, Rule.UNDERFLOW, "{0} slots are dropped from a stack of {1}", a, beneath)
        depth -= a
    target = walk.offset + 1 + b
    if not walk.function.start <= target < walk.function.end:
        _refuse(space, walk, Rule.TARGET, "the jump to offset {0} leaves its function", target, 0)
    landing = opcode_in(code_of(walk.program)[target])
    if landing == op.FOR_IN_LOOP:
        _refuse(space, walk, Rule.FOR_IN, "a jump lands on {opcode}", landing, 0)
    if _consumes_list(landing):
        _refuse(space, walk, Rule.OPEN_LIST, "a jump lands on {opcode}", landing, 0)
    known = depths_of(walk.program)[target]
    if known != _UNKNOWN and known != depth:
        _refuse(space, walk, Rule.JOIN, "the jump arrives with depth {0} where the depth is {1}", depth, known)
    depths_of(walk.program)[target] = depth


@inline
def _check_closure(space: Workspace, walk: _Walk, inner: int, depth: int) -> None:
    if not walk.index < inner < walk.program.function_count:
        _refuse(space, walk, Rule.CLOSURE, "function {0} is not a later function", inner, 0)
    needs = walk.needs + inner
    if needs.slots > depth:
        slot = needs.slots - 1
        refuse_at(
            space, walk.offset, Rule.CLOSURE, "function {0} captures slot {1} of a stack of {2}", inner, slot, depth
        )
    if needs.upvalues > walk.function.capture_count:
        upvalue = needs.upvalues - 1
        _refuse(space, walk, Rule.CLOSURE, "function {0} captures upvalue {1}, which does not exist", inner, upvalue)


@inline
def _kind_in_pool(program: PackedProgram, index: int) -> int:
    return (constants_of(program) + index).kind if below(index, program.constant_count) else _NO_KIND


@inline
def _key_count(space: Workspace, program: PackedProgram, index: int) -> int:
    keys = constants_of(program) + index
    return count_valid_keys(space, text_of(program) + keys.payload, keys.size)


@inline
def _check_operands(space: Workspace, walk: _Walk, instruction: int, beneath: int) -> None:
    """Checks that the operands name things that exist. `beneath` is the depth after the instruction's pops."""
    opcode, a, b = opcode_in(instruction), a_in(instruction), b_in(instruction)
    program = walk.program
    kind = kind_of_b(opcode)
    if kind == columns.NAME:
        if _kind_in_pool(program, b) != ConstantKind.STRING:
            _refuse(space, walk, Rule.CONSTANT, "constant {0} is not a string of the pool", b, 0)
    elif kind == columns.CONSTANT:
        if _kind_in_pool(program, b) == _NO_KIND or _kind_in_pool(program, b) == ConstantKind.KEYS:
            _refuse(space, walk, Rule.CONSTANT, "constant {0} is not a number or a string of the pool", b, 0)
    elif kind == columns.KEYS:
        if _kind_in_pool(program, b) != ConstantKind.KEYS or _key_count(space, program, b) != a:
            _refuse(space, walk, Rule.CONSTANT, "constant {0} is not a list of {1} keys", b, a)
    elif kind == columns.TARGET:
        _check_jump(space, walk, instruction, beneath)
    elif kind == columns.FUNCTION:
        _check_closure(space, walk, b, beneath)
    elif kind == columns.BENEATH and b != beneath:
        refuse_at(
            space, walk.offset, Rule.BALANCE, "{opcode} leaves {1} slots beneath it, but says {2}", opcode, beneath, b
        )

    if kind_of_a(opcode) == columns.SLOT and a >= beneath:
        _refuse(space, walk, Rule.SLOT, "slot {0} is not in a stack of {1}", a, beneath)
    if kind_of_a(opcode) == columns.UPVALUE and a >= walk.function.capture_count:
        _refuse(space, walk, Rule.UPVALUE, "the function has no upvalue {0}", a, 0)
    if opcode == op.VARARG and not walk.function.is_vararg:
        _refuse(space, walk, Rule.VARARG, "the function does not take `...`", 0, 0)


@inline
def _check_function(space: Workspace, walk: _Walk) -> None:
    """Checks a function's code, and fills in its depths."""
    function = walk.function
    code = code_of(walk.program)
    depths = depths_of(walk.program)
    depth = deepest = function.parameters
    previous = op.RETURN
    for offset in range(function.start, function.end):
        spend(space, 1)
        walk.offset = offset
        instruction = code[offset]
        _check_alone(space, walk, instruction)
        promised = depths[offset]
        if promised != _UNKNOWN and promised != depth:
            if not never_goes_on(opcode_in(previous)):
                _refuse(space, walk, Rule.JOIN, "the depth is {0}, but a jump arrives with {1}", depth, promised)
            depth = promised
        depths[offset] = depth
        pops = pops_of(opcode_in(instruction), a_in(instruction))
        if pops > depth:
            _refuse(space, walk, Rule.UNDERFLOW, "{0} slots are popped from a stack of {1}", pops, depth)
        _check_pairing(space, walk, previous, instruction)
        _check_operands(space, walk, instruction, depth - pops)
        depth += pushes_of(opcode_in(instruction), a_in(instruction), b_in(instruction)) - pops
        if depth > MAX_SLOTS:
            _refuse(space, walk, Rule.OVERFLOW, "the stack grows to {0} slots", depth, 0)
        deepest = max(deepest, depth)
        previous = instruction
    if not never_goes_on(opcode_in(previous)):
        _refuse(space, walk, Rule.ENDING, "control runs off the end of the function", 0, 0)
    function.max_depth = deepest


@inline
def _needs_of_functions(space: Workspace, program: PackedProgram) -> _Needs:
    first = cast(_Needs, take_zeroed(space, program.function_count * _Needs.SIZE))
    for index in range(program.function_count):
        function = functions_of(program) + index
        needs = first + index
        spend(space, 1 + function.capture_count)
        for number in range(function.capture_count):
            capture = captures_of(program) + function.first_capture + number
            if capture.is_local:
                needs.slots = max(needs.slots, capture.index + 1)
            else:
                needs.upvalues = max(needs.upvalues, capture.index + 1)
    return first


@kernel
def verify_program(space: Workspace, program: PackedProgram) -> None:
    """Verifies a packed program in the arena, and fills in its depths. `verify_error` words a failure.

    It trusts where the arrays, names and runs are said to lie. It leaves alone any state that the job has.
    """
    verify_records(space, program)
    fill_in_slices(space, depths_of(program), _UNKNOWN, program.instruction_count * HalfWords.SIZE)
    walk = cast(_Walk, take(space, _Walk.SIZE))
    walk.program = program
    walk.needs = _needs_of_functions(space, program)
    for index in range(program.function_count):
        walk.index = index
        walk.function = functions_of(program) + index
        _check_function(space, walk)


@kernel
def verify_job(space: Workspace) -> None:
    """Turns a packed program into a verified one."""
    program = cast(PackedProgram, take(space, space.input_size))
    copy_in_slices(space, program, space.input, space.input_size)
    verify_program(space, program)
    space.output, space.output_size = cast(Bytes, program), program.size
