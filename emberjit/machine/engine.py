"""Drives the kernel through a call, and answers whatever it returns with."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

from emberc import Program
from emberjit.abi import codes
from emberjit.abi.codes import DEAD, FAILED, FINISHED, HOST_CALL, INVOKE, NIL, OUT_OF_FUEL, RUNNING, UNWIND
from emberjit.abi.layout import SPARE_SLOTS, Table, Thread
from emberjit.errors import ConversionError, LimitExceeded, ScriptError, StateError
from emberjit.limits import Limits
from emberjit.machine.budget import UNLIMITED, Budget, Tripped
from emberjit.machine.code import Code
from emberjit.machine.exchange import Exchange, Namer, argument_name, result_name
from emberjit.machine.failures import Failures
from emberjit.machine.host_calls import Pending, answer, answer_or_throw, call_host, waiting_call
from emberjit.machine.memory import Memory, OutOfMemory
from emberjit.machine.output import Output
from emberjit.machine.sampling import Sampler
from emberjit.policy import TierPolicy
from emberjit.programs import Source
from emberjit.values.anchors import Anchors
from emberjit.values.kinds import Anchored, Builtin, Global

if TYPE_CHECKING:
    from emberjit.lab.recorder import Recorder

MOST_NESTED_CALLS: Final = 100
_SHRINKS_AFTER_CALLS: Final = 8
"""A VM that needs more room again and again is a busy one, and keeps it."""


class Engine:
    recorder: "Recorder | None" = None

    def __init__(
        self, memory: Memory, call: Callable[..., Any], limits: Limits, output: Output, policy: TierPolicy | None
    ) -> None:
        """`call` is the bound method that runs an Ember function for Python."""
        self.memory, self.output, self.budget = memory, output, Budget(memory, limits)
        self.sampler = Sampler(memory, policy, self.budget.check)
        self._interpret = memory.kernels.interpret
        if memory.machine:
            from emberjit.lab.machines.designs import loop_of

            self._interpret = loop_of(memory.machine, memory.kernels)
        self.anchors = Anchors(memory, call)
        self.exchange = Exchange(memory, self.anchors, self.budget.pay)
        self.failures = Failures(self.exchange)
        self.push, self.pay = self.exchange.push, self.budget.pay
        self.modules: Mapping[str, Source | Program] = {}
        self.counted: list[Code] | None = None
        """When instructions are being counted: all code loaded so far."""
        self._shrinks_left = _SHRINKS_AFTER_CALLS
        self.is_paused = self.may_await = False
        self.pending: Pending | None = None
        self.host_depth = 0
        """How many host functions are running."""
        self.stopped: BaseException | None = None
        """What ended a call beneath a host function. It stays in force whether or not that catches it."""

    def code_of(self, program: Program) -> Code:
        counting = self.counted is not None or bool(self.recorder)
        code = Code.of(program, self.sampler.policy, counting, machine=self.memory.machine)
        if self.recorder:
            self.recorder.keep(code)
        if self.counted is not None:
            self.counted.append(code)
        elif code.prepared.spell or code.prepared.tier:
            self.sampler.adopt(code)
        return code

    def record(self, recorder: "Recorder") -> None:
        """Before any of a script's code is loaded."""
        self.recorder, self.failures.recall = recorder, recorder.history

    def continue_from(self, parent: "Engine") -> None:
        """For a fork, whose array is a copy of the parent's."""
        self.is_paused, self.counted = parent.is_paused, parent.counted
        if parent.recorder:
            self.record(parent.recorder.copy_for(self.memory))
        self.budget.take_clock_of(parent.budget)
        self.anchors.disown(parent.anchors)
        self.output.undecoded = parent.output.undecoded
        self.pending = parent.pending and waiting_call(self)

    def check_at_rest(self, verb: str) -> None:
        if self.host_depth:
            raise StateError(f"cannot {verb} beneath a host function")

    def set_limits(self, limits: Limits) -> None:
        self.check_at_rest("change the limits")
        self.budget.set_limits(limits)

    def call(self, function: Any, arguments: Sequence[Any]) -> list[Any]:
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

    def run(self, program: Program) -> list[Any]:
        """A call after which the VM may well rest for a long time."""
        self.enter(self.code_of(program), ())
        try:
            return self.finish()
        finally:
            self._rest()

    def start(self, function: Any, arguments: Sequence[Any]) -> None:
        self.check_at_rest("start a run")
        self.enter(function, arguments)
        self.is_paused = True

    def resume(self, fuel: int | None) -> list[Any] | None:
        if not self.is_paused:
            raise StateError("the VM is not paused: start a chunk first")
        self.budget.start_clock()
        try:
            self.budget.pause_at = UNLIMITED if fuel is None else self.budget.spent + fuel
            return self.proceed()
        finally:
            self.budget.pause_at = UNLIMITED
            self._rest()

    def _rest(self) -> None:
        if not self.memory.raw.host_calls or (self.pending and not self.may_await):
            self.memory.shrink()

    def rest_after_call(self) -> None:
        if self._shrinks_left and not self.memory.raw.host_calls and self.memory.shrink():
            self._shrinks_left -= 1

    def call_global(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        results = self.call(Global(name), arguments)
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
        except OutOfMemory:
            raise self._stop(self.limit_error("memory")) from None
        self.pending = None

    def cancel(self) -> None:
        if self.is_paused:
            self.abandon()

    def enter(self, function: Any, arguments: Sequence[Any], name_of: Namer = argument_name) -> None:
        """Readies a call, and runs nothing yet."""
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
            self.budget.begin()
        self.anchors.tidy()
        try:
            self.push((None, function, *arguments), lambda index: name_of(index - 2))
        except OutOfMemory:
            raise self._stop(self.limit_error("memory")) from None
        if isinstance(function, Global) and (memory.state.top - len(arguments) - 1).tag == NIL:
            memory.state.top -= len(arguments) + 2
            raise self.failures.no_such_function(function.name)
        memory.kernels.begin_call(memory.address, len(arguments))

    def proceed(self, status: int | None = None) -> list[Any] | None:
        """Runs the innermost call, or goes on from a status. Gives its results, or None at a pause."""
        try:
            self.is_paused = False
            status = self._run(status)
            if status == OUT_OF_FUEL:
                self.budget.stop_clock()
                self.is_paused = True
                return None
            outcome = self._take_outcome(status)
            self.budget.check()
            self.memory.kernels.end_call(self.memory.address)
        except (Tripped, OutOfMemory) as limit:
            limit.__traceback__ = limit.__context__ = None  # Their frames hold views of the array.
            raise self._stop(self.limit_error(getattr(limit, "kind", "memory"))) from None
        except BaseException as reason:
            self._stop(reason)
            raise
        if self.host_depth:
            self.budget.end_slice()  # A pause may have become due meanwhile.
        else:
            self._become_idle()
        if not isinstance(outcome, Exception):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # Its traceback holds this frame, and the cycle would keep the whole VM.

    def _run(self, status: int | None) -> int:
        memory, budget, may_pause = self.memory, self.budget, not self.host_depth
        if status is None:
            if self.pending and may_pause:
                return OUT_OF_FUEL
            status = OUT_OF_FUEL
        while True:
            if memory.raw.output_length:
                self.output.drain(memory, budget.check)
            if status == HOST_CALL:
                call_host(self)
                if self.pending and may_pause:
                    return OUT_OF_FUEL
            elif status == FINISHED or status == FAILED:
                return status
            elif status != OUT_OF_FUEL:
                self._answer(status)
            else:
                if memory.raw.fuel_granted - memory.raw.fuel >= memory.raw.sample_at:
                    self.sampler.sample()
                if not budget.refuel(may_pause):
                    return status
            if budget.deadline is not None:
                budget.check()
            status = self.dispatch_loop()(memory.address)

    def dispatch_loop(self) -> Callable[..., int]:
        is_plain = self.counted is None and self.sampler.spell is None and self.recorder is None
        return self._interpret if is_plain else self.memory.kernels.interpret_and_count

    def _answer(self, status: int) -> None:
        if status == codes.FAULT:
            self.failures.throw_fault()
        elif status == codes.GROW:
            self.memory.grow()
        elif status == codes.WANTS_NATIVE:
            self.sampler.compile_first_call()
        elif status == codes.UNCAUGHT:
            self.failures.note_uncaught(is_nested=self.host_depth > 0)
            self.memory.raw.action = UNWIND
        elif status == codes.OUT_OF_MEMORY:
            raise OutOfMemory
        elif status == codes.OUT_OF_OUTPUT:
            raise Tripped("output")

    def _take_outcome(self, status: int) -> list[Any] | ConversionError | ScriptError:
        if status == FAILED:
            return self.failures.script_error(self.host_depth > 0, self._tostring)
        try:
            return self.exchange.read_from_callee(0, result_name)
        except ConversionError as error:
            return error.with_traceback(None)  # Its frames hold views of the array.

    def _tostring(self, error: Anchored) -> str | None:
        """Runs `tostring` on the failed run's budget, as a host function could. Gives None if that fails too."""
        tostring = Builtin(self.memory.kernels.bundle.builtins.index("tostring"))
        try:
            self.host_depth += 1
            with contextlib.suppress(ConversionError):
                succeeded, text = self.call(Builtin(codes.BUILTIN_PCALL), (tostring, error))
                return text if succeeded else None
            return None
        finally:
            self.host_depth -= 1

    def limit_error(self, kind: str) -> LimitExceeded:
        return self.failures.limit_error(kind, self.budget.limits, self.failures.traceback())

    def _stop(self, reason: BaseException) -> BaseException:
        self.stopped = reason
        if not self.host_depth:
            self.abandon()
        return reason

    def discard(self) -> None:
        """Frees the heap of a VM that will not run again, unless Python holds a function of it."""
        self.anchors.tidy()
        if not self.anchors.is_lending:
            self.memory.release()

    def recover(self, error: BaseException) -> None:
        """After an exception, which may have come between any two steps of the host's work."""
        self.memory.recover()
        if not self.host_depth and not self.is_paused:
            self.abandon()
        elif self.host_depth and not isinstance(error, Exception):
            self.stopped = error

    def abandon(self) -> None:
        """Drops every call that is under way. No script code runs, not even `__close`."""
        self.is_paused, state = False, self.memory.state
        main, no_table = state.main_thread, Table(self.memory.view, 0)
        while (thread := state.thread) != main:
            thread.status, thread.to_close, thread.frame, thread.top = DEAD, no_table, thread.frames, thread.stack + 1
            state.thread, thread.resumer = thread.resumer, thread
        main.status, main.to_close, main.handlers, main.barriers = RUNNING, no_table, 0, 1
        state.frame, state.action, state.finalizing = main.frames, INVOKE, False
        state.top = state.callee = state.base = main.stack + 1
        state.stack_limit = main.stack + (main.stack_size - SPARE_SLOTS)
        state.error.tag, state.crashed, state.host_calls = NIL, Thread(self.memory.view, 0), 0
        state.output_length = 0
        self._become_idle()

    def _become_idle(self) -> None:
        self.stopped, self.pending, self.is_paused = None, None, False
        self.failures.forget()
        if self.sampler.spell:
            self.sampler.end_run()
        self.memory.sweep_handles()
        self.output.finish()
