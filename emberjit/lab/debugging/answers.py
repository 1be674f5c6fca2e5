"""Records what the host answers to the real run, so that a replay gets the same without asking."""

import dataclasses
import sys
from collections.abc import Callable
from datetime import date, timedelta
from types import NoneType
from typing import Any, Final

from emberjit.abi.bridge import LIVE
from emberjit.abi.layout import HEAP_START
from emberjit.errors import HostError, ScriptError
from emberjit.lab.debugging.requests import Request, serve
from emberjit.lab.debugging.runs import Checkpoint, Run, held_values
from emberjit.runtime.loading.code import Code
from emberjit.runtime.services import BadArgument, ServiceError
from emberjit.runtime.values.exposing import expose
from emberjit.runtime.values.kinds import Builtin, Null, Service, multiple
from emberjit.runtime.values.live import Handle

_SCALARS: Final = (NoneType, bool, int, float, str, bytes)
_UNCHANGING: Final = (*_SCALARS, Null, expose, Code, Service, Builtin)
_BYTES_PER_ANSWER: Final = 200
_MOST_GARBAGE: Final = 64 << 10


@dataclasses.dataclass(slots=True)
class Answer:
    """How a request to the host ended."""

    time: int
    """When it was made."""
    value: Any = None
    failure: Exception | None = None
    fuel: int = 0
    output: int = 0
    """What the host's work took of these two limits."""
    size: int = _BYTES_PER_ANSWER
    sequel: Checkpoint | None = None
    """The state afterwards, if the host did more than give plain data. A replay then goes on from there."""
    error: ScriptError | None = None
    """An uncaught error, if the run stopped for that and not for a request."""

    def replay(self, run: Run, status: int) -> None:
        """Takes a copy of the run past the same request."""

        def give(request: Request, work: Callable[[], Any]) -> Any:
            run.memory.raw.fuel -= self.fuel
            run.memory.raw.output_allowed -= self.output
            if self.failure:
                raise _without_frames(self.failure)
            return self.value

        if self.sequel:
            run.become(self.sequel)
        else:
            serve(run, status, give)


def _without_frames(error: Exception) -> Exception:
    """Returns a copy of an exception with no traceback, which would keep a replay alive."""
    if isinstance(error, BadArgument):
        return BadArgument(error.index, error.detail, error.is_about_type)
    return type(error)(*error.args)


class _NotPlain(Exception):
    """A value cannot be kept as data, since it may change or would need the host's code to convert again."""


class _Freezer:
    """Copies a host's result, which the host may change later, and measures it."""

    def __init__(self, has_converters: bool) -> None:
        self.size = 0
        self._has_converters = has_converters
        self._copies: dict[int, Any] = {}

    def freeze(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        kind = type(value)
        self.size += value.weight if kind is Code else sys.getsizeof(value) if kind in (*_SCALARS, list, dict) else 64
        if kind in _UNCHANGING:
            return value
        if kind is list:
            items = self._copies[id(value)] = []
            items += map(self.freeze, value)
            return items
        if kind is dict:
            fields = self._copies[id(value)] = {}
            fields.update((self._key(key), self.freeze(item)) for key, item in value.items())
            return fields
        if kind is tuple or kind is multiple:
            return self._copies.setdefault(id(value), tuple.__new__(kind, map(self.freeze, value)))
        is_opaque = isinstance(value, date | timedelta) or (callable(value) and not isinstance(value, Handle))
        if self._has_converters or not is_opaque:
            raise _NotPlain
        return value

    def _key(self, key: Any) -> Any:
        if type(key) not in _SCALARS:
            raise _NotPlain
        return self.freeze(key)

    def freeze_error(self, error: Exception) -> Exception:
        """Returns an exception that a script cannot tell from this one, and that holds no frames."""
        if isinstance(error, BadArgument):
            return _without_frames(error)
        if isinstance(error, ServiceError):
            return ServiceError(self.freeze(str(error)))
        if not isinstance(error, HostError):
            return Exception()
        if type(error).__str__ is not HostError.__str__:
            raise _NotPlain
        return HostError(*self.freeze(error.args))


class _Recording:
    """An answerer that lets the host do its work, and notes the outcome."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.answer = Answer(run.time)
        self.is_plain = True

    def __call__(self, request: Request, work: Callable[[], Any]) -> Any:
        run = self._run
        memory = run.memory
        answer = self.answer
        time = run.time
        collections = memory.raw.collections
        output_allowed = memory.raw.output_allowed
        freezer = _Freezer(bool(memory.rules.converters))
        try:
            value = work()
        except Exception as error:
            answer.failure = self._frozen(freezer.freeze_error, error)
            raise
        else:
            answer.value = self._frozen(freezer.freeze, value)
            return value
        finally:
            answer.fuel = run.time - time
            answer.output = output_allowed - memory.raw.output_allowed
            answer.size += freezer.size
            has_called_back = answer.fuel and request in (Request.CALL, Request.READ)
            has_live_tables = memory.port.mode == LIVE and memory.port.handle_count
            if has_called_back or has_live_tables or memory.raw.collections != collections:
                self.is_plain = False

    def _frozen(self, freeze: Callable[[Any], Any], outcome: Any) -> Any:
        try:
            return freeze(outcome)
        except (_NotPlain, RecursionError):
            self.is_plain = False
            return None


def record(run: Run, status: int) -> Answer:
    """Serves a request of the real run, and returns the answer."""
    recording = _Recording(run)
    held = held_values(run.memory) if run.driver.port.handle_count else b""
    serve(run, status, recording)
    if recording.is_plain and held == (held_values(run.memory) if run.driver.port.handle_count else b""):
        return recording.answer
    raw = run.memory.raw
    if raw.free - HEAP_START > raw.live * 3 // 2 + _MOST_GARBAGE and not (raw.finalizers or raw.collector_stopped):
        run.memory.collect()  # Or each such answer would keep the same garbage.
    return leap(run, recording.answer.time)


def leap(run: Run, time: int, error: ScriptError | None = None) -> Answer:
    """Returns an answer that takes a replay from this time straight to the run's present state."""
    sequel = Checkpoint(run)
    return Answer(time, size=sequel.size, sequel=sequel, error=error)
