"""Runs a user's pass, so that a mistake in it costs only the compilation."""

import traceback

from emberc.ir.checker import IRError
from emberc.ir.graph import Graph
from emberjit.native.job import UnitJob
from emberjit.native.soundness import Baseline
from emberjit.policy import Pass, name_of_pass
from emberkit.errors import Unsupported


def run_checked(run: Pass, graph: Graph, job: UnitJob) -> Graph:
    """Returns the graph after a pass. It raises `Unsupported` if the pass raises, or breaks a rule of the IR."""
    culprit = f"failed: the pass {name_of_pass(run)}"
    baseline = Baseline(graph, job)
    try:
        result = run(graph, job)
    except (Exception, SystemExit) as error:
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise Unsupported(f"{culprit} raised {type(error).__name__}\n{trace}") from error
    graph = result if isinstance(result, Graph) else graph
    try:
        baseline.check(graph)
    except Exception as error:  # What cannot even be checked is not sound.
        problem = error if isinstance(error, IRError) else f"it cannot be checked ({error!r})"
        raise Unsupported(f"{culprit} left IR that is not sound: {problem}") from error
    return graph
