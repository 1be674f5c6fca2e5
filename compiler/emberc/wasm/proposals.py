"""Names the proposals that are not supported, and lists the codes by which a module is seen to use one."""

from typing import Final

from emberc.wasm.operations import ATOMIC, INTERNAL, PREFIXED

PROPOSALS: Final = (
    "",
    "SIMD",
    "the threads proposal (shared memory, wait and notify)",
    "garbage collection (GC)",
    "the proposal for typed function references",
    "memory64 (64-bit memories and tables)",
    "legacy exception handling (try, catch and delegate, which try_table replaced)",
    "the component model",
    "stack switching",
    "wide arithmetic",
    "memory control",
    "the proposal for custom page sizes",
    "the proposal for custom descriptors",
    "the proposal for compact imports",
)
(
    NO_PROPOSAL,
    SIMD,
    THREADS,
    GARBAGE_COLLECTION,
    TYPED_REFERENCES,
    MEMORY64,
    LEGACY_EXCEPTIONS,
    COMPONENTS,
    STACK_SWITCHING,
    WIDE_ARITHMETIC,
    MEMORY_CONTROL,
    CUSTOM_PAGE_SIZES,
    CUSTOM_DESCRIPTORS,
    COMPACT_IMPORTS,
) = range(len(PROPOSALS))

BY_OPCODE: Final = {
    **dict.fromkeys((0x06, 0x07, 0x09, 0x18, 0x19), LEGACY_EXCEPTIONS),
    **dict.fromkeys((0x14, 0x15, 0xD4, 0xD5, 0xD6), TYPED_REFERENCES),
    **dict.fromkeys((0xD3, 0xFB), GARBAGE_COLLECTION),
    **dict.fromkeys(range(0xE0, 0xE7), STACK_SWITCHING),
    0xFD: SIMD,
    **dict.fromkeys(range(ATOMIC, INTERNAL), THREADS),
    PREFIXED + 18: MEMORY_CONTROL,
    **dict.fromkeys(range(PREFIXED + 19, PREFIXED + 23), WIDE_ARITHMETIC),
}
"""It counts only for an opcode that is not among the `INSTRUCTIONS`, as atomic accesses are."""
BY_TYPE_CODE: Final = {
    0x7B: SIMD,
    **dict.fromkeys((0x63, 0x64), TYPED_REFERENCES),
    **dict.fromkeys((*range(0x6A, 0x6F), *range(0x71, 0x75), 0x4E, 0x4F, 0x50, 0x5E, 0x5F), GARBAGE_COLLECTION),
    **dict.fromkeys((0x5D, 0x68, 0x75), STACK_SWITCHING),
    **dict.fromkeys((0x4C, 0x4D, 0x62), CUSTOM_DESCRIPTORS),
    0x65: THREADS,
}
"""By the first byte of a value's type, or of an entry in the type section."""
