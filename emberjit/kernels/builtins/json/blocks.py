"""Machine operations that look at a block of 16 bytes of text at once."""
# mypy: disable-error-code="empty-body"

import functools
from typing import Any, Final

from llvmlite import ir

from emberkit.structs import Bytes
from emberkit.toolkit.functions import intrinsic
from emberkit.toolkit.guards import guard
from emberkit.toolkit.pointers import I64

BLOCK_BYTES: Final = 16

_BLOCK: Final = ir.VectorType(ir.IntType(8), BLOCK_BYTES)


def _load(builder: Any, text: Any, offset: int = 0) -> Any:
    start = builder.gep(text, [I64(offset)])
    guard(builder, Bytes, text, start, I64(BLOCK_BYTES))
    return builder.load(builder.bitcast(start, _BLOCK.as_pointer()), align=1)


def _compare(builder: Any, block: Any, operator: str, byte: int) -> Any:
    return builder.icmp_unsigned(operator, block, _BLOCK([byte] * BLOCK_BYTES))


def _mask_of_any(builder: Any, *tests: Any) -> Any:
    """Emits an integer with a bit for each byte that passes any of the tests."""
    return builder.zext(builder.bitcast(functools.reduce(builder.or_, tests), ir.IntType(BLOCK_BYTES)), I64)


def _emit_plain_count(builder: Any, text: Any) -> Any:
    test = functools.partial(_compare, builder, _load(builder, text))
    special = _mask_of_any(builder, test("<", ord(" ")), test("==", ord('"')), test("==", ord("\\")))
    return builder.cttz(builder.or_(special, I64(1 << BLOCK_BYTES)), ir.IntType(1)(1))


def _emit_misplaced(builder: Any, text: Any) -> Any:
    """The ranges are those of the Unicode Standard's table of well-formed sequences."""
    byte, first, second, third = (
        functools.partial(_compare, builder, _load(builder, text, -back)) for back in range(4)
    )
    must_continue = builder.or_(first(">=", 0xC0), builder.or_(second(">=", 0xE0), third(">=", 0xF0)))
    continues = builder.and_(byte(">=", 0x80), byte("<", 0xC0))
    return _mask_of_any(
        builder,
        builder.xor(must_continue, continues),
        *(byte("==", 0xC0), byte("==", 0xC1), byte(">", 0xF4)),
        builder.and_(first("==", 0xE0), byte("<", 0xA0)),
        builder.and_(first("==", 0xED), byte(">=", 0xA0)),
        builder.and_(first("==", 0xF0), byte("<", 0x90)),
        builder.and_(first("==", 0xF4), byte(">=", 0x90)),
    )


@intrinsic(_emit_plain_count)
def plain_count(text: Bytes) -> int:
    """Counts the bytes at the start of a block that a JSON string can hold without an escape."""


@intrinsic(_emit_misplaced)
def misplaced_bytes(text: Bytes) -> int:
    """Returns a bit for each byte of a block that UTF-8 does not allow after the three bytes before it."""
