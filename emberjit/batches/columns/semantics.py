"""Lua's values and operators over columns, where the type may differ from row to row.

A value is a payload for each type that it may have, with the mask of the rows where it has that type. Types are
thus settled while planning, and a program of floats alone carries no tags. Masks and payloads mean something only
in the rows that reach them without failing.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple, TypeAlias

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.codes import FALSE, FLOAT, INTEGER, NIL, STRING, TRUE
from emberjit.abi.column_jobs import AS_FLOATS
from emberjit.abi.columns import Operation
from emberjit.abi.items import bits_of
from emberjit.abi.prices import LIBRARY_FUEL
from emberjit.batches.columns.nodes import ALL, NONE, NeedsRows, Nodes, Word
from emberjit.batches.columns.rules import DIVIDE_INTEGERS, FUNCTIONS, OperatorRule
from emberjit.batches.columns.words import MOST_WORDS, NO_WORD

BOOLEAN: Final = TRUE
"""Its payload is a mask."""

_PLAIN: Final = frozenset({NIL, BOOLEAN, INTEGER, FLOAT, STRING})
_EXACT_INTEGERS: Final = 2**53
_SIGN: Final = -(2**63)
_NAN: Final = bits_of(float("nan"))
_BITWISE: Final = {"band": Operation.AND, "bor": Operation.OR, "bxor": Operation.XOR}


class Case(NamedTuple):
    """One type that a value may have, with the mask of the rows where it does and its payload there."""

    kind: Hashable
    """A tag, or else the very function or table."""
    mask: Word
    payload: Word


Value: TypeAlias = tuple[Case, ...]


def only(kind: Hashable, payload: Word = 0) -> Value:
    """Makes a value that has one type in every row."""
    return (Case(kind, ALL, payload),)


def constant(value: object) -> Value:
    """Makes the value of a number, a boolean or None."""
    if isinstance(value, bool):
        return only(BOOLEAN, ALL if value else NONE)
    if isinstance(value, int):
        return only(INTEGER, value)
    if isinstance(value, float):
        return only(FLOAT, bits_of(value))
    if value is None:
        return only(NIL)
    raise NeedsRows("it uses strings")


def _plain(value: Value, may_be_string: bool = False) -> Value:
    """Returns the value, or refuses it if it may be something that no column holds."""
    if not may_be_string and any(case.kind == STRING for case in value):
        raise NeedsRows("it uses strings for more than `==` and keys")
    if any(case.kind not in _PLAIN for case in value):
        raise NeedsRows("it uses a function or a table as a value")
    return value


class Calculator(Nodes):
    """Applies Lua's operators to values, and keeps what the rows on the current path spend and which of them fail."""

    def __init__(self) -> None:
        super().__init__()
        self.path: Word = ALL
        self.failed: Word = NONE
        self.charges = Counter[Word]()
        self.varying_charges = list[Word]()
        self.most_fuel = 0
        self.words: dict[bytes, int] = {}
        self.spellings: dict[Word, frozenset[int]] = {}
        """For each payload of a string that cannot come from a column, the words that it may be."""

    def literal(self, value: object) -> Value:
        """Makes the value of any constant. A string becomes its number among the program's strings."""
        if not isinstance(value, bytes):
            return constant(value)
        if len(value) > MAX_SHORT_STRING or (value not in self.words and len(self.words) == MOST_WORDS):
            raise NeedsRows(f"it uses more than {MOST_WORDS} strings, or one of over {MAX_SHORT_STRING} bytes")
        word = self.words.setdefault(value, NO_WORD + 1 + len(self.words))
        self.spellings[word] = frozenset([word])
        return only(STRING, word)

    def charge(self, fuel: int, mask: Word = ALL) -> None:
        """Charges the rows of the mask that are on the current path."""
        self.charges[self.both(self.path, mask)] += fuel
        self.most_fuel += fuel

    def fail(self, mask: Word) -> None:
        """Marks the rows of the mask that are on the current path as failed."""
        self.failed = self.either(self.failed, self.both(self.path, mask))

    def fuel(self) -> Word:
        """Returns what each row has spent."""
        total: Word = self.charges[ALL]
        parts = [self.both(path, fuel) for path, fuel in self.charges.items() if path != ALL and fuel]
        for part in (*parts, *self.varying_charges):
            total = self.make(Operation.INTEGER_ADD, total, part)
        return total

    # Types

    def join(self, cases: Iterable[Case]) -> Value:
        """Merges cases into a value with one case for each type.

        The masks do not overlap. No case at all means that every row has failed.
        """
        joined: dict[Hashable, Case] = {}
        for case in cases:
            if case.mask != NONE:
                kind, mask, payload = case
                if earlier := joined.get(kind):
                    choose = self.choose_float if kind == FLOAT else self.choose
                    case = Case(kind, self.either(earlier.mask, mask), choose(mask, payload, earlier.payload))
                    if kind == STRING and payload in self.spellings and earlier.payload in self.spellings:
                        self.spellings[case.payload] = self.spellings[payload] | self.spellings[earlier.payload]
                joined[kind] = case
        if len(joined) > 1:
            return tuple(joined.values())
        return next((only(kind, payload) for kind, _, payload in joined.values()), only(NIL))

    def within(self, mask: Word, value: Value) -> Iterator[Case]:
        """Restricts a value's cases to the rows of the mask."""
        return (case._replace(mask=self.both(mask, case.mask)) for case in value)

    def select(self, mask: Word, chosen: Value, otherwise: Value) -> Value:
        """Takes `chosen` in the rows of the mask, and `otherwise` in the rest."""
        return self.join([*self.within(self.invert(mask), otherwise), *self.within(mask, chosen)])

    def _pick(self, choices: Iterable[tuple[Word, Word]]) -> Word:
        """Merges pairs of a mask and a word into the word that each row's mask selects."""
        return self.join(Case(INTEGER, mask, word) for mask, word in choices)[0].payload

    def truth(self, value: Value) -> Word:
        """Returns the mask of the rows where the value is neither nil nor false."""
        return self._pick(
            (mask, bits if kind == BOOLEAN else NONE if kind == NIL else ALL) for kind, mask, bits in value
        )

    def tag(self, value: Value) -> Word:
        """Returns each row's tag."""
        return self._pick(
            (mask, self.choose(payload, TRUE, FALSE) if kind == BOOLEAN else kind)  # type: ignore[misc]
            for kind, mask, payload in _plain(value)
        )

    def payload(self, value: Value) -> Word:
        """Returns each row's payload, which is zero unless it has a number."""
        return self._pick((mask, payload if kind in (INTEGER, FLOAT) else 0) for kind, mask, payload in value)

    def prediction(self, value: Value) -> Word:
        """Converts a value to a float for scoring: a boolean is 0 or 1, and nil or a failure is NaN."""
        word = self.join(Case(FLOAT, case.mask, self._float(case)) for case in _plain(value))[0].payload
        return self.choose_float(self.failed, _NAN, word)

    def _float(self, case: Case) -> Word:
        kind, _, payload = case
        if kind == INTEGER:
            return bits_of(float(payload)) if isinstance(payload, int) else self.make(Operation.TO_FLOAT, payload)
        return payload if kind == FLOAT else self.both(payload, bits_of(1.0)) if kind == BOOLEAN else _NAN

    def _numbers(self, *values: Value) -> Iterator[tuple[Word, tuple[Case, ...]]]:
        """Yields each combination of cases in which all the values are numbers, with its mask. The other rows fail."""
        for cases in itertools.product(*map(_plain, values)):
            mask = self.both(cases[0].mask, cases[-1].mask)
            if all(case.kind in (INTEGER, FLOAT) for case in cases):
                yield mask, cases
            else:
                self.fail(mask)

    def _is_whole(self, number: Word) -> Word:
        has_no_fraction = self.make(Operation.EQUAL, self.make(Operation.FLOOR, number), number)
        return self.both(has_no_fraction, self.make(Operation.FITS_INTEGER, number))

    def _integer(self, value: Value) -> Word:
        """Converts a value to an integer. The rows where it has no exact one fail."""
        choices = []
        for mask, ((kind, _, payload),) in self._numbers(value):
            if kind == FLOAT:
                self.fail(self.both(mask, self.invert(self._is_whole(payload))))
            choices.append((mask, self.make(Operation.TO_INTEGER, payload) if kind == FLOAT else payload))
        return self._pick(choices)

    # Operators

    def apply(self, rule: OperatorRule, *values: Value) -> Value:
        """Applies a rule to numbers, and charges for it."""
        self.charge(rule.fuel)
        self.most_fuel += rule.varying_fuel
        return self.join([self._apply_to(rule, mask, cases) for mask, cases in self._numbers(*values)])

    def _apply_to(self, rule: OperatorRule, mask: Word, cases: Sequence[Case]) -> Case:
        if rule.on_integers != AS_FLOATS and all(case.kind == INTEGER for case in cases):
            if rule.on_integers in DIVIDE_INTEGERS:
                self.fail(self.both(mask, self._compare_integers("eq", cases[1].payload, 0)))
            return Case(INTEGER, mask, self.make(Operation(rule.on_integers), *(case.payload for case in cases)))
        floats = [self._float(case) for case in cases]
        if rule.varying_fuel:
            fuel = self.make(Operation.REMAINDER_FUEL, *floats)
            self.varying_charges.append(self.both(fuel, self.both(self.path, mask)))
        return Case(FLOAT, mask, self.make(rule.on_floats, *floats))

    def combine_bits(self, name: str, left: Value, right: Value) -> Value:
        """Applies the binary bitwise operator of this name."""
        x, y = self._integer(left), self._integer(right)
        if name == "shr":
            y = self.make(Operation.INTEGER_NEG, y)
        return only(INTEGER, self.make(_BITWISE.get(name, Operation.SHIFT_LEFT), x, y))

    def equal(self, left: Value, right: Value) -> Word:
        """Returns the mask of the rows where the two values are equal."""
        pairs = itertools.product(_plain(left, may_be_string=True), _plain(right, may_be_string=True))
        return self._pick((self.both(x.mask, y.mask), self._equal(x, y)) for x, y in pairs)

    def _equal(self, x: Case, y: Case) -> Word:
        if x.kind in (INTEGER, FLOAT) and y.kind in (INTEGER, FLOAT):
            return self._compare("eq", x, y)
        if x.kind == y.kind == STRING:
            if not (isinstance(x.payload, int) or isinstance(y.payload, int) or x.payload is y.payload):
                raise NeedsRows("it compares two strings, and neither is a constant")
            return self._compare_integers("eq", x.payload, y.payload)
        return self.invert(self.differ(x.payload, y.payload)) if x.kind == y.kind else NONE

    def order(self, relation: str, left: Value, right: Value) -> Word:
        """Returns the mask of the rows where the relation, "lt" or "le", holds. Those that do not have two numbers
        fail.
        """
        return self._pick([(mask, self._compare(relation, *cases)) for mask, cases in self._numbers(left, right)])

    def _compare_integers(self, relation: str, x: Word, y: Word) -> Word:
        if relation == "le":
            return self.invert(self._compare_integers("lt", y, x))
        if isinstance(x, int) and isinstance(y, int):
            return ALL if (x == y if relation == "eq" else x < y) else NONE
        return self.make(Operation.INTEGER_EQUAL if relation == "eq" else Operation.INTEGER_LESS, x, y)

    def _compare(self, relation: str, x: Case, y: Case) -> Word:
        if x.kind == y.kind == INTEGER:
            return self._compare_integers(relation, x.payload, y.payload)
        operation = {"eq": Operation.EQUAL, "lt": Operation.LESS, "le": Operation.AT_MOST}[relation]
        floats = self._float(x), self._float(y)
        as_floats = self.make(operation, *floats)
        integer, number = (x, y) if x.kind == INTEGER else (y, x)
        if integer.kind == FLOAT or (isinstance(integer.payload, int) and abs(integer.payload) <= _EXACT_INTEGERS):
            return as_floats
        # Rounding keeps the order, so only a tie can be wrong. The float is then whole, and fits unless it is 2^63.
        whole = self.make(Operation.TO_INTEGER, number.payload)
        exactly = self._compare_integers(relation, *((x.payload, whole) if integer is x else (whole, y.payload)))
        beyond = ALL if relation != "eq" and integer is x else NONE
        in_tie = self.choose(self.make(Operation.FITS_INTEGER, number.payload), exactly, beyond)
        return self.choose(self.make(Operation.EQUAL, *floats), in_tie, as_floats)

    # The math library

    def call_math(self, name: str, arguments: Sequence[Value]) -> Value:
        """Calls the `math` function of this name."""
        kinds = {case.kind for value in arguments for case in value}
        match name, arguments:
            case "min" | "max", [best, *others] if others and len(kinds & {INTEGER, FLOAT}) > 1:
                for other in others:
                    is_better = self.order("lt", other, best) if name == "min" else self.order("lt", best, other)
                    best = self.select(is_better, other, best)
                return best
            case "min" | "max", [best, *others] if others:
                for other in others:
                    best = self.apply(FUNCTIONS[name, 2], best, other)
                return best
            case "floor" | "ceil", [value]:
                return self.join([*self._round(Operation[name.upper()], value)])
            case "tointeger", [value]:
                return self.join([*self._to_integer(value)])
            case "ult", [left, right]:
                # Flipping the sign bits turns unsigned order into signed order.
                x, y = (self.differ(self._integer(value), _SIGN) for value in (left, right))
                return only(BOOLEAN, self._compare_integers("lt", x, y))
            case "log" | "atan", [value, second] if any(case.kind == NIL for case in second):
                default = constant(math.e if name == "log" else 1.0)
                return self.call_math(name, [value, self._or_default(second, default)])
            case "log", [value, base]:
                self.charge(LIBRARY_FUEL)
                return self.join([Case(FLOAT, mask, self._log(*cases)) for mask, cases in self._numbers(value, base)])
        if (name, len(arguments)) not in FUNCTIONS:
            raise NeedsRows(f"it calls math.{name} with {len(arguments)} argument{'s' * (len(arguments) != 1)}")
        return self.apply(FUNCTIONS[name, len(arguments)], *arguments)

    def _or_default(self, value: Value, default: Value) -> Value:
        return self.join(default[0]._replace(mask=case.mask) if case.kind == NIL else case for case in value)

    def _round(self, operation: Operation, value: Value) -> Iterator[Case]:
        for mask, (case,) in self._numbers(value):
            if case.kind == INTEGER:
                yield case
                continue
            whole = self.make(operation, case.payload)
            fits = self.make(Operation.FITS_INTEGER, whole)
            yield Case(INTEGER, self.both(mask, fits), self.make(Operation.TO_INTEGER, whole))
            yield Case(FLOAT, self.both(mask, self.invert(fits)), whole)

    def _to_integer(self, value: Value) -> Iterator[Case]:
        for kind, mask, payload in _plain(value):
            is_whole = self._is_whole(payload) if kind == FLOAT else ALL if kind == INTEGER else NONE
            integer = self.make(Operation.TO_INTEGER, payload) if kind == FLOAT else payload
            yield Case(INTEGER, self.both(mask, is_whole), integer)
            yield Case(NIL, self.both(mask, self.invert(is_whole)), 0)

    def _log(self, number: Case, base_case: Case) -> Word:
        x = self._float(number)
        base = self._float(base_case)
        result: Word = self.make(Operation.DIV, self.make(Operation.LOG, x), self.make(Operation.LOG, base))
        for special, operation in ((bits_of(2.0), Operation.LOG2), (bits_of(10.0), Operation.LOG10)):
            is_special = self._compare_integers("eq", base, special)
            result = self.choose_float(is_special, self.make(operation, x), result)
        return result
