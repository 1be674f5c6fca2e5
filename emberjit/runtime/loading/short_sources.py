"""Makes a short source runnable in one call of a kernel, since the host's share of two jobs would exceed their own.

Whatever fails here is done again in the general way, which words errors and can pause.
"""

from typing import Final

from emberc import Program
from emberc.source import as_bytes
from emberjit.abi.chunks import CompiledChunk
from emberjit.fusion.image import Image
from emberjit.runtime.loading.code import Code, Prepared, share
from emberjit.runtime.loading.sources import DEFAULT_NAME, find_cached, keep_cached
from emberjit.runtime.memory import Memory
from emberkit.structs import WORD, codec_of
from emberkit.workspace.jobs import borrow_workspace
from emberkit.workspace.layout import HEADER_BYTES

LONGEST_SOURCE: Final = 8 << 10
"""In characters. Few sources of this length need a pause."""

_CHUNK: Final = codec_of(CompiledChunk)


def code_at_once(text: str, memory: Memory) -> Code | None:
    """Returns the code of a short source for a VM that runs plain images, or None if that needs the general way."""
    if len(text) > LONGEST_SOURCE:
        return None
    source = as_bytes(text)
    key = source, DEFAULT_NAME, True
    most_bytes = memory.raw.memory_limit
    program = find_cached(key, most_bytes)
    if program is None and (compiled := _compile(source, memory)):
        program, prepared, needed = compiled
        program = keep_cached(key, program, needed)
        share(program, memory.backend, prepared, needed)
    return Code.find(program, memory.backend, most_bytes) if program else None


def _compile(source: bytes, memory: Memory) -> tuple[Program, Prepared, int] | None:
    """Compiles and fuses a source, and tells how many bytes that took. What fits would also fit each stage apart."""
    kernels = memory.kernels
    space = borrow_workspace()
    try:
        limit = min(HEADER_BYTES + memory.raw.memory_limit, space.size) & -WORD
        # A byte-order mark or a `#` line fails this, as it does `load`.
        output = kernels.compile_without_pause(space.address, kernels.chunk_job, source, len(source), limit)
        if not output:
            return None
        program_at, program_size, image_at, image_size, _, _ = _CHUNK.unpack(space.view(output, _CHUNK.size))
        packed = space.view(program_at, program_size).tobytes()
        prepared = Prepared(Image(space.view(image_at, image_size), packed), memory.backend.translate)
        needed = space.header.free - HEADER_BYTES
    finally:
        space.release()
    return Program.from_packed(DEFAULT_NAME, source, packed), prepared, needed
