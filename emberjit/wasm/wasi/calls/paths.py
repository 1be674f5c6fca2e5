"""Defines the calls that open, make, remove and rename things by their paths."""

from typing import Final

from emberjit.wasm.wasi.calls.table import Long, exclusive_call
from emberjit.wasm.wasi.codes import ALL_DESCRIPTOR_FLAGS, Errno, Failure, Right
from emberjit.wasm.wasi.descriptors import OpenFile, OpenFolder
from emberjit.wasm.wasi.metering import DESCRIPTOR_BYTES, NAME_BYTES, pay
from emberjit.wasm.wasi.nodes import File, Folder, Link, Node
from emberjit.wasm.wasi.paths import Place, check_relative, resolve
from emberjit.wasm.wasi.process import U32, Process

_FOLLOW: Final = 1
_CREATE, _DIRECTORY, _EXCLUSIVE, _TRUNCATE = (1 << bit for bit in range(4))
_PATH_RECORDS: Final = 6
"""The price of acting on a path, besides that of each name in it."""


def find(process: Process, number: int, rights: int, path_at: int, size: int, lookup: int | None = None) -> Place:
    """Resolves a path from an open folder. A call with no `lookup` flags acts on a final link itself."""
    start = process.folder(number, rights).node
    path = process.path(path_at, size)
    pay(_PATH_RECORDS)
    return resolve(start, path, lookup is not None and (bool(lookup & _FOLLOW) or path.endswith(b"/")), pay)


def _create(process: Process, place: Place, node: Node) -> None:
    """Gives a new name to a node, which may be new too."""
    if place.node is not None:
        place.existing()
        raise Failure(Errno.EXIST)
    if place.ends_in_slash and not isinstance(node, Folder):
        raise Failure(Errno.NOENT)
    place.check_changeable()
    process.account.make_room(NAME_BYTES + len(place.name) + (0 if node.links else node.footprint))
    place.folder.add(place.name, node)


def _file_rights(file: File, asked: int, how: int) -> int:
    """Chooses an open file's rights. Programs are careless of all but reading and writing, so only those count."""
    if not file.is_writable:
        if how & _TRUNCATE or _means_to_write(asked):
            raise Failure(Errno.ROFS)
        return Right.OF_FILES & ~Right.TO_CHANGE
    if not asked & Right.WRITE:
        return Right.OF_FILES & ~Right.TO_CHANGE | asked & Right.TO_CHANGE
    return Right.OF_FILES if asked & Right.READ else Right.OF_FILES & ~Right.READ


def _means_to_write(asked: int) -> bool:
    """A program that asks even for the rights of a socket just wants whichever it can have."""
    return bool(asked & Right.WRITE) and asked <= Right.ALL


@exclusive_call
def path_open(
    process: Process,
    number: int,
    lookup: int,
    path_at: int,
    size: int,
    how: int,
    asked: Long,
    asked_inheritable: Long,
    flags: int,
    result: int,
) -> None:
    needed = Right.OPEN | (Right.CREATE_FILE if how & _CREATE else 0) | (Right.PATH_SET_SIZE if how & _TRUNCATE else 0)
    most = process.folder(number, needed).inheritable
    number_at = process.bytes_at(result, U32.size)
    if flags & ~ALL_DESCRIPTOR_FLAGS or (how & _DIRECTORY and how & (_CREATE | _TRUNCATE)):
        raise Failure(Errno.INVAL)
    must_be_new = how & _CREATE and how & _EXCLUSIVE
    place = find(process, number, needed, path_at, size, None if must_be_new else lookup)
    account = process.account
    if must_be_new or (how & _CREATE and place.node is None):
        node: Node = File(account.ledger)
        _create(process, place, node)
    else:
        node = place.existing()
    account.make_room(DESCRIPTOR_BYTES + (0 if node.links else node.footprint))
    if isinstance(node, Folder):
        if how & (_CREATE | _TRUNCATE) or _means_to_write(asked):
            raise Failure(Errno.ISDIR)
        opened = process.descriptors.add(OpenFolder(node, account, Right.OF_FOLDERS & most, most, flags))
    elif isinstance(node, Link):
        raise Failure(Errno.LOOP)
    elif how & _DIRECTORY:
        raise Failure(Errno.NOTDIR)
    elif isinstance(node, File):
        rights = _file_rights(node, asked, how) & most
        if how & _TRUNCATE:
            node.truncate(0)
        opened = process.descriptors.add(OpenFile(node, account, rights, 0, flags))
    else:
        raise Failure(Errno.ACCES)
    U32.pack_into(number_at, 0, opened)


@exclusive_call
def path_create_directory(process: Process, number: int, path_at: int, size: int) -> None:
    _create(process, find(process, number, Right.CREATE_DIRECTORY, path_at, size), Folder(process.account.ledger))


@exclusive_call
def path_symlink(process: Process, target_at: int, target_size: int, number: int, path_at: int, size: int) -> None:
    place = find(process, number, Right.SYMLINK, path_at, size)
    target = process.path(target_at, target_size)
    check_relative(target)
    _create(process, place, Link(process.account.ledger, target))


@exclusive_call
def path_link(
    process: Process, number: int, lookup: int, path_at: int, size: int, new_number: int, new_at: int, new_size: int
) -> None:
    node = find(process, number, Right.LINK_SOURCE, path_at, size, lookup).existing()
    place = find(process, new_number, Right.LINK_TARGET, new_at, new_size)
    if isinstance(node, Folder):
        raise Failure(Errno.PERM)
    if not node.is_writable:
        raise Failure(Errno.XDEV)
    _create(process, place, node)


@exclusive_call
def path_readlink(process: Process, number: int, path_at: int, size: int, start: int, room: int, result: int) -> None:
    link = find(process, number, Right.READLINK, path_at, size, lookup=0).existing()
    if not isinstance(link, Link):
        raise Failure(Errno.INVAL)
    pay(link.records)
    target = link.target()[:room]
    process.write(start, target)
    process.put(result, U32, len(target))


@exclusive_call
def path_unlink_file(process: Process, number: int, path_at: int, size: int) -> None:
    place = find(process, number, Right.UNLINK_FILE, path_at, size)
    if isinstance(place.existing(), Folder):
        raise Failure(Errno.ISDIR)
    place.check_changeable()
    place.folder.remove(place.name)


def _check_empty_folder(node: Node) -> None:
    if not isinstance(node, Folder):
        raise Failure(Errno.NOTDIR)
    if node.children or node.view:
        raise Failure(Errno.NOTEMPTY)


@exclusive_call
def path_remove_directory(process: Process, number: int, path_at: int, size: int) -> None:
    place = find(process, number, Right.REMOVE_DIRECTORY, path_at, size)
    node = place.existing()
    place.check_changeable()
    _check_empty_folder(node)
    place.folder.remove(place.name)


def _check_outside(moved: Folder, destination: Folder | None) -> None:
    """Fails if a folder would move into itself."""
    while destination is not None:
        if destination is moved:
            raise Failure(Errno.INVAL)
        pay(1)
        destination = destination.parent


@exclusive_call
def path_rename(
    process: Process, number: int, path_at: int, size: int, new_number: int, new_at: int, new_size: int
) -> None:
    old = find(process, number, Right.RENAME_SOURCE, path_at, size)
    new = find(process, new_number, Right.RENAME_TARGET, new_at, new_size)
    node = old.existing()
    old.check_changeable()
    new.check_changeable()
    if new.node is node:
        return
    if isinstance(node, Folder):
        if new.folder is not old.folder:
            _check_outside(node, new.folder)
        if new.node is not None:
            _check_empty_folder(new.node)
    elif isinstance(new.node, Folder):
        raise Failure(Errno.ISDIR)
    elif new.ends_in_slash:
        raise Failure(Errno.NOTDIR)
    process.account.make_room(len(new.name))
    new.folder.add(new.name, node)
    old.folder.remove(old.name)
