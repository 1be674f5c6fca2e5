"""The `utf8` library. As in Lua, a lax reading takes surrogates, and sequences of up to six bytes."""

from typing import Final, cast

from emberjit.abi.codes import DELEGATE, INTEGER, NIL
from emberjit.abi.layout import State, Value
from emberjit.abi.prices import FAST_SCAN_SHIFT, SCAN_SHIFT, SLOW_SCAN_SHIFT
from emberjit.kernels.builtins.arguments import (
    builtin,
    give_integer,
    give_nil,
    give_object,
    give_values,
    integer_or,
    want_integer,
    want_optional_integer,
    want_slots,
    want_string,
)
from emberjit.kernels.builtins.strings.masks import MASK_BYTES, count_ones, mask_from
from emberjit.kernels.builtins.strings.pieces import EACH_BYTE, is_quick_to_read, read_integer
from emberjit.kernels.calls.stacks import MAX_VALUES
from emberjit.kernels.faults import bad_argument, fault
from emberjit.kernels.heap.strings import add_byte, begin_text, finish_text
from emberjit.kernels.heap.tagged import copy, is_true, pay, set_integer
from emberkit.structs import WORD, Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, leading_zeros, local, shift_right

_INVALID: Final = -1
_CONTINUATION: Final = 0x80
_PAYLOAD_BITS: Final = 6
_PAYLOAD: Final = (1 << _PAYLOAD_BITS) - 1
_BITS_PER_BYTE: Final = _PAYLOAD_BITS - 1
"""A sequence holds this many bits for each of its bytes, and one more: each continuation takes one from the first."""
_LONGEST_SEQUENCE: Final = 6
_LAX_CODES: Final = 1 << 31
_STRICT_CODES: Final = 0x110000
_FIRST_SURROGATE = 0xD800
_SURROGATES = 0x800
_JUDGED_BYTES: Final = MASK_BYTES - 3
"""A mask shows the whole of every strict sequence that starts among this many bytes."""
_JUDGED: Final = (1 << _JUDGED_BYTES) - 1


@inline
def _is_continuation(byte: int) -> bool:
    return byte & ~_PAYLOAD == _CONTINUATION


@inline
def _starts_among(eight_bytes: int) -> int:
    """Counts the bytes that are not continuations. The product sums a bit from each into the top byte."""
    return shift_right(((~eight_bytes >> 7 | eight_bytes >> 6) & EACH_BYTE) * EACH_BYTE, 56)


@inline
def _encoded_length(code: int) -> int:
    return 1 if code < _CONTINUATION else (62 - leading_zeros(code)) // _BITS_PER_BYTE + 1


@inline
def decode_character(text: Bytes, is_lax: bool, target: Value) -> int:
    """Reads the code that starts here, and gives its length or `_INVALID`. The zero after a string ends any code."""
    code = text[0]
    length = 1
    length_bit = _CONTINUATION >> 1
    if code >= _CONTINUATION:
        while text[0] & length_bit != 0:
            if not _is_continuation(text[length]):
                return _INVALID
            code = code << _PAYLOAD_BITS | text[length] & _PAYLOAD
            length += 1
            length_bit >>= 1
        code &= (2 << _BITS_PER_BYTE * length) - 1
        if length == 1 or length > _LONGEST_SEQUENCE or code < max(_CONTINUATION, 2 << _BITS_PER_BYTE * (length - 1)):
            return _INVALID
        if not is_lax and (code >= _STRICT_CODES or below(code - _FIRST_SURROGATE, _SURROGATES)):
            return _INVALID
    set_integer(target, code)
    return length


@inline
def add_character(vm: State, code: int) -> None:
    """Appends the sequence for a code to the text that is being built."""
    following = _encoded_length(code) - 1
    # The first byte of a sequence starts with a one for each of its bytes.
    add_byte(vm, code if following == 0 else ~0x7F >> following | code >> _PAYLOAD_BITS * following)
    for place in range(following - 1, -1, -1):
        add_byte(vm, _CONTINUATION | code >> _PAYLOAD_BITS * place & _PAYLOAD)


@inline
def _position(position: int, length: int) -> int:
    """Converts a position that may count from the end to one that counts from 1."""
    return position if position >= 0 else max(length + position + 1, 0)


@builtin("utf8.char")
def char(vm: State, args: Value, count: int) -> int:
    number = local(Value, 1)
    begin_text(vm)
    for index in range(count):
        pay(vm, 1)
        if not (is_quick_to_read(vm, args, index) and read_integer(vm, args + index, index, number)):
            return vm.failure
        code = number.integer
        if not below(code, _LAX_CODES):
            return bad_argument(vm, index, "value out of range")
        add_character(vm, code)
    return give_object(vm, args, finish_text(vm))


@inline
def _mask_between(text: Bytes, first: int, last: int) -> int:
    return mask_from(text, first) & ~mask_from(text, last + 1)


@inline
def _count_encoded(text: Bytes) -> int:
    """Adds up the lengths of the valid sequences of several bytes that start among `_JUDGED_BYTES`.

    The ranges are those of the Unicode Standard's table of well-formed sequences.
    """
    continuations = _mask_between(text, 0x80, 0xBF)
    followed = continuations >> 1 & _JUDGED
    total = 2 * count_ones(_mask_between(text, 0xC2, 0xDF) & followed)
    followed &= continuations >> 2
    if mask_from(text, 0xE0) & followed != 0:
        is_high = mask_from(text, 0xA0) >> 1
        excluded = _mask_between(text, 0xE0, 0xE0) & ~is_high | _mask_between(text, 0xED, 0xED) & is_high
        total += 3 * count_ones(_mask_between(text, 0xE0, 0xEF) & followed & ~excluded)
        followed &= continuations >> 3
        if mask_from(text, 0xF0) & followed != 0:
            is_high = mask_from(text, 0x90) >> 1
            excluded = _mask_between(text, 0xF0, 0xF0) & ~is_high | _mask_between(text, 0xF4, 0xF4) & is_high
            total += 4 * count_ones(_mask_between(text, 0xF0, 0xF4) & followed & ~excluded)
    return total


@kernel
def count_invalid_bytes(vm: State, text: Bytes, length: int) -> int:
    """Counts the bytes that are not part of valid UTF-8. A zero must follow the text.

    Valid sequences never overlap. So it counts every byte that is not ASCII, and takes their lengths off.
    """
    at = 0
    count = 0
    while at + MASK_BYTES <= length:
        not_ascii = mask_from(text + at, _CONTINUATION)
        if not_ascii == 0:
            at += MASK_BYTES
            continue
        count += count_ones(not_ascii & _JUDGED) - _count_encoded(text + at)
        at += _JUDGED_BYTES
    code = local(Value, 1)
    for index in range(at, length):
        if text[index] >= _CONTINUATION:
            count += 1 - max(decode_character(text + index, False, code), 0)
    return count


@builtin("utf8.len", want_string, want_optional_integer, want_optional_integer)
def length_of(vm: State, args: Value, count: int) -> int:
    string = args.string
    is_lax = is_true(args + 3)
    length = 0
    start = _position(integer_or(args + 1, 1), string.length) - 1
    at = start
    end = _position(integer_or(args + 2, -1), string.length)
    if not below(start, string.length + 1):
        return bad_argument(vm, 1, "initial position out of bounds")
    if end > string.length:
        return bad_argument(vm, 2, "final position out of bounds")
    while at < end:
        width = decode_character(string.text + at, is_lax, local(Value, 1))
        if width == _INVALID:
            break
        at += width
        length += 1
    pay(vm, at - start >> SCAN_SHIFT)
    if at >= end:
        return give_integer(args, length)
    (args - 1).tag = NIL
    set_integer(args, at + 1)
    return 2


@builtin("utf8.codepoint", want_string, want_optional_integer, want_optional_integer)
def codepoint(vm: State, args: Value, count: int) -> int:
    string = args.string
    is_lax = is_true(args + 3)
    results = 0
    first = vm.top
    at = _position(integer_or(args + 1, 1), string.length) - 1
    end = _position(integer_or(args + 2, at + 1), string.length)
    if at < 0:
        return bad_argument(vm, 1, "out of bounds")
    if end > string.length:
        return bad_argument(vm, 2, "out of bounds")
    if end - at > MAX_VALUES:
        return fault(vm, "stack overflow (string slice too long)")
    if not want_slots(vm, max(end - at, 0)):
        return vm.failure
    pay(vm, max(end - at, 0) >> SLOW_SCAN_SHIFT)
    while at < end:
        width = decode_character(string.text + at, is_lax, first + results)
        if width == _INVALID:
            return fault(vm, "invalid UTF-8 code")
        at += width
        results += 1
    return give_values(args, first, results)


@builtin("utf8.offset", want_string, want_integer, want_optional_integer)
def offset(vm: State, args: Value, count: int) -> int:
    text = args.string.text
    length = args.string.length
    steps = (args + 1).integer
    start = at = _position(integer_or(args + 2, 1 if steps >= 0 else length + 1), length) - 1
    if not below(start, length + 1):
        return bad_argument(vm, 2, "position out of bounds")
    if steps != 0 and _is_continuation(text[at]):
        return fault(vm, "initial position is a continuation byte")
    if steps == 0:
        while at > 0 and _is_continuation(text[at]):
            at -= 1
    while steps < 0 and at > 0:
        at -= 1
        steps += at == 0 or not _is_continuation(text[at])
    while steps > WORD + 1 and at + WORD < length:
        steps -= _starts_among(cast(Words, text + at + 1)[0])
        at += WORD
    while steps > 1 and at < length:
        at += 1
        steps -= not _is_continuation(text[at])
    pay(vm, max(at - start, start - at) >> FAST_SCAN_SHIFT)
    return give_integer(args, at + 1) if steps == 0 or steps == 1 else give_nil(args)


@builtin("utf8.codes", want_string)
def codes(vm: State, args: Value, count: int) -> int:
    """Checks the string, and leaves it to its Lua fallback to pick one of the two iterators."""
    return bad_argument(vm, 0, "invalid UTF-8 code") if _is_continuation(args.string.text[0]) else DELEGATE


@inline
def _next_code(vm: State, args: Value, is_lax: bool) -> int:
    """Gives the position and the code after the given position, as the iterator of `utf8.codes`."""
    string = args.string
    start = at = (args + 1).integer if (args + 1).tag == INTEGER else 0
    while below(at, string.length) and _is_continuation(string.text[at]):
        at += 1
    pay(vm, 1 + (at - start >> FAST_SCAN_SHIFT))
    if not below(at, string.length):
        return 0
    code = local(Value, 1)
    width = decode_character(string.text + at, is_lax, code)
    if width == _INVALID or _is_continuation(string.text[at + width]):
        return fault(vm, "invalid UTF-8 code")
    set_integer(args - 1, at + 1)
    copy(args, code)
    return 2


@builtin("_next_strict_code", want_string)
def next_strict_code(vm: State, args: Value, count: int) -> int:
    """Iterates for `utf8.codes`, refusing surrogates and codes beyond Unicode."""
    return _next_code(vm, args, False)


@builtin("_next_lax_code", want_string)
def next_lax_code(vm: State, args: Value, count: int) -> int:
    """Iterates for `utf8.codes` with `lax` set."""
    return _next_code(vm, args, True)
