"""Answers a script's call of a Python function."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from emberjit.abi.codes import DELIVER, FLOAT, INTEGER, NIL
from emberjit.abi.layout import Value
from emberjit.abi.structs import WORD
from emberjit.errors import ConversionError, StateError
from emberjit.machine.exchange import Namer, argument_name, on_the_house, result_name
from emberjit.machine.requests import Refusal, Request
from emberjit.values.kinds import HostFunction, Service, deferred

if TYPE_CHECKING:
    from emberjit.machine.engine import Engine

_SLOT_WORDS: Final = Value.SIZE // WORD
_INTEGERS: Final = range(-(1 << 63), 1 << 63)


class Pending(NamedTuple):
    """A call of a host function that the VM is waiting on."""

    name: str
    args: tuple[Any, ...]
    function: Callable[..., Any]
    awaitable: Awaitable[Any] | None = None


def waiting_call(engine: "Engine") -> Pending:
    """Reads the pending call anew from the stack of a VM that was copied or restored."""
    memory = engine.memory
    host = memory.handles.objects[memory.state.callee.bound.values.userdata.handle]
    return Pending(host.name, tuple(engine.exchange.read_from_callee(1, argument_name, on_the_house)), host.function)


def reply(engine: "Engine", results: Sequence[Any], name_of: Namer = result_name) -> None:
    """Makes these the results of the call. If they cannot be converted, the call still waits."""
    engine.push(results, name_of)
    raw = engine.memory.raw
    raw.callee, raw.action = raw.top - len(results) * Value.SIZE, DELIVER


def _arguments(engine: "Engine") -> list[Any]:
    memory, arguments = engine.memory, []
    raw = memory.raw
    for at in range(raw.callee // WORD + _SLOT_WORDS, raw.top // WORD, _SLOT_WORDS):
        tag = memory.view[at * WORD]
        if tag == INTEGER:
            arguments.append(memory.integers[at + 1])
        elif tag == FLOAT:
            arguments.append(memory.floats[at + 1])  # type: ignore[arg-type]
        else:
            return engine.exchange.read_from_callee(1, argument_name)
    return arguments


def _reply_plainly(engine: "Engine", result: Any) -> bool:
    """A number or nil needs no tape."""
    memory, kind = engine.memory, type(result)
    raw = memory.raw
    callee = raw.callee
    if kind is int and result in _INTEGERS:
        memory.view[callee], memory.integers[callee // WORD + 1] = INTEGER, result
    elif kind is float:
        memory.view[callee], memory.floats[callee // WORD + 1] = FLOAT, result
    elif result is None:
        memory.view[callee] = NIL
    else:
        return False
    raw.top, raw.action = callee + Value.SIZE, DELIVER
    return True


def answer(engine: "Engine", name: str, result: Any) -> None:
    if not _reply_plainly(engine, result):
        reply(engine, [result], lambda _: f"result of {name}")


def answer_or_throw(engine: "Engine", name: str, result: Any) -> None:
    """Delivers a host function's result, or raises an error at the call if it cannot cross."""
    try:
        answer(engine, name, result)
    except ConversionError as error:
        engine.failures.throw_text(f"bad result from host function '{name}': {error}", error)
    except Exception as error:  # From the host's own code, such as a mapping's.
        engine.failures.throw_exception(error, name)


def _serve(engine: "Engine", service: Service) -> None:
    try:
        reply(engine, service.serve(Request(engine, service.name)))
        engine.anchors.tidy()
    except Refusal as refusal:
        engine.failures.throw_text(str(refusal))


def _await_later(engine: "Engine", host: HostFunction, arguments: list[Any], awaitable: Awaitable[Any]) -> None:
    if engine.may_await and not engine.host_depth:
        engine.pending = Pending(host.name, tuple(arguments), host.function, awaitable)
        return
    if hasattr(awaitable, "close"):
        awaitable.close()
    raise StateError(f"the host function '{host.name}' is async, so it needs run_async, and no host function beneath")


def call_host(engine: "Engine") -> None:
    host = engine.memory.handles.objects[engine.memory.raw.host_handle]
    if type(host) is Service:
        return _serve(engine, host)
    function = host.function
    try:
        arguments = _arguments(engine)
    except ConversionError as error:
        error.__traceback__ = None  # Its frames hold views of the array.
        return engine.failures.throw_text(f"cannot call host function '{host.name}': {error}", error)
    if engine.memory.raw.fuel < 0:
        engine.budget.check()
    if type(function) is deferred:
        if engine.host_depth:
            return engine.failures.throw_text("attempt to pause beneath a host function")
        engine.pending = Pending(host.name, tuple(arguments), function)
        return None
    try:
        engine.host_depth += 1
        result = function(*arguments)
    except Exception as error:
        if engine.stopped:
            raise engine.stopped from None
        return engine.failures.throw_exception(error, host.name)
    finally:
        engine.host_depth -= 1
    if engine.stopped:
        raise engine.stopped
    if _reply_plainly(engine, result):
        return None
    if isinstance(result, Awaitable):
        return _await_later(engine, host, arguments, result)
    return answer_or_throw(engine, host.name, result)
