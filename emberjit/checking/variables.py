"""Works out from base code which local variable each instruction touches."""

import dataclasses
from collections import defaultdict
from typing import Final

from emberc import Program
from emberc.bytecode import opcodes as op
from emberc.bytecode.parts import ENVIRONMENT, Local, Prototype

READS: Final = (op.GET_LOCAL, op.GET_CELL, op.GET_UPVALUE)
_WRITES: Final = (op.SET_LOCAL, op.SET_CELL, op.SET_UPVALUE)
_BY_SLOT: Final = (op.GET_LOCAL, op.GET_CELL, op.SET_LOCAL, op.SET_CELL, op.MARK_CLOSE)
_BY_UPVALUE: Final = (op.GET_UPVALUE, op.SET_UPVALUE, op.GET_GLOBAL, op.SET_GLOBAL)


@dataclasses.dataclass(eq=False)
class Variable:
    """A local, and what the whole program does with it."""

    local: Local
    is_parameter: bool = False
    is_read: bool = False
    is_assigned: bool = False
    """Whether it is given a value after its declaration."""


class Variables:
    """The locals of a program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.environment = Variable(Local(ENVIRONMENT, 0, 0, 0), is_parameter=True)
        """The chunk's own `_ENV`."""
        self.declared_at = defaultdict[int, list[Variable]](list)
        """Those whose scope starts at each offset, in the order of their slots."""
        self.touched_at: dict[int, Variable] = {}
        self._upvalues: dict[int, list[Variable | None]] = {0: [self.environment]}
        # A function comes after the one that makes its closures.
        for index, function in enumerate(program.functions):
            self._follow(function, dict(enumerate(self._upvalues.pop(index, ()))))

    def _follow(self, function: Prototype, upvalues: dict[int, Variable | None]) -> None:
        for number, local in enumerate(function.locals):
            self.declared_at[local.start].append(Variable(local, is_parameter=number < function.parameters))
        latest: dict[int, Variable] = {}

        def in_slot(slot: int, offset: int) -> Variable | None:
            return latest[slot] if slot in latest and offset < latest[slot].local.end else None

        code = map(op.decode, self._program.code[function.start : function.end].tolist())
        for offset, (opcode, a, b) in enumerate(code, function.start):
            latest.update((variable.local.slot, variable) for variable in self.declared_at.get(offset, ()))
            if opcode == op.CLOSURE:
                self._upvalues[b] = [
                    in_slot(capture.index, offset) if capture.is_local else upvalues.get(capture.index)
                    for capture in self._program.functions[b].captures
                ]
            variable = in_slot(a, offset) if opcode in _BY_SLOT else upvalues.get(a) if opcode in _BY_UPVALUE else None
            if variable:
                self.touched_at[offset] = variable
                variable.is_assigned |= opcode in _WRITES
                variable.is_read |= opcode not in _WRITES
