"""Times `json.decode` and `json.encode` against Python's `json`, and prints the ratios."""

import json
import random
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Final

import click

import emberjit as ej

from .compare import OURS, best_times, milliseconds, print_heading, print_row

_PYTHON: Final = "Python"
_ROUNDS: Final = 7
_DIRECTIONS: Final = ("decode", "encode", "encode sorted")
_SOURCE: Final = """
local json = require "json"
local value, sorted = json.decode(text), {sort_keys = true}
return {
  decode = function() for _ = 1, passes do json.decode(text) end end,
  encode = function() for _ = 1, passes do json.encode(value) end end,
  ["encode sorted"] = function() for _ = 1, passes do json.encode(value, sorted) end end,
}"""
_SAMPLE_BYTES: Final = 2 << 20


def _text(rng: random.Random, alphabet: str, length: int) -> str:
    return "".join(rng.choices(alphabet, k=length))


def _record(rng: random.Random) -> dict[str, Any]:
    word = partial(_text, rng, "abcdefghijklmnopqrstuvwxyz")
    return {
        "id": rng.randrange(10**9),
        "name": word(12),
        "price": round(rng.uniform(1, 500), 2),
        "active": rng.random() < 0.5,
        "tags": [word(5) for _ in range(rng.randrange(4))],
        "address": {"city": word(8), "zip": rng.randrange(10**5), "note": None},
    }


_DOCUMENTS: Final[dict[str, Callable[[random.Random], Any]]] = {
    "one record": _record,
    "records": lambda rng: [_record(rng) for _ in range(5000)],
    "integers": lambda rng: [rng.randrange(10 ** rng.randrange(1, 12)) for _ in range(100_000)],
    "floats": lambda rng: [[rng.uniform(-180, 180), rng.lognormvariate(0, 20)] for _ in range(20_000)],
    "many keys": lambda rng: {_text(rng, "0123456789abcdef", 16): index for index in range(30_000)},
    "long strings": lambda rng: [_text(rng, "etaoin shrdlu,.", 5000) for _ in range(200)],
    "not ASCII": lambda rng: [_text(rng, "日本語のтекст é", rng.randrange(500)) for _ in range(1000)],
    "escapes": lambda rng: [_text(rng, 'etaoin shrdlu\n\t"\\', 500) for _ in range(1000)],
}


@cache
def _jobs(document: str) -> dict[str, dict[str, Callable[[], object]]]:
    """Returns, for each direction, a function for each implementation. Python writes the same text as Ember."""
    value = _DOCUMENTS[document](random.Random(1))
    plain, ordered = (
        json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=each) for each in (False, True)
    )
    text = plain.encode(value)
    passes = _SAMPLE_BYTES // len(text) + 1
    ours = ej.VM({"text": text, "passes": passes}, engine=OURS).run(_SOURCE)
    peers = partial(json.loads, text), partial(plain.encode, value), partial(ordered.encode, value)

    def repeat(job: Callable[[], object]) -> None:
        for _ in range(passes):
            job()

    return {
        name: {OURS: ours[name], _PYTHON: partial(repeat, peer)} for name, peer in zip(_DIRECTIONS, peers, strict=True)
    }


class Json:
    params = (list(_DOCUMENTS), _DIRECTIONS)
    param_names = ("document", "direction")

    def track_ratio_to_python(self, document: str, direction: str) -> float:
        times = best_times(_jobs(document)[direction], _ROUNDS)
        return times[OURS] / times[_PYTHON]

    vars(track_ratio_to_python)["unit"] = "times Python's time"


@click.command(help=__doc__)
@click.option("--rounds", default=_ROUNDS, show_default=True, help="Each time is the best of this many.")
def main(rounds: int) -> None:
    print_heading("Document", *_DIRECTIONS)
    for document in _DOCUMENTS:
        times = [best_times(jobs, rounds) for jobs in _jobs(document).values()]
        print_row(document, *(f"{each[OURS] / each[_PYTHON]:.2f} ({milliseconds(each[OURS])})" for each in times))


if __name__ == "__main__":
    main()
