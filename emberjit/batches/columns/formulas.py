"""The quick route to column code, for many programs at once. Two jobs in `kernels/columns/` do the work."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberc import Program
from emberc.bytecode.opcodes import OPCODES
from emberc.source import as_text
from emberjit.abi import column_jobs as jobs
from emberjit.abi.codes import FLOAT, INTEGER
from emberjit.abi.column_jobs import CONSTANT, DEFINED_WORD, IN_MEMORY, MATH_FUNCTION, MATH_TABLE, MOST_ARGUMENTS
from emberjit.abi.items import bits_of
from emberjit.abi.recipes import CORE
from emberjit.batches.columns.code import pack_words
from emberjit.batches.columns.definitions import PREDICTION, Definition, template_of
from emberjit.batches.columns.names import ColumnSource, Layout, Meaning, Stored
from emberjit.batches.columns.rules import (
    CALLS,
    DIVIDE_INTEGERS,
    FUNCTIONS,
    MATH_CONSTANTS,
    OPERATORS,
    SYMBOLS,
    OperatorRule,
)
from emberjit.batches.columns.tracing import MATH
from emberjit.batches.data.sources import address_of
from emberjit.runtime.template import shared_kernels
from emberkit.structs import codec_of
from emberkit.workspace.jobs import ANY_SIZE, Job, finish

_GATHER: Final = Job(CORE, "gather_job", expansion=32)
_TRANSLATE: Final = Job(CORE, "translate_job", expansion=16)
_GATHERED: Final = codec_of(jobs.Gathered)
_TRANSLATED: Final = codec_of(jobs.Translated)
_CALL_SHAPE: Final = codec_of(jobs.CallShape)
_REFUSAL: Final = codec_of(jobs.Refusal)

_TYPES: Final = {FLOAT: jobs.FLOATS, INTEGER: jobs.INTEGERS}
_NO_TERM: Final = (jobs.UNKNOWN, 0, 0)
_FUNCTION_NAMES: Final = sorted({name for name, _ in CALLS})
_FIELDS: Final = {
    **{name: (MATH_FUNCTION, 0, len(OPCODES) + MOST_ARGUMENTS * at) for at, name in enumerate(_FUNCTION_NAMES)},
    **{
        name: (CONSTANT, jobs.INTEGERS, value) if isinstance(value, int) else (CONSTANT, jobs.FLOATS, bits_of(value))
        for name, value in MATH_CONSTANTS.items()
    },
}
"""The term for each field of `math`."""

_LONGEST_ITEM: Final = 1 << 20
"""A longer source or program is no formula, and is not worth copying."""


class Formulas(NamedTuple):
    """The tokens of many programs, end to end, and the names that they refer to."""

    tokens: bytes
    globals: tuple[str, ...]
    fields: tuple[str | Definition, ...]
    is_postfix: bool
    longest_name: int = 0
    """Of any program, which pays for it when it starts."""


class Translated(NamedTuple):
    """The column code of some formulas, end to end."""

    code: bytes
    refusals: list[tuple[int, int]]
    """The number of each formula that has no code, and how many bytes into the code it belongs."""
    is_integer: bool
    fuel: int
    varying_fuel: int
    """These three describe the last formula."""


def gather(programs: Sequence[object], check: Callable[[], object] = bool) -> Formulas:
    """Compiles sources, and joins their code with that of programs. Anything else becomes no formula.

    `check` is called every few milliseconds.
    """
    items = []
    sizes = []
    longest_name = 0
    for each in programs:
        if isinstance(each, Program) and len(each.packed) < _LONGEST_ITEM:
            items.append(each.packed)
            sizes.append(-len(each.packed))
            longest_name = max(longest_name, len(each.name))
        else:
            items.append(text := _source_bytes(each))
            sizes.append(len(text))
    compile_job = shared_kernels().address_of("compile_job")
    output = finish(_GATHER.steps(b"\0".join(items), pack_words(sizes), compile_job), check)
    size, global_count = _GATHERED.unpack_from(output)
    end = _GATHERED.size + size
    names = tuple(as_text(output[end:]).split("\0"))
    return Formulas(output[_GATHERED.size : end], names[:global_count], names[global_count:-1], False, longest_name)


def _source_bytes(code: object) -> bytes:
    """Returns source text as bytes, and anything else as an empty chunk."""
    if not isinstance(code, str | bytes) or len(code) >= _LONGEST_ITEM:
        return b""
    return code.encode("utf-8", "surrogateescape") if isinstance(code, str) else code


def _row(rule: OperatorRule | None, arguments: int) -> Sequence[int]:
    """Returns a rule as the kernel takes it. A formula cannot fail, so one that divides integers is refused."""
    if rule is None:
        return arguments, jobs.REFUSED, jobs.REFUSED, 0, 0, 0
    return rule._replace(on_integers=jobs.REFUSED) if rule.on_integers in DIVIDE_INTEGERS else rule


def _operator(opcode: int) -> Definition:
    """Returns an operator as a function. Any other opcode gets no arguments."""
    name, symbol = OPCODES[opcode].name.lower(), SYMBOLS.get(opcode, [""])[0]
    if OPCODES[opcode].pops == 1:
        return Definition(name, 1 if symbol else 0, f"function(a) return {symbol}a end")
    return Definition(name, 2 if symbol else 0, f"function(a, b) return a {symbol} b end")


_OPERATORS: Final = [*map(_operator, range(len(OPCODES)))]
_FUNCTIONS: Final = [
    Definition(name, count + 1, f"math.{name}") for name in _FUNCTION_NAMES for count in range(MOST_ARGUMENTS)
]
_BUILT_IN: Final = {jobs.AS_PREDICTION: PREDICTION, **dict(enumerate([*_OPERATORS, *_FUNCTIONS]))}
"""Each callee that is no word, for the types that no single operation takes."""
_RULES: Final = np.array(
    [_row(OPERATORS.get(each.name), each.arity) for each in _OPERATORS]
    + [_row(FUNCTIONS.get((each.name, each.arity)), each.arity) for each in _FUNCTIONS],
    np.int64,
)
_RULES_ADDRESS: Final = address_of(_RULES)


def _global_term(name: str, meaning: Meaning | None, layout: Layout, is_postfix: bool) -> Sequence[int]:
    if isinstance(meaning, Stored):
        is_number = meaning.kind in _TYPES and not meaning.has_missing
        return (IN_MEMORY, _TYPES[meaning.kind], layout.place(ColumnSource(name))) if is_number else _NO_TERM
    if meaning == MATH and not is_postfix:
        return MATH_TABLE, 0, 0
    match meaning:
        case ((kind, _, int(payload)),) if kind in _TYPES:
            return CONSTANT, _TYPES[kind], payload
    return _NO_TERM


def translate(
    formulas: Formulas,
    meanings: Sequence[Meaning | None],
    layout: Layout,
    *,
    predicts: bool = False,
    shares_calls: bool = False,
    fuel_limit: int = ANY_SIZE,
    check: Callable[[], object] = bool,
) -> Translated:
    """Turns formulas into column code, and refuses any that might spend more than `fuel_limit`.

    `meanings` has what each global stands for. The columns among them are added to `layout`. Code that `predicts`
    leaves a float in the accumulator.
    """
    terms: list[int] = []
    for name, meaning in zip(formulas.globals, meanings, strict=True):
        terms += _global_term(name, meaning, layout, formulas.is_postfix)
    templates = b""
    for callee, field in enumerate(formulas.fields, len(_RULES)):
        if isinstance(field, str):
            terms += _FIELDS.get(field, _NO_TERM)
        else:
            terms += DEFINED_WORD, 0, callee
            check()
            templates += _template(formulas, callee, jobs.FLOATS)
    counts = len(meanings), len(formulas.fields)
    options = formulas.is_postfix, predicts, layout.width if shares_calls else 0, fuel_limit - formulas.longest_name
    request = pack_words([_RULES_ADDRESS, *counts, *options, *terms])
    while True:
        output = finish(_TRANSLATE.steps(formulas.tokens, request + templates), check)
        code_size, calls_size, call_count, lacking_size, last_type, *fuel = _TRANSLATED.unpack_from(output)
        calls_at = _TRANSLATED.size + code_size
        refusals_at = calls_at + calls_size + lacking_size
        if not (lacking_size and predicts):  # A template knows only the most fuel that it may take.
            break
        for callee, types in set(_CALL_SHAPE.iter_unpack(output[refusals_at - lacking_size : refusals_at])):
            check()
            templates += _template(formulas, callee, types)
    layout.calls = output[calls_at : calls_at + calls_size]
    layout.width += call_count
    refusals = [*_REFUSAL.iter_unpack(output[refusals_at:])]
    return Translated(output[_TRANSLATED.size : calls_at], refusals, last_type == jobs.INTEGERS, *fuel)


def _template(formulas: Formulas, callee: int, types: int) -> bytes:
    definition = _BUILT_IN.get(callee) or formulas.fields[callee - len(_RULES)]
    return _CALL_SHAPE.pack(callee, types) + template_of(definition, types)
