"""Parking a task that waits, together with the coroutines that it is in the middle of.

A task is a thread whose bottom slot holds its record, a table of `stdlib/task.ember`. It and the coroutines that it has
resumed are a chain, from the task at the *root* to the *leaf* that runs. All of a parked chain stay `NORMAL`, so no
script can resume or close one. Its root is its own resumer, and its leaf waits as it would in `yield`.
"""

from typing import cast

from emberjit.abi.codes import DELIVER, MOST_NESTED, NIL, NORMAL, TABLE
from emberjit.abi.layout import State, Thread, Value
from emberjit.kernels.calls.stacks import set_limits
from emberjit.kernels.calls.switching import switch_back, switch_into
from emberjit.kernels.heap.barrier import touch_thread
from emberjit.kernels.heap.tagged import set_integer, set_object
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import span


@inline
def is_task(vm: State, thread: Thread) -> bool:
    return thread.stack.tag == TABLE


@kernel
def running_task(vm: State) -> Thread:
    """Returns the innermost task that is under way, or a false pointer."""
    thread = vm.thread
    while thread != vm.main_thread:
        if is_task(vm, thread):
            return thread
        thread = thread.resumer
    return cast(Thread, vm)


@kernel
def park_task(vm: State, root: Thread, number: int) -> int:
    """Parks the running task at the call in `vm.callee`. Whoever ran it gets nil, the leaf and `number`."""
    leaf = vm.thread
    parent = leaf.resumer
    leaf.resumer = root.resumer
    switch_back(vm, NORMAL, vm.callee + 1)
    leaf.resumer = parent
    root.resumer = root
    vm.callee -= 1
    vm.callee.tag = NIL
    set_object(vm, vm.callee + 1, leaf)
    set_integer(vm.callee + 2, number)
    vm.top = vm.callee + 3
    return DELIVER


@kernel
def can_wake(vm: State, leaf: Thread) -> bool:
    """Tells whether a thread is in a parked chain that fits on the running one. A snapshot can link threads anyhow."""
    thread = leaf
    for _ in range(MOST_NESTED - vm.thread.nesting):
        if thread == vm.main_thread or thread.status != NORMAL:
            return False
        if thread.resumer == thread:
            return True
        thread = thread.resumer
    return False


@inline
def _calls_in(vm: State, thread: Thread) -> int:
    return span(thread.frames, thread.frame) - 1


@kernel
def wake_task(vm: State, leaf: Thread, top: Value) -> None:
    """Puts a parked chain on the running thread, and switches to its leaf as `switch_into` does."""
    waker = vm.thread
    root = leaf
    nesting = waker.nesting + 1
    depth = waker.depth_beneath + span(waker.frames, vm.frame) - 1
    while root.resumer != root:
        root = root.resumer
        nesting += 1
        depth += _calls_in(vm, root)
    parent = leaf.resumer
    touch_thread(vm, leaf)
    switch_into(vm, leaf, top)
    leaf.resumer = parent
    root.resumer = waker
    thread = leaf
    while thread != waker:
        touch_thread(vm, thread)
        thread.nesting = nesting
        thread.depth_beneath = depth
        thread = thread.resumer
        nesting -= 1
        depth -= _calls_in(vm, thread)
    set_limits(vm, leaf)
