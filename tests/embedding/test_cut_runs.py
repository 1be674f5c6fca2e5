"""Any program, cut at any fuel, saved, restored and finished, gives the output and the fuel of an uncut run."""

import io
import itertools
import random
import subprocess
import sys
from pathlib import Path

import pytest
from pausing import EVERYWHERE, SAMPLES, UNCOLLECTED, cut, finish, restored, started, step, uncut

import emberjit as ej

HERE = Path(__file__).parent
SCRIPTS = {
    path.relative_to(HERE.parent).as_posix(): source
    for path in sorted((HERE.parent / "language").rglob("*.ember"))
    if b"-- watches the collector" not in (source := path.read_bytes())
}

PRELUDE = """
local a, b, c, t = 1, 2.5, 3, {1, 2, k = 3}
local function id(...) for i = 1, 2 do end return ... end
local function five() return id(5) end
local m = setmetatable({}, {__add = five, __mul = five, __sub = five, __index = five, __lt = five, __len = five})
"""
EXPRESSIONS = (
    *("(E + E)", "(E - E)", "(E * E % 7)", "(E < E and E or E)", "(not (E == E) and E or E)", "id(E, E)", "(m + E)"),
    *("(t[E // 1] or E)", "m[E]", "({E, id(E, E)})[2]", "select(-1, E, id(E))", "#(E .. E)", "(m < E and E or #m)"),
    *("(function(x, ...) c = c + 1 return x + ... end)(E, E)", "select(2, pcall(id, E))", "coroutine.wrap(id)(E)"),
)
STATEMENTS = (
    *("a = E", "b, a = E, E", "t.k, c = E, E", "print(E, E)", "if E < E then S else S end", "for i = 1, 2 do S S end"),
    *("for k, v in pairs({E, z = E}) do print(k, v) S end", "do local a <const> = E local b = a print(b + E) end"),
    *("repeat local x = E S until x", "print(pcall(function() S error(E) end))", "if a then goto N end S ::N::"),
    "do local x <close> = setmetatable({}, {__close = function() S end}) S end",
    "for v in coroutine.wrap(function() S coroutine.yield(E) S end) do print(v) end",
    "print(xpcall(function() S return E + nil end, function(e) S return e end))",
)


def generated(chooser):
    labels = itertools.count()

    def expand(text, depth):
        text = text.replace("N", f"label{next(labels)}")
        return "".join(choose(part, depth - 1) if part in "ES" else part for part in text)

    def choose(kind, depth):
        if kind == "S":
            return expand(chooser.choice(STATEMENTS if depth > 0 else STATEMENTS[:4]), depth) + ";"
        is_leaf = depth < 0 or chooser.random() < 0.4
        return (
            chooser.choice(("a", "b", "c", "2", "0.5", "t.k"))
            if is_leaf
            else expand(chooser.choice(EXPRESSIONS), depth)
        )

    return PRELUDE + expand("S\nS\nS\nreturn a, b, c", 3)


def check_random_cuts(program, chooser, count):
    whole = uncut(program)
    slices = [chooser.randrange(2 * whole[2] // count + 1) for _ in range(count)]
    assert cut(program, slices, lambda: chooser.random() < 0.3) == whole, program.source.decode("latin-1")


@pytest.mark.parametrize("name", SCRIPTS)
def test_language_scripts(name):
    check_random_cuts(ej.compile(SCRIPTS[name], name="test"), random.Random(name), 5)


@pytest.mark.parametrize("seed", range(40))
def test_generated_programs(seed):
    chooser = random.Random(seed)
    check_random_cuts(ej.compile(generated(chooser)), chooser, 12)


def test_every_pause_in_every_kind_of_frame():
    assert cut(UNCOLLECTED, itertools.repeat(0)) == uncut(UNCOLLECTED)


def test_moving_between_fused_and_unfused_code():
    ending, output, _ = uncut(EVERYWHERE)
    assert ending == ("result", "'finished'") and b"finalizer" in output
    assert cut(EVERYWHERE, itertools.cycle([0, 0, 30]), itertools.cycle([True, False, False]).__next__)[:2] == (
        ending,
        output,
    )


@pytest.mark.parametrize(
    "expression", ["s:find('a-a-b')", "s:gsub('a-a-b', 'x')", "s:gsub('a-a-b', print)", "s:gmatch('(a-)a-b')()"]
)
def test_inside_a_long_match(expression):
    check_random_cuts(ej.compile(f"local s = ('a'):rep(200) .. 'cab' print({expression})"), random.Random(1), 6)


def test_forks_at_every_pause():
    vm = started(UNCOLLECTED, output := io.BytesIO())
    while not (ending := step(vm, 0)):
        vm = vm.fork()
    assert (ending, output.getvalue(), vm.usage.fuel) == uncut(UNCOLLECTED)


def test_in_a_new_process():
    vm = started(UNCOLLECTED, output := io.BytesIO())
    vm.resume()
    child = f"""if True:
        import sys
        sys.path.insert(0, {str(HERE)!r})
        from pausing import finish, restored
        finish(vm := restored(sys.stdin.buffer.read(), None))
        print(vm.usage.fuel)"""
    rest = subprocess.check_output([sys.executable, "-c", child], input=vm.snapshot())
    _, whole, fuel = uncut(UNCOLLECTED)
    assert output.getvalue() + rest == whole + b"%d\n" % fuel


@pytest.mark.parametrize("version", [1, 2])
def test_the_sample_of_each_version(version):
    """It was saved at the call of `ask`. Never make it anew: every release must read it."""
    vm = restored((SAMPLES / f"version{version}.snapshot").read_bytes(), output := io.BytesIO())
    assert (vm.pending.name, vm.pending.args) == ("ask", ("question", [1, 2]))
    assert finish(vm) == ("result", "'finished'")
    assert output.getvalue() == (SAMPLES / "after_ask.output").read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_a_samples_services_are_now_built_ins(version):
    """It holds them in `debug`, and in the upvalues of its own release's library."""
    vm = restored((SAMPLES / f"version{version}.snapshot").read_bytes(), io.BytesIO())
    finish(vm)
    source = """
        local proxy = setmetatable({}, { __len = rawlen })
        local _, bad_argument = pcall(function() table.insert(proxy, 5, 0) end)
        local _, wrong_type = pcall(package.searchers[1], {})
        return bad_argument, wrong_type, debug.traceback("here"), debug.getinfo(1, "l"), math.type(os.clock())"""
    again = restored(vm.snapshot(), io.BytesIO())
    assert vm.run(source) == again.run(source) == ej.run(source)
    assert "(position out of bounds)" in vm.run(source)[0]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_snapshot_can_still_tell_the_time(version):
    vm = restored((SAMPLES / f"version{version}.snapshot").read_bytes(), io.BytesIO())
    finish(vm)
    source = """
        local date = { year = "2023", month = 14, day = 30 }
        return os.time(date), date.month, os.time({ year = 1970, month = 1, day = 1 }), os.date("%F", 86400),
          math.type(os.time()), math.type(os.clock()), collectgarbage("step")"""
    for each in (vm, restored(vm.snapshot(), io.BytesIO())):
        assert each.run(source) == (1709294400, 3, 43200, "1970-01-02", "integer", "float", True)


def test_a_pause_between_a_call_and_the_moves_that_follow_it():
    program = ej.compile("local function f() print('once') return 7 end local x = 1 local a, b = x, f() return a, b")
    assert cut(program, [0] * 5) == uncut(program)
