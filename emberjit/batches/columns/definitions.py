"""Words that are defined in Lua, and the column code that the translator of formulas copies in for each call."""

import dataclasses
import functools
from typing import Final

from emberc import Program
from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.column_jobs import Template
from emberjit.abi.columns import IMMEDIATE, Operation
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.batches.columns.code import pack_code, pack_words
from emberjit.batches.columns.nodes import NONE, NeedsRows
from emberjit.batches.columns.semantics import Value, only
from emberjit.batches.columns.tracing import MATH, Tracer
from emberjit.runtime.loading.sources import compile

MOST_ARITY: Final = 16

_MOST_MIXED_ARITY: Final = 4
"""A word with more arguments has a template only for floats, since each argument doubles the choices."""
_KEPT_DEFINITIONS: Final = 1024


@dataclasses.dataclass(frozen=True)
class Definition:
    """A word of a vocabulary that is written in Lua."""

    name: str
    arity: int
    source: str
    """An expression whose value is the function. It needs no other word."""


@functools.lru_cache(_KEPT_DEFINITIONS)
def templates_of(definition: Definition) -> bytes:
    """Returns a `Template` for each set of argument types with which a word cannot fail, and gives one type of number.

    A formula that calls it in any other way is planned alone, from its source.
    """
    program = compile(f"return {definition.source}", definition.name)
    choices = 1 << definition.arity if definition.arity <= _MOST_MIXED_ARITY else 1
    return b"".join(_template(program, definition.arity, integers) for integers in range(choices)) + bytes(
        Template.SIZE
    )


def _read_global(name: str) -> Value:
    if name != "math":
        raise NeedsRows(f"it reads the global `{name}`")
    return MATH


def _template(program: Program, arity: int, integers: int) -> bytes:
    """Traces a call in which the arguments with a bit in `integers` are integers. Returns nothing if it is unsuited."""
    try:
        tracer = Tracer(program, _read_global)
        functions = tracer.call(tracer.main, [])
        state = tracer.shared()
        kinds = [INTEGER if integers >> index & 1 else FLOAT for index in range(arity)]
        arguments = [only(kind, tracer.make(Operation.LOAD, place)) for place, kind in enumerate(kinds, 1)]
        results = tracer.call(functions[0], arguments) if functions else ()
        is_pure = tracer.failed == NONE and state.items() <= tracer.shared().items()
        match results:
            case [((kind, _, payload),)] if is_pure and kind in (INTEGER, FLOAT):
                *code, _ = tracer.write([], payload)
            case _:
                return b""
    except NeedsRows:
        return b""
    slots = -min([0, *(operand for opcode, operand in code if not opcode & IMMEDIATE)])
    # Each call is allowed for making the function and its strings too, which errs on the safe side.
    most_fuel = tracer.most_fuel + OBJECT_FUEL * len(program.pool) + len(program.source)
    return pack_words((len(code), integers, kind == INTEGER, most_fuel, slots)) + pack_code(code)
