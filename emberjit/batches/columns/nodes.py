"""Expressions over columns, without branches, and their translation to column code."""

from collections.abc import Sequence
from typing import Final, NamedTuple, TypeAlias

from emberjit.abi.columns import FORMS, IMMEDIATE, MOST_SLOTS, REVERSED, Operation

ALL: Final = -1
NONE: Final = 0
"""With `ALL`, the masks that are the same in every row."""

_MOST_NODES: Final = 20_000


class NeedsRows(Exception):
    """Its message says why a program has to run by rows."""


class Node:
    """A word for each row. The operand of a `LOAD` is the number of a column."""

    __slots__ = ("operands", "operation")

    def __init__(self, operation: Operation, operands: tuple["Word", ...]) -> None:
        self.operation = operation
        self.operands = operands


Word: TypeAlias = Node | int
"""An int is the bits of a constant."""


class ColumnStore(NamedTuple):
    """A word to store in a column of the chunk."""

    word: Word
    column: int


def _is_inverse(x: Word, y: Word) -> bool:
    return isinstance(x, Node) and x.operation is Operation.XOR and x.operands == (y, ALL)


class Nodes:
    """Makes each distinct expression once, and folds the masks that are known."""

    def __init__(self) -> None:
        self._made: dict[tuple[Operation, tuple[Word, ...]], Node] = {}

    def make(self, operation: Operation, *operands: Word) -> Node:
        """Returns the node for an operation, which is the same one for the same operands."""
        node = self._made.get((operation, operands))
        if node is None:
            if len(self._made) == _MOST_NODES:
                raise NeedsRows(f"it takes more than {_MOST_NODES:,} operations")
            node = self._made[operation, operands] = Node(operation, operands)
        return node

    def both(self, x: Word, y: Word) -> Word:
        """Computes `x & y`."""
        if x == NONE or y == NONE or _is_inverse(x, y) or _is_inverse(y, x):
            return NONE
        return y if x == ALL or x == y else x if y == ALL else self.make(Operation.AND, x, y)

    def either(self, x: Word, y: Word) -> Word:
        """Computes `x | y`."""
        if x == ALL or y == ALL or _is_inverse(x, y) or _is_inverse(y, x):
            return ALL
        if isinstance(x, Node) and isinstance(y, Node) and x.operation is y.operation is Operation.AND:
            if x.operands[0] == y.operands[0]:  # The two arms of a branch meet again.
                return self.both(x.operands[0], self.either(x.operands[1], y.operands[1]))
        return y if x == NONE or x == y else x if y == NONE else self.make(Operation.OR, x, y)

    def differ(self, x: Word, y: Word) -> Word:
        """Computes `x ^ y`."""
        if isinstance(x, int) and isinstance(y, int):
            return x ^ y
        if isinstance(x, Node) and x.operation is Operation.XOR and x.operands[1] == y:
            return x.operands[0]
        return y if x == NONE else x if y == NONE else self.make(Operation.XOR, x, y)

    def invert(self, x: Word) -> Word:
        return self.differ(x, ALL)

    def choose(self, mask: Word, chosen: Word, otherwise: Word) -> Word:
        """Takes `chosen` in the rows of the mask, and `otherwise` in the rest."""
        if mask == ALL or chosen == otherwise:
            return chosen
        if mask == NONE:
            return otherwise
        # Under the mask, `otherwise ^ (chosen ^ otherwise)` is `chosen`.
        return self.differ(self.both(self.differ(chosen, otherwise), mask), otherwise)

    def choose_float(self, mask: Word, chosen: Word, otherwise: Word) -> Word:
        """Does what `choose` does, by operations that can be differentiated."""
        if mask in (ALL, NONE) or chosen == otherwise or (isinstance(chosen, int) and isinstance(otherwise, int)):
            return self.choose(mask, chosen, otherwise)
        if otherwise == NONE:
            return self.both(chosen, mask)
        difference = self.make(Operation.XOR_MINUS, chosen, otherwise)
        return self.make(Operation.XOR_PLUS, self.both(difference, mask), otherwise)

    def write(self, outputs: Sequence[ColumnStore], result: Word) -> list[tuple[int, int]]:
        """Returns code that stores each output, and leaves the result in the accumulator."""
        steps = [*self._made.values()]
        steps += [Node(Operation.STORE, output) for output in outputs]
        steps.append(Node(Operation.FINISH, (result,)))
        needed = []
        readers = dict[Word, int]()
        for node in reversed(steps):
            if node.operation in (Operation.STORE, Operation.FINISH) or node in readers:
                needed.append(node)
                for operand in node.operands:
                    readers[operand] = readers.get(operand, 0) + 1
        writer = _Writer(readers)
        for node in reversed(needed):
            writer.write(node)
        return writer.code


class _Writer:
    """Writes nodes as column code.

    A value stays in the accumulator if the next step takes it, and gets a slot only if a later one does.
    """

    def __init__(self, readers: dict[Word, int]) -> None:
        self.code: list[tuple[int, int]] = []
        self._readers = readers
        self._places = dict[Word, int]()
        self._free = list(range(-MOST_SLOTS, 0))
        self._held: Node | None = None

    def write(self, node: Node) -> None:
        operation = node.operation
        operands = node.operands
        held = self._held
        if operation is Operation.LOAD:
            assert isinstance(operands[0], int)
            self._places[node] = operands[0]
            return
        is_reversed = held != operands[0] and held == operands[-1]
        first, *rest = reversed(operands) if is_reversed else operands
        if held and self._readers.get(held, 0) > (first is held):
            if not self._free:
                raise NeedsRows(f"it keeps more than {MOST_SLOTS} values at once")
            self._places[held] = self._free.pop()
            self.code.append((Operation.STORE * FORMS, self._places[held]))
        if first is not held:
            self._emit(Operation.LOAD, 0, first)
        if rest and operation is not Operation.STORE:
            self._emit(operation, REVERSED if is_reversed else 0, rest[0])
        else:
            self.code.append((operation * FORMS, rest[0] if rest and isinstance(rest[0], int) else 0))
        for operand in operands:
            self._readers[operand] -= 1
            if not self._readers[operand] and self._places.get(operand, 0) < 0:
                self._free.append(self._places.pop(operand))
        self._held = node

    def _emit(self, operation: Operation, form: int, operand: Word) -> None:
        if isinstance(operand, int):
            self.code.append((operation * FORMS + (form | IMMEDIATE), operand))
        else:
            self.code.append((operation * FORMS + form, self._places[operand]))
