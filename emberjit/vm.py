"""The public face of a VM."""

import functools
import operator
import struct
from collections.abc import Callable, Mapping
from numbers import Integral
from threading import get_ident
from typing import IO, TYPE_CHECKING, Any, Final, TypeVar

import emberjit.stdlib  # noqa: F401 - importing it defines the services
from emberc import Program
from emberc.limits import INTEGERS
from emberjit.abi.codes import DECLINED, FLOAT, INTEGER, NIL, TRUE
from emberjit.abi.layout import HEAP_START
from emberjit.errors import LimitExceeded
from emberjit.limits import Limits, Usage
from emberjit.native.sampling import TieredBackend
from emberjit.policy import Machine, TierPolicy, machine_for, policy_for
from emberjit.runtime.backend import Backend
from emberjit.runtime.diagnostics.counting import InstructionCounter, InstructionCounts
from emberjit.runtime.driver import Driver
from emberjit.runtime.guard import Guard
from emberjit.runtime.host_calls import Pending
from emberjit.runtime.loading.sources import Source
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberjit.runtime.template import new_memory
from emberjit.runtime.values.globals import Globals
from emberjit.runtime.values.kinds import Function, GlobalName
from emberjit.runtime.values.signatures import RESULT_WORD, SIGNATURES
from emberjit.trials import try_source

if TYPE_CHECKING:
    from emberjit.native.report import TierReport
    from emberjit.runtime.diagnostics.history import History

Counter = TypeVar("Counter", bound=InstructionCounter)

_DEFAULT_LIMITS: Final = Limits()

BACKENDS: Final[dict[type, Callable[[Any], Backend]]] = {type(None): lambda _: Backend(), TierPolicy: TieredBackend}
"""How to make the back end for each kind of engine. The package adds the lab's machines."""


def backend_for(engine: str | TierPolicy | Machine) -> Backend:
    """Returns the back end that a value of the `engine` option stands for."""
    return _named_backend(engine) if isinstance(engine, str) else _new_backend(engine)


def _new_backend(engine: str | TierPolicy | Machine) -> Backend:
    choice = policy_for(engine) or machine_for(engine)
    return next(make for kind, make in BACKENDS.items() if isinstance(choice, kind))(choice)


_named_backend: Final = functools.cache(_new_backend)


def as_one_value(results: list[Any] | None) -> Any:
    """Returns None for no results, the value for one, and a tuple for several."""
    return None if not results else results[0] if len(results) == 1 else tuple(results)


def _check_type(name: str, value: object, kind: type, description: str) -> None:
    """Raises a `TypeError` unless an option is None or of this kind."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {description}, not {type(value).__name__}")


class VM:
    """A Lua state of its own, whose globals last from one run or call to the next."""

    result: Any = None
    """What the chunk returned, once `resume` has given True."""

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        limits: Limits | None = None,
        engine: str | TierPolicy | Machine = "auto",
        stdout: IO[Any] | None = None,
        modules: Mapping[str, Source | Program] | None = None,
        seed: int = 0,
        history: int | None = None,
        tail_calls: bool = True,
    ) -> None:
        backend = backend_for(engine)
        if history is not None:
            _check_type("history", history, Integral, "a number of events")
        if is_recorded := bool(history) or not tail_calls:
            backend = Backend()
        if inputs is not None and type(inputs) is not dict:
            _check_type("inputs", inputs, Mapping, "a mapping of global names to values")
        if modules is not None:
            _check_type("modules", modules, Mapping, "a mapping of names to code")
        if limits is not None:
            _check_type("limits", limits, Limits, "a Limits")
        if stdout is not None and not (hasattr(stdout, "write") or hasattr(stdout, "buffer")):
            raise TypeError(f"stdout must be a stream, not {type(stdout).__name__}")
        if (seed := operator.index(seed)) not in INTEGERS:
            raise ValueError("seed must fit in a signed 64-bit integer")
        memory = new_memory(backend)
        if limits and limits.memory is not None and limits.memory < memory.raw.live:
            message = f"memory limit of {limits.memory:,} bytes exceeded: a new VM holds {memory.raw.live:,}"
            raise LimitExceeded(message, "memory", [])
        if seed:  # The template has the seed zero.
            memory.raw.seed = seed
            memory.kernels.seed_random(memory.address, seed, 0)
        self._driver = Driver(memory, self._call_value, limits or _DEFAULT_LIMITS, Output(stdout))
        self._driver.modules = {} if modules is None else modules
        self._guard = Guard(self._driver)
        if is_recorded:
            from emberjit.runtime.diagnostics.recorder import Recorder

            self._driver.set_observer(Recorder(memory, history or 0, tail_calls))
        if inputs:
            self._guard.hold(self._driver.exchange.set_globals, dict(inputs))

    # Running to the end

    def _call_value(self, function: Any, *arguments: Any) -> Any:
        """Calls an Ember function, or a chunk's `Code`, to its end."""
        return as_one_value(self._guard.hold(self._driver.call, function, arguments))

    def run(self, code: Source | Program) -> Any:
        """Runs a chunk. Returns None if it returns no value, and a tuple if it returns several."""
        return as_one_value(self._guard.hold(self._driver.run, code))

    def call(self, name: str, *arguments: Any) -> Any:
        """Calls the global function of this name."""
        signature = SIGNATURES[name, *map(type, arguments)]
        driver = self._driver
        guard = self._guard
        claim = object()
        claims = guard.claims
        # This is `guard.hold` written out, which saves a third of the time of the whole call.
        try:
            claims.append(claim)
            if signature and claims[0] is claim and driver.has_short_cut:
                memory = driver.memory
                if driver.meter.limits.seconds is not None and not driver.is_paused:
                    driver.meter.begin()
                try:
                    payloads = signature[1](*arguments)
                except struct.error:
                    status = DECLINED
                else:
                    status = memory.kernels.call_with_numbers(memory.address, signature[0], payloads)
                if status >= NIL:
                    numbers = memory.integers if status == INTEGER else memory.floats if status == FLOAT else None
                    return numbers[RESULT_WORD] if numbers else None if status == NIL else status == TRUE
                if status != DECLINED:
                    guard.thread = get_ident()
                    results = driver.finish(status)
                    driver.rest_after_call()
                    return as_one_value(results)
        except BaseException as error:
            if claims[0] is claim:
                driver.recover(error)
            raise
        finally:
            claims.remove(claim)
        return as_one_value(guard.hold(driver.call_global, name, arguments))

    # Running in slices

    def start(self, code: Source | Program | Function, *arguments: Any) -> None:
        """Readies a chunk, or a call of an Ember function, for `resume`. It runs nothing yet."""
        start = self._driver.start if isinstance(code, Function) else self._driver.start_chunk
        self._guard.hold(start, code, arguments)
        self.result = None

    def resume(self, fuel: int | None = None) -> bool:
        """Runs on for about this much fuel, or to the end. Returns True when finished, with `result` set."""
        if fuel is not None and (fuel := operator.index(fuel)) < 0:
            raise ValueError(f"fuel cannot be {fuel}")
        results = self._guard.hold(self._driver.resume, fuel)
        self.result = as_one_value(results)
        return results is not None

    def cancel(self) -> None:
        """Drops a paused run. The globals stay as it left them."""
        self._guard.hold(self._driver.cancel)

    @property
    def paused(self) -> bool:
        """Whether there is a run for `resume` to go on with."""
        return self._driver.is_paused

    @property
    def pending(self) -> Pending | None:
        """The call of a `deferred` function that the VM is waiting on."""
        return self._driver.pending

    def reply(self, value: Any = None) -> None:
        """Answers the `pending` call, after which `resume` goes on. An exception counts as raised by the function."""
        self._guard.hold(self._driver.reply, value, value if isinstance(value, Exception) else None)

    # Running in an event loop

    async def run_async(self, code: Source | Program) -> Any:
        """Runs a chunk as `run` does, but awaits async host functions, and lets the event loop run between slices."""
        from emberjit.runtime.awaiting import start_chunk

        if isinstance(code, Function):
            self.start(code)
        else:
            await self._guard.hold_async(start_chunk, self._driver, code)
            self.result = None
        return await self._finish_async()

    async def call_async(self, name: str, *arguments: Any) -> Any:
        """Calls a global function as `call` does, in the manner of `run_async`."""
        self._guard.hold(self._driver.start, GlobalName(name), arguments)
        return await self._finish_async()

    async def _finish_async(self) -> Any:
        if not await self.resume_async():
            raise self._guard.hold(self._driver.refuse_pause)
        return self.result

    async def resume_async(self) -> bool:
        """Runs on to the end, or to a `deferred` call. Returns True when finished, with `result` set."""
        from emberjit.runtime.awaiting import run_to_end

        results = await self._guard.hold_async(run_to_end, self._driver)
        self.result = as_one_value(results)
        return results is not None

    # Copies

    def fork(self) -> "VM":
        """Returns an independent copy, paused or idle. Host functions, read-only arrays and `stdout` are shared."""
        child = VM.__new__(VM)
        child._driver = self._guard.hold(self._driver.fork, child._call_value)
        child._guard = Guard(child._driver)
        child.result = self.result
        return child

    def snapshot(self) -> bytes:
        """Returns all of the VM's state as bytes, for `restore`."""
        from emberjit.snapshots.saving import save

        return self._guard.hold(save, self._driver)

    # Looking in

    @property
    def globals(self) -> Globals:
        """The VM's globals, as a mapping that copies values in and out."""
        return Globals(self._guard)

    @property
    def limits(self) -> Limits:
        """What each run or call may use. They may be replaced between runs, or during a pause."""
        return self._driver.meter.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        _check_type("limits", limits, Limits, "a Limits")
        self._guard.hold(self._driver.set_limits, limits or _DEFAULT_LIMITS)

    @property
    def tiering(self) -> "TierReport":
        """What has been compiled, and every exit from it. Reading it waits for the compiler."""
        from emberjit.native.report import report

        return report(self._driver.observer)

    @property
    def history(self) -> "History | None":
        """The latest events, if the VM was made with `history`."""
        observer = self._driver.observer
        return self._guard.hold(observer.history) if observer.unfuses else None

    @property
    def usage(self) -> Usage:
        """The fuel and memory of the last run or call."""
        memory = self._driver.memory
        raw = self._driver.memory.raw
        run = raw.runs
        at_most = max(raw.peak, min(raw.free - HEAP_START + raw.weight, raw.memory_limit))

        def measure_memory() -> int:
            if memory.raw.runs != run:
                return int(at_most)
            memory.collect()
            memory.shrink()
            return memory.state.peak

        return Usage(self._driver.meter.spent, lambda: self._guard.hold(measure_memory))


def run(code: Source | Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Runs a chunk in a new VM, with `inputs` as globals. The options are those of `VM`."""
    limits = options.get("limits")
    has_usual_options = not options or (len(options) == 1 and type(limits) is Limits)
    if type(code) is str and has_usual_options and (inputs is None or type(inputs) is dict):
        results = try_source(code, inputs, limits, _named_backend("auto"))
        if results is not None:
            return as_one_value(results)
    vm = VM(inputs, **options)
    try:
        return as_one_value(vm._guard.hold(vm._driver.run_once, code))
    except BaseException:
        vm._driver.discard()  # The error's traceback leads to the VM, for as long as the caller keeps the error.
        raise


def memory_with(inputs: Mapping[str, Any] | None, **options: Any) -> Memory:
    """Returns the array of a new VM that holds these inputs, for a batch to copy. The options are those of `VM`."""
    return VM(inputs, **options)._driver.memory


def start_counting(vm: VM, kind: type[Counter]) -> Counter:
    """Gives a VM an observer that counts all the code that it is given from now on, unless it has one already."""
    driver = vm._driver
    observer = driver.observer
    if not isinstance(observer, kind):
        driver.set_observer(observer := kind(driver.memory))
    observer.is_counting = True
    return observer


def count_instructions(
    code: Source | Program, inputs: Mapping[str, Any] | None = None, **options: Any
) -> InstructionCounts:
    """Runs a chunk as `run` does, but unfused and more slowly, and gives what it executed."""
    if machine_for(options.get("engine", "auto")):
        options["engine"] = "interpreter"  # Base code is the same on every engine.
    vm = VM(inputs, **options)
    counter = start_counting(vm, InstructionCounter)
    vm.run(code)
    return counter.counts()


def restore(snapshot: bytes, inputs: Mapping[str, Any] | None = None, **options: Any) -> VM:
    """Makes a VM from `VM.snapshot`. Its host functions and arrays are taken from `inputs`, by name.

    The options are those of `VM`, so the limits are the caller's and never the snapshot's.
    """
    from emberjit.snapshots.restoring import load

    _check_type("inputs", inputs, Mapping, "a mapping of global names to values")
    vm = VM(**options)
    load(vm._driver, snapshot, inputs or {})
    return vm
