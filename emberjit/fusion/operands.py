"""The fuser's model of the stack, and the instructions that it has written so far.

A push writes nothing. It leaves a note of where the value can be had, and the instruction that pops it takes it
from there. Only a note that nothing can use, or that is about to go stale, is written out as a move.
"""

import struct
from typing import Any, Final, NamedTuple

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi import codes
from emberjit.fusion.forms import FILLS, FORM, INSTRUCTION, SITE_BYTES  # fmt: skip

Note = tuple[str, Any]
"""An operand's letter, as in `forms`, and its slot, upvalue, number, tag or string."""

_MOVE, _MOVE_TWO, _LOAD = FORM["MOVE"], FORM["MOVE_TWO"], FORM["LOAD"]
_LOAD_STRING, _GET_UPVALUE = FORM["LOAD_STRING"], FORM["GET_UPVALUE"]
_pack: Final = INSTRUCTION.pack


class Trace(NamedTuple):
    """By offset in base code: the notes before each instruction, and where in the image each label is."""

    notes: dict[int, dict[int, Note]]
    labels: dict[int, int]


def tag_and_payload(note: Note) -> tuple[int, int]:
    """Of a constant that is not a string."""
    kind, value = note
    if kind == "I":
        return codes.INTEGER, value
    if kind == "F":
        return codes.FLOAT, struct.unpack("q", struct.pack("d", value))[0]
    return value, 0


class OperandStack:
    """Slots are given in bytes throughout."""

    def __init__(self) -> None:
        self.strings: dict[bytes, int] = {}
        self.sites: list[int] = []
        self.notes: dict[int, Note] = {}
        self.output: list[bytes] = []
        self.progress = self.live = 0
        self._shared_sites: dict[bytes, int] = {}
        self.unpaired_move: tuple[int, int, int, int] | None = None
        """Where it ends in the output, its target, its source and its `live`."""

    def emit(
        self, form: int, a: int, b: int = 0, c: int = 0, results: int = 1, integer: int = 0, site: int = 0,
        count: int = 0,
    ) -> None:  # fmt: skip
        self.output.append(_pack(form, a, b, c, self.progress, results, self.live, integer, site, count))

    def new_site(self, name: bytes) -> int:
        self.sites.append(self.strings.setdefault(name, len(self.strings)))
        return (len(self.sites) - 1) * SITE_BYTES

    def shared_site(self, text: bytes) -> int:
        """For a string that is only a value, and so caches nothing."""
        if text not in self._shared_sites:
            self._shared_sites[text] = self.new_site(text)
        return self._shared_sites[text]

    def write(self, slot: int, note: Note, results: int = FILLS) -> None:
        kind, value = note
        if kind == "R":
            self._move(slot, value)
        elif kind == "U":
            self.emit(_GET_UPVALUE, slot, value, 0, results)
        elif kind == "S":
            tag = codes.STRING if len(value) <= MAX_SHORT_STRING else codes.LONG_STRING
            self.emit(_LOAD_STRING, slot, 0, tag, results, site=self.shared_site(value))
        else:
            tag, payload = tag_and_payload(note)
            self.emit(_LOAD, slot, 0, tag, results, payload)

    def _move(self, target: int, source: int) -> None:
        earlier = self.unpaired_move
        # A pair has the `live` of its second move, so a pause before it must not lose the source of its first.
        if earlier and earlier[0] == len(self.output) and earlier[3] <= self.live:
            self.output.pop()
            self.emit(_MOVE_TWO, earlier[1], earlier[2], source, FILLS, count=target)
            self.unpaired_move = None
        else:
            self.emit(_MOVE, target, source, 0, FILLS)
            self.unpaired_move = len(self.output), target, source, self.live

    def take(self, slot: int, usable: str) -> Note:
        """Pops a slot as an operand of one of these kinds, or else as itself."""
        note = self.notes.pop(slot, None)
        if note is not None:
            if note[0] in usable:
                return note
            self.write(slot, note)
        return "R", slot

    def take_slot(self, slot: int) -> int:
        found: int = self.take(slot, "R")[1]
        return found

    def fill(self, slot: int) -> int:
        """Makes sure that the slot itself holds its value."""
        if slot in self.notes:
            self.write(slot, self.notes.pop(slot))
        return slot

    def fill_from(self, first: int) -> None:
        if self.notes:
            for slot in [slot for slot in self.notes if slot >= first]:
                self.write(slot, self.notes.pop(slot))

    def before_writing(self, slot: int) -> None:
        if self.notes:
            stale = "R", slot
            for holder in [holder for holder, note in self.notes.items() if note == stale]:
                self.write(holder, self.notes.pop(holder))
            self.notes.pop(slot, None)

    def drop(self, first: int) -> None:
        if self.notes:
            for slot in [slot for slot in self.notes if slot >= first]:
                del self.notes[slot]
