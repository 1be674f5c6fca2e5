"""Runs an operation through the interpreter's own slow path, with its operands in the VM's stack."""

from collections.abc import Sequence
from typing import Final

from emberc.ir.graph import Op
from emberjit.abi.codes import EXECUTE, INVOKE, LEFT_NATIVE, NEXT, RETRY
from emberjit.abi.layout import State, Value
from emberjit.fusion.forms import INSTRUCTION, KEEP_TRUTH
from emberjit.native.emission.calls import call_in_stack, place, take_counted
from emberjit.native.emission.emitter import Emitter, Join
from emberjit.native.emission.ssa import STACK, Held
from emberjit.native.types import ANY

_FINISHED: Final = sum(1 << -status for status in (NEXT, RETRY, EXECUTE))


def _stand_in(e: Emitter, result: int, live: int, results: int) -> str:
    """A slow path finishes the instruction at `pc`, so it is given one that puts the result where it is wanted."""
    data = INSTRUCTION.pack(0, result * Value.SIZE, 0, 0, 0, results, live, 0, 0, 0)
    name, escaped = f"@instruction.{result}.{live}.{abs(results)}", "".join(f"\\{byte:02x}" for byte in data)
    e.declarations[name] = f'{name} = internal constant [{len(data)} x i8] c"{escaped}", align 8'
    return f"ptrtoint (ptr {name} to i64)"


def run_kernel(e: Emitter, kernel: str, arguments: Sequence[str], result: int, live: int, results: int = 1) -> str:
    """Gives the status. `result` is a slot and `live` a number of bytes, both counted from the operation's top."""
    e.set("%vm", State, pc=_stand_in(e, result, live, results), fuel=e.settle_fuel())
    e.set("%vm", State, base=e.offset(e.slot(e.origin.top)), frame=e.offset(e.frame(0)))
    status = e.kernel(kernel, "i64", *arguments)
    e.fuel = e.state("fuel")
    return status


def has_finished(e: Emitter, status: str) -> str:
    return e.has_bits(e.integer("shl", 1, e.integer("sub", 0, status)), _FINISHED)


def after_store(e: Emitter, status: str) -> None:
    """The interpreter tests the fuel after a store whose cost grows with its operands."""
    e.had_effect()
    e.fuel_test = e.select(e.compare("eq", status, EXECUTE), EXECUTE, LEFT_NATIVE)


def slow_path(e: Emitter, op: Op, kernel: str, values: Sequence[Held], event: int | None = None) -> Held:
    """Gives the result, which for a comparison is whatever its metamethod gave.

    If a metamethod must be called, a `plain` operation leaves that to the interpreter.
    """
    top, count, is_store = e.origin.top, len(values), not op.results
    place(e, top, values)
    arguments = [
        *([] if event is None else [f"i64 {event}"]),
        *(f"ptr {e.slot(top + index)}" for index in range(count)),
    ]
    results = KEEP_TRUTH if kernel in ("order", "equality") else 1
    status = run_kernel(e, kernel, arguments, count, (count + 1) * Value.SIZE, results)
    fuel, calls, done = e.fuel, e.new_label(), Join(e, [ANY, ANY])
    if not op.variant:
        e.go_unless(e.compare("ne", status, INVOKE), calls)
    e.require(has_finished(e, status), "slow path", is_last=is_store)
    if not is_store:
        e.test_fuel()
    result = e.value_at(e.slot(top + count), STACK)
    if op.variant:
        if is_store:
            after_store(e, status)
        return result
    done.arrive(result, Held(ANY, "0", status))
    e.begin(calls)
    e.fuel, callee = fuel, top + count + 1
    (result,) = take_counted(e, callee, call_in_stack(e, callee, "3" if is_store else "2"), 1)
    done.arrive(result, Held(ANY, "0", str(NEXT)))
    result, outcome = done.enter()
    if is_store:
        after_store(e, outcome.payload)
    else:
        e.had_effect()
        e.fuel_test = str(LEFT_NATIVE)
    return result
