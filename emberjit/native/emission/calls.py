"""Calls and returns. Arguments go through the VM's stack, and a single result comes back in registers."""

from collections.abc import Sequence
from typing import Final

from emberc.bytecode.opcodes import FOR_IN_CALL, RETURN, RETURN_OPEN, decode
from emberc.ir.graph import Op
from emberc.ir.lowering import ALL
from emberjit.abi import codes
from emberjit.abi.codes import LEFT_NATIVE
from emberjit.abi.feedback import NO_RESULT, RESULTS_ON_STACK
from emberjit.abi.layout import Closure, FunctionHeader, State, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.fusion.forms import SCRATCH_SLOTS
from emberjit.native.emission.emitter import Emitter, Join, Stop, emits
from emberjit.native.emission.exits import OUTCOME, emit_return
from emberjit.native.emission.ssa import NOTHING, STACK, Held, held
from emberjit.native.job import ONE
from emberjit.native.types import ANY, BOUND, BUILTIN, CLOSURE, INTEGER, LIST

_VARARG_HEADER: Final = 2


def place(e: Emitter, first: int, values: Sequence[Held]) -> str:
    """Puts values in the stack, where an open list is already. Gives how many there are."""
    for slot, value in enumerate(values, first):
        if value.types != LIST:
            e.store_value(e.slot(slot), STACK, value)
    if values and values[-1].types == LIST:
        return e.integer("add", values[-1].payload, len(values) - 1)
    return str(len(values))


def slots_on(e: Emitter, pointer: str, count: str) -> str:
    return e.at(pointer, e.integer("mul", count, Value.SIZE))


def function_address(e: Emitter, function: int) -> int:
    return e.job.code.prepared.address + e.job.code.prepared.entries[function]


def extra_count(e: Emitter) -> str:
    return e.value_at(e.slot(-_VARARG_HEADER), STACK, INTEGER).payload


def extra_arguments(e: Emitter, count: str) -> str:
    return slots_on(e, e.slot(-_VARARG_HEADER), e.integer("sub", 0, count))


def _call_any(e: Emitter, callee: str, count: str, frame: str) -> str:
    e.makes_calls = True
    e.set("%vm", State, fuel=e.settle_fuel())
    return e.kernel("call_from_native", "i64", f"ptr {callee}", f"i64 {count}", f"ptr {frame}")


def call_in_stack(e: Emitter, callee: int, count: str) -> str:
    """Gives the number of results, or a status."""
    return _call_any(e, e.slot(callee), count, e.frame(1))


def _leave_unless(e: Emitter, condition: str, callee: int, count: str) -> None:
    rare, onward = e.new_label(), e.new_label()
    e.branch(condition, onward, rare, (2000, 1))
    e.begin(rare)
    e.leave_waiting(e.kernel("deliver_later", "i64", f"ptr {e.slot(callee)}", f"i64 {count}", f"ptr {e.frame(1)}"))
    e.begin(onward)


def take_counted(e: Emitter, callee: int, count: str, wanted: int, detail: str | None = None) -> list[Held]:
    """Takes results from the stack, and pays for them."""
    _leave_unless(e, e.compare("eq", count, 1) if detail == ONE else e.compare("sge", count, 0), callee, count)
    e.fuel, e.owed = e.integer("sub", e.state("fuel"), e.integer("lshr", count, 2)), 0
    if detail == ALL:
        return [Held(LIST, "0", count)]
    values = [e.value_at(e.slot(callee + index), STACK) for index in range(wanted)]
    tags = [e.select(e.compare("sgt", count, index), value.tag, codes.NIL) for index, value in enumerate(values)]
    return [value._replace(tag=tag) for value, tag in zip(values, tags, strict=True)]


def _entry_of(e: Emitter, op: Op, values: list[Held], callee: int, otherwise: str) -> str:
    """The native code to call, once the arguments are as the function wants them. If there is none, goes elsewhere."""
    job, known = e.job, e.job.callees.get(op)
    if known is None or job.program.functions[known].is_vararg:
        function = e.put(f"inttoptr i64 {e.get(e.heap(values[0].payload), Closure, 'function')} to ptr")
        e.go_unless(
            e.compare("eq", e.get(function, FunctionHeader, "arity", is_fixed=True), len(values) - 1), otherwise
        )
        end = e.at(e.slot(callee + 1), e.get(function, FunctionHeader, "frame_bytes", is_fixed=True))
        e.go_unless(e.compare("sle", e.offset(end), e.state("stack_limit")), otherwise)
    else:
        e.extent = max(e.extent, callee + 1 + job.program.max_depths[known] + SCRATCH_SLOTS)
        place(e, callee + len(values), [NOTHING] * (job.program.functions[known].parameters + 1 - len(values)))
        if known == job.root.function and not job.is_loop_entry:
            return "@unit"
        function = f"inttoptr (i64 {function_address(e, known)} to ptr)"
    address = e.get(function, FunctionHeader, "native")
    e.go_unless(e.compare("ne", address, 0), otherwise)
    return e.put(f"inttoptr i64 {address} to ptr")


def _gives_at_most_one(e: Emitter, function: int) -> bool:
    own = e.job.program.functions[function]
    instructions = map(decode, e.job.program.code[own.start : own.end].tolist())
    return not any(opcode == RETURN_OPEN or (opcode == RETURN and count > 1) for opcode, count, _ in instructions)


def _call_known(e: Emitter, op: Op, values: list[Held]) -> list[Held]:
    """Anything but the usual outcome is left to the interpreter, which keeps the code short."""
    callee, missing, unusual, onward = e.origin.top, e.new_label(), e.new_label(), e.new_label()
    fuel, waiting = e.settle_fuel(), Stop(e, e.origin, is_waiting=True)
    entry, e.makes_calls = _entry_of(e, op, values, callee, missing), True
    outcome = e.put(f"call {OUTCOME} {entry}(ptr %vm, ptr {e.slot(callee + 1)}, ptr {e.frame(1)}, i64 {fuel})")
    code, payload, e.fuel = (e.put(f"extractvalue {OUTCOME} {outcome}, {index}") for index in range(3))
    e.branch(e.compare("ult", code, NO_RESULT if op.detail == ONE else RESULTS_ON_STACK), onward, unusual, (2000, 1))
    e.begin(unusual)
    arguments = f"ptr {e.slot(callee)}", f"ptr {e.frame(1)}", f"i64 {code}", f"i64 {payload}", f"i64 {e.fuel}"
    status, failed = e.kernel("abandon_call", "i64", *arguments), e.new_label()
    e.go_unless(e.compare("sge", code, 0), failed, is_rare=False)
    e.leave_waiting(status, waiting, "other results")
    e.begin(failed)
    e.leave_waiting(status, waiting)
    if entry != "@unit":
        e.begin(missing)
        call = f"ptr {e.slot(callee)}", f"ptr {e.frame(1)}", f"i64 {len(values) - 1}", f"i64 {fuel}"
        e.leave_waiting(e.kernel("postpone_call", "i64", *call), waiting)
    e.begin(onward)
    return [Held(ANY, code if op.detail == ONE else e.integer("and", code, NO_RESULT - 1), payload)] * len(op.results)


def _call_directly(e: Emitter, op: Op, values: list[Held]) -> list[Held]:
    callee, wanted, fuel = e.origin.top, len(op.results), e.settle_fuel()
    general, unusual, counted, done = e.new_label(), e.new_label(), Join(e, [INTEGER]), Join(e, [ANY] * wanted)
    entry, e.makes_calls = _entry_of(e, op, values, callee, general), True
    outcome = e.put(f"call {OUTCOME} {entry}(ptr %vm, ptr {e.slot(callee + 1)}, ptr {e.frame(1)}, i64 {fuel})")
    code, payload, e.fuel = (e.put(f"extractvalue {OUTCOME} {outcome}, {index}") for index in range(3))
    if wanted <= 1 and op.detail != ALL:
        e.go_unless(e.compare("ult", code, NO_RESULT if op.detail == ONE else RESULTS_ON_STACK), unusual)
        tag = code if op.detail == ONE else e.integer("and", code, NO_RESULT - 1)
        done.arrive(*[Held(ANY, tag, payload)] * wanted)
        e.begin(unusual)
    arguments = f"ptr {e.slot(callee)}", f"i64 {code}", f"i64 {payload}", f"i64 {e.fuel}"
    counted.arrive(held(INTEGER, e.kernel("take_results", "i64", *arguments)))
    e.begin(general)
    e.fuel = fuel
    counted.arrive(held(INTEGER, call_in_stack(e, callee, str(len(values) - 1))))
    results = take_counted(e, callee, counted.enter()[0].payload, wanted, op.detail)
    if not done.arrivals:
        return results
    done.arrive(*results)
    return done.enter()


@emits("call", variants=("", "closure", "known"))
def _call(e: Emitter, op: Op) -> None:
    values, callee = e.operands(op), e.origin.top
    count = place(e, callee, values)
    known = e.job.callees.get(op)
    wants_one = len(op.results) <= 1 and op.detail != ALL
    if (
        known is not None
        and wants_one
        and not e.job.program.functions[known].is_vararg
        and _gives_at_most_one(e, known)
    ):
        results = _call_known(e, op, values)
    elif op.variant:
        results = _call_directly(e, op, values)
    else:
        count = call_in_stack(e, callee, e.integer("sub", count, 1))
        if e.job.opcode_of(op) == FOR_IN_CALL:
            # The interpreter does `next` without a call, and so never pauses just after it.
            is_next = e.both(e.has_type(values[0], BUILTIN), e.compare("eq", e.bits(values[0]), codes.BUILTIN_NEXT))
            has_run_out = e.both(is_next, e.compare("eq", count, codes.DELIVER))
            e.require(e.negate(has_run_out), "fuel", is_routine=True, is_last=True)
        results = take_counted(e, callee, count, len(op.results), op.detail)
    e.give(op, *results)
    e.had_effect()
    e.fuel_test = str(LEFT_NATIVE)


def _return_from_stack(e: Emitter, first: str, count: str, fuel: str) -> None:
    if not count.isdigit():
        e.go_unless(e.compare("eq", count, 1), others := e.new_label(), is_rare=False)
        only = e.value_at(first, STACK)
        emit_return(e, only.tag, only.payload, fuel)
        e.begin(others)
    e.set("%vm", State, callee=e.offset(first), top=e.offset(slots_on(e, first, count)))
    emit_return(e, RESULTS_ON_STACK, "0", fuel)


@emits("return")
def _return(e: Emitter, op: Op) -> None:
    """Whoever takes the results pays for them, but there must be fuel for that."""
    values = e.operands(op)
    if not values:
        emit_return(e, NO_RESULT, "0", e.settle_fuel())
    elif len(values) == 1 and values[0].types != LIST:
        emit_return(e, values[0].tag, e.bits(values[0]), e.settle_fuel())
    else:
        e.margin += len(values) >> 2
        fuel = e.settle_fuel()
        if values[-1].types == LIST:
            e.pay(e.integer("lshr", values[-1].payload, VALUES_SHIFT))
        _return_from_stack(e, e.slot(e.origin.top), place(e, e.origin.top, values), fuel)


def _replace_frame(e: Emitter, op: Op, values: list[Held]) -> None:
    function, general = e.job.program.functions[e.origin.scope.function], e.new_label()
    if function.is_vararg or values[-1].types == LIST:
        count, target = place(e, e.origin.top, values), e.slot(-1)
        if function.is_vararg:
            target = e.at(extra_arguments(e, extra_count(e)), -(function.parameters + 1) * Value.SIZE)
        size, source = e.integer("mul", count, Value.SIZE), e.slot(e.origin.top)
        e.call("llvm.memmove.p0.p0.i64", "void", f"ptr {target}", f"ptr {source}", f"i64 {size}", "i1 false")
    else:
        count, target, fuel = place(e, -1, values), e.slot(-1), e.settle_fuel()
        entry = _entry_of(e, op, values, -1, general)
        outcome = e.put(f"musttail call {OUTCOME} {entry}(ptr %vm, ptr %base, ptr %frame, i64 {fuel})")
        e.do(f"ret {OUTCOME} {outcome}")
        e.begin(general)
    results, failed = _call_any(e, target, e.integer("sub", count, 1), "%frame"), e.new_label()
    e.go_unless(e.compare("sge", results, 0), failed)
    _return_from_stack(e, target, results, e.state("fuel"))
    e.begin(failed)
    emit_return(e, results, "0", "0")


@emits("tail_call", variants=("", "closure", "known", "builtin"))
def _tail_call(e: Emitter, op: Op) -> None:
    """As in the interpreter, a built-in is called from this frame, and only a closure replaces it."""
    values, callee, other, fuel = e.operands(op), e.origin.top, e.new_label(), e.settle_fuel()
    if values[0].types & CLOSURE:
        e.go_unless(e.has_type(values[0], CLOSURE), other, is_rare=False)
        _replace_frame(e, op, values)
        e.begin(other)
        e.fuel = fuel
    e.require(e.has_type(values[0], BUILTIN | BOUND), "not a function")
    count = call_in_stack(e, callee, e.integer("sub", place(e, callee, values), 1))
    _leave_unless(e, e.compare("sge", count, 0), callee, count)
    _return_from_stack(e, e.slot(callee), count, e.state("fuel"))


@emits("vararg")
def _vararg(e: Emitter, op: Op) -> None:
    count = extra_count(e)
    first = extra_arguments(e, count)
    if op.detail != ALL:
        # Past the last one lie the header and the frame, so reading there is harmless.
        values = [e.value_at(e.at(first, index * Value.SIZE), STACK) for index in range(len(op.results))]
        tags = [e.select(e.compare("sgt", count, index), value.tag, codes.NIL) for index, value in enumerate(values)]
        e.give(op, *(value._replace(tag=tag) for value, tag in zip(values, tags, strict=True)))
        return
    target = e.slot(op.results[0])
    e.require(e.compare("sle", e.offset(slots_on(e, target, count)), e.state("stack_limit")), "stack", is_routine=True)
    e.pay(e.integer("lshr", count, VALUES_SHIFT))
    size = e.integer("mul", count, Value.SIZE)
    e.call("llvm.memmove.p0.p0.i64", "void", f"ptr {target}", f"ptr {first}", f"i64 {size}", "i1 false")
    e.give(op, Held(LIST, "0", count))
