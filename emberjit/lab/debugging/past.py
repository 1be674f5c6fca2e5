"""What a debugger keeps in order to go back: checkpoints, and the host's answers since the first of them."""

import bisect
import operator
from typing import Final

from emberjit.lab.debugging.answers import Answer
from emberjit.lab.debugging.runs import Checkpoint, Run

_MOST_CHECKPOINTS: Final = 40
_LEAST_GAP: Final = 2_000_000
"""In fuel: a few milliseconds."""
_FUEL_PER_BYTE: Final = 2
"""A larger VM is copied less often, so that copying takes a small share of the time."""
_PARTS: Final = 8
"""The past is forgotten about one part in this many at a time."""
_time_of: Final = operator.attrgetter("time")


class Past:
    """Holds the past within a budget of bytes. It thins out the checkpoints first, and then forgets the oldest."""

    def __init__(self, run: Run, budget: int) -> None:
        self._budget = budget
        self.checkpoints = [Checkpoint(run)]
        self._answers: list[Answer] = []
        self._answer_bytes = 0
        self._bytes_since_checkpoint = 0
        self._checkpoint_bytes = self.checkpoints[0].size
        self.is_whole = True
        """Whether it still reaches back to the start."""

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return self._answer_bytes + self._checkpoint_bytes

    def answer(self, number: int) -> Answer | None:
        """Returns the answer to a run's request of this number, unless the real run has not got so far."""
        index = number - self.checkpoints[0].answered
        return self._answers[index] if index < len(self._answers) else None

    def latest(self, time: int) -> Checkpoint:
        """Returns the last checkpoint that is no later than a time."""
        return self.checkpoints[bisect.bisect_right(self.checkpoints, time, key=_time_of) - 1]

    def add_answer(self, answer: Answer) -> None:
        self._answers.append(answer)
        self._answer_bytes += answer.size
        self._bytes_since_checkpoint += answer.size

    def follow(self, run: Run) -> None:
        """Keeps up with the real run, which is between two steps."""
        gap = max(_LEAST_GAP, _FUEL_PER_BYTE * run.memory.raw.free)
        if run.time - self.checkpoints[-1].time > gap or self._bytes_since_checkpoint * _PARTS > self._budget:
            self._bytes_since_checkpoint = 0
            self.keep(Checkpoint(run))
        while self.size > self._budget and len(self.checkpoints) > 2:
            self._forget_oldest()

    def keep(self, checkpoint: Checkpoint) -> None:
        """Adds a checkpoint, and drops those that are least use around its time. The first and last stay."""
        checkpoints = self.checkpoints
        bisect.insort(checkpoints, checkpoint, key=_time_of)
        self._checkpoint_bytes += checkpoint.size

        def loss(index: int) -> float:
            gap = checkpoints[index + 1].time - checkpoints[index - 1].time
            return gap / (abs(checkpoints[index].time - checkpoint.time) + 1)

        while len(checkpoints) > _MOST_CHECKPOINTS or (2 * self._checkpoint_bytes > self._budget and checkpoints[3:]):
            self._checkpoint_bytes -= checkpoints.pop(min(range(1, len(checkpoints) - 1), key=loss)).size

    def _forget_oldest(self) -> None:
        oldest = self.checkpoints.pop(0)
        count = self.checkpoints[0].answered - oldest.answered
        self._checkpoint_bytes -= oldest.size
        self._answer_bytes -= sum(answer.size for answer in self._answers[:count])
        del self._answers[:count]
        self.is_whole = False
