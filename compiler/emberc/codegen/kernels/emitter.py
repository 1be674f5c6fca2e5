"""The growing code of a program: instructions, their lines, the depth of the stack, and jumps."""

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.reading import a_in, b_in, opcode_in
from emberc.bytecode.packed import LineNumbers
from emberc.codegen.state import CodeGenerator, PendingJump
from emberc.syntax.kernels.refusals import TOO_MANY_SLOTS, refuse_line
from emberc.syntax.tree import Label
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import spend

_MOST_HOPS: Final = 4
_WITHOUT_B: Final = 0xFFFF_FFFF


@inline
def instructions_of(space: CodeGenerator) -> Words:
    """Returns the instructions emitted so far."""
    return cast(Words, space.code.items)


@kernel
def emit(space: CodeGenerator, opcode: int, growth: int, a: int, b: int) -> None:
    """Appends an instruction that changes the depth by `growth`."""
    spend(space, 1)
    cast(Words, extend(space, space.code, Words.SIZE, 1))[0] = opcode | a << 8 | b << 32
    cast(LineNumbers, extend(space, space.lines, LineNumbers.SIZE, 1))[0] = space.line
    space.depth += growth
    if space.depth > op.MAX_SLOTS:
        refuse_line(space, TOO_MANY_SLOTS, space.line)


@inline
def take_back(space: CodeGenerator) -> int:
    """Removes the last instruction, and returns it."""
    space.code.count -= 1
    space.lines.count -= 1
    return instructions_of(space)[space.code.count]


@inline
def _set_b(space: CodeGenerator, offset: int, b: int) -> None:
    code = instructions_of(space)
    code[offset] = code[offset] & _WITHOUT_B | b << 32


@inline
def set_results(space: CodeGenerator, results: int) -> None:
    """Changes the number of results of the last instruction, a call or `VARARG`, from one."""
    _set_b(space, space.code.count - 1, results)
    if results != op.OPEN:
        space.depth += results - 1


@kernel
def emit_pop(space: CodeGenerator, count: int) -> None:
    """Drops slots. Even unreachable code does, to keep the depth that the verifier expects."""
    if count != 0:
        if space.unreachable == space.code.count:
            space.unreachable += 1
        emit(space, op.POP, -count, count, 0)


@kernel
def emit_exit(space: CodeGenerator, opcode: int, a: int, pops: int) -> None:
    """Emits a return or a tail call, and notes that the code after it is unreachable."""
    emit(space, opcode, -pops, a, space.depth - pops)
    space.unreachable = space.code.count


@kernel
def emit_branch(space: CodeGenerator, opcode: int, growth: int, a: int, label: Label) -> None:
    """Emits an instruction that may jump to a label. Its distance is filled in later."""
    label.is_used = True
    jump = cast(PendingJump, extend(space, space.jumps, PendingJump.SIZE, 1))
    jump.label = label
    jump.origin = space.code.count
    emit(space, opcode, growth, a, space.jumps.count - 1)


@kernel
def emit_jump(space: CodeGenerator, label: Label, drop: int) -> None:
    """Emits a `JUMP` that drops `drop` slots, unless it could not be reached."""
    if space.unreachable != space.code.count:
        emit_branch(space, op.JUMP, 0, drop, label)
        space.unreachable = space.code.count


@inline
def place(space: CodeGenerator, label: Label) -> None:
    """Puts a label here, after the jumps to it."""
    label.target = space.code.count
    label.is_placed = True
    if label.is_used:
        space.unreachable = -1


@inline
def place_ahead(space: CodeGenerator, label: Label) -> None:
    """Puts a label here, which later jumps may use."""
    label.is_used = True
    place(space, label)


@kernel
def finish_jumps(space: CodeGenerator) -> None:
    """Fills in a function's jumps. One that lands on a `JUMP` that drops nothing goes straight to where that leads."""
    code = instructions_of(space)
    jumps = cast(PendingJump, space.jumps.items)
    for number in range(space.jumps.count):
        spend(space, 1)
        jump = jumps + number
        jump.target = jump.label.target
        if op.JUMP <= opcode_in(code[jump.origin]) <= op.JUMP_IF_TRUE:
            for _ in range(_MOST_HOPS):
                landing = code[jump.target]
                if opcode_in(landing) != op.JUMP or a_in(landing) != 0:
                    break
                jump.target = (jumps + b_in(landing)).label.target
    for number in range(space.jumps.count):
        spend(space, 1)
        jump = jumps + number
        _set_b(space, jump.origin, jump.target - jump.origin - 1)
    space.jumps.count = 0
    space.unreachable = -1
