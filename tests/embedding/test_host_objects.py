"""Exposed objects, converters, and the other types that cross with Python's help."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import json
import numbers
import uuid

import pytest

import emberjit as ej


class Player:
    def __init__(self):
        self.name, self.hp, self.secret, self.said = "Ada", 10, "password", []

    def say(self, *words):
        self.said.append(words)
        return len(self.said)

    async def rest(self):
        return self.hp

    @property
    def broken(self):
        raise KeyError("password")


def exposed(player):
    return ej.expose(player, read=["name", "hp", "said", "broken"], write=["hp"], call=["say", "rest"])


def test_listed_names_are_read_written_and_called():
    vm = ej.VM({"player": exposed(player := Player())})
    source = (
        "player.hp = player.hp - 1 local say = player.say return player:say('a', {1}), player.say('b'), say(), player"
    )
    assert vm.run(source) == (1, 2, 3, player)
    assert (player.hp, player.said, vm.globals["player"]) == (9, [("a", [1]), ("b",), ()], player)
    assert asyncio.run(vm.run_async("return player:rest()")) == 9


@pytest.mark.parametrize(
    "attempt",
    [
        *(f"return player.{name}" for name in ("secret", "absent", "__class__", "__dict__")),
        *("player.name = 1", "player.secret = 1", "player.say = 1", "player.fresh = 1", "player:secret()"),
        *("return player[1]", "return player[{}]", "return player[('x'):rep(1000)]", "return player.broken"),
        *("return player.say.__self__", "return #player", "player()", "for _ in pairs(player) do end"),
        *("rawget(player, 'secret')", "setmetatable(player, {})", "getmetatable(player).__index(player, 'secret')"),
    ],
)
def test_nothing_else_is_reached(attempt):
    before = vars(player := Player()).copy()
    with pytest.raises(ej.ScriptError) as caught:
        ej.run(attempt, {"player": exposed(player)})
    assert vars(player) == before and "password" not in caught.value.message and len(caught.value.message) < 200


def test_an_object_is_one_value_however_often_it_comes():
    player = Player()
    vm = ej.VM(converters={Player: exposed})
    vm.run("seen = {} function meet(it) seen[it] = (seen[it] or 0) + 1 collectgarbage() return seen[it] end")
    assert [vm.call("meet", each) for each in (player, Player(), exposed(player), player)] == [1, 1, 2, 3]
    narrow = ej.expose(player, read=["name"])
    assert vm.run("return function(a, b) return a == b, pcall(function() return b.hp end) end")(player, narrow)[:2] == (
        True,
        False,
    )


def test_a_method_may_be_deferred():
    player = Player()
    player.say = ej.deferred(player.say)
    vm = ej.VM({"team": {"lead": exposed(player)}})
    vm.start("return team.lead:say('may I?')")
    assert not vm.resume() and not player.said
    for each in (vm.fork(), vm):
        assert (each.pending.name, each.pending.path, each.pending.args) == ("say", "team.lead.say", ("may I?",))
        each.reply("yes")
        assert each.resume() and each.result == "yes"


@pytest.mark.parametrize("options", [{"read": "name"}, {"call": [1]}, {"key": 5}])
def test_bad_lists(options):
    with pytest.raises(TypeError):
        ej.expose(Player(), **options)


@dataclasses.dataclass
class Order:
    total: decimal.Decimal
    parts: list


class RushOrder(Order):
    pass


def test_converters_cover_subclasses_and_each_others_results():
    order = RushOrder(decimal.Decimal("2.5"), [Order(decimal.Decimal(1), [])])
    converters = {decimal.Decimal: float, Order: vars}
    source = "return order.total + order.parts[1].total + fetch().total"
    assert ej.run(source, {"order": order, "fetch": lambda: order}, converters=converters) == 6.0
    vm = ej.VM(converters=converters).fork()
    assert vm.call("rawequal", order, order) and vm.call("type", order) == "table"


@pytest.mark.parametrize(
    ("converters", "value", "expected"),
    [
        ({numbers.Complex: abs}, 3 + 4j, 5.0),
        ({object: repr}, [{1}, (2,)], ["{1}", [2]]),
        ({datetime.date: lambda day: day.replace(day=1)}, datetime.date(2024, 5, 6), datetime.date(2024, 5, 1)),
        ({enum.Enum: lambda member: member.name}, enum.Enum("Size", "BIG").BIG, "BIG"),
        ({}, enum.Enum("Pair", {"A": (1, "x")}).A, [1, "x"]),
        ({}, enum.Enum("Colour", {"RED": "red"}, type=str).RED, "red"),
        ({}, uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_what_a_value_becomes(converters, value, expected):
    assert ej.run("return x", {"x": value}, converters=converters) == expected


def test_converters_that_never_end():
    with pytest.raises(ej.ConversionError, match="circle"):
        ej.run("", {"x": {1}}, converters={set: frozenset, frozenset: set})
    with pytest.raises(ej.LimitExceeded):
        ej.run("", {"x": {1}}, converters={set: lambda _: [{1}]}, limits=ej.Limits(memory=200_000))


def test_a_refusal_shows_how_to_convert():
    with pytest.raises(ej.ConversionError, match=r"converters=\{Order: dataclasses.asdict\}"):
        ej.run("", {"x": Order(1, [])})


@pytest.mark.parametrize("options", [{"converters": {int: str}}, {"converters": {set: 1}}, {"converters": [set]}])
def test_bad_converters(options):
    with pytest.raises(TypeError, match="converter"):
        ej.VM(**options)


@pytest.mark.parametrize("options", [{"tables": "lazy"}, {"strings": "bytes"}, {"none": 0}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ej.VM(**options)


def test_a_named_tuple_has_names_too():
    point = collections.namedtuple("Point", "x y")
    source = "return p.x, p[2], p.z, #p, q[1].y.x, p"
    assert ej.run(source, {"p": point(1, 2), "q": [point(0, point(3, 4))]}) == (1, 2, None, 2, 3, [1, 2])


def test_strings_as_bytes():
    seen = []
    vm = ej.VM({"take": seen.append}, strings=bytes)
    assert vm.run("take('a') s = '\\xff' return {k = s}") == {b"k": b"\xff"} and seen == [b"a"]
    assert vm.globals["s"] == b"\xff" and "s" in list(vm.globals)
    for source in ("error('no', 0)", "error(setmetatable({}, {__tostring = function() return 'no' end}))"):
        with pytest.raises(ej.ScriptError) as caught:
            vm.run(source)
        assert caught.value.message == "no"


@pytest.mark.parametrize("text", ['{"a": null, "b": [null, 1, null], "c": {}, "d": []}', "[null]", "null"])
def test_any_json_document_returns_unchanged(text):
    document = json.loads(text)
    source = "local json = require 'json' return x, json.encode(x), json.decode(text)"
    back, encoded, decoded = ej.run(source, {"x": document, "text": text}, none=ej.null)
    assert back == json.loads(encoded) == decoded == document


def test_null_is_a_key_that_is_there():
    vm = ej.VM({"t": {"a": ej.null}})
    table = vm.globals["t"]
    assert vm.run("return t.a == require('json').null")
    assert ("a" in table, table["a"], table.get("a", 1), dict(table), table.pop("a"), len(table)) == (
        True,
        None,
        None,
        {"a": None},
        None,
        0,
    )


def test_a_result_pays_for_each_value_that_needs_python():
    def fuel(item):
        vm = ej.VM({"fetch": lambda: [item] * 100}, converters={complex: abs})
        vm.run("fetch()")
        return vm.usage.fuel

    assert fuel(1j) == fuel(1.0) + 100 * 200
