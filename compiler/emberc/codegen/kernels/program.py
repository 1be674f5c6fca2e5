"""From source to a verified, packed program."""

from typing import cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.kernels.verifying import verify_program
from emberc.bytecode.packed import (
    LineNumbers,
    PackedCapture,
    PackedConstant,
    PackedFunction,
    PackedLocal,
    PackedProgram,
)
from emberc.codegen.kernels.emitter import emit_exit, finish_jumps
from emberc.codegen.kernels.expressions import add_function
from emberc.codegen.kernels.pool import place_text
from emberc.codegen.kernels.statements import generate_block
from emberc.codegen.kernels.variables import declare_locals, forget_locals
from emberc.codegen.state import CodeGenerator, PendingFunction
from emberc.syntax.kernels.lexer import start_lexer
from emberc.syntax.kernels.nodes import length_of
from emberc.syntax.kernels.statements import parse_chunk
from emberc.syntax.kernels.symbols import spelling_of
from emberc.syntax.tree import CapturedLocal, FunctionDefinition
from emberkit.structs import WORD, Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, fill_bytes
from emberkit.workspace.kernels.containers import copy_in_slices, extend, grow_vector, item_at, take, take_zeroed
from emberkit.workspace.kernels.running import clear_state, spend
from emberkit.workspace.layout import Vector


@inline
def _add_captures(space: CodeGenerator, upvalue: CapturedLocal) -> None:
    while upvalue:
        spend(space, 1)
        variable = upvalue.variable
        record = cast(PackedCapture, extend(space, space.captures, PackedCapture.SIZE, 1))
        record.name_start, record.name_size = place_text(space, variable.name), spelling_of(space, variable.name).size
        if upvalue.outer:
            record.is_local, record.index = False, upvalue.outer.index
        else:
            record.is_local, record.index = variable.level > 0, variable.index  # The chunk's `_ENV` is at level zero.
        upvalue = cast(CapturedLocal, upvalue.next)


@kernel
def generate_function(space: CodeGenerator, node: FunctionDefinition) -> None:
    """Emits one function's code, and adds its record to the program."""
    record = cast(PackedFunction, extend(space, space.functions, PackedFunction.SIZE, 1))
    fill_bytes(record, 0, PackedFunction.SIZE)
    record.name_start, record.name_size = place_text(space, node.name), spelling_of(space, node.name).size
    record.line = node.line
    record.last_line = node.last_line if node.line > 0 else 0
    record.parameters = length_of(space, node.parameters)
    record.is_vararg = node.is_vararg
    record.first_capture = space.captures.count
    _add_captures(space, node.upvalues)
    record.capture_count = space.captures.count - record.first_capture
    record.first_local = space.locals.count
    record.start = space.code.count

    space.line = max(node.line, 1)
    space.depth = record.parameters
    declare_locals(space, node.parameters, record.parameters)
    if not generate_block(space, node.body):
        space.line = node.last_line
        emit_exit(space, op.RETURN, 0, 0)
    forget_locals(space, 0)
    finish_jumps(space)
    record.end = space.code.count
    record.local_count = space.locals.count - record.first_local


@kernel
def pack_array(space: CodeGenerator, program: PackedProgram, items: Vector, item_size: int) -> int:
    """Adds an array to a program that is the last thing in the arena, and returns where in the program it starts."""
    size = items.count * item_size
    array = cast(Bytes, take(space, size))
    copy_in_slices(space, array, items.items, size)
    fill_bytes(array + size, 0, -size & (WORD - 1))
    return byte_span(program, array)


@inline
def _pack(space: CodeGenerator) -> PackedProgram:
    program = cast(PackedProgram, take_zeroed(space, PackedProgram.SIZE))
    program.instruction_count = space.code.count
    program.function_count = space.functions.count
    program.constant_count = space.constants.count
    program.capture_count = space.captures.count
    program.local_count = space.locals.count
    program.text_size = space.text.count
    program.code_at = pack_array(space, program, space.code, Words.SIZE)
    program.lines_at = pack_array(space, program, space.lines, LineNumbers.SIZE)
    program.depths_at = pack_array(space, program, space.lines, HalfWords.SIZE)  # The verifier overwrites them.
    program.functions_at = pack_array(space, program, space.functions, PackedFunction.SIZE)
    program.constants_at = pack_array(space, program, space.constants, PackedConstant.SIZE)
    program.captures_at = pack_array(space, program, space.captures, PackedCapture.SIZE)
    program.locals_at = pack_array(space, program, space.locals, PackedLocal.SIZE)
    program.text_at = pack_array(space, program, space.text, 1)
    program.size = space.free - byte_span(space, program)
    return program


@kernel
def compile_source(space: CodeGenerator, from_file: bool) -> PackedProgram:
    """Compiles and verifies `space.input`. It takes over the fields that a subclass adds to `Workspace`."""
    clear_state(space, CodeGenerator.SIZE)
    start_lexer(space, from_file)
    add_function(space, parse_chunk(space))
    # Most source has fewer instructions than tokens, so these seldom have to move.
    grow_vector(space, space.code, Words.SIZE, space.token.count)
    grow_vector(space, space.lines, LineNumbers.SIZE, space.token.count)
    grow_vector(space, space.functions, PackedFunction.SIZE, space.function_count)
    grow_vector(space, space.captures, PackedCapture.SIZE, space.upvalue_count)
    space.unreachable = -1
    # The queue grows while it is walked, as each function meets its inner ones.
    while space.functions.count < space.definitions.count:
        pending = item_at(space, space.definitions, PendingFunction.SIZE, space.functions.count)
        generate_function(space, cast(PendingFunction, pending).definition)
    program = _pack(space)
    verify_program(space, program)
    return program


@kernel
def compile_job(space: CodeGenerator) -> None:
    """Compiles the job's input to a packed program. The option says whether the source is a file."""
    program = compile_source(space, space.option != 0)
    space.output, space.output_size = cast(Bytes, program), program.size
