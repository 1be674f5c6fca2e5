"""Runs an operation through the interpreter's own slow path, with its operands in the VM's stack."""

from collections.abc import Sequence
from typing import Final

from emberc.ir.graph import Op
from emberjit.abi.codes import EXECUTE, INVOKE, LEFT_NATIVE, NEXT, RETRY
from emberjit.abi.layout import State, Value
from emberjit.fusion.forms import INSTRUCTION, KEEP_TRUTH
from emberjit.native.emission.calls import call_in_stack, place, take_counted
from emberjit.native.emission.emitter import Emitter, Join
from emberjit.native.emission.ssa import STACK, SsaValue
from emberjit.native.types import ANY

_FINISHED: Final = sum(1 << -status for status in (NEXT, RETRY, EXECUTE))


def _stand_in(emitter: Emitter, result: int, live: int, results: int) -> str:
    """Returns the address of a made-up instruction.

    A slow path finishes the instruction at `pc`, so it is given one that puts the result where it is wanted.
    """
    data = INSTRUCTION.pack(0, result * Value.SIZE, 0, 0, 0, results, live, 0, 0, 0)
    name = f"@instruction.{result}.{live}.{abs(results)}"
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    emitter.declarations[name] = f'{name} = internal constant [{len(data)} x i8] c"{escaped}", align 8'
    return f"ptrtoint (ptr {name} to i64)"


def run_kernel(
    emitter: Emitter, kernel: str, arguments: Sequence[str], result: int, live: int, results: int = 1
) -> str:
    """Calls a slow path, and returns its status.

    `result` is a slot and `live` a number of bytes, both counted from the operation's top.
    """
    emitter.set_state(pc=_stand_in(emitter, result, live, results), fuel=emitter.settle_fuel())
    emitter.set(
        "%vm", State, base=emitter.offset(emitter.slot(emitter.origin.top)), frame=emitter.offset(emitter.frame(0))
    )
    status = emitter.kernel(kernel, "i64", *arguments)
    emitter.fuel = emitter.state("fuel")
    return status


def has_finished(emitter: Emitter, status: str) -> str:
    """Tests whether a status says that the slow path finished its instruction."""
    # A status is a small negative number, so one bit of a mask can stand for each.
    return emitter.has_bits(emitter.integer("shl", 1, emitter.integer("sub", 0, status)), _FINISHED)


def after_store(emitter: Emitter, status: str) -> None:
    """Has the next checkpoint test the fuel as the interpreter would, after a store whose cost varies."""
    emitter.had_effect()
    emitter.fuel_test = emitter.select(emitter.compare("eq", status, EXECUTE), EXECUTE, LEFT_NATIVE)


def slow_path(emitter: Emitter, op: Op, kernel: str, values: Sequence[SsaValue], event: int | None = None) -> SsaValue:
    """Runs an operation in a kernel, and returns its result, which for a comparison is whatever its metamethod gave.

    If a metamethod must be called, a `plain` operation leaves that to the interpreter.
    """
    top = emitter.origin.top
    count = len(values)
    is_store = not op.results
    place(emitter, top, values)
    arguments = [
        *([] if event is None else [f"i64 {event}"]),
        *(f"ptr {emitter.slot(top + index)}" for index in range(count)),
    ]
    results = KEEP_TRUTH if kernel in ("order", "equality") else 1
    status = run_kernel(emitter, kernel, arguments, count, (count + 1) * Value.SIZE, results)
    fuel = emitter.fuel
    calls = emitter.new_label()
    done = Join(emitter, [ANY, ANY])
    if not op.variant:
        emitter.go_unless(emitter.compare("ne", status, INVOKE), calls)
    emitter.require(has_finished(emitter, status), "slow path", is_last=is_store)
    if not is_store:
        emitter.test_fuel()
    result = emitter.value_at(emitter.slot(top + count), STACK)
    if op.variant:
        if is_store:
            after_store(emitter, status)
        return result
    done.arrive(result, SsaValue(ANY, "0", status))
    emitter.begin(calls)
    emitter.fuel = fuel
    callee = top + count + 1
    given = call_in_stack(emitter, callee, "3" if is_store else "2")
    (result,) = take_counted(emitter, callee, given, 1, is_free=is_store or results == KEEP_TRUTH)
    done.arrive(result, SsaValue(ANY, "0", str(NEXT)))
    result, outcome = done.enter()
    if is_store:
        after_store(emitter, outcome.payload)
    else:
        emitter.had_effect()
        emitter.fuel_test = str(LEFT_NATIVE)
    return result
