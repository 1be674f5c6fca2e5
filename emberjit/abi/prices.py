"""What Python's work on a value costs in fuel, whichever way it crosses. A unit buys about 20 ns."""

from typing import Final

NUMBER_IN_BULK: Final = 1
"""In a list of integers alone, or of floats alone."""
VALUE: Final = 12
STRING: Final = 30
BYTES_PER_UNIT: Final = 8
TABLE: Final = 150
HANDLE: Final = 300
"""A function or an array."""

# WebAssembly, where an instruction costs one unit

WASM_HOST_CALL: Final = 200
"""Going to Python, for an import or a rare instruction."""
WASM_BULK_SHIFT: Final = 4
"""Copying or filling costs the count of bytes shifted right by this: a unit for 16."""
WASI_RECORD: Final = 50
"""Each buffer, argument or subscription in a list."""
WASI_BYTES_PER_UNIT: Final = 4
