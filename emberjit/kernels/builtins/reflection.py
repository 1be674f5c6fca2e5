"""What `load` and `emberjit run` need in order to reach upvalues, metatables and finalizers."""

from typing import cast

from emberc.bytecode.kernels.reading import captures_of, text_of
from emberjit.abi.codes import BOUND, CLOSURE, COLLECT, DELEGATE, INTEGER, NIL, TABLE, TAG_COUNT, USERDATA
from emberjit.abi.layout import Finalizer, State, String, Upvalue, Value
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.builtins.arguments import builtin, give_integer, give_nil, give_object, give_value
from emberjit.kernels.diagnostics.positions import program_of, prototype_of
from emberjit.kernels.faults import wrong_type
from emberjit.kernels.heap.barrier import touch, touch_roots
from emberjit.kernels.heap.strings import new_string
from emberjit.kernels.heap.tagged import copy, no_table, pay, set_object, store, type_name
from emberjit.kernels.tables.lookup import metatable_of
from emberjit.kernels.tables.updates import set_metatable, watch
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below

GUARD_REACH = HOST_VALUES
"""The names of upvalues lie in packed programs, outside the VM, which a checked build must allow."""


@inline
def _upvalue(vm: State, function: Value, number: Value) -> Upvalue:
    """Returns a function's upvalue by number, or a false pointer. The library's own closures seem to have none."""
    if function.tag != CLOSURE or number.tag != INTEGER or function.closure.function.is_library != 0:
        return cast(Upvalue, vm)
    index = number.integer - 1
    return function.closure.upvalues + index if below(index, function.closure.count) else cast(Upvalue, vm)


@builtin("_upvalue_cell")
def upvalue_cell(vm: State, args: Value, count: int) -> int:
    """Gives the cell of an upvalue, or nil: `_upvalue_cell(function, number)`."""
    upvalue = _upvalue(vm, args, args + 1)
    return give_object(vm, args, upvalue.cell) if upvalue else give_nil(args)


@builtin("_upvalue_id")
def upvalue_id(vm: State, args: Value, count: int) -> int:
    """Implements `debug.upvalueid` for an upvalue that exists, and delegates the rest."""
    upvalue = _upvalue(vm, args, args + 1)
    return give_object(vm, args, upvalue.cell) if upvalue else DELEGATE


@builtin("_share_upvalue")
def share_upvalue(vm: State, args: Value, count: int) -> int:
    """Implements `debug.upvaluejoin` for upvalues that exist, and delegates the rest."""
    target = _upvalue(vm, args, args + 1)
    source = _upvalue(vm, args + 2, args + 3)
    if not (target and source):
        return DELEGATE
    touch(vm, target)
    target.cell = source.cell
    return 0


@builtin("_bound_count")
def bound_count(vm: State, args: Value, count: int) -> int:
    """Gives the number of values that a built-in is bound to."""
    return give_integer(args, args.bound.count if args.tag == BOUND else 0)


@kernel
def name_of_upvalue(vm: State, function: Value, number: Value) -> String:
    """Makes the name of an upvalue that exists, or returns a false pointer if the heap is full."""
    program = program_of(vm, function.closure)
    capture = captures_of(program) + (prototype_of(vm, function.closure).first_capture + number.integer - 1)
    return new_string(vm, text_of(program) + capture.name_start, capture.name_size)


@builtin("_get_upvalue")
def get_upvalue_of(vm: State, args: Value, count: int) -> int:
    """Implements `debug.getupvalue` for an upvalue that exists, and delegates the rest."""
    upvalue = _upvalue(vm, args, args + 1)
    if not upvalue:
        return DELEGATE
    name = name_of_upvalue(vm, args, args + 1)
    if not name:
        return COLLECT
    set_object(vm, args - 1, name)
    copy(args, upvalue.cell.value)
    return 2


@builtin("_replace_upvalue")
def replace_upvalue(vm: State, args: Value, count: int) -> int:
    """Implements `debug.setupvalue` for an upvalue that exists, and delegates the rest."""
    upvalue = _upvalue(vm, args, args + 1)
    if not upvalue or count < 3:
        return DELEGATE
    name = name_of_upvalue(vm, args, args + 1)
    if name:
        store(vm, upvalue.cell, upvalue.cell.value, args + 2)
    return give_object(vm, args, name)


@builtin("_set_upvalue")
def set_upvalue_of(vm: State, args: Value, count: int) -> int:
    """Assigns to an upvalue, if it exists: `_set_upvalue(function, number, value)`."""
    upvalue = _upvalue(vm, args, args + 1)
    if upvalue:
        store(vm, upvalue.cell, upvalue.cell.value, args + 2)
    return 0


@builtin("_get_any_metatable", at_least=1)
def get_any_metatable(vm: State, args: Value, count: int) -> int:
    """Implements `debug.getmetatable`, which ignores `__metatable`."""
    metatable = metatable_of(vm, args)
    return give_object(vm, args, metatable) if metatable else give_nil(args)


@builtin("_set_any_metatable")
def set_any_metatable(vm: State, args: Value, count: int) -> int:
    """Implements `debug.setmetatable`. Values other than tables and userdata share one for each type."""
    if (args + 1).tag != TABLE and ((args + 1).tag != NIL or count < 2):
        return wrong_type(vm, 1, "nil or table")
    metatable = (args + 1).table if (args + 1).tag == TABLE else no_table(vm)
    if args.tag == TABLE:
        return give_value(args, args) if set_metatable(vm, args.table, metatable) else COLLECT
    if metatable:
        watch(vm, metatable)
    vm.epoch += 1
    if args.tag == USERDATA:
        touch(vm, args.userdata)
        args.userdata.metatable = metatable
    else:
        touch_roots(vm)
        for tag in range(TAG_COUNT):
            if type_name(vm, tag) == type_name(vm, args.tag):
                (vm.metatables + tag).table = metatable
    return give_value(args, args)


@builtin("_doom_all")
def make_finalizers_due(vm: State, args: Value, count: int) -> int:
    """Makes every finalizer due, after those that already are."""
    last = vm.due_finalizers
    while last and last.next:
        last = last.next
        pay(vm, 1)
    touch_roots(vm)
    if last:
        touch(vm, last)
        last.next = vm.finalizers
    else:
        vm.due_finalizers = vm.finalizers
    vm.finalizers = cast(Finalizer, vm)
    return 0
