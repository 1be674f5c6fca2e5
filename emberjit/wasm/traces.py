"""Words the stack trace of a call from Python, from the functions that its fiber has noted while unwinding."""

from collections.abc import Sequence
from typing import Final

from emberc.source import clip
from emberjit.abi.wasm.layout import KEPT_FRAMES
from emberjit.errors import StackFrame
from emberjit.wasm.function_instances import function_at

_LONGEST_NAME: Final = 1000


def _frame(address: int) -> StackFrame:
    function = function_at(address)
    file = None if function.host else function.store.code.name
    return StackFrame(f"function '{clip(function.name, _LONGEST_NAME)}'", file)


def stack_trace(noted: Sequence[int], count: int) -> list[StackFrame]:
    """Lists `count` calls, innermost first, from a fiber's `frames`. One line stands for the middle of a deep stack."""
    skipped = max(count - 2 * KEPT_FRAMES, 0)
    addresses = [*noted[: min(count, KEPT_FRAMES)]]
    addresses += [noted[KEPT_FRAMES + level % KEPT_FRAMES] for level in range(KEPT_FRAMES + skipped, count)]
    named = {address: _frame(address) for address in set(addresses)}
    frames = [named[address] for address in addresses]
    if skipped:
        frames.insert(KEPT_FRAMES, StackFrame("", skipped=skipped))
    return frames
