import re
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

import emberjit as ej
import emberjit.lab
from emberjit.abi.feedback import FEEDBACK_PLANE
from emberjit.cli import commands
from emberjit.fusion.forms import FUNCTION, INSTRUCTION
from emberjit.lab.machines.designs import operations_of, translate
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.runtime.loading.code import Code, Prepared
from emberjit.vm import start_counting

SUM = "local sum = 0 for i = 1, n do if i > 0 then sum = sum + i end end return sum"


def hot(figures):
    return {name: times for name, times in figures.items() if times >= 1000}


def test_a_loop_on_each_engine():
    comparison = emberjit.lab.compare(SUM, {"n": 1000}, rounds=1)
    assert comparison["stack"].by_opcode == ej.count_instructions(SUM, {"n": 1000}).by_opcode
    assert hot(comparison["register"].by_opcode) == {"UNLESS_LT_IR": 1000, "ADD_RR": 1000, "FOR_LOOP": 1000}
    assert hot(comparison["accumulator"].by_opcode) == {
        **{"LDA_CONSTANT": 1003, "GT_RA": 1000, "UNLESS_TRUE_A": 1000},
        **{"LDAR": 1001, "ADD_RA": 1000, "STAR": 1004, "FOR_LOOP": 1000},
    }
    assert hot(comparison["register"].pairs) == {("UNLESS_LT_IR", "ADD_RR"): 1000}  # A jump leads to the rest.
    assert comparison.upper_bound == ej.count_instructions(SUM, {"n": 1000}).moves == 5005
    assert comparison.moves_saved == 5002  # Three constants are still loaded.
    assert all(each.seconds["goto"] > 0 and each.verification_seconds > 0 for each in comparison.engines.values())


def test_code_bytes():
    comparison = emberjit.lab.compare("local a = 7 return a + a", rounds=0)
    sizes = {engine: (each.code_bytes, each.code_bytes_as_run) for engine, each in comparison.engines.items()}
    assert sizes["stack"] == (2 + 2 + 2 + 1 + 2, 5 * 32)  # LOAD_INT, GET_LOCAL, GET_LOCAL, ADD, RETURN
    assert sizes["register"] == (3 + 4 + 2, 3 * 32)  # LOAD, ADD_RR, RETURN_R
    assert sizes["accumulator"] == (2 + 2 + 2 + 1, 4 * 32)  # LDA_CONSTANT, STAR, ADD_RA, RETURN_A


def test_counts_agree_with_a_loop_that_really_counts():
    """Register code is a kind of fused code, so the instrumented loop can run it."""
    program = ej.compile("""
        local function step(n) return n % 2 == 0 and n // 2 or 3 * n + 1 end
        local longest = 0
        for _, start in ipairs({ 7, 27, 97 }) do
          local n, steps = start, 0
          while n ~= 1 do n, steps = step(n), steps + 1 end
          if steps > longest then longest = steps end
          pcall(function() return start + {} end)
        end""")
    image, vm = translate("register", program), ej.VM(engine="interpreter")
    prepared = Prepared(image)
    start_counting(vm, InstructionCounter)
    vm._port.call(Code(prepared, "test", program, 1, False))
    counters, measured = prepared.plane(FEEDBACK_PLANE).view(np.int64)[:: INSTRUCTION.size // 8], Counter()
    for entry, operations in zip(image.entries, operations_of("register", image), strict=True):
        for index, operation in enumerate(operations, (entry + FUNCTION.size) // INSTRUCTION.size):
            measured[operation.form] += int(counters[index])
    assert emberjit.lab.compare(program, rounds=0)["register"].by_opcode == +measured


def test_loaded_chunks_are_counted_and_sized_once():
    once, thrice = (
        emberjit.lab.compare("for _ = 1, n do load('return ~1.0 | n')() end", {"n": n}, rounds=0) for n in (1, 3)
    )
    assert (once["register"].by_opcode["BOR_IR"], thrice["register"].by_opcode["BOR_IR"]) == (1, 3)
    assert once["register"].code_bytes == thrice["register"].code_bytes


def test_bad_options():
    with pytest.raises(ValueError, match="dispatch must be one of"):
        emberjit.lab.compare("", dispatch="call")
    with pytest.raises(ValueError, match="rounds cannot be -1"):
        emberjit.lab.compare("", rounds=-1)
    with pytest.raises(TypeError, match="takes no engine"):
        emberjit.lab.compare("", engine="auto")
    with pytest.raises(ValueError, match="cannot answer a deferred"):
        emberjit.lab.compare("ask()", {"ask": ej.deferred(lambda: 0)})


def test_a_result_needs_no_form_in_python():
    assert emberjit.lab.compare("return coroutine.create(print)", rounds=0)["stack"].instructions == 4


def test_the_command(tmp_path):
    script = tmp_path / "sum.lua"
    script.write_text(f"n = tonumber(arg[1]) print('dropped', (function() {SUM} end)()) os.exit(0)")
    result = CliRunner().invoke(commands, ["compare", "--rounds", "1", "--pairs", "1", str(script), "1000"])
    assert result.exit_code == 0 and "dropped" not in result.output
    assert re.search(r"^register +3,0\d\d \(0\.3\d\) .* ms \(\d+\.\d\d\)$", result.output, re.MULTILINE)
    assert re.search(r"Hottest pairs, register:\n  UNLESS_LT_IR ADD_RR +1,000 ", result.output)


def test_dis_lists_a_machines_code():
    result = CliRunner().invoke(commands, ["dis", "--stage", "accumulator", "-e", "return x + 1"])
    assert [line.split(maxsplit=2)[2] for line in result.output.splitlines()[3:]] == [
        'LDA_FIELD_U u0, "x"',
        "ADD_AI 1",
        "RETURN_A",
    ]


def test_the_command_reports_a_failing_script(tmp_path):
    script = tmp_path / "endless.lua"
    script.write_text("while true do end")
    result = CliRunner().invoke(commands, ["compare", "--fuel", "1000", str(script)])
    assert result.exit_code == 3 and "fuel limit of 1,000 exceeded" in result.output
