"""When and how code is compiled to machine code."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, Final, NamedTuple

from emberjit.limits import SLICE_FUEL

PASSES: Final = ("prune", "inline", "builtins", "calls", "tables", "allocation", "numbers", "loops")
DESIGNS: Final = ("stack", "register", "accumulator")
DISPATCH_STYLES: Final = ("goto", "switch")
CODE_CACHE_VARIABLE: Final = "EMBERJIT_CODE_CACHE"

Pass = Callable[[Any, Any], object]
"""A function that rewrites an `emberjit.ir.Graph`, given its `Job`."""

_BOUNDS: Final[dict[str, tuple[int, int | None]]] = {
    **dict.fromkeys(("threshold", "most_recompiles", "largest_function", "budget"), (0, None)),
    **dict.fromkeys(("profile_fuel", "sample_fuel"), (1, SLICE_FUEL)),
    "llvm_level": (0, 3),
}
_SWITCHES: Final = ("at_first_call", "background", "write_barrier", "check_ir")


def _checked_integer(name: str, given: Any, least: int, most: int | None) -> int:
    """Returns a whole number of any type, such as numpy's or 1e6, as an `int`."""
    is_whole = isinstance(given, numbers.Integral) or (isinstance(given, numbers.Real) and float(given).is_integer())
    if is_whole and least <= given and (most is None or given <= most):
        return int(given)
    allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise ValueError(f"{name} must be an integer {allowed}, not {given!r}")


def name_of_pass(run: str | Pass) -> str:
    """Returns what reports call a pass."""
    run = getattr(run, "func", run)  # A partial function has no name of its own.
    return run if isinstance(run, str) else getattr(run, "__name__", type(run).__name__)


def _checked_passes(given: object) -> tuple[str | Pass, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"passes must be a list of names and functions, not {given!r}")
    passes = tuple(given)
    for each in passes:
        if not (isinstance(each, str) or callable(each)):
            raise TypeError(f"a pass must be a name or a function, not {each!r}")
        if isinstance(each, str) and each not in PASSES:
            raise ValueError(f"no such pass: {each}. There are {', '.join(PASSES)}")
    if isinstance(given, Set):
        if any(map(callable, passes)):
            raise TypeError("passes run in the order given, so give a list and not a set")
        return tuple(name for name in PASSES if name in given)
    return passes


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
    passes: Sequence[str | Pass] = dataclasses.field(default=PASSES, hash=False)
    """Names from `PASSES`, and functions of your own, which are run in this order."""
    llvm_level: int = 1
    """0 optimises nothing, 1 runs a few quick passes, and 2 and 3 are LLVM's own pipelines."""
    most_recompiles: int = 5
    """The last one guesses nothing, and so never has to be given up."""
    largest_function: int = 4000
    """In base instructions."""
    budget: int = 150_000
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
    """The folder where native code is kept for later processes, or None. It is None if a pass is your own."""

    group: str = ""
    """Any text. It only makes policies unequal, so that they share no code or feedback."""

    def __post_init__(self) -> None:
        settled: dict[str, object] = {"passes": _checked_passes(self.passes)}
        settled |= {name: _checked_integer(name, getattr(self, name), *bounds) for name, bounds in _BOUNDS.items()}
        settled |= {name: bool(getattr(self, name)) for name in _SWITCHES}
        if not (isinstance(rate := self.guard_failure_rate, numbers.Real) and 0 <= rate < 1):
            raise ValueError(f"guard_failure_rate must be at least 0 and below 1, not {rate!r}")
        settled["guard_failure_rate"] = float(rate)
        if self.cache is not None:
            if not isinstance(self.cache, str | os.PathLike) or self.cache == "":
                raise TypeError(f"cache must be the path of a folder, or None, not {self.cache!r}")
            settled["cache"] = os.path.abspath(os.path.expanduser(self.cache))
        vars(self).update(settled)
        if self._has_own_passes:
            # What a function does depends on all that it can reach, so no key could tell when its code is stale.
            vars(self)["cache"] = None

    @property
    def _has_own_passes(self) -> bool:
        return any(map(callable, self.passes))

    @property
    def is_plain(self) -> bool:
        """Whether it brings no Python code of the host's, so that a worker process can follow it."""
        return type(self) is TierPolicy and not self._has_own_passes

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


class Instrument:
    """An engine that interprets base code unfused and counts it, such as `emberjit.lab.coverage.Coverage`."""

    backend: Any
    """Its `Backend`."""


Engine = str | TierPolicy | Machine | Instrument
"""A value of the `engine` option."""

ENGINES: Final = {
    "auto": TierPolicy(),
    "interpreter": None,
    "native": TierPolicy(at_first_call=True, threshold=4_000_000),
    **dict.fromkeys(DESIGNS),
}


def machine_for(engine: Engine) -> Machine | None:
    """Returns the lab machine that a value of the `engine` option names, or None."""
    return engine if isinstance(engine, Machine) else Machine(str(engine)) if engine in DESIGNS else None


def policy_for(engine: Engine) -> TierPolicy | None:
    """Returns the policy that a value of the `engine` option names, or None if that engine compiles nothing."""
    if isinstance(engine, TierPolicy):
        return engine
    if isinstance(engine, Machine | Instrument):
        return None
    if not isinstance(engine, str) or engine not in ENGINES:
        raise ValueError(f"engine must be {', '.join(map(repr, ENGINES))}, a TierPolicy or a Machine, not {engine!r}")
    return ENGINES[engine]
