"""Errors about an argument of a library function that is written in Ember or in Python."""

from emberjit.abi.codes import GO
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.arguments import builtin, want_integer, want_string
from emberjit.kernels.faults import complaint
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.intrinsics import literal


@builtin("_bad_argument", want_string, want_integer, want_string)
def bad_library_argument(vm: State, args: Value, count: int) -> int:
    """Blames the caller of the running library function: `_bad_argument(name, position, detail)`."""
    return complaint(vm, "{library}{bad_argument} ({text})", args, (args + 1).integer - 1, args + 2)


@builtin("_wrong_type", want_string, want_integer, want_string)
def wrong_library_type(vm: State, args: Value, count: int) -> int:
    """Does the same for a type: `_wrong_type(name, position, expected, ...)`. The rest is the argument, if any."""
    template = "{library}{bad_argument} ({text} expected, got {given_type})"
    return complaint(vm, template, args, (args + 1).integer - 1, args + 2)


@kernel
def blame_service_argument(vm: State, index: int, is_about_type: int) -> int:
    """Makes the next step raise an error about an argument of the running service.

    It pops the service's name, and above that the detail or the expected type.
    """
    vm.top -= 2
    template = literal("{bad_argument} ({text})")
    if is_about_type != 0:
        template = literal("{bad_argument} ({text} expected, got {argument_type})")
    vm.action = complaint(vm, template, vm.top, index, vm.top + 1)
    return GO
