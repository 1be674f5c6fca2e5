"""What a page holds, and how it becomes one HTML file. Nothing here knows what language is shown."""

import base64
import dataclasses
import hashlib
import html
import json
import os
import string
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, Final, NamedTuple

from emberc.source import clip, printable

MOST_ROWS: Final = 50_000
"""In one pane."""
_WIDEST_ROW: Final = 300
_LONGEST_PROBLEM: Final = 20_000
_TAB_WIDTH: Final = 4
_NOTEBOOK_HEIGHT: Final = 720


class Row(NamedTuple):
    """One line of a pane."""

    text: str
    line: int = 0
    """Rows with the same line are selected together, in every pane. Zero is none."""
    label: str = ""
    """For the margin: a line's number, or an offset."""
    heat: int = 0
    """Drawn against the greatest in its pane."""
    depth: int | None = None
    is_heading: bool = False


class Pane(NamedTuple):
    """A listing of one stage."""

    title: str
    rows: Sequence[Row]
    note: str = ""
    heat_unit: str = ""
    is_lua: bool = False
    """Otherwise it is coloured as a listing of instructions."""


class Fact(NamedTuple):
    """A figure for the top of the page."""

    label: str
    value: str


class Span(NamedTuple):
    """A compilation. Times are in seconds from the start of the run."""

    label: str
    line: int
    start: float
    seconds: float
    """Of processor time."""
    installed: float = 0.0
    installed_fuel: int = 0


class Timeline(NamedTuple):
    """How a run at full speed went."""

    engine: str
    progress: Sequence[tuple[float, int]]
    """Times, and the fuel spent by then. The last is the end of the run."""
    compilations: Sequence[Span]


@dataclasses.dataclass
class Page:
    """A page of panes. The first stands on the left, and the others beside it. Any text may be hostile."""

    title: str
    panes: list[Pane]
    facts: list[Fact] = dataclasses.field(default_factory=list)
    histogram: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """How often each opcode ran, the most frequent first."""
    timeline: Timeline | None = None
    problem: str = ""
    """What ended the run early."""
    selected_line: int = 0

    def _data(self) -> dict[str, Any]:
        return {
            "title": _shown(self.title),
            "panes": [_pane_data(pane) for pane in self.panes],
            "facts": [[_shown(label), _shown(value)] for label, value in self.facts],
            "histogram": [[_shown(name), count] for name, count in self.histogram.items()],
            "timeline": self.timeline and _timeline_data(self.timeline),
            "problem": "\n".join(map(_shown, clip(self.problem, _LONGEST_PROBLEM).split("\n"))),
            "selectedLine": self.selected_line,
        }

    def to_html(self) -> str:
        """Returns the whole file. Its policy lets the browser run only its own script, and fetch nothing."""
        template, style, script = (
            resources.files(__package__).joinpath(f"page.{suffix}").read_text("utf-8")
            for suffix in ("html", "css", "js")
        )
        return string.Template(template).substitute(
            title=html.escape(_shown(self.title)),
            policy=f"default-src 'none'; style-src {_hash_source(style)}; script-src {_hash_source(script)}",
            style=style,
            script=script,
            # Without a "<", no text can end the element that holds it.
            data=json.dumps(self._data(), separators=(",", ":")).replace("<", "\\u003c"),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page as one HTML file."""
        Path(path).write_bytes(self.to_html().encode())

    def __repr__(self) -> str:
        return f"<Page {self.title!r}: {', '.join(pane.title for pane in self.panes)}>"

    def _repr_html_(self) -> str:
        document = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" width="100%" height="{_NOTEBOOK_HEIGHT}" srcdoc="{document}"></iframe>'


def _shown(text: str) -> str:
    return printable(clip(text, _WIDEST_ROW).expandtabs(_TAB_WIDTH))


def _hash_source(text: str) -> str:
    """Returns the term by which a content security policy allows exactly this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _pane_data(pane: Pane) -> dict[str, Any]:
    rows = list(pane.rows[:MOST_ROWS])
    if len(pane.rows) > MOST_ROWS:
        rows.append(Row(f"Only the first {MOST_ROWS:,} rows are shown.", is_heading=True))
    return {
        "title": _shown(pane.title),
        "note": _shown(pane.note),
        "heatUnit": _shown(pane.heat_unit),
        "isLua": pane.is_lua,
        "rows": [[_shown(text), line, _shown(label), *rest] for text, line, label, *rest in rows],
    }


def _timeline_data(timeline: Timeline) -> dict[str, Any]:
    compilations = [span._replace(label=_shown(span.label))._asdict() for span in timeline.compilations]
    return {"engine": _shown(timeline.engine), "progress": timeline.progress, "compilations": compilations}
