"""Slabs: blocks of memory into which `load` compiles small chunks without coming back to Python.

One handle keeps a slab alive for all of its chunks. Each chunk counts against `memory` as it would outside a slab, and
the slab itself does not, so a script cannot tell which way its chunks went. Only the run that a slab was lent to
appends to it, so forks can share what is there. A chunk gets a `Code` only when something asks for one.
"""

from typing import Final

import numpy as np

from emberc import Program
from emberc.source import as_text
from emberjit.abi.chunks import MOST_SLAB_SOURCE, SlabChunk, SlabHeader
from emberjit.abi.feedback import PLANE_COUNT
from emberjit.abi.layout import Block
from emberjit.fusion.image import Image
from emberjit.runtime.loading.code import Code, Prepared
from emberjit.runtime.memory import Memory
from emberkit.structs import WORD
from emberkit.workspace.jobs import HostWorkspace, borrow_workspace

_LARGEST_SLAB: Final = 256 << 10
_LEAST_CHUNKS: Final = 4
"""A slab has room for this many chunks like the one that it is lent after."""
_MEMORY_SHARE: Final = 4
"""One live chunk keeps a whole slab, so all of a VM's slabs are held to one part in this many of its memory limit."""


class Slab:
    """The memory of some chunks, and the `Code` of those that have one."""

    def __init__(self, size: int) -> None:
        data = np.empty(size, np.uint8)
        self._view = data.data
        self.address: int = data.ctypes.data
        self.header = SlabHeader(self._view, 0)
        self.header.free = self.address + SlabHeader.SIZE
        self.header.end = self.address + size
        self.codes: dict[int, Code] = {}
        """By the address of the packed program."""

    def code_of(self, memory: Memory, block: Block) -> Code:
        """Returns the code of a block whose program is in this slab."""
        return self.codes.get(block.program) or self.codes.setdefault(block.program, self._new_code(memory, block))

    def _new_code(self, memory: Memory, block: Block) -> Code:
        view = self._view
        program_at = block.program - self.address
        chunk = SlabChunk(view, program_at - SlabChunk.SIZE)
        image_at = program_at + chunk.program_size
        packed = view[program_at:image_at].tobytes()
        image = Image(view[image_at : image_at + chunk.image_size], packed)
        source_at = image_at + chunk.image_size + (PLANE_COUNT - 1) * image.header.code_size
        source = view[source_at : source_at + chunk.source_size].tobytes()
        program = Program.from_packed(as_text(memory.bytes_of(block.name)), source, packed)
        code = Code.weighed(Prepared(image, memory.backend.translate, view[image_at:source_at]), program, False)
        code.origin = as_text(memory.bytes_of(block.chunk_name))
        return code


def code_behind(memory: Memory, block: Block) -> Code:
    """Returns the program that a block was made for."""
    held: Code | Slab = memory.handles.objects[block.owner.handle]
    return held.code_of(memory, block) if isinstance(held, Slab) else held


def known_codes(memory: Memory) -> list[Code]:
    """Returns the programs that a VM holds, apart from chunks in slabs that nothing has asked about."""
    codes = []
    for held in memory.handles.objects:
        if type(held) is Code:
            codes.append(held)
        elif type(held) is Slab:
            codes += held.codes.copy().values()
    return codes


class SlabLender:
    """Lends slabs and a workspace to a run that keeps loading small chunks, until it ends or pauses."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._workspace: HostWorkspace | None = None
        self._slab: SlabHeader | None = None
        self._last_size = 0

    def offer(self, code: Code) -> None:
        """Lends a new slab, if the present one has no room for a chunk like this."""
        memory = self._memory
        slab = self._slab
        needed = SlabChunk.SIZE + len(code.program.packed) + code.prepared.whole_size + len(code.program.source) + WORD
        if len(code.program.source) > MOST_SLAB_SOURCE or (slab and slab.end - slab.free >= needed):
            return
        size = max(_LEAST_CHUNKS * needed, min(2 * self._last_size, _LARGEST_SLAB)) & -WORD
        if size > _LARGEST_SLAB or (memory.handles.slab_bytes + size) * _MEMORY_SHARE > memory.raw.memory_limit:
            return
        self._workspace = self._workspace or borrow_workspace()
        self._last_size = size
        new = Slab(size)
        new.header.workspace = self._workspace.address
        new.header.job = memory.kernels.chunk_job
        new.header.handle = memory.add_handle(new, size)
        self._slab = new.header
        memory.raw.slab = new.address

    def withdraw(self) -> None:
        """Takes back the workspace. The slab lasts as long as its chunks."""
        self._memory.raw.slab = 0
        workspace, self._workspace = self._workspace, None
        if workspace:
            workspace.release()
