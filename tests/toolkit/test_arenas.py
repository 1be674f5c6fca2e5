"""The toolkit builds kernels that have nothing to do with a VM: in several packages, over an arena of their own."""

import os
import signal
import subprocess
import sys

import pytest

LAYOUT = """
from __future__ import annotations
from emberkit.structs import ArenaHeader, Struct

class Value(Struct):
    number: int
    next: Value

class Pool(ArenaHeader):
    BOUNDS_TEST = "check_pool"
    size: int
    first: Value
"""
BOUNDS = """
from emberkit.structs import Bytes
from emberkit.toolkit.functions import external, kernel
from emberkit.toolkit.intrinsics import byte_span
from pool_layout import Pool

@external("abort")
def abort() -> None: ...

@kernel
def check_pool(pool: Pool, reach: int, origin: Bytes, address: Bytes, size: int, kind: int, name: str) -> None:
    if byte_span(pool, address) + size > pool.size:
        abort()
"""
SUMS = """
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import call_address
from pool_layout import Pool, Value

@inline
def number_of(value: Value) -> int:
    return value.number

@kernel
def total(pool: Pool, add: int) -> int:
    return call_address(add, number_of(pool.first), number_of(pool.first.next), 2)
"""
MAIN = """
import ctypes, sys
from ctypes import CFUNCTYPE, c_int64, c_void_p
from emberkit.bundles import Recipe, load_bundle

if __name__ == "__main__":
    symbols = load_bundle(Recipe(("pool_bounds", "pool_sums"), (sys.path[0],)))
    pool = (c_int64 * 6)(int(sys.argv[1]), 16, 10, 32, 30, 0)
    add = CFUNCTYPE(*[c_int64] * 4)(lambda *numbers: sum(numbers))
    print(CFUNCTYPE(c_int64, c_void_p, c_void_p)(symbols["ember_total"])(pool, add))
    assert "emberjit" not in sys.modules
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toolkit")
    for name, text in {"pool_layout": LAYOUT, "pool_bounds": BOUNDS, "pool_sums": SUMS, "main": MAIN}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.mark.parametrize(
    ("mode", "size", "status"), [("plain", 32, 0), ("checked", 48, 0), ("checked", 32, -signal.SIGABRT)]
)
def test_another_arena_has_its_own_bounds_test(folder, mode, size, status):
    environment = os.environ | {
        "EMBERJIT_CACHE": str(folder / "cache"),
        "EMBERJIT_CHECKED": str(int(mode == "checked")),
    }
    command = [sys.executable, folder / "main.py", str(size)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == status, process.stderr
    assert process.stdout.endswith("42\n") == (status == 0)
