"""The accumulator machine, dispatched by one switch."""

from emberjit.abi.layout import State
from emberjit.lab.machines.loops.accumulator import accumulator_loop
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.goto import one_switch

_run = accumulator_loop(one_switch)


@kernel
def run_accumulator_switch(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
