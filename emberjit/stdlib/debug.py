"""`debug.traceback` and `debug.getinfo`."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Prototype
from emberc.source import as_text
from emberjit.abi.codes import (
    BOUND,
    BUILTIN,
    CLOSURE,
    FLOAT,
    FOR_HANDLER,
    INTEGER,
    LONG_STRING,
    NIL,
    PRIVATE_TABLE,
    STRING,
    TABLE,
    THREAD,
)
from emberjit.abi.layout import Closure, Entry, Frame, String, Table, Thread, Value
from emberjit.abi.prices import (
    DEBUG_ANSWER_FUEL,
    FRAME_FUEL,
    SCAN_SHIFT,
    SEARCHED_ITEM_FUEL,
    SEARCHED_TABLE_FUEL,
    SLOW_SCAN_SHIFT,
)
from emberjit.runtime.code import Code
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.diagnostics.stack import Position
from emberjit.runtime.diagnostics.wording import call_site
from emberjit.runtime.memory import Memory
from emberjit.runtime.services import ServiceCall, service

_INNERMOST_SHOWN: Final = 10
_OUTERMOST_SHOWN: Final = 11
_MOST_FRAMES_COUNTED: Final = 100
"""Past this many, a traceback takes each frame that it skips for one level."""

_CALLS: Final = (op.CALL, op.CALL_OPEN, op.TAIL_CALL, op.TAIL_CALL_OPEN)
_ENTRY: Final = struct.Struct("BB6xqq")
_TEXT_TAGS: Final = (STRING, LONG_STRING, INTEGER, FLOAT)

Identity = tuple[int, int]
"""A value's tag and payload, good until the next collection."""


class Call(NamedTuple):
    """A level of the stack. `function` is None where it must stay hidden, and `position` is None in a built-in."""

    function: Identity | None
    position: Position | None
    caller: Frame


def _identity(value: Value) -> Identity:
    return value.tag, value.integer


def _interrupted_builtin(memory: Memory, frame: Frame) -> Iterator[Call]:
    """A built-in has no frame. One that failed or yielded is still in the slot that this frame called."""
    position = stack.position_of(memory, frame)
    if position and op.decode(int(position.code.program.code[position.offset]))[0] in _CALLS:
        callee = Value(memory.view, frame.base.offset + position.code.instruction_at(frame.address).b)
        if callee.tag in (BUILTIN, BOUND):
            is_public = callee.tag == BUILTIN and stack.builtin_name(memory, callee)
            yield Call(_identity(callee) if is_public else None, None, frame)


def _calls_in(request: ServiceCall, thread: Thread, start: int, stop: int = 0) -> Iterator[Call]:
    """Among frames `start` down to `stop`."""
    memory = request.memory
    for index in range(start, stop, -1):
        request.pay(FRAME_FUEL)
        frame = thread.frames + index
        if not frame.block and stack.marker_of(memory, frame) == FOR_HANDLER:
            yield from _interrupted_builtin(memory, frame - 1)
        for level in stack.levels(memory, thread, index, index - 1):
            if level.position:
                function: Identity | None = _identity(frame.base - 1)
            elif frame.block:
                request.pay(DEBUG_ANSWER_FUEL)
                number = stack.builtin_behind(memory, frame.base - 1)
                function = None if number is None else (BUILTIN, number)
            else:
                builtins = memory.kernels.builtin_names
                function = (BUILTIN, builtins.index(level.name)) if level.name in builtins else None
            yield Call(function, level.position, frame - 1)


def _innermost_calls(request: ServiceCall, thread: Thread) -> Iterator[Call]:
    """From level zero."""
    memory, top = request.memory, stack.depth_of(request.memory, thread) - 1
    if top > 0 and thread != memory.state.thread:
        yield from _interrupted_builtin(memory, thread.frames + top)
    elif thread == memory.state.thread:
        yield Call(_identity(memory.state.callee), None, thread.frames + top)
    yield from _calls_in(request, thread, top)


def _name_at_call(memory: Memory, call: Call) -> tuple[str, str] | None:
    return call_site(stack.position_of(memory, call.caller))


def source_of(memory: Memory, closure: Identity) -> tuple[Code, Prototype] | None:
    """None for anything but a closure of a script's."""
    if closure[0] != CLOSURE:
        return None
    found = Closure(memory.view, closure[1])
    code: Code = memory.handles.objects[found.block.owner.handle]
    return (code, code.function_at(found.function_address)) if code.weight else None


def _fields(request: ServiceCall, table: Table) -> Iterator[tuple[int, Identity]]:
    """Each short string key, by its offset, with its value."""
    request.pay(SEARCHED_TABLE_FUEL + SEARCHED_ITEM_FUEL * table.used)
    start = table.entries.offset
    for tag, key_tag, payload, key in _ENTRY.iter_unpack(
        request.memory.view[start : start + table.used * Entry.SIZE].tobytes()
    ):
        if key_tag == STRING and tag != NIL:
            yield key, (tag, payload)


def _global_names(request: ServiceCall, functions: set[Identity | None]) -> dict[Identity | None, str]:
    """The paths of those among the functions that a loaded module holds."""
    memory = request.memory

    def text(offset: int) -> str:
        return as_text(memory.bytes_of(String(memory.view, offset)))

    names: dict[Identity | None, str] = {}
    for module_key, module in _loaded_modules(request):
        if module in functions:
            if module not in names:
                names[module] = text(module_key)
        elif module[0] == TABLE:
            for key, value in _fields(request, Table(memory.view, module[1])):
                if value in functions and value not in names:
                    names[value] = f"{text(module_key)}.{text(key)}".removeprefix("_G.")
    return names


def _loaded_modules(request: ServiceCall) -> Iterator[tuple[int, Identity]]:
    """The fields of the table that `require` keeps its modules in, whatever became of `package.loaded`."""
    memory, anchors = request.memory, request.memory.state.anchors
    for entry in (anchors.entries + index for index in range(anchors.used)):
        if entry.key == PRIVATE_TABLE and entry.tag == TABLE:
            for key, (tag, payload) in _fields(request, entry.value.table):
                if tag == TABLE and memory.bytes_of(String(memory.view, key)) == b"loaded":
                    return _fields(request, Table(memory.view, payload))
    return iter(())


def _traceback_line(memory: Memory, call: Call, global_name: str | None) -> str:
    position = call.position
    if global_name:
        title = f"function '{global_name}'"
    elif name := _name_at_call(memory, call):
        title = f"{name[0]} '{name[1]}'"
    elif position is None:
        title = "?"
    elif position.function.start == 0:
        title = "main chunk"
    else:
        title = f"function <{position.code.name}:{position.function.line}>"
    return f"{(position.prefix or f'{position.code.name}: ') if position else '[C]: '}in {title}"


def _traceback_lines(request: ServiceCall, thread: Thread, level: int) -> list[str]:
    memory, most_shown = request.memory, _INNERMOST_SHOWN + _OUTERMOST_SHOWN + 1
    calls = [*itertools.islice(itertools.islice(_innermost_calls(request, thread), level, None), _MOST_FRAMES_COUNTED)]
    count = len(calls)
    if count == _MOST_FRAMES_COUNTED:
        unread = (calls[-1].caller.offset - thread.frames.offset) // Frame.SIZE
        calls += _calls_in(request, thread, min(unread, most_shown))
        count = len(calls) + max(unread - most_shown, 0)
    if count > most_shown:
        del calls[_INNERMOST_SHOWN:-_OUTERMOST_SHOWN]
    names = _global_names(request, {call.function for call in calls})
    lines = [_traceback_line(memory, call, names.get(call.function)) for call in calls]
    if count > most_shown:
        lines.insert(_INNERMOST_SHOWN, f"...\t(skipping {count - most_shown} levels)")
    return lines


def _thread_and_first_argument(request: ServiceCall) -> tuple[Thread, int]:
    return (request[0].thread, 1) if request[0].tag == THREAD else (request.memory.state.thread, 0)


@service("debug.traceback")
def traceback(request: ServiceCall) -> Sequence[Any]:
    request.pay(2 * DEBUG_ANSWER_FUEL)
    thread, first = _thread_and_first_argument(request)
    if request[first].tag not in (NIL, *_TEXT_TAGS):
        return (request.keep(*_identity(request[first])),)
    heading = b"" if request[first].tag == NIL else request.string(first) + b"\n"
    level = request.integer(first + 1, int(thread == request.memory.state.thread))
    lines = _traceback_lines(request, thread, level) if level >= 0 else []
    request.pay(sum(map(len, lines)) >> SLOW_SCAN_SHIFT)
    return (as_text(heading) + "\n\t".join(["stack traceback:", *lines]),)


def _find_subject(request: ServiceCall) -> Call | None:
    thread, first = _thread_and_first_argument(request)
    if request[first].tag in (BUILTIN, BOUND, CLOSURE):
        return Call(_identity(request[first]), None, thread.frames)
    level = request.integer(first)
    return next(itertools.islice(_innermost_calls(request, thread), level, None), None) if level >= 0 else None


def _source_fields(source: tuple[Code, Prototype] | None) -> dict[str, Any]:
    if source is None:
        return {"source": "=[C]", "short_src": "[C]", "linedefined": -1, "lastlinedefined": -1, "what": "C"}
    code, function = source
    first, last, kind = (function.line, function.last_line, "Lua") if function.start else (0, 0, "main")
    return {"source": code.origin, "short_src": code.name, "linedefined": first, "lastlinedefined": last, "what": kind}


def _describe(request: ServiceCall, call: Call, options: str) -> dict[str, Any]:
    source = source_of(request.memory, call.function) if call.function else None
    info: dict[str, Any] = {}
    if "S" in options:
        info |= _source_fields(source)
        request.pay(len(info["source"]) >> SCAN_SHIFT)
    if "l" in options:
        info["currentline"] = (call.position and call.position.line) or -1
    if "u" in options and source:
        info |= {"nups": len(source[1].captures), "nparams": source[1].parameters, "isvararg": source[1].is_vararg}
    elif "u" in options:
        info |= {"nups": 0, "nparams": 0, "isvararg": True}
    if "n" in options:
        info["namewhat"], info["name"] = _name_at_call(request.memory, call) or ("", None)
    if "r" in options:
        info |= {"ftransfer": 0, "ntransfer": 0}
    if "t" in options:
        info["istailcall"] = False
    if "L" in options and source:
        code, function = source
        request.pay(SEARCHED_ITEM_FUEL * (function.end - function.start))
        info["activelines"] = {
            line: True for line in code.program.lines[function.start : function.end].tolist() if line
        }
    return info


@service("debug.getinfo")
def getinfo(request: ServiceCall) -> Sequence[Any]:
    request.pay(DEBUG_ANSWER_FUEL)
    _, first = _thread_and_first_argument(request)
    options = as_text(request.string(first + 1, b"flnSrtu"))
    if options.startswith(">"):
        raise request.bad_argument(first + 1, "invalid option '>'")
    call = _find_subject(request)
    if call is None:
        return (None,)
    if options.strip("flnSrtuL"):
        raise request.bad_argument(first + 1, "invalid option")
    info = _describe(request, call, options)
    if "f" in options and call.function:
        info["func"] = request.keep(*call.function)
    return (info,)
