"""Serves a call from Python in what its kernels cannot: grants fuel, prepares code, answers requests, words errors."""

import ctypes
import math
import time
import weakref
from typing import TYPE_CHECKING, Any, Final

from emberjit.abi import prices
from emberjit.abi.wasm import layout
from emberjit.abi.wasm.bridge import KINDS, LONG_RUN, WasmAllowance, WasmBridge
from emberjit.abi.wasm.forms import read_request
from emberjit.errors import LimitExceeded, ScriptError
from emberjit.limits import UNLIMITED, LimitReached, Limits, Meter
from emberjit.wasm.conversion import from_word
from emberjit.wasm.exceptions import Thrown, WasmException
from emberjit.wasm.fibers import LARGEST_STACK, SMALLEST_STACK, HostFiber
from emberjit.wasm.function_instances import FunctionInstance, function_at
from emberjit.wasm.handles import Handle, HeldTargets, Target, target_at
from emberjit.wasm.requests import Trap
from emberjit.wasm.tiers.code import wasm_kernels
from emberkit.forks import Once
from emberkit.pytypes import kernels_of, new_type
from emberkit.structs import codec_of
from emberkit.workspace.jobs import OutOfRoom

if TYPE_CHECKING:
    from emberjit.wasm.store import Store

DEEPEST_REENTRY: Final = 50
"""How many calls from Python may nest, each made by an import of the one before."""

_CLOCK: Final = time.monotonic
_ALLOWANCE: Final = codec_of(WasmAllowance)
_AllowanceBytes: Final = ctypes.c_char * WasmAllowance.SIZE


class CallLimits:
    """Holds an instance's limits as the numbers that each call starts from, so that no call works them out."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        meter = Meter(limits)
        meter.start_clock()
        self.fuel = meter.fuel_limit
        self.output = limits.whole("output")
        first_slice = min(self.fuel, meter.slice_fuel)
        stack = min(max(limits.whole("memory"), SMALLEST_STACK), LARGEST_STACK)
        seconds = math.inf if limits.seconds is None else limits.seconds
        self.record = _AllowanceBytes()
        _ALLOWANCE.pack_into(self.record, 0, id(self), first_slice, limits.whole("depth"), stack, seconds)


class Run(Meter):
    """Serves and meters a call from Python that needs the host. One that an import makes shares its caller's limits.

    The kernels make it when they first need it, and call its public methods.
    """

    _held: HeldTargets | None = None
    _raised: WasmException | None = None
    """The last exception that an import has raised for the module to catch."""
    _inner_failure: "weakref.ref[ScriptError] | None" = None
    """The error of the last call that an import has made back, whose stack trace this run continues."""
    _is_from_import = False
    """Whether that error has come out of the import again."""

    def __init__(self, allowed: CallLimits, fiber: HostFiber, outer: "Run | None") -> None:
        self.limits = allowed.limits
        self.fuel_limit = allowed.fuel
        self.deadline = None if fiber.deadline.value == math.inf else fiber.deadline.value
        self.gauge = fiber.record
        self.granted = fiber.call.granted
        self.output_left = allowed.output
        self._fiber = fiber
        self._outer = outer
        self._nesting: int = 0
        self._inherited: dict[str, Limits] = {}
        """For each kind of limit on which a caller is tighter, that caller's limits, which word the error."""
        if outer is not None:
            self._inherit(outer)
        self._output_at_start = self.output_left

    def _inherit(self, outer: "Run") -> None:
        """Tightens each limit to what the calling run has left."""
        if (fuel_left := outer.fuel_limit - outer.spent) < self.fuel_limit:
            self.fuel_limit = fuel_left
            self._inherited["fuel"] = outer._limits_behind("fuel")
        if outer.deadline is not None and (self.deadline is None or outer.deadline < self.deadline):
            self.deadline = self._fiber.deadline.value = outer.deadline
            self._inherited["seconds"] = outer._limits_behind("seconds")
        if outer.output_left < self.output_left:
            self.output_left = outer.output_left
            self._inherited["output"] = outer._limits_behind("output")
        self._nesting = outer._nesting + 1
        self.gauge.depth = min(self.gauge.depth, outer.gauge.depth) if self._nesting < DEEPEST_REENTRY else 0
        self.grant()

    def _limits_behind(self, kind: str) -> Limits:
        return self._inherited.get(kind, self.limits)

    def grant(self, most: int = UNLIMITED) -> None:
        super().grant(most)
        self._fiber.call.granted = self.granted

    def pay(self, fuel: int) -> None:
        """Charges the run. No slice goes past the limit, so there is nothing to check of fuel until one runs out."""
        self.gauge.fuel = left = self.gauge.fuel - fuel
        if left < 0 or self.deadline is not None:
            self.check()

    def close(self, error: BaseException | None) -> None:
        """Ends the run. If `error` stands for a limit or a trap, it raises the one that users see."""
        try:
            if isinstance(error, LimitReached):
                raise self._unwound(self._limits_behind(error.kind).exceeded(error.kind)) from None
            if isinstance(error, Trap):
                raise self._unwound(error.error()) from None
            if self._is_from_import and isinstance(error, ScriptError):
                self._unwound(error)
        finally:
            self._held = self._raised = None  # An error's traceback may keep this run for long.
            if (spent := self.spent) > LONG_RUN:
                self._fiber.forget_deep_frames()
            if (outer := self._outer) is not None:
                outer.gauge.fuel -= spent
                outer.output_left -= self._output_at_start - self.output_left

    # Failing

    def _traced(self, error: ScriptError) -> ScriptError:
        """Adds the calls of the unwound fiber to an error, and lets the calling run add its own."""
        error.frames += self._fiber.stack_trace()
        error.file = next((frame.file for frame in error.frames if frame.file is not None), None)
        if self._outer is not None:
            self._outer._inner_failure = weakref.ref(error)
        return error

    def _unwound(self, error: ScriptError) -> ScriptError:
        """Ends the suspended fiber's call, and returns the error with its stack trace."""
        self._fiber.unwind()
        return self._traced(error)

    def _is_from_within(self, error: ScriptError) -> bool:
        return self._inner_failure is not None and self._inner_failure() is error

    def _failure(self) -> ScriptError:
        """Returns the error for a fiber that has unwound by itself."""
        record = self.gauge
        if record.tag == 0 and record.trap == layout.TOO_DEEP:
            return self._traced(LimitExceeded("call stack exhausted", "depth"))
        if record.tag == 0:
            return self._traced(Trap(record.trap).error())
        if (raised := self._raised) is not None and raised.thrown.handle == record.handle:
            return self._traced(raised) if self._is_from_within(raised) else raised
        return self._traced(WasmException.of(self._fiber.in_flight()))

    def _out_of_memory(self, store: "Store", cause: BaseException) -> ScriptError:
        cause.__traceback__ = None  # Its frames would keep whatever has filled the memory.
        return self._unwound(store.allowed.limits.exceeded("memory"))

    # Handles and exceptions

    def _hold(self, target: Target) -> int:
        """Keeps a target whose handle is about to go on the stack, and returns that."""
        if self._held is None:
            self._held = HeldTargets()
        self._held.hold(target)
        return target.handle

    def _throw(self, thrown: Thrown | None) -> None:
        """Puts an exception in flight, and holds it and those among its values."""
        if thrown is None:
            raise Trap(layout.NULL_EXCEPTION)
        for each in (thrown, *thrown.nested):
            self._hold(each)
        self._fiber.throw(thrown)

    # Serving

    def _prepare(self, function: FunctionInstance, is_entered: bool) -> None:
        """Has a function's own instance pay for its code. One that is called through its entry is given that code."""
        store = function.store
        try:
            store.functions.pay_for(function.index, self.check)
        except (OutOfRoom, MemoryError) as error:
            raise self._out_of_memory(store, error) from None
        if is_entered:
            store.code.log.fuel = self.spent
            store.functions.prepare(function.index, self.check)
        self.check()

    def take_results(self, given: Any) -> None:
        """Converts what an import has returned, which is more than plain numbers."""
        function = function_at(self.gauge.function)
        words = function.store_results(given, self._fiber.arguments())
        if [self._hold(word.target) for word in words if isinstance(word, Handle)]:
            self.settle()

    def take_exception(self, error: BaseException) -> None:
        """Looks at what an import has raised. A module can catch only its own kind, which this puts in flight."""
        if isinstance(error, WasmException):
            self._raised = error
            self._throw(error.thrown)
            self.settle()
        else:
            self._is_from_import = isinstance(error, ScriptError) and self._is_from_within(error)

    def settle(self) -> None:
        """Holds the run to its limits, after work that the host has done for it."""
        self.check()
        if self._held is not None and self._held.is_search_due:
            store = function_at(self.gauge.function).store
            try:
                self._held.search(self._fiber.words_in_use(), store.quota)
            except MemoryError as error:
                raise self._out_of_memory(store, error) from None
        if self.gauge.fuel < 0:
            self.grant(0)  # Machine code would take negative fuel for `UNWINDING`.

    def _answer(self, status: int, store: "Store") -> None:
        """Carries out a request, or makes or throws an `exnref`. May raise `MemoryError`."""
        record = self.gauge
        if status == layout.REQUESTING:
            words = self._fiber.arguments()
            result = store.storage.carry_out(*read_request(record.detail), words, self.pay)
            if result is not None:
                words[0] = self._hold(result) if isinstance(result, Target) else result
        elif status == layout.RETHROWING:
            self._throw(target_at(record.detail))
        else:
            thrown = self._fiber.in_flight()
            record.handle = self._hold(thrown)
            for each in thrown.nested:
                each.count_against(store.quota)

    def serve(self, status: int) -> None:
        """Does what the fiber stopped for, other than an import, or raises if that ends the call."""
        if status == layout.UNWOUND:
            raise self._failure()
        record = self.gauge
        function = function_at(record.function)
        store = function.store
        if status == layout.OUT_OF_FUEL:
            store.code.log.fuel = self.spent
            self.check()
            if record.detail != layout.IN_NATIVE_CODE:
                store.code.sample(function.index, record.detail, self)
            self.grant(store.code.slice_fuel)
        elif status in (layout.UNPREPARED, layout.UNPAID):
            self._prepare(function, is_entered=status == layout.UNPREPARED)
        else:
            self.pay(prices.WASM_HOST_CALL)
            try:
                self._answer(status, store)
            except MemoryError as error:
                raise self._out_of_memory(store, error) from None
            self.settle()


class Bridge:
    """Holds the state of the kernels that make calls: see `emberjit.abi.wasm.bridge.WasmBridge`."""

    __slots__ = ()

    if TYPE_CHECKING:

        def new_function(self, kind: type, callee: object, store: "Store", shape: bytes, /, *addresses: int) -> Any:
            """Makes a `Function`, given the addresses of its `WasmFunction` and its `WasmAccount`."""

        def current_run(self) -> Run: ...

    # What the kernels ask for

    new_fiber = HostFiber
    new_run = Run

    @staticmethod
    def reference_to(kind: int, word: int) -> Any:
        return from_word(KINDS[kind], word)


@Once
def wasm_bridge() -> Bridge:
    """Returns the bridge of this process."""
    symbols = wasm_kernels().symbols
    bridge = new_type(Bridge, WasmBridge, kernels_of("WasmBridge", symbols))()
    for kind in (int, bool, float, tuple):
        setattr(bridge, f"{kind.__name__}_type", id(kind))
    bridge.none = id(None)
    bridge.clock = id(_CLOCK)
    bridge.function_call = kernels_of("WasmCallable", symbols)["__call__"]
    return bridge  # type: ignore[no-any-return]


def current_run() -> Run:
    """Returns this thread's innermost run, so that a host function can pay for its work."""
    return wasm_bridge().current_run()
