"""Reads numerals and strings. Each `scan_` kernel starts at `token.start`, fills the token in, and returns its end."""

from typing import Final

from emberc.numbers.numerals import (
    LOWER_CASE_BIT,
    LOWER_E,
    LOWER_P,
    LOWER_X,
    MINUS,
    PLUS,
    POINT,
    ZERO,
    NumeralReader,
    begin_numeral,
    continue_numeral,
    digit_value,
    finish_numeral,
    is_digit,
    read_short_decimal,
)
from emberc.syntax import tokens
from emberc.syntax.diagnostics import NEAR_END, NEAR_TEXT
from emberc.syntax.kernels.characters import (
    BACKSLASH,
    BLANK,
    BYTES,
    CARRIAGE_RETURN,
    IN_BRACKET,
    IN_LONG_STRING,
    IN_NAME,
    IN_SHORT_STRING,
    LEFT_BRACE,
    LINE_FEED,
    RIGHT_BRACE,
    RIGHT_BRACKET,
    STRIDE,
    STRIDE_WORK,
    after_line_end,
    classes_of,
    is_line_end,
    pass_line_end,
    skip,
)
from emberc.syntax.kernels.refusals import refuse_malformed
from emberc.syntax.kernels.symbols import buffer_byte, buffer_source, buffer_symbol, symbol_for, symbol_for_buffer
from emberc.syntax.state import Lexer
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import leading_zeros, local
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.running import spend

_LOWER_U, _LOWER_Z = b"uz"
_LARGEST_BYTE: Final = 0xFF
_LARGEST_CODE_POINT: Final = 0x7FFF_FFFF

_SIMPLE_ESCAPES: Final = dict(zip(b"abfnrtv\\\"'", b"\a\b\f\n\r\t\v\\\"'", strict=True))
_simple_escape = lookup_table(_SIMPLE_ESCAPES.get(byte, 0) for byte in BYTES)


@inline
def _numeral_end(space: Lexer, at: int) -> int:
    """Takes all that could belong to a numeral, and one letter more, so that `3x` is malformed and not two tokens."""
    text = space.input
    at += text[at] == POINT
    marker = LOWER_E
    if text[at] == ZERO and text[at + 1] | LOWER_CASE_BIT == LOWER_X:
        marker = LOWER_P
        at += 2
    while True:
        byte = text[at]
        if byte | LOWER_CASE_BIT == marker:
            at += 2 if text[at + 1] == PLUS or text[at + 1] == MINUS else 1
        elif byte == POINT or digit_value(byte) < 16:
            at += 1
        else:
            return at + 1 if classes_of(byte) & IN_NAME else at
        spend(space, 1)


@inline
def _read_any_numeral(space: Lexer, reader: NumeralReader, start: int, end: int) -> bool:
    for at in range(begin_numeral(reader, space.input, start, False), end, STRIDE):
        spend(space, STRIDE_WORK)
        if not continue_numeral(reader, space.input, at, min(at + STRIDE, end)):
            return False
    return finish_numeral(reader)


@kernel
def scan_numeral(space: Lexer) -> int:
    """Reads a number into the current token, and returns where it ends."""
    token = space.token
    start = token.start
    end = _numeral_end(space, start)
    numeral = local(NumeralReader, 1)
    is_short = end - start < STRIDE and read_short_decimal(space.input, start, end, False, numeral)
    if not (is_short or _read_any_numeral(space, numeral, start, end)):
        buffer_source(space, start, end)
        refuse_malformed(space, "malformed number", start, NEAR_TEXT)
    token.kind = tokens.FLOAT if numeral.is_float else tokens.INTEGER
    token.integer = numeral.integer
    return end


@kernel
def find_long_bracket(space: Lexer, at: int, width: int, unfinished: str) -> int:
    """Returns where the next closing bracket of `width` bytes starts, and counts the lines before it."""
    text = space.input
    while True:
        spend(space, 1)
        at = skip(space, at, IN_LONG_STRING)
        if text[at] == RIGHT_BRACKET:
            last = skip(space, at + 1, IN_BRACKET)
            if text[last] == RIGHT_BRACKET and last + 1 - at == width:
                return at
            at = last
        elif is_line_end(text[at]):
            at = pass_line_end(space, at)
        elif at == space.input_size:
            refuse_malformed(space, unfinished, space.token.start, NEAR_END)
        else:
            at += 1


@kernel
def scan_long_string(space: Lexer, width: int) -> int:
    """Reads a string in long brackets of `width` bytes, and returns where it ends."""
    text = space.input
    start = space.token.start + width
    end = find_long_bracket(space, start, width, "unfinished long string (starting at line {0})")
    if is_line_end(text[start]):
        start = after_line_end(space, start)
    # It stays in the source, unless a line ending in it has to become a line feed.
    done = at = start
    while at < end:
        spend(space, 1)
        if is_line_end(text[at]):
            following = after_line_end(space, at)
            if text[at] == CARRIAGE_RETURN or following > at + 1:
                buffer_source(space, done, at)
                buffer_byte(space, LINE_FEED)
                done = following
            at = following
        else:
            at = skip(space, at + 1, IN_LONG_STRING)
    finish_string(space, start, done, end)
    return end + width


@kernel
def finish_string(space: Lexer, start: int, done: int, end: int) -> None:
    """Makes the token a string. The buffer stands for the source from `start` up to `done`, and the rest is plain."""
    space.token.kind = tokens.STRING
    if done == start:
        space.token.symbol = symbol_for(space, space.input + start, end - start)
    else:
        buffer_source(space, done, end)
        space.token.symbol = symbol_for_buffer(space)


@kernel
def refuse_string(space: Lexer, message: str, position: int, start: int, end: int) -> None:
    """Refuses a short string, and quotes it: what the buffer holds, and then the source from `start` up to `end`."""
    contents = symbol_for_buffer(space)
    buffer_source(space, space.token.start, space.token.start + 1)
    buffer_symbol(space, contents)
    buffer_source(space, start, min(end, space.input_size))
    last = space.buffer.items + space.buffer.count - 1
    if start < end and last[0] == CARRIAGE_RETURN:
        last[0] = LINE_FEED
    refuse_malformed(space, message, position, NEAR_TEXT)


@inline
def _buffer_utf8(space: Lexer, value: int) -> None:
    """Writes UTF-8 as Lua extends it: surrogates are allowed, and so are sequences of up to six bytes."""
    if value < 0x80:
        buffer_byte(space, value)
        return
    trailing = (64 - leading_zeros(value) - 2) // 5
    buffer_byte(space, 0xFF80 >> trailing | value >> 6 * trailing)
    for index in range(trailing - 1, -1, -1):
        buffer_byte(space, 0x80 | value >> 6 * index & 0x3F)


@kernel
def read_code_point(space: Lexer, start: int) -> int:
    r"""Adds the `\u{...}` at `start` to the buffer, and returns its end."""
    text = space.input
    at = start + 2
    if text[at] != LEFT_BRACE:
        refuse_string(space, "missing '{{'", start, start, at + 1)
    at += 1
    if digit_value(text[at]) >= 16:
        refuse_string(space, "hexadecimal digit expected", start, start, at + 1)
    value = 0
    while digit_value(text[at]) < 16:
        spend(space, 1)
        value = value * 16 + digit_value(text[at])
        if value > _LARGEST_CODE_POINT:
            refuse_string(space, "UTF-8 value too large", start, start, at + 1)
        at += 1
    if text[at] != RIGHT_BRACE:
        refuse_string(space, "missing '}}'", start, start, at + 1)
    _buffer_utf8(space, value)
    return at + 1


@kernel
def read_escape(space: Lexer, start: int) -> int:
    """Adds what the escape at `start` stands for to the buffer, and returns its end."""
    text = space.input
    letter = text[start + 1]
    at = start + 2
    value = _simple_escape(letter)
    if letter == _LOWER_U:
        return read_code_point(space, start)
    if letter == _LOWER_Z:
        at = skip(space, at, BLANK)
        while is_line_end(text[at]):
            at = skip(space, pass_line_end(space, at), BLANK)
        return at
    if letter == LOWER_X:
        for _ in range(2):
            if digit_value(text[at]) >= 16:
                refuse_string(space, "hexadecimal digit expected", start, start, at + 1)
            value = value * 16 + digit_value(text[at])
            at += 1
    elif is_digit(letter):
        value = letter - ZERO
        while at <= start + 3 and is_digit(text[at]):
            value = value * 10 + text[at] - ZERO
            at += 1
        if value > _LARGEST_BYTE:
            refuse_string(space, "decimal escape too large", start, start, at + 1)
    elif is_line_end(letter):
        value = LINE_FEED
        at = pass_line_end(space, start + 1)
    elif start + 1 == space.input_size:
        return start + 1
    elif value == 0:
        refuse_string(space, "invalid escape sequence", start, start, at)
    buffer_byte(space, value)
    return at


@kernel
def scan_short_string(space: Lexer) -> int:
    """Reads a quoted string with its escapes, and returns where it ends."""
    text = space.input
    opening = space.token.start
    done = at = opening + 1
    while True:
        spend(space, 1)
        at = skip(space, at, IN_SHORT_STRING)
        if text[at] == text[opening]:
            finish_string(space, opening + 1, done, at)
            return at + 1
        if text[at] == BACKSLASH:
            buffer_source(space, done, at)
            done = at = read_escape(space, at)
        elif is_line_end(text[at]):
            refuse_string(space, "unfinished string", opening, done, at)
        elif at == space.input_size:
            refuse_malformed(space, "unfinished string", opening, NEAR_END)
        else:
            at += 1
