"""Holds WASI's state for one instance, and reaches into that instance's memory."""

import io
import itertools
import os
import random
import struct
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Final

from emberjit.errors import ScriptError
from emberjit.wasm.externs import Memory, MemoryQuota
from emberjit.wasm.wasi.codes import LONGEST_PATH, Errno, Failure, Right
from emberjit.wasm.wasi.descriptors import Descriptor, DescriptorTable, OpenFile, OpenFolder
from emberjit.wasm.wasi.environment import Wasi
from emberjit.wasm.wasi.metering import Account, pay
from emberjit.wasm.wasi.streams import InputStream, OutputStream, Stream

U32: Final = struct.Struct("<I")
U64: Final = struct.Struct("<Q")

_BUFFER: Final = struct.Struct("<II")
"""An `iovec`: an address and a size."""
_MOST_RECORDS: Final = 1024
_LARGEST_TRANSFER: Final = (1 << 32) - 1


class Exit(ScriptError):
    """A module called `proc_exit`, with this `status`. `run` returns that instead."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message, status)
        self.status = status


class Strings:
    """Holds the arguments or the environment, as C has them."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.items = [os.fsencode(text) + b"\0" for text in texts]
        self.size = sum(map(len, self.items))


class Process:
    """Holds what one instance has open. It keeps the instance's memory, and not the instance, so they form no cycle."""

    _memory: Memory

    def __init__(self, wasi: Wasi, name: str, has_files: bool = True) -> None:
        self.arguments = Strings(wasi.arguments or [name])
        self.environment = Strings(map("=".join, wasi.env.items()))
        self.random = random.SystemRandom() if wasi.seed is None else random.Random(wasi.seed)
        self.account = Account(wasi.files.ledger)
        self.has_exited = False
        self._bytes = memoryview(b"")
        stdin = b"" if wasi.stdin is None else wasi.stdin
        source = io.BytesIO(stdin) if isinstance(stdin, bytes | bytearray | memoryview) else stdin
        stderr = (sys.stderr or io.BytesIO()) if wasi.stderr is None else wasi.stderr
        self._outputs = OutputStream(2, wasi.stdout), OutputStream(3, stderr)
        self.descriptors = DescriptorTable([InputStream(1, source), *self._outputs])
        if has_files:
            root = OpenFolder(wasi.files.root, self.account, Right.OF_FOLDERS, Right.ALL, 0)
            root.preopened_as = b"/"
            self.descriptors.add(root)
        self._close_all = weakref.finalize(self, self.descriptors.close_all)

    def attach(self, memory: Memory, quota: MemoryQuota) -> bool:
        """Takes the memory of the new instance, and counts the files against its limit. Returns whether they fit."""
        self._memory = memory
        self.account.quota = quota
        return self.account.settle()

    def end(self) -> None:
        self._close_all()
        for output in self._outputs:
            output.finish()

    def bytes_at(self, start: int, size: int) -> memoryview:
        """Returns a view of the module's memory, or fails if the range lies outside it."""
        end = start + size
        if end > len(self._bytes) or not end:
            self._bytes = self._memory.array.data  # It may have grown.
            if end > len(self._bytes):
                raise Failure(Errno.FAULT)
        return self._bytes[start:end]

    def write(self, start: int, data: bytes | bytearray) -> None:
        self.bytes_at(start, len(data))[:] = data

    def put(self, start: int, form: struct.Struct, *numbers: int) -> None:
        if start + form.size > len(self._bytes):
            self.bytes_at(start, form.size)
        form.pack_into(self._bytes, start, *numbers)

    def records(self, start: int, count: int, form: struct.Struct) -> Iterator[tuple[Any, ...]]:
        """Reads an array of records, and pays for them."""
        if count > _MOST_RECORDS:
            raise Failure(Errno.INVAL)
        pay(count)
        return form.iter_unpack(self.bytes_at(start, count * form.size))

    def buffers(self, start: int, count: int) -> list[memoryview]:
        """Reads a list of buffers, and returns a view of each."""
        buffers = list(itertools.starmap(self.bytes_at, self.records(start, count, _BUFFER)))
        if sum(map(len, buffers)) > _LARGEST_TRANSFER:
            raise Failure(Errno.INVAL)
        return buffers

    def path(self, start: int, size: int) -> bytes:
        """Reads a path, and pays for its bytes."""
        if size > LONGEST_PATH:
            raise Failure(Errno.NAMETOOLONG)
        pay(0, size)
        return self.bytes_at(start, size).tobytes()

    def descriptor(self, number: int, rights: int = 0) -> Descriptor:
        """Returns a descriptor, or fails if it is closed or lacks the rights."""
        descriptor = self.descriptors[number]
        descriptor.require(rights)
        return descriptor

    def file(self, number: int, rights: int, for_streams: Errno = Errno.SPIPE) -> OpenFile:
        """Returns a descriptor that must be a file's."""
        descriptor = self.descriptors[number]
        if not isinstance(descriptor, OpenFile):
            raise Failure(for_streams if isinstance(descriptor, Stream) else Errno.BADF)
        descriptor.require(rights)
        return descriptor

    def folder(self, number: int, rights: int) -> OpenFolder:
        """Returns a descriptor that must be a folder's."""
        descriptor = self.descriptors[number]
        if not isinstance(descriptor, OpenFolder):
            raise Failure(Errno.NOTDIR)
        descriptor.require(rights)
        return descriptor
