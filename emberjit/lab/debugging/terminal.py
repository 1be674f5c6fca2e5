"""The debugger's front end for a terminal."""

import itertools
import re
import sys
from collections.abc import Callable, Iterable
from typing import IO, Final

from emberc.source import printable
from emberjit.lab.debugging.debugger import Debugger
from emberjit.runtime.diagnostics.frames import CallFrame
from emberjit.runtime.diagnostics.inspection import ValueView
from emberkit.errors import EmberError

_PROMPT: Final = "(debug) "
_CONTEXT: Final = 5
_MOST_ROWS: Final = 50
_WHERE: Final = re.compile(r"(?:(?P<file>.+?):)?(?P<line>[0-9]+)(?:\s+if\s+(?P<condition>.+))?")

_Command = Callable[["Terminal", str], None]
_COMMANDS: Final[dict[str, _Command]] = {}
_USAGES: Final[list[tuple[str, str]]] = []
_REPEATED: Final = ("s", "step", "n", "next", "back", "prev", "up", "down")


def _command(names: str, argument: str = "") -> Callable[[_Command], _Command]:
    """Registers a method under each of these names. Its docstring is its help."""

    def register(method: _Command) -> _Command:
        _COMMANDS.update(dict.fromkeys(names.split(", "), method))
        _USAGES.append((f"{names} {argument}", method.__doc__ or ""))
        return method

    return register


def _say(text: object) -> None:
    print("\n".join(map(printable, str(text).expandtabs(4).split("\n"))), flush=True)


def _say_rows(rows: Iterable[str], if_none: str = "") -> None:
    shown = list(itertools.islice(rows, _MOST_ROWS + 1))
    _say("\n".join(shown[:_MOST_ROWS] + ["..."] * (len(shown) > _MOST_ROWS)) or if_none)


def _number(text: str, expected: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"expected {expected}")
    return int(text)


class Terminal:
    """Reads commands, and prints what comes of them."""

    def __init__(self, debugger: Debugger, commands: IO[str]) -> None:
        self._debugger = debugger
        self._commands = commands
        self._level = 0
        """Which of the frames the user is looking at."""

    def interact(self) -> int:
        """Obeys commands until `quit` or the end of the input, and returns the script's exit status."""
        read_line = self._line_reader()
        self._report_stop()
        previous = ""
        while True:
            try:
                line = read_line().strip() or previous
                previous = line if line in _REPEATED else ""
                self._obey(line)
            except EOFError:
                return self._debugger.exit_status
            except KeyboardInterrupt:
                self._report_stop()
            except (EmberError, ValueError) as error:
                _say(error)

    def _line_reader(self) -> Callable[[], str]:
        if self._commands.isatty() and sys.stdout.isatty():
            from prompt_toolkit import PromptSession
            from prompt_toolkit.input import create_input

            _say("Type help for the commands. Ctrl-C pauses the script.")
            return PromptSession[str](_PROMPT, input=create_input(self._commands)).prompt  # type: ignore[arg-type]

        def read_and_echo() -> str:
            if not (line := self._commands.readline()):
                raise EOFError
            _say(_PROMPT + line.strip())
            return line

        return read_and_echo

    def _obey(self, line: str) -> None:
        name, _, argument = line.partition(" ")
        if name in _COMMANDS:
            _COMMANDS[name](self, argument.strip())
        elif name:
            _say(f"There is no command '{name}'. Type help for the list, or print {line} for its value.")

    @property
    def _frame(self) -> CallFrame:
        if not self._debugger.frames:
            raise ValueError("The script has ended, so it has no frames. Go back into it with back.")
        return self._debugger.frames[self._level]

    def _report_stop(self) -> None:
        debugger = self._debugger
        self._level = 0
        if debugger.ended:
            _say(f"The script has ended, with status {debugger.exit_status}.")
            return
        if debugger.condition_error:
            _say(f"The breakpoint's condition failed: {debugger.condition_error.message}")
        if debugger.error:
            _say(f"Uncaught error: {debugger.error.message}")
            if debugger.error.hint:
                _say(debugger.error.hint)
        if debugger.frames:
            self._show_frame()

    def _show_frame(self) -> None:
        _say(self._frame)
        self._show_lines(self._frame.line, self._frame.line)

    def _show_lines(self, first: int, last: int) -> None:
        frame = self._frame
        for number in range(max(first, 1), last + 1):
            if (text := frame.code.program.source_line(number)) is not None:
                _say(f"{'>' if number == frame.line else ' '}{number:5}  {text}".rstrip())

    def _move(self, move: Callable[[], bool]) -> None:
        move()
        self._report_stop()

    def _move_back(self, move: Callable[[], bool]) -> None:
        if not move():
            is_whole = self._debugger.remembers_start
            _say("This is the start of the script." if is_whole else "What came before this has been forgotten.")
        self._report_stop()

    @_command("step, s")
    def _step(self, _: str) -> None:
        """Run to the next line, into a call if there is one."""
        self._move(self._debugger.step)

    @_command("next, n")
    def _next(self, _: str) -> None:
        """Run to the next line, over calls."""
        self._move(self._debugger.next)

    @_command("finish")
    def _finish(self, _: str) -> None:
        """Run until this call has returned."""
        self._move(self._debugger.finish)

    @_command("continue, c")
    def _continue(self, _: str) -> None:
        """Run to a breakpoint, an uncaught error or the end."""
        self._move(self._debugger.proceed)

    @_command("back")
    def _back(self, _: str) -> None:
        """Go to the line that ran before this one."""
        self._move_back(self._debugger.back)

    @_command("prev")
    def _previous(self, _: str) -> None:
        """Go back a line, over calls."""
        self._move_back(lambda: self._debugger.back(over_calls=True))

    @_command("rewind")
    def _rewind(self, _: str) -> None:
        """Go back to a breakpoint, or to the start."""
        self._move_back(self._debugger.rewind)

    @_command("break, b", "[FILE:]LINE [if CONDITION]")
    def _break(self, where: str) -> None:
        """Set a breakpoint. With no line, list them."""
        debugger = self._debugger
        if where:
            if not (match := _WHERE.fullmatch(where)):
                raise ValueError("expected a line, as in: break 12, or break util.lua:12 if n > 3")
            file = match["file"] or (self._frame.code.origin.removeprefix("@") if debugger.frames else None)
            debugger.break_at(int(match["line"]), file, match["condition"])
        rows = [
            f"Breakpoint {number} at {each.file}:{each.line}"
            + (f" if {each.condition}" if each.condition else "")
            + ("" if each.is_placed else ", once that file is loaded")
            for number, each in enumerate(debugger.breakpoints, 1)
        ]
        _say_rows(rows[-1:] if where else rows, "There are no breakpoints.")

    @_command("delete", "[NUMBER]")
    def _delete(self, argument: str) -> None:
        """Remove a breakpoint, or all of them."""
        doomed = self._debugger.breakpoints
        if argument:
            number = _number(argument, "the number of a breakpoint")
            if not 1 <= number <= len(doomed):
                raise ValueError(f"There is no breakpoint {number}.")
            doomed = [doomed[number - 1]]
        self._debugger.clear(*doomed)

    @_command("print, p", "EXPRESSION")
    def _print(self, expression: str) -> None:
        """Show a value, and what is in it."""
        values = self._debugger.inspect(expression, self._level, sys.stdout)
        if len(values) == 1 and (rows := self._contents(values[0])):
            _say_rows(rows)
        else:
            _say(", ".join(map(str, values)) or "(no value)")

    def _contents(self, value: ValueView) -> Iterable[str] | None:
        """Returns a row for each part of a value that its summary leaves out."""
        if value.frames:
            return [str(value), *(f"  {frame}" for frame in value.frames[:_MOST_ROWS])]
        if value.type == "table" and "..." in str(value):
            return (f"{key.as_key()} = {item}" for key, item in value.pairs())
        return None

    @_command("locals")
    def _locals(self, _: str) -> None:
        """Show the frame's variables and upvalues."""
        frame = self._frame
        rows = [f"{name} = {view}" for name, view in frame.local_views().items()]
        if extra := frame.vararg_views():
            rows.append(f"... = {', '.join(map(str, extra[:_MOST_ROWS]))}")
        rows += [f"{name} = {view}  (upvalue)" for name, view in frame.upvalue_views().items() if name != "_ENV"]
        _say("\n".join(rows) or "There are no variables here.")

    @_command("where, bt")
    def _where(self, _: str) -> None:
        """List the frames."""
        rows = (
            f"{'>' if level == self._level else ' '}{level:3}  {frame}{'  (in a coroutine)' if frame.coroutine else ''}"
            for level, frame in enumerate(self._debugger.frames)
        )
        _say_rows(rows, "There are no frames.")

    @_command("frame", "NUMBER")
    def _choose_frame(self, argument: str) -> None:
        """Look at another frame."""
        self._look_at(_number(argument, "the number of a frame") if argument else self._level)

    @_command("up")
    def _up(self, _: str) -> None:
        """Look at the caller's frame."""
        self._look_at(self._level + 1)

    @_command("down")
    def _down(self, _: str) -> None:
        """Look at the callee's frame."""
        self._look_at(self._level - 1)

    def _look_at(self, level: int) -> None:
        if not 0 <= level < len(self._debugger.frames):
            raise ValueError("There is no such frame.")
        self._level = level
        self._show_frame()

    @_command("list, l", "[LINE]")
    def _list(self, argument: str) -> None:
        """Show the source around this line, or another."""
        middle = _number(argument, "a line") if argument else self._frame.line
        self._show_lines(middle - _CONTEXT, middle + _CONTEXT)

    @_command("help, h")
    def _help(self, _: str) -> None:
        """Show this list. An empty line repeats a step."""
        width = max(len(usage) for usage, _ in _USAGES)
        _say("\n".join(f"{usage:{width}}  {about}" for usage, about in _USAGES))

    @_command("quit, q")
    def _quit(self, _: str) -> None:
        """Leave."""
        raise EOFError
