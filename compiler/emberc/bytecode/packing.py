"""Converts between a packed program and the Python objects that the tools work on."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberc.bytecode.packed import PackedCapture, PackedConstant, PackedFunction, PackedLocal, PackedProgram
from emberc.bytecode.parts import (
    Capture,
    ConstantKind,
    Constants,
    Local,
    PoolEntry,
    Prototype,
    decode_name,
    encode_name,
)
from emberc.limits import INTEGERS, MAX_LINE
from emberkit.structs import WORD, HalfWords, codec_of

_HEADER: Final = codec_of(PackedProgram)
_FUNCTION: Final = codec_of(PackedFunction)
_CONSTANT: Final = codec_of(PackedConstant)
_CAPTURE: Final = codec_of(PackedCapture)
_LOCAL: Final = codec_of(PackedLocal)

_LEAST_STAND_IN: Final = 1 << 31
_BAD_LINE: Final = -1
_WORD_BITS: Final = (1 << 64) - 1


def pack_constants(pool: Sequence[PoolEntry]) -> Constants:
    """Lays a pool out as arrays over `bytes`, which nobody can make writable."""
    text = bytearray()
    rows = []
    for entry in pool:
        start = len(text)
        if isinstance(entry, int):
            kind, payload = ConstantKind.INTEGER, entry
        elif isinstance(entry, float):
            kind, payload = ConstantKind.FLOAT, int(np.float64(entry).view(np.int64))
        elif isinstance(entry, bytes):
            kind, payload = ConstantKind.STRING, start
            text += entry
        else:
            kind, payload = ConstantKind.KEYS, start
            text += b"".join(bytes([len(key)]) + key for key in entry)
        rows.append((kind, payload, len(text) - start))
    kinds, payloads, sizes = np.array(rows, np.int64).reshape(-1, 3).T
    columns = kinds.astype(np.uint8), payloads, sizes, np.array(text, np.uint8)
    return Constants._make(np.frombuffer(column.tobytes(), column.dtype) for column in columns)


class Packer:
    """Lays out parts that are yet to be verified. What does not fit its field gets a stand-in that breaks its rule."""

    def __init__(
        self, code: Sequence[int], lines: Sequence[int], pool: Sequence[PoolEntry], functions: Sequence[Prototype]
    ) -> None:
        self._code = code
        self._lines = lines
        self._constants = pack_constants([entry if _can_pack(entry) else math.nan for entry in pool])
        self._functions = functions
        self._text = bytearray(self._constants.text)
        numbers = {number for each in functions for number in (each.start, each.end, each.parameters)}
        misfits = sorted(number for number in numbers if not 0 <= number < _LEAST_STAND_IN)
        self.originals = dict(enumerate(misfits, _LEAST_STAND_IN))
        """The numbers that a refusal may quote, by their stand-ins, which are in the same order."""
        self._stand_ins = {number: stand_in for stand_in, number in self.originals.items()}

    def pack(self) -> bytes:
        """Returns the packed program. Of an instruction that is too wide, it has the low 64 bits."""
        count = len(self._code)
        lines = map(_fitted_line, self._lines) if len(self._lines) == count else [_BAD_LINE] * count
        records, captures, variables = list[bytes](), list[bytes](), list[bytes]()
        for function in self._functions:
            records.append(self._function(function, len(captures), len(variables)))
            captures += [
                _CAPTURE.pack(*self._name(name), bool(is_local), self._fitted(index))
                for name, is_local, index in function.captures
            ]
            variables += [
                _LOCAL.pack(*self._name(name), *map(self._fitted, rest), 0) for name, *rest in function.locals
            ]
        constants = self._constants
        arrays = (
            np.array([int(word) & _WORD_BITS for word in self._code], np.uint64).tobytes(),
            np.fromiter(lines, np.int32).tobytes(),
            bytes(count * HalfWords.SIZE),
            b"".join(records),
            b"".join(map(_CONSTANT.pack, constants.kinds, constants.sizes, constants.payloads)),
            b"".join(captures),
            b"".join(variables),
            bytes(self._text),
        )
        padded = [array + bytes(-len(array) % WORD) for array in arrays]
        *starts, size = itertools.accumulate([_HEADER.size, *map(len, padded)])
        counts = count, len(records), len(constants.kinds), len(captures), len(variables), len(self._text)
        return b"".join((_HEADER.pack(size, *counts, *starts), *padded))

    def _function(self, function: Prototype, first_capture: int, first_local: int) -> bytes:
        shape = map(self._fitted, (function.start, max(function.end, 0), function.parameters))
        runs = first_capture, len(function.captures), first_local, len(function.locals)
        lines = _fitted_line(function.line), _fitted_line(function.last_line)
        return _FUNCTION.pack(*self._name(function.name), *shape, bool(function.is_vararg), *runs, *lines, 0)

    def _name(self, name: str) -> tuple[int, int]:
        start = len(self._text)
        self._text += encode_name(name)
        return start, len(self._text) - start

    def _fitted(self, number: int) -> int:
        return number if 0 <= number < _LEAST_STAND_IN else self._stand_ins.get(number, _LEAST_STAND_IN)


def _fitted_line(line: int) -> int:
    return line if 0 <= line <= MAX_LINE else _BAD_LINE


def _can_pack(entry: object) -> bool:
    if type(entry) is tuple:
        return all(type(key) is bytes and len(key) <= MAX_SHORT_STRING for key in entry)
    return entry in INTEGERS if type(entry) is int else type(entry) in (bytes, float)


class Unpacker:
    """Reads the parts of a packed program that has been verified."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._header = PackedProgram(memoryview(packed), 0)
        self._names: dict[tuple[int, int], str] = {}

    def code(self) -> np.ndarray:
        return np.frombuffer(self._packed, np.int64, self._header.instruction_count, self._header.code_at)

    def lines(self) -> np.ndarray:
        return np.frombuffer(self._packed, np.int32, self._header.instruction_count, self._header.lines_at)

    def depths(self) -> list[int]:
        depths = np.frombuffer(self._packed, np.uint32, self._header.instruction_count, self._header.depths_at)
        return [*depths.data]

    def max_depths(self) -> list[int]:
        return [
            fields[-1] for fields in self._records(_FUNCTION, self._header.functions_at, self._header.function_count)
        ]

    def pool(self) -> list[PoolEntry]:
        records = self._records(_CONSTANT, self._header.constants_at, self._header.constant_count)
        return [self._constant(*fields) for fields in records]

    def functions(self) -> tuple[Prototype, ...]:
        records = self._records(_FUNCTION, self._header.functions_at, self._header.function_count)
        return tuple(self._function(*fields) for fields in records)

    def function(self, index: int) -> Prototype:
        first = range(self._header.function_count)[index]
        return self._function(*next(self._records(_FUNCTION, self._header.functions_at, 1, first)))

    def _records(self, codec: struct.Struct, start: int, count: int, first: int = 0) -> Iterator[tuple[Any, ...]]:
        start += first * codec.size
        return codec.iter_unpack(self._packed[start : start + count * codec.size])

    def _text(self, start: int, size: int) -> bytes:
        start += self._header.text_at
        return self._packed[start : start + size]

    def _name(self, start: int, size: int) -> str:
        """Decodes a name once, since every function that captures a variable shares its name."""
        if (start, size) not in self._names:
            self._names[start, size] = decode_name(self._text(start, size))
        return self._names[start, size]

    def _constant(self, kind: int, size: int, payload: int) -> PoolEntry:
        if kind == ConstantKind.INTEGER:
            return payload
        if kind == ConstantKind.FLOAT:
            return float(np.int64(payload).view(np.float64))
        text = self._text(payload, size)
        if kind == ConstantKind.STRING:
            return text
        keys, at = [], 0
        while at < size:
            keys.append(text[at + 1 : at + 1 + text[at]])
            at += 1 + text[at]
        return tuple(keys)

    def _function(self, *fields: int) -> Prototype:
        name_start, name_size, start, end, parameters, is_vararg = fields[:6]
        first_capture, capture_count, first_local, local_count, line, last_line, _ = fields[6:]
        captures = tuple(
            Capture(self._name(at, size), bool(is_local), index)
            for at, size, is_local, index in self._records(
                _CAPTURE, self._header.captures_at, capture_count, first_capture
            )
        )
        variables = tuple(
            Local(self._name(at, size), *rest)
            for at, size, *rest, _ in self._records(_LOCAL, self._header.locals_at, local_count, first_local)
        )
        name = self._name(name_start, name_size)
        return Prototype(name, start, end, parameters, bool(is_vararg), captures, variables, line, last_line)
