"""What a sweep found, as objects and as a table."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from emberc.source import printable
from emberjit.lab.comparing import aligned
from emberjit.lab.sweeps import plots
from emberjit.lab.timing import TimedRun
from emberjit.policy import TierPolicy


class Trial(NamedTuple):
    """The runs under one policy."""

    label: str
    policy: str | TierPolicy
    runs: list[TimedRun]

    @property
    def typical(self) -> TimedRun:
        """The run with the median time, or the quicker of the middle two."""
        return sorted(self.runs, key=lambda run: run.seconds)[(len(self.runs) - 1) // 2]

    @property
    def seconds(self) -> float:
        return self.typical.seconds

    @property
    def curve(self) -> list[tuple[float, int]]:
        """The typical run's warm-up curve: seconds from the start, and the fuel spent by then."""
        return self.typical.progress


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms"


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep(Mapping[str, Trial]):
    """Maps the label of each policy to its trial, in the order given."""

    name: str
    trials: Mapping[str, Trial]

    def __getitem__(self, label: str) -> Trial:
        return self.trials[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __repr__(self) -> str:
        return f"<Sweep of {self.name!r}: {', '.join(map(repr, self))}>"

    def __str__(self) -> str:
        return "\n".join([*aligned(self._table()), *self._notes()])

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A record for each run, as a data frame takes them."""
        return [
            {
                "policy": trial.label,
                "round": number,
                "seconds": run.seconds,
                "fuel": run.fuel,
                "compilations": len(run.installations),
                "compile_seconds": sum(each.seconds for each in run.tiering.compilations),
                "first_native_seconds": run.installations[0][0] if run.installations else None,
                "first_native_fuel": run.installations[0][1] if run.installations else None,
                "exits": sum(each.times for each in run.tiering.exits),
            }
            for trial in self.values()
            for number, run in enumerate(trial.runs, 1)
        ]

    def _table(self) -> list[list[str]]:
        reference = next(iter(self.values())).seconds
        rows = [["policy", "median", "ratio", "best", "worst", "first native", "at fuel", "compiled", "compiling"]]
        for trial in self.values():
            run = trial.typical
            times = [each.seconds for each in trial.runs]
            first = [(_milliseconds(seconds), f"{fuel:,}") for seconds, fuel in run.installations[:1]]
            rows.append([
                printable(trial.label),
                _milliseconds(run.seconds),
                f"{run.seconds / reference:.2f}" if reference else "-",
                _milliseconds(min(times)),
                _milliseconds(max(times)),
                *(first[0] if first else ("-", "-")),
                f"{len(run.installations):,}",
                _milliseconds(sum(each.seconds for each in run.tiering.compilations)),
            ])  # fmt: skip
        return rows

    def _notes(self) -> list[str]:
        """Tells of what would make the table mislead: runs that did different work, and compilations that failed."""
        runs = [(trial.label, run) for trial in self.values() for run in trial.runs]
        amounts = sorted({run.fuel for _, run in runs})
        notes = [f"Each run spent {amounts[0]:,} fuel."]
        if len(amounts) > 1:
            notes = [f"The runs did different work: from {amounts[0]:,} to {amounts[-1]:,} fuel."]
        for label, run in runs:
            for refusal in run.tiering.refusals:
                if refusal.reason.startswith("failed"):
                    notes.append(printable(f"{label}: {refusal.function}: {refusal.reason.splitlines()[0]}"))
        return list(dict.fromkeys(notes))

    def to_html(self) -> str:
        """Returns a page with the table and the plots. It has no script, and fetches nothing."""
        series = [plots.Series(trial.label, trial.typical, trial.runs) for trial in self.values()]
        return plots.page(self.name, self._table(), self._notes(), series)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page as one HTML file."""
        Path(path).write_bytes(self.to_html().encode())

    def _repr_html_(self) -> str:
        return plots.framed(self.to_html())
