"""Rules over tables, beside calling them for each row through lupa. Run as a module, it prints every figure."""

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from lupa import lua54  # type: ignore[import-untyped]

import emberjit as ej

RULE = """
local tax = {north = 0.20, south = 0.10, east = 0.15, west = 0.08, overseas = 0.0}

function quote(price, quantity, region)
  local total = price * quantity
  if quantity >= 50 then
    total = total * 0.85
  elseif total > 500 then
    total = total - 25
  end
  return total * (1 + (tax[region] or 0.25))
end
"""
ROWS = 500_000
REGIONS = ["north", "south", "east", "west", "overseas", "islands"]
TABLES: dict[str, Callable[[dict[str, Any]], Any]] = {"pandas": pd.DataFrame, "polars": pl.DataFrame}

_serial_numbers = itertools.count()
clock = time.process_time if "--cpu" in sys.argv else time.perf_counter
"""On a busy machine, CPU time says more about one thread's work than the wall clock does."""


def orders(library: str, rows: int = ROWS) -> Any:
    random = np.random.default_rng(0)
    regions = random.choice(REGIONS, rows).tolist()
    return TABLES[library](
        {"price": random.uniform(1, 40, rows), "quantity": random.integers(1, 80, rows), "region": regions}
    )


def by_batch(table: Any, threads: int = 1) -> np.ndarray:
    """The source differs each time, so nothing compiled is used again."""
    return ej.batch(f"{RULE}-- {next(_serial_numbers)}", table, function="quote", threads=threads).values


def by_lupa(table: Any) -> np.ndarray:
    runtime = lua54.LuaRuntime()
    runtime.execute(RULE)
    quote, columns = runtime.globals().quote, (table[name].to_list() for name in ("price", "quantity", "region"))
    return np.array([*map(quote, *columns)])


def best_seconds(*operations: Callable[[], object], rounds: int = 5) -> list[float]:
    """They take turns, so that a busy moment falls on all alike."""

    def seconds(operation: Callable[[], object]) -> float:
        started = clock()
        operation()
        return clock() - started

    timings = [[seconds(operation) for operation in operations] for _ in range(rounds)]
    return [min(own) for own in zip(*timings, strict=True)]


def running_totals(rows: int) -> np.ndarray:
    """Scans a table that has a group for every ten rows."""
    table = {"customer": np.random.default_rng(0).integers(0, rows // 10, rows), "amount": np.ones(rows)}
    source = "local total = 0 function step(amount) total = total + amount return total end"
    return ej.scan(source, table, function="step", by="customer", threads=1).values


def submissions(count: int) -> list[str]:
    """Makes sources that have not been seen before. One in four gives the right answers."""
    return [
        f"function solve(n) local sum = 0 for i = 1, n do sum = sum + i * {number % 4} end return sum end -- {number}"
        for number in itertools.islice(_serial_numbers, count)
    ]


CASES = [*range(20)]
ANSWERS = [n * (n + 1) // 2 for n in CASES]


def by_grade(sources: list[str]) -> np.ndarray:
    return ej.grade(sources, {"n": CASES}, ANSWERS, threads=1).passed


def graded_by_lupa(sources: list[str]) -> np.ndarray:
    """Gives each submission a state of its own, but no limits, and does not keep its cases apart."""
    verdicts = []
    for source in sources:
        runtime = lua54.LuaRuntime()
        runtime.execute(source)
        solve = runtime.globals().solve
        verdicts.append([solve(case) == answer for case, answer in zip(CASES, ANSWERS, strict=True)])
    return np.array(verdicts)


class Pricing:
    params = (list(TABLES),)
    param_names = ("library",)

    def setup(self, library: str) -> None:
        self.table = orders(library)
        assert (by_batch(self.table) == by_lupa(self.table)).all()

    def time_batch(self, library: str) -> None:
        by_batch(self.table)

    def track_rate_over_lupa(self, library: str) -> float:
        ours, theirs = best_seconds(lambda: by_batch(self.table), lambda: by_lupa(self.table))
        return theirs / ours

    vars(track_rate_over_lupa)["unit"] = "times lupa's"


class Scaling:
    timeout = 300

    def setup(self) -> None:
        self.large = orders("pandas", 10 * ROWS)
        by_batch(self.large[:1])

    def track_two_threads(self) -> float:
        one, two = best_seconds(lambda: by_batch(self.large), lambda: by_batch(self.large, threads=2))
        return one / two

    def track_ten_times_the_rows(self) -> float:
        few, many = best_seconds(lambda: by_batch(self.large[:ROWS]), lambda: by_batch(self.large))
        return many / few

    def track_ten_times_the_programs(self) -> float:
        table, programs = self.large[:100], [ej.compile(f"{RULE}-- {number}") for number in range(1000)]
        few, many = best_seconds(
            lambda: ej.batch(programs[:100], table, function="quote", threads=1),
            lambda: ej.batch(programs, table, function="quote", threads=1),
        )
        return many / few

    def track_ten_times_the_groups(self) -> float:
        few, many = best_seconds(lambda: running_totals(ROWS // 10), lambda: running_totals(ROWS), rounds=3)
        return many / few

    def track_ten_times_the_submissions(self) -> float:
        few, many = best_seconds(lambda: by_grade(submissions(1000)), lambda: by_grade(submissions(10_000)), rounds=3)
        return many / few

    vars(track_two_threads)["unit"] = "times one thread's rate"
    vars(track_ten_times_the_groups)["unit"] = vars(track_ten_times_the_submissions)["unit"] = "times as long"
    vars(track_ten_times_the_rows)["unit"] = vars(track_ten_times_the_programs)["unit"] = "times as long"


class Rows:
    """What a row costs when it does next to nothing but the thing named."""

    SOURCES = {  # noqa: RUF012
        "number": "return x",
        "string": "return x > 0.5 and 'high' or 'low'",
        "record": "return {low = x - 1, high = x + 1}",
        "global": "y = x return y",
        "failure": "return x + nil",
    }
    params = (list(SOURCES),)
    param_names = ("kind",)

    def track_nanoseconds(self, kind: str) -> float:
        table, source = {"x": np.random.default_rng(0).random(ROWS)}, self.SOURCES[kind]
        (seconds,) = best_seconds(lambda: ej.batch(source, table, on_error="collect", threads=1, path="rows"))
        return seconds / ROWS * 1e9

    vars(track_nanoseconds)["unit"] = "ns"


class Results:
    """Rules that give more than a number, from new source and a table to the results, as a share of lupa's time."""

    RULES = {  # noqa: RUF012
        "several": ("price", "return false, 'too high'"),
        "captures": ("email", "return email:match('^(.-)@(.+)$')"),
        "list": ("price", "return {price, price * 2, price + 1}"),
        "date": ("seconds", "return os.date('!%Y-%m-%d', seconds)"),
    }
    params = (list(RULES), ["result", "to_arrow", "tolist"])
    param_names = ("rule", "form")

    def setup(self, rule: str, form: str) -> None:
        random = np.random.default_rng(0)
        rows = ROWS // 5
        emails = [f"user{number}@host{number % 50}.example" for number in range(rows)]
        self.table = pa.table(
            {"price": random.uniform(1, 40, rows), "email": emails, "seconds": random.integers(0, 1 << 31, rows)}
        )

    def track_time_over_lupa(self, rule: str, form: str) -> float:
        column, body = self.RULES[rule]
        source = f"function rule({column}) {body} end"
        cells = self.table[column].to_pylist()

        def ours() -> object:
            result = ej.batch(f"{source} -- {next(_serial_numbers)}", self.table, function="rule", threads=1)
            return result if form == "result" else getattr(result, form)()

        def theirs() -> object:
            runtime = lua54.LuaRuntime()
            runtime.execute(source)
            results = map(runtime.globals().rule, cells)
            return [[*each.values()] for each in results] if rule == "list" else [*results]

        seconds, lupa_seconds = best_seconds(ours, theirs, rounds=3)
        return seconds / lupa_seconds

    vars(track_time_over_lupa)["unit"] = "of lupa's time"


class Prepared:
    """What a call on 2,048 rows takes, beyond what those rows take as part of a long call."""

    SOURCE = """
    local rates = {}
    for i = 1, 200000 do rates[i] = i / 1000 end
    function look_up(code, amount) return rates[code] * amount end
    """
    FORMULA = "function look_up(code, amount) return code * amount end"
    CHUNKS = {"arrays": dict, "arrow": pa.record_batch, "polars": pl.DataFrame}  # noqa: RUF012
    params = (["rows", "columns"], list(CHUNKS))
    param_names = ("path", "library")

    def track_microseconds_added(self, path: str, library: str) -> float:
        rule = ej.prepare(self.SOURCE if path == "rows" else self.FORMULA, function="look_up", returns=float, threads=1)
        count = 100
        columns = {"code": np.arange(1, 2049), "amount": np.ones(2048)}
        chunk = self.CHUNKS[library](columns)
        whole = self.CHUNKS[library]({name: np.tile(column, count) for name, column in columns.items()})
        assert rule(chunk).paths[0].kind == path
        apart, together = best_seconds(
            lambda: sum(rule(chunk).shape[0] for _ in range(count)), lambda: rule(whole), rounds=15
        )
        return (apart - together) / count * 1e6

    vars(track_microseconds_added)["unit"] = "µs"


class Grading:
    def setup(self) -> None:
        sources = submissions(8)
        assert (by_grade(sources) == graded_by_lupa(sources)).all()

    def track_time_over_lupa(self) -> float:
        ours, theirs = best_seconds(lambda: by_grade(submissions(1000)), lambda: graded_by_lupa(submissions(1000)))
        return ours / theirs

    vars(track_time_over_lupa)["unit"] = "of lupa's time"


def main() -> None:
    pricing, scaling = Pricing(), Scaling()
    for library in TABLES:
        pricing.setup(library)
        print(f"pricing rule, {library:16}{pricing.track_rate_over_lupa(library):6.1f} times lupa's rate", flush=True)
    results = Results()
    results.setup("", "")
    for rule in Results.RULES:
        ratios = (f"{results.track_time_over_lupa(rule, form):5.2f} as {form}" for form in Results.params[1])
        print(f"{rule:10} time over lupa's:", *ratios, flush=True)
    for path, library in itertools.product(*Prepared.params):
        added = Prepared().track_microseconds_added(path, library)
        print(f"a call on 2,048 rows, by {path} from {library}, adds {added:.0f} µs", flush=True)
    Grading().setup()
    print(f"grading 1,000 submissions     {Grading().track_time_over_lupa():6.2f} of lupa's time", flush=True)
    scaling.setup()
    for name, track in vars(Scaling).items():
        if name.startswith("track_"):
            print(f"{name.removeprefix('track_').replace('_', ' '):30}{track(scaling):6.1f} {track.unit}", flush=True)
    for kind in Rows.SOURCES:
        print(f"one row: {kind:21}{Rows().track_nanoseconds(kind):6.1f} ns", flush=True)


if __name__ == "__main__":
    main()
