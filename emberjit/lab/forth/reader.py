"""Splits Forth source at blanks, its only syntax. A word that wants more, such as a comment, reads it for itself."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from emberc import CompileError

_TOKEN: Final = re.compile(r"[^\x00- ]+")


class Token(NamedTuple):
    """A word of the source, and where it starts."""

    text: str
    offset: int


class SourceText(NamedTuple):
    """A program's text, and the name that errors call it by."""

    name: str
    text: str

    def locate(self, token: Token) -> tuple[int, int, str]:
        """Returns a token's line, its column, and the text of that line."""
        start = self.text.rfind("\n", 0, token.offset) + 1
        return self.text.count("\n", 0, start) + 1, token.offset - start + 1, self.text[start:].partition("\n")[0]

    def error(self, message: str, token: Token) -> CompileError:
        return CompileError(message, self.name, *self.locate(token))


class WordReader(Iterator[Token]):
    """Iterates over the words of a source."""

    def __init__(self, source: SourceText) -> None:
        self._source = source
        self._offset = 0

    def __next__(self) -> Token:
        if not (found := _TOKEN.search(self._source.text, self._offset)):
            raise StopIteration
        self._offset = found.end()
        return Token(found[0], found.start())

    def skip_line(self) -> None:
        """Passes over the rest of the line."""
        end = self._source.text.find("\n", self._offset)
        self._offset = len(self._source.text) if end < 0 else end

    def read_until(self, closer: str, opener: Token) -> str:
        """Reads the text up to `closer`. The blank that ends the opener is not part of it."""
        start = self._offset + 1
        if (end := self._source.text.find(closer, start)) < 0:
            raise self._source.error(f"'{opener.text}' has no closing '{closer}'", opener)
        self._offset = end + 1
        return self._source.text[start:end]
