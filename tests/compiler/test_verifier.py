import pickle
import struct
import zlib

import pytest

import emberc
from emberc.bytecode import opcodes as op
from emberc.bytecode.rules import RULES

# The rule, the offset at fault, and assembly with `|` between its lines.
REJECTED = [
    (1, None, ""),
    (1, None, "RETURN 0 0 | .function empty 0"),
    (2, None, ".function main 0 | RETURN 0 0"),
    (2, None, '.capture "a" upvalue 0 | .capture "b" upvalue 0 | RETURN 0 0'),
    (2, None, ".function main 256 ... | RETURN 0 256"),
    (3, None, '.constant ["x" "x"] | RETURN 0 0'),
    (3, None, ".constant [] | RETURN 0 0"),
    (3, None, f'.constant ["{"x" * 41}"] | RETURN 0 0'),
    (3, None, ".constant [" + " ".join(f'"{key}"' for key in range(33)) + "] | RETURN 0 0"),
    (4, None, '.local "x" 0 end start | start: RETURN 0 0 | end:'),
    (4, None, '.local "x" 4000 start start | start: RETURN 0 0'),
    (7, 1, "LOAD_TRUE | CONCAT 1 | RETURN 1 0"),
    (7, 1, "NEW_LIST 0 | EXTEND 0 0 | RETURN 1 0"),
    (7, 0, "VARARG -2 | RETURN 0 0"),
    (7, 1, "top: LOAD_NIL 4 | FOR_IN_CALL 0 | FOR_IN_LOOP 0 top | RETURN 0 4"),
    (8, 0, "LOAD_CONST #0 | RETURN 1 0"),
    (8, 0, 'LOAD_CONST ["x"] | RETURN 1 0'),
    (8, 0, "GET_GLOBAL 0 1.5 | RETURN 1 0"),
    (8, 1, 'LOAD_TRUE | NEW_RECORD 1 ["x" "y"] | RETURN 1 0'),
    (8, 1, 'LOAD_TRUE | NEW_RECORD 1 "x" | RETURN 1 0'),
    (9, 0, "GET_UPVALUE 1 | RETURN 1 0"),
    (9, 0, 'GET_GLOBAL 1 "x" | RETURN 1 0'),
    (10, 0, "GET_LOCAL 0 | RETURN 1 0"),
    (10, 1, "LOAD_TRUE | SET_LOCAL 0 | RETURN 0 0"),
    (11, 1, "LOAD_TRUE | ADD | RETURN 1 0"),
    (11, 0, "top: JUMP 1 top"),
    (12, 1, "LOAD_NIL 4000 | LOAD_TRUE | RETURN 0 4001"),
    (13, 0, "JUMP 0 end | end: | .function next 0 | RETURN 0 0"),
    (14, 3, "LOAD_TRUE | JUMP_IF_TRUE join | LOAD_TRUE | join: RETURN 0 0"),
    (14, 1, "top: LOAD_TRUE | JUMP 0 top"),
    (14, 2, "LOAD_TRUE | AND join | join: RETURN 0 0"),
    (15, 1, "LOAD_TRUE | RETURN 0 0"),
    (15, 1, "LOAD_TRUE | TAIL_CALL 0 1"),
    (16, 0, "LOAD_TRUE"),
    (16, 1, "top: LOAD_TRUE | JUMP_IF_TRUE top"),
    (17, 0, "VARARG open | RETURN 1 0"),
    (17, 1, "VARARG 1 | RETURN_OPEN 1 0"),
    (17, 1, "VARARG open | RETURN_OPEN 0 1"),
    (17, 1, "LOAD_TRUE | OR inside | VARARG open | inside: RETURN_OPEN 1 0"),
    (18, 1, "RETURN 0 0 | .function fixed 0 | VARARG 1 | RETURN 1 0"),
    (19, 1, "LOAD_NIL 5 | FOR_IN_CALL 1 | RETURN 0 5"),
    (19, 1, "LOAD_NIL 5 | top: FOR_IN_LOOP 1 top | RETURN 0 5"),
    (19, 2, "LOAD_NIL 6 | top: FOR_IN_CALL 1 | FOR_IN_LOOP 2 top | RETURN 0 6"),
    (19, 2, "LOAD_NIL 5 | FOR_IN_CALL 1 | inside: FOR_IN_LOOP 1 inside | RETURN 0 5"),
    (20, 0, "CLOSURE main | RETURN 1 0"),
    (20, 0, 'CLOSURE f | RETURN 1 0 | .function f 0 | .capture "x" slot 0 | RETURN 0 0'),
    (20, 0, 'CLOSURE f | RETURN 1 0 | .function f 0 | .capture "x" upvalue 1 | RETURN 0 0'),
]
# What the text form cannot say: the rule, and a word to put in the place of the first instruction.
REJECTED_WORDS = [
    (5, len(op.OPCODES)),
    (5, op.encode(op.LOAD_INT, b=1 << 31)),
    (6, op.encode(op.LOAD_TRUE, a=1)),
    (6, op.encode(op.LOAD_TRUE, b=-1)),
    (8, op.encode(op.LOAD_CONST, b=-1)),
    (13, op.encode(op.JUMP, b=-2)),
]


def assemble(text):
    return emberc.assemble(text.replace("|", "\n"))


def rebuilt(**changes):
    program = assemble("LOAD_CONST 1.5 | RETURN 1 0")
    parts = {name: getattr(program, name) for name in ("name", "source", "code", "lines", "pool", "functions")}
    return emberc.Program(**parts | changes)


def refusal(build):
    with pytest.raises(emberc.VerifyError) as caught:
        build()
    return pickle.loads(pickle.dumps(caught.value))


def test_every_rule_has_an_example():
    assert {example[0] for example in REJECTED + REJECTED_WORDS} == set(RULES)


@pytest.mark.parametrize(("rule", "offset", "text"), REJECTED)
def test_rejected_assembly(rule, offset, text):
    error = refusal(lambda: assemble(text))
    assert (error.rule, error.offset) == (rule, offset)
    assert f"rule {rule}" in str(error)


@pytest.mark.parametrize(("rule", "word"), REJECTED_WORDS)
def test_rejected_words(rule, word):
    error = refusal(lambda: rebuilt(code=[word, op.encode(op.RETURN, 1)]))
    assert (error.rule, error.offset) == (rule, 0)


@pytest.mark.parametrize("pool", [[float("nan")], [1 << 63], [True], ["text"], [1.5, 1.5]])
def test_rejected_pools(pool):
    assert refusal(lambda: rebuilt(pool=pool)).rule == 3


@pytest.mark.parametrize("lines", [[1], [1, -1], [1, 1 << 31]])
def test_rejected_line_tables(lines):
    assert refusal(lambda: rebuilt(lines=lines)).rule == 4


@pytest.mark.parametrize(
    ("text", "depths"),
    [
        ("LOAD_NIL 2 | JUMP 2 out | POP 1 | RETURN 0 1 | out: RETURN 0 0", [0, 2, 2, 1, 0]),
        ("LOAD_NIL 2 | RETURN 1 1 | back: LOAD_TRUE | JUMP 1 back", [0, 2, 1, 2]),
        ("LOAD_TRUE | OR out | LOAD_FALSE | out: RETURN 1 0", [0, 1, 0, 1]),
        ("LOAD_NIL 3 | FOR_PREPARE out | body: FOR_LOOP body | out: RETURN 0 4", [0, 3, 4, 4]),
        ("LOAD_TRUE | VARARG open | CALL_OPEN 1 open | RETURN_OPEN 1 0", [0, 1, 2, 1]),
    ],
)
def test_depths(text, depths):
    program = assemble(text)
    assert (program.depths, program.max_depths) == (depths, [max(depths)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("LOAD_TRUE | RETURN 0 0", "RETURN leaves 1 slots beneath it, but says 0"),
        (
            'CLOSURE f | RETURN 1 0 | .function f 0 | .capture "x" slot 3 | RETURN 0 0',
            "function 1 captures slot 3 of a stack of 0",
        ),
        ('.local "{0}é" 4000 start start | start: RETURN 0 0', "local '{0}é' of function 0 is out of range"),
        ("LOAD_TRUE | OR inside | VARARG open | inside: RETURN_OPEN 1 0", "a jump lands on RETURN_OPEN"),
    ],
)
def test_messages(text, message):
    assert refusal(lambda: assemble(text)).message == message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": -1}, "function 0 has -1 parameters"),
        ({"parameters": 1 << 32}, "function 0 has 4294967296 parameters"),
        ({"start": 1 << 32}, "function 0 does not start at offset 0"),
        ({"end": -2}, "function 0 is empty"),
        ({"end": (1 << 32) + 2}, "the functions cover 4294967298 instructions of 2"),
        ({"line": 1 << 32}, "the lines of function 0 are out of range"),
    ],
)
def test_a_number_too_wide_for_its_field_does_not_wrap(changes, message):
    (main,) = rebuilt().functions
    assert refusal(lambda: rebuilt(functions=[main._replace(**changes)])).message == message


def test_an_instruction_too_wide_is_refused_in_its_turn():
    wide = op.encode(op.RETURN, 1) + (1 << 64)
    assert refusal(lambda: rebuilt(code=[op.LOAD_TRUE, wide])).message == f"unknown instruction {wide:#x}"
    assert refusal(lambda: rebuilt(code=[op.ADD, wide])).offset == 0


def test_constants_of_different_kinds_are_distinct():
    pool = [0, 0.0, -0.0, bytes(8), b"\1a", (b"a",)]
    assert repr(rebuilt(pool=pool).pool) == repr(pool)


@pytest.mark.parametrize(
    "name", "61626364 c3a96162 eda08061 f48fbfbf 80616263 c0806162 e0808061 f0808080 f4908080 616263c3 e2826162".split()
)
def test_a_stored_name_is_read_as_python_would(name):
    stored = assemble('.local "NAME" 0 start start | start: RETURN 0 0').to_bytes()
    body = stored[24:].replace(b"NAME", bytes.fromhex(name))
    stored = stored[:12] + struct.pack("<IQ", zlib.crc32(body), len(body)) + body
    try:
        expected = bytes.fromhex(name).decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        assert refusal(lambda: emberc.from_bytes(stored)).message == "a name is not valid UTF-8"
    else:
        assert emberc.from_bytes(stored).functions[0].locals[0].name == expected
