"""Takes a call of `score`, `predict` or `fit` from the caller's arguments to its result."""

import functools
import operator
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import IO, Any, Final, NamedTuple

import numpy as np

from emberc import Program
from emberjit.batches.data.objects import Converters
from emberjit.batches.options import Options
from emberjit.batches.running import check_destinations
from emberjit.batches.scoring.fitting import fit_programs
from emberjit.batches.scoring.losses import make_loss, without_target
from emberjit.batches.scoring.scorer import Scorer
from emberjit.batches.scoring.waves import Programs
from emberjit.batches.watch import Watch
from emberjit.limits import Limits
from emberjit.policy import Engine
from emberjit.runtime.loading.sources import Source
from emberkit.worker.cores import usable_processors

_KEPT_OPTIONS: Final = 16


class Settings(NamedTuple):
    """The arguments of `Options`, as the caller gave them."""

    function: str | None
    on_error: str
    threads: int | None
    inputs: Mapping[str, Any] | None
    limits: Limits | None
    engine: Engine
    modules: Mapping[str, Source | Program] | None
    seed: int
    path: str
    converters: Converters

    def options(self) -> Options:
        """Returns the checked options. A search repeats them at every call, so those that cannot change are kept."""
        has_no_objects = self.inputs is None and self.modules is None and self.converters is None
        if has_no_objects and isinstance(self.engine, str) and not self.function:
            return _kept_options(self.threads or usable_processors(), *self)
        return _new_options(*self)

    def with_inputs(self, more: Mapping[str, Any]) -> Options:
        """Returns the checked options, with some further inputs."""
        return self._replace(inputs={**(self.inputs or {}), **more}).options()


def _new_options(*settings: Any) -> Options:
    *others, converters = settings
    options = Options(*others, converters=converters)
    options.collects = False  # One failing row settles a program's score.
    return options


@functools.lru_cache(_KEPT_OPTIONS, typed=True)
def _kept_options(threads: int, *settings: Any) -> Options:
    return _new_options(*settings)


def open_scorer(
    data: Any, settings: Settings, exact: bool, executor: Executor | None, stdout: IO[Any] | None, progress: bool | None
) -> Scorer:
    """Checks the options, starts the clock and opens the table."""
    options = settings.options()
    check_destinations(executor, (stdout,))
    watch = Watch(options.limits, progress)
    return Scorer(options.open(data), options, bool(exact), watch, executor, stdout)


def score(given: Any, scorer: Scorer, settings: Settings, name: str, target: Any, weights: Any, scales: bool) -> Any:
    """Does the work of `score`, with the loss of this name."""
    programs = Programs.of(given)
    loss = make_loss(name, scorer.table, target, weights, scales)
    scorer.table = without_target(scorer.table, target, loss)
    losses = scorer.score(programs, loss)
    if settings.on_error == "raise":
        scorer.raise_first_error(programs, np.isinf(losses))
    return losses[0] if programs.is_single else losses


def predict(given: Any, scorer: Scorer, settings: Settings) -> Any:
    """Does the work of `predict`."""
    programs = Programs.of(given)
    results = scorer.predict(programs)
    if settings.on_error == "raise":
        scorer.raise_first_error(programs, np.isnan(results.max(axis=1, initial=0)))
    return results[0] if programs.is_single else results


def fit(given: Any, scorer: Scorer, settings: Settings, target: Any, weights: Any, steps: int) -> Any:
    """Does the work of `fit`."""
    if (steps := operator.index(steps)) < 0:
        raise ValueError(f"steps must be at least 0, not {steps}")
    programs = Programs.of(given)
    loss = make_loss("mse", scorer.table, target, weights)
    scorer.table = without_target(scorer.table, target, loss)
    fitted = fit_programs(programs, scorer, loss, steps, settings.with_inputs)
    return fitted[0] if programs.is_single else fitted
