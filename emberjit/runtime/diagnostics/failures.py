"""Raising errors in a script, and turning the ones that escape into Python's exceptions."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from emberc.source import as_bytes, as_text
from emberjit.abi.codes import LONG_STRING, STRING, THROW
from emberjit.abi.layout import String
from emberjit.abi.prices import FRAME_FUEL, HOST_ERROR_FUEL, NAME_FUEL
from emberjit.errors import (
    ConversionError,
    HostError,
    Interrupted,
    LimitExceeded,
    ScriptConversionError,
    ScriptError,
    StackFrame,
)
from emberjit.limits import Limits
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.diagnostics.hints import closest, names_near
from emberjit.runtime.diagnostics.tracebacks import frames_of
from emberjit.runtime.services import BadArgument, float_text
from emberjit.runtime.values.exchange import Exchange
from emberjit.runtime.values.live import Handle

_MOST_FRAMES: Final = 200
_ESCAPING_TYPES: Final = (ScriptError, ScriptConversionError, LimitExceeded)
"""What `script_error` makes. An exception of any other type need not be hashable."""


class _Raised(NamedTuple):
    """An error that the host has raised in a script, for an exception."""

    text: str
    cause: BaseException
    fault_count: int
    """How many runtime errors there had been, by which to tell whether one has come since."""
    value: Handle | None = None
    """What was raised, if that was no text."""


class Failures:
    """Raises errors in one VM's script, and remembers what lay behind them until they are caught or escape."""

    recall: Callable[[], Any]
    """Gives the VM's history, if it keeps one."""
    _history: Any = None
    _position: str | None = None

    def __init__(self, exchange: Exchange, pay: Callable[[int], None]) -> None:
        self._exchange = exchange
        self._pay = pay
        self._memory = exchange.memory
        self._frames: list[StackFrame] = []
        self._hint: str | None = None
        self._latest: _Raised | None = None
        """The last error that the host raised, if an exception lay behind it."""
        self._escaped: weakref.WeakKeyDictionary[ScriptError, Handle] = weakref.WeakKeyDictionary()
        """The errors that calls back into the VM failed with, and their own values, while the host may raise them."""

    def forget(self) -> None:
        """Drops what was remembered about past errors."""
        self._remember("", None)
        self._escaped.clear()

    def _remember(self, text: str, cause: BaseException | None) -> None:
        """Notes that the host is raising an error, which supersedes any runtime error before it."""
        raw = self._memory.raw
        raw.nil_message = 0
        self._latest = None if cause is None else _Raised(text, cause, raw.fault_count)

    @property
    def latest(self) -> _Raised | None:
        """What lay behind the last error that the host raised, for `raise_again`."""
        return self._latest

    @contextlib.contextmanager
    def raising_at(self, position: str) -> Iterator[None]:
        """Has errors raised for a parked task: at its position, and leaving alone what is known of other errors."""
        latest = self._latest
        self._position = position
        try:
            yield
        finally:
            self._position = None
            self._latest = latest

    def raise_again(self, raised: _Raised | None) -> None:
        """Notes that the script is about to raise an error that was made earlier."""
        self._latest = raised and raised._replace(fault_count=self._memory.raw.fault_count)

    def throw(self, value: Any) -> None:
        """Makes the script raise this value when it goes on."""
        self._memory.raw.action = THROW
        self._exchange.push([value], "error")
        state = self._memory.state
        state.top -= 1
        state.error.tag, state.error.integer = state.top.tag, state.top.integer

    def throw_text(self, text: str, cause: BaseException | None = None) -> None:
        """Makes the script raise a message, after the caller's position.

        `cause` becomes the `__cause__` if it escapes.
        """
        if (prefix := self._position) is None:
            position = stack.position_of(self._memory, self._memory.state.frame - 1)
            prefix = position.prefix if position else ""
        message = prefix + text
        self._remember(message, cause)
        self.throw(message)
        self._memory.raw.fuel -= HOST_ERROR_FUEL + len(message)

    def throw_bad_argument(self, function_name: str, error: BadArgument) -> None:
        """Makes the script raise an error about an argument of the running service."""
        memory = self._memory
        self._exchange.push([function_name, error.detail])
        memory.kernels.blame_service_argument(memory.address, error.index, error.is_about_type)
        memory.raw.fuel -= HOST_ERROR_FUEL

    def throw_exception(self, error: Exception, function_name: str) -> None:
        """Makes the script raise an error for a host function's exception.

        The script sees only what the host meant it to: a `HostError`'s text or value, or an error of its own.
        """
        if escaped := self._as_escaped(error):
            self._remember(escaped.message, error)
            self.throw(self._escaped[escaped])
        elif isinstance(error, HostError):
            if not self._throw_value(error):
                self.throw_text(str(error).encode("utf-8", "backslashreplace").decode(), error)
        else:
            self.throw_text(f"error in host function '{function_name}'", error)

    def _throw_value(self, error: HostError) -> bool:
        """Makes the script raise the one value of a `HostError`. Returns False if that stands for text."""
        if len(error.args) != 1 or isinstance(error.args[0], str) or type(error).__str__ is not HostError.__str__:
            return False
        try:
            self.throw(error.args[0])
        except Exception:
            return False  # It is another exception, or something else that cannot cross.
        raw = self._memory.raw
        raw.nil_message = 0
        raw.fuel -= HOST_ERROR_FUEL
        self._latest = _Raised("", error, raw.fault_count, self._exchange.hold(self._memory.state.error))
        return True

    def traceback(self) -> list[StackFrame]:
        """Returns the frames of the coroutines that the error has left, the running thread, and its resumers."""
        threads = stack.active_threads(self._memory)
        frames: list[StackFrame] = []
        for thread in threads:
            if len(frames) < _MOST_FRAMES or thread is threads[-1]:
                frames += frames_of(self._memory, thread)
        return frames

    def _error_holds(self, text: bytes) -> bool:
        """Tells whether the current error is a string with this text in it."""
        error = self._memory.state.error
        return error.tag in (STRING, LONG_STRING) and text in self._memory.bytes_of(error.string)

    def _behind_error(self) -> BaseException | None:
        """Returns the exception that caused the current error, if that still carries its text or value."""
        state = self._memory.state
        if self._latest is None or self._latest.fault_count != state.fault_count:
            return None
        if self._latest.value is not None:
            is_same = self._memory.port.value_of(self._latest.value) == (state.error.tag, state.error.integer)
            return self._latest.cause if is_same else None
        if state.error.tag in (STRING, LONG_STRING):
            return self._latest.cause if self._error_holds(as_bytes(self._latest.text)) else None
        return self._as_escaped(self._latest.cause)

    def _names_near_nil(self) -> tuple[str, list[str]] | None:
        """Returns the name that was nil and those that exist beside it, if a nil operand caused the current error."""
        memory = self._memory
        state = memory.state
        if not state.nil_message or not self._error_holds(memory.bytes_of(state.nil_message)):
            return None
        frame = stack.innermost_frame(memory)
        return names_near(memory, frame, state.nil_operand) if frame.address == state.nil_instruction else None

    def _as_escaped(self, cause: object) -> ScriptError | None:
        """Returns `cause` if it is an error that a call back into the VM failed with."""
        if isinstance(cause, ScriptError) and type(cause) in _ESCAPING_TYPES and cause in self._escaped:
            return cause
        return None

    def note_uncaught(self, is_nested: bool) -> None:
        """Notes the traceback and a hint for an error that nothing will catch, while its frames still stand.

        Beneath a host function this can recur, so there it costs fuel.
        """
        behind = self._behind_error()
        names = None
        self._frames = self.traceback()
        self._hint = None
        self._history = self.recall()
        fuel = FRAME_FUEL * len(self._frames)
        if escaped := self._as_escaped(behind):
            self._frames = escaped.frames
            self._hint = escaped.hint
            self._history = escaped.history
        else:
            names = self._names_near_nil()
        if is_nested:
            self._pay(fuel + (NAME_FUEL * len(names[1]) if names else 0))
        if names and (meant := closest(*names)):
            self._hint = f"did you mean '{meant}'?"

    def script_error(self, is_nested: bool, tostring: Callable[[Handle], str | None]) -> ScriptError:
        """Turns the error that a call failed with into an exception. `tostring` runs an object's `__tostring`."""
        memory = self._memory
        behind = self._behind_error()
        escaped = self._as_escaped(behind)
        error = memory.state.error
        is_overflow = error.tag in (STRING, LONG_STRING) and error.string == memory.state.overflow
        words_itself = error.tag > LONG_STRING and memory.kernels.error_has_tostring(memory.address)
        value, message = self._read_error()
        if is_overflow:
            failure: ScriptError = LimitExceeded(message, "depth", self._frames)
        elif isinstance(behind, ConversionError):
            failure = ScriptConversionError(message, value, self._frames)
            failure.reason = behind.reason
            failure.path = behind.path
        else:
            failure = ScriptError(message, value, self._frames, self._hint)
        failure.history = self._history
        self._history = None
        if behind is not None:
            failure.__cause__ = escaped.__cause__ if escaped else behind
        if is_nested or words_itself:
            self._remember("", None)
            held = self._escaped[failure] = self._exchange.hold(memory.state.error)
            if words_itself and (text := escaped.message if escaped else tostring(held)) is not None:
                failure.message = text
                failure.args = (text,)
        return failure

    def _read_error(self) -> tuple[Any, str]:
        """Returns the current error as a Python value, and as a message."""
        state = self._memory.state
        type_name = String(self._memory.view, self._memory.kernels.error_type_name(self._memory.address))
        description = f"(error object is a {as_text(self._memory.bytes_of(type_name))} value)"
        self._pay(1)
        try:
            (value,) = self._exchange.read(state.error.offset, 1, "error", is_paid=True)
        except ConversionError:
            value = description
        text = float_text(value) if type(value) is float else as_text(value) if type(value) is bytes else value
        return value, str(text) if type(text) in (str, int) else description

    def no_such_function(self, name: str) -> ScriptError:
        """Returns the error for a call by name of a global that is nil."""
        message = f"attempt to call a nil value (global '{name}')"
        meant = closest(name, self._memory.names_in(self._memory.state.globals))
        return ScriptError(message, message, (), meant and f"did you mean '{meant}'?")

    def limit_error(self, kind: str, limits: Limits, frames: list[StackFrame]) -> ScriptError:
        """Returns the error for a limit or an interrupt, placed at the innermost of the frames that has a line."""
        place = next((f"{frame.file}:{frame.line}: " for frame in frames if frame.line), "")
        message = f"{place}interrupted"
        error = Interrupted(message, message, frames) if kind == "interrupt" else limits.exceeded(kind, frames, place)
        error.history = self.recall()
        return error
