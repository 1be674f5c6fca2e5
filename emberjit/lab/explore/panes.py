"""Panes of source, and of the code that the interpreters run."""

import re
from collections.abc import Iterator, Mapping
from typing import Final

import numpy as np

from emberc import Program
from emberc.bytecode.display import listing as base_listing
from emberc.source import as_text, split_lines
from emberjit.fusion.printer import listing as fused_listing
from emberjit.lab.explore.page import Pane, Row
from emberjit.lab.machines.designs import listing as machine_listing

# A listing has a heading for each function, and then indented instructions, each after two numbers:
# an offset and a depth in base code, and otherwise its own number and the offset of its base instruction.
_INSTRUCTION: Final = re.compile(r" +(\d+) +(\d+)  (.*)")


def source_pane(program: Program, fuel_by_line: Mapping[int, int]) -> Pane:
    """Returns the pane of the source, whose heat is each line's fuel."""
    lines = split_lines(program.source)
    if not lines[-1]:
        lines.pop()
    rows = [Row(as_text(text), line, str(line), fuel_by_line.get(line, 0)) for line, text in enumerate(lines, 1)]
    return Pane("Source", rows, "fuel by line" if rows else "the program holds none", "fuel", is_lua=True)


def _rows(program: Program, listing: str, counts: np.ndarray, is_base: bool = False) -> Iterator[Row]:
    """Parses a listing. Each instruction takes its line and its heat from the base instruction whose work it does."""
    for text in listing.split("\n"):
        if instruction := _INSTRUCTION.fullmatch(text):
            number, second = int(instruction[1]), int(instruction[2])
            offset, depth = (number, second) if is_base else (second, None)
            yield Row(instruction[3], int(program.lines[offset]), str(number), int(counts[offset]), depth)
        elif text and not text.startswith(" "):
            yield Row(text, is_heading=True)


def code_panes(program: Program, counts: np.ndarray) -> list[Pane]:
    """Returns the panes of stack, fused and register code. `counts` says how often each base instruction ran."""
    return [
        Pane(
            "Stack code",
            [*_rows(program, base_listing(program), counts, is_base=True)],
            "times run, and depth",
            "times",
        ),
        Pane("Fused code", [*_rows(program, fused_listing(program), counts)], "as interpreted", "times"),
        Pane(
            "Register code", [*_rows(program, machine_listing("register", program), counts)], "for comparison", "times"
        ),
    ]
