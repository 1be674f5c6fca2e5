"""A pass of one's own: a float that wraps round, as in `(x + speed) % width`, seldom needs its remainder worked out.

`python examples/custom_pass.py [SCRIPT]` measures it on a script, which is drift.lua unless you name another.
"""

import sys
import time
from pathlib import Path

import emberjit as ej
from emberjit import ir

DRIFT = Path(__file__).with_name("drift.lua")
ROUNDS = 9


def skip_remainder(graph: ir.Graph, job: ir.Job) -> None:
    """Gives `a % b`, of floats, a fast path for when `0 <= a < b`. There it is `a`, with no call of `fmod`."""
    for op, types in ir.operand_types(graph).items():
        if op.name == "mod" and types == (ir.FLOAT, ir.FLOAT):
            a, b = op.operands
            tests = [
                ir.Op("le", [ir.FLAG], [ir.Constant(0.0), a], origin=op.origin, variant="number"),
                ir.Op("lt", [ir.FLAG], [a, b], origin=op.origin, variant="number"),
            ]
            ir.add_fast_path(graph, op, tests, [ir.Op("move", op.results, [a])])


POLICIES = {
    "usual passes": ej.TierPolicy(threshold=1_000_000, background=False),
    "with skip_remainder": ej.TierPolicy(threshold=1_000_000, background=False, passes=[*ir.PASSES, skip_remainder]),
}


def main(script: Path = DRIFT) -> None:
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
        print(f"{name:19}  {seconds * 1e3:6.1f} ms  {seconds / best['usual passes']:.2f}  {outcomes[name]}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
