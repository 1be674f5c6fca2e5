"""Decides what each global of a program stands for: a column, an input, the library, or a mistake."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Final, NamedTuple

from emberc import Program
from emberc.bytecode.opcodes import decode, encode
from emberjit.abi.codes import BOUND, BUILTIN, CLOSURE, TABLE
from emberjit.batches.data.table import Table
from emberjit.batches.names.scope import Guard, Scope, alias_of
from emberjit.batches.names.usage import Read, Use, usage_of
from emberjit.batches.options import Options
from emberjit.errors import ColumnError
from emberjit.runtime.backend import Backend
from emberjit.runtime.template import new_memory
from emberkit.properties import cached_property

_LIBRARY_USES: Final = {TABLE: Use.INDEXED, **dict.fromkeys((BUILTIN, BOUND, CLOSURE), Use.CALLED)}


class Binding(NamedTuple):
    program: Program
    """The one to run. It reads the library under an alias wherever a column has taken the name."""
    columns: tuple[str, ...]
    scope: Scope


@functools.cache
def _library() -> dict[str, Use]:
    """For each table and function of the library, the use that shows it to be meant."""
    memory = new_memory(Backend())
    table = memory.state.globals
    tags = [tag for _, (tag, _) in memory.pairs_in(table)]
    return {
        name: _LIBRARY_USES[tag] for name, tag in zip(memory.names_in(table), tags, strict=True) if tag in _LIBRARY_USES
    }


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


class Binder:
    """For one program and one table."""

    def __init__(self, program: Program, table: Table, options: Options) -> None:
        self._program = program
        self._table = table
        self._options = options
        self._usage = usage = usage_of(program)
        self._inputs = options.inputs or {}
        self._library_reads: dict[str, list[Read]] = {}
        """The reads that mean the library, whatever columns there are."""
        self._wanted: set[str] = set()
        """The names that mean a column, if there is one."""
        for name, reads in usage.reads.items():
            if self._is_library(name):
                self._library_reads[name] = [read for read in reads if self._means_library(read)]
            if len(self._library_reads.get(name, ())) < len(reads):
                self._wanted.add(name)

    def _is_library(self, name: str) -> bool:
        return name in _library() and name not in self._inputs and name not in self._usage.assigned

    def _means_library(self, read: Read) -> bool:
        """A cell cannot be called, and has no fields. A name that `score` withholds is no column."""
        if read.name in self._table.withheld and not self._is_data(read):
            return True
        return _library()[read.name] in read.uses and Use.AS_DATA not in read.uses

    def _is_data(self, read: Read) -> bool:
        return Use.AS_DATA in read.uses or any(name in self._table for name in read.compared_with)

    def _needs_column(self, name: str) -> bool:
        """Says whether the program uses a name of the library in a way that only a column would suit."""
        if not self._is_library(name) or name == "_G":
            return False
        reads = [read for read in self._usage.reads[name] if _library()[name] not in read.uses]
        if any(map(self._is_data, reads)):
            return True
        if len(reads) < len(self._usage.reads[name]):
            return False
        is_only_tested = set().union(*(read.uses for read in reads)) == {Use.TESTED}
        return is_only_tested or any(_spelling(each) == name != each for each in self._table.names)

    def _reads_library(self, name: str) -> bool:
        is_column = self._options.function is None and name in self._table
        return bool(self._library_reads.get(name) if is_column else name in self._usage.reads)

    @cached_property
    def _computes_names(self) -> bool:
        """Whether the program itself may read a global whose name is not in its code."""
        has_route = self._reads_library("load") or self._reads_library("package")
        return (
            self._usage.computes_names or has_route or (self._reads_library("require") and b"_G" in self._program.pool)
        )

    def _subject(self, name: str) -> str:
        return f"{self._program.name}: the global '{name}'"

    def _check_library_names(self) -> None:
        for name in sorted(self._usage.reads):
            if name not in self._table and self._needs_column(name):
                raise self._table.no_column(f"{self._subject(name)} is used as data, but", name)

    def bind_chunk(self) -> Binding:
        """Matches the globals with the columns. A chunk that may reach any global gets them all, and a guard."""
        table, usage = self._table, self._usage
        self._check_library_names()
        is_open = self._computes_names or self._reads_library("require")
        defined = usage.assigned | self._options.global_names
        is_guarded = is_open
        for name in sorted(self._wanted):
            if name in usage.assigned:
                # Only running it will show whether it reads the column, or what it has assigned.
                is_guarded |= name in table.withheld or (name in table and table.refusal(name) is not None)
            elif name in table:
                table.check(name)
            elif name not in defined and (name in table.withheld or not is_open):
                raise table.no_column(self._subject(name), name, defined)
        names = [name for name in table.names if is_open or name in self._wanted]
        aliased = tuple(name for name in names if self._library_reads.get(name))
        refusals = {name: str(error) for name in names if (error := table.refusal(name))}
        columns = tuple(name for name in names if name not in refusals)
        guard = self._guard(names, refusals, is_strict=True) if is_guarded else None
        return Binding(self._with_aliases(aliased), columns, Scope(aliased, guard))

    def function_scope(self) -> Scope:
        """Gives the scope for set-up, in which the columns are no globals."""
        self._check_library_names()
        if not self._computes_names:
            return Scope()
        return Scope((), self._guard((), {name: self._not_a_global(name) for name in self._table.names}, False))

    def check_function(self, parameters: Collection[str], defined: Callable[[], Collection[str]]) -> None:
        """Checks, after set-up, that every column reaches the function through a parameter."""
        program, table = self._program, self._table
        # A forgotten parameter would be nil on every row, which a rule with a default would hide.
        for name in sorted(self._usage.reads.keys() - self._usage.assigned - self._inputs.keys()):
            if name in table and (name not in defined() or self._needs_column(name)):
                raise ColumnError(f"{program.name}: {self._not_a_global(name)}")
            if name in table.withheld and name not in defined():
                raise table.no_column(self._subject(name), name)
        for name in parameters:
            if name not in table:
                raise table.no_column(f"{program.name}: the parameter '{name}' of '{self._options.function}'", name)
            table.check(name)

    def _not_a_global(self, name: str) -> str:
        return f"the column '{name}' is read as a global: make it a parameter of '{self._options.function}'"

    def _guard(self, columns: Collection[str], refusals: Mapping[str, str], is_strict: bool) -> Guard:
        table = self._table
        withheld = {name: str(table.no_column(f"the global '{name}'", name)) for name in table.withheld}
        optional = {*self._usage.assigned.difference(withheld), *self._inputs}.difference(columns)
        return Guard(
            columns=dict.fromkeys(columns, True),
            optional=dict.fromkeys(sorted(optional.union(name for name in columns if name not in refusals)), True),
            refusals={**withheld, **refusals},
            numbered=table.numbered,
            is_strict=is_strict,
            has_modules=bool(self._options.modules),
        )

    def _with_aliases(self, names: Collection[str]) -> Program:
        program = self._program
        if not names:
            return program
        code = program.code.tolist()
        pool = list(program.pool)
        for name in names:
            for read in self._library_reads[name]:
                opcode, upvalue, _ = decode(code[read.offset])
                code[read.offset] = encode(opcode, upvalue, len(pool))
            pool.append(alias_of(name).encode())
        return Program(program.name, program.source, code, program.lines, pool, program.functions)
