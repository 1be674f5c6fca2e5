"""Holds a compile that a script asked for to the script's limits.

The price depends on the source alone, so it is the same whether or not the cache spares the work.
"""

import string
from typing import Final, NamedTuple

from emberc import CompileError, Program, from_bytes
from emberc.bytecode.packed import PackedProgram
from emberc.watching import watched_by
from emberjit.abi.prices import CHUNK_FUEL, SOURCE_BYTE_FUEL, TOKEN_FUEL, UPVALUE_FUEL
from emberjit.limits import LimitReached
from emberjit.runtime.code import Code
from emberjit.runtime.services import ServiceCall
from emberjit.runtime.sources import compile_cached_steps
from emberkit.workspace.jobs import OutOfRoom, Steps, finish


class Price(NamedTuple):
    fuel: int
    memory: int
    """Bytes at the height of the compile."""


_CHUNK: Final = Price(CHUNK_FUEL, 0)
_BYTE: Final = Price(SOURCE_BYTE_FUEL, 8)
_TOKEN: Final = Price(TOKEN_FUEL, 500)
_UPVALUE: Final = Price(UPVALUE_FUEL, 200)

_WORD_BYTES: Final = (string.ascii_letters + string.digits + "_").encode() + bytes(range(0x80, 0x100))
_CLASSES: Final = b"".join(b"w" if byte in _WORD_BYTES else b" " if byte in b" \t\n" else b"." for byte in range(0x100))
_COUNTED_AT_ONCE: Final = 1 << 20


def _most_tokens(source: bytes) -> Steps[int]:
    """Counts each word and each punctuation mark, even in a string or a comment, since this must be quick."""
    count = 0
    for at in range(0, len(source), _COUNTED_AT_ONCE):
        classes = b" " + source[at : at + _COUNTED_AT_ONCE].translate(_CLASSES)
        count += classes.count(b".") + classes.count(b" w") + classes.count(b".w")
        yield
    return count


class _Bill:
    """The charges for one chunk."""

    def __init__(self, request: ServiceCall, source: bytes) -> None:
        self._request = request
        self._memory = 0
        self.charge(_CHUNK, 1)
        self.charge(_BYTE, len(source))
        self.charge(_TOKEN, finish(_most_tokens(source), request.driver.meter.check_clock))

    def charge(self, price: Price, count: int) -> None:
        self._request.pay(price.fuel * count)
        self._memory += price.memory * count
        if self._memory > self._request.memory.raw.memory_limit:
            raise LimitReached("memory")

    def settle(self, program: Program) -> Code:
        """Charges for the program's upvalues, which can far outnumber its tokens, and makes it runnable."""
        self.charge(_UPVALUE, PackedProgram(memoryview(program.packed), 0).capture_count)
        with watched_by(self._request.driver.meter.check_clock):
            return self._request.driver.code_of(program)


def compile_metered(request: ServiceCall, source: bytes, name: str, from_file: bool) -> Code:
    """Compiles source at the script's expense. It may raise `CompileError`."""
    bill = _Bill(request, source)
    steps = compile_cached_steps(source, name, from_file, request.memory.raw.memory_limit)
    try:
        program = finish(steps, request.driver.meter.check_clock)
    except OutOfRoom:
        raise LimitReached("memory") from None
    except CompileError as error:
        bill.charge(_UPVALUE, error.upvalue_count)
        raise
    return bill.settle(program)


def load_metered(request: ServiceCall, module: Program | bytes) -> Code:
    """Makes a program, or the contents of a stored one, runnable for the price of a compile."""
    if isinstance(module, Program):
        return _Bill(request, module.source).settle(module)
    bill = _Bill(request, module)
    with watched_by(request.driver.meter.check_clock):
        return bill.settle(from_bytes(module))
