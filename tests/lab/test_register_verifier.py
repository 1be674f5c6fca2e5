import pytest

import emberjit as ej
from emberjit.fusion.forms import FILLS, SLOT_BYTES
from emberjit.lab.machines.designs import operations_of, translate
from emberjit.lab.machines.operations import Operation
from emberjit.lab.machines.verifier import verify, verify_function

SIZE = 8
R0, R1, R2, R3 = (register * SLOT_BYTES for register in range(4))


def step(form, live=SIZE, **fields):
    return Operation(form, live=live * SLOT_BYTES, **fields)


def check(*operations):
    """The function has one parameter, in r0."""
    verify_function(operations, 1, SIZE, {})


RETURN_R1, RETURN_A = step("RETURN_R", b=R1), step("RETURN_A")
SET_R1, SET_R2 = step("LOAD", a=R1), step("LOAD", a=R2)
SKIP_ONE = step("IF_TRUE", b=R0, jump=2)
CALL_R1 = step("CALL", a=R1, b=R1)

REJECTED = {
    "never assigned": ([RETURN_R1], "instruction 0, RETURN_R, reads r1, which is not assigned on every path"),
    "assigned on one path": ([SKIP_ONE, SET_R1, RETURN_R1], "instruction 2, RETURN_R, reads r1"),
    "assigned only by an earlier pass": ([step("NEG", a=R2, b=R1), SET_R1, step("JUMP", jump=-2)], "0, NEG, reads r1"),
    "lost on the way round a loop": (
        [SET_R2, step("NEG", a=R1, b=R2), CALL_R1, step("JUMP", jump=-2)],
        "instruction 1, NEG, reads r2",
    ),
    "overwritten by a callee": ([SET_R1, SET_R2, CALL_R1, step("RETURN_R", b=R2)], "3, RETURN_R, reads r2"),
    "a result that was not kept": ([SET_R1, CALL_R1._replace(results=0), RETURN_R1], "2, RETURN_R, reads r1"),
    "above the watermark": ([SET_R1, step("MOVE", a=R0, b=R0, live=1), RETURN_R1], "2, RETURN_R, reads r1"),
    "a missing argument": ([SET_R1, SET_R2, CALL_R1._replace(c=2), RETURN_R1], "2, CALL, reads r3"),
    "a missing list item": ([SET_R1, step("NEW_LIST", a=R1, b=R1, amount=2), RETURN_R1], "1, NEW_LIST, reads r2"),
    "a key": ([step("SET_INDEX_RRR", a=R3, b=R0, c=R0), step("RETURN_NONE")], "0, SET_INDEX_RRR, reads r3"),
    "a loop without a step": ([SET_R1, step("FOR_PREPARE", a=R0, jump=1), RETURN_R1], "1, FOR_PREPARE, reads r2"),
    "assigned only by the jump": ([step("OR", a=R1, b=R0, jump=2), RETURN_R1, RETURN_R1], "1, RETURN_R, reads r1"),
    "outside the frame": ([step("LOAD", a=SIZE * SLOT_BYTES), RETURN_R1], "uses r8 in a frame of 8 registers"),
    "a jump too far": ([step("JUMP", jump=1)], "instruction 0, JUMP, leaves the function"),
    "a jump before the start": ([step("JUMP", jump=-1)], "instruction 0, JUMP, leaves the function"),
    "no ending": ([SET_R1], "instruction 0, LOAD, leaves the function"),
    "an empty accumulator": ([RETURN_A], "reads the accumulator"),
    "an accumulator across a call": (
        [step("LDAR", b=R0), step("STAR", a=R1), CALL_R1._replace(results=0), RETURN_A],
        "3, RETURN_A, reads the accumulator",
    ),
}


@pytest.mark.parametrize("name", REJECTED)
def test_rejected(name):
    operations, message = REJECTED[name]
    with pytest.raises(ej.VerifyError, match=message):
        check(*operations)


def test_a_register_may_be_assigned_apart_on_each_path():
    operations = [step("IF_TRUE", b=R0, jump=3), SET_R1, step("JUMP", jump=2), step("MOVE", a=R1, b=R0), RETURN_R1]
    check(*operations)
    with pytest.raises(ej.VerifyError, match="4, RETURN_R, reads r1"):
        check(*operations[:3], SET_R2, RETURN_R1)


@pytest.mark.parametrize("design", ["register", "accumulator"])
def test_a_translator_that_forgot_any_move_would_be_caught(design):
    program = ej.compile("local a, b = 1, 2 local c = a print(a, b, c, 4) return function() return b end")
    main, inner = operations_of(design, translate(design, program))
    moves = [index for index, operation in enumerate(main) if operation.results == FILLS and ">a" in operation.operands]
    assert len(moves) >= 6
    for index in moves:
        with pytest.raises(ej.VerifyError, match="not assigned on every path"):
            verify(program, [main[:index] + main[index + 1 :], inner])


def test_a_closure_reads_what_it_captures():
    program = ej.compile("local a = 1 return function() return a end")
    main, inner = operations_of("register", translate("register", program))
    with pytest.raises(ej.VerifyError, match="CLOSURE, reads r0"):
        verify(program, [[each for each in main if each.form not in ("LOAD", "MAKE_CELL")], inner])
