"""Writes calls, requests to the host, and the operations that throw and catch exceptions."""

from collections.abc import Sequence

from emberc.ir.graph import Op
from emberjit.abi.wasm import layout, numerics
from emberjit.abi.wasm.forms import atomic_word, request_word
from emberjit.abi.wasm.layout import WasmBody, WasmFiber, WasmFunction
from emberjit.wasm.tiers.emission.frame import Frame
from emberjit.wasm.tiers.emission.storage import load_element
from emberjit.wasm.tiers.emission.unit import returned, typed
from emberkit.llvm_writer import offset_of


def _call_directly(frame: Frame, callee: int, arguments: Sequence[str]) -> list[str]:
    """Calls a helper with typed values, and returns its results. The fuel may be `UNWINDING` then."""
    unit = frame.unit
    parameters, results = unit.module.signature_of(callee)
    shape = returned(results)
    common = f"ptr %fiber, ptr {frame.record_of(callee)}, i64 {frame.fuel}, i64 %depth"
    whole = unit.put(f"notail call fastcc {shape} @direct{callee}({common}{typed(parameters, arguments)})")
    frame.fuel, *values = (unit.put(f"extractvalue {shape} {whole}, {at}") for at in range(len(results) + 1))
    return values


def _chosen_callee(frame: Frame, signature: int, table: int, choice: str) -> str:
    """Loads the target of an indirect call, and traps unless it has the signature."""
    unit = frame.unit
    address = load_element(frame, table, choice, layout.NO_SUCH_ELEMENT)
    frame.trap_if(unit.compare("eq", address, 0), layout.NULL_ELEMENT)
    callee = unit.put(f"inttoptr i64 {address} to ptr")
    found = unit.get(callee, WasmFunction, "signature", is_fixed=True)
    frame.trap_if(unit.compare("ne", found, unit.symbol_word(f"signature.{signature}")), layout.WRONG_SIGNATURE)
    return callee


def _enter(frame: Frame, op: Op, callee: str) -> None:
    """Calls a function through its record, and then makes any tail call that it has left."""
    unit = frame.unit
    body = unit.put(f"inttoptr i64 {unit.get(callee, WasmFunction, 'body')} to ptr")
    entry = unit.put(f"inttoptr i64 {unit.get(body, WasmBody, 'entry')} to ptr")
    frame.fuel = unit.put(f"call i64 {entry}(ptr %fiber, ptr {callee}, ptr %passed, i64 {frame.fuel}, i64 %depth)")
    if op.name == "call" and not unit.may_tail_call(op.detail):
        frame.unwind_if_failed(op)
        return
    with frame.rarely_if(frame.is_fuel_negative()):
        arguments = "ptr %fiber", "ptr %passed", f"i64 {frame.fuel}", "i64 %depth"
        frame.fuel = unit.call("ember_wasm_make_tail_calls", "i64", *arguments, attributes="cold")
        frame.unwind_if_failed(op)


def emit_call(frame: Frame, op: Op, operands: list[str]) -> Sequence[str]:
    """Writes a call or a tail call, and returns its results."""
    unit = frame.unit
    takes, gives = op.origin.signature
    is_tail = op.name.startswith("return")
    named, refund = op.detail if is_tail else (op.detail, 0)
    if op.name == "call" and named in unit.direct:
        results = _call_directly(frame, named, operands)
        frame.unwind_if_failed(op)
        return results
    if op.name.endswith("indirect"):
        callee = _chosen_callee(frame, named[0], named[1], operands.pop())
    else:
        callee = frame.record_of(named)
    if is_tail:
        frame.write_slots(unit.at("%fiber", offset_of(WasmFiber, "values")), takes, operands)
        frame.pay(refund)
        unit.set("%fiber", WasmFiber, tail_callee=unit.put(f"ptrtoint ptr {callee} to i64"), fuel=frame.fuel)
        frame.give(layout.TAIL_CALLING)
        return ()
    frame.pass_operands(op, operands)
    _enter(frame, op, callee)
    return frame.read_slots("%passed", gives)


def emit_request(frame: Frame, op: Op, operands: list[str]) -> Sequence[str]:
    """Writes an instruction that the host carries out, and returns its results."""
    word = request_word(op.name, *(op.detail if isinstance(op.detail, tuple) else (op.detail,)))
    frame.pass_operands(op, operands)
    frame.call_or_leave("wasm_request", "ptr %passed", f"i64 {frame.fuel}", f"i64 {word}", attributes="")
    return frame.read_slots("%passed", op.origin.signature.results)


def emit_atomic(frame: Frame, op: Op, operands: list[str]) -> Sequence[str]:
    """Writes an atomic access, as a call of its kernel, and returns its result."""
    word = atomic_word(op.name, *op.detail)
    frame.pass_operands(op, operands)
    frame.call_or_leave("wasm_access_atomically", "ptr %passed", f"i64 {frame.fuel}", f"i64 {word}", attributes="")
    return frame.read_slots("%passed", op.origin.signature.results)


def emit_throw(frame: Frame, op: Op, operands: list[str]) -> None:
    """Writes `throw`, `throw_ref`, or the `rethrow` that ends a handler."""
    unit = frame.unit
    fuel = f"i64 {frame.fuel}"
    if op.name == "throw":
        frame.pass_operands(op, operands)
        unit.call(
            "ember_wasm_throw", "void", "ptr %fiber", f"ptr {unit.listed('tags', op.detail)}", "ptr %passed", fuel
        )
    elif op.name == "throw_ref":
        unit.call("ember_wasm_throw_ref", "void", "ptr %fiber", "ptr %function", f"i64 {operands[0]}", fuel)
    else:
        unit.set("%fiber", WasmFiber, fuel=frame.fuel)
    frame.unwind(op)


def emit_catch(frame: Frame, op: Op) -> Sequence[str]:
    """Writes a part of a handler, and returns what that takes from the exception in flight."""
    unit = frame.unit
    if op.name == "catch.test":
        tag = unit.put(f"ptrtoint ptr {unit.listed('tags', op.detail)} to i64")
        return [unit.put(f"zext i1 {unit.compare('eq', unit.get('%fiber', WasmFiber, 'tag'), tag)} to i32")]
    if op.name == "catch.values":
        return frame.read_slots(unit.at("%fiber", offset_of(WasmFiber, "payload")), op.origin.signature.results)
    frame.call_or_leave("wasm_refer_to_exception", f"i64 {frame.fuel}")
    return [numerics.from_word(unit.put, "exnref", unit.get("%fiber", WasmFiber, "handle"))]
