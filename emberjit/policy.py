"""When and how code is compiled to machine code."""

import dataclasses
import os
from typing import Final, NamedTuple

from emberjit.limits import SLICE_FUEL

PASSES: Final = ("prune", "inline", "builtins", "calls", "tables", "allocation", "numbers")
DESIGNS: Final = ("stack", "register", "accumulator")
DISPATCH_STYLES: Final = ("goto", "switch")
CODE_CACHE_VARIABLE: Final = "EMBERJIT_CODE_CACHE"


class Candidate(NamedTuple):
    """A function, or a loop in one, that is about to be compiled."""

    file: str
    function: str
    line: int
    is_loop: bool
    share: float
    """Its part of the instructions that were last profiled. It is zero for a function at its first call."""


@dataclasses.dataclass(frozen=True)
class TierPolicy:
    """Says when and how the native tier compiles. Give one as `engine`.

    VMs with equal policies share the native code of a `Program`.
    """

    threshold: int = 16_000_000
    """How much fuel a program spends in the interpreter before it is profiled. A large one waits longer."""
    profile_fuel: int = 300_000
    """How long one profiling window lasts: a stretch in which the interpreter notes types and counts."""
    sample_fuel: int = SLICE_FUEL
    """How often the VM looks at what is running."""
    at_first_call: bool = False
    """Whether each function is also compiled when it is first called, before anything is known about it."""
    background: bool = True
    passes: tuple[str, ...] = PASSES
    llvm_level: int = 1
    """0 optimises nothing, 1 runs a few quick passes, and 2 and 3 are LLVM's own pipelines."""
    most_recompiles: int = 5
    """The last one guesses nothing, and so never has to be given up."""
    largest_function: int = 4000
    """In base instructions."""
    budget: int = 60_000
    """How many IR operations may be compiled for one program in all, and during one run."""
    write_barrier: bool = False
    """Whether native code notes what it changes. `batch` turns this on, to undo each row."""
    guard_failure_rate: float = 0.0
    """For tests: the chance that a guard fails although it holds."""
    check_ir: bool = False
    """Whether to check the IR after each pass."""
    cache: str | os.PathLike[str] | None = dataclasses.field(
        default_factory=lambda: os.environ.get(CODE_CACHE_VARIABLE) or None
    )
    """The folder where native code is kept for later processes, or None."""

    def __post_init__(self) -> None:
        if isinstance(self.passes, str):
            raise TypeError(f"passes must be a list of names, not the one string {self.passes!r}")
        object.__setattr__(self, "passes", tuple(self.passes))
        if self.cache is not None:
            if not isinstance(self.cache, str | os.PathLike) or self.cache == "":
                raise TypeError(f"cache must be the path of a folder, or None, not {self.cache!r}")
            object.__setattr__(self, "cache", os.path.abspath(os.path.expanduser(self.cache)))
        if unknown := set(self.passes).difference(PASSES):
            raise ValueError(f"no such pass: {', '.join(sorted(unknown))}. There are {', '.join(PASSES)}")
        for name in ("threshold", "most_recompiles", "largest_function", "budget"):
            if not (isinstance(amount := getattr(self, name), int) and amount >= 0):
                raise ValueError(f"{name} must be an integer of at least 0, not {amount!r}")
        if self.llvm_level not in range(4):
            raise ValueError(f"llvm_level must be 0, 1, 2 or 3, not {self.llvm_level!r}")
        if not 0 <= self.guard_failure_rate < 1:
            raise ValueError(f"guard_failure_rate must be at least 0 and below 1, not {self.guard_failure_rate!r}")
        if not (0 < self.profile_fuel <= SLICE_FUEL and 0 < self.sample_fuel <= SLICE_FUEL):
            raise ValueError(f"profile_fuel and sample_fuel must be from 1 to {SLICE_FUEL:,}")

    @property
    def is_plain(self) -> bool:
        """Whether it brings no Python code of the host's, so that a worker process can follow it."""
        return type(self) is TierPolicy

    def cache_key(self) -> str:
        """Returns text that tells its code in a cache from that of any unequal policy."""
        names = (field.name for field in dataclasses.fields(self) if field.compare and field.name != "cache")
        return repr((type(self).__module__, type(self).__qualname__, [getattr(self, name) for name in names]))

    def should_compile(self, candidate: Candidate) -> bool:
        """Decides whether a candidate is compiled. A subclass may override it; it may run on any thread."""
        return True


@dataclasses.dataclass(frozen=True)
class Machine:
    """One of the lab's interpreters, for experiments. Give one as `engine`."""

    design: str
    dispatch: str = "goto"

    def __post_init__(self) -> None:
        for name, choices in (("design", DESIGNS), ("dispatch", DISPATCH_STYLES)):
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")


ENGINES: Final = {
    "auto": TierPolicy(),
    "interpreter": None,
    "native": TierPolicy(at_first_call=True, threshold=4_000_000),
    **dict.fromkeys(DESIGNS),
}


def machine_for(engine: str | TierPolicy | Machine) -> Machine | None:
    """Returns the lab machine that a value of the `engine` option names, or None."""
    return engine if isinstance(engine, Machine) else Machine(str(engine)) if engine in DESIGNS else None


def policy_for(engine: str | TierPolicy | Machine) -> TierPolicy | None:
    """Returns the policy that a value of the `engine` option names, or None if that engine compiles nothing."""
    if isinstance(engine, TierPolicy):
        return engine
    if isinstance(engine, Machine):
        return None
    if not isinstance(engine, str) or engine not in ENGINES:
        raise ValueError(f"engine must be {', '.join(map(repr, ENGINES))}, a TierPolicy or a Machine, not {engine!r}")
    return ENGINES[engine]
