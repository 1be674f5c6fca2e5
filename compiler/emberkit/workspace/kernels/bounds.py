"""The checked build's test of an access that a job makes."""

from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import abort_at_stray_access, below, byte_span
from emberkit.workspace.layout import STACK_BYTES, Workspace


@inline
def _is_within(offset: int, size: int, start: int, end: int) -> bool:
    return start <= offset and offset <= end and below(size, end - offset + 1)


@kernel
def check_workspace_access(
    space: Workspace, reach: int, origin: Bytes, address: Bytes, size: int, kind: int, name: str
) -> None:
    """Aborts the process, naming the kernel, unless the bytes are on the stack, allocated, or in an input."""
    offset = byte_span(space, address)
    if not (
        _is_within(offset, size, -STACK_BYTES, space.free)
        or _is_within(offset, size, space.input_offset, space.input_offset + space.input_size + 1)
        or _is_within(offset, size, space.context_offset, space.context_offset + space.context_size + 1)
    ):
        abort_at_stray_access(name, size, offset, 0, space.free)
