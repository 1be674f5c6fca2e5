"""`score` and `predict`: the loss of each of many programs with no matrix of their results, or else that matrix."""

import copy
import dataclasses
from collections.abc import Callable
from concurrent.futures import Executor
from typing import IO, Any

import numpy as np

from emberc import EmberError
from emberjit.batches.columns.feeding import Floats
from emberjit.batches.data.table import InputTable
from emberjit.batches.options import Options
from emberjit.batches.running import run_batch
from emberjit.batches.scoring.losses import Loss
from emberjit.batches.scoring.sharing import Workers
from emberjit.batches.scoring.waves import Programs, Wave, WavePlanner
from emberjit.batches.watch import Watch


@dataclasses.dataclass
class Scorer:
    """Runs programs on one table, under the options and on the clock of one call."""

    table: InputTable
    options: Options
    exact: bool
    watch: Watch
    executor: Executor | None
    stdout: IO[Any] | None

    def planner(self, programs: Programs, options: Options) -> WavePlanner:
        return WavePlanner(programs, self.table, options, self.exact, self.watch, self.stdout)

    def _each_wave(self, programs: Programs, options: Options, work: Callable[[Wave, Workers], None]) -> None:
        table, watch, executor = self.table, self.watch, self.executor

        def share(wave: Wave, threads: int) -> None:
            watch.total += len(wave.row_numbers) * table.rows  # These count once more, for their turn by rows.
            work(wave, Workers(threads, executor, watch))

        watch.total += len(programs.codes) * table.rows
        try:
            self.planner(programs, options).each_wave(share, 1 if executor else options.threads)
        finally:
            watch.close()

    def score(self, programs: Programs, loss: Loss) -> Floats:
        """Returns the mean loss of each program."""
        losses = np.empty(len(programs.codes))

        def score_wave(wave: Wave, workers: Workers) -> None:
            np.divide(workers.losses(wave.by_columns, loss), loss.total_weight, losses[wave.span])
            if wave.by_rows:
                losses[wave.span][wave.row_numbers] = workers.losses(wave.by_rows, loss) / loss.total_weight

        self._each_wave(programs, self.options, score_wave)
        return (np.fmin if loss.worst > 0 else np.fmax)(losses, loss.worst, losses)  # These replace a NaN.

    def predict(self, programs: Programs) -> Floats:
        """Returns the result of each program on each row."""
        results = np.empty((len(programs.codes), self.table.rows))

        def predict_wave(wave: Wave, workers: Workers) -> None:
            workers.predict(wave.by_columns, results[wave.span])
            if wave.by_rows:
                part = np.empty((wave.by_rows.programs, self.table.rows))
                results[wave.span][wave.row_numbers] = workers.predict(wave.by_rows, part)

        options = copy.copy(self.options)
        options.base = self.options.base  # A copy leaves it out, as a pickle does.
        options.collects = True  # Rows after a failure have results too.
        self._each_wave(programs, options, predict_wave)
        return results

    def raise_first_error(self, programs: Programs, is_suspect: np.ndarray) -> None:
        """Runs the flagged programs as a batch does, and raises the first error of any."""
        for number in np.flatnonzero(is_suspect).tolist():
            try:
                run_batch(programs.codes[number], self.table, self.options, self.watch, self.executor, self.stdout)
            except EmberError as error:
                vars(error).update(program=number)
                error.add_note(f"in program {number} of those given")
                raise
