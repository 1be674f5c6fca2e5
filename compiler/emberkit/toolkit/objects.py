"""Links the kernels of one module with everything that they inline, and compiles them to an object file."""

import re
from typing import Any, Final

import llvmlite.binding as llvm

from emberkit.llvm import baseline_machine, optimise
from emberkit.toolkit.functions import KERNELS, Kernel
from emberkit.toolkit.guards import EMITS_GUARDS, PLACEHOLDER, Binding, bind_guards
from emberkit.toolkit.pointers import arena_of

_FROM_C: Final = frozenset(
    "memcpy memmove memset memcmp bcmp memchr strlen snprintf strtod floor ceil sqrt fmod pow exp exp2 log log2 log10 "
    "sin cos tan asin acos atan2 dprintf abort time clock_gettime localtime_r mktime".split()
)
"""All that a kernel may call in the C library. Any other symbol would crash only when it was reached."""
_ALSO_PROVIDED: Final = ("llvm.", "Py")
"""How the names of LLVM's intrinsics start, and those of CPython's functions, which `cpython.py` declares."""

_NO_SIGNED_WRAP: Final = re.compile(r"(= (?:add|sub|mul)) nsw ")


def _with_inlined(exports: list[Kernel]) -> list[Kernel]:
    """Returns these kernels and all that they inline, however indirectly."""
    reached = list(exports)
    for each in reached:
        called = (KERNELS.get(function.name) for module in each.modules for function in module.functions)
        reached += dict.fromkeys(callee for callee in called if callee and callee.inlined and callee not in reached)
    return reached


def optimised_module(exports: list[Kernel]) -> Any:
    """Links kernels with all that they inline into one LLVM module, and optimises it."""
    machine = baseline_machine()
    linked = llvm.parse_assembly("")
    linked.triple, linked.data_layout = machine.triple, str(machine.target_data)
    for module in [module for each in _with_inlined(exports) for module in each.modules]:
        module.triple, module.data_layout = linked.triple, linked.data_layout
        # Numba tells LLVM that signed arithmetic never overflows. A kernel's wraps around.
        linked.link_in(llvm.parse_assembly(_NO_SIGNED_WRAP.sub(r"\1 ", str(module))))
    symbols = {each.symbol for each in exports}
    for item in (*linked.functions, *linked.global_variables):
        if not item.is_declaration and item.name not in symbols:
            item.linkage = "internal"
    optimise(linked, machine, 2)
    return linked


def _with_bounds_tests(module: Any, exports: list[Kernel]) -> Any:
    bindings = {}
    for each in _with_inlined(exports):
        if arena := arena_of(each.signature.args):
            test = f"ember_{arena.BOUNDS_TEST}"
            bindings[each.symbol] = Binding(test)
            # A dispatch loop cannot be inlined, so it stays as Numba made it, with Numba's name for the parameter.
            bindings[each.body_symbol] = Binding(test, f"%arg.{each.function.__code__.co_varnames[0]}")
    reach = exports[0].function.__globals__.get("GUARD_REACH", 0)
    return llvm.parse_assembly(bind_guards(str(module), reach, bindings))


def compile_object(exports: list[Kernel], checked: bool) -> bytes:
    """Compiles the kernels of one module to an object file. If `checked`, they test each access to their arena."""
    EMITS_GUARDS.set(checked)
    module = optimised_module(exports)
    undefined = {function.name for function in module.functions if function.is_declaration}
    undefined -= _FROM_C | KERNELS.keys() | {PLACEHOLDER}
    unknown = [name for name in undefined if not name.startswith(_ALSO_PROVIDED)]
    if unknown:
        raise RuntimeError(f"the kernels of {exports[0].function.__module__} call unknown symbols: {unknown}")
    return bytes(baseline_machine().emit_object(_with_bounds_tests(module, exports) if checked else module))
