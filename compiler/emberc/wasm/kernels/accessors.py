"""Finds the records of a module, and moves tables between a workspace and a job's output or context."""

from typing import cast

from emberc.wasm.layout import (
    MODULE_TABLES,
    DecodedFunction,
    ModuleWorkspace,
    PackedBounds,
    PackedGlobal,
    PackedLabel,
    PackedModule,
    PackedSegment,
    PackedSignature,
    Span,
)
from emberkit.structs import WORD, Bytes, HalfWords, Struct
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, fill_bytes, move_bytes, shifted
from emberkit.workspace.kernels.containers import copy_in_slices, extend, take
from emberkit.workspace.layout import Vector


@inline
def type_at(space: ModuleWorkspace, index: int) -> PackedSignature:
    return cast(PackedSignature, space.module.types.items) + index


@inline
def function_at(space: ModuleWorkspace, index: int) -> DecodedFunction:
    return cast(DecodedFunction, space.module.functions.items) + index


@inline
def table_at(space: ModuleWorkspace, index: int) -> PackedBounds:
    return cast(PackedBounds, space.module.tables.items) + index


@inline
def global_at(space: ModuleWorkspace, index: int) -> PackedGlobal:
    return cast(PackedGlobal, space.module.globals.items) + index


@inline
def tag_signature(space: ModuleWorkspace, index: int) -> PackedSignature:
    return type_at(space, cast(HalfWords, space.module.tags.items)[index])


@inline
def element_segment_at(space: ModuleWorkspace, index: int) -> PackedSegment:
    return cast(PackedSegment, space.module.element_segments.items) + index


@inline
def label_at(space: ModuleWorkspace, number: int) -> PackedLabel:
    return cast(PackedLabel, space.code.labels.items) + number


@inline
def copy_span(target: Span, source: Span) -> None:
    target.start = source.start
    target.size = source.size


@inline
def add_record(space: ModuleWorkspace, table: Vector, size: int) -> Struct:
    """Adds a record of zeros to a table."""
    record = extend(space, table, size, 1)
    fill_bytes(record, 0, size)
    return record


@kernel
def begin_wasm_output(space: ModuleWorkspace, header: Struct, size: int) -> Struct:
    """Starts the job's output with a copy of a header, and returns that. Only its tables may be allocated next."""
    space.output = cast(Bytes, take(space, size))
    space.output_size = size
    move_bytes(space.output, header, size)
    return space.output


@kernel
def output_wasm_table(space: ModuleWorkspace, table: Vector, item_size: int) -> None:
    """Appends the items of one of the output header's tables, and makes it count from the start of the output."""
    size = table.count * item_size
    items = take(space, size)
    copy_in_slices(space, items, table.items, size)
    fill_bytes(shifted(items, size), 0, -size & (WORD - 1))
    start = byte_span(space.output, items)
    table.items = shifted(cast(Bytes, space), start)
    space.output_size = start + size


@kernel
def open_decoded_module(space: ModuleWorkspace) -> None:
    """Takes up the module that the decoder made, which is this job's context. Its tables are not copied."""
    move_bytes(space.module, space.context, PackedModule.SIZE)
    for index in range(MODULE_TABLES):
        table = cast(Vector, space.module) + index
        table.items = shifted(table.items, space.context_offset)
