"""Moves, guards, cells and upvalues."""

from emberc.ir.graph import Op
from emberjit.abi.layout import Cell, Closure, Upvalue
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.calls import function_address
from emberjit.native.emission.emitter import CELL_VALUE, UPVALUE, Emitter, emits
from emberjit.native.emission.ssa import IN_CELL, Held, held
from emberjit.native.types import BUILTIN, CELL, FALSY, NIL
from emberkit.llvm_writer import offset_of


@emits("move")
def _move(e: Emitter, op: Op) -> None:
    e.give(op, *e.operands(op))


@emits("not")
def _not(e: Emitter, op: Op) -> None:
    e.give(op, e.boolean(e.negate(e.is_true(*e.operands(op)))))


@emits("is_nil")
def _is_nil(e: Emitter, op: Op) -> None:
    e.give(op, e.boolean(e.has_type(e.read(op.operands[0]), NIL)))


@emits("guard")
def _guard(e: Emitter, op: Op) -> None:
    e.expect(e.read(op.operands[0]), op.detail)


@emits("guard_builtin")
def _guard_builtin(e: Emitter, op: Op) -> None:
    callee = e.expect(e.read(op.operands[0]), BUILTIN)
    e.require(e.compare("eq", callee.payload, op.detail), f"not {e.job.builtins[op.detail].lstrip('_')}")


def _is_function(e: Emitter, op: Op) -> str:
    function = e.get(e.heap(e.read(op.operands[0]).payload), Closure, "function")
    return e.compare("eq", function, function_address(e, op.detail))


@emits("is_function")
def _test_function(e: Emitter, op: Op) -> None:
    e.give(op, e.boolean(_is_function(e, op)))


@emits("guard_function")
def _guard_function(e: Emitter, op: Op) -> None:
    e.require(_is_function(e, op), "another function")


def upvalue_cell(e: Emitter, closure: Held, index: int) -> str:
    key = UPVALUE, closure.payload, index
    if key not in e.known:
        upvalue = e.at(e.heap(closure.payload), offset_of(Closure, "upvalues") + index * Upvalue.SIZE)
        e.known[key] = held(CELL, e.get(upvalue, Upvalue, "cell"))
    return e.known[key].payload


def _cell(e: Emitter, op: Op) -> str:
    holder = e.read(op.operands[0])
    return e.expect(holder, CELL).payload if op.detail is None else upvalue_cell(e, holder, op.detail)


@emits("get_cell", "get_upvalue")
def _get_variable(e: Emitter, op: Op) -> None:
    key = CELL_VALUE, (cell := _cell(e, op)), None
    if key not in e.known:
        e.known[key] = e.value_at(e.at(e.heap(cell), offset_of(Cell, "value")), IN_CELL)
    e.give(op, e.known[key])


@emits("set_cell", "set_upvalue")
def _set_variable(e: Emitter, op: Op) -> None:
    cell, value = _cell(e, op), e.read(op.operands[1])
    touch(e, e.heap(cell))
    e.store_value(e.at(e.heap(cell), offset_of(Cell, "value")), IN_CELL, value)
    e.had_effect(lambda kind, name: kind == CELL_VALUE)
    e.known[CELL_VALUE, cell, None] = value


@emits("mark_close")
def _mark_close(e: Emitter, op: Op) -> None:
    """A variable that really has to be closed is left to the interpreter."""
    e.require(e.has_type(e.read(op.operands[0]), FALSY), "to-be-closed variable", is_routine=True)


@emits("close")
def _close(e: Emitter, op: Op) -> None:
    """So there can be one only if the interpreter marked it before the loop that native code started in."""
    if e.job.is_loop_entry and op.origin.scope is e.job.root:
        pending = e.kernel("has_variables_to_close", "i64", f"ptr {e.slot(op.detail)}")
        e.require(e.compare("eq", pending, 0), "to-be-closed variable", is_routine=True)
