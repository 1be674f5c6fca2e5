"""Raising errors in a script, and turning the ones that escape into Python's exceptions."""

from collections.abc import Callable
from typing import Any, Final

from emberc.source import as_text
from emberjit.abi.codes import LONG_STRING, STRING, THROW
from emberjit.abi.prices import FAULT_FUEL, FRAME_FUEL, NAME_FUEL
from emberjit.errors import ConversionError, HostError, LimitExceeded, ScriptConversionError, ScriptError, StackFrame
from emberjit.limits import Limits
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.diagnostics.hints import closest, names_near
from emberjit.runtime.diagnostics.tracebacks import frames_of
from emberjit.runtime.diagnostics.wording import Fault, float_text, type_name
from emberjit.runtime.values.exchange import Exchange
from emberjit.runtime.values.kinds import Anchored

_MOST_FRAMES: Final = 200


class Failures:
    """Raises errors in one VM's script, and remembers what lay behind them until they are caught or escape."""

    recall: Callable[[], Any]
    """Gives the VM's history, if it keeps one."""
    _history: Any = None

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._memory = exchange, exchange.memory
        self._frames: list[StackFrame] = []
        self._hint: str | None = None
        self._latest: tuple[str, BaseException | Fault] | None = None
        """The text of the last error that the host raised, and what lay behind it."""
        self._escaped: tuple[ScriptError, Anchored] | None = None
        """The error that a call back into the VM failed with, and its own value."""

    def forget(self) -> None:
        if self._escaped:
            self._exchange.anchors.release(self._escaped[1].key)
        self._latest = self._escaped = None

    def throw(self, value: Any) -> None:
        self._memory.raw.action = THROW
        self._exchange.push([value])
        state = self._memory.state
        state.top -= 1
        state.error.tag, state.error.integer = state.top.tag, state.top.integer

    def throw_text(self, text: str, cause: BaseException | None = None) -> None:
        """Puts the caller's position first."""
        message = Fault(self._memory).with_position(text)
        self._latest = (message, cause) if cause else None
        self.throw(message)
        self._memory.raw.fuel -= FAULT_FUEL + len(message)

    def throw_fault(self) -> None:
        fault = Fault(self._memory)
        message = fault.message()
        self._latest = message, fault
        self.throw(message)
        state = self._memory.state
        state.fuel -= FAULT_FUEL + len(message)
        if fault.is_overflow:
            state.overflow = state.error.string

    def throw_exception(self, error: Exception, function_name: str) -> None:
        """The script sees only what the host meant it to: a `HostError`'s text, or an error of its own."""
        if self._escaped and error is self._escaped[0]:
            self._latest = self._escaped[0].message, error
            self.throw(self._escaped[1])
        elif isinstance(error, HostError):
            self.throw_text(str(error).encode("utf-8", "backslashreplace").decode(), error)
        else:
            self.throw_text(f"error in host function '{function_name}'", error)

    def traceback(self) -> list[StackFrame]:
        """Through the coroutines that the error has left, the running thread, and those that are resuming it."""
        state = self._memory.state
        threads, crashed = [state.thread], state.crashed
        while threads[-1] != state.main_thread:
            threads.append(threads[-1].resumer)
        while crashed and len(threads) < _MOST_FRAMES:
            threads.insert(0, crashed)
            if crashed.resumer == crashed:
                break
            crashed = crashed.resumer
        frames: list[StackFrame] = []
        for thread in threads:
            if len(frames) < _MOST_FRAMES or thread is threads[-1]:
                frames += frames_of(self._memory, thread)
        return frames

    def _behind_error(self) -> BaseException | Fault | None:
        error = self._memory.state.error
        if self._latest is None:
            return None
        text, behind = self._latest
        if error.tag in (STRING, LONG_STRING):
            return behind if text in as_text(self._memory.bytes_of(error.string)) else None
        return behind if self._escaped and behind is self._escaped[0] else None

    def note_uncaught(self, is_nested: bool) -> None:
        """Reads what it needs from the frames, while they stand. Beneath a host function it can recur, and costs."""
        behind, names = self._behind_error(), None
        self._frames, self._hint = self.traceback(), None
        self._history = self.recall()
        fuel = FRAME_FUEL * len(self._frames)
        if self._escaped and behind is self._escaped[0]:
            escaped = self._escaped[0]
            self._frames, self._hint, self._history = escaped.frames, escaped.hint, escaped.history
        elif isinstance(behind, Fault) and behind.nil_operand is not None:
            frame = stack.innermost_frame(self._memory)
            is_there = behind.position is not None and stack.position_of(self._memory, frame) == behind.position
            names = names_near(self._memory, frame, behind.nil_operand) if is_there else None
        if is_nested:
            self._exchange.pay(fuel + (NAME_FUEL * len(names[1]) if names else 0))
        if names and (meant := closest(*names)):
            self._hint = f"did you mean '{meant}'?"

    def script_error(self, is_nested: bool, tostring: Callable[[Anchored], str | None]) -> ScriptError:
        """Turns the error that a call failed with into an exception. `tostring` runs an object's `__tostring`."""
        memory, anchors, behind = self._memory, self._exchange.anchors, self._behind_error()
        escaped = self._escaped[0] if self._escaped and behind is self._escaped[0] else None
        error = memory.state.error
        is_overflow = error.tag in (STRING, LONG_STRING) and error.string == memory.state.overflow
        words_itself = error.tag > LONG_STRING and memory.kernels.error_has_tostring(memory.address)
        value, message = self._read_error()
        if is_overflow:
            failure: ScriptError = LimitExceeded(message, "depth", self._frames)
        elif isinstance(behind, ConversionError):
            failure = ScriptConversionError(message, value, self._frames)
            failure.reason, failure.path = behind.reason, behind.path
        else:
            failure = ScriptError(message, value, self._frames, self._hint)
        failure.history, self._history = self._history, None
        if isinstance(behind, BaseException):
            failure.__cause__ = escaped.__cause__ if escaped else behind
        if is_nested or words_itself:
            self.forget()
            self._escaped = failure, (held := Anchored(anchors.hold_error()))
            if words_itself and (text := escaped.message if escaped else tostring(held)) is not None:
                failure.message, failure.args = text, (text,)
        return failure

    def _read_error(self) -> tuple[Any, str]:
        """Gives the current error as a Python value, and as a message."""
        state = self._memory.state
        slot = self._exchange.slot_of(state.top)
        description = f"(error object is a {type_name(self._memory, state.error)} value)"
        state.top.tag, state.top.integer = state.error.tag, state.error.integer
        state.top += 1
        try:
            (value,) = self._exchange.read(slot, 1, lambda _: "error", self._exchange.pay)
        except ConversionError:
            value = description
        text = float_text(value) if type(value) is float else value
        return value, str(text) if type(text) in (str, int) else description

    def no_such_function(self, name: str) -> ScriptError:
        message = f"attempt to call a nil value (global '{name}')"
        meant = closest(name, self._memory.names_in(self._memory.state.globals))
        return ScriptError(message, message, (), meant and f"did you mean '{meant}'?")

    def limit_error(self, kind: str, limits: Limits, frames: list[StackFrame]) -> LimitExceeded:
        place = next((f"{frame.file}:{frame.line}: " for frame in frames if frame.line), "")
        error = limits.exceeded(kind, frames, place)
        error.history = self.recall()
        return error
