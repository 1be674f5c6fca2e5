"""Machine operations that look at 64 bytes at once. A *mask* has a bit for each byte, the first in the lowest."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final

from llvmlite import ir

from emberkit.structs import Bytes
from emberkit.toolkit.functions import intrinsic
from emberkit.toolkit.guards import guard
from emberkit.toolkit.pointers import I64

MASK_BYTES: Final = 64

_BLOCK: Final = ir.VectorType(ir.IntType(8), MASK_BYTES)


def _emit_mask(builder: Any, text: Any, least: Any) -> Any:
    guard(builder, Bytes, text, text, I64(MASK_BYTES))
    block = builder.load(builder.bitcast(text, _BLOCK.as_pointer()), align=1)
    first = builder.insert_element(_BLOCK(None), builder.trunc(least, _BLOCK.element), I64(0))
    repeated = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), MASK_BYTES)(None))
    return builder.bitcast(builder.icmp_unsigned(">=", block, repeated), I64)


@intrinsic(_emit_mask)
def mask_from(text: Bytes, least: int) -> int:
    """Returns the mask of the bytes that are `least` or more."""


@intrinsic(lambda builder, mask: builder.ctpop(mask))
def count_ones(mask: int) -> int: ...
