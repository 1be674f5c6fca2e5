"""The ways of refusing source. None of them returns, and `emberc.syntax.diagnostics` words the result."""

from typing import Final, cast

from emberc.syntax import tokens
from emberc.syntax.diagnostics import NEAR_END, NEAR_NOTHING, NEAR_STRAY, NEAR_TEXT, SOURCE_FAULT, Diagnostic
from emberc.syntax.kernels.characters import IN_BRACKET, LEFT_BRACKET, after_line_end, skip, skip_line
from emberc.syntax.kernels.symbols import buffer_source, buffer_symbol
from emberc.syntax.state import Lexer
from emberkit.structs import Bytes
from emberkit.toolkit.functions import kernel
from emberkit.workspace.kernels.containers import copy_in_slices, take
from emberkit.workspace.kernels.running import fail
from emberkit.workspace.layout import DETAIL_COUNT

TOO_MANY_SLOTS: Final = "function or expression needs too many registers"


@kernel
def next_line_start(space: Lexer, at: int) -> int:
    """Returns where the line after the one at `at` starts, which is past the source's end if there is none."""
    at = skip_line(space, at)
    return after_line_end(space, at) if at < space.input_size else at + 1


@kernel
def line_of_position(space: Lexer, position: int) -> int:
    """Returns the line of a position, by counting from the start of the source."""
    line = 1
    start = next_line_start(space, 0)
    while start <= position:
        line += 1
        start = next_line_start(space, start)
    return line


@kernel
def describe_fault(space: Lexer, position: int, stop_line: int, near: int) -> None:
    """Leaves a `Diagnostic` as the job's output, followed by the buffer."""
    size = Diagnostic.SIZE + space.buffer.count
    diagnostic = cast(Diagnostic, take(space, size))
    diagnostic.position = position
    diagnostic.line = line_of_position(space, position)
    diagnostic.stop_line = stop_line
    diagnostic.near = near
    copy_in_slices(space, diagnostic + 1, space.buffer.items, space.buffer.count)
    space.output, space.output_size = cast(Bytes, diagnostic), size
    space.details[DETAIL_COUNT - 1] = SOURCE_FAULT


@kernel
def refuse_malformed(space: Lexer, message: str, position: int, near: int) -> None:
    """Refuses the token that is being read. The buffer holds what to quote, and the message may name the line."""
    describe_fault(space, position, space.token.true_line, near)
    fail(space, message, cast(Diagnostic, space.output).line, 0, 0)


@kernel
def refuse_token(space: Lexer, message: str, first: int, second: int, third: int) -> None:
    """Refuses the current token, and quotes it."""
    token = space.token
    space.buffer.count = 0
    if token.kind == tokens.END_OF_SOURCE:
        # The end of the source is often a blank line, so point just past the last token instead.
        describe_fault(space, token.previous_end, token.line, NEAR_END)
        fail(space, message, first, second, third)
    if token.kind == tokens.STRING:
        width = 1
        if space.input[token.start] == LEFT_BRACKET:
            width = skip(space, token.start + 1, IN_BRACKET) + 1 - token.start
        buffer_source(space, token.start, token.start + width)
        buffer_symbol(space, token.symbol)
        buffer_source(space, token.end - width, token.end)
    else:
        buffer_source(space, token.start, token.end)
    describe_fault(space, token.start, token.line, NEAR_STRAY if token.kind == tokens.STRAY else NEAR_TEXT)
    fail(space, message, first, second, third)


@kernel
def refuse_name(space: Lexer, message: str, position: int, second: int, third: int) -> None:
    """Refuses the meaning of a name that has been read already. Its position is the message's first number."""
    describe_fault(space, position, space.token.line, NEAR_NOTHING)
    fail(space, message, position, second, third)


@kernel
def refuse_line(space: Lexer, message: str, line: int) -> None:
    """Refuses a line, after parsing is over."""
    start = 0
    for _ in range(line - 1):
        start = next_line_start(space, start)
    describe_fault(space, start, line, NEAR_NOTHING)
    fail(space, message, 0, 0, 0)
