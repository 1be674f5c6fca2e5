"""From source to runnable code in one job."""

from typing import cast

from emberc.codegen.kernels.program import compile_source
from emberc.codegen.state import CodeGenerator
from emberjit.abi.chunks import CompiledChunk
from emberjit.fusion.kernels.fusing import fuse_program
from emberjit.fusion.kernels.state import Fuser
from emberkit.fibers import DONE
from emberkit.structs import Bytes
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.intrinsics import byte_span, literal_bytes
from emberkit.workspace.kernels.containers import take
from emberkit.workspace.kernels.running import start_job
from emberkit.workspace.layout import SLICE_WORK, Workspace


@kernel
def chunk_job(space: Fuser) -> None:
    """Compiles, verifies and fuses its input, and outputs a `CompiledChunk`. Its option says whether that is a file."""
    program = compile_source(cast(CodeGenerator, space), space.option != 0)
    image = fuse_program(space, program, 0)
    chunk = cast(CompiledChunk, take(space, CompiledChunk.SIZE))
    chunk.program_at, chunk.program_size = byte_span(space, program), program.size
    chunk.image_at, chunk.image_size = byte_span(space, image), space.fused.count
    chunk.code_size = image.code_size
    chunk.last_work = SLICE_WORK - space.work_left
    space.output, space.output_size = cast(Bytes, chunk), CompiledChunk.SIZE


@kernel
def compile_without_pause(space: Workspace, job: int, source: Bytes, size: int, limit: int) -> int:
    """Runs `chunk_job`, whose address is `job`. Returns where its output lies, or zero if it has failed or paused."""
    if start_job(space, job, source, size, literal_bytes(""), 0, 0, limit) != DONE:
        return 0
    return byte_span(space, space.output)
