"""Writes one LLVM module from the IR of some functions.

Within it, calls pass typed values in registers, and LLVM may inline them. From outside, each function is entered
as the interpreter is. The module serves every instance, so it reaches all state through the function's record.
It may serve other processes too, so it holds no address: `signature.N` is a symbol that the loader fills in.

Each function is given `%given` fuel and `%allowed` more nested calls. It returns the fuel that is left, or else
`UNWINDING` or `TAIL_CALLING`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Final

from emberc.ir.graph import Block, Constant, Graph, Op
from emberc.wasm.lowering import Lowered
from emberc.wasm.operations import ACCESSES, ATOMICS, NUMERICS, REQUESTS, THROWS
from emberjit.abi.wasm import layout, numerics
from emberjit.abi.wasm.layout import WasmFiber, WasmFunction
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.conversion import from_word
from emberjit.wasm.tiers.complexity import is_too_complex
from emberjit.wasm.tiers.emission import calls, storage
from emberjit.wasm.tiers.emission.frame import FLOATS, Frame
from emberjit.wasm.tiers.emission.unit import UnitWriter, returned, typed
from emberkit.errors import Unsupported
from emberkit.llvm_writer import LINE_MARK

_ENTRY_PARAMETERS: Final = "ptr %fiber, ptr %function, ptr %values, i64 %given, i64 %allowed"


def emit_unit(functions: Mapping[int, Lowered], loop: Block | None = None, marks_lines: bool = False) -> str:
    """Writes the LLVM module. Its symbol `unit` enters the first function: at the start, or else at `loop`."""
    if any(map(is_too_complex, functions.values())):
        raise Unsupported("its jumps and loops carry too many values")
    unit = UnitWriter(functions, marks_lines)
    for index in unit.direct:
        _emit_direct(Frame(unit, index, is_direct=True))
    _emit_entry(Frame(unit, next(iter(functions)), is_direct=False), loop)
    return unit.text()


# Entries


def _emit_direct(frame: Frame) -> None:
    """Writes the form of a function that others in the unit call, with typed arguments."""
    parameters, results = frame.function.code.signature
    names = [f"%p{index}" for index in range(len(parameters))]
    frame.set_first(parameters, names)
    frame.fuel = "%given"
    if frame.index != next(iter(frame.unit.functions)):
        _pay_for_code(frame)
    _begin_call(frame)
    common = "ptr %fiber, ptr %instance, i64 %given, i64 %allowed"
    frame.finish(f"internal fastcc {returned(results)} @direct{frame.index}({common}{typed(parameters, names)})")


def _emit_entry(frame: Frame, loop: Block | None) -> None:
    """Writes the form of a function that is called from outside, with arguments or a loop's state in slots."""
    unit = frame.unit
    parameters, results = frame.function.code.signature
    unit.do(f"%instance = getelementptr i8, ptr {unit.pointer('%function', WasmFunction, 'instance')}, i64 0")
    frame.fuel = "%given"
    if loop is not None:
        kinds = (*frame.function.code.locals, *frame.function.loops[loop])
        frame.set_first(kinds, frame.read_slots("%slots", kinds))
        _emit_body(frame, loop)
    elif frame.index in unit.direct:
        values = calls.call_directly(frame, frame.index, frame.read_slots("%values", parameters), "%allowed")
        frame.give(frame.fuel, results, values)
    else:
        frame.set_first(parameters, frame.read_slots("%values", parameters))
        _begin_call(frame)
    frame.finish(f"i64 @unit({_ENTRY_PARAMETERS}{', ptr %slots' if loop else ''})")


def _pay_for_code(frame: Frame) -> None:
    """Has the host count this function against the instance's memory, since a direct call skips its entry."""
    unit = frame.unit
    with frame.rarely_if(unit.compare("eq", unit.get(frame.record(), WasmFunction, "is_paid_for"), 0)):
        frame.call_or_leave("wasm_pay_for_code", "i64 %given")


def _begin_call(frame: Frame) -> None:
    """Clears the locals, pays for the call and checks the depth, and then writes the body."""
    unit = frame.unit
    code = frame.function.code
    for index in range(len(code.signature.parameters), len(code.locals)):
        frame.set(index, code.locals[index], frame.hidden(code.locals[index], "zeroinitializer"))
    frame.pay(code.price)
    frame.trap_if(unit.compare("sle", "%allowed", 0), layout.TOO_DEEP)
    if any("call" in op.name for block in frame.function.blocks for op in block.ops):
        here = unit.put(f"ptrtoint ptr {unit.put('call ptr @llvm.addressofreturnaddress.p0()')} to i64")
        frame.trap_if(unit.compare("ult", here, unit.get("%fiber", WasmFiber, "stack_limit", True)), layout.TOO_DEEP)
    frame.refuel()
    _emit_body(frame, frame.function.blocks[0])


def _emit_body(frame: Frame, first: Block) -> None:
    """Writes the blocks that can be reached from `first`."""
    unit = frame.unit
    unit.do("%depth = sub i64 %allowed, 1")
    unit.go(frame.labels[first])
    for block in Graph(first, ()).blocks():
        frame.begin(frame.labels[block])
        for op in block.ops:
            if unit.marks_lines:
                unit.lines.append(f"{LINE_MARK}{op.origin.offset}")
            _emit_and_set(frame, op)
        if block.ops[-1].name.startswith("call"):
            unit.go(frame.labels[block.successors[-1]])


# Operations


def _is_ordinary(constant: Constant, kind: str) -> bool:
    """Tests whether a float constant is one that no rule of LLVM's treats as special."""
    size = abs(from_word(kind, constant.value))
    return math.isfinite(size) and size not in (0, 1)


def _emit_and_set(frame: Frame, op: Op) -> None:
    """Writes one operation, from reading its operands to setting its results."""
    takes, gives = op.origin.signature
    kinds = takes or ("i32",) * len(op.operands)
    operands = [frame.get(*each) for each in zip(op.operands, kinds, strict=True)]
    divisor = op.operands[1] if op.name in ("f32.div", "f64.div") else None
    if isinstance(divisor, Constant) and _is_ordinary(divisor, kinds[1]):
        # LLVM may see this one, and so multiply by its reciprocal where that is exact.
        operands[1] = numerics.from_word(frame.unit.put, kinds[1], str(divisor.value))
    is_negation = op.name in ("f32.neg", "f64.neg")
    if is_negation:
        operands[0] = frame.hidden(kinds[0], operands[0])
    # A constant can also become a float by way of an integer or a global. A load guards against that itself.
    hides = is_negation or (op.name not in ACCESSES and set(takes).isdisjoint(FLOATS))
    for register, kind, value in zip(op.results, gives, _emit(frame, op, operands), strict=True):
        frame.set(register, kind, frame.hidden(kind, value) if hides else value)


def _emit(frame: Frame, op: Op, operands: list[str]) -> Sequence[str]:
    """Writes an operation on LLVM values, and returns its results."""
    unit = frame.unit
    name = op.name
    if name == "copy":
        return operands
    if numeric := NUMERICS.get(name):
        for condition, trap in numerics.trap_conditions(unit.put, numeric, operands):
            frame.trap_if(condition, trap)
        return [numerics.compute(unit.put, numeric, operands)]
    if name == "select":
        kind = LLVM_TYPES[op.origin.signature.results[0]]
        return [unit.select(unit.compare("ne", operands[2], 0, "i32"), operands[0], operands[1], kind)]
    if name in ACCESSES:
        return storage.emit_access(frame, op, operands)
    if "call" in name:
        return calls.emit_call(frame, op, operands)
    if name in REQUESTS:
        return calls.emit_request(frame, op, operands)
    if name in ATOMICS:
        return calls.emit_atomic(frame, op, operands)
    if name.startswith("catch."):
        return calls.emit_catch(frame, op)
    if "." in name:
        return storage.emit_state_access(frame, op, operands)
    _emit_control(frame, op, operands)
    return ()


def _jump(frame: Frame, op: Op) -> None:
    """Takes a jump and pays for it. Only a jump back can use the fuel up."""
    frame.pay(op.detail)
    if op.detail > 0:
        frame.refuel()
    frame.unit.go(frame.labels[op.targets[0]])


def _emit_control(frame: Frame, op: Op, operands: list[str]) -> None:
    """Writes an operation that ends its block."""
    unit = frame.unit
    match op.name:
        case "jump":
            _jump(frame, op)
        case "unreachable":
            frame.trap(layout.UNREACHABLE)
        case "return":
            frame.pay(op.detail)
            frame.give(frame.fuel, op.origin.signature.parameters, operands)
        case "br_table":
            *cases, default = (frame.labels[target] for target in op.targets)
            choices = " ".join(f"i32 {index}, label %{label}" for index, label in enumerate(cases))
            unit.do(f"switch i32 {operands[0]}, label %{default} [{choices}]")
        case name if name in THROWS:
            calls.emit_throw(frame, op, operands)
        case _:
            holds = unit.compare("ne" if op.name == "br_if" else "eq", operands[0], 0, "i32")
            unit.branch(holds, taken := unit.new_label(), frame.labels[op.targets[1]])
            unit.begin(taken)
            _jump(frame, op)
