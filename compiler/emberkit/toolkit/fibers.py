"""Switches between the host's stack and a fiber's. Nothing is unwound: a fiber that fails is just never resumed."""
# mypy: disable-error-code="empty-body"

from typing import Final

from llvmlite import ir

from emberkit.fibers import DONE, Fiber
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, intrinsic, kernel
from emberkit.toolkit.intrinsics import call_address, emit_call

_LOW_HALF: Final = 0xFFFF_FFFF
"""`_setjmp` returns a C `int`, so only this much of the register counts."""


@intrinsic(lambda builder: builder.assume(ir.IntType(1)(0)))
def never_returns() -> None:
    """Tells LLVM that the call before this one does not come back."""


@intrinsic(lambda builder, top: emit_call(builder, "llvm.stackrestore.p0", ir.VoidType(), top))
def _move_stack_below(fiber: Fiber) -> None: ...


@kernel
def switch_stacks(fiber: Fiber, here: Words, there: Words) -> None:
    """Notes in `here` where to come back to, and goes on from `there`."""
    if call_address(fiber.set_jump, here, 0) & _LOW_HALF == 0:
        call_address(fiber.long_jump, there, 1)
        never_returns()


@inline
def pause_fiber(fiber: Fiber, status: int) -> None:
    """Returns to the host, until that calls `resume_fiber`."""
    fiber.status = status
    switch_stacks(fiber, fiber.own_place, fiber.host_place)


@inline
def leave_fiber(fiber: Fiber, status: int) -> None:
    """Returns to the host for good."""
    fiber.status = status
    call_address(fiber.long_jump, fiber.host_place, 1)
    never_returns()


@kernel
def run_fiber(fiber: Fiber, body: int) -> None:
    """Runs a fiber, as the bottom frame of its stack."""
    call_address(body, fiber)
    leave_fiber(fiber, DONE)


@kernel
def enter_fiber(fiber: Fiber, body: int) -> None:
    """Calls the kernel at the address `body` with the fiber, on its stack, and returns when that pauses or ends."""
    if call_address(fiber.set_jump, fiber.host_place, 0) & _LOW_HALF == 0:
        _move_stack_below(fiber)
        run_fiber(fiber, body)
        never_returns()


@kernel
def resume_fiber(fiber: Fiber) -> int:
    """Lets a paused fiber go on, and returns the status that it next comes back with."""
    switch_stacks(fiber, fiber.host_place, fiber.own_place)
    return fiber.status
