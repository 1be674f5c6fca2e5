"""Guards: the calls with which a checked build tests each access to an arena.

An `ArenaHeader` names the kernel that does the testing, and that kernel aborts if the access is out of bounds:

    def test(header: Header, reach: int, origin: Bytes, address: Bytes, size: int, kind: int, name: str) -> None

`reach` is the `GUARD_REACH` of the running kernel's module, or zero. `origin` is the pointer that `address` was worked
out from, `kind` is the `GUARD` of its struct, and `name` is the kernel that makes the access.

Most inlined kernels are not given the header. So a guard calls a placeholder, and once everything is inlined, that
becomes a call of the test with the header of the kernel that it ended up in.
"""

import contextvars
import re
from typing import Any, Final, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from emberkit.structs import ArenaHeader, Struct

EMITS_GUARDS: Final = contextvars.ContextVar("emits_guards", default=False)
"""A kernel's IR is made once, so a process builds either checked or not."""

PLACEHOLDER: Final = "guarded_access"
_CALL: Final = re.compile(rf"^.*call void @{PLACEHOLDER}\((.*)", re.MULTILINE)
_DECLARATION: Final = re.compile(rf"^declare void @{PLACEHOLDER}\((.*)", re.MULTILINE)
_DEFINITION: Final = re.compile(r'^define [^@]*@"?([^"(]+)"?\(([^\n]*).*?^}', re.MULTILINE | re.DOTALL)
_PARAMETER: Final = re.compile(r"%[\w.]+")


class Binding(NamedTuple):
    """What the guards in one function call."""

    test: str
    header: str = ""
    """The LLVM name of the parameter that holds the header, if that may not be the first."""


def guard(builder: Any, layout: type[Struct], origin: Any, address: Any, size: Any) -> None:
    """Emits a test of `size` bytes at `address`, which was worked out from the pointer `origin`."""
    if not EMITS_GUARDS.get() or layout.OUTSIDE or issubclass(layout, ArenaHeader):
        return
    name = cgutils.make_bytearray(builder.module.name.partition("$")[0].encode() + b"\0")
    constant = cgutils.global_constant(builder.module, builder.module.get_unique_name("kernel_name"), name)
    arguments = origin, address, size, ir.IntType(64)(layout.GUARD), builder.bitcast(constant, origin.type)
    shape = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, shape, PLACEHOLDER), arguments)


def bind_guards(assembly: str, reach: int, bindings: dict[str, Binding]) -> str:
    """Turns the placeholders in a module's text into calls of tests. A function with no binding loses its guards."""

    def bind(definition: re.Match[str]) -> str:
        if not (binding := bindings.get(definition[1])):
            return _CALL.sub("", definition[0])
        header = binding.header or _PARAMETER.findall(definition[2])[0]
        return _CALL.sub(rf"  call void @{binding.test}(ptr {header}, i64 {reach}, \1", definition[0])

    undeclared = sorted({binding.test for binding in bindings.values()} - bindings.keys())
    declarations = "\n".join(rf"declare void @{test}(ptr, i64, \1" for test in undeclared)
    return _DECLARATION.sub(declarations, _DEFINITION.sub(bind, assembly))
