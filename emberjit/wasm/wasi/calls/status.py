"""Defines the calls that describe files and descriptors, and that set their times, flags and rights."""

import struct
import time
from typing import Final

from emberjit.wasm.wasi.calls.paths import find
from emberjit.wasm.wasi.calls.table import Long, exclusive_call, wasi_call
from emberjit.wasm.wasi.codes import ALL_DESCRIPTOR_FLAGS, APPEND, Errno, Failure, Right
from emberjit.wasm.wasi.descriptors import OpenNode
from emberjit.wasm.wasi.metering import pay
from emberjit.wasm.wasi.nodes import Node, Status
from emberjit.wasm.wasi.process import Process

_FDSTAT: Final = struct.Struct("<BxH4xQQ")
"""The type, the flags, the rights, and the rights that can be inherited."""
_FILESTAT: Final = struct.Struct("<QQB7xQQQQQ")
_UNSTABLE_FILESTAT: Final = struct.Struct("<QQB3xIQQQQ")
_KEEP_TIME, _GIVEN_TIME, _PRESENT_TIME = range(3)
"""What two bits of the flags say of one time. Those for the access time come first."""


@wasi_call
def fd_fdstat_get(process: Process, number: int, result: int) -> None:
    descriptor = process.descriptor(number)
    kind = descriptor.node.type if isinstance(descriptor, OpenNode) else descriptor.status().type
    process.put(result, _FDSTAT, kind, descriptor.flags, descriptor.rights, descriptor.inheritable)


@wasi_call
def fd_fdstat_set_flags(process: Process, number: int, flags: int) -> None:
    """A stream may be told to append, which it does anyway. It cannot be made non-blocking or synchronous."""
    descriptor = process.descriptor(number, Right.SET_FLAGS)
    if flags & ~ALL_DESCRIPTOR_FLAGS:
        raise Failure(Errno.INVAL)
    if flags & ~APPEND and not isinstance(descriptor, OpenNode):
        raise Failure(Errno.NOTSUP)
    descriptor.flags = flags


def _open_node(process: Process, number: int, rights: int) -> OpenNode:
    descriptor = process.descriptor(number)
    if not isinstance(descriptor, OpenNode):
        raise Failure(Errno.NOTSUP)
    descriptor.require(rights)
    return descriptor


@wasi_call
def fd_fdstat_set_rights(process: Process, number: int, rights: Long, inheritable: Long) -> None:
    descriptor = _open_node(process, number, 0)
    if rights & ~descriptor.rights or inheritable & ~descriptor.inheritable:
        raise Failure(Errno.NOTCAPABLE)
    descriptor.rights = rights
    descriptor.inheritable = inheritable


@wasi_call
def fd_filestat_get(process: Process, number: int, result: int) -> None:
    process.put(result, _FILESTAT, *process.descriptor(number, Right.STAT).status())


@wasi_call
def unstable_fd_filestat_get(process: Process, number: int, result: int) -> None:
    process.put(result, _UNSTABLE_FILESTAT, *process.descriptor(number, Right.STAT).status())


def _status_at(process: Process, number: int, lookup: int, path_at: int, size: int) -> Status:
    node = find(process, number, Right.PATH_STAT, path_at, size, lookup).existing()
    pay(node.records)
    return node.status()


@exclusive_call
def path_filestat_get(process: Process, number: int, lookup: int, path_at: int, size: int, result: int) -> None:
    process.put(result, _FILESTAT, *_status_at(process, number, lookup, path_at, size))


@exclusive_call
def unstable_path_filestat_get(
    process: Process, number: int, lookup: int, path_at: int, size: int, result: int
) -> None:
    process.put(result, _UNSTABLE_FILESTAT, *_status_at(process, number, lookup, path_at, size))


def _set_times(node: Node, accessed: int, modified: int, flags: int) -> None:
    for_modified, for_accessed = divmod(flags, 4)
    if max(for_accessed, for_modified) > _PRESENT_TIME:
        raise Failure(Errno.INVAL)
    if not node.is_writable:
        raise Failure(Errno.ROFS)
    node.changed = now = time.time_ns()
    if for_accessed != _KEEP_TIME:
        node.accessed = accessed if for_accessed == _GIVEN_TIME else now
    if for_modified != _KEEP_TIME:
        node.modified = modified if for_modified == _GIVEN_TIME else now


@wasi_call
def fd_filestat_set_times(process: Process, number: int, accessed: Long, modified: Long, flags: int) -> None:
    _set_times(_open_node(process, number, Right.SET_TIMES).node, accessed, modified, flags)


@exclusive_call
def path_filestat_set_times(
    process: Process, number: int, lookup: int, path_at: int, size: int, accessed: Long, modified: Long, flags: int
) -> None:
    _set_times(find(process, number, Right.PATH_SET_TIMES, path_at, size, lookup).existing(), accessed, modified, flags)
