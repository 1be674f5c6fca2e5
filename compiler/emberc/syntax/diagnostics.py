"""Puts a job's refusal of some source into words.

The job fails with a template and up to three numbers. Its output is a `Diagnostic`, and then any text to quote.
A field of the template may ask for a number to be shown as a `token`, as the `name` at that position in the source,
or as the `function` that starts on that line.
"""

import re
import unicodedata
from codecs import BOM_UTF8
from typing import Final

from emberc.errors import CompileError
from emberc.limits import MIN_INTEGER
from emberc.source import as_text
from emberc.syntax.tokens import SPELLINGS
from emberkit.structs import Struct
from emberkit.workspace.jobs import JobFailed

# What a message says that the fault is near.
NEAR_NOTHING, NEAR_END, NEAR_TEXT, NEAR_STRAY = range(4)

SOURCE_FAULT: Final = MIN_INTEGER
"""The last detail of such a failure, which tells it from the verifier's."""

_NAME: Final = re.compile(rb"\w*")
_REST_OF_LINE: Final = re.compile(rb"[^\r\n]*")


class Diagnostic(Struct):
    """Where a job found fault with the source, and what its message says the fault is near."""

    position: int
    """The index in the source to point at."""
    line: int
    stop_line: int
    """The line on which reading stopped."""
    near: int


class _TemplateField:
    """A number that a template can show in several ways."""

    def __init__(self, number: int, source: bytes) -> None:
        self._number = number
        self._source = source

    def __format__(self, form: str) -> str:
        if form == "token":
            return SPELLINGS[self._number]
        if form == "name":
            return _matched(_NAME, self._source, self._number)
        if form == "function":
            return f"function at line {self._number}" if self._number else "main function"
        return str(self._number)


def message_of(failure: JobFailed, source: bytes) -> str:
    """Fills in a failure's template."""
    return failure.message.format(*(_TemplateField(number, source) for number in failure.details))


def compile_error(failure: JobFailed, source: bytes, file: str, from_file: bool) -> CompileError:
    """Returns the error that a failure stands for."""
    diagnostic = Diagnostic(memoryview(failure.quoted), 0)
    position = diagnostic.position
    line_start = max(source.rfind(b"\n", 0, position), source.rfind(b"\r", 0, position)) + 1
    if from_file and line_start == 0 and source.startswith(BOM_UTF8):
        line_start = len(BOM_UTF8)
    source_line = _matched(_REST_OF_LINE, source, line_start)
    column = len(as_text(source[line_start:position])) + 1
    message = message_of(failure, source) + _near(diagnostic.near, failure.quoted[Diagnostic.SIZE :])
    brief = f"{file}:{diagnostic.stop_line}: {message}"
    if diagnostic.near == NEAR_STRAY:
        message += _name_of_stranger(source_line[column - 1 : column])
    return CompileError(message, file, diagnostic.line, column, source_line, brief, diagnostic.near == NEAR_END)


def _matched(pattern: re.Pattern[bytes], source: bytes, start: int) -> str:
    match = pattern.match(source, start)
    return as_text(match[0]) if match else ""


def _near(near: int, quoted: bytes) -> str:
    if near == NEAR_END:
        return " near <eof>"
    if near == NEAR_NOTHING or (near == NEAR_STRAY and quoted == b"\0"):
        return ""
    if near == NEAR_STRAY and not b" " <= quoted <= b"~":
        return f" near '<\\{ord(quoted)}>'"
    # PUC Lua quotes a C string, which ends at a zero byte.
    text = as_text(quoted.partition(b"\0")[0])
    return f" near '{text}'"


def _name_of_stranger(character: str) -> str:
    """Names a character that is not ASCII. Text pasted from a document has spaces and quotes that look like Lua's."""
    name = "" if character.isascii() else unicodedata.name(character, "")
    return name and f" (U+{ord(character):04X} {name.lower()}: outside strings and comments, Lua takes only ASCII)"
