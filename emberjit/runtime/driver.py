"""Drives the kernel through a call, and answers whatever it returns with."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from emberc import Program
from emberc.watching import checkpoint, watched_by
from emberjit.abi import codes
from emberjit.abi.codes import FAILED, FINISHED, HOST_CALL, NIL, OUT_OF_FUEL, UNWIND
from emberjit.errors import ConversionError, LimitExceeded, ScriptError, StateError
from emberjit.limits import UNLIMITED, LimitReached, Limits
from emberjit.runtime.backend import Observer
from emberjit.runtime.diagnostics.failures import Failures
from emberjit.runtime.host_calls import Pending, answer, answer_or_throw, call_host, waiting_call
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.short_sources import code_at_once
from emberjit.runtime.loading.slabs import SlabLender
from emberjit.runtime.loading.sources import Chunk, Source, program_steps, while_compiling
from emberjit.runtime.memory import Memory
from emberjit.runtime.meter import VMMeter
from emberjit.runtime.output import Output
from emberjit.runtime.values.anchors import Anchors
from emberjit.runtime.values.exchange import Exchange, Namer, argument_name, result_name
from emberjit.runtime.values.kinds import Anchored, Builtin, GlobalName
from emberjit.runtime.values.outward import scalar_at
from emberjit.runtime.values.plain import push_chunk
from emberjit.runtime.values.signatures import RESULT_OFFSET
from emberkit.workspace.jobs import ANY_SIZE, OutOfRoom
from emberkit.workspace.steps import Steps, finish

MOST_NESTED_CALLS: Final = 100
_SHRINKS_AFTER_CALLS: Final = 8
"""A VM that needs more room again and again is a busy one, and keeps it."""


class Driver:
    """The host's side of one VM: it starts calls, runs the kernel, and serves each status that the kernel returns."""

    is_paused = False
    may_await = False
    """Whether an event loop is running the VM, so that a host function may be async."""
    pending: Pending | None = None
    unfinished: Steps[None] | None = None
    """The rest of a service's work, while an event loop has its turn."""
    lender: SlabLender | None = None
    """There is one from the first `load` of a run until that ends or pauses."""
    host_depth = 0
    """How many host functions are running."""
    stopped: BaseException | None = None
    """What ended a call beneath a host function. It stays in force whether or not that catches it."""
    _shrinks_left = _SHRINKS_AFTER_CALLS

    def __init__(
        self, memory: Memory, call: Callable[..., Any], limits: Limits, output: Output, observer: Observer | None = None
    ) -> None:
        """Sets up the host's side of a VM, with the back end's observer unless it is given another.

        `call` is the method that runs an Ember function for Python.
        """
        self.memory = memory
        self.output = output
        self.meter = VMMeter(memory, limits)
        self.anchors = Anchors(memory, call)
        self.exchange = Exchange(memory, self.anchors, self.meter.pay)
        self.failures = Failures(self.exchange)
        self.push = self.exchange.push
        self.modules: Mapping[str, Source | Program] = {}
        self._loop = memory.backend.loop(memory.kernels)
        self.set_observer(observer or memory.backend.observer(memory, self.meter))

    def set_observer(self, observer: Observer) -> None:
        """Replaces the observer, before any of the code that it should see is loaded."""
        self.observer = observer
        self.failures.recall = observer.history
        self.has_short_cut = self._loop is self.memory.kernels.interpret and not observer.unfuses
        """Whether `call_with_numbers` and `call_pushed_chunk` may be used, which know only the fused interpreter."""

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
            if self.meter.deadline is None:
                return finish(self.compile_steps(chunk))
            with watched_by(self.meter.check_clock):
                return finish(self.compile_steps(chunk), checkpoint)
        except (OutOfRoom, LimitReached) as limit:
            raise self.stop_compiling(limit) from None

    def stop_compiling(self, limit: OutOfRoom | LimitReached) -> BaseException:
        """Ends the run for a limit that its compile has reached, and returns the error to raise."""
        limit.__traceback__ = None  # Its frames hold the work so far.
        return self._stop(while_compiling(self.limit_error("memory" if isinstance(limit, OutOfRoom) else limit.kind)))

    def fork(self, call: Callable[..., Any]) -> "Driver":
        """Returns an independent copy, paused or idle."""
        self.check_at_rest("fork")
        if self.memory.handles.writable_array():
            self.memory.collect()
            if array := self.memory.handles.writable_array():
                raise StateError(f"cannot fork a VM that can write to an array: {array.trail}")
        self.memory.shrink()  # Or every fork would copy the garbage.
        memory = self.memory.copy()
        child = Driver(memory, call, self.meter.limits, Output(self.output.stream), self.observer.for_fork(memory))
        child.modules = self.modules
        child.is_paused = self.is_paused
        child.meter.seconds_at_stop = self.meter.seconds_at_stop
        child.anchors.disown(self.anchors)
        child.output.undecoded = self.output.undecoded
        child.output.always_flushes = self.output.always_flushes
        child.pending = self.pending and waiting_call(child)
        return child

    def check_at_rest(self, verb: str) -> None:
        """Raises a `StateError` if a host function is running. `verb` says what was tried."""
        if self.host_depth:
            raise StateError(f"cannot {verb} beneath a host function")

    def set_limits(self, limits: Limits) -> None:
        """Replaces the limits, which no host function may do."""
        self.check_at_rest("change the limits")
        self.meter.set_limits(limits)

    def call(self, function: Any, arguments: Sequence[Any]) -> list[Any]:
        """Runs a function to its end, and returns its results."""
        self.enter(function, arguments)
        return self.finish()

    def finish(self, status: int | None = None) -> list[Any]:
        """Runs the innermost call to its end, for a caller that has no way to go on from a pause."""
        results = self.proceed(status)
        if results is None:
            raise self.refuse_pause()
        return results

    def refuse_pause(self) -> StateError:
        """Drops a run that waits at a deferred function, and gives the error that says so."""
        assert self.pending
        message = f"the host function '{self.pending.name}' is deferred, so it needs a run that can pause"
        self.abandon()
        return StateError(f"{message}: use VM.start, and then resume and reply")

    def run_once(self, chunk: Chunk) -> list[Any]:
        """Runs a chunk to its end in a new VM, which is about to be dropped and so need not be left tidy."""
        if type(chunk) is not str or not self.has_short_cut or self.meter.limits.seconds is not None:
            self.enter_chunk(chunk)
            return self.finish()
        memory = self.memory
        memory.kernels.begin_run(memory.address)
        code = self.compile(chunk)
        try:
            push_chunk(memory, code)
        except LimitReached as limit:
            raise self._stop(self.limit_error(limit.kind)) from None
        status = memory.kernels.call_pushed_chunk(memory.address)
        return [scalar_at(memory, RESULT_OFFSET)] if status >= NIL else self.finish(status)

    def run(self, chunk: Chunk) -> list[Any]:
        """Runs a chunk to its end, and then frees spare room, since the VM may now rest for a long time."""
        self.enter_chunk(chunk)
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
        self.check_at_rest("start a run")
        self.begin()

    def pause_before(self, function: Any, arguments: Sequence[Any]) -> None:
        """Readies the call of the run that has begun, and stops the clock until it is resumed."""
        self.push_call(function, arguments)
        self.meter.stop_clock()
        self.is_paused = True

    def resume(self, fuel: int | None) -> list[Any] | None:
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
        if not self.memory.raw.host_calls or (self.pending and not self.may_await):
            self.memory.shrink()

    def rest_after_call(self) -> None:
        """Frees spare room after a call by name, until the VM has shown itself to be a busy one."""
        if self._shrinks_left and not self.memory.raw.host_calls and self.memory.shrink():
            self._shrinks_left -= 1

    def call_global(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        """Runs the global function of this name to its end."""
        results = self.call(GlobalName(name), arguments)
        self.rest_after_call()
        return results

    def reply(self, result: Any, failure: Exception | None) -> None:
        """Answers the pending call. A deferred one still waits if the result cannot cross, for another try."""
        if self.pending is None or self.host_depth:
            raise StateError("the VM is not waiting for a reply")
        try:
            if failure is not None:
                self.failures.throw_exception(failure, self.pending.name)
            elif self.pending.awaitable is None:
                answer(self, self.pending.name, result)
            else:
                answer_or_throw(self, self.pending.name, result)
        except LimitReached as limit:
            raise self._stop(self.limit_error(limit.kind)) from None
        self.pending = None

    def cancel(self) -> None:
        """Drops the run, if one is paused."""
        if self.is_paused:
            self.abandon()

    def enter(self, function: Any, arguments: Sequence[Any], name_of: Namer = argument_name) -> None:
        """Readies a call, and runs nothing yet."""
        self.begin()
        self.push_call(function, arguments, name_of)

    def enter_chunk(self, chunk: Chunk) -> None:
        """Compiles a chunk as the first part of its run, and readies its call."""
        self.begin()
        self.push_call(self.compile(chunk), ())

    def begin(self) -> None:
        """Starts a run's counts and its clock. Beneath a host function, those of the outer run go on."""
        memory = self.memory
        if self.is_paused:
            raise StateError("the VM is paused: resume it to the end, or cancel it")
        if self.stopped:
            raise self.stopped
        if self.host_depth > MOST_NESTED_CALLS:
            message = f"stack overflow (host functions call back more than {MOST_NESTED_CALLS} deep)"
            raise self._stop(LimitExceeded(message, "depth", self.failures.traceback()))
        if not self.host_depth:
            memory.kernels.begin_run(memory.address)
            self.meter.begin()

    def push_call(self, function: Any, arguments: Sequence[Any], name_of: Namer = argument_name) -> None:
        """Readies a call in the run that has begun."""
        memory = self.memory
        self.anchors.tidy()
        try:
            self.push((None, function, *arguments), lambda index: name_of(index - 2))
        except LimitReached as limit:
            raise self._stop(self.limit_error(limit.kind)) from None
        if isinstance(function, GlobalName) and (memory.state.top - len(arguments) - 1).tag == NIL:
            memory.state.top -= len(arguments) + 2
            raise self.failures.no_such_function(function.name)
        memory.kernels.begin_call(memory.address, len(arguments))

    def proceed(self, status: int | None = None) -> list[Any] | None:
        """Runs the innermost call, or goes on from a status. Returns its results, or None at a pause."""
        try:
            self.is_paused = False
            status = self._run(status)
            if status == OUT_OF_FUEL:
                self._end_loan()
                self.meter.stop_clock()
                self.is_paused = True
                return None
            outcome = self._take_outcome(status)
            self.meter.check()
            self.memory.kernels.end_call(self.memory.address)
        except LimitReached as limit:
            limit.__traceback__ = limit.__context__ = None  # Their frames hold views of the array.
            raise self._stop(self.limit_error(limit.kind)) from None
        except BaseException as reason:
            self._stop(reason)
            raise
        if self.host_depth:
            self.meter.end_slice()  # A pause may have become due meanwhile.
        else:
            self._become_idle()
        if not isinstance(outcome, Exception):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # Its traceback holds this frame, and the cycle would keep the whole VM.

    def _run(self, status: int | None) -> int:
        """Runs the kernel and serves its statuses, until the call finishes, fails or pauses (`OUT_OF_FUEL`)."""
        memory = self.memory
        meter = self.meter
        may_pause = not self.host_depth
        if status is None:
            if self.pending and may_pause:
                return OUT_OF_FUEL
            status = HOST_CALL if self.unfinished else OUT_OF_FUEL
        while True:
            if memory.raw.output_length:
                self.output.drain(memory, meter.check)
            if status == HOST_CALL:
                call_host(self)
                if (self.pending or self.unfinished) and may_pause:
                    return OUT_OF_FUEL
            elif status == FINISHED or status == FAILED:
                return status
            else:
                if not self.serve_routine(status):
                    self._serve_failure(status)
                if status == OUT_OF_FUEL and not meter.refuel(may_pause):
                    return status
            if meter.deadline is not None:
                meter.check()
            status = self.dispatch_loop()(memory.address)

    def dispatch_loop(self) -> Callable[..., int]:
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
            self.failures.note_uncaught(is_nested=self.host_depth > 0)
            self.memory.raw.action = UNWIND
        elif status == codes.OUT_OF_MEMORY:
            raise LimitReached("memory")
        elif status == codes.OUT_OF_OUTPUT:
            raise LimitReached("output")

    def _take_outcome(self, status: int) -> list[Any] | ConversionError | ScriptError:
        """Returns the ended call's results, or the exception to raise once the call has been cleared away."""
        if status == FAILED:
            return self.failures.script_error(self.host_depth > 0, self._tostring)
        try:
            return self.exchange.read_from_callee(0, result_name)
        except ConversionError as error:
            return error.with_traceback(None)  # Its frames hold views of the array.

    def _tostring(self, error: Anchored) -> str | None:
        """Runs `tostring` on the failed run's budget, as a host function could. Returns None if that fails too."""
        tostring = Builtin(self.memory.kernels.builtin_names.index("tostring"))
        try:
            self.host_depth += 1
            with contextlib.suppress(ConversionError):
                succeeded, text = self.call(Builtin(codes.BUILTIN_PCALL), (tostring, error))
                return text if succeeded else None
            return None
        finally:
            self.host_depth -= 1

    def limit_error(self, kind: str) -> LimitExceeded:
        """Returns the error for a limit, with the script's present frames."""
        return self.failures.limit_error(kind, self.meter.limits, self.failures.traceback())

    def _stop(self, reason: BaseException) -> BaseException:
        """Ends the run for a reason that no script may catch, and returns that reason to be raised."""
        self.stopped = reason
        self._drop_unfinished()
        if not self.host_depth:
            self.abandon()
        return reason

    def discard(self) -> None:
        """Frees the heap of a VM that will not run again, unless Python holds a function of it."""
        self.anchors.tidy()
        if not self.anchors.is_lending:
            self.memory.release()

    def recover(self, error: BaseException) -> None:
        """Puts the VM right after an exception, which may have come between any two steps of the host's work."""
        self.memory.recover()
        if not self.host_depth and not self.is_paused:
            self.abandon()
        elif self.host_depth and not isinstance(error, Exception):
            self.stopped = error

    def abandon(self) -> None:
        """Drops every call that is under way. No script code runs, not even `__close`."""
        self.is_paused = False
        self.memory.drop_calls()
        self._become_idle()

    def _drop_unfinished(self) -> None:
        if steps := self.unfinished:
            self.unfinished = None
            steps.close()

    def _end_loan(self) -> None:
        """Takes back what `load` was lent, so that a VM at rest holds no workspace, and no fork fills its slab."""
        if self.lender:
            self.lender.withdraw()
            self.lender = None

    def _become_idle(self) -> None:
        """Forgets what belonged to the run that has ended."""
        self.stopped = None
        self.pending = None
        self.is_paused = False
        self._drop_unfinished()
        self._end_loan()
        self.failures.forget()
        self.observer.end_run()
        self.memory.sweep_handles()
        self.output.finish()
