"""The accumulator machine, dispatched by one switch."""

from emberjit.abi.layout import State
from emberjit.kernels.toolkit.functions import kernel
from emberjit.kernels.toolkit.goto import one_switch
from emberjit.lab.machines.kernels.accumulator import accumulator_loop

_run = accumulator_loop(one_switch)


@kernel
def run_accumulator_switch(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
