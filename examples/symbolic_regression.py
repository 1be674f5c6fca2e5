"""Recovers a formula from noisy samples, and plots the search. Breeding finds its shape, and `fit` its constants.

Usage: python symbolic_regression.py [PICTURE]. It needs matplotlib: pip install "emberjit[plot]".
"""

import random
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

import emberjit as ej

SECRET = "return 0.8 * x * y + math.sin(2.7 * z)"
ROWS, NOISE = 500, 0.05
SIZE, LONGEST, RIVALS, FITTING_STEPS = 500, 40, 4, 3
MOST_GENERATIONS = 100
POLISHING = 5
"""The generations that it goes on for, once the loss is down to the noise."""
PRICE_OF_A_TOKEN = 1.002
"""A longer formula must earn its length, or it would go on to fit the noise."""

Member = list[int]


class Generation(NamedTuple):
    """The best formula of a generation, its loss, and the median loss."""

    source: str
    loss: float
    median: float


class Search:
    """Breeds formulas. Each member is a tree, and then the four tokens of a line that scales it."""

    def __init__(self, data: Mapping[str, np.ndarray], target: np.ndarray, seed: int = 1) -> None:
        self.data, self.target = data, target
        self.chance = random.Random(seed)
        self.words = words = ej.Vocabulary()
        words.define("div", 2, "function(a, b) if math.abs(b) > 1e-3 then return a / b end return 1.0 end")
        leaves = ["1.0", *data, *(f"{name} 2.0 *" for name in data)]
        self.leaves = [words.tokens(leaf).tolist() for leaf in leaves]
        branches = words.tokens("+ + - * * div sin cos exp")
        self.branches = [*zip(branches.tolist(), words.arity(branches).tolist(), strict=True)]
        self.plus = words.tokens("0.1 * +").tolist()
        self.line = words.tokens("1.0 * 0.0 +").tolist()

    def grow(self, depth: int) -> Member:
        """Returns a random tree."""
        if depth == 0 or self.chance.random() < 0.2:
            return self.chance.choice(self.leaves)
        branch, arity = self.chance.choice(self.branches)
        return [token for _ in range(arity) for token in self.grow(depth - 1)] + [branch]

    def subtree(self, member: Member) -> slice:
        """Picks a part of a member's tree."""
        return self.words.subtree(member, self.chance.randrange(len(member) - len(self.line)))

    def breed(self, mother: Member, father: Member) -> Member:
        """Replaces a subtree of one parent with a subtree of the other or a new one, or else adds that to it."""
        graft = father[self.subtree(father)] if self.chance.random() < 0.5 else self.grow(self.chance.randrange(3))
        child, place = mother.copy(), self.subtree(mother)
        child[place] = graft if self.chance.random() < 0.5 else mother[place] + graft + self.plus
        return child if len(child) <= LONGEST else mother

    def generations(self) -> Iterator[Generation]:
        """Yields one generation after another. Children inherit the constants that were fitted for their parents."""
        members = [self.grow(3) + self.line for _ in range(SIZE)]
        while True:
            population = ej.fit(ej.Population(members, self.words), self.data, self.target, steps=FITTING_STEPS)
            losses = ej.score(population, self.data, self.target)
            members = [member.tolist() for member in population.members(self.words)]
            costs = costs_of(losses, np.array([*map(len, members)]))
            best = int(np.argmin(costs))
            yield Generation(population.source(best), losses[best], float(np.median(losses)))
            winners = (min(self.chance.choices(range(SIZE), k=RIVALS), key=costs.__getitem__) for _ in range(2 * SIZE))
            parents = [members[winner] for winner in winners]
            members = [members[best], *map(self.breed, parents[1:SIZE], parents[SIZE:])]


def costs_of(losses: np.ndarray, lengths: np.ndarray) -> list[float]:
    """Ranks members. Of those that do the same, only the shortest counts, or copies of one would crowd out all else."""
    by_length, costs = np.argsort(lengths, kind="stable"), np.full(SIZE, np.inf)
    log_losses = np.log(losses)
    distinct = by_length[np.unique(log_losses[by_length].round(3), return_index=True)[1]]
    costs[distinct] = log_losses[distinct] + np.log(PRICE_OF_A_TOKEN) * lengths[distinct]
    return costs.tolist()


def plot(history: list[Generation], target: np.ndarray, predicted: np.ndarray, path: str) -> None:
    """Draws the losses of the search, and the last formula against the samples."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(history[-1].source, family="monospace", fontsize=7, wrap=True)
    progress, fit = figure.subplots(1, 2, width_ratios=(3, 2))
    progress.semilogy([each.median for each in history], color="tab:orange", label="median")
    progress.semilogy([each.loss for each in history], color="tab:blue", label="best")
    progress.axhline(NOISE**2, color="gray", linestyle=":", label="noise")
    progress.set(xlabel="generation", ylabel="mean squared error")
    progress.legend()
    fit.scatter(target, predicted, s=4, alpha=0.4)
    fit.set(xlabel="sample", ylabel="formula")
    figure.savefig(path, dpi=120)


def main(picture: str = "regression.png") -> None:
    generator = np.random.default_rng(0)
    samples = {name: generator.uniform(-2, 2, ROWS) for name in "xyz"}
    measured = ej.predict(SECRET, samples) + generator.normal(0, NOISE, ROWS)
    history = []
    for number, generation in zip(range(MOST_GENERATIONS), Search(samples, measured).generations(), strict=False):
        history.append(generation)
        print(f"{number:3}  {generation.loss:8.4f}  {generation.source.splitlines()[-1]}")
        if sum(each.loss < 1.1 * NOISE**2 for each in history) > POLISHING:
            break
    print(f"found: {history[-1].source}")
    plot(history, measured, ej.predict(history[-1].source, samples), picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
