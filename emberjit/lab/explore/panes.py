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

# A listing has a heading for each function, and then indented instructions, each after two numbers.
_INSTRUCTION: Final = re.compile(r" +(\d+) +(\d+)  (.*)")


def source_pane(program: Program, fuel_by_line: Mapping[int, int]) -> Pane:
    lines = split_lines(program.source)
    if not lines[-1]:
        lines.pop()
    rows = [Row(as_text(text), line, str(line), fuel_by_line.get(line, 0)) for line, text in enumerate(lines, 1)]
    return Pane("Source", rows, "fuel by line" if rows else "the program holds none", "fuel", is_lua=True)


def _entries(listing: str) -> Iterator[str | tuple[int, int, str]]:
    for text in listing.split("\n"):
        if instruction := _INSTRUCTION.fullmatch(text):
            yield int(instruction[1]), int(instruction[2]), instruction[3]
        elif text and not text.startswith(" "):
            yield text


def stack_pane(program: Program, counts: np.ndarray) -> Pane:
    """`counts` says how often each instruction ran."""
    rows = []
    for entry in _entries(base_listing(program)):
        if isinstance(entry, str):
            rows.append(Row(entry, is_heading=True))
        else:
            offset, depth, text = entry
            rows.append(Row(text, int(program.lines[offset]), str(offset), int(counts[offset]), depth))
    return Pane("Stack code", rows, "times run, and depth", "times")


def _derived_rows(program: Program, listing: str, counts: np.ndarray) -> list[Row]:
    """Each instruction takes its line and its heat from the base instruction whose work it does."""
    rows = []
    for entry in _entries(listing):
        if isinstance(entry, str):
            rows.append(Row(entry, is_heading=True))
        else:
            number, offset, text = entry
            rows.append(Row(text, int(program.lines[offset]), str(number), int(counts[offset])))
    return rows


def fused_pane(program: Program, counts: np.ndarray) -> Pane:
    return Pane("Fused code", _derived_rows(program, fused_listing(program), counts), "as interpreted", "times")


def register_pane(program: Program, counts: np.ndarray) -> Pane:
    rows = _derived_rows(program, machine_listing("register", program), counts)
    return Pane("Register code", rows, "for comparison", "times")
