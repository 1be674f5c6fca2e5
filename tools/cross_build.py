"""Builds the kernels for Linux aarch64 into the cache, with this machine's Python. `aarch64.sh --cross` uses it."""

import sys
from typing import Final
from unittest import mock

import llvmlite.binding
from numba.core.registry import cpu_target

from emberc.recipes import COMPILER
from emberc.wasm.jobs import WASM_READER
from emberjit.abi.recipes import CORE, WASM
from emberkit import cache
from emberkit.bundles import file_name
from emberkit.folders import cache_folders, make_usable
from emberkit.toolkit.building import build_kernels

_MACHINE: Final = "aarch64"
_TRIPLE: Final = "aarch64-unknown-linux-gnu"


def main() -> None:
    folder = next(cache_folders())
    if reason := make_usable(folder):
        sys.exit(reason)
    cpu_target.target_context.refresh()  # Numba sets itself up for the real processor. Only its IR is used.
    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    # The builder's workers are forks, so they are told the same.
    with (
        mock.patch("platform.machine", return_value=_MACHINE),
        mock.patch("llvmlite.binding.get_process_triple", return_value=_TRIPLE),
    ):
        for recipe in (COMPILER, CORE, WASM_READER, WASM):
            if not cache.find(file := file_name(recipe)):
                build_kernels(recipe).save(folder / file)


if __name__ == "__main__":
    main()
