"""Holds a compile that a script asked for to the script's limits.

The price depends on the source alone, so it is the same whether or not the cache spares the work.
"""

import string
from collections.abc import Callable
from typing import Final, NamedTuple

from emberc import Program
from emberc.watching import checkpoint, watched_by
from emberjit.abi.prices import CHUNK_FUEL, SOURCE_BYTE_FUEL, TOKEN_FUEL, UPVALUE_FUEL
from emberjit.limits import LimitReached
from emberjit.runtime.code import Code
from emberjit.runtime.services import ServiceCall


class Price(NamedTuple):
    fuel: int
    memory: int
    """Bytes of Python's, at the height of the compile."""


_CHUNK: Final = Price(CHUNK_FUEL, 0)
_BYTE: Final = Price(SOURCE_BYTE_FUEL, 8)
_TOKEN: Final = Price(TOKEN_FUEL, 500)
_UPVALUE: Final = Price(UPVALUE_FUEL, 200)

_WORD_BYTES: Final = (string.ascii_letters + string.digits + "_").encode() + bytes(range(0x80, 0x100))
_CLASSES: Final = b"".join(b"w" if byte in _WORD_BYTES else b" " if byte in b" \t\n" else b"." for byte in range(0x100))
_COUNTED_AT_ONCE: Final = 1 << 20


def _most_tokens(source: bytes) -> int:
    """Each word and each punctuation mark, even in a string or a comment, since this must be quick."""
    count = 0
    for at in range(0, len(source), _COUNTED_AT_ONCE):
        checkpoint()
        classes = b" " + source[at : at + _COUNTED_AT_ONCE].translate(_CLASSES)
        count += classes.count(b".") + classes.count(b" w") + classes.count(b".w")
    return count


class _Bill:
    def __init__(self, request: ServiceCall) -> None:
        self._request = request
        self._memory = self._upvalues = 0

    def charge(self, price: Price, count: int) -> None:
        self._request.pay(price.fuel * count)
        self._memory += price.memory * count
        if self._memory > self._request.memory.raw.memory_limit:
            raise LimitReached("memory")

    def watch(self, upvalues: int) -> None:
        if upvalues > self._upvalues:
            self.charge(_UPVALUE, upvalues - self._upvalues)
            self._upvalues = upvalues
        else:
            self._request.driver.meter.check_clock()


def compile_metered(request: ServiceCall, source: bytes, compile: Callable[[], Program]) -> Code:
    """`compile` makes the program of `source`, or raises `CompileError`."""
    bill = _Bill(request)
    bill.charge(_CHUNK, 1)
    bill.charge(_BYTE, len(source))
    with watched_by(bill.watch):
        bill.charge(_TOKEN, _most_tokens(source))
        program = compile()
        bill.watch(sum(len(function.captures) for function in program.functions))
        return request.driver.code_of(program)
