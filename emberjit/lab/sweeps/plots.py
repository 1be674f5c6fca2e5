"""Draws a sweep's page, in HTML and SVG. It is built as a tree of elements, so no text can be taken for markup."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from emberc.source import clip, printable
from emberjit.lab.timing import TimedRun

_COLOURS: Final = ("#d9480f", "#1971c2", "#2f9e44", "#9c36b5", "#e8a200", "#0c8599", "#c2255c", "#868e96")
_DASHES: Final = ("none", "7 3", "2 3")
"""They tell lines apart once the colours have run out."""
_WIDTH, _HEIGHT = 520, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 495, 12, 258
"""The edges of the area inside the axes."""
_MOST_TICKS: Final = 6
_SPEED_STEPS: Final = 40
_LONGEST_LABEL: Final = 200
_NOTEBOOK_HEIGHT: Final = 720
_STYLE: Final = """
:root { color-scheme: light dark; }
body { margin: 16px 20px; font: 14px system-ui, sans-serif; }
h1 { font-size: 18px; overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 10px; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap; }
th:nth-child(2), td:nth-child(2) { text-align: left; white-space: normal; overflow-wrap: anywhere; }
main { display: flex; flex-wrap: wrap; gap: 20px; margin-top: 20px; }
figure { flex: 0 1 520px; margin: 0; }
figcaption small { display: block; opacity: 0.7; }
text { fill: currentColor; font-size: 11px; }
"""

_Point = tuple[float, float]


class Series(NamedTuple):
    """One policy's runs, with the one that stands for them."""

    label: str
    typical: TimedRun
    runs: Sequence[TimedRun]


def _add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = printable(text)
    return element


def _stroke(index: int) -> dict[str, str]:
    turn, colour = divmod(index, len(_COLOURS))
    return {"stroke": _COLOURS[colour], "stroke_dasharray": _DASHES[turn % len(_DASHES)], "fill": "none"}


def _ticks(most: float) -> list[float]:
    """Returns round numbers from zero that reach `most`."""
    least_step = (most or 1) / _MOST_TICKS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
    return [step * index for index in range(math.ceil((most or 1) / step) + 1)]


def _compact(amount: float) -> str:
    scale, suffix = next(each for each in ((1e9, "G"), (1e6, "M"), (1e3, "K"), (1, "")) if max(amount, 1) >= each[0])
    return f"{amount / scale:g}{suffix}"


def _axes(parent: Element, title: str, about: str, points: Sequence[_Point]) -> tuple[Element, Callable[..., _Point]]:
    """Draws a figure with room for some points, of seconds and an amount. Returns it, and where a point goes in it."""
    figure = _add(parent, "figure")
    _add(_add(figure, "figcaption", title), "small", about)
    svg = _add(figure, "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    times, amounts = (_ticks(max(each)) for each in zip(*points, strict=True))

    def place(seconds: float, amount: float) -> _Point:
        x = _LEFT + (_RIGHT - _LEFT) * seconds / times[-1]
        return round(x, 1), round(_BOTTOM - (_BOTTOM - _TOP) * amount / amounts[-1], 1)

    for amount in amounts:
        y = place(0, amount)[1]
        _add(svg, "path", d=f"M{_LEFT} {y} H{_RIGHT}", stroke="#8884")
        _add(svg, "text", _compact(amount), x=_LEFT - 6, y=y + 4, text_anchor="end")
    for seconds in times:
        _add(svg, "text", f"{seconds * 1e3:,g} ms", x=place(seconds, 0)[0], y=_BOTTOM + 18, text_anchor="middle")
    return svg, place


def _line(svg: Element, points: Iterator[_Point], label: str, **style: object) -> None:
    _add(_add(svg, "polyline", "", points=" ".join(f"{x},{y}" for x, y in points), **style), "title", label)


def _plot_progress(parent: Element, series: Sequence[Series]) -> None:
    ends = [run.progress[-1] for each in series for run in each.runs]
    svg, place = _axes(parent, "Warm-up: fuel spent", "Every run. A dot is where native code took over.", ends)
    for index, (label, typical, runs) in enumerate(series):
        for run in runs:
            weight = {"stroke_width": 2} if run is typical else {"opacity": 0.3}
            _line(svg, itertools.starmap(place, run.progress), label, **_stroke(index), **weight)
        for seconds, fuel in typical.installations:
            x, y = place(seconds, fuel)
            dot = _add(svg, "circle", cx=x, cy=y, r=3.5, fill=_stroke(index)["stroke"])
            _add(dot, "title", f"{label}: {seconds * 1e3:,.1f} ms, {fuel:,} fuel")


def _speeds(run: TimedRun) -> list[_Point]:
    """Returns the corners of the steps of fuel a second, over stretches long enough to be steady."""
    shortest = run.seconds / _SPEED_STEPS
    corners: list[_Point] = []
    start, spent = run.progress[0]
    for seconds, fuel in run.progress:
        if seconds > start and (seconds == run.seconds or min(seconds - start, run.seconds - seconds) >= shortest):
            speed = (fuel - spent) / (seconds - start)
            corners += (start, speed), (seconds, speed)
            start, spent = seconds, fuel
    return corners or [(0, 0)]


def _plot_speed(parent: Element, series: Sequence[Series]) -> None:
    speeds = [_speeds(each.typical) for each in series]
    svg, place = _axes(parent, "Speed: fuel a second", "The run with the median time.", [*itertools.chain(*speeds)])
    for index, (each, corners) in enumerate(zip(series, speeds, strict=True)):
        _line(svg, itertools.starmap(place, corners), each.label, stroke_width=2, **_stroke(index))


def _add_table(parent: Element, rows: Sequence[Sequence[str]]) -> None:
    """Adds the table, which is also the plots' legend."""
    table = _add(parent, "table")
    heading = _add(table, "tr")
    for text in ("", *rows[0]):
        _add(heading, "th", text)
    for index, cells in enumerate(rows[1:]):
        row = _add(table, "tr")
        _add(_add(_add(row, "td"), "svg", width=28, height=8), "path", d="M0 4 H28", stroke_width=3, **_stroke(index))
        for text in cells:
            _add(row, "td", clip(text, _LONGEST_LABEL))


def page(name: str, table: Sequence[Sequence[str]], notes: Sequence[str], series: Sequence[Series]) -> str:
    """Returns the whole file. Its policy lets the browser run and fetch nothing."""
    root = Element("html", lang="en")
    head = _add(root, "head")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"{name} · emberjit sweep")
    _add(head, "style").text = _STYLE
    body = _add(root, "body")
    _add(body, "h1", f"Cold runs of {name}")
    _add_table(body, table)
    for note in notes:
        _add(body, "p", note)
    figures = _add(body, "main")
    _plot_progress(figures, series)
    _plot_speed(figures, series)
    return f"<!doctype html>\n{tostring(root, 'unicode', method='html')}\n"


def framed(document: str) -> str:
    """Returns a page as an element that a notebook can show."""
    frame = Element("iframe", sandbox="", width="100%", height=str(_NOTEBOOK_HEIGHT), srcdoc=document)
    return tostring(frame, "unicode", short_empty_elements=False)
