"""A program in the form that the kernel runs. It lies outside every VM, and any number of them share it."""

import bisect
import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from emberc import Program
from emberc.bytecode.opcodes import CLOSE, CONCAT, RETURN, RETURN_OPEN, decode
from emberc.bytecode.program import Prototype
from emberc.bytecode.verifier import stack_effect
from emberjit.abi import layout
from emberjit.abi.codes import STRING
from emberjit.abi.feedback import FEEDBACK_PLANE, PLANE_COUNT
from emberjit.fusion.forms import INSTRUCTION, SITE_BYTES
from emberjit.fusion.image import Image, fuse
from emberjit.fusion.positions import Notes, Places
from emberkit.properties import cached_property
from emberkit.structs import WORD

if TYPE_CHECKING:
    from emberjit.runtime.backend import Backend

_HOST_BYTES_PER_INSTRUCTION: Final = 24
_HOST_BYTES_PER_PROGRAM: Final = 4096


class Prepared:
    """The fused image at a fixed address, and the part of a tape that loads its strings.

    The native tier writes to it, so each back end has its own.
    """

    def __init__(self, image: Image, translate: Callable[..., Image] = fuse) -> None:
        self.size = len(image.data)
        self.data = np.zeros(PLANE_COUNT * self.size, np.uint8)
        self.data.data[: self.size] = image.data
        self.address: int = self.data.ctypes.data
        self.entries, self.sites, self.text = image.entries, image.sites, b"".join(image.strings)
        self.string_records = [word for string in image.strings for word in (STRING, len(string))]
        self.translate = translate
        """What made the image."""
        # Worked out when a snapshot first needs them.
        self.stored: bytes | None = None
        self.notes: Notes | None = None
        self.places: dict[int, Places] = {}
        self.tier: Any = None
        """Where the native tier keeps what it knows about this code."""
        self._strings = image.strings

    def plane(self, number: int) -> np.ndarray:
        return self.data[number * self.size : (number + 1) * self.size]

    @cached_property
    def string_sites(self) -> dict[bytes, int]:
        """For each string, where in the block one of its sites is."""
        return {self._strings[string]: index * SITE_BYTES for index, string in enumerate(self.sites)}


_PREPARED: weakref.WeakKeyDictionary[Program, dict["Backend", Prepared]] = weakref.WeakKeyDictionary()


class Code:
    """What a VM holds for as long as any function of the program is alive in it."""

    def __init__(
        self, prepared: Prepared, name: str, program: Callable[[], Program], weight: int, is_library: bool
    ) -> None:
        self.prepared, self.name, self._program = prepared, name, program
        self.weight, self.is_library = weight, is_library
        self.origin = f"@{name}"
        """The chunk name, as `debug.getinfo` reports it."""

    @classmethod
    def of(cls, program: Program, backend: "Backend") -> "Code":
        """Returns a script's code. What the back end prepared for it is shared, and lasts as long as the program."""
        by_backend = _PREPARED.setdefault(program, {})
        prepared = by_backend.get(backend) or by_backend.setdefault(backend, backend.prepare(program))
        return cls._weighed(prepared, program, is_library=False)

    @classmethod
    def unshared(cls, program: Program, translate: Callable[..., Image], is_library: bool = False) -> "Code":
        """Returns code that no other VM has, for the library's sake or to keep counts in."""
        return cls._weighed(Prepared(translate(program, is_library=is_library), translate), program, is_library)

    @classmethod
    def _weighed(cls, prepared: Prepared, program: Program, is_library: bool) -> "Code":
        held = _HOST_BYTES_PER_PROGRAM + len(program.source) + len(program.code) * _HOST_BYTES_PER_INSTRUCTION
        weight = held + prepared.size + 2 * len(prepared.text)
        return cls(prepared, program.name, lambda: program, weight, is_library)

    @cached_property
    def program(self) -> Program:
        """The library's is read only when an error or a snapshot needs it."""
        return self._program()

    @property
    def stored(self) -> bytes:
        self.prepared.stored = self.prepared.stored or self.program.to_bytes()
        return self.prepared.stored

    @property
    def notes(self) -> Notes:
        self.prepared.notes = self.prepared.notes or Notes(self.program, self.prepared.translate)
        return self.prepared.notes

    def places(self, function: int) -> Places:
        prepared = self.prepared
        if function not in prepared.places:
            prepared.places[function] = Places(prepared.data.data, prepared.entries[function])
        return prepared.places[function]

    def operands_start(self, offset: int) -> int:
        """The first slot that the base instruction pops."""
        return self.program.depths[offset] - stack_effect(*decode(int(self.program.code[offset])))[0]

    def comes_back(self, offset: int) -> bool:
        """Whether the base instruction has more to do after a call, and so keeps the top in its frame."""
        return decode(int(self.program.code[offset]))[0] in (CONCAT, CLOSE, RETURN, RETURN_OPEN)

    def index_at(self, address: int) -> int:
        """The number of the function whose header or instruction is at this address."""
        return bisect.bisect_left(self.prepared.entries, self.prepared.address - address, key=operator.neg)

    def function_at(self, address: int) -> Prototype:
        return self.program.functions[self.index_at(address)]

    def instruction_at(self, address: int) -> layout.Instruction:
        return layout.Instruction(self.prepared.data.data, address - self.prepared.address)

    def offset_at(self, address: int) -> int:
        """The offset in base code of the fused instruction at this address."""
        return self.function_at(address).start + self.instruction_at(address).progress - 1

    def counts(self) -> np.ndarray:
        """How often each base instruction ran. The code must have been made for counting."""
        counters = self.prepared.plane(FEEDBACK_PLANE).view(np.int64)[:: INSTRUCTION.size // WORD]
        # A base instruction that became several fused ones ran as often as the first.
        places = [
            self.places(index).going_on_from(position) // INSTRUCTION.size
            for index, function in enumerate(self.program.functions)
            for position in range(function.end - function.start)
        ]
        return counters[places]
