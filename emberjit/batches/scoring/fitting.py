"""`fit`: tunes the float constants of many programs by least squares."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from emberc import Program
from emberjit.abi.column_jobs import NO_PARAMETER, Fit
from emberjit.batches.columns.code import pack_words
from emberjit.batches.columns.derivatives import DERIVATIVE_RULES
from emberjit.batches.columns.feeding import Feed, Floats
from emberjit.batches.columns.names import Parameter
from emberjit.batches.data.sources import address_of
from emberjit.batches.options import Options
from emberjit.batches.scoring.losses import Loss
from emberjit.batches.scoring.parameters import PARAMETER_NAMES, SourceParameters, TokenParameters
from emberjit.batches.scoring.population import Population
from emberjit.batches.scoring.scorer import Scorer
from emberjit.batches.scoring.sharing import spans
from emberjit.batches.scoring.tasks import ColumnTask
from emberjit.batches.scoring.tokens import Tokens
from emberjit.batches.scoring.waves import Programs, Wave
from emberjit.runtime.loading.sources import Source
from emberjit.runtime.template import shared_kernels
from emberkit.structs import WORD
from emberkit.workspace.jobs import ANY_SIZE

_WAVE: Final = 256
"""Smaller than for scoring, since each program has derived code and matrices."""
_TASKS_PER_THREAD: Final = 4
_NUDGE: Final = math.sqrt(sys.float_info.epsilon)
"""The relative change by which a derivative is estimated."""
_INDICES: Final = {name: index for index, name in enumerate(PARAMETER_NAMES)}

OptionsMaker = Callable[[Mapping[str, Any]], Options]
"""Returns the options of the call, with some further inputs. They do not collect errors."""


def fit_programs(programs: Programs, scorer: Scorer, loss: Loss, steps: int, with_inputs: OptionsMaker) -> Any:
    """Returns the programs with tuned constants. Each keeps its own unless `score` finds the new ones better."""
    codes = programs.codes
    parameters = TokenParameters(codes) if isinstance(codes, Population) else SourceParameters(codes)
    before = scorer.score(programs, loss)
    fitter = _Fitter(scorer, loss, steps, with_inputs, parameters.counts, parameters.values)
    fitter.fit(programs._replace(codes=parameters.programs))
    fitted = parameters.with_values(fitter.values)
    is_worse = ~(scorer.score(programs._replace(codes=fitted), loss) < before).repeat(parameters.counts)
    if (fitter.values[is_worse] != parameters.values[is_worse]).any():
        return parameters.with_values(np.where(is_worse, parameters.values, fitter.values))
    return fitted


class _Fitter:
    """Tunes the parameters of programs, on the column kernel where it can."""

    def __init__(
        self, scorer: Scorer, loss: Loss, steps: int, with_inputs: OptionsMaker, counts: Tokens, values: Floats
    ) -> None:
        self.values = values.copy()
        """The parameters of all the programs, end to end."""
        self._scorer = scorer
        self._target = loss.target
        self._root_weights = None if loss.weights is None else np.sqrt(loss.weights, dtype=np.float64)
        self._steps = min(steps, ANY_SIZE)
        self._with_inputs = with_inputs
        self._counts = counts
        self._bounds = np.concatenate([[0], np.cumsum(counts)])

    def _values_of(self, start: int, stop: int) -> Floats:
        return self.values[self._bounds[start] : self._bounds[stop]]

    def fit(self, programs: Programs) -> None:
        """Tunes `values` for these programs, which read them as globals."""
        watch = self._scorer.watch
        if not len(self.values) or not self._steps:
            return
        options = self._with_inputs(dict.fromkeys(PARAMETER_NAMES[: self._counts.max()], Parameter(1.0)))
        planner = self._scorer.planner(programs, options)
        planner.shares_calls = False  # A parameter's column is never filled.

        def fit_wave(wave: Wave, threads: int) -> None:
            first = wave.span.start
            parts = spans(0, wave.by_columns.programs, 1 if threads == 1 else threads * _TASKS_PER_THREAD)
            tasks = [*zip(wave.by_columns.by_programs(parts), (first + part.start for part in parts), strict=True)]
            watch.map(lambda task: self._fit_by_columns(*task), tasks, threads)
            watch.map(lambda number: self._fit_by_rows(programs, first + number), wave.row_numbers, threads)

        planner.each_wave(fit_wave, options.threads, _WAVE)

    def _fit_by_columns(self, task: ColumnTask, first: int) -> None:
        """Fits the programs of a task, of which the first has the number `first`."""
        layout = task.layout.copy()
        layout.places = {source: place for source, place in layout.places.items() if source.name in task.data.columns}
        indices = [NO_PARAMETER] * layout.width
        for source in task.layout.places.keys() - layout.places.keys():
            indices[task.layout.places[source]] = _INDICES[source.name]
        counts = self._counts[first : first + task.programs].tolist()
        values = self._values_of(first, first + task.programs)
        request = pack_words([address_of(DERIVATIVE_RULES), self._steps, *indices, *counts]) + values.tobytes()
        feed = Feed(layout, task.data, self._scorer.watch.check, task.exact).add_target(
            self._target, self._root_weights
        )
        self._scorer.watch.check()
        values[:] = np.frombuffer(feed.fit(task.code, request))

    def _fit_by_rows(self, programs: Programs, number: int) -> None:
        """Fits one program that the column kernel cannot take. Its derivatives are estimated from differences."""
        code = programs.codes[number]
        values = self._values_of(number, number + 1)
        count = len(values)
        triangle = np.tril_indices(count + 1)
        state = np.zeros(Fit.SIZE // WORD + 2 * count + 3 * len(triangle[0]))
        _, best, trial, gram, _ = np.split(state, np.cumsum([Fit.SIZE // WORD, count, count, len(triangle[0])]))
        fit = Fit(state.data.cast("B"), 0)
        fit.count = count
        fit.steps_left = self._steps if count else -1
        trial[:] = values
        while fit.steps_left >= 0:
            with np.errstate(all="ignore"):
                columns = self._residual_and_derivatives(code, trial)
                gram[:] = (columns @ columns.T)[triangle]
            _advance_fit()(address_of(state))
        values[:] = best

    def _residual_and_derivatives(self, code: Source | Program, values: Floats) -> Floats:
        results = self._predict(code, values)
        columns: Floats = np.zeros((len(values) + 1, len(results)))
        columns[0] = results - self._target
        for index, value in enumerate(values if np.isfinite(results).all() else ()):
            nudged = values.copy()
            nudged[index] += _NUDGE * (abs(value) or 1.0)
            columns[index + 1] = (self._predict(code, nudged) - results) / (nudged[index] - value)
        return columns if self._root_weights is None else columns * self._root_weights

    def _predict(self, code: Source | Program, values: Sequence[float] | Floats) -> Floats:
        options = self._with_inputs(dict(zip(PARAMETER_NAMES, map(float, values), strict=False)))
        results: Floats = dataclasses.replace(self._scorer, options=options).predict(Programs([code], False))[0]
        return results


@functools.cache
def _advance_fit() -> Callable[..., int]:
    return shared_kernels().entry("advance_fit")
