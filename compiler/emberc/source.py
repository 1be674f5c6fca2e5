"""Source bytes as lines and as text for people."""

import re
from codecs import BOM_UTF8

_FOREIGN_LINE_END = re.compile(rb"\r\n?|\n\r")


def with_plain_line_ends(source: bytes) -> bytes:
    """Writes each of Lua's four line endings as a line feed, which changes no program's meaning."""
    return _FOREIGN_LINE_END.sub(b"\n", source) if b"\r" in source else source


def split_lines(source: bytes) -> list[bytes]:
    """Splits source at Lua's line endings, without a byte-order mark."""
    return with_plain_line_ends(source.removeprefix(BOM_UTF8)).split(b"\n")


def as_text(data: bytes) -> str:
    """Decodes UTF-8, keeping other bytes as lone surrogates."""
    return data.decode("utf-8", "surrogateescape")


def as_bytes(text: str) -> bytes:
    """Undoes `as_text`."""
    return text.encode("utf-8", "surrogateescape")


def clip(text: str, length: int) -> str:
    """Shortens a text to `length` characters and "..."."""
    return text if len(text) <= length else f"{text[:length]}..."


def printable(text: str) -> str:
    """Escapes what a terminal would obey or could not show. Tabs become single spaces."""
    return text if text.isprintable() else "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character == "\t":
        return " "
    if "\udc80" <= character <= "\udcff":  # a byte that was not UTF-8
        return f"\\x{ord(character) & 0xFF:02x}"
    return character if character.isprintable() else ascii(character)[1:-1]
