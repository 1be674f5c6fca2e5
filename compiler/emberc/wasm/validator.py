"""Validates one function in a single pass, and gives it as flat, typed stack code.

Blocks become labels and jumps as they are met, and code that cannot be reached is checked but not kept.
"""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from emberc.wasm.operations import ACCESS_AT, NUMERIC_AT, PREFIX, PREFIXED, MemoryAccess, Numeric
from emberc.wasm.reader import VALUE_TYPES, BinaryReader
from emberc.wasm.structure import NO_VALUES, REFERENCES, Signature, Structure, Types

CONSTANTS: Final = {0x41: "i32", 0x42: "i64", 0x43: "f32", 0x44: "f64"}
MOST_LOCALS: Final = 50_000
DEEPEST_STACK: Final = 10_000

_ANY: Final = "any"
"""The type of what is popped from an empty stack, after a jump."""
_EMPTY_BLOCK: Final = 0x40
_PROPOSALS: Final = {0xFB: "garbage collection", 0xFD: "SIMD", 0xFE: "threads", 0x06: "exceptions", 0x1F: "exceptions"}
_LOCALS_PER_EFFORT: Final = 64
_RANGE: Final = ("i32", "i32", "i32")


@dataclasses.dataclass(eq=False)
class BranchTarget:
    """A jump to it leaves values of these types on a stack of this height."""

    height: int
    types: Types
    is_loop: bool = False
    position: int = 0

    def __str__(self) -> str:
        return f"@{self.position}"


class StackInstruction(NamedTuple):
    name: str
    detail: Any
    signature: Signature
    """What it pops and pushes."""
    position: int
    """The fuel of the code up to and including it, if that ran straight through."""
    offset: int
    depth: int
    """Of the stack, after it."""


class StackCode(NamedTuple):
    signature: Signature
    locals: list[str]
    """The parameters come first."""
    instructions: list[StackInstruction]


@dataclasses.dataclass
class _Block:
    kind: str
    signature: Signature
    label: BranchTarget
    is_live: bool
    otherwise: BranchTarget | None = None
    has_jumped: bool = False


def stack_code(module: Structure, function: int) -> StackCode:
    return Validator(module, function, sys.maxsize).run()


class Validator:
    def __init__(self, module: Structure, function: int, effort: int) -> None:
        """One byte can move a thousand values. `effort` limits that, so that time stays linear in the size."""
        self._module, self._signature, self.effort_left = module, module.functions[function], effort
        self._reader = BinaryReader(module.data, *module.bodies[function])
        self._locals = list(self._signature.parameters)
        self._stack: list[str] = []
        self._blocks: list[_Block] = []
        self._code: list[StackInstruction] = []
        self._position, self._is_live = 0, True

    def run(self) -> StackCode:
        reader = self._reader
        self._spend(len(self._locals) // _LOCALS_PER_EFFORT)
        for _ in range(reader.unsigned()):
            count = reader.count(MOST_LOCALS - len(self._locals), "locals")
            self._locals += [reader.value_type()] * count
            self._spend(count // _LOCALS_PER_EFFORT)
        self._open("function", Signature((), self._signature.results))
        while self._blocks:
            reader.blamed = reader.at
            opcode = reader.byte()
            if opcode == PREFIX:
                opcode = PREFIXED + reader.unsigned()
            if opcode not in _RULES:
                unsupported = _PROPOSALS.get(opcode)
                reader.fail(f"{unsupported} is not supported" if unsupported else f"illegal opcode {opcode:#x}")
            _RULES[opcode](self)
        if reader.at != reader.end:
            reader.fail("code follows the end of the function")
        self._is_live = True
        self._emit("return", None, Signature(self._signature.results, ()))
        return StackCode(self._signature, self._locals, self._code)

    # The stack

    def _spend(self, effort: int) -> None:
        self.effort_left -= effort
        if self.effort_left < 0:
            self._reader.fail("the code moves too many values, for one function or for the size of the module")

    def _pop(self, wanted: str = _ANY) -> str:
        block = self._blocks[-1]
        if len(self._stack) > block.label.height:
            found = self._stack.pop()
        else:
            found = _ANY if block.has_jumped else "nothing"
        if found == "nothing" or (found != wanted and _ANY not in (found, wanted)):
            self._reader.fail(f"type mismatch: expected {wanted}, found {found}")
        return found

    def _pop_all(self, types: Types) -> list[str]:
        self._spend(len(types))
        return [self._pop(kind) for kind in reversed(types)][::-1]

    def _push_all(self, types: Types) -> None:
        self._spend(len(types))
        self._stack += types
        if len(self._stack) > DEEPEST_STACK:
            self._reader.fail(f"the operand stack is deeper than the limit of {DEEPEST_STACK:,}")

    def _emit(self, name: str, detail: Any = None, signature: Signature = NO_VALUES, moved: int = 0) -> None:
        if self._is_live:
            self._position += (name != "label") + (moved + len(signature.parameters) + len(signature.results)) // 4
            self._code.append(
                StackInstruction(name, detail, signature, self._position, self._reader.blamed, len(self._stack))
            )

    def _apply(self, name: str, detail: Any, parameters: Types, results: Types) -> None:
        for kind in reversed(parameters):
            self._pop(kind)
        self._push_all(results)
        self._emit(name, detail, Signature(parameters, results))

    # Control

    def _place(self, label: BranchTarget) -> None:
        label.position = self._position
        self._emit("label", label)

    def _open(self, kind: str, signature: Signature) -> _Block:
        label = BranchTarget(
            len(self._stack), signature.parameters if kind == "loop" else signature.results, kind == "loop"
        )
        self._blocks.append(block := _Block(kind, signature, label, self._is_live))
        self._push_all(signature.parameters)
        return block

    def _block_type(self) -> Signature:
        reader, types = self._reader, self._module.types
        if (code := reader.byte()) == _EMPTY_BLOCK:
            return NO_VALUES
        reader.at -= 1
        if _EMPTY_BLOCK < code <= max(VALUE_TYPES):
            return Signature((), (reader.value_type(),))
        if not 0 <= (index := reader.signed(33)) < len(types):
            reader.fail(f"unknown type {index}")
        return types[index]

    def _block(self, kind: str) -> None:
        signature = self._block_type()
        if kind == "if":
            self._pop("i32")
        self._pop_all(signature.parameters)
        block = self._open(kind, signature)
        if kind == "loop":
            self._spend(len(self._stack))
            self._place(block.label)
        elif kind == "if":
            block.otherwise = BranchTarget(block.label.height, signature.parameters)
            self._emit("br_unless", block.otherwise)

    def _check_results(self, block: _Block) -> None:
        self._pop_all(block.signature.results)
        if len(self._stack) != block.label.height:
            self._reader.fail(f"type mismatch: a {self._stack[-1]} is left over at the end of a {block.kind}")

    def _else(self) -> None:
        block = self._blocks[-1]
        if block.otherwise is None:
            self._reader.fail("else without if")
        self._check_results(block)
        self._emit("br", block.label)
        self._is_live, block.has_jumped = block.is_live, False
        self._push_all(block.signature.parameters)
        self._place(block.otherwise)
        block.otherwise = None

    def _end(self) -> None:
        block = self._blocks[-1]
        self._check_results(block)
        self._blocks.pop()
        self._push_all(block.signature.results)
        self._is_live = block.is_live
        if block.otherwise is not None:
            if block.signature.parameters != block.signature.results:
                self._reader.fail("type mismatch: an if without else must give what it takes")
            self._place(block.otherwise)
        self._place(BranchTarget(block.label.height, block.signature.results) if block.kind == "loop" else block.label)

    def _leave(self, name: str, detail: Any = None, takes: Types = (), moved: int = 0) -> None:
        self._pop_all(takes)
        self._emit(name, detail, Signature(takes, ()), moved)
        del self._stack[self._blocks[-1].label.height :]
        self._is_live, self._blocks[-1].has_jumped = False, True

    def _label(self) -> BranchTarget:
        return self._blocks[-1 - self._reader.index(len(self._blocks), "label")].label

    def _br(self) -> None:
        label = self._label()
        self._leave("br", label, label.types)

    def _br_if(self) -> None:
        label = self._label()
        self._pop_all((*label.types, "i32"))
        self._push_all(label.types)
        self._emit("br_if", label, moved=len(label.types))

    def _br_table(self) -> None:
        labels = [self._label() for _ in range(self._reader.unsigned() + 1)]
        self._pop("i32")
        for label in dict.fromkeys(labels):
            if len(label.types) != len(labels[-1].types):
                self._reader.fail("type mismatch: the labels of a br_table take different numbers of values")
            self._push_all(tuple(self._pop_all(label.types)))
        self._leave("br_table", labels, labels[-1].types)

    def _call(self, name: str) -> None:
        reader, module = self._reader, self._module
        detail: Any
        if name.endswith("indirect"):
            detail = reader.index(len(module.types), "type"), self._table("funcref")[0]
            parameters, results = module.types[detail[0]]
            parameters += ("i32",)
        else:
            detail = reader.index(len(module.functions), "function")
            parameters, results = module.functions[detail]
        self._spend(len(parameters) + len(results))
        if not name.startswith("return"):
            self._apply(name, detail, parameters, results)
        elif results == self._signature.results:
            self._leave(name, detail, parameters, len(results))
        else:
            reader.fail("type mismatch: a tail call must give what its caller gives")

    # Values

    def _numeric(self, numeric: Numeric) -> None:
        self._apply(numeric.name, None, numeric.parameters, (numeric.result,))

    def _constant(self, kind: str) -> None:
        self._apply(f"{kind}.const", self._reader.constant(kind), (), (kind,))

    def _drop(self) -> None:
        self._emit("drop", None, Signature((self._pop(),), ()))

    def _select(self) -> None:
        self._pop("i32")
        first = self._pop()
        second = self._pop(first)
        kind = second if first == _ANY else first
        if kind in REFERENCES:
            self._reader.fail("type mismatch: a select of references must state its type")
        self._stack.append(kind)
        self._emit("select", None, Signature((kind, kind, "i32"), (kind,)))

    def _typed_select(self) -> None:
        if self._reader.unsigned() != 1:
            self._reader.fail("invalid result arity: a select gives one value")
        kind = self._reader.value_type()
        self._apply("select", None, (kind, kind, "i32"), (kind,))

    def _local(self, verb: str) -> None:
        index = self._reader.index(len(self._locals), "local")
        value = (self._locals[index],)
        self._apply(f"local.{verb}", index, () if verb == "get" else value, () if verb == "set" else value)

    def _global(self, is_set: bool) -> None:
        index = self._reader.index(len(self._module.globals), "global")
        kind, is_mutable = self._module.globals[index]
        if not is_set:
            self._apply("global.get", index, (), (kind,))
        elif is_mutable:
            self._apply("global.set", index, (kind,), ())
        else:
            self._reader.fail(f"global {index} is immutable")

    def _is_null(self) -> None:
        kind = self._pop()
        if kind != _ANY and kind not in REFERENCES:
            self._reader.fail(f"type mismatch: expected a reference, found {kind}")
        self._stack.append("i32")
        self._emit("ref.is_null", None, Signature((kind,), ("i32",)))

    def _function_reference(self) -> None:
        index = self._reader.index(len(self._module.functions), "function")
        if index not in self._module.referable:
            self._reader.fail(f"undeclared function reference {index}")
        self._apply("ref.func", index, (), ("funcref",))

    # Memory and tables

    def _need_memory(self, zero_bytes: int) -> None:
        if any(self._reader.take(zero_bytes)):
            self._reader.fail("zero byte expected")
        if not self._module.memories:
            self._reader.fail("unknown memory 0")

    def _access(self, access: MemoryAccess) -> None:
        alignment, offset = self._reader.unsigned(), self._reader.unsigned()
        if not self._module.memories:
            self._reader.fail("unknown memory 0")
        if alignment >= access.size.bit_length():
            self._reader.fail("alignment must not be larger than natural")
        if access.is_store:
            self._apply(access.name, offset, ("i32", access.kind), ())
        else:
            self._apply(access.name, offset, ("i32",), (access.kind,))

    def _memory(self, verb: str, takes: Types, gives: Types) -> None:
        segment = self._segment() if verb == "init" else None
        self._need_memory(2 if verb == "copy" else 1)
        self._apply(f"memory.{verb}", segment, takes, gives)

    def _segment(self) -> int:
        if self._module.segment_count is None:
            self._reader.fail("data count section required")
        return self._reader.index(self._module.segment_count, "data segment")

    def _element(self) -> int:
        return self._reader.index(len(self._module.elements), "elem segment")

    def _table(self, wanted: str | None = None) -> tuple[int, str]:
        index = self._reader.index(len(self._module.tables), "table")
        kind = str(self._module.tables[index].element)
        if wanted not in (None, kind):
            self._reader.fail(f"type mismatch: table {index} holds no {wanted}")
        return index, kind

    def _on_table(self, verb: str, takes: Types, gives: Types) -> None:
        index, element = self._table()
        takes, gives = (tuple(element if kind == _ANY else kind for kind in each) for each in (takes, gives))
        self._apply(f"table.{verb}", index, takes, gives)

    def _table_init(self) -> None:
        segment = self._element()
        self._apply("table.init", (self._table(self._module.elements[segment].element)[0], segment), _RANGE, ())

    def _table_copy(self) -> None:
        target, kind = self._table()
        self._apply("table.copy", (target, self._table(kind)[0]), _RANGE, ())


def _rule(method: Callable[..., None], *arguments: Any) -> Callable[[Validator], None]:
    return lambda validator: method(validator, *arguments)


_RULES: Final[dict[int, Callable[[Validator], object]]] = {
    0x00: _rule(Validator._leave, "unreachable"),
    0x01: lambda self: None,
    0x02: _rule(Validator._block, "block"),
    0x03: _rule(Validator._block, "loop"),
    0x04: _rule(Validator._block, "if"),
    0x05: Validator._else,
    0x0B: Validator._end,
    0x0C: Validator._br,
    0x0D: Validator._br_if,
    0x0E: Validator._br_table,
    0x0F: lambda self: self._leave("return", None, self._signature.results),
    0x10: _rule(Validator._call, "call"),
    0x11: _rule(Validator._call, "call_indirect"),
    0x12: _rule(Validator._call, "return_call"),
    0x13: _rule(Validator._call, "return_call_indirect"),
    0x1A: Validator._drop,
    0x1B: Validator._select,
    0x1C: Validator._typed_select,
    0x20: _rule(Validator._local, "get"),
    0x21: _rule(Validator._local, "set"),
    0x22: _rule(Validator._local, "tee"),
    0x23: _rule(Validator._global, False),
    0x24: _rule(Validator._global, True),
    0x25: _rule(Validator._on_table, "get", ("i32",), (_ANY,)),
    0x26: _rule(Validator._on_table, "set", ("i32", _ANY), ()),
    0x3F: _rule(Validator._memory, "size", (), ("i32",)),
    0x40: _rule(Validator._memory, "grow", ("i32",), ("i32",)),
    0xD0: lambda self: self._apply("ref.null", 0, (), (self._reader.reference_type(),)),
    0xD1: Validator._is_null,
    0xD2: Validator._function_reference,
    PREFIXED + 8: _rule(Validator._memory, "init", _RANGE, ()),
    PREFIXED + 9: lambda self: self._apply("data.drop", self._segment(), (), ()),
    PREFIXED + 10: _rule(Validator._memory, "copy", _RANGE, ()),
    PREFIXED + 11: _rule(Validator._memory, "fill", _RANGE, ()),
    PREFIXED + 12: Validator._table_init,
    PREFIXED + 13: lambda self: self._apply("elem.drop", self._element(), (), ()),
    PREFIXED + 14: Validator._table_copy,
    PREFIXED + 15: _rule(Validator._on_table, "grow", (_ANY, "i32"), ("i32",)),
    PREFIXED + 16: _rule(Validator._on_table, "size", (), ("i32",)),
    PREFIXED + 17: _rule(Validator._on_table, "fill", ("i32", _ANY, "i32"), ()),
    **{opcode: _rule(Validator._constant, kind) for opcode, kind in CONSTANTS.items()},
    **{opcode: _rule(Validator._access, access) for opcode, access in ACCESS_AT.items()},
    **{opcode: _rule(Validator._numeric, numeric) for opcode, numeric in NUMERIC_AT.items()},
}
