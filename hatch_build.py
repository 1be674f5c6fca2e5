"""Puts the built kernels into a wheel, so that an installed package starts at once."""

import re
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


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
        # The object code suits one platform, and calls nothing of Python's.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{re.sub(r'[-.]', '_', sysconfig.get_platform())}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staging.cleanup()
