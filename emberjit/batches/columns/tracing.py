"""Follows every path through a program's three-address code at once, each under the mask of the rows that take it."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Final, NamedTuple, TypeAlias

from emberc import Program
from emberc.bytecode.opcodes import LOAD_NIL, NILS_PER_FUEL_SHIFT, decode
from emberc.ir import lowering
from emberc.ir.graph import Block, Constant, Op, Operand
from emberc.operators import BITWISE
from emberc.source import as_text
from emberjit.abi.codes import FLOAT, INTEGER, NIL
from emberjit.abi.prices import OBJECT_FUEL, VALUES_SHIFT
from emberjit.batches.columns.nodes import ALL, NONE, NeedsRows, Word
from emberjit.batches.columns.rules import FUNCTIONS, MATH_CONSTANTS, OPERATORS
from emberjit.batches.columns.semantics import BOOLEAN, Calculator, Case, Value, constant, only

MOST_CALLS_DEEP: Final = 16

_MOST_INSTRUCTIONS: Final = 10_000
_MOST_ENTRIES: Final = 64
_MOST_STEPS: Final = 100_000
_MOST_FREE_NILS: Final = (1 << NILS_PER_FUEL_SHIFT) - 1
_MATH_FUNCTIONS: Final = {"floor", "ceil", "tointeger", "ult", *(name for name, _ in FUNCTIONS)}
_REASONS: Final = {
    **dict.fromkeys(("set_index", "extend", "len"), "it uses tables for more than looking up"),
    **dict.fromkeys(("mark_close", "close"), "it has a to-be-closed variable"),
    "concat": "it uses strings",
    "vararg": "it uses `...`",
}

Variables: TypeAlias = dict[Hashable, Value]
"""Registers by number, assigned globals by name, and cells."""
Merger: TypeAlias = Callable[[Sequence[Value]], Value]


@dataclasses.dataclass(frozen=True, eq=False)
class _Thing:
    """A table or a cell."""


class _MathFunction(NamedTuple):
    name: str


@dataclasses.dataclass(frozen=True, eq=False)
class _Closure:
    function: int
    cells: tuple[_Thing, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class _OpenList:
    values: Sequence[Value]


@dataclasses.dataclass(frozen=True, eq=False)
class _Table:
    """One that nothing changes after its constructor."""

    entries: Sequence[tuple[Value, Value]]


_GLOBALS, _MATH = _Thing(), _Thing()
MATH: Final = only(_MATH)


class _Arrival(NamedTuple):
    path: Word
    variables: Variables


class Tracer(Calculator):
    """Runs a program on symbolic values, which builds the expressions for its result, fuel and failures."""

    def __init__(self, program: Program, read_global: Callable[[str], Value]) -> None:
        super().__init__()
        if len(program.code) > _MOST_INSTRUCTIONS:
            raise NeedsRows(f"it has more than {_MOST_INSTRUCTIONS:,} instructions")
        if any(opcode == LOAD_NIL and a > _MOST_FREE_NILS for opcode, a, _ in map(decode, program.code.tolist())):
            raise NeedsRows(f"it declares more than {_MOST_FREE_NILS} locals at once")
        environment = _Thing()
        self.main = only(_Closure(0, (environment,)))
        self._is_setting_up = False
        self._program = program
        self._read_global = read_global
        self._variables: Variables = {environment: only(_GLOBALS)}
        self._blocks: dict[int, list[Block]] = {}
        self._depth = self._steps = 0

    def set_up(self, name: str) -> Value:
        """Follows the main chunk, and gives the global function that it defines."""
        self._is_setting_up = True
        self.call(self.main, [])
        if self.failed != NONE:
            raise NeedsRows("its main chunk may fail")
        if name not in self._variables:
            raise NeedsRows(f"its main chunk does not set the global `{name}`")
        self._is_setting_up = False
        self.most_fuel = 0
        self.charges.clear()
        self.varying_charges.clear()
        return self._variables[name]

    def _global(self, name: str) -> Value:
        return self._variables.get(name) or self._read_global(name)

    def parameters(self, function: Value) -> list[str]:
        """Returns the names of a closure's parameters."""
        record = self._program.functions[self._closure(function).function]
        names = {local.slot: local.name for local in record.locals if local.start == record.start}
        return [names.get(slot, "?") for slot in range(record.parameters)]

    def call(self, function: Value, arguments: Sequence[Value], merge: Merger | None = None) -> Sequence[Value]:
        """Follows a call, and returns its results. `merge` makes one value of those of each `return`."""
        if len(function) == 1 and isinstance(function[0].kind, _MathFunction):
            return [self.call_math(function[0].kind.name, arguments)]
        closure = self._closure(function)
        path = self.path
        outer = self._variables
        if self._depth == MOST_CALLS_DEEP:
            raise NeedsRows("it is recursive")
        count = self._program.functions[closure.function].parameters
        registers: Variables = {slot: arguments[slot] if slot < len(arguments) else only(NIL) for slot in range(count)}
        self._variables = {**self.shared(), -1: function, **registers}
        self._depth += 1
        results = self._follow(self._lowered(closure.function), merge)
        self._depth -= 1
        self.path = path
        self._variables = outer | self.shared()
        return results

    def shared(self) -> Variables:
        """Returns the variables that outlast a call: globals and cells."""
        return {key: value for key, value in self._variables.items() if not isinstance(key, int)}

    def _closure(self, function: Value) -> _Closure:
        if len(function) > 1 or not isinstance(function[0].kind, _Closure):
            raise NeedsRows("it calls something that is not always the same function")
        return function[0].kind

    def _lowered(self, function: int) -> list[Block]:
        if function not in self._blocks:
            blocks = self._blocks[function] = lowering.lower(self._program, lowering.Scope(function)).blocks()
            if any(target.number <= block.number for block in blocks for target in block.successors):
                raise NeedsRows("it has a loop")
        return self._blocks[function]

    # Control

    def _follow(self, blocks: list[Block], merge: Merger | None) -> Sequence[Value]:
        """Follows a function's blocks in order, and returns its results merged over all paths."""
        arrivals = {blocks[0]: [_Arrival(self.path, self._variables)]}
        exits: list[_Arrival] = []
        counts: set[int] = set()
        for block in blocks:
            if block not in arrivals:
                continue
            self._meet(arrivals.pop(block))
            *body, last = block.ops
            for op in body:
                self._do(op)
            operands = self._read_all(last.operands)
            if not last.targets:
                results = operands if last.name == "return" else self.call(operands[0], operands[1:])
                if len(results) >> VALUES_SHIFT:  # More would cost fuel of their own.
                    raise NeedsRows("a function has more than three results")
                if self._depth == 1:
                    self.charge(len(results))  # The host pays to take each one.
                results = [merge(results)] if merge else results
                counts.add(len(results))
                exits.append(_Arrival(self.path, {**self.shared(), **dict(enumerate(results))}))
                continue
            truth = self.truth(operands[0]) if operands else ALL
            for target, taken in zip(last.targets, (truth, self.invert(truth)), strict=False):
                if taken != NONE:
                    arrivals.setdefault(target, []).append(_Arrival(self.both(self.path, taken), self._variables))
        if len(counts) > 1 and (self._depth > 1 or max(counts) > 1):
            raise NeedsRows("a function's number of results varies")
        for arrival in exits:
            arrival.variables.setdefault(0, only(NIL))
        self._meet(exits)
        return [self._variables[index] for index in range(max(counts))]

    def _meet(self, arrivals: Sequence[_Arrival]) -> None:
        """Merges the paths that arrive at a block into the current one."""
        self.path = arrivals[0].path
        variables = dict(arrivals[0].variables)
        for path, others in arrivals[1:]:
            self._count_steps(len(variables))
            if any(isinstance(key, str) for key in variables.keys() ^ others.keys()):
                raise NeedsRows("it sets a global on some paths only")
            for key, value in others.items():
                if (earlier := variables.setdefault(key, value)) != value:
                    variables[key] = self.join([*self.within(self.path, earlier), *self.within(path, value)])
            self.path = self.either(self.path, path)
        self._variables = variables

    def _count_steps(self, count: int) -> None:
        self._steps += count
        if self._steps > _MOST_STEPS:
            raise NeedsRows("it has too many paths")

    # Operations

    def _read_all(self, operands: Sequence[Operand]) -> list[Value]:
        values = [
            self.literal(each.value) if isinstance(each, Constant) else self._variables[each] for each in operands
        ]
        if values and isinstance(last := values[-1][0].kind, _OpenList):
            values[-1:] = last.values
        return values

    def _do(self, op: Op) -> None:
        self._count_steps(1)
        if op.name == "charge":
            self.charge(op.detail)
        elif op.name == "checkpoint":
            return
        elif op.name == "call":
            function, *arguments = self._read_all(op.operands)
            results = self.call(function, arguments)
            results = [only(_OpenList(results))] if op.detail == lowering.ALL else results
            self._variables.update(zip(op.results, [*results, *[only(NIL)] * len(op.results)], strict=False))
        elif op.results:
            result = self._compute(op, self._read_all(op.operands))
            self._variables[op.results[0]] = result
        else:
            self._assign(op, self._read_all(op.operands))

    def _compute(self, op: Op, values: list[Value]) -> Value:
        name = op.name
        if name in OPERATORS:
            return self.apply(OPERATORS[name], *values)
        match name:
            case "move":
                return values[0]
            case "bnot":
                return self.combine_bits("bxor", values[0], constant(-1))
            case _ if name in BITWISE:
                return self.combine_bits(name, *values)
            case "not":
                return only(BOOLEAN, self.invert(self.truth(values[0])))
            case "eq" | "ne":
                return only(BOOLEAN, self.differ(self.equal(*values), ALL if name == "ne" else NONE))
            case "lt" | "le":
                return only(BOOLEAN, self.order(name, *values))
            case "get_field":
                return self._field(values[0], op.detail)
            case "get_index":
                return self._look_up(*values)
            case "new_list" | "new_record":
                return self._new_table(op.detail or range(1, len(values) + 1), values)
            case "get_cell" | "get_upvalue":
                return self._variables[self._cell(values[0], op.detail)]
            case "new_cell":
                cell = _Thing()
                self._variables[cell] = values[0]
                return only(cell)
            case "closure":
                return self._new_closure(op.detail, values)
        raise NeedsRows(_REASONS[name])

    def _assign(self, op: Op, values: list[Value]) -> None:
        if op.name in ("set_cell", "set_upvalue"):
            self._variables[self._cell(values[0], op.detail)] = values[1]
        elif op.name != "set_field" or values[0] != only(_GLOBALS):
            raise NeedsRows(_REASONS.get(op.name, _REASONS["set_index"]))
        elif self._is_setting_up:
            self._variables[as_text(op.detail)] = values[1]
        else:
            raise NeedsRows(f"it assigns the global `{as_text(op.detail)}`")

    def _cell(self, holder: Value, upvalue: int | None = None) -> _Thing:
        if upvalue is not None:
            return self._closure(holder).cells[upvalue]
        if len(holder) > 1 or not isinstance(cell := holder[0].kind, _Thing) or cell not in self._variables:
            raise NeedsRows("it uses a slot that may hold no cell")
        return cell

    def _new_closure(self, function: int, values: list[Value]) -> Value:
        captures = self._program.functions[function].captures
        slots = iter(values[1:])
        self.charge(OBJECT_FUEL + len(captures))
        cells = [self._cell(next(slots)) if each.is_local else self._cell(values[0], each.index) for each in captures]
        return only(_Closure(function, tuple(cells)))

    def _new_table(self, keys: Sequence[object], values: Sequence[Value]) -> Value:
        if len(values) > _MOST_ENTRIES or any(case.kind == NIL for value in values for case in value):
            raise NeedsRows(f"it makes a table that may hold nil, or has more than {_MOST_ENTRIES} entries")
        self.charge(OBJECT_FUEL + len(values))
        return only(_Table([*zip(map(self.literal, keys), values, strict=True)]))

    def _look_up(self, holder: Value, key: Value) -> Value:
        cases: list[Case] = []
        for kind, mask, _ in holder:
            if not isinstance(kind, _Table):
                if kind not in (NIL, BOOLEAN, INTEGER, FLOAT):
                    raise NeedsRows("it indexes a string, a function or a table that is not its own")
                self.fail(mask)
                continue
            self._count_steps(len(kind.entries))
            found: Word = NONE
            for own_key, value in kind.entries:
                found = self.either(found, is_own := self.equal(key, own_key))
                cases += self.within(self.both(mask, is_own), value)
            cases += self.within(self.both(mask, self.invert(found)), only(NIL))
        return self.join(cases)

    def _field(self, table: Value, key: bytes) -> Value:
        name = as_text(key)
        if table == only(_GLOBALS):
            return self._global(name)
        if table != MATH:
            return self._look_up(table, self.literal(key))
        if name in MATH_CONSTANTS:
            return constant(MATH_CONSTANTS[name])
        if name not in _MATH_FUNCTIONS:
            raise NeedsRows(f"it uses math.{name}")
        return only(_MathFunction(name))
