"""Makes kernels into the methods and slots of Python types, through CPython's stable ABI.

Such a kernel is defined with `method_of`, in `emberkit.toolkit.cpython`.
"""

import ctypes
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Final

from emberkit.pyobjects import SYMBOL_PREFIX, PyObject
from emberkit.structs import Embedded, Reference, Struct

_SLOTS: Final = {"__setitem__": 3, "__getitem__": 5, "__dealloc__": 52, "__traverse__": 71, "__finalize__": 80}
_CALL_SLOT, _METHODS_SLOT, _MEMBERS_SLOT = 50, 64, 72
"""These numbers, and those below, are fixed by the stable ABI."""
_HAS_VECTORCALL, _HAS_GC, _CANNOT_BE_MADE = 1 << 11, 1 << 14, 1 << 7
_FAST_CALL: Final = 0x80
_MEMBER_TYPES: Final = {"q": 17, "d": 4, "?": 14}
_OBJECT_MEMBER, _SIZE_MEMBER, _READ_ONLY = 6, 19, 1
_SPECIAL_OFFSETS: Final = {"vectorcall": b"__vectorcalloffset__", "weak_references": b"__weaklistoffset__"}

_ADDRESS, _TEXT, _INT = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
_KEPT: Final[list[object]] = []
"""CPython goes on pointing to the definitions that it was given."""


class _Method(ctypes.Structure):
    _fields_ = (("name", _TEXT), ("code", _ADDRESS), ("flags", _INT), ("doc", _TEXT))


class _Member(ctypes.Structure):
    _fields_ = (("name", _TEXT), ("type", _INT), ("offset", ctypes.c_ssize_t), ("flags", _INT), ("doc", _TEXT))


class _Slot(ctypes.Structure):
    _fields_ = (("number", _INT), ("address", _ADDRESS))


class _Specification(ctypes.Structure):
    _fields_ = (("name", _TEXT), ("size", _INT), ("item_size", _INT), ("flags", _INT), ("slots", _ADDRESS))


def _maker(name: str, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)((name, ctypes.pythonapi))


def _table_of(kind: type[ctypes.Structure], rows: list[tuple[Any, ...]]) -> int:
    """Returns the address of a lasting array of these rows, which ends in one of zeros."""
    _KEPT.append(table := (kind * (len(rows) + 1))(*(kind(*row) for row in rows)))
    return ctypes.addressof(table)


def _method_row(name: str, address: int, declared: object) -> tuple[Any, ...]:
    """Describes a method. If a Python function declares it, that gives the text which `help` shows."""
    text = None
    if inspect.isfunction(declared):
        names = declared.__code__.co_varnames
        parameters = [*names[1 : declared.__code__.co_argcount], "/"]
        if declared.__code__.co_flags & inspect.CO_VARARGS:
            parameters.append(f"*{names[declared.__code__.co_argcount]}")
        text = f"{name}($self, {', '.join(parameters)})\n--\n\n{declared.__doc__}".encode()
    return name.encode(), address, _FAST_CALL, text


def kernels_of(owner: str, symbols: Mapping[str, int]) -> dict[str, int]:
    """Returns the address of each kernel that is a method or a slot of the class with this name."""
    prefix = f"{SYMBOL_PREFIX}{owner}."
    return {symbol.removeprefix(prefix): address for symbol, address in symbols.items() if symbol.startswith(prefix)}


def install_methods(owner: type, kernels: Mapping[str, int]) -> None:
    """Replaces methods of an ordinary class with kernels."""
    describe = _maker("PyDescr_NewMethod", ctypes.py_object, _ADDRESS)
    for name, address in kernels.items():
        setattr(owner, name, describe(owner, _table_of(_Method, [_method_row(name, address, vars(owner)[name])])))


def _member_rows(layout: type[Struct], owned: tuple[str, ...]) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = []
    for name, field in layout.FIELDS.items():
        if name in _SPECIAL_OFFSETS:
            rows.append((_SPECIAL_OFFSETS[name], _SIZE_MEMBER, field.offset, _READ_ONLY))
        elif name in owned:
            rows.append((f"_{name}".encode(), _OBJECT_MEMBER, field.offset, _READ_ONLY))
        elif not (owned or name in PyObject.FIELDS or isinstance(field, Embedded)):
            rows.append(
                (name.encode(), _MEMBER_TYPES["q" if isinstance(field, Reference) else field.format], field.offset)
            )
    return rows


def new_type(base: type, layout: type[PyObject], kernels: Mapping[str, int], owned: tuple[str, ...] = ()) -> type:
    """Returns a subclass of the same name, whose instances have this layout and whose methods are these kernels.

    They must include `__dealloc__` and `__traverse__`.

    If `owned` names fields, only kernels make instances, and Python reads just those objects, with `_` before each
    name. Otherwise every field is an attribute, and a pointer among them is an address.
    """
    methods = [
        _method_row(name, address, getattr(base, name, None)) for name, address in kernels.items() if name[:2] != "__"
    ]
    slots = [(number, kernels[name]) for name, number in _SLOTS.items() if name in kernels]
    slots += (
        (_METHODS_SLOT, _table_of(_Method, methods)),
        (_MEMBERS_SLOT, _table_of(_Member, _member_rows(layout, owned))),
    )
    flags = _HAS_GC | _CANNOT_BE_MADE * bool(owned)
    if "__call__" in kernels:  # Each instance holds that kernel's address, in `vectorcall`.
        flags |= _HAS_VECTORCALL
        slots.append((_CALL_SLOT, ctypes.cast(ctypes.pythonapi.PyVectorcall_Call, _ADDRESS).value or 0))
    name = f"{base.__module__}.{base.__name__}".encode()
    specification = _table_of(_Specification, [(name, layout.SIZE, 0, flags, _table_of(_Slot, slots))])
    made: type = _maker("PyType_FromSpecWithBases", _ADDRESS, ctypes.py_object)(specification, (base,))
    made.__doc__ = base.__doc__
    return made
