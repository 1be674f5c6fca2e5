"""Words that are defined in Lua."""

import pickle
import random

import numpy as np
import pytest
from test_column_kernel import INPUTS, cells, make_data, same_bits

import emberjit as ej
from emberjit.batches.scoring import waves

PROTECTED = {
    "div": (2, "function(a, b) if math.abs(b) > 1e-3 then return a / b end return 1.0 end"),
    "sqrt": (1, "function(a) return math.sqrt(math.abs(a)) end"),
    "log": (1, "function(a) if math.abs(a) > 1e-3 then return math.log(math.abs(a)) end return 0.0 end"),
    "inv": (1, "function(a) return div(1.0, a) end -- by way of an earlier word"),
    "if": (3, "function(test, a, b) if test > 0 then return a end return b end"),
}
MIXING = {
    "relu": (1, "function(a) return math.max(a, 0) end"),
    "ratio": (2, "function(a, b) if b == 0 then return 1 end return a / b end"),
    "round": (1, "math.floor"),
    "minus": (1, "function(a) return -a end"),
}
AWKWARD = {
    "choose": (3, "function(test, a, b) if test then return a end return b end"),
    "mixed": (1, "function(a) return a > 0 and a or 1 end"),
    "quotient": (2, "function(a, b) return a // b end"),
    "above": (2, "function(a, b) return a > b end"),
    "scaled": (1, "function(a) return a * k + y end"),
    "count": (0, "(function() local n = 0 return function() n = n + 1 return n end end)()"),
    "pi": (0, "function() return math.pi end"),
    "second": (2, "function(_, b) return b end"),
    "cosine": (1, "math.cos"),
}
X = np.linspace(-2, 2, 301)


def vocabulary(definitions):
    words = ej.Vocabulary()
    for name, (arity, source) in definitions.items():
        words.define(name, arity, source)
    return words


def grow(chance, words, leaves, branches, depth):
    token = chance.choice(branches if depth else leaves)
    operands = [grow(chance, words, leaves, branches, chance.randrange(depth)) for _ in range(words.arity(token))]
    return [*(each for operand in operands for each in operand), token]


def random_population(definitions, leaves, count):
    words, chance = vocabulary(definitions), random.Random(0)
    branches = words.tokens(" ".join([*definitions, "+ - * tanh sin max"]))
    return ej.Population([grow(chance, words, words.tokens(leaves), branches, 4) for _ in range(count)], words)


def test_protected_words_give_their_values():
    words = vocabulary(PROTECTED)
    formulas = ["2.0 x div", "x sqrt", "x log", "x inv", "x x 3.0 if"]
    with np.errstate(all="ignore"):
        is_safe = abs(X) > 1e-3
        expected = [np.where(is_safe, 2 / X, 1), abs(X) ** 0.5, np.where(is_safe, np.log(abs(X)), 0)]
        expected += [np.where(is_safe, 1 / X, 1), np.where(X > 0, X, 3)]
    np.testing.assert_allclose(ej.predict(ej.Population(map(words.tokens, formulas), words), {"x": X}), expected)


@pytest.mark.parametrize("definitions", [PROTECTED, MIXING])
def test_words_that_cannot_fail_need_no_planning_of_their_own(definitions, monkeypatch):
    population, data = random_population(definitions, "x y i 2 0 0.5 -2.0", 100), make_data(40)
    expected = ej.predict(population, data, path="rows")
    monkeypatch.delattr(waves, "prepare_job")
    assert same_bits(ej.predict(population, data), expected)


def test_comparisons_feed_conditionals_with_no_planning_of_their_own(monkeypatch):
    words = vocabulary(AWKWARD)
    monkeypatch.delattr(waves, "prepare_job")
    population = ej.Population(map(words.tokens, ["x 0 > x 2 choose 3 *", "x 1 above not"]), words)
    assert same_bits(ej.predict(population, {"x": X}), np.array([np.where(X > 0, 3 * X, 6), X <= 1]))


def test_any_words_agree_with_the_rows_in_results_and_fuel():
    population, data = random_population(PROTECTED | AWKWARD, "x y i j 2 0.5", 80), make_data(40)
    assert same_bits(*(ej.predict(population, data, inputs=INPUTS, path=path) for path in ("auto", "rows")))
    for source in population[:20]:
        both = [ej.batch(source, data, inputs=INPUTS, on_error="collect", path=path) for path in ("auto", "rows")]
        assert both[0].paths[0].kind == "columns" and cells(both[0]) == cells(both[1]), source


def test_the_fuel_limit_holds_to_the_unit():
    words = vocabulary(PROTECTED)
    population = ej.Population([words.tokens("x x log div tanh")], words)
    fuel = ej.batch(population[0], {"x": X}).fuel
    for limit in (fuel.min() - 1, fuel.max() - 1, fuel.max()):
        results = ej.predict(population, {"x": X}, limits=ej.Limits(fuel=int(limit)))
        assert np.isnan(results[0]).tolist() == (fuel > limit).tolist()


def test_loops_and_recursion_run_by_rows():
    words = vocabulary({"cube": (1, "function(a) local p = 1 for _ = 1, 3 do p = p * a end return p end")})
    words.define("factorial", 1, "function(n) if n < 2 then return 1 end return n * factorial(n - 1) end")
    population = ej.Population([words.tokens("n cube"), words.tokens("n"), words.tokens("n factorial cube")], words)
    assert ej.predict(population, {"n": [2, 3]}).tolist() == [[8, 27], [2, 3], [8, 216]]


def test_tanh_is_accurate_everywhere():
    words = ej.Vocabulary()
    x = np.concatenate([X, 10.0 ** np.arange(-300, 300), -(10.0 ** np.arange(-300, 300)), [np.inf, -np.inf, np.nan]])
    population = ej.Population([words.tokens("x tanh")], words)
    np.testing.assert_allclose(ej.predict(population, {"x": x})[0], np.tanh(x), rtol=1e-15)
    assert ej.predict(population, {"x": [-(2**63), 0, 2**62]}).tolist() == [[-1, 0, 1]]


def test_words_hide_neither_columns_nor_each_other():
    words = ej.Vocabulary()
    first, second = words.define("f", 1, "function(a) return a + 1 end"), words.define("f", 1, "math.abs")
    population = ej.Population([[words.column("f"), first, second, words.column("f"), words.operator("*")]], words)
    assert ej.predict(population, {"f": [-5.0]}).item() == ej.run(population[0], {"f": -5.0}) == -20


def test_vocabularies_and_populations_pickle():
    words = pickle.loads(pickle.dumps(vocabulary(PROTECTED)))
    population = pickle.loads(pickle.dumps(ej.Population([words.tokens("x inv")], words)))
    assert ej.predict(population, {"x": [0.0, 4.0]}).tolist() == [[1, 0.25]]
    assert [*ej.Population(population.members(other := ej.Vocabulary()), other)] == [*population]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("f", 1, "function(a) return a +"), ej.CompileError, "f:1"),
        (("f", 1, "math.sin, math.cos"), ej.CompileError, "expected"),
        (("f", 1, "42"), ValueError, "must be a Lua function"),
        (("f", 2, "function(a) return a end"), ValueError, "arity of 'f' is 2, but its function takes 1"),
        (("f", -1, "math.sin"), ValueError, "from 0 to 16"),
        (("a b", 1, "math.sin"), ValueError, "cannot name a word"),
        (("f", 1, abs), TypeError, "must be str"),
    ],
)
def test_bad_definitions(arguments, error, message):
    with pytest.raises(error, match=message):
        ej.Vocabulary().define(*arguments)
