import itertools
import math
import random
import struct

import pytest
import wasmtime

from emberc.wasm.operations import ACCESSES, NUMERICS
from emberjit import ScriptError, wasm

FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, -0.75, 2.0**31, -(2.0**31), 2.0**63, 2.0**64, math.inf, math.nan]
EDGES = {
    "i32": [0, 1, -1, 33, 200, -(2**31), 2**31 - 1],
    "i64": [0, 1, -1, 65, 2**32, -(2**63), 2**63 - 1],
    "f32": FLOATS,
    "f64": FLOATS,
}
KINDS = list(EDGES)
QUIET = [each for each in NUMERICS.values() if not any(word in each.name for word in ("copysign", "reinterpret_f"))]
"""Those that cannot show a NaN's bits, which the specification leaves open."""


class Peer:
    def __init__(self, data):
        self.store = wasmtime.Store()
        self.exports = wasmtime.Instance(self.store, wasmtime.Module(self.store.engine, data), []).exports(self.store)

    def outcome(self, name, *arguments):
        try:
            return repr(self.exports[name](self.store, *arguments))
        except wasmtime.Trap as trap:
            return trap.message.rpartition("wasm trap: ")[2].strip()


def outcome(instance, name, *arguments):
    try:
        return repr(instance.exports[name](*arguments))
    except ScriptError as error:
        return error.message


@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_every_numeric_instruction_on_edge_values(engine):
    functions = [
        f'(func (export "{name}") (param {" ".join(takes)}) (result {gives}) '
        f"{' '.join(f'local.get {index}' for index in range(len(takes)))} {name})"
        for name, takes, gives in NUMERICS.values()
    ]
    data = wasmtime.wat2wasm(f"(module {' '.join(functions)})")
    ours, peer = wasm.Module(data).instantiate(engine=engine), Peer(data)
    for name, takes, _ in NUMERICS.values():
        for arguments in itertools.product(*(EDGES[kind] for kind in takes)):
            assert outcome(ours, name, *arguments) == peer.outcome(name, *arguments), (name, arguments)


class RandomFunction:
    """Each type has a local of its name. Expressions set them, and jump out of blocks, as they go."""

    def __init__(self, seed):
        self.random, self.labels = random.Random(seed), []

    def within(self, kind, depth):
        self.labels.append(kind)
        text = f"{self.statement(depth)} {self.value(kind, depth)}"
        self.labels.pop()
        return text

    def address(self, depth):
        masked = f"(i32.and {self.value('i32', depth)} (i32.const 63))"
        return self.random.choice([masked, f"(i32.add {masked} (i32.const 5))", f"(i32.add {masked} {masked})"])

    def value(self, kind, depth):
        choose, depth = self.random.choice, depth - 1
        if depth < 0:
            return choose([f"(local.get ${kind})", f"({kind}.const {choose(EDGES[kind][:5])})"])
        match self.random.randrange(10):
            case 0:
                return f"(local.tee ${kind} {self.value(kind, depth)})"
            case 1:
                return f"(select {self.value(kind, depth)} {self.value(kind, depth)} {self.value('i32', depth)})"
            case 2:
                return f"(block (result {kind}) {self.within(kind, depth)})"
            case 3:
                arms = f"(then {self.within(kind, depth)}) (else {self.within(kind, depth)})"
                return f"(if (result {kind}) {self.value('i32', depth)} {arms})"
            case 4 if kind in self.labels:
                exits = [index for index, each in enumerate(reversed(self.labels)) if each == kind]
                jump = choose([f"br_if {choose(exits)}", f"br_table {choose(exits)} {choose(exits)}"])
                return f"({jump} {self.value(kind, depth)} {self.value('i32', depth)})"
            case 5:
                load = choose([each for each in ACCESSES.values() if each.kind == kind and not each.is_store])
                return f"({load.name} offset=3 {self.address(depth)})"
            case 6:
                return f"(call $same_{kind} {self.value(kind, depth)})"
        name, takes, _ = choose([each for each in QUIET if each.result == kind and "trunc_f" not in each.name])
        return f"({name} {' '.join(self.value(each, depth) for each in takes)})"

    def statement(self, depth):
        if self.random.random() < 0.7:
            return f"(local.set ${(kind := self.random.choice(KINDS))} {self.value(kind, depth)})"
        store = self.random.choice([each for each in ACCESSES.values() if each.is_store and each.kind[0] == "i"])
        return f"({store.name} {self.address(depth)} {self.value(store.kind, depth)})"

    def module(self):
        helpers = " ".join(f"(func $same_{kind} (param {kind}) (result {kind}) local.get 0)" for kind in KINDS)
        parameters = " ".join(f"(param ${kind} {kind})" for kind in KINDS)
        return f"""(module (memory (export "memory") 1) (data (i32.const 0) "some bytes to begin with") {helpers}
            (func (export "f") {parameters} (result i64) (local $round i32)
              (loop {" ".join(self.statement(4) for _ in range(4))}
                (br_if 0 (i32.lt_u (local.tee $round (i32.add (local.get $round) (i32.const 1))) (i32.const 9))))
              {self.value("i64", 4)}))"""


@pytest.mark.parametrize("seed", range(40))
def test_random_functions_agree_and_cost_the_same_on_each_tier(seed, engines):
    data = wasmtime.wat2wasm(RandomFunction(seed).module())
    peer, instances = Peer(data), [wasm.Module(data).instantiate(engine=engine) for engine in engines]
    for arguments in [(3, 7, 1.5, -2.25), (-1, 2**40, 0.0, 1e10)]:
        expected = peer.outcome("f", *arguments), peer.exports["memory"].read(peer.store, 0, 200)
        for each in instances:
            assert (outcome(each, "f", *arguments), bytes(each.exports["memory"].array[:200])) == expected
        assert len({each.usage.fuel for each in instances}) == 1


def test_a_signalling_nan_keeps_its_bits_until_arithmetic_quietens_it(instantiate):
    exports = instantiate("""(module
        (func (export "negate") (param f32) (result f32) (f32.neg (local.get 0)))
        (func (export "once") (param f32) (result f32) (f32.mul (local.get 0) (f32.const 1))))""").exports
    assert exports["negate"].raw(0x7FA0_0000) == struct.unpack("<i", b"\0\0\xa0\xff")[0]
    assert exports["once"].raw(0x7FA0_0000) & 0x7FC0_0000 == 0x7FC0_0000


def test_a_float_load_sees_an_integer_store_and_hides_its_value(instantiate):
    scale = instantiate("""(module (memory 1) (func (export "scale") (param f32) (result f32)
        (f32.store (i32.const 8) (f32.const 3))
        (i32.store (i32.const 8) (i32.const 0x3F800000))
        (f32.mul (local.get 0) (f32.load (i32.const 8)))))""").exports["scale"]
    assert scale(5.0) == 5.0
    assert scale.raw(0x7FA0_0000) & 0x7FC0_0000 == 0x7FC0_0000
