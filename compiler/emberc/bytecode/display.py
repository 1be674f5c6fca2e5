"""Bytecode for reading: each instruction with its offset and stack depth, under its source line, as text or HTML."""

import html
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from emberc.bytecode.disassembler import POOL_OPERANDS, literal, signature
from emberc.bytecode.opcodes import OPCODES, OPEN, Operand
from emberc.bytecode.parts import Local, Prototype
from emberc.bytecode.program import Program
from emberc.source import clip, printable

_WIDEST_OPERAND = 48
_WIDEST_SOURCE = 100
_OPCODE_WIDTH = max(len(row.name) for row in OPCODES)
_MOST_LINES: Final = 500
_SOURCE_NOTE: Final = "  -- "

# Notebooks drop style sheets, and come in light and dark.
_CELL: Final = "text-align:left;vertical-align:top;padding:2px 10px;border-top:1px solid #8884"
_TEXT: Final = "margin:0;background:none;white-space:pre-wrap;max-width:60ch"
_SHADED: Final = ";background:#8882"


def listing(program: Program) -> str:
    """Lists a program's base code."""
    literals = [clip(literal(entry), _WIDEST_OPERAND) for entry in program.pool]

    def rows(index: int) -> Iterator[tuple[int, str]]:
        function = program.functions[index]
        starting = defaultdict[int, list[Local]](list)
        for local in function.locals:
            if local.start < local.end:
                starting[local.start].append(local)
        latest: dict[int, Local] = {}
        for offset in range(function.start, function.end):
            latest.update((local.slot, local) for local in starting.get(offset, ()))
            text = _instruction(program, function, offset, literals, latest)
            yield offset, f"{offset:6} {program.depths[offset]:5}  {text}"

    return with_source(program, "offset depth", rows)


def with_source(program: Program, columns: str, rows_of: Callable[[int], Iterable[tuple[int, str]]]) -> str:
    """Lists each function's rows under their source lines. `rows_of` yields each row after its offset in base code."""
    lines: list[str] = []
    for index in range(len(program.functions)):
        lines += heading(program, index), f"  {columns}"
        for line, rows in itertools.groupby(rows_of(index), lambda row: program.line_at(row[0])):
            if line:
                source = _shown((program.source_line(line) or "").strip(), _WIDEST_SOURCE)
                lines.append(f"{_SOURCE_NOTE}{line}: {source}".rstrip())
            lines += (f"  {text}" for _, text in rows)
        lines.append("")
    return "\n".join(lines)


def _title(program: Program, index: int) -> str:
    function = program.functions[index]
    file = _shown(program.name, _WIDEST_SOURCE)
    if index == 0:
        return f"main chunk <{file}>"
    name = f" {_shown(function.name, _WIDEST_OPERAND)}" if function.name else ""
    return f"function {index}{name} <{file}:{function.line}>"


def heading(program: Program, index: int) -> str:
    """Returns the line above a function: its name and place, and its parameters, upvalues and slots."""
    function = program.functions[index]
    return (
        f"{_title(program, index)}: parameters {signature(function)}, "
        f"upvalues {len(function.captures)}, slots {program.max_depths[index]}"
    )


def _instruction(
    program: Program, function: Prototype, offset: int, literals: list[str], latest: dict[int, Local]
) -> str:
    """Writes a base instruction, with the names and constants that its operands stand for.

    `latest` has the variable that began last in each slot, which may have ended.
    """
    opcode, a, b = program.instruction(offset)
    row = OPCODES[opcode]
    operands = [] if row.a is Operand.NONE else [str(a)]
    if row.a is Operand.SLOT and (local := latest.get(a)) and offset < local.end and local.name:
        operands.append(f"({_shown(local.name, _WIDEST_OPERAND)})")
    elif row.a is Operand.UPVALUE and row.b is Operand.NONE:
        operands.append(f"({_shown(function.captures[a].name, _WIDEST_OPERAND)})")
    if row.b in POOL_OPERANDS:
        operands.append(literals[b])
    elif row.b is Operand.TARGET:
        operands.append(f"to {offset + 1 + b}")
    elif row.b is Operand.FUNCTION:
        operands.append(_title(program, b))
    elif row.b is not Operand.NONE:
        operands.append("open" if row.b is Operand.RESULTS and b == OPEN else str(b))
    return f"{row.name:{_OPCODE_WIDTH}} {' '.join(operands)}".rstrip()


def _shown(text: str, width: int) -> str:
    return printable(clip(text, width))


def _cell(text: str, style: str) -> str:
    """Writes a table cell. Inside `pre`, a notebook does not take dollar signs for mathematics."""
    return f'<td style="{_CELL}{style}"><pre style="{_TEXT}">{html.escape(text)}</pre></td>'


def _rows(lines: list[str]) -> Iterator[str]:
    """Yields a table row for each run of instructions in a listing, beside the source line or heading above it."""
    beside = ""
    style = ""
    for is_code, group in itertools.groupby(lines, lambda line: line[0] == " " and not line.startswith(_SOURCE_NOTE)):
        if not is_code:
            last = [*group][-1]
            beside = last.removeprefix(_SOURCE_NOTE)
            style = "" if last[0] == " " else _SHADED
        else:
            code = "\n".join(group)
            yield f"<tr>{_cell(beside, style)}{_cell(code, style)}</tr>"


def as_html(program: Program) -> str:
    """Returns the listing as a notebook shows it: each line of source beside its instructions."""
    lines = [line for line in listing(program).split("\n") if line]
    summary = f"{_shown(program.name, _WIDEST_SOURCE)}: {len(program.code):,} instructions"
    if len(lines) > _MOST_LINES:
        summary += ", of which the first are shown"
    return (
        f'<div><pre style="font-weight:bold">{html.escape(summary)}</pre><div style="max-height:32em;overflow:auto">'
        f'<table style="border-collapse:collapse">{"".join(_rows(lines[:_MOST_LINES]))}</table></div></div>'
    )
