"""Python's objects as kernels see them. Only the header is here, since the stable ABI fixes no other layout."""

from __future__ import annotations

from typing import Final

from emberkit.structs import Struct

SYMBOL_PREFIX: Final = "python_"
"""How the symbol of a kernel starts if it is a method or a slot of a Python type, as in `python_Table.call`."""


class PyObject(Struct):
    """The header of every Python object."""

    OUTSIDE = True

    reference_count: int
    kind: PyObject
    """Its type."""


class ObjectArray(Struct):
    """A pointer to pointers to Python objects, such as the arguments of a call."""

    OUTSIDE = True

    item: PyObject
