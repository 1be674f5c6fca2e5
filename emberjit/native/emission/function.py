"""Emits a graph block by block, building SSA form as it goes."""

from typing import NamedTuple

import numpy as np

from emberc.bytecode.opcodes import decode
from emberc.ir.graph import Block, Graph, Op, loops
from emberjit.abi import layout
from emberjit.abi.codes import LEFT_NATIVE
from emberjit.abi.layout import Frame, State
from emberjit.fusion.forms import SCRATCH_SLOTS
from emberjit.native.emission import allocation, builtins, calls, comparisons, numbers, tables, variables
from emberjit.native.emission.emitter import EMITTERS, MARGIN, Emitter, Join, Stop, Unreachable, Way, depth_of, emits
from emberjit.native.emission.exits import OUTCOME, emit_exits
from emberjit.native.emission.ssa import STACK, Held
from emberjit.native.inference import infer_types, live_registers, prepared_steps
from emberjit.native.job import Job
from emberjit.native.types import ANY, CLOSURE
from emberjit.policy import TierPolicy
from emberkit.errors import Unsupported
from emberkit.llvm_writer import offset_of

EMITTING_MODULES = (allocation, calls, comparisons, builtins, numbers, tables, variables)

_HEAVIEST_WEIGHT = 1 << 30


class Emitted(NamedTuple):
    text: str
    exits: np.ndarray
    ways: list[Way]
    chance: np.ndarray


@emits("charge")
def _charge(e: Emitter, op: Op) -> None:
    e.charge(op.detail)


@emits("checkpoint")
def _checkpoint(e: Emitter, op: Op) -> None:
    scope = op.origin.scope
    e.extent = max(e.extent, scope.base + e.job.program.max_depths[scope.function] + SCRATCH_SLOTS)
    e.deepest = max(e.deepest, depth_of(scope))
    if e.checkpoint is None:
        e.checkpoint = Stop(e, op.origin, is_waiting=False)
    if e.fuel_test is not None:
        e.test_fuel(e.fuel_test)
        e.fuel_test = None


class _FunctionEmitter:
    def __init__(self, graph: Graph, emitter: Emitter) -> None:
        self.graph, self.e, self.blocks = graph, emitter, graph.blocks()
        self.types, self.live, self.loops = (
            infer_types(graph, self.blocks),
            live_registers(self.blocks),
            loops(self.blocks),
        )
        self.joins: dict[Block, tuple[Join, list[int]]] = {}
        self.checkpoints: dict[Block, set[Stop | None]] = {}
        self.known: dict[Block, dict[tuple[str, str, object], Held]] = {}
        self.fuel_tests: set[Block] = set()
        self.emitting = 0

    def _load_parameters(self) -> None:
        """A slot that the code never touches stays in the stack, and one that it only reads is never stored."""
        e, ops = self.e, [op for block in self.blocks for op in block.ops]
        touched = {register for op in ops for register in (*op.operands, *op.results) if isinstance(register, int)}
        # Calls and slow paths use the slots from their own top up.
        scratch = min(
            (op.origin.top for op in ops if op.origin and op.name not in _KEEP_OFF_THE_STACK), default=1 << 30
        )
        for slot in self.graph.parameters:
            if slot in touched or slot >= scratch or slot < 0:
                value = e.value_at(e.slot(slot), STACK, CLOSURE if slot < 0 else ANY)
                e.registers[slot] = value._replace(home=slot if slot < scratch else None)
        block = e.get(e.heap(e.registers[-1].payload), layout.Closure, "block")
        e.sites = e.at(e.heap(block), offset_of(layout.Block, "sites"))

    def _is_under_way(self, step: Op) -> bool:
        """Whether the code is entered inside this step's loop."""
        job, offset = self.e.job, step.origin.offset
        header = offset + 1 + decode(int(job.program.code[offset]))[2]
        is_own = step.origin.scope == job.root and all(slot in self.graph.parameters for slot in step.operands)
        return is_own and header <= job.start <= offset

    def _test_running_loops(self) -> None:
        """Once, so that no pass has to."""
        steps = (op for block in self.blocks for op in block.ops if op.name == "for_step")
        states = [tuple(step.operands) for step in steps if self._is_under_way(step)]
        for state in states:
            numbers.require_prepared(self.e, state)
        self.e.prepared_steps = prepared_steps(self.blocks, states)

    def _arrive(self, target: Block) -> None:
        e = self.e
        if target not in self.joins:
            if target.number <= self.emitting:
                raise Unsupported("a goto leads into the middle of a loop")
            registers = [register for register in self.live[target] if register in e.registers]
            self.joins[target] = Join(e, [self.types[target][register] or ANY for register in registers]), registers
        join, registers = self.joins[target]
        if not all(e.registers[register].types & types for register, types in zip(registers, join.types, strict=True)):
            e.do("unreachable")
            return
        self.checkpoints.setdefault(target, set()).add(e.checkpoint)
        shared = self.known.get(target, e.known)
        self.known[target] = {key: value for key, value in shared.items() if e.known.get(key) is value}
        self.fuel_tests |= {target} if e.fuel_test else set()
        join.arrive(*(e.registers[register] for register in registers))

    def _enter(self, block: Block) -> None:
        e, (join, registers), body = self.e, self.joins[block], self.loops.get(block)
        assigned = {register for each in body or () for op in each.ops for register in op.results}
        changing = [register in assigned or self.graph.entry in body for register in registers] if body else ()
        entered = zip(registers, join.enter(changing), join.types, strict=True)
        e.registers = {register: e.with_type(value, value.types & types) for register, value, types in entered}
        checkpoint, *others = self.checkpoints[block]
        e.known = {} if body else self.known[block]
        e.checkpoint = None if body or others else checkpoint
        e.fuel_test = str(LEFT_NATIVE) if body or block in self.fuel_tests else None

    def _weight(self, block: Block) -> int | None:
        first = block.ops[0]
        if block.ops[-1].name == "exit":
            return 0
        if first.name != "checkpoint" or not self.e.job.speculates:
            return None
        return min(self.e.job.profile.times_reached(first.origin.scope.function, first.origin.offset), _HEAVIEST_WEIGHT)

    def _branch(self, op: Op) -> None:
        e = self.e
        condition = e.is_true(e.read(op.operands[0]))
        if condition in ("true", "false"):
            self._arrive(op.targets[condition == "false"])
            return
        labels, (yes, no) = (e.new_label(), e.new_label()), map(self._weight, op.targets)
        weights = (_HEAVIEST_WEIGHT if yes is None else yes + 1, 1) if no == 0 else None
        e.branch(condition, *labels, weights if yes is None or no is None else (yes + 1, no + 1))
        for label, target in zip(labels, op.targets, strict=True):
            e.begin(label)
            self._arrive(target)

    def _emit_ops(self, ops: list[Op]) -> None:
        e = self.e
        for op in ops:
            e.origin = op.origin or e.origin
            e.mark_line(e.origin)
            if op.name == "jump":
                self._arrive(op.targets[0])
            elif op.name == "branch":
                self._branch(op)
            elif op.name == "exit":
                e.leave(op.detail)
            else:
                EMITTERS[op.name, op.variant](e, op)

    def _check_room(self, stop: Stop, onward: str) -> None:
        """Only now is it known how much of the two stacks the code needs."""
        e, job = self.e, self.e.job
        e.mark_line(None)
        e.begin("room")
        e.checkpoint, e.origin, short = stop, stop.origin, e.new_label()
        e.go_unless(
            e.compare("sle", e.offset(e.at("%frame", (e.deepest + 1) * Frame.SIZE)), e.state("frame_limit")), short
        )
        if e.extent > job.program.max_depths[job.root.function] + SCRATCH_SLOTS:
            e.go_unless(e.compare("sle", e.offset(e.slot(e.extent)), e.state("stack_limit")), short)
        if e.makes_calls:
            depth = e.offset(e.call("llvm.addressofreturnaddress.p0", "ptr"))
            e.require(e.compare("sgt", depth, e.state("c_stack_limit")), "C stack", is_routine=True)
        e.go(onward)
        e.begin(short)
        e.set("%vm", State, wanted_slots=e.extent, wanted_frames=e.deepest + 1)
        e.leave("stack", is_routine=True)

    def emit(self) -> None:
        e = self.e
        self._load_parameters()
        first_stop = e.checkpoint = Stop(e, self.graph.entry.ops[0].origin, is_waiting=False)
        e.go("room")
        e.begin("start")
        self._test_running_loops()
        for block in self.blocks:
            self.emitting = block.number
            try:
                if block is not self.graph.entry:
                    if block not in self.joins or not self.joins[block][0].arrivals:
                        self.joins.pop(block, None)
                        continue
                    self._enter(block)
                self._emit_ops(block.ops)
            except Unreachable:
                pass
        self._check_room(first_stop, "start")


_KEEP_OFF_THE_STACK = (
    "checkpoint",
    "guard",
    "guard_builtin",
    "guard_function",
    "move",
    "exit",
    "jump",
    "branch",
    "return",
)


def emit(graph: Graph, job: Job, policy: TierPolicy, marks_lines: bool = False) -> Emitted:
    emitter = Emitter(job, policy, marks_lines)
    _FunctionEmitter(graph, emitter).emit()
    exits = emit_exits(emitter)
    emitter.end_function(f"define {OUTCOME} @unit(ptr %vm, ptr %base, ptr %frame, i64 %fuel) nounwind")
    return Emitted(emitter.text().replace(MARGIN, str(emitter.margin)), exits, emitter.ways, emitter.chance)
