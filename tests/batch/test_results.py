"""What rows give: every kind of result, as Python objects and as Arrow, with and without a declared type."""

import datetime as dt
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emberjit as ej

X = {"x": np.arange(4)}
NOON = dt.datetime(2024, 3, 30, 12, 0, 0, 250, ZoneInfo("Europe/Paris"))
INPUTS = {"noon": NOON, "day": dt.date(2024, 2, 29), "same": lambda value: value}
PAIR = pa.struct([("ok", pa.bool_()), ("reason", pa.string())])


def stays_in_kernel(result):
    return not any("left the kernel" in path.reason for path in result.paths)


def random_value(chance, depth):
    leaves = "x", "x / 2", "x > 1", "'s' .. x", "'é\\0'", "'\\xff'", "shared", "noon + x", "day", "null", "{}", "long"
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(leaves)
    keys = chance.choice([[""] * 4, ["a = ", "b = ", "c = "], ["", "[7] = ", "name = "], ["", "nil, "]])
    return "{" + ", ".join(key + random_value(chance, depth - 1) for key in keys[: chance.randint(1, 4)]) + "}"


@pytest.mark.parametrize("threads", [1, 3])
def test_any_result_is_what_a_call_gives_for_the_same_fuel(threads):
    chance = random.Random(15)
    results = [", ".join(random_value(chance, 3) for _ in range(chance.choice([1, 1, 3]))) for _ in range(60)]
    start = "local shared, null, long = {1, {2}}, require('json').null, ('long'):rep(20)"
    programs = [f"{start} function f(x) return {each} end" for each in results]
    result = ej.batch(programs, X, function="f", inputs=INPUTS, threads=threads)
    assert stays_in_kernel(result)
    for program, values, fuel in zip(programs, pickle.loads(pickle.dumps(result.tolist())), result.fuel, strict=True):
        vm = ej.VM(INPUTS)
        vm.run(program)
        assert [(vm.call("f", x), vm.usage.fuel) for x in range(4)] == [*zip(values, fuel, strict=True)], program


def test_shared_tables_stay_shared_at_any_depth():
    (ring, deep), *_ = ej.batch("local r, d = {}, {} r[1] = r for i = 1, 3000 do d = {d} end return r, d", X).tolist()
    assert ring[0] is ring
    for _ in range(3000):
        (deep,) = deep
    assert deep == []
    (itself,) = ej.batch("local t = {} t.me = t return t").tolist()
    assert itself["me"] is itself


@pytest.mark.parametrize(
    "source, status",
    [
        ("error({code = x})", "error"),
        ("return function() end", "error"),
        ("coroutine.wrap(function() error('inside') end)()", "error"),
        ("return ('a'):rep(1 << 30)", "memory"),
        ("local function f() return 1 + f() end return f()", "depth"),
        ("while true do end", "fuel"),
    ],
)
def test_failing_rows_stay_in_the_kernel(source, status):
    result = ej.batch(
        source, X, on_error="collect", limits=ej.Limits(fuel=1 << 27 if "rep" in source else 9999, depth=50)
    )
    assert stays_in_kernel(result) and set(result.status) == {status}
    assert getattr(result.error(3), "kind", "error") == status


def test_paths_count_the_rows_that_call_the_host():
    result = ej.batch("return x > 1 and same({x, 'a'}) or {x, 'b'}, noon", X, inputs=INPUTS)
    assert result.paths[0].reason.endswith("2 rows left the kernel for the host")
    assert result.tolist()[1:3] == [([1, "b"], NOON), ([2, "a"], NOON)]


def test_the_hosts_own_objects_come_back():
    result = ej.batch("return {n = x, f = same, flags = {[true] = x}}", X, inputs=INPUTS)
    assert result.columns["n"].tolist() == [0, 1, 2, 3]
    assert result.tolist()[2] == {"n": 2, "f": INPUTS["same"], "flags": {True: 2}}
    with pytest.raises(ej.ConversionError, match="row 0: column 'f': Arrow has no type for it"):
        result.to_arrow()


def test_null_is_none():
    result = ej.batch("local null = require('json').null return x > 0 and {a = null, b = {1, null}} or null", X)
    assert result.tolist()[:2] == [None, {"a": None, "b": [1, None]}] and result.to_arrow()["a"].null_count == 4


def test_strings_as_bytes():
    result = ej.batch("return {name = 'é' .. x}", X, strings=bytes)
    assert result.tolist()[1] == {b"name": "é1".encode()} and result.to_arrow().schema == pa.schema({"name": "binary"})


@pytest.mark.parametrize(
    "source, kind, last",
    [
        ("x", pa.int64(), 3),
        ("x < 3 and x or 0.5", pa.float64(), 0.5),
        ("x > 2 or nil", pa.bool_(), True),
        ("nil", pa.null(), None),
        ("x > 0 and 'n' .. x or nil", pa.string(), "n3"),
        ("string.char(125 + x)", pa.binary(), b"\x80"),
        ("{table.unpack({1, 2, 3}, 1, x)}", pa.list_(pa.int64()), [1, 2, 3]),
        ("{{a = x}, {}, {b = {'s'}}}", pa.list_(pa.struct({"a": pa.int64(), "b": pa.list_(pa.string())})), None),
        ("{[x + 1] = 'a'}", pa.map_(pa.int64(), pa.string()), [(4, "a")]),
        ("x > 1, 'why'", pa.struct({"1": pa.bool_(), "2": pa.string()}), {"1": True, "2": "why"}),
        ("noon + x * 86400", pa.timestamp("us", "Europe/Paris"), NOON.astimezone(dt.UTC) + dt.timedelta(3)),
        ("x > 0 and day or nil", pa.date32(), INPUTS["day"]),
    ],
)
def test_arrow_infers_a_type(source, kind, last):
    table = pa.table(ej.batch(f"return {source}", X, inputs=INPUTS))
    table.validate(full=True)
    assert table.schema == pa.schema({"value": kind})
    assert last is None or table["value"][3].as_py() == last


@pytest.mark.parametrize("kind", [pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("s"), pa.date64()], ids=str)
def test_a_column_of_moments_returns_as_it_came(kind):
    table = pa.table({"value": pa.array([86_400_000, None, -86_400_000], kind)})
    result = ej.batch("return value", table)
    assert result.to_arrow() == table and result.to_pandas().equals(table.to_pandas())


def test_tables_have_the_columns_of_pandas():
    result = ej.batch("return {status = 6 // x, tags = {'t' .. x}}", X, on_error="collect")
    assert result.to_arrow().column_names == result.to_polars().columns == list(result.to_pandas())
    assert result.to_polars().row(0)[:3] == (None, None, "error") and result.to_polars().row(2)[:3] == (3, ["t2"], "ok")
    assert pl.DataFrame(result).equals(result.to_polars())


@pytest.mark.parametrize(
    "source, message",
    [
        ("x == 2 and 'two' or x", "row 2: column 'value': a string follows a number"),
        ("{a = {1, x == 3 and true or 2}}", r"row 3: column 'a'\[\.\.\.\]: a boolean follows a number"),
        ("x == 1 and math.maxinteger or 0.5", "row 1: column 'value': the integer is too large"),
        ("(function() local t = {} t[1] = t return t end)()", "row 0: .* or holds itself"),
    ],
)
def test_a_column_of_no_one_type_is_named(source, message):
    with pytest.raises(ej.ConversionError, match=message):
        ej.batch(f"return {source}", X).to_arrow()


FITTING = [
    (float, "x", 3.0),
    (int, "x / 1", 3),
    (bool, "x > 1", True),
    (str, "'é' .. x", "é3"),
    (pa.uint8(), "x", 3),
    (pa.float32(), "x / 2", 1.5),
    (pa.large_string(), "'s'", "s"),
    (pa.string_view(), "'s'", "s"),
    (pa.binary(2), "'\\xff' .. x", b"\xff3"),
    (pa.dictionary(pa.int8(), pa.string()), "'s'", "s"),
    (pa.timestamp("ns", "UTC"), "noon", NOON),
    (pa.date64(), "day", INPUTS["day"]),
    (pa.duration("ms"), "x + 0.5", dt.timedelta(seconds=3.5)),
    (pa.list_(pa.float64()), "{x, 0.5}", [3.0, 0.5]),
    (pa.list_(pa.int16(), 2), "{x, 1.0}", [3, 1]),
    (pa.large_list(PAIR), "{{ok = true}, {}}", [{"ok": True, "reason": None}, {"ok": None, "reason": None}]),
    (pa.map_(pa.string(), pa.int64()), "{a = x}", [("a", 3)]),
    (pa.map_(pa.int64(), pa.string()), "{[x] = 'a'}", [(3, "a")]),
]


@pytest.mark.parametrize("kind, source, last", FITTING, ids=str)
def test_the_schema_never_depends_on_the_data(kind, source, last):
    rule = ej.prepare(f"if 6 // x ~= 3 then return {source} end", returns=kind, inputs=INPUTS, on_error="collect")
    result = rule(X)
    assert repr(result.tolist()[3]) == repr(last) or result.tolist()[3] == last == NOON
    assert result.tolist()[0] is result.tolist()[2] is None and result.ok.tolist() == [False, True, True, True]
    assert isinstance(kind, type) or result.to_arrow()["value"].type == kind
    result.to_arrow().validate(full=True)
    for column in [], [0], [2]:
        other = rule({"x": column})
        assert other.to_arrow().schema == result.to_arrow().schema and other.values.dtype == result.values.dtype
        assert isinstance(kind, pa.DictionaryType) or other.to_pandas().dtypes.equals(result.to_pandas().dtypes)


@pytest.mark.parametrize("path", ["auto", "rows"])
@pytest.mark.parametrize(
    "kind, source, message",
    [
        (int, "2.5", "result: the number 2.5 does not fit int"),
        (float, "math.maxinteger", "9223372036854775807 does not fit float"),
        (float, "true", "true does not fit float"),
        (bool, "0", "the number 0 does not fit bool"),
        (pa.int8(), "128", "128 does not fit int8"),
        (pa.float32(), "1e300", r"1e\+300 does not fit float"),
        (str, "'\\xff'", "which is not UTF-8, does not fit str"),
        (str, "('a'):gsub('a', 'b')", "returning 2 values does not fit str"),
        (pa.timestamp("ms"), "noon", r"a moment does not fit timestamp\[ms\]"),
        (pa.date32(), "noon", "a moment does not fit date32"),
        (pa.list_(pa.int64()), "{1, 'two'}", r"result\[\.\.\.\]: the string 'two' does not fit int64"),
        (pa.list_(pa.int64(), 2), "{1}", "a list of length 1 does not fit"),
        (pa.list_(pa.int64()), "same", "a function cannot outlive its row"),
        (PAIR, "{ok = true, reson = 'typo'}", "returns has no field 'reson'"),
        (PAIR, "true, 5", r"result\['reason'\]: the number 5 does not fit string"),
        (PAIR, "true, 'a', 'b'", "returning 3 values"),
        (pa.struct([pa.field("id", pa.int64(), False)]), "{}", r"result\['id'\]: nil does not fit int64"),
    ],
    ids=str,
)
def test_a_result_that_does_not_fit_is_its_rows_error(kind, source, message, path):
    source = f"if x == 2 then return {source} end"
    result = ej.batch(source, X, returns=kind, inputs=INPUTS, on_error="collect", path=path)
    assert result.status.tolist() == ["ok", "ok", "error", "ok"] and stays_in_kernel(result)
    with pytest.raises(ej.ConversionError, match=f"^row 2: .*{message}") as caught:
        ej.batch(source, X, returns=kind, inputs=INPUTS, path=path)
    assert str(caught.value) == f"row 2: {result.error(2)}"


def test_a_struct_takes_a_record_or_several_results():
    source = """
    if x == 0 then return true elseif x == 1 then return same(false), 'too high' end
    return x == 2 and {reason = 'r'} or nil
    """
    result = ej.batch(source, X, returns=PAIR, inputs=INPUTS)
    assert result.to_arrow().to_pydict() == {"ok": [True, False, None, None], "reason": [None, "too high", "r", None]}
    assert result.tolist()[1::2] == [{"ok": False, "reason": "too high"}, None]
    assert result.columns["ok"].tolist() == [True, False, False, False]
    assert result.to_pandas()["ok"].tolist() == [True, False, pd.NA, pd.NA]


@pytest.mark.parametrize("kind", [list, "int64", pa.decimal128(9, 2), pa.list_(pa.time32("s")), pa.struct([])], ids=str)
def test_a_type_that_no_value_has_is_refused(kind):
    with pytest.raises(TypeError, match="returns"):
        ej.batch("return x", X, returns=kind)


@pytest.mark.parametrize("path", ["auto", "rows"])
def test_arguments_go_by_position(path):
    data, source = {"Unit Price": [2.5, 4.0], "b": [1, 2], 7: [3, 5]}, "function f(a, b) return a * 10 + b end"
    result = ej.batch(source, data, function="f", arguments=[7, "Unit Price"], path=path)
    assert result.tolist() == [32.5, 54.0] and result.paths[0].kind == ("columns" if path == "auto" else "rows")
    counted = ej.batch("function f(...) return select('#', ...) end", data, function="f", arguments=["b"] * 3)
    assert counted.tolist() == [3, 3]
    with pytest.raises(ej.ColumnError, match=r"the argument 'Unit price' of 'f' is not a column. Did you mean"):
        ej.batch(source, data, function="f", arguments=["b", "Unit price"])
    with pytest.raises(ej.ColumnError, match="has 2 parameters, but `arguments` names only 1"):
        ej.batch(source, data, function="f", arguments=["b"])


SMALL = ej.Limits(memory=1 << 20)


def test_one_result_cannot_outweigh_the_memory_limit():
    source = "local s, t = ('a'):rep(100000), {} for i = 1, x * 5 do t[i] = s end return t"
    result = ej.batch(source, {"x": [300, 1]}, limits=SMALL, on_error="collect")
    assert result.status.tolist() == ["memory", "ok"] and "exceeded by the result" in result.error(0).message


def test_heavy_results_share_a_pool_in_the_order_of_rows():
    source, data = "return x % 3 == 0 and 'light' or ('a'):rep(100000 - x) .. x", {"x": np.arange(2000)}
    expected = [x % 3 == 0 or x < 17 for x in range(2000)]
    with ThreadPoolExecutor(1) as pool:
        for options in {"threads": 1}, {"threads": 3}, {"executor": pool}:
            result = ej.batch(source, data, limits=SMALL, on_error="collect", **options)
            assert result.ok.tolist() == expected
            assert result.error(1999).kind == "memory" and len(result._outcomes.store.text) < 4 << 20
            with pytest.raises(ej.LimitExceeded, match=r"row 17: memory limit .* by the results so far"):
                ej.batch(source, data, limits=SMALL, **options)


def test_light_results_and_echoes_need_no_pool():
    assert ej.batch("return ('a'):rep(900) .. x", {"x": np.arange(5000)}, limits=SMALL).ok.all()
    assert ej.batch("return s:upper()", {"s": [f"{row}" + "a" * 9999 for row in range(400)]}, limits=SMALL).ok.all()


@pytest.mark.parametrize(
    "source, cause",
    [
        ("return {['k' .. x] = 1}", "5,000 different fields"),
        ("local t = {x} for i = 1, 9 do t = {t, t, t} end return t", "share one table"),
    ],
)
def test_columns_cannot_outgrow_the_results(source, cause):
    result = ej.batch(source, {"x": np.arange(5000)}, limits=SMALL)
    tracemalloc.start()
    try:
        with pytest.raises(ej.ConversionError, match=cause):
            result.to_arrow()
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
