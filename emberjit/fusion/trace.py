"""What the fuser can tell of how fused code stands to base code, for snapshots."""

from typing import Any, Final, NamedTuple

from emberc.bytecode.program import Program
from emberjit.abi import codes
from emberjit.abi.items import bits_of, float_from_bits
from emberjit.fusion.packed import A_FLOAT, A_STRING, LABEL, LETTERS, REACHED, TraceRecord
from emberkit.structs import codec_of

Note = tuple[str, Any]
"""An operand's letter, as in `forms`, and its slot, upvalue, number, tag or string."""

_RECORD: Final = codec_of(TraceRecord)


class Trace(NamedTuple):
    """By offset in base code: the notes before each instruction, and where in the code each label is."""

    notes: dict[int, dict[int, Note]]
    labels: dict[int, int]

    def read(self, program: Program, records: bytes) -> None:
        """Adds what the fuser's `TraceRecord`s say."""
        for offset, kind, slot, value in _RECORD.iter_unpack(records):
            if kind == REACHED:
                self.notes[offset] = {}
            elif kind == LABEL:
                self.labels[offset] = value
            elif kind == A_STRING:
                self.notes[offset][slot] = LETTERS[kind], program.pool[value]
            else:
                self.notes[offset][slot] = LETTERS[kind], float_from_bits(value) if kind == A_FLOAT else value


def tag_and_payload(note: Note) -> tuple[int, int]:
    """Returns the two words of a constant that is not a string."""
    kind, value = note
    if kind == "I":
        return codes.INTEGER, value
    if kind == "F":
        return codes.FLOAT, bits_of(value)
    return value, 0
