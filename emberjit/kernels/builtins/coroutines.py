"""The `coroutine` library."""

from emberjit.abi.codes import (
    BOUND,
    BUILTIN_RESUMER,
    COLLECT,
    CRASHED,
    DEAD,
    DELIVER,
    FOR_CLOSING,
    FOR_COROUTINE,
    FRESH,
    INVOKE,
    MOST_NESTED,
    NORMAL,
    RUNNING,
    SUSPENDED,
    THREAD,
    UNWIND,
)
from emberjit.abi.layout import State, Thread, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.kernels.builtins.arguments import builtin, failing, give_boolean, give_literal, give_object, want_function
from emberjit.kernels.calls.parking import is_task
from emberjit.kernels.calls.stacks import ensure_slots, new_thread, push_marker, set_marker
from emberjit.kernels.calls.switching import hand_back, push_values, switch_into
from emberjit.kernels.faults import fault, wrong_type
from emberjit.kernels.heap.allocation import new_bound
from emberjit.kernels.heap.barrier import touch_thread
from emberjit.kernels.heap.strings import new_literal
from emberjit.kernels.heap.tagged import copy, pay, set_boolean, set_object
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import likely, literal, unlikely


@inline
def want_thread(vm: State, args: Value, index: int) -> bool:
    return likely((args + index).tag == THREAD) or failing(vm, wrong_type(vm, index, "thread"))


@inline
def new_coroutine(vm: State, body: Value) -> Thread:
    """Allocates a thread that will call `body` when it is first resumed."""
    thread = new_thread(vm)
    if thread:
        set_marker(vm, thread.frames, FOR_COROUTINE, thread.stack)
        copy(thread.top, body)
        thread.frame = thread.frames + 1
        thread.top += 1
    return thread


@builtin("coroutine.create", want_function)
def create(vm: State, args: Value, count: int) -> int:
    return give_object(vm, args, new_coroutine(vm, args))


@builtin("coroutine.wrap", want_function)
def wrap(vm: State, args: Value, count: int) -> int:
    thread = new_coroutine(vm, args)
    resumer = new_bound(vm, BUILTIN_RESUMER, 1)
    if not thread or not resumer:
        return COLLECT
    set_object(vm, resumer.values, thread)
    return give_object(vm, args, resumer)


@inline
def _can_resume(vm: State, thread: Thread) -> bool:
    return likely(thread.status <= SUSPENDED and vm.thread.nesting < MOST_NESTED)


@inline
def _resume(vm: State, args: Value, thread: Thread, first: Value, count: int) -> int:
    """Switches to a thread, and passes the values as its body's arguments or as the results of its `yield`."""
    touch_thread(vm, thread)
    if not ensure_slots(vm, thread, count):
        return COLLECT
    is_fresh = thread.status == FRESH
    switch_into(vm, thread, args)
    push_values(vm, first, count)
    if unlikely(is_fresh):
        vm.callee -= 1
        pay(vm, count >> VALUES_SHIFT)
        return INVOKE
    return DELIVER


@inline
def _why_not_resumable(thread: Thread) -> str:
    if thread.status >= DEAD:
        return literal("cannot resume dead coroutine")
    if thread.status > SUSPENDED:
        return literal("cannot resume non-suspended coroutine")
    return literal("C stack overflow")


@builtin("coroutine.resume", want_thread)
def resume(vm: State, args: Value, count: int) -> int:
    if _can_resume(vm, args.thread):
        return _resume(vm, args, args.thread, args + 1, count - 1)
    message = new_literal(vm, _why_not_resumable(args.thread))
    if not message:
        return COLLECT
    set_boolean(args - 1, False)
    set_object(vm, args, message)
    return 2


@builtin("_resumer")
def resume_wrapped(vm: State, args: Value, count: int) -> int:
    """Resumes the thread that it is bound to. It is the function that `coroutine.wrap` gives."""
    if (args - 1).tag != BOUND or (args - 1).bound.count != 1 or (args - 1).bound.values.tag != THREAD:
        return fault(vm, "attempt to resume no coroutine")  # A snapshot can name any built-in.
    thread = (args - 1).bound.values.thread
    if _can_resume(vm, thread):
        return _resume(vm, args, thread, args, count)
    return fault(vm, _why_not_resumable(thread))


@builtin("coroutine.yield")
def yield_values(vm: State, args: Value, count: int) -> int:
    if likely(vm.thread.barriers == 0):
        return hand_back(vm, args, count, SUSPENDED, args)
    if vm.thread == vm.main_thread:
        return fault(vm, "{runtime}attempt to yield from outside a coroutine")
    if is_task(vm, vm.thread):
        return fault(vm, "{runtime}attempt to yield from a task, outside a coroutine of its own")
    return fault(vm, "{runtime}attempt to yield across a C-call boundary")


@builtin("coroutine.status", want_thread)
def status(vm: State, args: Value, count: int) -> int:
    if args.thread.status <= SUSPENDED:
        return give_literal(vm, args, "suspended")
    if args.thread.status == RUNNING:
        return give_literal(vm, args, "running")
    if args.thread.status == NORMAL:
        return give_literal(vm, args, "normal")
    return give_literal(vm, args, "dead")


@builtin("coroutine.running")
def running(vm: State, args: Value, count: int) -> int:
    set_object(vm, args - 1, vm.thread)
    set_boolean(args, vm.thread == vm.main_thread)
    return 2


@builtin("coroutine.isyieldable")
def isyieldable(vm: State, args: Value, count: int) -> int:
    if count > 0 and not want_thread(vm, args, 0):
        return vm.failure
    return give_boolean(args, (args.thread if count > 0 else vm.thread).barriers == 0)


@inline
def enter_to_close(vm: State, thread: Thread, top: Value, has_failed: bool) -> int:
    """Enters a coroutine to unwind it. The marker's slot says whether `vm.error` is an error to report."""
    touch_thread(vm, thread)
    set_boolean(thread.stack, has_failed)
    thread.frame = thread.frames
    thread.handlers = 0
    thread.barriers = 1
    switch_into(vm, thread, top)
    push_marker(vm, FOR_CLOSING, thread.stack)
    return UNWIND


@builtin("coroutine.close", want_thread)
def close(vm: State, args: Value, count: int) -> int:
    thread = args.thread
    if thread.status == RUNNING:
        return fault(vm, "cannot close a running coroutine")
    if thread.status == NORMAL:
        return fault(vm, "cannot close a normal coroutine")
    if vm.thread.nesting >= MOST_NESTED:
        return fault(vm, "{runtime}C stack overflow")
    copy(vm.error, thread.top - 1 if thread.status == CRASHED else vm.nil)
    return enter_to_close(vm, thread, args, thread.status == CRASHED)
