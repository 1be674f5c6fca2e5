"""Translated instructions as records: what their operands are, how they read, and how small they could be."""

import struct
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberc.bytecode.disassembler import literal
from emberc.source import clip
from emberc.watching import watched
from emberjit.abi import codes
from emberjit.fusion.forms import (
    ARITHMETIC,
    BITWISE,
    CALLS,
    FORMS,
    FUNCTION,
    INSTRUCTION,
    KEEP_ALL,
    SITE_BYTES,
    SLOT_BYTES,
    UPVALUE_BYTES,
)
from emberjit.fusion.image import Image
from emberjit.lab.machines.loops.forms import CONVERSIONS, Conversion

JUMP_BYTES: Final = 2

_CAPTURES: Final = 5
"""The field of a function's header that locates its captures, which follow its last instruction."""
_WIDEST_STRING: Final = 48


class Operation(NamedTuple):
    """A decoded instruction. Its fields are those of `INSTRUCTION`, but a jump counts instructions, not bytes."""

    form: str
    a: int = 0
    b: int = 0
    c: int = 0
    progress: int = 0
    results: int = 1
    live: int = 0
    integer: int = 0
    jump: int = 0
    """The distance to jump, or the site."""
    amount: int = 0
    """The refund, or the count."""

    @property
    def operands(self) -> tuple[str, ...]:
        """The operands, in the notation of `OPERANDS`."""
        return OPERANDS[self.form]

    @property
    def written_operands(self) -> list[str]:
        """The operands that a listing shows, which are all but the accumulator."""
        return [operand for operand in self.operands if not operand.endswith("acc")]

    @property
    def jumps(self) -> bool:
        """Whether the instruction can jump."""
        return "jump" in self.operands

    @property
    def compact_bytes(self) -> int:
        """The size in a compact encoding: a byte for the opcode and for each operand, and two for a jump.

        Nil, false and true are opcodes.
        """
        is_opcode = self.form in ("LOAD", "LDA_CONSTANT") and self.c <= codes.TRUE
        return 1 + sum(JUMP_BYTES if operand == "jump" else 1 for operand in self.written_operands) - is_opcode


def decode(data: bytes | memoryview, forms: Sequence[str]) -> list[Operation]:
    """Unpacks instructions whose opcodes are indices into `forms`."""
    # The opcode field holds the form's number in each of its two bytes.
    operations = [
        Operation(forms[opcode & 0xFF], *fields) for opcode, *fields in watched(INSTRUCTION.iter_unpack(data))
    ]
    return [each._replace(jump=each.jump // INSTRUCTION.size) if each.jumps else each for each in watched(operations)]


def encode(operations: Sequence[Operation], forms: Sequence[str]) -> bytes:
    """Packs instructions, as the reverse of `decode`."""
    opcodes = {form: number << 8 | number for number, form in enumerate(forms)}
    in_bytes = (
        each._replace(jump=each.jump * INSTRUCTION.size) if each.jumps else each for each in watched(operations)
    )
    return b"".join(INSTRUCTION.pack(opcodes[each.form], *each[1:]) for each in in_bytes)


def functions_of(image: Image, forms: Sequence[str]) -> list[list[Operation]]:
    """Decodes the instructions of each function in an image."""
    ends = [entry + FUNCTION.unpack_from(image.data, entry)[_CAPTURES] for entry in image.entries]
    return [decode(image.data[at + FUNCTION.size : end], forms) for at, end in zip(image.entries, ends, strict=True)]


# An operand is a field that names a register, or one of the words in `_describe`. `>a` is a register that is written,
# `b..` is the first of several, `#c` is a field that holds a plain number, and `acc` is the accumulator.

_FIRST: Final = {"R": "b", "U": "upvalue", "I": "integer", "F": "float"}
_SECOND: Final = {"R": "c", "I": "integer", "F": "float", "V": "constant", "S": "string", "T": "tag"}
_IRREGULAR: Final = {
    "MOVE": ">a b",
    "MOVE_TWO": ">a b >amount c",
    "LOAD": ">a constant",
    "LOAD_NILS": ">a #amount",
    "LOAD_STRING": ">a name",
    "GET_CELL": ">a b",
    "SET_CELL": "b c",
    "GET_UPVALUE": ">a upvalue",
    "SET_UPVALUE": "upvalue c",
    "CLOSURE": ">a function",
    "GET_METHOD": ">a b name",
    "NEW_RECORD": ">a b.. name",
    "EXTEND": "b.. integer",
    "JUMP": "jump",
    "FOR_IN_CALL": "b.. #results",
    "RETURN_NONE": "",
    "RETURN_R": "b",
    "RETURN_V": "constant",
    "RETURN": "b.. #amount",
    "VARARG": ">a #results",
    **dict.fromkeys(("MAKE_CELL", "MARK_CLOSE", "CLOSE"), "a"),
    **dict.fromkeys(("NEW_LIST", "NEW_LIST_OPEN", "CONCAT"), ">a b.. #amount"),
    **dict.fromkeys(("NEG", "BNOT", "NOT"), ">a b"),
    **dict.fromkeys(("EQ", "NE", "LT", "LE", "GT", "GE"), ">a b c"),
    **dict.fromkeys(("IF_TRUE", "UNLESS_TRUE"), "b jump"),
    **dict.fromkeys(("AND", "OR"), ">a b jump"),
    **dict.fromkeys(("FOR_PREPARE", "FOR_LOOP", "FOR_IN_LOOP"), "a jump"),
    **dict.fromkeys(("CALL", "CALL_OPEN"), ">a b.. #c #results"),
    **dict.fromkeys(("TAIL_CALL", "TAIL_CALL_OPEN"), "b.. #c"),
    **dict.fromkeys(("NOTHING", "ENTER"), ""),
}


def _operands_of(form: str) -> str:
    """Returns a fused form's operands, separated by spaces."""
    if form in _IRREGULAR:
        return _IRREGULAR[form]
    name, _, suffix = form.rpartition("_")
    first = _FIRST[suffix[0]]
    last = suffix[-1]
    if name in CALLS:
        return f"{_IRREGULAR[name]} callee"
    if name in ARITHMETIC + BITWISE:
        return f">a {first} {_SECOND[last]}"
    if name in ("GET_FIELD", "LEN"):
        return f">a {first}" + " name" * (name == "GET_FIELD")
    if name == "SET_FIELD":
        return f"{first} name {_SECOND[last]}"
    if name == "GET_INDEX":
        return f">a {first} {'c' if last == 'R' else '#amount'}"
    if name == "SET_INDEX":
        return f"{first} {'a' if suffix[1] == 'R' else '#amount'} {_SECOND[last]}"
    return f"{first} {_SECOND[last]} jump"


def _converted(form: str, conversion: Conversion) -> tuple[str, ...]:
    """Returns the operands of a form's counterpart on the accumulator machine."""
    changes = {conversion.takes: "acc", ">a": ">acc"}
    return tuple(changes.get(operand, operand) for operand in _operands_of(form).split() if operand != "tag")


OPERANDS: Final = {
    **{form: tuple(_operands_of(form).split()) for form in (*FORMS, "GT", "GE")},
    **{conversion.form: _converted(form, conversion) for form, conversion in CONVERSIONS.items()},
    "LDAR": (">acc", "b"),
    "STAR": (">a", "acc"),
}


def _constant_text(tag: int, payload: int) -> str:
    if tag <= codes.TRUE:
        return ("nil", "false", "true")[tag]
    return repr(struct.unpack("d", struct.pack("q", payload))[0] if tag == codes.FLOAT else payload)


def _describe(operation: Operation, operand: str, index: int, image: Image) -> str:
    """Returns one operand as a listing shows it."""
    match operand.strip(">."):
        case "a" | "b" | "c" | "amount" as field:
            return f"r{getattr(operation, field) // SLOT_BYTES}" + ".." * operand.endswith(".")
        case "#results" if operation.results == KEEP_ALL:
            return "open"
        case "#c" | "#amount" | "#results" | "integer":
            return str(getattr(operation, operand.lstrip("#")))
        case "float":
            return _constant_text(codes.FLOAT, operation.integer)
        case "constant" | "tag":
            return _constant_text(operation.c, operation.integer)
        case "name" | "string":
            site = operation.jump if operand == "name" else operation.integer
            return clip(literal(image.strings[image.sites[site // SITE_BYTES]]), _WIDEST_STRING)
        case "upvalue":
            return f"u{operation.b // UPVALUE_BYTES}"
        case "jump":
            return f"to {index + operation.jump}"
        case word:
            return word


def text_of(operation: Operation, index: int, image: Image) -> str:
    """Returns an instruction as a listing shows it. `index` is its place in its function."""
    operands = ", ".join(_describe(operation, operand, index, image) for operand in operation.written_operands)
    return f"{operation.form} {operands}".rstrip()
