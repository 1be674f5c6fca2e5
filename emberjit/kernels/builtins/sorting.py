"""`table.sort` of numbers or of strings in their natural order: a stable merge sort, like its Lua fallback."""

from typing import Final, cast

from emberjit.abi.codes import COLLECT, DELEGATE, FLOAT, INTEGER, NIL, ON_LEN, STRING
from emberjit.abi.layout import State, Table, Value
from emberjit.abi.prices import SORTED_BYTES_PER_FUEL, SORTED_STRING_FUEL
from emberjit.kernels.builtins.arguments import builtin, give_boolean, want_integer, want_table
from emberjit.kernels.builtins.lists import is_in_array, is_table_without, want_mutable_list
from emberjit.kernels.heap.allocation import has_room, take
from emberjit.kernels.heap.barrier import touch, touch_all
from emberjit.kernels.heap.strings import compare_strings
from emberjit.kernels.heap.tagged import copy, copy_values, is_number, is_string, pay
from emberjit.kernels.numbers.arithmetic import numbers_less
from emberjit.kernels.tables.lookup import raw_length
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, leading_zeros, shifted, span

_HEAVIEST_RUN: Final = 1 << 17
"""This many numbers take about 10 ms. A string weighs more, and a long one more still."""

# The kind of a run is INTEGER, FLOAT, STRING or one of these.
_MIXED_NUMBERS: Final = -1
_LEFT_TO_FALLBACK: Final = -2


@inline
def _kind_of_run(vm: State, values: Value, count: int) -> int:
    """Returns which comparison suits all of these values, or `_LEFT_TO_FALLBACK`."""
    if count > _HEAVIEST_RUN:
        return _LEFT_TO_FALLBACK
    kind = STRING if is_string(values) else values.tag
    weight = 0
    for index in range(count):
        value = values + index
        pay(vm, 1)
        if kind == STRING and is_string(value):
            weight += SORTED_STRING_FUEL + value.string.length // SORTED_BYTES_PER_FUEL
        elif kind == STRING or not is_number(value):
            return _LEFT_TO_FALLBACK
        elif value.tag != kind:
            kind = _MIXED_NUMBERS
    return kind if weight <= _HEAVIEST_RUN else _LEFT_TO_FALLBACK


@inline
def _precedes(vm: State, kind: int, x: Value, y: Value) -> bool:
    if kind == INTEGER:
        return x.integer < y.integer
    if kind == FLOAT:
        return x.number < y.number
    return compare_strings(vm, x.string, y.string) < 0 if kind == STRING else numbers_less(x, y, False)


@inline
def _merge(vm: State, kind: int, target: Value, left: Value, middle: Value, end: Value) -> None:
    """Merges two adjacent sorted runs into `target`."""
    right = middle
    if middle < end and _precedes(vm, kind, middle, middle - 1):
        while left < middle and right < end:
            # Arithmetic picks the side, since a branch here would be mispredicted every other time.
            from_right = int(_precedes(vm, kind, right, left))
            copy(target, shifted(left, byte_span(left, right) & -from_right))
            target += 1
            left += 1 - from_right
            right += from_right
    copy_values(target, left, span(left, middle))
    copy_values(target + span(left, middle), right, span(right, end))


@inline
def _merge_sort(vm: State, kind: int, values: Value, count: int) -> None:
    """Sorts bottom-up, with a second buffer that is borrowed from the free end of the heap."""
    source = values
    target = cast(Value, take(vm, count * Value.SIZE))
    width = 1
    while width < count:
        start = 0
        while start < count:
            middle = min(start + width, count)
            end = min(start + 2 * width, count)
            _merge(vm, kind, target + start, source + start, source + middle, source + end)
            start = end
        source, target = target, source
        width *= 2
    if source != values:
        copy_values(values, source, count)
    vm.free -= count * Value.SIZE


@kernel
def sort_naturally(vm: State, table: Table, first: int, count: int) -> int:
    """Sorts a part of the array. Gives zero, `COLLECT` or `DELEGATE`."""
    values = table.array + (first - 1)
    kind = _kind_of_run(vm, values, count)
    if kind == _LEFT_TO_FALLBACK:
        return DELEGATE
    if not has_room(vm, count * Value.SIZE):
        return COLLECT
    pay(vm, count * (64 - leading_zeros(count)) * (SORTED_STRING_FUEL if kind == STRING else 1))
    touch(vm, table)
    touch_all(vm, values, values + count)
    # Each call becomes a loop of its own, with one comparison in it.
    if kind == INTEGER:
        _merge_sort(vm, INTEGER, values, count)
    elif kind == FLOAT:
        _merge_sort(vm, FLOAT, values, count)
    else:
        _merge_sort(vm, kind, values, count)
    return 0


@builtin("table.sort", want_mutable_list)
def sort_elements(vm: State, args: Value, count: int) -> int:
    if not is_table_without(vm, args, ON_LEN):
        return DELEGATE
    length = raw_length(vm, args.table)
    if length < 2:
        return 0
    return sort_naturally(vm, args.table, 1, length) if (args + 1).tag == NIL else DELEGATE


@builtin("_sort_run", want_table, want_integer, want_integer)
def sort_run(vm: State, args: Value, count: int) -> int:
    """Sorts a part of a list if the kernel can, and tells whether it did: `_sort_run(list, first, last)`."""
    first = (args + 1).integer
    last = (args + 2).integer
    if first > last or not is_in_array(args.table, first, last):
        return give_boolean(args, False)
    outcome = sort_naturally(vm, args.table, first, last - first + 1)
    return COLLECT if outcome == COLLECT else give_boolean(args, outcome == 0)
