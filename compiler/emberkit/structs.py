"""Declares memory layouts as annotated classes, so that kernels and the host read the same fields by name.

In a kernel, a value of such a class is a pointer. In Python it is a view of an arena, which is a block of memory
that starts with an `ArenaHeader`. A field whose type is another struct is stored as an offset into the arena,
and reads as a pointer or a view. Offset zero stands for "none", and is false.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from emberkit.properties import cached_property

U8: TypeAlias = int
U16: TypeAlias = int
U32: TypeAlias = int
I16: TypeAlias = int
I32: TypeAlias = int

WORD = 8
_FORMATS = {"U8": "B", "U16": "H", "U32": "I", "I16": "h", "I32": "i", "int": "q", "float": "d", "bool": "?"}
_FORMATS["str"] = "q"  # The address of a C string that is part of the kernels.
_PLAIN_TYPES = {"q": ctypes.c_int64, "I": ctypes.c_uint32, "B": ctypes.c_uint8}

ANY_STRUCT = 0
PLAIN_NUMBERS = 1
"""These two are the values of `Struct.GUARD` that the toolkit uses. An arena numbers its own after them."""


class _Placement(NamedTuple):
    over: str | None = None
    repeats: int | None = None


def overlay(field: str, inline: bool = False) -> Any:
    """Declares a field that shares the bytes of an earlier one."""
    return _Placement(over=field, repeats=1 if inline else None)


def inline(count: int = 1) -> Any:
    """Declares `count` structs that lie in place. With zero, any number follow the end of the holder."""
    return _Placement(repeats=count)


class Field:
    """A number at a fixed offset."""

    def __init__(self, offset: int, kind: str, module: str) -> None:
        self.offset = offset
        self.kind = kind
        self._module = module
        self.format = _FORMATS.get(kind, "q")
        codec = struct.Struct(self.format)
        self._read, self._write = codec.unpack_from, codec.pack_into

    @cached_property
    def target(self) -> type[Struct]:
        """The struct that `kind` names in the declaring module, where it may be defined after its holder."""
        layout: type[Struct] = getattr(sys.modules[self._module], self.kind)
        return layout

    def __get__(self, view: Struct, owner: type) -> Any:
        return self._read(view.memory, view.offset + self.offset)[0]

    def __set__(self, view: Struct, value: Any) -> None:
        self._write(view.memory, view.offset + self.offset, value)


class Reference(Field):
    """The offset of another struct."""

    def __get__(self, view: Struct, owner: type) -> Any:
        return self.target(view.memory, self._read(view.memory, view.offset + self.offset)[0])

    def __set__(self, view: Struct, value: Struct) -> None:
        self._write(view.memory, view.offset + self.offset, value.offset)


class Embedded(Field):
    """Structs that lie in place."""

    def __get__(self, view: Struct, owner: type) -> Any:
        return self.target(view.memory, view.offset + self.offset)


class Struct:
    """A layout whose fields lie in order, each aligned to its size, after those of the base class."""

    __slots__ = ("memory", "offset")

    SIZE: ClassVar[int] = 0
    FIELDS: ClassVar[dict[str, Field]] = {}
    OUTSIDE: ClassVar[bool] = False
    """Whether it lives outside the arena. References to it, and its own, are then plain addresses."""
    READ_ONLY: ClassVar[bool] = False
    GUARD: ClassVar[int] = ANY_STRUCT
    """Tells the bounds test of a checked build what kind of thing is being accessed."""

    def __init_subclass__(cls) -> None:
        cls.FIELDS = dict(cls.FIELDS)
        end = cls.SIZE
        declared = {name: each for name, each in cls.__annotations__.items() if not name.isupper()}
        for name, annotation in declared.items():
            kind = getattr(annotation, "__name__", annotation)  # It is a class, unless its module defers annotations.
            over, count = cls.__dict__.get(name, _Placement())
            size = struct.calcsize(_FORMATS.get(kind, "q"))
            offset = cls.FIELDS[over].offset if over else end + -end % size
            form = Embedded if count is not None else Field if kind in _FORMATS else Reference
            field = form(offset, kind, cls.__module__)
            if count is not None:
                size = count and count * field.target.SIZE
            end = max(end, offset + size)
            cls.FIELDS[name] = field
            setattr(cls, name, field)
        if declared:
            cls.SIZE = end + -end % WORD

    def __init__(self, memory: memoryview, offset: int) -> None:
        self.memory, self.offset = memory, offset

    def __bool__(self) -> bool:
        return self.offset != 0

    def __add__(self, count: int) -> Self:
        return type(self)(self.memory, self.offset + count * self.SIZE)

    def __sub__(self, count: int) -> Self:
        return self + -count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Struct) and self.offset == other.offset

    def __lt__(self, other: Struct) -> bool:
        return self.offset < other.offset

    def __le__(self, other: Struct) -> bool:
        return self.offset <= other.offset


class ArenaHeader(Struct):
    """The struct at offset zero of an arena. A kernel that follows references takes it as its first parameter."""

    BOUNDS_TEST: ClassVar[str]
    """The name of the kernel that tests each access in a checked build: see `emberkit.toolkit.guards`."""


def plain_fields(layout: type[Struct]) -> type[ctypes.Structure]:
    """Returns the same layout for ctypes, whose fields are quicker to reach. References are bare offsets in it."""
    fields: list[tuple[str, Any]] = []
    end = 0
    for name, field in layout.FIELDS.items():
        if not isinstance(field, Embedded) and field.offset >= end and field.format in _PLAIN_TYPES:
            fields += [(f"before_{name}", ctypes.c_char * (field.offset - end)), (name, _PLAIN_TYPES[field.format])]
            end = field.offset + struct.calcsize(field.format)
    return type(layout.__name__, (ctypes.Structure,), {"_fields_": fields})


def codec_of(layout: type[Struct]) -> struct.Struct:
    """Returns what packs and unpacks all of a layout's fields at once. Of fields that share bytes, the first counts."""
    form, end = "<", 0
    for field in layout.FIELDS.values():
        if end <= field.offset < layout.SIZE:
            form += "x" * (field.offset - end) + field.format
            end = struct.calcsize(form)
    return struct.Struct(form + "x" * (layout.SIZE - end))


class Numbers(Struct):
    """A pointer to plain numbers, indexed like a list."""

    FORMAT: ClassVar[str]
    GUARD = PLAIN_NUMBERS

    def __getitem__(self, index: int) -> int:
        number: int = struct.unpack_from(self.FORMAT, self.memory, self.offset + index * self.SIZE)[0]
        return number

    def __setitem__(self, index: int, number: int) -> None:
        struct.pack_into(self.FORMAT, self.memory, self.offset + index * self.SIZE, number)


class Bytes(Numbers):
    """An array of unsigned bytes."""

    FORMAT, SIZE = "B", 1


class HalfWords(Numbers):
    """An array of unsigned 32-bit integers."""

    FORMAT, SIZE = "I", 4


class Words(Numbers):
    """An array of signed 64-bit integers."""

    FORMAT, SIZE = "q", WORD
