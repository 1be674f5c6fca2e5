"""Adds to the counts that lie beside code. Forks share their code, and may run it on several threads at once."""
# mypy: disable-error-code="empty-body"

from typing import Any, Final, cast

from emberjit.abi.branches import BranchTally
from emberjit.abi.feedback import Feedback
from emberjit.abi.layout import State
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, intrinsic
from emberkit.toolkit.intrinsics import shifted
from emberkit.toolkit.pointers import I64

_COUNT_OFFSET: Final = Feedback.FIELDS["count"].offset
_TRUTHS_OFFSET: Final = BranchTally.FIELDS["truths"].offset


def _emit_add(builder: Any, word: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.bitcast(word, I64.as_pointer()), amount, "monotonic")


@intrinsic(_emit_add)
def _add_atomically(word: Bytes, amount: int) -> int:
    """Adds to an aligned word, and returns what it held."""


@inline
def add_runs(vm: State, feedback: Feedback, amount: int) -> None:
    """Changes the count of an instruction's runs. A profiling window needs only an estimate, which is quicker."""
    if vm.is_profiling != 0:
        feedback.count += amount
    else:
        _add_atomically(shifted(cast(Bytes, feedback), _COUNT_OFFSET), amount)


@inline
def add_truth(vm: State, tally: BranchTally) -> None:
    """Counts a test that met a true value, as exactly as `add_runs` does."""
    if vm.is_profiling != 0:
        tally.truths += 1
    else:
        _add_atomically(shifted(cast(Bytes, tally), _TRUTHS_OFFSET), 1)
