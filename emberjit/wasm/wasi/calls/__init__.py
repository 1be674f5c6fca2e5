"""Defines WASI's functions, in a module for each subject, and links them to a module's imports."""

from collections.abc import Callable
from typing import Final

from emberc.wasm.structure import Import
from emberjit.wasm.store import LinkError
from emberjit.wasm.wasi.calls import descriptors, paths, polling, status, system
from emberjit.wasm.wasi.calls.table import CALLS, UNSTABLE_CALLS
from emberjit.wasm.wasi.codes import Errno, Failure
from emberjit.wasm.wasi.descriptors import OpenFolder
from emberjit.wasm.wasi.process import Process

__all__ = ["NAMESPACES", "descriptors", "link", "paths", "polling", "status", "system"]

NAMESPACES: Final = {"wasi_snapshot_preview1": CALLS, "wasi_unstable": CALLS | UNSTABLE_CALLS}


def link(process: Process, wanted: Import) -> Callable[..., int]:
    """Makes the Python function for one import, after checking the type that the module declares."""
    if call := NAMESPACES[wanted.module].get(wanted.name):
        if wanted.wanted != call.signature:
            raise LinkError(f"the module imports {wanted.name} as {wanted.wanted}, and WASI has it as {call.signature}")
        return call.bound_to(process)
    if wanted.name.startswith("sock_"):
        return lambda number=-1, *_: _refuse_socket(process, number)
    return lambda *_: Errno.NOSYS


def _refuse_socket(process: Process, number: int) -> Errno:
    """Answers any call on a socket, whatever its other parameters are. A folder fails as it does for any transfer."""
    try:
        return Errno.BADF if isinstance(process.descriptor(number), OpenFolder) else Errno.NOTSOCK
    except Failure:
        return Errno.BADF
