"""The built-ins with which `stdlib/task.ember` runs its tasks. Only that file is given them."""

from emberjit.abi.codes import COLLECT, CRASHED, DELIVER, MOST_NESTED, RETRY, THROW
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_boolean,
    give_object,
    give_value,
    want_function,
    want_table,
)
from emberjit.kernels.builtins.coroutines import enter_to_close, new_coroutine, want_thread
from emberjit.kernels.calls.parking import can_wake, park_task, running_task, wake_task
from emberjit.kernels.calls.stacks import ensure_slots
from emberjit.kernels.calls.switching import push_values
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.barrier import touch_thread
from emberjit.kernels.heap.tagged import copy, is_true, set_boolean


@builtin("_task.create", want_function, want_table)
def create_task(vm: State, args: Value, count: int) -> int:
    """Makes the thread of a task, out of which nothing can yield: `create(body, record)`."""
    thread = new_coroutine(vm, args)
    if thread:
        copy(thread.stack, args + 1)
        thread.barriers = 1
    return give_object(vm, args, thread)


@builtin("_task.running")
def running_record(vm: State, args: Value, count: int) -> int:
    """Gives the record of the innermost task that is under way, or false."""
    root = running_task(vm)
    return give_value(args, root.stack) if root else give_boolean(args, False)


@builtin("_task.park")
def park_running(vm: State, args: Value, count: int) -> int:
    """Parks the running task, which waits for no call of the host."""
    if vm.in_native:
        return RETRY
    root = running_task(vm)
    if not root or vm.finalizing or vm.host_calls > 1:
        return fault(vm, "no task can wait here")
    return park_task(vm, root, 0)


@builtin("_task.wake", want_thread, at_least=2)
def wake_parked(vm: State, args: Value, count: int) -> int:
    """Goes on with a parked task, as `resume` would: `wake(leaf, true, results...)` or `wake(leaf, false, error)`."""
    if vm.in_native:
        return RETRY
    if not can_wake(vm, args.thread):
        return fault(vm, "cannot wake a task that is not parked")
    if not ensure_slots(vm, args.thread, count):
        return COLLECT
    wake_task(vm, args.thread, args)
    if not is_true(args + 1):
        copy(vm.error, args + 2)
        return THROW
    push_values(vm, args + 2, count - 2)
    return DELIVER


@builtin("_task.resumer_of", want_thread)
def resumer_of(vm: State, args: Value, count: int) -> int:
    """Gives the next thread of a parked chain, or false after its root."""
    thread = args.thread
    if thread.resumer == thread or not can_wake(vm, thread):
        return give_boolean(args, False)
    return give_object(vm, args, thread.resumer)


@builtin("_task.close", want_thread)
def close_with_error(vm: State, args: Value, count: int) -> int:
    """Closes a parked or crashed thread's variables: `close(thread, error)`. It gives false and the last error."""
    if vm.in_native:
        return RETRY
    thread = args.thread
    # One that has crashed keeps its frames for the traceback, unless closing needs them gone.
    if can_wake(vm, thread) or (thread.status == CRASHED and bool(thread.to_close) and vm.thread.nesting < MOST_NESTED):
        copy(vm.error, args + 1)
        return enter_to_close(vm, thread, args, True)
    set_boolean(args - 1, False)
    copy(args, args + 1)
    return 2


@builtin("_task.rethrow", want_thread)
def rethrow(vm: State, args: Value, count: int) -> int:
    """Raises the error that a thread has crashed with, and has the traceback show it: `rethrow(thread, error)`."""
    if vm.in_native:
        return RETRY
    thread = args.thread
    if thread.status == CRASHED:
        touch_thread(vm, thread)
        vm.crashed = thread.resumer = thread
    copy(vm.error, args + 1)
    return THROW
