"""Assembly that passes the verifier, but that no compiler would write."""

import itertools

import pytest

import emberjit as ej
from emberc.bytecode.opcodes import OPCODES, Operand

GUARD = 'GET_GLOBAL 0 "guard" | CALL 0 1'
MAKE_GUARD = "function guard() return setmetatable({}, {__close = function() print('closed') end}) end"
PRINT = 'GET_GLOBAL 0 "print"'
CELL = "LOAD_INT 7 | MAKE_CELL 0"


def assemble(text):
    """It runs after a chunk that defines `guard`."""
    start = f'GET_GLOBAL 0 "load" | LOAD_CONST "{MAKE_GUARD}" | CALL 1 1 | CALL 0 0'
    return ej.assemble(f"{start} | {text}".replace("|", "\n"))


FAILING = {
    "mark overwritten": (
        f"{GUARD} | MARK_CLOSE 0 | LOAD_INT 1 | SET_LOCAL 0 | CLOSE 0 | RETURN 0 1",
        "attempt to call a nil value (metamethod 'close')",
    ),
    "mark popped, then an error": (
        f"LOAD_NIL 3000 | {GUARD} | MARK_CLOSE 3000 | POP 3001 | LOAD_NIL 1 | LEN | RETURN 1 0",
        "attempt to get length of a nil value",
    ),
    "read of no cell": ("LOAD_INT 8 | GET_CELL 0 | RETURN 1 1", "holds no cell"),
    "write of no cell": ("NEW_LIST 0 | LOAD_INT 8 | SET_CELL 0 | RETURN 0 1", "holds no cell"),
    "capture of no cell": (
        'LOAD_INT 8 | CLOSURE f | RETURN 1 1 | .function f 0 | .capture "x" slot 0 | GET_UPVALUE 0 | RETURN 1 0',
        "holds no cell",
    ),
    "cell called": (f"{CELL} | CALL 0 0 | RETURN 0 0", "attempt to call a userdata value"),
    "cell indexed": (f'{CELL} | GET_FIELD "x" | RETURN 1 0', "attempt to index a userdata value"),
    "cell measured": (f"{CELL} | LEN | RETURN 1 0", "attempt to get length of a userdata value"),
    "extension of no table": ("LOAD_INT 8 | LOAD_INT 1 | EXTEND 1 1 | RETURN 1 0", "holds no table"),
    "iterator that is none": (
        "LOAD_NIL 5 | top: FOR_IN_CALL 1 | FOR_IN_LOOP 1 top | RETURN 0 5",
        "attempt to call a nil value",
    ),
}

PRINTING = {
    "mark popped": (f"{GUARD} | MARK_CLOSE 0 | POP 1 | RETURN 0 0", []),
    "mark made twice": (f"{GUARD} | MARK_CLOSE 0 | MARK_CLOSE 0 | RETURN 0 1", ["closed", "closed"]),
    "marks out of order": (f"{GUARD} | {GUARD} | MARK_CLOSE 1 | MARK_CLOSE 0 | RETURN 0 2", ["closed", "closed"]),
    "mark left by a tail call": (
        f'CLOSURE f | CALL 0 0 | RETURN 0 0 | .function f 0 | .capture "_ENV" upvalue 0 | {GUARD} | MARK_CLOSE 0'
        f" | {PRINT} | LOAD_INT 1 | TAIL_CALL 1 1",
        ["1"],
    ),
    "loop over objects": (
        f'NEW_LIST 0 | LOAD_CONST "a" | NEW_LIST 0 | LOAD_NIL 1 | top: FOR_LOOP top | {PRINT} | GET_LOCAL 3'
        " | CALL 1 0 | RETURN 0 4",
        ["nil"],
    ),
    "loop never prepared": (
        f"LOAD_INT 1 | LOAD_INT 3 | LOAD_INT 1 | LOAD_NIL 1 | top: {PRINT} | GET_LOCAL 3 | CALL 1 0 | FOR_LOOP top"
        " | RETURN 0 4",
        ["nil", "2", "3"],
    ),
    "loop that steps by an object": (
        f"LOAD_INT 0 | LOAD_INT 1 | NEW_LIST 0 | LOAD_NIL 1 | FOR_LOOP out | out: {PRINT} | GET_LOCAL 0 | GET_LOCAL 3"
        " | CALL 2 0 | RETURN 0 4",
        ["0\tnil"],
    ),
    "loop of floats up to an object": (
        f"LOAD_CONST 0.5 | NEW_LIST 0 | LOAD_CONST -0.25 | LOAD_NIL 1 | FOR_LOOP out | out: {PRINT} | GET_LOCAL 3"
        " | CALL 1 0 | RETURN 0 4",
        ["nil"],
    ),
    "loop that would go on by an object": (
        "LOAD_INT 0 | LOAD_INT 1 | NEW_LIST 0 | LOAD_NIL 1 | FOR_LOOP in | POP 4 | RETURN 0 0"
        f" | in: {PRINT} | GET_LOCAL 3 | CALL 1 0 | RETURN 0 4",
        [],
    ),
    "loop whose types are not known, and differ": (
        'GET_GLOBAL 0 "tonumber" | LOAD_INT 0 | CALL 1 1 | LOAD_INT 1 | GET_GLOBAL 0 "print" | LOAD_NIL 1'
        f" | FOR_LOOP in | POP 4 | RETURN 0 0 | in: {PRINT} | GET_LOCAL 3 | CALL 1 0 | RETURN 0 4",
        [],
    ),
    "counter after its loop": (
        f"LOAD_INT 1 | LOAD_INT 3 | LOAD_INT 1 | LOAD_NIL 1 | top: FOR_LOOP top | {PRINT} | GET_LOCAL 0 | GET_LOCAL 3"
        " | CALL 2 0 | RETURN 0 4",
        ["3\t3"],
    ),
    "variables after a loop": (
        'GET_GLOBAL 0 "next" | LOAD_INT 5 | NEW_LIST 1 | LOAD_NIL 4 | top: FOR_IN_CALL 2 | FOR_IN_LOOP 2 top'
        f" | {PRINT} | GET_LOCAL 4 | GET_LOCAL 5 | CALL 2 0 | RETURN 0 6",
        ["nil\tnil"],
    ),
    "cell as key and value": (
        f"{CELL} | NEW_LIST 0 | GET_LOCAL 1 | GET_LOCAL 0 | GET_LOCAL 0 | SET_INDEX | NEW_LIST 0 | POP 1"
        f" | GET_LOCAL 0 | GET_INDEX | {PRINT} | GET_CELL 1 | CALL 1 0 | RETURN 0 2",
        ["7"],
    ),
    "cell in itself": (
        f'{CELL} | GET_LOCAL 0 | SET_CELL 0 | NEW_LIST 0 | {PRINT} | GET_GLOBAL 0 "type" | GET_CELL 0 | CALL 1 1'
        " | CALL 1 0 | RETURN 0 2",
        ["userdata"],
    ),
    "extension from a huge key": (
        f"NEW_LIST 0 | LOAD_INT 1 | LOAD_INT 2 | EXTEND 2 2147483647 | {PRINT} | GET_LOCAL 0 | LEN | GET_LOCAL 0"
        " | LOAD_CONST 2147483648 | GET_INDEX | CALL 2 0 | RETURN 0 1",
        ["0\t2"],
    ),
    "extension far from the border": (
        f"LOAD_NIL 100 | NEW_LIST 100 | GET_LOCAL 0 | LEN | POP 1 | LOAD_TRUE | EXTEND 1 100 | {PRINT} | GET_LOCAL 0"
        " | LEN | CALL 1 0 | RETURN 0 1",
        ["0"],
    ),
    "the most results": (
        f'GET_GLOBAL 0 "select" | LOAD_CONST "#" | {PRINT} | CALL 0 3998 | CALL 3999 1 | {PRINT} | GET_LOCAL 0'
        " | CALL 1 0 | RETURN 0 1",
        ["", "3998"],
    ),
}

ENDLESS = {
    "JUMP": "top: JUMP 0 top",
    "JUMP_IF_FALSE": "top: LOAD_FALSE | JUMP_IF_FALSE top | RETURN 0 0",
    "JUMP_IF_TRUE": "top: LOAD_TRUE | JUMP_IF_TRUE top | RETURN 0 0",
    "AND": "LOAD_FALSE | top: AND top | RETURN 0 0",
    "OR": "LOAD_TRUE | top: OR top | RETURN 0 0",
    "OR of a local": "LOAD_TRUE | LOAD_TRUE | top: POP 1 | GET_LOCAL 0 | OR top | RETURN 0 1",
    "FOR_PREPARE": "LOAD_INT 2 | LOAD_INT 1 | LOAD_INT 1 | LOAD_NIL 1 | top: POP 1 | FOR_PREPARE top | RETURN 0 4",
    "FOR_PREPARE of floats": (
        "LOAD_CONST 2.5 | LOAD_INT 1 | LOAD_INT 1 | LOAD_NIL 1 | top: POP 1 | FOR_PREPARE top | RETURN 0 4"
    ),
    "FOR_LOOP": "LOAD_INT 1 | LOAD_INT 2 | LOAD_INT 0 | LOAD_NIL 1 | top: FOR_LOOP top | RETURN 0 4",
    "FOR_IN_LOOP": 'GET_GLOBAL 0 "type" | LOAD_NIL 4 | top: FOR_IN_CALL 1 | FOR_IN_LOOP 1 top | RETURN 0 5',
    "FOR_IN_LOOP of next": (
        'GET_GLOBAL 0 "next" | GET_UPVALUE 0 | LOAD_NIL 3 | top: LOAD_NIL 1 | SET_LOCAL 2 | FOR_IN_CALL 1'
        " | FOR_IN_LOOP 1 top | RETURN 0 5"
    ),
    "integer comparison": "top: LOAD_INT 1 | LOAD_INT 2 | LT | JUMP_IF_TRUE top | RETURN 0 0",
    "string comparison": 'top: LOAD_CONST "a" | LOAD_CONST "b" | GE | JUMP_IF_FALSE top | RETURN 0 0',
    "mixed equality": "top: LOAD_INT 1 | LOAD_CONST 1.0 | EQ | JUMP_IF_TRUE top | RETURN 0 0",
    "marks": f"{GUARD} | top: MARK_CLOSE 0 | JUMP 0 top",
}


@pytest.mark.parametrize("name", FAILING)
def test_it_fails_with_an_error(run, name):
    text, message = FAILING[name]
    assert message in run(assemble(text)).error


@pytest.mark.parametrize("name", PRINTING)
def test_it_runs(run, name):
    text, lines = PRINTING[name]
    assert run(assemble(text)) == (lines, None)


@pytest.mark.parametrize("name", ENDLESS)
def test_a_backward_jump_runs_out_of_fuel(run, name):
    assert "fuel limit" in run(assemble(ENDLESS[name]), ej.Limits(fuel=20_000), same_fuel=False).error


def test_every_jump_has_an_endless_loop():
    assert {row.name for row in OPCODES if row.b is Operand.TARGET} <= ENDLESS.keys()


def test_a_cell_does_not_reach_the_host():
    with pytest.raises(ej.ConversionError):
        ej.run(assemble(f"{CELL} | RETURN 1 0"))


@pytest.mark.parametrize(
    "listed", [*itertools.permutations(['"outer" 0 first end', '"wanted" 0 second end', '"later" 1 end end'])]
)
def test_locals_are_named_in_whatever_order_they_are_listed(listed):
    directives = " | ".join(f".local {each}" for each in listed)
    code = "LOAD_NIL 1 | first: LOAD_NIL 1 | second: GET_LOCAL 0 | LEN | RETURN 1 2 | end:"
    with pytest.raises(ej.ScriptError, match=r"length of a nil value \(local 'wanted'\)"):
        ej.run(assemble(f"{directives} | {code}"))
