"""`io.write`, and the kernel's share of the files that `emberjit run` adds."""

from typing import Final

from emberjit.abi.codes import BOUND, DELEGATE, FLOAT, FLUSH, GO, TABLE, USERDATA
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import FLOAT_FUEL, REQUEST_FUEL
from emberjit.kernels.builtins.arguments import builtin, give_boolean, give_object, give_value, want_table
from emberjit.kernels.builtins.conversions import write_bytes, write_text
from emberjit.kernels.faults import wrong_type
from emberjit.kernels.heap.allocation import new_userdata
from emberjit.kernels.heap.strings import add_bytes, begin_text, finish_text
from emberjit.kernels.heap.tagged import is_string, pay, raw_equal
from emberjit.kernels.numbers.numerals import format_float
from emberjit.kernels.slow_paths import add_text, is_text
from emberjit.kernels.tables.lookup import get_integer
from emberjit.kernels.tables.updates import watch
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import literal_bytes, local

_FLOAT_WIDTH: Final = 32


@inline
def _add_written(vm: State, value: Value) -> None:
    """Appends a string or a number as `write` does. Unlike `tostring`, it puts no ".0" after a whole float."""
    if value.tag != FLOAT:
        add_text(vm, value)
        return
    field = local(Bytes, _FLOAT_WIDTH)
    add_bytes(vm, field, format_float(field, _FLOAT_WIDTH, literal_bytes("%.14g"), value.number))
    pay(vm, FLOAT_FUEL)


@kernel
def write_arguments(vm: State, args: Value, first: int, count: int) -> int:
    """Writes the arguments from `first` on, up to any bad one. Returns `GO`, or the built-in's status."""
    only = args + first
    if count == first + 1 and is_string(only) and only.string.length <= vm.output_allowed:
        pay(vm, count)
        return write_bytes(vm, only.string.text, only.string.length)
    begin_text(vm)
    index = first
    while index < count and is_text(args + index):
        _add_written(vm, args + index)
        index += 1
    pay(vm, count)
    status = write_text(vm)
    return wrong_type(vm, index, "string") if status == GO and index < count else status


@builtin("io.write")
def io_write(vm: State, args: Value, count: int) -> int:
    """Writes to the output, or delegates if a script has chosen another default file.

    `emberjit run` binds it to a list, which holds `io.stdout` for as long as that is the default output.
    """
    if (args - 1).tag != BOUND or (args - 1).bound.values.tag != TABLE:
        status = write_arguments(vm, args, 0, count)
        return give_boolean(args, True) if status == GO else status
    file = get_integer(vm, (args - 1).bound.values.table, 1)
    if file.tag != USERDATA:
        return DELEGATE
    status = write_arguments(vm, args, 0, count)
    return give_value(args, file) if status == GO else status


@builtin("_file_write")
def file_write(vm: State, args: Value, count: int) -> int:
    """Implements the `write` method for `io.stdout`, which it is bound to. Its Lua fallback takes other files."""
    if (args - 1).tag != BOUND or not raw_equal(vm, args, (args - 1).bound.values):
        return DELEGATE
    status = write_arguments(vm, args, 1, count)
    return give_value(args, args) if status == GO else status


@builtin("_flush")
def flush_output(vm: State, args: Value, count: int) -> int:
    """Has the host take any output that waits. The price is the same without any, as a pause may have taken it."""
    if vm.output_length > 0:
        return FLUSH
    pay(vm, REQUEST_FUEL)
    return give_boolean(args, True)


@builtin("_as_written")
def as_written(vm: State, args: Value, count: int) -> int:
    """Gives the text that `write` makes of a value, or false."""
    if not is_text(args):
        return give_boolean(args, False)
    begin_text(vm)
    _add_written(vm, args)
    return give_object(vm, args, finish_text(vm))


@builtin("_new_userdata", want_table)
def make_userdata(vm: State, args: Value, count: int) -> int:
    """Gives an empty userdata with this metatable."""
    userdata = new_userdata(vm, 0)
    if userdata:
        userdata.metatable = args.table
        watch(vm, args.table)
    return give_object(vm, args, userdata)
