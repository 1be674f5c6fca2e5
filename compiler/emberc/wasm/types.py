"""Defines WebAssembly's types. In Python a value's type is its name, such as "i32", and in a kernel it is its code."""

from typing import Final, NamedTuple

I32_CODE: Final = 0x7F
I64_CODE: Final = 0x7E
F32_CODE: Final = 0x7D
F64_CODE: Final = 0x7C
FUNCREF_CODE: Final = 0x70
EXTERNREF_CODE: Final = 0x6F
EXNREF_CODE: Final = 0x69
ANY_CODE: Final = 0
"""Stands for a type that is left open, such as that of what is popped from an empty stack after a jump."""

TYPE_NAMES: Final = {
    I32_CODE: "i32",
    I64_CODE: "i64",
    F32_CODE: "f32",
    F64_CODE: "f64",
    FUNCREF_CODE: "funcref",
    EXTERNREF_CODE: "externref",
    EXNREF_CODE: "exnref",
    ANY_CODE: "any",
}
REFERENCES: Final = frozenset(("funcref", "externref", "exnref"))
PAGE: Final = 1 << 16
MOST_PAGES: Final = 1 << 16
MOST_VALUES: Final = 1000
"""Parameters, or results, of one function or block."""

Types = tuple[str, ...]


class Signature(NamedTuple):
    """Gives the types that a function, a block or an instruction takes and returns. A tag only takes."""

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
