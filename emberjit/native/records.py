"""What passes between a running program, the planner and the code cache. None of it holds an address."""

import pickle
from collections import Counter
from collections.abc import Iterable
from typing import Final, NamedTuple

from emberjit.policy import Candidate, TierPolicy
from emberjit.runtime.loading.code import Code

Entry = tuple[int, int]
"""A function, and the offset where native code takes it over."""

EXITS: Final = "exits"
"""The symbol of a unit's `ExitTable`."""
CHANCE: Final = "chance"
"""The symbol of the state of the generator that makes guards fail. Code cannot be written to, so it lies outside."""


def function_symbol(function: int) -> str:
    """Returns the symbol of a function's header in the image."""
    return f"function.{function}"


class SideExit(NamedTuple):
    """Describes one way out of native code, for the report. A routine one does not mean that a guess was wrong."""

    reason: str
    offset: int
    is_routine: bool


class ExitTable(NamedTuple):
    """An `Exit` for each side exit, and then each `Departure`, with offsets where those have addresses."""

    words: bytes
    in_image: bytes
    """The indexes of the words that are places in the program's image, as int64."""
    exit_count: int
    descriptions: bytes
    """The list of `SideExit`, pickled. There are hundreds, which most processes never look at."""

    def side_exits(self) -> list[SideExit]:
        side_exits: list[SideExit] = pickle.loads(self.descriptions)
        return side_exits


class Outline(NamedTuple):
    """All that is known of a unit, apart from its machine code. A *unit* is a function or loop compiled on its own."""

    entry: Entry
    candidate: Candidate
    place: int
    progress: int
    speculates: bool
    inlined: frozenset[int]
    named_functions: frozenset[int]
    size: int
    """In IR operations."""
    exits: ExitTable
    seconds: float
    """The processor time of its passes and emission."""


class Draft(NamedTuple):
    """A unit that is ready for LLVM."""

    outline: Outline
    text: str
    needs: frozenset[Entry]
    """Itself, and the drafts that it calls. Leaving native code for a callee is slower than having none."""
    worth: float


class History:
    """What has been tried for a program, and how that went."""

    def __init__(self, given_up: Iterable[Entry] = ()) -> None:
        self.spent = 0
        """How many IR operations of the policy's budget it has had."""
        self.compilations = Counter[Entry]()
        self.failures = Counter[int]()
        """How many compilations had to be given up because of a guard at each offset."""
        self.given_up = set(given_up)

    def merged(self, other: "History") -> "History":
        """Returns a new history that has all that either does."""
        both = History(self.given_up | other.given_up)
        both.spent = max(self.spent, other.spent)
        both.compilations = self.compilations | other.compilations
        both.failures = self.failures | other.failures
        return both


class Standing(NamedTuple):
    """What the planner must know of a unit that is installed, or on its way."""

    speculates: bool
    inlined: frozenset[int]
    taken: list[SideExit]
    """The side exits that have often been taken since they were last looked at."""


class Case(NamedTuple):
    """One program, as it is put before the planner."""

    code: Code
    history: History
    units: dict[Entry, Standing]
    reviewed_counts: bytes
    """How often each instruction had run at the last review, as int64. It is empty before the first."""
    places: list[int]
    """Where in its image the sampler found the interpreter, innermost first."""
    exits_dominate: bool


class Request(NamedTuple):
    """Asks the planner what to compile."""

    cases: list[Case]
    policy: TierPolicy
    build: str
    """The name of the bundle of kernels that the code must fit."""
    builtins: list[str]
    budget: int
    """How many more IR operations the run may have."""
    least_total: int = 0
    """The heat of all the programs that were profiled together, if some of them are not among the cases."""
    first_called: int | None = None
    """A function of the only case to compile without feedback, in place of a review."""


class Verdict(NamedTuple):
    """The planner's answer for one case."""

    history: History
    drafts: list[Draft]
    refusals: dict[Entry, str]
    abandoned: dict[Entry, int]
    """The entries that have just been given up, each with its place in the image."""
