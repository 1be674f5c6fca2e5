"""How a built-in is defined, checks its arguments and gives its results.

A built-in takes the VM, its first argument and their count. At least four nils follow the arguments, and it may
use eight slots above them. It writes its results from `args - 1` up, over its own slot, and returns their
count. It may instead return a status, provided that it has left its arguments alone:

    COLLECT   an allocation failed; it is called again after a collection, with its fuel refunded
    FAULT     from one of the functions in `faults`
    DELEGATE  its Lua fallback is called in its place
    INVOKE    it has set `callee` and `top` to the call that goes on with its work. Fuel is tested first, so
              this is also how long work pauses: the state of it goes in the arguments

Native code writes its frames only when it leaves. So a built-in that reads frames, or collects, first returns
`RETRY` if `vm.in_native`, and the interpreter then calls it again.

A `want_` function checks an argument, and converts it in place. Most are listed in `@builtin`. Where one is called
directly and returns false, return `vm.failure`. A `give_` function writes the results and returns their count.
"""

from collections.abc import Callable
from typing import Final, cast

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import COLLECT, FLOAT, INTEGER, INVOKE, NIL, TABLE
from emberjit.abi.layout import Object, State, Value
from emberjit.kernels.calls.stacks import grow_stack, has_slots
from emberjit.kernels.faults import bad_argument, wrong_type
from emberjit.kernels.heap.strings import new_literal
from emberjit.kernels.heap.tagged import (
    as_float,
    copy,
    copy_values,
    is_function,
    is_number,
    is_string,
    set_boolean,
    set_float,
    set_integer,
    set_object,
)
from emberjit.kernels.numbers.numerals import number_to_string, parse_number
from emberkit.toolkit.functions import Kernel, inline, kernel
from emberkit.toolkit.intrinsics import likely, unlikely

Builtin = Callable[[State, Value, int], int]
Want = Callable[[State, Value, int], bool]

_MOST_CHECKED: Final = 4


def builtin(name: str, *wants: Want, at_least: int = 0) -> Callable[[Builtin], Builtin]:
    """Defines a built-in. `name` is its path from the globals; with a leading underscore, only `stdlib/` is given it.

    Before the function runs, `wants` check its first arguments, one each. Then there must be `at_least` arguments.
    """
    first, second, third, fourth = wants + (unchecked,) * (_MOST_CHECKED - len(wants))

    def with_checks(function: Builtin) -> Builtin:
        body = inline(function)

        def checked(vm: State, args: Value, count: int) -> int:
            if not (first(vm, args, 0) and second(vm, args, 1) and third(vm, args, 2) and fourth(vm, args, 3)):
                return vm.failure
            if at_least > 0 and unlikely(count < at_least):
                return bad_argument(vm, count, "value expected")
            return body(vm, args, count)

        checked.__module__ = function.__module__  # The builder makes one object file for each module.
        return checked

    def define(function: Builtin) -> Builtin:
        entry = with_checks(function) if wants or at_least else function
        return cast(Builtin, Kernel(entry, f"builtin_{name}", inlined=False))

    return define


@inline
def unchecked(vm: State, args: Value, index: int) -> bool:
    """Accepts any argument, or none. It fills a gap among the `wants` of `builtin`."""
    return True


@inline
def failing(vm: State, status: int) -> bool:
    """Keeps the status that the built-in must return in `vm.failure`, and returns false."""
    vm.failure = status
    return False


@kernel
def convert_to_number(vm: State, args: Value, index: int) -> int:
    """Converts a numeral in place, or blames the argument.

    Like the three below, it starts the built-in again, so that the conversion is paid for exactly once.
    """
    if is_string(args + index) and parse_number(vm, (args + index).string, args + index):
        return INVOKE
    return wrong_type(vm, index, "number")


@kernel
def convert_to_float(vm: State, args: Value, index: int) -> int:
    """Converts a numeral to a float in place, or blames the argument."""
    status = convert_to_number(vm, args, index)
    if status == INVOKE:
        set_float(args + index, as_float(args + index))
    return status


@kernel
def convert_to_integer(vm: State, args: Value, index: int) -> int:
    """Converts a numeral or a whole float in place, or blames the argument."""
    if (args + index).tag != FLOAT:
        return convert_to_number(vm, args, index)
    if not is_integral((args + index).number):
        return bad_argument(vm, index, "number has no integer representation")
    set_integer(args + index, int((args + index).number))
    return INVOKE


@kernel
def convert_to_string(vm: State, args: Value, index: int) -> int:
    """Converts a number to its text in place, or blames the argument. May allocate."""
    if not is_number(args + index):
        return wrong_type(vm, index, "string")
    string = number_to_string(vm, args + index)
    if not string:
        return COLLECT
    set_object(vm, args + index, string)
    return INVOKE


@inline
def want_number(vm: State, args: Value, index: int) -> bool:
    """Checks for a number. A numeral becomes a float."""
    return likely(is_number(args + index)) or failing(vm, convert_to_float(vm, args, index))


@inline
def want_integer(vm: State, args: Value, index: int) -> bool:
    """Checks for an integer. A whole float or a numeral becomes one."""
    return likely((args + index).tag == INTEGER) or failing(vm, convert_to_integer(vm, args, index))


@inline
def want_string(vm: State, args: Value, index: int) -> bool:
    """Checks for a string. A number becomes one."""
    return likely(is_string(args + index)) or failing(vm, convert_to_string(vm, args, index))


@inline
def want_optional_number(vm: State, args: Value, index: int) -> bool:
    return (args + index).tag == NIL or want_number(vm, args, index)


@inline
def want_optional_integer(vm: State, args: Value, index: int) -> bool:
    return (args + index).tag == NIL or want_integer(vm, args, index)


@inline
def want_optional_string(vm: State, args: Value, index: int) -> bool:
    return (args + index).tag == NIL or want_string(vm, args, index)


@inline
def integer_or(argument: Value, default: int) -> int:
    """Returns an optional integer argument that has been checked, or the default."""
    return default if argument.tag == NIL else argument.integer


@inline
def want_table(vm: State, args: Value, index: int) -> bool:
    return likely((args + index).tag == TABLE) or failing(vm, wrong_type(vm, index, "table"))


@inline
def want_function(vm: State, args: Value, index: int) -> bool:
    return likely(is_function(args + index)) or failing(vm, wrong_type(vm, index, "function"))


@inline
def want_value(vm: State, count: int, index: int) -> bool:
    """Checks that an argument was given, even if it is nil."""
    return likely(index < count) or failing(vm, bad_argument(vm, index, "value expected"))


@inline
def want_slots(vm: State, count: int) -> bool:
    """Makes room for `count` values above the arguments. The count is at most `MAX_VALUES`."""
    return likely(has_slots(vm, vm.top, count)) or failing(vm, grow_stack(vm, INVOKE, count))


@inline
def give_nil(args: Value) -> int:
    (args - 1).tag = NIL
    return 1


@inline
def give_boolean(args: Value, truth: bool) -> int:
    set_boolean(args - 1, truth)
    return 1


@inline
def give_integer(args: Value, integer: int) -> int:
    set_integer(args - 1, integer)
    return 1


@inline
def give_float(args: Value, number: float) -> int:
    set_float(args - 1, number)
    return 1


@inline
def give_value(args: Value, value: Value) -> int:
    copy(args - 1, value)
    return 1


@inline
def give_values(args: Value, first: Value, count: int) -> int:
    """Gives several results, which lie among or above the arguments."""
    copy_values(args - 1, first, count)
    return count


@inline
def give_object(vm: State, args: Value, made: Object) -> int:
    """Gives a heap object. For the false pointer of a failed allocation, it returns `COLLECT`."""
    if not made:
        return COLLECT
    set_object(vm, args - 1, made)
    return 1


@inline
def give_literal(vm: State, args: Value, text: str) -> int:
    """Gives a constant string. May allocate."""
    return give_object(vm, args, new_literal(vm, text))
