"""Writes docs/ir.md from the table of operations and `emberjit.ir` itself: `python -m tools.ir_reference`."""

import inspect
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from emberjit import ir
from emberjit.native.operations import DIALECT, Variant

PAGE: Final = Path(__file__).parents[1] / "docs" / "ir.md"

_INTRODUCTION: Final = """\
# The IR

`emberjit.ir` is the three-address code that the [native tier](native.md) specialises. This is its reference, which
`python -m tools.ir_reference` generates. [Experiments](experiments.md#a-pass-of-your-own) shows how to write a pass.

## Graphs

| Name | Is |
|---|---|
| `Graph` | One function or loop. `entry` is its first block; `blocks()` lists those that can be reached, and `ops()` \
yields their operations. `str` gives its text |
| `Block(ops)` | A list of `ops`, of which only the last says where control goes. `successors` are its targets |
| `Op(name, results, operands, detail, origin, targets, variant)` | One operation, which prints as \
`results = name.variant operands, targets [detail]`. Every part may be assigned |
| A register | An `int`. Register *n* is slot *n* of the VM's stack, and -1 holds the running closure. It may be \
assigned many times. `FLAG` is no slot: it carries a condition to the `branch` that ends the same block |
| `Constant(value)` | An operand that is `None`, a `bool`, an `int`, a `float`, or `bytes` that the program has too |
| `Origin(scope, offset, top)` | The base instruction that an operation is part of. Slots below `top` are in use. A \
`Scope` is one activation, which may be inlined. A new operation takes the origin of the one that it stands for |
| `Types` | A set of types, as bits: `NIL`, `BOOLEAN`, `FALSY`, `INTEGER`, `FLOAT`, `NUMBER`, `STRING`, `TABLE`, \
`CLOSURE`, `BUILTIN`, `USERDATA` or `ANY`, joined by `\\|` |
| `Access(name, place, facts, expects)` | Where profiling found a table's value, and the types that it had |
| `PASSES`, `OPERATIONS` | The names of the tier's own passes in their usual order, and the table below |

A `Job` tells a pass what is known. It has `function` (a name), `program`, `is_loop_entry`, `builtins`, and the methods
below. `job.seen(op)` is a `Seen`: `times` that the instruction ran while it was profiled, the types of its `results`,
and the `functions` and `builtins` that it called. For an operator, `others` and `place` are the types of its operands.
"""

_RULES: Final = """\
## Rules

These are checked after each of your passes. If one is broken, the code stays in the interpreter, and
[the report](native.md#the-report) names the pass, the rule and the operation.

1. Each operation is in the table, with the numbers of results, operands and targets that it lists.
2. Each block ends in one operation that ends blocks, and holds no other.
3. Each register that is read has been assigned on every path from the entry.
4. An operation's variant, detail, origin and constants are of the kinds that it takes.
5. Each operand is known to have the type that its operation needs, and a known callee has been guarded.
6. At each checkpoint every slot holds a value.
7. From one checkpoint to the next, or to a return, each path pays the fuel that it did before.
8. What is tied to its base instruction may be kept, copied or dropped, but not made or changed. That is the operations
   marked *tied*, any with an `Access` or an open list, `call.known`, and the place of each call.

The rules catch mistakes. They cannot tell that a pass keeps a program's meaning, and are no defence against a hostile
one, which is Python code in your process.
"""


def _row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def _functions() -> Iterator[str]:
    yield from ("## Functions", "", _row("Function", "Does"), "|---|---|")
    functions = {name: each for name in ir.__all__ if inspect.isfunction(each := getattr(ir, name))}
    functions |= {f"job.{name}": getattr(ir.Job, name) for name in ("seen", "guard", "line_of")}
    for name, function in functions.items():
        parameters = [each for each in inspect.signature(function).parameters if each != "self"]
        yield _row(
            f"`{name}({', '.join(parameters)})`", (inspect.getdoc(function) or "").partition("\n")[0].rstrip(".")
        )


def _needs(variant: Variant) -> str:
    named = [f"`{letter}`: {ir.Types(types)}" for letter, types in zip("abc", variant.needs, strict=False)]
    return ", ".join(named + [f"each: {ir.Types(variant.rest)}"] * (variant.rest != ir.ANY)).replace(" | ", " or ")


def _operations() -> Iterator[str]:
    yield from (
        "## Operations",
        "",
        "The operands are `a`, `b` and `c`. To *leave native code* is to go back to the last",
    )
    yield "checkpoint, from where the interpreter does the work again. An *open list* is any number of values in one"
    yield from ("register.", "", _row("Operation", "Results", "Operands", "Does", "Detail"), "|---|---|---|---|---|")
    for name, operation in ir.OPERATIONS.items():
        shape = DIALECT[name]
        counts = ("any" if count is None else count for count in (shape.results, shape.operands))
        remarks = [operation.about, *["Ends its block"] * shape.ends_block, *["*Tied*"] * operation.is_bound]
        remarks += [f"Needs {_needs(Variant('', operation.needs))}"] * bool(operation.needs)
        yield _row(f"`{name}`", *counts, ". ".join(remarks), operation.detail)


def _variants() -> Iterator[str]:
    yield from ("## Variants", "", "With no variant, an operation takes values of any type. A variant is a quicker way")
    yield from ("that a pass has chosen. It does not test the types that it needs, so guards must come first.", "")
    yield from (_row("Variant", "Does", "Needs"), "|---|---|---|")
    names: dict[Variant, list[str]] = {}
    for name, operation in ir.OPERATIONS.items():
        for suffix, variant in operation.variants.items():
            names.setdefault(variant, []).append(f"`{name}.{suffix}`")
    for variant, alike in names.items():
        yield _row(", ".join(alike), variant.about, _needs(variant))


def reference() -> str:
    """Returns the text of the page."""
    tables = ("\n".join(lines) + "\n" for lines in (_functions(), _operations(), _variants()))
    return "\n".join(itertools.chain([_INTRODUCTION], tables, [_RULES]))


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
