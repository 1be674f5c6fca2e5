"""The debugger's front end for editors, which speak the Debug Adapter Protocol.

One thread reads requests, so that `pause` is heard while the script runs. The calling thread does the rest, in order.
"""

import contextlib
import io
import os
import queue
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Final

from emberjit.lab.debugging.debugger import Debugger
from emberjit.lab.debugging.evaluation import Expression
from emberjit.lab.debugging.lines import line_starts
from emberjit.lab.debugging.protocol import Channel, Message, OutputEvents, ProtocolError
from emberjit.lab.debugging.variables import Variables
from emberjit.runtime.diagnostics.frames import CallFrame
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.sources import as_program
from emberkit.errors import EmberError

_THREAD: Final = 1
"""There is one. The frames of a coroutine lie on those of its resumer."""
_MOST_FRAMES: Final = 1000
_SECONDS_BETWEEN_PAUSES: Final = 0.02
_SECONDS_OF_GRACE: Final = 2
"""How long a script may run on once the client's input has ended."""
_CAPABILITIES: Final = (
    *("supportsConfigurationDoneRequest", "supportsConditionalBreakpoints", "supportsStepBack"),
    *("supportsEvaluateForHovers", "supportsExceptionInfoRequest", "supportsDelayedStackTraceLoading"),
    "supportsTerminateRequest",
)
_MOVES: Final = {
    "continue": Debugger.proceed,
    "next": Debugger.next,
    "stepIn": Debugger.step,
    "stepOut": Debugger.finish,
    "stepBack": Debugger.back,
    "reverseContinue": Debugger.rewind,
}
_RESUME: Final[Message] = {}
"""Stands in the queue for going on after a pause that was only made to change the breakpoints."""

_Handler = Callable[["Adapter", Message], Message | None]
_HANDLERS: Final[dict[str, _Handler]] = {}


def _handles(*commands: str) -> Callable[[_Handler], _Handler]:
    """Registers a method that takes the arguments of these requests, and returns the body of the response."""

    def register(method: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(commands, method))
        return method

    return register


class Adapter:
    """Serves one session."""

    _debugger: Debugger | None = None
    _is_configured = _has_started = _stops_on_entry = _pages_arrays = False
    _runs_through = False
    """Whether the client has asked for a run without debugging, which no breakpoint or error stops."""
    _under_way: Callable[[Debugger], bool] | None = None
    _wants_stop = False
    """Whether the client has asked for the pause that is due."""
    _first_line = _first_column = 1

    def __init__(self, launch: Callable[..., Debugger], source: IO[bytes], sink: IO[bytes]) -> None:
        """`launch` makes the debugger, from a path, the script's arguments and the option `stdout`."""
        self._launch = launch
        self._channel = Channel(source, sink)
        self._requests = queue.Queue[Message | ProtocolError | None]()
        self._wanted: dict[str, list[tuple[int, str | None]]] = {}
        """The lines and conditions of each file's breakpoints."""
        self._sources: list[Code] = []
        """The programs that have no file, by their `sourceReference`."""
        self._variables = Variables(False)

    def serve(self) -> None:
        """Answers requests until the client leaves. Nothing else reaches the protocol's streams meanwhile."""
        threading.Thread(target=self._listen, daemon=True).start()
        stdout: Any = OutputEvents(self._channel, "stdout")
        stderr: Any = OutputEvents(self._channel, "stderr")
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            while (request := self._requests.get()) is not None:
                if isinstance(request, ProtocolError):
                    raise request
                self._obey(request)
                self._requests.task_done()

    # The thread that listens

    def _listen(self) -> None:
        last: ProtocolError | None = None
        try:
            while request := self._channel.read():
                self._hear(request)
                if request["command"] == "disconnect":
                    break
        except ProtocolError as error:
            last = error
        self._await_idle(_SECONDS_OF_GRACE)
        self._interrupt(wants_stop=True)
        self._requests.put(last)

    def _hear(self, request: Message) -> None:
        command = request["command"]
        if command == "threads":
            self._channel.respond(request, {"threads": [{"id": _THREAD, "name": "script"}]})
        elif command == "pause":
            self._channel.respond(request)
            self._interrupt(wants_stop=True)
        else:
            self._requests.put(request)
            if command in ("disconnect", "terminate"):
                self._interrupt(wants_stop=True)
            elif command == "setBreakpoints":
                self._interrupt(wants_stop=False, until=lambda: self._need_not_pause_for(request))

    def _need_not_pause_for(self, request: Message) -> bool:
        """Tells whether a request has had its turn, or must wait for a step, which could not go on after a pause."""
        return self._under_way not in (None, Debugger.proceed) or request not in self._requests.queue.copy()

    def _await_idle(self, seconds: float) -> bool:
        """Waits until every request has been done, and tells whether that came in time."""
        with self._requests.all_tasks_done:
            return self._requests.all_tasks_done.wait_for(lambda: not self._requests.unfinished_tasks, seconds)

    def _interrupt(self, wants_stop: bool, until: Callable[[], bool] = lambda: False) -> None:
        """Pauses the script. It keeps asking, since the move may not have begun yet."""
        self._wants_stop = wants_stop
        while not self._await_idle(_SECONDS_BETWEEN_PAUSES) and not until():
            if self._debugger and (wants_stop or self._under_way is Debugger.proceed):
                self._debugger.pause()

    # Requests, in order

    def _obey(self, request: Message) -> None:
        if request is _RESUME:
            return self._move(Debugger.proceed)
        command = request["command"]
        try:
            if command in _MOVES:
                self._check_running()
            elif command not in _HANDLERS:
                raise ValueError(f"the request '{command}' is not supported")
            body = None if command in _MOVES else _HANDLERS[command](self, request.get("arguments") or {})
        except KeyError as error:
            return self._channel.respond(request, failure=f"the request lacks {error}")
        except Exception as error:
            return self._channel.respond(request, failure=str(error) or type(error).__name__)
        self._channel.respond(request, body)
        if command in _MOVES:
            self._move(_MOVES[command])
        elif command == "initialize":
            self._channel.announce("initialized")
        elif command == "terminate":
            self._channel.announce("terminated")
        elif self._debugger and self._is_configured and not self._has_started:
            self._begin(self._debugger)

    def _check_running(self) -> Debugger:
        if self._debugger is None:
            raise ValueError("no script has been launched")
        return self._debugger

    def _begin(self, debugger: Debugger) -> None:
        self._has_started = True
        if debugger.is_at_breakpoint:
            self._report("breakpoint")
        elif self._stops_on_entry or debugger.reason != "entry":
            self._report(debugger.reason)
        else:
            self._move(Debugger.proceed)

    def _move(self, move: Callable[[Debugger], bool]) -> None:
        debugger = self._check_running()
        self._variables = Variables(self._pages_arrays)
        self._under_way = move
        try:
            move(debugger)
        except (EmberError, OSError) as error:
            print(error, file=sys.stderr)
        finally:
            self._under_way = None
        if debugger.reason == "pause" and move is Debugger.proceed and not self._wants_stop:
            self._requests.put(_RESUME)
        else:
            self._report(debugger.reason)

    def _report(self, reason: str) -> None:
        debugger = self._check_running()
        announce = self._channel.announce
        if debugger.condition_error:
            announce("output", category="console", output=f"A condition failed: {debugger.condition_error.message}\n")
        if reason == "end":
            if debugger.error:
                announce("output", category="stderr", output=f"{debugger.error}\n")
            announce("exited", exitCode=debugger.exit_status)
            announce("terminated")
        elif debugger.error and self._runs_through:
            self._move(Debugger.proceed)
        elif debugger.error:
            announce("stopped", reason="exception", text=debugger.error.message, threadId=_THREAD)
        else:
            announce("stopped", reason=reason, threadId=_THREAD, allThreadsStopped=True)

    @_handles("initialize")
    def _initialize(self, arguments: Message) -> Message:
        self._first_line = int(arguments.get("linesStartAt1", True))
        self._first_column = int(arguments.get("columnsStartAt1", True))
        self._pages_arrays = arguments.get("supportsVariablePaging", False)
        self._variables = Variables(self._pages_arrays)
        return dict.fromkeys(_CAPABILITIES, True)

    @_handles("launch")
    def _launch_script(self, arguments: Message) -> None:
        if self._debugger:
            raise ValueError("a script has been launched already")
        words = arguments.get("args") or []
        if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
            raise ValueError("args must be a list of strings")
        os.chdir(arguments.get("cwd") or ".")
        if arguments.get("stdin"):
            sys.stdin = io.TextIOWrapper(open(arguments["stdin"], "rb"))
        self._debugger = self._launch(arguments["program"], words, stdout=sys.stdout)
        self._runs_through = bool(arguments.get("noDebug"))
        self._stops_on_entry = bool(arguments.get("stopOnEntry")) and not self._runs_through
        self._place_breakpoints()

    @_handles("configurationDone")
    def _note_configured(self, arguments: Message) -> None:
        self._is_configured = True

    @_handles("setExceptionBreakpoints", "disconnect", "terminate")
    def _accept(self, arguments: Message) -> None:
        """Has nothing to do. An uncaught error always stops the script, and the script ends with the session."""

    @_handles("setBreakpoints")
    def _set_breakpoints(self, arguments: Message) -> Message:
        """Checks breakpoints against the file itself, since the script may not have loaded that yet."""
        path = arguments["source"]["path"]
        wanted = self._wanted[path] = []
        verdicts = list[Message]()
        lines: set[int] | None = None
        for each in arguments.get("breakpoints", ()):
            condition = each.get("condition") or None
            try:
                lines = lines or {start.line for start in line_starts(as_program(Path(path)))}
                line = min((line for line in lines if line >= each["line"] + 1 - self._first_line), default=0)
                if not line:
                    raise ValueError("there is no code from this line on")
                if condition:
                    Expression(condition)
            except (EmberError, OSError, ValueError) as error:
                verdicts.append({"verified": False, "message": str(error)})
            else:
                wanted.append((line, condition))
                verdicts.append({"verified": True, "line": line - 1 + self._first_line})
        self._place_breakpoints()
        return {"breakpoints": verdicts}

    def _place_breakpoints(self) -> None:
        if (debugger := self._debugger) and not self._runs_through:
            debugger.clear(*debugger.breakpoints)
            for path, wanted in self._wanted.items():
                for line, condition in wanted:
                    with contextlib.suppress(ValueError):  # The file has grown since the script loaded it.
                        debugger.break_at(line, path, condition)

    @_handles("stackTrace")
    def _stack_trace(self, arguments: Message) -> Message:
        frames = self._check_running().frames
        start = arguments.get("startFrame", 0)
        shown = enumerate(frames[start : start + (arguments.get("levels") or _MOST_FRAMES)], start + 1)
        return {"stackFrames": [self._describe_frame(*each) for each in shown], "totalFrames": len(frames)}

    def _describe_frame(self, number: int, frame: CallFrame) -> Message:
        if path := self._check_running().path_of(frame):
            source: Message = {"name": path.name, "path": str(path)}
        else:
            self._sources += [frame.code] * (frame.code not in self._sources)
            source = {"name": frame.file, "sourceReference": self._sources.index(frame.code) + 1}
        name = frame.function + (" (in a coroutine)" if frame.coroutine else "")
        line = max(frame.line - 1 + self._first_line, 0)
        return {"id": number, "name": name, "source": source, "line": line, "column": self._first_column}

    def _frame_numbered(self, number: int) -> CallFrame:
        frames = self._check_running().frames
        if not 0 < number <= len(frames):
            raise ValueError(f"there is no frame {number}")
        return frames[number - 1]

    @_handles("source")
    def _source(self, arguments: Message) -> Message:
        if not 0 < (number := arguments["sourceReference"]) <= len(self._sources):
            raise ValueError(f"there is no source {number}")
        return {"content": self._sources[number - 1].program.source.decode(errors="replace")}

    @_handles("scopes")
    def _scopes(self, arguments: Message) -> Message:
        frame = self._frame_numbered(arguments["frameId"])
        return {"scopes": self._variables.scopes(frame, self._check_running().globals)}

    @_handles("variables")
    def _list_variables(self, arguments: Message) -> Message:
        page = arguments.get("filter"), arguments.get("start", 0), arguments.get("count", 0)
        return {"variables": self._variables.children(arguments["variablesReference"], *page)}

    @_handles("evaluate")
    def _evaluate(self, arguments: Message) -> Message:
        frame = self._frame_numbered(arguments["frameId"]) if "frameId" in arguments else 0
        stdout = sys.stdout if arguments.get("context") == "repl" else None
        values = self._check_running().inspect(arguments["expression"], frame, stdout)
        parts = self._variables.describe(values[0]) if len(values) == 1 else {"variablesReference": 0}
        return {"result": ", ".join(map(str, values)), **parts}

    @_handles("exceptionInfo")
    def _exception_info(self, arguments: Message) -> Message:
        if (error := self._check_running().error) is None:
            raise ValueError("the script has not stopped at an error")
        description = "\n".join(filter(None, (error.message, error.hint)))
        return {"exceptionId": type(error).__name__, "description": description, "breakMode": "unhandled"}
