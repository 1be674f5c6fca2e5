import io
import random

from string_checks import assert_like_puc, call

import emberjit as ej
from emberjit.abi.prices import ESCAPE_FUEL

VALID = [each.encode() for each in "a\0\x7f\x80é\u07ff\u0800€\uffff\U00010000\U0010ffff"]
LAX = [b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80\x80", b"\xfd\xbf\xbf\xbf\xbf\xbf"]
INVALID = [b"\x80", b"\xc0\x80", b"\xc1\xbf", b"\xe0\x9f\xbf", b"\xe2\x82", b"\xfe" + b"\xbf" * 6, b"\xff"]
POSITIONS = [None, None, None, 0, 1, 2, 3, 5, 9, -1, -2, -7, 2**63 - 1, -(2**63)]


def make_cases(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        text = b"".join(rng.choices(VALID * 5 + LAX + INVALID, k=rng.randint(0, 6)))
        first, last, is_lax = rng.choice(POSITIONS), rng.choice(POSITIONS), rng.random() < 0.5
        yield call("utf8.len", text, first, last, is_lax)
        yield call("utf8.codepoint", text, first, last, is_lax)
        yield call("utf8.offset", text, first, last)
        yield f"all({call('utf8.codes', text, is_lax)})"


def test_random_text_reads_as_in_puc():
    assert_like_puc(make_cases(seed=4, count=400))


def test_far_offsets_are_as_in_puc():
    assert_like_puc(f"utf8.offset(('a\\u{{e9}}\\u{{20ac}}bc'):rep(9), {steps})" for steps in range(-48, 49))


def test_every_length_of_sequence_is_written_as_in_puc():
    codes = [2**bits + step for bits in range(33) for step in (-1, 0)]
    cases = [(), (-1,), ("65", 66.0), (1, 1.5), (None,), *((65, code) for code in codes)]
    assert_like_puc(["utf8.charpattern", *(call("utf8.char", *case) for case in cases)])


def test_output_costs_more_for_each_invalid_byte():
    vm = ej.VM(stdout=io.BytesIO())
    write = vm.run("return function(text) io.write(text) end")

    def fuel_for(text):
        write(text)
        return vm.usage.fuel

    rng = random.Random(5)
    edges = b"\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xec\xed\xee\xef\xf0\xf1\xf4\xf5\xff"
    for _ in range(300):
        near_misses = [bytes([rng.choice(edges), *rng.choices(edges[:8], k=rng.randint(0, 3))]) for _ in range(40)]
        text = b"".join(rng.choices(VALID + LAX + INVALID + near_misses, k=rng.randint(20, 150)))
        invalid = len(text) - len(text.decode(errors="ignore").encode())
        assert fuel_for(text) - fuel_for(b"a" * len(text)) == ESCAPE_FUEL * invalid
