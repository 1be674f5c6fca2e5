"""Setting a program up, as far as the state that each of its rows starts from."""

import dataclasses
from collections.abc import Sequence
from threading import get_ident
from typing import IO, Any, Final

from emberc import Program
from emberc.bytecode.opcodes import VARARG
from emberjit.abi.codes import CLOSURE, NIL, TYPE_NAMES
from emberjit.abi.layout import Userdata
from emberjit.abi.rows import HELD_SLOTS
from emberjit.batches.names.scope import Scope, load_chunk
from emberjit.batches.options import Options
from emberjit.batches.watch import Watch
from emberjit.errors import ScriptError, StateError
from emberjit.limits import LimitReached, Limits
from emberjit.runtime.driver import Driver
from emberjit.runtime.guard import Guard
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberjit.runtime.values.kinds import Function, GlobalName

_CALL_SLOTS: Final = 2
"""A call from the host takes a slot for its marker, and one for the function."""
_SPARE_SLOTS: Final = 48


class BatchVM:
    """A VM that is never lent: a function of its own can be called only by a host function that it is running."""

    def __init__(self, memory: Memory, options: Options, limits: Limits, stdout: IO[Any] | None) -> None:
        self.memory, self.driver = memory, Driver(memory, self._call_back, limits, Output(stdout))
        self.driver.modules = options.modules or {}
        self._guard = Guard(self.driver)
        self._guard.claims.append(object())
        self._guard.thread = get_ident()

    def _call_back(self, function: Any, *arguments: Any) -> Any:
        if not self.driver.host_depth:
            raise StateError("a function of a batch cannot be called once its row, or its set-up, has ended")
        return as_one_value(self._guard.hold(self.driver.call, function, arguments))

    def finish_call(self, status: int | None = None) -> list[Any]:
        results = self.driver.proceed(status)
        if results is None:
            assert self.driver.pending
            raise StateError(f"the host function '{self.driver.pending.name}' is deferred, and a batch cannot pause")
        return results


def as_one_value(results: list[Any] | None) -> Any:
    return None if not results else results[0] if len(results) == 1 else tuple(results)


@dataclasses.dataclass(frozen=True)
class Image:
    """A collected VM that never runs again, with the function to call at the bottom of its stack."""

    memory: Memory
    columns: tuple[str, ...]
    entries: tuple[int, ...]
    """Without a function, which of the globals' entries each column goes to."""
    entry_fuel: int
    """What `VM.run` or `VM.call` would pay before the first instruction, strings apart."""
    reads_varargs: bool
    """Whether the function reads `...`."""

    def global_names(self) -> list[str]:
        return self.memory.names_in(self.memory.state.globals)


def set_up(
    program: Program, columns: Sequence[str], scope: Scope, options: Options, watch: Watch, stdout: IO[Any] | None
) -> Image:
    """With a function, its parameters take the place of `columns`."""
    vm = BatchVM(options.base.copy(), options, options.set_up_limits, stdout)
    memory, driver = vm.memory, vm.driver
    reads_varargs = False
    try:
        chunk = load_chunk(driver, program, columns, scope)
        if options.function is None:
            entry_fuel = _hold_chunk(driver, program, chunk)
        else:
            driver.enter(chunk, ())
            with watch.timing(driver.meter):
                vm.finish_call()
            columns, entry_fuel, reads_varargs = _hold_function(driver, options.function)
        driver.push([*columns, *[None] * _SPARE_SLOTS])
        state = memory.state
        state.top -= _SPARE_SLOTS
        state.output = Userdata(memory.view, 0)
        driver.anchors.release_all()
        memory.collect()
    except LimitReached as limit:
        raise driver.limit_error(limit.kind) from None
    if memory.raw.live > memory.raw.memory_limit:
        raise driver.limit_error("memory")
    slots = range(HELD_SLOTS, HELD_SLOTS + len(columns)) if options.function is None else ()
    entries = tuple(memory.kernels.global_entry(memory.address, slot) for slot in slots)
    return Image(memory.copy(), tuple(columns), entries, entry_fuel, reads_varargs)


def _hold_chunk(driver: Driver, program: Program, chunk: Any) -> int:
    """Leaves the chunk on the stack, and its globals after it. Gives what loading it would cost a run."""
    before = driver.meter.spent
    driver.push([driver.code_of(program), None])
    entry_fuel = driver.meter.spent - before
    if isinstance(chunk, Function):  # The guard has loaded it already.
        driver.memory.state.top -= _CALL_SLOTS
        driver.push([chunk, None])
    held = driver.memory.state.top - _CALL_SLOTS
    environment = held.closure.upvalues.cell.value
    (held + 1).tag = environment.tag
    (held + 1).integer = environment.integer
    return entry_fuel


def _hold_function(driver: Driver, name: str) -> tuple[list[str], int, bool]:
    """Leaves it and its name on the stack. Gives its parameters, the price of a call, and whether it reads `...`."""
    before = driver.meter.spent
    driver.push([GlobalName(name), name])
    entry_fuel, memory = driver.meter.spent - before, driver.memory
    callee = memory.state.top - _CALL_SLOTS
    if callee.tag == NIL:
        raise driver.failures.no_such_function(name)
    code = memory.handles.objects[callee.closure.block.owner.handle] if callee.tag == CLOSURE else None
    if code is None or code.is_library:
        found = "a built-in or host function" if TYPE_NAMES[callee.tag] == "function" else f"a {TYPE_NAMES[callee.tag]}"
        message = f"the global '{name}' is {found}, and has no parameters to match with columns"
        raise ScriptError(message, message)
    function = code.function_at(callee.closure.function_address)
    named = {local.slot: local.name for local in reversed(function.locals)}
    parameters = [named.get(slot, "?") for slot in range(function.parameters)]
    opcodes = code.program.code[function.start : function.end] & 0xFF
    return parameters, entry_fuel + len(parameters), VARARG in opcodes
