"""The quick route to column code, for many programs at once. `kernels/batches/formulas.py` does the work."""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from emberc import Program
from emberc.bytecode.opcodes import GET_GLOBAL, OPCODES
from emberc.source import as_text
from emberjit.abi import columns
from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.columns import CONSTANT, IN_MEMORY, MATH_FUNCTION, MATH_TABLE, MOST_ARGUMENTS, NAME, REFUSED, UNKNOWN
from emberjit.abi.items import bits_of
from emberjit.batches.columns.kernel import Words
from emberjit.batches.columns.names import ColumnSource, Layout, Meaning, Stored
from emberjit.batches.columns.rules import DIVIDE_INTEGERS, FUNCTIONS, MATH_CONSTANTS, OPERATORS, OperatorRule
from emberjit.batches.columns.tracing import MATH
from emberjit.runtime.template import shared_kernels

_TERM_WORDS: Final = len(columns.Term.FIELDS)
_NO_TERM: Final = (UNKNOWN, 0, 0)
_POOL_TYPES: Final = {float: 0, int: 1, bytes: 2, tuple: 3}
_FUNCTION_NAMES: Final = sorted({name for name, _ in FUNCTIONS})


class Formulas(NamedTuple):
    """The code of many programs, end to end."""

    code: Words
    bounds: Words
    pool_starts: Words
    pool: Words
    """A `Term` for each constant."""
    names: Sequence[str]
    is_postfix: bool

    def reads(self) -> list[str]:
        """Lists the globals that any of them reads."""
        entries = (self.code >> 32) + np.repeat(self.pool_starts, np.diff(self.bounds))
        numbers = self.pool[:, 2].take(entries.compress(self.code.astype(np.uint8) == GET_GLOBAL))
        return [self.names[number] for number in np.flatnonzero(np.bincount(numbers)).tolist()]


class Translated(NamedTuple):
    """The code of all, and the fields of `abi.columns.Translated` for each."""

    code: Words
    starts: Words
    is_integer: Words
    fuel: Words
    varying_fuel: Words


def _bounds(parts: Sequence[Any]) -> Words:
    return np.fromiter(itertools.accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)


def make_pool(entries: Sequence[Any]) -> tuple[Words, list[str]]:
    """Returns the terms for a list of constants, and the distinct names among them."""
    objects = np.fromiter(entries, object, len(entries))
    types = np.frombuffer(bytes(map(_POOL_TYPES.__getitem__, map(type, entries))), np.uint8)
    floats, integers, strings = (np.flatnonzero(types == _POOL_TYPES[each]) for each in (float, int, bytes))
    texts = objects[strings].tolist()
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    pool = np.array([(CONSTANT, 0, 0), (CONSTANT, 1, 0), (NAME, 0, 0), _NO_TERM]).take(types, axis=0)
    pool[floats, 2] = objects[floats].astype(np.float64).view(np.int64)
    pool[integers, 2] = objects[integers]
    pool[strings, 2] = np.fromiter(map(numbers.__getitem__, texts), np.int64, len(texts))
    return pool, [*map(as_text, numbers)]


def gather(programs: Sequence[Program]) -> Formulas:
    """Joins the code and the constants of many programs."""
    codes = [each.code for each in programs]
    pools = [each.pool for each in programs]
    pool, names = make_pool(functools.reduce(operator.iadd, pools, []))
    code = np.concatenate(codes) if codes else np.empty(0, np.int64)
    return Formulas(code, _bounds(codes), _bounds(pools)[:-1], pool, names, is_postfix=False)


def _row(rule: OperatorRule | None) -> Sequence[int]:
    """Returns a rule as the kernel takes it. A formula cannot fail, so one that divides integers is refused."""
    if rule is None:
        return (1, REFUSED, REFUSED, 0, 0, 0)
    return rule._replace(on_integers=REFUSED) if rule.on_integers in DIVIDE_INTEGERS else rule


@functools.cache
def _rules() -> Words:
    rows = [_row(OPERATORS[name]) if (name := each.name.lower()) in OPERATORS else (0,) * 6 for each in OPCODES]
    rows += [_row(FUNCTIONS.get((name, count + 1))) for name in _FUNCTION_NAMES for count in range(MOST_ARGUMENTS)]
    return np.array(rows, np.int64)


def _field(name: str) -> Sequence[int]:
    """Returns the term for a field of `math`."""
    if name in _FUNCTION_NAMES:
        return MATH_FUNCTION, 0, len(OPCODES) + MOST_ARGUMENTS * _FUNCTION_NAMES.index(name)
    value = MATH_CONSTANTS.get(name)
    if value is None:
        return _NO_TERM
    return (CONSTANT, 1, value) if isinstance(value, int) else (CONSTANT, 0, bits_of(value))


def _variable(name: str, meaning: Meaning | None, layout: Layout) -> Sequence[int]:
    """Returns the term for a global."""
    if meaning == MATH:
        return MATH_TABLE, 0, 0
    match meaning:
        case Stored(kind, has_missing=False) if kind in (INTEGER, FLOAT):
            return IN_MEMORY, kind == INTEGER, layout.place(ColumnSource(name))
        case ((kind, _, int(payload)),) if kind in (INTEGER, FLOAT):
            return CONSTANT, kind == INTEGER, payload
    return _NO_TERM


def translate(formulas: Formulas, meanings: Mapping[str, Meaning], layout: Layout, is_for_score: bool) -> Translated:
    """Turns formulas into column code.

    `meanings` has every global that is read. The columns among them are added to `layout`.
    """
    count = len(formulas.pool_starts)
    names = formulas.names
    variables = np.array([_variable(name, meanings.get(name), layout) for name in names], np.int64)
    fields = np.array([_field(name) for name in names], np.int64)
    stack = np.empty((columns.MOST_SLOTS, _TERM_WORDS), np.int64)
    output = np.empty((columns.MOST_INSTRUCTIONS_PER_TOKEN * len(formulas.code) + count, 2), np.int64)
    outcomes = np.zeros((count, len(columns.TranslatedFormula.FIELDS)), np.int64)
    shared = np.zeros((columns.MOST_SHARED_CALLS, 2), np.int64)
    sources = {place: each for each, place in layout.places.items()}
    arrays = (*formulas[:4], variables, fields, _rules(), stack, output, outcomes, shared)
    job = np.array(
        [count, formulas.is_postfix, is_for_score, layout.width, *(each.ctypes.data for each in arrays), 0, 0, 0]
    )
    written = shared_kernels().translate_formulas(job.ctypes.data)
    for operation, place in shared[shared[:, 0] != 0].tolist():
        layout.place(sources[place]._replace(operation=operation))
    return Translated(output[:written], *outcomes.T)
