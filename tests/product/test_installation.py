import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

ROOT = Path(__file__).parents[2]


def python(*words, cwd=ROOT, **variables):
    result = subprocess.run(
        [sys.executable, *words], cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_an_installed_wheel_runs_without_building(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    (wheel,), site, cache = tmp_path.glob("*.whl"), tmp_path / "site", tmp_path / "cache"
    assert wheel.stem.endswith(f"-py3-none-manylinux_2_17_{platform.machine()}")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    outside = {"cwd": tmp_path, "PYTHONPATH": str(site), "EMBERJIT_CACHE": str(cache), "TMPDIR": str(tmp_path)}
    assert python(site / "bin/emberjit", "run", "--stats", ROOT / "examples/fib25.ember", **outside) == "75025\n"
    assert python("-c", "import emberc; print(emberc.__file__)", **outside).startswith(str(site))
    assert not list(cache.glob("*.*"))


def test_a_first_result_imports_nothing_heavy():
    script = "import emberjit, sys; emberjit.run('return 1'); print(*sys.modules)"
    python("-c", script)  # A build needs some of them.
    heavy = {"numba", "click", "prompt_toolkit", "asyncio"}
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        heavy |= {"llvmlite.binding", "subprocess"}
    assert not heavy.intersection(python("-c", script).split())


def test_the_loader_of_other_platforms_runs_the_same_kernels():
    script = """
import emberjit, emberkit.loading.loader as loader
loader.can_link = lambda objects: False
print(emberjit.run("return math.sin(0) .. ''"), emberjit.count_instructions("return -x", {"x": 1}).total)"""
    assert python("-c", script) == "0.0 3\n"


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_the_python_in_the_manual_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_python_example():
    assert python("examples/discounts.py").splitlines() == [
        "bulk: 15%",
        "regional: 5%",
        "misspelt:1: attempt to index a nil value (field 'customer')",
        "endless:1: fuel limit of 100,000 exceeded",
    ]


def test_the_comparison_prints_a_ratio_to_each_peer(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.compare import main

    table = CliRunner().invoke(main, ["--rounds", "1", "calls"], catch_exceptions=False).stdout
    assert re.search(r"calls +\| [\d.]+ ms +\| [\d.]+ +\| [\d.]+ ", table)
