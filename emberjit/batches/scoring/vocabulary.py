"""Makes the tokens of formulas, from names, numbers and words that are defined in Lua."""

import operator
import re
from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES, decode, encode
from emberc.limits import MAX_OPERAND_B, MIN_OPERAND_B
from emberc.operators import UNARY_PRECEDENCE
from emberjit.batches.columns.definitions import MOST_ARITY, Definition
from emberjit.batches.columns.rules import CALLS, SYMBOLS
from emberjit.batches.data.table import plain_name
from emberjit.batches.scoring.tokens import ARITIES, Entry, Tokens, as_entry, as_tokens
from emberjit.runtime.loading.sources import compile

_BY_SYMBOL: Final = {
    OPCODES[opcode].name.lower() if precedence == UNARY_PRECEDENCE else symbol: opcode
    for opcode, (symbol, precedence) in SYMBOLS.items()
}
_USUAL_ARGUMENTS: Final = dict(sorted(CALLS, reverse=True))

_TANH: Final = Definition(
    "tanh",
    1,
    """function(x)
  x = x / 1
  if math.abs(x) >= 0.4 then return 1 - 2 / (math.exp(x + x) + 1) end
  local s = x * x
  return x * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)))
end""",
)
"""Lua 5.4 has no `math.tanh`. Near zero, where the exponential would cancel, this is Lambert's continued fraction."""


class Vocabulary:
    """Makes tokens, and keeps the names, numbers and definitions that they refer to."""

    def __init__(self) -> None:
        self.pool: list[Entry] = []
        self._indices: dict[Entry | tuple[str], int] = {}
        self._definitions = {_TANH.name: _TANH}

    def index(self, entry: Entry) -> int:
        """Returns an entry's place in the pool, adding it if it is new. 1, 1.0, 0.0 and -0.0 are all distinct."""
        index = self._indices.setdefault((entry.hex(),) if isinstance(entry, float) else entry, len(self.pool))
        if index == len(self.pool):
            self.pool.append(entry)
        return index

    def column(self, name: str) -> int:
        """Returns the token that reads a column, or an input."""
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a str, not {type(name).__name__}")
        return encode(op.GET_GLOBAL, 0, self.index(plain_name(name)))

    def constant(self, value: float) -> int:
        """Returns the token for an integer or a float."""
        entry = as_entry(value)
        if not isinstance(entry, int | float):
            raise TypeError(f"a constant must be an int or a float, not {type(entry).__name__}")
        if isinstance(entry, int) and MIN_OPERAND_B <= entry <= MAX_OPERAND_B:
            return encode(op.LOAD_INT, 0, entry)
        return encode(op.LOAD_CONST, 0, self.index(entry))

    def operator(self, symbol: str) -> int:
        """Returns the token for Lua's symbol of a binary operator, or for "neg", "bnot" or "not"."""
        if symbol not in _BY_SYMBOL:
            raise ValueError(f"unknown operator {symbol!r}: choose from {' '.join(_BY_SYMBOL)}")
        return _BY_SYMBOL[symbol]

    def function(self, name: str, arguments: int | None = None) -> int:
        """Returns the token that calls a defined word or a function of `math`, by default with its fewest arguments."""
        if definition := self._definitions.get(name):
            if arguments not in (None, definition.arity):
                raise ValueError(f"the word {name!r} has an arity of {definition.arity}, not {arguments}")
            return encode(op.CALL, definition.arity, self.index(definition))
        if name not in _USUAL_ARGUMENTS:
            known = " ".join(sorted({*_USUAL_ARGUMENTS, *self._definitions}))
            raise ValueError(f"unknown function {name!r}: choose from {known}")
        arguments = _USUAL_ARGUMENTS[name] if arguments is None else arguments
        if (name, arguments) not in CALLS:
            raise ValueError(f"math.{name} cannot take {arguments} arguments here")
        return encode(op.CALL, arguments, self.index(name))

    def define(self, name: str, arity: int, source: str) -> int:
        """Defines a word by a Lua function, such as "function(a, b) return a * a + b end", and returns its token.

        The function may call itself, and earlier words, by name. The word replaces any other of its name from now on.
        """
        if not isinstance(name, str) or not isinstance(source, str):
            raise TypeError(
                f"a word's name and source must be str, not {type(name).__name__} and {type(source).__name__}"
            )
        if not (name.isascii() and name.isidentifier()) or name in ("math", "_ENV"):
            raise ValueError(f"{name!r} cannot name a word: use letters, digits and underscores, but not 'math'")
        if not 0 <= (arity := operator.index(arity)) <= MOST_ARITY:
            raise ValueError(f"the arity of {name!r} must be from 0 to {MOST_ARITY}, not {arity}")
        source = source.strip() + "\n" * ("--" in source)  # A comment must not swallow what follows it.
        reads = _check_function(name, arity, source)
        used = [self._definitions[each] for each in sorted(reads & self._definitions.keys() - {name})]
        if used or name in reads:
            source = _with_words(name if name in reads else None, source, used)
            compile(f"return {source}", name)  # Words within words may nest too deeply.
        self._definitions[name] = Definition(plain_name(name), arity, source)
        return self.function(name)

    def tokens(self, words: str) -> Tokens:
        """Returns a token for each word, as in "x 2.5 * sin". Any other name than a function's is a column."""
        return np.array([self._token(word) for word in words.split()], np.int64)

    def _token(self, word: str) -> int:
        if word in self._definitions:
            return self.function(word)
        if word in _BY_SYMBOL:
            return self.operator(word)
        if word in _USUAL_ARGUMENTS:
            return self.function(word)
        if word.isidentifier():
            return self.column(word)
        try:
            number = int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word)
        except ValueError:
            raise ValueError(f"{word!r} is no number, operator, function or name") from None
        return self.constant(number)

    @staticmethod
    def arity(tokens: ArrayLike) -> Tokens:
        """Returns how many operands each token takes."""
        words = as_tokens(tokens)
        arities: Tokens = ARITIES[words & 0xFF] + (words >> 8 & 0xFFFFFF)  # Only a call has an operand `a`.
        return arities

    @staticmethod
    def subtree(member: Sequence[int] | Tokens, root: int) -> slice:
        """Returns the slice that holds the token at `root` together with its operands."""
        end = range(len(member))[root] + 1
        wanted = 1
        for start in reversed(range(end)):
            opcode, count, _ = decode(int(member[start]))
            wanted += ARITIES.item(opcode) + count - 1
            if not wanted:
                return slice(start, end)
        raise ValueError(f"the token at position {root} lacks an operand")


def _check_function(name: str, arity: int, source: str) -> frozenset[str]:
    """Checks that a word's source is one expression that may be a function of its arity. Returns its globals."""
    program = compile(f"return {source}", name)
    compile(f"return ({source})", name)  # This refuses a list of expressions.
    first, *_ = opcodes = [decode(each)[0] for each in program.code[: program.functions[0].end].tolist()]
    if opcodes == [op.CLOSURE, op.RETURN]:
        function = program.functions[1]
        if function.parameters > arity or (function.parameters < arity and not function.is_vararg):
            raise ValueError(f"the arity of {name!r} is {arity}, but its function takes {function.parameters}")
    elif first not in (op.CLOSURE, op.GET_GLOBAL):
        raise ValueError(f"the source of {name!r} must be a Lua function, such as 'function(a) return a * a end'")
    return program.reads


def _with_words(own_name: str | None, source: str, used: Sequence[Definition]) -> str:
    """Returns an expression for a function, in which it sees some other words, and itself if it is named."""
    lines = ["(function()"]
    if used:
        lines.append(f"local {', '.join(each.name for each in used)} = {', '.join(each.source for each in used)};")
    lines.append(f"local {own_name}; {own_name} = {source}; return {own_name}" if own_name else f"return {source}")
    return "\n".join([*lines, "end)()"])
