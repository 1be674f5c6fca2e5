"""How large a program is on each engine, and which instructions that engine executes for it.

Every translated instruction belongs to one base instruction, and runs as often as that does. So one counted run of
base code gives the counts of all engines, and no timed loop has to count anything.
"""

import dataclasses
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES, Flow, Operand
from emberjit.fusion.forms import FILLS, INSTRUCTION
from emberjit.fusion.image import fuse
from emberjit.lab.machines.designs import operations_of, translate
from emberjit.lab.machines.operations import JUMP_BYTES, Operation
from emberjit.lab.machines.stack import count_depths
from emberjit.lab.machines.verifier import verify

FUSED: Final = "interpreter"

_MOVES: Final = frozenset("MOVE MOVE_TWO LOAD LOAD_NILS LOAD_STRING LDAR STAR LDA_CONSTANT LDA_STRING".split())
_TRANSFERS: Final = ("JUMP", "CALL", "RETURN")
"""An instruction with one of these in its name is not followed at once by the next."""
_OPERAND_BYTES: Final = {Operand.NONE: 0, Operand.BENEATH: 0, Operand.TARGET: JUMP_BYTES}
_VERIFICATIONS: Final = 3


class _Entry(NamedTuple):
    """One instruction of an engine's code, and how many times it ran."""

    name: str
    compact_bytes: int
    only_moves: bool
    is_label: bool
    goes_on: bool
    """Whether the next instruction can be the very next to run."""
    times: int


@dataclasses.dataclass
class Census:
    """The sizes and instruction counts of one engine, summed over programs."""

    engine: str
    by_opcode: Counter[str] = dataclasses.field(default_factory=Counter)
    pairs: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    """Only those that could be fused: neighbours in the code, with no jump to the second."""
    moves: int = 0
    compact_bytes: int = 0
    bytes_as_run: int = 0
    verification_seconds: float = 0.0

    def add(self, program: Program, counts: Sequence[int]) -> None:
        """Adds a program to the totals. `counts` says how often each base instruction ran."""
        image = fuse(program) if self.engine == FUSED else translate(self.engine, program)
        functions = operations_of(self.engine, image)
        self.bytes_as_run += INSTRUCTION.size * sum(map(len, functions))
        if self.engine in (FUSED, "stack"):
            self.verification_seconds += _best_time(lambda: count_depths(program))
        else:
            self.verification_seconds += _best_time(lambda: verify(program, functions))
        previous = None
        is_base = self.engine == "stack"
        for entry in _base_entries(program, counts) if is_base else _translated_entries(program, counts, functions):
            self.compact_bytes += entry.compact_bytes
            if entry.times:
                self.by_opcode[entry.name] += entry.times
                self.moves += entry.times * entry.only_moves
                if previous and previous.goes_on and not entry.is_label:
                    self.pairs[previous.name, entry.name] += entry.times
            previous = entry


def _best_time(job: Callable[[], object]) -> float:
    return min(timeit.repeat(job, "gc.enable()", timer=time.process_time, repeat=_VERIFICATIONS, number=1))


def _targets(program: Program) -> set[int]:
    """Returns the offsets of the base instructions that are jumped to."""
    instructions = enumerate(map(op.decode, program.code.tolist()))
    return {at + 1 + b for at, (opcode, _, b) in instructions if OPCODES[opcode].b is Operand.TARGET}


def _base_entries(program: Program, counts: Sequence[int]) -> Iterator[_Entry]:
    targets = _targets(program)
    for at, (opcode, a, _) in enumerate(map(op.decode, program.code.tolist())):
        row = OPCODES[opcode]
        size = 1 + _OPERAND_BYTES.get(row.a, 1) + _OPERAND_BYTES.get(row.b, 1)
        size -= (opcode, a) in ((op.JUMP, 0), (op.LOAD_NIL, 1))  # A plain jump and a single nil need no count.
        goes_on = row.flow in (Flow.NEXT, Flow.BRANCH) and "CALL" not in row.name
        yield _Entry(row.name, size, row.only_moves, at in targets, goes_on, counts[at])


def _translated_entries(program: Program, counts: Sequence[int], functions: list[list[Operation]]) -> Iterator[_Entry]:
    targets = _targets(program)
    for function, operations in zip(program.functions, functions, strict=True):
        labels = {index + each.jump for index, each in enumerate(operations) if each.jumps}
        worked_at = None
        for index, each in enumerate(operations):
            at = function.start + each.progress - 1
            if each.results != FILLS:
                worked_at = at
            elif worked_at == at and at + 1 not in targets:
                at += 1  # It comes after its base instruction's work, and does not run if that raises an error.
            goes_on = not any(word in each.form for word in _TRANSFERS)
            yield _Entry(each.form, each.compact_bytes, each.form in _MOVES, index in labels, goes_on, counts[at])
