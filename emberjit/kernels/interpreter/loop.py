"""The dispatch loop."""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Mapping, Sequence

from emberjit.abi.codes import COLLECT, DELIVER, EXECUTE, GO, GROW, LEFT_NATIVE, NEXT, RETRY
from emberjit.abi.layout import State
from emberjit.fusion.forms import FORMS
from emberjit.kernels.calls.returns import deliver
from emberjit.kernels.calls.steps import settle
from emberjit.kernels.interpreter import arithmetic, branches, calls, constructors, fields, loops, native, variables
from emberjit.kernels.interpreter.registers import HANDLERS, Handler, Registers, load_registers
from emberjit.kernels.native.transitions import make_native_room
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.goto import computed_goto
from emberkit.toolkit.intrinsics import local

HANDLER_MODULES = (arithmetic, branches, calls, constructors, fields, loops, native, variables)
"""Importing them fills `HANDLERS`."""

Dispatch = Callable[[int, State, Registers], int]


def make_loop(
    fetch: Handler,
    fetch_first: Callable[[State, Registers, bool], int],
    handlers: Mapping[str, Handler],
    forms: Sequence[str] = FORMS,
    style: Callable[[Handler, Sequence[Handler], int], Callable[[Dispatch], Dispatch]] = computed_goto,
) -> Callable[[State], int]:
    """Makes a dispatch loop, which runs until it has a status for the host.

    `fetch` returns the next opcode after each handler, and `fetch_first` does whenever the registers have been loaded.
    An opcode is an index into `forms`. A loop that native code has called returns every step but an instruction.
    """

    @style(fetch, [handlers[form] for form in forms], GO)
    def dispatch(opcode: int, vm: State, cpu: Registers) -> int: ...

    @inline
    def run(vm: State) -> int:
        cpu = local(Registers, 1)
        status = RETRY
        while True:
            # After a collection too, since native code might use up the new room and then come back for more.
            skips_native = status == LEFT_NATIVE or status == COLLECT
            if status == NEXT:
                vm.pc += 1
            elif status == LEFT_NATIVE:
                if vm.wanted_slots != 0:
                    if vm.in_native:
                        return status
                    if make_native_room(vm) == GROW:
                        return settle(vm, GROW)
            elif vm.action != EXECUTE or not (status == RETRY or (status == EXECUTE and vm.fuel >= 0)):
                if vm.in_native:
                    return status
                if status == DELIVER:  # Every switch of coroutines comes this way, so it is spared the call.
                    vm.action = DELIVER
                    status = deliver(vm)
                    if status == EXECUTE:
                        vm.action = EXECUTE
                        continue
                status = settle(vm, status)
                if status != EXECUTE:
                    return status
            load_registers(vm, cpu)
            status = dispatch(fetch_first(vm, cpu, skips_native), vm, cpu)

    return run


@inline
def fetch_opcode(vm: State, cpu: Registers) -> int:
    """Returns the opcode at `pc`, which is that of `ENTER` if native code starts there."""
    return cpu.pc.opcode


@inline
def fetch_on_entry(vm: State, cpu: Registers, skips_native: bool) -> int:
    """Returns the opcode at `pc`, or with `skips_native` the one that `ENTER` may have replaced."""
    return cpu.pc.plain_opcode if skips_native else cpu.pc.opcode


_run = make_loop(fetch_opcode, fetch_on_entry, HANDLERS)


@kernel
def interpret(vm: State) -> int:
    """Goes on with the step in `action`, until the host is needed."""
    return _run(vm)
