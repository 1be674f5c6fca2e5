"""A program in the form that the kernel runs. It lies outside every VM, and any number of them share it."""

import bisect
import ctypes
import functools
import mmap
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from emberc import Program
from emberc.bytecode.opcodes import CLOSE, CONCAT, RETURN, RETURN_OPEN
from emberc.bytecode.parts import Prototype
from emberc.bytecode.verifier import stack_effect
from emberc.watching import checkpoint
from emberjit.abi import layout
from emberjit.abi.chunks import HOST_BYTES_PER_PROGRAM, LEAST_MAPPED_CODE
from emberjit.abi.feedback import FEEDBACK_PLANE, PLANE_COUNT
from emberjit.fusion.forms import SITE_BYTES
from emberjit.fusion.image import Image, fuse, fuse_steps
from emberjit.fusion.packed import UNFUSED
from emberjit.fusion.positions import Notes, Places
from emberkit.fibers import reserve
from emberkit.properties import cached_property
from emberkit.structs import WORD
from emberkit.workspace.jobs import ANY_SIZE
from emberkit.workspace.steps import Steps, finish, write_steps

if TYPE_CHECKING:
    from emberjit.runtime.backend import Backend

_Room = mmap.mmap | bytearray | memoryview


def _room_for(image_size: int, code_size: int) -> _Room:
    """Returns zeros enough for an image and its planes."""
    whole_size = image_size + (PLANE_COUNT - 1) * code_size
    return reserve(whole_size) if code_size >= LEAST_MAPPED_CODE else bytearray(whole_size)


def _placing_steps(image: Image) -> Steps[_Room]:
    """Copies an image of any size to memory that has room for its planes."""
    memory = _room_for(len(image.packed), image.header.code_size)
    yield from write_steps(memory, image.packed)
    return memory


class Prepared:
    """A program's fused image at a fixed address, with its planes after it.

    The native tier writes to it, so each back end has its own.
    """

    # Worked out when a snapshot first needs them.
    stored: bytes | None = None
    notes: Notes | None = None
    tier: Any = None
    """Where the native tier keeps what it knows about this code."""
    fits_in = ANY_SIZE
    """The least room in which it has been translated. With less it is translated again, to see whether it fits."""

    def __init__(self, image: Image, translate: Callable[..., Image] = fuse, memory: _Room | None = None) -> None:
        """Places an image at a fixed address: in `memory`, if that holds a copy with room for the planes already."""
        self.size = image.header.code_size
        image_size = len(image.packed)
        if memory is None:
            memory = _room_for(image_size, self.size)
            memory[:image_size] = image.packed
        self._memory = memory
        self.whole_size = len(self._memory)
        self._packed_program = image.packed_program
        self.held_bytes = image_size if self.size >= LEAST_MAPPED_CODE else self.whole_size
        self.image_address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.address = self.image_address + image_size - self.size
        """Where the code starts."""
        self.translate = translate
        """What made the image."""
        self.places: dict[int, Places] = {}

    @cached_property
    def _image(self) -> Image:
        return Image(memoryview(self._memory), self._packed_program)

    @cached_property
    def data(self) -> np.ndarray:
        """The code and its planes."""
        return np.frombuffer(self._memory, np.uint8, offset=self.address - self.image_address)

    @cached_property
    def entries(self) -> list[int]:
        """Where in the code each function's header is."""
        return self._image.entries

    def plane(self, number: int) -> np.ndarray:
        """Returns one of the arrays that lie parallel to the image, such as the feedback of each instruction."""
        return self.data[number * self.size : (number + 1) * self.size]

    @cached_property
    def string_sites(self) -> dict[bytes, int]:
        """For each string, where in the block one of its sites is."""
        return {self._image.strings[string]: index * SITE_BYTES for index, string in enumerate(self._image.sites)}


def share(program: Program, backend: "Backend", prepared: Prepared, fits_in: int) -> Prepared:
    """Makes this the program's code for all VMs of a back end, unless it has some. Returns the one that stands."""
    shared: Prepared = program.derived.setdefault(backend, prepared)
    shared.fits_in = min(shared.fits_in, fits_in)
    return shared


def sharing_steps(program: Program, backend: "Backend", image: Image, fits_in: int) -> Steps[Prepared]:
    """Prepares an image of any size, and does what `share` does."""
    prepared = program.derived.get(backend)
    if prepared is None:
        prepared = Prepared(image, backend.translate, (yield from _placing_steps(image)))
        backend.adopt(prepared)
    return share(program, backend, prepared, fits_in)


class Code:
    """A program as one VM holds it, for as long as any of its functions is alive there."""

    path: str | None = None
    """The file that a script loaded it from, whose name may be cut short or start from another folder."""

    def __init__(self, prepared: Prepared, name: str, program: Program, weight: int, is_library: bool) -> None:
        self.prepared = prepared
        self.name = name
        self.program = program
        self.weight = weight
        self.is_library = is_library
        self.origin = f"@{name}"
        """The chunk name, as `debug.getinfo` reports it."""

    @classmethod
    def of(cls, program: Program, backend: "Backend") -> "Code":
        """Returns a script's code. What the back end prepared for it is shared, and lasts as long as the program."""
        return finish(cls.steps(program, backend), checkpoint)

    @classmethod
    def steps(cls, program: Program, backend: "Backend", most_bytes: int = ANY_SIZE) -> Steps["Code"]:
        """Does what `of` does, a few milliseconds at a time. It raises `OutOfRoom` if it needs over `most_bytes`."""
        if code := cls.find(program, backend, most_bytes):
            return code
        image = yield from backend.translate_steps(program, most_bytes)
        return cls.weighed((yield from sharing_steps(program, backend, image, most_bytes)), program, is_library=False)

    @classmethod
    def find(cls, program: Program, backend: "Backend", most_bytes: int) -> "Code | None":
        """Returns a script's code, if it has been prepared and is known to need no more than `most_bytes`."""
        prepared = program.derived.get(backend)
        return cls.weighed(prepared, program, False) if prepared and prepared.fits_in <= most_bytes else None

    @classmethod
    def unfused_steps(cls, program: Program, most_bytes: int) -> Steps["Code"]:
        """Returns unfused code that no other VM has, to keep counts in. It may raise `OutOfRoom`."""
        image = yield from fuse_steps(program, UNFUSED, most_bytes=most_bytes)
        prepared = Prepared(image, functools.partial(fuse, fusing=False), (yield from _placing_steps(image)))
        return cls.weighed(prepared, program, is_library=False)

    @classmethod
    def unshared(cls, program: Program, translate: Callable[..., Image], is_library: bool = False) -> "Code":
        """Returns code that no other VM has, for the library's sake."""
        return cls.weighed(Prepared(translate(program, is_library=is_library), translate), program, is_library)

    @classmethod
    def weighed(cls, prepared: Prepared, program: Program, is_library: bool) -> "Code":
        """Wraps prepared code, with the host memory that it holds, which counts against the VM's limit.

        The kernel weighs a chunk that it puts in a slab in the same way.
        """
        weight = HOST_BYTES_PER_PROGRAM + len(program.source) + len(program.packed) + prepared.held_bytes
        return cls(prepared, program.name, program, weight, is_library)

    @property
    def packed_address(self) -> int:
        """Where the packed program lies, for as long as this code is held."""
        return ctypes.c_size_t.from_buffer(ctypes.c_char_p(self.program.packed)).value

    @property
    def stored(self) -> bytes:
        """The program as the bytes of an `.emberc` file."""
        self.prepared.stored = self.prepared.stored or self.program.to_bytes()
        return self.prepared.stored

    @property
    def notes(self) -> Notes:
        """The slots that the fused code leaves unwritten at each base instruction."""
        self.prepared.notes = self.prepared.notes or Notes(self.program, self.prepared.translate)
        return self.prepared.notes

    def places(self, function: int) -> Places:
        """Returns the map from a function's base instructions to its fused ones."""
        prepared = self.prepared
        if function not in prepared.places:
            prepared.places[function] = Places(prepared.data.data, prepared.entries[function])
        return prepared.places[function]

    def operands_start(self, offset: int) -> int:
        """Returns the first slot that the base instruction at an offset pops."""
        return self.program.depths[offset] - stack_effect(*self.program.instruction(offset))[0]

    def comes_back(self, offset: int) -> bool:
        """Tells whether a base instruction has more to do after a call, and so keeps the top in its frame."""
        return self.program.instruction(offset)[0] in (CONCAT, CLOSE, RETURN, RETURN_OPEN)

    def index_at(self, address: int) -> int:
        """Returns the number of the function whose header or instruction is at this address."""
        return bisect.bisect_left(self.prepared.entries, self.prepared.address - address, key=operator.neg)

    def function_at(self, address: int) -> Prototype:
        """Returns the function whose header or instruction is at this address."""
        return self.program.function(self.index_at(address))

    def title(self, index: int) -> str:
        """Returns what reports call a function: its name, or else where it is defined."""
        function = self.program.function(index)
        return function.name or (f"<{self.name}:{function.line}>" if index else "main chunk")

    def instruction_at(self, address: int) -> layout.Instruction:
        """Returns a view of the fused instruction at this address."""
        return layout.Instruction(self.prepared.data.data, address - self.prepared.address)

    def offset_at(self, address: int) -> int:
        """Returns the offset in base code of the fused instruction at this address."""
        return self.function_at(address).start + self.instruction_at(address).progress - 1

    def first_places(self) -> list[int]:
        """Returns where in unfused code each base instruction starts. Some become several fused ones."""
        return [
            self.places(index).going_on_from(position)
            for index, function in enumerate(self.program.functions)
            for position in range(function.end - function.start)
        ]

    def counts(self) -> np.ndarray:
        """Returns how often each base instruction ran. The code must have been made for counting."""
        counts: np.ndarray = self.prepared.plane(FEEDBACK_PLANE).view(np.int64)[np.array(self.first_places()) // WORD]
        return counts
