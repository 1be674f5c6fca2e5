"""The public face of a VM."""

import functools
import operator
import weakref
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import IO, TYPE_CHECKING, Any, Final, TypeVar, cast

import emberjit.stdlib  # noqa: F401 - importing it defines the services
from emberc import Program
from emberc.limits import INTEGERS
from emberjit.abi.layout import HEAP_START
from emberjit.errors import LimitExceeded, StateError
from emberjit.limits import Limits, Usage
from emberjit.native.sampling import TieredBackend
from emberjit.policy import Engine, Instrument, TierPolicy, machine_for, policy_for
from emberjit.runtime.backend import Backend
from emberjit.runtime.bridge import FRONTS
from emberjit.runtime.diagnostics.counting import InstructionCounter, InstructionCounts
from emberjit.runtime.driver import Driver, as_one_value
from emberjit.runtime.host_calls import Pending
from emberjit.runtime.loading.sources import Source
from emberjit.runtime.memory import Memory
from emberjit.runtime.output import Output
from emberjit.runtime.spares import Spare, is_short
from emberjit.runtime.template import new_memory
from emberjit.runtime.values.kinds import GlobalName, Null
from emberjit.runtime.values.live import Function, Globals, Handle, Table
from emberjit.runtime.values.rules import Converter, rules_for

if TYPE_CHECKING:
    from emberjit.runtime.diagnostics.frames import CallFrame
    from emberjit.runtime.diagnostics.history import History
    from emberjit.runtime.diagnostics.tiering import TierReport

Counter = TypeVar("Counter", bound=InstructionCounter)

_DEFAULT_LIMITS: Final = Limits()
_MOST_POOLS: Final = 8

_SPARES: Final[dict[Limits | None, list[Spare]]] = {}
"""The VMs that `run` has kept, by their limits."""

BACKENDS: Final[dict[type, Callable[[Any], Backend]]] = {type(None): lambda _: Backend(), TierPolicy: TieredBackend}
"""How to make the back end for each kind of engine. The package adds the lab's machines."""


def backend_for(engine: Engine) -> Backend:
    """Returns the back end that a value of the `engine` option stands for."""
    return _named_backend(engine) if isinstance(engine, str) else _new_backend(engine)


def _new_backend(engine: Engine) -> Backend:
    if isinstance(engine, Instrument):
        return cast(Backend, engine.backend)
    choice = policy_for(engine) or machine_for(engine)
    return next(make for kind, make in BACKENDS.items() if isinstance(choice, kind))(choice)


_named_backend: Final = functools.cache(_new_backend)


def _check_type(name: str, value: object, kind: type, description: str) -> None:
    """Raises a `TypeError` unless an option is None or of this kind."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {description}, not {type(value).__name__}")


def _check_stream(stdout: object) -> None:
    if stdout is not None and not (hasattr(stdout, "write") or hasattr(stdout, "buffer")):
        raise TypeError(f"stdout must be a stream, not {type(stdout).__name__}")


def _seed(memory: Memory, seed: int) -> None:
    """Restarts `math.random`."""
    if (seed := operator.index(seed)) not in INTEGERS:
        raise ValueError("seed must fit in a signed 64-bit integer")
    memory.raw.seed = seed
    memory.kernels.seed_random(memory.address, seed, 0)


class VM:
    """A Lua state of its own, whose globals last from one run or call to the next."""

    __slots__ = ("__dict__", "__weakref__", "_port")  # The bridge reads the port: see `emberjit.abi.bridge.Front`.

    result: Any = None
    """What the chunk returned, once `resume` has given True."""

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        limits: Limits | None = None,
        engine: Engine = "auto",
        stdout: IO[Any] | None = None,
        modules: Mapping[str, Source | Program] | None = None,
        seed: int = 0,
        history: int | None = None,
        tail_calls: bool = True,
        converters: Mapping[type, Converter] | None = None,
        tables: str = "copy",
        strings: type[str] | type[bytes] = str,
        none: Null | None = None,
    ) -> None:
        backend = backend_for(engine)
        if history is not None:
            _check_type("history", history, Integral, "a number of events")
        is_recorded = bool(history) or not tail_calls
        if is_recorded and not isinstance(engine, Instrument):
            backend = Backend()
        if inputs is not None and type(inputs) is not dict:
            _check_type("inputs", inputs, Mapping, "a mapping of global names to values")
        if modules is not None:
            _check_type("modules", modules, Mapping, "a mapping of names to code")
        if limits is not None:
            _check_type("limits", limits, Limits, "a Limits")
        _check_stream(stdout)
        memory = new_memory(backend)
        if converters is not None or tables != "copy" or strings is not str or none is not None:
            memory.follow(rules_for(converters, tables, strings, none))
        if limits and limits.memory is not None and limits.memory < memory.raw.live:
            message = f"memory limit of {limits.memory:,} bytes exceeded: a new VM holds {memory.raw.live:,}"
            raise LimitExceeded(message, "memory", [])
        if type(seed) is not int or seed:  # The template has the seed zero.
            _seed(memory, seed)
        self._attach(Driver(memory, limits or _DEFAULT_LIMITS, Output(stdout)))
        self._driver.modules = {} if modules is None else modules
        if is_recorded:
            from emberjit.runtime.diagnostics.recorder import Recorder

            self._driver.set_observer(Recorder(memory, history or 0, tail_calls))
        if inputs:
            self._port.set_globals(dict(inputs))

    def _attach(self, driver: Driver) -> None:
        self._driver = driver
        self._port = driver.port
        self._globals = driver.port.new_globals()
        driver.owner = weakref.ref(self)
        driver.port.owner = id(driver.owner)

    # Running to the end

    def run(self, code: Source | Program, *arguments: Any) -> Any:
        """Runs a chunk, with the arguments as its `...`. Returns None for no result, and a tuple for several."""
        return as_one_value(self._port.hold(self._driver.run, code, arguments))

    def call(self, function: str | Function, /, *arguments: Any) -> Any:
        """Calls a function, or the global one of this name. It returns its results as `run` does."""
        return self._port.call(self._function_for(function), *arguments)  # A kernel takes the place of this.

    def _function_for(self, function: object) -> str | Handle:
        """Checks what a call was given for a function."""
        if not hasattr(self, "_port"):
            raise StateError("the VM has not been initialised")
        if not isinstance(function, str | Handle):
            raise TypeError(f"the name of a function must be a str, not {type(function).__name__}")
        return function

    # From a host function, or from another thread

    def charge(self, fuel: int) -> None:
        """Makes the run pay for the work of the host function that calls this. It raises if the fuel is not there."""
        if (fuel := operator.index(fuel)) < 0:
            raise ValueError(f"fuel cannot be {fuel}")
        self._port.hold(self._driver.charge, fuel)

    def interrupt(self) -> None:
        """Ends the run that is under way or paused, with `Interrupted`. Any thread may call this."""
        self._driver.interrupt()

    # Running in slices

    def start(self, code: Source | Program | Function, *arguments: Any) -> None:
        """Readies a chunk, or a call of an Ember function, for `resume`. It runs nothing yet."""
        start = self._driver.start if isinstance(code, Function) else self._driver.start_chunk
        self._port.hold(start, code, arguments)
        self.result = None

    def resume(self, fuel: int | None = None) -> bool:
        """Runs on for about this much fuel, or to the end. Returns True when finished, with `result` set."""
        if fuel is not None and (fuel := operator.index(fuel)) < 0:
            raise ValueError(f"fuel cannot be {fuel}")
        results = self._port.hold(self._driver.resume, fuel)
        self.result = as_one_value(results)
        return results is not None

    def cancel(self) -> None:
        """Drops a paused run. The globals stay as it left them."""
        self._port.hold(self._driver.cancel)

    @property
    def paused(self) -> bool:
        """Whether there is a run for `resume` to go on with."""
        return self._driver.is_paused

    @property
    def pending(self) -> Pending | None:
        """The call of a `deferred` function that the VM is waiting on, or the first of its `calls`."""
        return self._driver.first_waiting

    @property
    def calls(self) -> list[Pending]:
        """The calls of `deferred` functions that wait, one for each task that has made one."""
        return self._driver.deferred_calls()

    def reply(self, value: Any = None) -> None:
        """Answers the `pending` call, after which `resume` goes on. An exception counts as raised by the function."""
        self._driver.accept_reply(self.pending, value)

    # Running in an event loop

    async def run_async(self, code: Source | Program, *arguments: Any) -> Any:
        """Runs a chunk as `run` does, but awaits async host functions, and lets the event loop run between slices."""
        from emberjit.runtime import awaiting

        if isinstance(code, Function):
            self.start(code, *arguments)
        else:
            await awaiting.hold(self._driver, awaiting.start_chunk, code, arguments)
            self.result = None
        self.result = await awaiting.finish(self._driver)
        return self.result

    async def call_async(self, function: str | Function, /, *arguments: Any) -> Any:
        """Calls a function as `call` does, in the manner of `run_async`."""
        from emberjit.runtime import awaiting

        callee = GlobalName(function) if isinstance(function, str) else self._function_for(function)
        self.result = await awaiting.call(self._driver, callee, arguments)
        return self.result

    async def resume_async(self) -> bool:
        """Runs on until only `deferred` calls are left, or to the end. Returns True then, with `result` set."""
        from emberjit.runtime import awaiting

        results = await awaiting.hold(self._driver, awaiting.run_to_end)
        self.result = as_one_value(results)
        return results is not None

    # Copies

    def fork(self, *, stdout: IO[Any] | None = None, seed: int | None = None, limits: Limits | None = None) -> "VM":
        """Returns an independent copy, paused or idle. It shares host objects, and each option that is not given."""
        _check_stream(stdout)
        _check_type("limits", limits, Limits, "a Limits")
        child = VM.__new__(VM)
        child._attach(driver := self._port.hold(self._driver.fork))
        child.result = self.result
        if stdout is not None:
            driver.output.stream = stdout
        if seed is not None:
            _seed(driver.memory, seed)
        if limits is not None:
            driver.set_limits(limits)
        return child

    def snapshot(self) -> bytes:
        """Returns all of the VM's state as bytes, for `restore`."""
        from emberjit.snapshots.saving import save

        return self._port.hold(save, self._driver)

    # Looking in

    if TYPE_CHECKING:

        @property
        def globals(self) -> Globals: ...

    else:
        globals = property(operator.attrgetter("_globals"), doc="The VM's globals, as a mapping whose tables are live.")

    def table(self, contents: Any = ()) -> Table:
        """Converts a mapping or a sequence once, and returns the live table. Passing that costs nothing."""
        return self._port.look(self._driver.exchange.new_table, contents)

    @property
    def limits(self) -> Limits:
        """What each run or call may use. They may be replaced between runs, or during a pause."""
        return self._driver.meter.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        _check_type("limits", limits, Limits, "a Limits")
        self._port.hold(self._driver.set_limits, limits or _DEFAULT_LIMITS)

    @property
    def tiering(self) -> "TierReport":
        """What has been compiled, and every exit from it. Reading it waits for the compiler."""
        from emberjit.native.report import report

        return report(self._driver.observer)

    @property
    def history(self) -> "History | None":
        """The latest events, if the VM was made with `history`."""
        observer = self._driver.observer
        return self._port.hold(observer.history) if observer.unfuses else None

    @property
    def frames(self) -> "list[CallFrame]":
        """The calls that a paused run has under way, innermost first. They look at a copy of the VM, so they last."""
        from emberjit.runtime.diagnostics.frames import all_frames
        from emberjit.runtime.diagnostics.inspection import Heap

        return all_frames(self._port.look(Heap(self._driver.memory).detach))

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

        return Usage(self._driver.meter.spent, lambda: self._port.hold(measure_memory))


FRONTS.append(VM)


def _new_spare(limits: Limits | None) -> Spare:
    if len(_SPARES) >= _MOST_POOLS:
        for pool in [*_SPARES.values()]:
            pool.clear()
        _SPARES.clear()
    return Spare(VM(limits=limits)._driver, _SPARES.setdefault(limits, []))


def run(code: Source | Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Runs a chunk in a new VM, with `inputs` as globals. The options are those of `VM`."""
    limits = options.get("limits") if options else None
    has_usual_options = not options or (len(options) == 1 and type(limits) is Limits)
    if has_usual_options and (inputs is None or type(inputs) is dict) and is_short(code):
        try:
            spare = _SPARES[limits].pop()
        except LookupError:
            spare = None
        return (spare or _new_spare(limits)).run(code, inputs)  # type: ignore[arg-type]
    vm = VM(inputs, **options)
    try:
        return as_one_value(vm._port.hold(vm._driver.run_once, code))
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


def restore(
    snapshot: bytes,
    inputs: Mapping[str, Any] | None = None,
    *,
    objects: Mapping[str, Any] | None = None,
    **options: Any,
) -> VM:
    """Makes a VM from `VM.snapshot`. Its host functions, arrays and exposed objects are taken from `inputs`, by name.

    `objects` has those that were exposed with a key. For a snapshot from others, give each as an `expose`, since a bare
    one gets the lists that the snapshot names.

    The options are those of `VM`, so the limits are the caller's and never the snapshot's.
    """
    from emberjit.snapshots.restoring import load

    _check_type("inputs", inputs, Mapping, "a mapping of global names to values")
    _check_type("objects", objects, Mapping, "a mapping of keys to objects")
    vm = VM(**options)
    load(vm._driver, snapshot, inputs or {}, objects)
    return vm
