import pytest

import emberjit as ej
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.vm import start_counting

SUM = "local sum = 0 for i = 1, n do sum = sum + i end return sum"


def test_a_loop_is_counted_exactly():
    counts = ej.count_instructions(SUM, {"n": 1000})
    assert {name: count for name, count in counts.by_opcode.items() if count >= 1000} == {
        "GET_LOCAL": 2001,
        "SET_LOCAL": 1000,
        "ADD": 1000,
        "FOR_LOOP": 1000,
    }
    assert 3001 <= counts.moves < 3010


@pytest.mark.parametrize(
    "source",
    [
        SUM,
        "local i = 0 while i < n do i = i + 1 if i % 3 == 0 and i > 7 then i = i + 1 end end",
        "local function f(k) return k + 1 end for i = 1, n do f(i) end",
    ],
)
def test_fuel_grows_as_the_count_does(source):
    def fuel(n):
        vm = ej.VM({"n": n})
        vm.run(source)
        return vm.usage.fuel

    def count(n):
        return ej.count_instructions(source, {"n": n}).total

    assert count(3_000_000) - count(1000) == fuel(3_000_000) - fuel(1000)


@pytest.mark.parametrize(
    ("body", "opcode"),
    [
        ("local t = { i, i }", "NEW_LIST"),
        ("local t = { x = i }", "NEW_RECORD"),
        ("local s = 'n' .. i", "CONCAT"),
        ("local f = function() return i end", "CLOSURE"),
        ("local f = function() return i end", "MAKE_CELL"),
        ("kept[i] = i", "SET_INDEX"),
        ("kept[-i] = i", "SET_INDEX"),
        ("tostring(i)", "CALL"),
        ("fresh(i, i)", "CALL"),
        ("fresh(i, i)", "NEW_LIST_OPEN"),
        ("host(i)", "CALL"),
        ("local x = magic.missing", "GET_FIELD"),
        ("local x = magic - i", "SUB"),
        ("local x = magic < magic", "LT"),
        ("local x = magic .. 'a' .. magic", "CONCAT"),
        ("local _ <close> = magic", "CLOSE"),
        ("pcall(fail)", "BNOT"),
        ("resume()", "NEG"),
        ("for _ in next, empty do end", "FOR_IN_CALL"),
        ("for _ in next, empty do end", "FOR_IN_LOOP"),
        ("for _ in nothing do end", "FOR_IN_LOOP"),
    ],
)
def test_an_interrupted_instruction_counts_once(body, opcode):
    """Collections, growth, metamethods, errors and host calls all leave the loop and come back."""
    source = f"""
        local kept, empty = {{}}, {{}}
        local function fresh(...) return {{ ... }} end
        local function nothing() end
        local function fail() return ~empty end
        local magic = setmetatable({{}}, {{
          __index = nothing, __sub = nothing, __lt = nothing, __concat = nothing, __close = nothing }})
        local yield = coroutine.yield
        local resume = coroutine.wrap(function(x) while true do yield(-#kept) end end)
        for i = 1, n do {body} end"""
    passes = 500 if opcode == "BNOT" else 30_000
    none, many = (
        ej.count_instructions(source, {"n": n, "host": abs}, limits=ej.Limits(memory=8 << 20)).by_opcode.get(opcode, 0)
        for n in (0, passes)
    )
    assert many - none == passes


def test_a_growing_stack_counts_each_call_once():
    source = "local function down(k) if k > 0 then down(k - 1) end end down(50000)"
    assert ej.count_instructions(source).by_opcode["CALL"] == 50_001


def test_loaded_code_and_callbacks_are_counted():
    source = "for _ = 1, 3 do load('return ~x')() end table.sort({ 1, 2 }, function(a, b) return a > b end)"
    counts = ej.count_instructions(source, {"x": 1}).by_opcode
    assert (counts["BNOT"], counts["GT"]) == (3, 1)


def test_counting_changes_neither_result_nor_fuel():
    plain, counted = ej.VM({"n": 500}), ej.VM({"n": 500})
    counts = start_counting(counted, InstructionCounter).counts
    assert (counted.run(SUM), counted.usage.fuel) == (plain.run(SUM), plain.usage.fuel)
    assert counts().by_opcode["ADD"] == 500
