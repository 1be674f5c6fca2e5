"""The register machine's loop: the core's own handlers, for the forms that Lua has."""

from collections.abc import Callable
from typing import Any

from emberjit.abi.layout import State
from emberjit.fusion.forms import FORMS
from emberjit.kernels.interpreter.loop import fetch_on_entry, fetch_opcode, make_loop
from emberjit.kernels.interpreter.registers import HANDLERS
from emberjit.lab.machines.loops.forms import REGISTER_FORMS


def register_loop(style: Callable[..., Any]) -> Callable[[State], int]:
    """Makes the register machine's loop, in this style of dispatch."""
    handlers = {form: HANDLERS[form if form in REGISTER_FORMS else "NOTHING"] for form in FORMS}
    return make_loop(fetch_opcode, fetch_on_entry, handlers, FORMS, style)
