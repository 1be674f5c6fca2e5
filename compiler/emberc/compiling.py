"""The host's side of the job that compiles source."""

import re
from typing import Final

from emberc.bytecode.program import Program
from emberc.bytecode.verifier import verify_error
from emberc.errors import CompileError, VerifyError
from emberc.limits import MAX_SOURCE_BYTES
from emberc.recipes import COMPILER
from emberc.syntax.diagnostics import SOURCE_FAULT, Diagnostic, compile_error
from emberc.syntax.hints import with_hint
from emberkit.workspace.jobs import ANY_SIZE, Job, JobFailed, Steps, finish

_COMPILE: Final = Job(COMPILER, "compile_job", expansion=160)
_ESCAPE: Final = b"\x1b"
"""How the stored programs of both Ember and PUC Lua start."""
_UTF16_START: Final = re.compile(rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0")


def check_source_size(size: int, name: str) -> None:
    """Raises `CompileError` if a source of this many bytes is too large."""
    if size > MAX_SOURCE_BYTES:
        raise CompileError(f"source is too large (limit is {MAX_SOURCE_BYTES >> 20} MiB)", name)


def compile(source: bytes, name: str, *, from_file: bool = True) -> Program:
    """Compiles Lua source. `name` is what messages call it.

    A file may start with a UTF-8 byte-order mark and a `#` line. A string given to Lua's `load` may not.
    """
    return finish(compile_steps(source, name, from_file=from_file))


def compile_steps(source: bytes, name: str, *, from_file: bool = True, most_bytes: int = ANY_SIZE) -> Steps[Program]:
    """Does what `compile` does, a few milliseconds at a time. It raises `OutOfRoom` if it needs over `most_bytes`."""
    source = checked_source(source, name, from_file)
    try:
        packed = yield from _COMPILE.steps(source, option=from_file, most_bytes=most_bytes)
    except JobFailed as failure:
        raise refusal(failure, source, name, from_file) from None
    return Program.from_packed(name, source, packed)


def checked_source(source: bytes, name: str, from_file: bool) -> bytes:
    """Returns a source as the job takes it, or raises `CompileError` if it is too large or is not text."""
    check_source_size(len(source), name)
    source = bytes(source)
    if from_file and source.startswith(_ESCAPE):
        raise CompileError("this is compiled code, not source", name)
    if from_file and _UTF16_START.match(source):
        raise CompileError("source is encoded as UTF-16; save it as UTF-8", name)
    return source


def refusal(failure: JobFailed, source: bytes, name: str, from_file: bool) -> CompileError | VerifyError:
    """Returns the error for a failed job that began with `compile_source`."""
    if failure.details[-1] != SOURCE_FAULT:
        return verify_error(failure)
    error = compile_error(failure, source, name, from_file)
    # A script's `load` sees only Lua's own words, so it is spared the search for a hint.
    return with_hint(error, source, Diagnostic(memoryview(failure.quoted), 0).position) if from_file else error
