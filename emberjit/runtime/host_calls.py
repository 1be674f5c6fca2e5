"""The driver's part in a script's call of the host: whatever the bridge cannot do by itself."""

import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from types import GeneratorType
from typing import TYPE_CHECKING, Any, cast

from emberjit.abi.bridge import BAD_ARGUMENTS, BAD_RESULT, CALL_FUNCTION, CALL_METHOD, CALL_WITH, RETURNED
from emberjit.abi.codes import DELIVER, RETRY
from emberjit.abi.layout import Value
from emberjit.abi.prices import REQUEST_FUEL
from emberjit.errors import ConversionError, StateError
from emberjit.runtime.services import BadArgument, ServiceCall, ServiceError, ServiceWaits
from emberjit.runtime.values.callees import called_host, called_name
from emberjit.runtime.values.kinds import HostFunction, Service
from emberjit.runtime.values.trails import argument_name, dotted_path
from emberkit.workspace.steps import Steps

if TYPE_CHECKING:
    from emberjit.runtime.driver import Driver


@dataclass(eq=False, slots=True)
class Pending:
    """A call of a host function that the VM, or one of its tasks, is waiting on."""

    name: str
    args: tuple[Any, ...]
    function: Callable[..., Any]
    path: str
    """The way to the function in the inputs, such as "github.delete"."""
    _driver: "weakref.ref[Driver]" = field(repr=False)
    awaitable: Awaitable[Any] | None = field(default=None, repr=False)
    number: int = field(default=0, repr=False)
    """Which of its run's calls it is, if a task has made it."""
    is_cancelled: bool = field(default=False, repr=False)
    """Whether another task's error has cancelled it."""

    def reply(self, value: Any = None) -> None:
        """Answers the call, after which `resume` goes on. An exception counts as raised by the function."""
        if (driver := self._driver()) is None:
            raise self.refusal()
        driver.accept_reply(self, value)

    def refusal(self) -> StateError:
        """Returns the error for a reply that comes too late."""
        reason = "another task has failed" if self.is_cancelled else "it has been answered, or its run has ended"
        verdict = "was cancelled" if self.is_cancelled else "is not waiting for a reply"
        return StateError(f"the call of '{self.path}' {verdict}: {reason}")


def _pending(driver: "Driver", host: HostFunction, arguments: tuple[Any, ...]) -> Pending:
    return Pending(host.name, arguments, host.function, dotted_path(host.trail), weakref.ref(driver))


def waiting_call(driver: "Driver") -> Pending:
    """Reads the pending call anew from the stack of a VM that was copied or restored."""
    memory = driver.memory
    memory.raw.host_request = CALL_FUNCTION if memory.state.callee.bound.count == 1 else CALL_METHOD
    return _pending(driver, cast(HostFunction, called_host(memory)), driver.exchange.read_arguments())


def reply_in_place(driver: "Driver", pending: Pending, result: Any, failure: Exception | None) -> None:
    """Ends the call that is on the stack. A deferred one still waits if the result cannot cross, for another try."""
    if failure is not None:
        driver.failures.throw_exception(failure, pending.name)
    elif pending.awaitable is None:
        driver.port.deliver(result)
    else:
        deliver_or_throw(driver, result)


def deliver_or_throw(driver: "Driver", result: Any) -> None:
    """Delivers a host function's result, or raises an error at the call if it cannot cross."""
    try:
        driver.port.deliver(result)
    except Exception as error:
        _throw(driver, BAD_RESULT, error)


def conclude(driver: "Driver", status: int) -> None:
    """Ends a host call that gave an exception, or a result that the bridge has left to Python."""
    outcome = driver.port.take_passed()
    try:
        if driver.stopped:
            raise driver.stopped from None
        if status == RETURNED:
            (_await_later if isinstance(outcome, Awaitable) else deliver_or_throw)(driver, outcome)
        elif isinstance(outcome, Exception):
            _throw(driver, status, outcome)
        else:
            raise outcome
    finally:
        del outcome  # An error's traceback holds this frame, and the cycle would keep the whole VM.


def _throw(driver: "Driver", status: int, error: Exception) -> None:
    """Raises an error at the call, for the exception that came with a status."""
    name = called_name(driver.memory)
    if status == BAD_ARGUMENTS and isinstance(error, ConversionError):
        driver.failures.throw_text(f"cannot call host function '{name}': {error}", error)
    elif status == BAD_RESULT and isinstance(error, ConversionError):
        driver.failures.throw_text(f"bad result from host function '{name}': {error}", error)
    else:
        driver.failures.throw_exception(error, name)


def _await_later(driver: "Driver", awaitable: Awaitable[Any]) -> None:
    """Pauses the run for an async host function, or refuses if no event loop can await it."""
    name = called_name(driver.memory)
    if driver.may_await and not driver.port.host_depth:
        driver.memory.raw.fuel -= REQUEST_FUEL
        driver.wait_for(Pending(name, (), lambda: awaitable, name, weakref.ref(driver), awaitable))
        return
    if hasattr(awaitable, "close"):
        awaitable.close()
    raise StateError(f"the host function '{name}' is async, so it needs run_async, and no host function beneath")


def serving_steps(driver: "Driver") -> Steps[int]:
    """Answers `SERVE`, and returns the next status. At each pause the clock is read, and an event loop may run."""
    if driver.port.is_reading():
        if (arguments := (yield from _argument_steps(driver, None))) is None:
            return RETRY
        driver.port.pass_on(arguments)
        return CALL_WITH
    host = called_host(driver.memory)
    if type(host) is Service:
        yield from _service_steps(driver, host)
    elif driver.port.host_depth:
        driver.failures.throw_text("attempt to pause beneath a host function")
    elif (arguments := (yield from _argument_steps(driver, driver.port.first_argument()))) is not None:
        driver.meter.check()
        driver.wait_for(_pending(driver, cast(HostFunction, host), arguments))
    return RETRY


def _argument_steps(driver: "Driver", first: int | None) -> Steps[tuple[Any, ...] | None]:
    """Converts the arguments from this offset on, or goes on with them. If they cannot cross, it throws."""
    port = driver.port
    try:
        arguments = None
        if first is not None:
            arguments = port.read(first, (driver.memory.raw.top - first) // Value.SIZE, port.mode, True, argument_name)
        while arguments is None:
            yield
            driver.meter.check()
            ahead = driver.calls.take_ahead() if driver.calls and not port.host_depth else None
            arguments = ahead or port.read_more()
    except ConversionError as error:
        _throw(driver, BAD_ARGUMENTS, error.with_traceback(None))
    return arguments


def _service_steps(driver: "Driver", service: Service) -> Steps[None]:
    """Runs a library function that is written in Python."""
    request = ServiceCall(driver)
    try:
        outcome = service.serve(request)
        results = cast(Sequence[Any], (yield from outcome) if isinstance(outcome, GeneratorType) else outcome)
        fuel = driver.memory.raw.fuel
        driver.push(results)
        raw = driver.memory.raw
        raw.callee = raw.top - len(results) * Value.SIZE
        raw.action = DELIVER
        if request.is_reply_paid:
            raw.fuel = fuel
    except ServiceWaits:
        pass
    except BadArgument as error:
        driver.failures.throw_bad_argument(service.name, error)
    except ServiceError as error:
        driver.failures.throw_text(str(error))
