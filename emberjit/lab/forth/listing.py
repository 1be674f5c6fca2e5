"""Shows a program's threaded code, and the assembly of primitives."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Final

from emberc.source import clip
from emberjit.lab.forth.generator import assembly
from emberjit.lab.forth.layout import SLOTS
from emberjit.lab.forth.primitives import FILLS, PRIMITIVES, SPILLS, Primitive
from emberjit.lab.forth.program import ForthInstruction, ForthProgram
from emberjit.lab.forth.threader import Placement, placements

_LONGEST_LINE: Final = 100


def variants(primitive: Primitive | str) -> list[str]:
    """Returns the assembly of the eight variants of a primitive, or of the built-in one of this name.

    Variant n runs when the ring holds n cells, and the first also when it is full.
    """
    if isinstance(primitive, str):
        if primitive.lower() not in PRIMITIVES:
            raise ValueError(f"{primitive!r} is not a built-in primitive")
        primitive = PRIMITIVES[primitive.lower()]
    return assembly([(primitive, rotation) for rotation in range(SLOTS)])


def disassemble(program: ForthProgram, *, all_variants: bool = False) -> str:
    """Lists a program's threaded code, and then each primitive's assembly: for one depth of the ring, or for all."""
    placed = placements(program, "djn2")
    return "\n".join([*_threaded_code(program, placed), *_primitives(program, placed, all_variants)])


def _threaded_code(program: ForthProgram, placed: list[Placement]) -> Iterator[str]:
    """Lists each row of the table under its line of source."""
    texts = program.source.text.split("\n")
    starts = [0, *itertools.accumulate(len(text) + 1 for text in texts)]
    by_row = {row: placement for placement in placed for row in placement.rows}
    columns = {placement.name: _columns(program, placement) for placement in placed}
    yield f"{program.source.name}: at each depth of the ring a row runs (.), fills it (f) or spills it (s)"
    yield f"{'row':>7}  012345678"
    last_line = 0
    for row, instruction in enumerate(program.instructions):
        if (line := bisect.bisect(starts, instruction.token.offset)) != last_line:
            yield f"; {line}: {clip(texts[line - 1].strip(), _LONGEST_LINE)}"
            last_line = line
        text = f"{row:7}  {columns[instruction.primitive]}  {instruction.primitive} {_operand(program, instruction)}"
        if (name := by_row[row].name) != instruction.primitive:
            text += f"  ; runs with the next {program.primitive(name).length - 1} as {name}"
        yield text.rstrip()


def _columns(program: ForthProgram, placement: Placement) -> str:
    own = program.primitive(placement.name)
    return "".join("." if each is own else "f" if each.growth > 0 else "s" for each in placement.by_depth.values())


def _operand(program: ForthProgram, instruction: ForthInstruction) -> str:
    if program.primitive(instruction.primitive).target == "%operand":
        return f"to {instruction.operand}"
    if instruction.primitive == "(text)":
        return repr(program.texts[instruction.operand].decode(errors="replace"))
    return str(instruction.operand) if instruction.primitive == "(literal)" else ""


def _primitives(program: ForthProgram, placed: list[Placement], all_variants: bool) -> Iterator[str]:
    """Lists the assembly of each primitive that the table holds, and last that of its spills and fills."""
    shown: list[tuple[str, Primitive, int]] = []
    for name, _, by_depth in placed:
        own = program.primitive(name)
        depths = [depth for depth, each in by_depth.items() if each is own]
        shown += ((name, own, depth) for depth in depths[: SLOTS if all_variants else 1])
    used = {each for placement in placed for each in placement.by_depth.values()}
    for name, movers in (("(spill)", SPILLS), ("(fill)", FILLS)):
        uses = [(name, mover, depth) for depth, mover in movers.items() if mover in used]
        shown += uses if all_variants else uses[-1:]
    texts = assembly([(primitive, depth % SLOTS) for _, primitive, depth in shown])
    for (name, _, depth), text in zip(shown, texts, strict=True):
        yield f"\n{name} at depth {depth}\n{text}"
