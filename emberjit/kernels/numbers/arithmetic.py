"""Lua's order on numbers."""

from emberc.numbers.arithmetic import fits_integer
from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.layout import Value
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import ceil, floor


@inline
def numbers_less(x: Value, y: Value, or_equal: bool) -> bool:
    """Computes `x < y` or `x <= y` exactly, even between an integer and a float that cannot hold it."""
    if x.tag == INTEGER and y.tag == INTEGER:
        return x.integer <= y.integer if or_equal else x.integer < y.integer
    if x.tag == FLOAT and y.tag == FLOAT:
        return x.number <= y.number if or_equal else x.number < y.number
    if x.tag == INTEGER:
        if not fits_integer(y.number):
            return y.number > 0.0
        return x.integer <= int(floor(y.number)) if or_equal else x.integer < int(ceil(y.number))
    if not fits_integer(x.number):
        return x.number < 0.0
    return int(ceil(x.number)) <= y.integer if or_equal else int(floor(x.number)) < y.integer
