"""Fused code for reading. `r2` is a slot and `u0` an upvalue."""

from collections.abc import Iterator
from typing import Final

from emberc.bytecode.disassembler import literal
from emberc.bytecode.display import with_source
from emberc.bytecode.program import Program
from emberc.source import clip
from emberjit.abi import codes
from emberjit.abi.items import float_from_bits
from emberjit.fusion import forms
from emberjit.fusion.forms import FORMS, FUNCTION, INSTRUCTION, SITE_BYTES, SLOT_BYTES, UPVALUE_BYTES
from emberjit.fusion.image import Image, fuse
from emberjit.fusion.positions import Places

_WIDEST_STRING: Final = 48
_FORM_WIDTH: Final = max(map(len, FORMS))
_KEYWORDS: Final = {codes.NIL: "nil", codes.FALSE: "false", codes.TRUE: "true"}

# `_Instruction._word` explains the words of a layout. A form with a suffix goes by its stem.
_LAYOUTS: Final = {
    **dict.fromkeys(("MOVE", "GET_CELL", "NEG", "BNOT", "NOT"), "a b"),
    **dict.fromkeys(("EQ", "NE", "LT", "LE"), "a b c"),
    **dict.fromkeys(("MAKE_CELL", "MARK_CLOSE", "CLOSE"), "a"),
    **dict.fromkeys(("NEW_LIST", "NEW_LIST_OPEN", "NEW_RECORD", "CONCAT"), "a b count"),
    **dict.fromkeys(("FOR_PREPARE", "FOR_LOOP", "FOR_IN_LOOP"), "a target"),
    **dict.fromkeys(("IF_TRUE", "UNLESS_TRUE"), "b target"),
    **dict.fromkeys(("AND", "OR"), "a b target"),
    **dict.fromkeys(("RETURN_NONE", "NOTHING", "ENTER"), ""),
    **dict.fromkeys((*forms.ARITHMETIC, *forms.BITWISE), "a first second"),
    **{f"{sense}_{test}": "first second target" for sense in forms.SENSES for test in ("LT", "LE", "EQ")},
    **dict.fromkeys(("CALL", "CALL_OPEN"), "a callee arguments results"),
    **dict.fromkeys(("TAIL_CALL", "TAIL_CALL_OPEN"), "callee arguments"),
    "MOVE_TWO": "a b other_target c",
    "LOAD": "a constant",
    "LOAD_NILS": "a count",
    "LOAD_STRING": "a name",
    "SET_CELL": "b c",
    "GET_UPVALUE": "a upvalue",
    "SET_UPVALUE": "upvalue c",
    "CLOSURE": "a function",
    "GET_FIELD": "a first name",
    "GET_METHOD": "a b name",
    "SET_FIELD": "first name second",
    "GET_INDEX": "a first key",
    "SET_INDEX": "first key second",
    "EXTEND": "b integer",
    "LEN": "a first",
    "JUMP": "target",
    "FOR_IN_CALL": "a b results",
    "RETURN": "b count",
    "RETURN_R": "b",
    "RETURN_V": "constant",
    "VARARG": "a results",
}


def _slot(byte_offset: int) -> str:
    return f"r{byte_offset // SLOT_BYTES}"


class _Instruction:
    """One fused instruction, which prints as its form and operands."""

    def __init__(self, image: Image, place: int, number: int) -> None:
        self.image = image
        self.place = place
        self.number = number
        fields = INSTRUCTION.unpack_from(image.data, place)
        opcode, self.a, self.b, self.c, self.progress, self.results, _, self.integer, self.site, self.count = fields
        self.form = FORMS[opcode & 0xFF]
        self.stem = self.form if self.form in _LAYOUTS else self.form.rpartition("_")[0]
        self.suffix = self.form[len(self.stem) + 1 :]

    def __str__(self) -> str:
        return f"{self.form:{_FORM_WIDTH}} {', '.join(map(self._word, _LAYOUTS[self.stem].split()))}".rstrip()

    def _string(self, site: int) -> str:
        return clip(literal(self.image.strings[self.image.sites[site // SITE_BYTES]]), _WIDEST_STRING)

    def _operand(self, letter: str, place: int) -> str:
        """Writes an operand of the kind that a letter of the form's suffix gives.

        R is a slot, U an upvalue, S a string, I an integer, F a float, and V a constant with its tag in `c`.
        """
        if letter in "RU":
            return _slot(place) if letter == "R" else f"u{place // UPVALUE_BYTES}"
        if letter == "S":
            return self._string(self.integer)
        tag = {"I": codes.INTEGER, "F": codes.FLOAT}.get(letter, self.c)
        number = float_from_bits(self.integer) if tag == codes.FLOAT else self.integer
        return _KEYWORDS.get(tag) or literal(number)

    def _word(self, word: str) -> str:
        """Writes the operand that one word of a layout stands for."""
        match word:
            case "a" | "b" | "c":
                return _slot(getattr(self, word))
            case "first":
                return self._operand(self.suffix[0], self.b)
            case "second":
                return self._operand(self.suffix[-1], self.c)
            case "key":
                return (
                    _slot(self.c if self.stem == "GET_INDEX" else self.a) if self.suffix[1] == "R" else str(self.count)
                )
            case "callee":
                return self._operand(self.suffix, self.count) if self.suffix else _slot(self.b)
            case "upvalue" | "constant":
                return self._operand("U" if word == "upvalue" else "V", self.b)
            case "other_target":
                return _slot(self.count)
            case "name":
                return self._string(self.site)
            case "target":
                return f"to {self.number + self.site // INSTRUCTION.size}"
            case "function":
                return f"function {self.image.entries.index(self.place + self.integer)}"
            case "arguments":
                return f"{self.c} from {_slot(self.b + SLOT_BYTES)}"
            case "results":
                return f"keep {'all' if self.results == forms.KEEP_ALL else self.results}"
        return str(getattr(self, word))


def listing(program: Program) -> str:
    """Lists each fused instruction, with the offset of the base instruction whose work it does."""
    image = fuse(program)

    def rows(index: int) -> Iterator[tuple[int, str]]:
        entry = image.entries[index]
        for number in range(len(Places(memoryview(image.data), entry))):
            instruction = _Instruction(image, entry + FUNCTION.size + number * INSTRUCTION.size, number)
            offset = program.functions[index].start + instruction.progress - 1
            yield offset, f"{number:6} {offset:5}  {instruction}"

    return with_source(program, "number  base", rows)
