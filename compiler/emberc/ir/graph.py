"""Operations, blocks and graphs, and how they print.

A register is a number, and may be assigned many times. What an operation means is up to whoever made it: here
it is a name, the registers that it sets, the operands that it reads, and the blocks that it may go to.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Constant(NamedTuple):
    """An operand that is a value rather than a register."""

    value: Any

    def __str__(self) -> str:
        return repr(self.value)


Operand = int | Constant


class Op:
    """One operation. `detail` is its fixed argument, such as a field's name, and `origin` its base instruction."""

    __slots__ = ("detail", "name", "operands", "origin", "results", "targets", "variant")

    def __init__(
        self,
        name: str,
        results: Sequence[int] = (),
        operands: Sequence[Operand] = (),
        detail: Any = None,
        origin: Any = None,
        targets: Sequence["Block"] = (),
        variant: str = "",
    ) -> None:
        self.name = name
        self.results = results
        self.operands = operands
        self.targets = targets
        self.detail = detail
        self.origin = origin
        self.variant = variant
        """How a pass has chosen to do it, if not in the general way."""

    def __repr__(self) -> str:
        return f"<Op {self}>"

    def __str__(self) -> str:
        parts = [f"r{operand}" if isinstance(operand, int) else str(operand) for operand in self.operands]
        parts += [f"b{target.number}" for target in self.targets]
        words = [f"{self.name}.{self.variant}" if self.variant else self.name, ", ".join(parts)]
        if self.detail is not None:
            words.append(f"[{self.detail}]")
        assigned = ", ".join(f"r{result}" for result in self.results)
        return " ".join(word for word in (assigned and f"{assigned} =", *words) if word)


class Block:
    """A basic block. Its last operation says where control goes, and no other does."""

    __slots__ = ("number", "ops")

    def __init__(self, ops: Sequence[Op] = ()) -> None:
        self.ops = list(ops)
        self.number = 0

    @property
    def successors(self) -> Sequence["Block"]:
        """The blocks that control may go to next."""
        return self.ops[-1].targets


class Graph:
    """The control-flow graph of one function or loop."""

    def __init__(self, entry: Block, parameters: Sequence[int]) -> None:
        """The parameters are the registers that hold a value on entry."""
        self.entry = entry
        self.parameters = parameters

    def blocks(self) -> list[Block]:
        """Returns the reachable blocks, numbered so that only a loop's back edge goes to a lower number."""
        finished = []
        seen = {self.entry}
        path = [(self.entry, reversed(self.entry.successors))]
        while path:
            block, rest = path[-1]
            successor = next((each for each in rest if each not in seen), None)
            if successor is None:
                finished.append(block)
                path.pop()
            else:
                seen.add(successor)
                path.append((successor, reversed(successor.successors)))
        finished.reverse()
        for number, block in enumerate(finished):
            block.number = number
        return finished

    def ops(self) -> Iterator[Op]:
        """Yields the operations of every reachable block."""
        return (op for block in self.blocks() for op in block.ops)

    def __str__(self) -> str:
        lines = [f"entry({', '.join(f'r{register}' for register in self.parameters)})"]
        for block in self.blocks():
            lines += [f"b{block.number}:", *(f"    {op}" for op in block.ops)]
        return "\n".join(lines)


def predecessors(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    """Returns for each block those that may come just before it."""
    found: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def loops(blocks: Sequence[Block]) -> dict[Block, set[Block]]:
    """Returns the target of each back edge, with every block that may run between two visits to it."""
    before = predecessors(blocks)
    bodies = {}
    for header in blocks:
        pending = [block for block in before[header] if block.number >= header.number]
        if pending:
            body = bodies[header] = {header}
            while pending:
                if (block := pending.pop()) not in body:
                    body.add(block)
                    pending += before[block]
    return bodies
