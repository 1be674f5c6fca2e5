"""Makes a short source runnable in one call of a kernel, since the host's share of two jobs would exceed their own.

Whatever fails here is done again in the general way, which words errors and can pause.
"""

from typing import Final, NamedTuple

from emberc import Program
from emberc.source import as_bytes
from emberjit.abi.chunks import CompiledChunk
from emberjit.fusion.image import Image
from emberjit.runtime.backend import Backend
from emberjit.runtime.loading.code import Code, Prepared, share
from emberjit.runtime.loading.sources import DEFAULT_NAME, find_cached, keep_cached
from emberjit.runtime.memory import Memory
from emberkit.structs import WORD, codec_of
from emberkit.workspace.jobs import borrow_workspace
from emberkit.workspace.layout import HEADER_BYTES

LONGEST_SOURCE: Final = 8 << 10
"""In characters. Few sources of this length need a pause."""

_CHUNK: Final = codec_of(CompiledChunk)


class Unshared(NamedTuple):
    """The code of a short source, which no other VM can find yet."""

    code: Code
    needed: int
    """The bytes that compiling it took."""

    def share(self, backend: Backend) -> Program:
        """Puts it in the process's cache, and returns the program that stands there for its source."""
        program = keep_cached((self.code.program.source, DEFAULT_NAME, True), self.code.program, self.needed)
        share(program, backend, self.code.prepared, self.needed)
        return program


def find_or_compile(text: str, memory: Memory) -> Program | Unshared | None:
    """Returns a short source's program from the cache, or its new code. It gives None if that needs the general way."""
    source = as_bytes(text)
    return find_cached((source, DEFAULT_NAME, True), memory.raw.memory_limit) or _compile(source, memory)


def code_at_once(text: str, memory: Memory) -> Code | None:
    """Returns the code of a short source for a VM that runs plain images, or None if that needs the general way."""
    found = find_or_compile(text, memory) if len(text) <= LONGEST_SOURCE else None
    program = found.share(memory.backend) if isinstance(found, Unshared) else found
    return Code.find(program, memory.backend, memory.raw.memory_limit) if program else None


def _compile(source: bytes, memory: Memory) -> Unshared | None:
    """Compiles and fuses a source. What fits would also fit each stage apart."""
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
    return Unshared(Code.weighed(prepared, Program.from_packed(DEFAULT_NAME, source, packed), False), needed)
