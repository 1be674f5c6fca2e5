"""Lays out what Python shares with the kernels that call WebAssembly from Python, and Python from WebAssembly."""

from __future__ import annotations

from typing import Final

from emberjit.abi.wasm.layout import WasmBody, WasmFiber, WasmFunction
from emberkit.pyobjects import PyObject
from emberkit.structs import Bytes, Struct, inline

KINDS: Final = ("i32", "i64", "f32", "f64", "funcref", "externref", "exnref")
KIND_I32, KIND_I64, KIND_F32, KIND_F64 = range(4)
"""A kind's code is its place in `KINDS`."""

LONG_RUN: Final = 100_000
"""A call that spends this much fuel may have left a deep stack behind."""


class WasmShape(Struct):
    """Holds a signature in the form that the kernels read."""

    OUTSIDE = True
    parameter_count: int
    result_count: int
    kinds: Bytes = inline(0)
    """The code of each parameter, and then of each result."""


class WasmImport(WasmBody):
    """Serves as the body of a Python function. It borrows its objects from the function's instance."""

    host: PyObject
    shape: PyObject
    """A `bytes` that holds a `WasmShape`."""


class WasmAllowance(Struct):
    """Holds what each call of an instance starts from."""

    OUTSIDE = True
    owner: PyObject
    """The `CallLimits` that this belongs to."""
    first_slice: int
    depth: int
    stack: int
    seconds: float
    """It is infinite if there is no limit, as a deadline is."""


class WasmAccount(Struct):
    """Holds an instance's present limits, and what its last call used."""

    OUTSIDE = True
    allowance: WasmAllowance
    fuel_used: int


class WasmCall(Struct):
    """Holds the host's side of a call from Python. Each fiber has one, which keeps it alive while it is listed."""

    OUTSIDE = True
    owner: PyObject
    """The `HostFiber`."""
    fiber: WasmFiber
    next: WasmCall
    """The next of the idle calls, or of those that are under way."""
    thread: int
    allowed: PyObject
    """The `CallLimits` that the call began with."""
    granted: int
    """The sum of all slices of fuel so far."""
    deadline: float
    run: PyObject
    """The `Run`, or null until the call needs one."""


class WasmBridge(PyObject):
    """Holds what all calls of the process share. Each field is an attribute in Python."""

    none: PyObject
    int_type: PyObject
    bool_type: PyObject
    float_type: PyObject
    tuple_type: PyObject
    clock: PyObject
    function_call: int
    """The address of the kernel that is `Function.__call__`."""
    active: WasmCall
    """The calls that are under way on any thread, latest first."""
    idle: WasmCall
    idle_count: int


class WasmCallable(PyObject):
    """An instance of `wasm.Function`."""

    vectorcall: int
    weak_references: PyObject
    bridge: WasmBridge
    callee: PyObject
    store: PyObject
    shape: PyObject
    function: WasmFunction
    account: WasmAccount
