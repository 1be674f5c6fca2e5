"""Finds a program's lines, branches and functions in its base code, and works out their counts from the code's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberc import Program
from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Prototype
from emberjit.abi.branches import TALLY_PLANE, BranchTally
from emberjit.abi.feedback import FEEDBACK_PLANE
from emberjit.lab.coverage.results import Branch, FileCoverage
from emberjit.runtime.loading.code import Code
from emberkit.structs import WORD

_TESTS: Final = (op.JUMP_IF_FALSE, op.JUMP_IF_TRUE, op.AND, op.OR)
_JUMPS_IF_TRUE: Final = (op.JUMP_IF_TRUE, op.OR)
_LOOPS: Final = (op.FOR_LOOP, op.FOR_IN_LOOP)
_UPKEEP: Final = (op.POP, op.CLOSE, op.MAKE_CELL)
"""The compiler gives these the line of whatever is near, such as an `end`."""
_WRITTEN_OUT: Final = {op.JUMP: re.compile(r"\b(?:break|goto)\b"), op.RETURN: re.compile(r"\breturn\b")}
"""The compiler adds these too, so they count only on a line that has the word for them."""


def read_counts(code: Code) -> np.ndarray:
    """Returns two rows: how often each base instruction ran, and how often a test among them met a true value."""
    derived = code.program.derived
    if read_counts not in derived:
        derived[read_counts] = np.array(code.first_places()) // WORD
    places = derived[read_counts]
    runs = code.prepared.plane(FEEDBACK_PLANE).view(np.int64)
    tallies = code.prepared.plane(TALLY_PLANE).view(np.int64)
    return np.stack([runs[places], tallies[places + BranchTally.FIELDS["truths"].offset // WORD]])


class _Instruction(NamedTuple):
    opcode: int
    a: int
    b: int
    line: int


class _Mapper:
    """Reads one program's counts in terms of its source."""

    def __init__(self, program: Program, counts: np.ndarray) -> None:
        self._program = program
        words = zip(program.code.tolist(), program.lines.tolist(), strict=True)
        self._code = [_Instruction(*op.decode(word), line) for word, line in words]
        self._runs, self._truths = counts.tolist()
        self._jumps_to = defaultdict[int, int](int)
        """How often each offset was reached by a jump, other than that of a `for`."""
        for offset, instruction in enumerate(self._code):
            if instruction.opcode == op.JUMP or instruction.opcode in _TESTS:
                self._jumps_to[self._target(offset)] += self._times_jumped(offset)

    def _target(self, offset: int) -> int:
        return offset + 1 + self._code[offset].b

    def _times_jumped(self, offset: int) -> int:
        opcode = self._code[offset].opcode
        if opcode in _JUMPS_IF_TRUE:
            return int(self._truths[offset])
        return int(self._runs[offset] - (0 if opcode == op.JUMP else self._truths[offset]))

    def _arrivals(self, offset: int) -> int:
        """Returns how often an instruction was reached from before it, by a call, or by the jump of a `for`."""
        return max(int(self._runs[offset] - self._jumps_to[offset]), 0) if offset < len(self._runs) else 0

    def _copies(self, function: Prototype) -> dict[int, int]:
        """Maps the instructions of a `while` condition that is repeated after the body to those before it."""
        copies: dict[int, int] = {}
        for last in range(function.start, function.end):
            if self._code[last].opcode in _TESTS and (body := self._target(last)) <= last:
                pairs = zip(range(last, body - 1, -1), range(body - 1, function.start - 1, -1), strict=False)
                matched = {}
                for copy, original in pairs:
                    if not self._is_alike(self._code[copy], self._code[original]):
                        break
                    matched[copy] = original
                if len(matched) > 1:
                    copies |= matched
        return copies

    @staticmethod
    def _is_alike(one: _Instruction, other: _Instruction) -> bool:
        return one == other or (one.opcode in _TESTS and other.opcode in _TESTS and one.line == other.line)

    def _starts_code(self, offset: int) -> bool:
        """Tells whether an instruction shows that its line has code of the author's."""
        opcode, a, _, line = self._code[offset]
        if opcode == op.JUMP or (opcode == op.RETURN and not a):
            return bool(_WRITTEN_OUT[opcode].search(self._program.source_line(line) or ""))
        # A function is stored, or returned, on the line of its `end`.
        previous = self._code[offset - 1]
        is_at_end = previous.opcode == op.CLOSURE and self._program.functions[previous.b].last_line == line
        return line > 0 and opcode not in _UPKEEP and not is_at_end

    def _lines(self, function: Prototype, copies: dict[int, int]) -> dict[int, int]:
        """Counts each line by its first instruction. The line of a loop counts each time that it is tested."""
        runs = dict(enumerate(self._runs[function.start : function.end], function.start))
        for copy, original in copies.items():
            runs[original] += self._runs[copy]
        lines: dict[int, int] = {}
        for offset, count in runs.items():
            opcode, _, _, line = self._code[offset]
            if opcode in _LOOPS and line in lines:
                lines[line] = max(lines[line], self._arrivals(self._target(offset)) + self._arrivals(offset + 1))
            elif line not in lines and offset not in copies and self._starts_code(offset):
                lines[line] = count
        return lines

    def _branches(self, function: Prototype, copies: dict[int, int]) -> Iterator[Branch]:
        branches: dict[int, Branch] = {}
        for offset in range(function.start, function.end):
            opcode, _, _, line = self._code[offset]
            if opcode in _LOOPS:
                branches[offset] = Branch(line, self._arrivals(self._target(offset)), self._arrivals(offset + 1))
            elif opcode in _TESTS:
                place = copies.get(offset, offset)
                _, true, false = branches.get(place, (line, 0, 0))
                truths = self._truths[offset]
                branches[place] = Branch(line, true + truths, false + max(self._runs[offset] - truths, 0))
        return (branch for branch in branches.values() if branch.line)

    def coverage(self, name: str, digest: str) -> FileCoverage:
        lines: dict[int, int] = {}
        branches: list[Branch] = []
        for function in self._program.functions:
            copies = self._copies(function)
            branches += self._branches(function, copies)
            for line, count in self._lines(function, copies).items():
                lines[line] = max(count, lines.get(line, 0))
        branches.sort(key=lambda branch: branch.line)
        functions = self._program.functions[1:]
        calls = {
            (function.line, title): self._arrivals(function.start)
            for function, title in zip(functions, _distinct_titles(functions), strict=True)
            if function.line
        }
        return FileCoverage(name, digest, dict(sorted(lines.items())), branches, dict(sorted(calls.items())))


def _distinct_titles(functions: Sequence[Prototype]) -> Iterator[str]:
    """Names each function as no other is, since LCOV knows them by name alone."""
    uses = defaultdict[str, int](int)
    for function in functions:
        title = re.sub(r"[^\w.:]", "_", function.name, flags=re.ASCII) or f"<{function.line}>"
        uses[title] += 1
        yield title if uses[title] == 1 else f"{title}#{uses[title]}"


def file_coverage(program: Program, counts: np.ndarray, name: str, digest: str) -> FileCoverage:
    """Returns what the rows of `read_counts` come to."""
    return _Mapper(program, counts).coverage(name, digest)
