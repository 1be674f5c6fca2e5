"""Loads `task.ember`, and gives it the services by which it hears from the host."""

from collections.abc import Sequence
from typing import Any, Final

from emberjit.abi.codes import INTEGER, TABLE
from emberjit.abi.prices import REQUEST_FUEL
from emberjit.runtime.driver import Driver
from emberjit.runtime.services import SERVICES, BadArgument, ServiceCall, ServiceError, ServiceWaits, service
from emberjit.runtime.template import library_code
from emberjit.runtime.values.kinds import Builtin
from emberjit.runtime.values.live import Handle

_PREFIX: Final = "_task."
_BORROWED: Final = ("error", "rawequal", "select", "type", "coroutine.resume", "table.unpack", "_bind", "_gate")


def task_loader(driver: Driver) -> Handle:
    """Returns the chunk of the module `task`, whose globals are the built-ins and services that it needs."""
    memory = driver.memory
    functions = {name: Builtin(number) for number, name in enumerate(memory.kernels.builtin_names)} | SERVICES
    names = (*_BORROWED, *sorted(name for name in functions if name.startswith(_PREFIX)))
    environment = {name.rpartition(".")[2].lstrip("_"): functions[name] for name in names}
    driver.push([library_code(memory, "task"), environment])
    memory.state.top -= 2
    chunk = memory.state.top
    chunk.closure.upvalues.cell.value.table = (chunk + 1).table
    return driver.exchange.hold(chunk)


@service("_task.next_reply")
def next_reply(request: ServiceCall) -> Sequence[Any]:
    """Gives a task whose call has been answered, whether that succeeded, and the results or the error."""
    driver = request.driver
    if not driver.calls or driver.port.host_depth or request.memory.state.finalizing:
        raise ServiceError("no task can be waited for here")
    if (reply := driver.calls.take_reply()) is None:
        # The call is made again after the pause, and fuel must not show how often the host has resumed.
        request.memory.raw.fuel += REQUEST_FUEL + request.count
        raise ServiceWaits
    return reply


@service("_task.withdraw")
def withdraw(request: ServiceCall) -> Sequence[Any]:
    """Cancels the host calls whose numbers are in a list."""
    if request[0].tag != TABLE:
        raise BadArgument(0, "table", is_about_type=True)
    numbers = [number for _, (tag, number) in request.memory.pairs_in(request[0].table) if tag == INTEGER]
    request.pay(request[0].table.length + request[0].table.used)
    if request.driver.calls:
        request.driver.calls.withdraw(numbers)
    return ()
