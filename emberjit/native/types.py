"""A type is the set of tags that a value may have, with a bit for each."""

from typing import Final

from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi import codes

NIL = 1 << codes.NIL
FALSE = 1 << codes.FALSE
TRUE = 1 << codes.TRUE
INTEGER = 1 << codes.INTEGER
FLOAT = 1 << codes.FLOAT
BUILTIN = 1 << codes.BUILTIN
SHORT_STRING = 1 << codes.STRING
LONG_STRING = 1 << codes.LONG_STRING
TABLE = 1 << codes.TABLE
CLOSURE = 1 << codes.CLOSURE
BOUND = 1 << codes.BOUND
USERDATA = 1 << codes.USERDATA
CELL = 1 << codes.CELL

BOOLEAN: Final = FALSE | TRUE
FALSY: Final = NIL | FALSE
NO_PAYLOAD: Final = NIL | BOOLEAN
NUMBER: Final = INTEGER | FLOAT
STRING: Final = SHORT_STRING | LONG_STRING
ANY: Final = (1 << codes.TAG_COUNT) - 1
LIST: Final = 1 << codes.TAG_COUNT
"""An open list of values, which lies in the VM's stack."""

_NAMES: Final = (
    *("nil", "false", "true", "integer", "float", "builtin", "string", "long string"),
    *("table", "closure", "bound", "thread", "userdata", "cell"),
)


class Types(int):
    """A type that prints by name."""

    def __str__(self) -> str:
        return "any" if self == ANY else " | ".join(name for tag, name in enumerate(_NAMES) if self >> tag & 1)


def only_tag(types: int) -> int | None:
    """Returns the tag of a type that has exactly one."""
    return types.bit_length() - 1 if types.bit_count() == 1 else None


def within(types: int, allowed: int) -> bool:
    """Tells whether every one of the types is allowed."""
    return types & ~allowed == 0


def type_of(constant: object) -> int:
    """Returns the type of a constant."""
    if isinstance(constant, bytes):
        return SHORT_STRING if len(constant) <= MAX_SHORT_STRING else LONG_STRING
    if constant is None or isinstance(constant, bool):
        return NIL if constant is None else TRUE if constant else FALSE
    return INTEGER if isinstance(constant, int) else FLOAT


def worth_guarding(seen: int) -> int:
    """Returns what to expect of a value that has had these types: anything, if no fast path can use the mixture."""
    solid = seen & ~FALSY
    if solid and within(solid, STRING):
        return seen
    return seen if solid != TRUE and (solid.bit_count() == 1 or solid == NUMBER) else ANY
