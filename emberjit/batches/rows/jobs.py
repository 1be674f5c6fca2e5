"""Prepares one program of a batch: compiles it, and matches its names with the columns."""

import dataclasses
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

from emberc import EmberError, Program
from emberc.watching import watched_by
from emberjit.batches.data.table import InputTable
from emberjit.batches.names.binding import Binder
from emberjit.batches.names.scope import ChunkGlobals
from emberjit.batches.names.usage import usage_of
from emberjit.batches.options import Options
from emberjit.batches.rows.images import RowImage, set_up
from emberjit.batches.watch import Watch
from emberjit.runtime.loading.sources import Source, program_within

if TYPE_CHECKING:
    from emberjit.batches.columns import ColumnProgram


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

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it without its image and its stream, which belong to this process."""
        return BatchJob, (self.program, self.error, self.columns, self.scope, self.plan)

    def plan_columns(self, table: InputTable, options: Options, predicts: bool) -> "ColumnProgram | str":
        """Returns its plan for the column kernel, or the reason why it must run by rows. `score` predicts."""
        if options.forces_rows:
            return "that path was asked for"
        if not table.is_given:
            return "there is no data"
        if self.scope.guard:
            return "it may reach any global"
        from emberjit.batches.columns import plan

        assert self.program
        return plan(self.program, options.function, table.read(self.columns), options.inputs, options.limits, predicts)

    def image_for(self, options: Options, watch: Watch) -> RowImage:
        """Returns the image that was kept, or else runs set-up again."""
        assert self.program
        return self.image or set_up(self.program, self.columns, self.scope, options, watch, self.stdout)


def prepare(
    code: Source | Program, table: InputTable, options: Options, watch: Watch, stdout: IO[Any] | None
) -> BatchJob:
    """Compiles a program and checks its names. With a function, it also runs set-up."""
    try:
        watch.check()
        program = program_within(code, watch)
        if options.function is not None or table.is_given:
            with watched_by(watch.check):
                usage_of(program)  # It is worked out only once, so it is done here, on the clock.
        job = BatchJob(program, stdout=stdout)
        if options.function is not None:
            binder = Binder(program, table, options)
            if table.is_given:
                job.scope = binder.function_scope()
            job.image = image = job.image_for(options, watch)
            job.columns = image.columns
            binder.check_function(image.columns, image.reads_varargs, image.global_names)
        elif table.is_given:
            job.program, job.columns, job.scope = Binder(program, table, options).bind_chunk()
        return job
    except EmberError as error:
        return BatchJob(error=error.with_traceback(None))
