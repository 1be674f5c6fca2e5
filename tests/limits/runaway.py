"""Runs each script in runaways/ to its limit, in 4 GiB of address space, and prints a line of JSON about it.

    python tests/limits/runaway.py [ENGINE [PART_OF_A_TITLE ...]]

In those files a blank line ends a script, and its first line gives its title and the limits that may stop it.
"""

import io
import json
import resource
import sys
import time
from pathlib import Path
from typing import NamedTuple

import emberjit as ej

LIMITS = ej.Limits(fuel=20_000_000, memory=32 << 20)
ADDRESS_SPACE = 4 << 30


class Runaway(NamedTuple):
    title: str
    kinds: list[str]
    source: str


def read_runaways():
    for path in sorted(Path(__file__).with_name("runaways").glob("*.lua")):
        for source in path.read_text("utf-8").split("\n\n"):
            title, kinds = source.partition("\n")[0].removeprefix("-- ").split(": ")
            yield Runaway(title, kinds.split(" or "), source)


def measure(runaway, engine):
    vm, ending = ej.VM(limits=LIMITS, engine=engine, stdout=io.StringIO()), "finished"
    started = time.thread_time()
    try:
        vm.run(runaway.source)
    except ej.ScriptError as error:
        ending = getattr(error, "kind", error.message[:200])
    seconds = time.thread_time() - started
    return {
        "seconds": round(seconds, 3),
        "ns_per_fuel": round(seconds * 1e9 / min(vm.usage.fuel, LIMITS.fuel), 1),
        "title": runaway.title,
        "ending": ending,
        "array": len(vm._driver.memory.array),
    }


def main(engine="auto", *wanted):
    ej.VM()  # A build of the kernels is not held to the address space.
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    for runaway in read_runaways():
        if not wanted or any(part in runaway.title for part in wanted):
            print(json.dumps(measure(runaway, engine)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
