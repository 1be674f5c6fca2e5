import ctypes

import emberjit
from emberjit.abi.recipes import extension
from emberjit.runtime.entry_points import Bundled

SOURCE = """
from emberjit.abi.layout import State
from emberjit.kernels.heap.sizing import collect_now
from emberkit.toolkit.functions import kernel

@kernel
def collect_and_add(vm: State, extra: int) -> int:
    collect_now(vm)
    return vm.collected_at + extra
"""


def test_an_extension_is_built_on_first_use_and_calls_the_core(tmp_path, monkeypatch):
    """The settings would each break the build, if they reached it."""
    vm = emberjit.VM()
    for name, value in {"NUMBA_DISABLE_JIT": "1", "NUMBA_OPT": "9", "EMBERJIT_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / ".numba_config.yaml").write_text("[broken")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trial").mkdir()
    (tmp_path / "trial" / "__init__.py").touch()
    (tmp_path / "trial" / "kernels.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    collect_and_add = Bundled(extension("trial.kernels")).entry("collect_and_add", ctypes.c_int64)
    assert collect_and_add(vm._driver.memory.address, 43) == 42
