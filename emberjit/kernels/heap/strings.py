"""Making strings. Short ones are interned, so they compare by address.

A string is built at the free end of the heap: `begin_text`, then the `add_` functions, then `finish_text`, with
no other allocation in between. Text that does not fit is only counted, so one check at the end is enough, and
the collector learns the exact size to make room for.
"""

from typing import Final, cast

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.codes import LONG_STRING, ON_EQ, ON_GC, ON_LEN, ON_NEWINDEX, STRING
from emberjit.abi.layout import State, String
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.kernels.heap.allocation import allocate, has_room, take
from emberjit.kernels.heap.tagged import pay, pay_for_bytes, string_at
from emberkit.structs import WORD, Bytes, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import (
    byte_span,
    compare_bytes,
    fill_bytes,
    high_product,
    likely,
    literal_bytes,
    literal_length,
    move_bytes,
    shift_right,
)

MAX_STRING: Final = (1 << 31) - 1

_HASHED: Final = 1
"""The flag of a long string whose hash has been worked out."""
_ODD_NOISE: Final = 0x2545F4914F6CDD1D
_HASH_MASK: Final = 0xFFFFFFFF
_RESERVED_BITS: Final = 1 << ON_NEWINDEX | 1 << ON_LEN | 1 << ON_EQ | 1 << ON_GC
"""Most metatables lack these, and fast paths ask for them, so no other string shares their bits."""


@inline
def scramble(vm: State, bits: int) -> int:
    """Mixes with the VM's secret key, so that a script cannot choose keys that collide."""
    keyed = bits ^ vm.hash_key
    # Folding the 128-bit product lets every bit of the input reach the low bits.
    return high_product(keyed, _ODD_NOISE) ^ (keyed * _ODD_NOISE)


@inline
def string_size(length: int) -> int:
    """Returns the bytes that a string takes. Its text is padded to whole words with at least one zero."""
    return String.SIZE + (length & -WORD) + WORD


@inline
def _hash_text(vm: State, string: String) -> int:
    words = cast(Words, string.text)
    mixed = string.length
    for index in range((string.length >> 3) + 1):
        mixed = scramble(vm, mixed + words[index]) + mixed
    return mixed & _HASH_MASK


@kernel
def long_string_hash(vm: State, string: String) -> int:
    """Returns a long string's hash, which is computed on first use."""
    if string.flags != _HASHED:
        string.hash = _hash_text(vm, string)
        string.flags = _HASHED
    return string.hash


@inline
def list_string(slots: Words, mask: int, offset: int, hashed: int) -> None:
    """Adds a string to the string table. A slot holds its offset in words above its hash, or zero if free."""
    index = hashed & mask
    while slots[index] != 0:
        index = (index + 1) & mask
    slots[index] = offset >> 3 << 32 | hashed


@kernel
def grow_string_table(vm: State, size: int) -> bool:
    """Moves the interned strings to a table of `size` slots. Returns false if the heap is full."""
    slots = cast(Words, allocate(vm, size * WORD))
    if not slots:
        return False
    fill_bytes(slots, 0, size * WORD)
    for index in range(vm.string_mask + 1):
        listed = vm.strings[index]
        if listed != 0:
            list_string(slots, size - 1, shift_right(listed, 32) << 3, listed & _HASH_MASK)
    vm.strings = slots
    vm.string_mask = size - 1
    return True


@inline
def _same_short_text(left: String, right: String) -> bool:
    if left.length != right.length:
        return False
    for index in range((left.length >> 3) + 1):
        if cast(Words, left.text)[index] != cast(Words, right.text)[index]:
            return False
    return True


@inline
def _next_bit(vm: State) -> int:
    """Picks the bit that stands for a new short string in `Table.names`, a Bloom filter of a table's keys.

    Strings made together take different bits, so the field names of one program seldom share one.
    The VM's own words come first, so the bit of a metamethod's name is its number.
    """
    bit = vm.strings_made & 63
    vm.strings_made += 1
    # After the first 64 strings, a reserved bit gives way to the one in the other half of the word.
    return bit ^ 32 if vm.strings_made > 64 and _RESERVED_BITS >> bit & 1 else bit


@inline
def _find_listed(vm: State, draft: String, hashed: int) -> String:
    """Searches the string table for the draft's bytes. Returns a false pointer if they are new."""
    slots = vm.strings
    mask = vm.string_mask
    index = hashed & mask
    while slots[index] != 0:
        if slots[index] & _HASH_MASK == hashed:
            known = string_at(vm, shift_right(slots[index], 32) << 3)
            if likely(_same_short_text(known, draft)):
                return known
        index = (index + 1) & mask
    return cast(String, vm)


@inline
def find_interned(vm: State, draft: String) -> String:
    """Returns the short string with these bytes, or a false pointer if the VM has none."""
    return _find_listed(vm, draft, _hash_text(vm, draft))


@inline
def _intern(vm: State, draft: String) -> String:
    """Returns the existing string with the draft's bytes, or makes the draft that string. May allocate."""
    hashed = _hash_text(vm, draft)
    mask = vm.string_mask
    known = _find_listed(vm, draft, hashed)
    if known:
        return known
    take(vm, string_size(draft.length))
    if vm.string_count * 2 > mask and not grow_string_table(vm, (mask + 1) * 2):
        return cast(String, vm)
    draft.header = STRING
    draft.bit = _next_bit(vm)
    draft.hash = hashed
    vm.string_count += 1
    list_string(vm.strings, vm.string_mask, byte_span(vm, draft), hashed)
    return draft


@inline
def begin_text(vm: State) -> None:
    """Starts building a string at the free end of the heap."""
    vm.text_length = 0


@inline
def extend_text(vm: State, count: int) -> Bytes:
    """Adds `count` bytes for the caller to write, or gives a false pointer if they do not fit."""
    start = vm.free + String.SIZE + vm.text_length
    vm.text_length += count
    return cast(Bytes, vm) + (start if count <= vm.heap_limit - start else 0)


@inline
def add_bytes(vm: State, source: Bytes, count: int) -> None:
    """Appends bytes to the text that is being built."""
    target = extend_text(vm, count)
    if target:
        move_bytes(target, source, count)


@inline
def add_byte(vm: State, byte: int) -> None:
    """Appends one byte to the text that is being built."""
    target = extend_text(vm, 1)
    if target:
        target[0] = byte


@inline
def add_string(vm: State, string: String) -> None:
    """Appends a Lua string to the text that is being built."""
    add_bytes(vm, string.text, string.length)


@inline
def add_literal(vm: State, text: str) -> None:
    """Appends a constant to the text that is being built."""
    add_bytes(vm, literal_bytes(text), literal_length(text))


@kernel
def finish_text(vm: State) -> String:
    """Turns the built text into a string and pays for it. Returns a false pointer if the heap is full."""
    length = vm.text_length
    if not has_room(vm, string_size(length)):
        return cast(String, vm)
    draft = string_at(vm, vm.free)
    draft.length = length
    last_word = cast(Words, draft.text) + (length >> 3)
    # Zeros after the text let hashing and comparing go a word at a time.
    last_word[0] &= (1 << 8 * (length & 7)) - 1
    pay(vm, OBJECT_FUEL)
    pay_for_bytes(vm, length)
    if length <= MAX_SHORT_STRING:
        return _intern(vm, draft)
    draft.header = LONG_STRING
    take(vm, string_size(length))
    return draft


@inline
def character(vm: State, byte: int) -> String:
    """Returns the string of one byte, from a cache if it can. May allocate."""
    if likely(vm.characters[byte] != 0):
        pay(vm, OBJECT_FUEL)
        return string_at(vm, vm.characters[byte] << 3)
    begin_text(vm)
    add_byte(vm, byte)
    string = finish_text(vm)
    vm.characters[byte] = byte_span(vm, string) >> 3
    return string


@kernel
def new_string(vm: State, source: Bytes, length: int) -> String:
    """Makes a string of these bytes, or returns a false pointer. It discards any text that is being built."""
    if length == 1:
        return character(vm, source[0])
    begin_text(vm)
    add_bytes(vm, source, length)
    return finish_text(vm)


@inline
def new_literal(vm: State, text: str) -> String:
    """Makes a string of a constant, as `new_string` does."""
    return new_string(vm, literal_bytes(text), literal_length(text))


@inline
def compare_strings(vm: State, left: String, right: String) -> int:
    """Orders two strings by their bytes, and pays for it. Returns a negative, zero or positive number."""
    if left.text[0] != right.text[0]:
        return left.text[0] - right.text[0]
    shared = min(left.length, right.length)
    pay_for_bytes(vm, shared)
    order = compare_bytes(left.text, right.text, shared)
    return order if order != 0 else left.length - right.length
