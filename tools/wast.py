"""Reads the commands of a .wast file, the format of the specification's tests. `wasmtime` assembles their text."""

import functools
import re
import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

import wasmtime

_TOKEN: Final = re.compile(r'\(;|;\)|;;[^\n\r]*|"(?:[^"\\]|\\.)*"|[()]|[^\s()";]+')
_COMMENT_MARK: Final = re.compile(r"\(;|;\)")
_ESCAPE: Final = re.compile(rb"\\(?:u\{([0-9a-fA-F_]+)\}|([0-9a-fA-F]{2})|(.))")
_NOT_ASCII: Final = re.compile(r"[^\0-\x7f]")
_LETTERS: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


class Form(NamedTuple):
    """Holds a list in parentheses: its words and its inner lists, and the text that it was read from."""

    words: list[str]
    forms: list["Form"]
    text: str
    start: int

    @property
    def name(self) -> str | None:
        """The `$name` among its words, if there is one."""
        return next((word for word in self.words if word.startswith("$")), None)

    @property
    def strings(self) -> bytes:
        """Its string literals, joined."""
        return b"".join(_ESCAPE.sub(_unescape, word[1:-1].encode()) for word in self.words if word.startswith('"'))


def _unescape(match: re.Match[bytes]) -> bytes:
    point, byte, letter = match.groups()
    return chr(int(point, 16)).encode() if point else bytes([int(byte, 16)]) if byte else _LETTERS.get(letter, letter)


def _end_of_comment(text: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "(;" else -1
        if depth == 0:
            return mark.end()
    raise ValueError("a comment has no end")


def read_forms(text: str) -> Iterator[Form]:
    """Yields the outermost lists of a script."""
    open_forms: list[Form] = []
    at = 0
    while token := _TOKEN.search(text, at):
        at = _end_of_comment(text, token.start()) if token[0] == "(;" else token.end()
        if token[0] == "(":
            open_forms.append(Form([], [], "", token.start()))
        elif token[0] == ")":
            form = open_forms.pop()
            form = form._replace(text=text[form.start : at])
            if open_forms:
                open_forms[-1].forms.append(form)
            else:
                yield form
        elif not token[0].startswith(("(;", ";;")):
            open_forms[-1].words.append(token[0])


def assemble(module: Form) -> bytes:
    """Returns the binary form of a module."""
    if "binary" in module.words:
        return module.strings
    text = module.strings.decode() if "quote" in module.words else module.text
    # The assembler refuses characters that may confuse a reader, unless they are escaped.
    return bytes(wasmtime.wat2wasm(_NOT_ASCII.sub(lambda match: f"\\u{{{ord(match[0]):x}}}", text)))


@functools.cache
def bits_of(kind: str, literal: str) -> int:
    """Returns the bits of a number's literal."""
    width = int(kind[1:])
    if kind.startswith("i"):
        return int(literal, 16 if "x" in literal else 10) % (1 << width)
    # The module ends with the constant and an `end`.
    data = wasmtime.wat2wasm(f"(module (global {kind} ({kind}.const {literal})))")
    return int(struct.unpack("<I" if width == 32 else "<Q", data[-1 - width // 8 : -1])[0])
