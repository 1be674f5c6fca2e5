"""Scoring formulas: asv benchmarks, and `python -m benchmarks.scoring` for the figures beside other evaluators."""

import importlib.util
import pickle
import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

import emberjit as ej

from .compare import best_times
from .formulas import COLUMNS, Postfix, infix, make_data, make_formulas, numpy_loss

COUNT: Final = 2000
ROWS: Final = 10_000
FEW_ROWS: Final = 442
BATCH_ROWS: Final = 4_000_000
KINDS: Final = {"arithmetic": False, "with calls": True}
ROUNDS: Final = 3
CALLS: Final = 200

Job = Callable[[], object]


class Workload:
    def __init__(self, kind: str) -> None:
        self.formulas, self.data = make_formulas(COUNT, KINDS[kind]), make_data(ROWS)
        self.sources = [f"return {infix(formula)}" for formula in self.formulas]
        self.programs = [ej.compile(source) for source in self.sources]
        self.vocabulary = ej.Vocabulary()
        self.members = [self.vocabulary.tokens(" ".join(map(str, formula))) for formula in self.formulas]
        self.score("return 1")

    def score(self, programs: Any, threads: int = 1, **options: Any) -> Any:
        return ej.score(programs, self.data, "y", threads=threads, **options)

    def score_population(self) -> Any:
        return self.score(ej.Population(self.members, self.vocabulary))

    def new_programs(self) -> list[ej.Program]:
        """Equal ones that nothing has run or planned."""
        return list(pickle.loads(pickle.dumps(self.programs)))

    def with_numpy(self) -> list[float]:
        with np.errstate(all="ignore"):
            return [numpy_loss(formula, self.data) for formula in self.formulas]


class Scoring:
    params = (list(KINDS),)
    param_names = ("formulas",)
    timeout = 180

    def setup(self, kind: str) -> None:
        self.work = Workload(kind)

    def time_programs(self, kind: str) -> None:
        self.work.score(self.work.programs)

    def time_population(self, kind: str) -> None:
        self.work.score_population()

    def time_sources(self, kind: str) -> None:
        self.work.score(self.work.sources)

    def time_predictions(self, kind: str) -> None:
        ej.predict(self.work.programs, self.work.data, threads=1)

    def time_scaled(self, kind: str) -> None:
        self.work.score(self.work.programs, scale=True)

    def time_two_threads(self, kind: str) -> None:
        self.work.score(self.work.programs, threads=2)

    def track_first_score_against_numpy(self, kind: str) -> float:
        times = best_times({"numpy": self.work.with_numpy, "first": _first_scores(self.work, 3)}, 3)
        return times["numpy"] / times["first"]

    vars(track_first_score_against_numpy)["unit"] = "times numpy's rate"


class SmallData:
    """What a search on a few hundred rows pays for a call, and for fitting."""

    timeout = 180

    def setup(self) -> None:
        work = Workload("with calls")
        self.data = make_data(FEW_ROWS)
        self.population = ej.Population(work.members, work.vocabulary)
        self.one = self.population[:1]
        self.time_one_score()

    def time_one_score(self) -> None:
        ej.score(self.one, self.data, "y")

    def time_fit(self) -> None:
        ej.fit(self.population, self.data, "y", threads=1)


class ColumnThreads:
    """The time on two threads over that on one."""

    params = (["score", "batch"],)
    param_names = ("call",)
    timeout = 180
    unit = "ratio"

    def track_two_threads(self, call: str) -> float:
        if call == "score":
            work = Workload("arithmetic")
            job: Any = partial(work.score, work.programs)
        else:
            job = partial(ej.batch, f"return {infix(make_formulas(1, True)[0])}", make_data(BATCH_ROWS))
        times = best_times({count: partial(job, threads=count) for count in (1, 2)}, ROUNDS, time.perf_counter)
        return times[2] / times[1]


class ScoringScale:
    params = ([(COUNT, ROWS), (10 * COUNT, ROWS), (COUNT, 10 * ROWS)],)
    param_names = ("programs and rows",)
    timeout = 180

    def setup(self, size: tuple[int, int]) -> None:
        self.job = _at_scale(Workload("arithmetic").programs, *size)

    def time_score(self, size: tuple[int, int]) -> None:
        self.job()

    def track_memory(self, size: tuple[int, int]) -> int:
        return _peak_bytes(self.job)

    vars(track_memory)["unit"] = "bytes"


def _first_scores(work: Workload, rounds: int) -> Job:
    fresh = iter([work.new_programs() for _ in range(rounds)])
    return lambda: work.score(next(fresh))


def _at_scale(programs: list[ej.Program], count: int, rows: int, threads: int = 1) -> Job:
    """The rows repeat, so that every loss stays finite."""
    data = {name: np.resize(column, rows) for name, column in make_data(ROWS).items()}
    return partial(ej.score, programs * (count // len(programs)), data, "y", threads=threads)


def _peak_bytes(job: Job) -> int:
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _numexpr(formulas: Sequence[Postfix], data: dict[str, np.ndarray]) -> Job:
    import numexpr

    numexpr.set_num_threads(1)
    compiled = [numexpr.NumExpr(f"({infix(formula, '')} - y)**2") for formula in formulas]
    calls = [partial(each, *map(data.get, each.input_names)) for each in compiled]
    return lambda: [call().mean() for call in calls]


def _pyoperon(formulas: Sequence[Postfix], data: dict[str, np.ndarray]) -> Job:
    """It works in float32, and is not asked for the loss."""
    import pyoperon

    dataset = pyoperon.Dataset(np.asfortranarray(np.column_stack([data[name] for name in COLUMNS])))
    hashes = {COLUMNS[variable.Index]: variable.Hash for variable in dataset.Variables}
    trees = [pyoperon.InfixParser.Parse(infix(formula, ""), hashes) for formula in formulas]
    table, rows = pyoperon.DispatchTable(), pyoperon.Range(0, ROWS)
    return lambda: [len(pyoperon.Evaluate(table, tree, dataset, rows)) for tree in trees]


def main() -> None:
    for kind in KINDS:
        work = Workload(kind)
        peers = {"numexpr": _numexpr, "pyoperon": _pyoperon}
        jobs = {
            "numpy": work.with_numpy,
            **{name: make(work.formulas, work.data) for name, make in peers.items() if importlib.util.find_spec(name)},
            "first score": _first_scores(work, ROUNDS),
            "later scores": partial(work.score, work.programs),
            "population": work.score_population,
            "exact=False": partial(work.score, work.programs, exact=False),
            "source text": partial(work.score, work.sources),
            "scale=True": partial(work.score, work.programs, scale=True),
            "predict": partial(ej.predict, work.programs, work.data, threads=1),
        }
        print(f"\n{kind:20}{'µs a formula':>14}{'rate / numpy':>14}")
        times = best_times(jobs, ROUNDS)
        for name, seconds in times.items():
            print(f"{name:20}{seconds / COUNT * 1e6:14.1f}{times['numpy'] / seconds:14.2f}")
        sizes = [
            (COUNT, ROWS, 1),
            (10 * COUNT, ROWS, 1),
            (COUNT, 10 * ROWS, 1),
            (COUNT, ROWS, 2),
            (COUNT, 10 * ROWS, 2),
        ]
        scaled = {size: _at_scale(work.programs, *size) for size in sizes}
        print(f"\n{'programs':>10}{'rows':>10}{'threads':>10}{'ms':>10}{'peak MB':>10}")
        for size, seconds in best_times(scaled, ROUNDS, time.perf_counter).items():
            print(
                "".join(f"{each:10,}" for each in size), f"{seconds * 1e3:9.1f}{_peak_bytes(scaled[size]) / 1e6:10.1f}"
            )
    small = SmallData()
    small.setup()
    times = best_times({"call": lambda: [small.time_one_score() for _ in range(CALLS)], "fit": small.time_fit}, ROUNDS)
    print(f"\non {FEW_ROWS} rows: {times['call'] / CALLS * 1e6:.0f} µs a call of score", end=", ")
    print(f"{times['fit'] / COUNT * 1e6:.0f} µs to fit a formula")
    for call in ColumnThreads.params[0]:
        print(f"two threads / one, {call}: {ColumnThreads().track_two_threads(call):.2f}")


if __name__ == "__main__":
    main()
