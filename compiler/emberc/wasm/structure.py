"""Shows Python what a decoded module holds. Each part is unpacked only when it is first asked for."""

from typing import NamedTuple

import numpy as np

from emberc.wasm import layout
from emberc.wasm.jobs import READ_NAMES
from emberc.wasm.layout import ABSENT, SOURCES, SPACES, DecodedFunction, Span
from emberc.wasm.records import as_array, record_at, records
from emberc.wasm.types import TYPE_NAMES, Bounds, GlobalType, Signature, Types
from emberkit.properties import cached_property
from emberkit.workspace.jobs import JobFailed, finish
from emberkit.workspace.layout import Vector


class Import(NamedTuple):
    """Names something that a module needs, with the type that it must have."""

    module: str
    name: str
    space: str
    """One of "function", "table", "memory", "global" and "tag"."""
    wanted: Signature | Bounds | GlobalType


class Initializer(NamedTuple):
    """Holds a constant expression, or a term of one."""

    source: str
    """What the number is: "bits", the index of a "global" or a "function", an "operator", or a range of "terms"."""
    number: int


class Segment(NamedTuple):
    """Locates the initial contents for part of a memory or a table."""

    contents: slice
    """A part of the module's `data`, or of its `elements`."""
    target: int
    start: Initializer | None
    """Only an active segment has one."""


def _slice(span: Span) -> slice:
    start = span.start
    return slice(start, start + span.size)


def _bounds(packed: layout.PackedBounds) -> Bounds:
    element = TYPE_NAMES[packed.element] if packed.element else None
    return Bounds(packed.least, None if packed.most == ABSENT else packed.most, element)


def _initializer(source: int, number: int) -> Initializer:
    return Initializer(SOURCES[source], number % (1 << 64))


def _segments(table: Vector) -> list[Segment]:
    """Unpacks a table of segments in bulk, since a module that was made from a snapshot has thousands."""
    rows = as_array(table, layout.PackedSegment)[["contents", "target", "is_active", "start"]].tolist()
    return [
        Segment(slice(first, first + size), target, _initializer(*start) if is_active else None)
        for (first, size), target, is_active, start in rows
    ]


class Structure:
    """Holds a module's bytes, and the decoder's tables for them. In each index space the imports come first."""

    def __init__(self, data: bytes, packed: bytes) -> None:
        self.data = data
        self.packed = packed
        self._header = header = layout.PackedModule(memoryview(packed), 0)
        self.function_count = header.functions.count
        self.defined = range(header.imported_functions, self.function_count)
        """The functions that are not imported."""
        self.start = None if header.start == ABSENT else header.start

    def types_at(self, span: Span) -> Types:
        """Names the types that are listed in these bytes."""
        return tuple(map(TYPE_NAMES.__getitem__, self.data[_slice(span)]))

    def _text(self, span: Span) -> str:
        return self.data[_slice(span)].decode()

    @cached_property
    def types(self) -> list[Signature]:
        packed = records(self._header.types, layout.PackedSignature)
        return [Signature(self.types_at(each.parameters), self.types_at(each.results)) for each in packed]

    @cached_property
    def function_types(self) -> np.ndarray:
        """The index of each function's type."""
        return as_array(self._header.functions, DecodedFunction)["type"]

    def signature_of(self, function: int) -> Signature:
        """Returns the signature of the function with this index."""
        signature: Signature = self.types[self.function_types[function]]
        return signature

    def body_of(self, function: int) -> Span:
        """Returns where a function's code lies in the module."""
        return record_at(self._header.functions, DecodedFunction, function).body

    @cached_property
    def _section_names(self) -> memoryview:
        """A `Span` for each function, or nothing if the module has no usable name section."""
        try:
            return memoryview(finish(READ_NAMES.steps(self.data, self.packed)))
        except JobFailed:  # The specification says that a fault in this section does not count.
            return memoryview(b"")

    def name_of(self, function: int) -> str:
        """Returns a function's name, or its number as in "#3" if it has none."""
        name = Span(self._section_names, function * Span.SIZE)
        if not (self._section_names and name.start):
            name = record_at(self._header.functions, DecodedFunction, function).name
        return self._text(name) if name.start else f"#{function}"

    @cached_property
    def tables(self) -> list[Bounds]:
        return [*map(_bounds, records(self._header.tables, layout.PackedBounds))]

    @cached_property
    def memories(self) -> list[Bounds]:
        return [*map(_bounds, records(self._header.memories, layout.PackedBounds))]

    @cached_property
    def globals(self) -> list[GlobalType]:
        packed = records(self._header.globals, layout.PackedGlobal)
        return [GlobalType(TYPE_NAMES[each.kind], each.is_mutable) for each in packed]

    @cached_property
    def initializers(self) -> list[Initializer]:
        """The value of each global that is not imported."""
        packed = as_array(self._header.globals, layout.PackedGlobal)[self._header.imported_globals :]
        return [_initializer(*each) for each in packed["initializer"].tolist()]

    def terms_of(self, expression: Initializer) -> list[Initializer]:
        """Lists the instructions of a constant expression that has arithmetic."""
        start, count = divmod(expression.number, 1 << layout.TERM_COUNT_BITS)
        packed = as_array(self._header.terms, layout.PackedInitializer)[start : start + count]
        return [_initializer(*each) for each in packed.tolist()]

    @cached_property
    def tags(self) -> list[Signature]:
        table = self._header.tags
        indices = np.frombuffer(self.packed, np.uint32, table.count, table.items.offset)
        return [self.types[index] for index in indices.tolist()]

    def _type_of(self, space: str, index: int) -> Signature | Bounds | GlobalType:
        if space == "function":
            return self.signature_of(index)
        if space == "tag":
            return self.tags[index]
        if space == "global":
            return self.globals[index]
        return (self.tables if space == "table" else self.memories)[index]

    @cached_property
    def imports(self) -> list[Import]:
        imports = []
        for each in records(self._header.imports, layout.PackedImport):
            space = SPACES[each.space]
            imports.append(
                Import(self._text(each.module), self._text(each.name), space, self._type_of(space, each.index))
            )
        return imports

    @cached_property
    def exports(self) -> dict[str, tuple[str, int]]:
        """The index space and the index of each exported name."""
        packed = records(self._header.exports, layout.PackedExport)
        return {self._text(each.name): (SPACES[each.space], each.index) for each in packed}

    @cached_property
    def elements(self) -> np.ndarray:
        """The `source` and the `number` of each element of every segment."""
        return as_array(self._header.elements, layout.PackedElement)

    @cached_property
    def element_segments(self) -> list[Segment]:
        return _segments(self._header.element_segments)

    @cached_property
    def data_segments(self) -> list[Segment]:
        return _segments(self._header.data_segments)
