"""Decodes and validates a binary module, section by section. Each count is limited before it is acted on."""

import contextlib
from collections.abc import Callable
from typing import Any, Final, TypeVar

from emberc.wasm.reader import BinaryReader, ModuleError
from emberc.wasm.structure import (
    MOST_PAGES,
    MOST_VALUES,
    Bounds,
    GlobalType,
    Import,
    Initializer,
    Segment,
    Signature,
    Structure,
)
from emberc.wasm.validator import CONSTANTS, Validator

Item = TypeVar("Item")

MAGIC: Final = b"\0asm"
LARGEST_MODULE: Final = 64 << 20
LARGEST_BODY: Final = 1 << 20
MOST_ITEMS: Final = 100_000
"""Of each kind: types, imports, functions, globals, exports and segments."""
MOST_TABLES: Final = 100
MOST_ELEMENTS: Final = 1_000_000
"""In one table or segment."""

_VERSION: Final = b"\1\0\0\0"
_SPACES: Final = ("function", "table", "memory", "global")
_FUNCTION_TYPE, _END, _GLOBAL_GET, _NULL, _FUNCTION = 0x60, 0x0B, 0x23, 0xD0, 0xD2
_NOT_ACTIVE, _NAMES_TARGET, _HAS_EXPRESSIONS = 1, 2, 4
_FUNCTION_NAMES: Final = 1
_FREE_EFFORT, _EFFORT_PER_BYTE = 1_000_000, 8
_MOST_EFFORT: Final = 2_000_000
"""For one function, which is translated in one go at its first call."""


def decode(data: bytes) -> Structure:
    return _Decoder(data).decode()


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._module, self._reader = Structure(data), BinaryReader(data, 0, len(data))
        self._imported_functions = self._imported_globals = 0

    def decode(self) -> Structure:
        whole, module = self._reader, self._module
        if whole.end > LARGEST_MODULE:
            whole.fail(f"the module has {whole.end:,} bytes, where the limit is {LARGEST_MODULE:,}")
        if not module.data.startswith(MAGIC):
            whole.fail("this is not a binary WebAssembly module")
        if whole.take(8)[4:] != _VERSION:
            whole.fail("unknown binary version: only core modules of version 1 are supported")
        sections = {
            1: self._types, 2: self._imports, 3: self._functions, 4: self._tables, 5: self._memories, 6: self._globals,
            7: self._exports, 8: self._start, 9: self._elements, 12: self._segment_count, 10: self._code,
            11: self._segments,
        }  # fmt: skip
        still_allowed = iter(sections)
        while whole.at < whole.end:
            whole.blamed, number = whole.at, whole.byte()
            self._reader = section = whole.part(whole.unsigned())
            if number == 0:
                self._custom()
                continue
            if number not in still_allowed:
                whole.fail(f"section {number} is {'repeated or out of order' if number in sections else 'unknown'}")
            sections[number]()
            if section.at != section.end:
                whole.fail("section size mismatch")
        if len(module.bodies) != len(module.functions) - self._imported_functions:
            whole.fail("function and code section have inconsistent lengths")
        if module.segment_count not in (None, len(module.segments)):
            whole.fail("data count and data section have inconsistent lengths")
        return module

    def _items(self, read: Callable[[], Item], what: str, most: int = MOST_ITEMS) -> list[Item]:
        def read_one() -> Item:
            self._reader.blamed = self._reader.at
            return read()

        return self._reader.vector(read_one, most, what)

    def _custom(self) -> None:
        reader = self._reader
        if reader.name() != "name":
            return
        with contextlib.suppress(ModuleError):  # The specification says that a fault in here does not count.
            while reader.at < reader.end:
                number, self._reader = reader.byte(), reader.part(reader.unsigned())
                if number == _FUNCTION_NAMES:
                    self._module.names |= self._items(lambda: (self._reader.unsigned(), self._reader.name()), "names")

    # Types

    def _signature(self) -> Signature:
        reader = self._reader
        if reader.byte() != _FUNCTION_TYPE:
            reader.fail("only function types are supported")
        parameters = tuple(reader.vector(reader.value_type, MOST_VALUES, "parameters"))
        return Signature(parameters, tuple(reader.vector(reader.value_type, MOST_VALUES, "results")))

    def _function_type(self) -> Signature:
        return self._module.types[self._reader.index(len(self._module.types), "type")]

    def _bounds(self, element: str | None = None) -> Bounds:
        reader = self._reader
        if (has_most := reader.byte()) > 1:
            reader.fail("malformed limits: shared and 64-bit memories are not supported")
        least, most = reader.unsigned(), reader.unsigned() if has_most else None
        if most is not None and most < least:
            reader.fail("size minimum must not be greater than maximum")
        if element is None and max(least, most or 0) > MOST_PAGES:
            reader.fail(f"memory size must be at most {MOST_PAGES} pages")
        return Bounds(least, most, element)

    def _table_type(self) -> Bounds:
        return self._bounds(self._reader.reference_type())

    def _global_type(self) -> GlobalType:
        kind, is_mutable = self._reader.value_type(), self._reader.byte()
        if is_mutable > 1:
            self._reader.fail("malformed mutability")
        return GlobalType(kind, bool(is_mutable))

    # Constant expressions

    def _function_reference(self) -> Initializer:
        self._module.referable.add(index := self._reader.index(len(self._module.functions), "function"))
        return Initializer("function", index)

    def _initializer(self, wanted: str) -> Initializer:
        reader = self._reader
        opcode, kind = reader.byte(), None
        if opcode in CONSTANTS:
            made = Initializer("bits", reader.constant(kind := CONSTANTS[opcode]))
        elif opcode == _NULL:
            made, kind = Initializer("bits", 0), reader.reference_type()
        elif opcode == _FUNCTION:
            made, kind = self._function_reference(), "funcref"
        elif opcode == _GLOBAL_GET:
            made = Initializer("global", reader.index(self._imported_globals, "global"))
            source = self._module.globals[made.number]
            kind = None if source.is_mutable else source.kind
        if kind is None or reader.byte() != _END:
            reader.fail("constant expression required")
        if kind != wanted:
            reader.fail(f"type mismatch: expected {wanted}, found {kind}")
        return made

    # Sections

    def _space(self) -> tuple[str, list[Any]]:
        module, number = self._module, self._reader.byte()
        if number >= len(_SPACES):
            self._reader.fail(f"malformed import or export kind {number}")
        spaces: list[list[Any]] = [module.functions, module.tables, module.memories, module.globals]
        return _SPACES[number], spaces[number]

    def _types(self) -> None:
        self._module.types = self._items(self._signature, "types")

    def _import(self) -> Import:
        source, name, (space, items) = self._reader.name(), self._reader.name(), self._space()
        readers = self._function_type, self._table_type, self._bounds, self._global_type
        items.append(readers[_SPACES.index(space)]())
        if len(self._module.memories) > 1 or len(self._module.tables) > MOST_TABLES:
            self._reader.fail(f"a module may have one memory and {MOST_TABLES} tables")
        return Import(source, name, space, items[-1])

    def _imports(self) -> None:
        self._module.imports = self._items(self._import, "imports")
        self._imported_functions, self._imported_globals = len(self._module.functions), len(self._module.globals)

    def _functions(self) -> None:
        self._module.functions += self._items(self._function_type, "functions")

    def _tables(self) -> None:
        self._module.tables += self._items(self._table_type, "tables", MOST_TABLES - len(self._module.tables))

    def _memories(self) -> None:
        self._module.memories += self._items(self._bounds, "memories", 1 - len(self._module.memories))

    def _global(self) -> Initializer:
        self._module.globals.append(declared := self._global_type())
        return self._initializer(declared.kind)

    def _globals(self) -> None:
        self._module.initializers = self._items(self._global, "globals")

    def _export(self) -> None:
        module, name, (space, items) = self._module, self._reader.name(), self._space()
        if name in module.exports:
            self._reader.fail(f"duplicate export name {name[:100]!r}")
        module.exports[name] = space, (index := self._reader.index(len(items), space))
        if space == "function":
            module.referable.add(index)
            module.names.setdefault(index, name)

    def _exports(self) -> None:
        self._items(self._export, "exports")

    def _start(self) -> None:
        self._module.start = self._reader.index(len(self._module.functions), "function")
        if any(self._module.functions[self._module.start]):
            self._reader.fail("the start function must take and give nothing")

    def _placement(self, flags: int, count: int, what: str) -> tuple[int, Initializer | None]:
        if flags & _NOT_ACTIVE:
            return 0, None
        target = self._reader.unsigned() if flags & _NAMES_TARGET else 0
        if target >= count:
            self._reader.fail(f"unknown {what} {target}")
        return target, self._initializer("i32")

    def _element(self) -> Segment:
        reader, tables, kind = self._reader, self._module.tables, "funcref"
        if (flags := reader.unsigned()) >= 2 * _HAS_EXPRESSIONS:
            reader.fail("malformed elements segment kind")
        target, start = self._placement(flags, len(tables), "table")
        mode = flags & ~_HAS_EXPRESSIONS
        if mode and flags & _HAS_EXPRESSIONS:
            kind = reader.reference_type()
        elif mode and reader.byte():
            reader.fail("malformed element kind")
        if start is not None and tables[target].element != kind:
            reader.fail(f"type mismatch: the table holds no {kind}")
        read = (lambda: self._initializer(kind)) if flags & _HAS_EXPRESSIONS else self._function_reference
        contents = self._items(read, "elements", MOST_ELEMENTS)
        only_declares = mode == _NOT_ACTIVE | _NAMES_TARGET
        return Segment([] if only_declares else contents, kind, target, start)

    def _elements(self) -> None:
        self._module.elements = self._items(self._element, "element segments")

    def _segment_count(self) -> None:
        self._module.segment_count = self._reader.count(MOST_ITEMS, "data segments")

    def _code(self) -> None:
        reader, module = self._reader, self._module
        if reader.unsigned() != len(module.functions) - self._imported_functions:
            reader.fail("function and code section have inconsistent lengths")
        effort = _FREE_EFFORT + _EFFORT_PER_BYTE * len(module.data)
        for index in range(self._imported_functions, len(module.functions)):
            reader.blamed = reader.at
            body = reader.part(reader.count(LARGEST_BODY, "bytes in a function"))
            module.bodies[index] = body.at, body.end
            (validator := Validator(module, index, share := min(effort, _MOST_EFFORT))).run()
            effort -= share - validator.effort_left

    def _segment(self) -> Segment:
        reader = self._reader
        if (flags := reader.unsigned()) > _NAMES_TARGET:
            reader.fail("malformed data segment kind")
        target, start = self._placement(flags, len(self._module.memories), "memory")
        return Segment(reader.take(reader.unsigned()), None, target, start)

    def _segments(self) -> None:
        self._module.segments = self._items(self._segment, "data segments")
