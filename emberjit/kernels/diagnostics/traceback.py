"""`debug.traceback`."""

from typing import Final

from emberjit.abi.codes import COLLECT, NIL, RETRY, STRING, TABLE, THREAD
from emberjit.abi.layout import Entry, State, String, Table, Thread, Value
from emberjit.abi.origins import Inquiry
from emberjit.abi.prices import FAST_SCAN_SHIFT, TRACEBACK_LINE_FUEL
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.builtins.arguments import builtin, give_value, integer_or, want_optional_integer
from emberjit.kernels.builtins.strings.pieces import give_text
from emberjit.kernels.diagnostics.levels import StackLevel, find_level, read_level
from emberjit.kernels.diagnostics.names import add_constant, add_kind_and_name, name_callee, starts_with_literal
from emberjit.kernels.diagnostics.positions import add_position, closure_in, prototype_of, waiting_line
from emberjit.kernels.heap.strings import add_bytes, add_string, begin_text, new_literal
from emberjit.kernels.heap.tagged import no_table, pay, string_at
from emberjit.kernels.numbers.numerals import add_integer
from emberjit.kernels.slow_paths import add_text, is_text
from emberjit.kernels.tables.lookup import find_name
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local

GUARD_REACH = HOST_VALUES

_INNERMOST_SHOWN: Final = 10
_OUTERMOST_SHOWN: Final = 11
_MOST_SHOWN: Final = _INNERMOST_SHOWN + _OUTERMOST_SHOWN + 1
_MOST_FIELDS_SEARCHED: Final = 1 << 20
"""The search for a function's global name cannot pause, and one large table may be loaded under many names."""
_GLOBALS: Final = "_G"
_GLOBALS_PREFIX: Final = "_G."
_GLOBALS_LENGTH: Final = len(_GLOBALS)


@inline
def _holds(entry: Entry, function: Value) -> bool:
    """Tells whether an entry has this function under a short string."""
    return entry.integer == function.integer and entry.tag == function.tag and entry.key_tag == STRING


@inline
def _add_path(vm: State, module: String, field: String) -> None:
    """Appends "module.field", without any "_G." in front."""
    if module.length != _GLOBALS_LENGTH or not starts_with_literal(module.text, _GLOBALS):
        skipped = _GLOBALS_LENGTH + 1 if starts_with_literal(module.text, _GLOBALS_PREFIX) else 0
        add_bytes(vm, module.text + skipped, module.length - skipped)
        add_constant(vm, ".")
    add_string(vm, field)


@inline
def _add_path_in(vm: State, module: Entry, function: Value, count: int) -> bool:
    """Appends a function's path, if one of the first `count` fields of a module holds it."""
    entries = module.value.table.entries
    for index in range(count):
        if _holds(entries + index, function):
            _add_path(vm, string_at(vm, module.key), string_at(vm, (entries + index).key))
            return True
    return False


@kernel
def _add_global_name(vm: State, modules: Table, function: Value) -> None:
    """Appends the first name under which a loaded module is, or holds, a function. It may have none."""
    searched = 0
    for index in range(modules.used):
        module = modules.entries + index
        searched += 1
        if searched > _MOST_FIELDS_SEARCHED:
            break
        if _holds(module, function):
            add_string(vm, string_at(vm, module.key))
            break
        if module.tag == TABLE and module.key_tag == STRING:
            count = min(module.value.table.used, _MOST_FIELDS_SEARCHED - searched)
            searched += count
            if _add_path_in(vm, module, function, count):
                break
    pay(vm, searched >> FAST_SCAN_SHIFT)


@inline
def _add_global_title(vm: State, modules: Table, function: Value) -> bool:
    """Appends "function 'name'", or returns false if no loaded module has the function."""
    if function.tag == NIL or not modules:
        return False
    start = vm.text_length
    add_constant(vm, "function '")
    name_start = vm.text_length
    _add_global_name(vm, modules, function)
    if vm.text_length == name_start:
        vm.text_length = start
        return False
    add_constant(vm, "'")
    return True


@inline
def _add_local_title(vm: State, level: StackLevel) -> None:
    """Appends what the caller calls a function, or else where it is defined."""
    inquiry = local(Inquiry, 1)
    if name_callee(vm, level.caller, inquiry):
        add_kind_and_name(vm, inquiry)
    elif not level.frame:
        add_constant(vm, "?")
    elif closure_in(vm, level.frame).function.number == 0:
        add_constant(vm, "main chunk")
    else:
        add_constant(vm, "function <")
        add_string(vm, level.frame.block.name)
        add_constant(vm, ":")
        add_integer(vm, prototype_of(vm, closure_in(vm, level.frame)).line)
        add_constant(vm, ">")


@kernel
def _add_traceback_line(vm: State, modules: Table, level: StackLevel) -> None:
    pay(vm, TRACEBACK_LINE_FUEL)
    add_constant(vm, "\n\t")
    if not level.frame:
        add_constant(vm, "[C]: ")
    elif waiting_line(vm, level.frame) != 0:
        add_position(vm, level.frame)
    else:
        add_string(vm, level.frame.block.name)
        add_constant(vm, ": ")
    add_constant(vm, "in ")
    if not _add_global_title(vm, modules, level.function):
        _add_local_title(vm, level)


@inline
def _place_of(levels: StackLevel, index: int) -> StackLevel:
    """Returns where a level is kept. The innermost have places of their own, and the rest take turns in a ring."""
    outer = index - _INNERMOST_SHOWN
    return levels + (index if outer < 0 else _INNERMOST_SHOWN + outer % (_MOST_SHOWN - _INNERMOST_SHOWN))


@inline
def _add_levels(vm: State, modules: Table, thread: Thread, first: int) -> None:
    """Appends a line for each level from the `first` on. The middle of a deep stack is only counted."""
    levels = local(StackLevel, _MOST_SHOWN)
    if not find_level(vm, thread, first, levels):
        return
    count = 1
    while read_level(vm, thread, _place_of(levels, count - 1).caller, _place_of(levels, count)):
        count += 1
    index = 0
    while index < count:
        if index == _INNERMOST_SHOWN and count > _MOST_SHOWN:
            add_constant(vm, "\n\t...\t(skipping ")
            add_integer(vm, count - _MOST_SHOWN)
            add_constant(vm, " levels)")
            index = count - _OUTERMOST_SHOWN
        _add_traceback_line(vm, modules, _place_of(levels, index))
        index += 1


@inline
def _private_table(vm: State, name: String) -> Table:
    """Returns a table that the library keeps in its private one, or a false pointer."""
    found = find_name(vm, vm.private, name).value
    return found.table if found.tag == TABLE else no_table(vm)


@builtin("debug.traceback")
def traceback(vm: State, args: Value, count: int) -> int:
    if vm.in_native:
        return RETRY
    thread = args.thread if args.tag == THREAD else vm.thread
    first = 1 if args.tag == THREAD else 0
    message = args + first
    if message.tag != NIL and not is_text(message):
        return give_value(args, message)
    if not want_optional_integer(vm, args, first + 1):
        return vm.failure
    # It names the table that `require` keeps its modules in, whatever became of `package.loaded`.
    loaded = new_literal(vm, "loaded")
    if not loaded:
        return COLLECT
    begin_text(vm)
    if message.tag != NIL:
        add_text(vm, message)
        add_constant(vm, "\n")
    add_constant(vm, "stack traceback:")
    _add_levels(vm, _private_table(vm, loaded), thread, integer_or(message + 1, 1 if thread == vm.thread else 0))
    return give_text(vm, args)
