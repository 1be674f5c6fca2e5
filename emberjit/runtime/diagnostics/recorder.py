"""The host's side of a recording: the memory that the instrumented loop writes to, and names for its addresses."""

import bisect
import operator
import weakref
from collections.abc import Iterable
from typing import Any, Final

import numpy as np

from emberc.bytecode.opcodes import OPCODES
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
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.runtime.diagnostics.history import History, Place
from emberjit.runtime.diagnostics.origins import Origins
from emberjit.runtime.loading.code import Code
from emberjit.runtime.memory import Memory
from emberkit.structs import Struct

_FEWEST_CODES_PRUNED: Final = 64
_BUILTIN_RANGE: Final = 1 << 10


def _records(layout: type[Struct], count: int) -> np.ndarray:
    """Returns zeroed structs, as a structured array."""
    fields = {name: (field.format, field.offset) for name, field in layout.FIELDS.items()}
    formats, offsets = zip(*fields.values(), strict=True)
    shape: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": layout.SIZE}
    return np.zeros(count, np.dtype(shape))


class Recorder(InstructionCounter):
    """Keeps a VM's history and its profile."""

    _prune_at = _FEWEST_CODES_PRUNED
    """How many programs it may hold before it lets some go."""

    def __init__(self, memory: Memory, history: int = 0, tail_calls: bool = True) -> None:
        if not 0 <= (history := operator.index(history)) <= LONGEST_HISTORY:
            raise ValueError(f"history must be from 0 to {LONGEST_HISTORY:,} events, not {history:,}")
        super().__init__(memory)
        self._history_length = history
        self._record = _records(Recording, 1)
        self._ring = _records(RingEvent, max(history, 1))
        self._fields = self._record[0]
        self._fields["ring_size"] = len(self._ring)
        self._fields["keeps_callers"] = not tail_calls
        self._attach()

    def _attach(self) -> None:
        """Tells the kernels where the recording and its ring are."""
        self._fields["ring"] = self._ring.ctypes.data
        self.memory.raw.recording = self._record.ctypes.data

    def for_fork(self, memory: Memory) -> "Recorder":
        """Returns a recorder with a copy of the history, and no profile."""
        clone = Recorder(memory, self._history_length)
        clone._record[:] = self._record
        clone.codes = self.codes.copy()
        clone._ring[: self._event_count] = self._ring[: self._event_count]
        clone._fields["node_count"] = 0
        clone._attach()
        return clone

    @property
    def _event_count(self) -> int:
        return int(self._fields["event_count"])

    def events(self) -> np.ndarray:
        """Returns a copy of the events in the ring, oldest first."""
        count = self._event_count
        return np.roll(self._ring[:count], -(count % len(self._ring)))

    def adopt(self, code: Code) -> None:
        """Keeps a program, so that its addresses can be named."""
        if not self.is_counting and len(self.codes) >= self._prune_at:
            self._prune()
        self.codes.append(code)

    def _prune(self) -> None:
        """Lets go of the code that no event refers to, unless something else holds it and may yet run it."""
        addresses = np.unique(self.events()["address"]).tolist()
        references = [weakref.ref(code) for code in self.codes]
        self.codes = [*set(map(Names(self.memory, self.codes).code_at, addresses))]
        self.codes = [code for reference in references if (code := reference())]
        self._prune_at = 2 * len(self.codes) + _FEWEST_CODES_PRUNED

    def history(self) -> History | None:
        """Returns the latest events with their names, or None if the VM keeps none."""
        if not self._history_length:
            return None
        events = self.events()
        names = Names(self.memory, self.codes)
        # Address and built-in are packed into one integer, so that each distinct pair is named once.
        sites, numbers = np.unique(events["address"] * _BUILTIN_RANGE + (events["builtin"] + 1), return_inverse=True)
        places = [names.place(site // _BUILTIN_RANGE, site % _BUILTIN_RANGE - 1) for site in sites.tolist()]
        return History(events, places, numbers, self._event_count)

    def start_profile(self) -> None:
        """Makes the instrumented loop build a call tree from now on."""
        self._nodes = _records(CallNode, MOST_NODES)
        self._buckets = np.zeros(1 << BUCKET_BITS, np.uint32)
        fields = self._fields
        unplaced = self._record.ctypes.data + Recording.FIELDS["unplaced_fuel"].offset
        fields["nodes"] = self._nodes.ctypes.data
        fields["buckets"] = self._buckets.ctypes.data
        fields["node_count"] = OVERFLOW + 1
        fields["line_fuel"] = unplaced
        fields["spent"] = self.memory.fuel_spent

    def end_profile(self) -> tuple[np.ndarray, int]:
        """Stops profiling, and returns the tree's nodes and the fuel that belongs to no line."""
        self.memory.kernels.charge_step(self.memory.address, self.memory.fuel_spent)
        nodes = self._nodes[: self._fields["node_count"]]
        self._fields["node_count"] = 0
        nodes["total"] += np.where(nodes["outermost"], self._fields["spent"] - nodes["began"], 0)
        return nodes, int(self._fields["unplaced_fuel"])


class Names:
    """Says what the addresses in a recording stand for."""

    def __init__(self, memory: Memory, codes: Iterable[Code]) -> None:
        self._kernels = memory.kernels
        self._builtins = memory.kernels.builtin_names
        self._codes = sorted(codes, key=lambda code: code.prepared.address)

    def code_at(self, address: int) -> Code:
        """Returns the program that holds an address."""
        return self._codes[bisect.bisect_right(self._codes, address, key=lambda code: code.prepared.address) - 1]

    def function_at(self, address: int) -> str:
        """Returns the title of the function that holds an address."""
        code = self.code_at(address)
        return code.title(code.index_at(address))

    def place(self, address: int, builtin: int) -> Place:
        """Describes an event at this address, in the function there or in the built-in that it calls."""
        code = self.code_at(address)
        program = code.program
        offset = code.offset_at(address)
        line = program.line_at(offset)
        opcode = OPCODES[program.instruction(offset)[0]].name
        name = self.function_at(address) if builtin == NO_BUILTIN else self.builtin_called_at(address, builtin)
        return Place(name, code.name, line, offset, opcode, program.source_line(line) or "")

    def public_builtin(self, number: int) -> str | None:
        """Returns a built-in's name, or None if scripts do not know it by one."""
        return None if self._builtins[number].startswith("_") else self._builtins[number]

    def builtin_called_at(self, address: int, number: int) -> str:
        """Names a built-in. One without a name of its own goes by the variable or field that it was called through."""
        if name := self.public_builtin(number):
            return name
        code = self.code_at(address)
        origin = Origins(self._kernels, code, code.index_at(address)).operand(code.offset_at(address), 0)
        return origin[1] if origin else "?"
