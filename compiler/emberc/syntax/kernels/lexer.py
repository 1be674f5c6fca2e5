"""Reads tokens one at a time, as the parser asks for them."""

from codecs import BOM_UTF8
from typing import Final, cast

from emberc.numbers.numerals import MINUS, POINT, is_digit
from emberc.syntax import tokens
from emberc.syntax.diagnostics import NEAR_TEXT
from emberc.syntax.kernels.characters import (
    BLANK,
    BYTES,
    EQUALS_SIGN,
    IN_BRACKET,
    IN_NAME,
    LEFT_BRACKET,
    NAME_STARTS,
    is_line_end,
    pass_line_end,
    skip,
    skip_line,
)
from emberc.syntax.kernels.literals import find_long_bracket, scan_long_string, scan_numeral, scan_short_string
from emberc.syntax.kernels.refusals import refuse_malformed, refuse_token
from emberc.syntax.kernels.symbols import add_first_symbols, buffer_byte, buffer_source, buffer_symbol, symbol_for
from emberc.syntax.state import CurrentToken, Lexer
from emberc.syntax.tokens import SPELLINGS
from emberkit.structs import WORD, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local, move_bytes
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.containers import extend
from emberkit.workspace.kernels.running import clear_state, fail, spend

_HASH: Final = ord("#")
_MARK_FIRST, _MARK_SECOND, _MARK_THIRD = BOM_UTF8

_KINDS: Final = {spelling: kind for kind, spelling in enumerate(SPELLINGS)}
_STARTS: Final = (
    _KINDS
    | dict.fromkeys(NAME_STARTS.decode(), tokens.NAME)
    | dict.fromkeys("0123456789", tokens.INTEGER)
    | dict.fromkeys("\"'", tokens.STRING)
)
_kind_starting_with = lookup_table(_STARTS.get(chr(byte), tokens.STRAY) for byte in BYTES)
# These two give the kind of a mark with one more character, or zero.
_with_equals = lookup_table(_KINDS.get(f"{spelling}=", 0) for spelling in SPELLINGS)
_doubled = lookup_table(_KINDS.get(2 * spelling, 0) for spelling in SPELLINGS)


@kernel
def skip_comment(space: Lexer, start: int) -> int:
    """Returns where the comment at `start` ends."""
    at = start + 2
    if space.input[at] == LEFT_BRACKET:
        last = skip(space, at + 1, IN_BRACKET)
        if space.input[last] == LEFT_BRACKET:
            space.token.start = start
            width = last + 1 - at
            return find_long_bracket(space, last + 1, width, "unfinished long comment (starting at line {0})") + width
    return skip_line(space, at)


@inline
def _skip_space(space: Lexer, at: int) -> int:
    """Returns where the next token starts, after any space and comments."""
    text = space.input
    while True:
        spend(space, 1)
        at = skip(space, at, BLANK)
        if is_line_end(text[at]):
            at = pass_line_end(space, at)
        elif text[at] == MINUS and text[at + 1] == MINUS:
            at = skip_comment(space, at)
        else:
            return at


@kernel
def scan_bracket(space: Lexer) -> int:
    """Reads `[` or a long string, and returns its end."""
    start = space.token.start
    end = skip(space, start + 1, IN_BRACKET)
    if space.input[end] == LEFT_BRACKET:
        return scan_long_string(space, end + 1 - start)
    if end > start + 1:
        buffer_source(space, start, end)
        refuse_malformed(space, "invalid long string delimiter", start, NEAR_TEXT)
    return end


@inline
def _scan(space: Lexer, token: CurrentToken, start: int) -> int:
    """Fills in the kind and the value of the token at `start`, and returns its end."""
    text = space.input
    kind = token.kind = _kind_starting_with(text[start])
    if kind == tokens.NAME:
        end = skip(space, start + 1, IN_NAME)
        token.symbol = symbol_for(space, text + start, end - start)
        if token.symbol < tokens.KEYWORD_COUNT:
            token.kind = token.symbol
        return end
    if start == space.input_size:
        token.kind = tokens.END_OF_SOURCE
        return start
    second = text[start + 1]
    if kind == tokens.INTEGER or (kind == tokens.DOT and is_digit(second)):
        return scan_numeral(space)
    if kind == tokens.STRING:
        return scan_short_string(space)
    if kind == tokens.OPEN_BRACKET:
        return scan_bracket(space)
    longer = _with_equals(kind) if second == EQUALS_SIGN else _doubled(kind) if second == text[start] else 0
    if longer == 0:
        return start + 1
    if longer == tokens.DOUBLE_DOT and text[start + 2] == POINT:
        token.kind = tokens.ELLIPSIS
        return start + 3
    token.kind = longer
    return start + 2


@kernel
def next_token(space: Lexer) -> int:
    """Moves on to the next token, and returns the line of the one that has been passed."""
    token = space.token
    token.previous_kind = token.kind
    token.previous_end = token.end
    token.previous_line = token.line
    token.count += 1
    token.start = _skip_space(space, token.end)
    token.end = _scan(space, token, token.start)
    token.line = token.true_line
    return token.previous_line


@kernel
def start_lexer(space: Lexer, from_file: bool) -> None:
    """Reads the first token. A file may start with a byte-order mark, and with a line that starts with `#`."""
    text = space.input
    start = 0
    if from_file and text[0] == _MARK_FIRST and text[1] == _MARK_SECOND and text[2] == _MARK_THIRD:
        start = 3
    if from_file and text[start] == _HASH:
        start = skip_line(space, start)
    add_first_symbols(space)
    space.token.end = start
    space.token.line = space.token.true_line = 1
    next_token(space)


@kernel
def peek_token(space: Lexer) -> int:
    """Returns the kind of the token after this one. As in PUC Lua, this one then counts as being on that one's line."""
    token = space.token
    saved = local(CurrentToken, 1)
    move_bytes(saved, token, CurrentToken.SIZE)
    next_token(space)
    kind = token.kind
    saved.line = token.line
    move_bytes(token, saved, CurrentToken.SIZE)
    return kind


@inline
def accept(space: Lexer, kind: int) -> bool:
    """Passes the current token if it is of this kind, and returns whether it was."""
    if space.token.kind != kind:
        return False
    next_token(space)
    return True


@kernel
def expect_token(space: Lexer, kind: int) -> None:
    """Passes over a token of this kind, or refuses the source."""
    if space.token.kind != kind:
        refuse_token(space, "'{0:token}' expected", kind, 0, 0)
    next_token(space)


@kernel
def expect_closing(space: Lexer, kind: int, opener: int, line: int) -> None:
    """Passes the token that closes what `opener` began on `line`."""
    if space.token.kind != kind and line != space.token.line:
        refuse_token(space, "'{0:token}' expected (to close '{1:token}' at line {2})", kind, opener, line)
    expect_token(space, kind)


@kernel
def expect_name(space: Lexer) -> int:
    """Passes a name, and returns its symbol."""
    if space.token.kind != tokens.NAME:
        refuse_token(space, "<name> expected", 0, 0, 0)
    symbol = space.token.symbol
    next_token(space)
    return symbol


@kernel
def read_lone_literal(space: Lexer) -> None:
    """Reads one token, as a job. The output is the bytes of the value, and then one byte for the kind."""
    clear_state(space, Lexer.SIZE)
    start_lexer(space, False)
    token = space.token
    if token.start != 0 or token.end != space.input_size:
        fail(space, "one token expected", 0, 0, 0)
    if token.kind == tokens.STRING:
        buffer_symbol(space, token.symbol)
    else:
        cast(Words, extend(space, space.buffer, 1, WORD))[0] = token.integer
    buffer_byte(space, token.kind)
    space.output, space.output_size = space.buffer.items, space.buffer.count
