"""Checks what a user's pass has done to a graph. Rules 1 to 3 are those of `emberc.ir.checker`.

4. An operation's variant, detail, origin and constants are of the kinds that it takes.
5. Each operand is known to have the type that its operation needs, and a known callee has been guarded.
6. At each checkpoint every slot holds a value.
7. From one checkpoint to the next, or to a return, each path pays the fuel that it did before.
8. What is tied to its base instruction may be kept, copied or dropped, but not made or changed.

The tier's own passes are trusted, so only what was not already so before the pass counts against it.
"""

from collections.abc import Iterator
from typing import Final

from emberc.ir.checker import IRError, check
from emberc.ir.graph import Block, Constant, Graph, Op
from emberc.ir.lowering import ALL, FLAG, Origin
from emberjit.native.inference import Registers, infer_types, result_types
from emberjit.native.job import ONE, Access, UnitJob
from emberjit.native.operations import DIALECT, OPERATIONS, Variant
from emberjit.native.types import ANY, LIST, Types, type_of, within

_Problem = tuple[Op, str]
_Leg = tuple[Origin, Origin | None, int]
"""A checkpoint, the next one or None for a return, and the fuel between them."""

_GENERAL: Final = Variant("")
_INTEGERS: Final = range(-1 << 63, 1 << 63)
_WITHOUT_ORIGIN: Final = frozenset(("move", "charge", "jump", "branch", "not", "is_nil", "exit", "guard"))


def _typed_ops(graph: Graph) -> Iterator[tuple[Op, list[int], Registers]]:
    """Yields each operation with the types of its operands, and of all registers, just before it."""
    blocks = graph.blocks()
    on_entry = infer_types(graph, blocks)
    for block in blocks:
        registers = dict(on_entry[block])
        for op in block.ops:
            operands = [registers[each] if isinstance(each, int) else type_of(each.value) for each in op.operands]
            yield op, operands, registers
            if op.name == "guard" and isinstance(guarded := op.operands[0], int):
                registers[guarded] &= op.detail
            elif op.results:
                registers.update(zip(op.results, result_types(op, operands), strict=True))


def operand_types(graph: Graph) -> dict[Op, tuple[Types, ...]]:
    """Returns for each operation the types that its operands can have, given the guards before it."""
    return {op: tuple(map(Types, operands)) for op, operands, _ in _typed_ops(graph)}


def _check_form(graph: Graph) -> None:
    """Makes sure that the graph is made of blocks and operations at all, so that it can be walked."""
    reached = [graph.entry]
    seen = {id(graph.entry)}
    for block in reached:
        if not (isinstance(block, Block) and isinstance(block.ops, list) and block.ops):
            raise IRError("rule 2: a block is empty, or is no Block")
        for op in block.ops:
            if not isinstance(op, Op):
                raise IRError(f"rule 1: a block holds {op!r}, which is no Op")
            if not all(type(each) is int and -1 <= each <= FLAG for each in op.results):
                raise IRError(f"rule 4: the results of {op.name} must be registers, not {op.results!r}")
            if not all(type(each) in (int, Constant) for each in op.operands):
                raise IRError(f"rule 4: the operands of {op.name} must be registers or Constants, not {op.operands!r}")
            reached += [target for target in op.targets if id(target) not in seen]
            seen.update(map(id, op.targets))
        if FLAG in block.ops[-1].operands and not any(FLAG in op.results for op in block.ops):
            raise IRError(f"rule 3: FLAG must be set in the block that tests it, in: {block.ops[-1]}")


def _identity(op: Op) -> tuple[object, ...]:
    """Returns what a copy of an operation has in common with it."""
    return op.name, op.variant, repr(op.detail), op.origin, tuple(op.results), len(op.operands)


def _legs(graph: Graph) -> dict[_Leg, Op]:
    """Finds every way from one checkpoint to the next, each with the operation that it ends at."""
    legs: dict[_Leg, Op] = {}
    pending = [(graph.entry, graph.entry.ops[0].origin, 0, frozenset[Block]())]
    seen = set()
    while pending:
        block, start, fuel, passed = pending.pop()
        if block in passed:
            raise IRError(f"rule 7: a loop has no checkpoint, in b{block.number}")
        if (block, start, fuel) in seen:
            continue
        seen.add((block, start, fuel))
        passed |= {block}
        for op in block.ops:
            if op.name == "charge":
                fuel += op.detail
            elif op.name == "checkpoint":
                legs[start, op.origin, fuel] = op
                start, fuel, passed = op.origin, 0, frozenset()
            elif op.name in ("return", "tail_call"):
                legs[start, None, fuel] = op
        pending += [(successor, start, fuel, passed) for successor in block.successors]
    return legs


class Baseline:
    """What a graph was like before a pass, against which to check it afterwards."""

    def __init__(self, graph: Graph, job: UnitJob) -> None:
        self._job = job
        self._parameters = list(graph.parameters)
        self._start = _identity(graph.entry.ops[0])
        self._identities = set(map(_identity, graph.ops()))
        self._places = {(op.name, op.origin) for op in graph.ops()}
        self._origins = {op.origin for op in graph.ops()} - {None}
        self._legs = _legs(graph)
        self._excused = {(_identity(op), problem) for op, problem in self._problems(graph)}

    def check(self, graph: Graph) -> None:
        """Raises `IRError` if the graph now breaks a rule."""
        _check_form(graph)
        if list(graph.parameters) != self._parameters or _identity(graph.entry.ops[0]) != self._start:
            raise IRError("rule 8: the graph must keep its parameters and its first checkpoint")
        check(graph, DIALECT)
        for op, problem in self._problems(graph):
            if (_identity(op), problem) not in self._excused:
                raise IRError(f"{problem}, in: {op}")
        for leg, op in _legs(graph).items():
            if leg not in self._legs:
                raise IRError(f"rule 7: a path has lost a checkpoint or pays other fuel than it did, before: {op}")

    def _problems(self, graph: Graph) -> Iterator[_Problem]:
        """Yields what is wrong, lazily, since types can be worked out only if the parts are right."""
        for op in graph.ops():
            if not all(self._is_constant(each.value) for each in op.operands if isinstance(each, Constant)):
                yield op, "rule 4: a constant must be None, a bool, a 64-bit int, a float, or bytes of the program's"
            if _identity(op) not in self._identities and (problem := self._problem_of_new(op)):
                yield op, problem
        yield from self._type_problems(graph)
        yield from self._unguarded_calls(graph)

    def _is_constant(self, value: object) -> bool:
        if type(value) is bytes:
            return value in self._job.code.prepared.string_sites
        return value is None or type(value) in (bool, float) or (type(value) is int and value in _INTEGERS)

    def _problem_of_new(self, op: Op) -> str | None:
        """Returns the rule that is broken by an operation that the pass has made or changed, or None."""
        operation = OPERATIONS[op.name]
        if operation.is_bound or op.variant == "known" or isinstance(op.detail, Access) or op.detail in (ALL, ONE):
            return "rule 8: it is tied to its base instruction"
        if op.variant not in operation.variants and (op.variant or op.name == "intrinsic"):
            return "rule 4: no such variant"
        if op.origin not in self._origins and not (op.origin is None and op.name in _WITHOUT_ORIGIN):
            return "rule 4: it needs the origin of the operation that it stands for"
        if op.name in ("call", "tail_call") and (op.name, op.origin) not in self._places:
            return "rule 8: a call can be only where the program has one"
        return None if self._has_fit_detail(op) else "rule 4: wrong kind of detail"

    def _has_fit_detail(self, op: Op) -> bool:
        ranges = {
            "charge": range(1 << 31),
            "guard": range(1, ANY + 1),
            "guard_builtin": range(len(self._job.builtins)),
            **dict.fromkeys(("guard_function", "is_function"), range(len(self._job.program.functions))),
        }
        if op.name in ranges:
            return isinstance(op.detail, int) and int(op.detail) in ranges[op.name]
        if op.name in ("get_field", "set_field", "get_index", "set_index") and op.variant not in ("", "plain"):
            return False
        kinds = {"exit": str, "get_field": bytes, "set_field": bytes}
        return isinstance(op.detail, kinds.get(op.name, type(None)))

    def _type_problems(self, graph: Graph) -> Iterator[_Problem]:
        for op, operands, registers in _typed_ops(graph):
            if not (operation := OPERATIONS.get(op.name)):
                continue
            variant = operation.variants.get(op.variant, _GENERAL)
            needs = [*(operation.needs or variant.needs), *[variant.rest] * len(operands)]
            for position, (types, needed) in enumerate(zip(operands, needs, strict=False), 1):
                if types & LIST:
                    yield op, f"rule 5: operand {position} is an open list"
                elif not within(types, needed):
                    yield op, f"rule 5: no guard shows that operand {position} is {Types(needed)}"
            if op.name == "checkpoint":
                for slot in range(-1, op.origin.top):
                    if slot not in registers:
                        yield op, f"rule 6: r{slot} may hold no value"

    def _unguarded_calls(self, graph: Graph) -> Iterator[_Problem]:
        for block in graph.blocks():
            guarded: dict[object, int] = {}
            for op in block.ops:
                if op.name == "guard_function":
                    guarded[op.operands[0]] = op.detail
                elif op in self._job.callees and guarded.get(op.operands[0]) != self._job.callees[op]:
                    yield op, "rule 5: no guard in its block shows which function it calls"
                for result in op.results:
                    guarded.pop(result, None)
