"""Lays out a decoded module and a function's stack code as flat records, and states the limits on both.

A job's output starts with a header whose tables are `Vector`s, with offsets that count from there. Names, code, data
and lists of types are not copied: a `Span` says where they lie in the module's own bytes.
"""

from __future__ import annotations

from typing import Final

from emberkit.structs import U8, U16, U32, Bytes, Struct, inline
from emberkit.workspace.layout import Vector, Workspace

LARGEST_MODULE: Final = 256 << 20
LARGEST_BODY: Final = 8 << 20
MOST_FUNCTIONS: Final = 1_000_000
MOST_ITEMS: Final = 100_000
"""Of each other kind: types, imports, globals, tags, exports and segments."""
MOST_TABLES: Final = 100
MOST_MEMORIES: Final = 100
MOST_ELEMENTS: Final = 1_000_000
"""In one table or segment."""
MOST_ELEMENTS_IN_ALL: Final = 10_000_000
MOST_TERMS: Final = 1_000_000
"""In all the constant expressions that have arithmetic."""
MOST_LOCALS: Final = 50_000
DEEPEST_STACK: Final = 10_000
DEEPEST_NESTING: Final = 500_000

ABSENT: Final = -1
"""Stands for a number that the module does not give."""

SPACES: Final = ("function", "table", "memory", "global", "tag")
FUNCTION_SPACE, TABLE_SPACE, MEMORY_SPACE, GLOBAL_SPACE, TAG_SPACE = range(len(SPACES))
SOURCES: Final = ("bits", "global", "function", "operator", "terms")
FROM_BITS, FROM_GLOBAL, FROM_FUNCTION, FROM_OPERATOR, FROM_TERMS = range(len(SOURCES))
TERM_COUNT_BITS: Final = 32
"""The number of an initializer `FROM_TERMS` has their count in these low bits, and the first one's index above."""
NO_HANDLER: Final = 0
"""Stands for no label, since label 0 is the function's own."""

# A module


class Span(Struct):
    """Locates some bytes of the module. One that starts at zero stands for none."""

    start: U32
    size: U32


class PackedSignature(Struct):
    """Locates the types that a function or a block takes and returns, which are a byte each."""

    parameters: Span = inline()
    results: Span = inline()


class PackedImport(Struct):
    """Names something that the module needs, and gives its place in an index space."""

    module: Span = inline()
    name: Span = inline()
    space: U32
    index: U32


class PackedExport(Struct):
    """Names an item of an index space."""

    name: Span = inline()
    space: U32
    index: U32


class DecodedFunction(Struct):
    """Describes a function. An imported one has no body."""

    type: U32
    is_referable: bool
    """Whether `ref.func` may name it."""
    body: Span = inline()
    name: Span = inline()
    """The name under which it is imported, or else first exported."""


class PackedBounds(Struct):
    """Gives the type of a memory or a table."""

    least: int
    most: int
    element: int


class PackedInitializer(Struct):
    """Holds a constant expression, or a term of one: a value's bits, an index, an opcode or a range of terms."""

    source: int
    number: int


class PackedElement(Struct):
    """Holds the initializer of a reference, in half the room."""

    source: U32
    number: U32


class PackedGlobal(Struct):
    """Describes a global. An imported one has no initializer."""

    kind: U8
    is_mutable: bool
    initializer: PackedInitializer = inline()


class PackedSegment(Struct):
    """Describes the initial contents for part of a memory or a table."""

    contents: Span = inline()
    """Bytes of the module, or else a range of its `elements`."""
    element: U8
    is_active: bool
    target: U32
    start: PackedInitializer = inline()


class PackedModule(Struct):
    """Heads a decoded module. In each index space the imports come first."""

    types: Vector = inline()
    imports: Vector = inline()
    functions: Vector = inline()
    tables: Vector = inline()
    memories: Vector = inline()
    globals: Vector = inline()
    tags: Vector = inline()
    """The index of each one's type, in four bytes."""
    exports: Vector = inline()
    element_segments: Vector = inline()
    elements: Vector = inline()
    data_segments: Vector = inline()
    terms: Vector = inline()
    """The instructions of the constant expressions that have arithmetic, as `PackedInitializer`s."""
    imported_functions: int
    imported_globals: int
    body_count: int
    data_count: int
    """What the data count section announces."""
    start: int
    names: Span = inline()
    """The contents of the name section."""


MODULE_TABLES: Final = PackedModule.FIELDS["imported_functions"].offset // Vector.SIZE

# Stack code


class PackedLabel(Struct):
    """Marks a place in stack code. A jump to it leaves values of these types on a stack of this height."""

    types: Span = inline()
    height: U16
    is_loop: bool
    is_target: bool
    """Whether anything jumps to it."""
    position: U32
    handler: U32
    """The label that an exception goes to, from the code between this label and the next."""


class StackOp(Struct):
    """Holds one instruction of stack code."""

    first: int
    second: U32
    """The immediates. A jump has its label's number, and `br_table` has the start and the count of its `choices`."""
    origin: U32
    """The byte of the module that it came from."""
    position: U32
    """The fuel of the code up to and including it, if that ran straight through."""
    opcode: U16
    pops: U16
    pushes: U16
    depth: U16
    """Of the stack, after it."""
    kind: U8
    """The type that "any" stands for in its operator."""


class PackedStackCode(Struct):
    """Heads the stack code of one function."""

    ops: Vector = inline()
    labels: Vector = inline()
    choices: Vector = inline()
    """The numbers of the labels of every `br_table`, in four bytes each."""
    locals: Vector = inline()
    """The type of each, in a byte. The parameters come first."""
    deepest: int
    price: int
    """The fuel that a call pays on entry."""
    size: int
    """How much work a compiler has with it, in instructions. Locals, choices and wide moves count too."""


# The jobs' state


class OpenBlock(Struct):
    """Describes a block whose end the validator has yet to meet. The function's body counts as one."""

    signature: PackedSignature = inline()
    label: U32
    """The number of its label. An `if` also has the next, for its second arm."""
    last_table: U32
    """Where the last `br_table` is that was checked against it."""
    outer_handler: U32
    height: U16
    opcode: U8
    is_live: bool
    has_jumped: bool
    awaits_else: bool


class ModuleWorkspace(Workspace):
    """Holds the state of a job whose input is a binary module."""

    at: int
    end: int
    """The reader's place, and the end of the section or the function that it is in."""
    blamed: int
    """Where the thing that is being read began."""
    module: PackedModule = inline()

    signature: PackedSignature
    """That of the function that is being validated."""
    stack: Bytes
    depth: int
    floor: int
    """The height of the innermost block, below which nothing may be popped."""
    blocks: Vector = inline()
    block: OpenBlock
    handler: int
    """The label of the innermost `try_table`'s handler."""
    effort_left: int
    """One byte can move a thousand values. This limits that, so that time stays linear in the size."""
    is_live: bool
    """Whether instructions are being kept, which they are only where they can be reached."""
    first: int
    second: int
    kind: int
    """What the immediates of the current instruction say, as in a `StackOp`."""
    position: int
    code: PackedStackCode = inline()
