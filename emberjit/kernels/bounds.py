"""The checked build's test of an access. It reads only the `State`, whose fields have no guards."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final

from llvmlite import ir
from numba.core import cgutils

from emberjit.abi.layout import HEAP_START, State, String
from emberkit.structs import Bytes
from emberkit.toolkit.functions import external, inline, intrinsic, kernel
from emberkit.toolkit.guards import HOST_VALUES, NUMBERS, OBJECT, TEXT, WHOLE_ARRAY
from emberkit.toolkit.intrinsics import below, byte_span, literal, local, pointer_to

_STANDARD_ERROR: Final = ir.IntType(32)(2)
_NEAR_C_STACK: Final = 64 << 10
"""A kernel's own values, and those that its callers passed it, lie within this many bytes above the test's."""


def _emit_report(builder: Any, form: Any, *arguments: Any) -> None:
    shape = ir.FunctionType(_STANDARD_ERROR.type, [_STANDARD_ERROR.type, form.type], var_arg=True)
    builder.call(cgutils.get_or_insert_function(builder.module, shape, "dprintf"), [_STANDARD_ERROR, form, *arguments])


@intrinsic(_emit_report)
def _report(form: str, name: str, size: int, offset: int, start: int, end: int) -> None: ...


@external("abort")
def _abort() -> None: ...


@inline
def _end_of_reach(vm: State, reach: int, kind: int, size: int) -> int:
    if size == 0:
        return vm.capacity + String.SIZE  # A pointer that is only worked out, as a draft's is when the heap is full.
    if reach == WHOLE_ARRAY:
        return vm.capacity
    return min(max(vm.free, vm.heap_limit) if kind >= TEXT else vm.free, vm.capacity)


@kernel
def check_access(vm: State, reach: int, origin: Bytes, address: Bytes, size: int, kind: int, name: str) -> None:
    if vm == pointer_to(State, 0):
        return
    offset, start, end = byte_span(vm, address), 0, _end_of_reach(vm, reach, kind, size)
    if kind == OBJECT or kind == TEXT:
        start = HEAP_START
    if start <= offset and offset <= end and below(size, end - offset + 1):
        return
    if not below(byte_span(vm, origin), vm.capacity) and size >= 0:
        if kind == NUMBERS or reach == HOST_VALUES or below(byte_span(local(Bytes, 1), address), _NEAR_C_STACK):
            return
    form = literal("emberjit: the kernel %s touched %ld bytes at offset %ld, outside %ld to %ld\n")
    _report(form, name, size, offset, start, end)
    _abort()
