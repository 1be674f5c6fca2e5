"""Links the kernels of one module with everything that they inline, and compiles them to an object file."""

import re
from collections.abc import Iterable
from typing import Any, Final

import llvmlite.binding as llvm

from emberjit.abi.bundle import is_checked
from emberjit.abi.layout import State
from emberkit.llvm import baseline_machine, optimise
from emberkit.toolkit.functions import KERNELS, Kernel
from emberkit.toolkit.guards import HOST_VALUES, LIVE_HEAP, WHOLE_ARRAY, bind_guards
from emberkit.toolkit.pointers import PointerType

_FROM_C: Final = frozenset(
    "memcpy memmove memset memcmp bcmp memchr strlen snprintf strtod floor ceil sqrt fmod pow exp exp2 log log2 log10 "
    "sin cos tan asin acos atan2 dprintf abort".split()
)
"""All that a kernel may call outside the kernels. Any other symbol would crash only when it was reached."""

_WIDER_REACHES: Final = {
    "emberjit.kernels.heap.collector": WHOLE_ARRAY,
    "emberjit.kernels.bridge.restoring": HOST_VALUES,
}
"""The modules that the checked build lets out of the live heap."""

_NO_SIGNED_WRAP: Final = re.compile(r"(= (?:add|sub|mul)) nsw ")


def _gather(exports: Iterable[Kernel]) -> list[Any]:
    reached, modules = list(exports), []
    for each in reached:
        modules += each.modules
        called = (KERNELS.get(function.name) for module in each.modules for function in module.functions)
        reached += dict.fromkeys(callee for callee in called if callee and callee.inlined and callee not in reached)
    return modules


def optimised_module(exports: list[Kernel]) -> Any:
    machine, linked = baseline_machine(), llvm.parse_assembly("")
    linked.triple, linked.data_layout = machine.triple, str(machine.target_data)
    for module in _gather(exports):
        module.triple, module.data_layout = linked.triple, linked.data_layout
        # Numba tells LLVM that signed arithmetic never overflows. Lua's wraps around.
        linked.link_in(llvm.parse_assembly(_NO_SIGNED_WRAP.sub(r"\1 ", str(module))))
    symbols = {each.symbol for each in exports}
    for item in (*linked.functions, *linked.global_variables):
        if not item.is_declaration and item.name not in symbols:
            item.linkage = "internal"
    optimise(linked, machine, 2)
    return linked


def _with_bounds_tests(module: Any, exports: list[Kernel]) -> Any:
    reach = _WIDER_REACHES.get(exports[0].function.__module__, LIVE_HEAP)
    takes_state = {each.symbol: each.signature.args[:1] == (PointerType(State),) for each in exports}
    return llvm.parse_assembly(bind_guards(str(module), reach, takes_state))


def compile_object(exports: list[Kernel]) -> bytes:
    module = optimised_module(exports)
    if is_checked():
        module = _with_bounds_tests(module, exports)
    undefined = {function.name for function in module.functions if function.is_declaration}
    unknown = [name for name in undefined - _FROM_C - KERNELS.keys() if not name.startswith("llvm.")]
    if unknown:
        raise RuntimeError(f"the kernels of {exports[0].function.__module__} call unknown symbols: {unknown}")
    return bytes(baseline_machine().emit_object(module))
