"""The accumulator machine, dispatched by computed goto."""

from emberjit.abi.layout import State
from emberjit.kernels.toolkit.functions import kernel
from emberjit.kernels.toolkit.goto import computed_goto
from emberjit.lab.machines.kernels.accumulator import accumulator_loop

_run = accumulator_loop(computed_goto)


@kernel
def run_accumulator_goto(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
