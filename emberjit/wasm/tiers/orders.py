"""Defines what the host asks a worker to compile."""

from collections.abc import Sequence
from typing import Final, NamedTuple

FULL_LEVEL: Final = 2
"""The least of LLVM's own pipelines, which inline and move work out of loops."""
TINY_CALLEE: Final = 40
"""A function of at most this many instructions costs less than an indirect call of it, so any unit takes it along."""


class Part(NamedTuple):
    """Names a function, and says how much of it to compile. By default that is all of it."""

    function: int
    runs: Sequence[tuple[int, int]] = ()
    """The first step and the first instruction of each run of straight code."""
    visits: Sequence[bool] = ()
    """Whether each run is to be compiled. Native code exits to the interpreter at the others."""
    loops: Sequence[int] = ()
    """The steps at which the interpreter may enter."""
    slot_count: int = 0


def entry_symbol(function: int) -> str:
    return f"function{function}"


def loop_symbol(function: int) -> str:
    return f"loops{function}"
