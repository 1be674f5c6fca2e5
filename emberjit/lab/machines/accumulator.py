"""Translates base code for an accumulator machine in the style of V8's Ignition.

It first makes three-address code with Ignition's few kinds of operand. Each of those instructions then becomes
`LDAR operand; OPERATION; STAR result`, less every load and store that would change nothing or never be read.
"""

from typing import Final

from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import Prototype
from emberc.bytecode.program import Program
from emberc.bytecode.verifier import stack_effect
from emberc.watching import checkpoint
from emberjit.abi.layout import FunctionHeader
from emberjit.fusion.forms import FILLS, FORMS, INSTRUCTION, SLOT_BYTES
from emberjit.fusion.image import Image, fuse
from emberjit.fusion.packed import FOR_ACCUMULATOR, FOR_REGISTERS
from emberjit.fusion.trace import Trace
from emberjit.lab.machines.loops.forms import ACCUMULATOR_FORMS, CONVERSIONS, WITH_RESULTS
from emberjit.lab.machines.operations import Operation, encode, functions_of

_TESTS: Final = {op.AND: "UNLESS_TRUE", op.OR: "IF_TRUE"}


def for_accumulator(program: Program, is_library: bool, trace: Trace | None) -> Image:
    """Rewrites each function's three-address code for the accumulator, and moves the labels of `trace` to match."""
    image = fuse(program, is_library=is_library, trace=trace, options=FOR_REGISTERS | FOR_ACCUMULATOR)
    data = bytearray()
    entries = [0] * len(image.entries)
    moved: dict[int, int] = {}
    for index, operations in reversed([*enumerate(functions_of(image, FORMS))]):
        function = program.functions[index]
        entry = image.entries[index]
        entries[index] = len(data)
        first = len(data) + FunctionHeader.SIZE
        rewriter = _Rewriter(program, function, operations)
        output = rewriter.rewrite()
        for number, start in enumerate(rewriter.starts):
            moved[entry + FunctionHeader.SIZE + number * INSTRUCTION.size] = first + start * INSTRUCTION.size
        for place, operation in enumerate(output):
            if operation.form == "LDA_CLOSURE":
                _, _, child = program.instruction(function.start + operation.progress - 1)
                output[place] = operation._replace(integer=entries[child] - (first + place * INSTRUCTION.size))
        end = image.entries[index - 1] if index else len(image.data)
        data += _with_instructions(image.data[entry:end], encode(output, ACCUMULATOR_FORMS))
    for entry in entries:
        FunctionHeader(memoryview(data), entry).plane_size = len(data)
    if trace:
        trace.labels.update({at: moved[place] for at, place in trace.labels.items()})
    return image.with_code(bytes(data), entries)


def _with_instructions(function: memoryview, instructions: bytes) -> bytearray:
    """Returns a function's part of an image, with other instructions between its header and its captures."""
    captures = function[FunctionHeader(function, 0).captures :]
    changed = bytearray(function[: FunctionHeader.SIZE]) + instructions + captures
    FunctionHeader(memoryview(changed), 0).captures = len(changed) - len(captures)
    return changed


class _Rewriter:
    """Rewrites one function's three-address code, tracking what the accumulator holds."""

    def __init__(self, program: Program, function: Prototype, operations: list[Operation]) -> None:
        self.program = program
        self.function = function
        self.operations = operations
        self.output: list[Operation] = []
        self.starts: list[int] = []
        """Where the code of each three-address instruction begins."""
        self.pending_store: Operation | None = None
        """The `STAR` that is due, unless the next instruction uses up the value."""
        self.copy: int | None = None
        """A register that holds what the accumulator does."""

        self.arrivals: dict[int, list[Operation]] = {}
        """The jumps to each instruction."""
        for index, operation in enumerate(operations):
            if operation.jumps:
                self.arrivals.setdefault(index + operation.jump, []).append(operation)
        self.joins = {index for index, jumps in self.arrivals.items() if self._is_join(jumps)}

    def _origin(self, operation: Operation) -> tuple[int, int]:
        """Returns the base opcode that an operation comes from, and the first slot which that pops."""
        at = self.function.start + operation.progress - 1
        instruction = op.decode(int(self.program.code[at]))
        return instruction[0], (self.program.depths[at] - stack_effect(*instruction)[0]) * SLOT_BYTES

    def _is_join(self, jumps: list[Operation]) -> bool:
        """Tells whether these jumps all bring the value of one `and` or `or`, which can stay in the accumulator."""
        bases = [self._origin(jump) for jump in jumps]
        is_forward = all(jump.amount >= 0 for jump in jumps)
        return is_forward and all(opcode in _TESTS and slot == bases[0][1] for opcode, slot in bases)

    def rewrite(self) -> list[Operation]:
        """Returns the accumulator code, with its jumps corrected."""
        origins = {}
        for index, operation in enumerate(self.operations):
            checkpoint()
            if index in self.arrivals:
                self._end_block(index)
            self.starts.append(len(self.output))
            self._convert(operation, index)
            origins[len(self.output) - 1] = index
        for place, index in origins.items():
            operation = self.output[place]
            if operation.jumps:
                self.output[place] = operation._replace(jump=self.starts[index + operation.jump] - place)
        return self.output

    def _end_block(self, index: int) -> None:
        """Leaves the accumulator as the jumps to this label do."""
        if index in self.joins:
            jump = self.arrivals[index][0]
            _, slot = self._origin(jump)
            position = jump.progress + jump.amount
            last = self.output[-1]
            if last.form == "MOVE" and last.a == slot and self.pending_store is None:
                self.output[-1] = last._replace(form="LDAR", a=0)
            else:
                self._load(slot, Operation("LDAR", progress=position, live=slot + SLOT_BYTES), is_last_use=True)
            self._defer_store(slot, position + 1, slot + SLOT_BYTES)
        else:
            self._flush_store()
        self.copy = None

    def _defer_store(self, slot: int, progress: int, live: int) -> None:
        """Notes that the accumulator is due to be stored in `slot`."""
        self.pending_store = Operation("STAR", slot, 0, slot, progress, FILLS, live)

    def _flush_store(self) -> None:
        """Emits the store that is due, if any."""
        if self.pending_store:
            self.output.append(self.pending_store)
            self.copy = self.pending_store.a
            self.pending_store = None

    def _load(self, slot: int, user: Operation, is_last_use: bool) -> None:
        """Gets a slot's value into the accumulator, unless it is there already."""
        if is_last_use and self.pending_store and self.pending_store.a == slot:
            self.copy = self.pending_store = None
            return
        self._flush_store()
        if self.copy != slot:
            self.output.append(Operation("LDAR", 0, slot, 0, user.progress, FILLS, user.live))
            self.copy = slot

    def _convert(self, operation: Operation, index: int) -> None:
        """Emits the accumulator code for one three-address operation."""
        opcode, popped = self._origin(operation)
        if operation.form == "MOVE":
            self._move(operation, is_last_use=opcode == op.SET_LOCAL and operation.b == popped)
        elif opcode in _TESTS and operation.jumps:
            self._short_circuit(operation._replace(form=_TESTS[opcode]), popped, index + operation.jump in self.joins)
        elif opcode in (op.GT, op.GE) and operation.form in ("LT", "LE"):
            self._operate(operation._replace(form=op.OPCODES[opcode].name, b=operation.c, c=operation.b), popped)
        elif operation.form in CONVERSIONS and (operation.form not in WITH_RESULTS or operation.results == 1):
            self._operate(operation, popped)
        else:
            self._flush_store()
            self.output.append(operation)
            self.copy = None

    def _move(self, move: Operation, is_last_use: bool) -> None:
        """Emits a move, or stores the accumulator straight to the move's target."""
        if is_last_use and self.pending_store and self.pending_store.a == move.b:
            self.pending_store = move._replace(form="STAR", b=0, c=move.b)
            self._flush_store()
            return
        self._flush_store()
        self.copy = None if self.copy == move.a else self.copy
        self.output.append(move._replace(c=self.copy or 0))

    def _short_circuit(self, test: Operation, kept: int, reaches_join: bool) -> None:
        """Emits the test of an `and` or `or`, whose value belongs in slot `kept` if it jumps."""
        self._load(test.b, test, is_last_use=reaches_join and test.b == kept)
        if not reaches_join and test.b != kept:
            self.output.append(Operation("STAR", kept, 0, test.b, test.progress, FILLS, test.live))
        self.output.append(test._replace(form=CONVERSIONS[test.form].form, c=test.b))

    def _operate(self, operation: Operation, popped: int) -> None:
        """Emits an operation that uses the accumulator. Slots from `popped` up are temporaries that it consumes."""
        form, takes, gives = CONVERSIONS[operation.form]
        if takes:
            slot = getattr(operation, takes)
            uses = [getattr(operation, field) for field in operation.operands if field in ("a", "b", "c")].count(slot)
            self._load(slot, operation, is_last_use=slot >= popped and uses == 1)
            operation = operation._replace(c=slot)
        else:
            self._flush_store()
        self.output.append(operation._replace(form=form))
        if not operation.jumps:
            self.copy = None
        if gives:
            # The store may be where the VM pauses, and then the collector must see the result.
            is_load = operation.results in (FILLS, 0)
            after = self.function.start + operation.progress
            live = operation.live if is_load else self.program.depths[after] * SLOT_BYTES
            self._defer_store(operation.a, operation.progress, live)
