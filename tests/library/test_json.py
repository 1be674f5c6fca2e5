"""The `json` module, against Python's."""

import datetime
import json
import math
import random
import struct
import threading

import numpy as np
import pytest

import emberjit as ej
from emberjit.cli.standalone import StandaloneVM

PRELUDE = 'json = require "json" '
ALPHABETS = ["abc xyz", 'a"\\/\n\t\x00\x1f\x7f', "é日😀\uffff\U0010ffffa"]


@pytest.fixture(scope="module")
def vm():
    vm = ej.VM()
    vm.run(PRELUDE + "function again(text, options) return json.encode(json.decode(text), options) end")
    return vm


def failure(vm, source, *arguments):
    succeeded, message = vm.run(f"return function(...) return pcall({source}) end")(*arguments)
    assert not succeeded
    return message


def compact(value, **options):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), **options)


def random_text(rng):
    return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.choice([0, 1, 2, 7, 15, 16, 17, 40, 41, 130])))


def random_float(rng):
    while not math.isfinite(number := struct.unpack("d", rng.randbytes(8))[0]):
        pass
    return rng.choice([number, rng.random(), round(rng.uniform(-1e4, 1e4), 2), float(rng.randrange(10**18))])


def random_value(rng, depth):
    size = rng.choice([0, 1, 2, 3, 10])
    makers = [
        lambda: rng.choice([None, True, False]),
        lambda: rng.randrange(-(1 << 63), 1 << 63) >> rng.randrange(64),
        lambda: random_float(rng),
        lambda: random_text(rng),
        *[lambda: [random_value(rng, depth - 1) for _ in range(size)]] * depth,
        *[lambda: {random_text(rng): random_value(rng, depth - 1) for _ in range(size)}] * depth,
    ]
    return rng.choice(makers)()


def test_documents_come_back_as_python_writes_them(vm):
    rng = random.Random(1)
    for _ in range(300):
        value = random_value(rng, 3)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1, "\t\r"]))
        assert vm.call("again", text) == compact(value)
        options = {"indent": rng.choice([0, 2, "\t"]), "sort_keys": rng.random() < 0.5}
        assert vm.call("again", text, options) == json.dumps(value, ensure_ascii=False, **options)


def test_damaged_documents_are_judged_as_python_judges_them(vm):
    rng = random.Random(2)
    attempt = vm.run("return function(text) return select(2, pcall(again, text)) end")
    sample = '{"a": [1, -0.5e+2, true, null], "b\\n\\u00e9": {"c": false, "d": []}, "e": 10}'
    for _ in range(3000):
        at = rng.randrange(len(sample))
        text = sample[:at] + rng.choice(["", *'[]{}",:\\ 0-.eEu\n\x00x']) + sample[at + rng.randrange(3) :]
        try:
            expected = compact(json.loads(text), allow_nan=False)
        except ValueError:
            assert "invalid JSON at line" in attempt(text), text
        else:
            assert attempt(text) == expected


def test_utf8_is_judged_as_python_judges_it(vm):
    rng = random.Random(5)
    accepted = vm.run("return function(s) return (pcall(json.encode, s)), (pcall(json.decode, '\"' .. s .. '\"')) end")
    leads, tails = b"a\x80\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5", b"a\x80\x8f\x90\x9f\xa0\xbf\xc2"
    for _ in range(4000):
        sequence = bytes([rng.choice(leads), *rng.choices(tails, k=rng.randrange(4))])
        text = b"a" * rng.randrange(35) + sequence + b"a" * rng.choice([0, 0, 1, 20])
        assert accepted(text) == (text.decode(errors="ignore").encode() == text,) * 2, text


def test_floats_are_exact_and_shortest(vm):
    rng = random.Random(3)
    powers = [2.0**exponent for exponent in range(-1074, 1024)] + [float(f"1e{power}") for power in range(-323, 309)]
    numbers = [math.nextafter(each, way) for each in powers for way in (0, each, math.inf)]
    numbers += [-0.0, 1.7976931348623157e308, *(random_float(rng) for _ in range(20_000))]
    assert vm.call("again", json.dumps(numbers)).split(",") == compact(numbers).split(",")


def test_numerals_are_rounded_correctly(vm):
    rng = random.Random(4)
    numerals = [f"{rng.randrange(10 ** rng.randrange(1, 25))}e{rng.randrange(-350, 280)}" for _ in range(10_000)]
    ties = [(rng.randrange(1 << 52, 1 << 53) * 2 + 1) << rng.randrange(10) for _ in range(1000)]
    numerals += [f"{tie + off}.0" for tie in ties for off in (-1, 0, 1)] + [f"{tie}e0" for tie in ties]
    numerals += [
        "0." + "0" * 400 + "1e401",
        "1" * 900 + "e-890",
        "0e99999999999999999999999",
        "1e-99999999999999999999",
    ]
    assert vm.call("again", f"[{','.join(numerals)}]").split(",") == compact(list(map(float, numerals))).split(",")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[9223372036854775807, -9223372036854775808, -0]", "[9223372036854775807,-9223372036854775808,0]"),
        ("[9223372036854775808, 100000000000000000000]", "[9.223372036854776e+18,1e+20]"),
        ("[1.0, 1E2, -0.0]", "[1.0,100.0,-0.0]"),
        ('{"a": 1, "b": 2, "a": [3]}', '{"a":[3],"b":2}'),
        ('\ufeff "\\ud83d\\uDE00\\/\\b\\f"', '"😀/\\b\\f"'),
        ("[" * 1000 + "]" * 1000, "[" * 1000 + "]" * 1000),
    ],
    ids=range(6),
)
def test_corner_cases(vm, text, expected):
    assert vm.call("again", text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1, column 1: expected a value, but the text ends"),
        ('{\n "é": [1,\n  "é" 2]}', "3, column 7: expected ',' or ']'"),
        ("[1,]", "1, column 4: expected a value"),
        ('{"a":1,}', "1, column 8: expected a key in double quotes"),
        ('{"a" 1}', "1, column 6: expected ':'"),
        ('{"a":1]', "1, column 7: expected ',' or '}'"),
        ("1 2", "1, column 3: expected the end of the text"),
        ("1\0", "1, column 2: expected the end of the text"),
        ("NaN", "1, column 1: expected a value"),
        ("-Infinity", "1, column 2: expected a digit"),
        ("1e999", "1, column 1: the number is too large for a float"),
        ("01", "1, column 1: a number may not have a leading zero"),
        ('"abc', "1, column 5: expected a closing quote, but the text ends"),
        ('"a\nb"', "1, column 3: a control character in a string must be escaped"),
        ('"\\x"', "1, column 3: expected an escape after the backslash"),
        ('"\\u12"', "1, column 2: expected four hexadecimal digits after '\\u'"),
        ('"\\ud800\\n"', "1, column 2: a surrogate lacks the other half of its pair"),
        ('"\\udc00\\udc00"', "1, column 2: a surrogate lacks the other half of its pair"),
        (b'"a\xed\xa0\x80"', "1, column 3: the text is not valid UTF-8"),
        (b'"' + b"a" * 99 + b'\xc3"', "1, column 101: the text is not valid UTF-8"),
        ("[" * 1001, "1, column 1001: arrays and objects are nested more than 1000 deep"),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_decoding_errors(vm, text, message):
    assert failure(vm, "json.decode, ...", text) == f"invalid JSON at line {message}"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("0/0", ": JSON has no NaN or infinity"),
        ("{a = {1, {['b c'] = -1/0}}}", '.a[2]["b c"]: JSON has no NaN or infinity'),
        ("{f = print}", ".f: JSON has no function values"),
        ("{'\\xff'}", "[1]: the string is not valid UTF-8"),
        ("{t = {1, nil, 3}}", ".t: the key 2 is missing from the array"),
        ("{1, [100] = 2}", ": the key 100 does not belong in an array"),
        ("{1, n = 1}", ': the key "n" does not belong in an array'),
        ("json.array {n = 1}", ': the key "n" does not belong in an array'),
        ("{a = 1, [true] = 2}", ": the key true is not a string"),
        ("{a = 1, [{}] = 2}, {sort_keys = true}", ": the key <table> is not a string"),
        ("json.object {1}", ": the key 1 is not a string"),
        ("(function() local t = {a = {}} t.a[1] = t return t end)()", ".a[1]: the table contains itself"),
        (
            "{json.decode(('['):rep(1000) .. (']'):rep(1000))}",
            f"{'[1]' * 10} ... {'[1]' * 10}: arrays and objects are nested more than 1000 deep",
        ),
    ],
    ids=lambda each: each[:20],
)
def test_encoding_errors(vm, value, message):
    assert failure(vm, f"json.encode, {value}") == f"cannot encode value{message}"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("json.encode", "bad argument #1 to 'json.encode' (value expected)"),
        ("json.encode, 1, true", "table expected, got boolean"),
        ("json.encode, 1, {pretty = true}", "unknown option 'pretty'"),
        ("json.encode, 1, {indent = -1}", "indent must be 0 to 32"),
        ("json.encode, 1, {indent = 'x'}", "indent must be 0 to 32"),
        ("json.decode, {}", "string expected, got table"),
        ("json.array, 1", "table expected, got number"),
        ("json.array, {[1 << 40] = 1}", "an index is too large"),
    ],
)
def test_bad_arguments(vm, call, message):
    assert message in failure(vm, call)


def test_marks(vm):
    tables = "{{}, json.object(), json.array(json.object()), json.array {[2] = 1, [9] = 2}, json.decode '[{}, []]'}"
    expected = [[], {}, [], [None, 1, *[None] * 6, 2], [{}, []]]
    assert vm.run(f"return {tables}") == expected
    assert vm.run(f"return json.encode {tables}") == compact(expected)


def test_values_from_python_encode_as_they_came(vm):
    encode = vm.run("return json.encode")
    value = {"empty": {}, "list": [], "gaps": [None, 1, None], "shared": [[1.0]] * 2}
    assert encode(value) == compact(value)
    for array in (np.arange(24).reshape(2, 3, 4)[:, ::-1], np.zeros((2, 0)), np.array([True]), np.float32([0.5])):
        assert encode({"a": array}, {"indent": 1}) == json.dumps({"a": array.tolist()}, indent=1)
    times = [datetime.date(2024, 2, 29), datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.UTC)]
    assert encode(times) == compact([each.isoformat() for each in times])


def test_null(vm):
    source = "return tostring(json.null), json.decode 'null' == json.null, json.encode(nil), type(json.null)"
    assert vm.run(source) == ("null", True, "null", "userdata")


def test_rows_of_a_batch_share_nothing():
    source = (
        PRELUDE + "t = {} function f(x) local was = json.encode(t) json.object(t) return was .. json.decode(x)[1] end"
    )
    assert list(ej.batch(source, {"x": ["[1]", "[2]"]}, function="f").values) == ["[]1", "[]2"]


def test_a_module_of_the_user_comes_first(tmp_path):
    source = "return (require 'json')"
    assert ej.run("return json, package.loaded.json") == (None, None)
    assert ej.run(source, modules={"json": "return 'given'"}) == "given"
    assert ej.run("package.preload.json = function() return 'preloaded' end " + source) == "preloaded"
    assert ej.run("table.insert(package.searchers, function() return string.upper end) " + source) == "JSON"
    assert StandaloneVM(None, (), tmp_path).run(source + ".encode {1}") == "[1]"
    (tmp_path / "json.lua").write_text("return 'file'")
    assert StandaloneVM(None, (), tmp_path).run(source) == "file"


def test_every_mode_gives_the_same_text_and_fuel(run):
    value = [random_value(random.Random(seed), 2) for seed in range(12)]
    source = f"""{PRELUDE}
        local value = json.decode [=====[{json.dumps(value)}]=====]
        for _ = 1, 2 do print(json.encode(value) == json.encode(json.decode(json.encode(value, {{indent = 1}})))) end
        print(json.encode(value, {{sort_keys = true}}))
        print(select(2, pcall(json.encode, {{value, print}})), select(2, pcall(json.decode, '[[1], {{"a": }}]')))"""
    assert run(ej.compile(source)).lines == [
        *("true", "true", compact(value, sort_keys=True)),
        "cannot encode value[2]: JSON has no function values\tinvalid JSON at line 1, column 13: expected a value",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "json.decode(text)",
        "local t = {} for _ = 1, 60 do t = {t, t} end json.encode(t)",
        "local t = {} for _ = 1, 60 do t = {a = t, b = t} end json.encode(t, {sort_keys = true})",
    ],
)
@pytest.mark.parametrize(("kind", "amount"), [("fuel", 300_000), ("memory", 3 << 20)])
def test_limits_end_the_work_midway(source, kind, amount):
    vm = ej.VM({"text": "[" + "[1]," * 300_000 + "1]"}, limits=ej.Limits(**{kind: amount}))
    with pytest.raises(ej.LimitExceeded) as caught:
        vm.run(PRELUDE + source)
    assert caught.value.kind == kind
    assert kind != "fuel" or vm.usage.fuel < amount + 100


def test_the_deepest_document_needs_little_stack(vm):
    text, results = '{"a":[' * 500 + "]}" * 500, []
    usual = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=lambda: results.append(vm.call("again", text, {"sort_keys": True})))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert results == [text]
