"""The warnings of `emberjit check`."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode import opcodes as op
from emberjit.checking.names import Names
from emberjit.checking.surroundings import Surroundings
from emberjit.checking.variables import Variable

UNDEFINED_GLOBAL: Final = "undefined-global"
UNKNOWN_FIELD: Final = "unknown-field"
STRAY_GLOBAL: Final = "stray-global"
UNUSED_LOCAL: Final = "unused-local"
KINDS: Final = (UNDEFINED_GLOBAL, UNKNOWN_FIELD, STRAY_GLOBAL, UNUSED_LOCAL)

_MOST_SUGGESTIONS: Final = 50
"""Each one compares a name with every other, so a generated file must not ask for thousands."""
_MOST_LINES_SEARCHED: Final = 200_000
_LONGEST_LINE_SEARCHED: Final = 500
_OF_OTHER_LUAS: Final = frozenset(
    "bit bit32 gcinfo getfenv jit loadstring module newproxy setfenv unpack _PROMPT".split()
)
"""Portable code tests for these before it uses them."""
_DECLARATION: Final = re.compile(r"\blocal\s+(?:function\s+(\w+)|([\w\s,<>]+))")


class Finding(NamedTuple):
    """Something in a script that is probably a mistake."""

    line: int
    kind: str
    name: str
    message: str


class _Checker:
    def __init__(self, program: Program, surroundings: Surroundings) -> None:
        self._program = program
        self._surroundings = surroundings
        self._names = Names(program)
        self._locals = {local.name for each in program.functions for local in each.locals if local.name.isidentifier()}
        self._suggestions_left = _MOST_SUGGESTIONS
        self._lines_left = _MOST_LINES_SEARCHED

    def _closest(self, name: str, candidates: Collection[str]) -> str | None:
        self._suggestions_left -= 1
        matches = difflib.get_close_matches(name, candidates, 1, cutoff=0.7) if self._suggestions_left >= 0 else []
        return matches[0] if matches else None

    def _hint(self, name: str, candidates: Collection[str]) -> str:
        closest = self._closest(name, candidates)
        if closest == name:
            return " (the local of that name is not in scope here)"
        return f" (did you mean '{closest}'?)" if closest else ""

    def undefined_globals(self) -> Iterator[Finding]:
        """Finds the reads of globals that are neither provided nor assigned anywhere."""
        names = self._names
        defined = self._surroundings.globals | names.named_writes
        candidates = {name for name in defined if name.isidentifier()} | self._locals
        if any((name,) in names.tested for name in _OF_OTHER_LUAS):
            defined |= _OF_OTHER_LUAS
        for line, name in sorted(names.global_reads):
            if name not in defined and (name,) not in names.assigned:
                yield Finding(line, UNDEFINED_GLOBAL, name, f"undefined global '{name}'{self._hint(name, candidates)}")

    def unknown_fields(self) -> Iterator[Finding]:
        """Finds the reads of fields that a known table lacks, unless the script tests for them or adds them."""
        names = self._names
        for line, path in sorted(names.field_reads):
            holder = path[:-1]
            fields = self._surroundings.fields_of(holder)
            if fields is None or path[-1] in fields or path in names.tested or holder in names.open_tables:
                continue
            if not any(path[:length] in names.assigned for length in range(1, len(path) + 1)):
                closest = self._closest(path[-1], fields)
                name = ".".join(path)
                hint = f" (did you mean '{'.'.join((*holder, closest))}'?)" if closest else ""
                yield Finding(line, UNKNOWN_FIELD, name, f"unknown field '{name}'{hint}")

    def stray_globals(self) -> Iterator[Finding]:
        """Finds the globals that are made only in functions or loops, and those that look like a misspelt local.

        A script's top level makes globals on purpose, for its host or for other chunks.
        """
        read = {name for _, name in self._names.global_reads}
        for name, writes in self._names.global_writes.items():
            if name in self._surroundings.globals or name in _OF_OTHER_LUAS:
                continue
            message = f"assignment to undeclared global '{name}'"
            if all(write.is_nested for write in writes):
                hint = self._hint(name, self._locals) if name not in read or name in self._locals else ""
                yield Finding(writes[0].line, STRAY_GLOBAL, name, message + (hint or " (is 'local' missing?)"))
            elif name not in read and name not in self._locals and not any(write.is_function for write in writes):
                if hint := self._hint(name, self._locals):
                    yield Finding(writes[0].line, STRAY_GLOBAL, name, message + hint)

    def unused_locals(self) -> Iterator[Finding]:
        """Finds the locals that nothing reads, apart from those that a function's or a call's shape asks for."""
        code = enumerate(map(op.decode, self._program.code.tolist()))
        bodies = {offset + 1 + b for offset, (opcode, _, b) in code if opcode in (op.FOR_LOOP, op.FOR_IN_LOOP)}
        for start, together in self._names.variables.declared_at.items():
            for variable in reversed(() if start in bodies else together):
                name = variable.local.name
                if variable.is_read or variable.is_parameter:
                    break  # Those before it hold its place, as in `local ok, problem = pcall(f)`.
                if name.isidentifier() and not name.startswith("_"):
                    yield Finding(self._line_of(variable), UNUSED_LOCAL, name, f"unused local '{name}'")

    def _line_of(self, variable: Variable) -> int:
        """Returns the line that declares a local. Its scope starts where its value ends, which may be far below."""
        last = self._program.line_at(max(variable.local.start - 1, 0))
        for line in range(last, max(last - self._lines_left, 0), -1):
            self._lines_left -= 1
            text = (self._program.source_line(line) or "")[:_LONGEST_LINE_SEARCHED]
            for function, names in _DECLARATION.findall(text):
                if variable.local.name in re.findall(r"\w+", function or names):
                    return line
        return last


def findings_in(program: Program, surroundings: Surroundings) -> list[Finding]:
    """Returns a program's warnings, in the order of their lines."""
    checker = _Checker(program, surroundings)
    checks = checker.undefined_globals, checker.unknown_fields, checker.stray_globals, checker.unused_locals
    return sorted(finding for check in checks for finding in check())
