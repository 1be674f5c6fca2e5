"""Where the checked build tests an access. `bounds.py` has the test itself.

Most inlined kernels are not given the `State`. So a guard calls a placeholder, and once everything is inlined, that
becomes a call of the test with the `State` of the kernel that it ended up in.
"""

import re
from typing import Any, Final

from llvmlite import ir
from numba.core import cgutils

from emberjit.abi.bundle import is_checked
from emberjit.abi.layout import Object, State, String
from emberkit.structs import Numbers, Struct

# What is being touched.
OBJECT: Final = 0
"""A heap object, which is never in the `State`: that would be following a false pointer."""
PART: Final = 1
"""A value, an entry or a frame."""
TEXT: Final = 2
"""A string, which may be a draft in the heap's free room."""
NUMBERS: Final = 3
"""Plain bytes or words. They too may be a draft, or they may be the host's."""

# How far the running kernel may reach.
LIVE_HEAP, WHOLE_ARRAY, HOST_VALUES = range(3)

_PLACEHOLDER: Final = "guarded_access"
_TEST: Final = "ember_check_access"
_DEFINITION: Final = re.compile(r'^define [^@]*@"?([^"(]+)"?\(([^\n]*).*?^}', re.MULTILINE | re.DOTALL)
_PARAMETER: Final = re.compile(r"%[\w.]+")
_NUMBA_STATE: Final = "%arg.vm"


def _kind_of(layout: type[Struct]) -> int:
    if issubclass(layout, Numbers):
        return NUMBERS
    return TEXT if layout is String else OBJECT if issubclass(layout, Object) else PART


def guard(builder: Any, layout: type[Struct], origin: Any, address: Any, size: Any) -> None:
    """Tests `size` bytes at `address`, which was worked out from the pointer `origin`."""
    if not is_checked() or layout.OUTSIDE or layout is State:
        return
    name = cgutils.make_bytearray(builder.module.name.partition("$")[0].encode() + b"\0")
    constant = cgutils.global_constant(builder.module, builder.module.get_unique_name("kernel_name"), name)
    arguments = origin, address, size, ir.IntType(64)(_kind_of(layout)), builder.bitcast(constant, origin.type)
    shape = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, shape, _PLACEHOLDER), arguments)


def bind_guards(assembly: str, reach: int, takes_state: dict[str, bool]) -> str:
    """`takes_state` covers the exported kernels. In one that has no `State`, the guards test nothing."""

    def bind(definition: re.Match[str]) -> str:
        symbol, parameters = definition[1], _PARAMETER.findall(definition[2])
        # A dispatch loop cannot be inlined, so it stays as Numba made it.
        state = _NUMBA_STATE if symbol not in takes_state else parameters[0] if takes_state[symbol] else "null"
        return definition[0].replace(f"@{_PLACEHOLDER}(", f"@{_TEST}(ptr {state}, i64 {reach}, ")

    return _DEFINITION.sub(bind, assembly).replace(f"@{_PLACEHOLDER}(", f"@{_TEST}(ptr, i64, ")
