"""The two things that a VM is handed from outside the runtime: a back end, and an observer of its runs."""

import dataclasses
from typing import Any

from emberc import Program
from emberjit.fusion.image import Image, fuse, fuse_steps
from emberjit.fusion.trace import Trace
from emberjit.limits import UNLIMITED
from emberjit.runtime.entry_points import Entry, Kernels
from emberjit.runtime.loading.code import Code, Prepared
from emberjit.runtime.memory import Memory
from emberjit.runtime.meter import VMMeter
from emberkit.workspace.steps import Steps


class Observer:
    """Is told what a VM does. This one ignores it; the native tier's sampler and the counters are subclasses."""

    is_instrumenting = False
    """Whether the VM must run on the instrumented loop for now."""
    unfuses = False
    """Whether each program needs unfused code of its own, to keep counts in."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        memory.raw.sample_at = 2 * UNLIMITED

    def adopt(self, code: Code) -> None:
        """Learns of a program that the VM is about to run."""

    def sample(self) -> None:
        """Looks in, since the VM's fuel has reached `sample_at`."""

    def enter_function(self) -> None:
        """Answers `WANTS_NATIVE`: a function that the back end has marked is called for the first time."""

    def end_run(self) -> None:
        """Learns that the VM has become idle."""

    def history(self) -> Any:
        """Returns the latest events as a `History`, or None if it keeps none."""

    def for_fork(self, memory: Memory) -> "Observer | None":
        """Returns the observer of a fork, or None if that should get a new one from its back end."""
        return None


@dataclasses.dataclass(frozen=True)
class Backend:
    """Translates base code, and runs the result. This one is the fused interpreter.

    The native tier and the lab's machines are subclasses. VMs with equal back ends share each program's code.
    """

    @property
    def runs_plain_images(self) -> bool:
        """Whether it runs the fuser's usual image untouched, so that `load` may make that as it compiles."""
        return True

    def translate(self, program: Program, is_library: bool = False, trace: Trace | None = None) -> Image:
        """Turns base code into the image that `loop` runs. A `trace` is filled in with what each place stands for."""
        return fuse(program, is_library=is_library, trace=trace)

    def translate_steps(self, program: Program, most_bytes: int) -> Steps[Image]:
        """Translates a script, a few milliseconds at a time. It raises `OutOfRoom` if it needs over `most_bytes`."""
        return fuse_steps(program, 0, None, most_bytes)

    def adopt(self, prepared: Prepared) -> None:
        """Learns of a script's code, once for all VMs and before any of them runs it."""

    def adopt_unfused(self, code: Code) -> None:
        """Learns of the code that one VM has made of a script, to keep counts in."""

    def loop(self, kernels: Kernels) -> Entry:
        """Returns the kernel that runs what `translate` makes."""
        return kernels.interpret

    def observer(self, memory: Memory, meter: VMMeter) -> Observer:
        """Returns the observer for a new VM."""
        return Observer(memory)
