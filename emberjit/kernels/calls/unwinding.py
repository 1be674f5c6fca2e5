"""Raising errors: message handlers, to-be-closed variables, and the frames that catch."""

from typing import Final, cast

from emberjit.abi.codes import (
    BUILTIN_ERROR,
    CRASHED,
    DEAD,
    DELIVER,
    FAILED,
    FALSE,
    FOR_CLOSING,
    FOR_COROUTINE,
    FOR_FINALIZERS,
    FOR_HANDLER,
    FOR_HOST,
    FOR_UNWINDING,
    FOR_XPCALL,
    HANDLER_FAILED,
    INVOKE,
    NIL,
    ON_CLOSE,
    TRUE,
    UNCAUGHT,
    UNWIND,
)
from emberjit.abi.layout import Frame, State, Thread, Value
from emberjit.kernels.calls.closing import take_to_close, value_of
from emberjit.kernels.calls.stacks import is_marker, push_marker, set_limits
from emberjit.kernels.calls.switching import switch_back, waits_in_wrapper
from emberjit.kernels.heap.tagged import copy, pay, set_boolean, set_builtin, set_object, word
from emberjit.kernels.tables.lookup import metamethod
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import span

_MOST_HANDLERS: Final = 40
"""A message handler that fails is called again for its own error, this many times."""


@inline
def _find_catcher(vm: State) -> Frame:
    """Returns the nearest marker frame that stops an error."""
    frame = vm.frame - 1
    while (
        not is_marker(frame) or frame.instruction.results == FOR_HANDLER or frame.instruction.results == FOR_UNWINDING
    ):
        frame -= 1
    pay(vm, span(frame, vm.frame))
    return frame


@kernel
def throw(vm: State) -> int:
    """Starts raising `vm.error`. A message handler, or the host, gets to see the frames before they go."""
    catcher = _find_catcher(vm)
    marker = catcher.instruction.results
    if marker == FOR_HOST:
        return UNCAUGHT
    if marker == FOR_CLOSING:
        catcher.base.tag = TRUE
    if marker != FOR_XPCALL:
        return UNWIND
    if vm.thread.handlers >= _MOST_HANDLERS:
        set_object(vm, vm.error, word(vm, HANDLER_FAILED))
        return UNWIND
    vm.thread.handlers += 1
    set_limits(vm, vm.thread)
    push_marker(vm, FOR_HANDLER, vm.top)
    copy(vm.top, catcher.base)
    copy(vm.top + 1, vm.error)
    vm.callee, vm.top = vm.top, vm.top + 2
    return INVOKE


@inline
def _drop_frames_above(vm: State, catcher: Frame) -> None:
    while vm.thread.handlers > 0 and vm.frame > catcher + 1:
        vm.frame -= 1
        vm.thread.handlers -= vm.frame.instruction.results == FOR_HANDLER
    vm.frame = catcher + 1
    set_limits(vm, vm.thread)


@inline
def _close_variable(vm: State, variable: Value) -> int:
    """Calls a variable's `__close` during unwinding. The error waits in the dead slots above the variable."""
    kept = variable + 1
    callee = variable + 2
    copy(kept, vm.error)
    copy(callee, metamethod(vm, value_of(vm, variable), ON_CLOSE))
    copy(callee + 1, value_of(vm, variable))
    copy(callee + 2, kept)
    push_marker(vm, FOR_UNWINDING, kept)
    vm.callee = callee
    vm.top = callee + 3
    return INVOKE


@inline
def _report(vm: State, first: Value, failed: bool) -> int:
    """Delivers `false, error`, or `true`."""
    vm.crashed = cast(Thread, vm)
    set_boolean(first, not failed)
    copy(first + 1, vm.error)
    vm.callee = first
    vm.top = first + (1 + failed)
    vm.error.tag = NIL
    return DELIVER


@inline
def _crash(vm: State) -> int:
    """Ends a coroutine with an error. It keeps its frames for a traceback, and the error for `coroutine.close`."""
    copy(vm.top, vm.error)
    thread = vm.thread
    switch_back(vm, CRASHED, vm.top + 1)
    if not waits_in_wrapper(vm.top):
        return _report(vm, vm.top - 1, True)
    thread.resumer = vm.crashed if vm.crashed else thread
    vm.crashed = thread
    # A wrapper raises the error again, with its caller's position in front, which is just what `error` does.
    vm.callee = vm.top - 1
    set_builtin(vm.callee, BUILTIN_ERROR)
    copy(vm.top, vm.error)
    vm.top += 1
    return INVOKE


@kernel
def unwind(vm: State) -> int:
    """Closes one variable, and is called again after it; or else gives the error to the frame that catches it."""
    catcher = _find_catcher(vm)
    thread = vm.thread
    marker = catcher.instruction.results
    base = catcher.base
    if marker == FOR_COROUTINE and not (thread.to_close and waits_in_wrapper(thread.resumer.top)):
        return _crash(vm)
    _drop_frames_above(vm, catcher)
    variable = take_to_close(vm, base + 1)
    if variable:
        return _close_variable(vm, variable)
    vm.top = base + 1
    if marker == FOR_COROUTINE:
        return _crash(vm)
    if marker == FOR_HOST:
        return FAILED
    if marker == FOR_FINALIZERS:
        vm.callee = vm.top
        vm.error.tag = NIL
        vm.crashed = cast(Thread, vm)
        return DELIVER
    vm.frame = catcher
    if marker == FOR_CLOSING:
        failed = base.tag > FALSE
        thread.barriers = 0
        switch_back(vm, DEAD, base + 1)
        return _report(vm, vm.top - 1, failed)
    return _report(vm, base, True)
