"""Links x86-64 ELF objects into one flat block, which a process can load without starting LLVM.

Importing and starting LLVM's own loader would be half of emberjit's start-up time.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

_SIGNATURE: Final = struct.Struct("<4s14xH")
_ELF_FOR_X86_64: Final = b"\x7fELF", 62
_SECTION_TABLE: Final = struct.Struct("<40xQ12xH")  # its offset and length
_SECTION: Final = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL: Final = struct.Struct("<IBxHQ8x")  # name, binding and type, section, offset
_RELOCATION: Final = struct.Struct("<QIIq")  # offset, kind, symbol, addend

_PROGRAM_DATA, _SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 1, 2, 4, 8
_IN_MEMORY: Final = 2
_UNDEFINED: Final = 0
_GLOBAL_BINDING: Final = 1
_ABSOLUTE, _RELATIVE, _CALL = 1, 2, 4
_THROUGH_WORD: Final = (9, 41, 42)
"""The kinds of GOTPCREL, which refer to a word that holds the symbol's address."""

_JUMP_THROUGH_NEXT_WORD: Final = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"
_WORD: Final = 8
_CACHE_LINE: Final = 64


class Linked(NamedTuple):
    """Code and constants that can be put at any address, and are never written. Each number is an offset in `block`."""

    block: bytes
    exports: dict[str, int]
    imports: dict[str, int]
    """Where the address of each outside function or object goes."""
    pointers: list[int]
    """The words that hold an offset, which must become an address."""


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    names: int
    """For a symbol table, the section that holds its names."""
    target: int
    """For relocations, the section that they apply to."""
    alignment: int


class _Relocation(NamedTuple):
    place: int
    kind: int
    symbol: int | str
    """An offset in the block, or the name of something in another object."""
    addend: int


def can_link(objects: Iterable[bytes]) -> bool:
    """Tells whether all these objects are of the one format that `link` knows."""
    return all(_SIGNATURE.unpack_from(code) == _ELF_FOR_X86_64 for code in objects)


def link(objects: Iterable[bytes]) -> Linked:
    """Joins object files into one block, and resolves the references between them."""
    linker = _Linker()
    for relocation in [relocation for code in objects for relocation in linker.add(code)]:
        linker.apply(relocation)
    return Linked(bytes(linker.block), linker.exports, linker.imports, linker.pointers)


class _Linker:
    def __init__(self) -> None:
        self.block = bytearray()
        self.exports: dict[str, int] = {}
        self.imports: dict[str, int] = {}
        self.pointers: list[int] = []

    def _append(self, data: bytes, alignment: int) -> int:
        self.block += bytes(-len(self.block) % alignment) + data
        return len(self.block) - len(data)

    def add(self, code: bytes) -> Iterator[_Relocation]:
        """Places an object's code and constants, and gives what must be filled in once all are placed."""
        table, length = _SECTION_TABLE.unpack_from(code)
        sections = [_Section(*_SECTION.unpack_from(code, table + index * _SECTION.size)) for index in range(length)]
        contents = [
            bytes(section.size) if section.kind == _ZEROS else code[section.offset : section.offset + section.size]
            for section in sections
        ]
        starts = {
            index: self._append(contents[index], max(section.alignment, _CACHE_LINE))
            for index, section in enumerate(sections)
            if section.kind in (_PROGRAM_DATA, _ZEROS) and section.flags & _IN_MEMORY
        }
        (symbol_table,) = (index for index, section in enumerate(sections) if section.kind == _SYMBOL_TABLE)
        symbols = dict(self._symbols(contents[symbol_table], contents[sections[symbol_table].names], starts))
        for section, data in zip(sections, contents, strict=True):
            if section.kind == _RELOCATIONS and section.target in starts:
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(data):
                    yield _Relocation(starts[section.target] + offset, kind, symbols[symbol], addend)

    def _symbols(self, table: bytes, names: bytes, starts: dict[int, int]) -> Iterator[tuple[int, int | str]]:
        for index, (name_at, attributes, section, offset) in enumerate(_SYMBOL.iter_unpack(table)):
            name = names[name_at : names.index(0, name_at)].decode()
            if section == _UNDEFINED:
                yield index, name
            elif section in starts:
                if attributes >> 4 == _GLOBAL_BINDING:
                    self.exports[name] = starts[section] + offset
                yield index, starts[section] + offset

    def apply(self, relocation: _Relocation) -> None:
        """Fills in one reference."""
        place, kind, symbol, addend = relocation
        target = (self._function(symbol) if isinstance(symbol, str) else symbol) + addend
        if kind == _ABSOLUTE:
            struct.pack_into("<q", self.block, place, target)
            self.pointers.append(place)
        elif kind in (_RELATIVE, _CALL):
            struct.pack_into("<i", self.block, place, target - place)
        elif kind in _THROUGH_WORD and symbol in self.imports:
            struct.pack_into("<i", self.block, place, target + _WORD - place)
        else:
            raise RuntimeError(f"the linker cannot apply relocation type {kind}, to {symbol!r}")

    def _function(self, name: str) -> int:
        """Returns the offset to call. A function outside the block may be too far, so it gets a jump by its address."""
        if name in self.exports:
            return self.exports[name]
        if name not in self.imports:
            self.imports[name] = self._append(_JUMP_THROUGH_NEXT_WORD + bytes(_WORD), 2 * _WORD) + _WORD
        return self.imports[name] - _WORD
