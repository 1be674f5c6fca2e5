"""`json.encode`. Each step writes one value, or moves on to the next member of the innermost container.

A step writes its text first, and changes the state only once it knows that the text fits. One that must allocate, if
only for a message, first has the text set aside, by returning `COLLECT`.
"""

from typing import Final, cast

from emberc.numbers.numerals import SPACE
from emberjit.abi.codes import (
    BUILTIN_RESUME_ENCODING,
    COLLECT,
    ENDS_IN_NONE,
    FALSE,
    FLOAT,
    FROM_DICT,
    GO,
    HOLDS_NONE,
    INTEGER,
    INVOKE,
    NIL,
    TABLE,
    TRUE,
    USERDATA,
)
from emberjit.abi.layout import State, Table, Value, View
from emberjit.abi.prices import DECIMAL_FUEL, FAST_SCAN_SHIFT, JSON_FUEL, VALUES_SHIFT
from emberjit.kernels.builtins.arguments import builtin, want_slots
from emberjit.kernels.builtins.json.floats import add_shortest
from emberjit.kernels.builtins.json.options import WIDEST_INDENT, read_json_options
from emberjit.kernels.builtins.json.ordering import pop_key, push_keys
from emberjit.kernels.builtins.json.output import (
    Container,
    Encoding,
    depth_of,
    give_document,
    refuse_key,
    refuse_type,
    refuse_value,
    set_piece_aside,
    text_fits,
)
from emberjit.kernels.builtins.json.quoting import QUOTE, add_quoted, valid_length
from emberjit.kernels.builtins.json.steps import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    DEEPEST,
    NEWLINE,
    OPEN_ARRAY,
    OPEN_OBJECT,
    TOO_DEEP,
    damaged_json,
    undo_step,
)
from emberjit.kernels.builtins.times.moments import add_moment, as_moment, is_moment
from emberjit.kernels.calls.stacks import has_slots
from emberjit.kernels.heap.strings import add_byte, add_literal, add_string, begin_text
from emberjit.kernels.heap.tagged import copy, is_string, pay, set_builtin, set_integer, set_table
from emberjit.kernels.numbers.numerals import add_integer
from emberjit.kernels.tables.lookup import get_integer, raw_get, read_key
from emberjit.kernels.tables.updates import new_table, reserve_array
from emberjit.kernels.tables.views import is_view, read_element
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, fabs, local, unlikely

_FIXED_SLOTS: Final = Encoding.SIZE // Value.SIZE
_SLOTS_PER_CONTAINER: Final = Container.SIZE // Value.SIZE
_INFINITY: Final = float("inf")


@inline
def _innermost(vm: State) -> Container:
    return cast(Container, vm.top) - 1


@inline
def _is_array(container: Container) -> bool:
    return container.key.tag == INTEGER


@inline
def _has_begun(container: Container) -> bool:
    """Tells whether any member has been written."""
    return container.key.integer != 0 if _is_array(container) else container.key.tag != NIL


@kernel
def add_indentation(vm: State, indent: Value, depth: int) -> None:
    """Starts a new line."""
    add_byte(vm, NEWLINE)
    for _ in range(depth):
        add_string(vm, indent.string)
    pay(vm, depth >> VALUES_SHIFT)


@inline
def _add_separator(vm: State, encoding: Encoding) -> None:
    """Appends what comes before a member of the innermost container."""
    if _has_begun(_innermost(vm)):
        add_byte(vm, COMMA)
    if encoding.indent.tag != NIL:
        add_indentation(vm, encoding.indent, depth_of(vm, encoding))


@inline
def _is_text(vm: State, value: Value) -> bool:
    """Tells whether a value is a string of valid UTF-8."""
    return is_string(value) and valid_length(vm, value.string.text, value.string.length) == value.string.length


# Opening and closing


@inline
def _open(vm: State, encoding: Encoding, is_array: bool, extent: int, axis: int) -> int:
    """Makes the value that was to be written the innermost container."""
    add_byte(vm, OPEN_ARRAY if is_array else OPEN_OBJECT)
    if not (text_fits(vm) and has_slots(vm, vm.top, _SLOTS_PER_CONTAINER)):
        return COLLECT
    vm.top += _SLOTS_PER_CONTAINER
    container = _innermost(vm)
    copy(container.subject, encoding.value)
    container.key.tag, container.key.integer = INTEGER if is_array else NIL, 0
    set_integer(container.extent, extent)
    set_integer(container.axis, axis)
    encoding.has_value.tag = FALSE
    return GO


@inline
def _close(vm: State, encoding: Encoding) -> int:
    container = _innermost(vm)
    if encoding.indent.tag != NIL and _has_begun(container):
        add_indentation(vm, encoding.indent, depth_of(vm, encoding) - 1)
    add_byte(vm, CLOSE_ARRAY if _is_array(container) else CLOSE_OBJECT)
    if not text_fits(vm):
        return COLLECT
    vm.top -= _SLOTS_PER_CONTAINER
    return GO


@inline
def _open_sorted(vm: State, encoding: Encoding, table: Table) -> int:
    heaps = encoding.heaps.table
    wanted = heaps.length + table.used
    if wanted > heaps.array_capacity and (vm.text_length > 0 or not reserve_array(vm, heaps, wanted)):
        return COLLECT
    status = _open(vm, encoding, False, heaps.length, 0)
    if status == GO:
        push_keys(vm, heaps, table)
    return status


@inline
def _last_element(vm: State, table: Table) -> int:
    """Returns the highest key in the array part that has a value, or zero."""
    last = table.length
    while last > 0 and (table.array + (last - 1)).tag == NIL:
        last -= 1
    pay(vm, table.length - last >> VALUES_SHIFT)
    return last


@inline
def _next_entry(vm: State, table: Table, start: int) -> int:
    """Returns the first entry from `start` on that has a value, or else `table.used` or more."""
    index = start
    while index < table.used and (table.entries + index).tag == NIL:
        index += 1
    pay(vm, index - start >> VALUES_SHIFT)
    return index


@inline
def _open_table(vm: State, encoding: Encoding, table: Table) -> int:
    """Opens a table as what it is marked to be. An unmarked one is an array, unless it has other keys."""
    depth = depth_of(vm, encoding)
    for index in range(depth):
        if (encoding.containers + index).subject.integer == encoding.value.integer:
            return refuse_value(vm, encoding, "the table contains itself")
    pay(vm, depth >> FAST_SCAN_SHIFT)
    last = _last_element(vm, table)
    first_entry = _next_entry(vm, table, 0)
    key = local(Value, 1)
    if table.flags & FROM_DICT == 0 and first_entry == table.used:
        return _open(vm, encoding, True, table.length if table.flags & ENDS_IN_NONE else last, 0)
    if table.flags & FROM_DICT == 0 and (last > 0 or table.flags & HOLDS_NONE != 0):
        read_key(table.entries + first_entry, key)
        return refuse_key(vm, encoding, depth, key, "does not belong in an array")
    if last > 0:
        set_integer(key, last)
        return refuse_key(vm, encoding, depth, key, "is not a string")
    if encoding.heaps.tag != NIL:
        return _open_sorted(vm, encoding, table)
    return _open(vm, encoding, False, first_entry, 0)


# Values


@inline
def _write_scalar(vm: State, encoding: Encoding, value: Value) -> int:
    if is_string(value):
        if not _is_text(vm, value):
            return refuse_value(vm, encoding, "the string is not valid UTF-8")
        add_quoted(vm, value.string)
    elif value.tag == INTEGER:
        add_integer(vm, value.integer)
    elif value.tag == FLOAT:
        if not fabs(value.number) < _INFINITY:
            return refuse_value(vm, encoding, "JSON has no NaN or infinity")
        add_shortest(vm, value.number)
        pay(vm, DECIMAL_FUEL)
    elif value.tag == TRUE:
        add_literal(vm, "true")
    elif value.tag == FALSE:
        add_literal(vm, "false")
    elif value.tag == NIL or (value.tag == USERDATA and value.userdata == vm.null):
        add_literal(vm, "null")
    elif is_moment(vm, value):
        add_byte(vm, QUOTE)
        add_moment(vm, as_moment(vm, value))
        add_byte(vm, QUOTE)
    else:
        return refuse_type(vm, encoding)
    if not text_fits(vm):
        return COLLECT
    encoding.has_value.tag = FALSE
    return GO


@inline
def _next_axis(vm: State, encoding: Encoding) -> int:
    """Returns which axis of a view is to be written. A view stands for each of its own rows and elements too."""
    is_within = depth_of(vm, encoding) > 0 and _innermost(vm).subject.tag == USERDATA
    return _innermost(vm).axis.integer + 1 if is_within else 0


@kernel
def write_json_view(vm: State, encoding: Encoding) -> int:
    """Opens a view's next axis or, after the last, writes the element that the open ones lead to."""
    view = cast(View, encoding.value.userdata)
    axis = _next_axis(vm, encoding)
    depth = depth_of(vm, encoding)
    if not below(axis, min(view.rank, depth) + 1):
        return damaged_json(vm)
    if axis < view.rank and depth >= DEEPEST:
        return refuse_value(vm, encoding, TOO_DEEP)
    if axis < view.rank:
        return _open(vm, encoding, True, (view.axes + axis).length, axis)
    offset = 0
    for each in range(axis):
        index = (encoding.containers + (depth - axis + each)).key.integer - 1
        if not below(index, (view.axes + each).length):
            return damaged_json(vm)
        offset += index * (view.axes + each).stride
    pay(vm, axis)
    element = local(Value, 1)
    if not read_element(view, offset, element):
        return refuse_value(vm, encoding, "the element is too large for an integer")
    return _write_scalar(vm, encoding, element)


@inline
def _write_value(vm: State, encoding: Encoding) -> int:
    value = encoding.value
    if value.tag == TABLE and depth_of(vm, encoding) >= DEEPEST:
        return refuse_value(vm, encoding, TOO_DEEP)
    if value.tag == TABLE:
        return _open_table(vm, encoding, value.table)
    if unlikely(is_view(vm, value)):
        return write_json_view(vm, encoding)
    return _write_scalar(vm, encoding, value)


# Members


@inline
def _begin_member(encoding: Encoding, container: Container, key: Value, value: Value) -> None:
    copy(container.key, key)
    copy(encoding.value, value)
    encoding.has_value.tag = TRUE


@inline
def _next_element(vm: State, encoding: Encoding, container: Container) -> int:
    if container.key.integer >= container.extent.integer:
        return _close(vm, encoding)
    key = local(Value, 1)
    set_integer(key, container.key.integer + 1)
    value = container.subject
    if value.tag == TABLE:
        value = get_integer(vm, container.subject.table, key.integer)
        if value.tag == NIL and container.subject.table.flags & HOLDS_NONE == 0:
            return refuse_key(vm, encoding, depth_of(vm, encoding) - 1, key, "is missing from the array")
    _add_separator(vm, encoding)
    if not text_fits(vm):
        return COLLECT
    _begin_member(encoding, container, key, value)
    return GO


@inline
def _write_key(vm: State, encoding: Encoding, key: Value) -> int:
    if not is_string(key):
        return refuse_key(vm, encoding, depth_of(vm, encoding) - 1, key, "is not a string")
    if not _is_text(vm, key):
        return refuse_key(vm, encoding, depth_of(vm, encoding) - 1, key, "is not valid UTF-8")
    _add_separator(vm, encoding)
    add_quoted(vm, key.string)
    add_byte(vm, COLON)
    if encoding.indent.tag != NIL:
        add_byte(vm, SPACE)
    return GO if text_fits(vm) else COLLECT


@inline
def _next_field(vm: State, encoding: Encoding, container: Container) -> int:
    table = container.subject.table
    index = _next_entry(vm, table, container.extent.integer)
    if index >= table.used:
        return _close(vm, encoding)
    key = local(Value, 1)
    read_key(table.entries + index, key)
    status = _write_key(vm, encoding, key)
    if status == GO:
        container.extent.integer = index + 1
        _begin_member(encoding, container, key, (table.entries + index).value)
    return status


@kernel
def next_sorted_field(vm: State, encoding: Encoding, container: Container) -> int:
    """Writes the least key that is left of an object, or closes it."""
    heaps = encoding.heaps.table
    start = container.extent.integer
    if start >= heaps.length:
        return _close(vm, encoding)
    key = heaps.array + start
    status = _write_key(vm, encoding, key)
    if status == GO:
        _begin_member(encoding, container, key, raw_get(vm, container.subject.table, key))
        pop_key(vm, heaps, start)
    return status


# The loop


@inline
def _step(vm: State, encoding: Encoding) -> int:
    """Returns `GO`, `FAULT`, or `COLLECT` with nothing changed but the text."""
    if encoding.has_value.tag == TRUE:
        return _write_value(vm, encoding)
    container = _innermost(vm)
    if _is_array(container):
        return _next_element(vm, encoding, container)
    if encoding.heaps.tag != NIL:
        return next_sorted_field(vm, encoding, container)
    return _next_field(vm, encoding, container)


@inline
def _is_sound(vm: State, encoding: Encoding, count: int) -> bool:
    """Tells whether these arguments are safe to go on from."""
    if count < _FIXED_SLOTS or (count - _FIXED_SLOTS) % _SLOTS_PER_CONTAINER != 0 or encoding.pieces.tag != TABLE:
        return False
    if encoding.heaps.tag != NIL and (encoding.heaps.tag != TABLE or encoding.heaps.table == encoding.pieces.table):
        return False
    for index in range(depth_of(vm, encoding)):
        container = encoding.containers + index
        if container.extent.tag != INTEGER or container.extent.integer < 0:
            return False
        if container.subject.tag != TABLE and not (_is_array(container) and is_view(vm, container.subject)):
            return False
    return encoding.indent.tag == NIL or (is_string(encoding.indent) and encoding.indent.string.length <= WIDEST_INDENT)


@builtin("_resume_encoding")
def resume_encoding(vm: State, args: Value, count: int) -> int:
    encoding = cast(Encoding, args)
    if not _is_sound(vm, encoding, count):
        return damaged_json(vm)
    if not want_slots(vm, _SLOTS_PER_CONTAINER):
        return vm.failure
    pieces = encoding.pieces.table
    if not reserve_array(vm, pieces, pieces.length + 1):
        return COLLECT
    fuel_at_start = vm.fuel
    begin_text(vm)
    while True:
        fuel = vm.fuel
        written = vm.text_length
        is_done = encoding.has_value.tag != TRUE and depth_of(vm, encoding) == 0
        outcome = give_document(vm, args, pieces) if is_done else _step(vm, encoding)
        if outcome == COLLECT:
            vm.text_length = written
            set_piece_aside(vm, pieces)
            return undo_step(vm, fuel_at_start, fuel)
        if outcome != GO:
            return outcome
        pay(vm, JSON_FUEL + (vm.text_length - written >> FAST_SCAN_SHIFT))
        if vm.fuel < 0:
            set_piece_aside(vm, pieces)
            return INVOKE


@builtin("json.encode", at_least=1)
def encode(vm: State, args: Value, count: int) -> int:
    indent = local(Value, 1)
    heaps = local(Value, 1)
    status = read_json_options(vm, args, indent, heaps)
    if status != GO:
        return status
    pieces = new_table(vm, 1, 0)
    if not pieces:
        return COLLECT
    encoding = cast(Encoding, args)
    encoding.has_value.tag = TRUE
    copy(encoding.indent, indent)
    copy(encoding.heaps, heaps)
    set_table(vm, encoding.pieces, pieces)
    set_builtin(args - 1, BUILTIN_RESUME_ENCODING)
    vm.top = args + _FIXED_SLOTS
    return INVOKE
