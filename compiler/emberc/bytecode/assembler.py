"""Reads the text form: one label, directive or instruction on a line, and comments after `;`."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from emberc import limits
from emberc.bytecode.disassembler import POOL_OPERANDS
from emberc.bytecode.opcodes import OPCODES, OPEN, Operand, encode
from emberc.bytecode.parts import (
    ENVIRONMENT,
    Capture,
    Local,
    PoolBuilder,
    PoolEntry,
    Prototype,
    decode_name,
    encode_name,
)
from emberc.bytecode.program import Program
from emberc.errors import VerifyError
from emberc.syntax.literals import LiteralError, string_literal

_WORD = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*+"?|;.*|[\[\]]|[^\s"\[\];]+', re.ASCII)
_ESCAPE_OR_RETURN = re.compile(r"(\\z\s*|\\.)|\r", re.ASCII)
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_FLOAT = re.compile(r"-?(?:inf|[0-9]++(?=[.eE])(?:\.[0-9]*+)?(?:[eE][+-]?[0-9]++)?)")
_OPERAND_NAMES = {
    Operand.INTEGER: "the integer",
    Operand.COUNT: "the count of slots",
    Operand.RESULTS: "the number of results",
    Operand.BENEATH: "the number of slots beneath",
    Operand.SLOT: "the slot",
    Operand.UPVALUE: "the upvalue",
    Operand.CONSTANT: "the constant",
    Operand.NAME: "the name",
    Operand.KEYS: "the list of keys",
    Operand.FUNCTION: "the function",
    Operand.TARGET: "the target",
}
_OPCODE_NUMBERS = {row.name: number for number, row in enumerate(OPCODES)}


def assemble(text: str) -> Program:
    """Turns the text form into a verified program."""
    return _Assembler(text).program()


class _Words:
    """The words that remain of one line. They are Latin-1, so that a character is a byte."""

    def __init__(self, line: str) -> None:
        words = _WORD.findall(encode_name(line).decode("latin-1"))
        self.rest = deque(word for word in words if not word.startswith(";"))
        self.head = ""
        """The instruction or directive that they are the operands of."""

    @contextmanager
    def operand(self, what: str) -> Iterator[None]:
        """Surrounds the reading of one operand, and names it in any error."""
        if not self.rest:
            raise VerifyError(f"{self.head}: {what} is missing")
        try:
            yield
        except VerifyError as error:
            raise VerifyError(f"{self.head}, {what}: {error.message}") from None

    def take(self) -> str:
        """Removes and returns the next word."""
        return str(self.rest.popleft())

    def next_starts_with(self, prefix: str) -> bool:
        """Tells whether there is a next word with this prefix."""
        return bool(self.rest) and self.rest[0].startswith(prefix)

    def accept(self, word: str) -> bool:
        """Removes the next word if it is this one, and returns whether it was."""
        return bool(self.rest) and self.rest[0] == word and bool(self.rest.popleft())

    def word(self, what: str) -> str:
        """Takes an operand as it is written. Here and below, `what` names it in errors."""
        with self.operand(what):
            return self.take()

    def integer(self, what: str, least: int = 0, most: int = limits.MAX_OPERAND_B) -> int:
        """Takes an integer within these bounds."""
        with self.operand(what):
            return _integer(self.take(), least, most)

    def string(self, what: str) -> bytes:
        """Takes a quoted string."""
        with self.operand(what):
            return self._string()

    def name(self, what: str) -> str:
        """Takes a quoted name."""
        return decode_name(self.string(what))

    def constant(self, what: str) -> PoolEntry:
        """Takes a number, a string, or a list of keys in brackets."""
        with self.operand(what):
            return self._constant()

    def _string(self) -> bytes:
        word = self.take()
        if not word.startswith('"'):
            raise VerifyError(f"expected a string in double quotes, not '{word}'")
        # Only a line feed ends a line here, but Lua's lexer would end one at a carriage return too.
        word = _ESCAPE_OR_RETURN.sub(lambda match: match[1] or r"\r", word) if "\r" in word else word
        try:
            return string_literal(word.encode("latin-1"))
        except LiteralError as error:
            raise VerifyError(str(error)) from None

    def _constant(self) -> PoolEntry:
        if self.next_starts_with('"'):
            return self._string()
        if self.accept("["):
            keys = []
            while not self.accept("]"):
                if not self.rest:
                    raise VerifyError("the closing ']' is missing")
                keys.append(self._string())
            return tuple(keys)
        word = self.take()
        if _FLOAT.fullmatch(word):
            return float(word)
        if not _INTEGER.fullmatch(word):
            raise VerifyError(f"expected a number, a string in double quotes or a key list, not '{word}'")
        return _integer(word, limits.MIN_INTEGER, limits.MAX_INTEGER)


def _integer(word: str, least: int, most: int) -> int:
    if not (_INTEGER.fullmatch(word) and least <= int(word) <= most):
        raise VerifyError(f"expected an integer from {least} to {most}, not '{word}'")
    return int(word)


class _Reference(NamedTuple):
    """A use of a label that may be defined later, and the line of the text that holds it."""

    label: str
    line: int


class _Draft:
    """A function that is being read."""

    def __init__(self, start: int, parameters: int, is_vararg: bool) -> None:
        self.header = Prototype("", start, start, parameters, is_vararg, (), (), 0, 0)
        self.captures: list[Capture] = []
        self.locals: list[tuple[str, int, _Reference, _Reference]] = []
        self.labels: dict[str, int] = {}
        self.jumps: dict[int, _Reference] = {}
        self.source_line = 0


class _Assembler:
    """Reads the text in one pass, and then fills in the uses of labels."""

    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").split("\n")
        self.line = 0
        self.name = "assembly"
        self.source = bytearray()
        self.code: list[int] = []
        self.source_lines: list[int] = []
        self.text_lines: list[int] = []
        self.pool = PoolBuilder()
        self.drafts: list[_Draft] = []
        self.function_labels: dict[str, int] = {}
        self.closures: dict[int, _Reference] = {}

    def program(self) -> Program:
        """Assembles and verifies the whole text."""
        with self._locating_errors():
            for line, text in enumerate(self.text, 1):
                self.line = line
                self._read(_Words(text))
            ends = [draft.header.start for draft in self.drafts[1:]] + [len(self.code)]
            functions = [self._finish(draft, end) for draft, end in zip(self.drafts, ends, strict=False)]
            for offset, reference in self.closures.items():
                self.code[offset] |= encode(0, b=self._look_up(reference, self.function_labels, "function"))
            self.line = 0
            return Program(self.name, bytes(self.source), self.code, self.source_lines, self.pool.entries, functions)

    @contextmanager
    def _locating_errors(self) -> Iterator[None]:
        """Adds the line of the text to any `VerifyError`."""
        try:
            yield
        except VerifyError as error:
            line = self.line if error.offset is None else self.text_lines[error.offset]
            if not line:
                raise
            raise VerifyError(error.message, error.rule, error.offset, line, self.text[line - 1]) from None

    def _finish(self, draft: _Draft, end: int) -> Prototype:
        """Resolves a function's labels, and returns its record."""
        for offset, reference in draft.jumps.items():
            self.code[offset] |= encode(0, b=self._look_up(reference, draft.labels) - offset - 1)
        local_variables = tuple(
            Local(name, slot, self._look_up(first, draft.labels), self._look_up(last, draft.labels))
            for name, slot, first, last in draft.locals
        )
        if draft is self.drafts[0] and not draft.captures:
            draft.captures.append(Capture(ENVIRONMENT, False, 0))
        return draft.header._replace(end=end, captures=tuple(draft.captures), locals=local_variables)

    def _look_up(self, reference: _Reference, labels: dict[str, int], what: str = "label") -> int:
        self.line = reference.line
        if reference.label not in labels:
            raise VerifyError(f"{what} '{reference.label}' is not defined")
        return labels[reference.label]

    @property
    def _draft(self) -> _Draft:
        """The current function. Code before any `.function` belongs to the main one."""
        if not self.drafts:
            self.function_labels["main"] = 0
            self.drafts.append(_Draft(0, 0, is_vararg=True))
        return self.drafts[-1]

    def _read(self, words: _Words) -> None:
        """Reads one line."""
        while words.rest and words.rest[0].endswith(":"):
            _define(self._draft.labels, words.take()[:-1], len(self.code))
        if not words.rest:
            return
        word = words.head = words.take()
        if word.startswith("."):
            self._directive(word, words)
        elif word.upper() in _OPCODE_NUMBERS:
            self._instruction(_OPCODE_NUMBERS[word.upper()], words)
        else:
            raise VerifyError(f"unknown instruction '{word}'")
        if words.rest:
            raise VerifyError(f"{word} takes no further operand: unexpected '{words.rest[0]}'")

    def _instruction(self, opcode: int, words: _Words) -> None:
        row = OPCODES[opcode]
        draft = self._draft
        a = 0 if row.a is Operand.NONE else words.integer(_describe("a", row.a), most=limits.MAX_OPERAND_A)
        b = 0 if row.b is Operand.NONE else self._operand_b(row.b, words)
        self.code.append(encode(opcode, a, b))
        self.source_lines.append(draft.source_line)
        self.text_lines.append(self.line)

    def _operand_b(self, kind: Operand, words: _Words) -> int:
        """Reads an instruction's second field. A label leaves it zero, until its place is known."""
        what = _describe("b", kind)
        if kind in POOL_OPERANDS and words.next_starts_with("#"):
            with words.operand(what):
                return _integer(words.take()[1:], 0, limits.MAX_OPERAND_B)
        if kind in POOL_OPERANDS:
            return self.pool.add(words.constant(what))
        if kind in (Operand.TARGET, Operand.FUNCTION):
            uses = self._draft.jumps if kind is Operand.TARGET else self.closures
            uses[len(self.code)] = self._reference(words, what)
            return 0
        if kind is Operand.RESULTS and words.accept("open"):
            return OPEN
        return words.integer(what, least=limits.MIN_OPERAND_B)

    def _reference(self, words: _Words, what: str) -> _Reference:
        return _Reference(words.word(what), self.line)

    def _directive(self, directive: str, words: _Words) -> None:
        match directive:
            case ".name":
                self.name = words.name("the program's name")
            case ".source":
                self.source += words.string("the text")
            case ".constant":
                count = len(self.pool.entries)
                if self.pool.add(words.constant("the value")) != count:
                    raise VerifyError("this constant is in the pool already")
            case ".function":
                _define(self.function_labels, words.word("the label"), len(self.drafts))
                parameters = words.integer("the number of parameters")
                self.drafts.append(_Draft(len(self.code), parameters, words.accept("...")))
            case ".defined":
                name = words.name("the function's name")
                first, last = words.integer("the first line"), words.integer("the last line")
                self._draft.header = self._draft.header._replace(name=name, line=first, last_line=last)
            case ".capture":
                name = words.name("the variable's name")
                with words.operand("the place"):
                    if (place := words.take()) not in ("slot", "upvalue"):
                        raise VerifyError(f"expected 'slot' or 'upvalue', not '{place}'")
                self._draft.captures.append(Capture(name, place == "slot", words.integer(f"the {place}")))
            case ".local":
                name = words.name("the variable's name")
                slot = words.integer("the slot")
                start, end = self._reference(words, "the first label"), self._reference(words, "the last label")
                self._draft.locals.append((name, slot, start, end))
            case ".line":
                self._draft.source_line = words.integer("the line")
            case _:
                raise VerifyError(f"unknown directive '{directive}'")


def _describe(field: str, kind: Operand) -> str:
    return f"operand {field} ({_OPERAND_NAMES[kind]})"


def _define(labels: dict[str, int], label: str, value: int) -> None:
    if label in labels:
        raise VerifyError(f"'{label}' is defined twice")
    labels[label] = value
