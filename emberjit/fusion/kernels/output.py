"""Adds instructions, sites and strings to the image."""

from typing import cast

from emberc.bytecode.kernels.reading import constants_of, text_of
from emberjit.fusion.forms import SITE_BYTES
from emberjit.fusion.kernels.state import Fuser, NewInstruction, NewString
from emberkit.structs import Bytes, HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, fill_bytes
from emberkit.workspace.kernels.containers import extend, intern_text, item_at


@kernel
def emit_fused(space: Fuser, form: int, a: int, b: int, c: int) -> NewInstruction:
    """Adds an instruction that keeps one result. Its other fields can be set until the next is added."""
    instruction = cast(NewInstruction, extend(space, space.fused, 1, NewInstruction.SIZE))
    instruction.opcode = instruction.plain_opcode = form
    instruction.a, instruction.b, instruction.c = a, b, c
    instruction.progress = space.progress
    instruction.results = 1
    instruction.live = space.live
    instruction.integer = instruction.site = instruction.count = 0
    return instruction


@inline
def instruction_at(space: Fuser, place: int) -> NewInstruction:
    """Returns the instruction that has been written `place` bytes into the image."""
    return cast(NewInstruction, item_at(space, space.fused, 1, place))


@inline
def size_of_string(space: Fuser, constant: int) -> int:
    """Returns the length of a string in the constant pool."""
    return (constants_of(space.program) + constant).size


@inline
def bytes_of_constant(space: Fuser, constant: int) -> Bytes:
    """Returns the text of a string or a list of keys in the pool."""
    return text_of(space.program) + (constants_of(space.program) + constant).payload


@kernel
def number_image_string(space: Fuser, text: Bytes, size: int) -> int:
    """Returns the number of a string that is about to be given a site."""
    number = intern_text(space, space.texts, text, size)
    if number == space.strings.count:
        string = cast(NewString, extend(space, space.strings, NewString.SIZE, 1))
        fill_bytes(string, 0, NewString.SIZE)
        string.start, string.size = byte_span(space.program, text), size
        string.first_site = space.sites.count
    return number


@inline
def site_for_string(space: Fuser, string: int) -> int:
    """Adds a site, and returns where in the block it is."""
    cast(HalfWords, extend(space, space.sites, HalfWords.SIZE, 1))[0] = string
    return (space.sites.count - 1) * SITE_BYTES


@kernel
def new_site(space: Fuser, constant: int) -> int:
    """Adds a site for a string of the pool."""
    use = space.uses + constant
    if use.string == 0:
        use.string = 1 + number_image_string(space, bytes_of_constant(space, constant), size_of_string(space, constant))
    return site_for_string(space, use.string - 1)


@inline
def shared_site(space: Fuser, constant: int) -> int:
    """Returns the one site of a string that is only a value, and so caches nothing."""
    use = space.uses + constant
    if use.shared_site == 0:
        use.shared_site = 1 + new_site(space, constant)
    return use.shared_site - 1
