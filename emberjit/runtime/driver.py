"""Drives the kernel through a call, and answers whatever it returns with."""

import contextlib
import contextvars
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, Final, NoReturn

from emberc import Program
from emberc.source import as_text
from emberc.watching import checkpoint, watched_by
from emberjit.abi import codes
from emberjit.abi.bridge import AWAITING, SERVE
from emberjit.abi.codes import FAILED, FINISHED, HOST_CALL, NIL, OUT_OF_FUEL, RETRY, UNWIND
from emberjit.errors import ConversionError, LimitExceeded, ScriptError, StateError
from emberjit.limits import MOST_NESTED_CALLS, UNLIMITED, LimitReached, Limits
from emberjit.runtime.backend import Observer
from emberjit.runtime.diagnostics.failures import Failures
from emberjit.runtime.entry_points import Entry
from emberjit.runtime.host_calls import Pending, conclude, reply_in_place, serving_steps, waiting_call
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.short_sources import code_at_once
from emberjit.runtime.loading.slabs import SlabLender
from emberjit.runtime.loading.sources import Chunk, Source, program_steps, while_compiling
from emberjit.runtime.memory import Memory
from emberjit.runtime.meter import VMMeter
from emberjit.runtime.output import Output
from emberjit.runtime.values.exchange import Exchange
from emberjit.runtime.values.kinds import Builtin, GlobalName
from emberjit.runtime.values.live import Handle
from emberjit.runtime.values.trails import argument_name
from emberjit.runtime.waiting import WaitingCalls, kill_parked
from emberkit.workspace.jobs import ANY_SIZE, OutOfRoom
from emberkit.workspace.steps import Steps, finish

if TYPE_CHECKING:
    from emberjit.runtime.flights import Flights

Results = tuple[Any, ...]

AWAITED_FOR: Final = contextvars.ContextVar[tuple[object, ...]]("awaited_for", default=())
"""The claims of the VMs that are waiting on the running task, which may therefore call back into them."""

_SHRINKS_AFTER_CALLS: Final = 8
"""A VM that needs more room again and again is a busy one, and keeps it."""


def as_one_value(results: Sequence[Any] | None) -> Any:
    """Returns None for no results, the value for one, and a tuple for several."""
    return None if not results else results[0] if len(results) == 1 else tuple(results)


class Driver:
    """The host's side of one VM: it starts calls, and serves each status that the bridge cannot.

    Its caller holds the VM, through `port.hold`.
    """

    may_await = False
    """Whether an event loop is running the VM, so that a host function may be async."""
    owner: object = None
    """A weak reference to the `VM`, which the port borrows."""
    async_claim: object = None
    wake: Callable[[], object] | None = None
    """Ends the wait for an async host function. Any thread may call it."""
    pending: Pending | None = None
    """The call that the whole VM waits on, since no task has made it."""
    calls: WaitingCalls | None = None
    """Those that tasks wait on. There is one from the first such call of a run."""
    flights: "Flights"
    """The async ones among them, if `may_await`."""
    unfinished: Steps[int] | None = None
    """The rest of a host call's work, while an event loop has its turn."""
    lender: SlabLender | None = None
    """There is one from the first `load` of a run until that ends or pauses."""
    stopped: BaseException | None = None
    """What ended a call beneath a host function. It stays in force whether or not that catches it."""
    _shrinks_left = _SHRINKS_AFTER_CALLS

    def __init__(self, memory: Memory, limits: Limits, output: Output, observer: Observer | None = None) -> None:
        """Sets up the host's side of a VM, with the back end's observer unless it is given another."""
        self.memory = memory
        self.port = memory.port
        self.port.driver = id(self)
        self.output = output
        self.meter = VMMeter(memory, limits)
        self.exchange = Exchange(memory, self.meter.check)
        self.failures = Failures(self.exchange, self.meter.pay)
        self.push = self.exchange.push
        self.modules: Mapping[str, Source | Program] = {}
        self._loop = memory.backend.loop(memory.kernels)
        self.set_observer(observer or memory.backend.observer(memory, self.meter))

    def set_observer(self, observer: Observer) -> None:
        """Replaces the observer, before any of the code that it should see is loaded."""
        self.observer = observer
        self.failures.recall = observer.history
        self.port.loop = 0 if observer.unfuses else self._loop.address

    @property
    def is_paused(self) -> bool:
        return self.port.is_paused

    @property
    def runs_plain_images(self) -> bool:
        """Whether this VM runs the fuser's usual image untouched."""
        return self.memory.backend.runs_plain_images and not self.observer.unfuses

    def code_of(self, program: Program) -> Code:
        """Returns a program in the form that this VM runs, whatever memory that takes."""
        return finish(self._code_steps(program, ANY_SIZE), checkpoint)

    def _code_steps(self, chunk: Chunk, most_bytes: int) -> Steps[Code]:
        program = chunk if isinstance(chunk, Program) else (yield from program_steps(chunk, most_bytes))
        if self.observer.unfuses:
            code = yield from Code.unfused_steps(program, most_bytes)
            self.memory.backend.adopt_unfused(code)
        else:
            code = yield from Code.steps(program, self.memory.backend, most_bytes)
        self.observer.adopt(code)
        return code

    def compile_steps(self, chunk: Chunk) -> Steps[Code]:
        """Makes a chunk runnable within the run's memory. Whoever drives this passes a limit to `stop_compiling`."""
        return self._code_steps(chunk, self.memory.raw.memory_limit)

    def compile(self, chunk: Chunk) -> Code:
        """Makes a chunk runnable, within the memory and the time of the run that has begun. It costs no fuel."""
        if isinstance(chunk, str) and self.runs_plain_images and (code := code_at_once(chunk, self.memory)):
            self.observer.adopt(code)
            return code
        try:
            with watched_by(self.meter.check_clock):
                return finish(self.compile_steps(chunk), checkpoint)
        except (OutOfRoom, LimitReached) as limit:
            raise self.stop_compiling(limit) from None

    def stop_compiling(self, limit: OutOfRoom | LimitReached) -> BaseException:
        """Ends the run for a limit that its compile has reached, and returns the error to raise."""
        limit.__traceback__ = None  # Its frames hold the work so far.
        return self._stop(while_compiling(self.limit_error("memory" if isinstance(limit, OutOfRoom) else limit.kind)))

    def fork(self) -> "Driver":
        """Returns an independent copy, paused or idle."""
        self.check_at_rest("fork")
        if self.memory.handles.writable_array():
            self.memory.collect()
            if array := self.memory.handles.writable_array():
                raise StateError(f"cannot fork a VM that can write to an array: {array.trail}")
        self.memory.shrink()  # Or every fork would copy the garbage.
        memory = self.memory.copy()
        child = Driver(memory, self.meter.limits, Output(self.output.stream), self.observer.for_fork(memory))
        child.modules = self.modules
        child.port.is_paused = self.is_paused
        child.meter.seconds_at_stop = self.meter.seconds_at_stop
        child.output.undecoded = self.output.undecoded
        child.output.always_flushes = self.output.always_flushes
        if self.calls:
            child.calls = WaitingCalls(child)
            child.calls.adopt(self.calls.saved())
            list(child.calls.read_arguments())
        child.pending = self.pending and waiting_call(child)
        return child

    def check_at_rest(self, verb: str, advice: str = "") -> None:
        """Raises a `StateError` if a host function is running. `verb` says what was tried."""
        if self.port.host_depth:
            raise StateError(f"cannot {verb} beneath a host function{advice}")

    def set_limits(self, limits: Limits) -> None:
        """Replaces the limits, which no host function may do."""
        self.check_at_rest("change the limits")
        self.meter.set_limits(limits)

    def call(self, function: Any, arguments: Sequence[Any]) -> Results:
        """Runs a function to its end, and returns its results."""
        self.enter(function, arguments)
        return self.finish()

    def finish(self, status: int | None = None, mode: int | None = None) -> Results:
        """Runs the innermost call to its end, for a caller that has no way to go on from a pause."""
        results = self.proceed(status, mode)
        if results is None:
            raise self.refuse_pause()
        return results

    def refuse_pause(self) -> StateError:
        """Drops a run that waits at a deferred function, and gives the error that says so."""
        assert self.first_waiting
        message = f"the host function '{self.first_waiting.name}' is deferred, so it needs a run that can pause"
        self.abandon()
        return StateError(f"{message}: use VM.start, and then resume and reply")

    def run_once(self, chunk: Chunk) -> Results:
        """Runs a chunk to its end in a new VM, which is about to be dropped and so need not be left tidy."""
        self.enter_chunk(chunk)
        return self.finish()

    def run(self, chunk: Chunk, arguments: Sequence[Any] = ()) -> Results:
        """Runs a chunk to its end, and then frees spare room, since the VM may now rest for a long time."""
        self.enter_chunk(chunk, arguments)
        try:
            return self.finish()
        finally:
            self._rest()

    def start(self, function: Any, arguments: Sequence[Any]) -> None:
        """Readies a call as a paused run."""
        self.begin_pausable()
        self.pause_before(function, arguments)

    def start_chunk(self, chunk: Chunk, arguments: Sequence[Any]) -> None:
        """Compiles a chunk, and readies it as a paused run that has the rest of the time."""
        self.begin_pausable()
        self.pause_before(self.compile(chunk), arguments)

    def begin_pausable(self) -> None:
        """Begins a run that will pause before its first instruction."""
        self.check_at_rest("start a run", ": call back with a plain call, and not with `start` or `await`")
        self.begin()

    def pause_before(self, function: Any, arguments: Sequence[Any]) -> None:
        """Readies the call of the run that has begun, and stops the clock until it is resumed."""
        self.push_call(function, arguments)
        self.meter.stop_clock()
        self.port.is_paused = True

    def resume(self, fuel: int | None) -> Results | None:
        """Runs a paused run on for about `fuel`, or to its end. Returns its results, or None at the next pause."""
        if not self.is_paused:
            raise StateError("the VM is not paused: start a chunk first")
        self.meter.start_clock()
        try:
            self.meter.pause_at = UNLIMITED if fuel is None else self.meter.spent + fuel
            return self.proceed()
        finally:
            self.meter.pause_at = UNLIMITED
            self._rest()

    def _rest(self) -> None:
        """Frees spare room, unless the run is about to go on."""
        if not self.memory.raw.host_calls or (self.is_blocked and not self.may_await):
            self.memory.shrink()

    def rest_after_call(self) -> None:
        """Frees dead host objects after a call, and spare room too until the VM has shown itself to be a busy one."""
        self.memory.sweep_handles()
        if self._shrinks_left and not self.memory.raw.host_calls and self.memory.shrink():
            self._shrinks_left -= 1

    @property
    def is_blocked(self) -> bool:
        """Whether the script can do nothing until a call is answered."""
        return bool(self.pending or (self.calls and self.calls.is_stalled and not self.calls.has_reply))

    @property
    def first_waiting(self) -> Pending | None:
        return self.pending or (next(iter(self.calls.deferred.values()), None) if self.calls else None)

    def deferred_calls(self) -> list[Pending]:
        """Returns the deferred calls that wait: the VM's own, and then its tasks' in the order they were made."""
        own = [self.pending] if self.pending and self.pending.awaitable is None else []
        return [*own, *self.calls.deferred.values()] if self.calls else own

    def wait_for(self, call: Pending) -> None:
        """Parks the running task at a deferred or async call. Outside a task, the whole VM waits."""
        if self.memory.kernels.find_running_task(self.memory.address):
            self.calls = self.calls or WaitingCalls(self)
            self.calls.park(call)
        else:
            self.pending = call

    def accept_reply(self, call: Pending | None, value: Any) -> None:
        """Holds the VM, and replies for the user. While it awaits, any task of its event loop may."""
        token = AWAITED_FOR.set((*AWAITED_FOR.get(), self.async_claim))
        try:
            self.port.hold(self.reply, call, value, value if isinstance(value, Exception) else None)
        finally:
            AWAITED_FOR.reset(token)
            if self.may_await:
                self.flights.stir()

    def reply(self, call: Pending | None, result: Any, failure: Exception | None) -> None:
        """Answers a call. A deferred one still waits if the result cannot cross, for another try."""
        if call is None or (call is self.pending and self.port.host_depth):
            raise StateError("the VM is not waiting for a reply")
        try:
            if call is self.pending:
                reply_in_place(self, call, result, failure)
                self.pending = None
            elif self.calls and call.number and not self.stopped:
                self.calls.answer(call, result, failure)
            else:
                raise call.refusal()
        except LimitReached as limit:
            raise self._stop(self.limit_error(limit.kind)) from None

    def cancel(self) -> None:
        """Drops the run, if one is paused."""
        if self.is_paused:
            self.abandon()

    def enter(self, function: Any, arguments: Sequence[Any]) -> None:
        """Readies a call, and runs nothing yet."""
        self.begin()
        self.push_call(function, arguments)

    def enter_chunk(self, chunk: Chunk, arguments: Sequence[Any] = ()) -> None:
        """Compiles a chunk as the first part of its run, and readies its call."""
        self.begin()
        self.push_call(self.compile(chunk), arguments)

    def begin(self) -> None:
        """Starts a run's counts and its clock. Beneath a host function, those of the outer run go on."""
        memory = self.memory
        if self.is_paused:
            raise StateError("the VM is paused: resume it to the end, or cancel it")
        if self.stopped:
            raise self.stopped
        if self.port.host_depth > MOST_NESTED_CALLS:
            message = f"stack overflow (host functions call back more than {MOST_NESTED_CALLS} deep)"
            raise self._stop(LimitExceeded(message, "depth", self.failures.traceback()))
        if not self.port.host_depth:
            memory.kernels.begin_run(memory.address)
            self.meter.begin()

    def push_call(self, function: Any, arguments: Sequence[Any]) -> None:
        """Readies a call in the run that has begun."""
        memory = self.memory
        try:
            self.push((None, function, *arguments), lambda index: argument_name(index - 2))
        except LimitReached as limit:
            raise self._stop(self.limit_error(limit.kind)) from None
        if isinstance(function, GlobalName) and (memory.state.top - len(arguments) - 1).tag == NIL:
            memory.state.top -= len(arguments) + 2
            raise self.failures.no_such_function(function.name)
        memory.kernels.begin_call(memory.address, len(arguments))

    def proceed(self, status: int | None = None, mode: int | None = None) -> Results | None:
        """Runs the innermost call, or goes on from a status. Returns its results, or None at a pause.

        `mode` says how to give the results, if not as the VM usually does.
        """
        port = self.port
        try:
            port.is_paused = False
            outcome = self._run(status, port.mode if mode is None else mode)
            if outcome is None:
                self._end_loan()
                self.meter.stop_clock()
                port.is_paused = True
                return None
            self.meter.check()
            self.memory.kernels.end_call(self.memory.address)
        except LimitReached as limit:
            limit.__traceback__ = limit.__context__ = None  # Their frames hold views of the array.
            raise self._stop(self.limit_error(limit.kind)) from None
        except BaseException as reason:
            self._stop(reason)
            raise
        if port.host_depth:
            self.meter.end_slice()  # A pause may have become due meanwhile.
        else:
            self._become_idle()
        if not isinstance(outcome, Exception):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # Its traceback holds this frame, and the cycle would keep the whole VM.

    def _run(self, status: int | None, mode: int) -> Results | ConversionError | ScriptError | None:
        """Serves statuses until the call ends. Returns its results or the exception to raise, or None at a pause."""
        memory = self.memory
        meter = self.meter
        may_pause = not self.port.host_depth
        yields = may_pause and self.may_await
        if status is None:
            if self.pending and may_pause:
                meter.check_clock()  # An interrupt need not wait for the reply.
                return None
            if self.calls and may_pause:
                self.calls.is_stalled = False
            status = SERVE if self.unfinished else FINISHED if self.port.is_reading() else OUT_OF_FUEL
        while True:
            if memory.raw.output_length:
                self.output.drain(memory, meter.check)
            if status == FINISHED:
                return self._take_results(mode, yields)
            if status == FAILED:
                return self.failures.script_error(not may_pause, self._tostring)
            if status == SERVE:
                status = self._serve_host_call(yields)
            elif status < SERVE:
                conclude(self, status)
                status = RETRY
            elif status != HOST_CALL and not self.serve_routine(status):
                self._serve_failure(status)
            if may_pause and (self.pending or self.unfinished or (self.calls and self.calls.is_stalled)):
                return None
            if status == OUT_OF_FUEL and not meter.refuel(may_pause):
                return None
            meter.check_clock()
            status = self.port.run_on(self.dispatch_loop().address, status)

    def _serve_host_call(self, yields: bool) -> int:
        """Answers `SERVE`. If the driver `yields` to an event loop, long work stops at each of its pauses."""
        steps = self.unfinished = self.unfinished or serving_steps(self)
        try:
            while True:
                next(steps)
                self.meter.check_clock()
                if yields:
                    return SERVE
        except StopIteration as end:
            self.unfinished = None
            following: int = end.value
            return following

    def _take_results(self, mode: int, yields: bool) -> Results | ConversionError | ScriptError | None:
        """Converts the ended call's results, or gives the error to raise. If it `yields`, it may give None for now."""
        port = self.port
        try:
            results = port.read_more() if port.is_reading() else port.read_results(mode)
            while results is None:
                self.meter.check()
                if yields:
                    break
                results = port.read_more()
        except ConversionError as error:
            return error.with_traceback(None)  # Its frames hold the copy so far.
        return results

    def dispatch_loop(self) -> Entry:
        """Returns the kernel that runs the next slice."""
        return self.memory.kernels.interpret_and_count if self.observer.is_instrumenting else self._loop

    def serve_routine(self, status: int) -> bool:
        """Serves a status that the script never notices, or returns False. A batch's row loop goes on after these."""
        if status == OUT_OF_FUEL:
            if self.memory.fuel_spent >= self.memory.raw.sample_at:
                self.observer.sample()
        elif status == codes.GROW:
            self.memory.grow()
        elif status == codes.WANTS_NATIVE:
            self.observer.enter_function()
        else:
            return False
        return True

    def _serve_failure(self, status: int) -> None:
        """Serves a status that stands for an error or a limit."""
        if status == codes.UNCAUGHT:
            self.failures.note_uncaught(is_nested=self.port.host_depth > 0)
            self.memory.raw.action = UNWIND
        elif status == codes.OUT_OF_MEMORY:
            raise LimitReached("memory")
        elif status == codes.OUT_OF_OUTPUT:
            raise LimitReached("output")

    def _tostring(self, error: Handle) -> str | None:
        """Runs `tostring` on the failed run's budget, as a host function could. Returns None if that fails too."""
        tostring = Builtin(self.memory.kernels.builtin_names.index("tostring"))
        try:
            self.port.host_depth += 1
            with contextlib.suppress(ConversionError):
                succeeded, text = self.call(Builtin(codes.BUILTIN_PCALL), (tostring, error))
                return None if not succeeded else text if isinstance(text, str) else as_text(text)
            return None
        finally:
            self.port.host_depth -= 1

    def limit_error(self, kind: str) -> ScriptError:
        """Returns the error for a limit, with the script's present frames."""
        return self.failures.limit_error(kind, self.meter.limits, self.failures.traceback())

    def _stop(self, reason: BaseException) -> BaseException:
        """Ends the run for a reason that no script may catch, and returns that reason to be raised."""
        self.stopped = reason
        self.port.is_stopped = True
        self._drop_unfinished()
        if not self.port.host_depth:
            self.abandon()
        return reason

    def interrupt(self) -> None:
        """Has the run end at its next look at the clock. Any thread may call this, without holding the VM."""
        self.port.is_interrupted = True
        if wake := self.wake:
            wake()

    def charge(self, fuel: int) -> None:
        """Makes the run pay for a host function's work."""
        if not self.port.host_depth:
            raise StateError("only a host function can charge the run that has called it")
        if self.stopped:
            raise self.stopped
        self.meter.pay(min(fuel, UNLIMITED + 1 - self.meter.spent))

    def discard(self) -> None:
        """Frees the heap of a VM that will not run again, unless Python holds a value of it."""
        if not self.port.handle_count:
            self.memory.release()

    # What the bridge asks of the driver

    def take_over(self, status: int, mode: int) -> Any:
        """Finishes a call that the bridge has begun, and returns its results as one value."""
        results = self.finish(status, mode)
        if not self.port.host_depth:
            self.rest_after_call()
        return as_one_value(results)

    def admit(self) -> None:
        """Refuses a second caller, unless that is the async host function that the VM is waiting on."""
        port = self.port
        if port.holder != get_ident() or port.access != AWAITING or self.async_claim not in AWAITED_FOR.get():
            raise self.refusal()
        if self.calls:
            self.calls.read_ahead()

    def refusal(self) -> StateError:
        is_own_thread = self.port.holder == get_ident()
        return StateError("the VM is running" if is_own_thread else "the VM is in use by another thread")

    def refuse_code(self) -> NoReturn:
        raise StateError("the VM is converting a value: its tables can be read and written, but no code can be run")

    def refuse_name(self, name: str) -> NoReturn:
        raise self.failures.no_such_function(name)

    def refuse_method(self, name: object) -> NoReturn:
        message = f"attempt to call a nil value (method '{name}')"
        raise ScriptError(message, message)

    def recover(self, error: BaseException) -> None:
        """Puts the VM right after an exception, which may have come between any two steps of the host's work.

        For a limit, it raises the error that users see.
        """
        port = self.port
        self.memory.recover()
        if isinstance(error, LimitReached):
            failure = self.limit_error(error.kind)
            raise (failure if port.is_paused else self._stop(failure)) from None
        if not port.host_depth and not port.is_paused:
            self.abandon()
        elif port.host_depth and not isinstance(error, Exception):
            self._stop(error)

    def recover_from_look(self, error: BaseException) -> None:
        """Does what `recover` does after work that ran no script code, and that leaves a run as it was."""
        self.memory.recover()
        if isinstance(error, LimitReached):
            raise self.limit_error(error.kind) from None

    def abandon(self) -> None:
        """Drops every call that is under way. No script code runs, not even `__close`."""
        self.port.is_paused = False
        parked = self.calls.parked_leaves() if self.calls else ()
        self.memory.drop_calls()
        kill_parked(self.memory, parked)
        self._become_idle()

    def _drop_unfinished(self) -> None:
        if steps := self.unfinished:
            self.unfinished = None
            steps.close()
        self.port.stop_reading()

    def _end_loan(self) -> None:
        """Takes back what `load` was lent, so that a VM at rest holds no workspace, and no fork fills its slab."""
        if self.lender:
            self.lender.withdraw()
            self.lender = None

    def _become_idle(self) -> None:
        """Forgets what belonged to the run that has ended."""
        self.stopped = None
        self.pending = self.calls = None
        self.port.is_paused = self.port.is_stopped = False
        self._drop_unfinished()
        self._end_loan()
        self.failures.forget()
        self.observer.end_run()
        self.memory.sweep_handles()
        self.output.finish()
