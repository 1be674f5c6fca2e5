"""Lists a module's functions as text, at each stage on the way to machine code."""

from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from emberc.wasm.lowering import lower
from emberc.wasm.operations import ACCESSES, NUMERICS
from emberc.wasm.stack_code import StackCode, StackInstruction, stack_code
from emberc.wasm.structure import Structure
from emberjit.abi.wasm.forms import CONSTANT, FORMS, JUMP_IF_CONSTANT, JUMP_IF_SLOT, SLOT
from emberjit.abi.wasm.layout import WasmStep
from emberjit.fusion.wasm.translation import translate
from emberjit.wasm.conversion import from_word
from emberjit.wasm.tiers.orders import FULL_LEVEL, Part
from emberkit.errors import Unsupported
from emberkit.worker.calls import list_module

# How each step's operands are shown, in terms of its fields.
_PLAIN_FIELDS: Final = {
    "copy": "r{target} = r{a}",
    "const": "r{target} = {constant}",
    "select": "r{target} = r{a} if r{low} else r{b}",
    "jump": "to {destination}",
    "br_table": "r{a}, of the next {low} and one more",
    "return": "{b} from r{a}",
    "call": "#{low}, with r{a} on",
    "return_call": "#{low}, with r{a} on",
    "call_indirect": "table {low}, with r{a} on",
    "return_call_indirect": "table {low}, with r{a} on",
    "throw": "tag {low}, with r{a} on",
    "throw_ref": "r{a}",
    "catch.test": "r{target} = it has tag {low}",
    "catch.values": "{b} to r{target}",
    "catch.ref": "r{target}",
    "atomic": "with r{target} on",
    "use_memory": "{low}",
    "request": "with r{target} on",
    "global.get": "r{target} = global {low}",
    "global.set": "global {low} = r{a}",
    "table.get": "r{target} = table {low}[r{a}]",
    "table.set": "table {low}[r{a}] = r{b}",
    "table.size": "r{target}, of table {low}",
    "memory.size": "r{target}",
    "memory.copy": "r{a}, r{b}, r{target}",
    "memory.fill": "r{a}, r{b}, r{target}",
    "ref.func": "r{target} = #{low}",
}
_LAST_OPERANDS: Final = {SLOT: "r{b}", CONSTANT: "{constant}", JUMP_IF_SLOT: "r{b}", JUMP_IF_CONSTANT: "{small}"}


class Line(NamedTuple):
    """Holds one line of a listing, with the label and the stack depth for its margin."""

    text: str
    offset: int
    """The byte of the module that it came from."""
    label: str = ""
    depth: int | None = None
    is_heading: bool = False

    def __str__(self) -> str:
        margin = f"{self.label:>7}  {'' if self.depth is None else f'{self.depth:2}  '}" if self.label else ""
        return margin + self.text


def listing(module: Structure, stage: str) -> Iterator[Line]:
    """Lists every function of a module at one stage."""
    for index in module.defined:
        yield from function_listing(module, index, stage)


def function_listing(module: Structure, index: int, stage: str) -> Iterator[Line]:
    """Lists one function at a stage: "base", "fused", "ir", "llvm" or "asm"."""
    start = module.body_of(index).start
    yield Line(f"function {module.name_of(index)} {module.signature_of(index)}", start, is_heading=True)
    if stage == "fused":
        yield from _fused(module, index)
        return
    code = stack_code(module, index)
    if stage == "base":
        yield from _stack_lines(code)
    elif stage == "ir":
        for block in lower(code).graph.blocks():
            yield Line(f"b{block.number}:", 0)
            yield from (Line(f"    {op}", op.origin.offset) for op in block.ops)
    else:
        yield from (Line(text, start) for text in _native(module, index, stage).splitlines())


def _stack_lines(code: StackCode) -> Iterator[Line]:
    """Lists stack code, with the depth before each instruction. At a label that is what a jump to it leaves."""
    depth = 0
    for each in code.instructions:
        yield Line(_base(each), each.offset, str(each.offset), each.depth if each.name == "label" else depth)
        depth = each.depth


def _base(instruction: StackInstruction) -> str:
    """Writes one instruction of the stack code."""
    name, detail = instruction[:2]
    if name == "label":
        return f"{detail}:"
    if name.endswith(".const"):
        detail = from_word(name[:3], detail)
    words = detail if isinstance(detail, list | tuple) else () if detail is None else (detail,)
    return " ".join(map(str, (name, *words)))


def _operands(name: str, mode: str) -> str:
    """Returns the template for the operands of one form."""
    if access := ACCESSES.get(name):
        place = f"[r{{a}} + {'r{b}' if mode == SLOT else '{low}'} + {{displacement}}]"
        return f"{place} = r{{target}}" if access.is_store else f"r{{target}} = {place}"
    if name not in NUMERICS:
        return _PLAIN_FIELDS.get(name, "")
    both = ", ".join(("r{a}", _LAST_OPERANDS[mode])[: len(NUMERICS[name].parameters)])
    return f"r{{target}} = {both}" if mode in (SLOT, CONSTANT) else f"if {both} to {{destination}}"


def _fused(module: Structure, function: int) -> Iterator[Line]:
    """Lists the interpreter's steps."""
    translated = translate(module, function, np.arange(len(module.types)), notes_origins=True)
    for index, (step, offset) in enumerate(zip(translated.steps.tolist(), translated.origins.tolist(), strict=True)):
        fields = dict(zip(WasmStep.FIELDS, step, strict=True))
        name, mode = FORMS[fields["opcode"]]
        operands = _operands(name, mode).format(destination=index + fields["low"] // WasmStep.SIZE, **fields)
        yield Line(f"{name:16}{operands}", offset, str(index))


def _native(module: Structure, index: int, stage: str) -> str:
    """Compiles a function alone, and returns its optimised LLVM IR or its assembly."""
    from emberjit.wasm.tiers.emitter import emit_unit

    try:
        text = emit_unit(module, [Part(index)])
    except Unsupported as reason:
        return f"It stays in the interpreter: {reason}."
    return list_module(text, FULL_LEVEL, "assembly" if stage == "asm" else stage)
