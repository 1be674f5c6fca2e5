"""Finds which globals a program reads, and what it does with each, by one pass over its base code."""

import dataclasses
import enum
import weakref
from collections.abc import Sequence
from typing import Final, TypeAlias

from emberc import Program
from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Capture, Prototype
from emberc.bytecode.verifier import stack_effect
from emberc.source import as_text
from emberc.watching import watched


class Use(enum.Enum):
    """Lists what an instruction can do with a value."""

    CALLED = enum.auto()
    INDEXED = enum.auto()
    AS_DATA = enum.auto()
    """In a way that suits only a number or a string, as in `name + 1` or `name == "refund"`."""
    TESTED = enum.auto()
    """For truth, or against nil."""
    OTHER = enum.auto()


class ValueKind(enum.Enum):
    """What is known of a value that is not a global's."""

    NIL = enum.auto()
    BOOLEAN = enum.auto()
    NUMBER = enum.auto()
    STRING = enum.auto()
    DATA_FUNCTION = enum.auto()
    """One of `math` or `string`, which takes only numbers and strings."""


@dataclasses.dataclass(eq=False)
class Read:
    """One instruction that reads a global by a constant name: `name`, `_ENV["name"]` or `_G.name`."""

    name: str
    offset: int = -1
    """Where the instruction is, if there is one."""
    uses: set[Use] = dataclasses.field(default_factory=set)
    compared_with: set[str] = dataclasses.field(default_factory=set)
    """The other globals, and parameters, that its value is compared with."""


@dataclasses.dataclass(eq=False)
class _Environment(Read):
    """A read of `_ENV` or `_G`, for as long as the value has not been copied."""


_Origins: TypeAlias = tuple[Read | ValueKind, ...]
"""What a slot may hold. It is empty if nothing is known."""

_MOST_ORIGINS: Final = 8
"""This keeps the pass linear, however many alternatives `or` joins."""
_ARITHMETIC: Final = {*range(op.ADD, op.BNOT + 1), op.LEN}
_ORDERINGS: Final = {op.LT, op.LE, op.GT, op.GE}
_CALLS: Final = {op.CALL, op.CALL_OPEN, op.TAIL_CALL, op.TAIL_CALL_OPEN}
_KINDS: Final = {
    **dict.fromkeys((*_ARITHMETIC, op.LOAD_INT), ValueKind.NUMBER),
    **dict.fromkeys((*_ORDERINGS, op.EQ, op.NE, op.NOT, op.LOAD_TRUE, op.LOAD_FALSE), ValueKind.BOOLEAN),
    op.CONCAT: ValueKind.STRING,
    op.LOAD_NIL: ValueKind.NIL,
}
_OPERAND_USES: Final[dict[int, tuple[Use, ...]]] = {
    **dict.fromkeys((*_ARITHMETIC, *_ORDERINGS, op.CONCAT, op.GET_METHOD, op.FOR_PREPARE), (Use.AS_DATA,)),
    **dict.fromkeys((op.NOT, op.JUMP_IF_FALSE, op.JUMP_IF_TRUE, op.AND, op.OR), (Use.TESTED,)),
    **dict.fromkeys((op.GET_FIELD, op.SET_FIELD, op.SET_INDEX), (Use.INDEXED, Use.OTHER)),
    **dict.fromkeys((*_CALLS, op.FOR_IN_CALL), (Use.CALLED, Use.OTHER)),
    op.GET_INDEX: (Use.INDEXED, Use.AS_DATA),
    op.POP: (),
}
"""How an instruction uses the slots that it pops. The last use holds for all the rest."""
_FIRST_ARGUMENT_USES: Final = {
    **dict.fromkeys(("pcall", "xpcall"), Use.CALLED),
    **dict.fromkeys(("pairs", "ipairs"), Use.INDEXED),
    **dict.fromkeys(("tonumber", "tostring"), Use.AS_DATA),
}


def parameter_names(function: Prototype) -> list[str]:
    """Returns the names of a function's parameters, with "?" where the code has been stripped of them."""
    names = {local.slot: local.name for local in reversed(function.locals)}
    return [names.get(slot, "?") for slot in range(function.parameters)]


def _reads_in(origins: _Origins) -> list[Read]:
    return [each for each in origins if isinstance(each, Read)]


class GlobalUsage:
    """Records the globals that a program reads and assigns, and how it uses each read.

    Values are followed through locals and upvalues, and into the program's own functions, but not through tables.
    """

    def __init__(self, program: Program) -> None:
        self.reads: dict[str, list[Read]] = {}
        self.assigned: set[str] = set()
        self.computes_names = False
        """Whether it does more with `_ENV` or `_G` than to get or set a field of a constant name."""
        self.assigns_computed = False
        """Whether it sets a global whose name is computed, as in `_G[name] = value` or by `rawset`."""
        self.literals: set[object] = set()
        self.results: list[set[ValueKind]] = [set() for _ in program.functions]
        """For each function, what it is seen to return."""
        self._upvalues: dict[int, list[_Origins]] = {0: [(_Environment("_ENV"),)]}
        self._parameters: dict[str, list[Read]] = {}
        self._calls: list[tuple[str, Sequence[_Origins]]] = []
        for function in range(len(program.functions)):
            self._follow(program, function)
        # An argument is data if the function of the callee's name has no other use for that parameter.
        for callee, arguments in reversed(self._calls):
            for parameter, argument in zip(self._parameters.get(callee, ()), arguments, strict=False):
                if parameter.uses - {Use.TESTED} == {Use.AS_DATA}:
                    self._note(argument, Use.AS_DATA)

    def _follow(self, program: Program, number: int) -> None:
        """Walks one function in the order of its code, with the origins of each slot on a stack."""
        function = program.functions[number]
        upvalues = self._upvalues.get(number, []) + [()] * len(function.captures)
        # A parameter counts as a read that is listed nowhere, since it too may be a column.
        parameters = self._parameters[function.name] = [Read(name) for name in parameter_names(function)]
        stack: list[_Origins] = [(parameter,) for parameter in parameters]
        merging: dict[int, _Origins] = {}
        for offset, word in enumerate(watched(program.code[function.start : function.end].tolist()), function.start):
            opcode, a, b = op.decode(word)
            depth = program.depths[offset]
            stack[depth:] = [()] * (depth - len(stack))
            if depth and offset in merging:
                stack[-1] = self._copy(stack[-1]) + merging.pop(offset)
            pops, pushes = stack_effect(opcode, a, b)
            operands = stack[depth - pops :]
            del stack[depth - pops :]
            result: _Origins = (_KINDS[opcode],) if opcode in _KINDS else ()
            if opcode in (op.GET_GLOBAL, op.SET_GLOBAL):
                result = self._access(program.pool[b], offset, [upvalues[a], *operands])
            elif opcode in (op.GET_FIELD, op.SET_FIELD):
                result = self._access(program.pool[b], offset, operands)
            elif opcode in (op.GET_LOCAL, op.GET_CELL):
                result = self._copy(stack[a])
            elif opcode == op.GET_UPVALUE:
                result = upvalues[a]
            elif opcode == op.LOAD_CONST:
                self.literals.add(program.pool[b])
                result = (ValueKind.STRING if isinstance(program.pool[b], bytes) else ValueKind.NUMBER,)
            elif opcode == op.CLOSURE:
                self._upvalues[b] = [self._capture(each, stack, upvalues) for each in program.functions[b].captures]
                result = (Read(program.functions[b].name),)
            else:
                self._consume(opcode, operands, is_main=number == 0)
            if opcode in (op.SET_LOCAL, op.SET_CELL):
                stack[a] = self._copy(operands[0])
            elif opcode == op.SET_UPVALUE:
                self._copy(upvalues[a])
            elif opcode == op.OR:
                merging[offset + 1 + b] = self._copy(merging.get(offset + 1 + b, ()) + operands[0])
            elif opcode == op.RETURN and a == 1:
                self.results[number].update(each for each in operands[0] if isinstance(each, ValueKind))
            stack += [result] * pushes

    def _copy(self, origins: _Origins) -> _Origins:
        """Returns what is known of a copy. The table of globals is not followed any further."""
        if any(isinstance(each, _Environment) for each in origins):
            self._note(origins, Use.OTHER)
            return ()
        return origins[-_MOST_ORIGINS:]

    def _capture(self, capture: Capture, stack: Sequence[_Origins], upvalues: Sequence[_Origins]) -> _Origins:
        """Returns the origins of one upvalue of a new closure."""
        if not capture.is_local:
            return upvalues[capture.index]
        return self._copy(stack[capture.index]) if capture.index < len(stack) else ()

    def _note(self, origins: _Origins, use: Use) -> None:
        """Records a use on every read that a value may have come from."""
        for read in _reads_in(origins):
            read.uses.add(use)
            self.computes_names |= isinstance(read, _Environment)

    def _note_store(self, table: _Origins) -> None:
        """Records a store under a computed key, if the table is the globals."""
        self.assigns_computed |= any(isinstance(each, _Environment) for each in table)

    def _access(self, key: object, offset: int, operands: Sequence[_Origins]) -> _Origins:
        """Follows the getting of a field, or its setting if a value comes after the table."""
        table, *values = operands
        for value in values:
            self._note(value, Use.OTHER)
        if len(table) != 1 or not isinstance(table[0], _Environment) or not isinstance(key, bytes):
            self._note(table, Use.INDEXED)
            takes_data = key != b"gsub" and any(each.name in ("math", "string") for each in _reads_in(table))
            return (ValueKind.DATA_FUNCTION,) if takes_data else ()
        table[0].uses.add(Use.INDEXED)
        name = as_text(key)
        if values:
            self.assigned.add(name)
            self.computes_names |= name == "_G"
            return ()
        read = (_Environment if name == "_G" else Read)(name, offset)
        self.reads.setdefault(name, []).append(read)
        return (read,)

    def _consume(self, opcode: int, operands: Sequence[_Origins], is_main: bool) -> None:
        """Records how an instruction uses the values that it pops."""
        uses = _OPERAND_USES.get(opcode, (Use.OTHER,))
        if opcode in (op.EQ, op.NE):
            self._compare(*operands)
            self._compare(*reversed(operands))
            return
        if opcode == op.SET_INDEX:
            self._note_store(operands[0])
        if opcode == op.RETURN and is_main:
            uses = (Use.AS_DATA,)
        elif opcode in _CALLS and operands[0] == (ValueKind.DATA_FUNCTION,):
            uses = (Use.AS_DATA,)
        elif opcode in _CALLS:
            for callee in _reads_in(operands[0]):
                self._calls.append((callee.name, operands[1:]))
                if callee.name == "rawset" and operands[1:]:
                    self._note_store(operands[1])
                uses = (Use.CALLED, _FIRST_ARGUMENT_USES.get(callee.name, Use.OTHER), Use.OTHER)
        for place, operand in enumerate(operands if uses else ()):
            self._note(operand, uses[min(place, len(uses) - 1)])

    def _compare(self, subject: _Origins, other: _Origins) -> None:
        """Records how one side of `==` or `~=` is used, which depends on the other."""
        is_data = any(each in (ValueKind.BOOLEAN, ValueKind.NUMBER, ValueKind.STRING) for each in other)
        self._note(subject, Use.TESTED if other == (ValueKind.NIL,) else Use.AS_DATA if is_data else Use.OTHER)
        for read in _reads_in(subject):
            read.compared_with.update(each.name for each in _reads_in(other))


_USAGES: weakref.WeakKeyDictionary[Program, GlobalUsage] = weakref.WeakKeyDictionary()


def usage_of(program: Program) -> GlobalUsage:
    """Returns a program's usage, which is worked out once."""
    if program not in _USAGES:
        _USAGES[program] = GlobalUsage(program)
    return _USAGES[program]
