"""Defines what a decoded module holds. A type is its name, such as "i32"."""

from typing import Any, Final, NamedTuple

REFERENCES: Final = frozenset(("funcref", "externref"))
PAGE: Final = 1 << 16
MOST_PAGES: Final = 1 << 16
MOST_VALUES: Final = 1000
"""Parameters, or results, of one function or block."""

Types = tuple[str, ...]


class Signature(NamedTuple):
    """Gives the types that a function, a block or an instruction takes and returns."""

    parameters: Types
    results: Types

    def __str__(self) -> str:
        return f"({', '.join(self.parameters)}) -> ({', '.join(self.results)})"


NO_VALUES: Final = Signature((), ())


class Bounds(NamedTuple):
    """Gives the type of a memory, in pages, or of a table, in elements."""

    least: int
    most: int | None
    element: str | None = None

    def __str__(self) -> str:
        sizes = f"at least {self.least}" if self.most is None else f"{self.least} to {self.most}"
        return f"{sizes} {self.element or 'page'}s"


class GlobalType(NamedTuple):
    """Gives the type of a global's value, and whether it can be set."""

    kind: str
    is_mutable: bool

    def __str__(self) -> str:
        return f"{'mutable' if self.is_mutable else 'constant'} {self.kind}"


class Import(NamedTuple):
    """Names something that a module needs, with the type that it must have."""

    module: str
    name: str
    space: str
    """One of "function", "table", "memory" and "global"."""
    wanted: Signature | Bounds | GlobalType


class Initializer(NamedTuple):
    """Holds a constant expression: a value's bits, or the index of a global or a function."""

    source: str
    """One of "bits", "global" and "function"."""
    number: int


class Segment(NamedTuple):
    """Holds the initial contents for part of a memory or a table."""

    contents: Any
    """Bytes for a memory, and initializers for a table."""
    element: str | None = None
    target: int = 0
    start: Initializer | None = None
    """Only an active segment has one."""


class Structure:
    """Holds the sections of a decoded module. In each index space the imports come first."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.types: list[Signature] = []
        self.imports: list[Import] = []
        self.functions: list[Signature] = []
        self.tables: list[Bounds] = []
        self.memories: list[Bounds] = []
        self.globals: list[GlobalType] = []
        self.initializers: list[Initializer] = []
        self.exports: dict[str, tuple[str, int]] = {}
        self.elements: list[Segment] = []
        self.segments: list[Segment] = []
        self.bodies: dict[int, tuple[int, int]] = {}
        """Where the code of each function that is not imported starts and ends."""
        self.names: dict[int, str] = {}
        self.referable: set[int] = set()
        """The functions that `ref.func` may name."""
        self.start: int | None = None
        self.segment_count: int | None = None

    def name_of(self, function: int) -> str:
        """Returns a function's name, or its number as in "#3" if it has none."""
        return self.names.get(function, f"#{function}")
