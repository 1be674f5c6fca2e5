"""A run at full speed, watched from another thread."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Final

from emberc import Program, from_bytes
from emberjit.errors import ScriptError
from emberjit.lab.explore.page import Span, Timeline
from emberjit.vm import VM

_SECONDS_BETWEEN_LOOKS: Final = 0.002
_MOST_POINTS: Final = 400


def timeline(vm: VM, program: Program, run: Callable[[Program], object], engine: str) -> Timeline:
    """Times a run and its compilations. It runs a copy of the program, which has no native code yet."""
    program = from_bytes(program.to_bytes())
    has_ended = threading.Event()
    progress = [(0.0, 0)]
    started = time.time()

    def watch() -> None:
        """Notes the count as it grows. While a slice runs, its fuel is in a register, so it grows by slices."""
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if (spent := vm.usage.fuel) > progress[-1][1]:
                progress.append((time.time() - started, spent))

    watcher = threading.Thread(target=watch, name="emberjit timeline")
    watcher.start()
    try:
        with contextlib.suppress(ScriptError):
            run(program)
        end = time.time() - started, vm.usage.fuel
    finally:
        has_ended.set()
        watcher.join()
    compilations = [
        Span(
            f"{'loop in ' * each.is_loop}{each.function}",
            each.line if each.file == program.name else 0,
            each.started - started,
            each.seconds,
        )
        for each in vm.tiering.compilations
        if each.started >= started
    ]
    points = [point for point in progress[:: len(progress) // _MOST_POINTS + 1] if point[0] < end[0]]
    return Timeline(engine, [*points, end], compilations)
