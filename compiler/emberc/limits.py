"""The limits on a program. None is tighter than PUC Lua's, except those on the size of a whole source."""

from typing import Final

MAX_SOURCE_BYTES: Final = 64 << 20
MAX_NESTING: Final = 200
MAX_LOCALS: Final = 200
MAX_LIST_LENGTH: Final = 255
MAX_PARAMETERS: Final = 255
MAX_CAPTURES: Final = 1 << 24
"""The upvalues of all functions together. Nesting multiplies them, so they can far outnumber the bytes of source."""

# Source of the largest size stays below these two, so only the verifier tests them.
MAX_CONSTANTS: Final = 1 << 25
MAX_INSTRUCTIONS: Final = 1 << 28

MIN_INTEGER: Final = -(1 << 63)
MAX_INTEGER: Final = (1 << 63) - 1
INTEGERS: Final = range(MIN_INTEGER, MAX_INTEGER + 1)
MIN_OPERAND_B: Final = -(1 << 31)
MAX_OPERAND_B: Final = (1 << 31) - 1
MAX_OPERAND_A: Final = (1 << 24) - 1
MAX_LINE: Final = (1 << 31) - 1
