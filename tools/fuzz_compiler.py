"""Compiles damaged source in bulk. Run it with `EMBERJIT_CHECKED=1`, so that a stray access ends the process.

    python tools/fuzz_compiler.py EXAMPLES [SEED]

It prints how many inputs were compiled and refused. Any exception but `CompileError` is a failure, and so is a crash.
It needs none of the VM's kernels, and is some hundreds of times quicker than `fuzz.py`, which runs each input too.
"""

import collections
import faulthandler
import json
import random
import re
import sys
from pathlib import Path
from typing import Final

import emberc

SCRIPTS: Final = sorted((Path(__file__).parents[1] / "tests" / "language").rglob("*.ember"))
LARGEST_SCRIPT: Final = 1200
MOST_EDITS: Final = 3

ODD_TOKENS: Final = rb"""
    ... :: goto <close> <const> _ENV [[ ]] [=[ --[[ " ' \ "\u{7FFFFFFF}" "\u{80000000}" "\256" "\x "\z 0x 1e 0x.p1 1e999
    9223372036854775807 9223372036854775808 -0.0 0/0 //0 %0 <<64 ~ # .. ^ function() end repeat until break return
""".split()
_ODD_BYTES: Final = [b"\0", b"\r", b"\n\r", b"\xef\xbb\xbf", b"\xff"]


def tokenised_scripts() -> list[list[bytes]]:
    """Returns the language tests without their comments, each cut roughly into tokens."""
    texts = [re.sub(rb"--.*", b"", path.read_bytes()) for path in SCRIPTS]
    return [re.findall(rb'(?:\w+|"[^"\n]*"|\S)\s*', text) for text in texts]


def damaged(generator: random.Random, tokens: list[bytes]) -> bytes:
    """Returns a script with a few tokens replaced, added, dropped or repeated. Now and then it is cut short."""
    pieces = list(tokens)
    for _ in range(generator.randint(1, MOST_EDITS)):
        at = generator.randrange(len(pieces))
        new = generator.choice(generator.choice([tokens, tokens, tokens, ODD_TOKENS, _ODD_BYTES]))
        if generator.random() < 0.8:
            pieces[at] = generator.choice([new, new, new + pieces[at], b""])
        else:
            pieces[at:at] = pieces[at : at + generator.randint(1, 8)] * generator.choice([1, 1, 2, 60, 300])
    source = b"".join(pieces)
    return source[: generator.randrange(len(source) + 1)] if generator.random() < 0.1 else source


def main(examples: str, seed: str = "0") -> None:
    generator = random.Random(int(seed))
    scripts = [tokens for tokens in tokenised_scripts() if sum(map(len, tokens)) <= LARGEST_SCRIPT]
    endings = collections.Counter[str]()
    faulthandler.enable()
    for number in range(int(examples)):
        source = damaged(generator, generator.choice(scripts))
        try:
            emberc.compile(source, "fuzz", from_file=number % 2 == 0)
            endings["compiled"] += 1
        except emberc.CompileError:
            endings["refused"] += 1
        except Exception as error:
            error.add_note(f"source: {source!r}")
            raise
    print(json.dumps(endings))


if __name__ == "__main__":
    main(*sys.argv[1:])
