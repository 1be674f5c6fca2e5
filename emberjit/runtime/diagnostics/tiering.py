"""The report of what was compiled to machine code, for Ember and WebAssembly alike."""

from typing import NamedTuple


class Compilation(NamedTuple):
    """A function or loop that was compiled."""

    file: str
    function: str
    line: int
    """Where native code takes over. For WebAssembly, it is the offset of the function in the module."""
    is_loop: bool
    started: float
    """As `time.time` gives it."""
    seconds: float
    """Of processor time."""
    ir_operations: int
    code_bytes: int
    inlined: tuple[str, ...]
    is_active: bool
    """False once it has been replaced or given up."""
    is_cached: bool = False
    """Whether an earlier process compiled it. `started` is then when it was loaded."""
    installed: float = 0.0
    """When it took over from the interpreter, as `time.time` gives it."""
    installed_fuel: int = 0
    """How much fuel the VM that asked for it had spent by then, to within a slice."""


class NativeExit(NamedTuple):
    """A side exit that native code has taken back to the interpreter, and how often."""

    file: str
    line: int
    reason: str
    times: int


class Refusal(NamedTuple):
    """Code that was due to be compiled, and is left to the interpreter."""

    file: str
    function: str
    line: int
    reason: str


class TierReport(NamedTuple):
    """What was compiled, left and refused.

    Native code belongs to its `Program`, so this covers every VM that has run the same ones.
    """

    compilations: list[Compilation]
    """The earliest first."""
    exits: list[NativeExit]
    """The most frequent first."""
    refusals: list[Refusal]

    def __str__(self) -> str:
        lines = [
            f"{each.file}:{each.line}: compiled {'a loop of ' * each.is_loop}{each.function}"
            f" in {each.seconds * 1e3:.0f} ms"
            + (f", after {each.installed_fuel:,} fuel" if each.installed_fuel else "")
            + (f", inlining {', '.join(each.inlined)}" if each.inlined else "")
            + (" (from the cache)" if each.is_cached else "")
            + ("" if each.is_active else " (retired)")
            for each in self.compilations
        ]
        lines += [f"{each.file}:{each.line}: left {_times(each.times)}: {each.reason}" for each in self.exits]
        lines += [f"{each.file}:{each.line}: did not compile {each.function}: {each.reason}" for each in self.refusals]
        return "\n".join(lines) or "nothing was compiled"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
