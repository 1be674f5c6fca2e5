"""A pass of one's own: an index that wraps round, as in `(row + 1) % rows`, seldom needs its division.

`python examples/custom_pass.py [SCRIPT]` measures it on a script, which is a game of life unless you name another.
"""

import sys
import time
from pathlib import Path

import emberjit as ej
from emberjit import ir

LIFE = Path(__file__).parents[1] / "benchmarks" / "programs" / "life.lua"
ROUNDS = 9


def skip_division(graph: ir.Graph, job: ir.Job) -> None:
    """Gives `a % b`, of integers, a fast path for when `0 <= a < b`, where it is just `a`."""
    for op, types in ir.operand_types(graph).items():
        # LLVM already divides by a constant with a multiplication.
        if op.name == "mod" and types == (ir.INTEGER, ir.INTEGER) and not isinstance(op.operands[1], ir.Constant):
            a, b = op.operands
            tests = [
                ir.Op("le", [ir.FLAG], [ir.Constant(0), a], origin=op.origin, variant="number"),
                ir.Op("lt", [ir.FLAG], [a, b], origin=op.origin, variant="number"),
            ]
            ir.add_fast_path(graph, op, tests, [ir.Op("move", op.results, [a])])


POLICIES = {
    "usual passes": ej.TierPolicy(threshold=1_000_000, background=False),
    "with skip_division": ej.TierPolicy(threshold=1_000_000, background=False, passes=[*ir.PASSES, skip_division]),
}


def main(script: Path = LIFE) -> None:
    """Prints each policy's best time. The first rounds compile, so that is the time of warm code."""
    program = ej.compile(script)
    best = dict.fromkeys(POLICIES, float("inf"))
    outcomes = {}
    for _ in range(ROUNDS):
        for name, policy in POLICIES.items():
            vm = ej.VM(engine=policy)
            started = time.thread_time()
            result = vm.run(program)
            best[name] = min(best[name], time.thread_time() - started)
            outcomes[name] = f"result {result}, fuel {vm.usage.fuel:,}"
    for name, seconds in best.items():
        print(f"{name:18}  {seconds * 1e3:6.1f} ms  {seconds / best['usual passes']:.2f}  {outcomes[name]}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
