"""Exposed objects in snapshots: how they are found again, and whose rights count."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest
from fuzz_snapshots import records_of

import emberjit as ej
from emberjit.snapshots.format import encode
from emberjit.snapshots.records import Kind


@dataclasses.dataclass(eq=False)
class Player:
    name: str = "ada"
    hp: int = 10
    secret: str = "hidden"
    _token: str = "private"
    ask = ej.deferred(lambda question: None)

    def say(self, words):
        return f"{self.name}: {words}"


def exposed(player, **options):
    return ej.expose(player, **{"read": ["name", "hp"], "write": ["hp"], "call": ["say", "ask"], **options})


def saved(source, inputs, **options):
    vm = ej.VM(inputs, **options)
    vm.start(source)
    vm.resume()
    return vm.snapshot()


def forged(snapshot, old, new):
    return encode([each._replace(text=new) if each.text == old else each for each in records_of(snapshot)])


def test_an_object_is_found_by_its_path():
    snapshot = saved(
        "p = world.players[1] say = p.say shown = tostring(p)", {"world": {"players": [exposed(Player())]}}
    )
    bob = Player("bob")
    vm = ej.restore(snapshot, inputs := {"world": {"players": [exposed(bob)]}})
    assert vm.run("p.hp = p.hp - 1 return say('hi'), p:say('ho'), shown == tostring(p)") == ("bob: hi", "bob: ho", True)
    assert bob.hp == 9 and ej.restore(vm.snapshot(), inputs).globals["p"] is bob


@pytest.mark.parametrize("inputs", [{}, {"p": Player()}, {"p": print}])
def test_a_path_needs_an_expose(inputs):
    with pytest.raises(ej.ConversionError, match=r"^p: the snapshot needs this object .* emberjit.expose"):
        ej.restore(saved("", {"p": exposed(Player())}), inputs)


def test_an_object_is_found_by_its_key():
    snapshot = saved("p, get = get()", {"get": lambda: exposed(Player(), key="one")})
    bob = Player("bob")
    for options in (
        {"objects": {"one": bob}},
        {"objects": {"one": exposed(bob)}},
        {"inputs": {"x": [exposed(bob, key="one")]}},
    ):
        vm = ej.restore(ej.restore(snapshot, **options).snapshot(), objects={"one": bob})
        assert vm.run("return p:say('hi'), (pcall(function() return p.secret end))") == ("bob: hi", False)
    with pytest.raises(ej.ConversionError, match=r"^objects\['one'\]: the snapshot needs this object"):
        ej.restore(snapshot)
    with pytest.raises(TypeError, match="objects must be a mapping"):
        ej.restore(snapshot, objects=[bob])


@pytest.mark.parametrize("key", [None, "same"])
def test_two_objects_of_one_name_are_refused(key):
    with pytest.raises(ej.ConversionError, match="two exposed objects of this name"):
        saved("a, b = get(), get()", {"get": lambda: exposed(Player(), key=key)})


@pytest.mark.parametrize("is_bare", [False, True])
def test_an_object_that_comes_again_is_the_same_key(is_bare):
    def lend(player):
        return ej.expose(player, read=["name", "hp"], write=["hp", "name"], key="one")

    bob = Player()
    snapshot = saved("scores = {[p] = 7}", {"p": lend(Player())})
    vm = ej.restore(snapshot, objects={"one": bob if is_bare else lend(bob)})
    vm.globals["again"] = lend(bob)
    assert vm.run("return scores[again], rawequal(p, again)") == (7, True)


def test_the_restoring_hosts_lists_hold():
    snapshot = forged(saved("say = p.say", {"p": exposed(Player(), key="one")}), b"name", b"secret")
    narrow = {Player: lambda player: ej.expose(player, read=["hp"])}
    for options in (
        {"objects": {"one": narrow[Player](Player())}},
        {"objects": {"one": Player()}, "converters": narrow},
    ):
        vm = ej.restore(snapshot, **options)
        assert vm.run("return p.hp") == 10
        for source in ("return p.secret", "p.hp = 0", "say('hi')"):
            with pytest.raises(ej.ScriptError, match="the host does not allow"):
                vm.run(source)


def test_a_bare_object_grants_no_private_name():
    snapshot = saved("", {"p": ej.expose(Player(), read=["_token"], key="one")})
    with pytest.raises(ej.ConversionError, match="private name '_token'"):
        ej.restore(snapshot, objects={"one": Player()})
    assert (
        ej.restore(snapshot, objects={"one": ej.expose(Player(), read=["_token"])}).run("return p._token") == "private"
    )


def test_a_deferred_method_still_waits():
    snapshot = saved("return p:ask('why?')", inputs := {"p": exposed(Player())})
    vm = ej.restore(snapshot, inputs)
    assert (vm.pending.name, vm.pending.path, vm.pending.args) == ("ask", "p.ask", ("why?",))
    vm.reply("because")
    assert vm.resume() and vm.result == "because"
    for data, given in (forged(snapshot, b"ask", b"__init__"), inputs), (snapshot, {"p": exposed(Player(), call=[])}):
        with pytest.raises(ej.ConversionError, match="waits for this method"):
            ej.restore(data, given)


def test_what_converters_made_of_the_inputs_is_found():
    Kit = dataclasses.make_dataclass("Kit", ["owner", "factor", "cells"])
    Pair = namedtuple("Pair", ["left", "right"])
    converters = {Player: exposed, Kit: lambda kit: {**vars(kit), "scale": lambda x: kit.factor * x}}

    def inputs(name, factor):
        return {"pair": Pair(1, Kit(Player(name), factor, np.full(2, factor))), "ranks": {Player(name): 1}}

    snapshot = saved("", inputs("ada", 2), converters=converters)
    vm = ej.restore(snapshot, inputs("bob", 3), converters=converters, strings=bytes)
    source = "local kit = pair.right return pair.left, kit.owner.name, kit.scale(5), kit.cells[1], next(ranks).name"
    assert vm.run(source) == (1, b"bob", 15, 3, b"bob")


def test_a_pause_may_fall_on_any_use_of_an_object():
    inputs = {"p": exposed(player := Player())}
    vm = ej.VM(inputs)
    vm.start("for _ = 1, 2 do p.hp = p.hp + #p:say('') end return p == p")
    while not vm.resume(0):
        vm = ej.restore(vm.snapshot(), inputs)
    assert vm.result is True and player.hp == 20


def test_private_built_ins_are_withheld_or_harmless():
    inputs = {"p": exposed(Player())}
    snapshot = saved("f, g = math.ult, coroutine.wrap(print)", inputs)
    with pytest.raises(ej.VerifyError, match="_set_userdata_metatable"):
        ej.restore(forged(snapshot, b"math.ult", b"_set_userdata_metatable"), inputs)
    uses = """
    local granted = 0
    for _, use in ipairs {f, g} do for _, subject in ipairs {p, {}, setmetatable({}, {1}), 1} do
      for _, name in ipairs {'secret', 'name', 1} do
        if select(2, pcall(use, subject, name, {[{}] = 1})) == 'hidden' then granted = granted + 1 end
      end
    end end
    return granted"""
    for name in (b"_read_attribute", b"_write_attribute", b"_read_named_field", b"_is_same_object"):
        assert ej.restore(forged(forged(snapshot, b"math.ult", name), b"_resumer", name), inputs).run(uses) == 0


def test_a_method_needs_an_exposed_object():
    records = records_of(saved("say = p.say", inputs := {"p": exposed(Player())}))
    swapped = [each._replace(values=each.values[2:] * 2) if each.kind == Kind.METHOD else each for each in records]
    with pytest.raises(ej.VerifyError, match="does not lead to"):
        ej.restore(encode(swapped), inputs)
