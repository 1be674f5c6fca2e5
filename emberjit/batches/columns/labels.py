"""Results that the column kernel has no word for: a string, or several values, as in `return false, "too high"`.

If those are constants of the program they make a *label*. A program has few labels, so each is stored once, and a row
needs only its tag and its place in the store.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from emberjit.abi import prices
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, STRING, TRUE
from emberjit.abi.columns import Operation
from emberjit.abi.items import Item
from emberjit.abi.results import BINARY, SEVERAL, TEXT
from emberjit.batches.columns.nodes import ALL, NONE, NeedsRows, Word
from emberjit.batches.columns.semantics import BOOLEAN, Calculator, Case, Value, only
from emberjit.batches.values.store import Cells, Contents

_MOST_LABELS: Final = 128


class _Label(NamedTuple):
    """The kind of a case whose rows all have this result."""

    tag: int
    payload: int


class Labels:
    """Collects the labels of one program while it is traced."""

    def __init__(self, calculator: Calculator) -> None:
        self._calculator = calculator
        self._strings: dict[bytes, int] = {}
        self._items: list[Item] = []
        self._stored: dict[tuple[Item, ...], _Label] = {}

    def contents(self) -> Contents | None:
        """Returns what a store must hold for the labels, if there are any."""
        if not self._stored:
            return None
        tags, payloads = np.array(self._items, np.int64).reshape(-1, 2).T
        return Contents.of(Cells(tags, payloads), [*self._strings])

    def as_one_value(self, results: Sequence[Value]) -> Value:
        """Makes one value of the results of the rows on the current path, and charges for their labels."""
        calculator = self._calculator
        if len(results) <= 1:
            value = results[0] if results else only(NIL)
            cases = [case for case in value if case.kind != STRING]
            results = [tuple(case for case in value if case.kind == STRING)]
        else:
            cases = []
        for choice in itertools.product(*map(self._constants, results)):
            mask: Word = ALL
            for own_mask, _ in choice:
                mask = calculator.both(mask, own_mask)
            items = tuple(item for _, item in choice)
            cases.append(Case(self._store(items), mask, 0))
            calculator.charge(self._price(items), mask)
        return calculator.join(cases)

    def tag_and_payload(self, result: Value) -> tuple[Word, Word]:
        """Returns the two words of each row's result, from what `as_one_value` gave."""
        calculator = self._calculator
        plain = tuple(case for case in result if not isinstance(case.kind, _Label))
        tag, payload = calculator.tag(plain), calculator.payload(plain)
        for kind, mask, _ in result:
            if isinstance(kind, _Label):
                tag = calculator.choose(mask, kind.tag, tag)
                payload = calculator.choose(mask, kind.payload, payload)
        return tag, payload

    def _constants(self, value: Value) -> Iterator[tuple[Word, Item]]:
        """Yields each constant that a value may be, with the mask of the rows where it is."""
        calculator = self._calculator
        for kind, mask, payload in value:
            if kind == BOOLEAN:
                for tag, own in (TRUE, payload), (FALSE, calculator.invert(payload)):
                    if own != NONE:
                        yield calculator.both(mask, own), (tag, 0)
            elif kind == STRING:
                if payload not in calculator.spellings:
                    raise NeedsRows("it uses a column's strings for more than `==` and keys")
                for text, word in calculator.words.items():
                    if word in calculator.spellings[payload]:
                        own = ALL if payload == word else calculator.make(Operation.INTEGER_EQUAL, payload, word)
                        yield calculator.both(mask, own), self._string(text)
            elif kind in (NIL, INTEGER, FLOAT) and isinstance(kind, int) and isinstance(payload, int):
                yield mask, (kind, payload)
            else:
                raise NeedsRows("it returns several values that are not all constants")

    def _string(self, text: bytes) -> Item:
        is_utf8 = text.decode(errors="ignore").encode() == text
        return TEXT if is_utf8 else BINARY, self._strings.setdefault(text, len(self._strings))

    def _store(self, items: tuple[Item, ...]) -> _Label:
        if items not in self._stored:
            if len(self._stored) == _MOST_LABELS:
                raise NeedsRows(f"it has more than {_MOST_LABELS} different results that are not numbers")
            self._stored[items] = _Label(*items[0]) if len(items) == 1 else _Label(SEVERAL, len(self._items))
            if len(items) > 1:
                self._items += (INTEGER, len(items)), *items
        return self._stored[items]

    def _price(self, items: Sequence[Item]) -> int:
        """Returns what converting a label costs a row, beyond the one unit for each result."""
        texts = [*self._strings]
        lengths = [len(texts[number]) for tag, number in set(items) if tag in (TEXT, BINARY)]
        return prices.VALUE * (len(items) - 1) + sum(prices.STRING + each // prices.BYTES_PER_UNIT for each in lengths)
