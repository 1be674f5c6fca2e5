"""From source to instructions, in one pass.

The depth of the data stack may depend on the path taken. What a word keeps on the return stack may not, and is
proved here, so that the primitives never have to ask whether it is there.
"""

import dataclasses
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Final

from emberc import CompileError
from emberc.source import as_text, clip, with_plain_line_ends
from emberjit.lab.forth.layout import CELL_BYTES, FIRST_ADDRESS
from emberjit.lab.forth.primitives import PRIMITIVES, WORDS, Primitive
from emberjit.lab.forth.program import ForthInstruction, ForthProgram
from emberjit.lab.forth.reader import SourceText, Token, WordReader

MOST_INSTRUCTIONS: Final = 100_000
MOST_SAVED: Final = 100
MOST_DATA_BYTES: Final = 1 << 32

_NUMBER: Final = re.compile(r"(-?)([0-9]+)")
_CELL_VALUES: Final = range(-(1 << 63), 1 << 63)
_MOST_DIGITS: Final = len(str(_CELL_VALUES.stop))
_LONGEST_NAME_SHOWN: Final = 60

_LOOP: Final = "a 'do' loop"
_VALUE: Final = "a value from '>r'"
_Saved = tuple[str, ...] | None
"""What the word has on the return stack at some point, or None if no path leads there."""


@dataclasses.dataclass
class _Structure:
    """An `if`, `begin` or `do` that is still open."""

    kind: str
    token: Token
    start: int
    saved: _Saved
    exits: list[tuple[int, _Saved]] = dataclasses.field(default_factory=list)
    """The jumps that wait to learn where it ends."""


class _Compiler:
    """Compiles each word as it is read, by running its entry in `dictionary`."""

    def __init__(self, source: SourceText) -> None:
        self.source = source
        self.reader = WordReader(source)
        self.token = Token("", 0)
        self.code: list[ForthInstruction] = []
        self.texts: list[bytes] = []
        self.data_bytes = 0
        self.open: list[_Structure] = []
        self.loops: list[_Structure] = []
        self.saved: _Saved = ()
        self.word: str | None = None
        self.last_target = 0
        self.own_primitives: dict[str, Primitive] = {}
        self.dictionary: dict[str, Callable[[], object]] = {name: partial(self.emit, name) for name in WORDS}
        self.dictionary |= {
            "\\": self.reader.skip_line,
            "#!": self.reader.skip_line,
            "(": lambda: self.reader.read_until(")", self.token),
            '."': lambda: self.print_text(self.reader.read_until('"', self.token)),
            "cr": partial(self.print_text, "\n"),
            "space": partial(self.print_text, " "),
            "true": partial(self.emit, "(literal)", -1),
            "false": partial(self.emit, "(literal)", 0),
            "?dup": self.dup_unless_zero,
            ":": self.begin_definition,
            ";": self.end_definition,
            "recurse": lambda: self.emit("(call)", self.definition().start),
            "exit": self.exit,
            "constant": lambda: self.define_number(self.take_number()),
            "create": self.create,
            "variable": self.variable,
            "allot": lambda: self.allot(self.take_number()),
            "if": lambda: self.jump_out("(jump-if-zero)", self.begin("if")),
            "else": self.otherwise,
            "then": lambda: self.arrive(self.end("if", "else")),
            "begin": partial(self.begin, "begin"),
            "until": lambda: self.jump_back("(jump-if-zero)", self.end("begin")),
            "again": lambda: self.jump_back("(jump)", self.end("begin")),
            "while": self.loop_while,
            "repeat": self.repeat,
            "do": partial(self.begin_loop, "(do)"),
            "?do": partial(self.begin_loop, "(?do)"),
            "loop": partial(self.end_loop, "(loop)"),
            "+loop": partial(self.end_loop, "(+loop)"),
            "leave": self.leave,
            "unloop": partial(self.use_saved, "(unloop)", (_LOOP,), ()),
            "i": partial(self.use_saved, "(copy)", (_LOOP,), (_LOOP,)),
            "j": partial(self.use_saved, "(outer-index)", (_LOOP, _LOOP), (_LOOP, _LOOP)),
            ">r": partial(self.use_saved, "(save)", (), (_VALUE,)),
            "r>": partial(self.use_saved, "(restore)", (_VALUE,), ()),
            "r@": partial(self.use_saved, "(copy)", (_VALUE,), (_VALUE,)),
        }

    def add_primitive(self, name: str, primitive: Primitive) -> None:
        """Puts a primitive from Python in the dictionary."""
        if not isinstance(name, str) or [token.text for token in WordReader(SourceText("", name))] != [name]:
            raise ValueError(f"the name of a primitive must be one word, not {name!r}")
        if not isinstance(primitive, Primitive):
            raise TypeError(f"{name!r} must come from forth.primitive, and not be a {type(primitive).__name__}")
        name = name.lower()
        if name in self.dictionary or name in PRIMITIVES:
            raise ValueError(f"{name!r} is defined already")
        self.own_primitives[name] = primitive
        self.dictionary[name] = partial(self.emit, name)

    def compile(self) -> ForthProgram:
        """Compiles the whole source, a word at a time."""
        for token in self.reader:
            self.token = token
            self.dictionary.get(token.text.lower(), self.number)()
        if self.open:
            raise self.source.error(f"'{self.open[-1].token.text}' is never closed", self.open[-1].token)
        self.require_nothing_saved()
        self.emit("bye")
        _make_tail_calls(self.code)
        return ForthProgram(self.source, tuple(self.code), tuple(self.texts), self.data_bytes, self.own_primitives)

    def error(self, complaint: str) -> CompileError:
        return self.source.error(f"'{clip(self.token.text, _LONGEST_NAME_SHOWN)}' {complaint}", self.token)

    def emit(self, primitive: str, operand: int = 0) -> None:
        """Appends an instruction for the current word."""
        if len(self.code) == MOST_INSTRUCTIONS:
            raise self.error(f"is past the limit of {MOST_INSTRUCTIONS:,} instructions")
        self.code.append(ForthInstruction(primitive, operand, self.token, self.word))
        if primitive in ("(jump)", "(return)"):
            self.saved = None

    def number(self) -> None:
        """Compiles a word that is not in the dictionary, which has to be a number."""
        if not (found := _NUMBER.fullmatch(self.token.text)):
            is_own_name = self.token.text.lower() == self.word
            raise self.error("is not defined until its ';': use 'recurse'" if is_own_name else "is not defined")
        sign = found[1]
        digits = found[2].lstrip("0") or "0"
        if len(digits) > _MOST_DIGITS or int(sign + digits) not in _CELL_VALUES:
            raise self.error("does not fit in a signed 64-bit cell")
        self.emit("(literal)", int(sign + digits))

    def print_text(self, text: str) -> None:
        """Emits the instruction that prints a fixed text."""
        self.emit("(text)", len(self.texts))
        self.texts.append(text.encode("utf-8", "surrogateescape"))

    # Definitions

    def require_top_level(self) -> None:
        """Refuses the current word inside a definition or a control structure."""
        if self.open:
            raise self.error(f"cannot be used inside '{self.open[-1].token.text}'")

    def read_name(self) -> str:
        """Reads the name that follows a defining word."""
        self.require_top_level()
        if not (name := next(self.reader, None)):
            raise self.error("needs a name after it")
        return name.text.lower()

    def begin_definition(self) -> None:
        """Compiles `:`. A definition lies where it was written, so the code around it jumps over it."""
        name = self.read_name()
        self.require_nothing_saved()
        definition = self.begin(":")
        self.jump_out("(jump)", definition)
        self.word = name
        self.saved = ()
        definition.start = len(self.code)

    def end_definition(self) -> None:
        """Compiles `;`, which returns and puts the new word in the dictionary."""
        definition = self.innermost(":")
        self.exit()
        self.arrive(self.open.pop())
        assert self.word
        self.dictionary[self.word] = partial(self.emit, "(call)", definition.start)
        self.word = None

    def definition(self) -> _Structure:
        """Returns the open definition, or refuses the current word if there is none."""
        if self.word is None:
            raise self.error("is outside any definition")
        return self.open[0]

    def exit(self) -> None:
        """Compiles `exit`, a return from the open definition."""
        self.definition()
        self.require_nothing_saved()
        self.emit("(return)")

    def define_number(self, value: int) -> None:
        self.dictionary[self.read_name()] = partial(self.emit, "(literal)", value)

    def take_number(self) -> int:
        """Takes back the instructions that would push a number, and returns it: nothing runs while compiling."""
        self.require_top_level()
        match self.code[max(self.last_target, len(self.code) - 2) :]:
            case [*_, ForthInstruction("(literal)", value)]:
                del self.code[-1:]
                return value
            case [ForthInstruction("(literal)", value), ForthInstruction("cells")] if (
                value * CELL_BYTES in _CELL_VALUES
            ):
                del self.code[-2:]
                return value * CELL_BYTES
        raise self.error("must come straight after a number or a constant, with or without 'cells'")

    def create(self) -> None:
        """Compiles `create`, which names the next aligned address of data."""
        self.data_bytes += -self.data_bytes % CELL_BYTES
        self.define_number(FIRST_ADDRESS + self.data_bytes)

    def variable(self) -> None:
        """Compiles `variable`, which names a new cell of data."""
        self.create()
        self.allot(CELL_BYTES)

    def allot(self, size: int) -> None:
        """Reserves `size` more bytes of data."""
        if size < 0:
            raise self.error("cannot give memory back")
        self.data_bytes += size
        if self.data_bytes > MOST_DATA_BYTES:
            raise self.error(f"is past the limit of {MOST_DATA_BYTES:,} bytes of data")

    # Control structures

    def begin(self, kind: str) -> _Structure:
        """Opens a control structure at the next instruction."""
        self.open.append(_Structure(kind, self.token, len(self.code), self.saved))
        return self.open[-1]

    def innermost(self, *kinds: str) -> _Structure:
        """Returns the innermost open structure, which must be of one of these kinds."""
        if not any(structure.kind in kinds for structure in reversed(self.open)):
            raise self.error(f"has no '{kinds[0]}' before it")
        if self.open[-1].kind not in kinds:
            opener = self.open[-1].token
            raise self.error(f"does not match the '{opener.text}' on line {self.source.locate(opener)[0]}")
        return self.open[-1]

    def end(self, *kinds: str) -> _Structure:
        """Closes the innermost control structure, which has to be of one of these kinds."""
        self.innermost(*kinds)
        return self.open.pop()

    def jump_out(self, primitive: str, structure: _Structure) -> None:
        """Emits a jump to the end of a structure, which `arrive` fills in."""
        structure.exits.append((len(self.code), self.saved))
        self.emit(primitive)

    def jump_back(self, primitive: str, structure: _Structure) -> None:
        """Emits a jump to the start of a loop."""
        self.join(structure.saved)
        self.emit(primitive, structure.start)

    def arrive(self, structure: _Structure) -> None:
        """Points a structure's pending jumps at the next instruction."""
        self.last_target = len(self.code)
        for index, saved in structure.exits:
            self.code[index] = self.code[index]._replace(operand=self.last_target)
            self.saved = self.join(saved)

    def dup_unless_zero(self) -> None:
        """Compiles `?dup` as `dup if dup then`, since a primitive always changes the depth by the same amount."""
        self.emit("dup")
        self.jump_out("(jump-if-zero)", self.begin("if"))
        self.emit("dup")
        self.arrive(self.end("if"))

    def otherwise(self) -> None:
        """Compiles `else`."""
        condition = self.end("if")
        self.jump_out("(jump)", self.begin("else"))
        self.arrive(condition)

    def loop_while(self) -> None:
        """Compiles `while`, the exit from a `begin` loop."""
        loop = self.innermost("begin")
        loop.kind = "while"
        loop.token = self.token
        self.jump_out("(jump-if-zero)", loop)

    def repeat(self) -> None:
        """Compiles `repeat`, which closes a `begin ... while` loop."""
        loop = self.end("while")
        self.jump_back("(jump)", loop)
        self.arrive(loop)

    def begin_loop(self, primitive: str) -> None:
        """Compiles `do` or `?do`."""
        self.use_saved(primitive, (), (_LOOP,))
        self.loops.append(loop := self.begin("do"))
        if primitive == "(?do)":
            loop.exits.append((len(self.code) - 1, self.saved))

    def end_loop(self, primitive: str) -> None:
        """Compiles `loop` or `+loop`."""
        self.jump_back(primitive, self.end("do"))
        self.arrive(self.loops.pop())
        self.use_saved("(unloop)", (_LOOP,), ())

    def leave(self) -> None:
        """Compiles `leave`, a jump out of the innermost `do` loop."""
        if not self.loops:
            raise self.error("has no 'do' before it")
        self.join(self.loops[-1].saved)
        self.jump_out("(jump)", self.loops[-1])

    # The return stack

    def use_saved(self, primitive: str, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        """Emits a primitive that replaces `before` with `after` on top of the return stack."""
        if self.saved is not None:
            kept = self.saved[: len(self.saved) - len(before)]
            if kept + before != self.saved:
                raise self.error(f"needs {' inside '.join(before)} on top of the return stack")
            self.saved = kept + after
            if len(self.saved) > MOST_SAVED:
                raise self.error(f"is past the limit of {MOST_SAVED} loops and saved values in one word")
        self.emit(primitive)

    def join(self, other: _Saved) -> _Saved:
        """Merges another path's return stack with this one's. They must agree, if both can be reached."""
        if self.saved is not None and other is not None and self.saved != other:
            raise self.error("joins paths that leave different things on the return stack")
        return other if self.saved is None else self.saved

    def require_nothing_saved(self) -> None:
        """Refuses the current word if anything is left on the return stack."""
        if self.saved:
            raise self.error(f"leaves {self.saved[-1]} on the return stack")


def _make_tail_calls(code: list[ForthInstruction]) -> None:
    """Turns each call before a return into a jump.

    Going backwards turns the jump of an `else` into a return before the call in front of it is looked at.
    """
    for index, instruction in reversed(list(enumerate(code))):
        if instruction.primitive == "(jump)" and code[instruction.operand].primitive == "(return)":
            code[index] = instruction._replace(primitive="(return)", operand=0)
        elif instruction.primitive == "(call)" and code[index + 1].primitive == "(return)":
            code[index] = instruction._replace(primitive="(jump)")


def compile(
    source: str | bytes | Path, name: str | None = None, *, primitives: Mapping[str, Primitive] | None = None
) -> ForthProgram:
    """Compiles Forth source, or the file at a `Path`. `name` is what errors call it, and `primitives` adds words."""
    if isinstance(source, Path):
        source, name = source.read_bytes(), name or str(source)
    if isinstance(source, str):
        source = source.encode("utf-8", "surrogateescape")
    if not isinstance(source, bytes):
        raise TypeError(f"Forth source must be str, bytes or a Path, not {type(source).__name__}")
    text = as_text(with_plain_line_ends(source.removeprefix(BOM_UTF8)))
    compiler = _Compiler(SourceText(name or "forth", text))
    for word, primitive in (primitives or {}).items():
        compiler.add_primitive(word, primitive)
    return compiler.compile()
