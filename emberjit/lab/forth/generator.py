"""Makes machine code of the primitives: a function for each variant, which ends in a tail call to the next.

The `preserve_none` convention passes all the arguments in registers and saves none. So a slot that a primitive does
not touch costs it nothing, and pushing or popping moves no data: it only changes which variant comes next.
"""

import ctypes
import re
from collections.abc import Iterable, Sequence
from typing import Final

from emberjit.lab.forth.layout import ROW_BYTES, SLOTS, STEP, ForthState, StopReason
from emberjit.lab.forth.primitives import Primitive, require
from emberkit.forks import Once
from emberkit.worker.calls import compile_and_load, list_module

_LIGHT_OPTIMISATION: Final = 1
_CACHE_LINE: Final = 64
_FIELDS: Final = {field[0]: getattr(ForthState, field[0]).offset for field in ForthState._fields_}
_VARIANT_ASSEMBLY: Final = re.compile(r"^_?variant\d+:$(.*?)^\.?Lfunc_end", re.MULTILINE | re.DOTALL)
_INSTRUCTION_OR_LABEL: Final = re.compile(r"^(?:\t[a-z].*|\.?LBB\w+:)", re.MULTILINE)

Variant = tuple[Primitive, int]
"""A primitive, and the rotation of the ring that it is generated for."""


class _Ring:
    """Slot n of the ring is register n. A variant is for one rotation: the register that a push would fill."""

    variants = SLOTS
    parameters = ", ".join(f"i64 %slot{index}" for index in range(SLOTS))
    _addresses = "".join(f"%home{index} = getelementptr i64, ptr %state, i64 {index}\n" for index in range(SLOTS))
    enter = _addresses + "".join(f"%slot{index} = load i64, ptr %home{index}\n" for index in range(SLOTS))
    leave = _addresses + "".join(f"store i64 %slot{index}, ptr %home{index}\n" for index in range(SLOTS))

    def access(self, primitive: Primitive, rotation: int) -> tuple[str, str, str]:
        """Returns the IR that reads the inputs, the IR that writes the outputs, and the next step's arguments."""
        bottom = rotation - len(primitive.inputs)
        slots = [f"slot{index}" for index in range(SLOTS)]
        reads = [f"%{name} = freeze i64 %{slots[at % SLOTS]}" for at, name in enumerate(primitive.inputs, bottom)]
        for at, name in enumerate(primitive.outputs, bottom):
            slots[at % SLOTS] = name
        return "\n".join(reads), "", ", ".join(f"i64 %{name}" for name in slots)


class _Memory:
    """The usual design, to measure the ring against: an array and a pointer into it."""

    variants = 1
    parameters = "ptr %pointer"
    enter = "%pointer = getelementptr i64, ptr %state, i64 %depth"
    leave = ""

    def access(self, primitive: Primitive, rotation: int) -> tuple[str, str, str]:
        bottom = -len(primitive.inputs)
        reads = [
            f"%in{at} = getelementptr i64, ptr %pointer, i64 {at}\n %{name} = load i64, ptr %in{at}"
            for at, name in enumerate(primitive.inputs, bottom)
        ]
        writes = [
            f"%out{at} = getelementptr i64, ptr %pointer, i64 {at}\n store i64 %{name}, ptr %out{at}"
            for at, name in enumerate(primitive.outputs, bottom)
        ]
        writes.append(f"%moved = getelementptr i64, ptr %pointer, i64 {primitive.growth}")
        return "\n".join(reads), "\n".join(writes), "ptr %moved"


_Stack = _Ring | _Memory
STACK_DESIGNS: Final[dict[str, _Stack]] = {"ring": _Ring(), "memory": _Memory()}


def _function(heading: str, body: str) -> str:
    """Returns a function's text, which first defines the fields of the state and the step that its body uses."""
    used = set(re.findall(r"%(\w+)", body))
    lines = [f"%{name} = getelementptr i8, ptr %state, i64 {at}" for name, at in _FIELDS.items() if name in used]
    lines += [
        f"%{name}.field = getelementptr i64, ptr %here, i64 {index}\n %{name} = load i64, ptr %{name}.field"
        for index, name in enumerate(STEP.names or ())
        if name in used
    ]
    return "\n".join([f"define {heading} {{", "%here = inttoptr i64 %step to ptr", *lines, body, "}"])


def _threaded(symbol: str, stack: _Stack, body: str) -> str:
    """Returns the text of a function in the convention that all primitives share."""
    parameters = f"i64 %step, ptr %state, i64 %budget, {stack.parameters}"
    heading = f'internal preserve_nonecc void @"{symbol}"({parameters}) nounwind noinline align {_CACHE_LINE}'
    return _function(heading, body)


def _dispatch(step: str, arguments: str) -> str:
    """Returns IR that jumps to the primitive of a step."""
    return f"""
        {step}.pointer = inttoptr i64 {step} to ptr
        {step}.code = load ptr, ptr {step}.pointer
        musttail call preserve_nonecc void {step}.code(i64 {step}, ptr %state, i64 %remaining, {arguments})
        ret void
    """


def _go_on(primitive: Primitive, arguments: str) -> str:
    """Returns IR that ends a primitive. The next step is in the next row, as far along as the stack has grown."""
    onward = f"%next = add i64 %step, {primitive.length * ROW_BYTES + primitive.growth * STEP.itemsize}\n"
    if primitive.target is None:
        return onward + _dispatch("%next", arguments)
    if primitive.condition is None:
        return _dispatch(primitive.target, arguments)
    if primitive.selects:
        choice = f"%chosen = select i1 {primitive.condition}, i64 {primitive.target}, i64 %next, !unpredictable !{{}}"
        return onward + choice + _dispatch("%chosen", arguments)
    # A taken jump falls through to its dispatch, since that is the path of every loop.
    return f"""
        br i1 {primitive.condition}, label %taken, label %onward, !prof !{{!"branch_weights", i32 4, i32 1}}
        taken: {_dispatch(primitive.target, arguments)}
        onward: {onward} {_dispatch("%next", arguments)}
    """


def _variant(symbol: str, stack: _Stack, primitive: Primitive, rotation: int) -> str:
    """Returns the function of a primitive for one rotation of the stack."""
    reads, writes, arguments = stack.access(primitive, rotation)
    lines = [f"%charged = sub i64 %budget, {primitive.length}"]
    if primitive.target or primitive.is_visible or primitive.extra_fuel:
        lines.append(require("paid", "sge i64 %charged, 0", StopReason.FUEL))
    settle = f"%remaining = sub i64 %charged, {primitive.extra_fuel or 0}"
    body = "\n".join([*lines, reads, primitive.body, writes, settle, _go_on(primitive, arguments)])
    stops = (
        f"""
        {stop.name}:
        store i64 {stop.value}, ptr %reason
        musttail call preserve_nonecc void @leave(i64 %step, ptr %state, i64 %budget, {stack.parameters})
        ret void
        """
        for stop in StopReason
        if f"label %{stop.name}," in body
    )
    return _threaded(symbol, stack, body + "".join(stops))


def _module(symbols: Sequence[str], functions: Sequence[str]) -> str:
    """Returns a module whose one public function gives a table of the symbols' addresses."""
    entries = ", ".join(f'ptr @"{symbol}"' for symbol in symbols)
    table = f"@table = internal constant [{len(symbols)} x ptr] [{entries}]"
    return "\n".join([table, "define ptr @unit() { ret ptr @table }", *functions])


def _entry_text(stack: _Stack) -> str:
    body = f"""
        {stack.enter}
        %code = inttoptr i64 %primitive to ptr
        call preserve_nonecc void %code(i64 %step, ptr %state, i64 %budget, {stack.parameters})
        ret void
    """
    return _module(["enter"], [_function("internal void @enter(i64 %step, ptr %state, i64 %budget) nounwind", body)])


def _variants_text(stack: _Stack, variants: Sequence[Variant]) -> str:
    leave = f"{stack.leave}\n store i64 %step, ptr %stopped_at\n store i64 %budget, ptr %fuel\n ret void"
    symbols = [f"variant{index}" for index in range(len(variants))]
    functions = (_variant(symbol, stack, *variant) for symbol, variant in zip(symbols, variants, strict=True))
    return _module(symbols, [_threaded("leave", stack, leave), *functions])


def assembly(variants: Sequence[Variant]) -> list[str]:
    """Returns the assembly of each of these variants, for the ring on this processor."""
    module = list_module(_variants_text(STACK_DESIGNS["ring"], variants), _LIGHT_OPTIMISATION, "assembly")
    return ["\n".join(_INSTRUCTION_OR_LABEL.findall(text)).expandtabs() for text in _VARIANT_ASSEMBLY.findall(module)]


class PrimitiveTable:
    """Holds the machine code of the primitives for one design of the stack.

    Each is generated when a program first needs it, since most programs need few.
    """

    def __init__(self, name: str) -> None:
        self._stack = STACK_DESIGNS[name]
        self._addresses: dict[Variant, int] = {}
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(ForthState), ctypes.c_int64)
        self.enter = signature(*self._load(_entry_text(self._stack), 1))
        """Takes a step, a state and some fuel, and runs until there is a reason to stop."""

    def _load(self, text: str, count: int) -> list[int]:
        code = compile_and_load(text, _LIGHT_OPTIMISATION, {}, is_permanent=True)
        return list(ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int64))(code.address)()[:count])

    def addresses(self, uses: Iterable[tuple[Primitive, int]]) -> dict[tuple[Primitive, int], int]:
        """Returns the address of the code for each pair of a primitive and a depth of the ring."""
        variants = {(primitive, depth): (primitive, depth % self._stack.variants) for primitive, depth in uses}
        if missing := [variant for variant in dict.fromkeys(variants.values()) if variant not in self._addresses]:
            loaded = self._load(_variants_text(self._stack, missing), len(missing))
            self._addresses.update(zip(missing, loaded, strict=True))
        return {use: self._addresses[variant] for use, variant in variants.items()}


primitive_table = Once(PrimitiveTable)
