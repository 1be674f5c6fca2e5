"""Emits a graph block by block, building SSA form as it goes."""

from typing import NamedTuple

from emberc.bytecode.opcodes import decode
from emberc.ir.graph import Block, Graph, Op, loops
from emberjit.abi import layout
from emberjit.abi.codes import LEFT_NATIVE
from emberjit.abi.feedback import OUT_OF_C_STACK
from emberjit.abi.layout import Frame
from emberjit.fusion.forms import SCRATCH_SLOTS
from emberjit.native.effects import Fact, changed_by
from emberjit.native.emission import allocation, builtins, calls, comparisons, fields, numbers, tables, variables
from emberjit.native.emission.emitter import EMITTERS, MARGIN, DeoptState, Emitter, Join, Unreachable, depth_of, emits
from emberjit.native.emission.exits import OUTCOME, emit_exits
from emberjit.native.emission.ssa import STACK, SsaValue
from emberjit.native.inference import STATELESS, infer_types, live_registers, prepared_steps
from emberjit.native.job import UnitJob
from emberjit.native.records import ExitTable
from emberjit.native.types import ANY, CLOSURE
from emberjit.policy import TierPolicy
from emberkit.errors import Unsupported
from emberkit.llvm_writer import offset_of

EMITTING_MODULES = (allocation, calls, comparisons, builtins, fields, numbers, tables, variables)

_HEAVIEST_WEIGHT = 1 << 30
_KEEP_OFF_THE_STACK = (*STATELESS, "checkpoint", "jump", "branch", "return")


class Emitted(NamedTuple):
    """A function's LLVM IR, with what its symbols stand for."""

    text: str
    exits: ExitTable
    named_functions: set[int]


@emits("charge")
def _charge(emitter: Emitter, op: Op) -> None:
    emitter.charge(op.detail)


@emits("checkpoint")
def _checkpoint(emitter: Emitter, op: Op) -> None:
    """Records a state for later guards to go back to, unless the last one still serves."""
    scope = op.origin.scope
    emitter.extent = max(emitter.extent, scope.base + emitter.job.program.max_depths[scope.function] + SCRATCH_SLOTS)
    emitter.deepest = max(emitter.deepest, depth_of(scope))
    if emitter.checkpoint is None:
        emitter.checkpoint = DeoptState(emitter, op.origin, is_waiting=False)
    if emitter.fuel_test is not None:
        emitter.test_fuel(emitter.fuel_test)
        emitter.fuel_test = None


class _FunctionEmitter:
    """Walks a graph's blocks, and carries the emitter's state along their edges."""

    def __init__(self, graph: Graph, emitter: Emitter) -> None:
        self.graph = graph
        self.emitter = emitter
        self.blocks = graph.blocks()
        self.types = infer_types(graph, self.blocks)
        self.live = live_registers(self.blocks)
        self.loops = loops(self.blocks)
        self.joins: dict[Block, tuple[Join, list[int]]] = {}
        self.checkpoints: dict[Block, set[DeoptState | None]] = {}
        self.known: dict[Block, dict[Fact, SsaValue]] = {}
        self.fuel_tests: set[Block] = set()
        self.emitting = 0

    def _load_parameters(self) -> None:
        """Loads the slots that are live on entry.

        A slot that the code never touches stays in the stack, and one that it only reads is never stored.
        """
        emitter = self.emitter
        ops = [op for block in self.blocks for op in block.ops]
        touched = {register for op in ops for register in (*op.operands, *op.results) if isinstance(register, int)}
        # Calls and slow paths use the slots from their own top up.
        scratch = min(
            (op.origin.top for op in ops if op.origin and op.name not in _KEEP_OFF_THE_STACK), default=1 << 30
        )
        for slot in self.graph.parameters:
            if slot in touched or slot >= scratch or slot < 0:
                value = emitter.value_at(emitter.slot(slot), STACK, CLOSURE if slot < 0 else ANY)
                emitter.registers[slot] = value._replace(home=slot if slot < scratch else None)
        block = emitter.get(emitter.heap(emitter.registers[-1].payload), layout.Closure, "block")
        emitter.sites = emitter.at(emitter.heap(block), offset_of(layout.Block, "sites"))

    def _is_under_way(self, step: Op) -> bool:
        """Tells whether the code is entered inside this step's loop."""
        job = self.emitter.job
        offset = step.origin.offset
        header = offset + 1 + decode(int(job.program.code[offset]))[2]
        is_own = step.origin.scope == job.root and all(slot in self.graph.parameters for slot in step.operands)
        return is_own and header <= job.start <= offset

    def _test_running_loops(self) -> None:
        """Checks once, on entry, the state of each numeric loop that is already running."""
        steps = (op for block in self.blocks for op in block.ops if op.name == "for_step")
        states = [tuple(step.operands) for step in steps if self._is_under_way(step)]
        for state in states:
            numbers.require_prepared(self.emitter, state)
        self.emitter.prepared_steps = prepared_steps(self.blocks, states)

    def _arrive(self, target: Block) -> None:
        """Jumps to a block with the registers that are live there."""
        emitter = self.emitter
        if target not in self.joins:
            if target.number <= self.emitting:
                raise Unsupported("a goto leads into the middle of a loop")
            registers = [register for register in self.live[target] if register in emitter.registers]
            self.joins[target] = (
                Join(emitter, [self.types[target][register] or ANY for register in registers]),
                registers,
            )
        join, registers = self.joins[target]
        if not all(
            emitter.registers[register].types & types for register, types in zip(registers, join.types, strict=True)
        ):
            emitter.do("unreachable")
            return
        self.checkpoints.setdefault(target, set()).add(emitter.checkpoint)
        shared = self.known.get(target, emitter.known)
        self.known[target] = {key: value for key, value in shared.items() if emitter.known.get(key) is value}
        self.fuel_tests |= {target} if emitter.fuel_test else set()
        join.arrive(*(emitter.registers[register] for register in registers))

    def _enter(self, block: Block) -> None:
        """Starts a block with what holds on every edge into it."""
        emitter = self.emitter
        join, registers = self.joins[block]
        body = self.loops.get(block)
        assigned = {register for each in body or () for op in each.ops for register in op.results}
        changing = [register in assigned or self.graph.entry in body for register in registers] if body else ()
        entered = zip(registers, join.enter(changing), join.types, strict=True)
        emitter.registers = {
            register: emitter.with_type(value, value.types & types) for register, value, types in entered
        }
        checkpoint, *others = self.checkpoints[block]
        emitter.known = {} if self.graph.entry in (body or ()) else self.known[block]
        for changed in {changed_by(op) for each in body or () for op in each.ops}:
            emitter.forget(changed)
        emitter.checkpoint = None if body or others else checkpoint
        emitter.fuel_test = str(LEFT_NATIVE) if body or block in self.fuel_tests else None

    def _weight(self, block: Block) -> int | None:
        """Returns how often a block was reached, or None if that is unknown."""
        first = block.ops[0]
        if block.ops[-1].name == "exit":
            return 0
        if first.name != "checkpoint" or not self.emitter.job.speculates:
            return None
        return min(
            self.emitter.job.profile.times_reached(first.origin.scope.function, first.origin.offset), _HEAVIEST_WEIGHT
        )

    def _branch(self, op: Op) -> None:
        emitter = self.emitter
        condition = emitter.is_true(emitter.first(op))
        if condition in ("true", "false"):
            self._arrive(op.targets[condition == "false"])
            return
        labels = emitter.new_label(), emitter.new_label()
        yes, no = map(self._weight, op.targets)
        weights = (_HEAVIEST_WEIGHT if yes is None else yes + 1, 1) if no == 0 else None
        emitter.branch(condition, *labels, weights if yes is None or no is None else (yes + 1, no + 1))
        for label, target in zip(labels, op.targets, strict=True):
            emitter.begin(label)
            self._arrive(target)

    def _emit_ops(self, ops: list[Op]) -> None:
        emitter = self.emitter
        for op in ops:
            emitter.origin = op.origin or emitter.origin
            emitter.mark_line(emitter.origin)
            if op.name == "jump":
                self._arrive(op.targets[0])
            elif op.name == "branch":
                self._branch(op)
            elif op.name == "exit":
                emitter.leave(op.detail)
            elif results := EMITTERS[op.name, op.variant](emitter, op):
                values = [results] if isinstance(results, SsaValue) else results
                emitter.registers.update(zip(op.results, values, strict=True))

    def _check_room(self, deopt: DeoptState, onward: str) -> None:
        """Emits the test on entry that the stacks have room. It comes last, since only then is the need known."""
        emitter = self.emitter
        job = self.emitter.job
        emitter.mark_line(None)
        emitter.begin("room")
        emitter.checkpoint = deopt
        emitter.origin = deopt.origin
        short = emitter.new_label()
        emitter.go_unless(
            emitter.compare(
                "sle",
                emitter.offset(emitter.at("%frame", (emitter.deepest + 1) * Frame.SIZE)),
                emitter.state("frame_limit"),
            ),
            short,
        )
        if emitter.extent > job.program.max_depths[job.root.function] + SCRATCH_SLOTS:
            emitter.go_unless(
                emitter.compare("sle", emitter.offset(emitter.slot(emitter.extent)), emitter.state("stack_limit")),
                short,
            )
        if emitter.makes_calls:
            depth = emitter.offset(emitter.call("llvm.addressofreturnaddress.p0", "ptr"))
            with emitter.rarely_unless(emitter.compare("sgt", depth, emitter.state("c_stack_limit"))):
                # Wanting a slot makes every caller leave too.
                emitter.set_state(c_stack_limit=OUT_OF_C_STACK, wanted_slots=1)
                emitter.leave("C stack", is_routine=True)
        emitter.go(onward)
        emitter.begin(short)
        emitter.set_state(wanted_slots=emitter.extent, wanted_frames=emitter.deepest + 1)
        emitter.leave("stack", is_routine=True)

    def emit(self) -> None:
        """Writes the LLVM function for the whole graph."""
        emitter = self.emitter
        self._load_parameters()
        on_entry = emitter.checkpoint = DeoptState(emitter, self.graph.entry.ops[0].origin, is_waiting=False)
        emitter.go("room")
        emitter.begin("start")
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
        self._check_room(on_entry, "start")


def emit(graph: Graph, job: UnitJob, policy: TierPolicy, marks_lines: bool = False) -> Emitted:
    """Turns a specialised graph into LLVM IR."""
    emitter = Emitter(job, policy, marks_lines)
    _FunctionEmitter(graph, emitter).emit()
    exits = emit_exits(emitter)
    emitter.end_function(f"define {OUTCOME} @unit(ptr %vm, ptr %base, ptr %frame, i64 %fuel) nounwind")
    return Emitted(emitter.text().replace(MARGIN, str(emitter.margin)), exits, emitter.named_functions)
