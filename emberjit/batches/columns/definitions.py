"""Functions that are defined in Lua, and their templates: the column code that is copied in for each call."""

import dataclasses
import functools
from typing import Final

from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.column_jobs import BOOLEANS, FLOATS, INTEGERS, MIXED, TYPE_BITS
from emberjit.abi.columns import IMMEDIATE, Operation
from emberjit.abi.prices import BYTES_PER_FUEL, OBJECT_FUEL
from emberjit.batches.columns.code import Step, pack_code, pack_words
from emberjit.batches.columns.nodes import NONE, ColumnStore, NeedsRows
from emberjit.batches.columns.semantics import BOOLEAN, Case, Value, only
from emberjit.batches.columns.tracing import MATH, Tracer
from emberjit.runtime.loading.sources import compile

MOST_ARITY: Final = 16

_KEPT_TEMPLATES: Final = 4096
_KINDS: Final = {FLOATS: FLOAT, INTEGERS: INTEGER, BOOLEANS: BOOLEAN}
_TYPES: Final = {frozenset([kind]): own for own, kind in _KINDS.items()} | {frozenset([INTEGER, FLOAT]): MIXED}
_NO_TEMPLATE: Final = pack_words((0, 0, 0, 0))


@dataclasses.dataclass(frozen=True)
class Definition:
    """A word of a vocabulary that is written in Lua."""

    name: str
    arity: int
    source: str
    """An expression whose value is the function. It needs no other word."""


PREDICTION: Final = Definition("prediction", 1, "function(a) return a end")
"""Its template also turns the result into a float."""


@functools.lru_cache(_KEPT_TEMPLATES)
def template_of(definition: Definition, types: int) -> bytes:
    """Returns a `Template` from its `length` on, with its code, for arguments of these types.

    It is empty if the call may fail, gives something else than a term can hold, or leaves anything changed. A formula
    that makes such a call is planned alone, from its source.
    """
    program = compile(f"return {definition.source}", definition.name)
    try:
        tracer = Tracer(program, _read_global)
        functions = tracer.call(tracer.main, [])
        state = tracer.shared()
        arguments = [_argument(tracer, index, types) for index in range(definition.arity)]
        results = tracer.call(functions[0], arguments) if functions else ()
        if len(results) != 1 or tracer.failed != NONE or not state.items() <= tracer.shared().items():
            return _NO_TEMPLATE
        result = only(FLOAT, tracer.prediction(results[0])) if definition is PREDICTION else results[0]
        result_type, code = _write(tracer, result)
    except NeedsRows:
        return _NO_TEMPLATE
    slots = -min([0, *(operand for opcode, operand in code if not opcode & IMMEDIATE)])
    # Each call is allowed for making the function and its strings too, which errs on the safe side.
    most_fuel = tracer.most_fuel + OBJECT_FUEL * len(program.pool) + len(program.source) // BYTES_PER_FUEL
    return pack_words((len(code), result_type, most_fuel, slots)) + pack_code(code)


def _read_global(name: str) -> Value:
    if name != "math":
        raise NeedsRows(f"it reads the global `{name}`")
    return MATH


def _argument(tracer: Tracer, index: int, types: int) -> Value:
    own_type = (types >> TYPE_BITS * index) % (1 << TYPE_BITS)
    word = tracer.make(Operation.LOAD, 2 * index + 1)
    if own_type != MIXED:
        return only(_KINDS[own_type], word)
    mask = tracer.make(Operation.LOAD, 2 * index + 2)
    return Case(INTEGER, mask, word), Case(FLOAT, tracer.invert(mask), word)


def _write(tracer: Tracer, result: Value) -> tuple[int, list[Step]]:
    """Returns a result's type, and the code that leaves it in the accumulator."""
    cases = {case.kind: case for case in result}
    result_type = _TYPES.get(frozenset(cases))  # type: ignore[arg-type]
    if result_type is None:
        raise NeedsRows("its result is not always a number, or always a boolean")
    if result_type != MIXED:
        return result_type, tracer.write([], result[0].payload)[:-1]
    _, mask, integer = cases[INTEGER]
    return MIXED, tracer.write([ColumnStore(mask, 1)], tracer.choose_float(mask, integer, cases[FLOAT].payload))[:-1]
