"""What a script's work costs in fuel, beyond the one unit of each base instruction.

Every engine charges these, so a change here changes what scripts are seen to spend. The compiler holds the two prices
that it needs itself: `remainder_fuel` in `emberc.operators`, and `NILS_PER_FUEL_SHIFT` in `emberc.bytecode.opcodes`.
"""

from typing import Final

# Work in kernels.
OBJECT_FUEL: Final = 4
"""Making an object, besides its contents."""
LIBRARY_FUEL: Final = 8
"""A call of the C library's mathematics."""
FLOAT_FUEL: Final = 40
"""Converting a float to or from text with the C library."""
DECIMAL_FUEL: Final = 4
"""The same by the short cuts of `emberjit.kernels.numbers.decimals`."""
CONVERSION_FUEL: Final = 3
"""Each conversion of `string.format` or `os.date`."""
REPLACEMENT_FUEL: Final = 2
"""Each replacement of `string.gsub`."""
JSON_FUEL: Final = 2
"""Reading or writing one value of a JSON document, or closing an array or an object. Text and floats cost more."""
SORTED_STRING_FUEL: Final = 3
SORTED_BYTES_PER_FUEL: Final = 64
"""These two are for each comparison of a string in a sort."""
ESCAPE_FUEL: Final = 15
"""Printing a byte that is not UTF-8, which Python is slow to escape. Fuel cannot depend on whether the stream does."""
CLOCK_FUEL: Final = 25
"""Asking the system for the process's CPU time."""
DATE_FUEL: Final = 8
"""Working out a date, besides its fields or the conversions that write it."""
LOCAL_DATE_FUEL: Final = 100
"""Turning a local date into seconds, for which the C library looks at the zone's file."""

# Errors and `debug`. Each frame that is read also costs a unit, and text costs what any string does.
FAULT_FUEL: Final = 8
"""Putting a runtime error into words."""
ORIGIN_FUEL: Final = 2
"""Naming an operand or a callee, besides the instructions and variables that are scanned for it."""
TRACEBACK_LINE_FUEL: Final = 6
FALLBACK_SEARCH_FUEL: Final = 4
"""Finding which built-in a frame of the library stands for."""

# Work in bulk. With a shift, `count` things cost `count >> shift`.
BYTES_PER_FUEL: Final = 16
"""Bytes that are copied or compared."""
SEARCHED_BYTES_PER_FUEL: Final = 256
"""Bytes that are searched for a single byte."""
COLLECTED_BYTES_PER_FUEL: Final = 4
"""Bytes that survive a collection which a script asks for."""
FAST_SCAN_SHIFT: Final = 3
SCAN_SHIFT: Final = 2
SLOW_SCAN_SHIFT: Final = 1
"""These three are for text that is read a byte at a time, by how much is done with each."""
VALUES_SHIFT: Final = 2
"""Arguments and results that are moved along the stack."""
ELEMENTS_SHIFT: Final = 1
"""Elements that the `table` library moves."""

# Calls of the host.
HOST_CALL_FUEL: Final = 20
"""Calling a Python function, or reaching an exposed attribute. The function's own work is not the script's."""
ADAPTED_RESULT_FUEL: Final = 200
"""A host function's result of a type that only Python can convert."""

# Work in Python, where a unit buys about 20 ns.
REQUEST_FUEL: Final = 400
"""A trip to Python and back."""
WAITING_FUEL: Final = 1600
"""Parking a task and keeping its reply, besides the call itself."""
HOST_ERROR_FUEL: Final = 800
"""Raising an error in the script."""
FRAME_FUEL: Final = 800
NAME_FUEL: Final = 400
"""These two are for each frame of an error that reaches a host function, and each name that its hint tries."""
PATH_FUEL: Final = 5000
PATH_BYTE_FUEL: Final = 200

# Compiling with `load`.
CHUNK_FUEL: Final = 2000
"""Python's part. The kernel often spares that, but fuel cannot depend on whether it does."""
COMPILER_WORK_FUEL: Final = 1
"""Each unit of work that the compiler's job counts: a token, or an instruction in one pass."""
REFUSAL_FUEL: Final = 1000
"""Putting a syntax error into words."""
PROGRAM_BYTES_SHIFT: Final = 1
"""Making runnable a module that is already compiled, by its size."""

# Converting a value to or from Python.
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
