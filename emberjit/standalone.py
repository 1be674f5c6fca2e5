"""The VM of `emberjit run`: a script of one's own gets `arg`, the standard streams, and the files beside it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from emberc import Program
from emberjit.errors import ScriptError
from emberjit.library.system import system_services
from emberjit.machine.template import library_code
from emberjit.values.anchors import PRIVATE_TABLE
from emberjit.values.kinds import Anchored
from emberjit.vm import VM


class StandaloneVM(VM):
    """It keeps the functions that `standalone.ember` returns."""

    main_runner: Callable[..., None]
    close_state: Callable[[], None]


def standalone_vm(script: str | None, arguments: Sequence[str], folder: Path, **vm_options: Any) -> StandaloneVM:
    """`script` becomes `arg[0]`, and `folder` is where it may read. The options are those of `VM`."""
    limits = vm_options.pop("limits", None)
    vm = StandaloneVM(**vm_options)
    vm.globals["arg"] = dict(
        enumerate(["emberjit", script, *arguments] if script else [None, "emberjit", *arguments], -1)
    )
    code = library_code(vm._engine.memory, "standalone", vm._engine.sampler.policy)
    functions = vm._call_value(code, Anchored(PRIVATE_TABLE), system_services(folder))
    vm.main_runner, vm.close_state = functions
    # Setting up is not the script's work, so its limits start here.
    vm.limits = limits or vm.limits
    return vm


def run_main(vm: StandaloneVM, program: Program, arguments: Sequence[Any]) -> None:
    """Runs a chunk with the arguments as `...`, and drops its results."""
    try:
        vm.main_runner(vm._engine.code_of(program), *arguments)
    except ScriptError as error:
        if error.frames and error.frames[-1].file is None:
            del error.frames[-1]  # The runner's own.
        raise


def close_vm(vm: StandaloneVM) -> None:
    """Runs every finalizer that remains, as closing a Lua state does."""
    vm.close_state()
