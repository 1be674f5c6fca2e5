"""The register machine, dispatched by computed goto."""

from emberjit.abi.layout import State
from emberjit.lab.machines.loops.register import register_loop
from emberkit.toolkit.functions import kernel
from emberkit.toolkit.goto import computed_goto

_run = register_loop(computed_goto)


@kernel
def run_register_goto(vm: State) -> int:
    """Runs the VM until the host is needed."""
    return _run(vm)
