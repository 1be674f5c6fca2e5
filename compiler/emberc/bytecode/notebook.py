"""A program as a notebook shows it: each line of source beside its instructions."""

import html
import itertools
from collections.abc import Iterator
from typing import Final

from emberc.bytecode.display import listing
from emberc.bytecode.program import Program
from emberc.source import clip, printable

_MOST_LINES: Final = 500
_WIDEST_NAME: Final = 100
_SOURCE_NOTE: Final = "  -- "

# Notebooks drop style sheets, and come in light and dark.
_CELL: Final = "text-align:left;vertical-align:top;padding:2px 10px;border-top:1px solid #8884"
_TEXT: Final = "margin:0;background:none;white-space:pre-wrap;max-width:60ch"
_SHADED: Final = ";background:#8882"


def _cell(text: str, style: str) -> str:
    """Inside `pre`, a notebook does not take dollar signs for mathematics."""
    return f'<td style="{_CELL}{style}"><pre style="{_TEXT}">{html.escape(text)}</pre></td>'


def _rows(lines: list[str]) -> Iterator[str]:
    beside, style = "", ""
    for is_code, group in itertools.groupby(lines, lambda line: line[0] == " " and not line.startswith(_SOURCE_NOTE)):
        if not is_code:
            last = [*group][-1]
            beside, style = last.removeprefix(_SOURCE_NOTE), "" if last[0] == " " else _SHADED
        else:
            code = "\n".join(group)
            yield f"<tr>{_cell(beside, style)}{_cell(code, style)}</tr>"


def as_html(program: Program) -> str:
    lines = [line for line in listing(program).split("\n") if line]
    summary = f"{printable(clip(program.name, _WIDEST_NAME))}: {len(program.code):,} instructions"
    if len(lines) > _MOST_LINES:
        summary += ", of which the first are shown"
    return (
        f'<div><pre style="font-weight:bold">{html.escape(summary)}</pre><div style="max-height:32em;overflow:auto">'
        f'<table style="border-collapse:collapse">{"".join(_rows(lines[:_MOST_LINES]))}</table></div></div>'
    )
