"""What the feedback shows of where a program spends its time. *Heat* is how often code ran since the last review."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from emberc.bytecode.opcodes import OPCODES, Operand, decode
from emberc.ir.lowering import ALL, Scope, lower
from emberjit.fusion.forms import INSTRUCTION
from emberjit.native.feedback import ProgramFeedback
from emberjit.native.records import Case
from emberjit.native.reviews import LEAST_SHARE

_AMPLE_HEAT: Final = 400
"""Code with this much is hot whatever its share. Only the long profile of a large program has such code."""
_HEAT_OF_A_CALL: Final = 12
"""What it costs native code to call a function that has none, in the time of fused instructions."""
_WORK_PER_SWITCH: Final = 24
"""Code that does fewer fused instructions than this between two trips to the interpreter is quicker left there."""
_SWITCHING: Final = frozenset(("coroutine.yield", "coroutine.resume", "_resumer", "_host_call", "error"))
_DEEPEST_SWITCH: Final = 2
"""A switch is looked for this many calls deep."""


class Heat:
    """The heat of one program. A *switch* is a call that leaves native code, for a coroutine, an error or the host."""

    def __init__(self, case: Case, profile: ProgramFeedback, builtins: Sequence[str]) -> None:
        self._code = case.code
        self._functions = case.code.program.functions
        self._profile = profile
        self._builtins = builtins
        self.counts = profile.counts - (np.frombuffer(case.reviewed_counts, np.int64) if case.reviewed_counts else 0)
        self.total = 1
        """That of all the programs that were profiled together."""

    @property
    def least(self) -> float:
        """How much heat makes code worth compiling."""
        return max(min(LEAST_SHARE * self.total, _AMPLE_HEAT), 1)

    def at(self, function: int, offset: int) -> int:
        return int(self.counts[self._profile.place_before(function, offset) // INSTRUCTION.size])

    def of(self, function: int) -> int:
        return int(self.counts[self._profile.span_of(function)].sum())

    def calls_of(self, function: int) -> int:
        return int(self.counts[self._code.prepared.entries[function] // INSTRUCTION.size])

    def whole(self, function: int) -> range:
        """Returns the offsets of all of a function's code."""
        return range(self._functions[function].start, self._functions[function].end)

    def hot_functions(self) -> list[int]:
        """Returns the functions that are worth compiling, the hottest first."""
        starts = np.array(self._code.prepared.entries[::-1]) // INSTRUCTION.size
        heats = np.add.reduceat(self.counts, starts)[::-1]
        return [int(function) for function in np.argsort(-heats) if heats[function] >= self.least]

    def is_hot_callee(self, function: int) -> bool:
        """Tells whether a function is worth compiling, given that native code calls it."""
        return 2 * (self.of(function) + _HEAT_OF_A_CALL * self.calls_of(function)) >= self.least

    @functools.cached_property
    def _anonymous_calls(self) -> dict[int, int]:
        return self._profile.anonymous_calls()

    def has_unknown_callers(self, function: int) -> bool:
        """Tells whether many calls of a function come from where it cannot be inlined, such as another program."""
        return 8 * self._anonymous_calls[function] > self._profile.calls_of(function)

    def _jumps_back(self, function: int) -> Iterator[tuple[int, int]]:
        """Yields the offset of each backward jump, and that of its target."""
        offsets = self.whole(function)
        instructions = map(decode, self._code.program.code[offsets.start : offsets.stop].tolist())
        for offset, (opcode, _, distance) in zip(offsets, instructions, strict=True):
            if distance < 0 and OPCODES[opcode].b is Operand.TARGET:
                yield offset, offset + 1 + distance

    def running_loops(self, function: int) -> list[range]:
        """Returns the offsets of each loop that has gone round, outer loops before those inside them."""
        start = self._functions[function].start
        ends = {}
        for offset, header in self._jumps_back(function):
            # A comparison and the jump after it are counted as one, at the comparison.
            has_jumped = any(self.at(function, each) > 0 for each in (offset, max(offset - 1, start)))
            if has_jumped and self.at(function, header) > 0:
                ends[header] = offset
        return [range(header, last + 1) for header, last in sorted(ends.items())]

    # Switches

    def _places(self, function: int, offsets: range) -> range:
        """Returns the indexes of the fused instructions for a range of base code."""
        first, end = (self._profile.place_before(function, offset) for offset in (offsets.start, offsets.stop))
        return range(first // INSTRUCTION.size, end // INSTRUCTION.size)

    def _within(self, function: int, offsets: range) -> int:
        places = self._places(function, offsets)
        return int(self.counts[places.start : places.stop].sum())

    def _switches(self, function: int, offsets: range, depth: int) -> Iterator[int]:
        """Yields the index of each instruction that has switched, or whose callee does little else."""
        for place in self._places(function, offsets):
            if self.counts[place] > 0:
                seen = self._profile.at_place(place * INSTRUCTION.size)
                callees = [each for each in seen.functions if each != function and depth < _DEEPEST_SWITCH]
                if any(self._builtins[builtin] in _SWITCHING for builtin in seen.builtins) or any(
                    self.mostly_switches(callee, self.whole(callee), depth + 1) for callee in callees
                ):
                    yield place

    def mostly_switches(self, function: int, offsets: range, depth: int = 0) -> bool:
        """Tells whether code would leave too often to gain from compiling."""
        switches = sum(int(self.counts[place]) for place in self._switches(function, offsets, depth))
        return switches * _WORK_PER_SWITCH > self._within(function, offsets)

    def after_switches(self, function: int, offsets: range) -> Iterator[range]:
        """Yields the code from each switch to the end of its loop or function, if that is much work to interpret."""
        profile = self._profile
        places = {place * INSTRUCTION.size for place in self._switches(function, offsets, 0)}
        if not places:
            return
        headers = {profile.place_before(function, header) for _, header in self._jumps_back(function)}
        loops = self.running_loops(function)
        for block in lower(self._code.program, Scope(function)).blocks():
            for call, following in itertools.pairwise(op for op in block.ops if op.name != "charge"):
                if call.name == "call" and call.detail != ALL and following.name == "checkpoint":
                    start = following.origin.offset
                    is_free = profile.place_before(function, start) not in headers
                    if is_free and profile.place_doing(function, call.origin.offset) in places:
                        ends = [loop.stop for loop in loops if start in loop] or [self._functions[function].end]
                        rest = range(start, min(ends))
                        least = max(_WORK_PER_SWITCH // 2 * self.at(function, start), self.least)
                        if self._within(function, rest) >= least and not self.mostly_switches(function, rest):
                            yield rest
