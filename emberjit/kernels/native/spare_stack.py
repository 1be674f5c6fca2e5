"""Moves the dispatch loop to a large C stack, once native calls have nested too deep for the thread's own."""
# mypy: disable-error-code="empty-body"

from typing import Final

from emberjit.abi.codes import RETRY
from emberjit.abi.feedback import SPARE_STACK_BYTES, SpareStack
from emberjit.abi.layout import State, Value
from emberkit.toolkit.fibers import enter_fiber
from emberkit.toolkit.functions import inline, intrinsic, kernel
from emberkit.toolkit.intrinsics import below, byte_span, call_address, local, pointer_to, shifted
from emberkit.toolkit.pointers import I64

_OWN_STACK_BYTES: Final = 48 << 10
"""How much of a thread's own stack native calls may take. Past that, they turn into the interpreter's frames."""
_KERNEL_BYTES: Final = 256 << 10
"""This much of the spare stack is left for kernels, the C library and signal handlers."""
_LOCK: Final = SpareStack.FIELDS["is_taken"].offset


@intrinsic(
    lambda builder, at, word: builder.atomic_rmw("xchg", builder.inttoptr(at, I64.as_pointer()), word, "acq_rel")
)
def _exchange(address: int, word: int) -> int:
    """Stores a word and returns the one that was there, as one step that no other thread can come between."""


@inline
def c_stack_limit(vm: State, spare_address: int) -> int:
    """Returns how far down the current C stack native code may go, as an offset from the state."""
    spare = pointer_to(SpareStack, spare_address)
    here = local(Value, 1)
    if below(byte_span(here, spare), SPARE_STACK_BYTES):
        return byte_span(vm, shifted(spare, _KERNEL_BYTES - SPARE_STACK_BYTES))
    return byte_span(vm, here) - _OWN_STACK_BYTES


@kernel
def run_on_spare_stack(spare: SpareStack) -> int:
    """Runs the dispatch loop, as the body of the spare stack's fiber."""
    spare.outcome = call_address(spare.loop, shifted(spare, spare.distance))
    return 0


@kernel
def move_to_spare_stack(vm: State, spare_address: int) -> int:
    """Runs the rest of the slice on the spare stack, and returns its status. If that is taken, it returns `RETRY`."""
    spare = pointer_to(SpareStack, spare_address)
    lock = spare_address + _LOCK
    vm.c_stack_limit = 0
    if _exchange(lock, 1) != 0:
        return RETRY
    spare.distance = byte_span(spare, vm)
    enter_fiber(spare, spare.body)
    status = spare.outcome
    _exchange(lock, 0)
    return status
