"""The blocks that leave native code, and the tables that `leave_native` reads for them."""

from typing import Final

import numpy as np

from emberc.bytecode.opcodes import OPCODES
from emberc.ir.lowering import Origin
from emberjit.abi.feedback import Exit
from emberjit.abi.layout import State, Value
from emberjit.native.emission.emitter import Emitter, Stop
from emberjit.native.emission.ssa import STACK
from emberjit.native.types import LIST, only_tag
from emberkit.llvm_writer import Phi
from emberkit.structs import WORD

OUTCOME: Final = "{i64, i64, i64}"


def emit_return(e: Emitter, code: str | int, payload: str, fuel: str) -> None:
    outcome = "poison"
    for index, part in enumerate((code, payload, fuel)):
        outcome = e.put(f"insertvalue {OUTCOME} {outcome}, i64 {part}, {index}")
    e.do(f"ret {OUTCOME} {outcome}")


def _frames(e: Emitter, waiting: Origin | None) -> list[int]:
    if waiting is None:
        return []
    address = e.job.code.prepared.address + e.job.profile.place_doing(waiting.scope.function, waiting.offset)
    return [*_frames(e, waiting.scope.caller), address, waiting.scope.base]


def _store_slots(e: Emitter, stop: Stop) -> list[int]:
    """Gives the tags that are known here, which are smaller as data than as code."""
    tags: list[int] = []
    for slot, value in stop.slots.items():
        if value.home != slot and value.types != LIST:
            e.store_payload(pointer := e.slot(slot), STACK, value)
            if (tag := only_tag(value.types)) is None:
                e.store_tag(pointer, STACK, value)
            else:
                tags += slot, tag
    return tags


def _departure(e: Emitter, stop: Stop) -> list[int]:
    (scope, offset, top), job, tags = stop.origin, e.job, _store_slots(e, stop)
    frames = _frames(e, stop.origin if stop.is_waiting else scope.caller)
    if stop.is_waiting:
        return [0, -1, 0, len(frames) // 2, len(tags) // 2, *frames, *tags]
    if OPCODES[job.program.code[offset] & 0xFF].takes_open:
        last = stop.slots[top - 1]
        size = e.integer("mul", last.payload if last.types == LIST else 1, Value.SIZE)
        e.set("%vm", State, top=e.offset(e.at(e.slot(top - 1), size)))
    address = job.code.prepared.address + job.profile.place_before(scope.function, offset)
    progress = offset - job.program.functions[scope.function].start
    return [address, progress, scope.base, len(frames) // 2, len(tags) // 2, *frames, *tags]


def emit_exits(e: Emitter) -> np.ndarray:
    """Gives the table: an `Exit` for each way out, and then each `Departure`. The code holds its address."""
    shared, exit_words = e.new_label(), Exit.SIZE // WORD
    number, fuel, status = (Phi(f"%left.{name}", "i64") for name in ("way", "fuel", "status"))
    words, places = [0] * (len(e.ways) * exit_words), {}
    for stop in dict.fromkeys(way.stop for way in e.ways):
        e.begin(stop.label)
        own_number, own_status = e.phi("i64"), e.phi("i64")
        own_number.incoming = [(str(way), label) for label, way, _ in stop.arrivals]
        own_status.incoming = [(given, label) for label, _, given in stop.arrivals]
        places[stop] = len(words)
        words += _departure(e, stop)
        left = "0" if stop.is_waiting else e.integer("sub", stop.fuel, stop.owed)
        for phi, value in ((number, own_number.name), (fuel, left), (status, own_status.name)):
            phi.incoming.append((value, e.label))
        e.go(shared)
    table = np.array(words, np.int64)
    table[1 : len(e.ways) * exit_words : exit_words] = [table.ctypes.data + places[way.stop] * WORD for way in e.ways]
    e.begin(shared)
    e.lines += number, fuel, status
    taken = e.at(f"inttoptr (i64 {table.ctypes.data} to ptr)", e.integer("mul", number.name, Exit.SIZE))
    arguments = "ptr %base", "ptr %frame", f"i64 {fuel.name}", f"ptr {taken}", f"i64 {status.name}"
    emit_return(e, e.call("ember_leave_native", "i64", "ptr %vm", *arguments, attributes="cold"), "poison", "poison")
    return table
