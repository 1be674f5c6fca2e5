"""Emits calls and returns. Arguments go through the VM's stack, and a single result comes back in registers."""

from collections.abc import Sequence
from typing import Final

from emberc.bytecode.opcodes import FOR_IN_CALL
from emberc.ir.graph import Op
from emberc.ir.lowering import ALL
from emberjit.abi import codes
from emberjit.abi.codes import LEFT_NATIVE
from emberjit.abi.feedback import NO_RESULT, RESULTS_ON_STACK
from emberjit.abi.layout import Closure, FunctionHeader, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.fusion.forms import SCRATCH_SLOTS
from emberjit.native.emission.emitter import DeoptState, Emitter, Join, emits
from emberjit.native.emission.exits import OUTCOME, emit_return
from emberjit.native.emission.ssa import NOTHING, STACK, SsaValue, ssa_value
from emberjit.native.job import ONE
from emberjit.native.records import function_symbol
from emberjit.native.types import ANY, BOUND, BUILTIN, CLOSURE, INTEGER, LIST
from emberkit.structs import WORD

_VARARG_HEADER: Final = 2
_PADDED_ARGUMENTS: Final = 4
"""A built-in finds this many nils after its arguments."""


def place(emitter: Emitter, first: int, values: Sequence[SsaValue]) -> str:
    """Puts values in the stack, where an open list is already. Gives how many there are."""
    for slot, value in enumerate(values, first):
        if value.types != LIST:
            emitter.store_value(emitter.slot(slot), STACK, value)
    if values and values[-1].types == LIST:
        return emitter.integer("add", values[-1].payload, len(values) - 1)
    return str(len(values))


def slots_on(emitter: Emitter, pointer: str, count: str) -> str:
    """Returns the address that is `count` values on from `pointer`."""
    return emitter.at(pointer, emitter.integer("mul", count, Value.SIZE))


def function_address(emitter: Emitter, function: int) -> str:
    """Returns the address of the header of one of the program's functions, as an integer."""
    emitter.named_functions.add(function)
    return emitter.symbol_word(function_symbol(function))


def extra_count(emitter: Emitter) -> str:
    """Loads the number of values in `...`."""
    return emitter.value_at(emitter.slot(-_VARARG_HEADER), STACK, INTEGER).payload


def extra_arguments(emitter: Emitter, count: str) -> str:
    """Returns the address of the first value in `...`. They lie beneath the frame's header."""
    return slots_on(emitter, emitter.slot(-_VARARG_HEADER), emitter.integer("sub", 0, count))


def _call_any(emitter: Emitter, kernel: str, callee: str, count: str, frame: str) -> str:
    emitter.makes_calls = True
    emitter.set_state(fuel=emitter.settle_fuel())
    return emitter.kernel(kernel, "i64", f"ptr {callee}", f"i64 {count}", f"ptr {frame}")


def call_in_stack(emitter: Emitter, callee: int, count: str) -> str:
    """Calls the value in slot `callee` with the `count` arguments above it. Returns a count of results, or a status."""
    return _call_any(emitter, "call_from_native", emitter.slot(callee), count, emitter.frame(1))


def _call_builtin(emitter: Emitter, builtin: SsaValue, count: int) -> str:
    """Does what `call_in_stack` does, for a plain built-in at the operation's top, with no kernel in between."""
    callee = emitter.origin.top
    first, end, frame = emitter.slot(callee), emitter.slot(callee + 1 + count), emitter.frame(1)
    fuel = emitter.settle_fuel()
    emitter.makes_calls = True
    place(emitter, callee + 1 + count, [NOTHING] * _PADDED_ARGUMENTS)
    emitter.set_state(callee=emitter.offset(first), top=emitter.offset(end), frame=emitter.offset(frame), fuel=fuel)
    table = emitter.put(f"inttoptr i64 {emitter.state('builtins', is_fixed=True)} to ptr")
    address = emitter.load(emitter.at(table, emitter.integer("mul", builtin.payload, WORD)), "q", None)
    entry = emitter.put(f"inttoptr i64 {address} to ptr")
    outcome = emitter.put(f"call i64 {entry}(ptr %vm, ptr {emitter.slot(callee + 1)}, i64 {count})")
    # A status is negative, so as an unsigned number it costs more fuel than there can be.
    left = emitter.integer("sub", emitter.state("fuel"), emitter.integer("lshr", outcome, VALUES_SHIFT))
    unusual = emitter.new_label()
    done = Join(emitter, [INTEGER])
    emitter.go_unless(emitter.compare("sge", left, codes.NATIVE_FUEL_MARGIN), unusual)
    done.arrive(ssa_value(INTEGER, outcome))
    emitter.begin(unusual)
    arguments = f"ptr {first}", f"ptr {frame}", f"i64 {outcome}", f"i64 {fuel}"
    done.arrive(ssa_value(INTEGER, emitter.kernel("finish_builtin_call", "i64", *arguments)))
    return done.enter()[0].payload


def _call_placed(emitter: Emitter, values: list[SsaValue], count: str) -> str:
    """Calls the `count` values that are in place from the operation's top. Returns a count of results, or a status."""
    if values[0].types == BUILTIN and values[-1].types != LIST:
        return _call_builtin(emitter, values[0], len(values) - 1)
    return call_in_stack(emitter, emitter.origin.top, emitter.integer("sub", count, 1))


def _leave_if_unfinished(emitter: Emitter, count: str, waiting: DeoptState | None = None) -> None:
    """Lets the interpreter finish a call whose outcome is a status."""
    with emitter.rarely_unless(emitter.compare("sge", count, 0)):
        emitter.leave_waiting(count, waiting)


def _first_values(emitter: Emitter, first: str, count: str, wanted: int) -> list[SsaValue]:
    """Loads `wanted` values from the stack, of which those past `count` become nil."""
    values = (emitter.value_at(emitter.at(first, index * Value.SIZE), STACK) for index in range(wanted))
    return [emitter.or_nil(emitter.compare("sgt", count, index), value) for index, value in enumerate(values)]


def _move_slots(emitter: Emitter, target: str, source: str, count: str) -> None:
    size = emitter.integer("mul", count, Value.SIZE)
    emitter.call("llvm.memmove.p0.p0.i64", "void", f"ptr {target}", f"ptr {source}", f"i64 {size}", "i1 false")


def take_counted(
    emitter: Emitter, callee: int, count: str, wanted: int, detail: str | None = None, is_free: bool = False
) -> list[SsaValue]:
    """Takes results from the stack, and pays for them. Those of a store's or a comparison's metamethod are free."""
    waiting = DeoptState(emitter, emitter.origin, is_waiting=True)
    _leave_if_unfinished(emitter, count, waiting)
    if detail == ONE:
        with emitter.rarely_unless(emitter.compare("eq", count, 1)):
            arguments = f"ptr {emitter.slot(callee)}", f"i64 {count}", f"ptr {emitter.frame(1)}"
            emitter.leave_waiting(emitter.kernel("deliver_later", "i64", *arguments), waiting, "other results")
    emitter.fuel = emitter.state("fuel")
    if not is_free:
        emitter.fuel = emitter.integer("sub", emitter.fuel, emitter.integer("lshr", count, VALUES_SHIFT))
    emitter.owed = 0
    if detail == ALL:
        return [SsaValue(LIST, "0", count)]
    return _first_values(emitter, emitter.slot(callee), count, wanted)


def _entry_of(emitter: Emitter, op: Op, values: list[SsaValue], callee: int, otherwise: str) -> str:
    """Returns the callee's native code, once the arguments are as it wants them. Without any, goes to `otherwise`."""
    job = emitter.job
    known = emitter.job.callees.get(op)
    if known is None or job.program.functions[known].is_vararg:
        function = emitter.put(
            f"inttoptr i64 {emitter.get(emitter.heap(values[0].payload), Closure, 'function')} to ptr"
        )
        emitter.go_unless(
            emitter.compare("eq", emitter.get(function, FunctionHeader, "arity", is_fixed=True), len(values) - 1),
            otherwise,
        )
        end = emitter.at(emitter.slot(callee + 1), emitter.get(function, FunctionHeader, "frame_bytes", is_fixed=True))
        emitter.go_unless(emitter.compare("sle", emitter.offset(end), emitter.state("stack_limit")), otherwise)
    else:
        emitter.extent = max(emitter.extent, callee + 1 + job.program.max_depths[known] + SCRATCH_SLOTS)
        place(emitter, callee + len(values), [NOTHING] * (job.program.functions[known].parameters + 1 - len(values)))
        if known == job.root.function and not job.is_loop_entry:
            return "@unit"
        function = f"inttoptr (i64 {function_address(emitter, known)} to ptr)"
    address = emitter.get(function, FunctionHeader, "native")
    emitter.go_unless(emitter.compare("ne", address, 0), otherwise)
    return emitter.put(f"inttoptr i64 {address} to ptr")


def _call_native(emitter: Emitter, entry: str, fuel: str) -> tuple[str, str]:
    """Calls native code with the arguments above the operation's top. Returns the `Outcome`'s code and payload."""
    emitter.makes_calls = True
    base = emitter.slot(emitter.origin.top + 1)
    outcome = emitter.put(f"call {OUTCOME} {entry}(ptr %vm, ptr {base}, ptr {emitter.frame(1)}, i64 {fuel})")
    code, payload, emitter.fuel = (emitter.put(f"extractvalue {OUTCOME} {outcome}, {index}") for index in range(3))
    return code, payload


def _is_in_registers(emitter: Emitter, op: Op, code: str) -> str:
    """Tests that an outcome is one result, or none if the call allows that. A status is negative, and so fails."""
    return emitter.compare("ult", code, NO_RESULT if op.detail == ONE else RESULTS_ON_STACK)


def _register_results(emitter: Emitter, op: Op, code: str, payload: str) -> list[SsaValue]:
    # `NO_RESULT` is a power of two above every tag, so the mask turns it into nil's tag and keeps the others.
    return [SsaValue(ANY, code if op.detail == ONE else emitter.integer("and", code, NO_RESULT - 1), payload)] * len(
        op.results
    )


def _call_directly(emitter: Emitter, op: Op, values: list[SsaValue]) -> list[SsaValue]:
    """Calls a closure's native code if it has any, and otherwise goes through the kernels."""
    callee = emitter.origin.top
    wanted = len(op.results)
    fuel = emitter.settle_fuel()
    general = emitter.new_label()
    unusual = emitter.new_label()
    counted = Join(emitter, [INTEGER])
    done = Join(emitter, [ANY] * wanted)
    entry = _entry_of(emitter, op, values, callee, general)
    code, payload = _call_native(emitter, entry, fuel)
    if wanted <= 1 and op.detail != ALL:
        emitter.go_unless(_is_in_registers(emitter, op, code), unusual)
        done.arrive(*_register_results(emitter, op, code, payload))
        emitter.begin(unusual)
    places = f"ptr {emitter.slot(callee)}", f"ptr {emitter.frame(1)}"
    outcome = f"i64 {code}", f"i64 {payload}", f"i64 {emitter.fuel}"
    counted.arrive(ssa_value(INTEGER, emitter.kernel("finish_native_call", "i64", *places, *outcome)))
    if entry != "@unit":
        emitter.begin(general)
        emitter.fuel = fuel
        counted.arrive(ssa_value(INTEGER, call_in_stack(emitter, callee, str(len(values) - 1))))
    results = take_counted(emitter, callee, counted.enter()[0].payload, wanted, op.detail)
    if not done.arrivals:
        return results
    done.arrive(*results)
    return done.enter()


@emits("call", variants=("", "closure", "known"))
def _call(emitter: Emitter, op: Op) -> list[SsaValue]:
    values = emitter.operands(op)
    callee = emitter.origin.top
    count = place(emitter, callee, values)
    if op.variant:
        results = _call_directly(emitter, op, values)
    else:
        count = _call_placed(emitter, values, count)
        if emitter.job.opcode_of(op) == FOR_IN_CALL:
            # The interpreter does `next` without a call, and so never pauses just after it.
            is_next = emitter.both(
                emitter.has_type(values[0], BUILTIN), emitter.compare("eq", emitter.bits(values[0]), codes.BUILTIN_NEXT)
            )
            has_run_out = emitter.both(is_next, emitter.compare("eq", count, codes.DELIVER))
            emitter.require(emitter.negate(has_run_out), "fuel", is_routine=True, is_last=True)
        results = take_counted(emitter, callee, count, len(op.results), op.detail)
    emitter.had_effect()
    emitter.fuel_test = str(LEFT_NATIVE)
    return results


def _return_from_stack(emitter: Emitter, first: str, count: str, fuel: str) -> None:
    if not count.isdigit():
        emitter.go_unless(emitter.compare("eq", count, 1), others := emitter.new_label(), is_rare=False)
        only = emitter.value_at(first, STACK)
        emit_return(emitter, only.tag, only.payload, fuel)
        emitter.begin(others)
    emitter.set_state(callee=emitter.offset(first), top=emitter.offset(slots_on(emitter, first, count)))
    emit_return(emitter, RESULTS_ON_STACK, "0", fuel)


@emits("return")
def _return(emitter: Emitter, op: Op) -> None:
    """Emits a return. Whoever takes the results pays for them, but there must be fuel for that."""
    values = emitter.operands(op)
    if not values:
        emit_return(emitter, NO_RESULT, "0", emitter.settle_fuel())
    elif len(values) == 1 and values[0].types != LIST:
        emit_return(emitter, values[0].tag, emitter.bits(values[0]), emitter.settle_fuel())
    else:
        emitter.margin += len(values) >> VALUES_SHIFT
        fuel = emitter.settle_fuel()
        if values[-1].types == LIST:
            emitter.pay(emitter.integer("lshr", values[-1].payload, VALUES_SHIFT))
        _return_from_stack(emitter, emitter.slot(emitter.origin.top), place(emitter, emitter.origin.top, values), fuel)


def _replace_frame(emitter: Emitter, op: Op, values: list[SsaValue]) -> None:
    """Tail-calls a closure, whose arguments take the place of the running function's."""
    function = emitter.job.program.functions[emitter.origin.scope.function]
    general = emitter.new_label()
    if function.is_vararg or values[-1].types == LIST:
        count = place(emitter, emitter.origin.top, values)
        target = emitter.slot(-1)
        if function.is_vararg:
            target = emitter.at(extra_arguments(emitter, extra_count(emitter)), -(function.parameters + 1) * Value.SIZE)
        _move_slots(emitter, target, emitter.slot(emitter.origin.top), count)
    else:
        count = place(emitter, -1, values)
        target = emitter.slot(-1)
        fuel = emitter.settle_fuel()
        entry = _entry_of(emitter, op, values, -1, general)
        outcome = emitter.put(f"musttail call {OUTCOME} {entry}(ptr %vm, ptr %base, ptr %frame, i64 {fuel})")
        emitter.do(f"ret {OUTCOME} {outcome}")
        emitter.begin(general)
    results = _call_any(emitter, "tail_call_from_native", target, emitter.integer("sub", count, 1), "%frame")
    failed = emitter.new_label()
    emitter.go_unless(emitter.compare("sge", results, 0), failed)
    _return_from_stack(emitter, target, results, emitter.state("fuel"))
    emitter.begin(failed)
    emit_return(emitter, results, "0", "0")


@emits("tail_call", variants=("", "closure", "known", "builtin"))
def _tail_call(emitter: Emitter, op: Op) -> None:
    """Emits a tail call.

    As in the interpreter, a built-in is called from this frame, and only a closure replaces it.
    """
    values = emitter.operands(op)
    callee = emitter.origin.top
    other = emitter.new_label()
    fuel = emitter.settle_fuel()
    if values[0].types & CLOSURE:
        emitter.go_unless(emitter.has_type(values[0], CLOSURE), other, is_rare=False)
        _replace_frame(emitter, op, values)
        emitter.begin(other)
        emitter.fuel = fuel
    emitter.require(emitter.has_type(values[0], BUILTIN | BOUND), "not a function")
    count = _call_placed(emitter, values, place(emitter, callee, values))
    _leave_if_unfinished(emitter, count)
    _return_from_stack(emitter, emitter.slot(callee), count, emitter.state("fuel"))


@emits("vararg")
def _vararg(emitter: Emitter, op: Op) -> list[SsaValue]:
    count = extra_count(emitter)
    first = extra_arguments(emitter, count)
    if op.detail != ALL:
        # Past the last one lie the header and the frame, so reading there is harmless.
        return _first_values(emitter, first, count, len(op.results))
    target = emitter.slot(op.results[0])
    emitter.require(
        emitter.compare("sle", emitter.offset(slots_on(emitter, target, count)), emitter.state("stack_limit")),
        "stack",
        is_routine=True,
    )
    emitter.pay(emitter.integer("lshr", count, VALUES_SHIFT))
    _move_slots(emitter, target, first, count)
    return [SsaValue(LIST, "0", count)]
