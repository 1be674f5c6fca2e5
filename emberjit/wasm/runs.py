"""Serves a call from Python while it runs: grants fuel, prepares code, calls imports and answers requests."""

import collections
import threading
import weakref
from typing import TYPE_CHECKING, Final

from emberjit.abi import prices
from emberjit.abi.wasm import layout
from emberjit.abi.wasm.forms import read_request
from emberjit.errors import LimitExceeded, ScriptError
from emberjit.limits import LimitReached, Limits, Meter
from emberjit.wasm.exceptions import HeldExceptions, Thrown, WasmException, thrown_at
from emberjit.wasm.fibers import LARGEST_STACK, SMALLEST_STACK, HostFiber
from emberjit.wasm.function_instances import FunctionInstance, function_at
from emberjit.wasm.requests import Trap
from emberkit.workspace.jobs import OutOfRoom

if TYPE_CHECKING:
    from emberjit.wasm.store import Store

DEEPEST_REENTRY: Final = 50
"""How many calls from Python may nest, each made by an import of the one before."""
LONG_RUN: Final = 100_000
"""A call that spends this much fuel may have left a deep stack behind."""

_FIBERS_KEPT: Final = 8


class _Running(threading.local):
    """Holds each thread's innermost run."""

    run: "Run | None" = None


IDLE_FIBERS: Final = collections.deque[HostFiber](maxlen=_FIBERS_KEPT)
RUNNING: Final = _Running()


def current_run() -> "Run":
    """Returns this thread's innermost run, so that a host function can pay for its work."""
    assert RUNNING.run is not None
    return RUNNING.run


class CallLimits:
    """Holds an instance's limits as the integers that each call starts from, so that no call works them out."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        meter = Meter(limits)
        meter.start_clock()
        self.fuel = meter.fuel_limit
        self.first_slice = min(self.fuel, meter.slice_fuel)
        self.seconds = limits.seconds
        self.depth = limits.whole("depth")
        self.output = limits.whole("output")
        self.stack = min(max(limits.whole("memory"), SMALLEST_STACK), LARGEST_STACK)


class Run(Meter):
    """Serves and meters a call from Python that needs the host. One that an import makes shares its caller's limits."""

    _held: HeldExceptions | None = None
    _raised: WasmException | None = None
    """The last exception that an import has raised for the module to catch."""
    _inner_failure: "weakref.ref[ScriptError] | None" = None
    """The error of the last call that an import has made back, whose stack trace this run continues."""

    def __init__(self, store: "Store", fiber: HostFiber, outer: "Run | None") -> None:
        allowed = store.allowed
        # As `set_limits` does, but from what `CallLimits` has worked out, since this is on the way of each timed call.
        self.limits = allowed.limits
        self.fuel_limit = allowed.fuel
        self.seconds_at_stop = allowed.seconds
        self.start_clock()
        self.gauge = fiber.record
        self.granted = allowed.first_slice
        self.output_left = allowed.output
        self._store = store
        self._fiber = fiber
        self._outer = outer
        self._nesting: int = 0
        self._inherited: dict[str, Limits] = {}
        """For each kind of limit on which a caller is tighter, that caller's limits, which word the error."""
        if outer is not None:
            self._inherit(outer)

    def _inherit(self, outer: "Run") -> None:
        """Tightens each limit to what the calling run has left."""
        if (fuel_left := outer.fuel_limit - outer.spent) < self.fuel_limit:
            self.fuel_limit = fuel_left
            self._inherited["fuel"] = outer._limits_behind("fuel")
        if outer.deadline is not None and (self.deadline is None or outer.deadline < self.deadline):
            self.deadline = outer.deadline
            self._inherited["seconds"] = outer._limits_behind("seconds")
        if outer.output_left < self.output_left:
            self.output_left = outer.output_left
            self._inherited["output"] = outer._limits_behind("output")
        self._nesting = outer._nesting + 1
        self.gauge.depth = min(self.gauge.depth, outer.gauge.depth) if self._nesting < DEEPEST_REENTRY else 0
        self.grant()

    def _limits_behind(self, kind: str) -> Limits:
        return self._inherited.get(kind, self.limits)

    def finish(self, status: int | None = None) -> None:
        """Serves the fiber until the call returns. `status` is why it last stopped, if it has been started."""
        fiber = self._fiber
        output_at_start = self.output_left
        try:
            RUNNING.run = self
            status = fiber.start(fiber.address) if status is None else status
            while status != layout.FINISHED:
                if status == layout.UNWOUND:
                    raise self._failure()
                self._serve(status, function_at(self.gauge.function))
                status = fiber.resume(fiber.address)
        except LimitReached as limit:
            raise self._unwound(self._limits_behind(limit.kind).exceeded(limit.kind)) from None
        except Trap as trap:
            raise self._unwound(trap.error()) from None
        finally:
            RUNNING.run = outer = self._outer
            if self._held is not None:
                self.gauge.handle = 0
                self._raised = None
                if status != layout.FINISHED:
                    self._held = None  # An error's traceback may keep this run for long.
            self._store.fuel_used = spent = self.spent
            if spent > LONG_RUN:
                fiber.forget_deep_frames()
            if outer is not None:
                outer.gauge.fuel -= spent
                outer.output_left -= output_at_start - self.output_left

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

    def _out_of_memory(self, store: "Store") -> ScriptError:
        return self._unwound(store.allowed.limits.exceeded("memory"))

    # Exceptions

    def _hold(self, thrown: Thrown | None) -> int:
        """Keeps an exception that is about to go on the stack, and returns its handle."""
        if self._held is None:
            self._held = HeldExceptions()
        return self._held.hold(thrown)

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
        except (OutOfRoom, MemoryError):
            raise self._out_of_memory(store) from None
        if is_entered:
            store.functions.prepare(function.index, self.check)
        self.check()

    def _call_import(self, function: FunctionInstance) -> None:
        """Calls a Python function. Of the exceptions that it may raise, a module can catch only its own kind."""
        try:
            results = function.call_host(self._fiber.arguments())
        except WasmException as exception:
            self._raised = exception
            self._throw(exception.thrown)
        except ScriptError as error:
            if self._is_from_within(error):
                self._unwound(error)
            raise
        else:
            if "exnref" in function.type.results:
                for each in results:
                    self._hold(each.thrown if isinstance(each, WasmException) else None)

    def _answer(self, status: int, store: "Store") -> None:
        """Carries out a request, or makes or throws an `exnref`. May raise `MemoryError`."""
        record = self.gauge
        if status == layout.REQUESTING:
            words = self._fiber.arguments()
            result = store.storage.carry_out(*read_request(record.detail), words, self.pay)
            if result is not None:
                words[0] = self._hold(result) if isinstance(result, Thrown) else result
        elif status == layout.RETHROWING:
            self._throw(thrown_at(record.detail))
        else:
            thrown = self._fiber.in_flight()
            record.handle = self._hold(thrown)
            for each in thrown.nested:
                each.count_against(store.quota)

    def _serve(self, status: int, function: FunctionInstance) -> None:
        """Does what the fiber stopped for in `function`, or raises if that ends the call."""
        record = self.gauge
        store = function.store
        if status == layout.OUT_OF_FUEL:
            self.check()
            if record.detail != layout.IN_NATIVE_CODE:
                store.code.sample(function.index, record.detail, self)
            self.grant(store.code.slice_fuel)
        elif status in (layout.UNPREPARED, layout.UNPAID):
            self._prepare(function, is_entered=status == layout.UNPREPARED)
        elif status == layout.AT_COMPILED_LOOP:
            record.detail = store.code.loop_entries[record.detail]
        else:
            self._work_for(status, function, store)

    def _work_for(self, status: int, function: FunctionInstance, store: "Store") -> None:
        """Does work that the module pays for: an import, a request, or making or throwing an `exnref`."""
        self.pay(prices.WASM_HOST_CALL)
        if status == layout.CALLING_HOST:
            self._call_import(function)
            self.check()
        try:
            if status != layout.CALLING_HOST:
                self._answer(status, store)
            if self._held is not None and self._held.is_search_due:
                self._held.search(self._fiber.words_in_use(), store.quota)
        except MemoryError as error:
            error.__traceback__ = None  # Its frames would keep the exceptions that filled the memory.
            raise self._out_of_memory(store) from None
        if self.gauge.fuel < 0:
            self.grant(0)  # Machine code would take negative fuel for `UNWINDING`.
