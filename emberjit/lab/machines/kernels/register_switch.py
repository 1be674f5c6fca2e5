"""The register machine, dispatched by one switch."""

from emberjit.abi.layout import State
from emberjit.kernels.toolkit.functions import kernel
from emberjit.kernels.toolkit.goto import one_switch
from emberjit.lab.machines.kernels.register import register_loop

_run = register_loop(one_switch)


@kernel
def run_register_switch(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
