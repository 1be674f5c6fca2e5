"""The register machine, dispatched by computed goto."""

from emberjit.abi.layout import State
from emberjit.kernels.toolkit.functions import kernel
from emberjit.kernels.toolkit.goto import computed_goto
from emberjit.lab.machines.kernels.register import register_loop

_run = register_loop(computed_goto)


@kernel
def run_register_goto(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
