"""The checked build's test of an access. It reads only the `State`, whose fields have no guards."""

from typing import Final

from emberjit.abi.layout import HEAP_START, Object, State, String
from emberkit.structs import PLAIN_NUMBERS, Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import abort_at_stray_access, below, byte_span, local

# A module of kernels may set `GUARD_REACH` to one of these. Otherwise they must keep to the live heap.
WHOLE_ARRAY: Final = 1
HOST_VALUES: Final = 2

_OBJECT: Final = Object.GUARD
"""A heap object is never in the `State`: that would be following a false pointer."""
_STRING: Final = String.GUARD
"""A string may be a draft in the heap's free room. So may plain numbers, which may also be the host's."""

_NEAR_C_STACK: Final = 64 << 10
"""A kernel's own values, and those that its callers passed it, lie within this many bytes above the test's."""


@inline
def _end_of_reach(vm: State, reach: int, kind: int, size: int) -> int:
    if size == 0:
        return vm.capacity + String.SIZE  # A pointer that is only worked out, as a draft's is when the heap is full.
    if reach == WHOLE_ARRAY:
        return vm.capacity
    may_be_draft = kind == _STRING or kind == PLAIN_NUMBERS
    return min(max(vm.free, vm.heap_limit) if may_be_draft else vm.free, vm.capacity)


@kernel
def check_access(vm: State, reach: int, origin: Bytes, address: Bytes, size: int, kind: int, name: str) -> None:
    """Aborts the process, naming the kernel, unless it may touch `size` bytes at `address`."""
    offset = byte_span(vm, address)
    start = HEAP_START if kind == _OBJECT or kind == _STRING else 0
    end = _end_of_reach(vm, reach, kind, size)
    if start <= offset and offset <= end and below(size, end - offset + 1):
        return
    if not below(byte_span(vm, origin), vm.capacity) and size >= 0:
        if kind == PLAIN_NUMBERS or reach == HOST_VALUES or below(byte_span(local(Bytes, 1), address), _NEAR_C_STACK):
            return
    abort_at_stray_access(name, size, offset, start, end)
