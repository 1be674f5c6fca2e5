"""Answers a script's call of a Python function."""

from collections.abc import Awaitable, Callable, Sequence
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Final, NamedTuple, cast

from emberc.limits import INTEGERS
from emberjit.abi.codes import DELIVER, FLOAT, INTEGER, NIL
from emberjit.abi.layout import Value
from emberjit.errors import ConversionError, StateError
from emberjit.runtime.services import BadArgument, ServiceCall, ServiceError
from emberjit.runtime.values.exchange import Namer, argument_name, pay_nothing, result_name
from emberjit.runtime.values.kinds import HostFunction, Service, deferred
from emberkit.structs import WORD
from emberkit.workspace.steps import Steps

if TYPE_CHECKING:
    from emberjit.runtime.driver import Driver

_SLOT_WORDS: Final = Value.SIZE // WORD


class Pending(NamedTuple):
    """A call of a host function that the VM is waiting on."""

    name: str
    args: tuple[Any, ...]
    function: Callable[..., Any]
    awaitable: Awaitable[Any] | None = None


def waiting_call(driver: "Driver") -> Pending:
    """Reads the pending call anew from the stack of a VM that was copied or restored."""
    host = driver.memory.host_behind(driver.memory.state.callee.bound)
    return Pending(host.name, tuple(driver.exchange.read_from_callee(1, argument_name, pay_nothing)), host.function)


def reply(driver: "Driver", results: Sequence[Any], name_of: Namer = result_name) -> None:
    """Makes these the results of the call. If they cannot be converted, the call still waits."""
    driver.push(results, name_of)
    raw = driver.memory.raw
    raw.callee = raw.top - len(results) * Value.SIZE
    raw.action = DELIVER


def _arguments(driver: "Driver") -> list[Any]:
    """Reads the call's arguments, directly if they are all numbers."""
    memory = driver.memory
    arguments = []
    raw = memory.raw
    for at in range(raw.callee // WORD + _SLOT_WORDS, raw.top // WORD, _SLOT_WORDS):
        tag = memory.view[at * WORD]
        if tag == INTEGER:
            arguments.append(memory.integers[at + 1])
        elif tag == FLOAT:
            arguments.append(memory.floats[at + 1])  # type: ignore[arg-type]
        else:
            return driver.exchange.read_from_callee(1, argument_name)
    return arguments


def _reply_plainly(driver: "Driver", result: Any) -> bool:
    """Delivers a number or nil, which needs no tape. Returns False for any other result."""
    memory = driver.memory
    kind = type(result)
    raw = memory.raw
    callee = raw.callee
    if kind is int and result in INTEGERS:
        memory.view[callee], memory.integers[callee // WORD + 1] = INTEGER, result
    elif kind is float:
        memory.view[callee], memory.floats[callee // WORD + 1] = FLOAT, result
    elif result is None:
        memory.view[callee] = NIL
    else:
        return False
    raw.top = callee + Value.SIZE
    raw.action = DELIVER
    return True


def answer(driver: "Driver", name: str, result: Any) -> None:
    """Delivers a host function's result. If that cannot cross, the call still waits."""
    if not _reply_plainly(driver, result):
        reply(driver, [result], lambda _: f"result of {name}")


def answer_or_throw(driver: "Driver", name: str, result: Any) -> None:
    """Delivers a host function's result, or raises an error at the call if it cannot cross."""
    try:
        answer(driver, name, result)
    except ConversionError as error:
        driver.failures.throw_text(f"bad result from host function '{name}': {error}", error)
    except Exception as error:  # From the host's own code, such as a mapping's.
        driver.failures.throw_exception(error, name)


def _serve(driver: "Driver", service: Service) -> None:
    """Runs a library function that is written in Python, or goes on with it.

    In an event loop, long work stops at each of its pauses, and is left in `driver.unfinished`. Nothing else can
    enter the VM meanwhile.
    """
    steps = driver.unfinished or _service_steps(driver, service)
    driver.unfinished = steps
    for _ in steps:
        driver.meter.check_clock()
        if driver.may_await and not driver.host_depth:
            return
    driver.unfinished = None


def _service_steps(driver: "Driver", service: Service) -> Steps[None]:
    request = ServiceCall(driver)
    try:
        outcome = service.serve(request)
        results = (yield from outcome) if isinstance(outcome, GeneratorType) else outcome
        fuel = driver.memory.raw.fuel
        reply(driver, cast(Sequence[Any], results))
        if request.is_reply_paid:
            driver.memory.raw.fuel = fuel
    except BadArgument as error:
        driver.failures.throw_bad_argument(service.name, error)
    except ServiceError as error:
        driver.failures.throw_text(str(error))


def _await_later(driver: "Driver", host: HostFunction, arguments: list[Any], awaitable: Awaitable[Any]) -> None:
    """Pauses the run for an async host function, or refuses if no event loop can await it."""
    if driver.may_await and not driver.host_depth:
        driver.pending = Pending(host.name, tuple(arguments), host.function, awaitable)
        return
    if hasattr(awaitable, "close"):
        awaitable.close()
    raise StateError(f"the host function '{host.name}' is async, so it needs run_async, and no host function beneath")


def call_host(driver: "Driver") -> None:
    """Answers `HOST_CALL`: calls the function and delivers its result, or leaves the call pending."""
    host = driver.memory.handles.objects[driver.memory.raw.host_handle]
    if type(host) is Service:
        return _serve(driver, host)
    function = host.function
    try:
        arguments = _arguments(driver)
    except ConversionError as error:
        error.__traceback__ = None  # Its frames hold views of the array.
        return driver.failures.throw_text(f"cannot call host function '{host.name}': {error}", error)
    if driver.memory.raw.fuel < 0:
        driver.meter.check()
    if type(function) is deferred:
        if driver.host_depth:
            return driver.failures.throw_text("attempt to pause beneath a host function")
        driver.pending = Pending(host.name, tuple(arguments), function)
        return None
    try:
        driver.host_depth += 1
        result = function(*arguments)
    except Exception as error:
        if driver.stopped:
            raise driver.stopped from None
        return driver.failures.throw_exception(error, host.name)
    finally:
        driver.host_depth -= 1
    if driver.stopped:
        raise driver.stopped
    if _reply_plainly(driver, result):
        return None
    if isinstance(result, Awaitable):
        return _await_later(driver, host, arguments, result)
    return answer_or_throw(driver, host.name, result)
