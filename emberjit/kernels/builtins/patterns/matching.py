"""The pattern matcher: a loop of small steps, with a stack of the choices that it can go back to.

A step's work is bounded by the size of the subject or of the pattern, never by their product, and is paid for.
The fuel is tested between steps, where the whole state is in the `Search`.
"""

from typing import Final

from emberc.numbers.numerals import NOT_A_DIGIT, ZERO, digit_value, is_digit
from emberjit.abi.layout import State, String
from emberjit.abi.prices import FAST_SCAN_SHIFT, SCAN_SHIFT, SLOW_SCAN_SHIFT
from emberjit.kernels.builtins.patterns.classes import (
    ANY,
    DASH,
    ESCAPE,
    MALFORMED,
    OPEN_SET,
    in_set,
    item_end,
    item_matches,
    run_length,
)
from emberjit.kernels.builtins.patterns.searches import (
    GREEDY,
    MOST_CAPTURES,
    MOST_CHOICES,
    POSITION,
    Choice,
    Search,
    attempt_at,
    is_anchored,
)
from emberjit.kernels.faults import fault, number_fault
from emberjit.kernels.heap.tagged import pay, pay_for_bytes
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, compare_bytes, find_byte, leading_zeros, likely, unlikely

MATCHED, UNMATCHED, PAUSED = range(3)
"""How a step or a search ends, unless in a fault, which is negative."""

OPEN, CLOSE, DOLLAR, STAR, PLUS, QUESTION = b"()$*+?"
_BALANCE, _FRONTIER = b"bf"

_NO_BYTE: Final = -1
_SCAN_AT_ONCE: Final = 1 << 16
"""About the most that one step scans, in bytes of the subject times bytes of the item."""
_COMPARE_AT_ONCE: Final = 64
_BRACKETS_SKIPPED: Final = 4
_CROWDED: Final = 16
"""Where a first byte comes this often, calling the C library to find each one costs more than a loop."""
_SKIP_AT_ONCE: Final = 256


@inline
def _scan_limit(width: int) -> int:
    """Returns how many bytes one step may scan with an item this wide. The shift stands for a division."""
    return 1 + (_SCAN_AT_ONCE >> 64 - leading_zeros(width))


@inline
def _scan(vm: State, pattern: String, item: int, end: int, text: Bytes, most: int, matching: bool) -> int:
    """Calls `run_length`, and pays for it."""
    count = run_length(pattern.text, item, end, text, most, matching)
    pay(vm, count * (end - item) >> FAST_SCAN_SHIFT)
    return count


@inline
def _same_bytes(vm: State, left: Bytes, right: Bytes, length: int) -> bool:
    """Compares bytes, and pays only for as many as it looks at."""
    pay(vm, 1)
    if length > 0 and left[length - 1] != right[length - 1]:
        return False
    for start in range(0, length, _COMPARE_AT_ONCE):
        pay(vm, 1)
        if compare_bytes(left + start, right + start, min(_COMPARE_AT_ONCE, length - start)) != 0:
            return False
    return True


@inline
def _past_brackets(pattern: String, item: int) -> int:
    """Skips the ends of captures, which match nothing."""
    last = item + _BRACKETS_SKIPPED
    while item < last and (pattern.text[item] == OPEN or pattern.text[item] == CLOSE):
        item += 1
    return item


@inline
def _required_byte(pattern: String, next_item: int) -> int:
    """Returns the byte that the rest of the pattern must start with, or `_NO_BYTE` if that is not plain to see."""
    text = pattern.text
    item = _past_brackets(pattern, next_item)
    byte = text[item]
    if byte == ESCAPE and digit_value(text[item + 1]) == NOT_A_DIGIT:
        item += 1
    elif byte == ESCAPE or byte == ANY or byte == OPEN_SET or byte == DOLLAR or byte == OPEN or byte == CLOSE:
        return _NO_BYTE
    if item >= pattern.length or text[item + 1] == STAR or text[item + 1] == QUESTION or text[item + 1] == DASH:
        return _NO_BYTE
    return text[item]


@inline
def _add_choice(vm: State, search: Search, item: int, shortest: int) -> int:
    """Pushes a point to backtrack to."""
    if unlikely(search.depth == MOST_CHOICES):
        return fault(vm, "pattern too complex")
    choice = search.choices + search.depth
    choice.item = item
    choice.next = search.item
    choice.shortest = shortest
    choice.at = search.at
    choice.level = search.level
    choice.unclosed = search.unclosed
    search.depth += 1
    return MATCHED


@inline
def _take_fewer(vm: State, choice: Choice, subject: String, pattern: String) -> bool:
    """Shortens a greedy repetition to the next length worth trying. Returns false if there is none."""
    at = choice.at - 1
    wanted = _required_byte(pattern, choice.next)
    if wanted != _NO_BYTE:
        while at >= choice.shortest and subject.text[at] != wanted:
            at -= 1
        pay(vm, choice.at - at >> FAST_SCAN_SHIFT)
    choice.at = at
    return at >= choice.shortest


@inline
def _take_more(vm: State, choice: Choice, subject: String, pattern: String) -> bool:
    """Lengthens a lazy repetition to the next length worth trying. Returns false if there is none."""
    at = choice.at
    item = choice.item
    end = choice.next - 1
    pay(vm, end - item >> SCAN_SHIFT)
    if at == subject.length or not item_matches(pattern.text, item, end, subject.text[at]):
        return False
    choice.at = at = at + 1
    wanted = _required_byte(pattern, choice.next) if pattern.text[item] == ANY else _NO_BYTE
    if wanted == _NO_BYTE:
        return True
    skipped = find_byte(subject.text + at, wanted, subject.length - at)
    pay_for_bytes(vm, subject.length - at if skipped < 0 else skipped)
    choice.at += skipped
    return skipped >= 0


@inline
def _backtrack(vm: State, search: Search, subject: String, pattern: String) -> bool:
    """Tries the latest choice another way. Gives false if none is left."""
    while search.depth > 0:
        choice = search.choices + (search.depth - 1)
        pay(vm, 1)
        is_greedy = choice.item == GREEDY
        if _take_fewer(vm, choice, subject, pattern) if is_greedy else _take_more(vm, choice, subject, pattern):
            search.at = choice.at
            search.item = choice.next
            search.level = choice.level
            search.unclosed = choice.unclosed
            return True
        search.depth -= 1
    return False


@inline
def _open_capture(vm: State, search: Search, pattern: String) -> int:
    if unlikely(search.level == MOST_CAPTURES):
        return fault(vm, "too many captures")
    capture = search.captures + search.level
    if pattern.text[search.item + 1] == CLOSE:
        capture.length = POSITION
        search.item += 2
    else:
        capture.length = 0
        search.item += 1
        search.unclosed |= 1 << search.level
    capture.start = search.at
    search.level += 1
    return MATCHED


@inline
def _close_capture(vm: State, search: Search) -> int:
    if unlikely(search.unclosed == 0):
        return fault(vm, "invalid pattern capture")
    index = 63 - leading_zeros(search.unclosed)
    capture = search.captures + index
    capture.length = max(search.at - capture.start, 0)
    search.item += 1
    search.unclosed ^= 1 << index
    return MATCHED


@inline
def _match_balance(vm: State, search: Search, subject: String, pattern: String) -> int:
    """Matches `%bxy`."""
    if search.item + 4 > pattern.length:
        return fault(vm, "malformed pattern (missing arguments to '%b')")
    opening = pattern.text[search.item + 2]
    closing = pattern.text[search.item + 3]
    if search.at == subject.length or subject.text[search.at] != opening:
        return UNMATCHED
    at = search.at + 1
    nesting = 1
    while nesting > 0 and at < subject.length:
        nesting += -1 if subject.text[at] == closing else 1 if subject.text[at] == opening else 0
        at += 1
    pay(vm, at - search.at >> FAST_SCAN_SHIFT)
    search.at = at
    search.item += 4
    return MATCHED if nesting == 0 else UNMATCHED


@inline
def _match_capture(vm: State, search: Search, subject: String, index: int) -> int:
    """Matches a back-reference, such as `%1`."""
    if not below(index, search.level) or search.unclosed >> index & 1:
        return number_fault(vm, "invalid capture index %{number}", index + 1)
    capture = search.captures + index
    if not below(capture.length, subject.length - search.at + 1):
        return UNMATCHED
    if not _same_bytes(vm, subject.text + capture.start, subject.text + search.at, capture.length):
        return UNMATCHED
    search.at += capture.length
    search.item += 2
    return MATCHED


@kernel
def malformed_item(vm: State, pattern: String, item: int) -> int:
    """Records the fault of an item that the pattern's end cuts short."""
    pay(vm, pattern.length - item >> SCAN_SHIFT)
    if pattern.text[item] == ESCAPE:
        return fault(vm, "malformed pattern (ends with '%')")
    return fault(vm, "malformed pattern (missing ']')")


@inline
def _skip_failing_starts(vm: State, search: Search, subject: String, pattern: String, item: int, end: int) -> None:
    """Moves the next attempt past the bytes that the pattern's first item does not match."""
    most = min(subject.length - search.at - 1, _scan_limit(end - item))
    if most > 0:
        search.start = search.at + _scan(vm, pattern, item, end, subject.text + search.at + 1, most, False)


@inline
def _match_frontier(vm: State, search: Search, subject: String, pattern: String, leads: bool) -> int:
    """Matches `%f[set]`. `leads` says that it is the pattern's first item."""
    item = search.item + 2
    at = search.at
    if pattern.text[item] != OPEN_SET:
        return fault(vm, "missing '[' after '%f' in pattern")
    end = item_end(pattern, item)
    if end == MALFORMED:
        return malformed_item(vm, pattern, item)
    pay(vm, end - item >> SLOW_SCAN_SHIFT)
    if not in_set(pattern.text, item, end, subject.text[at]):
        if leads:
            _skip_failing_starts(vm, search, subject, pattern, item, end)
        return UNMATCHED
    search.item = end
    return UNMATCHED if in_set(pattern.text, item, end, subject.text[at - 1] if at > 0 else 0) else MATCHED


@inline
def _match_run(vm: State, search: Search, subject: String, pattern: String, end: int, fewest: int) -> int:
    """Matches `*` or `+` after an item that matches the byte at `at`. A long run takes several steps."""
    item = search.item
    at = search.at
    reached = subject.length
    if pattern.text[item] != ANY:
        known = min(at + max(search.run, 1), subject.length)
        most = min(subject.length - known, _scan_limit(end - item))
        reached = known + _scan(vm, pattern, item, end, subject.text + known, most, True)
        if unlikely(reached == known + most and reached < subject.length):
            search.run = reached - at
            return MATCHED
    search.at = reached
    search.item = end + 1
    search.run = 0
    return _add_choice(vm, search, GREEDY, at + fewest) if reached > at + fewest else MATCHED


@inline
def _match_item(vm: State, search: Search, subject: String, pattern: String, leads: bool) -> int:
    """Matches an item of one byte, with any repetition after it. `leads` says that it is the pattern's first."""
    item = search.item
    at = search.at
    end = item_end(pattern, item)
    if unlikely(end == MALFORMED):
        return malformed_item(vm, pattern, item)
    pay(vm, end - item >> SCAN_SHIFT)
    suffix = pattern.text[end]
    if at == subject.length or not item_matches(pattern.text, item, end, subject.text[at]):
        if suffix == STAR or suffix == QUESTION or suffix == DASH:
            search.item = end + 1
            return MATCHED
        if leads:
            _skip_failing_starts(vm, search, subject, pattern, item, end)
        return UNMATCHED
    if suffix == PLUS or suffix == STAR:
        return _match_run(vm, search, subject, pattern, end, 1 if suffix == PLUS else 0)
    if suffix == DASH:
        search.item = end + 1
        return _add_choice(vm, search, item, at)
    search.at = at + 1
    if suffix == QUESTION:
        search.item = end + 1
        return _add_choice(vm, search, GREEDY, at)
    search.item = end
    return MATCHED


@inline
def _step(vm: State, search: Search, subject: String, pattern: String, leads: bool) -> int:
    """Matches the next element of the pattern."""
    first = pattern.text[search.item]
    second = pattern.text[search.item + 1]
    if first == OPEN:
        return _open_capture(vm, search, pattern)
    if first == CLOSE:
        return _close_capture(vm, search)
    if first == DOLLAR and search.item + 1 == pattern.length:
        search.item += 1
        return MATCHED if search.at == subject.length else UNMATCHED
    if first == ESCAPE:
        if second == _BALANCE:
            return _match_balance(vm, search, subject, pattern)
        if second == _FRONTIER:
            return _match_frontier(vm, search, subject, pattern, leads)
        if is_digit(second):
            return _match_capture(vm, search, subject, second - ZERO - 1)
    return _match_item(vm, search, subject, pattern, leads)


@kernel
def find_match(vm: State, search: Search) -> int:
    """Goes on with the search. A match lies from `start` up to `at`. It neither allocates nor adds text."""
    subject = search.subject.string
    pattern = search.pattern.string
    anchored = is_anchored(vm, search)
    leading_item = -1 if anchored else _past_brackets(pattern, 0)
    while likely(vm.fuel >= 0):
        pay(vm, 1)
        if search.item < pattern.length:
            outcome = _step(vm, search, subject, pattern, search.item == leading_item and search.depth == 0)
            if likely(outcome == MATCHED):
                continue
            if unlikely(outcome < 0):
                return outcome
            if _backtrack(vm, search, subject, pattern):
                continue
        elif search.at != search.last_end:
            return MATCHED
        if anchored or search.start == subject.length:
            return UNMATCHED
        attempt_at(search, search.start + 1, 0)
    return PAUSED


@inline
def _skip_mismatches(vm: State, subject: String, wanted: String, start: int) -> int:
    """Passes over some of the places where the first byte or the last one differs."""
    last = wanted.length - 1
    first_byte = wanted.text[0]
    last_byte = wanted.text[last]
    at = start
    stop = min(start + _SKIP_AT_ONCE, subject.length - last)
    while at < stop and (subject.text[at] ^ first_byte) | (subject.text[at + last] ^ last_byte) != 0:
        at += 1
    pay(vm, at - start >> FAST_SCAN_SHIFT)
    return at


@kernel
def find_plain(vm: State, search: Search) -> int:
    """Works like `find_match`, for a pattern whose every byte stands for itself."""
    subject = search.subject.string
    wanted = search.pattern.string
    while likely(vm.fuel >= 0):
        start = search.start
        places = subject.length - wanted.length - start + 1
        if places <= 0:
            return UNMATCHED
        skipped = find_byte(subject.text + start, wanted.text[0], places) if wanted.length > 0 else 0
        pay_for_bytes(vm, places if skipped < 0 else skipped)
        if skipped < 0:
            return UNMATCHED
        start += skipped
        if _same_bytes(vm, subject.text + start, wanted.text, wanted.length):
            search.start = start
            search.at = start + wanted.length
            return MATCHED
        search.start = search.at = _skip_mismatches(vm, subject, wanted, start + 1) if skipped < _CROWDED else start + 1
    return PAUSED
