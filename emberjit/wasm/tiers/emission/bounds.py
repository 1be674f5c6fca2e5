"""Tests addresses against the size of a memory, and leaves out the tests that another has answered."""

from typing import Final

from emberc.ir.graph import Block, Constant, Op
from emberc.wasm.operations import ACCESSES, NUMERICS
from emberjit.abi.wasm import numerics
from emberjit.abi.wasm.layout import OUTSIDE_MEMORY, Extent
from emberjit.wasm.tiers.emission.frame import Frame

_WITHOUT_EFFECT: Final = frozenset((
    "copy", "select", "global.get",
    *(name for name, access in ACCESSES.items() if not access.is_store),
    *(name for name in NUMERICS if not name[4:].startswith(("div_", "rem_", "trunc_f"))),
))  # fmt: skip
"""Nothing can tell whether a trap for an address comes before one of these or after it. Nor does the fuel differ."""


def check_end(frame: Frame, extent: str, start: str, length: str | int) -> None:
    """Traps unless `length` bytes follow `start` in a memory."""
    unit = frame.unit
    end = unit.integer("add", start, length)
    frame.trap_if(unit.compare("ugt", end, unit.get(extent, Extent, "size")), OUTSIDE_MEMORY)


def reaches(block: Block) -> dict[Op, int]:
    """Returns, for each access to the first memory, how far past its address it and those just after it go."""
    found = {}
    ahead: dict[int | Constant, int] = {}
    for op in reversed(block.ops):
        if op.name not in _WITHOUT_EFFECT:
            ahead.clear()
        for register in op.results:
            ahead.pop(register, None)
        if op.name in ACCESSES and isinstance(op.detail, int):
            address = op.operands[0]
            found[op] = ahead[address] = max(op.detail + ACCESSES[op.name].size, ahead.get(address, 0))
    return found


def check_ahead(frame: Frame, op: Op, reach: int) -> None:
    """Tests the address of an access to the first memory, unless it is known to have that many bytes after it."""
    address = op.operands[0]
    if isinstance(address, Constant):
        start = address.value % (1 << 32)
        if start + reach > frame.unit.least_memory:
            check_end(frame, frame.extent, str(start), reach)
    elif (value := frame.values[address]).checked < reach:
        check_end(frame, frame.extent, numerics.to_word(frame.unit.put, "i32", value.text), reach)
        frame.values[address] = value._replace(checked=reach)


def checked_of_result(frame: Frame, op: Op) -> int:
    """Returns how many bytes are known to follow an operation's result, taken as an address."""
    match op.name, op.operands:
        case "copy", [int(source)]:
            return frame.values[source].checked
        case "i32.add", [int(source), Constant(added)]:
            return max(frame.values[source].checked - added % (1 << 32), 0)
    return 0
