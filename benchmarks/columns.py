"""Rules that read strings, times and nested cells, beside a lupa call for each row. Run as a module, it prints them."""

import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from lupa import lua54  # type: ignore[import-untyped]

import emberjit as ej
from emberjit.batches.data.table import InputTable

ROWS = 300_000
CHUNK_ROWS = 2048
AIRPORTS = ["JFK", "LGA", "EWR", "ORD", "ATL", "LAX", "SFO", "DFW"]
CARRIERS = ["United", "American Airlines", "Delta", "JetBlue Airways", "Alaska"]


class Rule(NamedTuple):
    """A function's parameters and body, and what lupa runs instead if it has no such types."""

    columns: str
    body: str
    lupa_body: str | None = None
    is_chunk: bool = False


FILTER = "return origin == 'JFK' and carrier ~= 'American Airlines'"
RULES = {
    "two strings, as a chunk": Rule("origin, carrier", FILTER, is_chunk=True),
    "two strings, as a function": Rule("origin, carrier", FILTER),
    "os.date": Rule("left", "return os.date('%Y-%m-%d', left)", "return os.date('!%Y-%m-%d', left)"),
    "os.date in a zone": Rule("local_time", "return os.date('%a %H:%M', local_time)"),
    "a moment's fields": Rule(
        "left",
        "return left.hour >= 22 and left.wday == 1",
        "local date = os.date('!*t', left) return date.hour >= 22 and date.wday == 1",
    ),
    "a list": Rule("legs", "local sum = 0 for _, leg in ipairs(legs) do sum = sum + leg end return sum"),
    "a struct": Rule("plane", "return plane.seats > 150 and plane.owner == 'Delta'"),
    "decimals": Rule("fare", "return fare * 1.2"),
}


def flights(rows: int = ROWS) -> pl.DataFrame:
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "origin": random.choice(AIRPORTS, rows),
            "carrier": random.choice(CARRIERS, rows),
            "left": np.datetime64("2024", "ms") + random.integers(0, 365 * 86400, rows) * 1000,
            "legs": random.integers(100, 3000, (rows, 4)),
            "seats": random.integers(50, 300, rows),
            "delay": random.normal(0, 20, rows),
        }
    )
    return frame.with_columns(
        legs=pl.col("legs").arr.to_list(),
        local_time=pl.col("left").dt.convert_time_zone("America/New_York"),
        plane=pl.struct("seats", owner="carrier"),
        fare=(pl.col("seats") / 4).cast(pl.Decimal(9, 2)),
    )


def by_batch(rule: Rule, frame: pl.DataFrame) -> Any:
    source = rule.body if rule.is_chunk else f"function f({rule.columns}) {rule.body} end"
    function = None if rule.is_chunk else "f"
    return ej.batch(source, frame, function=function, threads=1, converters={Decimal: float}).values


def by_lupa(rule: Rule, frame: pl.DataFrame) -> Any:
    """Polars does whatever conversion it can, and times go in as seconds, which is lupa's quickest way."""
    runtime = lua54.LuaRuntime()
    function = runtime.eval(f"function({rule.columns}) {rule.lupa_body or rule.body} end")

    def cells(column: pl.Series) -> Any:
        if column.dtype.is_temporal():
            return column.dt.replace_time_zone(None).dt.epoch("s").to_list()
        if column.dtype.is_nested():
            return map(runtime.table_from, column.to_list())
        return (column.cast(float) if column.dtype.is_decimal() else column).to_list()

    return [*map(function, *(cells(frame[name]) for name in rule.columns.split(", ")))]


def least_seconds(*operations: Callable[[], object], rounds: int = 5) -> list[float]:
    """Returns the least processor time that each takes. They take turns, so that a busy moment falls on all alike."""

    def seconds(operation: Callable[[], object]) -> float:
        started = time.process_time()
        operation()
        return time.process_time() - started

    timings = [[seconds(operation) for operation in operations] for _ in range(rounds)]
    return [min(own) for own in zip(*timings, strict=True)]


class Reading:
    params = (list(RULES),)
    param_names = ("rule",)

    def setup(self, name: str) -> None:
        self.frame = flights()
        sample = self.frame[:1000]
        assert by_batch(RULES[name], sample).tolist() == by_lupa(RULES[name], sample)

    def time_batch(self, name: str) -> None:
        by_batch(RULES[name], self.frame)

    def seconds(self, name: str) -> list[float]:
        return least_seconds(lambda: by_batch(RULES[name], self.frame), lambda: by_lupa(RULES[name], self.frame))

    def track_time_over_lupa(self, name: str) -> float:
        ours, theirs = self.seconds(name)
        return ours / theirs


CHUNKS: dict[str, Callable[[pl.DataFrame], Any]] = {
    "numpy": lambda frame: {each.name: each.to_numpy() for each in frame},
    "record batch": lambda frame: frame.to_arrow().to_batches()[0],
    "table": pl.DataFrame.to_arrow,
    "polars": pl.DataFrame.clone,
}


class Describing:
    """What each call of a prepared rule spends on opening a chunk and reading two of its columns."""

    params = (list(CHUNKS),)
    param_names = ("chunk",)

    def setup(self, kind: str) -> None:
        self.chunk = CHUNKS[kind](flights(CHUNK_ROWS).select("seats", "delay", "left"))

    def time_read(self, kind: str) -> None:
        InputTable(self.chunk).read(("seats", "delay"))


def main() -> None:
    print(f"{'rule':30}{'ns a row':>10}{'lupa':>8}{'ratio':>8}")
    reading = Reading()
    for name in RULES:
        reading.setup(name)
        ours, theirs = reading.seconds(name)
        print(f"{name:30}{ours / ROWS * 1e9:10.1f}{theirs / ROWS * 1e9:8.0f}{ours / theirs:8.3f}")
    describing = Describing()
    for kind in CHUNKS:
        describing.setup(kind)
        (seconds,) = least_seconds(lambda kind=kind: [describing.time_read(kind) for _ in range(1000)])  # type: ignore[misc]
        print(f"reading a chunk: {kind:13}{seconds * 1e3:10.1f} µs")


if __name__ == "__main__":
    main()
