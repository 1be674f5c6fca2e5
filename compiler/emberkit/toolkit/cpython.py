"""The parts of CPython's stable ABI that kernels use. They may be called only while the GIL is held.

As in C, a function that fails sets Python's error and returns a null pointer, or else false or -1. A function whose
name starts with `new_` or `call_` returns a reference that the caller must `release`; any other lends one.
"""
# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from typing import Any, Final, TypeVar, cast

from llvmlite import ir
from numba import types

from emberkit.pyobjects import SYMBOL_PREFIX, ObjectArray, PyObject
from emberkit.structs import Bytes, HalfWords, Struct, Words
from emberkit.toolkit.functions import Kernel, external, inline, intrinsic
from emberkit.toolkit.intrinsics import emit_call, local
from emberkit.toolkit.pointers import I64, POINTER, PointerType, overload

F = TypeVar("F", bound=Callable[..., Any])

_C_INT: Final = ir.IntType(32)


def method_of(owner: str, name: str) -> Callable[[F], F]:
    """Defines a kernel that `emberkit.pytypes` makes into a method or a slot of the class with this name.

    A method takes its object, an `ObjectArray` and a count. A slot takes what C's does.
    """

    def define(function: F) -> F:
        return cast(F, Kernel(function, f"{SYMBOL_PREFIX}{owner}.{name}", inlined=False))

    return define


def _giving_int(symbol: str) -> Callable[[F], F]:
    """Declares a function that returns C's `int`, which is narrower than a kernel's."""
    return intrinsic(lambda builder, *arguments: builder.sext(emit_call(builder, symbol, _C_INT, *arguments), I64))


# Pointers and references


@intrinsic(lambda builder: POINTER(None))
def no_object() -> PyObject:
    """Returns the null pointer."""


@intrinsic(lambda builder, pointer: builder.icmp_unsigned("!=", pointer, POINTER(None)))
def exists(pointer: Struct) -> bool:
    """Tells whether a pointer is not null. The truth of a pointer says only whether it is not an arena's header."""


@intrinsic(lambda builder, pointer: builder.ptrtoint(pointer, I64))
def address_of(pointer: Struct) -> int: ...


@external("Py_IncRef")
def retain(item: PyObject) -> None:
    """Takes a reference to an object, which may be null."""


@external("Py_DecRef")
def release(item: PyObject) -> None:
    """Drops a reference to an object, which may be null. That can run any Python code."""


@inline
def new_reference(item: PyObject) -> PyObject:
    retain(item)
    return item


# Numbers


@external("PyLong_FromLongLong")
def new_int(number: int) -> PyObject: ...


@external("PyLong_AsLongLong")
def int_value(item: PyObject) -> int: ...


@external("PyLong_AsLongLongAndOverflow")
def int_value_if_small(item: PyObject, overflow: HalfWords) -> int:
    """Returns an `int`'s value. If that needs more than 64 bits, it sets `overflow` and no error."""


@external("PyFloat_FromDouble")
def new_float(number: float) -> PyObject: ...


@external("PyFloat_AsDouble")
def float_value(item: PyObject) -> float: ...


@external("PyObject_Hash")
def hash_value(item: PyObject) -> int: ...


# Strings


@external("PyUnicode_AsUTF8AndSize")
def utf8_of(item: PyObject, length: Words) -> Bytes:
    """Returns a `str` as UTF-8, which lasts as long as it does. It fails for a lone surrogate."""


@external("PyUnicode_DecodeUTF8")
def new_str(text: Bytes, length: int, errors: str) -> PyObject: ...


@external("PyBytes_AsString")
def bytes_text(item: PyObject) -> Bytes: ...


@external("PyBytes_Size")
def bytes_length(item: PyObject) -> int: ...


@external("PyBytes_FromStringAndSize")
def new_bytes(text: Bytes, length: int) -> PyObject: ...


# Containers. Making one can start Python's collector, and so run any Python code.


@external("PyList_New")
def new_list(length: int) -> PyObject: ...


@external("PyList_Size")
def list_length(items: PyObject) -> int: ...


@external("PyList_GetItem")
def list_item(items: PyObject, index: int) -> PyObject: ...


@_giving_int("PyList_SetItem")
def give_to_list(items: PyObject, index: int, item: PyObject) -> int:
    """Replaces an item of a list, which takes over the caller's reference."""


@_giving_int("PyList_Append")
def append_to_list(items: PyObject, item: PyObject) -> int: ...


@external("PyList_AsTuple")
def new_tuple_of_list(items: PyObject) -> PyObject: ...


@external("PyTuple_New")
def new_tuple(length: int) -> PyObject:
    """Makes a tuple of null pointers, which Python may not see until they are all replaced."""


@external("PyTuple_Size")
def tuple_length(items: PyObject) -> int: ...


@external("PyTuple_GetItem")
def tuple_item(items: PyObject, index: int) -> PyObject: ...


@_giving_int("PyTuple_SetItem")
def give_to_tuple(items: PyObject, index: int, item: PyObject) -> int:
    """Puts an object in a new tuple, which takes over the caller's reference."""


def new_tuple_of(*items: PyObject | int) -> PyObject:
    """Makes a tuple of objects and integers. It fails if any of the objects is null."""


def _emit_tuple(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    form = "".join("L" if isinstance(kind, types.Integer) else "O" for kind in signature.args)
    text = context.insert_const_string(builder.module, f"({form})")
    return emit_call(builder, "Py_BuildValue", POINTER, text, *arguments, fixed=1)


overload(new_tuple_of, lambda *_: PointerType(PyObject), variadic=True)(_emit_tuple)


@external("PyDict_New")
def new_dict() -> PyObject: ...


@external("PyDict_Copy")
def new_copy_of_dict(pairs: PyObject) -> PyObject: ...


@external("PyDict_Size")
def dict_length(pairs: PyObject) -> int: ...


@_giving_int("PyDict_Next")
def next_in_dict(pairs: PyObject, position: Words, key: ObjectArray, item: ObjectArray) -> int:
    """Lends the next key and its item, or returns zero. It is safe even if the dict changes in between."""


@external("PyDict_GetItem")
def dict_item(pairs: PyObject, key: PyObject) -> PyObject:
    """Returns the item under a key, or null without an error."""


@_giving_int("PyDict_SetItem")
def set_in_dict(pairs: PyObject, key: PyObject, item: PyObject) -> int: ...


@_giving_int("PyGC_Disable")
def pause_collector() -> int:
    """Keeps Python's collector from starting, and returns what `resume_collector` needs."""


@_giving_int("PyGC_Enable")
def _enable_collector() -> int: ...


@inline
def resume_collector(was_enabled: int) -> None:
    if was_enabled != 0:
        _enable_collector()


# Attributes and calls


@external("PyObject_GetAttr")
def new_attribute(subject: PyObject, name: PyObject) -> PyObject: ...


@external("PyObject_GetAttrString")
def new_named_attribute(subject: PyObject, name: str) -> PyObject: ...


@_giving_int("PyObject_SetAttr")
def set_attribute(subject: PyObject, name: PyObject, item: PyObject) -> int: ...


@_giving_int("PyObject_SetAttrString")
def set_named_attribute(subject: PyObject, name: str, item: PyObject) -> int: ...


@external("PyObject_CallObject")
def call_with_tuple(function: PyObject, arguments: PyObject) -> PyObject:
    """Calls a function. With a null pointer for the tuple, it passes no arguments."""


@external("PyObject_Vectorcall")
def call_with_array(function: PyObject, arguments: ObjectArray, count: int, keywords: PyObject) -> PyObject: ...


@inline
def call_method(subject: PyObject, name: str, arguments: PyObject) -> PyObject:
    """Calls a method with a new tuple of arguments, which it releases. It fails at once if that tuple is null."""
    method = new_named_attribute(subject, name) if exists(arguments) else no_object()
    result = call_with_tuple(method, arguments) if exists(method) else no_object()
    release(method)
    release(arguments)
    return result


# Errors


@external("PyErr_Clear")
def clear_error() -> None: ...


@external("PyErr_NoMemory")
def raise_memory_error() -> PyObject: ...


@_giving_int("PyErr_CheckSignals")
def run_signal_handlers() -> int: ...


@external("PyErr_Fetch")
def _fetch_error(kind: ObjectArray, error: ObjectArray, traceback: ObjectArray) -> None: ...


@external("PyErr_NormalizeException")
def _normalise_error(kind: ObjectArray, error: ObjectArray, traceback: ObjectArray) -> None: ...


@external("PyErr_Restore")
def _restore_error(kind: PyObject, error: PyObject, traceback: PyObject) -> None: ...


@external("PyException_GetTraceback")
def _new_traceback(error: PyObject) -> PyObject: ...


@_giving_int("PyException_SetTraceback")
def _set_traceback(error: PyObject, traceback: PyObject) -> int: ...


@inline
def catch_error() -> PyObject:
    """Clears Python's error, and returns a new reference to its exception."""
    parts = local(ObjectArray, 3)
    _fetch_error(parts, parts + 1, parts + 2)
    _normalise_error(parts, parts + 1, parts + 2)
    if exists((parts + 2).item):
        _set_traceback((parts + 1).item, (parts + 2).item)
    release(parts.item)
    release((parts + 2).item)
    return (parts + 1).item


@inline
def raise_again(error: PyObject) -> None:
    """Undoes `catch_error`, and takes over the reference."""
    _restore_error(new_reference(error.kind), error, _new_traceback(error))


# Threads


@external("PyThread_get_thread_ident")
def thread_identity() -> int: ...


@external("PyThreadState_Get")
def _thread_state() -> int: ...


@external("PyThreadState_GetID")
def _number_of(thread_state: int) -> int: ...


@inline
def thread_state_number() -> int:
    """Returns a number for this thread which, unlike its identity, no later thread will have, even after a fork."""
    return _number_of(_thread_state())


@external("PyEval_SaveThread")
def drop_gil() -> int:
    """Lets other threads run, and returns what `take_gil` needs."""


@external("PyEval_RestoreThread")
def take_gil(thread_state: int) -> None: ...


# Memory and objects of one's own


@external("PyMem_Calloc")
def allocate_zeros(count: int, size: int) -> int:
    """Returns the address of new memory, or zero without an error."""


@external("PyMem_Realloc")
def resize_allocation(address: int, size: int) -> int: ...


@external("PyMem_Free")
def free_allocation(address: int) -> None: ...


@external("PyType_GenericAlloc")
def new_instance(kind: PyObject, item_count: int) -> PyObject:
    """Makes an object whose fields are all zero."""


@external("PyObject_GC_UnTrack")
def hide_from_collector(item: PyObject) -> None: ...


@external("PyObject_GC_Del")
def free_instance(item: PyObject) -> None: ...


@external("PyObject_ClearWeakRefs")
def clear_weak_references(item: PyObject) -> None: ...


@external("PyWeakref_GetObject")
def referent_of(weak_reference: PyObject) -> PyObject:
    """Returns the object behind a weak reference, or `None` if it has gone."""
