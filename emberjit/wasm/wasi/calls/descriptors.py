"""Defines the calls that read, write, move in and close what is open."""

import struct
from typing import Final

from emberjit.wasm.wasi.calls.table import Long, exclusive_call, wasi_call
from emberjit.wasm.wasi.codes import LARGEST_OFFSET, Errno, Failure, Right
from emberjit.wasm.wasi.descriptors import OpenFolder
from emberjit.wasm.wasi.metering import pay
from emberjit.wasm.wasi.process import U32, U64, Process
from emberjit.wasm.wasi.streams import Stream

_FROM_START, _FROM_HERE, _FROM_END = range(3)
_UNSTABLE_ORIGINS: Final = {0: _FROM_HERE, 1: _FROM_END, 2: _FROM_START}
_KINDS_OF_ADVICE: Final = 6
_PRESTAT: Final = struct.Struct("<4xI")
"""The tag for a folder, which is zero, and the length of its path."""
_DIRENT: Final = struct.Struct("<QQIB3x")
"""The cookie of the next entry, the inode, the length of the name that follows, and the type."""


@wasi_call
def fd_read(process: Process, number: int, buffers_at: int, count: int, result: int) -> None:
    descriptor = process.descriptor(number, Right.READ)
    size_at = process.bytes_at(result, U32.size)  # A bad address must fail before any input is taken.
    U32.pack_into(size_at, 0, descriptor.read(process.buffers(buffers_at, count)))


@wasi_call
def fd_write(process: Process, number: int, buffers_at: int, count: int, result: int) -> None:
    descriptor = process.descriptor(number, Right.WRITE)
    size_at = process.bytes_at(result, U32.size)
    buffers = process.buffers(buffers_at, count)
    descriptor.write(buffers)
    U32.pack_into(size_at, 0, sum(map(len, buffers)))


@wasi_call
def fd_pread(process: Process, number: int, buffers_at: int, count: int, offset: Long, result: int) -> None:
    file = process.file(number, Right.READ | Right.SEEK)
    process.put(result, U32, file.read_at(offset, process.buffers(buffers_at, count)))


@exclusive_call
def fd_pwrite(process: Process, number: int, buffers_at: int, count: int, offset: Long, result: int) -> None:
    file = process.file(number, Right.WRITE | Right.SEEK)
    size_at = process.bytes_at(result, U32.size)
    U32.pack_into(size_at, 0, file.write_at(offset, process.buffers(buffers_at, count)) - offset)


@wasi_call
def fd_seek(process: Process, number: int, distance: Long, origin: int, result: int) -> None:
    file = process.file(number, Right.TELL if (distance, origin) == (0, _FROM_HERE) else Right.SEEK)
    if distance > LARGEST_OFFSET:  # It alone among WASI's parameters has a sign.
        distance -= 1 << 64
    start = file.status().size if origin == _FROM_END else file.position if origin == _FROM_HERE else 0
    if origin > _FROM_END or not 0 <= start + distance <= LARGEST_OFFSET:
        raise Failure(Errno.INVAL)
    process.put(result, U64, start + distance)
    file.position = start + distance


@wasi_call
def unstable_fd_seek(process: Process, number: int, distance: Long, origin: int, result: int) -> None:
    fd_seek(process, number, distance, _UNSTABLE_ORIGINS.get(origin, origin), result)


@wasi_call
def fd_tell(process: Process, number: int, result: int) -> None:
    process.put(result, U64, process.file(number, Right.TELL).position)


@wasi_call
def fd_advise(process: Process, number: int, offset: Long, size: Long, advice: int) -> None:
    process.file(number, Right.ADVISE)
    if advice >= _KINDS_OF_ADVICE:
        raise Failure(Errno.INVAL)


@exclusive_call
def fd_allocate(process: Process, number: int, offset: Long, size: Long) -> None:
    file = process.file(number, Right.ALLOCATE)
    if offset + size > file.node.size:
        file.resize(offset + size)


@exclusive_call
def fd_filestat_set_size(process: Process, number: int, size: Long) -> None:
    process.file(number, Right.SET_SIZE, for_streams=Errno.INVAL).resize(size)


def _sync(process: Process, number: int, right: int) -> None:
    """Only checks the descriptor, since a file in memory has nowhere further to go."""
    if isinstance(process.descriptor(number), Stream):
        raise Failure(Errno.INVAL)
    process.descriptor(number, right)


@wasi_call
def fd_sync(process: Process, number: int) -> None:
    _sync(process, number, Right.SYNC)


@wasi_call
def fd_datasync(process: Process, number: int) -> None:
    _sync(process, number, Right.DATASYNC)


@exclusive_call
def fd_close(process: Process, number: int) -> None:
    process.descriptors.close(number)


@exclusive_call
def fd_renumber(process: Process, number: int, replaced: int) -> None:
    process.descriptors.renumber(number, replaced)


@exclusive_call
def fd_readdir(process: Process, number: int, start: int, size: int, cookie: Long, result: int) -> None:
    """Fills the buffer with entries, of which the last may be cut short. A cookie is an index into the listing."""
    folder = process.folder(number, Right.READDIR)
    buffer = process.bytes_at(start, size)
    listing = folder.listing(is_restarted=cookie == 0)
    used = 0
    while used < size and cookie < len(listing):
        name, inode, kind = listing[cookie]
        cookie += 1
        record = (_DIRENT.pack(cookie, inode, len(name), kind) + name)[: size - used]
        pay(1, len(record))
        buffer[used : used + len(record)] = record
        used += len(record)
    process.put(result, U32, used)


def _preopened_path(process: Process, number: int) -> bytes:
    """Fails with BADF for any other descriptor, which ends a program's search for its folders."""
    descriptor = process.descriptor(number)
    if not isinstance(descriptor, OpenFolder) or descriptor.preopened_as is None:
        raise Failure(Errno.BADF)
    return descriptor.preopened_as


@wasi_call
def fd_prestat_get(process: Process, number: int, result: int) -> None:
    process.put(result, _PRESTAT, len(_preopened_path(process, number)))


@wasi_call
def fd_prestat_dir_name(process: Process, number: int, start: int, size: int) -> None:
    path = _preopened_path(process, number)
    if size < len(path):
        raise Failure(Errno.NAMETOOLONG)
    process.write(start, path)
