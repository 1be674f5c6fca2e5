import random

from string_checks import assert_like_puc, call

import emberjit as ej

INTEGERS = [0, 1, -1, 7, 255, -4096, 123456789, 2**63 - 1, -(2**63), 3.0, "12"]
FLOATS = [0.0, -0.0, 0.5, 1.5, 2.5, 0.125, -0.001, 9.9999995, 99999.95, 1e-5, 1e15, 1e100, 5e-324, 1e999, -1e999, 42]
OTHERS = ["", "word", "a\0b", 'q"\\\n\r\x001\x7f\xff', "long " * 30, None, True, 2.5, -7]


def make_format(rng):
    letter = rng.choice("ddiuoxXcfffggGeEaAsssq" if rng.random() < 0.95 else "Fyl%\0")
    flags = "".join(rng.choices("-+ #0", k=rng.choice([0, 0, 0, 1, 1, 2])))
    width = rng.choice(["", "", "", "1", "8", "25", "99", "100"] if letter != "q" else [""] * 6 + ["1"])
    precision = rng.choice(["", "", "", "", ".", ".0", ".2", ".5", ".17", ".30", ".100"])
    pool = INTEGERS if letter in "diuoxXc" else OTHERS + FLOATS if letter in "sq" else FLOATS
    return f"<%%%{flags}{width}{precision}{letter}>", rng.choice(pool if rng.random() < 0.95 else OTHERS)


def test_random_conversions_do_as_in_puc():
    rng = random.Random(2)
    assert_like_puc(call("string.format", *make_format(rng)) for _ in range(2500))


def test_edges_do_as_in_puc():
    shown = "setmetatable({}, { __tostring = function() return %s end })"
    assert_like_puc(
        [
            *(call("string.format", "%" + "0" * zeros + "d", 1) for zeros in range(18, 24)),
            *(call("string.format", "%q", value) for value in [*INTEGERS, *FLOATS, bytes(range(256))]),
            "string.format('%q', 0 / 0)",
            "string.format('%q', {})",
            "string.format('%', 1)",
            "string.format('%')",
            "('%d %d'):format(1)",
            "('%p|%8p|%-8p|'):format(1, nil, true)",
            "('%.4s'):format(setmetatable({}, { __name = 'Point' }))",
            "('%d'):format(setmetatable({}, { __name = 'Point' }))",
            f"('%d%%%-4s|%.1s!'):format(1, {shown % '2'}, {shown % repr('xy')})",
            f"('%s %d'):format({shown % '1'}, 'x')",
            f"string.format('%s %s', {shown % '1'})",
            f"string.format('%s', {shown % '{}'})",
            "#('%.99f'):rep(500):format(string.unpack(('d'):rep(500), string.pack('d', 1e300):rep(500)))",
        ]
    )


def test_tostring_can_yield_inside_format():
    source = """
        local value = setmetatable({}, { __tostring = function() return coroutine.yield("asked") end })
        local show = coroutine.wrap(function() return ("[%4s]"):format(value) end)
        return show(), show("it")
    """
    assert ej.run(source) == ("asked", "[  it]")


def test_addresses_follow_identity_and_outlast_collections():
    source = """
        local function address(value) return ("%p"):format(value) end
        local long, copy, list = ("x"):rep(50), ("x"):rep(50), {}
        local before = address(long)
        collectgarbage()
        return before == address(long), before ~= address(copy), address("ab") == address("a" .. "b"),
          address("ab") ~= address("ba"), tostring(list) == "table: " .. address(list), before
    """
    *facts, address = ej.run(source)
    assert facts == [True] * 5
    assert address == ej.run(source)[-1]
