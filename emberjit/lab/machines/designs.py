"""Each machine's translator and dispatch loop."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode.display import with_source
from emberjit.abi.recipes import extension
from emberjit.fusion.forms import FORMS
from emberjit.fusion.image import Image, fuse, fuse_steps
from emberjit.fusion.packed import FOR_REGISTERS, UNFUSED
from emberjit.fusion.trace import Trace
from emberjit.lab.machines.accumulator import for_accumulator
from emberjit.lab.machines.loops.forms import ACCUMULATOR_FORMS
from emberjit.lab.machines.operations import Operation, functions_of, text_of
from emberjit.lab.machines.verifier import verify
from emberjit.policy import Machine
from emberjit.runtime.backend import Backend
from emberjit.runtime.entry_points import Bundled, Entry, Kernels
from emberkit.workspace.steps import Steps


def _for_registers(program: Program, is_library: bool, trace: Trace | None) -> Image:
    """Translates base code for a register machine in the style of Lua 5.4.

    The stack's depth allocates the registers: locals are the low ones, and a temporary takes the first free one.
    That is how the fuser works too, so this is the fuser, held to the operands that Lua's instructions can name.
    """
    return fuse(program, is_library=is_library, trace=trace, options=FOR_REGISTERS)


class _Design(NamedTuple):
    translator: Callable[[Program, bool, Trace | None], Image]
    forms: Sequence[str]


_DESIGNS: Final = {
    "register": _Design(_for_registers, FORMS),
    "accumulator": _Design(for_accumulator, ACCUMULATOR_FORMS),
}


def translate(design: str, program: Program, is_library: bool = False, trace: Trace | None = None) -> Image:
    """Translates a program for one machine, and verifies the result."""
    if design == "stack":
        return fuse(program, fusing=False, is_library=is_library, trace=trace)
    image = _DESIGNS[design].translator(program, is_library, trace)
    verify(program, operations_of(design, image))
    return image


def operations_of(design: str, image: Image) -> list[list[Operation]]:
    """Decodes the operations of each function in an image."""
    return functions_of(image, _DESIGNS[design].forms if design in _DESIGNS else FORMS)


def instructions_of(design: str, program: Program) -> list[list[tuple[int, str]]]:
    """Returns, for each function, each instruction's text, with the offset of the base instruction it is for."""
    image = translate(design, program)
    return [
        [(function.start + each.progress - 1, text_of(each, index, image)) for index, each in enumerate(operations)]
        for function, operations in zip(program.functions, operations_of(design, image), strict=True)
    ]


def listing(design: str, program: Program) -> str:
    """Lists a program's code for one machine, beside its source."""
    functions = instructions_of(design, program)

    def rows(index: int) -> Iterator[tuple[int, str]]:
        for number, (offset, text) in enumerate(functions[index]):
            yield offset, f"{number:6} {offset:5}  {text}"

    return with_source(program, "number  base", rows)


@functools.cache
def _loops(module: str) -> Bundled:
    return Bundled(extension(f"emberjit.lab.machines.loops.{module}"))


@dataclasses.dataclass(frozen=True)
class MachineBackend(Backend):
    """Runs all code, the library's included, on one of the three machines."""

    machine: Machine

    @property
    def runs_plain_images(self) -> bool:
        return False

    def translate(self, program: Program, is_library: bool = False, trace: Trace | None = None) -> Image:
        return translate(self.machine.design, program, is_library, trace)

    def translate_steps(self, program: Program, most_bytes: int) -> Steps[Image]:
        """Makes the stack machine's code first. That is the longest, so it shows whether any machine's would fit."""
        image = yield from fuse_steps(program, UNFUSED, most_bytes=most_bytes)
        return image if self.machine.design == "stack" else self.translate(program)

    def loop(self, kernels: Kernels) -> Entry:
        """Builds the loop on first use. Unfused code needs no form that the core's loop or the register one lacks."""
        if self.machine == Machine("stack"):
            return kernels.interpret
        name = f"{'accumulator' if self.machine.design == 'accumulator' else 'register'}_{self.machine.dispatch}"
        return _loops(name).entry(f"run_{name}")
