"""Moves forward and back through one run of a script.

The real run, which is the *leader*, only ever goes forward, and it alone prints or calls the host. Any earlier moment
is a copy that has been replayed from a checkpoint. When that catches up, the leader takes over again.
"""

import enum
from collections.abc import Callable
from typing import Any, Final

from emberjit.abi import codes
from emberjit.abi.bridge import FREE
from emberjit.errors import ScriptError, StateError
from emberjit.lab.debugging.answers import leap, record
from emberjit.lab.debugging.evaluation import word_error
from emberjit.lab.debugging.past import Past
from emberjit.lab.debugging.requests import REQUESTS
from emberjit.lab.debugging.runs import Checkpoint, EarlyOutput, Run
from emberjit.lab.debugging.traps import Arming, Traps
from emberjit.limits import UNLIMITED, LimitReached
from emberjit.runtime.driver import Driver, as_one_value

ANY_DEPTH: Final = UNLIMITED
NO_DEPTH: Final = 0
"""As the deepest frame in which a line counts: only breakpoints do."""

_FIRST_REACH: Final = 1024
"""How much fuel back the search for a line looks first."""
_REACH_GROWTH: Final = 16
_MOST_LISTED: Final = 512
_FAR: Final = 1 << 20


class Event(enum.Enum):
    """What a run has come to."""

    LINE = enum.auto()
    ERROR = enum.auto()
    END = enum.auto()
    NOTHING = enum.auto()
    """It has only come up for air."""


class _Abandoned(Exception):
    """The user has paused a search."""


class Timeline:
    """A run, its past, and the moment in it that the user is at."""

    now = -1
    """The time of that moment."""
    error: ScriptError | None = None
    """The error that has stopped the run, if the user is at it or at the end."""
    result: Any = None
    wants_pause = False
    _frontier = 0
    """The leader's time."""
    _halted_at: int | None = None
    """When the leader came to an error that it cannot go on from."""
    _ended_at: int | None = None
    _failure: ScriptError | None = None

    def __init__(self, driver: Driver, traps: Traps, budget: int) -> None:
        """Takes over a VM that is paused before its first instruction."""
        self._output = EarlyOutput(driver.output.stream)
        self._output.always_flushes = driver.output.always_flushes
        driver.output = self._output
        self._traps = traps
        self.run = self._leader = Run(driver)
        self.past = Past(self._leader, budget)

    @property
    def fuel(self) -> int:
        """What the script has spent up to the present moment."""
        return self._frontier if self.run is self._leader else self.run.time

    # Forward

    def advance(self, deepest: int) -> Event:
        """Runs on for a short while, at most to a breakpoint or to a line in a frame that is no deeper than this."""
        event = Event.END
        if self.run is not self._leader:
            event = self._replay(self.run, self.now, deepest, self._frontier)
            if event is Event.END:
                self.run = self._leader
        if self.run is self._leader:
            event = self._lead(deepest)
        if event is Event.LINE or event is Event.ERROR:
            self.now = max(self.now + 1, self.run.time)
        elif event is Event.END:
            self.now = self._ended_at or 0
        self.error = self._failure if event is Event.ERROR or event is Event.END else None
        return event

    def _arm(self, deepest: int) -> None:
        self._traps.arm(Arming.BREAKPOINTS if deepest == NO_DEPTH else Arming.ALL_LINES)

    def _lead(self, deepest: int) -> Event:
        if self._halted_at is not None and self.now < self._halted_at:
            return Event.ERROR
        if self._ended_at is not None:
            return Event.END
        run = self._leader
        meter = run.driver.meter
        self._arm(deepest)
        meter.start_clock()
        try:
            return self._serve(run.go(self.now, deepest))
        except LimitReached as limit:
            return self._halt(run.driver.limit_error(limit.kind))
        except ScriptError as error:  # It is a limit that was reached beneath a host function.
            return self._halt(error)
        except BaseException:
            self.now = self._ended_at = max(self.now, run.time) + 1
            raise
        finally:
            self._frontier = run.time
            meter.stop_clock()
            self._output.show(run.memory)

    def _serve(self, status: int) -> Event:
        """Answers a status of the leader's."""
        run = self._leader
        driver = run.driver
        if status == codes.FINISHED or status == codes.FAILED:
            return self._end(status)
        driver.meter.check()
        if status == codes.WANTS_NATIVE:
            return Event.LINE
        if status == codes.UNCAUGHT:
            time = run.time
            driver.failures.note_uncaught(is_nested=False)
            self._failure = word_error(run)
            run.memory.raw.action = codes.UNWIND
            run.answered += 1
            self.past.add_answer(leap(run, time, self._failure))
            return Event.ERROR
        if status in REQUESTS:
            self.past.add_answer(record(run, status))
        self.past.follow(run)
        return Event.NOTHING

    def _halt(self, error: ScriptError) -> Event:
        self._failure = error.with_traceback(None)
        self._halted_at = max(self.now + 1, self._leader.time)
        self._ended_at = self._halted_at + 1
        return Event.ERROR

    def _end(self, status: int) -> Event:
        """Has the driver take the results, or word the error."""
        run = self._leader
        run.watch_clocks(False)
        try:
            self.result = as_one_value(run.driver.finish(status))
        except ScriptError as error:
            self._failure = error.with_traceback(None)
        self._ended_at = max(self.now, run.time) + 1
        run.driver.port.access = FREE  # The functions that the script has returned can now be called.
        return Event.END

    def _replay(self, run: Run, after: int, deepest: int, until: int) -> Event:
        """Does for a copy what `_lead` does. It gives `END` once the copy has got to the time `until`."""
        if after == UNLIMITED:
            self._traps.arm(Arming.NO_LINES)
        else:
            self._arm(deepest)
        try:
            status = run.go(after, deepest, until)
            if status == codes.WANTS_NATIVE:
                return Event.LINE if run.time < until else Event.END
            if status == codes.OUT_OF_FUEL:
                return Event.NOTHING if run.time < until else Event.END
            answer = self.past.answer(run.answered)
            if answer is None or status in (codes.FINISHED, codes.FAILED):
                return Event.END
            if answer.time != run.time:
                raise StateError("the replay differs from the run: has an array that the script reads been changed?")
            answer.replay(run, status)
        except LimitReached:
            return Event.END
        return Event.ERROR if answer.error else Event.NOTHING

    # Back

    def go_back(self, deepest: int, accepts: Callable[[Run], bool]) -> bool:
        """Goes to the last earlier line that counts as in `advance`, and that is accepted. It tells if there is one."""
        try:
            found = self._search(deepest, accepts)
        except _Abandoned:
            return False
        if found:
            origin, self.now = found
            self.run = origin.restore()
            self.error = None
            while self._replay(self.run, self.now - 1, ANY_DEPTH, self.now + 1) is not Event.LINE:
                assert self.run.time <= self.now
        return bool(found)

    def go_to_start(self) -> None:
        """Goes to just before the earliest line that is kept."""
        self.run = self.past.checkpoints[0].restore()
        self.now = self.run.time - 1

    def _search(self, deepest: int, accepts: Callable[[Run], bool]) -> tuple[Checkpoint, int] | None:
        """Returns the time of that line, and a checkpoint shortly before it.

        It lists the lines in ever longer stretches of the past. If one has too many, it bisects that.
        """
        earliest = self.past.checkpoints[0].time
        limit = ceiling = self.now  # No line is left from `limit` on, and a start from `ceiling` on finds none.
        reach = _FIRST_REACH
        crowded: tuple[Checkpoint, int] | None = None
        while ceiling > (crowded[1] + 1 if crowded else earliest):
            start = (crowded[1] + ceiling) // 2 if crowded else max(ceiling - reach, earliest)
            known = self.past.latest(start if crowded else ceiling - 1)
            origin = known if known.time >= start else self._checkpoint_after(known, start)
            times = self._lines_between(origin, limit, deepest, accepts, _MOST_LISTED) if origin else []
            if origin and times:
                if len(times) < _MOST_LISTED:
                    return origin, times[-1]
                crowded = origin, times[-1]
            else:
                limit = min(limit, origin.time) if origin else limit
                ceiling = origin.time if origin and origin is known else start
                reach *= _REACH_GROWTH
        return crowded and (crowded[0], self._lines_between(crowded[0], limit, deepest, accepts, UNLIMITED)[-1])

    def _checkpoint_after(self, known: Checkpoint, start: int) -> Checkpoint | None:
        """Replays from a checkpoint, and makes another at the first pause after the time `start`, if there is one."""
        run = known.restore()
        distance = start - known.time
        # One on the way makes the next search quicker.
        for goal in (start - distance // _REACH_GROWTH, start) if distance > _FAR else (start,):
            if run.time >= goal:
                continue
            while self._replay(run, UNLIMITED, NO_DEPTH, goal) is not Event.END:
                self._heed_pause()
            if run.status != codes.OUT_OF_FUEL or run.time >= self._frontier:
                return None
            self.past.keep(known := Checkpoint(run))
        return known

    def _lines_between(
        self, origin: Checkpoint, limit: int, deepest: int, accepts: Callable[[Run], bool], most: int
    ) -> list[int]:
        """Returns the times of the first accepted lines from a checkpoint up to a time."""
        run = origin.restore()
        times = list[int]()
        after = -1
        while len(times) < most and (event := self._replay(run, after, deepest, limit)) is not Event.END:
            self._heed_pause()
            if event is Event.LINE:
                after = run.time
                if accepts(run):
                    times.append(after)
        return times

    def _heed_pause(self) -> None:
        if self.wants_pause:
            raise _Abandoned
