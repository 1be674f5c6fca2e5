"""Turns many sources and programs into one run of formula tokens, with no Python object for any of them."""

from __future__ import annotations

from typing import Final, cast

from emberc.bytecode import opcodes
from emberc.bytecode.packed import PackedConstant, PackedProgram
from emberc.bytecode.parts import ConstantKind
from emberjit.abi.column_jobs import END_OF_FORMULA, NO_FORMULA, FormulaToken, Gathered
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.columns.writing import add_output, start_output
from emberkit import structs
from emberkit.fibers import DONE
from emberkit.structs import Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, find_byte, literal_bytes, move_bytes, shifted
from emberkit.workspace.kernels.containers import extend, intern_text, interned, take
from emberkit.workspace.kernels.running import clear_state, spend, start_job
from emberkit.workspace.layout import STACK_BYTES, Interner, Vector, Workspace

_INTEGER: Final = ConstantKind.INTEGER.value
_FLOAT: Final = ConstantKind.FLOAT.value

_COMPILER_BYTES: Final = 2 << 20
"""Less than the least memory limit that the column kernel accepts. A source that needs more is compiled alone."""
_STACK_ALIGNMENT: Final = 64
_BYTES_PER_UNIT: Final = 2


class Names(structs.Struct):
    """Numbers some names, and keeps their text for the host."""

    interner: Interner = structs.inline()
    text: Vector = structs.inline()


class Gatherer(Workspace):
    """The state of `gather_job`."""

    tokens: Vector = structs.inline()
    globals: Names = structs.inline()
    fields: Names = structs.inline()


@inline
def _add_token(space: Gatherer, opcode: int, count: int, payload: int) -> None:
    token = cast(FormulaToken, extend(space, space.tokens, FormulaToken.SIZE, 1))
    token.opcode = opcode
    token.count = count
    token.payload = payload


@inline
def _number_of(space: Gatherer, names: Names, text: Bytes, size: int) -> int:
    """Returns a name's number. A new one is copied, since the next source overwrites its program."""
    known = names.interner.entries.count
    number = intern_text(space, names.interner, text, size)
    if number == known:
        kept = cast(Bytes, extend(space, names.text, 1, size + 1))
        move_bytes(kept, text, size)
        kept[size] = 0
        interned(space, names.interner, number).start = kept
    return number


@kernel
def gather_program(space: Gatherer, program: PackedProgram) -> bool:
    """Adds a token for each instruction, or returns false on seeing that the program is no formula."""
    if program.function_count != 1:
        return False
    code = cast(Words, shifted(program, program.code_at))
    constants = cast(PackedConstant, shifted(program, program.constants_at))
    for at in range(program.instruction_count):
        spend(space, 1)
        opcode, count, payload = code[at] & 0xFF, code[at] >> 8 & 0xFFFFFF, code[at] >> 32
        if opcode == opcodes.LOAD_CONST:
            constant = constants + payload
            if constant.kind != _INTEGER and constant.kind != _FLOAT:
                return False
            opcode = opcodes.LOAD_INT if constant.kind == _INTEGER else opcodes.LOAD_CONST
            payload = constant.payload
        elif opcode == opcodes.GET_GLOBAL or opcode == opcodes.GET_FIELD:
            constant = constants + payload
            text = cast(Bytes, shifted(program, program.text_at + constant.payload))
            if find_byte(text, 0, constant.size) >= 0:
                return False
            names = space.globals if opcode == opcodes.GET_GLOBAL else space.fields
            payload = _number_of(space, names, text, constant.size)
        _add_token(space, opcode, count, payload)
    _add_token(space, END_OF_FORMULA, 0, OBJECT_FUEL * program.constant_count + program.text_size)
    return True


@inline
def _inner_workspace(space: Gatherer) -> Workspace:
    """Makes a workspace inside this one, so that a source that does not compile ends only its own job."""
    room = take(space, _STACK_ALIGNMENT + STACK_BYTES + _COMPILER_BYTES)
    inner = cast(Workspace, shifted(room, STACK_BYTES + (-byte_span(space, room) & (_STACK_ALIGNMENT - 1))))
    inner.fiber.set_jump = space.fiber.set_jump
    inner.fiber.long_jump = space.fiber.long_jump
    inner.hash_key = space.hash_key
    return inner


@inline
def _output_of(inner: Workspace) -> Bytes:
    """Follows a reference of the inner workspace, which counts from that one's own start."""
    return inner.output


@kernel
def gather_job(space: Gatherer) -> None:
    """Outputs the tokens of the items in its input, each of which has a zero byte after it.

    The context has the size of each: negated for a packed program. The option is the address of `compile_job`.
    """
    clear_state(space, Gatherer.SIZE)
    compiler = _inner_workspace(space)
    item = space.input
    for index in range(space.context_size // Words.SIZE):
        size = cast(Words, space.context)[index]
        first = space.tokens.count
        if size < 0:
            size = -size
            is_formula = gather_program(space, cast(PackedProgram, item))
        else:
            status = start_job(compiler, space.option, item, size, literal_bytes(""), 0, 0, _COMPILER_BYTES)
            is_formula = status == DONE and gather_program(space, cast(PackedProgram, _output_of(compiler)))
            spend(space, 1 + size // _BYTES_PER_UNIT)
        if not is_formula:
            space.tokens.count = first
            _add_token(space, NO_FORMULA, 0, 0)
            _add_token(space, END_OF_FORMULA, 0, 0)
        item += size + 1
    tokens_size = space.tokens.count * FormulaToken.SIZE
    size = tokens_size + space.globals.text.count + space.fields.text.count
    gathered = cast(Gathered, start_output(space, Gathered.SIZE, size))
    gathered.tokens_size = tokens_size
    gathered.global_count = space.globals.interner.entries.count
    add_output(space, space.tokens.items, tokens_size)
    add_output(space, space.globals.text.items, space.globals.text.count)
    add_output(space, space.fields.text.items, space.fields.text.count)
