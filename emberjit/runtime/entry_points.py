"""Loads the kernels' object code into this process. Calls into it go through ctypes, which releases the GIL."""

import ctypes
from typing import Any, Protocol, cast

import numpy as np

from emberjit.abi.codes import FIRST_MARKER, KNOWN_BUILTINS, MARKER_COUNT
from emberjit.abi.recipes import CORE
from emberjit.fusion.forms import INSTRUCTION
from emberjit.runtime.bridge import Bridge
from emberkit.bundles import Recipe, load_bundle

_ADDRESS = ctypes.c_void_p
_NUMBER = ctypes.c_int64


class Entry(Protocol):
    """A kernel that Python can call."""

    address: int

    def __call__(self, *arguments: Any) -> int: ...


class Bundled:
    """The kernels of a bundle and of its bases, loaded into this process."""

    def __init__(self, recipe: Recipe) -> None:
        self.symbols = load_bundle(recipe)
        """The address of each kernel."""

    def address_of(self, name: str) -> int:
        return self.symbols[f"ember_{name}"]

    def entry(self, name: str, *parameters: Any) -> Entry:
        """Wraps a kernel that takes an address and these further parameters, and returns an integer."""
        function: Any = ctypes.CFUNCTYPE(_NUMBER, _ADDRESS, *parameters)(self.address_of(name))
        function.address = self.address_of(name)
        return cast(Entry, function)


class Kernels(Bundled):
    """The core's entry points. Each takes the address of a VM's array first, and returns a status."""

    def __init__(self) -> None:
        super().__init__(CORE)
        builtins = {symbol.removeprefix("builtin_") for symbol in self.symbols if symbol.startswith("builtin_")}
        self.builtin_names = [*KNOWN_BUILTINS, *sorted(builtins.difference(KNOWN_BUILTINS))]
        """The name of each built-in, by number."""
        self.builtin_texts = (ctypes.c_char_p * len(self.builtin_names))(*map(str.encode, self.builtin_names))
        """The same, as the kernels read them."""
        self.bridge = Bridge(self.symbols)
        self.interpret = self.entry("interpret")
        self.interpret_and_count = self.entry("interpret_and_count")
        self.charge_step = self.entry("charge_step", _NUMBER)
        self.boot = self.entry("boot")
        self.make_room = self.entry("make_room")
        self.collect_now = self.entry("collect_now")
        self.chunk_job = self.address_of("chunk_job")
        self.compile_without_pause = self.entry("compile_without_pause", _NUMBER, ctypes.c_char_p, _NUMBER, _NUMBER)
        """It takes the address of a workspace, and no VM."""
        self.begin_run = self.entry("begin_run")
        self.begin_call = self.entry("begin_call", _NUMBER)
        self.end_call = self.entry("end_call")
        self.error_has_tostring = self.entry("error_has_tostring")
        self.error_type_name = self.entry("error_type_name")
        self.blame_service_argument = self.entry("blame_service_argument", _NUMBER, _NUMBER)
        self.is_level = self.entry("is_level", _ADDRESS)
        self.count_levels = self.entry("count_levels", _ADDRESS, _NUMBER)
        self.builtin_behind = self.entry("builtin_behind", _ADDRESS)
        self.describe_operand = self.entry("describe_operand", _NUMBER, _NUMBER)
        self.describe_callee = self.entry("describe_callee", _NUMBER)
        self.find_pusher = self.entry("find_pusher", _NUMBER, _NUMBER)
        """These three take the address of an `Inquiry`, and no VM."""
        self.holds_null = self.entry("holds_null", _NUMBER)
        self.lay_out_table = self.entry("lay_out_table", _NUMBER, _NUMBER, _NUMBER, _NUMBER)
        self.watch_metatable = self.entry("watch_metatable", _NUMBER)
        self.set_fallback_at = self.entry("set_fallback_at", _NUMBER, _NUMBER)
        self.match_strings = self.entry("match_strings", _NUMBER, _ADDRESS, _NUMBER, _ADDRESS, _ADDRESS)
        self.copy_strings = self.entry("copy_strings", _NUMBER, _ADDRESS, _ADDRESS)
        """These two take the address of a `RowSource`, and no VM."""
        self.find_running_task = self.entry("find_running_task")
        self.park_for_host = self.entry("park_for_host", _NUMBER)
        self.make_ballast = self.entry("make_ballast", _NUMBER)
        self.freeze_arguments = self.entry("freeze_arguments")
        self.global_entry = self.entry("global_entry", _NUMBER)
        self.run_rows = self.entry("run_rows", _ADDRESS)
        self.record_results = self.entry("record_results", _ADDRESS)
        self.fit_plain_results = self.entry("fit_plain_results", _ADDRESS, _ADDRESS, _NUMBER)
        self.grade_submissions = self.entry("grade_submissions", _ADDRESS)
        self.seed_random = self.entry("seed_random", _NUMBER, _NUMBER)
        self.builtins = np.array([self.symbols.get(f"builtin_{name}", 0) for name in self.builtin_names])
        markers = (INSTRUCTION.pack(0, 0, 0, 0, 0, FIRST_MARKER - each, 0, 0, 0, 0) for each in range(MARKER_COUNT))
        self.markers = np.frombuffer(b"".join(markers), np.uint8)
