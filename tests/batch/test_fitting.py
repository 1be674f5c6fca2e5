"""`predict`, `score(scale=True)` and `fit`."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from test_column_kernel import same_bits
from test_definitions import MIXING, PROTECTED, random_population, vocabulary
from test_scoring import DATA, LABELS, PROGRAMS, WEIGHTS

import emberjit as ej

X = np.linspace(-2, 2, 301)


def test_predictions_are_the_batchs_results():
    expected = np.array([ej.batch(program, DATA).values for program in PROGRAMS], float)
    with ThreadPoolExecutor(2) as executor:
        for options in ({"threads": 1}, {"threads": 3}, {"executor": executor}):
            assert same_bits(ej.predict(PROGRAMS, DATA, **options), expected)
    assert same_bits(ej.predict(PROGRAMS[:2] * 300, DATA, threads=2)[-2:], expected[:2])


@pytest.mark.parametrize("path", ["auto", "rows"])
def test_a_failing_row_is_nan(path):
    programs = ["return 6 // i", "return +", "return i > 0 and 'a' or 1", "return unknown"]
    expected = [[3, np.nan, 2], [np.nan] * 3, [np.nan, 1, np.nan], [np.nan] * 3]
    np.testing.assert_equal(ej.predict(programs, {"i": [2, 0, 3]}, path=path), expected)
    with pytest.raises(ej.ScriptError, match="row 1"):
        ej.predict(programs, {"i": [2, 0, 3]}, path=path, on_error="raise")


def test_the_shape_of_predictions():
    assert ej.predict("return x", {"x": X}).shape == X.shape
    assert ej.predict([], {"x": X}).shape == (0, len(X))
    assert ej.predict(["return 1", "return tonumber(1)"], {"x": []}).shape == (2, 0)


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.arange(len(WEIGHTS)) > 9000])
def test_scaled_losses_equal_numpys_on_every_path(weights):
    root = np.ones(len(LABELS)) if weights is None else np.sqrt(weights, dtype=float)
    expected = [
        np.linalg.lstsq(np.c_[each * root, root], LABELS * root)[1].item() / (root**2).sum()
        for each in ej.predict(PROGRAMS, DATA)
    ]
    losses = ej.score(PROGRAMS, DATA, LABELS, weights=weights, scale=True, threads=1)
    np.testing.assert_allclose(losses, expected, rtol=1e-11)
    for options in ({"threads": 3}, {"path": "rows"}):
        assert ej.score(PROGRAMS, DATA, LABELS, weights=weights, scale=True, **options).tolist() == losses.tolist()


def test_scaling_survives_constants_and_large_offsets():
    target = np.sort(DATA["p"]) * 3 + 5
    programs = ["return 0.1", "return p", "return p + 1e6", "return math.sqrt(p - 0.5)", "return 1 / (p - p)"]
    constant, exact, offset, *failed = ej.score(programs, {"p": np.sort(DATA["p"])}, target, scale=True)
    assert constant == pytest.approx(target.var()) and exact < 1e-28 and offset < 1e-18 and failed == [np.inf] * 2
    with pytest.raises(ValueError, match="must be 'mse'"):
        ej.score(programs, DATA, "p", scale=True, loss="mae")


@pytest.mark.parametrize(
    "formula",
    [
        *(f"x {{}} * {name}" for name in "sin cos tan asin acos atan exp tanh deg rad neg abs sqrt log inv".split()),
        *(f"x 3 + {{}} {name}" for name in "+ - * / ^ div".split()),
        *(f"{{}} x 3 + {name}" for name in "- / ^ % fmod".split()),
        "x {} max",
        "{} x max",
        "x {} min",
        "{} x min",
        "x 3 + {} exp %",
        "x {} x * x sin if",
        "x x sin {} x * if",
        "{} x div",
        "x {} - relu x relu *",
        "{} x ratio 2 max",
        "x {} angle",
        "{} x angle",
        *(f"x 3 + {{}} * {base} logarithm" for base in (2, 10, 3)),
    ],
)
def test_two_steps_converge_as_only_true_derivatives_do(formula):
    words = vocabulary(PROTECTED | MIXING | {"angle": (2, "math.atan"), "logarithm": (2, "math.log")})
    truth, start = (ej.Population([words.tokens(formula.format(each))], words) for each in (0.4, 0.40001))
    (target,) = ej.predict(truth, {"x": X})
    fitted = ej.fit(start, {"x": X}, target, steps=2)
    assert ej.score(fitted, {"x": X}, target) < 1e-9 * ej.score(start, {"x": X}, target)


@pytest.mark.parametrize(
    "source",
    [
        "return {} * math.exp({} * x) - {}",
        "if x > 0 then return {} * math.sqrt(x) end return {} * x^2.0 + {}",
        "local sum = 0 for n = 1, 3 do sum = sum + {} * x^n end return sum + math.sin({} * x) + {}",
        "local rates = {{{}, {}}} return rates[x < 0 and 1 or 2] * x + {}",
    ],
)
def test_sources_recover_their_constants(source):
    x = np.tile(X, 10)
    target = ej.predict(source.format("2.5", "(-0.7)", "(-3.0)"), {"x": x})
    start = source.format("1.0", "(-0.5)", "1e0")
    fitted = ej.fit(start, {"x": x}, target, steps=30)
    assert isinstance(fitted, str) and ej.score(fitted, {"x": x}, target) < 1e-16
    program = ej.fit(ej.compile(start, "mine"), {"x": x}, target, steps=30)
    assert (program.name, program.source.decode()) == ("mine", fitted)


def test_weights_functions_and_inputs():
    target, weights = np.where(X > 0, 6 * X, 100), X > 0
    (fitted,) = ej.fit(
        ["function f(x) return 1.0 * k * x end"], {"x": X}, target, weights=weights, function="f", inputs={"k": 2}
    )
    assert ej.run(f"k = 1 {fitted} return f(1)") == pytest.approx(3)


def test_only_float_numerals_change():
    source = "local a1, s = 2, '1.5' --[[ 2.5 ]] -- 3.5\nlocal t = [=[4.5]=] return.5*x*a1 + 0x0.0p0 + #s + #t"
    fitted = ej.fit(source, {"x": X}, 6 - X, steps=20)
    assert fitted.partition("return")[0] == source.partition("return")[0] and fitted.endswith(source[-25:])
    assert ej.score(fitted, {"x": X}, 6 - X) < 1e-20
    unchanged = ["return +1.5 +", "return 2 * x", "return 1.5 // 0 .. x", "return unknown * 1.5"]
    assert ej.fit(unchanged, {"x": X}, X) == unchanged


def test_no_member_gets_worse_and_threads_do_not_matter():
    population, target = random_population(PROTECTED, "x 0.5 -2.0 3", 600), np.sin(2 * X) + X
    fitted = ej.fit(population, {"x": X}, target, steps=3, threads=1)
    before, after = (ej.score(each, {"x": X}, target) for each in (population, fitted))
    assert (after <= before).all() and (after < 0.9 * before).mean() > 0.4
    assert [*ej.fit(population[:40], {"x": X}, target, steps=3, threads=3)] == [*fitted[:40]]
    assert [*ej.fit(population[:40], {"x": X}, target, steps=0)] == [*population[:40]]


def test_only_the_first_hundred_constants_are_tuned():
    words = ej.Vocabulary()
    fitted = ej.fit(ej.Population([words.tokens("x" + " 1.0 +" * 150)], words), {"x": X}, X)
    assert ej.score(fitted, {"x": X}, X) < 1e-20 and fitted[0].endswith(" + 1.0" * 50)


def test_fit_keeps_to_the_clock_and_checks_its_arguments():
    with pytest.raises(ej.LimitExceeded, match="seconds"):
        ej.fit("while 1.5 do end", {"x": X}, X, limits=ej.Limits(fuel=None, seconds=0.05))
    with pytest.raises(ValueError, match="steps must be at least 0"):
        ej.fit("return 1.5", {"x": X}, X, steps=-1)
    with pytest.raises(ej.ColumnError, match="is the target"):
        ej.fit("return 1.5 * y", {"y": X}, "y")


def test_a_kept_plan_follows_types_inputs_and_limits():
    source = "return x // 2 * k"
    for column, k, expected in (([3], 2, 2), ([3], 0.5, 0.5), ([2**62], 8, 0), ([2.0**62], 8, 2.0**64)):
        assert ej.predict(source, {"x": column}, inputs={"k": k}).item() == expected
    assert np.isnan(ej.predict(source, {"x": [1.0]}, inputs={"k": 8}, limits=ej.Limits(fuel=5)).item())


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "scoring.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})
