"""Two ways to run a chunk: emberjit in each of its modes, and PUC Lua. A new engine is one more entry in `MODES`."""

import contextlib
import dataclasses
import io
import itertools
import signal
import zlib
from collections.abc import Callable
from typing import NamedTuple

import pytest
from lupa import lua54

import emberjit as ej
from emberjit.native.sampling import open_window
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.vm import start_counting
from emberkit.worker import COMPILER

# A shell ignores SIGINT for a job in the background, and the tests of Ctrl-C would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would skip, as for a missing tool")


def _refuse_skip(report, config):
    if config.getoption("no_skips") and report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{path}:{line}: --no-skips allows no skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


LIMITS = ej.Limits(fuel=50_000_000, depth=1000)
"""Shallow, since the modes that keep collecting copy the whole stack each time."""

RUN_IN_PUC_LUA = rb"""
local source, name = ...
local lines, tostring, pack, concat = {}, tostring, table.pack, table.concat
function print(...)
  local values = pack(...)
  for index = 1, values.n do values[index] = tostring(values[index]) end
  lines[#lines + 1] = concat(values, "\t") .. "\n"
end
local succeeded, failure = pcall(assert(load(source, "@" .. name)))
return concat(lines), not succeeded and failure or nil
"""


class Outcome(NamedTuple):
    lines: list[str]
    error: str | None


def _outcome(output, error):
    return Outcome(output.decode("utf-8", "backslashreplace").split("\n")[:-1], error)


def _normal(vm, program):
    vm.run(program)


def _stress(vm, program):
    """Collects at every allocation, so that every step which allocates is started twice."""
    state = vm._driver.memory.state
    state.stress, state.heap_limit = True, state.free
    vm.run(program)


def _unfused(vm, program):
    start_counting(vm, InstructionCounter)
    vm.run(program)


def _sliced(vm, program):
    """Pauses wherever it can, and moves the heap meanwhile, as a host that looks in would."""
    vm.start(program)
    for pauses in itertools.count():
        if vm.resume(fuel=pauses // 2000):
            break
        vm._driver.memory.collect()


def _natively(vm, program):
    """Stops the sampler, whose slices may be too short for native code, and which resets the count of its work."""
    engine = vm._driver
    engine.memory.raw.sample_at, engine.observer.adopt = 1 << 62, engine.observer._remember
    try:
        vm.run(program)
    finally:
        assert not [each for each in vm.tiering.refusals if each.reason.startswith("failed")], str(vm.tiering)
        has_run = engine.memory.raw.native_fuel or engine.memory.raw.native_exits
        # Guards that fail by chance can retire a short program's only code at the very end of its warm-up.
        is_retired = any(each.file == program.name and not each.is_active for each in vm.tiering.compilations)
        assert has_run or is_retired or vm.tiering.refusals, "no native code ran"


def _warm_up(program, policy, limits):
    """Runs the start of a program twice. The first is profiled at once, or a short one might never be sampled."""
    open_window(program, policy, WARM_UP_FUEL // 2)
    for _ in range(2):
        vm = ej.VM(stdout=io.BytesIO(), limits=dataclasses.replace(limits, fuel=WARM_UP_FUEL), engine=policy)
        with contextlib.suppress(ej.ScriptError):
            vm.run(program)
        COMPILER.wait()  # A run that reaches its limit does not.


class Mode(NamedTuple):
    drive: Callable
    engine: str | ej.TierPolicy = "interpreter"


WARM_UP_FUEL = 40_000
BLIND = ej.TierPolicy(at_first_call=True, background=False, check_ir=True)
EAGER = ej.TierPolicy(threshold=0, sample_fuel=5000, profile_fuel=2000, background=False, check_ir=True)

INTERPRETED_MODES = {
    "normal": Mode(_normal),
    "stress": Mode(_stress),
    "unfused": Mode(_unfused),
    "sliced": Mode(_sliced),
}
MODES = INTERPRETED_MODES | {
    "blind": Mode(_natively, BLIND),
    "eager": Mode(_natively, EAGER),
    "failing_guards": Mode(_natively, dataclasses.replace(EAGER, guard_failure_rate=0.02)),
}


def run_in_mode(mode, program, limits=LIMITS):
    """Gives the outcome and the fuel."""
    output, message, (drive, engine) = io.BytesIO(), None, MODES[mode]
    if mode not in INTERPRETED_MODES and not engine.at_first_call:
        _warm_up(program, engine, limits)
    vm = ej.VM(stdout=output, limits=limits, engine=engine)
    try:
        drive(vm, program)
    except ej.ScriptError as error:
        message = error.message
    return _outcome(output.getvalue(), message), vm.usage.fuel


def run_in_puc_lua(source, name="test"):
    source = source.encode() if isinstance(source, str) else source
    output, error = lua54.LuaRuntime(encoding=None).execute(RUN_IN_PUC_LUA, source, name.encode())
    return _outcome(output, error and error.decode())


@pytest.fixture(scope="session", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def run(mode):
    """Runs a `Program` in one mode, and checks that the mode made no difference to its fuel."""

    def run(program, limits=LIMITS, same_fuel=True):
        outcome, fuel = run_in_mode(mode, program, limits)
        if same_fuel:
            assert (outcome, fuel) == run_in_mode("normal", program, limits)
        return outcome

    return run


@pytest.fixture(scope="session")
def puc_lua():
    return run_in_puc_lua


@pytest.fixture(scope="session")
def agreed():
    """Runs source in every mode and in PUC Lua, and gives the outcome that they all had.

    Compiling is slow, so only some sources get the native modes.
    """

    def agreed(source):
        program, expected = ej.compile(source, name="test"), run_in_puc_lua(source)
        fuel = {}
        for mode in INTERPRETED_MODES if zlib.crc32(program.source) % 32 else MODES:
            outcome, fuel[mode] = run_in_mode(mode, program)
            assert outcome == expected, f"{mode}:\n{program.source.decode('latin-1')}"
        assert len(set(fuel.values())) == 1, f"{fuel}:\n{program.source.decode('latin-1')}"
        return expected

    return agreed
