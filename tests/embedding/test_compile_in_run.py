"""The compile that a run starts is part of that run: it has its memory and its time, and can be interrupted."""

import asyncio
import itertools
import subprocess
import sys
import time

import numpy as np
import pytest

import emberjit as ej
from emberc.limits import MAX_SOURCE_BYTES

TIGHT = ej.Limits(memory=1 << 20)
DATA = {"column": np.arange(3.0)}
_numbers = itertools.count()


def long_source(lines=40_000):
    """Returns source that no cache has."""
    return f"local x = 0 --{next(_numbers)}\n" + "x=x+1\n" * lines + "return x"


def started(code, **options):
    vm = ej.VM(**options)
    vm.start(code)
    vm.resume()
    return vm.result


RUNNERS = {
    "run": ej.run,
    "VM.run": lambda code, **options: ej.VM(**options).run(code),
    "start": started,
    "run_async": lambda code, **options: asyncio.run(ej.VM(**options).run_async(code)),
    "count_instructions": ej.count_instructions,
    "stack": lambda code, **options: ej.run(code, engine="stack", **options),
    "batch": lambda code, **options: ej.batch(code, **options),
    "score": lambda code, **options: ej.score(code, DATA, np.zeros(3), on_error="raise", **options),
}


@pytest.fixture
def clock(monkeypatch):
    """Makes a millisecond pass each time the clock is read."""
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 1000)


@pytest.fixture(params=["text", "path", "stored", "program"])
def code(request, tmp_path):
    source = long_source()
    if request.param == "path":
        (tmp_path / "long.lua").write_text(source)
        return tmp_path / "long.lua"
    if request.param == "stored":
        ej.compile(source).save(tmp_path / "long.emberc")
        return tmp_path / "long.emberc"
    return source if request.param == "text" else ej.compile(source)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_compile_counts_against_memory(runner, code):
    with pytest.raises(ej.LimitExceeded, match="memory limit of 1,048,576 bytes exceeded while compiling"):
        RUNNERS[runner](code, limits=TIGHT, **({"path": "rows"} if runner == "score" else {}))


@pytest.mark.parametrize("runner", sorted(RUNNERS.keys() - {"score"}))
def test_a_compile_heeds_seconds(runner, code, clock):
    with pytest.raises(ej.LimitExceeded, match=r"seconds limit .* while compiling"):
        RUNNERS[runner](code, limits=ej.Limits(seconds=0.0045))


def test_the_time_of_a_compile_is_not_given_back(clock):
    vm = ej.VM(limits=ej.Limits(seconds=10))
    vm.start(long_source())
    assert vm._driver.meter.seconds_at_stop < 9.99


@pytest.mark.parametrize("as_program", [False, True])
def test_the_cache_changes_no_outcome(as_program):
    def outcome(code, memory):
        try:
            return ej.run(code, limits=ej.Limits(memory=memory))
        except ej.LimitExceeded as error:
            return error.message

    def new_code():
        source = long_source(2000).ljust(13_000)
        return ej.compile(source) if as_program else source

    limits = range(700_000, 50_000, -25_000)
    cold = [outcome(new_code(), memory) for memory in limits]
    same = new_code()
    assert [outcome(same, memory) for memory in limits] == cold
    assert [outcome(same, memory) for memory in reversed(limits)] == cold[::-1]
    assert cold[0] == 2000 and cold[-1].endswith("while compiling")


@pytest.mark.parametrize("start", ["", "#!/usr/bin/lua\n", "\ufeff", "--é\r\n"])
def test_a_short_text_runs_as_its_bytes_do(start):
    def outcome(code, memory):
        try:
            vm = ej.VM({"a": 2}, limits=ej.Limits(memory=memory))
            return vm.run(code), vm.usage.fuel
        except ej.LimitExceeded as error:
            return error.message

    def new_text():
        return start + "local x = 0 " + "x = x + a " * 300 + f"return x --{next(_numbers):08}"

    outcomes = {memory: outcome(new_text(), memory) for memory in range(50_000, 300_000, 10_000)}
    assert outcomes == {memory: outcome(new_text().encode(), memory) for memory in outcomes}
    assert outcomes[50_000].endswith("while compiling") and outcomes[290_000][0] == 600


def test_a_compile_costs_no_fuel():
    source, fuel = long_source(), []
    for code in (source, source, ej.compile(source)):
        vm = ej.VM()
        vm.run(code)
        fuel.append(vm.usage.fuel)
    assert len(set(fuel)) == 1


def test_a_vm_goes_on_after_a_compile_that_was_stopped():
    vm = ej.VM({"kept": 7}, limits=TIGHT)
    with pytest.raises(ej.LimitExceeded):
        vm.start(long_source())
    assert not vm.paused and vm.run("return kept") == 7


def test_a_script_cannot_catch_the_limit_of_a_compile_beneath_it():
    vm = ej.VM(limits=TIGHT)
    vm.globals["nested"] = lambda: vm.run(long_source())
    with pytest.raises(ej.LimitExceeded, match="while compiling"):
        vm.run("pcall(nested) return 1")


def test_a_long_compile_shares_the_loop_and_can_be_cancelled():
    async def main():
        vm = ej.VM({"kept": 7})
        task = asyncio.create_task(vm.run_async(long_source(100_000)))
        for _ in range(10):
            await asyncio.sleep(0)
        with pytest.raises(ej.StateError):
            vm.run("return 1")
        assert task.cancel()
        await asyncio.wait([task])
        return vm.paused, await vm.run_async("return kept")

    assert asyncio.run(main()) == (False, 7)


@pytest.mark.parametrize("use", [ej.compile, ej.run])
def test_a_huge_file_is_refused_unread(use, tmp_path):
    with open(tmp_path / "huge.lua", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ej.CompileError, match="limit is 64 MiB"):
        use(tmp_path / "huge.lua")
    with pytest.raises(ej.CompileError, match="limit is 64 MiB"):
        use(" " * (MAX_SOURCE_BYTES + 1))


def test_a_huge_stored_file_is_refused_unread(tmp_path):
    ej.compile("return 1").save(path := tmp_path / "huge.emberc")
    with open(path, "ab") as file:
        file.truncate(1 << 40)
    with pytest.raises(ej.VerifyError, match="bytes follow its end"):
        ej.run(path)


def test_the_command_line_compiles_within_its_limits():
    command = [sys.executable, "-m", "emberjit", "run", "--memory", "1M", "-"]
    done = subprocess.run(command, input=long_source(), capture_output=True, text=True)
    assert "exceeded while compiling" in done.stderr
