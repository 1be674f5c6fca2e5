import doctest
import io
import itertools
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import emberjit as ej
from emberjit.cli import commands
from emberjit.lab import forth
from emberjit.lab.forth.primitives import WORDS

ROOT = Path(__file__).parents[2]
SMALLEST, LARGEST = -(1 << 63), (1 << 63) - 1
MODES = [{"engine": engine, "fusion": fusion} for engine in ("ring", "memory") for fusion in ("djn2", "djn", None)]
needs_gforth = pytest.mark.skipif(not shutil.which("gforth"), reason="gforth is not installed")

PRINTS = {
    "": "",
    "2 3 + . 2 3 - . -4 3 * .": "5 -1 -12 ",
    "7 2 / . -7 2 / . 7 -2 / . -7 -2 / . -6 2 / .": "3 -4 -4 3 -3 ",
    "-7 2 mod . 7 -2 mod . -7 2 /mod . .": "1 -1 -4 1 ",
    f"{LARGEST} 1+ . {SMALLEST} abs .": f"{SMALLEST} {SMALLEST} ",
    "1 2 < . 2 1 < . -1 0< . 0 0= . true . false .": "-1 0 -1 -1 -1 0 ",
    "1 2 3 rot . . . 1 2 tuck . . . 1 2 over . . .": "1 3 2 2 1 2 1 2 1 ",
    "1 ( a\n comment ) 2 \\ another\n\\\n + . ( )": "3 ",
    ': Hello ." hi, " 65 emit space cr ; HELLO': "hi, A \n",
    ": a 1 ; : b a ; : a a 1+ ; b . a .": "1 2 ",
    ": sign dup 0< if drop -1 else 0> if 1 else 0 then then ; -5 sign . 0 sign . 5 sign .": "-1 0 1 ",
    ": t 3 begin dup . 1- dup 0= until . ; t": "3 2 1 0 ",
    ": t begin dup while dup . 1- repeat drop ; 0 t 2 t": "2 1 ",
    ": t begin 1+ dup 3 = if exit then again ; 0 t .": "3 ",
    ": t 2 0 do 7 5 do j . i . loop loop ; t": "0 5 0 6 1 5 1 6 ",
    ": t 0 ?do i . loop ; 0 t 2 t": "0 1 ",
    ": t 6 0 do i . 3 +loop 0 6 do i . -3 +loop ; t": "0 3 6 3 0 ",
    f": t {SMALLEST + 1} {LARGEST} do i . 1 +loop ; t": f"{LARGEST} {SMALLEST} ",
    ": t 2 0 do 9 0 do i 2 = if leave then i . loop loop ; t": "0 1 0 1 ",
    ": t 9 0 do i 4 = if i unloop exit then loop -1 ; t .": "4 ",
    ": t 1 >r 2 r@ . . r> . ; t": "1 2 1 ",
    ": ! dup 1 > if dup >r 1- recurse r> * then ; 20 ! .": "2432902008176640000 ",
    ": sum dup if dup >r 1- recurse r> + then ; 500 sum .": "125250 ",
    "variable x 5 x ! 2 x +! x @ .": "7 ",
    "3 constant n create a n cells allot 9 a 2 cells + ! a 16 + @ .": "9 ",
    # The depth depends on the path.
    ": t if 1 2 3 else 4 then depth . ; 0 t drop 1 t + + .": "1 3 6 ",
    ": t 0 do i loop ; 7 t + + + + + + .": "21 ",
    ": t dup if dup 1- recurse then ; 5 t . . . . . .": "0 1 2 3 4 5 ",
    ": t 2 begin 7 swap 1- dup 0= until ; t . . .": "0 7 7 ",
    # The ring spills.
    ": fact dup 1 > if dup 1- recurse * then ; 7 fact . 20 fact .": "5040 2432902008176640000 ",
    ": t 1000 0 do i loop depth . 999 0 do + loop ; t . depth .": "1000 499500 0 ",
    ": t 1 2 3 4 5 6 7 8 begin 1- dup 0= until ; t .s": "<8> 1 2 3 4 5 6 7 0 ",
    ".s 1 -2 .s 3 4 5 6 7 8 9 10 11 .s": "<0> <2> 1 -2 <11> 3 4 5 6 7 8 9 10 11 ",
    "0 ?dup 5 ?dup .s 1 2 3 4 0 ?dup 6 ?dup .s": "<3> 0 5 5 <10> 5 5 1 2 3 4 0 6 6 ",
    "1 2 3 -rot .s 2 pick .s 3 roll .s 0 roll 0 pick .s": "<3> 3 1 2 <4> 3 1 2 3 <4> 1 2 3 3 <5> 1 2 3 3 3 ",
    # A jump into the middle of a countdown.
    ": t 0 3 begin swap 1+ tuck 1 and if 1- then dup 0= until drop ; t .": "5 ",
}


def printed(source, stack=(), **options):
    output = io.StringIO()
    forth.run(source, stack, stdout=output, **options)
    return output.getvalue()


def failure(source, stack=(), **options):
    with pytest.raises(ej.ScriptError) as caught:
        printed(source, stack, **options)
    return caught.value


def gforth(source, folder):
    (folder / "peer.fth").write_text(source + "\nbye\n")
    command = ["gforth", folder / "peer.fth"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("source", PRINTS)
def test_programs(source):
    assert [printed(source, **mode) for mode in MODES] == [PRINTS[source]] * len(MODES)


@needs_gforth
@pytest.mark.parametrize("source", PRINTS)
def test_gforth_prints_the_same(source, tmp_path):
    assert gforth(source, tmp_path) == PRINTS[source]


@needs_gforth
@pytest.mark.parametrize("word", sorted(WORDS.keys() - {"@", "!", "+!", "emit", "bye", "pick", "roll"}))
def test_every_variant_agrees_with_gforth(word, tmp_path):
    primitive, lines = WORDS[word], []
    values = [0, 1, -1, 7, -3, 63, LARGEST, SMALLEST]
    for inputs in itertools.product(values if len(primitive.inputs) < 3 else values[:3], repeat=len(primitive.inputs)):
        if word in ("/", "mod", "/mod") and (inputs[1] == 0 or inputs == (SMALLEST, -1)):
            continue
        if word.endswith("shift") and not 0 <= inputs[1] < 64:
            continue
        for below in range(10):
            numbers = " ".join(map(str, [*range(100, 100 + below), *inputs]))
            lines.append(f"{numbers} {word} {'. ' * (below + len(primitive.outputs))} cr")
    source = "\n".join(lines)
    assert printed(source) == printed(source, engine="memory") == gforth(source, tmp_path)


@needs_gforth
@pytest.mark.parametrize("word", ["pick", "roll"])
def test_any_cell_is_reached_as_in_gforth(word, tmp_path):
    source = ": show depth 0 ?do . loop cr ;\n" + "\n".join(
        f"{' '.join(map(str, range(depth)))} {index} {word} show" for depth in range(1, 13) for index in range(depth)
    )
    assert printed(source) == printed(source, engine="memory") == gforth(source, tmp_path)


MODEL = {
    "5": lambda: [5],
    "dup": lambda a: [a, a],
    "drop": lambda a: [],
    "swap": lambda a, b: [b, a],
    "over": lambda a, b: [a, b, a],
    "rot": lambda a, b, c: [b, c, a],
    "tuck": lambda a, b: [b, a, b],
    "2dup": lambda a, b: [a, b, a, b],
    "?dup": lambda a: [a, a] if a else [a],
    "2 pick": lambda a, b, c: [a, b, c, a],
    "3 roll": lambda a, b, c, d: [b, c, d, a],
    "-": lambda a, b: [a - b],
    "if 1 2 then": lambda flag: [1, 2] if flag else [],
}


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(-2, 2), max_size=11), st.lists(st.sampled_from(list(MODEL)), max_size=12))
def test_the_ring_acts_as_a_list(start, phrases):
    source = "".join(f": w{index} {phrase} ; w{index}\n" for index, phrase in enumerate(phrases))
    stack = list(start)
    for line, phrase in enumerate(phrases, 1):
        kept = len(stack) - MODEL[phrase].__code__.co_argcount
        if kept < 0:
            assert failure(source, start).message.startswith(f"forth:{line}: stack underflow")
            return
        stack[kept:] = MODEL[phrase](*stack[kept:])
    assert forth.run(source, start).tolist() == stack


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("20 0 do i loop begin + again", "stack underflow: '+' takes 2, and the stack holds 1"),
        ("1 2 2 pick", "stack underflow: 'pick' was given 2, and the stack holds 2 more"),
        ("1 2 -1 roll", "stack underflow: 'roll' was given -1"),
        ("?dup", "stack underflow: '?dup' takes 1"),
        ("begin 1- dup 0= until", "stack underflow: '1-'"),
        ("1 +", "stack underflow: '+' takes 2, and the stack holds 1"),
        ("1 2 3 begin drop again", "stack underflow"),
        (": t if 1 then ; 0 t .", "stack underflow: '.'"),
        (": t drop recurse ; 1 2 t", "stack underflow"),
        ("1 0 /", "division by zero"),
        ("1 0 mod", "division by zero"),
        ("1 0 /mod", "division by zero"),
        (f"{SMALLEST} -1 /", "division overflow"),
        ("variable x 0 @", "bad address: '@' was given 0"),
        ("variable x 1 x 8 + !", "which no 'variable' or 'allot' has reserved"),
        ("variable x 1 x 8 - +!", "bad address"),
        (f"variable x x {SMALLEST} + @", "bad address"),
        ("variable x x 1+ @", "not the start of a cell"),
        ("create x 7 allot x @", "bad address"),
        (": t recurse 1 ; t", "return stack overflow (depth limit of 200,000 calls exceeded)"),
        (": t 1 0 do recurse loop ; t", "return stack overflow"),
    ],
)
def test_faults(source, message):
    (found,) = {failure(source, **mode).message for mode in MODES}
    assert message in found


@pytest.mark.parametrize(
    ("source", "column", "message"),
    [
        ("1 frob", 3, "'frob' is not defined"),
        ("(return)", 1, "is not defined"),
        (": t t ;", 5, "use 'recurse'"),
        (f"{LARGEST + 1}", 1, "does not fit"),
        pytest.param("9" * 5000, 1, "does not fit", id="long number"),
        ("1 ( open", 3, "no closing ')'"),
        (":", 1, "needs a name"),
        (": t 1", 1, "':' is never closed"),
        (": t : u ;", 5, "cannot be used inside ':'"),
        (";", 1, "has no ':'"),
        (": t then ;", 5, "has no 'if'"),
        (": t if ;", 8, "does not match the 'if' on line 2"),
        (": t begin if until then ;", 14, "does not match the 'if'"),
        ("recurse", 1, "outside any definition"),
        ("exit", 1, "outside any definition"),
        ("leave", 1, "has no 'do'"),
        (": t i ;", 5, "needs a 'do' loop"),
        (": t do j loop ;", 8, "needs a 'do' loop inside a 'do' loop"),
        (": t r> ;", 5, "needs a value from '>r'"),
        (": t >r ;", 8, "leaves a value from '>r'"),
        (": t do exit loop ;", 8, "leaves a 'do' loop"),
        (": t do unloop loop ;", 15, "joins paths"),
        (": t do >r leave loop ;", 11, "joins paths"),
        (": t if >r then r> ;", 11, "joins paths"),
        (": t >r begin r> until ;", 17, "joins paths"),
        ("1 2 + constant x", 7, "straight after a number"),
        ("if 1 else 2 then constant x", 18, "straight after a number"),
        ("-8 allot", 4, "cannot give memory back"),
        (f"{LARGEST} allot", 21, "past the limit"),
        pytest.param(">r " * 101, 301, "past the limit", id="many saved values"),
        pytest.param("1 " * 100_001, 200_001, "past the limit", id="many instructions"),
    ],
)
def test_compile_errors(source, column, message):
    with pytest.raises(ej.CompileError) as caught:
        forth.compile(f"\\ first line\r\n{source}", "bad.fth")
    assert (caught.value.file, caught.value.line, caught.value.column) == ("bad.fth", 2, column)
    assert message in caught.value.message


def test_shifting_everything_out_leaves_zero():
    assert forth.run("1 64 lshift  -1 64 rshift  1 -1 lshift").tolist() == [0, 0, 0]


def test_an_error_has_a_traceback_and_follows_the_output():
    output = io.StringIO()
    with pytest.raises(ej.ScriptError) as caught:
        forth.run(": inner 0 / ;\n: outer inner 1+ ;\n7 . 1 outer", stdout=output)
    error = pickle.loads(pickle.dumps(caught.value))
    assert [frame[:3] for frame in error.frames] == [
        ("word 'inner'", "forth", 1),
        ("word 'outer'", "forth", 2),
        ("main chunk", "forth", 3),
    ]
    assert (error.source_line, output.getvalue()) == (": inner 0 / ;", "7 ")
    assert "skipping 199980 levels" in str(failure(": t recurse 1 ; t"))


@pytest.mark.parametrize(
    "body", ["dup if 1- recurse then", "dup if 1- recurse else 0 + then", "dup if 1- recurse exit then"]
)
def test_tail_calls_take_no_room(body):
    assert forth.run(f": t {body} ; 100000 t", limits=ej.Limits(depth=1)).tolist() == [0]


def test_depth_counts_calls():
    source = ": t 1- dup if recurse 1+ then ; t"
    assert forth.run(source, [100], limits=ej.Limits(depth=100)).tolist() == [99]
    assert failure(source, [101], limits=ej.Limits(depth=100)).kind == "depth"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("slice_fuel", [7, 1000])
def test_fuel_is_exact(mode, slice_fuel, monkeypatch):
    monkeypatch.setattr("emberjit.limits.SLICE_FUEL", slice_fuel)
    source, start, fuel = "begin 1- dup 0= until", [1, 2, 3, 4, 5, 6, 50], 4 * 50 + 1
    assert forth.run(source, start, limits=ej.Limits(fuel=fuel), **mode).tolist() == [1, 2, 3, 4, 5, 6, 0]
    assert failure(source, start, limits=ej.Limits(fuel=fuel - 1), **mode).kind == "fuel"


@pytest.mark.parametrize("engine", ["ring", "memory"])
@pytest.mark.parametrize(("source", "fuel"), [("1 " * 20 + "+ " * 19, 40), ("999 roll .s", 1003)])
def test_spilling_is_free_and_rolling_is_paid_by_the_cell(source, fuel, engine, monkeypatch):
    monkeypatch.setattr("emberjit.limits.SLICE_FUEL", 7)
    printed(source, range(1000), limits=ej.Limits(fuel=fuel), engine=engine)
    assert failure(source, range(1000), limits=ej.Limits(fuel=fuel - 1), engine=engine).kind == "fuel"


def test_slices_change_nothing(monkeypatch):
    monkeypatch.setattr("emberjit.limits.SLICE_FUEL", 16)
    assert {source: printed(source) for source in PRINTS} == PRINTS


def test_straight_code_can_be_longer_than_a_slice(monkeypatch):
    monkeypatch.setattr("emberjit.limits.SLICE_FUEL", 16)
    assert printed("0" + " 1+" * 100 + " .") == "100 "


@pytest.mark.parametrize(
    ("source", "limits", "kind"),
    [
        ("begin again", {"fuel": 10_000}, "fuel"),
        (": t recurse ; t", {"fuel": 10_000}, "fuel"),
        ("0 0 do loop", {"fuel": 10_000}, "fuel"),
        ("begin again", {"fuel": None, "seconds": 0.01}, "seconds"),
        ("begin 1 . again", {"output": 10_000}, "output"),
        ("begin .s again", {"output": 100}, "output"),
        ("begin 1 again", {"memory": 100_000}, "memory"),
        ("1000000 allot", {"memory": 100_000}, "memory"),
        (": t 1 >r recurse r> ; t", {"depth": None, "memory": 100_000}, "memory"),
    ],
)
def test_limits(source, limits, kind):
    assert failure(source, limits=ej.Limits(**limits)).kind == kind


def test_output_is_whole_up_to_its_limit():
    assert printed("30000 0 do i . loop") == "".join(f"{number} " for number in range(30000))
    output = io.BytesIO()
    with pytest.raises(ej.LimitExceeded):
        forth.run("begin 12 . again", limits=ej.Limits(output=7), stdout=output)
    assert output.getvalue() == b"12 12 1"


def test_arrays_enter_and_come_back():
    start = np.arange(16, dtype=np.uint8)[::2]
    result = forth.run(pickle.loads(pickle.dumps(forth.compile("* negate"))), start)
    assert (result.dtype, result.tolist()) == (np.int64, [0, 2, 4, 6, 8, 10, -168])
    assert start.tolist() == list(range(0, 16, 2))


def test_a_long_stack_enters_and_counts_as_memory():
    start = np.arange(20_000)
    assert forth.run("19999 roll", start).tolist() == [*range(1, 20_000), 0]
    assert start.tolist() == list(range(20_000))
    assert failure("", start, limits=ej.Limits(memory=100_000)).kind == "memory"


@pytest.mark.parametrize(
    "stack", [[1.5], [[1]], 3, [1 << 63], [1 << 64], ["1"], np.ma.array([1], mask=[True])], ids=repr
)
def test_other_stacks_are_refused(stack):
    with pytest.raises(ej.ConversionError, match=r"^stack: "):
        forth.run("", stack)


def test_unknown_options_are_refused():
    with pytest.raises(ValueError, match="engine must be one of 'ring', 'memory'"):
        forth.run("", engine="native")


def test_threads_share_a_program_and_no_data():
    program = forth.compile("variable sum  0 do i sum +! loop  sum @")
    counts = range(100_000, 100_008)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda count: forth.run(program, [count])[0], counts)) == [sum(range(n)) for n in counts]


@pytest.mark.parametrize("engine", ["ring", "memory"])
def test_primitives_from_python(engine):
    # Its names are those of the generator's own values.
    body = """
        %paid = icmp slt i64 %step, 0
        br i1 %paid, label %taken, label %onward
        taken: br label %leave
        onward: br label %leave
        leave: %next = phi i64 [0, %taken], [%step, %onward]"""
    words = {
        "Clamp": forth.primitive("step -- next", body),
        "reverse": forth.primitive("a b c d e f g h -- h g f e d c b a"),
        "copies": forth.primitive("a -- a a a a a a a a"),
    }
    program = pickle.loads(pickle.dumps(forth.compile("clamp copies -4 CLAMP reverse", primitives=words)))
    assert forth.run(program, [1, 2, 3], engine=engine).tolist() == [1, 2, 3, 0, *[3] * 7]
    assert "'reverse' takes 8, and the stack holds 1" in failure(forth.compile("1 reverse", primitives=words)).message
    with pytest.raises(ej.CompileError, match="not defined"):
        forth.compile("clamp")


@pytest.mark.parametrize(
    ("name", "effect", "body", "error", "message"),
    [
        ("w", "a b", "", ValueError, "each side of '--'"),
        ("w", "a a -- a", "", ValueError, "different names"),
        ("w", "a --" + " a" * 9, "", ValueError, "8 slots"),
        ("w", "a -- b", "", ej.BuildError, "'a -- b': LLVM IR parsing error\n.*undefined value '%b'"),
        ("w", "a -- b", "%b = frob i64 %a", ej.BuildError, "%b = frob i64 %a"),
        ("DUP", "--", "", ValueError, "defined already"),
        ("(jump)", "--", "", ValueError, "defined already"),
        ("two words", "--", "", ValueError, "one word"),
    ],
)
def test_bad_primitives_are_refused(name, effect, body, error, message):
    with pytest.raises(error, match=message):
        forth.compile("", primitives={name: forth.primitive(effect, body)})


def test_each_variant_works_on_its_own_register():
    texts = forth.variants(forth.primitive("a -- b", "%b = xor i64 %a, 4080"))
    assert len({line for text in texts for line in text.splitlines() if "4080" in line or "0xff0" in line}) == 8


def test_a_listing_has_every_row_and_primitive():
    program = forth.compile('3 begin 1- dup 0= until\n." hi" pick')
    listing = forth.disassemble(program)
    for row in ("0  ........s  (literal) 3", "next 3 as (djn2)", "(jump-if-zero) to 1", "6  f.sssssss  pick"):
        assert row in listing
    assert "; 2: .\" hi\" pick\n      5  .........  (text) 'hi'" in listing
    assert listing.count("\n0= at depth") == listing.count("\n(spill) at depth") == 1
    assert forth.disassemble(program, all_variants=True).count("\n0= at depth") == 8


def emberjit_run(*words):
    return CliRunner().invoke(commands, ["run", *map(str, words)], catch_exceptions=False)


def test_examples():
    assert emberjit_run(ROOT / "examples/recursion.fth").stdout == "21 \n75025 \n"
    assert emberjit_run(ROOT / "examples/primes.fth").stdout.endswith(" 83 89 97 \n25 primes\n")


@needs_gforth
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.fth")), ids=lambda path: path.name)
def test_examples_agree_with_gforth(example, tmp_path):
    assert printed(example) == gforth(example.read_text(), tmp_path)


@pytest.mark.parametrize(
    ("options", "source", "status", "message"),
    [
        ("", "frob", 1, "a.fth:1:1: 'frob' is not defined"),
        ("", "drop", 1, "a.fth:1: stack underflow"),
        ("--fuel 1k", "begin again", 3, "fuel limit of 1,000 exceeded"),
        ("--seconds 0.01", "begin again", 3, "seconds limit"),
        ("--depth 5", ": t recurse 1 ; t", 3, "depth limit of 5"),
        ("--output 1K", "begin cr again", 3, "output limit of 1,024"),
        ("--stats", "", 2, "'--stats' does not apply to Forth"),
    ],
)
def test_command_line(options, source, status, message, tmp_path):
    (tmp_path / "a.fth").write_text(source)
    result = emberjit_run(*options.split(), tmp_path / "a.fth")
    assert result.exit_code == status and message in result.stderr


def test_ctrl_c_stops_an_endless_loop(tmp_path):
    (tmp_path / "a.fth").write_text('." started" cr begin again')
    command = [sys.executable, "-m", "emberjit", "run", "--seconds", "60", tmp_path / "a.fth"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "emberjit: interrupted\n")


def test_nothing_is_imported_until_used():
    code = "import sys, emberjit.cli; print([name for name in sys.modules if 'forth' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_docs():
    text = (ROOT / "docs/forth.md").read_text("utf-8").replace("```", "\n")
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "forth", "forth", 0))
    assert attempted and not failed
