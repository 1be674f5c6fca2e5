"""The IR's text, the rules of its checker, and what each pass does to it."""

import io
import re

import pytest

import emberjit as ej
from emberc.ir.checker import IRError, check
from emberc.ir.graph import Block, Constant, Graph, Op, loops
from emberc.ir.lowering import DIALECT, Scope, lower
from emberjit.fusion import printer as fused
from emberjit.fusion.forms import FORMS
from emberjit.native.listing import function_listings, profiling
from emberjit.policy import PASSES


def test_a_function_prints_as_text():
    program = ej.compile("return function(n) if n then return n + 1 end end")
    assert str(lower(program, Scope(1))).splitlines() == [
        "entry(r-1, r0)",
        *("b0:", "    jump b1"),
        *("b1:", "    checkpoint [2]", "    charge [2]", "    branch r0, b2, b3"),
        *("b2:", "    checkpoint [4]", "    charge [3]", "    r1 = add r0, 1", "    checkpoint [7]"),
        *("    charge [1]", "    return r1"),
        *("b3:", "    checkpoint [8]", "    charge [1]", "    return"),
    ]


def test_an_operation_prints_all_its_parts():
    op = Op("call", (3, 4), (1, Constant(b"x")), "detail")
    op.variant = "known"
    assert str(op) == "r3, r4 = call.known r1, b'x' [detail]"


def test_nested_loops_are_found():
    graph = lower(ej.compile("for i = 1, 2 do while x do f() end end"), Scope(0))
    outer, inner = loops(graph.blocks()).values()
    assert inner < outer


def returning(*operands):
    return Op("return", (), operands)


def diamond(left, right):
    """Register 1 is read where the two sides meet."""
    end = Block([returning(1)])
    sides = [Block([*ops, Op("jump", targets=[end])]) for ops in (left, right)]
    return [Op("branch", (), (0,), targets=sides)]


ASSIGNMENT = Op("move", (1,), (0,))
BROKEN = {
    "rule 1: no such operation": [Op("frobnicate"), returning()],
    "rule 1: wrong number of results or operands, in b0: r1 = add r0": [Op("add", (1,), (0,)), returning()],
    "rule 1: wrong number of results or operands, in b0: add r0, r0": [Op("add", (), (0, 0)), returning()],
    "rule 1: wrong number of targets": [Op("jump")],
    "rule 2: a block must end in its only jump or exit, in b0: r1 = move r0": [ASSIGNMENT],
    "rule 2: a block must end in its only jump or exit, in b0: return": [returning(), returning()],
    "rule 3: a register may not have been assigned, in b0": [returning(1)],
    "rule 3: a register may not have been assigned, in b3": diamond([ASSIGNMENT], []),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_rule_is_named(message):
    with pytest.raises(IRError, match=re.escape(message)):
        check(Graph(Block(BROKEN[message]), [0]), DIALECT)


def test_a_register_may_be_assigned_on_each_path():
    graph = Graph(Block(diamond([ASSIGNMENT], [ASSIGNMENT])), [0])
    check(graph, DIALECT)
    assert len(graph.blocks()) == 4


EFFECTS = {
    "prune": ("if i < 0 then print(i) end", "exit [never ran]"),
    "inline": ("i = double(i)", "is_function"),
    "builtins": ("i = math.sqrt(i)", "intrinsic.math.sqrt"),
    "calls": ("i = count(i, i)", "call.known"),
    "tables": ("i = point.x", "get_field.at"),
    "allocation": ("i = {x = i}", "new_record.inline"),
    "numbers": ("i = i * 0.5", "mul.number"),
}


@pytest.mark.parametrize("name", [each for each in PASSES if each != "loops"])
def test_a_pass_shows_in_the_text(name):
    body, effect = EFFECTS[name]
    program = ej.compile(f"""
        local function double(n) return n * 2 end
        local function count(...) return select("#", ...) end
        local point = {{}} point.x = 1
        for i = 1, 100 do {body} end""")
    ej.run(program, engine=profiling(program), stdout=io.BytesIO())
    alone, without = ([each for each in PASSES if (each == name) == is_on] for is_on in (True, False))
    assert effect in next(function_listings(program, "ir", ej.TierPolicy(passes=alone)))
    assert effect not in next(function_listings(program, "ir", ej.TierPolicy(passes=without)))


def test_a_peeled_loop_shows_twice():
    program = ej.compile("local point, sum = {x = 1}, 0 for i = 1, 100 do sum = sum + point.x end")
    ej.run(program, engine=profiling(program))
    policies = ej.TierPolicy(), ej.TierPolicy(passes=[each for each in PASSES if each != "loops"])
    assert [next(function_listings(program, "ir", each)).count("get_field") for each in policies] == [2, 1]


def test_without_feedback_nothing_is_guessed():
    assert "guard" not in "".join(function_listings(ej.compile("local t = {} for i = 1, 9 do t[i] = i * 2 end"), "ir"))


def test_an_unknown_stage_is_refused():
    with pytest.raises(ValueError, match="ir, llvm, asm"):
        next(function_listings(ej.compile(""), "wasm"))


def test_every_fused_form_can_be_listed():
    assert [form for form in FORMS if not {form, form.rpartition("_")[0]} & fused._LAYOUTS.keys()] == []
