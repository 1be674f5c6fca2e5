"""Emits the blocks that leave native code, and the tables that `leave_native` reads for them."""

import pickle
from typing import Final

import numpy as np

from emberc.bytecode.opcodes import OPCODES
from emberc.ir.lowering import Origin
from emberjit.abi.feedback import Exit
from emberjit.abi.layout import Value
from emberjit.native.emission.emitter import DeoptState, Emitter
from emberjit.native.emission.ssa import STACK
from emberjit.native.records import EXITS, ExitTable
from emberjit.native.types import LIST, only_tag
from emberkit.llvm_writer import Phi
from emberkit.structs import WORD

OUTCOME: Final = "{i64, i64, i64}"


def emit_return(emitter: Emitter, code: str | int, payload: str, fuel: str) -> None:
    """Returns from native code with the three words of an `Outcome`."""
    outcome = "poison"
    for index, part in enumerate((code, payload, fuel)):
        outcome = emitter.put(f"insertvalue {OUTCOME} {outcome}, i64 {part}, {index}")
    emitter.do(f"ret {OUTCOME} {outcome}")


class _Place(int):
    """A place in the program's image, which becomes an address when the code is loaded."""


def _frames(emitter: Emitter, waiting: Origin | None) -> list[int]:
    """Lists the instruction's place and the base of each inlined call that waits, from the outermost."""
    if waiting is None:
        return []
    place = _Place(emitter.job.profile.place_doing(waiting.scope.function, waiting.offset))
    return [*_frames(emitter, waiting.scope.caller), place, waiting.scope.base]


def _store_slots(emitter: Emitter, deopt: DeoptState) -> list[int]:
    """Writes the registers to the VM's stack. Returns the constant tags with their slots, which are smaller as data."""
    tags: list[int] = []
    for slot, value in deopt.slots.items():
        if value.home != slot and value.types != LIST:
            emitter.store_payload(pointer := emitter.slot(slot), STACK, value)
            if (tag := only_tag(value.types)) is None:
                emitter.store_tag(pointer, STACK, value)
            else:
                tags += slot, tag
    return tags


def _departure(emitter: Emitter, deopt: DeoptState) -> list[int]:
    """Stores a state's registers, and returns the words of its `Departure`."""
    scope, offset, top = deopt.origin
    job = emitter.job
    tags = _store_slots(emitter, deopt)
    frames = _frames(emitter, deopt.origin if deopt.is_waiting else scope.caller)
    if deopt.is_waiting:
        return [0, -1, 0, len(frames) // 2, len(tags) // 2, *frames, *tags]
    if OPCODES[job.program.code[offset] & 0xFF].takes_open:
        last = deopt.slots[top - 1]
        size = emitter.integer("mul", last.payload if last.types == LIST else 1, Value.SIZE)
        emitter.set_state(top=emitter.offset(emitter.at(emitter.slot(top - 1), size)))
    place = _Place(job.profile.place_before(scope.function, offset))
    progress = offset - job.program.functions[scope.function].start
    return [place, progress, scope.base, len(frames) // 2, len(tags) // 2, *frames, *tags]


def emit_exits(emitter: Emitter) -> ExitTable:
    """Emits the side exits, and returns their table."""
    shared = emitter.new_label()
    exit_words = Exit.SIZE // WORD
    number, fuel, status = (Phi(f"%left.{name}", "i64") for name in ("exit", "fuel", "status"))
    words = [0] * (len(emitter.side_exits) * exit_words)
    places = {}
    for deopt in dict.fromkeys(emitter.deopt_states):
        emitter.begin(deopt.label)
        own_number = emitter.phi("i64")
        own_status = emitter.phi("i64")
        own_number.incoming = [(str(index), label) for label, index, _ in deopt.arrivals]
        own_status.incoming = [(given, label) for label, _, given in deopt.arrivals]
        places[deopt] = len(words)
        words += _departure(emitter, deopt)
        left = "0" if deopt.is_waiting else emitter.integer("sub", deopt.fuel, deopt.owed)
        for phi, value in ((number, own_number.name), (fuel, left), (status, own_status.name)):
            phi.incoming.append((value, emitter.label))
        emitter.go(shared)
    words[1 : len(emitter.side_exits) * exit_words : exit_words] = [
        places[deopt] * WORD for deopt in emitter.deopt_states
    ]
    emitter.begin(shared)
    emitter.lines += number, fuel, status
    taken = emitter.at(emitter.symbol(EXITS), emitter.integer("mul", number.name, Exit.SIZE))
    arguments = "ptr %base", "ptr %frame", f"i64 {fuel.name}", f"ptr {taken}", f"i64 {status.name}"
    emit_return(
        emitter, emitter.call("ember_leave_native", "i64", "ptr %vm", *arguments, attributes="cold"), "poison", "poison"
    )
    in_image = [index for index, word in enumerate(words) if isinstance(word, _Place)]
    arrays = np.array(words, np.int64).tobytes(), np.array(in_image, np.int64).tobytes()
    return ExitTable(*arrays, len(emitter.side_exits), pickle.dumps(emitter.side_exits))
