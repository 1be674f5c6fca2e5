"""Decodes and validates a binary module, section by section. The name section is left for a job of its own."""

from typing import Final, cast

from emberc.wasm import layout, proposals
from emberc.wasm.kernels import sections
from emberc.wasm.kernels.accessors import begin_wasm_output, copy_span, open_decoded_module, output_wasm_table
from emberc.wasm.kernels.reading import (
    enter_part,
    read_byte,
    read_unsigned,
    read_wasm_count,
    read_wasm_name,
    refuse,
    skip_wasm_bytes,
)
from emberc.wasm.layout import (
    ABSENT,
    DecodedFunction,
    ModuleWorkspace,
    PackedBounds,
    PackedElement,
    PackedExport,
    PackedGlobal,
    PackedImport,
    PackedInitializer,
    PackedModule,
    PackedSegment,
    PackedSignature,
    Span,
)
from emberkit.structs import Bytes, HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.containers import take_zeroed
from emberkit.workspace.kernels.running import clear_state, spend

_MAGIC: Final = int.from_bytes(b"\0asm", "little")
_VERSION: Final = 1
_COMPONENT_LAYER: Final = 1
"""A component has this in the upper half of its version."""
_NAME: Final = int.from_bytes(b"name", "little")
_FUNCTION_NAMES: Final = 1
"""The number of a subsection of the name section."""

_CUSTOM, _TYPE, _IMPORT, _FUNCTION, _TABLE, _MEMORY, _GLOBAL, _EXPORT, _START, _ELEMENT, _CODE, _DATA = range(12)
_DATA_COUNT: Final = 12
_TAG: Final = 13
_ORDER: Final = (
    _TYPE, _IMPORT, _FUNCTION, _TABLE, _MEMORY, _TAG, _GLOBAL, _EXPORT, _START, _ELEMENT, _DATA_COUNT, _CODE, _DATA
)  # fmt: skip
_LAST_SECTION: Final = max(_ORDER)
_rank_of: Final = lookup_table((_CUSTOM, *_ORDER).index(number) for number in range(_LAST_SECTION + 1))


@inline
def _read_preamble(space: ModuleWorkspace) -> None:
    if space.input_size < HalfWords.SIZE or cast(HalfWords, space.input)[0] != _MAGIC:
        refuse(space, "this is not a binary WebAssembly module", 0, 0)
    version = cast(HalfWords, skip_wasm_bytes(space, 2 * HalfWords.SIZE))[1]
    if version >> 16 == _COMPONENT_LAYER:
        refuse(space, "{0:proposal} is not supported, only core modules", proposals.COMPONENTS, 0)
    if version != _VERSION:
        refuse(space, "unknown binary version: only core modules of version 1 are supported", 0, 0)


@inline
def _skip_custom_section(space: ModuleWorkspace) -> None:
    name = local(Span, 1)
    text = read_wasm_name(space, name)
    if name.size == HalfWords.SIZE and cast(HalfWords, text)[0] == _NAME:
        space.module.names.start = space.at
        space.module.names.size = space.end - space.at
    space.at = space.end


@inline
def _read_section(space: ModuleWorkspace, number: int) -> None:
    if number == _CUSTOM:
        _skip_custom_section(space)
    elif number == _TYPE:
        sections.read_type_section(space)
    elif number == _IMPORT:
        sections.read_import_section(space)
    elif number == _FUNCTION:
        sections.read_function_section(space)
    elif number == _TABLE:
        sections.read_table_section(space)
    elif number == _MEMORY:
        sections.read_memory_section(space)
    elif number == _TAG:
        sections.read_tag_section(space)
    elif number == _GLOBAL:
        sections.read_global_section(space)
    elif number == _EXPORT:
        sections.read_export_section(space)
    elif number == _START:
        sections.read_start_section(space)
    elif number == _ELEMENT:
        sections.read_element_section(space)
    elif number == _DATA_COUNT:
        space.module.data_count = read_wasm_count(space, layout.MOST_ITEMS, "data segments")
    elif number == _CODE:
        sections.read_code_section(space)
    else:
        sections.read_data_section(space)


@inline
def _rank_after(space: ModuleWorkspace, number: int, last_rank: int) -> int:
    """Returns how far the order of sections has come with this one, which must not go back in it."""
    if number == _CUSTOM:
        return last_rank
    if number > _LAST_SECTION:
        refuse(space, "section {0} is unknown", number, 0)
    rank = _rank_of(number)
    if rank <= last_rank:
        refuse(space, "section {0} is repeated or out of order", number, 0)
    return rank


@inline
def _read_sections(space: ModuleWorkspace) -> None:
    rank = 0
    while space.at < space.input_size:
        spend(space, 1)
        start = space.at
        space.blamed = start
        number = read_byte(space)
        enter_part(space, read_unsigned(space))
        space.blamed = start
        rank = _rank_after(space, number, rank)
        space.blamed = space.at
        _read_section(space, number)
        space.blamed = start
        if space.at != space.end:
            refuse(space, "section size mismatch", 0, 0)
        space.end = space.input_size


@inline
def _output_module(space: ModuleWorkspace) -> None:
    module = cast(PackedModule, begin_wasm_output(space, space.module, PackedModule.SIZE))
    output_wasm_table(space, module.types, PackedSignature.SIZE)
    output_wasm_table(space, module.imports, PackedImport.SIZE)
    output_wasm_table(space, module.functions, DecodedFunction.SIZE)
    output_wasm_table(space, module.tables, PackedBounds.SIZE)
    output_wasm_table(space, module.memories, PackedBounds.SIZE)
    output_wasm_table(space, module.globals, PackedGlobal.SIZE)
    output_wasm_table(space, module.tags, HalfWords.SIZE)
    output_wasm_table(space, module.exports, PackedExport.SIZE)
    output_wasm_table(space, module.element_segments, PackedSegment.SIZE)
    output_wasm_table(space, module.elements, PackedElement.SIZE)
    output_wasm_table(space, module.data_segments, PackedSegment.SIZE)
    output_wasm_table(space, module.terms, PackedInitializer.SIZE)


@kernel
def decode_wasm_module(space: ModuleWorkspace) -> None:
    """Decodes the job's input, of at most `LARGEST_MODULE` bytes, and outputs a `PackedModule`."""
    clear_state(space, ModuleWorkspace.SIZE)
    module = space.module
    module.data_count = ABSENT
    module.start = ABSENT
    space.end = space.input_size
    _read_preamble(space)
    _read_sections(space)
    if module.body_count != module.functions.count - module.imported_functions:
        refuse(space, "function and code section have inconsistent lengths", 0, 0)
    if module.data_count != ABSENT and module.data_count != module.data_segments.count:
        refuse(space, "data count and data section have inconsistent lengths", 0, 0)
    _output_module(space)


@kernel
def read_wasm_names(space: ModuleWorkspace) -> None:
    """Outputs the `Span` of each function's name, as a job. It fails if the name section gives none."""
    clear_state(space, ModuleWorkspace.SIZE)
    open_decoded_module(space)
    space.at = space.module.names.start
    space.end = space.at + space.module.names.size
    while read_byte(space) != _FUNCTION_NAMES:
        spend(space, 1)
        skip_wasm_bytes(space, read_unsigned(space))
    enter_part(space, read_unsigned(space))
    count = space.module.functions.count
    names = cast(Span, take_zeroed(space, count * Span.SIZE))
    name = local(Span, 1)
    for _ in range(read_unsigned(space)):
        spend(space, 1)
        index = read_unsigned(space)
        read_wasm_name(space, name)
        if index < count:
            copy_span(names + index, name)
    space.output = cast(Bytes, names)
    space.output_size = count * Span.SIZE
