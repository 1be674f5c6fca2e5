"""Each primitive, written once: its stack effect, and the LLVM IR that makes its outputs from its inputs.

The IR may also use `%step` (its own address), that step's `%operand` and `%depth`, and the address of any field of
`ForthState`. Primitives that only the compiler may use have names in parentheses.
"""

import dataclasses
import functools
from typing import Final

from emberjit.lab.forth.layout import CELL_BYTES, FIRST_ADDRESS, ROW_BYTES, SLOTS, STEP, StopReason

COUNTDOWN: Final = ("1-", "dup", "0=", "(jump-if-zero)")
"""What `djn` and `djn2` stand for."""

_SMALLEST: Final = -(1 << 63)


@dataclasses.dataclass(frozen=True)
class Primitive:
    """One operation: its stack effect, as in "a b -- c", and the IR that computes it."""

    effect: str
    body: str = ""
    target: str | None = None
    """The address that it jumps to."""
    condition: str | None = None
    """When it jumps, if not always."""
    selects: bool = False
    """It chooses the next step with a conditional move, and not with a branch."""
    is_visible: bool = False
    """The host can tell that it ran, so it must not run on overdrawn fuel."""
    length: int = 1
    """How many instructions it stands for, which is also its price in fuel."""
    extra_fuel: str | None = None
    """The value that it pays on top of that, once it has run."""
    indexes_stack: bool = False
    """It may reach any cell, so all but its inputs are spilled first."""

    @functools.cached_property
    def inputs(self) -> list[str]:
        return self.effect.partition("--")[0].split()

    @functools.cached_property
    def outputs(self) -> list[str]:
        return self.effect.partition("--")[2].split()

    @property
    def growth(self) -> int:
        return len(self.outputs) - len(self.inputs)


def require(name: str, comparison: str, otherwise: StopReason) -> str:
    """Returns IR that stops the run for a reason unless an integer comparison holds."""
    return f"""
        %{name} = icmp {comparison}
        br i1 %{name}, label %{name}.holds, label %{otherwise.name}, !prof !{{!"branch_weights", i32 2000, i32 1}}
        {name}.holds:
    """


def _push(stack: str, *values: str) -> str:
    stores = (
        f"%new{index} = getelementptr i64, ptr %top, i64 {index}\n store i64 {value}, ptr %new{index}\n"
        for index, value in enumerate(values)
    )
    return f"""
        %top = load ptr, ptr %{stack}_top
        %end = load ptr, ptr %{stack}_end
        %raised = getelementptr i64, ptr %top, i64 {len(values)}
        {require("fits", "ule ptr %raised, %end", StopReason[f"{stack.upper()}_FULL"])}
        store ptr %raised, ptr %{stack}_top
        {"".join(stores)}
    """


def _peek(stack: str, *names: str) -> str:
    """Names the topmost cells, deepest first. The compiler has proved that they are there."""
    loads = (
        f"%{name}.cell = getelementptr i64, ptr %top, i64 {index}\n %{name} = load i64, ptr %{name}.cell\n"
        for index, name in enumerate(names, -len(names))
    )
    return f"%top = load ptr, ptr %{stack}_top\n {''.join(loads)}"


def _pop(stack: str, *names: str) -> str:
    return f"{_peek(stack, *names)} store ptr %{names[0]}.cell, ptr %{stack}_top\n"


def _stop(reason: StopReason) -> Primitive:
    return Primitive("--", require("never", "eq i64 0, 1", reason), is_visible=True)


def _cells(count: int) -> str:
    return " ".join(f"kept{index}" for index in range(count))


def _unary(operation: str) -> Primitive:
    return Primitive("a -- b", f"%b = {operation}")


def _binary(operation: str) -> Primitive:
    return Primitive("a b -- c", f"%c = {operation} i64 %a, %b")


def _flag(inputs: str, comparison: str) -> Primitive:
    return Primitive(f"{inputs} -- flag", f"%holds = icmp {comparison}\n %flag = sext i1 %holds to i64")


def _choice(predicate: str) -> Primitive:
    return Primitive("a b -- c", f"%first = icmp {predicate} i64 %a, %b\n %c = select i1 %first, i64 %a, i64 %b")


def _shift(operation: str) -> Primitive:
    body = f"""
        %shifted = {operation} i64 %a, %bits
        %within = icmp ult i64 %bits, 64
        %b = select i1 %within, i64 %shifted, i64 0
    """
    return Primitive("a bits -- b", body)


def _printing(effect: str, value: str) -> Primitive:
    """Python does the formatting later, and learns how from the step."""
    return Primitive(effect, _push("printed", "%step", value), is_visible=True)


# The processor rounds towards zero, and Forth rounds down.
_DIVIDE: Final = f"""
    {require("nonzero", "ne i64 %b, 0", StopReason.DIVISION_BY_ZERO)}
    %not_smallest = xor i64 %a, {_SMALLEST}
    %not_minus_one = xor i64 %b, -1
    %either = or i64 %not_smallest, %not_minus_one
    {require("fits", "ne i64 %either, 0", StopReason.DIVISION_OVERFLOW)}
    %truncated = sdiv i64 %a, %b
    %rest = srem i64 %a, %b
    %signs = xor i64 %rest, %b
    %opposite = ashr i64 %signs, 63
    %exact = icmp eq i64 %rest, 0
    %borrow = select i1 %exact, i64 0, i64 %opposite
    %quotient = add i64 %truncated, %borrow
    %borrowed = and i64 %b, %borrow
    %remainder = add i64 %rest, %borrowed
"""

# Rotating turns a misaligned offset into a huge index, so one comparison checks both alignment and bounds.
_LOCATE: Final = f"""
    %offset = sub i64 %address, {FIRST_ADDRESS}
    %index = call i64 @llvm.fshr.i64(i64 %offset, i64 %offset, i64 {CELL_BYTES.bit_length() - 1})
    %count = load i64, ptr %data_cells
    {require("inside", "ult i64 %index, %count", StopReason.BAD_ADDRESS)}
    %first = load ptr, ptr %data
    %cell = getelementptr i64, ptr %first, i64 %index
"""

_COUNT_SPILLED: Final = f"""
    %lowest = load i64, ptr %spilled_base
    %highest = load i64, ptr %spilled_top
    %bytes = sub i64 %highest, %lowest
    %spilled = lshr i64 %bytes, {CELL_BYTES.bit_length() - 1}
"""
_PICK: Final = f"""
    {_COUNT_SPILLED}
    {require("inside", "ult i64 %index, %spilled", StopReason.BAD_INDEX)}
    %top = load ptr, ptr %spilled_top
    %back = sub i64 -1, %index
    %cell = getelementptr i64, ptr %top, i64 %back
    %picked = load i64, ptr %cell
"""
_ROLL: Final = f"""
    {_PICK}
    %above = getelementptr i64, ptr %cell, i64 1
    %size = mul i64 %index, {CELL_BYTES}
    call void @llvm.memmove.p0.p0.i64(ptr %cell, ptr %above, i64 %size, i1 false)
    %lowered = getelementptr i64, ptr %top, i64 -1
    store ptr %lowered, ptr %spilled_top
"""
_FILL: Final = _COUNT_SPILLED + require("any", "ne i64 %bytes, 0", StopReason.UNDERFLOW) + _pop("spilled", "bottom")

# A word may return at any depth. So a call keeps only its row, and the return picks a step from the row after it.
_CALL: Final = f"""
    %within_row = mul i64 %depth, {STEP.itemsize}
    %row = sub i64 %step, %within_row
    {_push("calls", "%row")}
"""
_RETURN: Final = f"""
    {_pop("calls", "row")}
    %within_row = mul i64 %depth, {STEP.itemsize}
    %call = add i64 %row, %within_row
    %after_call = add i64 %call, {ROW_BYTES}
"""

_LOOP: Final = f"""
    {_peek("saved", "limit", "index")}
    %advanced = add i64 %index, 1
    store i64 %advanced, ptr %index.cell
    %again = icmp ne i64 %advanced, %limit
"""
# It ends when the index crosses from limit - 1 to limit, or back: the distance changes sign without wrapping.
_STRIDING_LOOP: Final = f"""
    {_peek("saved", "limit", "index")}
    %advanced = add i64 %index, %stride
    store i64 %advanced, ptr %index.cell
    %before = sub i64 %index, %limit
    %after = sub i64 %advanced, %limit
    %changed = xor i64 %before, %after
    %approaching = xor i64 %before, %stride
    %crossed = and i64 %changed, %approaching
    %again = icmp sge i64 %crossed, 0
"""
_ENTER_LOOP: Final = _push("saved", "%limit", "%index")

_DECREMENT_AND_JUMP: Final = Primitive(
    "a -- b", "%b = sub i64 %a, 1\n %again = icmp ne i64 %b, 0", "%operand", "%again", length=len(COUNTDOWN)
)
_COMPARISONS: Final = {"=": "eq", "<>": "ne", "<": "slt", ">": "sgt", "<=": "sle", ">=": "sge"}

WORDS: Final = {
    "dup": Primitive("a -- a a"),
    "drop": Primitive("a --"),
    "swap": Primitive("a b -- b a"),
    "over": Primitive("a b -- a b a"),
    "rot": Primitive("a b c -- b c a"),
    "-rot": Primitive("a b c -- c a b"),
    "tuck": Primitive("a b -- b a b"),
    "nip": Primitive("a b -- b"),
    "2dup": Primitive("a b -- a b a b"),
    "2drop": Primitive("a b --"),
    "pick": Primitive("index -- picked", _PICK, indexes_stack=True),
    "roll": Primitive("index -- picked", _ROLL, extra_fuel="%index", indexes_stack=True),
    "depth": Primitive("-- total", f"{_COUNT_SPILLED} %total = add i64 %spilled, %depth"),
    "+": _binary("add"),
    "-": _binary("sub"),
    "*": _binary("mul"),
    "/": Primitive("a b -- quotient", _DIVIDE),
    "mod": Primitive("a b -- remainder", _DIVIDE),
    "/mod": Primitive("a b -- remainder quotient", _DIVIDE),
    "1+": _unary("add i64 %a, 1"),
    "1-": _unary("sub i64 %a, 1"),
    "2*": _unary("shl i64 %a, 1"),
    "2/": _unary("ashr i64 %a, 1"),
    "negate": _unary("sub i64 0, %a"),
    "abs": _unary("call i64 @llvm.abs.i64(i64 %a, i1 false)"),
    "min": _choice("slt"),
    "max": _choice("sgt"),
    "and": _binary("and"),
    "or": _binary("or"),
    "xor": _binary("xor"),
    "invert": _unary("xor i64 %a, -1"),
    "lshift": _shift("shl"),
    "rshift": _shift("lshr"),
    **{name: _flag("a b", f"{predicate} i64 %a, %b") for name, predicate in _COMPARISONS.items()},
    **{f"0{name}": _flag("a", f"{_COMPARISONS[name]} i64 %a, 0") for name in ("=", "<>", "<", ">")},
    "cells": _unary(f"mul i64 %a, {CELL_BYTES}"),
    "@": Primitive("address -- a", f"{_LOCATE} %a = load i64, ptr %cell"),
    "!": Primitive("a address --", f"{_LOCATE} store i64 %a, ptr %cell"),
    "+!": Primitive(
        "a address --", f"{_LOCATE} %old = load i64, ptr %cell\n %sum = add i64 %old, %a\n store i64 %sum, ptr %cell"
    ),
    ".": _printing("a --", "%a"),
    "emit": _printing("a --", "%a"),
    ".s": _stop(StopReason.SHOW_STACK),
    "bye": _stop(StopReason.FINISHED),
}
"""Those that a program may use anywhere."""

PRIMITIVES: Final = WORDS | {
    "(literal)": Primitive("-- operand"),
    "(text)": _printing("--", "%operand"),
    "(jump)": Primitive("--", target="%operand"),
    "(jump-if-zero)": Primitive("flag --", "%zero = icmp eq i64 %flag, 0", "%operand", "%zero"),
    "(call)": Primitive("--", _CALL, "%operand"),
    "(return)": Primitive("--", _RETURN, "%after_call"),
    "(do)": Primitive("limit index --", _ENTER_LOOP),
    "(?do)": Primitive("limit index --", f"{_ENTER_LOOP} %empty = icmp eq i64 %limit, %index", "%operand", "%empty"),
    "(loop)": Primitive("--", _LOOP, "%operand", "%again"),
    "(+loop)": Primitive("stride --", _STRIDING_LOOP, "%operand", "%again"),
    "(unloop)": Primitive("--", _pop("saved", "limit", "index")),
    "(save)": Primitive("a --", _push("saved", "%a")),
    "(restore)": Primitive("-- a", _pop("saved", "a")),
    "(copy)": Primitive("-- a", _peek("saved", "a")),
    "(outer-index)": Primitive("-- outer", _peek("saved", "outer", "limit", "index")),
    "(djn)": dataclasses.replace(_DECREMENT_AND_JUMP, selects=True),
    "(djn2)": _DECREMENT_AND_JUMP,
}

# These stand for no instruction. So they cost no fuel, and go on to the same row at the depth that they leave.
SPILLS: Final = {
    depth: Primitive(f"bottom {_cells(depth - 1)} -- {_cells(depth - 1)}", _push("spilled", "%bottom"), length=0)
    for depth in range(1, SLOTS + 1)
}
"""For each depth of the ring, the primitive that moves its bottom cell to memory."""
FILLS: Final = {
    depth: Primitive(f"{_cells(depth)} -- bottom {_cells(depth)}", _FILL, length=0) for depth in range(SLOTS)
}
"""And the one that brings a cell back."""
