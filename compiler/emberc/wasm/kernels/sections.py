"""Reads the contents of each section into the module's tables. Each count is limited before it is acted on."""

from typing import Final, cast

from emberc.wasm import layout, proposals
from emberc.wasm.kernels.accessors import add_record, copy_span, function_at, table_at, type_at
from emberc.wasm.kernels.constants import read_function_reference, read_wasm_initializer
from emberc.wasm.kernels.reading import (
    enter_part,
    proposal_of_type,
    read_byte,
    read_reference_type,
    read_span,
    read_unsigned,
    read_value_type,
    read_wasm_count,
    read_wasm_index,
    read_wasm_name,
    refuse,
    refuse_about,
    refuse_proposal,
)
from emberc.wasm.kernels.validator import validate_wasm_function
from emberc.wasm.layout import (
    ABSENT,
    MOST_ITEMS,
    MOST_MEMORIES,
    MOST_TABLES,
    DecodedFunction,
    ModuleWorkspace,
    PackedBounds,
    PackedElement,
    PackedExport,
    PackedGlobal,
    PackedImport,
    PackedInitializer,
    PackedSegment,
    PackedSignature,
    Span,
)
from emberc.wasm.types import ANY_CODE, FUNCREF_CODE, I32_CODE, MOST_PAGES, MOST_VALUES
from emberkit.structs import HalfWords
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local
from emberkit.workspace.kernels.containers import extend, intern_text, take_zeroed
from emberkit.workspace.kernels.running import spend
from emberkit.workspace.layout import Interner, Vector

_FUNCTION_TYPE: Final = 0x60
_TABLE_WITH_INITIALIZER: Final = 0x40
_COMPACT_IMPORT: Final = 0x7E
"""This kind and the next stand for groups of imports."""

# The flags of limits. A global's mutability has the first too.
_IS_SHARED: Final = 2
_IS_64_BIT: Final = 4
_HAS_PAGE_SIZE: Final = 8

# The flags of a segment.
_NOT_ACTIVE: Final = 1
_NAMES_TARGET: Final = 2
_HAS_EXPRESSIONS: Final = 4

# How many values validation may move.
_FREE_EFFORT: Final = 1_000_000
_EFFORT_PER_BYTE: Final = 8
_MOST_EFFORT: Final = 2_000_000
"""For one function, unless it has more bytes than that."""


@inline
def _begin_item(space: ModuleWorkspace) -> None:
    space.blamed = space.at
    spend(space, 1)


# Types


@inline
def _read_types(space: ModuleWorkspace, types: Span, what: str) -> None:
    types.size = read_wasm_count(space, MOST_VALUES, what)
    types.start = space.at
    spend(space, types.size)
    for _ in range(types.size):
        read_value_type(space)


@inline
def _add_function(space: ModuleWorkspace) -> DecodedFunction:
    function = cast(DecodedFunction, add_record(space, space.module.functions, DecodedFunction.SIZE))
    function.type = read_wasm_index(space, space.module.types.count, "type")
    return function


@inline
def _proposal_of_flags(flags: int) -> int:
    if flags >= 2 * _HAS_PAGE_SIZE:
        return proposals.NO_PROPOSAL
    if flags & _IS_SHARED:
        return proposals.THREADS
    return proposals.MEMORY64 if flags & _IS_64_BIT else proposals.CUSTOM_PAGE_SIZES


@kernel
def add_wasm_bounds(space: ModuleWorkspace, table: Vector, element: int) -> None:
    """Reads the limits of a table of `element`s, or of a memory if that is left open."""
    bounds = cast(PackedBounds, add_record(space, table, PackedBounds.SIZE))
    has_most = read_byte(space)
    if has_most > 1:
        refuse_proposal(space, _proposal_of_flags(has_most))
        refuse(space, "malformed limits flags", 0, 0)
    bounds.element = element
    bounds.least = read_unsigned(space)
    bounds.most = read_unsigned(space) if has_most else ABSENT
    if has_most and bounds.most < bounds.least:
        refuse(space, "size minimum must not be greater than maximum", 0, 0)
    if element == ANY_CODE and max(bounds.least, bounds.most) > MOST_PAGES:
        refuse(space, "memory size must be at most {0} pages", MOST_PAGES, 0)


@inline
def _add_global(space: ModuleWorkspace) -> PackedGlobal:
    declared = cast(PackedGlobal, add_record(space, space.module.globals, PackedGlobal.SIZE))
    declared.kind = read_value_type(space)
    mutability = read_byte(space)
    if mutability & ~1 == _IS_SHARED:
        refuse_proposal(space, proposals.THREADS)
    if mutability > 1:
        refuse(space, "malformed mutability", 0, 0)
    declared.is_mutable = mutability == 1
    return declared


@inline
def _add_tag(space: ModuleWorkspace) -> None:
    if read_byte(space) != 0:
        refuse(space, "malformed tag attribute", 0, 0)
    index = read_wasm_index(space, space.module.types.count, "type")
    if type_at(space, index).results.size != 0:
        refuse(space, "a tag with results needs {0:proposal}, which is not supported", proposals.STACK_SWITCHING, 0)
    cast(HalfWords, extend(space, space.module.tags, HalfWords.SIZE, 1))[0] = index


# Sections


@kernel
def read_type_section(space: ModuleWorkspace) -> None:
    """Reads the signatures that functions and blocks refer to."""
    for _ in range(read_wasm_count(space, MOST_ITEMS, "types")):
        _begin_item(space)
        form = read_byte(space)
        if form != _FUNCTION_TYPE:
            refuse_proposal(space, proposal_of_type(form))
            refuse(space, "malformed function type", 0, 0)
        signature = cast(PackedSignature, add_record(space, space.module.types, PackedSignature.SIZE))
        _read_types(space, signature.parameters, "parameters")
        _read_types(space, signature.results, "results")


@inline
def _read_index_space(space: ModuleWorkspace) -> int:
    number = read_byte(space)
    if number & ~1 == _COMPACT_IMPORT:
        refuse_proposal(space, proposals.COMPACT_IMPORTS)
    if number > layout.TAG_SPACE:
        refuse(space, "malformed import or export kind {0}", number, 0)
    return number


@inline
def _read_import(space: ModuleWorkspace) -> None:
    module = space.module
    wanted = cast(PackedImport, add_record(space, module.imports, PackedImport.SIZE))
    read_wasm_name(space, wanted.module)
    read_wasm_name(space, wanted.name)
    wanted.space = _read_index_space(space)
    if wanted.space == layout.FUNCTION_SPACE:
        wanted.index = module.functions.count
        copy_span(_add_function(space).name, wanted.name)
    elif wanted.space == layout.TABLE_SPACE:
        wanted.index = module.tables.count
        add_wasm_bounds(space, module.tables, read_reference_type(space))
    elif wanted.space == layout.MEMORY_SPACE:
        wanted.index = module.memories.count
        add_wasm_bounds(space, module.memories, ANY_CODE)
    elif wanted.space == layout.GLOBAL_SPACE:
        wanted.index = module.globals.count
        _add_global(space)
    else:
        wanted.index = module.tags.count
        _add_tag(space)
    if module.memories.count > MOST_MEMORIES or module.tables.count > MOST_TABLES:
        refuse(space, "a module may have {0} memories and {1} tables", MOST_MEMORIES, MOST_TABLES)


@kernel
def read_import_section(space: ModuleWorkspace) -> None:
    """Reads the imports, which take the first indices of each kind."""
    for _ in range(read_wasm_count(space, MOST_ITEMS, "imports")):
        _begin_item(space)
        _read_import(space)
    space.module.imported_functions = space.module.functions.count
    space.module.imported_globals = space.module.globals.count


@kernel
def read_function_section(space: ModuleWorkspace) -> None:
    """Reads the type of each function that the module defines."""
    for _ in range(read_wasm_count(space, layout.MOST_FUNCTIONS, "functions")):
        _begin_item(space)
        _add_function(space)


@kernel
def read_table_section(space: ModuleWorkspace) -> None:
    """Reads the type and the bounds of each table."""
    for _ in range(read_wasm_count(space, MOST_TABLES - space.module.tables.count, "tables")):
        _begin_item(space)
        if read_byte(space) == _TABLE_WITH_INITIALIZER:
            refuse_proposal(space, proposals.TYPED_REFERENCES)
        space.at -= 1
        add_wasm_bounds(space, space.module.tables, read_reference_type(space))


@kernel
def read_memory_section(space: ModuleWorkspace) -> None:
    """Reads the bounds of each memory."""
    for _ in range(read_wasm_count(space, MOST_MEMORIES - space.module.memories.count, "memories")):
        _begin_item(space)
        add_wasm_bounds(space, space.module.memories, ANY_CODE)


@kernel
def read_tag_section(space: ModuleWorkspace) -> None:
    """Reads the type of each tag, which is a kind of exception."""
    for _ in range(read_wasm_count(space, MOST_ITEMS, "tags")):
        _begin_item(space)
        _add_tag(space)


@kernel
def read_global_section(space: ModuleWorkspace) -> None:
    """Reads the type and the initializer of each global."""
    for _ in range(read_wasm_count(space, MOST_ITEMS, "globals")):
        _begin_item(space)
        declared = _add_global(space)
        read_wasm_initializer(space, declared.initializer, declared.kind)


@inline
def _read_exported_index(space: ModuleWorkspace, export: PackedExport) -> int:
    module = space.module
    if export.space == layout.TABLE_SPACE:
        return read_wasm_index(space, module.tables.count, "table")
    if export.space == layout.MEMORY_SPACE:
        return read_wasm_index(space, module.memories.count, "memory")
    if export.space == layout.GLOBAL_SPACE:
        return read_wasm_index(space, module.globals.count, "global")
    if export.space == layout.TAG_SPACE:
        return read_wasm_index(space, module.tags.count, "tag")
    index = read_wasm_index(space, module.functions.count, "function")
    function = function_at(space, index)
    if function.name.start == 0:
        copy_span(function.name, export.name)
    function.is_referable = True
    return index


@kernel
def read_export_section(space: ModuleWorkspace) -> None:
    """Reads the exports, whose names must differ."""
    names = cast(Interner, take_zeroed(space, Interner.SIZE))
    for number in range(read_wasm_count(space, MOST_ITEMS, "exports")):
        _begin_item(space)
        export = cast(PackedExport, add_record(space, space.module.exports, PackedExport.SIZE))
        name = read_wasm_name(space, export.name)
        export.space = _read_index_space(space)
        if intern_text(space, names, name, export.name.size) != number:
            space.output = name
            space.output_size = export.name.size
            refuse(space, "duplicate export name {text!r}", 0, 0)
        export.index = _read_exported_index(space, export)


@kernel
def read_start_section(space: ModuleWorkspace) -> None:
    """Reads which function runs at instantiation, and checks its type."""
    space.module.start = read_wasm_index(space, space.module.functions.count, "function")
    signature = type_at(space, function_at(space, space.module.start).type)
    if signature.parameters.size + signature.results.size != 0:
        refuse(space, "the start function must take and give nothing", 0, 0)


@inline
def _read_placement(space: ModuleWorkspace, segment: PackedSegment, flags: int, count: int, what: str) -> None:
    """Reads which of `count` tables or memories an active segment goes to, and where."""
    if flags & _NOT_ACTIVE:
        return
    segment.is_active = True
    segment.target = read_unsigned(space) if flags & _NAMES_TARGET else 0
    if segment.target >= count:
        refuse_about(space, what, "unknown {text} {0}", segment.target, 0)
    read_wasm_initializer(space, segment.start, I32_CODE)


@inline
def _read_elements(space: ModuleWorkspace, segment: PackedSegment, has_expressions: bool) -> None:
    elements = space.module.elements
    segment.contents.start = elements.count
    segment.contents.size = read_wasm_count(space, layout.MOST_ELEMENTS, "elements")
    if elements.count + segment.contents.size > layout.MOST_ELEMENTS_IN_ALL:
        refuse(space, "the segments have more elements than the limit of {0:,}", layout.MOST_ELEMENTS_IN_ALL, 0)
    made = local(PackedInitializer, 1)
    for _ in range(segment.contents.size):
        _begin_item(space)
        if has_expressions:
            read_wasm_initializer(space, made, segment.element)
        else:
            read_function_reference(space, made)
        element = cast(PackedElement, extend(space, elements, PackedElement.SIZE, 1))
        element.source = made.source
        element.number = made.number


@inline
def _read_element_segment(space: ModuleWorkspace) -> None:
    segment = cast(PackedSegment, add_record(space, space.module.element_segments, PackedSegment.SIZE))
    flags = read_unsigned(space)
    if flags >= 2 * _HAS_EXPRESSIONS:
        refuse(space, "malformed elements segment kind", 0, 0)
    _read_placement(space, segment, flags, space.module.tables.count, "table")
    mode = flags & (_NOT_ACTIVE | _NAMES_TARGET)
    has_expressions = flags & _HAS_EXPRESSIONS != 0
    segment.element = FUNCREF_CODE
    if mode != 0 and has_expressions:
        segment.element = read_reference_type(space)
    elif mode != 0 and read_byte(space) != 0:
        refuse(space, "malformed element kind", 0, 0)
    if segment.is_active and table_at(space, segment.target).element != segment.element:
        refuse(space, "type mismatch: the table holds no {0:type}", segment.element, 0)
    _read_elements(space, segment, has_expressions)
    if mode == _NOT_ACTIVE | _NAMES_TARGET:
        # It only declares functions for `ref.func`, and is empty to `table.init`.
        space.module.elements.count = segment.contents.start
        segment.contents.size = 0


@kernel
def read_element_section(space: ModuleWorkspace) -> None:
    """Reads the segments that fill tables."""
    for _ in range(read_wasm_count(space, MOST_ITEMS, "element segments")):
        _begin_item(space)
        _read_element_segment(space)


@kernel
def read_code_section(space: ModuleWorkspace) -> None:
    """Notes where each function's body lies, and validates it."""
    module = space.module
    module.body_count = read_unsigned(space)
    if module.body_count != module.functions.count - module.imported_functions:
        refuse(space, "function and code section have inconsistent lengths", 0, 0)
    end = space.end
    effort = _FREE_EFFORT + _EFFORT_PER_BYTE * space.input_size
    for index in range(module.imported_functions, module.functions.count):
        _begin_item(space)
        body = function_at(space, index).body
        body.size = read_wasm_count(space, layout.LARGEST_BODY, "bytes in a function")
        body.start = space.at
        enter_part(space, body.size)
        share = min(effort, max(_MOST_EFFORT, body.size))
        space.effort_left = share
        validate_wasm_function(space, index)
        effort -= share - space.effort_left
        space.end = end


@kernel
def read_data_section(space: ModuleWorkspace) -> None:
    """Reads the segments that fill memories."""
    for _ in range(read_wasm_count(space, MOST_ITEMS, "data segments")):
        _begin_item(space)
        segment = cast(PackedSegment, add_record(space, space.module.data_segments, PackedSegment.SIZE))
        flags = read_unsigned(space)
        if flags > _NAMES_TARGET:
            refuse(space, "malformed data segment kind", 0, 0)
        _read_placement(space, segment, flags, space.module.memories.count, "memory")
        read_span(space, segment.contents)
