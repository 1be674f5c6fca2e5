"""Tries a new short source in a bare array, since most rules end sooner than the rest of a VM can be made.

A trial is one short slice that never calls on the host, so nothing outside its array can tell that it ran. Unless it
ends with results, it is dropped, and `run` starts afresh in the ordinary way, which alone prints and raises errors.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, Final

from emberjit.abi.codes import FINISHED, NIL
from emberjit.abi.layout import Value
from emberjit.errors import ConversionError
from emberjit.limits import LimitReached, Limits
from emberjit.runtime.backend import Backend
from emberjit.runtime.loading.short_sources import LONGEST_SOURCE, uncached_code
from emberjit.runtime.loading.sources import CACHED_PROGRAMS
from emberjit.runtime.memory import Memory
from emberjit.runtime.meter import VMMeter
from emberjit.runtime.template import new_memory
from emberjit.runtime.values.exchange import result_name
from emberjit.runtime.values.outward import ValueReader, scalar_at
from emberjit.runtime.values.plain import GlobalsTape, globals_tape, push_chunk
from emberjit.runtime.values.signatures import RESULT_OFFSET

_TRIAL_FUEL: Final = 8_000
"""It takes about as long to spend as a trial takes to set up, which bounds what a dropped one wastes."""


@functools.lru_cache(CACHED_PROGRAMS)
def _earlier_runs(source_hash: int) -> Iterator[int]:
    """Counts the runs of a recent source. One that comes again must share a program, so that it gets native code."""
    return itertools.count()


def try_source(source: str, inputs: dict[str, Any] | None, limits: Limits | None, backend: Backend) -> list[Any] | None:
    """Returns the results of a source that is new, short and soon done, or None if it needs an ordinary run."""
    if len(source) > LONGEST_SOURCE or next(_earlier_runs(hash(source))) or not backend.runs_plain_images:
        return None
    tape = None
    if inputs and not (tape := globals_tape(inputs)):
        return None
    memory = new_memory(backend)
    try:
        if limits is None:  # The template has the default ones.
            return _run(memory, source, tape)
        meter = VMMeter(memory, limits)
        meter.begin()
        results = _run(memory, source, tape) if memory.raw.live <= memory.raw.memory_limit else None
        meter.check()
    except (LimitReached, ConversionError):
        return None
    return results


def _run(memory: Memory, source: str, tape: GlobalsTape | None) -> list[Any] | None:
    """Takes the steps of an ordinary run, so that the heap and the fuel are the same, but only for one slice."""
    kernels = memory.kernels
    if tape:
        words, text, count = tape
        fuel = memory.raw.fuel
        memory.attempt(kernels.read_tape, words, text)
        memory.attempt(kernels.set_globals, count)
        memory.raw.fuel = fuel
    kernels.begin_run(memory.address)
    code = uncached_code(source, memory)
    if code is None:
        return None
    push_chunk(memory, code)
    raw = memory.raw
    raw.sample_at = raw.run_start + _TRIAL_FUEL
    status = kernels.call_pushed_chunk(memory.address)
    if status >= NIL:
        return [scalar_at(memory, RESULT_OFFSET)]
    return _read_results(memory) if status == FINISHED and not raw.output_length else None


def _read_results(memory: Memory) -> list[Any]:
    """Converts the results out of what is left of the slice. A function among them is a `ConversionError`."""
    raw = memory.raw

    def pay(fuel: int) -> None:
        raw.fuel -= fuel
        if raw.fuel < 0:
            raise LimitReached("fuel")

    pay(0)
    count = (raw.top - raw.callee) // Value.SIZE
    return ValueReader(memory, None, pay).read(raw.callee, count, result_name) if count else []
