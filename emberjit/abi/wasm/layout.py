"""Lays out the records that the host, the interpreter and native code share. A value is a word of unsigned bits."""

from __future__ import annotations

from typing import Final

from emberc.wasm.types import MOST_VALUES
from emberkit.fibers import DONE, Fiber
from emberkit.structs import I32, U16, U32, Bytes, Numbers, Struct, Words, inline, overlay

# Why a fiber has gone back to the host.
FINISHED: Final = DONE
OUT_OF_FUEL, CALLING_HOST, UNPREPARED, UNPAID, REQUESTING, REFERRING, RETHROWING, UNWOUND = range(1, 9)

# What a function returns in place of its fuel, which is otherwise never negative. The fuel is then in the fiber.
UNWINDING: Final = -1
TAIL_CALLING: Final = -2
EXITING: Final = -3
"""Only native code that was entered at a loop returns this. The interpreter goes on at the step in `detail`."""

KEPT_FRAMES: Final = 128
"""A stack trace keeps this many of the innermost calls, and as many of the outermost."""

# Why a fiber unwinds, if not for an exception or for the host. A trap is FIRST_TRAP plus its place in TRAPS.
TOO_DEEP: Final = 1
FIRST_TRAP: Final = 2
TRAPS: Final = (
    "unreachable executed",
    "integer divide by zero",
    "integer overflow",
    "invalid conversion to integer",
    "out of bounds memory access",
    "out of bounds table access",
    "undefined element",
    "uninitialized element",
    "indirect call type mismatch",
    "null exception reference",
    "unaligned atomic",
)
(
    UNREACHABLE,
    ZERO_DIVISOR,
    OVERFLOW,
    NOT_A_NUMBER,
    OUTSIDE_MEMORY,
    OUTSIDE_TABLE,
    NO_SUCH_ELEMENT,
    NULL_ELEMENT,
    WRONG_SIGNATURE,
    NULL_EXCEPTION,
    UNALIGNED,
) = range(FIRST_TRAP, FIRST_TRAP + len(TRAPS))

IN_NATIVE_CODE = -1
AT_ENTRY = 0
"""Where the fuel ran out, if not at a step of the interpreter."""


class Slots(Words):
    """Points to values, one to a word."""

    OUTSIDE = True


class LinearBytes(Bytes):
    """Points into linear memory, by bytes."""

    OUTSIDE = True


class LinearPairs(Numbers):
    """Points into linear memory, by 16-bit numbers."""

    FORMAT = "H"
    SIZE = 2
    OUTSIDE = True


class LinearQuads(Numbers):
    """Points into linear memory, by 32-bit numbers."""

    FORMAT = "I"
    SIZE = 4
    OUTSIDE = True


class Extent(Struct):
    """Locates a memory, in bytes, or a table, in elements. It never moves and never shrinks."""

    OUTSIDE = True
    base: Slots
    size: int


class WasmStep(Struct):
    """Holds a step: one of the interpreter's fused instructions. `a`, `b` and `target` are slots."""

    OUTSIDE = READ_ONLY = True
    opcode: U16
    a: U16
    b: U16
    target: U16
    low: I32
    high: I32
    constant: int = overlay("low")
    displacement: U32 = overlay("high")
    small: I32 = overlay("b")
    """The constant of a fused comparison, whose `low` and `high` hold the jump's distance and fuel.

    A call or a throw has the distance to its handler here, or zero, and the fuel of going there or out in `high`.
    """


class WasmBody(Struct):
    """Holds the code of a function, which the instances of a module share."""

    OUTSIDE = True
    entry: int
    """The address of `fuel = entry(fiber, function, values, fuel, depth)`. Results replace the arguments."""
    steps: WasmStep
    parameter_count: int
    local_count: int
    slot_count: int
    price: int
    """The fuel that a call pays on entry."""
    countdown: int
    """How many more calls the interpreter may make of it, or from it, before it tells the host."""
    loop_entry: int
    """The address of native code that takes the interpreter's slots too, and starts at the step in `detail`."""
    workspace_bytes: int
    kept_bytes: int
    """The memory that translating it took, and that its steps take. The second is zero until it is ready."""


class WasmQuota(Struct):
    """Counts an instance's bytes against its memory limit. Only a thread that has the GIL may change it."""

    OUTSIDE = True
    limit: int
    used: int
    uncounted_left: int
    """How many more bytes of steps come on top of the limit."""


class WasmInstance(Struct):
    """Locates the state of an instance. The fields that are `Slots` are lists of addresses."""

    OUTSIDE = True
    linear: Extent
    functions: Slots
    globals: Slots
    tables: Slots
    memories: Slots
    """The first is `linear`."""
    tags: Slots
    quota: WasmQuota
    records: WasmFunction
    bodies: WasmBody
    """The instance's own record of each function, and the module's body for it."""


class WasmTag(Struct):
    """Stands for a kind of exception, by its address."""

    OUTSIDE = True
    value_count: int


class WasmFunction(Struct):
    """Joins a function's code to an instance. A `funcref` is the address of one."""

    OUTSIDE = True
    body: WasmBody
    """Until the instance first calls it, this is a stand-in whose entry asks the host to prepare it."""
    instance: WasmInstance
    signature: int
    """Equal for functions of equal types."""
    result_count: int
    is_paid_for: int
    """Whether its steps have been counted against the instance's memory."""


class WasmFiber(Fiber):
    """Holds the state of one call from Python, which runs on a stack of its own just below this record."""

    first_kernel: int
    """The address of `wasm_begin`."""
    detail: int
    """What goes with the status: the address of a step, an encoded request, or an `exnref`."""
    arguments: Slots
    """Where the host finds the operands of an import or a request, and leaves the results."""
    stack_end: int
    """The lowest address in use, while the fiber is suspended."""
    must_unwind: int
    """The host sets it to have a suspended fiber unwind."""
    trap: int
    tag: int
    """The address of the `WasmTag` of the exception that is in flight. It is zero for what cannot be caught."""
    handle: int
    """The `exnref` of the last exception that was in flight, or zero if it has none yet."""
    frame_count: int
    function: WasmFunction
    fuel: int
    depth: int
    """How many more calls may nest."""
    stack_limit: int
    tail_callee: int
    """A function that ends in a tail call leaves it here, for its caller to make."""
    values: Slots = inline(MOST_VALUES)
    """The arguments and results of the call from Python, and of a tail call."""
    payload: Slots = inline(MOST_VALUES)
    """The values of the last exception that was in flight."""
    frames: Slots = inline(2 * KEPT_FRAMES)
    """The functions that have been left so far, innermost first. The second half is a ring."""


class WasmRegisters(Struct):
    """Holds the interpreter's own variables during one call."""

    OUTSIDE = True
    step: WasmStep
    slots: Slots
    fuel: int
    linear: LinearBytes
    memory_size: int
    fiber: WasmFiber
    function: WasmFunction
    values: Slots
    depth: int
