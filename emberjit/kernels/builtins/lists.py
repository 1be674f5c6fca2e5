"""The `table` library, for calls that are short and need no metamethod. `table.ember` takes the others."""

from typing import Final, cast

from emberjit.abi.codes import COLLECT, DELEGATE, NIL, ON_INDEX, ON_LEN, ON_NEWINDEX, TABLE
from emberjit.abi.layout import State, Table, Value
from emberjit.abi.prices import ELEMENTS_SHIFT
from emberjit.kernels.builtins.arguments import (
    Want,
    builtin,
    failing,
    give_boolean,
    give_nil,
    give_object,
    give_value,
    integer_or,
    unchecked,
    want_integer,
    want_optional_integer,
    want_optional_string,
    want_slots,
)
from emberjit.kernels.builtins.strings.pieces import drop_text, too_large
from emberjit.kernels.calls.stacks import MAX_VALUES
from emberjit.kernels.faults import bad_argument, fault, wrong_type
from emberjit.kernels.heap.strings import MAX_STRING, add_string, begin_text, finish_text, new_literal
from emberjit.kernels.heap.tagged import MAX_INTEGER, copy, is_string, pay, set_integer, store
from emberjit.kernels.slow_paths import add_text, is_text
from emberjit.kernels.tables.lookup import event_in, get_integer, metamethod, raw_length
from emberjit.kernels.tables.updates import fill_list, lengthen_array, new_table, set_integer_key, set_name
from emberjit.kernels.tables.views import is_view
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, likely

_READS: Final = 1 << ON_INDEX
_WRITES: Final = 1 << ON_NEWINDEX
_MEASURES: Final = 1 << ON_LEN

_MOST_HOPS: Final = 3
_MOST_MOVED: Final = 1 << 22
_MOST_JOINED: Final = 1 << 16
"""Each of these takes some milliseconds. `table.ember` joins longer lists in runs of this length."""


@kernel
def can_pose_as_list(vm: State, value: Value, uses: int) -> bool:
    """Tells whether a value is a view, or has the metamethod for each event whose bit is in `uses`."""
    if is_view(vm, value):
        return True
    for event in range(ON_INDEX, ON_LEN + 1):
        if uses >> event & 1 and metamethod(vm, value, event).tag == NIL:
            return False
    return True


def _want_list_that(uses: int) -> Want:
    """Makes the check for a table, or for any value that has the metamethods for these uses."""

    @inline
    def want_list(vm: State, args: Value, index: int) -> bool:
        if likely((args + index).tag == TABLE) or can_pose_as_list(vm, args + index, uses):
            return True
        return failing(vm, wrong_type(vm, index, "table"))

    return want_list


want_mutable_list = _want_list_that(_READS | _WRITES | _MEASURES)
_want_sequence = _want_list_that(_READS | _MEASURES)
_want_source = _want_list_that(_READS)
_want_target = _want_list_that(_WRITES)


@inline
def is_table_without(vm: State, value: Value, event: int) -> bool:
    """Tells whether a value is a table that lacks this metamethod."""
    return value.tag == TABLE and event_in(vm, value.table.metatable, event).tag == NIL


@inline
def is_in_array(table: Table, first: int, last: int) -> bool:
    """Tells whether all of these keys lie in the table's array part."""
    return first >= 1 and last <= table.length


@inline
def _can_shift(vm: State, subject: Value, first: int, last: int) -> bool:
    """Tells whether this part of the array can be moved raw, and pays for that. Only holes lead to metamethods."""
    if last - first >= _MOST_MOVED:
        return False
    pay(vm, (last - first + 1) >> ELEMENTS_SHIFT)
    if is_table_without(vm, subject, ON_INDEX) and is_table_without(vm, subject, ON_NEWINDEX):
        return True
    for index in range(first - 1, last):
        if (subject.table.array + index).tag == NIL:
            return False
    return True


@inline
def _move_values(vm: State, owner: Table, target: Value, source: Value, count: int) -> None:
    """Copies values into a table through the write barrier. The ranges may overlap."""
    if target > source:
        for index in range(count - 1, -1, -1):
            store(vm, owner, target + index, source + index)
    else:
        for index in range(count):
            store(vm, owner, target + index, source + index)


@builtin("table.insert", want_mutable_list)
def insert_element(vm: State, args: Value, count: int) -> int:
    if count != 2 and count != 3:
        return fault(vm, "wrong number of arguments to 'insert'")
    if count == 3 and not want_integer(vm, args, 1):
        return vm.failure
    if not (is_table_without(vm, args, ON_LEN) and is_table_without(vm, args, ON_NEWINDEX)):
        return DELEGATE
    table = args.table
    length = raw_length(vm, table)
    if likely(count == 2):
        return 0 if set_integer_key(vm, table, length + 1, args + 1) else COLLECT
    position = (args + 1).integer
    if not below(position - 1, length + 1):
        return bad_argument(vm, 1, "position out of bounds")
    if not _can_shift(vm, args, position, length):
        return DELEGATE
    if length == table.length and not lengthen_array(vm, table, length + 1):
        return COLLECT
    slot = table.array + (position - 1)
    _move_values(vm, table, slot + 1, slot, length + 1 - position)
    store(vm, table, slot, args + 2)
    return 0


@builtin("table.remove", want_mutable_list, want_optional_integer)
def remove_element(vm: State, args: Value, count: int) -> int:
    if not is_table_without(vm, args, ON_LEN):
        return DELEGATE
    table = args.table
    length = raw_length(vm, table)
    position = integer_or(args + 1, length)
    if not (below(position - 1, length) and _can_shift(vm, args, position, length)):
        is_empty = position == 0 and length == 0 and table.used == 0 and not table.metatable
        return give_nil(args) if is_empty else DELEGATE
    slot = table.array + (position - 1)
    copy(args - 1, slot)
    _move_values(vm, table, slot, slot + 1, length - position)
    store(vm, table, table.array + (length - 1), vm.nil)
    return 1


@inline
def _behind_proxy(vm: State, subject: Value) -> Value:
    """Returns the table that an empty one passes all reads and writes on to, or else the subject itself."""
    if subject.tag != TABLE or subject.table.length != 0 or subject.table.used != 0:
        return subject
    read = event_in(vm, subject.table.metatable, ON_INDEX)
    written = event_in(vm, subject.table.metatable, ON_NEWINDEX)
    return read if read.tag == TABLE and written.tag == TABLE and read.table == written.table else subject


@builtin("table.move", unchecked, want_integer, want_integer, want_integer)
def move_elements(vm: State, args: Value, count: int) -> int:
    target_index = 0 if (args + 4).tag == NIL else 4
    if not (_want_source(vm, args, 0) and _want_target(vm, args, target_index)):
        return vm.failure
    first = (args + 1).integer
    last = (args + 2).integer
    start = (args + 3).integer
    target = args + target_index
    if last < first:
        return give_value(args, target)
    if first <= 0 and last >= MAX_INTEGER + first:
        return bad_argument(vm, 2, "too many elements to move")
    moved = last - first + 1
    if start > MAX_INTEGER - moved + 1:
        return bad_argument(vm, 3, "destination wrap around")
    read = _behind_proxy(vm, args) if target_index == 0 else args
    written = read if target_index == 0 else target
    if not (is_table_without(vm, read, ON_INDEX) and is_table_without(vm, written, ON_NEWINDEX)):
        return DELEGATE
    source = read.table
    table = written.table
    if moved > _MOST_MOVED or not is_in_array(source, first, last) or not below(start - 1, table.length + 1):
        return DELEGATE
    if start - 1 + moved > table.length:
        if (source.array + (last - 1)).tag == NIL:
            return DELEGATE  # Nils must not make a table grow.
        if not lengthen_array(vm, table, start - 1 + moved):
            return COLLECT
    _move_values(vm, table, table.array + (start - 1), source.array + (first - 1), moved)
    pay(vm, moved >> ELEMENTS_SHIFT)
    return give_value(args, target)


@builtin("table.pack")
def pack_arguments(vm: State, args: Value, count: int) -> int:
    table = new_table(vm, count, 1)
    if not table:
        return COLLECT
    fill_list(vm, table, args, count)
    name = new_literal(vm, "n")
    set_integer(args + count, count)
    return give_object(vm, args, table) if name and set_name(vm, table, name, args + count) else COLLECT


@inline
def _can_find_last(vm: State, subject: Value, last: Value) -> bool:
    """Tells whether the range's end is given, or can be measured without `__len`."""
    return subject.tag == TABLE and (last.tag != NIL or is_table_without(vm, subject, ON_LEN))


@inline
def _inherited(vm: State, table: Table, key: int) -> Value:
    """Returns `table[key]` if a short chain of `__index` tables settles it, or else a false pointer."""
    for _ in range(_MOST_HOPS):
        element = get_integer(vm, table, key)
        if element.tag != NIL:
            return element
        parent = event_in(vm, table.metatable, ON_INDEX)
        if parent.tag != TABLE:
            return element if parent.tag == NIL else cast(Value, vm)
        table = parent.table
    return cast(Value, vm)


@inline
def _unpack_inherited(vm: State, args: Value, first: int, count: int) -> int:
    """Gives the elements of a table that has `__index`, or delegates if that takes a call."""
    table = args.table
    pay(vm, count)
    for index in range(count):
        if not _inherited(vm, table, first + index):
            return DELEGATE
    if not want_slots(vm, count):
        return vm.failure
    for index in range(count):
        copy(args + (index - 1), _inherited(vm, table, first + index))
    return count


@builtin("table.unpack", unchecked, want_optional_integer, want_optional_integer)
def unpack_elements(vm: State, args: Value, count: int) -> int:
    if not _can_find_last(vm, args, args + 2):
        return DELEGATE
    table = args.table
    first = integer_or(args + 1, 1)
    last = raw_length(vm, table) if (args + 2).tag == NIL else (args + 2).integer
    if first > last:
        return 0
    if not below(last - first, MAX_VALUES - 1):
        return fault(vm, "too many results to unpack")
    result_count = last - first + 1
    pay(vm, result_count >> ELEMENTS_SHIFT)
    if not is_table_without(vm, args, ON_INDEX):
        return _unpack_inherited(vm, args, first, result_count)
    if not want_slots(vm, result_count):
        return vm.failure
    for index in range(result_count):
        copy(args + (index - 1), get_integer(vm, table, first + index))
    return result_count


@kernel
def join_elements(vm: State, args: Value, first: int, last: int) -> int:
    """Joins a list by a separator, the first two arguments. Delegates if an element is not there as text."""
    if first <= last and not below(last - first, _MOST_JOINED):
        return DELEGATE
    table = args.table
    separator = args + 1
    has_separator = is_string(separator) and separator.string.length > 0
    begin_text(vm)
    for index in range(last - first + 1 if first <= last else 0):
        element = get_integer(vm, table, first + index)
        if not is_text(element):
            return drop_text(vm, DELEGATE)
        if has_separator and index > 0:
            add_string(vm, separator.string)
        add_text(vm, element)
        pay(vm, 2)
        if vm.text_length > MAX_STRING:
            return drop_text(vm, too_large(vm))
    return give_object(vm, args, finish_text(vm))


@builtin(
    "table.concat",
    _want_list_that(_READS | _MEASURES),
    want_optional_string,
    want_optional_integer,
    want_optional_integer,
)
def concat_elements(vm: State, args: Value, count: int) -> int:
    if not is_table_without(vm, args, ON_LEN):
        return DELEGATE
    return join_elements(vm, args, integer_or(args + 2, 1), integer_or(args + 3, raw_length(vm, args.table)))


@builtin("_join_run", unchecked, unchecked, want_integer, want_integer)
def join_run(vm: State, args: Value, count: int) -> int:
    """Works like `table.concat` with all its arguments, but gives false where that would delegate."""
    outcome = join_elements(vm, args, (args + 2).integer, (args + 3).integer) if args.tag == TABLE else DELEGATE
    return give_boolean(args, False) if outcome == DELEGATE else outcome
