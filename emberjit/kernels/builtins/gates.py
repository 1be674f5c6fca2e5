"""Built-ins whose work is done in Ember. They check the arguments, and look to a script like C functions."""

from typing import Final

from emberjit.abi.codes import BOUND, BUILTIN, CLOSURE, COLLECT, DELEGATE, INVOKE, RETRY, TABLE
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_integer,
    give_object,
    want_function,
    want_optional_string,
    want_string,
)
from emberjit.kernels.calls.stacks import is_marker
from emberjit.kernels.faults import fault, wrong_type
from emberjit.kernels.heap.allocation import new_bound
from emberjit.kernels.heap.tagged import copy, is_function, is_true, pay
from emberjit.kernels.tables.lookup import get_integer
from emberkit.toolkit.intrinsics import span

_CONTROL_MARK: Final = ord("@")


@builtin("load")
def load_chunk(vm: State, args: Value, count: int) -> int:
    if not (want_optional_string(vm, args, 2) and want_optional_string(vm, args, 1)):
        return vm.failure
    if is_function(args) or want_string(vm, args, 0):
        return DELEGATE
    return vm.failure if vm.failure == INVOKE or vm.failure == COLLECT else wrong_type(vm, 0, "function")


@builtin("require", want_string)
def require_module(vm: State, args: Value, count: int) -> int:
    return DELEGATE


@builtin("warn")
def warn(vm: State, args: Value, count: int) -> int:
    """Drops a warning that nobody would see. `emberjit run` binds it to a list, which says whether they are shown."""
    for index in range(max(count, 1)):
        pay(vm, 1)
        if not want_string(vm, args, index):
            return vm.failure
    if (args - 1).tag != BOUND or (args - 1).bound.values.tag != TABLE:
        return 0
    is_shown = is_true(get_integer(vm, (args - 1).bound.values.table, 1))
    return DELEGATE if is_shown or args.string.text[0] == _CONTROL_MARK else 0


@builtin("_bind")
def bind_value(vm: State, args: Value, count: int) -> int:
    """Gives a function that is a built-in with a value of its own: `_bind(builtin, value)`."""
    if args.tag != BUILTIN:
        return wrong_type(vm, 0, "built-in")
    bound = new_bound(vm, args.integer, 1)
    if bound:
        copy(bound.values, args + 1)
    return give_object(vm, args, bound)


@builtin("_gate")
def pass_through_gate(vm: State, args: Value, count: int) -> int:
    """Calls the Lua function that it is bound to, which thereby looks like a built-in."""
    if (args - 1).tag != BOUND:
        return fault(vm, "a gate needs a function behind it")
    copy(args - 1, (args - 1).bound.values)
    return INVOKE


@builtin("_calls_of", want_function)
def count_calls_of(vm: State, args: Value, count: int) -> int:
    """Counts the calls of a Lua function that are under way in the running thread."""
    if vm.in_native:
        return RETRY
    calls = 0
    depth = span(vm.thread.frames, vm.frame)
    for index in range(depth):
        frame = vm.thread.frames + index
        calls += not is_marker(frame) and args.tag == CLOSURE and (frame.base - 1).integer == args.integer
    pay(vm, depth)
    return give_integer(args, calls)
