import itertools
import math
import random
import struct

import pytest
import wasmtime

from emberc.wasm.operations import ACCESSES, ATOMICS, NUMERICS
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
        config = wasmtime.Config()
        config.wasm_exceptions = True
        self.store = wasmtime.Store(wasmtime.Engine(config))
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


def test_every_atomic_access_on_a_memory_that_is_not_shared():
    functions = [
        f'(func (export "{name}") (param {" ".join(takes)}) (result {" ".join(gives)}) '
        f"{' '.join(f'local.get {index}' for index in range(len(takes)))} {name} offset=8)"
        for name, _, takes, gives in (each.operator for each in ATOMICS.values())
    ]
    data = wasmtime.wat2wasm(f'(module (memory (export "memory") 1) {" ".join(functions)})')
    ours, peer = wasm.Module(data).instantiate(engine="interpreter"), Peer(data)
    for (name, access), operand in itertools.product(ATOMICS.items(), (-2, 0x1FE, 0x1234_5678)):
        ours.exports["memory"].array[8:16] = bytearray(start := b"\xfe" + b"\xff" * 7)
        peer.exports["memory"].write(peer.store, start, 8)
        operands = (operand, 77)[: len(access.operator.parameters) - 1]
        assert outcome(ours, name, 0, *operands) == peer.outcome(name, 0, *operands), name
        assert bytes(ours.exports["memory"].array[:24]) == peer.exports["memory"].read(peer.store, 0, 24), name
        assert outcome(ours, name, 65528, *operands) == "out of bounds memory access"
        assert (outcome(ours, name, 1, *operands) == "unaligned atomic") == (access.size > 1)


class RandomFunction:
    """Each type has a local of its name. Expressions set them, and jump out of blocks, as they go."""

    FIELDS = ""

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

    def outermost(self, kind):
        return self.value(kind, 4)

    def outer_statement(self):
        return self.statement(4)

    def module(self):
        helpers = " ".join(f"(func $same_{kind} (param {kind}) (result {kind}) local.get 0)" for kind in KINDS)
        parameters = " ".join(f"(param ${kind} {kind})" for kind in KINDS)
        return f"""(module (memory (export "memory") 1) (data (i32.const 0) "some bytes to begin with") {helpers}
            {self.FIELDS}
            (func (export "f") {parameters} (result i64) (local $round i32)
              (loop {" ".join(self.outer_statement() for _ in range(4))}
                (br_if 0 (i32.lt_u (local.tee $round (i32.add (local.get $round) (i32.const 1))) (i32.const 9))))
              {self.outermost("i64")}))"""


class RandomThrowingFunction(RandomFunction):
    """Its expressions also throw, call functions that throw, and catch. Each type has a tag of its name."""

    FIELDS = " ".join(
        f"""(tag ${kind} (param {kind})) (func $may_throw_{kind} (param {kind} i32) (result {kind})
          (if (i32.and (local.get 1) (i32.const 1)) (then (throw ${kind} (local.get 0)))) (local.get 0))"""
        for kind in KINDS
    )

    def value(self, kind, depth):
        if depth <= 0 or self.random.random() < 0.6:
            return super().value(kind, depth)
        other, depth = self.random.choice(KINDS), depth - 1
        match self.random.randrange(5):
            case 0:
                return f"(call $may_throw_{kind} {self.value(kind, depth)} {self.value('i32', depth)})"
            case 1:
                self.labels.append(None)
                thrown = f"(throw ${other} {self.value(other, depth)})"
                arms = f"(then {thrown}) (else {self.value(kind, depth)})"
                self.labels.pop()
                return f"(if (result {kind}) {self.value('i32', depth)} {arms})"
            case 2:
                return self.caught(kind, depth, "(catch_all_ref 0)", "exnref", f"{self.statement(0)} throw_ref")
        return self.catching_all(kind, depth)

    def caught(self, kind, depth, clauses, given, handler):
        self.labels += [kind, None]
        body = f"(try_table (result {kind}) {clauses} {self.within(kind, depth)})"
        del self.labels[-2:]
        return f"(block (result {kind}) (block (result {given}) {body} br 1) {handler})"

    def catching_all(self, kind, depth):
        return self.caught(kind, depth, f"(catch ${kind} 1) (catch_all 0)", "", self.value(kind, 0))

    def outermost(self, kind):
        return self.catching_all(kind, 4)

    def outer_statement(self):
        return f"(local.set ${(kind := self.random.choice(KINDS))} {self.outermost(kind)})"


@pytest.mark.parametrize(
    ("maker", "seed"),
    [*itertools.product([RandomFunction], range(40)), *itertools.product([RandomThrowingFunction], range(4))],
)
def test_random_functions_agree_and_cost_the_same_on_each_tier(maker, seed, engines):
    data = wasmtime.wat2wasm(maker(seed).module())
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
