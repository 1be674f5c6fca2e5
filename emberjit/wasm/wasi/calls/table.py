"""Collects WASI's functions. Each takes a `Process` and unsigned numbers, and raises `Failure` to give an error."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, Final, NamedTuple, NoReturn, TypeVar

from emberc.wasm.types import Signature
from emberjit.limits import LimitReached
from emberjit.wasm.wasi.codes import Failure
from emberjit.wasm.wasi.process import Process

Long = Annotated[int, "i64"]
"""Marks a parameter of 64 bits. A plain `int` has 32."""

Body = TypeVar("Body", bound=Callable[..., Any])

_MASKS: Final = {"i32": (1 << 32) - 1, "i64": (1 << 64) - 1}


class Call(NamedTuple):
    body: Callable[..., None]
    signature: Signature
    is_exclusive: bool

    def bound_to(self, process: Process) -> Callable[..., int]:
        """Makes the function that an instance imports, which returns an error number."""
        body = self.body
        masks = [_MASKS[kind] for kind in self.signature.parameters]
        account = process.account
        ledger = account.ledger

        def call(*numbers: int) -> int:
            try:
                body(process, *map(operator.and_, numbers, masks))
            except Failure as failure:
                return int(failure.args[0])
            except MemoryError:
                raise LimitReached("memory") from None
            finally:
                if account.counted != ledger.used:
                    account.settle()
            return 0

        def call_alone(*numbers: int) -> int:
            with ledger.lock:
                return call(*numbers)

        return call_alone if self.is_exclusive else call


CALLS: Final[dict[str, Call]] = {}
UNSTABLE_CALLS: Final[dict[str, Call]] = {}
"""The few that differ in `wasi_unstable`, the version before preview 1."""


def wasi_call(body: Body, is_exclusive: bool = False) -> Body:
    """Defines the WASI function of the same name, with the type that the annotations give.

    A name that starts with `unstable_` defines the function in `wasi_unstable` alone.
    """
    _, *parameters, result = body.__annotations__.values()
    kinds = tuple("i64" if annotation == Long else "i32" for annotation in parameters)
    name = body.__name__.removeprefix("unstable_")
    table = CALLS if name == body.__name__ else UNSTABLE_CALLS
    table[name] = Call(body, Signature(kinds, () if result is NoReturn else ("i32",)), is_exclusive)
    return body


def exclusive_call(body: Body) -> Body:
    """Defines a WASI function during which no other thread may change the file system. It must not wait."""
    return wasi_call(body, is_exclusive=True)
