"""The checked build takes minutes to make, so these run only where it is already chosen."""

import signal
import subprocess
import sys

import pytest

from emberkit.bundles import is_checked

pytestmark = pytest.mark.skipif(not is_checked(), reason="needs EMBERJIT_CHECKED=1")

DAMAGED_VM = """
import emberjit as ej
from emberjit.abi.layout import String, Table
vm = ej.VM(engine="interpreter")
vm.start("local list, text = {1, 2}, ('x'):rep(99) a = list b = text for _ = 1, 1e4 do end return %s")
vm.resume(fuel=1000)
memory = vm._driver.memory
*_, (_, (_, table)), (_, (_, string)) = memory.pairs_in(memory.state.globals)
table, string = Table(memory.view, table), String(memory.view, string)
%s
vm.resume()
"""


@pytest.mark.parametrize(
    ("expression", "damage"),
    [
        ("list[2]", "table.array = Table(memory.view, memory.state.free + 64)"),
        ("list[2]", "table.array = Table(memory.view, 1 << 40)"),
        ("list.absent", "table.metatable = Table(memory.view, 8)"),
        ("text:byte(-1)", "string.length = 1 << 30"),
        ("text:sub(1, 1e6)", "string.length = 1 << 20"),
    ],
)
def test_a_stray_access_aborts_and_names_the_kernel(expression, damage):
    process = subprocess.run([sys.executable, "-c", DAMAGED_VM % (expression, damage)], capture_output=True, text=True)
    assert process.returncode == -signal.SIGABRT, process.stderr
    assert process.stderr.startswith("emberjit: the kernel ")
