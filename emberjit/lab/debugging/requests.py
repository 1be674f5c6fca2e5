"""Serves a run's requests to the host, with an *answerer* between the bridge and whatever the host would do.

The real run, a replay and an evaluation differ only in their answerers. So they convert the same values in the same
way, and spend the same fuel and memory on that.
"""

import ctypes
import enum
import time
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any, Final, Protocol

from emberjit.abi import codes
from emberjit.abi.bridge import (
    CALL_METHOD,
    CALL_WITH,
    MAY_CALL,
    MAY_READ,
    MAY_WRITE,
    READ_ATTRIBUTE,
    SERVE,
    WRITE_ATTRIBUTE,
)
from emberjit.abi.layout import Value
from emberjit.abi.prices import CLOCK_FUEL
from emberjit.errors import ConversionError, StateError
from emberjit.lab.debugging.runs import READ_CLOCK, Run, kernel_named, returning
from emberjit.runtime.driver import Driver
from emberjit.runtime.host_calls import conclude, serving_steps
from emberjit.runtime.services import ServiceCall
from emberjit.runtime.values.callees import called_name
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import HostFunction, HostObject, Service, deferred
from emberjit.runtime.values.trails import argument_name
from emberkit.workspace.steps import finish

REQUESTS: Final = (codes.HOST_CALL, READ_CLOCK)
"""The statuses that `serve` takes."""
_BUILTIN: Final = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_LOADERS: Final = ("_compile", "_search_modules")


class Request(enum.Enum):
    """What a script wants of the host."""

    CALL = enum.auto()
    """A call of a function or a method, or a write to an attribute."""
    READ = enum.auto()
    """The value of an attribute, or the time."""
    LOAD = enum.auto()
    """A chunk or a module."""
    SERVICE = enum.auto()
    """Anything else that the library does in Python, such as reading a file."""


class Answerer(Protocol):
    def __call__(self, request: Request, work: Callable[[], Any], /) -> Any:
        """Returns or raises what the script is to get. `work` is what the host would really do."""


def serve(run: Run, status: int, answerer: Answerer) -> None:
    """Serves one of the `REQUESTS`, and leaves the run just before the script gets the outcome."""
    run.watch_clocks(False)  # The host may call back.
    try:
        if status == READ_CLOCK:
            _read_clock(run, answerer)
        else:
            _HostCall(run.driver, answerer).make()
    finally:
        run.watch_clocks(True)
    run.answered += 1


def _read_clock(run: Run, answerer: Answerer) -> None:
    memory = run.memory
    callee = memory.state.callee
    name = memory.kernels.builtin_names[callee.integer]
    if name == "os.clock":
        callee.tag, callee.number = codes.FLOAT, answerer(Request.READ, time.process_time)
        memory.raw.fuel -= CLOCK_FUEL
    elif name == "os.time" and (callee + 1).tag == codes.NIL:
        callee.tag, callee.integer = codes.INTEGER, int(answerer(Request.READ, time.time))
    else:
        if name == "os.date" and (when := callee + 2).tag == codes.NIL:
            when.tag, when.integer = codes.INTEGER, int(answerer(Request.READ, time.time))
            memory.raw.top = max(memory.raw.top, (when + 1).offset)
        return _call_builtin(run)
    memory.state.top = callee + 1
    memory.raw.action = codes.DELIVER


def _call_builtin(run: Run) -> None:
    """Lets the real built-in take the call, now that it has no need of the clock."""
    memory = run.memory
    raw = memory.raw
    fuel = raw.fuel
    count = (raw.top - raw.callee) // Value.SIZE - 1
    builtin = _BUILTIN(int(memory.kernels.builtins[memory.state.callee.integer]))
    outcome = builtin(memory.address, memory.address + raw.callee + Value.SIZE, count)
    status = kernel_named(memory.kernels, "finish_builtin", 2)(memory.address, outcome, fuel)
    if status == codes.COLLECT:
        memory.make_room()
    else:
        raw.action = status


class _HostCall:
    """One call of the host. For its start, a stand-in takes the place of the host's object in the VM's table."""

    def __init__(self, driver: Driver, answerer: Answerer) -> None:
        self._driver = driver
        self._answerer = answerer
        self._request = driver.memory.raw.host_request
        self._handle = driver.memory.raw.host_handle
        self._host = driver.memory.handles.objects[self._handle]

    def make(self) -> None:
        driver = self._driver
        status = self._pass_arguments()
        driver.memory.handles.objects[self._handle] = stand_in = self._stand_in()
        try:
            # With a loop that runs nothing, the bridge only answers the call.
            while (status := driver.port.run_on(returning(codes.GO), status)) == SERVE:
                if (status := finish(serving_steps(driver), driver.meter.check_clock)) != CALL_WITH:
                    break
        finally:
            self._put_back()
            del stand_in  # The bridge has only borrowed it.
        if status < SERVE:
            conclude(driver, status)

    def _pass_arguments(self) -> int:
        """Converts the arguments while the host's object is still there, since that may be one of them."""
        driver = self._driver
        if type(self._host) is Service or self._request == READ_ATTRIBUTE:
            return codes.HOST_CALL
        fuel = driver.memory.raw.fuel
        first = driver.port.first_argument()
        count = (driver.memory.raw.top - first) // Value.SIZE
        try:
            arguments = driver.exchange.read(first, count, argument_name, is_paid=True, mode=driver.port.mode)
        except ConversionError:
            driver.memory.raw.fuel = fuel
            return codes.HOST_CALL  # The bridge will fail in the same way, and raise the error at the call.
        driver.port.pass_on(arguments)
        return CALL_WITH

    def _put_back(self) -> None:
        self._driver.memory.handles.objects[self._handle] = self._host

    def _ask(self, request: Request, work: Callable[[], Any]) -> Any:
        self._put_back()
        return self._answerer(request, work)

    def _stand_in(self) -> HostFunction | HostObject | Service:
        host = self._host
        if type(host) is Service:
            return Service(host.name, self._serve)
        if type(host) is HostFunction:
            return HostFunction(self._caller(lambda: host.function), host.trail)
        read, write, call = map(host.exposed.names, (MAY_READ, MAY_WRITE, MAY_CALL))
        return HostObject(expose(_Proxy(self._use), read=read, write=write, call=call), host.trail)

    def _caller(self, find_function: Callable[[], Any]) -> Callable[..., Any]:
        return lambda *arguments: self._ask(Request.CALL, lambda: self._call(find_function(), arguments))

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        if type(function) is deferred:
            name = called_name(self._driver.memory)
            self._driver.stopped = StateError(f"the host function '{name}' is deferred, which a debugger cannot await")
            raise self._driver.stopped
        return function(*arguments)

    def _use(self, name: str, *value: Any) -> Any:
        """Reads or writes an attribute of the exposed object, or gives what calls its method."""
        target = self._host.exposed.target
        if self._request == CALL_METHOD:
            return self._caller(lambda: getattr(target, name))
        if self._request == WRITE_ATTRIBUTE:
            return self._ask(Request.CALL, lambda: setattr(target, name, *value))
        return self._ask(Request.READ, lambda: getattr(target, name))

    def _serve(self, call: ServiceCall) -> Sequence[Any]:
        def work() -> tuple[Sequence[Any], bool]:
            outcome = self._host.serve(call)
            results = finish(outcome, self._driver.meter.check_clock) if isinstance(outcome, GeneratorType) else outcome
            return tuple(results), call.is_reply_paid

        results, call.is_reply_paid = self._ask(Request.LOAD if self._host.name in _LOADERS else Request.SERVICE, work)
        return results  # type: ignore[no-any-return]


class _Proxy:
    """Hands each use of an attribute to a function."""

    def __init__(self, use: Callable[..., Any]) -> None:
        object.__setattr__(self, "use", use)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "use")(name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__getattribute__(self, "use")(name, value)
