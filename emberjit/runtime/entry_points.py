"""Loads the kernels' object code into this process. Calls into it go through ctypes, which releases the GIL."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from emberjit.abi.bundle import Bundle, find_bundle
from emberjit.abi.codes import FIRST_MARKER, MARKER_COUNT
from emberjit.fusion.forms import INSTRUCTION
from emberkit.errors import BuildError
from emberkit.forks import Once
from emberkit.loading.linker import Linked
from emberkit.loading.loader import load
from emberkit.loading.processor import require_baseline

_ADDRESS = ctypes.c_void_p
_NUMBER = ctypes.c_int64


class Kernels:
    """The loaded kernels, as Python callables. Each takes the address of a VM's array first."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.symbols: dict[str, int] = {}
        """The address of each kernel, those of the extensions too."""
        self._load(bundle)
        self._extend = Once(lambda name: self._load(find_bundle(name)))
        self.interpret = self.entry("interpret")
        self.interpret_and_count = self.entry("interpret_and_count")
        self.charge_step = self.entry("charge_step", _NUMBER)
        self.boot = self.entry("boot")
        self.make_room = self.entry("make_room")
        self.collect_now = self.entry("collect_now")
        self.read_tape = self.entry("read_tape", _ADDRESS, _ADDRESS)
        self.set_globals = self.entry("set_globals", _NUMBER)
        self.begin_run = self.entry("begin_run")
        self.begin_call = self.entry("begin_call", _NUMBER)
        self.end_call = self.entry("end_call")
        self.error_has_tostring = self.entry("error_has_tostring")
        self.call_with_numbers = self.entry("call_with_numbers", ctypes.c_char_p, ctypes.c_char_p)
        self.lay_out_table = self.entry("lay_out_table", _NUMBER, _NUMBER, _NUMBER, _NUMBER)
        self.watch_metatable = self.entry("watch_metatable", _NUMBER)
        self.set_fallback_at = self.entry("set_fallback_at", _NUMBER, _NUMBER)
        self.anchor = self.entry("anchor", _NUMBER, _NUMBER)
        self.identify = self.entry("identify", _NUMBER)
        self.global_entry = self.entry("global_entry", _NUMBER)
        self.run_rows = self.entry("run_rows", _ADDRESS)
        self.translate_formulas = self.entry("translate_formulas")
        self.seed_random = self.entry("seed_random", _NUMBER, _NUMBER)
        self.builtins = np.array([self.symbols.get(f"builtin_{name}", 0) for name in bundle.builtins])
        markers = (INSTRUCTION.pack(0, 0, 0, 0, 0, FIRST_MARKER - each, 0, 0, 0, 0) for each in range(MARKER_COUNT))
        self.markers = np.frombuffer(b"".join(markers), np.uint8)

    def _load(self, bundle: Bundle) -> None:
        linked = Linked(*bundle.linked) if bundle.linked else None
        try:
            require_baseline()
            code = load(bundle.objects, self.symbols, exports=bundle.exports, linked=linked, is_permanent=True)
        except BuildError as error:
            raise BuildError(f"cannot load the kernels: {error}") from None
        # Another thread may be reading the old table.
        self.symbols = self.symbols | code.symbols

    def extension(self, name: str) -> "Kernels":
        """Adds the kernels of a module or package to these, building them if no cache has them."""
        self._extend(name)
        return self

    def address_of(self, name: str) -> int:
        """Returns the address of an entry point's machine code."""
        return self.symbols[f"ember_{name}"]

    def entry(self, name: str, *parameters: Any) -> Callable[..., int]:
        """Wraps an entry point as a callable. `parameters` are the ctypes of those after the array's address."""
        return ctypes.CFUNCTYPE(_NUMBER, _ADDRESS, *parameters)(self.address_of(name))


def load_kernels() -> Kernels:
    """Loads the core's kernels, building them if no cache has them."""
    return Kernels(find_bundle())
