"""The register machine, dispatched by one switch."""

from emberjit.abi.layout import State
from emberjit.lab.machines.loops.register import register_loop
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.goto import one_switch

_run = register_loop(one_switch)


@kernel
def run_register_switch(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
