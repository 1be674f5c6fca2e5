"""The compiler's errors. They pickle, because each passes its constructor's arguments to `Exception`."""

import unicodedata

from emberc.source import clip, printable
from emberkit.errors import EmberError

_SHOWN_BEFORE_CARET = 70
_SHOWN_WIDTH = 100
_LONGEST_MESSAGE = 200


class CompileError(EmberError):
    """Source is not valid Lua, or is past a limit.

    `line` and `column` count from 1 and point at the cause. `brief` is the one-line message that Lua's
    `load` returns, which names the line where reading stopped. `incomplete` says that the source ended
    too soon, so that more input could fix it.
    """

    def __init__(
        self,
        message: str,
        file: str = "?",
        line: int = 1,
        column: int = 1,
        source_line: str | None = None,
        brief: str | None = None,
        incomplete: bool = False,
    ) -> None:
        super().__init__(message, file, line, column, source_line, brief, incomplete)
        self.message = message
        self.file = file
        self.line = line
        self.column = column
        self.source_line = source_line
        self.brief = brief or f"{file}:{line}: {message}"
        self.incomplete = incomplete

    def __str__(self) -> str:
        message = clip(self.message, _LONGEST_MESSAGE)
        heading = printable(f"{self.file}:{self.line}:{self.column}: {message}")
        return f"{heading}\n{excerpt(self.source_line, self.column)}" if self.source_line else heading


class VerifyError(EmberError):
    """Bytecode, its text form or a stored file is refused.

    `rule` is the number of the verifier's rule, `offset` the instruction, and `line` the line of the
    text form. Each is None where it does not apply.
    """

    def __init__(
        self,
        message: str,
        rule: int | None = None,
        offset: int | None = None,
        line: int | None = None,
        source_line: str | None = None,
    ) -> None:
        super().__init__(message, rule, offset, line, source_line)
        self.message = message
        self.rule = rule
        self.offset = offset
        self.line = line
        self.source_line = source_line

    def __str__(self) -> str:
        places = {"line": self.line, "offset": self.offset, "rule": self.rule}
        where = ", ".join(f"{label} {number}" for label, number in places.items() if number is not None)
        heading = printable(clip(f"{where}: {self.message}" if where else self.message, 2 * _LONGEST_MESSAGE))
        return f"{heading}\n{excerpt(self.source_line.strip())}" if self.source_line else heading


def excerpt(line: str, column: int | None = None) -> str:
    """Shows a line of source safely: indented, clipped, escaped, and with a caret under `column`."""
    if column is None:
        return f"    {printable(clip(line, _SHOWN_WIDTH))}"
    start = max(0, column - 1 - _SHOWN_BEFORE_CARET)
    lead = "..." if start else ""
    before = printable(lead + line[start : column - 1])
    return f"    {lead}{printable(clip(line[start:], _SHOWN_WIDTH))}\n    {' ' * _width(before)}^"


def _width(text: str) -> int:
    """Returns how many columns of a terminal a text takes."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(unicodedata.combining(character) > 0 for character in text)
