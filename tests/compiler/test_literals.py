"""The values of numerals, strings and folded constants."""

import math
import random

import pytest

import emberc
from emberc.syntax.literals import LiteralError, numeral, string_literal

HALFWAY = "1.00000000000000011102230246251565404236316680908203125"
"""Exactly between 1 and the next float."""


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("9223372036854775807", (1 << 63) - 1),
        ("9223372036854775808", 2.0**63),
        ("0" * 3000 + "7", 7),
        ("0xffffffffffffffffF", -1),
        ("0x.8p1", 1.0),
        ("0X1P-1074", 5e-324),
        ("5.", 5.0),
        ("1e" + "9" * 30, math.inf),
        ("1e-" + "9" * 30, 0.0),
        ("0." + "0" * 3000 + "1e3001", 1.0),
        (HALFWAY + "0" * 3000, 1.0),
        (HALFWAY + "0" * 3000 + "1", math.nextafter(1, 2)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_numerals(text, value):
    assert repr(numeral(text.encode())) == repr(value)


def test_floats_are_rounded_correctly():
    generator = random.Random(0)
    for _ in range(2000):
        whole, fraction = (generator.randrange(10 ** generator.randint(1, 20)) for _ in range(2))
        text = f"{whole}.{fraction}e{generator.choice([0, 1, 15]) * generator.randint(-23, 23)}"
        assert numeral(text.encode()) == float(text)


@pytest.mark.parametrize("text", [b"", b"1e", b"1e+", b"0x", b"1..2", b"3x", b" 1", b"1 ", b"1--", b"-1", b"'1'", b"x"])
def test_what_is_no_numeral(text):
    with pytest.raises(LiteralError):
        numeral(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (rb"'\a\65\0651\x41\u{20AC}\u{7FFFFFFF}\'" + b"\"'", b"\aAA1A\xe2\x82\xac\xfd\xbf\xbf\xbf\xbf\xbf'\""),
        (b"'a\\z \r\n\t b\\\n\rc\0'", b"ab\nc\0"),
        (b"[==[\r\n\r\na]]\n\r]=]\r\rb\n]==]", b"\na]]\n]=]\n\nb\n"),
        (b"[[\n]]", b""),
    ],
)
def test_strings(text, value):
    assert string_literal(text) == value


@pytest.mark.parametrize(
    ("expression", "pool"),
    [
        ("1 << 63", [-(1 << 63)]),
        ("-(1 << 63) // -1", [-(1 << 63)]),
        ("2^53 | 1", [(1 << 53) + 1]),
        ("-5.5 % 2", [0.5]),
        ("-0.0 // 1", [-0.0]),
        ("1e308 * 10", [math.inf]),
        ("2^63 | 1", [2.0**63]),
        ("1.5 / 0", [1.5]),
        ("1e999 - 1e999", [math.inf]),
        ("0.5 ^ -2000.5", [0.5, -2000.5]),
    ],
)
def test_folding_leaves_what_fails_or_is_no_number(expression, pool):
    assert repr(emberc.compile(f"return {expression}".encode(), "test").pool) == repr(pool)
