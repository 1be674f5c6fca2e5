"""Formulas as arrays of postfix tokens, for searches that make them faster than a parser could read them.

A token is a base instruction. One differs from stored code: `CALL` names its `math` function in operand `b`, so
that every node of a tree is one token, and every subtree is a slice. The opcode is in a token's low 8
bits, operand `a` in the next 24, and operand `b` in the high 32.
"""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberc import VerifyError
from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES, decode, encode
from emberc.limits import MAX_OPERAND_B, MIN_INTEGER, MIN_OPERAND_B
from emberc.operators import OPERATORS, UNARY_PRECEDENCE
from emberjit.batches.columns.formulas import Formulas, make_pool
from emberjit.batches.columns.rules import FUNCTIONS
from emberjit.batches.data.column import INTEGERS
from emberjit.batches.data.table import plain_name

Tokens = NDArray[np.int64]
Entry = int | float | str

MOST_TOKENS: Final = 10_000
"""In one member."""

_MOST_NESTED: Final = 150
"""A deeper part of a formula becomes a local, since the compiler takes 200 levels."""

_RESERVED: Final = """
    and break do else elseif end false for function goto if in local nil not or repeat return then true until while
""".split()

_POWER: Final = OPERATORS["pow"].precedence
_ATOM: Final = _POWER + 1
_OPERATORS: Final = {
    **{opcode: (symbol, 1) for opcode, symbol in enumerate(("==", "~=", "<", "<=", ">", ">="), op.EQ)},
    **{each.opcode: (each.symbol, each.precedence) for each in OPERATORS.values()},
    op.NOT: ("not ", UNARY_PRECEDENCE),
}
"""The symbol and precedence of each."""
_BY_SYMBOL: Final = {
    OPCODES[opcode].name.lower() if precedence == UNARY_PRECEDENCE else symbol: opcode
    for opcode, (symbol, precedence) in _OPERATORS.items()
}
_CALLS: Final = {*FUNCTIONS, ("floor", 1), ("ceil", 1), ("log", 2)}
_USUAL_ARGUMENTS: Final = dict(sorted(_CALLS, reverse=True))

_NOT_ALLOWED: Final = -1
_ARITIES: Final = np.full(256, _NOT_ALLOWED)
_ARITIES[[op.LOAD_INT, op.LOAD_CONST, op.GET_GLOBAL, op.CALL]] = 0
_ARITIES[[*_OPERATORS]] = [OPCODES[opcode].pops for opcode in _OPERATORS]


def _entry(value: object) -> Entry:
    """Checks a name or a number, and returns it as a plain value for a pool."""
    if isinstance(value, str):
        return plain_name(value)
    if isinstance(value, float | np.float32 | np.float16):
        if math.isnan(value):
            raise ValueError("a constant cannot be NaN")
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"a constant must be an int or a float, not {type(value).__name__}")
    if int(value) not in INTEGERS:
        raise ValueError(f"the constant {value} does not fit in 64 bits")
    return int(value)


def _as_tokens(values: ArrayLike) -> Tokens:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"tokens must be integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)


class Vocabulary:
    """Makes tokens, and keeps the names and numbers that they refer to."""

    def __init__(self) -> None:
        self.pool: list[Entry] = []
        self._indices: dict[Entry | tuple[str], int] = {}

    def _index(self, entry: Entry) -> int:
        """Returns an entry's place in the pool, adding it if it is new. 1, 1.0, 0.0 and -0.0 are all distinct."""
        index = self._indices.setdefault((entry.hex(),) if isinstance(entry, float) else entry, len(self.pool))
        if index == len(self.pool):
            self.pool.append(entry)
        return index

    def column(self, name: str) -> int:
        """Returns the token that reads a column, or an input."""
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a str, not {type(name).__name__}")
        return encode(op.GET_GLOBAL, 0, self._index(plain_name(name)))

    def constant(self, value: float) -> int:
        """Returns the token for an integer or a float."""
        entry = _entry(value)
        if isinstance(entry, str):
            raise TypeError("a constant must be an int or a float, not str")
        if isinstance(entry, int) and MIN_OPERAND_B <= entry <= MAX_OPERAND_B:
            return encode(op.LOAD_INT, 0, entry)
        return encode(op.LOAD_CONST, 0, self._index(entry))

    def operator(self, symbol: str) -> int:
        """Returns the token for Lua's symbol of a binary operator, or for "neg", "bnot" or "not"."""
        if symbol not in _BY_SYMBOL:
            raise ValueError(f"unknown operator {symbol!r}: choose from {' '.join(_BY_SYMBOL)}")
        return _BY_SYMBOL[symbol]

    def function(self, name: str, arguments: int | None = None) -> int:
        """Returns the token that calls a function of `math`, by default with as few arguments as it can take."""
        if name not in _USUAL_ARGUMENTS:
            raise ValueError(f"unknown function {name!r}: choose from {' '.join(sorted(_USUAL_ARGUMENTS))}")
        arguments = _USUAL_ARGUMENTS[name] if arguments is None else arguments
        if (name, arguments) not in _CALLS:
            raise ValueError(f"math.{name} cannot take {arguments} arguments here")
        return encode(op.CALL, arguments, self._index(name))

    def tokens(self, words: str) -> Tokens:
        """Returns a token for each word, as in "x 2.5 * sin". Any other name than a function's is a column."""
        return np.array([self._token(word) for word in words.split()], np.int64)

    def _token(self, word: str) -> int:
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
        words = _as_tokens(tokens)
        arities: Tokens = _ARITIES[words & 0xFF] + (words >> 8 & 0xFFFFFF)  # Only a call has an operand `a`.
        return arities

    @staticmethod
    def subtree(member: Sequence[int] | Tokens, root: int) -> slice:
        """Returns the slice that holds the token at `root` together with its operands."""
        end = range(len(member))[root] + 1
        wanted = 1
        for start in reversed(range(end)):
            opcode, count, _ = decode(int(member[start]))
            wanted += _ARITIES.item(opcode) + count - 1
            if not wanted:
                return slice(start, end)
        raise ValueError(f"the token at position {root} lacks an operand")


class Population(Sequence[str]):
    """Holds checked formulas, which `score` takes without compiling them. An element is a member's source."""

    def __init__(
        self,
        members: Iterable[ArrayLike] | Tokens,
        vocabulary: Vocabulary | Sequence[Entry],
        *,
        lengths: ArrayLike | None = None,
    ) -> None:
        """`members` holds an array of tokens for each.

        With `lengths`, it is one array: the members end to end, or a matrix whose rows are padded with anything.
        In place of a vocabulary, a list of names and numbers may serve as the constant pool.
        """
        self._code, sizes = _join(members) if lengths is None else _cut(_as_tokens(members), _as_tokens(lengths))  # type: ignore[arg-type]
        self._bounds = np.concatenate([[0], np.cumsum(sizes)])
        self._check_shape(sizes)
        self._take_pool(vocabulary.pool if isinstance(vocabulary, Vocabulary) else vocabulary)

    def _refuse(self, is_wrong: NDArray[np.bool_], problem: str) -> None:
        """Raises `VerifyError` for the first token that is flagged, if one is."""
        if not is_wrong.any():
            return
        at = int(is_wrong.argmax())
        member = int(np.searchsorted(self._bounds, at, "right")) - 1
        opcode = self._code[at] & 0xFF
        name = OPCODES[opcode].name if opcode < len(OPCODES) else f"opcode {opcode}"
        raise VerifyError(f"member {member}, position {at - self._bounds[member]}: {name} {problem}")

    def _check_shape(self, sizes: Tokens) -> None:
        """Checks that each member is one whole tree, of tokens that a formula may have."""
        for member in np.flatnonzero((sizes < 1) | (sizes > MOST_TOKENS))[:1]:
            raise VerifyError(f"member {member} has {sizes[member]:,} tokens, and must have 1 to {MOST_TOKENS:,}")
        code = self._code
        opcodes = self._code.astype(np.uint8)
        ends = self._bounds[1:] - 1
        arities = _ARITIES.take(opcodes)
        counts = code >> 8 & 0xFFFFFF
        is_call = opcodes == op.CALL
        self._refuse(arities == _NOT_ALLOWED, "cannot be part of a formula")
        self._refuse(
            ((counts != 0) & ~is_call) | ((arities > 0) & (code >> 32 != 0)), "has an operand that it does not use"
        )
        # Each sound member leaves one value, so the depths are right up to the first fault.
        depths = np.cumsum(1 - arities - counts) - np.repeat(np.arange(len(sizes)), sizes)
        is_wrong = depths < 1
        is_wrong[ends] = depths[ends] != 1
        for at in np.flatnonzero(is_wrong)[:1].tolist():
            self._refuse(
                is_wrong, "lacks an operand" if depths[at] < 1 else f"ends it with {depths[at]} values, not one"
            )

    def _take_pool(self, pool: Sequence[Entry]) -> None:
        """Keeps only the entries that are used, since a long search leaves many behind."""
        opcodes = self._code.astype(np.uint8)
        places = np.flatnonzero((opcodes == op.LOAD_CONST) | (opcodes == op.GET_GLOBAL) | (opcodes == op.CALL))
        tokens, inverse = np.unique(self._code[places], return_inverse=True)
        self._entries: list[Entry] = []
        for token in tokens.tolist():
            opcode, count, index = decode(token)
            if not 0 <= index < len(pool):
                self._refuse(self._code == token, f"refers to entry {index} of a pool of {len(pool)}")
            entry = _entry(pool[index])
            if isinstance(entry, str) == (opcode == op.LOAD_CONST):
                self._refuse(
                    self._code == token, f"needs a {'number' if opcode == op.LOAD_CONST else 'name'}, not {entry!r}"
                )
            if opcode == op.CALL and (entry, count) not in _CALLS:
                self._refuse(self._code == token, f"names no function of `math` with {count} arguments: {entry!r}")
            self._entries.append(entry)
        # Operand `b` of each token becomes its place among the entries that are kept.
        self._code[places] = self._code[places] & 0xFFFFFFFF | inverse << 32
        self._pool, self._names = make_pool(
            [_as_bytes(each) if isinstance(each, str) else each for each in self._entries]
        )

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __repr__(self) -> str:
        return f"<Population of {len(self):,} formulas>"

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> "Population": ...

    def __getitem__(self, index: int | slice) -> "str | Population":
        if isinstance(index, slice):
            return Population([self._member(each) for each in range(len(self))[index]], self._entries)
        return self.source(index)

    def _member(self, index: int) -> Tokens:
        return self._code[self._bounds[index] : self._bounds[index + 1]]

    def source(self, index: int) -> str:
        """Returns Lua that gives the same results as the member."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"a population of {len(self)} has no member {index}")
        return _write_source(self._member(index % len(self)).tolist(), self._entries)

    def formulas(self, start: int, stop: int) -> Formulas:
        """Returns some of the members, as the column planner takes them."""
        bounds = self._bounds[start : stop + 1]
        code = self._code[bounds[0] : bounds[-1]]
        pool_starts = np.zeros(len(bounds) - 1, np.int64)
        return Formulas(code, bounds - bounds[0], pool_starts, self._pool, self._names, is_postfix=True)


def _join(members: Iterable[ArrayLike]) -> tuple[Tokens, Tokens]:
    """Returns the tokens of separate members end to end, and the length of each."""
    arrays = [*map(_as_tokens, members)]
    for index, array in enumerate(arrays):
        if array.ndim != 1:
            raise ValueError(f"member {index} must be a 1-D array of tokens. Members end to end need `lengths`")
    return np.concatenate([np.empty(0, np.int64), *arrays]), np.fromiter(map(len, arrays), np.int64, len(arrays))


def _cut(code: Tokens, lengths: Tokens) -> tuple[Tokens, Tokens]:
    """Does what `_join` does, for members that come end to end or as a padded matrix."""
    if lengths.ndim == 1 and code.ndim == 1 and lengths.sum() == len(code):
        return code.copy(), lengths
    if lengths.ndim == 1 and code.ndim == 2 and len(lengths) == len(code) and (lengths <= code.shape[1]).all():
        return code[np.arange(code.shape[1]) < lengths[:, None]], lengths
    raise ValueError(f"{lengths.size} lengths that add up to {lengths.sum()} do not fit tokens of shape {code.shape}")


# Source


class _Text(NamedTuple):
    """Holds the source of an expression, with its operator's precedence and the depth to which it nests."""

    text: str
    precedence: int = _ATOM
    nesting: int = 0

    def at_least(self, precedence: int) -> "_Text":
        """Adds parentheses unless it binds this tightly already."""
        return self if self.precedence >= precedence else _Text(f"({self.text})", _ATOM, self.nesting + 1)


def _as_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _number(value: float) -> _Text:
    """Writes a constant so that Lua reads the same number."""
    if value == MIN_INTEGER and isinstance(value, int):
        return _Text("0x8000000000000000")  # In decimal it would be read as a float.
    text = repr(value).replace("inf", "1e999")
    return _Text(text, UNARY_PRECEDENCE, 1) if text.startswith("-") else _Text(text)


def _global(name: str) -> _Text:
    """Writes a read of a global, through `_ENV` if its name is no Lua name."""
    if name.isascii() and name.isidentifier() and name not in _RESERVED and name != "_ENV":
        return _Text(name)
    quoted = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03d" % byte[0][0], _as_bytes(name))
    return _Text(f'_ENV["{quoted.decode()}"]', _ATOM, 1)


def _apply(opcode: int, operands: list[_Text]) -> _Text:
    """Writes an operator with its operands. Only `^` groups to the right."""
    symbol, precedence = _OPERATORS[opcode]
    right = operands[-1].at_least(precedence + (precedence != _POWER))
    if len(operands) == 1:
        return _Text(symbol + right.text, precedence, right.nesting + 1)
    left = operands[0].at_least(precedence + (precedence == _POWER))
    return _Text(f"{left.text} {symbol} {right.text}", precedence, max(left.nesting, right.nesting + 1))


def _write_source(tokens: list[int], entries: Sequence[Entry]) -> str:
    """Writes the chunk for one member."""
    stack: list[_Text] = []
    lines: list[str] = []
    for opcode, count, b in map(decode, tokens):
        first = len(stack) - count - _ARITIES[opcode]
        operands = stack[first:]
        stack[first:] = []
        if opcode in _OPERATORS:
            part = _apply(opcode, operands)
        elif not isinstance(entry := b if opcode == op.LOAD_INT else entries[b], str):
            part = _number(entry)
        elif opcode == op.GET_GLOBAL:
            part = _global(entry)
        else:
            arguments = ", ".join(each.text for each in operands)
            part = _Text(f"math.{entry}({arguments})", _ATOM, max(each.nesting for each in operands) + 1)
        if part.nesting > _MOST_NESTED:
            name = f"part{len(lines) + 1}"
            while name in entries:
                name += "_"
            lines.append(f"local {name} = {part.text}")
            part = _Text(name)
        stack.append(part)
    return "\n".join([*lines, f"return {stack[0].text}"])
