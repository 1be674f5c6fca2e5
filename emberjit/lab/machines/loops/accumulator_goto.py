"""The accumulator machine, dispatched by computed goto."""

from emberjit.abi.layout import State
from emberjit.lab.machines.loops.accumulator import accumulator_loop
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.goto import computed_goto

_run = accumulator_loop(computed_goto)


@kernel
def run_accumulator_goto(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
