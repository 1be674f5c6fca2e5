"""`debug.getinfo`. Each `_put_` function adds to the table that it gives, and returns false if the heap is full."""

from typing import Final, cast

from emberc.bytecode.kernels.reading import lines_of
from emberjit.abi.codes import CLOSURE, COLLECT, FROM_DICT, NIL, RETRY, THREAD
from emberjit.abi.layout import Closure, Frame, Object, State, String, Table, Value
from emberjit.abi.origins import Inquiry
from emberjit.kernels.bounds import HOST_VALUES
from emberjit.kernels.builtins.arguments import builtin, give_nil, give_object, want_integer, want_optional_string
from emberjit.kernels.diagnostics.levels import StackLevel, find_level, set_level
from emberjit.kernels.diagnostics.names import add_constant, name_callee
from emberjit.kernels.diagnostics.positions import program_of, prototype_of, waiting_line
from emberjit.kernels.faults import bad_argument
from emberjit.kernels.heap.strings import add_string, begin_text, finish_text, new_literal, new_string
from emberjit.kernels.heap.tagged import is_function, pay, set_boolean, set_integer, set_object
from emberjit.kernels.tables.updates import new_table, set_integer_key, set_name
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import literal, literal_bytes, local

GUARD_REACH = HOST_VALUES

# A set of options has a bit for each letter, in this order.
_LETTERS: Final = "SlunrtLf"
_LETTER_COUNT: Final = len(_LETTERS)
_SOURCE, _LINE, _UPVALUES, _NAME, _TRANSFERS, _TAIL_CALL, _ACTIVE_LINES, _FUNCTION = (
    1 << index for index in range(_LETTER_COUNT)
)
_INVALID: Final = 1 << _LETTER_COUNT
_DEFAULT_OPTIONS: Final = _INVALID - 1 - _ACTIVE_LINES
_FIELD_COUNTS: Final = "\5\1\3\2\2\1\1\1"
"""How many fields each option adds."""
_FUNCTION_MARK: Final = ord(">")
_UNKNOWN_LINE: Final = -1


@inline
def _read_options(vm: State, letters: String) -> int:
    pay(vm, letters.length)
    options = 0
    for at in range(letters.length):
        index = 0
        while index < _LETTER_COUNT and literal_bytes(_LETTERS)[index] != letters.text[at]:
            index += 1
        options |= 1 << index
    return options


@inline
def _field_count(options: int) -> int:
    count = 0
    for index in range(_LETTER_COUNT):
        count += (options >> index & 1) * literal_bytes(_FIELD_COUNTS)[index]
    return count


@kernel
def _put_field(vm: State, info: Table, key: str, value: Value) -> bool:
    name = new_literal(vm, key)
    return bool(name) and set_name(vm, info, name, value)


@kernel
def _put_integer(vm: State, info: Table, key: str, integer: int) -> bool:
    value = local(Value, 1)
    set_integer(value, integer)
    return _put_field(vm, info, key, value)


@kernel
def _put_boolean(vm: State, info: Table, key: str, truth: bool) -> bool:
    value = local(Value, 1)
    set_boolean(value, truth)
    return _put_field(vm, info, key, value)


@kernel
def _put_object(vm: State, info: Table, key: str, made: Object) -> bool:
    if not made:
        return False
    value = local(Value, 1)
    set_object(vm, value, made)
    return _put_field(vm, info, key, value)


@kernel
def _put_literal(vm: State, info: Table, key: str, text: str) -> bool:
    return _put_object(vm, info, key, new_literal(vm, text))


@inline
def _chunk_name(vm: State, closure: Closure) -> String:
    if closure.block.chunk_name:
        return closure.block.chunk_name
    begin_text(vm)
    add_constant(vm, "@")
    add_string(vm, closure.block.name)
    return finish_text(vm)


@inline
def _put_source(vm: State, info: Table, closure: Closure) -> bool:
    if not closure:
        return (
            _put_literal(vm, info, "source", "=[C]")
            and _put_literal(vm, info, "short_src", "[C]")
            and _put_integer(vm, info, "linedefined", _UNKNOWN_LINE)
            and _put_integer(vm, info, "lastlinedefined", _UNKNOWN_LINE)
            and _put_literal(vm, info, "what", "C")
        )
    prototype = prototype_of(vm, closure)
    is_main = closure.function.number == 0
    return (
        _put_object(vm, info, "source", _chunk_name(vm, closure))
        and _put_object(vm, info, "short_src", closure.block.name)
        and _put_integer(vm, info, "linedefined", 0 if is_main else prototype.line)
        and _put_integer(vm, info, "lastlinedefined", 0 if is_main else prototype.last_line)
        and _put_literal(vm, info, "what", literal("main") if is_main else literal("Lua"))
    )


@inline
def _put_line(vm: State, info: Table, frame: Frame) -> bool:
    line = waiting_line(vm, frame) if frame else 0
    return _put_integer(vm, info, "currentline", line if line != 0 else _UNKNOWN_LINE)


@inline
def _put_signature(vm: State, info: Table, closure: Closure) -> bool:
    return (
        _put_integer(vm, info, "nups", closure.function.capture_count if closure else 0)
        and _put_integer(vm, info, "nparams", closure.function.parameters if closure else 0)
        and _put_boolean(vm, info, "isvararg", not closure or closure.function.arity < 0)
    )


@inline
def _put_name(vm: State, info: Table, caller: Frame) -> bool:
    inquiry = local(Inquiry, 1)
    if not name_callee(vm, caller, inquiry):
        return _put_literal(vm, info, "namewhat", "")
    if not _put_literal(vm, info, "namewhat", inquiry.kind):
        return False
    return _put_object(vm, info, "name", new_string(vm, inquiry.name, inquiry.name_size))


@inline
def _put_transfers(vm: State, info: Table) -> bool:
    return _put_integer(vm, info, "ftransfer", 0) and _put_integer(vm, info, "ntransfer", 0)


@inline
def _new_record(vm: State, field_count: int) -> Table:
    """Allocates a table that reaches Python as a dict, whatever its keys."""
    table = new_table(vm, 0, field_count)
    if table:
        table.flags |= FROM_DICT
    return table


@inline
def _put_active_lines(vm: State, info: Table, closure: Closure) -> bool:
    active = _new_record(vm, 0)
    if not active:
        return False
    prototype = prototype_of(vm, closure)
    lines = lines_of(program_of(vm, closure))
    truth = local(Value, 1)
    set_boolean(truth, True)
    previous = 0
    for offset in range(prototype.start, prototype.end):
        line = lines[offset]
        if line != previous and line != 0 and not set_integer_key(vm, active, line, truth):
            return False
        previous = line
    pay(vm, prototype.end - prototype.start)
    return _put_object(vm, info, "activelines", active)


@inline
def _put_options(vm: State, info: Table, level: StackLevel, options: int) -> bool:
    function = level.function
    # The library's own closures seem to be C functions.
    is_scripts = function.tag == CLOSURE and function.closure.function.is_library == 0
    closure = function.closure if is_scripts else cast(Closure, vm)
    return (
        (options & _SOURCE == 0 or _put_source(vm, info, closure))
        and (options & _LINE == 0 or _put_line(vm, info, level.frame))
        and (options & _UPVALUES == 0 or _put_signature(vm, info, closure))
        and (options & _NAME == 0 or _put_name(vm, info, level.caller))
        and (options & _TRANSFERS == 0 or _put_transfers(vm, info))
        and (options & _TAIL_CALL == 0 or _put_boolean(vm, info, "istailcall", False))
        and (options & _ACTIVE_LINES == 0 or not closure or _put_active_lines(vm, info, closure))
        and (options & _FUNCTION == 0 or function.tag == NIL or _put_field(vm, info, "func", function))
    )


@builtin("debug.getinfo")
def getinfo(vm: State, args: Value, count: int) -> int:
    if vm.in_native:
        return RETRY
    thread = args.thread if args.tag == THREAD else vm.thread
    first = 1 if args.tag == THREAD else 0
    subject = args + first
    letters = subject + 1
    if not want_optional_string(vm, args, first + 1):
        return vm.failure
    if letters.tag != NIL and letters.string.text[0] == _FUNCTION_MARK:
        return bad_argument(vm, first + 1, "invalid option '>'")
    level = local(StackLevel, 1)
    if is_function(subject):
        set_level(vm, level, subject, cast(Frame, vm))
    elif not want_integer(vm, args, first):
        return vm.failure
    elif not find_level(vm, thread, subject.integer, level):
        return give_nil(args)
    options = _DEFAULT_OPTIONS if letters.tag == NIL else _read_options(vm, letters.string)
    if options & _INVALID != 0:
        return bad_argument(vm, first + 1, "invalid option")
    info = _new_record(vm, _field_count(options))
    return give_object(vm, args, info) if info and _put_options(vm, info, level, options) else COLLECT
