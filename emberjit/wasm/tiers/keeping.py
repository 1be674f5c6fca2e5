"""Keeps a module's native code in the code cache."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from emberc.wasm.structure import Structure
from emberjit.abi.recipes import WASM
from emberjit.policy import TierPolicy
from emberjit.wasm.tiers.installing import Version
from emberkit.bundles import file_name, source_key
from emberkit.code_cache import CodeFile
from emberkit.worker import Demand

_SOURCES: Final = (str(Path(__file__).parents[1]),)
"""What makes native code, beyond the sources of the kernels."""


class Keeper:
    """One module's link to the cache."""

    def __init__(self, module: Structure, policy: TierPolicy, folder: str | os.PathLike[str], demand: Demand) -> None:
        facts = source_key(file_name(WASM), _SOURCES), policy.cache_key()
        self._file = CodeFile(os.fspath(folder), facts, [module.data])
        self.functions: dict[int, Version | str] = self._file.read(demand) or {}
        """The code of each function that has been compiled, or the reason why it cannot be."""
        self._has_begun = False

    def begin(self) -> None:
        """Notes that this process has set out to compile."""
        if not self._has_begun:
            self._has_begun = True
            self._file.write_before_work(self.functions.copy)

    def keep(self, versions: Mapping[int, Version], is_last: bool) -> None:
        """Adds new versions. `is_last` says that no more are on their way."""
        self.functions.update(versions)
        if self.functions:
            self._file.write_progress(self.functions.copy, is_last)
