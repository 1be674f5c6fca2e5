"""What the snapshot tests and the fuzzer share: a script that stops everywhere, and ways to finish a VM."""

import io
from collections import namedtuple
from datetime import datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import emberjit as ej
from emberjit.runtime.diagnostics.counting import InstructionCounter
from emberjit.vm import start_counting

SAMPLES = Path(__file__).parent / "samples"
SOURCE = (SAMPLES / "everywhere.ember").read_text()
EVERYWHERE = ej.compile(SOURCE, name="everywhere")
UNCOLLECTED = ej.compile(SOURCE.replace("doomed = nil\ncollectgarbage()", ""), name="everywhere")
"""What `collectgarbage` costs depends on the heap, so fuel is compared without it."""
INPUTS = {"ask": ej.deferred(lambda *_: 0), "grid": np.arange(6).reshape(2, 3), "tools": {"twice": lambda x: 2 * x}}
LIMITS = ej.Limits(fuel=50_000_000, depth=1000)
_PLAYER = SimpleNamespace(say=lambda words: f": {words}", confirm=ej.deferred(print))
TASK_INPUTS = {
    **INPUTS,
    "player": ej.expose(_PLAYER, call=["say", "confirm"]),
    "point": namedtuple("Point", ["x", "y"])(3, 4),
    "noon": datetime(2024, 5, 1, 12, tzinfo=timezone(timedelta(hours=2))),
}


def new_objects():
    return {"pet": ej.expose(SimpleNamespace(name="Rex"), read=["name"], write=["name"], key="pet")}


def tasks_half_answered():
    """Gives a VM whose tasks wait, with a result and an error that they have not yet been given."""
    vm = ej.VM({**TASK_INPUTS, **new_objects()})
    vm.start(ej.compile((SAMPLES / "tasks.ember").read_text(), name="tasks"))
    vm.resume()
    vm.reply("early")
    vm.reply(ej.HostError({"code": 429}))
    return vm


def step(vm, fuel=None):
    """Gives None at a pause, or else how the run ended."""
    if vm.pending:
        vm.reply("answer")
    try:
        return ("result", repr(vm.result)) if vm.resume(fuel) else None
    except ej.ScriptError as error:
        return "error", error.message


def finish(vm):
    while not (ending := step(vm)):
        pass
    return ending


def started(program, output, unfused=False):
    vm = ej.VM(INPUTS, stdout=output, limits=LIMITS)
    if unfused:
        start_counting(vm, InstructionCounter)
    vm.start(program)
    return vm


def restored(snapshot, output, unfused=False):
    from emberjit.snapshots.restoring import load

    vm = ej.VM(stdout=output, limits=LIMITS)
    if unfused:
        start_counting(vm, InstructionCounter)
    load(vm._driver, snapshot, INPUTS)
    return vm


def uncut(program):
    vm = started(program, output := io.BytesIO())
    return finish(vm), output.getvalue(), vm.usage.fuel


def cut(program, slices, unfused=lambda: False):
    """Moves to a restored VM after each slice of fuel, and then runs to the end."""
    vm, ending = started(program, output := io.BytesIO(), unfused()), None
    for fuel in slices:
        if ending := step(vm, fuel):
            break
        vm = restored(vm.snapshot(), output, unfused())
    return ending or finish(vm), output.getvalue(), vm.usage.fuel
