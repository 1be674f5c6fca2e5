"""gplearn's programs, with its protected operators: `python -m benchmarks.protected` scores them in both."""

from functools import partial
from typing import Any, Final

import numpy as np

import emberjit as ej

from .compare import best_times

COUNT: Final = 1000
FEATURES: Final = 10
ROUNDS: Final = 3
PROTECTED: Final = {
    "div": (2, "function(a, b) if math.abs(b) > 1e-3 then return a / b end return 1.0 end"),
    "sqrt": (1, "function(a) return math.sqrt(math.abs(a)) end"),
    "log": (1, "function(a) if math.abs(a) > 1e-3 then return math.log(math.abs(a)) end return 0.0 end"),
    "inv": (1, "function(a) if math.abs(a) > 1e-3 then return 1.0 / a end return 0.0 end"),
}
SYMBOLS: Final = {"add": "+", "sub": "-", "mul": "*"}
FUNCTIONS: Final = (*SYMBOLS, *PROTECTED, "abs", "neg", "max", "min", "sin", "cos", "tan")


def _postfix(nodes: Any) -> str:
    """Rewrites the next subtree of a gplearn program, whose nodes are in prefix order."""
    node = next(nodes)
    if not hasattr(node, "arity"):
        return repr(float(node)) if isinstance(node, float) else f"x{node}"
    return " ".join([*(_postfix(nodes) for _ in range(node.arity)), SYMBOLS.get(node.name, node.name)])


def main() -> None:
    from gplearn.genetic import SymbolicRegressor

    words = ej.Vocabulary()
    for name, (arity, source) in PROTECTED.items():
        words.define(name, arity, source)
    generator = np.random.default_rng(0)
    model = SymbolicRegressor(
        population_size=COUNT, generations=1, function_set=FUNCTIONS, metric="mse", random_state=0
    )
    (programs,) = model.fit(generator.normal(size=(10, FEATURES)), np.zeros(10))._programs
    members = [words.tokens(_postfix(iter(each.program))) for each in programs]

    def with_gplearn(columns: np.ndarray, target: np.ndarray) -> list[float]:
        weights = np.ones(len(target))
        return [each.raw_fitness(columns.T, target, weights) for each in programs]

    def with_emberjit(columns: np.ndarray, target: np.ndarray) -> Any:
        data = {f"x{index}": column for index, column in enumerate(columns)}
        return ej.score(ej.Population(members, words), data, target, threads=1)

    print(f"{'rows':>8}{'gplearn ms':>12}{'emberjit ms':>13}{'ratio':>8}{'same loss':>11}")
    for rows in (442, 10_000):
        arguments = generator.normal(size=(FEATURES, rows)), generator.normal(size=rows)
        jobs = {each: partial(each, *arguments) for each in (with_gplearn, with_emberjit)}
        agreeing = np.isclose(*(job() for job in jobs.values()), rtol=1e-9).sum()
        theirs, ours = best_times(jobs, ROUNDS).values()
        print(f"{rows:8,}{theirs * 1e3:12.1f}{ours * 1e3:13.1f}{ours / theirs:8.2f}{agreeing:11,}")


if __name__ == "__main__":
    main()
