"""Holds many formulas as one checked array of tokens."""

import copy
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Final, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberc import VerifyError
from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import OPCODES, decode
from emberjit.abi.column_jobs import END_OF_FORMULA, FormulaToken
from emberjit.abi.prices import OBJECT_FUEL
from emberjit.batches.columns.definitions import Definition
from emberjit.batches.columns.formulas import Formulas
from emberjit.batches.columns.rules import CALLS
from emberjit.batches.scoring.tokens import ARITIES, NOT_ALLOWED, Entry, Tokens, as_entry, as_tokens
from emberjit.batches.scoring.vocabulary import Vocabulary
from emberjit.batches.scoring.writing import write_source

MOST_TOKENS: Final = 10_000
"""In one member."""

_LOW_HALF: Final = 0xFFFF_FFFF
_MOST_BYTES_PER_CHARACTER: Final = 4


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
        self._code, sizes = _join(members) if lengths is None else _cut(as_tokens(members), as_tokens(lengths))  # type: ignore[arg-type]
        self._bounds = np.concatenate([[0], np.cumsum(sizes)])
        self._check_shape(sizes)
        self._take_pool(self._checked_pool(vocabulary.pool if isinstance(vocabulary, Vocabulary) else vocabulary))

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
        arities = ARITIES.take(opcodes)
        counts = code >> 8 & 0xFFFFFF
        is_call = opcodes == op.CALL
        self._refuse(arities == NOT_ALLOWED, "cannot be part of a formula")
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

    def _references(self) -> Tokens:
        """Returns the places of the tokens whose operand `b` is an entry of the pool."""
        opcodes = self._code.astype(np.uint8)
        return np.flatnonzero((opcodes == op.LOAD_CONST) | (opcodes == op.GET_GLOBAL) | (opcodes == op.CALL))

    def _checked_pool(self, pool: Sequence[Entry]) -> dict[int, Entry]:
        """Checks that each token refers to an entry that suits it, and returns those entries by their index."""
        entries = {}
        for token in np.unique(self._code[self._references()]).tolist():
            opcode, count, index = decode(token)
            if not 0 <= index < len(pool):
                self._refuse(self._code == token, f"refers to entry {index} of a pool of {len(pool)}")
            entry = entries[index] = as_entry(pool[index])
            if opcode == op.CALL and isinstance(entry, Definition):
                if count != entry.arity:
                    self._refuse(self._code == token, f"gives {entry.name!r} {count} arguments, not {entry.arity}")
            elif not isinstance(entry, (int, float) if opcode == op.LOAD_CONST else str):
                wanted = "number" if opcode == op.LOAD_CONST else "name"
                self._refuse(self._code == token, f"needs a {wanted}, not {entry!r}")
            elif opcode == op.CALL and (entry, count) not in CALLS:
                self._refuse(self._code == token, f"names no function of `math` with {count} arguments: {entry!r}")
        return entries

    def _take_pool(self, pool: Sequence[Entry] | dict[int, Entry]) -> None:
        """Keeps only the entries that are used, since a long search leaves many behind."""
        places = self._references()
        used, indices = np.unique(self._code[places] >> 32, return_inverse=True)
        self._entries = [pool[index] for index in used.tolist()]
        self._code[places] = self._code[places] & _LOW_HALF | indices << 32
        self._resolve(places, indices)

    def _resolve(self, places: Tokens, indices: Tokens) -> None:
        """Makes a `FormulaToken` of each token, given the places that refer to entries, and the index of each."""
        opcodes, payloads = self._code & 0xFF, self._code >> 32
        kinds = opcodes[places]
        names = {}
        for opcode in (op.GET_GLOBAL, op.CALL):
            named, payloads[places[kinds == opcode]] = np.unique(indices[kinds == opcode], return_inverse=True)
            names[opcode] = tuple(self._entries[index] for index in named.tolist())
        numbers = np.array([each if type(each) is float else math.nan for each in self._entries]).view(np.int64)
        is_integer = np.array([type(each) is int for each in self._entries], bool)
        numbers[is_integer] = [each for each in self._entries if type(each) is int]
        payloads[places[kinds == op.LOAD_CONST]] = numbers[indices[kinds == op.LOAD_CONST]]
        opcodes[places[is_integer[indices]]] = op.LOAD_INT
        texts = ["math", *(each for each in self._entries if isinstance(each, str))]
        fuel_to_start = sum(OBJECT_FUEL + _MOST_BYTES_PER_CHARACTER * len(each) for each in texts)
        tokens = np.empty((len(self._code) + len(self), 2), np.int64)
        ends = self._bounds[1:] + np.arange(len(self))
        is_token = np.ones(len(tokens), bool)
        is_token[ends] = False
        tokens[ends] = END_OF_FORMULA, fuel_to_start
        tokens[:, 0][is_token] = opcodes | (self._code >> 8 & 0xFFFFFF) << 32
        tokens[:, 1][is_token] = payloads
        self._formulas = Formulas(tokens.tobytes(), names[op.GET_GLOBAL], names[op.CALL], True)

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
        return write_source(self._member(index % len(self)).tolist(), self._entries)

    def members(self, vocabulary: Vocabulary) -> list[Tokens]:
        """Returns the tokens of each member in a vocabulary, which gains any entries that it lacks."""
        indices = np.array([*map(vocabulary.index, self._entries)], np.int64)
        code, places = self._code.copy(), self._references()
        code[places] = code[places] & _LOW_HALF | indices[code[places] >> 32] << 32
        return [code[start:stop] for start, stop in itertools.pairwise(self._bounds.tolist())]

    def formulas(self, start: int, stop: int) -> Formulas:
        """Returns some of the members, as the column planner takes them."""
        if stop - start == len(self):
            return self._formulas
        first, last = ((self._bounds.item(each) + each) * FormulaToken.SIZE for each in (start, stop))
        return self._formulas._replace(tokens=self._formulas.tokens[first:last])

    def float_constants(self) -> tuple[Tokens, Tokens, NDArray[np.float64]]:
        """Returns, for each token that is a finite float, its place among all the tokens, its member and its value."""
        numbers = np.array([each if type(each) is float else math.nan for each in self._entries])
        places = np.flatnonzero(self._code.astype(np.uint8) == op.LOAD_CONST)
        values = numbers[self._code[places] >> 32]
        places = places[np.isfinite(values)]
        return places, np.searchsorted(self._bounds, places, "right") - 1, values[np.isfinite(values)]

    def with_leaves(self, places: Tokens, opcode: int, entries: Sequence[Entry], indices: Tokens) -> "Population":
        """Returns a copy in which the leaves at some places have this opcode, and each the entry at its index."""
        changed = copy.copy(self)
        changed._code = self._code.copy()
        changed._code[places] = opcode | (len(self._entries) + indices) << 32
        changed._take_pool([*self._entries, *entries])
        return changed


def _join(members: Iterable[ArrayLike]) -> tuple[Tokens, Tokens]:
    """Returns the tokens of separate members end to end, and the length of each."""
    arrays = [*map(as_tokens, members)]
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
