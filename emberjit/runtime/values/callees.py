"""Finds out from the stack what a host call is a call of."""

from typing import Any

from emberc.source import as_text
from emberjit.abi.codes import BOUND, LONG_STRING, STRING
from emberjit.runtime.memory import Memory
from emberjit.runtime.values.kinds import HostFunction, HostObject, Service
from emberjit.runtime.values.trails import Trail


def _callee(memory: Memory) -> tuple[Any, str | None]:
    """Returns the host object, and the name of the attribute if it is an exposed one."""
    callee = memory.state.callee
    # A method is bound to its object and its name, and `__index` and `__newindex` are passed both.
    subject = callee.bound.values if callee.tag == BOUND else callee + 1
    host = memory.handles.objects[subject.userdata.handle]
    name = subject + 1
    is_attribute = type(host) is HostObject and name.tag in (STRING, LONG_STRING)
    return host, as_text(memory.bytes_of(name.string)) if is_attribute else None


def called_name(memory: Memory) -> str:
    """Returns what messages call the function or the attribute."""
    host, attribute = _callee(memory)
    return str(attribute or getattr(host, "name", "?"))


def called_host(memory: Memory) -> HostFunction | Service:
    """Returns the function. That of a method is looked up anew."""
    host, attribute = _callee(memory)
    if attribute is None:
        return host  # type: ignore[no-any-return]
    parent = host.trail if isinstance(host.trail, Trail) else Trail(None, host.trail)
    return HostFunction(getattr(host.exposed.target, attribute), Trail(parent, attribute))
