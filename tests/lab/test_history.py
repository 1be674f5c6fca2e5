import gc
import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberjit.runtime.loading.code import Code

TAX = """\
local function rate(kind)
  return kind == "book" and 0.07 or nil
end
local function apply(price, r)
  return price * r
end
local function tax(price, kind)
  local r = rate(kind)
  return apply(price, r)
end
print(tax(20, "tea"))
"""

SCRIPTS = sorted((Path(__file__).parents[1] / "language").glob("*/*.ember"))
LIMITS = ej.Limits(fuel=50_000_000, depth=1000)


def failure(source, inputs=None, **options):
    with pytest.raises(ej.ScriptError) as caught:
        ej.run(source, inputs, **options)
    return caught.value


def history_of(source, inputs=None, **options):
    vm = ej.VM(inputs, **{"history": 10_000, "stdout": io.StringIO()} | options)
    vm.run(source)
    return vm.history


def transfers(history):
    return [(event.kind, event.function, event.values) for event in history if event.kind != "step"]


def test_history_shows_what_the_traceback_has_lost():
    error = failure(TAX, history=100)
    assert [frame.function for frame in error.frames] == ["function 'apply'", "main chunk"]
    assert transfers(error.history) == [
        ("call", "main chunk", ""),
        ("call", "tax", "20, ..."),
        ("call", "rate", "<string>"),
        ("return", "rate", "nil"),
        ("tail call", "apply", "20, ..."),
    ]
    assert error.history[-1][:6] == ("step", "apply", "script", 5, error.history[-1].offset, "MUL")
    traceback, _, history = str(error).partition("history (")
    assert "stack traceback:" in traceback
    assert "return nil from rate" in history and "tail call apply(20, ...), replacing tax" in history


def test_without_tail_calls_the_caller_stays():
    error = failure(TAX, tail_calls=False)
    assert [frame.function for frame in error.frames] == ["function 'apply'", "function 'tax'", "main chunk"]
    assert error.history is None


def test_without_tail_calls_every_call_returns_and_the_stack_can_overflow():
    countdown = "local function down(n) if n == 0 then return 'done', 2 end return down(n - 1) end return down(count)"
    calls = [("down", "2"), ("down", "1"), ("down", "0")]
    assert transfers(history_of(countdown, {"count": 2}))[1:] == [
        *[("tail call", *call) for call in calls],
        ("return", "down", "<string>, ..."),
    ]
    assert transfers(history_of(countdown, {"count": 2}, tail_calls=False))[1:] == [
        *[("call", *call) for call in calls],
        *[("return", name, "<string>, ...") for name in ("down", "down", "down", "main chunk")],
    ]
    assert ej.run(countdown, {"count": 5000}, limits=LIMITS, history=5) == ("done", 2)
    assert ej.run(countdown, {"count": 500}, limits=LIMITS, tail_calls=False) == ("done", 2)
    assert failure(countdown, {"count": 5000}, limits=LIMITS, tail_calls=False).kind == "depth"


def outcome(program, **options):
    output, message = io.BytesIO(), None
    vm = ej.VM(stdout=output, limits=LIMITS, **options)
    try:
        vm.run(program)
    except ej.ScriptError as error:
        message = error.message
    return output.getvalue(), message, vm.usage.fuel


def test_recording_changes_neither_output_nor_fuel():
    assert SCRIPTS
    for path in SCRIPTS:
        if path.parent.name != "collector":
            program = ej.compile(path)
            assert outcome(program, history=64) == outcome(program), path


def test_keeping_callers_costs_no_fuel():
    program = ej.compile("""
        local function last(...) return select('#', ...), ... end
        local callable = setmetatable({}, {__call = function(_, ...) return last(...) end})
        local function first(...) return callable(1, 2, 3, 4, 5, ...) end
        local function guarded() return pcall(first, 6) end
        print(guarded()) print(coroutine.wrap(function() return first() end)())""")
    assert outcome(program, tail_calls=False) == outcome(program)


STEPPED = """
    local total, list = 0, {}
    for i = 1, 30 do list[i] = {name = "n" .. i} end
    for _, item in ipairs(list) do total = total + #item.name end
    for key in pairs(list[1]) do total = total + #key end
    for word in ("a b"):gmatch("%a") do list.a_name_that_is_too_long_to_be_interned_as_a_short_string = word end
    local function close() local _ <close> = setmetatable({}, {__close = function() end}) return 1 end
    local function spin(n) while true do n = n - 1 if n < 0 then return end end end
    close() spin(3)
    table.sort(list, function(a, b) return a.name < b.name end)
"""


def test_steps_are_the_base_instructions_and_calls_pair_with_returns():
    history = history_of(STEPPED)
    columns = history.to_numpy()
    opcodes, counts = np.unique(columns["opcode"][columns["kind"] == "step"], return_counts=True)
    assert dict(zip(opcodes, counts, strict=True)) == ej.count_instructions(STEPPED).by_opcode
    for name in ("close", "spin", "main chunk"):
        assert [kind for kind, function, _ in transfers(history) if function == name] == ["call", "return"]
    assert (np.diff(columns["fuel"]) >= 0).all()


def test_collections_and_pauses_leave_no_mark():
    vm = ej.VM(history=10_000)
    state = vm._driver.memory.state
    state.stress, state.heap_limit = True, state.free
    vm.start(STEPPED)
    while not vm.resume(fuel=3):
        pass
    assert list(vm.history) == list(history_of(STEPPED))


@pytest.mark.parametrize("length", [1, 2, 7, 64])
def test_the_ring_keeps_the_last_events(length):
    whole, history = history_of(STEPPED), history_of(STEPPED, history=length)
    assert list(history) == list(whole)[-length:]
    assert history.total == len(whole)
    assert {column.shape for column in history.to_numpy().values()} == {(length,)}


def test_the_library_and_the_host_are_single_calls():
    history = history_of("math.floor(1.5) log(true) local chunk = load('return 1')", {"log": lambda _: None})
    assert transfers(history)[1:-1] == [
        ("call", "math.floor", "1.5"),
        ("call", "log", "true"),
        ("call", "load", "<string>"),
    ]


def test_an_error_keeps_the_history_from_before_the_unwinding():
    error = failure(
        "local _ <close> = setmetatable({}, {__close = function() for i = 1, 99 do end end}) error('x')", history=5
    )
    assert error.history[-1][:2] == ("call", "error")


def test_a_limit_has_a_history_and_errors_pickle():
    error = failure("local function f() end while true do f() end", history=30, limits=ej.Limits(fuel=1000))
    copy = pickle.loads(pickle.dumps(error))
    assert len(copy.history) == 30 and list(copy.history) == list(error.history) and str(copy) == str(error)


def test_a_lasting_vm_records_calls_and_a_fork_has_its_own_ring():
    vm = ej.VM(history=50)
    assert len(vm.history) == 0 and "0 of 0" in str(vm.history)
    vm.run("function double(x) return 2 * x end")
    child = vm.fork()
    assert (vm.call("double", 4), child.call("double", 5)) == (8, 10)
    assert transfers(vm.history)[-3:] == [
        ("return", "main chunk", ""),
        ("call", "double", "4"),
        ("return", "double", "8"),
    ]
    del vm
    gc.collect()
    assert transfers(child.history)[-3:-1] == [("return", "main chunk", ""), ("call", "double", "5")]


def test_a_restored_run_goes_on_with_a_history():
    vm = ej.VM(tail_calls=False)
    vm.start("local function f(n) for i = 1, n do end return n end return f(1000)")
    vm.resume(fuel=100)
    restored = ej.restore(vm.snapshot(), history=3)
    assert restored.resume() and restored.result == 1000
    assert transfers(restored.history) == [("return", "f", "1000"), ("return", "main chunk", "1000")]


def test_code_is_kept_for_as_long_as_the_ring_needs_it():
    def codes():
        gc.collect()
        return sum(type(each) is Code for each in gc.get_objects())

    before, vm = codes(), ej.VM(history=40)
    vm.run("for i = 1, 600 do load('return ' .. i, '=chunk' .. i)() if i % 20 == 0 then collectgarbage() end end")
    assert "chunk600" in {event.file for event in vm.history}
    assert codes() - before < 250


def test_the_text_is_short_and_safe_for_a_terminal():
    error = failure(
        ej.compile("local function f() end for i = 1, 9999 do f() end error('x') -- \x1b[2J", "\x07"), history=10**5
    )
    assert len(str(error).splitlines()) < 220 and "\x1b" not in str(error) and "\x07" not in str(error)


@pytest.mark.parametrize("length, kind", [(-1, ValueError), (10**12, ValueError), (2.5, TypeError), ("9", TypeError)])
def test_bad_lengths(length, kind):
    with pytest.raises(kind, match="history"):
        ej.VM(history=length)


def test_the_command_line():
    result = CliRunner().invoke(commands, ["run", "--history", "40", "-"], input=TAX)
    assert result.exit_code == 1 and "replacing tax" in result.stderr and "function 'tax'" not in result.stderr
    result = CliRunner().invoke(commands, ["run", "--history", "40", "--no-tail-calls", "--stats", "-"], input=TAX)
    assert "replacing" not in result.stderr and "function 'tax'" in result.stderr and "GET_LOCAL" in result.stderr


def test_the_lab_is_not_imported_until_it_is_asked_for():
    check = "import sys, emberjit.cli; emberjit.run('return 1'); print([m for m in sys.modules if '.lab' in m])"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "[]\n"
    assert ej.VM().history is None and failure("error()").history is None


def test_the_manual_shows_what_the_example_prints(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    result = CliRunner().invoke(commands, ["run", "--history", "20", "examples/tax.lua"])
    assert "replacing tax" in result.stderr and result.stderr in Path("docs/lab.md").read_text()


@pytest.mark.parametrize("engine", ["native", "register", "accumulator"])
def test_the_engine_makes_no_difference(engine):
    assert list(history_of(STEPPED, engine=engine)) == list(history_of(STEPPED))


def test_a_slice_is_a_list_of_events():
    vm = ej.VM(history=20)
    vm.run("local x = 1 return x + 2")
    assert vm.history[-2:] == list(vm.history)[-2:] and vm.history[-2:][-1].values == "3"
