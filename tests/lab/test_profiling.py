import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberjit.lab.profiling import OTHER_PATHS, profile

SCRIPTS = sorted((Path(__file__).parents[1] / "language").glob("*/*.ember"))
LIMITS = ej.Limits(fuel=50_000_000, depth=1000)

WORK = """\
local function pad(n)
  return string.rep("x", n) .. "!"
end
local function fill(n)
  local list = {}
  for i = 1, n do list[i] = {i} end
  return list
end
for _ = 1, 3 do pad(100000) end
local list = fill(200)
table.sort(list, function(a, b)
  return a[1] > b[1]
end)
"""


def check_sums(result):
    assert sum(cost.fuel for cost in result.functions) == sum(cost.fuel for cost in result.lines) == result.fuel
    assert all(0 <= cost.fuel <= cost.total <= result.fuel for cost in result.functions)
    assert all(cost.fuel > 0 for cost in result.lines)


def by_name(result):
    return {cost.function.name: cost for cost in result.functions}


def test_every_script_adds_up_to_the_fuel_of_its_run():
    assert SCRIPTS
    for path in SCRIPTS:
        program, vm = ej.compile(path), ej.VM(stdout=io.BytesIO(), limits=LIMITS)
        result = profile(program, stdout=io.BytesIO(), limits=LIMITS)
        check_sums(result)
        if path.parent.name != "collector":
            try:
                vm.run(program)
            except ej.ScriptError as error:
                assert result.error.message == error.message
            assert result.fuel == vm.usage.fuel, path


def test_built_ins_and_allocation_are_charged_where_they_are_used():
    result = profile(WORK)
    functions, lines = by_name(result), {cost.line: cost.fuel for cost in result.lines}
    assert [functions[name].calls for name in ("pad", "string.rep", "fill", "table.sort")] == [3, 3, 1, 1]
    assert functions["string.rep"].fuel > 3000
    assert functions["pad"].total == functions["pad"].fuel + functions["string.rep"].fuel == lines[2]
    assert lines[6] > 2 * 200 * 5
    comparator = functions["<script:11>"]
    assert comparator.fuel == lines[12] == 8 * comparator.calls
    assert functions["table.sort"].total == functions["table.sort"].fuel + comparator.fuel
    assert lines[11] > functions["table.sort"].fuel


def test_a_line_of_plain_instructions_costs_its_instructions():
    result = profile("local x = 0\nfor i = 1, 100 do\n  x = x + i\nend")
    assert {cost.line: cost.fuel for cost in result.lines}[3] == 400


def paths(call, above=()):
    for callee in call.callees.values():
        yield (path := (*above, callee.function.name))
        yield from paths(callee, path)


def test_paths_lead_through_coroutines_protected_calls_and_modules():
    source = """
        local function leaf() end
        local function body() leaf() coroutine.yield() require("helper") end
        local resume = coroutine.wrap(body)
        local function early() resume() end
        local function late() pcall(resume) end
        early() late()"""
    found = set(paths(profile(source, modules={"helper": "return 1"}).tree))
    assert {("main chunk", "early", "body", "leaf"), ("main chunk", "late", "body", "require", "main chunk")} <= found
    assert ("main chunk", "late", "body", "leaf") not in found


def test_recursion_is_counted_once_however_deep():
    result = profile("local function down(n) return n > 0 and 1 + down(n - 1) or 0 end down(5000)")
    check_sums(result)
    down = by_name(result)["down"]
    assert (down.calls, down.total) == (5001, down.fuel)


def test_too_many_paths_leave_each_function_its_own_fuel():
    result = profile("""
        function a(n) if n > 0 then a(n - 1) b(n - 1) end end
        function b(n) if n > 0 then a(n - 1) b(n - 1) end end
        a(16)""")
    check_sums(result)
    functions, lines = by_name(result), {cost.line: cost.fuel for cost in result.lines}
    assert OTHER_PATHS in result.tree.callees
    assert (functions["a"].calls, functions["b"].calls) == (2**16, 2**16 - 1)
    assert 0 < lines[3] - functions["b"].fuel < 20


@pytest.mark.parametrize("before", ["a(16) phase()", "down(500)"])
def test_totals_do_not_depend_on_the_paths_that_are_kept(before):
    source = """
        function a(n) if n > 0 then a(n - 1) b(n - 1) end end
        function b(n) if n > 0 then a(n - 1) b(n - 1) end end
        function down(n) if n > 0 then down(n - 1) else phase() end end
        function leaf() for _ = 1, 100 do end end
        function body() leaf() coroutine.yield() leaf() error("over") end
        function phase() local resume = coroutine.wrap(body) resume() leaf() pcall(resume) end
        """
    alone, result = by_name(profile(source + "phase()")), profile(source + before)
    check_sums(result)
    functions = by_name(result)
    assert [functions[name][1:] for name in ("phase", "body")] == [alone[name][1:] for name in ("phase", "body")]
    assert functions["main chunk"].total == result.fuel - result.tree.fuel


def test_a_total_ends_when_an_error_unwinds_its_function():
    result = profile("""
        local closing = { __close = function() error("in closing") end }
        local function body() local a <close> = setmetatable({}, closing) local b <close> = a end
        pcall(body)""")
    paths_to_body = [call for call, opens in result.tree.walk() if opens and call.function.name == "body"]
    assert [by_name(result)["body"].total] == [call.total for call in paths_to_body]


def test_a_run_that_ends_early_has_a_profile():
    result = profile("local function spin() while true do end end spin()", limits=ej.Limits(fuel=10_000))
    check_sums(result)
    assert result.error.kind == "fuel" and result.functions[0].function.name == "spin"
    assert "ended early: script:1: fuel limit" in str(result)


def test_the_speedscope_file_nests_and_adds_up(tmp_path):
    result = profile(ej.compile(WORK, "caf\udce9.lua"))
    result.save(tmp_path / "work.json")
    file = json.loads((tmp_path / "work.json").read_text())
    (spans,), frames = file["profiles"], file["shared"]["frames"]
    assert file["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    assert (spans["type"], spans["unit"], spans["startValue"], spans["endValue"]) == ("evented", "none", 0, result.fuel)
    own, stack, now = dict.fromkeys(by_name(result), 0), [], 0
    for event in spans["events"]:
        assert event["at"] >= now
        if stack:
            own[frames[stack[-1]]["name"].replace("\\xe9", "\udce9")] += event["at"] - now
        now = event["at"]
        if event["type"] == "O":
            stack.append(event["frame"])
        else:
            assert stack.pop() == event["frame"]
    assert not stack and own == {name: cost.fuel for name, cost in by_name(result).items()}


@pytest.mark.parametrize("ending, status", [("", 0), ("error('late')", 1), ("os.exit(7)", 7), ("while true do end", 3)])
def test_the_command_reports_however_the_script_ends(tmp_path, ending, status):
    script, saved = tmp_path / "work.lua", tmp_path / "work.json"
    script.write_text(f"print(...) {WORK} {ending}")
    result = CliRunner().invoke(commands, ["profile", "--fuel", "1M", str(script), "word", "-o", str(saved)])
    assert result.exit_code == status
    assert result.stdout.startswith("word\n") and "string.rep" in result.stdout and "run_main" not in result.stdout
    assert f"\n{json.loads(saved.read_text())['profiles'][0]['endValue']:,} fuel\n" in result.stdout
