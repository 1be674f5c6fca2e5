"""Emits moves, guards, and accesses to cells and upvalues."""

from emberc.ir.graph import Op
from emberjit.abi.layout import Cell, Closure, Upvalue
from emberjit.native.effects import CELL_VALUE, RESULT, UPVALUE, changed_by
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.calls import function_address
from emberjit.native.emission.emitter import Emitter, emits
from emberjit.native.emission.ssa import IN_CELL, SsaValue, ssa_value
from emberjit.native.types import BUILTIN, CELL, FALSY, NIL
from emberkit.llvm_writer import offset_of


@emits("move")
def _move(emitter: Emitter, op: Op) -> list[SsaValue]:
    return emitter.operands(op)


@emits("not")
def _not(emitter: Emitter, op: Op) -> SsaValue:
    return emitter.boolean(emitter.negate(emitter.is_true(*emitter.operands(op))))


@emits("is_nil")
def _is_nil(emitter: Emitter, op: Op) -> SsaValue:
    return emitter.boolean(emitter.has_type(emitter.first(op), NIL))


@emits("guard")
def _guard(emitter: Emitter, op: Op) -> None:
    emitter.expect(emitter.first(op), op.detail)


@emits("guard_builtin")
def _guard_builtin(emitter: Emitter, op: Op) -> None:
    callee = emitter.expect(emitter.first(op), BUILTIN)
    if (fact := (RESULT, callee.payload, (op.name, op.detail))) not in emitter.known:
        name = emitter.job.builtins[op.detail].lstrip("_")
        emitter.require(emitter.compare("eq", callee.payload, op.detail), f"not {name}")
        emitter.known[fact] = callee


def _is_function(emitter: Emitter, op: Op) -> SsaValue:
    closure = emitter.first(op).payload

    def test() -> SsaValue:
        function = emitter.get(emitter.heap(closure), Closure, "function")
        return emitter.boolean(emitter.compare("eq", function, function_address(emitter, op.detail)))

    return emitter.recall((RESULT, closure, ("is_function", op.detail)), test)


emits("is_function")(_is_function)


@emits("guard_function")
def _guard_function(emitter: Emitter, op: Op) -> None:
    emitter.require(emitter.is_true(_is_function(emitter, op)), "another function")


def upvalue_cell(emitter: Emitter, closure: SsaValue, index: int) -> str:
    """Returns the offset of the cell of one of a closure's upvalues."""
    key = UPVALUE, closure.payload, index
    if key not in emitter.known:
        upvalue = emitter.at(emitter.heap(closure.payload), offset_of(Closure, "upvalues") + index * Upvalue.SIZE)
        emitter.known[key] = ssa_value(CELL, emitter.get(upvalue, Upvalue, "cell"))
    return emitter.known[key].payload


def _cell(emitter: Emitter, op: Op) -> str:
    holder = emitter.first(op)
    return emitter.expect(holder, CELL).payload if op.detail is None else upvalue_cell(emitter, holder, op.detail)


@emits("get_cell", "get_upvalue")
def _get_variable(emitter: Emitter, op: Op) -> SsaValue:
    key = CELL_VALUE, (cell := _cell(emitter, op)), None
    if key not in emitter.known:
        emitter.known[key] = emitter.value_at(emitter.at(emitter.heap(cell), offset_of(Cell, "value")), IN_CELL)
    return emitter.known[key]


@emits("set_cell", "set_upvalue")
def _set_variable(emitter: Emitter, op: Op) -> None:
    cell = _cell(emitter, op)
    value = emitter.read(op.operands[1])
    touch(emitter, emitter.heap(cell))
    emitter.store_value(emitter.at(emitter.heap(cell), offset_of(Cell, "value")), IN_CELL, value)
    emitter.had_effect(changed_by(op))
    emitter.known[CELL_VALUE, cell, None] = value


@emits("mark_close")
def _mark_close(emitter: Emitter, op: Op) -> None:
    """Guards that a to-be-closed variable is nil or false. Any other is left to the interpreter."""
    emitter.require(emitter.has_type(emitter.first(op), FALSY), "to-be-closed variable", is_routine=True)


@emits("close")
def _close(emitter: Emitter, op: Op) -> None:
    """Guards that nothing has to be closed. Only a variable that the interpreter marked before a loop entry can be."""
    if emitter.job.is_loop_entry and op.origin.scope is emitter.job.root:
        pending = emitter.kernel("has_variables_to_close", "i64", f"ptr {emitter.slot(op.detail)}")
        emitter.require(emitter.compare("eq", pending, 0), "to-be-closed variable", is_routine=True)
