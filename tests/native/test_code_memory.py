"""Where machine code lives, and what happens when there is no room for it."""

import ctypes
import errno
import gc
import mmap
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import wasmtime
from observing import BLIND

import emberjit as ej
from emberjit.abi.recipes import CORE
from emberkit import bundles
from emberkit.loading import arenas, loader, processor
from emberkit.worker.calls import compile_and_load

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="other platforms use LLVM's linker"
)

ANSWER = bytes(wasmtime.wat2wasm('(module (func (export "f") (result i32) i32.const 42))'))


def load_kernels():
    """Loads the core once more, although it is loaded already."""
    return bundles._load_bundle(CORE)


def returning(number):
    return b"\xb8" + number.to_bytes(4, "little") + b"\xc3"  # mov eax, number; ret


def place(pool, number, pages=1):
    return pool.place(pages * mmap.PAGESIZE, lambda _: returning(number))


def call(address):
    return ctypes.CFUNCTYPE(ctypes.c_int32)(address)()


def rights_around(addresses):
    """The rights of each map that holds one of the addresses."""
    maps = (line.replace("-", " ", 1).split() for line in Path("/proc/self/maps").read_text().splitlines())
    spans = {range(int(start, 16), int(end, 16)): rights for start, end, rights, *_ in maps}
    return [rights for span, rights in spans.items() if any(address in span for address in addresses)]


def outcome():
    vm = ej.VM(engine=BLIND)
    return vm.run(ej.compile("return 6 * 7")), [each.reason for each in vm.tiering.refusals]


def in_new_process(code):
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    return process.stdout.splitlines()


@pytest.fixture
def no_executable_pages(monkeypatch):
    ej.wasm.Module(ANSWER).instantiate(engine="interpreter").exports["f"]()
    protect = arenas._C.mprotect

    def refusing(start, size, rights):
        ctypes.set_errno(errno.EACCES)
        return -1 if rights & mmap.PROT_EXEC else protect(start, size, rights)

    monkeypatch.setattr(arenas._C, "mprotect", refusing)


def test_pieces_share_a_private_map_that_is_not_writable():
    pool = arenas.Arenas()
    starts = [place(pool, number, 1 + number % 3) for number in range(600)]
    for start in starts[::2]:
        pool.release(start)
    assert [call(start) for start in starts[1::2]] == list(range(1, 600, 2))
    assert rights_around(starts) == ["r-xp"]


def test_released_neighbours_make_room_for_a_larger_piece():
    pool = arenas.Arenas()
    starts = [place(pool, number) for number in range(4)]
    pool.release(starts[1])
    pool.release(starts[2])
    assert place(pool, 7, pages=2) == starts[1]
    assert call(place(pool, 8, pages=5000)) == 8
    assert [call(starts[index]) for index in (0, 1, 3)] == [0, 7, 3]


def test_threads_run_code_while_its_neighbours_come_and_go():
    pool = arenas.Arenas()

    def churn(number):
        start = place(pool, number)
        results = {call(start) for _ in range(10)}
        pool.release(start)
        return results

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(churn, range(500))) == [{number} for number in range(500)]


def test_a_child_has_its_own_pages():
    code = f"""if 1:
        import ctypes, os
        from emberkit.loading.arenas import ARENAS
        start = ARENAS.place(6, lambda _: {returning(1)})
        if not (child := os.fork()):
            ARENAS.release(start)
            assert ARENAS.place(6, lambda _: {returning(2)}) == start
        else:
            os.waitpid(child, 0)
        print(ctypes.CFUNCTYPE(ctypes.c_int32)(start)())"""
    assert in_new_process(code) == ["2", "1"]


def test_the_linker_gives_a_zero_constant_its_place():
    text = """@zero = internal externally_initialized global i32 0
        define i32 @unit() { %zero = load i32, ptr @zero  %sum = add i32 %zero, 5  ret i32 %sum }"""
    code = compile_and_load(text, 1, {})
    assert call(code.address) == 5


def test_at_the_cap_code_is_interpreted_until_some_is_dropped(monkeypatch):
    gc.collect()
    monkeypatch.setattr(loader, "MOST_CODE_BYTES", cap := loader.used_bytes() + 3 * mmap.PAGESIZE)
    programs = [ej.compile(f"return {number}") for number in range(3)]
    assert [ej.run(program, engine=BLIND) for program in programs] == [0, 1, 2]
    assert outcome() == (42, [f"the process has reached its cap of {cap:,} bytes of native code"])
    assert ej.wasm.Module(ANSWER).instantiate(engine="native").exports["f"]() == 42
    assert (loader.used_bytes(), load_kernels()["ember_boot"] > 0) == (cap, True)
    del programs
    gc.collect()
    assert outcome() == (42, [])


def test_without_executable_pages_code_is_interpreted(no_executable_pages, capfd):
    assert outcome() == (42, ["the system refuses executable memory (Permission denied)"])
    assert ej.wasm.Module(ANSWER).instantiate(engine="native").exports["f"]() == 42
    assert "Traceback" not in capfd.readouterr().err


def test_without_executable_pages_the_kernels_say_so(no_executable_pages):
    with pytest.raises(ej.BuildError, match="cannot load the kernels: the system refuses executable memory"):
        load_kernels()


def test_an_old_processor_is_named(monkeypatch):
    features = processor._features()
    monkeypatch.setattr(processor, "_features", lambda: features & ~(1 << 20 | 1 << 23))
    with pytest.raises(ej.BuildError, match=r"older than x86-64-v2: it lacks SSE4\.2, POPCNT"):
        load_kernels()


@pytest.mark.parametrize(("spare", "is_warm"), [(4 << 20, False), (4 << 20, True), (40 << 20, False)])
def test_short_of_memory_the_script_still_runs(spare, is_warm):
    code = f"""if 1:
        import mmap, resource, emberjit as ej
        ej.run("return 1", engine={"native" if is_warm else "interpreter"!r})
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + {spare}, -1))
        vm = ej.VM(engine="native")
        print(vm.run("return 6 * 7"), *[each.reason for each in vm.tiering.refusals])"""
    (line,) = in_new_process(code)
    assert line.startswith("42")
    assert "failed" not in line


def test_llvms_linker_serves_every_kind_of_code():
    code = f"""if 1:
        import gc, emberjit as ej
        from emberkit.loading import loader
        loader.can_link = lambda objects: False
        print(ej.run(ej.compile("return math.floor(42.5)"), engine="native"))
        function = ej.wasm.Module({ANSWER}).instantiate(engine="native").exports["f"]
        print(function(), loader.used_bytes() > 0)
        del function
        gc.collect()
        print(loader.used_bytes())"""
    assert in_new_process(code) == ["42", "42 True", "0"]
