"""The debugger's public face."""

import contextlib
import functools
import operator
import os
import signal
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Final

from emberjit.abi.codes import TABLE
from emberjit.abi.layout import Frame
from emberjit.errors import ScriptError, StateError
from emberjit.lab.debugging.evaluation import Expression
from emberjit.lab.debugging.lines import LineStart
from emberjit.lab.debugging.runs import Run
from emberjit.lab.debugging.timeline import ANY_DEPTH, NO_DEPTH, Event, Timeline
from emberjit.lab.debugging.traps import Breakpoint, Traps, TrapSetter
from emberjit.runtime.diagnostics.frames import CallFrame, all_frames
from emberjit.runtime.diagnostics.inspection import Heap, ValueView
from emberjit.runtime.driver import as_one_value
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.sources import Chunk
from emberjit.vm import VM, backend_for

REPLAY_MEMORY: Final = 256 << 20

_expression: Final = functools.lru_cache(256)(Expression)


class Debugger:
    """Runs a script a line or a breakpoint at a time, forward and back. It starts stopped before the first line.

    Each move forward returns False once the script has ended.
    """

    reason = "entry"
    """Why it has stopped: "entry", "step", "breakpoint", "pause", "error" or "end"."""
    condition_error: ScriptError | None = None
    """What a breakpoint's condition failed with, if it has stopped for that."""
    exit_status = 0
    """What a script under `emberjit debug` has ended with."""

    def __init__(
        self,
        code: Chunk,
        inputs: Mapping[str, Any] | None = None,
        *,
        replay_memory: int = REPLAY_MEMORY,
        **options: Any,
    ) -> None:
        """Takes the arguments of `run`, and the bytes to keep for going back. The engine is always the interpreter."""
        backend_for(options.pop("engine", "auto"))
        options.pop("history", None)
        self._traps = Traps(keeps_callers=not options.pop("tail_calls", True))
        vm = self._new_vm(inputs, engine="interpreter", **options)
        driver = vm._driver
        if array := driver.memory.handles.writable_array():
            raise StateError(f"cannot debug a script that can write to an array, since it may go back: {array.trail}")
        driver.set_observer(TrapSetter(driver.memory, self._traps))
        driver.begin_pausable()
        self._main = driver.compile(code)
        self._start(vm, self._main)
        self._timeline = Timeline(driver, self._traps, operator.index(replay_memory))
        self._heap: Heap | None = None
        self._frames: list[CallFrame] | None = None
        self._is_moving = False
        if self.step() and self.reason == "step":
            self.reason = "entry"

    # What `emberjit debug` does in its own way

    def _new_vm(self, inputs: Mapping[str, Any] | None, **options: Any) -> VM:
        return VM(inputs, **options)

    def _start(self, vm: VM, main: Code) -> None:
        vm._driver.pause_before(main, ())

    # Breakpoints

    def break_at(
        self, line: int, file: str | os.PathLike[str] | None = None, condition: str | None = None
    ) -> Breakpoint:
        """Adds a breakpoint, by default in the main chunk. A module need not have been loaded yet.

        `file` is the name of a module, or the path of a file or the end of that. `condition` is a Lua expression.
        """
        if (line := operator.index(line)) < 1:
            raise ValueError(f"lines are counted from 1, so there is no line {line}")
        if condition is not None:
            _expression(condition)
        added = Breakpoint(self._main.name if file is None else os.fspath(file), line, condition)
        self._traps.replace_breakpoints([*self._traps.breakpoints, added])
        if not added.is_placed and self._traps.has_loaded(added.file):
            self.clear(added)
            raise ValueError(f"{added.file} has no code from line {line} on")
        return added

    def clear(self, *breakpoints: Breakpoint) -> None:
        """Removes these breakpoints."""
        self._traps.replace_breakpoints([each for each in self._traps.breakpoints if each not in breakpoints])

    @property
    def breakpoints(self) -> list[Breakpoint]:
        """All of them, oldest first."""
        return self._traps.breakpoints.copy()

    @property
    def is_at_breakpoint(self) -> bool:
        """Whether the present line has a breakpoint whose condition holds."""
        return self.reason not in ("error", "end") and self._breaks(self._timeline.run)

    # Moving

    def proceed(self) -> bool:
        """Runs to a breakpoint, to an uncaught error, or to the end."""
        return self._forward(NO_DEPTH)

    def step(self) -> bool:
        """Runs to the next line, wherever that is."""
        return self._forward(ANY_DEPTH)

    def next(self) -> bool:
        """Runs to the next line of this call or of one beneath it. A breakpoint on the way stops it too."""
        return self._forward(_depth(self._timeline.run))

    def finish(self) -> bool:
        """Runs until this call has returned, and to the next line then. A breakpoint on the way stops it too."""
        return self._forward(max(_depth(self._timeline.run) - 1, NO_DEPTH))

    def back(self, *, over_calls: bool = False) -> bool:
        """Goes to the line that ran before this one. It returns False, and stays, if there is none.

        With `over_calls`, lines in deeper calls do not count, so that it undoes a `next`.
        """
        deepest = _depth(self._timeline.run) if over_calls and not self.ended else ANY_DEPTH
        with self._moving():
            has_moved = self._timeline.go_back(deepest, lambda run: _depth(run) <= deepest)
            self.reason = "step" if has_moved else self.reason
        return has_moved

    def rewind(self) -> bool:
        """Goes back to the last breakpoint. If there is none, it returns False, and goes as far back as it can."""
        timeline = self._timeline
        with self._moving():
            if timeline.go_back(NO_DEPTH, self._breaks):
                self.reason = "breakpoint"
                return self._breaks(timeline.run)  # This also notes whether its condition fails.
            if not timeline.wants_pause and timeline.go_back(ANY_DEPTH, lambda run: True):
                timeline.go_to_start()
                while timeline.advance(ANY_DEPTH) is Event.NOTHING:
                    pass
                self.reason = "entry" if timeline.past.is_whole else "step"
        return False

    def pause(self) -> None:
        """Has the move that is under way stop at the next line. Any thread may call this."""
        self._timeline.wants_pause = True

    def _forward(self, deepest: int) -> bool:
        with self._moving():
            self.reason = "end"  # It stays so if an exception ends the run.
            self.reason = self._run_on(deepest)
        return not self.ended

    def _run_on(self, deepest: int) -> str:
        """Runs to a breakpoint, or to a line in a frame that is no deeper than this, and returns the reason."""
        timeline = self._timeline
        while True:
            event = timeline.advance(ANY_DEPTH if timeline.wants_pause else deepest)
            if event is Event.ERROR or event is Event.END:
                return event.name.lower()
            if event is not Event.LINE:
                continue
            if self._breaks(timeline.run):
                return "breakpoint"
            if timeline.wants_pause:
                return "pause"
            if (depth := _depth(timeline.run)) <= deepest:
                if deepest == ANY_DEPTH or not self._line_of(timeline.run)[0].is_entry:
                    return "step"
                deepest = depth - 1  # Another call has taken the place of the one that was stepped through.

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        """Lets the run change. Ctrl-C meanwhile is a pause, and is raised once the run has stopped cleanly."""
        if self._is_moving:
            raise StateError("the script is running")
        self._detach_frames()
        self.condition_error = None
        self._timeline.wants_pause = False
        self._is_moving = True
        try:
            with _Deferral(self._timeline):
                yield
        finally:
            self._is_moving = False

    def _line_of(self, run: Run) -> tuple[LineStart, Sequence[Breakpoint]]:
        frame = _top_frame(run)
        return self._traps.at(frame.code, (run.memory.state.frame - 1).address)

    def _breaks(self, run: Run) -> bool:
        """Tells whether a run that is at the start of a line is at a breakpoint. A condition that fails counts."""
        conditions = [each.condition for each in self._line_of(run)[1]] if self._traps.breakpoints else []
        try:
            self.condition_error = None
            return any(each is None or _expression(each).holds(run, _top_frame(run)) for each in conditions)
        except ScriptError as error:
            self.condition_error = error.with_traceback(None)
            return True

    # Looking

    @property
    def ended(self) -> bool:
        """Whether it is at the end of the script. It can still go back from there."""
        return self.reason == "end"

    @property
    def result(self) -> Any:
        """What the script returned, once it has ended."""
        return self._timeline.result if self.ended else None

    @property
    def error(self) -> ScriptError | None:
        """The uncaught error or the limit that it has stopped at, or that the script has ended with."""
        return self._timeline.error

    @property
    def fuel(self) -> int:
        """What the script has spent up to here."""
        return self._timeline.fuel

    @property
    def remembers_start(self) -> bool:
        """Whether it can still go back to the first line, or has had to forget the oldest part of the run."""
        return self._timeline.past.is_whole

    @property
    def frames(self) -> list[CallFrame]:
        """The calls that are under way, innermost first. They keep their values when the debugger moves on."""
        if self._frames is None:
            self._frames = [] if self.ended else all_frames(self._shared_heap())
        return self._frames

    @property
    def globals(self) -> ValueView:
        """The table of globals."""
        heap = self._shared_heap()
        return ValueView(heap, (TABLE, heap.memory.raw.globals))

    def _shared_heap(self) -> Heap:
        if self._is_moving:
            raise StateError("the script is running")
        self._heap = self._heap or Heap(self._timeline.run.memory)
        return self._heap

    def _detach_frames(self) -> None:
        """Copies the heap, if anyone still has frames or views that look at it."""
        reference = self._heap and weakref.ref(self._heap)
        self._heap = self._frames = None
        if reference and (heap := reference()):
            heap.detach()

    def evaluate(self, expression: str, frame: int | CallFrame = 0) -> Any:
        """Returns the value of a Lua expression in one of `frames`, or in a frame of a suspended coroutine.

        It runs in a copy of the VM, so whatever it changes or prints is dropped. It may raise `ScriptError`.
        """
        return as_one_value([view.to_python() for view in self.inspect(expression, frame)])

    def inspect(self, expression: str, frame: int | CallFrame = 0, stdout: IO[Any] | None = None) -> list[ValueView]:
        """Does what `evaluate` does, but returns a view of each value, and prints to any stream that it is given."""
        heap = self._shared_heap()
        chosen = frame if isinstance(frame, CallFrame) else self.frames[frame] if self.frames or frame else None
        if chosen and chosen.heap is not heap:
            raise ValueError("that frame is not one of the present stop")
        return _expression(expression).evaluate(self._timeline.run, chosen, stdout)

    def path_of(self, frame: CallFrame) -> Path | None:
        """Returns the file that a frame's source came from, if there is one."""
        return self._traps.path_of(frame.code)


class _Deferral:
    """Turns the first Ctrl-C into a pause, and raises it afterwards. A second is raised at once, and ends the run."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._is_due = False
        is_main = threading.current_thread() is threading.main_thread()
        self._takes_over = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def __enter__(self) -> None:
        if self._takes_over:
            signal.signal(signal.SIGINT, self._handle)

    def _handle(self, *_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._is_due = self._timeline.wants_pause = True

    def __exit__(self, kind: object, *_: object) -> None:
        if self._takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._is_due and kind is None:
            raise KeyboardInterrupt


def _top_frame(run: Run) -> CallFrame:
    raw = run.memory.raw
    return CallFrame(Heap(run.memory), raw.thread, raw.frame - Frame.SIZE)


def _depth(run: Run) -> int:
    """Returns how deep a run's innermost frame is, as the kernel `run_to_trap` counts it."""
    state = run.memory.state
    thread = state.thread
    return thread.depth_beneath + (state.frame.offset - thread.frames.offset) // Frame.SIZE - 1
