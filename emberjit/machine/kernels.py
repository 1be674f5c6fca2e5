"""Loads the kernels' object code into this process. Calls into it go through ctypes, which releases the GIL."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from emberc.fusion.forms import INSTRUCTION
from emberjit.abi.codes import FIRST_MARKER, MARKER_COUNT
from emberjit.build.bundle import Bundle
from emberjit.build.cache import find_bundle
from emberjit.build.loaders import BlockLoader, ObjectLoader

_ADDRESS, _NUMBER = ctypes.c_void_p, ctypes.c_int64


class Kernels:
    """Each entry point takes the address of a VM's array first, and gives a status."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._loader = BlockLoader() if bundle.linked else ObjectLoader()
        self._loader.load(bundle)
        self._extensions: set[str] = set()
        self._extending = threading.Lock()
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
        self.set_twin_at = self.entry("set_twin_at", _NUMBER, _NUMBER)
        self.anchor = self.entry("anchor", _NUMBER, _NUMBER)
        self.identify = self.entry("identify", _NUMBER)
        self.global_entry = self.entry("global_entry", _NUMBER)
        self.run_rows = self.entry("run_rows", _ADDRESS)
        self.translate_formulas = self.entry("translate_formulas")
        self.seed_random = self.entry("seed_random", _NUMBER, _NUMBER)
        self.builtins = np.array([self._loader.address_of(f"builtin_{name}") for name in bundle.builtins])
        markers = (INSTRUCTION.pack(0, 0, 0, 0, 0, FIRST_MARKER - each, 0, 0, 0, 0) for each in range(MARKER_COUNT))
        self.markers = np.frombuffer(b"".join(markers), np.uint8)

    def extension(self, name: str) -> "Kernels":
        """Adds the kernels of a module or package to these, building them if no cache has them."""
        with self._extending:
            if name not in self._extensions:
                self._loader.load(find_bundle(name))
                self._extensions.add(name)
        return self

    def address_of(self, name: str) -> int:
        return self._loader.address_of(f"ember_{name}")

    def entry(self, name: str, *parameters: Any) -> Callable[..., int]:
        return ctypes.CFUNCTYPE(_NUMBER, _ADDRESS, *parameters)(self.address_of(name))


def load_kernels() -> Kernels:
    return Kernels(find_bundle())
