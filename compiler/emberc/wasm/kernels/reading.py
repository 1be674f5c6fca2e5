"""Reads the numbers, names and types of the binary format. Each reader refuses the module if it finds none."""

from typing import Final, cast

from emberc.wasm.layout import ModuleWorkspace, Span
from emberc.wasm.proposals import BY_TYPE_CODE, NO_PROPOSAL, TYPED_REFERENCES
from emberc.wasm.types import EXNREF_CODE, EXTERNREF_CODE, F32_CODE, F64_CODE, FUNCREF_CODE, I32_CODE, I64_CODE
from emberkit.structs import Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import likely, literal_bytes, literal_length, unlikely
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.running import fail, spend

_MORE: Final = 0x80
_SIGN: Final = 0x40
_GROUP: Final = 0x7F
_GROUP_BITS: Final = 7
_LOW_HALF: Final = 0xFFFF_FFFF

_CONTINUATION: Final = 0b10
_CONTINUATION_BITS: Final = 6
_FIRST_SURROGATE: Final = 0xD800
_LAST_SURROGATE: Final = 0xDFFF
_LAST_CODE_POINT: Final = 0x10FFFF
_MOST_CONTINUATIONS: Final = 3

proposal_of_type: Final = lookup_table(BY_TYPE_CODE.get(code, NO_PROPOSAL) for code in range(256))


@inline
def refuse(space: ModuleWorkspace, message: str, first: int, second: int) -> None:
    """Ends the job. The host formats the message with the two numbers, and with any quoted `text`."""
    fail(space, message, first, second, space.blamed)


@inline
def refuse_about(space: ModuleWorkspace, text: str, message: str, first: int, second: int) -> None:
    """Refuses the module with a message that has a word in it."""
    space.output = literal_bytes(text)
    space.output_size = literal_length(text)
    refuse(space, message, first, second)


@inline
def refuse_proposal(space: ModuleWorkspace, proposal: int) -> None:
    """Refuses the module by the name of a proposal that it uses, unless that is `NO_PROPOSAL`."""
    if proposal != NO_PROPOSAL:
        refuse(space, "{0:proposal} is not supported", proposal, 0)


@inline
def read_byte(space: ModuleWorkspace) -> int:
    """Reads one byte, or refuses the module if there is none."""
    at = space.at
    if unlikely(at >= space.end):
        refuse(space, "unexpected end", 0, 0)
    space.at = at + 1
    return space.input[at]


@kernel
def skip_wasm_bytes(space: ModuleWorkspace, size: int) -> Bytes:
    """Moves past some bytes, and returns the first."""
    left = space.end - space.at
    if size > left:
        refuse(space, "unexpected end: {0:,} bytes are announced, and {1:,} are left", size, left)
    space.at += size
    return space.input + (space.at - size)


@inline
def enter_part(space: ModuleWorkspace, size: int) -> None:
    """Confines the reader to the next `size` bytes. The caller keeps the old `end`, and puts it back."""
    skip_wasm_bytes(space, size)
    space.end = space.at
    space.at -= size
    space.blamed = space.at


@kernel
def read_leb128(space: ModuleWorkspace, byte: int, bits: int, is_signed: bool) -> int:
    """Reads the rest of a number that starts with `byte`. It has seven bits to a byte, lowest first."""
    number = byte & _GROUP
    shift = _GROUP_BITS
    while byte & _MORE:
        if shift >= bits:
            refuse(space, "integer representation too long", 0, 0)
        byte = read_byte(space)
        number |= (byte & _GROUP) << shift
        shift += _GROUP_BITS
    if shift > bits:
        # The bits of the last byte that do not fit must be zeros, or copies of the sign.
        used = bits - (shift - _GROUP_BITS) - (1 if is_signed else 0)
        if byte >> used != 0 and not (is_signed and byte >> used == _GROUP >> used):
            refuse(space, "integer too large", 0, 0)
    if is_signed and byte & _SIGN != 0 and shift < 8 * Words.SIZE:
        number -= 1 << shift
    return number


@inline
def read_unsigned(space: ModuleWorkspace) -> int:
    """Reads an unsigned 32-bit number in LEB128."""
    byte = read_byte(space)
    return byte if likely(byte < _MORE) else read_leb128(space, byte, 32, False)


@inline
def read_signed(space: ModuleWorkspace, bits: int) -> int:
    """Reads a signed number of `bits` bits in LEB128."""
    byte = read_byte(space)
    return byte if byte < _SIGN else read_leb128(space, byte, bits, True)


@inline
def read_number(space: ModuleWorkspace, kind: int) -> int:
    """Reads a constant of a numeric type, and returns its bits without a sign."""
    if kind == I32_CODE:
        return read_signed(space, 32) & _LOW_HALF
    if kind == I64_CODE:
        return read_signed(space, 64)
    if kind == F32_CODE:
        return cast(HalfWords, skip_wasm_bytes(space, HalfWords.SIZE))[0]
    return cast(Words, skip_wasm_bytes(space, Words.SIZE))[0]


@kernel
def read_wasm_index(space: ModuleWorkspace, count: int, what: str) -> int:
    """Reads the index of one of `count` things."""
    index = read_unsigned(space)
    if unlikely(index >= count):
        refuse_about(space, what, "unknown {text} {0}", index, 0)
    return index


@kernel
def read_wasm_count(space: ModuleWorkspace, most: int, what: str) -> int:
    """Reads how many things follow, and holds that to a limit."""
    count = read_unsigned(space)
    if count > most:
        refuse_about(space, what, "too many {text}: {0:,}, where the limit is {1:,}", count, most)
    return count


@inline
def read_span(space: ModuleWorkspace, span: Span) -> Bytes:
    """Reads a size, notes where that many bytes lie, and returns the first."""
    size = read_unsigned(space)
    span.start = space.at
    span.size = size
    return skip_wasm_bytes(space, size)


@inline
def _character_size(text: Bytes, left: int) -> int:
    """Counts the bytes of the UTF-8 character at `text`, which is not ASCII. Returns zero if it is malformed."""
    continuations = 0
    while text[0] & _SIGN >> continuations:
        continuations += 1
    if continuations == 0 or continuations > min(_MOST_CONTINUATIONS, left - 1):
        return 0
    point = text[0] & (_SIGN >> continuations) - 1
    for at in range(1, continuations + 1):
        if text[at] >> _CONTINUATION_BITS != _CONTINUATION:
            return 0
        point = point << _CONTINUATION_BITS | text[at] & _SIGN - 1
    # One byte holds 7 bits, two hold 11 and three hold 16. A character must take no more than it needs.
    least = _MORE if continuations == 1 else 1 << 5 * continuations + 1
    is_surrogate = _FIRST_SURROGATE <= point and point <= _LAST_SURROGATE
    return 0 if point < least or point > _LAST_CODE_POINT or is_surrogate else continuations + 1


@kernel
def read_wasm_name(space: ModuleWorkspace, name: Span) -> Bytes:
    """Reads a name, notes where it lies, and returns its first byte."""
    text = read_span(space, name)
    at = 0
    while at < name.size:
        spend(space, 1)
        size = 1 if text[at] < _MORE else _character_size(text + at, name.size - at)
        if size == 0:
            refuse(space, "malformed UTF-8 encoding in a name", 0, 0)
        at += size
    return text


@inline
def is_reference(kind: int) -> bool:
    """Tests whether a type is `funcref`, `externref` or `exnref`."""
    return kind == FUNCREF_CODE or kind == EXTERNREF_CODE or kind == EXNREF_CODE


@kernel
def read_value_type(space: ModuleWorkspace) -> int:
    """Reads the code of a number's or a reference's type, and refuses any other."""
    kind = read_byte(space)
    if not (is_reference(kind) or (F64_CODE <= kind and kind <= I32_CODE)):
        refuse_proposal(space, proposal_of_type(kind))
        refuse(space, "malformed value type {0:#x}", kind, 0)
    return kind


@kernel
def read_reference_type(space: ModuleWorkspace) -> int:
    """Reads the code of a reference's type, and refuses any other."""
    kind = read_value_type(space)
    if not is_reference(kind):
        refuse(space, "malformed reference type {0:type}", kind, 0)
    return kind


@inline
def read_heap_type(space: ModuleWorkspace) -> int:
    """Reads the type of a `ref.null`, and refuses one that is the index of a type."""
    code = read_byte(space)
    if code < _SIGN or code >= _MORE:
        refuse_proposal(space, TYPED_REFERENCES)
    space.at -= 1
    return read_reference_type(space)
