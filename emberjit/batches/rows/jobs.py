"""One program of a batch: compiling it, and matching its names with the columns."""

import dataclasses
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

from emberc import EmberError, Program
from emberjit.batches.data.table import Table
from emberjit.batches.names.binding import Binder
from emberjit.batches.names.scope import Scope
from emberjit.batches.options import Options
from emberjit.batches.rows.images import Image, set_up
from emberjit.batches.watch import Watch
from emberjit.errors import ColumnError
from emberjit.runtime.sources import Source, as_program

if TYPE_CHECKING:
    from emberjit.batches.columns import ColumnProgram


@dataclasses.dataclass
class Job:
    """It has a program, or else the error that kept it from running."""

    program: Program | None = None
    error: EmberError | None = None
    columns: Sequence[str] = ()
    scope: Scope = dataclasses.field(default_factory=Scope)
    plan: "ColumnProgram | None" = None
    image: Image | None = None
    stdout: IO[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.program, self.error, self.columns, self.scope, self.plan)

    def image_for(self, options: Options, watch: Watch) -> Image:
        assert self.program
        return self.image or set_up(self.program, self.columns, self.scope, options, watch, self.stdout)


def prepare(code: Source | Program, table: Table, options: Options, watch: Watch, stdout: IO[Any] | None) -> Job:
    """Compiles a program and checks its names. With a function, it also runs set-up."""
    try:
        if watch.is_over:
            raise watch.out_of_time()
        program = as_program(code)
        if options.function is not None:
            return _prepare_function(program, table, options, watch, stdout)
        if not table.is_given:
            return Job(program, stdout=stdout)
        program, columns, scope = Binder(program, table, options).bind_chunk()
        return Job(program, columns=columns, scope=scope, stdout=stdout)
    except EmberError as error:
        return Job(error=error.with_traceback(None))


def _prepare_function(program: Program, table: Table, options: Options, watch: Watch, stdout: IO[Any] | None) -> Job:
    binder = Binder(program, table, options)
    scope = binder.function_scope() if table.is_given else Scope()
    image = set_up(program, (), scope, options, watch, stdout)
    if image.reads_varargs and table.is_given:
        advice = "give it a parameter for each column, and pass those on"
        raise ColumnError(f"{program.name}: '{options.function}' reads '...', which names no column: {advice}")
    binder.check_function(image.columns, image.global_names)
    return Job(program, columns=image.columns, scope=scope, image=image, stdout=stdout)
