"""Turns the float constants of programs into parameters, which are globals, and puts tuned values in their place."""

import math
import os
import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from emberc import MAGIC, Program
from emberc.bytecode import opcodes as op
from emberc.source import as_text
from emberjit.abi.column_jobs import MOST_PARAMETERS
from emberjit.batches.columns.feeding import Floats
from emberjit.batches.scoring.population import Population
from emberjit.batches.scoring.tokens import Tokens
from emberjit.runtime.loading.sources import Source, as_program, compile

PARAMETER_NAMES: Final = [f"__parameter_{index}" for index in range(MOST_PARAMETERS)]

_PARTS: Final = re.compile(
    r"""
    (?:--)?\[(?P<level>=*)\[.*?(?:\](?P=level)\]|\Z)           # A long comment or string
    | --[^\n\r]*
    | (?P<quote>["'])(?:\\.|[^\\])*?(?:(?P=quote)|\\?\Z)
    | [A-Za-z_]\w* | \.\.+
    | 0[xX](?:[pP][-+]|[\w.])*                                 # A hexadecimal number is left as it is
    | (?P<numeral>(?:(?<=\()-(?=[\d.]+(?:[eE][-+]?\d+)?\)))?   # With its sign, if they fill parentheses
      \.?\d(?:[eE][-+]|[\w.])*)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
"""Finds the decimal numerals of Lua source, and passes over whatever else may have digits in it."""
_FLOAT: Final = re.compile(r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?")


class TokenParameters:
    """The first float constants of each member of a population. Those inside its words are not among them."""

    def __init__(self, population: Population) -> None:
        self._population = population
        places, members, values = population.float_constants()
        ranks = np.arange(len(places)) - np.searchsorted(members, members)
        is_tuned = ranks < MOST_PARAMETERS
        self._places = places[is_tuned]
        self.values: Floats = values[is_tuned]
        """Those of all the programs, end to end."""
        self.counts: Tokens = np.bincount(members[is_tuned], minlength=len(population))
        self.programs = population.with_leaves(self._places, op.GET_GLOBAL, PARAMETER_NAMES, ranks[is_tuned])
        """The programs, reading globals in their place."""

    def with_values(self, values: Floats) -> Population:
        """Returns the programs with these constants."""
        return self._population.with_leaves(self._places, op.LOAD_CONST, values.tolist(), np.arange(len(values)))


class SourceParameters:
    """The first decimal float numerals in the source of each program. It has the attributes of `TokenParameters`."""

    def __init__(self, codes: Sequence[Source | Program]) -> None:
        self._codes = [as_program(each) if _is_stored(each) else each for each in codes]
        self._texts = [*map(_text_of, self._codes)]
        self._numerals = [*map(_float_numerals, self._texts)]
        self.values: Floats = np.array([float(each[0]) for numerals in self._numerals for each in numerals])
        self.counts: Tokens = np.array([*map(len, self._numerals)], np.int64)
        self.programs = [
            _replaced(text, numerals, PARAMETER_NAMES) if numerals else code
            for code, text, numerals in zip(self._codes, self._texts, self._numerals, strict=True)
        ]

    def with_values(self, values: Floats) -> list[Source | Program]:
        """Returns the programs with these constants: a `Program` for each that was one, and otherwise source."""
        remaining = iter(values.tolist())
        programs: list[Source | Program] = []
        for code, text, numerals in zip(self._codes, self._texts, self._numerals, strict=True):
            source = _replaced(text, numerals, [_numeral(next(remaining), each) for each in numerals])
            if isinstance(code, Program):
                programs.append(code if source == text else compile(source, code.name))
            else:
                programs.append(source)
        return programs


def _is_stored(code: Source | Program) -> bool:
    if not isinstance(code, os.PathLike):
        return False
    with open(code, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _text_of(code: Source | Program) -> str:
    if isinstance(code, os.PathLike):
        with open(code, "rb") as file:
            return as_text(file.read())
    if isinstance(code, Program):
        if not code.source and any(isinstance(each, float) for each in code.pool):
            raise ValueError(f"{code!r} has no source, which `fit` needs to find its constants")
        return as_text(code.source)
    if not isinstance(code, str | bytes | bytearray | memoryview):
        raise TypeError(f"code must be str, bytes, a Path or a Program, not {type(code).__name__}")
    return code if isinstance(code, str) else as_text(bytes(code))


def _float_numerals(text: str) -> list[re.Match[str]]:
    numerals = (each for each in _PARTS.finditer(text) if each["numeral"])
    return [each for each in numerals if _FLOAT.fullmatch(each[0]) and math.isfinite(float(each[0]))][:MOST_PARAMETERS]


def _numeral(value: float, old: re.Match[str]) -> str:
    """Writes a value in the place of a numeral, with parentheses if it has a sign and none are there."""
    if value == float(old[0]):
        return old[0]
    is_enclosed = old.string[old.start() - 1 : old.end() + 1] == f"({old[0]})"
    return repr(value) if is_enclosed or math.copysign(1, value) > 0 else f"({value!r})"


def _replaced(text: str, numerals: Sequence[re.Match[str]], replacements: Sequence[str]) -> str:
    parts: list[str] = []
    copied = 0
    for numeral, replacement in zip(numerals, replacements, strict=False):
        before = text[copied : numeral.start()]
        parts += before, " " * before[-1:].isalnum(), replacement  # As in `return.5`.
        copied = numeral.end()
    return "".join([*parts, text[copied:]])
