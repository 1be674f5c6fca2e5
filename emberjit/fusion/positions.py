"""Maps between places in fused code and in base code, for whatever must leave one and come back to it.

Fused code leaves some slots unwritten, with notes in their place. To leave, those slots are filled in. Coming
back needs nothing undone, since every note's source still holds its value.
"""

import bisect
from collections.abc import Callable
from typing import Final

from emberc.bytecode.program import Program
from emberjit.fusion.forms import FILLS, FUNCTION, INSTRUCTION
from emberjit.fusion.image import Image
from emberjit.fusion.trace import Note, Trace

_PROGRESS = 4
_RESULTS = 5
"""Indexes among the fields of `INSTRUCTION`."""
_CAPTURES: Final = 5
"""The field of `FUNCTION` that says where its captures start, which is where its instructions end."""


class Notes:
    """What fused code has not yet written at each base instruction."""

    def __init__(self, program: Program, translate: Callable[..., Image]) -> None:
        self._trace = Trace({}, {})
        translate(program, trace=self._trace)

    def is_absorbed(self, offset: int) -> bool:
        """Tells whether the fused instruction before this base instruction did its work too."""
        return offset not in self._trace.notes

    def before(self, offset: int, place: int) -> dict[int, Note]:
        """Returns the notes before a base instruction, by slot in bytes. `place` is where the fused code stands."""
        is_past_label = place >= self._trace.labels.get(offset, place + 1)
        return {} if is_past_label else self._trace.notes[offset]


class Places:
    """Where in an image each base instruction of one function is done."""

    def __init__(self, image_data: memoryview, entry: int) -> None:
        header = FUNCTION.unpack_from(image_data, entry)
        self._start = entry + FUNCTION.size
        instructions = [*INSTRUCTION.iter_unpack(image_data[self._start : entry + header[_CAPTURES]])]
        self._progress = [fields[_PROGRESS] for fields in instructions]
        self._fills = [fields[_RESULTS] == FILLS for fields in instructions]

    def __len__(self) -> int:
        return len(self._progress)

    def _of(self, position: int) -> range:
        """Returns the indexes of the fused instructions that belong to a base instruction."""
        return range(bisect.bisect_right(self._progress, position), bisect.bisect_right(self._progress, position + 1))

    def _place(self, index: int) -> int:
        return self._start + index * INSTRUCTION.size

    def going_on_from(self, position: int) -> int:
        """Returns the first fused instruction that is due once the base instructions before `position` are done."""
        return self._place(self._of(position).start)

    def doing(self, position: int) -> list[int]:
        """Returns the fused instructions that do a base instruction's own work. The last is the one that may call."""
        return [self._place(index) for index in self._of(position) if not self._fills[index]]
