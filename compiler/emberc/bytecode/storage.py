"""The `.emberc` file: a header with a version and a checksum, then a program's parts in order.

`kernels.stored` reads the body.
"""

import io
import os
import secrets
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Final

from emberc.bytecode.parts import ConstantKind, PoolEntry, Prototype, decode_name, encode_name
from emberc.bytecode.program import MAGIC, Program
from emberc.bytecode.verifier import verify_error
from emberc.errors import VerifyError
from emberc.recipes import COMPILER
from emberc.watching import checkpoint
from emberkit.workspace.jobs import ANY_SIZE, Job, JobFailed, OutOfRoom
from emberkit.workspace.steps import BYTES_PER_STEP, Steps, copy_steps, finish, read_steps

VERSION: Final = 1

_HEADER = struct.Struct(f"<{len(MAGIC)}sIIQ")  # magic, version, the body's CRC-32 and size
_COUNT = struct.Struct("<I")
_KIND = struct.Struct("<B")
_INTEGER = struct.Struct("<q")
_FLOAT = struct.Struct("<d")
_FUNCTION = struct.Struct("<III?II")  # start, end, parameters, is_vararg, line, last_line
_CAPTURE = struct.Struct("<?I")  # is_local, index
_LOCAL = struct.Struct("<III")  # slot, start, end
_PUC_MAGIC = b"\x1bLua"

_READ: Final = Job(COMPILER, "read_stored_job", expansion=16)


def save(program: Program, path: str | os.PathLike[str]) -> None:
    """Writes a program to a temporary file, and then renames that to `path`."""
    # Unlike `tempfile`, a plain `open` gives the file the permissions that the user's umask asks for.
    partial = Path(path).with_name(f".{secrets.token_hex(8)}.emberc.part")
    try:
        with partial.open("xb") as file:
            file.write(to_bytes(program))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def load(path: str | os.PathLike[str]) -> Program:
    """Reads a stored program. A file of another kind is refused after its header alone."""
    with Path(path).open("rb") as file:
        return finish(load_steps(file, os.fspath(path)))


def load_steps(file: IO[bytes], name: str, start: bytes = b"", most_bytes: int = ANY_SIZE) -> Steps[Program]:
    """Reads a stored program from a file, whose `start` may have been read already. It may raise `OutOfRoom`."""
    try:
        return (yield from _program_steps(file, start, most_bytes))
    except VerifyError as error:
        raise VerifyError(f"{name}: {error.message}", error.rule, error.offset) from None


def to_bytes(program: Program) -> bytes:
    """Returns a program's stored form."""
    body = b"".join(
        [
            _name(program.name),
            _bytes(program.source),
            _COUNT.pack(len(program.code)),
            program.code.astype("<i8").tobytes(),
            program.lines.astype("<i4").tobytes(),
            _list(map(_constant, program.pool)),
            _list(map(_function, program.functions)),
        ]
    )
    return _HEADER.pack(MAGIC, VERSION, zlib.crc32(body), len(body)) + body


def _bytes(data: bytes) -> bytes:
    return _COUNT.pack(len(data)) + data


def _name(name: str) -> bytes:
    return _bytes(encode_name(name))


def _list(items: Iterable[bytes]) -> bytes:
    encoded = list(items)
    return _COUNT.pack(len(encoded)) + b"".join(encoded)


def _constant(entry: PoolEntry) -> bytes:
    if isinstance(entry, int):
        return _KIND.pack(ConstantKind.INTEGER) + _INTEGER.pack(entry)
    if isinstance(entry, float):
        return _KIND.pack(ConstantKind.FLOAT) + _FLOAT.pack(entry)
    if isinstance(entry, bytes):
        return _KIND.pack(ConstantKind.STRING) + _bytes(entry)
    return _KIND.pack(ConstantKind.KEYS) + _list(map(_bytes, entry))


def _function(function: Prototype) -> bytes:
    name, start, end, parameters, is_vararg, captures, local_variables, line, last_line = function
    return (
        _name(name)
        + _FUNCTION.pack(start, end, parameters, is_vararg, line, last_line)
        + _list(_name(capture.name) + _CAPTURE.pack(*capture[1:]) for capture in captures)
        + _list(_name(local.name) + _LOCAL.pack(*local[1:]) for local in local_variables)
    )


def from_bytes(data: bytes) -> Program:
    """Checks a stored program's header and checksum, and returns the verified program."""
    return finish(_program_steps(io.BytesIO(data), b"", ANY_SIZE), checkpoint)


def _program_steps(file: IO[bytes], start: bytes, most_bytes: int) -> Steps[Program]:
    body = yield from _body_steps(file, start, most_bytes)
    try:
        packed = yield from _READ.steps(body, most_bytes=most_bytes)
    except JobFailed as failure:
        raise verify_error(failure) from None
    name, rest = _split(memoryview(body))
    source = yield from copy_steps(_split(rest)[0])
    return Program.from_packed(decode_name(bytes(name)), source, packed)


def _body_steps(file: IO[bytes], start: bytes, most_bytes: int) -> Steps[bytes]:
    """Reads the header, and returns the body once its size and checksum agree with that."""
    checksum, size = _read_header(start + file.read(_HEADER.size - len(start)))
    if file.seekable():
        _check_size(file.seek(0, os.SEEK_END) - _HEADER.size, size)
        file.seek(_HEADER.size)
    if size > most_bytes:
        raise OutOfRoom
    body = yield from read_steps(file, size + BYTES_PER_STEP)
    _check_size(len(body), size)
    found = 0
    for at in range(0, size, BYTES_PER_STEP):
        if at:
            yield
        found = zlib.crc32(memoryview(body)[at : at + BYTES_PER_STEP], found)
    if found != checksum:
        raise VerifyError("the file is damaged: its checksum does not match")
    return body


def _check_size(found: int, stated: int) -> None:
    if found < stated:
        raise VerifyError(f"the file is truncated: {stated - found} bytes are missing")
    if found > stated:
        raise VerifyError(f"the file is damaged: {found - stated} bytes follow its end")


def _split(data: memoryview) -> tuple[memoryview, memoryview]:
    """Returns the counted bytes at the start of some data, and what follows them."""
    end = _COUNT.size + _COUNT.unpack_from(data)[0]
    return data[_COUNT.size : end], data[end:]


def _read_header(header: bytes) -> tuple[int, int]:
    """Checks the magic and the version, and returns the body's checksum and size."""
    if header.startswith(_PUC_MAGIC):
        raise VerifyError("this is PUC Lua bytecode; compile the source instead")
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise VerifyError("this is not a compiled Ember program")
    if len(header) < _HEADER.size:
        raise VerifyError("the file is truncated in its header")
    _, version, checksum, size = _HEADER.unpack(header)
    if version != VERSION:
        advice = "; a newer release wrote it" if version > VERSION else ""
        raise VerifyError(f"the file has format version {version}, and this release reads {VERSION}{advice}")
    return checksum, size
