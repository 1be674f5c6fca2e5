"""Single values of a VM into Python. A table becomes a handle here, and `outward.py` copies it."""

from typing import Final, cast

from emberjit.abi.bridge import CACHED_STRINGS, Exposed, Known, Port
from emberjit.abi.codes import (
    BOUND,
    BUILTIN_HOST_CALL,
    CELL,
    FALSE,
    FLOAT,
    INTEGER,
    IS_EXPOSED,
    IS_NULL,
    LONG_STRING,
    NIL,
    STRING,
    USERDATA,
)
from emberjit.abi.layout import State, String, Userdata, Value
from emberjit.kernels.bridge.access import ask
from emberjit.kernels.bridge.anchors import handle_for
from emberkit.pyobjects import PyObject
from emberkit.structs import Words
from emberkit.toolkit.cpython import (
    exists,
    list_item,
    new_bytes,
    new_float,
    new_int,
    new_reference,
    new_str,
    new_tuple_of,
    no_object,
    release,
    tuple_item,
)
from emberkit.toolkit.functions import inline, kernel

HOST_ITSELF: Final = 0
"""The item of a `HostFunction` that is the function, and that of a `HostObject` that is the exposed object."""


@inline
def _holds_same_words(cached: Words, string: String) -> bool:
    for index in range((string.length >> 3) + 1):
        if cached[index] != cast(Words, string.text)[index]:
            return False
    return True


@kernel
def new_text(vm: State, known: Known, string: String) -> PyObject:
    """Decodes a string. A short one comes from a cache, since the same names are wanted again and again."""
    if string.kind == LONG_STRING:
        return new_str(string.text, string.length, "surrogateescape")
    cached = known.strings + (string.hash & (CACHED_STRINGS - 1))
    if exists(cached.text) and cached.length == string.length and _holds_same_words(cached.words, string):
        return new_reference(cached.text)
    text = new_str(string.text, string.length, "surrogateescape")
    release(cached.text)
    cached.text = new_reference(text)
    cached.length = string.length
    for index in range((string.length >> 3) + 1):
        cached.words[index] = cast(Words, string.text)[index]
    return text


@inline
def exposed_behind(port: Port, handle: int) -> Exposed:
    """Returns the exposed object that has this number among the host objects."""
    return cast(Exposed, tuple_item(list_item(port.objects, handle), HOST_ITSELF))


@inline
def lent_object(vm: State, port: Port, value: Value) -> PyObject:
    """Returns the host function or the exposed object that a value stands for, or else null without an error."""
    if value.tag == USERDATA and value.userdata.flags == IS_EXPOSED:
        return exposed_behind(port, value.userdata.handle).target
    if value.tag == BOUND and value.bound.builtin == BUILTIN_HOST_CALL and value.bound.count == 1:
        host = list_item(port.objects, value.bound.values.userdata.handle)
        if host.kind == port.known.host_function_type:
            return tuple_item(host, HOST_ITSELF)
    return no_object()


@inline
def _reveal_userdata(vm: State, port: Port, userdata: Userdata) -> PyObject:
    if userdata.flags == IS_NULL:
        return new_reference(port.known.none)
    data = new_bytes(userdata.data, userdata.size if userdata.flags != 0 else 0)
    arguments = new_tuple_of(userdata.flags, list_item(port.objects, userdata.handle), data)
    release(data)
    return ask(port.exchange, "revive", arguments)


@kernel
def reveal_object(vm: State, port: Port, value: Value) -> PyObject:
    """Does what `reveal` does, for a value that is not nil, a boolean or a number."""
    if value.tag == STRING or value.tag == LONG_STRING:
        string = value.string
        return new_bytes(string.text, string.length) if port.gives_bytes else new_text(vm, port.known, string)
    if value.tag == CELL:  # Only hand-written bytecode can let one out.
        return ask(port.exchange, "revive", new_tuple_of(0, port.known.none, port.known.none))
    lent = lent_object(vm, port, value)
    if exists(lent):
        return new_reference(lent)
    return _reveal_userdata(vm, port, value.userdata) if value.tag == USERDATA else handle_for(vm, port, value)


@inline
def reveal_scalar(known: Known, value: Value) -> PyObject:
    """Converts nil, a boolean or a number."""
    if value.tag == INTEGER:
        return new_int(value.integer)
    if value.tag == FLOAT:
        return new_float(value.number)
    return new_reference(known.none if value.tag == NIL else known.false if value.tag == FALSE else known.true)


@inline
def reveal(vm: State, port: Port, value: Value) -> PyObject:
    """Returns a new reference to the Python object for a value, at no cost in fuel."""
    return reveal_scalar(port.known, value) if value.tag <= FLOAT else reveal_object(vm, port, value)
