"""Converts between a packed program and the Python objects that the tools work on."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np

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
from emberkit.structs import WORD, codec_of

_HEADER: Final = codec_of(PackedProgram)
_FUNCTION: Final = codec_of(PackedFunction)
_CONSTANT: Final = codec_of(PackedConstant)
_CAPTURE: Final = codec_of(PackedCapture)
_LOCAL: Final = codec_of(PackedLocal)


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


def pack(
    code: Sequence[int],
    lines: Sequence[int],
    pool: Sequence[PoolEntry],
    functions: Sequence[Prototype],
    depths: Sequence[int],
    max_depths: Sequence[int],
) -> bytes:
    """Lays a program's parts out as a packed program."""
    constants = pack_constants(pool)
    text = bytearray(constants.text)

    def named(name: str) -> tuple[int, int]:
        start = len(text)
        text.extend(encode_name(name))
        return start, len(text) - start

    records, captures, variables = list[bytes](), list[bytes](), list[bytes]()
    for function, max_depth in zip(functions, max_depths, strict=True):
        shape = function.start, function.end, function.parameters, function.is_vararg
        runs = len(captures), len(function.captures), len(variables), len(function.locals)
        records.append(
            _FUNCTION.pack(*named(function.name), *shape, *runs, function.line, function.last_line, max_depth)
        )
        captures += [_CAPTURE.pack(*named(name), *rest) for name, *rest in function.captures]
        variables += [_LOCAL.pack(*named(name), *rest) for name, *rest in function.locals]
    arrays = (
        np.array(code, np.int64).tobytes(),
        np.array(lines, np.int32).tobytes(),
        np.array(depths, np.uint32).tobytes(),
        b"".join(records),
        b"".join(map(_CONSTANT.pack, constants.kinds, constants.sizes, constants.payloads)),
        b"".join(captures),
        b"".join(variables),
        bytes(text),
    )
    padded = [array + bytes(-len(array) % WORD) for array in arrays]
    *starts, size = np.cumsum([_HEADER.size, *map(len, padded)]).tolist()
    counts = len(code), len(functions), len(pool), len(captures), len(variables), len(text)
    return b"".join((_HEADER.pack(size, *counts, *starts), *padded))


class Unpacker:
    """Reads the parts of a packed program that has been verified."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._header = PackedProgram(memoryview(packed), 0)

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

    def _records(self, codec: struct.Struct, start: int, count: int, first: int = 0) -> Iterator[tuple[Any, ...]]:
        start += first * codec.size
        return codec.iter_unpack(self._packed[start : start + count * codec.size])

    def _text(self, start: int, size: int) -> bytes:
        start += self._header.text_at
        return self._packed[start : start + size]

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
            Capture(decode_name(self._text(at, size)), bool(is_local), index)
            for at, size, is_local, index in self._records(
                _CAPTURE, self._header.captures_at, capture_count, first_capture
            )
        )
        variables = tuple(
            Local(decode_name(self._text(at, size)), *rest)
            for at, size, *rest in self._records(_LOCAL, self._header.locals_at, local_count, first_local)
        )
        name = decode_name(self._text(name_start, name_size))
        return Prototype(name, start, end, parameters, bool(is_vararg), captures, variables, line, last_line)
