"""Passing control and values between coroutines.

A thread that is not running waits in `resume` or `yield`. Its `top` is just above that built-in's own slot.
"""

from emberjit.abi.codes import BOUND, COLLECT, DELIVER, NORMAL, RUNNING, TRUE
from emberjit.abi.layout import State, Thread, Value
from emberjit.kernels.calls.stacks import ensure_slots, set_limits
from emberjit.kernels.heap.tagged import copy_values
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import span


@inline
def _switch(vm: State, thread: Thread, status: int, top: Value) -> None:
    """Makes `thread` the running one, and leaves the current one with this status and top."""
    leaving = vm.thread
    leaving.frame = vm.frame
    leaving.status = status
    leaving.top = top
    vm.frame = thread.frame
    thread.status = RUNNING
    vm.thread = thread
    vm.callee = vm.top = thread.top
    set_limits(vm, thread)


@inline
def switch_into(vm: State, thread: Thread, top: Value) -> None:
    """Resumes a thread. Afterwards `callee` and `top` are both its first free slot."""
    resumer = vm.thread
    thread.nesting = resumer.nesting + 1
    thread.resumer = resumer
    thread.depth_beneath = resumer.depth_beneath + span(resumer.frames, vm.frame) - 1
    _switch(vm, thread, NORMAL, top)


@inline
def switch_back(vm: State, status: int, top: Value) -> None:
    """Goes back to the running thread's resumer, and leaves the thread with this status and top."""
    leaving = vm.thread
    _switch(vm, leaving.resumer, status, top)
    leaving.resumer = leaving


@inline
def push_values(vm: State, first: Value, count: int) -> None:
    """Copies values to the top of the running thread's stack, which has room for them."""
    copy_values(vm.top, first, count)
    vm.top += count


@inline
def waits_in_wrapper(top: Value) -> bool:
    """Tells whether a thread with this top called a function from `coroutine.wrap`, rather than `resume`."""
    return (top - 1).tag == BOUND


@inline
def hand_back(vm: State, first: Value, count: int, status: int, top: Value) -> int:
    """Makes these values the results of the `resume` that is running this thread."""
    if not ensure_slots(vm, vm.thread.resumer, count):
        return COLLECT
    switch_back(vm, status, top)
    if not waits_in_wrapper(vm.top):
        vm.callee -= 1
        vm.callee.tag = TRUE
    push_values(vm, first, count)
    return DELIVER
