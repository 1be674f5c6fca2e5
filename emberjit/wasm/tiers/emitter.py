"""Writes one LLVM module from some functions.

Each is entered as the interpreter is. A *helper* is a small callee that is written again, to be called with typed
values in registers or inlined. The module serves every instance, so it reaches all state through `%function`, the
running function's record. It may serve other processes too, so it holds no address: `signature.N` is a symbol that
the loader fills in.

Each function is given `%given` fuel and `%allowed` more nested calls. It returns the fuel that is left, or else
`UNWINDING`, `TAIL_CALLING` or `EXITING`.
"""

import math
from collections.abc import Sequence
from typing import Final

from emberc.ir.graph import Constant, Op
from emberc.wasm.lowering import lower
from emberc.wasm.operations import ACCESSES, ATOMICS, NUMERICS, REQUESTS, THROWS
from emberc.wasm.stack_code import stack_code
from emberc.wasm.structure import Structure
from emberjit.abi.wasm import layout, numerics
from emberjit.abi.wasm.layout import WasmFiber, WasmFunction
from emberjit.abi.wasm.numerics import LLVM_TYPES
from emberjit.wasm.conversion import from_word
from emberjit.wasm.tiers.emission import bounds, calls, storage
from emberjit.wasm.tiers.emission.frame import FLOATS, Frame
from emberjit.wasm.tiers.emission.registers import Value
from emberjit.wasm.tiers.emission.unit import UnitWriter, returned, typed
from emberjit.wasm.tiers.orders import TINY_CALLEE, Part, entry_symbol, loop_symbol
from emberjit.wasm.tiers.regions import Region
from emberkit.llvm_writer import LINE_MARK

_ENTRY_PARAMETERS: Final = "ptr %fiber, ptr %function, ptr %values, i64 %given, i64 %allowed"


def emit_unit(module: Structure, parts: Sequence[Part], helpers: Sequence[int] = (), marks_lines: bool = False) -> str:
    """Writes the LLVM module. It defines each part's `entry_symbol`, and its `loop_symbol` if it has loops."""
    unit = UnitWriter(module, helpers, marks_lines)

    def frame_of(part: Part, is_direct: bool) -> Frame:
        return Frame(unit, Region(lower(stack_code(module, part.function)), part), is_direct)

    for index in unit.direct:
        _emit_direct(frame_of(Part(index), is_direct=True), is_paid_for=[index] == [each.function for each in parts])
    for part in parts:
        (_emit_with_loops if part.loops else _emit_entry)(frame_of(part, is_direct=False))
    return unit.text()


# Entries


def _makes_calls(region: Region) -> bool:
    return any("call" in op.name for block in region.blocks for op in block.ops)


def _emit_direct(frame: Frame, is_paid_for: bool) -> None:
    """Writes a helper. A direct call skips its entry, so the host may yet have to count it as the instance's memory."""
    unit = frame.unit
    parameters, results = frame.region.code.signature
    names = [f"%p{index}" for index in range(len(parameters))]
    unit.do("%depth = sub i64 %allowed, 1")
    if not is_paid_for:
        with frame.rarely_if(unit.compare("eq", unit.get("%function", WasmFunction, "is_paid_for"), 0)):
            frame.call_or_leave("wasm_pay_for_code", "i64 %given")
    _begin_call(frame, names)
    _emit_body(frame)
    common = "ptr %fiber, ptr %function, i64 %given, i64 %allowed"
    heading = f"internal fastcc {returned(results)} @direct{frame.index}({common}{typed(parameters, names)})"
    is_inlined = len(frame.region.code.instructions) <= TINY_CALLEE and not _makes_calls(frame.region)
    frame.finish(heading + " alwaysinline" * is_inlined)


def _emit_entry(frame: Frame) -> None:
    """Writes a function that is called with its arguments in slots."""
    frame.unit.do("%depth = sub i64 %allowed, 1")
    _begin_call(frame, frame.read_slots("%values", frame.region.code.signature.parameters))
    _emit_body(frame)
    frame.finish(f"i64 @{entry_symbol(frame.index)}({_ENTRY_PARAMETERS})")


def _emit_with_loops(frame: Frame) -> None:
    """Writes a function that starts at a loop if it is given the interpreter's slots, and an entry that gives none."""
    unit = frame.unit
    code = frame.region.code
    unit.do("%depth = sub i64 %allowed, 1")
    is_called = unit.compare("eq", "%given_slots", "null", "ptr")
    frame.slots = unit.select(is_called, "%own_slots", "%given_slots", "ptr")
    unit.branch(is_called, called := unit.new_label(), entered := unit.new_label())
    unit.begin(entered)
    labels = {step: unit.new_label() for step in frame.region.part.loops}
    *others, last = labels
    choices = " ".join(f"i64 {step}, label %{labels[step]}" for step in others)
    unit.do(f"switch i64 {unit.get('%fiber', WasmFiber, 'detail')}, label %{labels[last]} [{choices}]")
    for step, label in labels.items():
        unit.begin(label)
        block, stack = frame.region.entries[step]
        frame.take_from_slots(block, (*code.locals, *stack))
        frame.go(block)
    unit.begin(called)
    frame.fuel = "%given"
    _begin_call(frame, frame.read_slots("%values", code.signature.parameters))
    _emit_body(frame)
    frame.finish(f"i64 @{loop_symbol(frame.index)}({_ENTRY_PARAMETERS}, ptr %given_slots) noinline")
    whole = unit.put(f"tail call i64 @{loop_symbol(frame.index)}({_ENTRY_PARAMETERS}, ptr null)")
    unit.do(f"ret i64 {whole}")
    unit.end_function(f"define i64 @{entry_symbol(frame.index)}({_ENTRY_PARAMETERS}) nounwind")


def _begin_call(frame: Frame, arguments: Sequence[str]) -> None:
    """Pays for the call, checks the depth and the stack, sets the locals, and jumps to the first block."""
    unit = frame.unit
    region = frame.region
    frame.pay(region.code.price)
    # The `or` is negative if any of them is, so one test serves all.
    least = unit.integer("or", frame.fuel, "%depth")
    if _makes_calls(region):
        here = unit.put(f"ptrtoint ptr {unit.put('call ptr @llvm.addressofreturnaddress.p0()')} to i64")
        least = unit.integer("or", least, unit.integer("sub", here, unit.get("%fiber", WasmFiber, "stack_limit", True)))
    frame.check_entry(unit.compare("slt", least, 0))
    first = region.blocks[0]
    live = region.used[first] | region.needed[first]
    for index, kind in enumerate(region.code.locals):
        if live >> index & 1:
            text = arguments[index] if index < len(arguments) else frame.hidden(kind, "zeroinitializer")
            frame.set(index, Value(kind, text))
    frame.go(first)


def _emit_body(frame: Frame) -> None:
    unit = frame.unit
    for block in frame.region.blocks:
        frame.begin(block)
        reaches = bounds.reaches(block)
        for op in block.ops:
            if unit.marks_lines:
                unit.lines.append(f"{LINE_MARK}{op.origin.offset}")
            if op in reaches:
                bounds.check_ahead(frame, op, reaches[op])
            _emit_and_set(frame, op)
        if block.ops[-1].name.startswith("call"):
            frame.go(block.successors[-1])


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
    checked = bounds.checked_of_result(frame, op)
    for register, kind, value in zip(op.results, gives, _emit(frame, op, operands), strict=True):
        frame.set(register, Value(kind, frame.hidden(kind, value) if hides else value, checked))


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


def _emit_control(frame: Frame, op: Op, operands: list[str]) -> None:
    """Writes an operation that ends its block."""
    unit = frame.unit
    match op.name:
        case "jump":
            frame.go(op.targets[0], op.detail)
        case "unreachable":
            frame.trap(layout.UNREACHABLE)
        case "return":
            frame.pay(op.detail)
            frame.give(frame.fuel, op.origin.signature.parameters, operands)
        case "br_table":
            labels = {edge: frame.arrive(edge) for edge in dict.fromkeys(op.targets)}
            *cases, default = map(labels.__getitem__, op.targets)
            choices = " ".join(f"i32 {index}, label %{label}" for index, label in enumerate(cases))
            unit.do(f"switch i32 {operands[0]}, label %{default} [{choices}]")
        case name if name in THROWS:
            calls.emit_throw(frame, op, operands)
        case _:
            holds = unit.compare("ne" if op.name == "br_if" else "eq", operands[0], 0, "i32")
            frame.branch(holds, op.targets[0], op.detail, op.targets[1])
