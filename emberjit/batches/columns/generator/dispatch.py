"""The kernel's loops: over programs, over blocks of rows, and over instructions.

The accumulator is half of the processor's vector registers, so an instruction is one machine instruction for each
of them and a jump. A program runs on every block before the next program starts, so that its jumps are predicted.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Final

from llvmlite import ir

from emberjit.abi.columns import FORMS, IMMEDIATE, REVERSED, Operation
from emberjit.batches.columns.generator.operations import BINARY, LIBRARY, ROUTINES, UNARY, Binary, LibraryCall
from emberjit.batches.columns.units import VectorUnit
from emberkit.lanes import BIT, FLOAT, WORD, Lanes, call

_SUM_LANES: Final = 16
"""A total is kept in this many parts on every unit, so that all of them add in the same order."""

_ALIGNMENT: Final = 16
_INTERLEAVED: Final = 4
"""An estimate is one long chain of steps, so it keeps the processor busy only with several registers at once."""

_POINTER: Final = ir.PointerType()
_ROUTINE: Final = ir.FunctionType(ir.VoidType(), [_POINTER, _POINTER, _POINTER, WORD])
"""Takes the result, the two operands and whether to be exact."""
_KERNEL: Final = ir.FunctionType(ir.VoidType(), [*[_POINTER] * 6, *[WORD] * 4])


class _Writer:
    """Writes one LLVM function that works on blocks of rows."""

    def __init__(self, function: Any, unit: VectorUnit) -> None:
        self.function = function
        self.unit = unit
        self.vector = ir.VectorType(FLOAT, unit.width)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._variables = ir.IRBuilder(self.builder.block)
        self.builder.position_at_end(function.append_basic_block())

    def close(self) -> None:
        self.builder.ret_void()
        self._variables.branch(self.function.blocks[1])

    def room(self, kind: Any, count: int | None = None) -> Any:
        """Allocates a variable in the entry block."""
        place = self._variables.alloca(kind, count)
        place.type = _POINTER
        return place

    def at(self, pointer: Any, index: Any, kind: Any) -> Any:
        return self.builder.gep(pointer, [WORD(index) if isinstance(index, int) else index], source_etype=kind)

    def read(self, pointer: Any, index: Any, kind: Any) -> Any:
        return self.builder.load(self.at(pointer, index, kind), typ=kind)

    def load(self, pointer: Any, index: Any) -> Lanes:
        place = self.at(pointer, index, self.vector)
        return Lanes(self.builder, self.builder.load(place, align=_ALIGNMENT, typ=self.vector))

    def store(self, pointer: Any, index: Any, vector: Lanes) -> None:
        self.builder.store(vector.floats.value, self.at(pointer, index, self.vector), align=_ALIGNMENT)

    def splat(self, scalar: Any) -> Lanes:
        """Returns a vector that has the scalar in every lane."""
        empty = ir.VectorType(scalar.type, self.unit.width)(ir.Undefined)
        lane = ir.IntType(32)
        first = self.builder.insert_element(empty, scalar, lane(0))
        all_first = ir.VectorType(lane, self.unit.width)(None)
        return Lanes(self.builder, self.builder.shuffle_vector(first, empty, all_first))

    @contextlib.contextmanager
    def repeat(self, count: Any) -> Iterator[Any]:
        """Repeats the body, and yields its index. The count is 1 or more."""
        builder = self.builder
        before = self.builder.block
        body = self.function.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(WORD)
        index.add_incoming(WORD(0), before)
        yield index
        following = builder.add(index, WORD(1))
        after = self.function.append_basic_block()
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, count), body, after)
        builder.position_at_end(after)


class _Routine(_Writer):
    """Writes an operation as a function that loops over a block in memory."""

    def __init__(self, module: Any, operation: Operation, unit: VectorUnit) -> None:
        super().__init__(ir.Function(module, _ROUTINE, f"column_{operation.name.lower()}"), unit)
        self.function.linkage = "internal"
        self.result, self.left, self.right, self.exact = self.function.args

    def map(self, operation: Binary, left: Any) -> None:
        """Emits a loop that applies an operation to each vector of a block."""
        with self.repeat(WORD(self.unit.vectors)) as index:
            self.store(self.result, index, operation(self.load(left, index), self.load(self.right, index)))

    def call_library(self, function: LibraryCall) -> None:
        """Emits a C library function over a block: by a vector estimate if one serves, and otherwise row by row."""
        if function.estimate and (self.unit.has_fused_multiply or not function.needs_fused_multiply):
            self._settle(function, self._estimate(function))
        else:
            with self.repeat(WORD(self.unit.rows)) as row:
                self._call_for(function, row)
        if function.correct:
            self.map(function.correct, self.result)

    def _estimate(self, function: LibraryCall) -> Any:
        """Estimates every row, and returns the place of a mask of the rows that are left to the library."""
        assert function.estimate
        builder = self.builder
        rows = ir.IntType(self.unit.rows)
        pending = self.room(rows)
        is_lenient = self.splat(builder.icmp_signed("==", self.exact, WORD(0)))
        builder.store(rows(0), pending)
        with self.repeat(WORD(self.unit.vectors)) as index:
            value, is_settled, is_same = function.estimate(self.load(self.left, index), self.load(self.right, index))
            if is_same is not None:
                is_settled &= is_lenient | is_same if self.unit.knows_library else is_lenient
            self.store(self.result, index, value)
            lanes = builder.zext(builder.bitcast((~is_settled).value, ir.IntType(self.unit.width)), rows)
            earlier = builder.lshr(builder.load(pending, typ=rows), rows(self.unit.width))
            builder.store(builder.or_(earlier, builder.shl(lanes, rows(self.unit.rows - self.unit.width))), pending)
        return pending

    def _settle(self, function: LibraryCall, pending: Any) -> None:
        """Calls the library for each row whose bit is set. `left & (left - 1)` clears the lowest."""
        builder = self.builder
        rows = ir.IntType(self.unit.rows)
        test, body, done = (self.function.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        left = builder.load(pending, typ=rows)
        builder.cbranch(builder.icmp_unsigned("!=", left, rows(0)), body, done)
        builder.position_at_end(body)
        self._call_for(function, builder.cttz(left, BIT(1)))
        builder.store(builder.and_(left, builder.sub(left, rows(1))), pending)
        builder.branch(test)
        builder.position_at_end(done)

    def _call_for(self, function: LibraryCall, row: Any) -> None:
        arguments = [self.read(operand, row, FLOAT) for operand in (self.left, self.right)[: function.arguments]]
        if function.second is not None:
            arguments.append(FLOAT(function.second))
        self.builder.store(call(self.builder, function.symbol, FLOAT, *arguments), self.at(self.result, row, FLOAT))


def _routine_table(module: Any, unit: VectorUnit) -> Any:
    addresses = [_POINTER(None)] * len(Operation)
    wider = unit._replace(width=unit.width * _INTERLEAVED, vectors=unit.vectors // _INTERLEAVED)
    for operation in (*ROUTINES, *LIBRARY):
        routine = _Routine(module, operation, unit if operation in ROUTINES else wider)
        if operation in ROUTINES:
            routine.map(ROUTINES[operation], routine.left)
        else:
            routine.call_library(LIBRARY[operation])
        routine.close()
        addresses[operation] = routine.function
    table = ir.GlobalVariable(module, ir.ArrayType(_POINTER, len(addresses)), "routines")
    table.initializer = table.value_type(addresses)
    table.global_constant = True
    table.linkage = "internal"
    return table


class _Kernel(_Writer):
    """Writes the kernel's entry point, which `run_programs` in `kernels/columns/chunks.py` calls."""

    def write(self) -> None:
        """Writes the whole dispatch function."""
        code, starts, ending, blocks, slots, totals, programs, block_count, columns, exact = self.function.args
        builder = self.builder
        unit = self.unit
        self.block_type = ir.ArrayType(self.vector, unit.vectors)
        self.instruction = ir.ArrayType(WORD, 2)
        self.pc = self.room(_POINTER)
        self.parts = self.room(self.vector, _SUM_LANES // unit.width)
        self.registers = [self.room(self.vector) for _ in range(unit.vectors)]
        with self.repeat(programs) as program:
            self.next_program = self.function.append_basic_block()
            start = self.at(code, self.read(starts, program, WORD), self.instruction)
            for part in range(_SUM_LANES // unit.width):
                self.store(self.parts, part, self.splat(FLOAT(0.0)))
            with self.repeat(block_count) as index:
                builder.store(start, self.pc)
                self._interpret(self.at(blocks, builder.mul(index, columns), self.block_type), slots, ending, exact)
            builder.branch(self.next_program)
            builder.position_at_end(self.next_program)
            total = FLOAT(0.0)
            for lane in range(_SUM_LANES):
                total = builder.fadd(total, self.read(self.parts, lane, FLOAT))
            builder.store(total, self.at(totals, program, FLOAT))
        self.close()

    def _interpret(self, block: Any, slots: Any, ending: Any, exact: Any) -> None:
        builder = self.builder
        self.dispatch, other, next_block = (self.function.append_basic_block() for _ in range(3))
        self._go_on([Lanes(builder, self.vector(ir.Undefined))] * self.unit.vectors)
        builder.position_at_end(self.dispatch)
        pc = builder.load(self.pc, typ=_POINTER)
        opcode = self.read(pc, 0, WORD)
        self.operand = self.read(pc, 1, WORD)
        builder.store(self.at(pc, 1, self.instruction), self.pc)
        base = builder.select(builder.icmp_signed("<", self.operand, WORD(0)), slots, block)
        self.place = self.at(base, self.operand, self.block_type)
        self.held = [self.load(register, 0) for register in self.registers]
        self.switch = builder.switch(opcode, other)

        for operation, unary in UNARY.items():
            self._handle(operation)
            self._go_on([unary(vector) for vector in self.held])
        for operation, binary in BINARY.items():
            for form in range(FORMS):
                self._handle(operation, form)
                self._combine(binary, form)
        self._handle(Operation.STORE)
        self._spill(self.place)
        builder.branch(self.dispatch)
        self._handle(Operation.FINISH)
        builder.store(ending, self.pc)
        builder.branch(self.dispatch)
        self._handle(Operation.SUM)
        builder.cbranch(self._add_to_total(), next_block, self.next_program)
        self.switch.add_case(WORD(Operation.END * FORMS), next_block)
        builder.position_at_end(other)
        self._call_routine(opcode, exact)
        builder.position_at_end(next_block)

    def _handle(self, operation: Operation, form: int = 0) -> None:
        """Starts the handler of one opcode."""
        self.builder.position_at_end(self.function.append_basic_block())
        self.switch.add_case(WORD(operation * FORMS + form), self.builder.block)

    def _go_on(self, vectors: Sequence[Lanes]) -> None:
        """Ends a handler with these vectors in the accumulator."""
        for register, vector in zip(self.registers, vectors, strict=True):
            self.store(register, 0, vector)
        self.builder.branch(self.dispatch)

    def _spill(self, place: Any) -> None:
        for index, vector in enumerate(self.held):
            self.store(place, index, vector)

    def _combine(self, operation: Binary, form: int) -> None:
        constant = self.splat(self.builder.bitcast(self.operand, FLOAT))
        results = []
        for index, held in enumerate(self.held):
            other = constant if form & IMMEDIATE else self.load(self.place, index)
            results.append(operation(other, held) if form & REVERSED else operation(held, other))
        self._go_on(results)

    def _add_to_total(self) -> Any:
        """Adds the accumulator to the total, and tests that it is still finite. No later row could mend it."""
        count = _SUM_LANES // self.unit.width
        is_finite = self.splat(BIT(1))
        for part in range(count):
            total = sum(self.held[part::count], self.load(self.parts, part))
            self.store(self.parts, part, total)
            is_finite &= abs(total) < math.inf
        lanes = ir.IntType(self.unit.width)
        return self.builder.icmp_signed("==", self.builder.bitcast(is_finite.value, lanes), lanes(-1))

    def _call_routine(self, opcode: Any, exact: Any) -> None:
        builder = self.builder
        held, constant, result = (self.room(self.vector, self.unit.vectors) for _ in range(3))
        is_immediate, is_reversed = (
            builder.icmp_signed("!=", builder.and_(opcode, WORD(bit)), WORD(0)) for bit in (IMMEDIATE, REVERSED)
        )
        self._spill(held)
        with builder.if_then(is_immediate):
            for index in range(self.unit.vectors):
                self.store(constant, index, self.splat(builder.bitcast(self.operand, FLOAT)))
        other = builder.select(is_immediate, constant, self.place)
        table = _routine_table(builder.module, self.unit)
        routine = self.read(table, builder.udiv(opcode, WORD(FORMS)), _POINTER)
        routine.type = _ROUTINE.as_pointer()
        left, right = builder.select(is_reversed, other, held), builder.select(is_reversed, held, other)
        builder.call(routine, [result, left, right, exact])
        self._go_on([self.load(result, index) for index in range(self.unit.vectors)])


def write_kernel(unit: VectorUnit, symbol: str) -> str:
    """Returns the LLVM IR of the kernel for a vector unit."""
    module = ir.Module()
    _Kernel(ir.Function(module, _KERNEL, symbol), unit).write()
    return str(module)
