"""Library functions that are written in Python: the kernel returns to the host, and is resumed with the results."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from emberc.limits import MAX_INTEGER, MIN_INTEGER
from emberc.syntax.literals import LiteralError, numeral
from emberjit.abi.codes import FLOAT, INTEGER, LONG_STRING, NIL, STRING
from emberjit.abi.layout import Value
from emberjit.abi.prices import SLOW_SCAN_SHIFT
from emberjit.runtime.values.kinds import Service
from emberkit.workspace.steps import Steps

if TYPE_CHECKING:
    from emberjit.runtime.driver import Driver


class ServiceError(Exception):
    """Raised by a service, it becomes a Lua error with this message, after the caller's position."""


class ServiceWaits(Exception):
    """Raised by a service, it leaves the call to be made again once the run goes on."""


class BadArgument(Exception):
    """Raised by a service, it becomes Lua's "bad argument" error, which a kernel puts into words."""

    def __init__(self, index: int, detail: str, is_about_type: bool = False) -> None:
        """Blames the argument at `index`. If its type is at fault, `detail` is the type that was expected."""
        super().__init__(detail)
        self.index = index
        self.detail = detail
        self.is_about_type = is_about_type


def float_text(number: float) -> str:
    """Returns a float as `tostring` writes it."""
    digits = f"{number:.14g}"
    return f"{digits}.0" if digits.lstrip("-").isdigit() else digits


def _number_in(text: bytes) -> float | None:
    """Returns the number that `tonumber` would read in a text, or None."""
    text = text.strip()
    try:
        number = numeral(text[text.startswith((b"+", b"-")) :])
    except LiteralError:
        return None
    return -number if text.startswith(b"-") else number


class ServiceCall:
    """A call of a `Service`. Its arguments are counted from zero, and are views that last until it returns."""

    is_reply_paid = False
    """Whether the service's own price covers converting its results."""

    def __init__(self, driver: "Driver") -> None:
        self.driver = driver
        self.memory = driver.memory
        state = driver.memory.state
        self.count = (state.top.offset - state.callee.offset) // Value.SIZE - 1

    def __getitem__(self, index: int) -> Value:
        state = self.memory.state
        return state.callee + 1 + index if index < self.count else state.nil

    def pay(self, fuel: int) -> None:
        """Charges for work that is still to be done. If the fuel is not there, the run ends here."""
        self.driver.meter.pay(fuel)

    def string(self, index: int, default: bytes | None = None) -> bytes:
        """Returns an argument as a string, converting a number. Nil gives `default`, if there is one."""
        value = self[index]
        if value.tag in (STRING, LONG_STRING):
            self.pay(value.string.length >> SLOW_SCAN_SHIFT)
            return self.memory.bytes_of(value.string)
        if value.tag == INTEGER:
            return b"%d" % value.integer
        if value.tag == FLOAT:
            return float_text(value.number).encode()
        if value.tag == NIL and default is not None:
            return default
        raise BadArgument(index, "string", is_about_type=True)

    def integer(self, index: int, default: int | None = None) -> int:
        """Returns an argument as an integer, converting as Lua does. Nil gives `default`, if there is one."""
        value = self[index]
        if value.tag == INTEGER:
            return value.integer
        if value.tag == NIL and default is not None:
            return default
        number = value.number if value.tag == FLOAT else None
        if value.tag in (STRING, LONG_STRING):
            number = _number_in(self.string(index))
        if number is None:
            raise BadArgument(index, "number", is_about_type=True)
        if not (MIN_INTEGER <= number <= MAX_INTEGER and number == int(number)):
            raise BadArgument(index, "number has no integer representation")
        return int(number)


Serve = Callable[[ServiceCall], Sequence[Any] | Steps[Sequence[Any]]]
"""Gives the results. Long work is a generator, at whose pauses the clock is read and an event loop may run."""


SERVICES: dict[str, Service] = {}


def service(name: str) -> Callable[[Serve], Serve]:
    """Registers a library function under its path from the globals.

    With a leading underscore in `name`, only the Ember library is given it.
    """

    def register(serve: Serve) -> Serve:
        SERVICES[name] = Service(name, serve)
        return serve

    return register
