"""Classes of bytes, and runs of them in the source. The zero byte after the source is in no class."""

import string
from typing import Final

from emberc.syntax.state import Lexer
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import unlikely
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.running import spend

LINE_FEED, CARRIAGE_RETURN, BACKSLASH, QUOTE, APOSTROPHE, EQUALS_SIGN = b"\n\r\\\"'="
LEFT_BRACKET, RIGHT_BRACKET, LEFT_BRACE, RIGHT_BRACE = b"[]{}"

BYTES: Final = range(256)
NAME_STARTS: Final = f"{string.ascii_letters}_".encode()
STRIDE: Final = 1024
STRIDE_WORK: Final = 64
"""Going through `STRIDE` bytes counts as this much work."""


def _all_but(excluded: bytes) -> bytes:
    return bytes(byte for byte in BYTES if byte not in b"\0\n\r" + excluded)


IN_NAME, BLANK, IN_LINE, IN_SHORT_STRING, IN_LONG_STRING, IN_BRACKET = (1 << bit for bit in range(6))
_MEMBERS: Final = {
    IN_NAME: NAME_STARTS + string.digits.encode(),
    BLANK: b" \t\v\f",
    IN_LINE: _all_but(b""),
    IN_SHORT_STRING: _all_but(b"\\\"'"),
    IN_LONG_STRING: _all_but(b"]"),
    IN_BRACKET: b"=",
}
classes_of = lookup_table(sum(bit for bit, members in _MEMBERS.items() if byte in members) for byte in BYTES)


@inline
def skip(space: Lexer, at: int, wanted: int) -> int:
    """Returns the first index from `at` on whose byte is not in the class `wanted`."""
    text = space.input
    while classes_of(text[at]) & wanted:
        at += 1
        if unlikely(at & (STRIDE - 1) == 0):
            spend(space, STRIDE_WORK)
    return at


@kernel
def skip_line(space: Lexer, at: int) -> int:
    """Returns where the line at `at` ends."""
    at = skip(space, at, IN_LINE)
    while space.input[at] == 0 and at < space.input_size:
        spend(space, 1)
        at = skip(space, at + 1, IN_LINE)
    return at


@inline
def is_line_end(byte: int) -> bool:
    return byte == LINE_FEED or byte == CARRIAGE_RETURN


@inline
def after_line_end(space: Lexer, at: int) -> int:
    """Returns the index after the line ending at `at`. A line feed and a carriage return in either order are one."""
    spend(space, 1)
    return at + 2 if space.input[at] + space.input[at + 1] == LINE_FEED + CARRIAGE_RETURN else at + 1


@inline
def pass_line_end(space: Lexer, at: int) -> int:
    """Counts the line ending at `at`, and returns the index after it."""
    space.token.true_line += 1
    return after_line_end(space, at)
