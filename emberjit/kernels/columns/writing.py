"""Writes column code, and a job's output."""

from typing import Final, cast

from emberjit.abi.columns import FORMS, ColumnInstruction, Operation
from emberkit.structs import Bytes, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.workspace.kernels.containers import copy_in_slices, extend, take
from emberkit.workspace.layout import Vector, Workspace

LOAD: Final = Operation.LOAD.value
STORE: Final = Operation.STORE.value
FINISH: Final = Operation.FINISH.value
END: Final = Operation.END.value
SUM: Final = Operation.SUM.value
ADD: Final = Operation.ADD.value
SUB: Final = Operation.SUB.value
MUL: Final = Operation.MUL.value
SQUARE: Final = Operation.SQUARE.value


@kernel
def write_column_code(space: Workspace, code: Vector, operation: int, form: int, operand: int) -> None:
    """Adds one instruction to a vector of them."""
    instruction = cast(ColumnInstruction, extend(space, code, ColumnInstruction.SIZE, 1))
    instruction.opcode = operation * FORMS + form
    instruction.operand = operand


@inline
def start_output(space: Workspace, header_size: int, rest_size: int) -> Struct:
    """Makes room for the job's output, and returns its header. `add_output` appends the rest."""
    space.output = cast(Bytes, take(space, header_size + rest_size))
    space.output_size = header_size
    return cast(Struct, space.output)


@inline
def add_output(space: Workspace, items: Struct, size: int) -> None:
    copy_in_slices(space, space.output + space.output_size, items, size)
    space.output_size += size
