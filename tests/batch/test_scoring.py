"""`score` and populations."""

import multiprocessing
import pickle
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from test_column_kernel import INPUTS, make_data, random_source

import emberjit as ej
from emberc.bytecode import opcodes as op

ROWS = 20_011
GENERATOR = np.random.default_rng(0)
DATA = {"x": GENERATOR.uniform(0.1, 2, ROWS), "i": GENERATOR.integers(0, 3, ROWS), "p": GENERATOR.random(ROWS)}
WEIGHTS = GENERATOR.random(ROWS)
LABELS = GENERATOR.random(ROWS) < DATA["p"]
PROGRAMS = [
    "return p",
    "return math.sin(x) * p + math.exp(-1.5) - math.log(i + 1)",
    "return i",
    "return p > 0.5",
    "if x > 1 then return 1 end return p / 2",
    "local sum = 0 for n = 1, i do sum = sum + p / 2 end return sum",
    "return math.random()",
]


def expected_loss(loss, predicted, target):
    clipped = np.clip(predicted, np.finfo(float).eps, 1 - np.finfo(float).eps)
    return {
        "mse": (predicted - target) ** 2,
        "mae": abs(predicted - target),
        "log_loss": -target * np.log(clipped) - (1 - target) * np.log(1 - clipped),
        "accuracy": predicted == target,
    }[loss]


@pytest.mark.parametrize("loss", ["mse", "mae", "log_loss", "accuracy"])
@pytest.mark.parametrize(("target", "weights"), [(LABELS, None), (LABELS, WEIGHTS), (DATA["p"], DATA["i"])])
def test_losses_equal_numpys_on_every_path(loss, target, weights):
    predicted = [ej.batch(program, DATA).values.astype(float) for program in PROGRAMS]
    expected = [np.average(expected_loss(loss, each, target.astype(float)), weights=weights) for each in predicted]
    losses = ej.score(PROGRAMS, DATA, target, loss=loss, weights=weights, threads=1)
    np.testing.assert_allclose(losses, expected, rtol=1e-12)
    for options in ({"threads": 3}, {"path": "rows"}):
        assert ej.score(PROGRAMS, DATA, target, loss=loss, weights=weights, **options).tolist() == losses.tolist()


def test_executors_give_the_same_bits():
    programs = [*PROGRAMS, "return +", "return 1 // i"]
    expected = ej.score(programs, DATA, LABELS, weights="x").tolist()
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))):
        with executor:
            assert ej.score(programs, DATA, LABELS, weights="x", executor=executor).tolist() == expected


def test_a_loss_does_not_depend_on_the_other_programs():
    data = {name: np.tile(column, 8) for name, column in (DATA | {"y": WEIGHTS}).items()}
    programs, alone = [ej.compile(each) for each in PROGRAMS[:3]], [ej.score(each, data, "y") for each in PROGRAMS[:3]]
    for threads in (1, 2):
        assert ej.score(programs * 700, data, "y", threads=threads).tolist() == alone * 700


def test_random_programs_score_the_same_by_rows():
    sources, finite = [ej.compile(random_source(seed)) for seed in range(120)], 0
    for seed, rows in enumerate((1, 2, 5)):
        arguments = sources, make_data(rows, seed), np.arange(rows)
        losses = ej.score(*arguments, inputs=INPUTS, loss="mae")
        assert losses.tolist() == ej.score(*arguments, inputs=INPUTS, loss="mae", path="rows").tolist()
        finite += np.isfinite(losses).sum()
    assert finite > 100


@pytest.mark.parametrize(
    ("loss", "worst"), [("mse", np.inf), ("mae", np.inf), ("log_loss", np.inf), ("accuracy", -np.inf)]
)
def test_what_fails_scores_worst(loss, worst):
    failing = ["return +", "return 1 // i", "return math.sqrt(x - 1)", "return", "return 'a'", "return {}", "error()"]
    failing += [
        "while true do end",
        "return x, x",
        "return unknown",
        "if x < 1.999 then return 1 end",
        "return x + true",
    ]
    *losses, last = ej.score([*failing, "return p"], DATA, LABELS, loss=loss)
    assert losses == [worst] * len(failing) and np.isfinite(last)


def test_a_raised_error_names_its_program_and_row():
    with pytest.raises(ej.ScriptError) as raised:
        ej.score(["return x", "return 1 // x"], {"x": [1, 2, 0], "y": [1, 1, 1]}, "y", on_error="raise")
    assert (raised.value.program, raised.value.row) == (1, 2)


def test_stdout_must_be_a_stream():
    with pytest.raises(TypeError, match="stdout must be a stream, not str"):
        ej.score("print(x) return x", {"x": [1]}, "x", stdout="log.txt")


def test_limits():
    source = "return x + p * 2"
    fuel = int(ej.batch(source, DATA).fuel[0])
    assert [np.isfinite(ej.score(source, DATA, LABELS, limits=ej.Limits(fuel=each))) for each in (fuel - 1, fuel)] == [
        0,
        1,
    ]
    with pytest.raises(ej.LimitExceeded, match="seconds"):
        ej.score("while true do end", DATA, "p", limits=ej.Limits(fuel=None, seconds=0.05))
    with pytest.raises(ej.ScriptError, match="divide by zero"):
        ej.score(["return 0 / 0", "return 1 // i"], DATA, "p", on_error="raise")


def test_functions_and_frames():
    frame = pytest.importorskip("pandas").DataFrame(DATA)
    sources = ["function f(x) return x * k end", "local t = {2} function f(x) return x * t[1] end", "f = 1"]
    loss = ej.score("return x * 2", DATA, "p")
    assert ej.score(sources, frame, frame["p"], function="f", inputs={"k": 2}).tolist() == [loss, loss, np.inf]
    assert ej.score([], frame, "p").shape == (0,)


def test_inexact_math_is_close():
    exact, inexact = (ej.score(PROGRAMS[1], DATA, LABELS, exact=each) for each in (True, False))
    assert inexact == pytest.approx(exact, rel=1e-14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "xx"}, "Did you mean 'x'"),
        ({"target": [1.0]}, "2 rows, and the target 1"),
        ({"target": [1.0, np.nan]}, "row 1 of the target is nan"),
        ({"target": [None, 1.0]}, "row 0 of the target is missing"),
        ({"target": ["a", "b"]}, "must be all numbers"),
        ({"loss": "log_loss"}, "from 0 to 1"),
        ({"loss": "rmse"}, "loss must be one of"),
        ({"weights": [1, -1]}, "row 1 of the weights is -1"),
        ({"weights": [0, 0]}, "add up to 0"),
        ({"data": {"x": []}}, "no rows"),
        ({"programs": "return xx"}, "'xx' is not a column"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ej.score(**{"programs": "return x", "data": {"x": [1.0, 2.0]}, "target": "x", **options})


def test_memory_does_not_grow_with_rows():
    def peak(rows):
        data = {"x": np.ones(rows)}
        tracemalloc.start()
        ej.score(["return x + 1", "return tonumber(x)"], data, data["x"], threads=1, engine="interpreter")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak(1)
    assert peak(500_000) < 1.5 * peak(50_000)


# Populations


def random_members(words, count):
    chance = random.Random(0)
    leaves = [*words.tokens("x y i j k x y 2 -3 0.5 -1.5 -0.0 1e999 9007199254740993"), words.constant(-(2**63))]
    branches = [*words.tokens("+ - * / + - * / // % ^ neg sin exp log abs min max fmod floor sqrt atan")] * 4
    branches += [*words.tokens("< == ~= & ~ << not bnot"), words.function("log", 2), words.function("atan", 2)]

    def grow(depth):
        token = chance.choice(branches if depth else leaves)
        return [each for _ in range(words.arity(token)) for each in grow(chance.randrange(depth))] + [token]

    return [grow(4) for _ in range(count)]


def as_assembly(member, words):
    """The same formula by another route than `Population.source`."""
    stack = []
    for token in member:
        opcode, _, b = op.decode(int(token))
        first = len(stack) - words.arity(token)
        lines, name = [line for operand in stack[first:] for line in operand], op.OPCODES[opcode].name
        if opcode == op.CALL:
            lines = ['GET_GLOBAL 0 "math"', f'GET_FIELD "{words.pool[b]}"', *lines, f"CALL {len(stack) - first} 1"]
        elif opcode == op.GET_GLOBAL:
            lines.append(f'{name} 0 "{words.pool[b]}"')
        else:
            lines.append(f"{name} {b if opcode == op.LOAD_INT else words.pool[b] if opcode == op.LOAD_CONST else ''}")
        stack[first:] = [lines]
    return ej.assemble("\n".join([*stack[0], "RETURN 1 0"]))


def test_members_agree_with_their_source_and_base_code():
    words = ej.Vocabulary()
    members = random_members(words, 150)
    population, assembled = ej.Population(members, words), [as_assembly(member, words) for member in members]
    for seed in range(3):
        arguments = make_data(2, seed), [0.5, 1]
        expected = ej.score(assembled, *arguments, inputs=INPUTS, loss="mae", path="rows").tolist()
        for programs in (population, [*population], assembled, pickle.loads(pickle.dumps(population))):
            assert ej.score(programs, *arguments, inputs=INPUTS, loss="mae").tolist() == expected


def test_ways_to_build_a_population():
    words = ej.Vocabulary()
    members = [words.tokens("x 2 * sin"), words.tokens("p"), words.tokens("x p 1.5 + /")]
    sources = ["return math.sin(x * 2)", "return p", "return x / (p + 1.5)"]
    padded = np.array([np.resize(member, 6) for member in members])
    assert [*ej.Population(members, words)] == sources
    assert [*ej.Population(np.concatenate(members), words.pool, lengths=[4, 1, 5])] == sources
    assert [*ej.Population(padded, words, lengths=[4, 1, 5])[::-2]] == sources[::-2]
    assert ej.batch(ej.Population(members, words), DATA).values.tolist() == ej.batch(sources, DATA).values.tolist()
    assert [words.subtree(members[2], root) for root in (0, 3, -1)] == [slice(0, 1), slice(1, 4), slice(0, 5)]
    assert ej.score(ej.Population([], words), DATA, "x").shape == (0,)
    with pytest.raises(ej.ColumnError, match="'xx' is not a column"):
        ej.score(ej.Population([words.tokens("x"), words.tokens("xx")], words), DATA, "p")


def test_awkward_names_and_deep_members_have_source():
    words, names = ej.Vocabulary(), ["end", 'a "b"\n', "é", "_ENV", "part1"]
    members = [[words.column(name), *words.tokens("1 +")] for name in names]
    members += [words.tokens("part1 " * 3000 + "- " * 2999), words.tokens("part1 " + "neg abs " * 4999)]
    population, data = ej.Population(members, words), {name: [2.0] for name in names}
    assert [ej.run(source, dict.fromkeys(names, 2.0)) for source in population] == [3, 3, 3, 3, 3, 0, 2]
    assert ej.score(population, data, [0], loss="mae").tolist() == [3, 3, 3, 3, 3, 0, 2]


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ([op.LOAD_INT, op.ADD], "member 1, position 1: ADD lacks an operand"),
        ([op.LOAD_INT, op.LOAD_INT], "member 1, position 1: LOAD_INT ends it with 2 values"),
        ([op.LOAD_INT, op.JUMP], "member 1, position 1: JUMP cannot be part"),
        ([-1], "member 1, position 0: opcode 255"),
        ([], "member 1 has 0 tokens"),
        ([op.encode(op.LOAD_INT, 1)], "operand that it does not use"),
        ([op.encode(op.GET_GLOBAL, 0, 2)], "entry 2 of a pool of 2"),
        ([op.encode(op.LOAD_CONST, 0, -1)], "entry -1"),
        ([op.encode(op.LOAD_CONST, 0, 0)], "needs a number"),
        ([op.encode(op.GET_GLOBAL, 0, 1)], "needs a name"),
        ([op.encode(op.CALL, 0, 0)], "member 1, position 0: CALL names no function"),
    ],
)
def test_bad_members(member, message):
    with pytest.raises(ej.VerifyError, match=message):
        ej.Population([[op.LOAD_INT], member, [op.LOAD_INT]], ["sin", 1.5])


def test_the_example_recovers_its_formula(tmp_path):
    pytest.importorskip("matplotlib")
    example, picture = Path(__file__).parents[2] / "examples" / "symbolic_regression.py", tmp_path / "progress.png"
    output = subprocess.run([sys.executable, example, picture], capture_output=True, text=True, check=True).stdout
    x, y, z = np.random.default_rng(5).uniform(-4, 4, (3, 100))
    found = ej.batch(output.rpartition("found: ")[2], {"x": x, "y": y, "z": z}).values
    np.testing.assert_allclose(found, 0.8 * x * y + np.sin(2.7 * z), atol=0.1)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_programs_name_counts_against_its_fuel():
    program, data = ej.compile("return x + 1", "long" * 1000), {"x": [1.0]}
    fuel = int(ej.batch(program, data).fuel[0])
    assert [ej.score(program, data, [2], limits=ej.Limits(fuel=each)) for each in (fuel - 1, fuel)] == [np.inf, 0]


def test_sources_of_every_sort_in_one_list(tmp_path):
    (path := tmp_path / "one.lua").write_text("return x")
    long = "return x" + " + 0" * 30_000
    sources = ["return x", b"return x", path, "#!lua\nreturn x", "\ufeffreturn x", long, ej.compile("return x")]
    failing = ["", "return x +", "return x\0", "return _ENV['a\\0b']", "return " + "(" * 300 + "x" + ")" * 300]
    assert ej.score([*failing, *sources], {"x": [1.0]}, [1]).tolist() == [np.inf] * 5 + [0] * 7
