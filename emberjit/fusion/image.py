"""The host's side of the fuser: running it, and reading the image that it makes."""

from typing import Final

from emberc.bytecode.program import Program
from emberc.errors import VerifyError
from emberc.watching import checkpoint
from emberjit.abi.recipes import CORE
from emberjit.fusion.packed import LIBRARY, TRACED, UNFUSED, ImageString, PackedImage
from emberjit.fusion.trace import Trace
from emberkit.properties import cached_property
from emberkit.structs import HalfWords, codec_of
from emberkit.workspace.jobs import ANY_SIZE, Job, JobFailed, Steps, finish

_FUSE: Final = Job(CORE, "fuse_job", expansion=16)
_STRING: Final = codec_of(ImageString)


class Image:
    """A packed image, which can be copied anywhere and shared by any number of VMs. Only tools need it unpacked."""

    def __init__(self, packed: bytes | memoryview, packed_program: bytes) -> None:
        self.packed = packed
        self.packed_program = packed_program
        """It has the bytes of the strings."""
        self.header = PackedImage(memoryview(packed), 0)

    @property
    def data(self) -> memoryview:
        """The code."""
        return self._array(self.header.code_at, self.header.code_size)

    @cached_property
    def entries(self) -> list[int]:
        """Where in the code each function's header is."""
        return self._half_words(self.header.entries_at, self.header.function_count)

    @cached_property
    def strings(self) -> list[bytes]:
        records = self._array(self.header.strings_at, self.header.string_count * ImageString.SIZE)
        return [self.packed_program[start : start + size] for start, size, _ in _STRING.iter_unpack(records)]

    @cached_property
    def sites(self) -> list[int]:
        """The string of each site."""
        return self._half_words(self.header.sites_at, self.header.site_count)

    def with_code(self, data: bytes, entries: list[int]) -> "Image":
        """Returns an image that has these strings and sites, but other code."""
        packed = memoryview(bytearray(self._array(0, self.header.code_at)) + data)
        image = Image(packed, self.packed_program)
        image.header.code_size = len(data)
        for index, entry in enumerate(entries):
            HalfWords(packed, self.header.entries_at)[index] = entry
        return image

    def _array(self, start: int, size: int) -> memoryview:
        return self.header.memory[start : start + size]

    def _half_words(self, start: int, count: int) -> list[int]:
        return self._array(start, count * HalfWords.SIZE).cast("I").tolist()


def fuse_steps(
    program: Program, options: int = 0, trace: Trace | None = None, most_bytes: int = ANY_SIZE
) -> Steps[Image]:
    """Fuses a program with some of the options in `packed`, and fills in any `trace`. It may raise `OutOfRoom`."""
    try:
        output = yield from _FUSE.steps(program.packed, b"", options | TRACED if trace else options, most_bytes)
    except JobFailed as failure:
        raise VerifyError(failure.message) from None
    if trace:
        header = PackedImage(memoryview(output), 0)
        size = header.code_at + header.code_size
        trace.read(program, output[size:])
        output = output[:size]
    return Image(output, program.packed)


def fuse(
    program: Program, *, fusing: bool = True, is_library: bool = False, trace: Trace | None = None, options: int = 0
) -> Image:
    """Returns a program's image. Without `fusing`, each base instruction gets a fused one of its own."""
    options |= (0 if fusing else UNFUSED) | (LIBRARY if is_library else 0)
    return finish(fuse_steps(program, options, trace), checkpoint)
