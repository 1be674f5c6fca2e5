"""Breakpoints, and the traps that stand for them and for steps in a debugger's own copy of each program."""

import dataclasses
import enum
import os
import re
import weakref
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Final

import numpy as np

from emberc.bytecode.opcodes import TAIL_CALL, TAIL_CALL_OPEN
from emberc.limits import MAX_INTEGER, MIN_INTEGER
from emberjit.abi.feedback import ENTRY_PLANE, NativeEntry
from emberjit.abi.traps import NO_SLOT, TRAP_PLANE, Trap
from emberjit.fusion.forms import FORMS
from emberjit.lab.debugging.lines import LineStart, line_starts
from emberjit.runtime.backend import Observer
from emberjit.runtime.diagnostics.frames import slots_in_scope
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory

_ENTER: Final = FORMS.index("ENTER")
_NOWHERE: Final = np.empty(0, np.int64)
_COMPARISON: Final = re.compile(r"\s*([A-Za-z_]\w*)\s*(==|[<>]=?)\s*(-?[0-9]{1,18})\s*(?:and\b(?!.*\bor\b).*)?", re.S)


@dataclasses.dataclass(eq=False)
class Breakpoint:
    """A line at which `proceed` stops."""

    file: str
    line: int
    """If the line that was asked for has no code, this becomes the next that has, once the file is loaded."""
    condition: str | None = None
    is_placed: bool = False
    """Whether a loaded file has taken it."""


class Arming(enum.Enum):
    """Which traps are set."""

    LIFTED = enum.auto()
    """Not one, so that the usual driver can run the code."""
    NO_LINES = enum.auto()
    BREAKPOINTS = enum.auto()
    ALL_LINES = enum.auto()


def _integer_test(condition: str | None) -> tuple[str, int, int] | None:
    """Reads a condition such as `i == 500` as a variable, and the range outside which an integer makes it false."""
    match = _COMPARISON.fullmatch(condition or "")
    if not match:
        return None
    name, relation, bound = match[1], match[2], int(match[3])
    least = MIN_INTEGER if "<" in relation else bound + (relation == ">")
    most = MAX_INTEGER if ">" in relation else bound - (relation == "<")
    return name, least, most


class _Image:
    """The traps of one program. Its methods are handed the code, since that is the weak key to this."""

    def __init__(self, code: Code, keeps_callers: bool) -> None:
        self._data = code.prepared.data
        self._size = code.prepared.size
        self._starts: dict[int, LineStart] | None = None
        self._armed = self._every_line = self._breaking = _NOWHERE
        self._tail_calls = np.array(self._mark_tail_calls(code) if keeps_callers else [], np.int64)
        self.breakpoints: dict[int, list[Breakpoint]] = {}
        """By line."""

    def _trap(self, place: int) -> Trap:
        return Trap(self._data.data, TRAP_PLANE * self._size + place)

    def _prepare(self, code: Code, function: int, offset: int) -> int:
        """Returns the place of a base instruction, and notes there how much of the function is paid for before it."""
        position = offset - code.program.function(function).start
        place = code.places(function).going_on_from(position)
        NativeEntry(self._data.data, ENTRY_PLANE * self._size + place).progress = position
        return place

    def _mark_tail_calls(self, code: Code) -> list[int]:
        places = [
            self._prepare(code, number, offset)
            for number, function in enumerate(code.program.functions)
            for offset in range(function.start, function.end)
            if code.program.instruction(offset)[0] in (TAIL_CALL, TAIL_CALL_OPEN)
        ]
        for place in places:
            self._trap(place).keeps_caller = True
        return places

    def starts(self, code: Code) -> dict[int, LineStart]:
        """Returns the starts of lines, by their place in the image."""
        if self._starts is None:
            self._starts = {self._prepare(code, *start[:2]): start for start in line_starts(code.program)}
            self._every_line = np.array([*self._starts], np.int64)
            for place, start in self._starts.items():
                trap = self._trap(place)
                trap.starts_line = True
                trap.loop_slot = start.loop_slot
        return self._starts

    def place(self, code: Code, breakpoints: Sequence[Breakpoint]) -> None:
        """Replaces the program's breakpoints. Each moves down to a line that has code, if there is one."""
        for place in self._breaking.tolist():
            self._trap(place).is_breakpoint = False
        starts = self.starts(code) if breakpoints else {}
        self.breakpoints = {}
        for each in breakpoints:
            if line := min((start.line for start in starts.values() if start.line >= each.line), default=0):
                each.line = line
                each.is_placed = True
                self.breakpoints.setdefault(line, []).append(each)
        breaking = [place for place, start in starts.items() if start.line in self.breakpoints]
        self._breaking = np.array(breaking, np.int64)
        for place in breaking:
            self._mark_breakpoint(code, self._trap(place), starts[place])

    def _mark_breakpoint(self, code: Code, trap: Trap, start: LineStart) -> None:
        first, *others = self.breakpoints[start.line]
        trap.is_breakpoint = True
        trap.tested_slot = NO_SLOT
        if not others and (test := _integer_test(first.condition)):
            name, trap.least, trap.most = test
            trap.tested_slot = slots_in_scope(code, start.function, start.offset).get(name, NO_SLOT)

    def arm(self, code: Code, arming: Arming) -> None:
        """Sets these traps, and lifts the others. The byte after an opcode is a copy of it."""
        if arming is Arming.ALL_LINES:
            self.starts(code)
        lines = {Arming.ALL_LINES: self._every_line, Arming.BREAKPOINTS: self._breaking}.get(arming, _NOWHERE)
        self._data[self._armed] = self._data[self._armed + 1]
        self._armed = _NOWHERE if arming is Arming.LIFTED else np.concatenate([lines, self._tail_calls])
        self._data[self._armed] = _ENTER


def _parts(name: str) -> tuple[str, ...]:
    """Splits a file's name, less any suffix that the name of its module lacks."""
    return PurePath(re.sub(r"\.(lua|emberc?)$", "", name)).parts


class Traps:
    """The traps of all the programs that a script has loaded. Its replays share them."""

    def __init__(self, keeps_callers: bool) -> None:
        self.breakpoints: list[Breakpoint] = []
        self._keeps_callers = keeps_callers
        self._images = weakref.WeakKeyDictionary[Code, _Image]()
        self._adopted: list[Code] = []
        self._arming: Arming | None = None

    def adopt(self, code: Code) -> None:
        """Learns of a program. It is looked at by the next `arm`, when it has its final name."""
        self._adopted.append(code)

    def arm(self, arming: Arming) -> None:
        """Sets these traps in every program, and lifts the others."""
        adopted, self._adopted = self._adopted, []
        for code in adopted:
            self._images[code] = _Image(code, self._keeps_callers)
            self._place(code)
        for code in adopted if arming is self._arming else list(self._images):
            self._images[code].arm(code, arming)
        self._arming = arming

    def replace_breakpoints(self, breakpoints: list[Breakpoint]) -> None:
        """Takes these in place of the present ones. The traps follow at the next `arm`."""
        self.arm(Arming.LIFTED)
        self.breakpoints = breakpoints
        for code in list(self._images):
            self._place(code)

    def _place(self, code: Code) -> None:
        self._images[code].place(code, [each for each in self.breakpoints if self._is_named(code, each.file)])

    def _is_named(self, code: Code, file: str) -> bool:
        """Tells whether a name is a program's own, or the end of its path, or leads to the same file."""
        wanted = _parts(file)
        if file == code.name or (wanted and _parts(code.origin.removeprefix("@"))[-len(wanted) :] == wanted):
            return True
        return self.path_of(code) == Path(file).resolve()

    def path_of(self, code: Code) -> Path | None:
        """Returns the file that a program came from, if there is one."""
        path = code.path or code.origin.removeprefix("@")
        return Path(path).resolve() if path != code.origin and os.path.isfile(path) else None

    def has_loaded(self, file: str) -> bool:
        """Tells whether a program of this name has been loaded."""
        return any(self._is_named(code, file) for code in self._images)

    def at(self, code: Code, address: int) -> tuple[LineStart, Sequence[Breakpoint]]:
        """Returns the start of a line that is at an address, and its breakpoints."""
        image = self._images[code]
        start = image.starts(code)[address - code.prepared.address]
        return start, image.breakpoints.get(start.line, ())


class TrapSetter(Observer):
    """Gives each program an unfused image of its own, to hold traps."""

    unfuses = True

    def __init__(self, memory: Memory, traps: Traps) -> None:
        super().__init__(memory)
        self._traps = traps

    def adopt(self, code: Code) -> None:
        self._traps.adopt(code)

    def enter_function(self) -> None:
        """Answers a trap that is reached beneath a host function, where a VM cannot pause."""
        self._traps.arm(Arming.LIFTED)
