"""Reads what the instrumented loop has noted about a program, by position in base code."""

import struct
from collections import Counter
from typing import Final, NamedTuple

import numpy as np

from emberjit.abi.feedback import CALLEE_SLOTS, FEEDBACK_PLANE, FOREIGN_CALLEE, MANY_CALLEES, MIXED_TAGS, TAGS_PLANE
from emberjit.fusion.forms import FUNCTION, INSTRUCTION
from emberjit.native.types import ANY
from emberjit.runtime.loading.code import Code

_RECORD: Final = struct.Struct(f"<q4H{CALLEE_SLOTS}i")
_BOUND_BIT: Final = 2
_SURE_TIMES: Final = 200
_SURE_SHARE: Final = 0.001


class Seen(NamedTuple):
    """One instruction's `emberjit.abi.feedback.Feedback`, decoded. If `times` is zero, nothing is known."""

    times: int = 0
    results: int = 0
    others: int = 0
    facts: int = 0
    place: int = 0
    functions: tuple[int, ...] = ()
    builtins: tuple[int, ...] = ()
    calls_bound: bool = False

    @property
    def calls_unknown(self) -> bool:
        return bool(self.facts & (MANY_CALLEES | FOREIGN_CALLEE))

    @property
    def calls_only_closures(self) -> bool:
        return (
            not self.builtins and not self.facts & MANY_CALLEES and bool(self.functions or self.facts & FOREIGN_CALLEE)
        )

    @property
    def calls_only_builtins(self) -> bool:
        return bool(self.builtins) and not self.functions and not self.facts & MANY_CALLEES


class ProgramFeedback:
    """A program's feedback.

    The VM may go on writing while this reads. Feedback is only ever a guess, so that does no harm.
    """

    def __init__(self, code: Code) -> None:
        self.code = code
        self._functions = code.program.functions
        prepared = code.prepared
        self._feedback = prepared.plane(FEEDBACK_PLANE).data
        self._tags = prepared.plane(TAGS_PLANE)
        self.counts = prepared.plane(FEEDBACK_PLANE).view(np.int64)[:: INSTRUCTION.size // 8].copy()
        self.total = max(int(self.counts.sum()), 1)

    def place_before(self, function: int, offset: int) -> int:
        """Returns where in the image the interpreter goes on from this offset."""
        return self.code.places(function).going_on_from(offset - self._functions[function].start)

    def place_doing(self, function: int, offset: int) -> int:
        """Returns where in the image the last fused instruction lies that does this offset's work."""
        return self.code.places(function).doing(offset - self._functions[function].start)[-1]

    def times_reached(self, function: int, offset: int) -> int:
        return int(self.counts[self.place_before(function, offset) // INSTRUCTION.size])

    def calls_of(self, function: int) -> int:
        return int(self.counts[self.code.prepared.entries[function] // INSTRUCTION.size])

    def span_of(self, function: int) -> slice:
        """Returns the function's instructions as a slice of `counts`."""
        first = (self.code.prepared.entries[function] + FUNCTION.size) // INSTRUCTION.size
        return slice(first, first + len(self.code.places(function)))

    def work_of(self, function: int) -> int:
        """Counts the fused instructions that the function has run."""
        return int(self.counts[self.span_of(function)].sum())

    def is_sure(self, times: int) -> bool:
        """Tells whether something that has been seen this often is likely to have shown all that it does."""
        return times >= _SURE_TIMES or times >= _SURE_SHARE * self.total

    def anonymous_calls(self) -> dict[int, int]:
        """Counts for each function the calls that no instruction's record accounts for."""
        listed = Counter[int]()
        for index in np.flatnonzero(self.counts).tolist():
            seen = self.at_place(index * INSTRUCTION.size)
            listed.update(dict.fromkeys(() if seen.calls_unknown else seen.functions, seen.times))
        return {function: self.calls_of(function) - listed[function] for function in range(len(self._functions))}

    def at(self, function: int, offset: int) -> Seen:
        """Returns the feedback for a base instruction.

        An instruction that fusion has made into an operand has no record.
        """
        places = self.code.places(function).doing(offset - self._functions[function].start)
        return self.at_place(places[-1]) if places else Seen()

    def at_place(self, place: int) -> Seen:
        """Returns the feedback for the fused instruction at this place in the image."""
        times, results, others, facts, where, *callees = _RECORD.unpack_from(self._feedback, place)
        address = self.code.prepared.address + place
        # `Feedback.callees` marks a built-in with its lowest bit, and keeps its number above the lowest two.
        functions = tuple(self.code.index_at(address + callee) for callee in callees if callee and not callee & 1)
        builtins = [callee for callee in callees if callee & 1]
        calls_bound = any(callee & _BOUND_BIT for callee in builtins)
        return Seen(times, results, others, facts, where, functions, tuple(each >> 2 for each in builtins), calls_bound)

    def types_at(self, function: int, offset: int) -> list[int]:
        """Returns the types seen in the first slots, at the start of a function or a loop."""
        place = self.place_before(function, offset)
        # Each slot has four bits: zero if nothing was seen, its tag plus one, or `MIXED_TAGS`.
        nibbles = [
            byte >> shift & MIXED_TAGS
            for byte in self._tags[place : place + INSTRUCTION.size].tolist()
            for shift in (0, 4)
        ]
        return [1 << nibble - 1 if 0 < nibble < MIXED_TAGS else ANY for nibble in nibbles]
