"""Fuzzes the parser or the `.emberc` loader with Hypothesis, and runs whatever they accept.

    python tools/fuzz.py {source,stored,code} EXAMPLES [SEED]

It prints how many inputs ended in each way. Any exception but the documented ones is a failure, and so is a crash.
"""

import collections
import faulthandler
import io
import json
import struct
import sys
import zlib
from collections.abc import Callable, Sequence

from fuzz_compiler import ODD_TOKENS, SCRIPTS, tokenised_scripts
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import emberc
import emberjit as ej

LIMITS = ej.Limits(fuel=60_000, memory=2 << 20, depth=200, output=1 << 16)
HEADER = struct.Struct("<8sIIQ")  # magic, version, the body's CRC-32 and size
MOST_EDITS = 4

ODD_COUNTS = [struct.pack("<I", count) for count in (0, 1, 2, 200, 255, 256, 1 << 16, (1 << 31) - 1, (1 << 32) - 1)]


@st.composite
def edited(draw: st.DrawFn, originals: Sequence[list[bytes]], replacements: st.SearchStrategy[bytes]) -> bytes:
    """One of the lists of pieces, with a few pieces replaced, added, dropped or repeated."""
    generator = draw(st.randoms(use_true_random=True))  # Hypothesis would favour the start of a list.
    pieces = list(generator.choice(originals))
    for _ in range(draw(st.integers(1, MOST_EDITS))):
        at = generator.randrange(len(pieces))
        new = draw(replacements | st.just(generator.choice(pieces)))
        pieces[at] = generator.choice([new, new, new + pieces[at], pieces[at] * generator.choice([0, 2, 300])])
    return b"".join(pieces)


@st.composite
def overwritten(draw: st.DrawFn, bodies: Sequence[bytes]) -> bytes:
    """One of the bodies at its old length, since a change of length is all but certain to be refused."""
    generator = draw(st.randoms(use_true_random=True))
    body = bytearray(generator.choice(bodies))
    for _ in range(draw(st.integers(1, MOST_EDITS))):
        at = generator.randrange(len(body))
        nudged = bytes([(body[at] + generator.choice([-1, 1])) % 256])
        new = draw(st.just(nudged) | st.binary(min_size=1, max_size=2) | st.sampled_from(ODD_COUNTS))
        body[at : at + len(new)] = new
    return bytes(body)


def sources() -> st.SearchStrategy[bytes]:
    return edited(tokenised_scripts(), st.sampled_from(ODD_TOKENS) | st.binary(max_size=3))


def stored_programs(with_source: bool = True) -> st.SearchStrategy[bytes]:
    """Files with some bytes changed. Without their source, most changes fall on what the verifier checks."""
    programs = [ej.compile(path.read_bytes()) for path in SCRIPTS]
    files = [(each if with_source else ej.Program.from_packed("", b"", each.packed)).to_bytes() for each in programs]
    magic, version, _, _ = HEADER.unpack_from(files[0])
    bodies = overwritten([file[HEADER.size :] for file in files])
    return bodies.map(lambda body: HEADER.pack(magic, version, zlib.crc32(body), len(body)) + body)


Reader = Callable[[bytes], ej.Program]
TARGETS: dict[str, tuple[Callable[[], st.SearchStrategy[bytes]], Reader, type[Exception]]] = {
    "source": (sources, ej.compile, ej.CompileError),
    "stored": (stored_programs, emberc.from_bytes, ej.VerifyError),
    "code": (lambda: stored_programs(with_source=False), emberc.from_bytes, ej.VerifyError),
}


def ending_of(data: bytes, read: Reader, refusal: type[Exception]) -> str:
    try:
        program = read(data)
    except refusal as error:
        assert str(error)
        return "refused"
    assert program.disassemble()
    try:
        ej.run(program, limits=LIMITS, stdout=io.BytesIO())
    except (ej.ScriptError, ej.ConversionError) as error:
        assert str(error)
        return "failed"
    return "finished"


def main(target: str, examples: str, chosen_seed: str = "0") -> None:
    inputs, read, refusal = TARGETS[target]
    endings = collections.Counter[str]()

    @seed(int(chosen_seed))
    @settings(max_examples=int(examples), deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(inputs())
    def fuzz(data: bytes) -> None:
        endings[ending_of(data, read, refusal)] += 1

    faulthandler.enable()
    fuzz()
    print(json.dumps(endings))


if __name__ == "__main__":
    main(*sys.argv[1:])
