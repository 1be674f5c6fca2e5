"""Errors that the library's Ember code raises about the call that a script made."""

from typing import NoReturn

from emberc.source import as_text
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.diagnostics.wording import Fault, type_name
from emberjit.runtime.services import ServiceCall, ServiceError, service


def blame_caller(request: ServiceCall, name: str, index: int, detail: str) -> ServiceError:
    """About an argument, counted from zero, of the library function `name` that has made this request."""
    memory, thread = request.memory, request.memory.state.thread
    function = next(stack.levels(memory, thread, stack.depth_of(memory, thread) - 1), None)
    fault = Fault(memory)
    fault.position = stack.position_of(memory, function.frame - 1) if function else None
    return ServiceError(fault.with_position(f"{fault.blame(index, name)} ({detail})"))


@service("_bad_argument")
def bad_argument(request: ServiceCall) -> NoReturn:
    """`bad_argument(name, position, detail)`"""
    raise blame_caller(request, as_text(request.string(0)), request.integer(1) - 1, as_text(request.string(2)))


@service("_wrong_type")
def wrong_type(request: ServiceCall) -> NoReturn:
    """`wrong_type(name, position, expected, ...)`, where the rest is the argument, if there is one."""
    found = type_name(request.memory, request[3]) if request.count > 3 else "no value"
    detail = f"{as_text(request.string(2))} expected, got {found}"
    raise blame_caller(request, as_text(request.string(0)), request.integer(1) - 1, detail)
