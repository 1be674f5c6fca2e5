"""The fuser, and the way from its image into a VM."""

import random
import re
import tracemalloc

import pytest
from mutants import SCRIPTS, mutate

import emberc
import emberjit as ej
from emberjit.fusion.forms import FORMS
from emberjit.fusion.image import fuse, fuse_steps
from emberjit.fusion.printer import listing
from emberjit.fusion.trace import Trace
from emberjit.lab.machines.operations import functions_of
from emberjit.lab.machines.stack import count_depths
from emberjit.runtime.backend import Backend
from emberjit.runtime.loading.code import Code
from emberkit.workspace.jobs import OutOfRoom, finish

LONG = "n" * 41


def compiled(source):
    return emberc.compile(source.encode(), "test")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = b * 2 + 0.5", ["MUL_RI r2, r1, 2", "ADD_RF r0, r2, 0.5"]),
        ("if 3 > a then b = nil end", ["UNLESS_LT_RI r0, 3, to 2", "LOAD r1, nil"]),
        ("if 'x' ~= a then b = a end", ['IF_EQ_RS r0, "x", to 2', "MOVE r1, r0"]),
        ("fixed(a, b)", ["MOVE_TWO r3, r0, r4, r1", "CALL_U r2, u0, 2 from r3, keep 0"]),
        ("changing(a)", ["GET_UPVALUE r2, u0", "MOVE r3, r0", "CALL r2, r2, 1 from r3, keep 0"]),
        ("a[1] = true", ["SET_INDEX_RIV r0, 1, true"]),
        ("a = b[2147483648]", ["LOAD r3, 2147483648", "GET_INDEX_RR r0, r1, r3"]),
        ("a.__indey = b", ['SET_FIELD_RR r0, "__indey", r1']),
        ("a.__mode = b", ['LOAD_STRING r4, "__mode"', "SET_INDEX_RRR r0, r4, r1"]),
        (f"a = b.{LONG}", [f'LOAD_STRING r3, "{LONG}"', "GET_INDEX_RR r0, r1, r3"]),
    ],
)
def test_fused_code(body, expected):
    text = listing(compiled(f"local fixed, changing changing = 1 return function(a, b) {body} end"))
    rows = [" ".join(row.split()) for row in re.findall(r"^ +\d+ +\d+  (.*)", text, re.MULTILINE)]
    assert rows[-len(expected) - 1 :] == [*expected, "RETURN_NONE"]


def test_a_string_is_listed_once_and_each_use_as_a_name_has_a_site():
    image = fuse(compiled("local t = { x = 'x', y = 'x' } return t.y, t.x"))
    assert (image.strings, image.sites) == ([b"x", b"y"], [0, 0, 1, 1, 0])


def test_a_trace_has_the_notes_before_each_instruction():
    trace = Trace({}, {})
    fuse(emberc.assemble('LOAD_CONST 1.5\nLOAD_CONST "s"\nGET_LOCAL 0\nRETURN 3 0'), trace=trace)
    assert trace.notes[3] == {0: ("F", 1.5), 16: ("S", b"s"), 32: ("F", 1.5)}


def test_fusing_pauses_and_keeps_to_its_room():
    program = compiled("return a" + ".b" * 100_000)
    pauses = []
    image = finish(fuse_steps(program, most_bytes=200 * len(program.code)), lambda: pauses.append(1))
    assert len(image.sites) == 100_001 and len(pauses) >= 4
    with pytest.raises(OutOfRoom):
        finish(fuse_steps(program, most_bytes=len(image.packed)))


def test_a_run_unpacks_nothing_of_its_program():
    program = compiled("local t = { x = 'a' } return (function() return t.x .. 1.5 end)()")
    assert ej.run(program) == "a1.5"
    assert set(vars(program)) == {"name", "source", "packed", "derived"}


@pytest.mark.parametrize("lines", [1, 40])
def test_a_programs_weight_is_what_it_holds(lines):
    stored = compiled("total = total + order.price\n" * lines).to_bytes()
    backend = Backend()
    Code.of(emberc.from_bytes(stored), backend)
    tracemalloc.start()
    try:
        codes = [Code.of(emberc.from_bytes(stored), backend) for _ in range(200)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(code.weight for code in codes) == pytest.approx(held, rel=0.3)


def test_changed_programs_that_pass_the_verifier_keep_their_shape_when_fused():
    generator = random.Random(0)
    programs = [ej.compile(path) for path in generator.sample(SCRIPTS, 20)]
    for program in programs * 10:
        mutant = emberc.from_bytes(mutate(generator, program).to_bytes())
        assert count_depths(mutant) == dict(enumerate(mutant.depths))
        for fusing in (True, False):
            functions = functions_of(fuse(mutant, fusing=fusing), FORMS)
            for function, operations in zip(mutant.functions, functions, strict=True):
                progress = [each.progress for each in operations]
                assert progress == sorted(progress) and progress[-1] == function.end - function.start
                assert all(0 <= at + each.jump < len(operations) for at, each in enumerate(operations) if each.jumps)
