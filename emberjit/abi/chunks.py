"""What `load` makes of a source, and how that lies in a *slab*: a block of the host's memory that many chunks share."""

from typing import Final

from emberkit.structs import Struct

MOST_SLAB_SOURCE: Final = 2 << 10
"""Only a source of at most this many bytes goes into a slab."""
WORKSPACE_SHARE_SHIFT: Final = 3
"""Garbage never leaves a compile less than the memory limit shifted right by this, so it forces few collections."""

HOST_BYTES_PER_PROGRAM: Final = 1536
"""What Python's own objects take for one program."""
LEAST_MAPPED_CODE: Final = 8 << 10
"""Code of this size gets a mapping of its own, in which the planes cost nothing until they are written."""

LONGEST_NAME: Final = 59
"""The most bytes that a message takes to name a chunk."""
LONGEST_QUOTE: Final = LONGEST_NAME - len('[string "..."]')


class CompiledChunk(Struct):
    """The output of `chunk_job`. A field that ends in `_at` says how many bytes into the workspace a part lies."""

    OUTSIDE = True

    program_at: int
    program_size: int
    image_at: int
    image_size: int
    code_size: int
    last_work: int
    """The units of work since the job last paused, or all of them if it never did."""


class SlabHeader(Struct):
    """The start of a slab. It lies outside the heap, so that no script can tell whether it has been lent one."""

    OUTSIDE = True

    handle: int
    free: int
    end: int
    workspace: int
    job: int
    """The addresses of the slab's unused part, of the workspace to compile in, and of `chunk_job`."""


class SlabChunk(Struct):
    """The start of a chunk in a slab. Then come its packed program, its image, the image's planes and its source."""

    OUTSIDE = True

    program_size: int
    image_size: int
    source_size: int
