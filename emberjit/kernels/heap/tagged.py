"""Reading, writing and comparing single values."""

from typing import Final, cast

from emberc.numbers.arithmetic import is_integral
from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    CLOSURE,
    FALSE,
    FIRST_TYPE_NAME,
    FLOAT,
    INTEGER,
    LONG_STRING,
    NIL,
    STRING,
    TABLE,
    TRUE,
)
from emberjit.abi.layout import Object, State, String, Table, Value
from emberjit.abi.prices import BYTES_PER_FUEL
from emberjit.kernels.heap.barrier import is_older, touch
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import below, compare_bytes, shifted

MIN_INTEGER: Final = -(1 << 63)
MAX_INTEGER: Final = (1 << 63) - 1


@inline
def pay(vm: State, fuel: int) -> None:
    """Spends fuel. The balance may go negative, which the next checkpoint notices."""
    vm.fuel -= fuel


@inline
def pay_for_bytes(vm: State, byte_count: int) -> None:
    """Spends the fuel for copying or scanning this many bytes."""
    vm.fuel -= byte_count // BYTES_PER_FUEL


@inline
def copy(target: Value, source: Value) -> None:
    """Copies a value, without the write barrier. `store` has one."""
    tag, payload = source.tag, source.integer
    target.tag, target.integer = tag, payload


@inline
def copy_values(target: Value, source: Value, count: int) -> None:
    """Copies `count` values. The ranges may overlap only if the target is the lower."""
    for index in range(count):
        copy(target + index, source + index)


@inline
def fill_with_nil(target: Value, count: int) -> None:
    for index in range(count):
        (target + index).tag = NIL


@inline
def store(vm: State, owner: Object, slot: Value, value: Value) -> None:
    """Changes an existing heap object. Every such store comes through here, so that it can be observed."""
    if is_older(vm, owner):
        touch(vm, owner)
        touch(vm, slot)
    copy(slot, value)


@inline
def set_boolean(target: Value, truth: bool) -> None:
    target.tag = TRUE if truth else FALSE


@inline
def set_integer(target: Value, integer: int) -> None:
    target.tag, target.integer = INTEGER, integer


@inline
def set_float(target: Value, number: float) -> None:
    target.tag, target.number = FLOAT, number


@inline
def set_builtin(target: Value, number: int) -> None:
    """Makes `target` the built-in with this number."""
    target.tag, target.integer = BUILTIN, number


@inline
def set_object(vm: State, target: Value, source: Object) -> None:
    """Makes `target` refer to a heap object, whose kind is the tag."""
    target.tag, target.target = source.kind, source


@inline
def set_table(vm: State, target: Value, table: Table) -> None:
    target.tag, target.table = TABLE, table


@inline
def is_true(value: Value) -> bool:
    """Tells whether a value is neither nil nor false, which have the two lowest tags."""
    return value.tag > FALSE


@inline
def is_number(value: Value) -> bool:
    """Tells whether a value is an integer or a float. Their tags are adjacent, so one unsigned test does it."""
    return below(value.tag - INTEGER, 2)


@inline
def is_string(value: Value) -> bool:
    """Tells whether a value is a short or a long string. Their tags are adjacent too."""
    return below(value.tag - STRING, 2)


@inline
def is_function(value: Value) -> bool:
    """Tells whether a value is a closure or a built-in, bound or not."""
    return value.tag == CLOSURE or value.tag == BUILTIN or value.tag == BOUND


@inline
def as_float(value: Value) -> float:
    """Converts a value that is known to be a number."""
    return value.number if value.tag == FLOAT else float(value.integer)


@inline
def word(vm: State, index: int) -> String:
    """Returns one of the strings listed in `codes.WORDS`."""
    return (vm.words + index).string


@inline
def type_name(vm: State, tag: int) -> String:
    """Returns what `type` calls the values with this tag."""
    return word(vm, FIRST_TYPE_NAME + tag)


@inline
def string_at(vm: State, offset: int) -> String:
    """Returns the string at an offset in the VM's memory, which is the form in which a key holds one."""
    return shifted(cast(String, vm), offset)


@inline
def long_strings_equal(vm: State, left: String, right: String) -> bool:
    """Compares two long strings, and pays for their bytes if the lengths agree."""
    if left.length != right.length:
        return False
    pay_for_bytes(vm, left.length)
    return left == right or compare_bytes(left.text, right.text, left.length) == 0


@inline
def raw_equal(vm: State, left: Value, right: Value) -> bool:
    """Computes `left == right` without `__eq`."""
    if left.tag != right.tag:
        if left.tag == INTEGER and right.tag == FLOAT:
            return is_integral(right.number) and int(right.number) == left.integer
        if left.tag == FLOAT and right.tag == INTEGER:
            return is_integral(left.number) and int(left.number) == right.integer
        return False
    if left.tag == FLOAT:
        return left.number == right.number
    if left.tag == LONG_STRING:
        return long_strings_equal(vm, left.string, right.string)
    return left.tag <= TRUE or left.integer == right.integer


@inline
def identity_of(vm: State, target: Object) -> int:
    """Returns a number for an object that is not a string. It depends on the program alone, and outlasts moves."""
    if target.identity == 0:
        vm.identities = vm.identities % 0xFFFFFFFF + 1
        target.identity = vm.identities
        touch(vm, target)
    return target.identity


@inline
def no_table(vm: State) -> Table:
    """Returns the false pointer that stands for no table."""
    return cast(Table, vm)
