"""Unpacks a function's stack code for Python, which the native tier and the listings read.

Stack code is flat and typed: blocks have become labels and jumps, and code that cannot be reached is gone.
"""

import dataclasses
import functools
from typing import Any, Final, NamedTuple

from emberc.wasm import operations
from emberc.wasm.jobs import MAKE_STACK_CODE
from emberc.wasm.layout import NO_HANDLER, PackedLabel, PackedStackCode, StackOp
from emberc.wasm.operations import INSTRUCTIONS
from emberc.wasm.records import as_array, record_at, records
from emberc.wasm.structure import Structure
from emberc.wasm.types import NO_VALUES, TYPE_NAMES, Signature, Types
from emberkit.structs import HalfWords
from emberkit.workspace.jobs import finish

_WITH_NO_DETAIL: Final = (operations.OWN_RULE, operations.NO_IMMEDIATE, operations.VALUE_TYPES)
_WITH_TWO_DETAILS: Final = (
    operations.TWO_TABLES,
    operations.ELEMENTS_AND_TABLE,
    operations.TWO_MEMORIES,
    operations.DATA_AND_MEMORY,
    operations.ALIGNED_ADDRESS,
)


@dataclasses.dataclass(eq=False)
class BranchTarget:
    """Is a label. A jump to it leaves values of these types on a stack of this height."""

    number: int
    height: int
    types: Types
    is_loop: bool
    position: int
    handler: "BranchTarget | None" = None
    """Where an exception goes, from the code between this label and the next."""

    def __str__(self) -> str:
        return f"@{self.position}"


class StackInstruction(NamedTuple):
    """Holds one instruction, with its immediates as its `detail`."""

    name: str
    detail: Any
    signature: Signature
    """What it pops and pushes. A jump leaves that to its label."""
    position: int
    """The fuel of the code up to and including it, if that ran straight through."""
    offset: int
    depth: int
    """Of the stack, after it."""


class StackCode(NamedTuple):
    """Holds one function."""

    signature: Signature
    locals: list[str]
    """The parameters come first."""
    instructions: list[StackInstruction]
    price: int
    """The fuel that a call pays on entry."""


def packed_code(module: Structure, function: int) -> PackedStackCode:
    """Has the validator make a function's stack code, and leaves it packed."""
    return PackedStackCode(memoryview(finish(MAKE_STACK_CODE.steps(module.data, module.packed, function))), 0)


def stack_code(module: Structure, function: int) -> StackCode:
    """Returns the stack code of a function that is not imported."""
    return _Unpacker(module, function).unpack()


class _Unpacker:
    """Turns the records of one function into objects."""

    def __init__(self, module: Structure, function: int) -> None:
        self._module = module
        self._signature = module.signature_of(function)
        self._code = packed_code(module, function)
        self._labels = [
            BranchTarget(number, each.height, module.types_at(each.types), each.is_loop, each.position)
            for number, each in enumerate(records(self._code.labels, PackedLabel))
        ]
        handlers = as_array(self._code.labels, PackedLabel)["handler"].tolist()
        for label, handler in zip(self._labels, handlers, strict=True):
            label.handler = None if handler == NO_HANDLER else self._labels[handler]

    def unpack(self) -> StackCode:
        """Turns the packed code into Python objects."""
        code = self._code
        ops = as_array(code.ops, StackOp)[["opcode", "first", "second", "kind", "position", "origin", "depth"]]
        instructions = [
            StackInstruction(INSTRUCTIONS[opcode].name, *self._meaning(opcode, first, second, kind), *place)
            for opcode, first, second, kind, *place in ops.tolist()
        ]
        kinds = code.memory[code.locals.items.offset :][: code.locals.count]
        return StackCode(self._signature, [TYPE_NAMES[each] for each in kinds], instructions, code.price)

    def _meaning(self, opcode: int, first: int, second: int, kind: int) -> tuple[Any, Signature]:
        """Returns an instruction's detail and its signature."""
        match opcode:
            case operations.LABEL | operations.BR | operations.BR_IF | operations.BR_UNLESS:
                return self._labels[first], NO_VALUES
            case operations.BR_TABLE:
                choices = record_at(self._code.choices, HalfWords, first)
                return [self._labels[choices[index]] for index in range(second)], NO_VALUES
            case operations.RETURN:
                return None, Signature(self._signature.results, ())
            case operations.CALL | operations.RETURN_CALL:
                takes, gives = self._module.signature_of(first)
                return first, Signature(takes, gives if opcode == operations.CALL else ())
            case operations.CALL_INDIRECT | operations.RETURN_CALL_INDIRECT:
                takes, gives = self._module.types[first]
                return (first, second), Signature((*takes, "i32"), gives if opcode == operations.CALL_INDIRECT else ())
            case operations.THROW:
                return first, self._module.tags[first]
            case operations.CATCH_TEST:
                return first, _signature(opcode, kind)
            case operations.CATCH_VALUES:
                return first, Signature((), self._module.tags[first].parameters)
        immediate = INSTRUCTIONS[opcode].immediate
        # An access names its memory, after its offset, only if that is not the first.
        if immediate in _WITH_TWO_DETAILS or (immediate == operations.ADDRESS and second):
            return (first, second), _signature(opcode, kind)
        return None if immediate in _WITH_NO_DETAIL else first % (1 << 64), _signature(opcode, kind)


@functools.cache
def _signature(opcode: int, kind: int) -> Signature:
    """Returns an operator's signature, with the type `kind` in place of "any"."""
    operator = INSTRUCTIONS[opcode]
    lists = operator.parameters, operator.results
    return Signature(*(tuple(TYPE_NAMES[kind] if each == "any" else each for each in types) for types in lists))
