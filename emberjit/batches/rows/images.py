"""Sets a program up, as far as the state that each of its rows starts from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import IO, Any, Final

from emberc import Program
from emberc.bytecode.opcodes import VARARG
from emberjit.abi.bridge import BUSY
from emberjit.abi.codes import CLOSURE, NIL, TYPE_NAMES
from emberjit.abi.layout import Userdata
from emberjit.abi.rows import HELD_SLOTS
from emberjit.batches.names.scope import ChunkGlobals, load_chunk
from emberjit.batches.names.usage import parameter_names
from emberjit.batches.options import Options
from emberjit.batches.watch import Watch
from emberjit.errors import ConversionError, ScriptError, StateError
from emberjit.limits import LimitReached, Limits
from emberjit.runtime.driver import Driver, Results
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.slabs import code_behind
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberjit.runtime.values.kinds import GlobalName
from emberjit.runtime.values.live import Function

_CALL_SLOTS: Final = 2
"""A call from the host takes a slot for its marker, and one for the function."""
_SPARE_SLOTS: Final = 48


class BatchDriver(Driver):
    """Drives a VM that is never lent: only a host function that it is running can call a function of its own."""

    _record_results: Callable[[], bool] | None = None

    def __init__(self, memory: Memory, options: Options, limits: Limits, stdout: IO[Any] | None) -> None:
        super().__init__(memory, limits, Output(stdout))
        self.modules = options.modules or {}
        self.port.access = BUSY  # The batch holds the VM for good.

    def finish_row(self, status: int, record_results: Callable[[], bool]) -> Results:
        """Runs a row on to its end. Its results are converted only if `record_results` does not take them."""
        self._record_results = record_results
        try:
            return self.finish(status)
        finally:
            self._record_results = None

    def _take_results(self, mode: int, yields: bool) -> Results | ConversionError | ScriptError | None:
        if self._record_results and not self.port.host_depth:
            try:
                if self._record_results():
                    return ()
            except (ConversionError, ScriptError) as error:
                return error
        return super()._take_results(mode, yields)

    def refusal(self) -> StateError:
        """Words the error for any other caller."""
        if self.port.host_depth:
            return super().refusal()
        return StateError("a value of a batch cannot be used once its row, or its set-up, has ended")

    def refuse_pause(self) -> StateError:
        """Words the error for a deferred function, which no batch can wait for."""
        assert self.pending
        return StateError(f"the host function '{self.pending.name}' is deferred, and a batch cannot pause")


@dataclasses.dataclass(frozen=True)
class RowImage:
    """Holds the state that rows start from: a collected VM, with the function to call at the bottom of its stack."""

    memory: Memory
    columns: tuple[str, ...]
    entries: tuple[int, ...]
    """Without a function, which of the globals' entries each column goes to."""
    entry_fuel: int
    """What `VM.run` or `VM.call` would pay before the first instruction, strings apart."""
    parameters: tuple[str, ...] = ()
    reads_varargs: bool = False
    """Whether the function reads `...`."""

    def global_names(self) -> list[str]:
        return self.memory.names_in(self.memory.state.globals)


def set_up(
    program: Program,
    columns: Sequence[str],
    scope: ChunkGlobals,
    options: Options,
    watch: Watch,
    stdout: IO[Any] | None,
) -> RowImage:
    """Loads a chunk, and runs it if there is a function to call, whose arguments then replace `columns`."""
    driver = BatchDriver(options.base.copy(), options, options.set_up_limits, stdout)
    memory = driver.memory
    parameters: Sequence[str] = ()
    reads_varargs = False
    try:
        with watch.timing(driver.meter):
            code = driver.compile(program)
        chunk = load_chunk(driver, code, columns, scope)
        if options.function is None:
            entry_fuel = _hold_chunk(driver, code, chunk)
        else:
            driver.enter(chunk, ())
            with watch.timing(driver.meter):
                driver.finish()
            entry_fuel = hold_name(driver, options.function)
            parameters, reads_varargs = _check_function(driver, options.function)
            columns = parameters if options.arguments is None else options.arguments
            entry_fuel += len(columns)
        seal(driver, columns)
    except LimitReached as limit:
        raise driver.limit_error(limit.kind) from None
    if memory.raw.live > memory.raw.memory_limit:
        raise driver.limit_error("memory")
    slots = range(HELD_SLOTS, HELD_SLOTS + len(columns)) if options.function is None else ()
    entries = tuple(memory.kernels.global_entry(memory.address, slot) for slot in slots)
    return RowImage(memory.copy(), tuple(columns), entries, entry_fuel, tuple(parameters), reads_varargs)


def seal(driver: Driver, columns: Sequence[str]) -> None:
    """Leaves the columns' names on the stack, with room above them, and drops all that set-up no longer needs."""
    memory = driver.memory
    driver.push([*columns, *[None] * _SPARE_SLOTS])
    state = memory.state
    state.top -= _SPARE_SLOTS
    state.output = Userdata(memory.view, 0)
    driver.port.revoke_handles()
    memory.collect()


def _hold_chunk(driver: Driver, code: Code, chunk: Any) -> int:
    """Leaves the chunk on the stack, and its globals after it. Gives what loading it would cost a run."""
    before = driver.meter.spent
    driver.push([code, None])
    entry_fuel = driver.meter.spent - before
    if isinstance(chunk, Function):  # The guard has loaded it already.
        driver.memory.state.top -= _CALL_SLOTS
        driver.push([chunk, None])
    held = driver.memory.state.top - _CALL_SLOTS
    environment = held.closure.upvalues.cell.value
    (held + 1).tag = environment.tag
    (held + 1).integer = environment.integer
    return entry_fuel


def hold_name(driver: Driver, name: str) -> int:
    """Leaves a global's value and its name on the stack, and returns the price of a call by that name."""
    before = driver.meter.spent
    driver.push([GlobalName(name)])
    price = driver.meter.spent - before + 1  # A call pushes a slot for its marker too.
    driver.push([name])
    return price


def _check_function(driver: Driver, name: str) -> tuple[list[str], bool]:
    """Returns the parameters of the function that is held, and whether it reads `...`."""
    memory = driver.memory
    callee = memory.state.top - _CALL_SLOTS
    if callee.tag == NIL:
        raise driver.failures.no_such_function(name)
    code = code_behind(memory, callee.closure.block) if callee.tag == CLOSURE else None
    if code is None or code.is_library:
        found = "a built-in or host function" if TYPE_NAMES[callee.tag] == "function" else f"a {TYPE_NAMES[callee.tag]}"
        message = f"the global '{name}' is {found}, and has no parameters to match with columns"
        raise ScriptError(message, message)
    function = code.function_at(callee.closure.function_address)
    parameters = parameter_names(function)
    opcodes = code.program.code[function.start : function.end] & 0xFF  # The opcode is a word's low byte.
    return parameters, VARARG in opcodes
