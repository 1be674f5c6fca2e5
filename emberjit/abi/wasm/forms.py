"""Numbers the interpreter's opcodes. Each stands for a form: an operation, and where its last operand comes from."""

import itertools
from typing import Final

from emberc.wasm.operations import ACCESSES, ATOMICS, INTEGER_RELATIONS, NUMERICS, REQUESTS, MemoryAccess

SLOT = "slot"
CONSTANT = "constant"
JUMP_IF_SLOT = "jump if slot"
JUMP_IF_CONSTANT = "jump if constant"
"""A comparison that is fused with the jump after it."""

PLAIN: Final = (
    "copy", "const", "select", "jump", "br_table", "return", "call", "call_indirect", "return_call",
    "return_call_indirect", "request", "unreachable", "global.get", "global.set", "table.get", "table.set",
    "table.size", "memory.size", "memory.copy", "memory.fill", "ref.func", "compiled_loop", "count", "use_memory",
    "throw", "throw_ref", "rethrow", "catch.test", "catch.values", "catch.ref", "atomic",
)  # fmt: skip
COMPARISONS: Final = tuple(f"{kind}.{relation}" for kind in ("i32", "i64") for relation in INTEGER_RELATIONS)


def untyped(access: MemoryAccess) -> MemoryAccess:
    """Returns the access whose form this one shares. Slots have no types, so only the bits that move matter."""
    moves = access.size, access.is_store, access.is_signed
    alike = (each for each in ACCESSES.values() if (each.size, each.is_store, each.is_signed) == moves)
    return access if access.is_signed else next(alike)


FORMS: Final = (
    *((name, SLOT) for name in PLAIN),
    *((name, SLOT) for name in NUMERICS if not name.endswith("eqz")),
    *((name, CONSTANT) for name, numeric in NUMERICS.items() if len(numeric.parameters) == 2),
    *((name, mode) for name in COMPARISONS for mode in (JUMP_IF_SLOT, JUMP_IF_CONSTANT)),
    # An access adds two numbers to make its address.
    *((each.name, mode) for each in ACCESSES.values() if untyped(each) == each for mode in (SLOT, CONSTANT)),
)
OPCODES: Final = {form: opcode for opcode, form in enumerate(FORMS)}

FIRSTS: Final = (
    *((name, SLOT) for name in ("copy", "const", "i32.add")),
    *((name, CONSTANT) for name in ("i32.add", "i32.and", "i32.load", "i32.load8_u", "i32.store")),
)
SECONDS: Final = (*FIRSTS, ("jump", SLOT), ("i32.eq", JUMP_IF_CONSTANT), ("i32.ne", JUMP_IF_CONSTANT))
PAIRS: Final = tuple(itertools.product(FIRSTS, SECONDS))
"""The opcodes after those of the forms each run two steps, with no dispatch between.

These forms are over half of the steps that QuickJS and CPython take. Floats would gain nothing, since they wait on
their slots. The second step keeps its own opcode.
"""

UNVISITED: Final = len(FORMS) + len(PAIRS)
"""Is added to the opcode that starts a run of straight code, until it first runs. Only what has run is compiled."""

REQUEST_INDEX_BITS: Final = 24
ATOMIC_FIELD_BITS: Final = 8
OFFSET_BITS: Final = 32


def request_word(name: str, first: int = 0, second: int = 0) -> int:
    """Packs one of the `REQUESTS` and its immediates into the word that the host is given."""
    return (REQUESTS.index(name) << REQUEST_INDEX_BITS | first) << REQUEST_INDEX_BITS | second


def atomic_word(name: str, offset: int, memory: int) -> int:
    """Packs one of the `ATOMICS` and its immediates into the word that its kernel is given."""
    return ([*ATOMICS].index(name) << ATOMIC_FIELD_BITS | memory) << OFFSET_BITS | offset


def read_request(word: int) -> tuple[str, int, int]:
    """Unpacks what `request_word` made."""
    rest, second = divmod(word, 1 << REQUEST_INDEX_BITS)
    number, first = divmod(rest, 1 << REQUEST_INDEX_BITS)
    return REQUESTS[number], first, second
