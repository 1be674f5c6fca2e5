"""Prepares one program of a batch: compiles it, and matches its names with the columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from emberc import EmberError, Program
from emberc.watching import watched_by
from emberjit.batches.data.sources import address_of
from emberjit.batches.data.table import Data, InputTable
from emberjit.batches.names.binding import Binder
from emberjit.batches.names.scope import ChunkGlobals
from emberjit.batches.names.usage import usage_of
from emberjit.batches.options import Options
from emberjit.batches.rows.images import RowImage, set_up
from emberjit.batches.rows.outcomes import Outcomes, set_up_error
from emberjit.batches.rows.writer import Writer
from emberjit.batches.values.store import Cells
from emberjit.batches.watch import Watch
from emberjit.runtime.loading.sources import Source, program_within
from emberjit.runtime.template import shared_kernels

if TYPE_CHECKING:
    from emberjit.batches.columns import ColumnProgram
    from emberjit.batches.rows.runner import RowRunner


@dataclasses.dataclass
class BatchJob:
    """Holds a program that is ready for its rows, or else the error that kept it from running."""

    program: Program | None = None
    error: EmberError | None = None
    columns: Sequence[str] = ()
    scope: ChunkGlobals = dataclasses.field(default_factory=ChunkGlobals)
    plan: "ColumnProgram | None" = None
    image: RowImage | None = None
    stdout: IO[Any] | None = None
    aliases: Mapping[str, str] | None = None
    """With `arguments`, the column that each parameter stands for."""
    source: Source | None = None
    """What to compile, for a job that has no program yet."""
    idle_runners: "list[RowRunner] | None" = None
    """A prepared rule keeps its runners from call to call."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it without its image, its stream and its runners, which belong to this process."""
        return BatchJob, (
            self.program,
            self.error,
            self.columns,
            self.scope,
            self.plan,
            None,
            None,
            self.aliases,
            self.source,
        )

    def _as_parameters(self, data: Data) -> Data:
        """Names columns as the function does."""
        if self.aliases is None:
            return data
        return Data(data.rows, {parameter: data.columns[name] for parameter, name in self.aliases.items()})

    def plan_columns(self, table: InputTable, options: Options, predicts: bool) -> "ColumnProgram | str":
        """Returns its plan for the column kernel, or the reason why it must run by rows. `score` predicts."""
        if options.forces_rows:
            return "that path was asked for"
        if options.is_scan:
            return "a scan's rows depend on one another"
        if not table.is_given:
            return "there is no data"
        if self.scope.guard:
            return "it may reach any global"
        if self.aliases is not None and len(self.aliases) != len(self.columns):
            return "its arguments are not one for each parameter"
        from emberjit.batches.columns import plan

        assert self.program
        data = self._as_parameters(table.read(self.columns))
        return plan(self.program, options.function, data, options.inputs, options.limits, predicts)

    def run_plan(self, data: Data, part: Outcomes, options: Options, watch: Watch) -> None:
        """Runs rows on the column kernel. Those that fail there, or do not fit `returns`, stay pending."""
        assert self.plan
        tags, payloads = part.tags[0], part.payloads[0]
        self.plan.run(self._as_parameters(data), 0, data.rows, tags, payloads, part.fuel[0], lambda: watch.is_over)
        if self.plan.labels:
            part.store.absorb(self.plan.labels, Cells(tags, payloads))
        returns = options.returns
        if returns and (self.plan.tag is None or not returns.shape.as_is >> self.plan.tag & 1):
            writer = Writer(returns)
            writer.point_at(part.store)
            shared_kernels().fit_plain_results(writer.address, address_of(tags), address_of(payloads), data.rows)

    def image_for(self, options: Options, watch: Watch) -> RowImage:
        """Returns the image that was kept, or else runs set-up again."""
        if self.image:
            return self.image
        program = self.program or program_within(self.source or "", watch)
        return set_up(program, self.columns, self.scope, options, watch, self.stdout)


def prepare_job(
    code: Source | Program,
    table: InputTable,
    options: Options,
    watch: Watch,
    stdout: IO[Any] | None,
    image: RowImage | None = None,
) -> BatchJob:
    """Compiles a program and checks its names. With a function, it also runs set-up, unless given the image."""
    try:
        watch.check()
        program = program_within(code, watch)
        if options.function is not None or table.is_given:
            with watched_by(watch.check):
                usage_of(program)  # It is worked out only once, so it is done here, on the clock.
        job = BatchJob(program, image=image, stdout=stdout)
        if options.function is not None:
            binder = Binder(program, table, options)
            if table.is_given:
                job.scope = binder.function_scope()
            job.image = image = job.image_for(options, watch)
            job.columns = image.columns
            if options.arguments is not None:
                job.aliases = dict(zip(image.parameters, image.columns, strict=False))
            binder.check_function(image.parameters, image.reads_varargs, image.global_names)
        elif table.is_given:
            job.program, job.columns, job.scope = Binder(program, table, options).bind_chunk()
        return job
    except EmberError as error:
        return BatchJob(error=set_up_error(error))
