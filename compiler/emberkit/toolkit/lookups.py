"""Tables and numbers that Python works out during the build, and that kernels read as constants."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from emberkit.structs import Struct
from emberkit.toolkit.functions import intrinsic
from emberkit.toolkit.pointers import I64, POINTER, overload

Row = TypeVar("Row", bound=Struct)

_serial_numbers = itertools.count()


def lookup_table(numbers: Iterable[int]) -> Callable[[int], int]:
    """Defines a function that returns one of these numbers. Its callers must keep the index in range."""
    items = [int(number) for number in numbers]
    table = ir.Constant(ir.ArrayType(I64, len(items)), items)
    name = f"lookup_table_{next(_serial_numbers)}"

    def emit(builder: Any, index: Any) -> Any:
        constant = builder.module.globals.get(name) or cgutils.global_constant(builder.module, name, table)
        constant.unnamed_addr = True  # So that LLVM merges the copies in a module's kernels.
        return builder.load(builder.gep(constant, [I64(0), index], inbounds=True))

    def look_up(index: int) -> int:
        return items[index]

    return intrinsic(emit)(look_up)


def folded(function: Callable[[str], int]) -> Callable[[str], int]:
    """Lets kernels call a Python function on a string literal. It runs during the build, and leaves a constant."""
    overload(function, lambda _: types.int64, types.StringLiteral)(
        lambda context, builder, signature, arguments: I64(function(signature.args[0].literal_value))
    )
    return function


def lookup_records(record: type[Row], rows: Sequence[Mapping[str, int]]) -> Callable[[int], Row]:
    """Defines a function that points to one of these rows, as an `OUTSIDE` struct. Fields left out are zero."""
    data = bytearray(len(rows) * record.SIZE)
    for index, row in enumerate(rows):
        for field, number in row.items():
            setattr(record(memoryview(data), index * record.SIZE), field, number)
    table = cgutils.make_bytearray(data)
    name = f"lookup_table_{next(_serial_numbers)}"

    def emit(builder: Any, index: Any) -> Any:
        constant = builder.module.globals.get(name) or cgutils.global_constant(builder.module, name, table)
        constant.unnamed_addr = True
        return builder.gep(builder.bitcast(constant, POINTER), [builder.mul(index, I64(record.SIZE))])

    def look_up(index: int) -> Row:
        return record(memoryview(data), index * record.SIZE)

    look_up.__annotations__["return"] = record
    return intrinsic(emit)(look_up)
