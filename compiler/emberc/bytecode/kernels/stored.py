"""Reads the body of an `.emberc` file into a packed program. `emberc.bytecode.storage` writes one.

The body may be hostile. It is read twice: first to count its parts, and then to fill in arrays of just that size.
"""

from typing import Final, cast

from emberc.bytecode.kernels.reading import (
    captures_of,
    code_of,
    constants_of,
    functions_of,
    lines_of,
    locals_of,
    text_of,
)
from emberc.bytecode.kernels.records import refuse
from emberc.bytecode.kernels.verifying import verify_program
from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberc.bytecode.packed import (
    LineNumbers,
    PackedCapture,
    PackedConstant,
    PackedFunction,
    PackedLocal,
    PackedProgram,
)
from emberc.bytecode.parts import ConstantKind
from emberc.bytecode.rules import NO_RULE
from emberkit.structs import WORD, Bytes, HalfWords, Words
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import move_bytes
from emberkit.workspace.kernels.containers import copy_in_slices, take_zeroed
from emberkit.workspace.kernels.running import clear_state, spend
from emberkit.workspace.layout import Workspace

_LEAST_CONTINUATION: Final = 0x80
_MOST_CONTINUATION: Final = 0xBF


class _Reading(Workspace):
    """The state of the job."""

    at: int
    counts: PackedProgram = in_place()
    """How many parts of each kind have been read."""
    program: PackedProgram
    """None during the first reading, in which each record is written to `discarded`."""
    discarded: PackedFunction = in_place()


@kernel
def read_stored_bytes(space: _Reading, size: int) -> Bytes:
    """Passes over some bytes of the body, and returns them."""
    if size > space.input_size - space.at:
        refuse(space, NO_RULE, "the file is damaged: a part of it runs past the end", 0, 0)
    spend(space, 1)
    space.at += size
    return space.input + (space.at - size)


@inline
def _number(space: _Reading) -> int:
    return cast(HalfWords, read_stored_bytes(space, HalfWords.SIZE))[0]


@inline
def _byte(space: _Reading) -> int:
    return read_stored_bytes(space, 1)[0]


@inline
def _add_text(space: _Reading, text: Bytes, size: int) -> None:
    if space.program:
        copy_in_slices(space, text_of(space.program) + space.counts.text_size, text, size)
    space.counts.text_size += size


@inline
def _character_size(text: Bytes, left: int) -> int:
    """Measures the UTF-8 character at `text`, or gives zero if it is malformed. A surrogate is allowed."""
    lead = text[0]
    if lead < _LEAST_CONTINUATION:
        return 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if not 0xC2 <= lead <= 0xF4 or size > left:
        return 0
    for index in range(1, size):
        if not _LEAST_CONTINUATION <= text[index] <= _MOST_CONTINUATION:
            return 0
    is_overlong = (lead == 0xE0 and text[1] < 0xA0) or (lead == 0xF0 and text[1] < 0x90)
    is_past_unicode = lead == 0xF4 and text[1] >= 0x90
    return 0 if is_overlong or is_past_unicode else size


@kernel
def check_stored_name(space: _Reading, size: int) -> Bytes:
    """Passes over a name, and returns it."""
    name = read_stored_bytes(space, size)
    at = 0
    while at < size:
        spend(space, 1)
        step = _character_size(name + at, size - at)
        if step == 0:
            refuse(space, NO_RULE, "a name is not valid UTF-8", 0, 0)
        at += step
    return name


@kernel
def read_stored_name(space: _Reading) -> int:
    """Adds a name to the program's text, and returns its size."""
    size = _number(space)
    _add_text(space, check_stored_name(space, size), size)
    return size


@inline
def _read_keys(space: _Reading, constant: PackedConstant) -> None:
    """Reads a list of keys. If one is too long to pack, the list is left empty, which breaks the same rule."""
    longest = 0
    for _ in range(_number(space)):
        length = read_stored_bytes(space, HalfWords.SIZE)
        size = cast(HalfWords, length)[0]
        _add_text(space, length, 1)
        _add_text(space, read_stored_bytes(space, size), size)
        longest = max(longest, size)
    constant.size = space.counts.text_size - constant.payload if longest <= MAX_SHORT_STRING else 0


@inline
def _read_constant(space: _Reading, constant: PackedConstant) -> None:
    constant.kind = _byte(space)
    constant.payload = space.counts.text_size
    if constant.kind == ConstantKind.INTEGER or constant.kind == ConstantKind.FLOAT:
        constant.payload = cast(Words, read_stored_bytes(space, WORD))[0]
    elif constant.kind == ConstantKind.STRING:
        constant.size = _number(space)
        _add_text(space, read_stored_bytes(space, constant.size), constant.size)
    elif constant.kind == ConstantKind.KEYS:
        _read_keys(space, constant)
    else:
        refuse(space, NO_RULE, "the file is damaged: a constant is of unknown kind {0}", constant.kind, 0)


@inline
def _read_function(space: _Reading, function: PackedFunction) -> None:
    counts = space.counts
    function.name_start = counts.text_size
    function.name_size = read_stored_name(space)
    function.start, function.end = _number(space), _number(space)
    function.parameters = _number(space)
    function.is_vararg = min(_byte(space), 1)
    function.line, function.last_line = _number(space), _number(space)
    function.first_capture, function.capture_count = counts.capture_count, _number(space)
    for _ in range(function.capture_count):
        capture = (
            captures_of(space.program) + counts.capture_count if space.program else cast(PackedCapture, space.discarded)
        )
        capture.name_start = counts.text_size
        capture.name_size = read_stored_name(space)
        capture.is_local = min(_byte(space), 1)
        capture.index = _number(space)
        counts.capture_count += 1
    function.first_local, function.local_count = counts.local_count, _number(space)
    for _ in range(function.local_count):
        variable = (
            locals_of(space.program) + counts.local_count if space.program else cast(PackedLocal, space.discarded)
        )
        variable.name_start = counts.text_size
        variable.name_size = read_stored_name(space)
        variable.slot = _number(space)
        variable.start, variable.end = _number(space), _number(space)
        counts.local_count += 1


@kernel
def read_stored_body(space: _Reading) -> None:
    """Goes through the whole body once."""
    counts = space.counts
    program = space.program
    space.at = 0
    # The host takes the program's name and its source from the body.
    check_stored_name(space, _number(space))
    read_stored_bytes(space, _number(space))
    counts.text_size = counts.capture_count = counts.local_count = 0
    count = counts.instruction_count = _number(space)
    code = read_stored_bytes(space, count * WORD)
    lines = read_stored_bytes(space, count * LineNumbers.SIZE)
    if program:
        copy_in_slices(space, code_of(program), code, count * WORD)
        copy_in_slices(space, lines_of(program), lines, count * LineNumbers.SIZE)
    counts.constant_count = _number(space)
    for index in range(counts.constant_count):
        _read_constant(space, constants_of(program) + index if program else cast(PackedConstant, space.discarded))
    counts.function_count = _number(space)
    for index in range(counts.function_count):
        _read_function(space, functions_of(program) + index if program else space.discarded)
    if space.at != space.input_size:
        refuse(space, NO_RULE, "the file is damaged: bytes follow its last function", 0, 0)


@inline
def _after(start: int, size: int) -> int:
    """Returns where the next array starts, after one of this many bytes."""
    return (start + size + WORD - 1) & -WORD


@inline
def _new_program(space: Workspace, header: PackedProgram) -> PackedProgram:
    """Lays out the arrays that a header counts, and returns a zeroed program that starts with a copy of it."""
    header.code_at = PackedProgram.SIZE
    header.lines_at = _after(header.code_at, header.instruction_count * WORD)
    header.depths_at = _after(header.lines_at, header.instruction_count * LineNumbers.SIZE)
    header.functions_at = _after(header.depths_at, header.instruction_count * HalfWords.SIZE)
    header.constants_at = _after(header.functions_at, header.function_count * PackedFunction.SIZE)
    header.captures_at = _after(header.constants_at, header.constant_count * PackedConstant.SIZE)
    header.locals_at = _after(header.captures_at, header.capture_count * PackedCapture.SIZE)
    header.text_at = _after(header.locals_at, header.local_count * PackedLocal.SIZE)
    header.size = _after(header.text_at, header.text_size)
    program = cast(PackedProgram, take_zeroed(space, header.size))
    move_bytes(program, header, PackedProgram.SIZE)
    return program


@kernel
def read_stored_job(space: _Reading) -> None:
    """Turns the body of a file into a verified packed program."""
    clear_state(space, _Reading.SIZE)
    read_stored_body(space)
    space.program = _new_program(space, space.counts)
    read_stored_body(space)
    verify_program(space, space.program)
    space.output, space.output_size = cast(Bytes, space.program), space.program.size
