"""Has the kernels decode and validate a binary module, and words their refusals."""

from typing import Final

from emberc.errors import VerifyError
from emberc.wasm.jobs import DECODE
from emberc.wasm.layout import LARGEST_MODULE
from emberc.wasm.proposals import PROPOSALS
from emberc.wasm.structure import Structure
from emberc.wasm.types import TYPE_NAMES
from emberkit.workspace.jobs import JobFailed, finish

_LONGEST_QUOTE: Final = 100


class ModuleError(VerifyError):
    """A module is malformed, invalid, unsupported or too large. `offset` counts bytes from its start."""

    def __str__(self) -> str:
        return self.message


class _Detail(int):
    """A number in a kernel's message. The formats "type" and "proposal" give the name that it stands for."""

    def __format__(self, form: str) -> str:
        if form == "type":
            return TYPE_NAMES[self]
        return PROPOSALS[self] if form == "proposal" else super().__format__(form)


def check_size(size: int) -> None:
    """Raises `ModuleError` if a module of this many bytes is too large."""
    if size > LARGEST_MODULE:
        raise ModuleError(f"the module has {size:,} bytes, where the limit is {LARGEST_MODULE:,}", offset=0)


def decode(data: bytes | memoryview) -> Structure:
    """Decodes a module and validates all of its functions, or raises `ModuleError`."""
    check_size(memoryview(data).nbytes)
    data = bytes(data)
    try:
        return Structure(data, finish(DECODE.steps(data)))
    except JobFailed as failure:
        *details, offset = failure.details[:3]
        text = failure.quoted.decode()[:_LONGEST_QUOTE]
        raise ModuleError(failure.message.format(*map(_Detail, details), text=text), offset=offset) from None
