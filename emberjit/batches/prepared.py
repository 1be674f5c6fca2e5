"""A prepared rule: programs that are set up once, and then called on table after table."""

import collections
import operator
import threading
import uuid
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Final, NamedTuple

from emberc import EmberError
from emberjit.batches.data.objects import Converters
from emberjit.batches.data.table import Data, InputTable
from emberjit.batches.names.binding import Binder
from emberjit.batches.options import Options
from emberjit.batches.result import BatchResult, Path
from emberjit.batches.rows.jobs import BatchJob, prepare_job
from emberjit.batches.rows.outcomes import set_up_error
from emberjit.batches.running import Batch, Plan, Streams
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError, ConversionError, LimitExceeded
from emberjit.runtime.loading.sources import program_within

_MOST_BINDINGS: Final = 16
_MOST_PLANS: Final = 64
_LAST_ROW: Final = 1 << 59

_received: Final = collections.deque["Rule"](maxlen=4)
"""The rules that were last unpickled. A cluster sends one again with every task, and this spares its set-up."""


class _Binding(NamedTuple):
    """Holds the jobs for the tables that have certain names of columns."""

    jobs: list[BatchJob]
    needed: tuple[str, ...]
    refused: tuple[str, ...]
    """The columns that a guard stands in for, since they could not be converted."""
    plans: dict[Hashable, tuple[list[BatchJob], list[Path]]]
    """By the types of the needed columns."""

    def read(self, table: InputTable) -> Data | None:
        """Converts the needed columns, or returns None if the table is one that these jobs do not suit."""
        try:
            return table.read(self.needed) if not self.refused or all(map(table.refusal, self.refused)) else None
        except (ColumnError, ConversionError):
            return None


def _types_of(data: Data) -> Hashable:
    """Returns all about some columns that a plan for the column kernel depends on."""
    return tuple(
        [
            (each.values.dtype, each.missing is None, each.strings is None, each.pool is None)
            for each in data.columns.values()
        ]
    )


def _is_lasting(error: EmberError | None) -> bool:
    """Says whether a job with this error, or none, would come out the same on any table with the same names."""
    return not (isinstance(error, ConversionError) or (isinstance(error, LimitExceeded) and error.kind == "seconds"))


class Rule(Batch):
    """Programs that are ready to run on any number of tables. `prepare` makes one.

    Several threads may call it at once. It pickles, and set-up then runs once in the process that receives it.
    """

    def __init__(
        self, programs: Any, options: Options, executor: Executor | None, stdout: Streams, progress: bool | None
    ) -> None:
        super().__init__(programs, options, executor, stdout)
        self._progress = progress
        self._identity = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._started: dict[int, BatchJob] = {}
        """Each program that has been compiled, with its image or its error once it has been set up."""
        self._bindings: dict[Hashable, _Binding] = {}

    def __repr__(self) -> str:
        function = f" '{self._options.function}'" if self._options.function else ""
        return f"<Rule{function}{f' returning {self._options.returns}' if self._options.returns else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it without its executor, its streams and its progress bar."""
        programs = self._codes[0] if self._is_single else self._codes
        return _receive, (self._identity, programs, self._options, self._options.converters)

    def __dask_tokenize__(self) -> str:
        return self._identity

    def __call__(self, data: Any = None, *, first_row: int = 0) -> BatchResult:
        """Runs on each row of a table, as `batch` does. `first_row` numbers the rows, for `math.random` and errors."""
        if not 0 <= (first_row := operator.index(first_row)) < _LAST_ROW:
            raise ValueError(f"first_row cannot be {first_row}")
        return self.run(self._options.open(data), Watch(self._options.limits, self._progress), first_row)

    def stream(self, source: Any, *, keep: Sequence[str] = (), first_row: int = 0) -> Any:
        """Runs on a source a chunk at a time, and returns a `pyarrow.RecordBatchReader` of what `to_arrow` would give.

        The source is any Arrow stream, a Polars LazyFrame, a DuckDB relation, a pyarrow dataset, a Parquet file or its
        path, or an iterable of tables. The columns in `keep` are copied from it, ahead of the results.
        """
        from emberjit.batches.streams import open_stream

        if not self._is_single:
            raise TypeError("a stream takes one program, not a list of them")
        return open_stream(self, self._options, source, keep, first_row)

    def columns_read(self, data: Any) -> tuple[str, ...]:
        """Returns the columns of a table that the rule reads, or raises the reason why it cannot run on them."""
        return tuple(self._plan(self._options.open(data), Watch(self._options.limits)).data.columns)

    def set_up(self) -> None:
        """Compiles each program and runs its set-up. It raises the first error, unless errors are collected."""
        options = self._options
        watch = Watch(options.limits)
        numbers = range(len(self._codes))
        watch.map(lambda number: self._start(number, watch), numbers, options.threads if options.function else 1)
        for number in numbers:
            if (job := self._started.get(number)) and job.error and not options.collects:
                raise self._placed(job.error, number, None)

    def _start(self, number: int, watch: Watch) -> None:
        """Compiles and sets up one program. One that computes the names of globals must see a table's first."""
        options = self._options
        job = BatchJob(stdout=self._streams[number])
        try:
            self._codes[number] = job.program = program_within(self._codes[number], watch)
            if options.function and not Binder(job.program, InputTable(None), options).computes_names():
                job.image = job.image_for(options, watch)
        except EmberError as error:
            job = BatchJob(error=set_up_error(error))
        self._started[number] = job

    def _bind(self, number: int, table: InputTable, watch: Watch) -> BatchJob:
        started = self._started.get(number) or BatchJob()
        if started.error:
            return started
        image = started.image
        job = prepare_job(self._codes[number], table, self._options, watch, self._streams[number], image)
        job.idle_runners = [] if image is None or started.idle_runners is None else started.idle_runners
        if self._options.function:
            self._started[number] = job if job.image else started
        elif job.program:
            try:
                job.image = job.image_for(self._options, watch)
            except EmberError as error:
                return BatchJob(error=set_up_error(error))
        return job

    def _plan(self, table: InputTable, watch: Watch) -> Plan:
        """Does what `Batch` does, once for each set of names and types of columns."""
        key = table.names if table.is_given else None
        binding = self._bindings.get(key)
        data = binding.read(table) if binding else None
        if binding is None or data is None:
            binding = self._binding_for(key, table, watch)
            data = table.read(binding.needed)
        known = binding.plans.get(types := _types_of(data))
        if known is None:
            known = self._choose_paths(binding.jobs, table, watch)[:2]
            if not watch.is_over:
                _remember(binding.plans, types, known, _MOST_PLANS)
        return Plan(*known, data)

    def _binding_for(self, key: Hashable, table: InputTable, watch: Watch) -> _Binding:
        """Matches the programs with a table's columns, unless another thread has just done so."""
        with self._lock:
            if (binding := self._bindings.get(key)) and binding.read(table):
                return binding
            jobs = self._bind_all(table, watch)
            needed = _distinct(name for job in jobs for name in job.columns)
            guards = [job.scope.guard for job in jobs if job.scope.guard and not self._options.function]
            refused = _distinct(name for guard in guards for name in guard.refusals if name in table)
            binding = _Binding(jobs, needed, refused, {})
            if all(_is_lasting(job.error) for job in jobs):
                _remember(self._bindings, key, binding, _MOST_BINDINGS)
            return binding


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _remember(cache: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    if len(cache) >= most:
        cache.clear()
    cache[key] = value


def _receive(identity: str, programs: Any, options: Options, converters: Converters) -> Rule:
    """Unpickles a rule. Its set-up waits for the first call, since a scheduler may only pass it on."""
    for rule in _received.copy():
        if rule._identity == identity:
            return rule
    options.converters = converters
    rule = Rule(programs, options, None, None, progress=False)
    rule._identity = identity
    _received.append(rule)
    return rule
