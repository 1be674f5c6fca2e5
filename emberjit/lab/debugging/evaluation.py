"""Evaluates expressions in a frame. That is done in a copy of the VM, so it changes nothing in the run."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import IO, Any, Final

import emberc
from emberc import Program
from emberc.bytecode.parts import ENVIRONMENT
from emberc.source import as_bytes
from emberjit.abi import codes
from emberjit.abi.items import Item
from emberjit.abi.layout import Value
from emberjit.errors import HostError, ScriptError
from emberjit.lab.debugging.requests import REQUESTS, Request, serve
from emberjit.lab.debugging.runs import Checkpoint, Run
from emberjit.limits import LimitReached, Limits
from emberjit.runtime.diagnostics.frames import CallFrame
from emberjit.runtime.diagnostics.inspection import Heap, ValueView
from emberjit.runtime.loading.code import Code
from emberjit.runtime.services import ServiceError
from emberjit.runtime.values.kinds import Builtin
from emberjit.runtime.values.live import Handle
from emberjit.vm import VM

MOST_FUEL: Final = 100_000_000
_MOST_SECONDS: Final = 5
_MOST_OUTPUT: Final = 1 << 20
_EXTRA_MEMORY: Final = 16 << 20
_EXTRA_DEPTH: Final = 200
"""With these two, a run that has reached a limit can still be looked at."""
_CHUNK_NAME: Final = "expression"
_NAME: Final = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REFUSAL: Final = "an expression cannot call the host, since that could not be undone"


@functools.lru_cache(256)
def _program(expression: str, names: tuple[str, ...]) -> Program:
    """Compiles a chunk whose arguments are the variables of these names, and then the values of `...`."""
    parameters = ", ".join((*names, "..."))
    return emberc.compile(as_bytes(f"return (function({parameters}) return {expression}\nend)(...)"), _CHUNK_NAME)


class Expression:
    """A list of Lua expressions. Making one raises `CompileError` for anything else."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"an expression must be a str, not {type(text).__name__}")
        self._text = text
        self._free_names = emberc.compile(as_bytes(f"return {text}"), _CHUNK_NAME).reads
        self._names = sorted({*_NAME.findall(text), ENVIRONMENT})
        self._test: Callable[..., Any] | None = None

    def evaluate(self, run: Run, frame: CallFrame | None, stdout: IO[Any] | None = None) -> list[ValueView]:
        """Returns its values in a frame of the run, or among the globals. It may raise `ScriptError`."""
        scope = frame.upvalue_views() | frame.local_views() if frame else {}
        names = tuple(name for name in self._names if name in scope)
        values = [*map(scope.__getitem__, names), *(frame.vararg_views() if frame and "..." in self._text else ())]
        function = Code.of(_program(self._text, names), run.memory.backend)
        return _call_in_copy(run, function, [(value.tag, value.payload) for value in values], stdout)

    def holds(self, run: Run, frame: CallFrame) -> bool:
        """Tells whether it is true in a frame. It may raise `ScriptError`."""
        scope = frame.local_views()
        if not self._free_names <= scope.keys():
            scope = frame.upvalue_views() | scope
        values = [scope.get(name) for name in self._free_names]
        if "..." in self._text or not all(value and value.tag <= codes.FLOAT for value in values):
            results = self.evaluate(run, frame)
            return bool(results) and results[0].tag > codes.FALSE
        # Numbers and booleans need nothing of the script's heap, so they are spared the copy.
        if self._test is None:
            source = f"return function({', '.join(self._free_names)}) if ({self._text}\n) then return true end end"
            self._test = VM(limits=Limits(fuel=MOST_FUEL), engine="interpreter").run(source)
        return bool(self._test(*(value.to_python() for value in values if value)))


def _refuse_effects(request: Request, work: Callable[[], Any]) -> Any:
    if request is Request.CALL:
        raise HostError(_REFUSAL)
    if request is Request.SERVICE:
        raise ServiceError(_REFUSAL)
    return work()


def _limits_beside(limits: Limits) -> Limits:
    return dataclasses.replace(
        limits,
        fuel=min(limits.whole("fuel"), MOST_FUEL),
        memory=limits.whole("memory") + _EXTRA_MEMORY,
        depth=limits.whole("depth") + _EXTRA_DEPTH,
        output=_MOST_OUTPUT,
        seconds=_MOST_SECONDS,
    )


def _hold(run: Run, item: Item) -> Handle:
    slot = run.memory.state.immediates
    slot.tag, slot.integer = item
    return run.driver.exchange.hold(slot)


def _call_in_copy(run: Run, function: Any, items: Sequence[Item], stdout: IO[Any] | None = None) -> list[ValueView]:
    """Calls a function on top of the frames of a copy of the run, and returns its results."""
    run = Checkpoint(run).restore(stdout)
    driver = run.driver
    memory = run.memory
    memory.raw.output_length = memory.raw.crashed = 0
    driver.set_limits(_limits_beside(driver.meter.limits))
    driver.begin()
    driver.push_call(function, [_hold(run, item) for item in items])
    try:
        while (status := run.go()) != codes.FINISHED:
            driver.meter.check()
            if status in REQUESTS:
                serve(run, status, _refuse_effects)
            elif status == codes.UNCAUGHT:
                driver.failures.note_uncaught(is_nested=False)
                error = driver.failures.script_error(False, lambda _: None)
                raise ScriptError(error.message, error.value, hint=error.hint)
    except LimitReached as limit:
        raise driver.meter.limits.exceeded(limit.kind) from None
    heap = Heap(memory)
    return [heap.view(Value(memory.view, at)) for at in range(memory.raw.callee, memory.raw.top, Value.SIZE)]


def word_error(run: Run) -> ScriptError:
    """Returns the exception for a run's uncaught error, which has been noted. Its `__tostring` runs in a copy."""

    def tostring(error: Handle) -> str | None:
        item = run.driver.port.value_of(error)
        assert item
        try:
            return str(
                _call_in_copy(run, Builtin(run.memory.kernels.builtin_names.index("tostring")), [item])[0].to_python()
            )
        except ScriptError:
            return None

    time = run.time
    error = run.driver.failures.script_error(False, tostring)
    run.memory.raw.fuel += run.time - time
    return error
