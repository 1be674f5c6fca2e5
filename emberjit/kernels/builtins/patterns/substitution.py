"""`string.gsub`.

The result is built as text at the free end of the heap. When other allocations must come in between, at a pause
or before a callback, the text so far moves to a buffer: a userdata that holds only those bytes.
"""

from typing import Final, cast

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberc.numbers.numerals import ZERO, is_digit
from emberjit.abi.codes import (
    BUILTIN_RESUME_SUBSTITUTION,
    BUILTIN_SUBSTITUTION_STEP,
    COLLECT,
    DELEGATE,
    FAULT,
    GO,
    INTEGER,
    INVOKE,
    NIL,
    ON_INDEX,
    OUT_OF_MEMORY,
    TABLE,
    USERDATA,
)
from emberjit.abi.layout import State, String, Table, Value
from emberjit.abi.prices import REPLACEMENT_FUEL, SEARCHED_BYTES_PER_FUEL
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_object,
    integer_or,
    unchecked,
    want_optional_integer,
    want_string,
)
from emberjit.kernels.builtins.patterns.classes import ESCAPE
from emberjit.kernels.builtins.patterns.finding import is_bound, keep_integer, make_captures, unfinished_capture
from emberjit.kernels.builtins.patterns.matching import MATCHED, PAUSED, UNMATCHED, find_match
from emberjit.kernels.builtins.patterns.searches import (
    CALL_BACK,
    POSITION,
    REPLACE,
    PatternCapture,
    Search,
    attempt_at,
    begin_search,
    is_anchored,
    is_within,
    load_search,
    pause_search,
)
from emberjit.kernels.builtins.strings.pieces import as_fallback, built_text, damaged, too_large
from emberjit.kernels.faults import fault, number_fault, string_fault, wrong_type
from emberjit.kernels.heap.allocation import has_room, new_bound, new_userdata, take
from emberjit.kernels.heap.strings import (
    MAX_STRING,
    add_byte,
    add_bytes,
    begin_text,
    extend_text,
    find_interned,
    finish_text,
    string_size,
)
from emberjit.kernels.heap.tagged import (
    copy,
    copy_values,
    is_function,
    is_string,
    is_true,
    pay,
    pay_for_bytes,
    set_integer,
    set_object,
    store,
    string_at,
    type_name,
)
from emberjit.kernels.numbers.numerals import add_integer
from emberjit.kernels.slow_paths import add_text, is_text
from emberjit.kernels.tables.lookup import event_in, find_long_string, find_name, get_integer
from emberkit.structs import WORD, Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, fill_bytes, find_byte, local, move_bytes

_CALLBACK, _BUFFER, _START, _END, _COPIED, _STORED, _COUNT, _MOST, _STEP_VALUES = range(2, 11)
"""The values of the step that the Lua fallback calls, after the subject and the pattern.

The latest match lies from `_START` up to `_END`.
"""

_SMALLEST_BUFFER: Final = 64
_PROBE_BYTES: Final = String.SIZE + MAX_SHORT_STRING + WORD


@inline
def _capacity(vm: State, buffer: Value) -> int:
    """Returns the size of the result's buffer, or zero if the value is no buffer."""
    is_buffer = buffer.tag == USERDATA and buffer.userdata.handle == 0 and not buffer.userdata.metatable
    return buffer.userdata.size if is_buffer else 0


@inline
def _only_counts(vm: State, search: Search) -> bool:
    """Tells whether the result is too large to keep. With or without pauses, there must be room for it twice."""
    return search.stored > _capacity(vm, search.buffer) or search.stored + vm.text_length > vm.memory_limit >> 1


@kernel
def move_text_to_buffer(vm: State, search: Search) -> bool:
    """Appends the built text to the search's buffer, free of charge. Returns false if the heap is full.

    Until the search's state is kept, nothing that the old state refers to has changed.
    """
    length = vm.text_length
    fuel = vm.fuel
    text = built_text(vm)
    total = search.stored + length
    if _only_counts(vm, search):
        search.buffer.tag = NIL
    elif length > 0:
        if not has_room(vm, string_size(length)):
            return False
        if total > _capacity(vm, search.buffer):
            take(vm, string_size(length))
            larger = new_userdata(vm, min(total + (total >> 1) + _SMALLEST_BUFFER, vm.memory_limit >> 1))
            if not larger:
                return False
            if search.stored > 0:
                move_bytes(larger.data, search.buffer.userdata.data, search.stored)
            fill_bytes(larger.data + total, 0, larger.size - total)
            set_object(vm, search.buffer, larger)
        move_bytes(search.buffer.userdata.data + search.stored, text, length)
    search.stored = total
    vm.fuel = fuel
    return True


@inline
def _add_from_subject(vm: State, search: Search, start: int, length: int) -> None:
    if length == 1:
        add_byte(vm, search.subject.string.text[start])
    elif length > 0:
        add_bytes(vm, search.subject.string.text + start, length)


@inline
def _add_kept_text(vm: State, search: Search, end: int) -> None:
    """Appends the part of the subject, up to `end`, that no match replaces."""
    _add_from_subject(vm, search, search.copied, end - search.copied)
    search.copied = end


@inline
def _read_capture(vm: State, search: Search, index: int, capture: PatternCapture) -> int:
    """Reads a capture's range, or fails. Capture -1 is the whole match, and so is the first if there are none."""
    if index < 0 or (index == 0 and search.level == 0):
        capture.start = search.start
        capture.length = search.at - search.start
    elif index >= search.level:
        return number_fault(vm, "invalid capture index %{number}", index + 1)
    elif search.unclosed >> index & 1:
        return unfinished_capture(vm)
    else:
        capture.start = (search.captures + index).start
        capture.length = (search.captures + index).length
    return GO


@inline
def _add_until_escape(vm: State, text: Bytes, most: int) -> int:
    """Appends bytes up to the next `%`, and returns how many. The first is no `%`."""
    if most == 1 or text[1] == ESCAPE:
        add_byte(vm, text[0])
        return 1
    found = find_byte(text, ESCAPE, most)
    length = most if found < 0 else found
    add_bytes(vm, text, length)
    pay(vm, length // SEARCHED_BYTES_PER_FUEL)
    return length


@inline
def _expand(vm: State, search: Search, template: String) -> int:
    """Replaces the match with a template, in which `%1` and the like stand for captures."""
    text = template.text
    at = 0
    capture = local(PatternCapture, 1)
    _add_kept_text(vm, search, search.start)
    search.copied = search.at
    while at < template.length:
        pay(vm, 1)
        if text[at] != ESCAPE:
            at += _add_until_escape(vm, text + at, template.length - at)
            continue
        code = text[at + 1]
        at += 2
        if code == ESCAPE:
            add_byte(vm, code)
        elif not is_digit(code):
            return fault(vm, "invalid use of '%' in replacement string")
        elif _read_capture(vm, search, code - ZERO - 1, capture) != GO:
            return FAULT
        elif capture.length == POSITION:
            add_integer(vm, capture.start + 1)
        else:
            _add_from_subject(vm, search, capture.start, capture.length)
    return GO


@inline
def _replace_with(vm: State, search: Search, value: Value) -> int:
    """Replaces the match with a string or a number. False and nil keep the match as it is."""
    if is_text(value):
        _add_kept_text(vm, search, search.start)
        add_text(vm, value)
        search.copied = search.at
    elif is_true(value):
        return string_fault(vm, "invalid replacement value (a {text})", type_name(vm, value.tag))
    return GO


@inline
def _fill_probe(probe: String, text: Bytes, length: int) -> None:
    """Lays out bytes as a string that is not on the heap, to look a key up with."""
    cast(Words, probe.text)[length // WORD] = 0
    move_bytes(probe.text, text, length)
    probe.header = 0
    probe.length = length


@inline
def _replace_from(vm: State, search: Search, table: Table) -> int:
    """Replaces the match with a table's value for it. Making the key would overwrite the text, so it uses a probe."""
    capture = local(PatternCapture, 1)
    if _read_capture(vm, search, 0, capture) != GO:
        return FAULT
    text = search.subject.string.text + capture.start
    length = capture.length
    if length == POSITION:
        value = get_integer(vm, table, capture.start + 1)
    elif length <= MAX_SHORT_STRING:
        probe = cast(String, local(Bytes, _PROBE_BYTES))
        _fill_probe(probe, text, length)
        key = find_interned(vm, probe)
        value = find_name(vm, table, key).value if key else vm.nil
    else:
        in_use = string_size(vm.text_length) if has_room(vm, string_size(vm.text_length)) else 0
        if not has_room(vm, in_use + string_size(length)):
            return COLLECT
        probe = string_at(vm, vm.free + in_use)
        _fill_probe(probe, text, length)
        value = find_long_string(vm, table, probe).value
    return _replace_with(vm, search, value)


@inline
def _go_past_match(search: Search) -> None:
    search.last_end = search.at
    attempt_at(search, search.at, 0)


@inline
def _call_back(vm: State, args: Value, search: Search) -> int:
    """Turns the running call into one of the callback, whose result the Lua fallback passes to the next step."""
    if vm.text_length > 0 and not move_text_to_buffer(vm, search):
        return COLLECT
    count = make_captures(vm, search, 0)
    step = search.extra
    if count < 0:
        return count
    store(vm, step.bound, step.bound.values + _BUFFER, search.buffer)
    keep_integer(vm, step, _START, search.start)
    keep_integer(vm, step, _END, search.at)
    keep_integer(vm, step, _COPIED, search.copied)
    keep_integer(vm, step, _STORED, search.stored)
    keep_integer(vm, step, _COUNT, search.count)
    copy(args - 1, step.bound.values + _CALLBACK)
    copy_values(args, vm.top, count)
    vm.top = args + count
    return INVOKE


@inline
def _finish(vm: State, args: Value, search: Search) -> int:
    """Gives the result and the count. The Lua fallback's step gives itself before them, as the sign that it is done."""
    result = search.subject.string
    if search.copied > 0 or search.stored + vm.text_length > 0:
        _add_kept_text(vm, search, result.length)
        length = vm.text_length
        stored = search.stored
        if stored + length > MAX_STRING:
            return too_large(vm)
        if _only_counts(vm, search):
            return OUT_OF_MEMORY
        if stored > 0 and extend_text(vm, stored):
            move_bytes(built_text(vm) + stored, built_text(vm), length)
            move_bytes(built_text(vm), search.buffer.userdata.data, stored)
        result = finish_text(vm)
        if not result:
            return COLLECT
    first = 1 if search.task == CALL_BACK else 0
    copy(args - 1, search.extra)
    set_object(vm, args - 1 + first, result)
    set_integer(args + first, search.count)
    return first + 2


@inline
def _replace_all(vm: State, args: Value, search: Search) -> int:
    """Replaces matches until the end, a pause, a callback or a fault."""
    while search.count < search.most:
        if search.stored + vm.text_length > MAX_STRING:
            return too_large(vm)
        outcome = find_match(vm, search)
        if outcome == UNMATCHED:
            break
        if outcome == PAUSED:
            is_stored = move_text_to_buffer(vm, search)
            return pause_search(vm, args, search, BUILTIN_RESUME_SUBSTITUTION) if is_stored else COLLECT
        if outcome != MATCHED:
            return outcome
        search.count += 1
        pay(vm, REPLACEMENT_FUEL)
        if search.task == CALL_BACK:
            return _call_back(vm, args, search)
        extra = search.extra
        status = _replace_from(vm, search, extra.table) if extra.tag == TABLE else _expand(vm, search, extra.string)
        if status != GO:
            return status
        _go_past_match(search)
    return _finish(vm, args, search)


@kernel
def run_substitution(vm: State, args: Value, search: Search) -> int:
    """Goes on with the search and the text that is being built, and ends the built-in."""
    status = _replace_all(vm, args, search)
    if search.task == CALL_BACK:
        return as_fallback(vm, status)
    if status == FAULT:
        pay_for_bytes(vm, min(search.stored + vm.text_length, vm.memory_limit))
    return status


@inline
def _most_matches(vm: State, search: Search, most: Value) -> int:
    return min(integer_or(most, MAX_STRING + 1), 1 if is_anchored(vm, search) else MAX_STRING + 1)


@builtin("string.gsub", want_string, want_string, unchecked, want_optional_integer)
def gsub(vm: State, args: Value, count: int) -> int:
    replacement = args + 2
    search = local(Search, 1)
    if is_function(replacement):
        return DELEGATE
    if replacement.tag == TABLE:
        if event_in(vm, replacement.table.metatable, ON_INDEX).tag != NIL:
            return DELEGATE
    elif not is_text(replacement):
        return wrong_type(vm, 2, "string/function/table")
    elif not want_string(vm, args, 2):
        return vm.failure
    begin_search(vm, search, REPLACE, args, 0)
    copy(search.extra, replacement)
    search.most = _most_matches(vm, search, args + 3)
    begin_text(vm)
    return run_substitution(vm, args, search)


@builtin("_resume_substitution")
def resume_substitution(vm: State, args: Value, count: int) -> int:
    """Goes on with a substitution that `pause_search` saved."""
    search = local(Search, 1)
    if not (load_search(vm, args, count, search) and below(search.stored, MAX_STRING + 1)):
        return damaged(vm)
    replaces = search.task == REPLACE and (is_string(search.extra) or search.extra.tag == TABLE)
    calls_back = search.task == CALL_BACK and is_bound(vm, search.extra, BUILTIN_SUBSTITUTION_STEP, _STEP_VALUES)
    begin_text(vm)
    return run_substitution(vm, args, search) if replaces or calls_back else damaged(vm)


@builtin("_substitution", want_string, want_string, unchecked, want_optional_integer)
def substitution(vm: State, args: Value, count: int) -> int:
    """Makes the step that the Lua fallback calls: `_substitution(subject, pattern, callback, most)`."""
    step = new_bound(vm, BUILTIN_SUBSTITUTION_STEP, _STEP_VALUES)
    if step:
        copy_values(step.values, args, _CALLBACK + 1)
        for index in range(_START, _MOST):
            set_integer(step.values + index, 0)
        set_integer(step.values + _MOST, integer_or(args + 3, MAX_STRING + 1))
    return give_object(vm, args, step)


@inline
def _is_sound_step(vm: State, step: Value) -> bool:
    """Tells whether a step's values can be trusted. They may come from a damaged snapshot."""
    if not is_bound(vm, step, BUILTIN_SUBSTITUTION_STEP, _STEP_VALUES):
        return False
    values = step.bound.values
    for index in range(_START, _STEP_VALUES):
        if (values + index).tag != INTEGER:
            return False
    if not (is_string(values) and is_string(values + 1) and below((values + _STORED).integer, MAX_STRING + 1)):
        return False
    start = (values + _START).integer
    end = (values + _END).integer
    return is_within(0, (values + _COPIED).integer, start) and is_within(start, end, values.string.length)


@builtin("_substitution_step")
def substitution_step(vm: State, args: Value, count: int) -> int:
    """Takes what the callback made of the latest match, and goes on to the next."""
    if not _is_sound_step(vm, args - 1):
        return damaged(vm)
    values = (args - 1).bound.values
    search = local(Search, 1)
    begin_search(vm, search, CALL_BACK, values, (values + _START).integer)
    copy(search.extra, args - 1)
    copy(search.buffer, values + _BUFFER)
    search.at = (values + _END).integer
    search.copied = (values + _COPIED).integer
    search.stored = (values + _STORED).integer
    search.count = (values + _COUNT).integer
    search.most = _most_matches(vm, search, values + _MOST)
    begin_text(vm)
    if search.count > 0:
        if _replace_with(vm, search, args) != GO:
            return as_fallback(vm, FAULT)
        pay_for_bytes(vm, min(vm.text_length, vm.memory_limit))
        _go_past_match(search)
    return run_substitution(vm, args, search)
