"""`string.find`, `string.match` and `string.gmatch`."""

from typing import Final

from emberjit.abi.codes import BOUND, BUILTIN_GMATCH_STEP, BUILTIN_RESUME_SEARCH, COLLECT, INTEGER
from emberjit.abi.layout import BYTE_VALUES, State, String, Value
from emberjit.abi.prices import FAST_SCAN_SHIFT
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_nil,
    give_object,
    give_values,
    integer_or,
    want_optional_integer,
    want_slots,
    want_string,
)
from emberjit.kernels.builtins.patterns.matching import MATCHED, PAUSED, UNMATCHED, find_match, find_plain
from emberjit.kernels.builtins.patterns.searches import (
    FIND,
    FIND_PLAIN,
    ITERATE,
    MATCH,
    NOWHERE,
    POSITION,
    Search,
    begin_search,
    is_within,
    load_search,
    pause_search,
)
from emberjit.kernels.builtins.strings.pieces import damaged, start_offset, substring
from emberjit.kernels.faults import fault
from emberjit.kernels.heap.allocation import new_bound
from emberjit.kernels.heap.tagged import copy, copy_values, is_string, is_true, pay, set_integer, set_object, store
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, literal_bytes, local

# Kernels can hold constant text but no arrays, so `_SPECIALS` has a "1" for each special byte and a "0" for others.
_ORDINARY: Final = ord("0")
_SPECIALS: Final = "".join("01"[byte in b"^$*+?.([%-"] for byte in range(BYTE_VALUES))

_NEXT_START, _LAST_END, _ITERATOR_VALUES = range(2, 5)
"""The values of `gmatch`'s iterator, after the subject and the pattern."""


@kernel
def unfinished_capture(vm: State) -> int:
    """Records the fault of reading a capture that was never closed."""
    return fault(vm, "unfinished capture")


@kernel
def make_captures(vm: State, search: Search, skip: int) -> int:
    """Puts the captures, or else the whole match, `skip` slots above the arguments. Gives their count or a status."""
    subject = search.subject.string
    count = max(search.level, 1)
    if search.unclosed != 0:
        return unfinished_capture(vm)
    if not want_slots(vm, skip + count):
        return vm.failure
    if search.level == 0:
        search.captures.start = search.start
        search.captures.length = search.at - search.start
    for index in range(count):
        capture = search.captures + index
        target = vm.top + (skip + index)
        if capture.length == POSITION:
            set_integer(target, capture.start + 1)
        else:
            string = substring(vm, subject, capture.start, capture.length)
            if not string:
                return COLLECT
            set_object(vm, target, string)
    return count


@inline
def keep_integer(vm: State, owner: Value, index: int, integer: int) -> None:
    """Sets a value of a bound built-in."""
    value = local(Value, 1)
    set_integer(value, integer)
    store(vm, owner.bound, owner.bound.values + index, value)


@inline
def is_bound(vm: State, value: Value, number: int, value_count: int) -> bool:
    """Tells whether a value is this built-in, bound to this many values."""
    return value.tag == BOUND and value.bound.builtin == number and value.bound.count == value_count


@kernel
def run_search(vm: State, args: Value, search: Search) -> int:
    """Goes on with a search for one match, and ends its built-in."""
    task = search.task
    outcome = find_plain(vm, search) if task == FIND_PLAIN else find_match(vm, search)
    if outcome == UNMATCHED:
        return 0 if task == ITERATE else give_nil(args)
    if outcome != MATCHED:
        return pause_search(vm, args, search, BUILTIN_RESUME_SEARCH) if outcome == PAUSED else outcome
    bounds = 2 if task <= FIND else 0
    count = make_captures(vm, search, bounds) if search.level > 0 or bounds == 0 else 0
    if count < 0:
        return count
    if task <= FIND:
        set_integer(vm.top, search.start + 1)
        set_integer(vm.top + 1, search.at)
    elif task == ITERATE:
        keep_integer(vm, search.extra, _NEXT_START, search.at)
        keep_integer(vm, search.extra, _LAST_END, search.at)
    return give_values(args, vm.top, bounds + count)


@builtin("_resume_search")
def resume_search(vm: State, args: Value, count: int) -> int:
    """Goes on with a search that `pause_search` saved."""
    search = local(Search, 1)
    if not (load_search(vm, args, count, search) and is_within(FIND_PLAIN, search.task, ITERATE)):
        return damaged(vm)
    if search.task == ITERATE and not is_bound(vm, search.extra, BUILTIN_GMATCH_STEP, _ITERATOR_VALUES):
        return damaged(vm)
    return run_search(vm, args, search)


@inline
def _first_start(vm: State, args: Value) -> int:
    """Returns the offset that the optional third argument says to search from."""
    return start_offset(integer_or(args + 2, 1), args.string.length)


@inline
def _search_once(vm: State, args: Value, task: int) -> int:
    search = local(Search, 1)
    start = _first_start(vm, args)
    if start > args.string.length:
        return give_nil(args)
    begin_search(vm, search, task, args, start)
    return run_search(vm, args, search)


@inline
def _is_plain(vm: State, pattern: String) -> bool:
    """Tells whether a pattern has no special characters."""
    at = 0
    while at < pattern.length and literal_bytes(_SPECIALS)[pattern.text[at]] == _ORDINARY:
        at += 1
    pay(vm, at >> FAST_SCAN_SHIFT)
    return at == pattern.length


@builtin("string.find", want_string, want_string, want_optional_integer)
def find(vm: State, args: Value, count: int) -> int:
    return _search_once(vm, args, FIND_PLAIN if is_true(args + 3) or _is_plain(vm, (args + 1).string) else FIND)


@builtin("string.match", want_string, want_string, want_optional_integer)
def match(vm: State, args: Value, count: int) -> int:
    return _search_once(vm, args, MATCH)


@builtin("string.gmatch", want_string, want_string, want_optional_integer)
def gmatch(vm: State, args: Value, count: int) -> int:
    iterator = new_bound(vm, BUILTIN_GMATCH_STEP, _ITERATOR_VALUES)
    if iterator:
        copy_values(iterator.values, args, 2)
        set_integer(iterator.values + _NEXT_START, _first_start(vm, args))
        set_integer(iterator.values + _LAST_END, NOWHERE)
    return give_object(vm, args, iterator)


@builtin("_gmatch_step")
def gmatch_step(vm: State, args: Value, count: int) -> int:
    """Gives the captures of the next match. It is the iterator that `string.gmatch` gives."""
    if not is_bound(vm, args - 1, BUILTIN_GMATCH_STEP, _ITERATOR_VALUES):
        return damaged(vm)
    values = (args - 1).bound.values
    search = local(Search, 1)
    start = values + _NEXT_START
    last_end = values + _LAST_END
    if not (is_string(values) and is_string(values + 1) and start.tag == INTEGER and last_end.tag == INTEGER):
        return damaged(vm)
    if not below(start.integer, values.string.length + 1):
        return 0
    begin_search(vm, search, ITERATE, values, start.integer)
    copy(search.extra, args - 1)
    search.last_end = last_end.integer
    return run_search(vm, args, search)
