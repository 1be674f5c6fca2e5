"""A second dispatch loop, which counts how often each instruction runs and notes the types that it meets.

It serves statistics, on unfused code, and gathers the native tier's feedback during a profiling window. So the usual
loop counts nothing. It never enters native code. If the VM has a recording, it also reports to `recording.py`.
"""

from typing import cast

from emberjit.abi.branches import TALLY_PLANE, BranchTally
from emberjit.abi.codes import BOUND, BUILTIN, INTEGER, INVOKE, NIL, TABLE
from emberjit.abi.feedback import (
    ABSENT,
    CALLEE_SLOTS,
    EMPTY,
    FEEDBACK_PLANE,
    FOREIGN_CALLEE,
    IN_ARRAY,
    IN_PROTOTYPE,
    INHERITED,
    MANY_CALLEES,
    MIXED_TAGS,
    MOVES_ABOUT,
    NO_ENTRY,
    NOT_ONE_RESULT,
    OUTSIDE_ARRAY,
    OWN,
    PAST_PROTOTYPE,
    TAGGED_SLOTS,
    TAGS_PLANE,
    Feedback,
)
from emberjit.abi.layout import Frame, Instruction, Site, State, Table, Value
from emberjit.fusion.forms import ARITHMETIC, BITWISE, CALLS, FORMS, KEEP_ALL, LIVE_OPEN, RETURN_THEM, SENSES
from emberjit.kernels.calls.closing import must_close
from emberjit.kernels.calls.invoking import builtin_number, function_at
from emberjit.kernels.calls.stacks import push_frame
from emberjit.kernels.heap.tagged import is_true
from emberjit.kernels.interpreter.counters import add_runs, add_truth
from emberjit.kernels.interpreter.loop import make_loop
from emberjit.kernels.interpreter.recording import record_call, record_return, record_step, recording_of
from emberjit.kernels.interpreter.registers import (
    CALLEE,
    FIRST,
    HANDLERS,
    KEY,
    SECOND,
    STORED_KEY,
    Accessor,
    Handler,
    Registers,
    site_of,
    slot_b,
    slot_c,
    suspend,
)
from emberjit.kernels.native.table_helpers import prototype_of
from emberjit.kernels.tables.lookup import absent, find_name
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, byte_span, shifted, span


@inline
def _feedback_of(vm: State, instruction: Instruction, base: Value) -> Feedback:
    return shifted(cast(Feedback, instruction), FEEDBACK_PLANE * function_at(vm, base).plane_size)


@inline
def _add_callee(feedback: Feedback, callee: int) -> None:
    """Adds a callee to those that a call has had, or notes that there are too many."""
    for index in range(CALLEE_SLOTS):
        if feedback.callees[index] == 0 or feedback.callees[index] == callee & 0xFFFFFFFF:
            feedback.callees[index] = callee
            return
    feedback.facts |= MANY_CALLEES


@inline
def _note_results(vm: State, instruction: Instruction, base: Value) -> None:
    """Notes the tags of the first two results of an instruction that has just finished."""
    feedback = _feedback_of(vm, instruction, base)
    first = shifted(base, instruction.a)
    if instruction.results == KEEP_ALL and vm.top != first + 1:
        feedback.facts |= NOT_ONE_RESULT
    feedback.results |= 1 << first.tag
    if instruction.results >= 2:
        feedback.others |= 1 << (first + 1).tag


@inline
def _note_tags(vm: State, pc: Instruction, base: Value) -> None:
    """Notes the tags of the live slots, where a function or a loop starts.

    Each slot has four bits, two slots to a byte: zero, or the one tag that it has had plus one, or `MIXED_TAGS`.
    """
    nibbles = shifted(cast(Bytes, pc), TAGS_PLANE * function_at(vm, base).plane_size)
    for slot in range(min(pc.live // Value.SIZE, min(TAGGED_SLOTS, function_at(vm, base).frame_bytes // Value.SIZE))):
        shift = 4 * (slot & 1)
        seen = (base + slot).tag + 1
        known = nibbles[slot >> 1] >> shift & MIXED_TAGS
        if known != seen:
            nibbles[slot >> 1] |= (seen if known == 0 else MIXED_TAGS) << shift


@kernel
def note_arrival(vm: State, pc: Instruction, base: Value, frame: Frame, fuel: int) -> None:
    """Counts the instruction at `pc`, and notes the call, jump or result that has led to it."""
    if vm.recording != 0:
        record_step(vm, pc, base, frame, fuel)
    function = function_at(vm, base)
    last = vm.last_pc
    feedback = _feedback_of(vm, pc, base)
    block = (base - 1).closure.block
    add_runs(vm, feedback, 1)
    is_same_frame = vm.last_frame == byte_span(vm, frame)
    is_first = vm.last_handle == 0
    if not is_first and last == pc:
        pass
    elif pc == function.code and (is_first or not is_same_frame or last.results == RETURN_THEM):
        _note_tags(vm, pc, base)
        add_runs(vm, feedback - 1, 1)
        # The programs in one slab share a handle.
        if block.owner.handle == vm.last_handle and block.program == vm.last_program:
            _add_callee(shifted(cast(Feedback, last), FEEDBACK_PLANE * function.plane_size), byte_span(last, function))
        elif not is_first:
            shifted(cast(Feedback, last), FEEDBACK_PLANE * vm.last_plane_size).facts |= FOREIGN_CALLEE
    elif is_first:
        pass
    elif not is_same_frame or last == pc - 1:
        _note_results(vm, pc - 1, base)
    elif last > pc:
        _note_tags(vm, pc, base)
    vm.last_pc = pc
    vm.last_frame = byte_span(vm, frame)
    vm.last_handle = block.owner.handle
    vm.last_program = block.program
    vm.last_plane_size = function.plane_size


@inline
def _count_and_fetch(vm: State, cpu: Registers) -> int:
    note_arrival(vm, cpu.pc, cpu.base, cpu.frame, cpu.fuel)
    return cpu.pc.plain_opcode


@inline
def _fetch_on_entry(vm: State, cpu: Registers, skips_native: bool) -> int:
    """Returns the first opcode, without counting again an instruction that was interrupted."""
    if vm.progress == cpu.pc.progress:
        add_runs(vm, _feedback_of(vm, cpu.pc, cpu.base), -1)  # It starts again, and has been counted.
        if vm.recording != 0:
            recording_of(vm).will_repeat = True
    return _count_and_fetch(vm, cpu)


@inline
def _whereabouts(vm: State, table: Table, site: Site) -> int:
    """Returns the fact about a field that a table itself has no value for."""
    if not table.metatable:
        return ABSENT
    prototype = prototype_of(vm, table.metatable)
    if not prototype:
        return INHERITED
    return IN_PROTOTYPE if find_name(vm, prototype, site.name).tag != NIL else PAST_PROTOTYPE


@kernel
def note_field(vm: State, feedback: Feedback, subject: Value, site: Site) -> None:
    """Notes the subject's tag, and whether a field is its own, inherited or absent."""
    feedback.others |= 1 << subject.tag
    if subject.tag == TABLE:
        entry = find_name(vm, subject.table, site.name)
        if entry.tag == NIL:
            feedback.facts |= _whereabouts(vm, subject.table, site)
        if entry == absent(vm):
            feedback.facts |= NO_ENTRY
            return
        place = span(subject.table.entries, entry)
        has_been_found = feedback.facts & (OWN | EMPTY) != 0
        if (has_been_found and feedback.place != place) or place >= min(subject.table.named, 0xFFFF):
            feedback.facts |= MOVES_ABOUT
        feedback.facts |= OWN if entry.tag != NIL else EMPTY
        feedback.place = place


@kernel
def note_index(vm: State, feedback: Feedback, subject: Value, key_tag: int, key: int) -> None:
    """Notes the tags of a subject and its key, and whether the key is in the array part."""
    feedback.others |= 1 << subject.tag
    feedback.place |= 1 << key_tag
    if subject.tag == TABLE:
        in_array = key_tag == INTEGER and below(key - 1, subject.table.length)
        feedback.facts |= IN_ARRAY if in_array else OUTSIDE_ARRAY
        if subject.table.metatable and not (in_array and (subject.table.array + (key - 1)).tag != NIL):
            feedback.facts |= INHERITED


@kernel
def note_builtin(vm: State, feedback: Feedback, callee: Value) -> None:
    """Notes the callee if it is a built-in. A closure is noted when it starts."""
    if callee.tag == BUILTIN or callee.tag == BOUND:
        # The distance to a function is even, so an odd number is a built-in. The next bit says that it is bound.
        _add_callee(feedback, 4 * builtin_number(vm, callee) + (1 if callee.tag == BUILTIN else 3))


def _watch_field(handler: Handler, subject: Accessor) -> Handler:
    @inline
    def watch(vm: State, cpu: Registers) -> int:
        note_field(vm, _feedback_of(vm, cpu.pc, cpu.base), subject(vm, cpu), site_of(cpu))
        return handler(vm, cpu)

    return watch


def _watch_index(handler: Handler, subject: Accessor, key: Accessor) -> Handler:
    @inline
    def watch(vm: State, cpu: Registers) -> int:
        note_index(vm, _feedback_of(vm, cpu.pc, cpu.base), subject(vm, cpu), key(vm, cpu).tag, key(vm, cpu).integer)
        return handler(vm, cpu)

    return watch


def _watch_operands(handler: Handler, left: Accessor, right: Accessor) -> Handler:
    @inline
    def watch(vm: State, cpu: Registers) -> int:
        feedback = _feedback_of(vm, cpu.pc, cpu.base)
        feedback.others |= 1 << left(vm, cpu).tag
        feedback.place |= 1 << right(vm, cpu).tag
        return handler(vm, cpu)

    return watch


def _watch_call(handler: Handler, callee: Accessor) -> Handler:
    @inline
    def watch(vm: State, cpu: Registers) -> int:
        note_builtin(vm, _feedback_of(vm, cpu.pc, cpu.base), callee(vm, cpu))
        return handler(vm, cpu)

    return watch


def _watch_iteration(handler: Handler) -> Handler:
    """Wraps the handler of `FOR_IN_CALL`, and counts the `FOR_IN_LOOP` if the handler does that too."""

    @inline
    def watch(vm: State, cpu: Registers) -> int:
        instruction = cpu.pc
        frame = cpu.frame
        note_builtin(vm, _feedback_of(vm, instruction, cpu.base), slot_b(vm, cpu))
        if vm.recording != 0 and slot_b(vm, cpu).tag == BOUND:
            record_call(vm, instruction, cpu.base, slot_b(vm, cpu), 0)
        status = handler(vm, cpu)
        if cpu.frame == frame and cpu.pc != instruction + 1:
            if vm.recording != 0:
                jumped = (instruction + 1).refund if cpu.pc <= instruction else 0
                record_step(vm, instruction + 1, cpu.base, frame, cpu.fuel - jumped)
            add_runs(vm, _feedback_of(vm, instruction + 1, cpu.base), 1)
            if cpu.pc <= instruction:
                _note_results(vm, instruction, cpu.base)
        return status

    return watch


def _watch_truth(handler: Handler) -> Handler:
    @inline
    def watch(vm: State, cpu: Registers) -> int:
        if is_true(slot_b(vm, cpu)):
            add_truth(vm, shifted(cast(BranchTally, cpu.pc), TALLY_PLANE * function_at(vm, cpu.base).plane_size))
        return handler(vm, cpu)

    return watch


def _watched(form: str) -> Handler:
    """Returns a form's handler, wrapped to note what the native tier wants to know of its operands."""
    handler = HANDLERS[form]
    name, _, operands = form.rpartition("_")
    if form == "FOR_IN_CALL":
        return _watch_iteration(handler)
    if form in ("IF_TRUE", "UNLESS_TRUE"):  # Unfused code tests a value by these forms alone.
        return _watch_truth(handler)
    if form in CALLS or name in CALLS:
        return _watch_call(handler, slot_b if form in CALLS else CALLEE[operands])
    if form == "GET_METHOD" or name in ("GET_FIELD", "SET_FIELD"):
        return _watch_field(handler, FIRST["R" if form == "GET_METHOD" else operands[0]].read)
    if name in ("GET_INDEX", "SET_INDEX"):
        return _watch_index(
            handler, FIRST[operands[0]].read, (KEY if name == "GET_INDEX" else STORED_KEY)[operands[1]].read
        )
    if form in ("EQ", "NE", "LT", "LE"):
        return _watch_operands(handler, slot_b, slot_c)
    if form in ("NEG", "BNOT") or name == "LEN":
        return _watch_operands(handler, *[FIRST[operands if name else "R"].read] * 2)
    if (name in ARITHMETIC + BITWISE or name.startswith(SENSES)) and len(operands) == 2 and operands[1] in SECOND:
        return _watch_operands(handler, FIRST[operands[0]].read, SECOND[operands[1]].read)
    return handler


def _record_call(handler: Handler) -> Handler:
    """Wraps a call's handler, to report to the recording."""

    @inline
    def record(vm: State, cpu: Registers) -> int:
        if vm.recording != 0:
            callee = slot_b(vm, cpu)
            count = span(callee + 1, vm.top) if cpu.pc.live == LIVE_OPEN else cpu.pc.c
            record_call(vm, cpu.pc, cpu.base, callee, count)
            if recording_of(vm).keeps_callers and recording_of(vm).is_tail_call:
                # The frame waits just as it does for the tail call of a built-in, and costs no fuel.
                suspend(vm, cpu)
                push_frame(vm, callee)
                vm.callee, vm.top = callee, callee + 1 + count
                return INVOKE
        return handler(vm, cpu)

    return record


def _record_return(handler: Handler, fixed_count: int) -> Handler:
    """Wraps a return's handler, to report to the recording. The form adds `fixed_count` results to its `count`."""

    @inline
    def record(vm: State, cpu: Registers) -> int:
        if vm.recording != 0 and not must_close(vm, cpu.base):
            first = slot_b(vm, cpu)
            count = span(first, vm.top) if cpu.pc.live == LIVE_OPEN else cpu.pc.count + fixed_count
            record_return(vm, cpu.pc, cpu.base, cpu.frame, first, count)
        return handler(vm, cpu)

    return record


_handlers = {form: _watched(form) for form in FORMS} | {"ENTER": HANDLERS["NOTHING"]}
# Unfused code calls and returns by these forms alone.
_handlers |= {form: _record_call(_handlers[form]) for form in CALLS}
_handlers |= {
    form: _record_return(_handlers[form], int(form == "RETURN_R")) for form in ("RETURN_NONE", "RETURN_R", "RETURN")
}
_run = make_loop(_count_and_fetch, _fetch_on_entry, _handlers)


@kernel
def interpret_and_count(vm: State) -> int:
    """Runs like `interpret`, while it gathers counts and feedback."""
    vm.last_handle = 0
    return _run(vm)
