"""Symbolic regression beside pyoperon and gplearn: `python -m benchmarks.regression` prints time and error.

It needs scikit-learn, and measures whichever of the two peers is installed. The data is the diabetes set that ships
with scikit-learn: 442 patients, from Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression", Annals of
Statistics 32(2), 2004.
"""

import importlib.util
import itertools
import time
from collections.abc import Callable
from typing import Any, Final

import numpy as np

import emberjit as ej
from examples.symbolic_regression import FITTING_STEPS, LONGEST, RIVALS, SIZE, Search

GENERATIONS: Final = 15
FOLDS: Final = 4

Model = Callable[[np.ndarray], np.ndarray]


def _columns(features: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{index}": column for index, column in enumerate(features.T)}


def with_emberjit(features: np.ndarray, target: np.ndarray, seed: int) -> Model:
    *_, last = itertools.islice(Search(_columns(features), target, seed).generations(), GENERATIONS)
    return lambda others: ej.predict(last.source, _columns(others))


def with_pyoperon(features: np.ndarray, target: np.ndarray, seed: int) -> Any:
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,sin,cos,exp,constant,variable",
        population_size=SIZE,
        generations=GENERATIONS - 1,  # It does not count the first.
        max_length=LONGEST // 2,  # One of its leaves is a weighted column, which takes three tokens here.
        tournament_size=RIVALS,
        optimizer_iterations=FITTING_STEPS,
        random_state=seed,
    )
    return model.fit(features, target).predict


def with_gplearn(features: np.ndarray, target: np.ndarray, seed: int) -> Any:
    """It fits no constants."""
    from gplearn.genetic import SymbolicRegressor

    model = SymbolicRegressor(
        function_set=("add", "sub", "mul", "div", "sin", "cos"),
        population_size=SIZE,
        generations=GENERATIONS,
        metric="mse",
        random_state=seed,
    )
    return model.fit(features, target).predict


def with_a_line(features: np.ndarray, target: np.ndarray, seed: int) -> Any:
    from sklearn.linear_model import LinearRegression

    return LinearRegression().fit(features, target).predict


def main() -> None:
    from sklearn.datasets import load_diabetes
    from sklearn.metrics import r2_score
    from sklearn.model_selection import KFold
    from sklearn.preprocessing import StandardScaler

    table = np.column_stack(load_diabetes(return_X_y=True))
    peers = {"pyoperon": with_pyoperon, "gplearn": with_gplearn}
    searches = {"emberjit": with_emberjit} | {name: peers[name] for name in peers if importlib.util.find_spec(name)}
    ej.fit("return 1.5", {"x": [1.0]}, "x")  # Loading is not timed, here or for the peers.
    for name in searches.keys() & peers:
        importlib.import_module({"pyoperon": "pyoperon.sklearn", "gplearn": "gplearn.genetic"}[name])
    print(f"{GENERATIONS} generations of {SIZE}; means of {FOLDS} folds")
    print(f"{'':18}{'CPU seconds':>12}{'R² trained':>12}{'R² held out':>12}")
    for name, search in (searches | {"linear regression": with_a_line}).items():
        figures = []
        for seed, rows in enumerate(KFold(FOLDS, shuffle=True, random_state=0).split(table)):
            scaler = StandardScaler().fit(table[rows[0]])
            parts = [scaler.transform(table[each]) for each in rows]
            started = time.process_time()
            model = search(parts[0][:, :-1], parts[0][:, -1], seed)
            seconds = time.process_time() - started
            figures.append([seconds, *(r2_score(part[:, -1], model(part[:, :-1])) for part in parts)])
        print(f"{name:18}" + "".join(f"{each:12.3f}" for each in np.mean(figures, axis=0)))


if __name__ == "__main__":
    main()
