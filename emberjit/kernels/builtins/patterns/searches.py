"""The state of a search for a pattern, and how it waits out a pause.

A search lives on the C stack. At a pause it becomes the five arguments of a private built-in: its four values,
and a string of 64-bit integers, which are all offsets into the subject or the pattern, or counts. That string
may come back from a damaged snapshot, so `load_search` trusts none of it.
"""

from __future__ import annotations

from typing import Final, cast

from emberjit.abi.codes import COLLECT, INVOKE, NIL
from emberjit.abi.layout import State, Value
from emberjit.kernels.builtins.patterns.classes import CARET
from emberjit.kernels.heap.strings import add_bytes, begin_text, finish_text
from emberjit.kernels.heap.tagged import copy, copy_values, is_string, set_builtin, set_object
from emberkit.structs import Bytes, Struct
from emberkit.structs import inline as in_place
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, move_bytes

MOST_CAPTURES: Final = 32
MOST_CHOICES: Final = 200

FIND_PLAIN, FIND, MATCH, ITERATE, REPLACE, CALL_BACK = range(6)
"""What a search is for. The last two are `gsub`."""

POSITION: Final = -1
"""The length of a capture that is a position."""
GREEDY: Final = -1
NOWHERE: Final = -1

_VALUES: Final = 4


class PatternCapture(Struct):
    """The part of the subject that a pair of parentheses matched."""

    start: int
    length: int


class Choice(Struct):
    """A repetition that could take another number of bytes. It now ends at `at`, and the pattern goes on at `next`."""

    item: int
    """Where a lazy repetition's item is, or `GREEDY`."""
    next: int
    shortest: int
    at: int
    level: int
    unclosed: int


class Progress(Struct):
    """The part of a search that is plain integers, and so is saved as bytes."""

    task: int
    start: int
    """Where in the subject this attempt began."""
    at: int
    item: int
    run: int
    """How many bytes after `at` the current repetition has matched so far."""
    level: int
    """How many captures have been opened."""
    unclosed: int
    """A bit for each of them that is still open."""
    depth: int
    last_end: int
    """Where the match before ended, since the next may not end there too."""

    # These are `gsub`'s.
    copied: int
    """How much of the subject the result accounts for."""
    stored: int
    """How much of the result is in the buffer."""
    count: int
    most: int


class Search(Progress):
    """The whole state of a search."""

    subject: Value = in_place()
    pattern: Value = in_place()
    extra: Value = in_place()
    """The replacement, or the bound built-in that is searching."""
    buffer: Value = in_place()
    captures: PatternCapture = in_place(MOST_CAPTURES)
    choices: Choice = in_place(MOST_CHOICES)


@inline
def is_anchored(vm: State, search: Search) -> bool:
    """Tells whether the pattern starts with a `^` that counts. In `gmatch` and a plain `find` it does not."""
    return search.pattern.string.text[0] == CARET and search.task != ITERATE and search.task != FIND_PLAIN


@inline
def attempt_at(search: Search, start: int, first_item: int) -> None:
    """Starts a new attempt to match at this offset of the subject."""
    search.start = search.at = start
    search.item = first_item
    search.run = search.level = search.unclosed = search.depth = 0


@inline
def begin_search(vm: State, search: Search, task: int, strings: Value, start: int) -> None:
    """Sets up a search. `strings` are the subject and the pattern, and `start` lies within the subject."""
    copy(search.subject, strings)
    copy(search.pattern, strings + 1)
    search.extra.tag = search.buffer.tag = NIL
    search.task = task
    search.last_end = NOWHERE
    search.copied = search.stored = search.count = search.most = 0
    attempt_at(search, start, 1 if is_anchored(vm, search) else 0)


@kernel
def pause_search(vm: State, args: Value, search: Search, continuation: int) -> int:
    """Turns the running call into one of `continuation`. That is free, so that pauses never change the total fuel."""
    fuel = vm.fuel
    begin_text(vm)
    add_bytes(vm, cast(Bytes, search), Progress.SIZE)
    add_bytes(vm, cast(Bytes, search.captures), search.level * PatternCapture.SIZE)
    add_bytes(vm, cast(Bytes, search.choices), search.depth * Choice.SIZE)
    saved = finish_text(vm)
    if not saved:
        return COLLECT
    set_builtin(args - 1, continuation)
    copy_values(args, search.subject, _VALUES)
    set_object(vm, args + _VALUES, saved)
    vm.top = args + _VALUES + 1
    vm.fuel = fuel
    return INVOKE


@inline
def is_within(low: int, number: int, high: int) -> bool:
    """Tells whether `low <= number <= high`."""
    return low <= number and number <= high


@inline
def _is_sound(search: Search, subject_length: int, pattern_length: int) -> bool:
    """Tells whether every offset of a loaded search lies within its subject or pattern."""
    start = search.start
    level = 0
    if not (is_within(0, search.copied, start) and is_within(start, search.at, subject_length)):
        return False
    if not (is_within(0, search.run, subject_length - search.at) and is_within(0, search.item, pattern_length)):
        return False
    for index in range(search.level):
        capture = search.captures + index
        if not is_within(0, capture.start, subject_length):
            return False
        if not is_within(POSITION, capture.length, subject_length - capture.start):
            return False
    for index in range(search.depth):
        choice = search.choices + index
        if not (is_within(GREEDY, choice.item, pattern_length) and is_within(level, choice.level, search.level)):
            return False
        if not is_within(0 if choice.item == GREEDY else choice.item + 2, choice.next, pattern_length):
            return False
        if not (is_within(start, choice.shortest, choice.at) and choice.at <= subject_length):
            return False
        if choice.unclosed >> choice.level != 0:
            return False
        level = choice.level
    return search.unclosed >> search.level == 0


@kernel
def load_search(vm: State, args: Value, count: int, search: Search) -> bool:
    """Undoes `pause_search`. The caller checks the task, and the values and counts that only its tasks use."""
    if count != _VALUES + 1 or not (is_string(args) and is_string(args + 1) and is_string(args + _VALUES)):
        return False
    saved = (args + _VALUES).string
    if saved.length < Progress.SIZE:
        return False
    move_bytes(search, saved.text, Progress.SIZE)
    if not (below(search.level, MOST_CAPTURES + 1) and below(search.depth, MOST_CHOICES + 1)):
        return False
    capture_bytes = search.level * PatternCapture.SIZE
    choice_bytes = search.depth * Choice.SIZE
    if saved.length != Progress.SIZE + capture_bytes + choice_bytes:
        return False
    move_bytes(search.captures, saved.text + Progress.SIZE, capture_bytes)
    move_bytes(search.choices, saved.text + Progress.SIZE + capture_bytes, choice_bytes)
    copy_values(search.subject, args, _VALUES)
    return _is_sound(search, args.string.length, (args + 1).string.length)
