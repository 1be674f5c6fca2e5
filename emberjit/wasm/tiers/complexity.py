"""Estimates which functions LLVM would take far too long over, so that no worker spends its time limit on them."""

from collections.abc import Iterator
from typing import Final

from emberc.ir.graph import Block
from emberc.wasm.lowering import Lowered

_MOST_WORK: Final = 150_000
"""C's `printf` comes to under half of this."""
_CHAINS_PER_WORK: Final = 16


def _read_before_written(block: Block) -> Iterator[int]:
    """Yields the registers whose values a block takes from other blocks."""
    written: set[int] = set()
    for op in block.ops:
        yield from (each for each in op.operands if isinstance(each, int) and each not in written)
        written.update(op.results)


def is_too_complex(function: Lowered) -> bool:
    """Tests whether a function's jumps and loops carry too many values to compile.

    Each jump may carry each register that outlives a block. Those that a loop changes may chain, at a cubic cost.
    """
    blocks = function.blocks
    carried = {register for block in blocks for register in _read_before_written(block)}
    work = (len(carried) + 1) * sum(len(block.ops[-1].targets) for block in blocks)
    last_jumps = {target: index for index, block in enumerate(blocks) for target in block.ops[-1].targets}
    for index, head in enumerate(blocks):
        if head in function.loops and work <= _MOST_WORK:
            ops = [op for block in blocks[index : last_jumps.get(head, 0) + 1] for op in block.ops]
            changed = carried.intersection(register for op in ops for register in op.results)
            work += len(ops) + len(changed) ** 3 // _CHAINS_PER_WORK
    return work > _MOST_WORK
