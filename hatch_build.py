"""Puts the built kernels into a wheel, so that an installed package starts at once."""

import platform
import re
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any, Final

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_MANYLINUX: Final = "manylinux_2_17"
"""The kernels find C functions by name as they load, so the builder's glibc does not matter. The newest that they call
is `clock_gettime`, which joined the C library in 2.17. `tools/check_wheel.py` holds them to that."""


def _platform_tag() -> str:
    tag = re.sub(r"[-.]", "_", sysconfig.get_platform())
    return tag.replace("linux", _MANYLINUX) if platform.libc_ver()[0] == "glibc" else tag


class KernelsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._staging = tempfile.TemporaryDirectory()
        if version == "editable":
            return  # Its sources will change, so it builds into the user's cache when it runs.
        sys.path[:0] = [self.root, str(Path(self.root, "compiler"))]
        from emberc.recipes import COMPILER
        from emberc.wasm.jobs import WASM_READER
        from emberjit.abi.recipes import CORE, WASM
        from emberkit.bundles import file_name, find_bundle
        from emberkit.cache import PREBUILT

        for recipe in (COMPILER, CORE, WASM_READER, WASM):
            path = Path(self._staging.name, file_name(recipe))
            find_bundle(recipe).save(path)
            build_data["force_include"][str(path)] = (PREBUILT / path.name).relative_to(PREBUILT.parents[1]).as_posix()
        # The object code suits one platform, and calls only Python's stable ABI, so one wheel serves every version.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{_platform_tag()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staging.cleanup()
