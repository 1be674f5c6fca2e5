"""Decides what each global of a program stands for: a column, an input, the library, or a mistake."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Final

from emberc import Program
from emberc.bytecode.opcodes import decode, encode
from emberjit.abi.codes import BOUND, BUILTIN, CLOSURE, TABLE
from emberjit.batches.data.table import InputTable
from emberjit.batches.names.scope import ChunkGlobals, GlobalChecks, alias_of
from emberjit.batches.names.usage import Read, Use, usage_of
from emberjit.batches.options import Options
from emberjit.errors import ColumnError
from emberjit.runtime.backend import Backend
from emberjit.runtime.template import new_memory

_LIBRARY_USES: Final = {TABLE: Use.INDEXED, **dict.fromkeys((BUILTIN, BOUND, CLOSURE), Use.CALLED)}
_OTHER_LUAS: Final = frozenset("bit32 dofile getfenv jit loadfile loadstring newproxy setfenv unpack".split())
"""Globals of other Luas, which portable code tests for. They may be nil."""


@functools.cache
def _library() -> dict[str, Use]:
    """Returns, for each table and function of the library, the use which shows that it is meant."""
    memory = new_memory(Backend())
    table = memory.state.globals
    tags = [tag for _, (tag, _) in memory.pairs_in(table)]
    return {
        name: _LIBRARY_USES[tag] for name, tag in zip(memory.names_in(table), tags, strict=True) if tag in _LIBRARY_USES
    }


def _spelling(name: str) -> str:
    """Returns a name without its case and punctuation, so that `Type` and `type_` match `type`."""
    return re.sub(r"[\W_]", "", name).casefold()


def check_arguments(owner: str, parameters: Collection[str], table: InputTable, options: Options) -> None:
    """Raises an error unless each argument of the function has a column that can be read."""
    role = "parameter" if options.arguments is None else "argument"
    for name in parameters if options.arguments is None else options.arguments:
        if name not in table:
            raise table.no_column(f"{owner}: the {role} '{name}' of '{options.function}'", name)
        table.column(name)


class Binder:
    """Matches the names of one program with the columns of one table."""

    def __init__(self, program: Program, table: InputTable, options: Options) -> None:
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
        """Says whether the library has this name, and neither an input nor the program replaces it."""
        return name in _library() and name not in self._inputs and name not in self._usage.assigned

    def _means_library(self, read: Read) -> bool:
        """Says whether a read is of the library: a cell cannot be called, and has no fields."""
        if read.name in self._table.withheld and not self._is_data(read):
            return True
        return _library()[read.name] in read.uses and Use.AS_DATA not in read.uses

    def _is_data(self, read: Read) -> bool:
        """Says whether the value is used as a number or a string, or is compared with a column."""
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
        """Says whether any read of this name gets the library's value."""
        is_column = self._options.function is None and name in self._table
        return bool(self._library_reads.get(name) if is_column else name in self._usage.reads)

    def computes_names(self) -> bool:
        """Says whether the program itself may read a global whose name is not in its code."""
        if self._usage.computes_names or self._reads_library("load") or self._reads_library("package"):
            return True
        return self._reads_library("require") and b"_G" in self._program.pool

    def _subject(self, name: str) -> str:
        return f"{self._program.name}: the global '{name}'"

    def _check_library_names(self) -> None:
        """Raises `ColumnError` if a name of the library stands where a column is missing."""
        for name in sorted(self._usage.reads):
            if name not in self._table and self._needs_column(name):
                raise self._table.no_column(f"{self._subject(name)} is used as data, but", name)

    def bind_chunk(self) -> tuple[Program, tuple[str, ...], ChunkGlobals]:
        """Returns the program to run, the columns that it needs, and how its globals are to be set up.

        A chunk that may reach any global gets every column, and a guard. The program reads the library under an
        alias wherever a column has taken the name.
        """
        table = self._table
        usage = self._usage
        self._check_library_names()
        is_open = self.computes_names() or self._reads_library("require")
        defined = usage.assigned | self._options.global_names
        is_guarded = is_open
        refusals = {}
        for name in sorted(self._wanted):
            if name in usage.assigned:
                # Only running it will show whether it reads the column, or what it has assigned.
                is_guarded |= name in table.withheld or (name in table and table.refusal(name) is not None)
            elif name in table:
                table.column(name)
            elif name not in defined and not self._is_probe(name):
                if name in table.withheld or not is_open:
                    raise table.no_column(self._subject(name), name, defined)
                if name.encode(errors="surrogateescape") not in usage.literals:  # Or it may be set by that string.
                    refusals[name] = str(table.no_column(f"the global '{name}'", name, defined))
        names = [name for name in table.names if is_open or name in self._wanted]
        aliased = tuple(name for name in names if self._library_reads.get(name))
        refusals |= {name: str(error) for name in names if (error := table.refusal(name))}
        columns = tuple(name for name in names if name not in refusals)
        # A chunk that sets globals by computed names may well look for them first.
        guard = self._guard(names, refusals, is_strict=not usage.assigns_computed) if is_guarded else None
        return self._with_aliases(aliased), columns, ChunkGlobals(aliased, guard)

    def _is_probe(self, name: str) -> bool:
        """Says whether the chunk only asks which Lua it runs on, as in `unpack or table.unpack`."""
        if name not in _OTHER_LUAS or name in map(_spelling, (*self._table.names, *self._table.withheld)):
            return False
        return not any(map(self._is_data, self._usage.reads[name]))

    def function_scope(self) -> ChunkGlobals:
        """Returns the scope for set-up, in which the columns are no globals."""
        self._check_library_names()
        if not self.computes_names():
            return ChunkGlobals()
        refusals = {name: self._not_a_global(name) for name in self._table.names}
        return ChunkGlobals(guard=self._guard((), refusals, is_strict=False))

    def check_function(
        self, parameters: Collection[str], reads_varargs: bool, defined: Callable[[], Collection[str]]
    ) -> None:
        """Checks, after set-up, that every column reaches the function through a parameter."""
        program = self._program
        table = self._table
        arguments = self._options.arguments
        if arguments is not None and len(arguments) < len(parameters):
            counts = f"has {len(parameters)} parameters, but `arguments` names only {len(arguments)}"
            raise ColumnError(f"{program.name}: '{self._options.function}' {counts}")
        if reads_varargs and table.is_given and arguments is None:
            advice = "give it a parameter for each column, or list the columns in `arguments`"
            raise ColumnError(
                f"{program.name}: '{self._options.function}' reads '...', which names no column: {advice}"
            )
        # A forgotten parameter would be nil on every row, which a rule with a default would hide.
        for name in sorted(self._usage.reads.keys() - self._usage.assigned - self._inputs.keys()):
            if name in table and (name not in defined() or self._needs_column(name)):
                raise ColumnError(f"{program.name}: {self._not_a_global(name)}")
            if name in table.withheld and name not in defined():
                raise table.no_column(self._subject(name), name)
        check_arguments(program.name, parameters, table, self._options)

    def _not_a_global(self, name: str) -> str:
        return f"the column '{name}' is read as a global: make it a parameter of '{self._options.function}'"

    def _guard(self, columns: Collection[str], refusals: Mapping[str, str], is_strict: bool) -> GlobalChecks:
        """Returns the checks to make as the chunk runs. `refusals` has a message for each name that cannot be read."""
        table = self._table
        withheld = {name: str(table.no_column(f"the global '{name}'", name)) for name in table.withheld}
        may_be_nil = (self._usage.assigned | _OTHER_LUAS).difference(withheld).union(self._inputs, columns)
        return GlobalChecks(
            columns=dict.fromkeys(columns, True),
            optional=dict.fromkeys(sorted(may_be_nil.difference(refusals)), True),
            refusals={**withheld, **refusals},
            numbered=table.numbered,
            is_strict=is_strict,
            has_modules=bool(self._options.modules),
        )

    def _with_aliases(self, names: Collection[str]) -> Program:
        """Returns the program with its reads of these parts of the library turned to their aliases."""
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
