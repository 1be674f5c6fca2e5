"""The host's side of a recording: the memory that the instrumented loop writes to, and names for its addresses."""

import bisect
import operator
import weakref
from collections.abc import Iterable
from typing import Any, Final

import numpy as np

from emberc.bytecode.opcodes import OPCODES, decode
from emberc.bytecode.origins import describe_operand
from emberjit.abi.recording import (
    BUCKET_BITS,
    LONGEST_HISTORY,
    MOST_NODES,
    NO_BUILTIN,
    OVERFLOW,
    CallNode,
    Recording,
    RingEvent,
)
from emberjit.runtime.code import Code
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.runtime.diagnostics.history import History, Place
from emberjit.runtime.memory import Memory
from emberkit.structs import Struct

_FEWEST_CODES_PRUNED: Final = 64
_BUILTIN_RANGE: Final = 1 << 10


def _records(layout: type[Struct], count: int) -> np.ndarray:
    """Zeroed structs, as a structured array."""
    fields = {name: (field.format, field.offset) for name, field in layout.FIELDS.items()}
    formats, offsets = zip(*fields.values(), strict=True)
    shape: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": layout.SIZE}
    return np.zeros(count, np.dtype(shape))


class Recorder(InstructionCounter):
    """Keeps a VM's history and its profile."""

    prune_at = _FEWEST_CODES_PRUNED

    def __init__(self, memory: Memory, history: int = 0, tail_calls: bool = True) -> None:
        if not 0 <= (history := operator.index(history)) <= LONGEST_HISTORY:
            raise ValueError(f"history must be from 0 to {LONGEST_HISTORY:,} events, not {history:,}")
        super().__init__(memory)
        self._history_length = history
        self._record, self._ring = _records(Recording, 1), _records(RingEvent, max(history, 1))
        self._fields = self._record[0]
        self._fields["ring_size"], self._fields["keeps_callers"] = len(self._ring), not tail_calls
        self._attach()

    def _attach(self) -> None:
        self._fields["ring"], self.memory.raw.recording = self._ring.ctypes.data, self._record.ctypes.data

    def for_fork(self, memory: Memory) -> "Recorder":
        clone = Recorder(memory, self._history_length)
        clone._record[:], clone.codes = self._record, self.codes.copy()
        clone._ring[: self._event_count] = self._ring[: self._event_count]
        clone._fields["node_count"] = 0
        clone._attach()
        return clone

    @property
    def _event_count(self) -> int:
        return int(self._fields["event_count"])

    def events(self) -> np.ndarray:
        """A copy of those in the ring, oldest first."""
        count = self._event_count
        return np.roll(self._ring[:count], -(count % len(self._ring)))

    def adopt(self, code: Code) -> None:
        if len(self.codes) >= self.prune_at:
            self._prune()
        self.codes.append(code)

    def _prune(self) -> None:
        """Lets go of the code that no event refers to, unless something else holds it and may yet run it."""
        addresses = np.unique(self.events()["address"]).tolist()
        references = [weakref.ref(code) for code in self.codes]
        self.codes = [*set(map(Names(self.memory, self.codes).code_at, addresses))]
        self.codes = [code for reference in references if (code := reference())]
        self.prune_at = 2 * len(self.codes) + _FEWEST_CODES_PRUNED

    def history(self) -> History | None:
        if not self._history_length:
            return None
        events, names = self.events(), Names(self.memory, self.codes)
        sites, numbers = np.unique(events["address"] * _BUILTIN_RANGE + (events["builtin"] + 1), return_inverse=True)
        places = [names.place(site // _BUILTIN_RANGE, site % _BUILTIN_RANGE - 1) for site in sites.tolist()]
        return History(events, places, numbers, self._event_count)

    @property
    def _spent(self) -> int:
        return int(self.memory.raw.fuel_granted - self.memory.raw.fuel)

    def start_profile(self) -> None:
        self._nodes, self._buckets = _records(CallNode, MOST_NODES), np.zeros(1 << BUCKET_BITS, np.uint32)
        fields, unplaced = self._fields, self._record.ctypes.data + Recording.FIELDS["unplaced_fuel"].offset
        fields["nodes"], fields["buckets"] = self._nodes.ctypes.data, self._buckets.ctypes.data
        fields["node_count"], fields["line_fuel"], fields["spent"] = OVERFLOW + 1, unplaced, self._spent

    def end_profile(self) -> tuple[np.ndarray, int]:
        """Gives the tree's nodes, and the fuel that belongs to no line."""
        self.memory.kernels.charge_step(self.memory.address, self._spent)
        nodes, self._fields["node_count"] = self._nodes[: self._fields["node_count"]], 0
        return nodes, int(self._fields["unplaced_fuel"])


class Names:
    """Says what the addresses in a recording stand for."""

    def __init__(self, memory: Memory, codes: Iterable[Code]) -> None:
        self._builtins = memory.kernels.bundle.builtins
        self._codes = sorted(codes, key=lambda code: code.prepared.address)

    def code_at(self, address: int) -> Code:
        return self._codes[bisect.bisect_right(self._codes, address, key=lambda code: code.prepared.address) - 1]

    def function_at(self, address: int) -> str:
        code = self.code_at(address)
        function = code.function_at(address)
        return function.name or (f"<{code.name}:{function.line}>" if function.start else "main chunk")

    def place(self, address: int, builtin: int) -> Place:
        code = self.code_at(address)
        program, offset = code.program, code.offset_at(address)
        line, opcode = int(program.lines[offset]), OPCODES[decode(int(program.code[offset]))[0]].name
        name = self.function_at(address) if builtin == NO_BUILTIN else self.builtin_called_at(address, builtin)
        return Place(name, code.name, line, offset, opcode, program.source_line(line) or "")

    def public_builtin(self, number: int) -> str | None:
        return None if self._builtins[number].startswith("_") else self._builtins[number]

    def builtin_called_at(self, address: int, number: int) -> str:
        """One without a name of its own goes by the variable or field that it was called through."""
        code = self.code_at(address)
        name = self.public_builtin(number)
        return name or (describe_operand(code.program, code.offset_at(address), 0) or ("", "?"))[1]
