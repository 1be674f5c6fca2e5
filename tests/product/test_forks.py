"""A child that is forked while another thread sets something up can set it up too."""

import subprocess
import sys
import textwrap

import pytest

FORK_DURING = """
import os, signal, sys, threading
import emberjit as ej
arrived = threading.Event()
{setup}
thread = threading.Thread(target=work)
thread.start()
assert arrived.wait(300)
if not (child := os.fork()):
    signal.alarm(120)
    work()
    os._exit(0)
thread.join()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""

# The builder is a stand-in that copies a finished bundle, and is held up until the fork has happened.
BUILDER = """
import os, shutil, sys, time
while not os.path.exists({go!r}):
    time.sleep(0.01)
shutil.copy({made!r}, sys.argv[1])
"""
BUILDING = """
from pathlib import Path
from emberjit.abi import recipes
from emberkit import bundles, cache
bundles.find_bundle(recipes.{name}).save(Path({made!r}))
[*map(bundles.load_bundle, recipes.{name}.bases)]
{before}
os.environ["EMBERJIT_CACHE"] = {folder!r}
cache.find = lambda file: None
bundles.BUILDER = "stand_in"
sys.path.append({folder!r})
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and arrived.set())
os.register_at_fork(after_in_parent=Path({go!r}).touch)
def work():
    os.write(1, b"%d " % {work})
"""


def fork_during(setup):
    code = FORK_DURING.format(setup=textwrap.dedent(setup))
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    return process


@pytest.mark.parametrize(
    ("name", "before", "work"),
    [
        ("CORE", "", "ej.run('return 42')"),
        (
            "WASM",
            "import wasmtime; ej.run('')",
            """ej.wasm.Module(bytes(wasmtime.wat2wasm('(module (func (export "f") (result i32) i32.const 42))')))"""
            ".instantiate().exports['f']()",
        ),
    ],
    ids=["core", "extension"],
)
def test_a_fork_during_a_build_does_not_wait_for_it_and_the_child_gets_its_result(tmp_path, name, before, work):
    paths = {"go": str(tmp_path / "go"), "made": str(tmp_path / "made"), "folder": str(tmp_path)}
    (tmp_path / "stand_in.py").write_text(BUILDER.format(**paths))
    process = fork_during(BUILDING.format(name=name, before=before, work=work, **paths))
    assert process.stdout == "42 42 "
    assert process.stderr.count(f"building the kernels in {tmp_path}") == 1


@pytest.mark.parametrize(
    "work",
    ["ej.batch('return x * 2', {'x': numpy.arange(50_000)}).values[21]", "forth.run('40 2 +')[0]"],
    ids=["column kernel", "forth"],
)
def test_a_fork_while_a_worker_compiles_for_another_thread(work):
    setup = f"""
        import numpy
        from emberjit.batches.columns import kernel
        from emberjit.lab import forth
        from emberkit.worker import processes
        kernel.find_or_make = lambda file, make: make()
        receive = processes.Channel.receive
        processes.Channel.receive = lambda channel: (arrived.set(), receive(channel))[1]
        def work():
            os.write(1, b"%d " % {work})"""
    assert fork_during(setup).stdout == "42 42 "


def test_a_fork_while_a_cached_property_is_worked_out():
    setup = """
        forked, parent = threading.Event(), os.getpid()
        os.register_at_fork(after_in_parent=forked.set)
        def measure():
            arrived.set()
            return 42 if os.getpid() != parent or forked.wait(300) else 0
        def work():
            os.write(1, b"%d " % ej.Usage(0, measure).memory)"""
    assert fork_during(setup).stdout == "42 42 "
