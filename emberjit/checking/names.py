"""Finds what a program does with globals and their fields, by following its stack and its unchanging locals."""

from collections import defaultdict
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Prototype
from emberc.bytecode.verifier import stack_effect
from emberc.source import as_text
from emberjit.checking.variables import READS, Variable, Variables

NamePath = tuple[str, ...]
"""A global and the fields that lead on from it, such as `("string", "format")`. The globals themselves are `()`."""

_LONGEST_PATH: Final = 8
_TESTS: Final = (op.JUMP_IF_FALSE, op.JUMP_IF_TRUE, op.AND, op.OR, op.NOT)
_PROBES: Final = (("type",), ("assert",))
"""To pass a name to one of these is to allow that it may be nil."""
_JUMPS: Final = frozenset(number for number, row in enumerate(op.OPCODES) if row.b is op.Operand.TARGET)


class Write(NamedTuple):
    """An assignment to a global."""

    line: int
    is_nested: bool
    """Whether it is in a function or in a loop."""
    is_function: bool
    """Whether it defines one."""


class Names:
    """What one program reads, tests and assigns."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.variables = Variables(program)
        self.global_reads: set[tuple[int, str]] = set()
        """Each with its line. Reads in an `_ENV` of the script's own making are left out."""
        self.field_reads: set[tuple[int, NamePath]] = set()
        self.global_writes = defaultdict[str, list[Write]](list)
        self.named_writes: set[str] = set()
        """Every name that is assigned as a global, in whichever `_ENV`."""
        self.assigned: set[NamePath] = set()
        self.tested: set[NamePath] = set()
        self.new_tables: set[NamePath] = set()
        """Those that are assigned a constructor with no fields, or with only named ones."""
        self.open_tables: set[NamePath] = set()
        """Those that get fields whose names are computed."""
        self._aliases: dict[Variable, NamePath | None] = {}
        if not self.variables.environment.is_assigned:
            self._aliases[self.variables.environment] = ()
        self._code = [*map(op.decode, program.code.tolist())]
        self._lines = program.lines.tolist()
        for index, function in enumerate(program.functions):
            self._follow(function, is_main=index == 0)

    def _text(self, index: int) -> str:
        name = self.program.pool[index]
        return as_text(name) if isinstance(name, bytes) else ""

    def _loop_ends(self, function: Prototype) -> dict[int, int]:
        """Maps the start of each loop to its last backward jump."""
        code = enumerate(self._code[function.start : function.end], function.start)
        return {offset + 1 + b: offset for offset, (opcode, _, b) in code if opcode in _JUMPS and b < 0}

    def _follow(self, function: Prototype, is_main: bool) -> None:
        """Walks a function in order, with the name, if any, that each slot of the stack holds the value of."""
        stack: list[NamePath | None] = []
        choices_end: set[int] = set()
        loop_ends = self._loop_ends(function)
        nested_until = -1 if is_main else function.end
        for offset in range(function.start, function.end):
            opcode, a, b = self._code[offset]
            depth = self.program.depths[offset]
            del stack[depth:]
            stack += [None] * (depth - len(stack))
            if offset in choices_end and stack:
                self._note_test(stack[-1])
                stack[-1] = None
            for variable in self.variables.declared_at.get(offset, ()):
                if not variable.is_assigned and variable.local.slot < depth:
                    self._aliases[variable] = stack[variable.local.slot]
            if opcode in (op.AND, op.OR):
                choices_end.add(offset + 1 + b)
            nested_until = max(nested_until, loop_ends.get(offset, -1))
            first = depth - stack_effect(opcode, a, b)[0]
            stack[first:] = [self._step(offset, stack[first:], is_nested=offset <= nested_until)]

    def _step(self, offset: int, operands: list[NamePath | None], is_nested: bool) -> NamePath | None:
        """Notes what an instruction does with its operands, and returns the name of what it pushes first."""
        opcode, _, b = self._code[offset]
        line = self._lines[offset]
        variable = self.variables.touched_at.get(offset)
        held = self._aliases.get(variable) if variable else None
        if opcode in READS:
            return held
        if opcode == op.GET_GLOBAL:
            if held == ():
                self.global_reads.add((line, self._text(b)))
            return _field(held, self._text(b))
        if opcode in (op.GET_FIELD, op.GET_METHOD):
            is_literal = self._code[offset - 1][0] == op.LOAD_CONST and self._text(self._code[offset - 1][2])
            is_chosen = self._code[offset - 2][0] in (op.AND, op.OR)
            path = _field(("string",) if is_literal and not is_chosen else operands[0], self._text(b))
            if path and len(path) > 1:
                self.field_reads.add((line, path))
            return path
        if opcode == op.SET_GLOBAL:
            self.named_writes.add(self._text(b))
            if held == ():
                is_function = self._code[offset - 1][0] == op.CLOSURE
                self.global_writes[self._text(b)].append(Write(line, is_nested, is_function))
            self._note_write(_field(held, self._text(b)), offset)
        elif opcode == op.SET_FIELD:
            self._note_write(_field(operands[0], self._text(b)), offset)
        elif opcode == op.SET_INDEX and operands[0] is not None:
            self.open_tables.add(operands[0])
        elif opcode in _TESTS or opcode in (op.EQ, op.NE):
            for operand in operands:
                self._note_test(operand)
        elif opcode in (op.CALL, op.TAIL_CALL) and len(operands) > 1:
            if operands[0] in _PROBES:
                self._note_test(operands[1])
            elif operands[0] in (("rawset",), ("setmetatable",)) and operands[1] is not None:
                self.open_tables.add(operands[1])
        return None

    def _note_test(self, path: NamePath | None) -> None:
        if path:
            self.tested.add(path)

    def _note_write(self, path: NamePath | None, offset: int) -> None:
        if path:
            self.assigned.add(path)
            opcode, count, keys = self._code[offset - 1]
            if opcode == op.NEW_RECORD or (opcode == op.NEW_LIST and not count):
                self.new_tables.add(path)
            if opcode == op.NEW_RECORD and isinstance(names := self.program.pool[keys], tuple):
                self.assigned.update((*path, as_text(name)) for name in names)


def _field(holder: NamePath | None, name: str) -> NamePath | None:
    if holder is None or len(holder) == _LONGEST_PATH:
        return None
    return () if (*holder, name) == ("_G",) else (*holder, name)
