"""Writes LLVM instructions, with access to structs by field name."""

import itertools
import struct
from typing import Final

from emberkit.errors import Unsupported
from emberkit.structs import Struct

Region = tuple[str, ...]
"""A part of memory. Two may overlap only if one's path starts with the other's."""

LINE_MARK: Final = "; line "
"""In a module made for a listing, this comment says where the instructions after it come from."""

_TYPES: Final = {"B": "i8", "?": "i8", "H": "i16", "h": "i16", "I": "i32", "i": "i32", "q": "i64", "d": "double"}
_RARELY: Final = 2000
_MOST_LINES: Final = 24_000
"""LLVM's time grows faster than its input, and this bounds it to a few seconds."""


class Phi:
    """A phi instruction. Its line is written last, since a loop's back edges come later."""

    def __init__(self, name: str, kind: str) -> None:
        self.name = name
        self.kind = kind
        self.incoming: list[tuple[str, str]] = []

    def __str__(self) -> str:
        return f"  {self.name} = phi {self.kind} " + ", ".join(f"[{value}, %{label}]" for value, label in self.incoming)


def offset_of(layout: type[Struct], field: str) -> int:
    """Returns a field's distance in bytes from the start of its struct."""
    return layout.FIELDS[field].offset


class Writer:
    """Writes a module's text. A value is the text that names it, an integer is `i64`, and a reference is its offset."""

    def __init__(self) -> None:
        self.lines: list[str | Phi] = []
        self.label = "entry"
        self.declarations: dict[str, str] = {}
        self._functions: list[str] = []
        self._metadata: dict[str, str] = {}
        self._numbers = itertools.count()

    def put(self, instruction: str) -> str:
        """Writes an instruction, and returns the name of its result."""
        self.lines.append(f"  {(name := f'%v{next(self._numbers)}')} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        """Writes an instruction that has no result."""
        self.lines.append(f"  {instruction}")

    def phi(self, kind: str) -> Phi:
        """Writes a phi of an LLVM type, whose incoming values are added later."""
        self.lines.append(made := Phi(f"%v{next(self._numbers)}", kind))
        return made

    def end_function(self, heading: str) -> None:
        """Makes a function of the instructions written since the last one ended."""
        self._functions += [heading + " {", "entry:", *map(str, self.lines), "}"]
        self.lines = []
        self.label = "entry"

    def text(self) -> str:
        """Returns the whole module."""
        metadata = (f"{name} = {node}" for node, name in self._metadata.items())
        return "\n".join([*self._functions, *self.declarations.values(), *metadata])

    # Arithmetic

    def integer(self, operation: str, x: str | int, y: str | int) -> str:
        return self.put(f"{operation} i64 {x}, {y}")

    def compare(self, relation: str, x: str | int, y: str | int, kind: str = "i64") -> str:
        """Writes a comparison, or folds a test of two constants for equality."""
        if kind == "i64" and str(x).isdigit() and str(y).isdigit() and relation in ("eq", "ne"):
            return str((str(x) == str(y)) == (relation == "eq")).lower()
        return self.put(f"{'fcmp' if kind == 'double' else 'icmp'} {relation} {kind} {x}, {y}")

    def both(self, first: str, second: str) -> str:
        """Writes the `and` of two conditions, unless one is constant."""
        if "false" in (first, second) or "true" in (first, second):
            return "false" if "false" in (first, second) else first if second == "true" else second
        return self.put(f"and i1 {first}, {second}")

    def either(self, first: str, second: str) -> str:
        """Writes the `or` of two conditions, unless one is constant."""
        if "false" in (first, second) or "true" in (first, second):
            return "true" if "true" in (first, second) else first if second == "false" else second
        return self.put(f"or i1 {first}, {second}")

    def negate(self, condition: str) -> str:
        return {"true": "false", "false": "true"}.get(condition) or self.put(f"xor i1 {condition}, true")

    def select(self, condition: str, x: str | int, y: str | int, kind: str = "i64") -> str:
        return self.put(f"select i1 {condition}, {kind} {x}, {kind} {y}")

    def has_bits(self, bits: str | int, wanted: str | int) -> str:
        """Tests whether any of the wanted bits is set."""
        return self.compare("ne", self.integer("and", bits, wanted), 0)

    def float_constant(self, number: float) -> str:
        """Loads a float that LLVM cannot see, since it would fold a NaN to another sign than the processor gives."""
        bits = struct.pack(">d", number).hex()
        self.declarations[bits] = f"@float.{bits} = internal externally_initialized global double 0x{bits}"
        return self.put(f"load double, ptr @float.{bits}, !invariant.load {self._node('!{}')}")

    def fenced(self, number: str, kind: str = "double") -> str:
        """Hides from LLVM how a float was made, since its rewrites may change a NaN. This costs no instruction."""
        return self.call(f"llvm.arithmetic.fence.{'f64' if kind == 'double' else 'f32'}", kind, f"{kind} {number}")

    def call(self, name: str, returns: str, *arguments: str, attributes: str = "") -> str:
        """Declares and calls a function. Each argument is its type and its value."""
        kinds = ", ".join(argument.split()[0] for argument in arguments)
        self.declarations[name] = f"declare {returns} @{name}({kinds}) nounwind {attributes}"
        instruction = f"call {returns} @{name}({', '.join(arguments)})"
        if returns != "void":
            return self.put(instruction)
        self.do(instruction)
        return ""

    def symbol(self, name: str) -> str:
        """Returns a pointer that the loader fills in, so that the code holds no address of this process."""
        # LLVM assumes that two objects lie apart, unless they are empty.
        self.declarations[name] = f"@{name} = external global [0 x i8]"
        return f"@{name}"

    def symbol_word(self, name: str) -> str:
        """Returns what `symbol` does, as an integer."""
        return f"ptrtoint (ptr {self.symbol(name)} to i64)"

    def kernel(self, name: str, returns: str, *arguments: str) -> str:
        """Calls a kernel, with `%vm`, the arena's header, as its first argument."""
        return self.call(f"ember_{name}", returns, "ptr %vm", *arguments)

    # Control

    def new_label(self) -> str:
        return f"L{next(self._numbers)}"

    def begin(self, label: str) -> None:
        """Starts a block. Raises `Unsupported` if the function has grown too long."""
        if len(self.lines) > _MOST_LINES:
            raise Unsupported("its native code would be too large")
        self.lines.append(f"{label}:")
        self.label = label

    def go(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: str, yes: str, no: str, weights: tuple[int, int] | None = None) -> None:
        """Writes a conditional branch. `weights` say how often it goes each way."""
        node = weights and self._node(f'!{{!"branch_weights", i32 {weights[0]}, i32 {weights[1]}}}')
        self.do(f"br i1 {condition}, label %{yes}, label %{no}" + (f", !prof {node}" if node else ""))

    def go_unless(self, condition: str, otherwise: str, is_rare: bool = True) -> None:
        """Goes on here only if the condition holds."""
        self.branch(condition, onward := self.new_label(), otherwise, (_RARELY, 1) if is_rare else None)
        self.begin(onward)

    # Memory

    def _node(self, text: str) -> str:
        return self._metadata.setdefault(text, f"!{len(self._metadata)}")

    def _region_node(self, region: Region) -> str:
        if not region:
            return self._node('!{!"ember"}')
        return self._node(f'!{{!"{region[-1]}", {self._region_node(region[:-1])}, i64 0}}')

    def access(self, region: Region | None) -> str:
        """Returns the metadata of an access to a region. None stands for memory that never changes meanwhile."""
        if region is None:
            return f"!invariant.load {self._node('!{}')}"
        node = self._region_node(region)
        return f"!tbaa {self._node(f'!{{{node}, {node}, i64 0}}')}"

    def at(self, pointer: str, byte_count: str | int) -> str:
        """Moves a pointer by bytes."""
        return self.put(f"getelementptr inbounds i8, ptr {pointer}, i64 {byte_count}") if byte_count != 0 else pointer

    def heap(self, offset: str) -> str:
        """Turns a reference into a pointer."""
        return self.at("%vm", offset)

    def offset(self, pointer: str) -> str:
        """Turns a pointer into a reference."""
        return self.integer("sub", self.put(f"ptrtoint ptr {pointer} to i64"), self.put("ptrtoint ptr %vm to i64"))

    def load(self, pointer: str, form: str, region: Region | None) -> str:
        """Loads a number, and widens an integer to `i64`. `form` is its letter in the `struct` module."""
        kind = _TYPES[form]
        loaded = self.put(f"load {kind}, ptr {pointer}, {self.access(region)}")
        return loaded if form in "qd" else self.put(f"{'sext' if form.islower() else 'zext'} {kind} {loaded} to i64")

    def store(self, pointer: str, form: str, value: str | int, region: Region) -> None:
        """Stores a number, narrowed to `form`, which is its letter in the `struct` module."""
        kind = _TYPES[form]
        if form not in "qd" and not str(value).isdigit():
            value = self.put(f"trunc i64 {value} to {kind}")
        self.do(f"store {kind} {value}, ptr {pointer}, {self.access(region)}")

    def get(self, pointer: str, layout: type[Struct], field: str, is_fixed: bool = False) -> str:
        """Loads a field. `is_fixed` promises that it never changes while the code runs."""
        region = None if is_fixed else (f"{layout.__name__}.{field}",)
        return self.load(self.at(pointer, offset_of(layout, field)), layout.FIELDS[field].format, region)

    def set(self, pointer: str, layout: type[Struct], **fields: str | int) -> None:
        """Stores fields by name."""
        for field, value in fields.items():
            region = (f"{layout.__name__}.{'flags' if field == 'header' else field}",)
            self.store(self.at(pointer, offset_of(layout, field)), layout.FIELDS[field].format, value, region)
