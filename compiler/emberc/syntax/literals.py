"""Reads a lone numeral or string with the compiler's lexer."""

import struct
from typing import Final

from emberc.recipes import COMPILER
from emberc.syntax import tokens
from emberc.syntax.diagnostics import message_of
from emberkit.workspace.jobs import Job, JobFailed, finish

_READ: Final = Job(COMPILER, "read_lone_literal")
_NUMBER_FORMATS: Final = {tokens.INTEGER: "q", tokens.FLOAT: "d"}


class LiteralError(Exception):
    """A text is not the literal that was wanted."""


def _read(text: bytes) -> tuple[int, bytes]:
    """Returns the kind of the one token in a text, and the bytes of its value."""
    try:
        output = finish(_READ.steps(text))
    except JobFailed as failure:
        raise LiteralError(message_of(failure, text)) from None
    return output[-1], output[:-1]


def numeral(text: bytes) -> int | float:
    """Returns the value of a numeral, which has no sign."""
    kind, value = _read(text)
    if kind not in _NUMBER_FORMATS:
        raise LiteralError("number expected")
    number: int | float = struct.unpack(_NUMBER_FORMATS[kind], value)[0]
    return number


def string_literal(text: bytes) -> bytes:
    """Returns the contents of a string in quotes or long brackets."""
    kind, value = _read(text)
    if kind != tokens.STRING:
        raise LiteralError("string expected")
    return value
