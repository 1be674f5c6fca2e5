"""Checks the installed wheel's two promises: its manylinux tag is true, and it needs no writable folder.

Run it with the Python that the wheel is installed in. It reads the calls that x86-64 bundles make.
"""

import ctypes
import marshal
import os
import pickle
import re
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, Final

import numpy as np
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberkit.bundles import Bundle
from emberkit.cache import PREBUILT, read_checked
from emberkit.folders import CACHE_VARIABLE
from emberkit.loading.linker import Linked

_EXAMPLES: Final = Path(__file__).parents[1] / "examples"
_PATCH_LEVELS: Final = ("", ".2", ".3", ".4", ".5", ".6")
"""Glibc's symbols have versions such as 2.2.5 and 2.14."""
_ANSWER: Final = b"\0asm\1\0\0\0" + bytes.fromhex("0105016000017f 03020100 07050101660000 0a06010400412a0b")
"""(module (func (export "f") (result i32) i32.const 42))"""
_LOOP: Final = "local sum = 0 for i = 1, 100000 do sum = sum + i end return sum"


def _c_functions() -> set[str]:
    """Returns what the bundles take from the C library, with the calls that LLVM added of its own accord."""
    bundles = [Linked(*Bundle(*marshal.loads(read_checked(path) or b"")).linked) for path in PREBUILT.iterdir()]
    own = {name for bundle in bundles for name in bundle.exports}
    return {name for bundle in bundles for name in bundle.imports if not name.startswith(("Py", "_Py"))} - own


def check_tag() -> None:
    """Checks that the glibc which the tag names had every function that the kernels call."""
    wheel = metadata.distribution("emberjit").read_text("WHEEL") or ""
    tag = re.search(r"^Tag: py3-none-manylinux_2_(\d+)_\w+$", wheel, re.MULTILINE)
    assert tag, f"the wheel has no manylinux tag:\n{wheel}"
    versions = [f"GLIBC_2.{minor}{patch}" for minor in range(int(tag[1]) + 1) for patch in _PATCH_LEVELS]
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(
        ("dlvsym", ctypes.CDLL(None))
    )
    called = _c_functions()
    newer = [name for name in called if not any(find(None, name.encode(), each.encode()) for each in versions)]
    assert called and not newer, f"glibc 2.{tag[1]} lacks {newer}"
    print(f"Glibc 2.{tag[1]} has all {len(called)} C functions that the kernels call.")


def _refuse_writing(event: str, arguments: tuple[Any, ...]) -> None:
    """Acts as a read-only file system, as an audit hook."""
    opens_to_write = event == "open" and isinstance(arguments[0], str | bytes | Path) and arguments[2] & os.O_ACCMODE
    if event == "os.mkdir" or (opens_to_write and arguments[0] != os.devnull):
        raise PermissionError(f"no folder is writable: {arguments[0]}")


def _use_scripts() -> None:
    assert ej.run("return require('json').encode({6 * 7})") == "[42]"
    assert ej.run(ej.assemble(ej.compile("return 42").disassemble())) == 42
    assert ej.count_instructions("return -x", {"x": 1}).total
    vm = ej.VM(engine="native")
    assert vm.run(_LOOP) == 5_000_050_000
    assert vm.tiering.compilations, "LLVM's worker compiled nothing"
    assert ej.restore(ej.VM({"x": 42}).snapshot()).run("return x") == 42


def _use_batches() -> None:
    x = np.linspace(0, 2, 50_000)
    data = {"x": x, "y": 3 * x}
    assert ej.batch("return 3 * x", data).values[-1] == 6
    assert ej.score("return 3 * x", data, "y") == 0
    # Populations have no way but the column kernel.
    words = ej.Vocabulary()
    fitted = ej.fit(ej.Population([words.tokens("1.0 x *")], words), data, "y")
    assert ej.score(fitted, data, "y")[0] < 1e-12
    assert ej.grade(["function f(a, b) return a + b end"], [(3, 4)], [7], function="f").passed.all()


def _use_webassembly() -> None:
    module = pickle.loads(pickle.dumps(ej.wasm.Module(_ANSWER)))
    for engine in ("interpreter", "native"):
        assert module.instantiate(engine=engine, wasi=ej.wasm.Wasi(files={"/a": b"a"})).exports["f"]() == 42


def _use_commands() -> None:
    for words in ("run", "run --engine native", "check", "dis --stage asm"):
        result = CliRunner().invoke(commands, [*words.split(), str(_EXAMPLES / "fib25.ember")], catch_exceptions=False)
        assert (result.exit_code, result.stderr) == (0, ""), f"emberjit {words}: {result.output}"


def check_read_only() -> None:
    """Uses each feature outside the lab, with no cache to read and nowhere to write."""
    os.environ[CACHE_VARIABLE] = tempfile.tempdir = os.devnull
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    sys.addaudithook(_refuse_writing)
    for use in (_use_scripts, _use_batches, _use_webassembly, _use_commands):
        use()
    print("Scripts, batches, WebAssembly and the commands run with no writable folder.")


if __name__ == "__main__":
    check_tag()
    check_read_only()
