"""A user's passes, written with nothing but `emberjit.ir`, and the fields of a policy."""

import dataclasses
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from observing import assert_same, eager
from test_same_behaviour import EMITTERS, EVERYTHING

import emberjit as ej
from emberjit import ir
from emberjit.native.operations import DIALECT
from emberkit.worker.cores import usable_processors

ROOT = Path(__file__).parents[2]
SOURCE = """
local point, sum = {x = 1}, 0
local function count(...) return select("#", ...) end
for i = 1, 3000 do sum = sum + point.x * i + count(i) end
return sum"""


def test_the_reference_is_current():
    tool = runpy.run_path(ROOT / "tools/ir_reference.py")
    assert tool["PAGE"].read_text("utf-8") == tool["reference"](), "run python -m tools.ir_reference"


def test_the_table_has_every_operation_and_variant():
    assert ir.OPERATIONS.keys() == DIALECT.keys()
    listed = {(name, variant) for name, each in ir.OPERATIONS.items() for variant in each.variants}
    assert listed == {(name, variant) for name, variant in EMITTERS if variant}


def test_passes_run_in_the_order_given():
    seen = []

    def note(graph, job):
        seen.append((job.function, any(op.variant == "number" for op in graph.ops())))

    ir.listing("for i = 1, 9 do x = i * 2 end", passes=[note, "numbers", note])
    assert seen == [("main chunk", False), ("main chunk", True)]


@pytest.mark.parametrize("passes", [ir.PASSES[::-1], ir.PASSES * 2], ids=["backwards", "twice"])
def test_any_order_is_right_and_passes_the_check(passes):
    assert_same(EVERYTHING, eager(passes=[*passes, lambda graph, job: None]), runs=1)


def test_the_example_keeps_results_and_fuel():
    skip_remainder = runpy.run_path(ROOT / "examples/custom_pass.py")["skip_remainder"]
    source = """local values = {0.0, -0.0, 0.25, -0.25, 1.5, 3.0, -3.0, 1e-30, 1e30, math.huge, -math.huge, 0 / 0}
        for i = 0, 3000 do
          local rest = values[i % 12 + 1] % values[i // 12 % 12 + 1]
          if i > 2800 then print(rest == rest and rest) end
        end"""
    passes = [*ir.PASSES, skip_remainder]
    assert "le.number 0" in ir.listing(source, passes=passes) and "le.number 0" not in ir.listing(source)
    assert_same(source, eager(passes=passes), slices=[2377])


def dropping(name):
    def drop(graph, job):
        for block in graph.blocks()[1:]:
            block.ops = [op for op in block.ops if op.name != name]

    return drop


def changing(name, /, **parts):
    def change(graph, job):
        op = next(op for op in graph.ops() if op.name == name)
        for part, value in parts.items():
            setattr(op, part, value)

    return change


def spin(graph, job):
    block = ir.Block()
    block.ops.append(ir.Op("jump", targets=[block]))
    graph.entry.ops[-1].targets = [block]


MISTAKES = {
    "raised ZeroDivisionError": lambda graph, job: 1 / 0,
    "raised SystemExit": lambda graph, job: sys.exit(),
    "rule 1: no such operation": changing("mul", name="times"),
    "rule 1: a block holds None": lambda graph, job: graph.entry.ops.insert(1, None),
    "rule 2: a block is empty": lambda graph, job: graph.entry.ops.clear(),
    "rule 3": changing("mul", operands=(99, 99)),
    "rule 4: the operands of mul": changing("mul", operands=(1.5, 1)),
    "rule 4: a constant": changing("mul", operands=(ir.Constant(1 << 70), ir.Constant(1))),
    "rule 4: no such variant": changing("mul", variant="quick"),
    "rule 4: it needs the origin": changing("mul", origin=None),
    "rule 4: wrong kind of detail": changing("guard_function", detail=99),
    "rule 5: no guard shows": dropping("guard"),
    "rule 5: no guard in its block": dropping("guard_function"),
    "rule 7: a path": dropping("charge"),
    "rule 7: a loop has no checkpoint": spin,
    "rule 8: it is tied": changing("for_step", results=(0, 1, ir.FLAG)),
    "cannot be checked": changing("mul", operands=None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_leaves_the_code_to_the_interpreter(message, capfd):
    policy = eager(passes=[*ir.PASSES, MISTAKES[message]], check_ir=False)
    vm, interpreter = ej.VM(engine=policy), ej.VM(engine="interpreter")
    assert (vm.run(ej.compile(SOURCE)), vm.usage.fuel) == (interpreter.run(SOURCE), interpreter.usage.fuel)
    (reason,) = (each.reason for each in vm.tiering.refusals if each.function == "main chunk")
    assert reason.startswith("failed: the pass") and message in reason
    assert all(each.function == "count" for each in vm.tiering.compilations) and not capfd.readouterr().err


def test_a_slot_may_not_be_left_without_a_value():
    def forget(graph, job):
        ir.replace(graph, next(op for op in graph.ops() if op.name == "move"), [])

    assert "rule 6: r0" in ir.listing("local unread = 'text' return x", passes=[forget])


def test_code_is_never_shared_between_different_functions(tmp_path):
    def adding(amount):
        def add(graph, job):
            for op in graph.ops():
                op.operands = [ir.Constant(amount) if each == ir.Constant(1234) else each for each in op.operands]

        return ej.TierPolicy(passes=[add], cache=tmp_path, at_first_call=True)

    program = ej.compile("return x + 1234")
    assert [ej.run(program, {"x": 0}, engine=adding(amount)) for amount in (1, 2)] == [1, 2]
    assert not adding(1).is_plain and not [*tmp_path.iterdir()]


@pytest.mark.parametrize("passes", [[3], None, {print}])
def test_what_is_no_list_of_passes_is_refused(passes):
    with pytest.raises(TypeError, match="pass"):
        ej.TierPolicy(passes=passes)


def test_fields_take_any_whole_number():
    given = {"threshold": np.int64(7), "llvm_level": np.uint8(2), "sample_fuel": 1e6, "background": np.False_}
    plain = ej.TierPolicy(threshold=7, llvm_level=2, sample_fuel=1_000_000, background=False)
    assert ej.TierPolicy(**given).cache_key() == plain.cache_key()
    with pytest.raises(ValueError, match="profile_fuel must be an integer from 1"):
        dataclasses.replace(plain, profile_fuel=1.5)


@pytest.mark.parametrize("threshold", [10_000, 400_000])
def test_a_small_threshold_says_when_code_is_installed(threshold):
    vm = ej.VM(engine=ej.TierPolicy(threshold=threshold, profile_fuel=1000, background=False))
    vm.run(ej.compile("local sum = 0 for i = 1, 1000000 do sum = sum + i end"))
    (compiled,) = vm.tiering.compilations
    patience = 8 if usable_processors() == 1 else 1
    assert 0.8 < compiled.installed_fuel / threshold / patience < 1.3
    assert compiled.started <= compiled.installed <= time.time()
