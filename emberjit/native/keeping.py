"""Keeps a program's units and feedback in the code cache, and brings them back in a later process.

Only what was learnt is kept, and not what was spent. So a later process has its whole budget with which to mend code
that no longer suits.
"""

import contextlib
import zlib
from collections import Counter
from pathlib import Path
from typing import Final, NamedTuple

from emberjit.abi.recipes import CORE
from emberjit.native.loaded import Unit
from emberjit.native.records import Entry, Outline, Verdict
from emberjit.native.reviews import Findings
from emberjit.native.shipping import feedback_of
from emberjit.native.tier import Tier
from emberjit.policy import TierPolicy
from emberjit.runtime.entry_points import Kernels
from emberjit.runtime.loading.code import Code
from emberkit.bundles import file_name, source_key
from emberkit.code_cache import CodeFile
from emberkit.forks import allowing_forks
from emberkit.worker.calls import ObjectCode

_SOURCES: Final = (str(Path(__file__).parent), str(Path(__file__).parents[1] / "policy.py"))
"""What makes native code, beyond the sources of the kernels."""
_MOST_INHERITED_PATIENCE: Final = 16
"""Past this, a process has run for long enough to try again what an earlier one gave up."""
_CAUTION: Final = 4
_QUICKEST: Final = 1


class _Kept(NamedTuple):
    """The contents of a program's file."""

    units: list[tuple[Outline, ObjectCode]]
    failures: Counter[int]
    given_up: set[Entry]
    refusals: dict[Entry, str]
    patience: float
    feedback: bytes
    """Compressed, since most of it is zeros."""
    reviewed_counts: bytes
    unfinished: Findings | None


def _patience_to_keep(tier: Tier) -> float:
    """Returns a later process's patience. After a review that led to nothing, it should seldom start a worker."""
    if tier.was_fruitless:
        return min(_CAUTION * max(tier.patience, 1), _MOST_INHERITED_PATIENCE)
    return min(tier.patience, _MOST_INHERITED_PATIENCE)


class Keeper:
    """One program's link to the cache."""

    unfinished: Findings | None = None
    """The review whose units are not all here yet."""
    is_inherited = False
    """Whether that review is an earlier process's, which nothing has taken up yet."""
    was_let_down = False
    """Whether a worker or the system has failed this process. A later one must not inherit its patience."""
    _feedback = b""

    def __init__(self, code: Code, policy: TierPolicy, folder: str) -> None:
        facts = source_key(file_name(CORE), _SOURCES), policy.cache_key(), code.is_library, code.prepared.size
        self._file = CodeFile(folder, facts, [code.program.packed])
        self.units: dict[Entry, tuple[Outline, ObjectCode]] = {}
        self._given_up: set[Entry] = set()
        self._refusals: dict[Entry, str] = {}
        """These two have only the planner's decisions. What the system refused this process, it may grant the next."""

    def restore(self, tier: Tier, code: Code, policy: TierPolicy, kernels: Kernels, fuel: int) -> bool:
        """Installs what an earlier process left, and tells whether there was anything."""
        kept: _Kept | None = self._file.read(tier.demand)
        if kept is None:
            return False
        self._feedback = kept.feedback
        self._given_up = kept.given_up
        self._refusals = kept.refusals
        self.unfinished = kept.unfinished
        self.is_inherited = kept.unfinished is not None
        self.units = {outline.entry: (outline, compiled) for outline, compiled in kept.units}
        if kept.feedback:
            feedback_of(code.prepared)[:] = zlib.decompress(kept.feedback)
            tier.reviewed_counts = kept.reviewed_counts and zlib.decompress(kept.reviewed_counts)
        tier.history.failures |= kept.failures
        tier.refusals |= kept.refusals
        tier.patience = kept.patience
        tier.is_reviewed = True
        for outline, compiled in kept.units:
            # If the system or a hook fails here, it fails again when the code gets hot, and is reported then.
            with contextlib.suppress(Exception):
                with allowing_forks():  # A hook may need a lock that `fork` holds.
                    is_wanted = policy.should_compile(outline.candidate._replace(file=code.name))
                if is_wanted:
                    tier.install(Unit(outline, compiled, code.prepared, kernels), fuel)
        return True

    def shunned(self, tier: Tier) -> set[Entry]:
        """Returns what this process and earlier ones have given up, and is not yet due for another try."""
        if tier.patience > _MOST_INHERITED_PATIENCE:
            self._given_up &= tier.history.given_up
        return self._given_up

    def accept(self, verdict: Verdict) -> None:
        """Learns of the planner's decisions. Units that they replace are dropped, so a later process plans them too."""
        self._given_up |= verdict.abandoned.keys()
        for entry in (*verdict.abandoned, *(draft.outline.entry for draft in verdict.drafts)):
            self.units.pop(entry, None)
            self._refusals.pop(entry, None)
        self._refusals |= verdict.refusals
        self.unfinished = self.unfinished and self.unfinished._replace(taken={}, exits_dominate=False)

    def write_before_review(self, tier: Tier, code: Code, findings: Findings) -> None:
        """Keeps the feedback, so that if this process ends too soon the next one need not gather it again."""
        self._feedback = zlib.compress(feedback_of(code.prepared), _QUICKEST)
        self.unfinished = findings
        self.is_inherited = False
        self._file.write_before_work(lambda: self._describe(tier))

    def write_progress(self, tier: Tier) -> None:
        """Keeps the units that are ready."""
        if self.unfinished or self.units:
            self.unfinished = self.unfinished if tier.coming else None
            self._file.write_progress(lambda: self._describe(tier), is_last=not tier.coming)

    def _describe(self, tier: Tier) -> _Kept:
        return _Kept(
            [*self.units.values()],
            tier.history.failures,
            self._given_up.copy(),
            self._refusals.copy(),
            min(tier.patience, 1) if self.was_let_down else _patience_to_keep(tier),
            self._feedback,
            b"" if self.unfinished else zlib.compress(tier.reviewed_counts, _QUICKEST),
            self.unfinished,
        )
