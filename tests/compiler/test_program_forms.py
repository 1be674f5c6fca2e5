"""A program as an object, as text and as a file."""

import pickle
import random
import re
import struct
import subprocess
import sys
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest

import emberc
import emberjit
from emberc.bytecode.display import listing
from emberc.bytecode.parts import Capture, Local
from emberc.bytecode.reference import refresh
from emberjit.runtime.diagnostics.origins import Origins

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "bytecode.md"
HEADER_SIZE = 24


def parts(program):
    arrays = program.code.tolist(), program.lines.tolist()
    return program.name, program.source, *arrays, repr(program.pool), program.functions


def with_body(body):
    return emberc.MAGIC + struct.pack("<IIQ", 1, zlib.crc32(body), len(body)) + body


@pytest.fixture
def program():
    source = b"local n = 1.5\nfunction Shape:area(k)\n  return {x = n * k, y = unit}\nend\nreturn 1 << 40\n"
    return emberc.compile(source, "shape.ember")


def test_a_program_describes_its_functions(program):
    main, area = program.functions
    assert (main.name, main.is_vararg, main.captures[0].name, main.end) == ("", True, "_ENV", area.start)
    assert (area.name, area.parameters, area.line, area.last_line) == ("Shape:area", 2, 2, 4)
    assert area.captures == (Capture("n", True, 0), Capture("_ENV", False, 0))
    assert main.locals == (Local("n", 0, 1, main.end),)
    assert program.reads == {"Shape", "unit"}


def test_a_program_is_immutable(program):
    assert weakref.ref(program)() in {program}
    with pytest.raises(AttributeError):
        program.name = "other"
    assert (program.code.dtype, program.lines.dtype) == (np.int64, np.int32)
    for array in (program.code, program.lines):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)


def test_the_pool():
    program = emberc.compile(b"return 1 << 40, 2^40, 0.0, -0.0, 'ab', [[ab]], 0.0, {c = 1, de = 2}", "test")
    assert repr(program.pool) == repr([1 << 40, 2.0**40, 0.0, -0.0, b"ab", (b"c", b"de")])


def test_every_form_round_trips(sources, tmp_path):
    odd = [b"", b"return '%s', -1e999 -- \xff;\r" % (b"long;" * 50)]
    for source in sources + odd:
        program = emberc.compile(source, 'é "\udcff"\n')
        program.save(tmp_path / "saved.emberc")
        assert parts(emberc.load(tmp_path / "saved.emberc")) == parts(program)
        assert parts(emberc.assemble(program.disassemble())) == parts(program)
        assert parts(pickle.loads(pickle.dumps(program))) == parts(program)
    assert [path.name for path in tmp_path.iterdir()] == ["saved.emberc"]


def test_a_failed_save_names_the_file_and_leaves_nothing(program, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        program.save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_version_1_file_still_runs():
    program = emberc.load(HERE / "programs" / "version1.emberc")
    assert repr(emberjit.run(program)) == "(3.0, 1099511627776, 'text')"
    assert (program.name, program.functions[1].name) == ("version1.ember", "scale")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a compiled Ember program"),
        (lambda data: b"return 1", "not a compiled Ember program"),
        (lambda data: b"\x1bLuaT\x00", "PUC Lua bytecode"),
        (lambda data: data[:10], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\0", "follow its end"),
        (lambda data: data[:-1] + b"\xff", "checksum"),
        (lambda data: data[:8] + b"\x02" + data[9:], "version 2.*newer"),
        (lambda data: with_body(b"\xff\xff\xff\xff"), "runs past the end"),
        (lambda data: with_body(b"\x01\0\0\0\xff"), "UTF-8"),
        (lambda data: with_body(data[HEADER_SIZE:] + b"\0"), "follow its last function"),
    ],
)
def test_bad_files(program, tmp_path, damage, message):
    (tmp_path / "bad.emberc").write_bytes(damage(program.to_bytes()))
    with pytest.raises(emberc.VerifyError, match=rf"bad\.emberc: .*{message}"):
        emberc.load(tmp_path / "bad.emberc")


def test_a_changed_body_is_refused_or_is_a_whole_program(program):
    generator, accepted = random.Random(0), 0
    driver = emberjit.VM()._driver
    for _ in range(2000):
        body = bytearray(program.to_bytes()[HEADER_SIZE:])
        body[generator.randrange(len(body))] = generator.choice([0, 1, 2, 255, generator.randrange(70)])
        try:
            changed = emberc.from_bytes(with_body(body))
        except emberc.VerifyError:
            continue
        accepted += 1
        assert parts(emberc.assemble(changed.disassemble())) == parts(changed)
        assert listing(changed)
        for number, function in enumerate(changed.functions):
            origins = Origins(driver.memory.kernels, driver.code_of(changed), number)
            for offset in range(function.start, function.end):
                origins.operand(offset, 0)
    assert 0 < accepted < 2000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("PUSH 1", "unknown instruction 'PUSH'"),
        (".data", "unknown directive"),
        ("POP", r"POP: operand a \(the count of slots\) is missing"),
        ("JUMP 0", r"JUMP: operand b \(the target\) is missing"),
        ("JUMP top", r"JUMP, operand a \(the count of slots\): expected an integer from 0 to \d+, not 'top'"),
        ("LOAD_CONST #x", r"operand b \(the constant\): expected an integer"),
        (".function f", "function: the number of parameters is missing"),
        ('.local "x" 0 top', "local: the last label is missing"),
        ("POP -1", "expected an integer from 0"),
        ("LOAD_INT 2147483648", "expected an integer"),
        ("LOAD_TRUE 1", "unexpected '1'"),
        ("LOAD_CONST nan", "expected a number"),
        ('LOAD_CONST "open', "unfinished string"),
        (r'LOAD_CONST "\q"', "invalid escape"),
        ('NEW_RECORD 1 ["x"', r"operand b \(the list of keys\): the closing '\]' is missing"),
        ("JUMP 0 nowhere", "label 'nowhere' is not defined"),
        ("CLOSURE nothing", "function 'nothing' is not defined"),
        ("top:", "defined twice"),
        ('.capture "x" cell 0', "expected 'slot' or 'upvalue'"),
        ("ADD", "popped from a stack of 0"),
    ],
)
def test_bad_text_names_its_line(line, message):
    with pytest.raises(emberc.VerifyError, match=message) as caught:
        emberc.assemble(f"top: ; a comment\r\n{line}\r\nRETURN 0 0")
    assert caught.value.line == 2
    assert str(caught.value).endswith(line)


@pytest.mark.parametrize(
    ("written", "value"),
    [("a\rb\r", b"a\rb\r"), ("\\\\\r", b"\\\r"), ("\\1\r2", b"\1\r2"), ("a\\z \r b", b"ab"), ("\\\\z\r", b"\\z\r")],
)
def test_a_carriage_return_in_a_string_stands_for_itself(written, value):
    assert emberc.assemble(f'LOAD_CONST "{written}"\r\nRETURN 1 0').pool == [value]


def test_the_listing_puts_code_under_its_source():
    assert listing(emberc.compile(b"local x = 1\nreturn x + y", "sum.ember")).split("\n") == [
        "main chunk <sum.ember>: parameters 0 ..., upvalues 1, slots 3",
        "  offset depth",
        "  -- 1: local x = 1",
        "       0     0  LOAD_INT       1",
        "  -- 2: return x + y",
        "       1     1  GET_LOCAL      0 (x)",
        '       2     2  GET_GLOBAL     0 "y"',
        "       3     3  ADD",
        "       4     2  RETURN         1 1",
        "",
    ]


def test_the_reference_page_is_current():
    page = PAGE.read_text("utf-8")
    assert refresh(page) == page, "run python -m emberc.bytecode.reference"


def test_the_reference_pages_example_runs():
    example = re.search(r"```asm\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    count = emberjit.run(emberc.assemble(example))
    assert [count() for _ in range(4)] == [2, 1, 0, "lift-off"]


def test_importing_the_compiler_leaves_out_the_rarer_modules():
    script = "import sys, emberc; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "emberc.bytecode.verifier" in modules
    assert not re.search(r"assembler|storage|listing|numba|llvmlite\.binding|emberjit", modules)
