"""Native code covers only what has run, and a call moves between it and the interpreter with nothing to show for it."""

import dataclasses
import random

import pytest
import wasmtime

from emberjit import Limits, ScriptError, TierPolicy, wasm
from emberjit.wasm.tiers import compiling
from emberjit.wasm.tiers.emitter import emit_unit
from emberjit.wasm.tiers.orders import Part

EAGER = TierPolicy(threshold=0, sample_fuel=99, background=False, most_recompiles=100)


def outcome(instance, *arguments):
    try:
        result = instance.exports["f"](*arguments)
    except ScriptError as error:
        result = str(error), len(error.frames)
    return result, instance.usage.fuel, bytes(instance.exports["memory"].array)


class RarePaths:
    """Makes nested loops whose branches depend on a counter and on the arguments, so that new paths keep appearing."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def local(self):
        return f"(local.get {self.random.randrange(1, 7)})"

    def address(self):
        return f"offset={self.random.choice([0, 4, 9, 40])} (local.get {self.random.choice(['$p', '$q'])})"

    def value(self):
        mixed = f"(call $mix {self.local()})"
        return self.random.choice([
            f"(i32.{self.random.choice(['add', 'xor', 'mul', 'rotl'])} {self.local()} {self.local()})",
            f"(i32.add (i32.load {self.address()}) (i32.load8_s {self.address()}))",
            f"(i32.trunc_sat_f64_s (local.tee $x (f64.add (local.get $x) (f64.convert_i32_s {self.local()}))))",
            mixed,
            f"(i32.sub {self.local()} (if (result i32) {self.rarely()} (then {mixed}) (else (i32.const 3))))",
        ])  # fmt: skip

    def rarely(self):
        return f"(i32.eqz (i32.rem_u (local.get $ticks) (i32.const {self.random.choice([2, 7, 31, 101, 307])})))"

    def block(self, depth):
        tick = "(local.set $ticks (i32.add (local.get $ticks) (i32.const 1)))"
        return tick + " ".join(self.statement(depth - 1) for _ in range(self.random.randint(2, 3)))

    def statement(self, depth):
        match self.random.randrange(8 if depth > 0 else 3):
            case 0:
                return f"(i32.store {self.address()} {self.value()})"
            case 1 | 2:
                return f"(local.set {self.random.randrange(1, 7)} {self.value()})"
            case 3:
                return f"(if {self.rarely()} (then {self.block(depth)}) (else {self.block(depth)}))"
            case 4:
                again = "(i32.rem_u (i32.popcnt (local.get $ticks)) (i32.const 3))"
                return f"(loop {self.block(depth)} (br_if 0 {again}))"
            case 5:
                choice = "(i32.shr_u (local.get $ticks) (i32.const 8))"
                return f"(block (block (block (br_table 0 1 2 1 {choice})) {self.block(depth)}) {self.block(depth)})"
            case 6:
                step = "(local.set $q (i32.add (local.get $p) (i32.const 8)))"
                return f"(if {self.rarely()} (then {step} {self.block(depth)}))"
        throwing = f"(if {self.rarely()} (then (call $throw)))"
        return f"(block (block (try_table (catch_all 0) {self.block(depth)} {throwing}) br 1) {self.block(depth)})"

    def module(self):
        total = "".join(f"(local.get {each}) i32.xor " for each in range(1, 7))
        return f"""(module (memory (export "memory") 1) (tag $oops) (func $throw (throw $oops))
            (func $mix (param i32) (result i32) (i32.add (i32.rotl (local.get 0) (i32.const 5)) (i32.const 77)))
            (func (export "f") (param $p i32) (param i32) (result i32)
              (local i32 i32 i32 i32 i32) (local $q i32) (local $ticks i32) (local $x f64)
              (loop {self.block(4)}
                (local.set $p (i32.add (local.get $p) (i32.const 4)))
                (br_if 0 (i32.lt_u (local.get $ticks) (i32.const 1500))))
              (i32.const 0) {total}))"""


@pytest.mark.parametrize("seed", range(4))
def test_rare_paths_leave_the_results_traps_and_fuel_of_the_interpreter(seed):
    module = wasm.Module(wasmtime.wat2wasm(RarePaths(seed).module()))
    interpreted, mixed = (module.instantiate(engine=engine) for engine in ("interpreter", EAGER))
    for arguments in [(0, 1), (100, -5), (65_300, 9), (65_490, 2), (-4, 0)]:
        assert outcome(mixed, *arguments) == outcome(interpreted, *arguments)
    assert 2 in module.code_for(EAGER).compiled
    assert not module.code_for(EAGER).log.refusals


TWO_MODES = """(module (memory (export "memory") 1)
    (func (export "f") (param $count i32) (param $is_odd i32) (result i32) (local $sum i32)
      (loop
        (if (i32.and (local.get $is_odd) (local.get $count))
          (then (local.set $sum (i32.add (i32.mul (i32.xor (i32.rotl (local.get $sum) (i32.const 3)) (i32.const 5))
                                                  (i32.const 7)) (i32.popcnt (local.get $count))))))
        (local.set $sum (i32.add (local.get $sum) (local.get $count)))
        (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
      (local.get $sum)))"""


def two_modes(engine, **options):
    module = wasm.Module(wasmtime.wat2wasm(TWO_MODES))
    return module.instantiate(engine=engine, **options), module.code_for(engine).native


def test_a_path_that_has_not_run_is_compiled_once_it_has():
    instance, native = two_modes(EAGER)
    instance.exports["f"](1000, 0)
    before = native.versions[0].visits.sum()
    assert outcome(instance, 1000, 1) == outcome(two_modes("interpreter")[0], 1000, 1)
    assert native.versions[0].visits.sum() > before


def test_exits_from_a_loop_use_no_stack_and_no_depth():
    instance, native = two_modes(
        dataclasses.replace(EAGER, sample_fuel=100_000), limits=Limits(depth=1, memory=1 << 20)
    )
    instance.exports["f"](500_000, 0)
    first = native.versions[0]
    native.install = lambda *_: None
    assert outcome(instance, 100_000, 1) == outcome(two_modes("interpreter")[0], 100_000, 1)
    assert first.loops and native.versions[0] is first


def test_a_later_process_starts_from_the_cached_part_and_adds_to_it(tmp_path):
    policy = dataclasses.replace(EAGER, cache=tmp_path)
    expected = [outcome(two_modes("interpreter")[0], 1000, mode) for mode in (0, 1)]
    covered = []
    for mode in (0, 1, 0):
        instance, native = two_modes(policy)
        instance.exports["f"](1, 0)
        covered.append(native.versions[0].visits.sum() if native.versions else 0)
        assert outcome(instance, 1000, mode) == expected[mode]
    assert covered[0] < covered[1] < covered[2]


def test_a_worker_that_has_forgotten_the_module_is_sent_it_again(monkeypatch):
    instances = [two_modes(EAGER) for _ in range(3)]
    replies, in_worker = [], compiling.in_worker
    for instance, _ in instances:
        instance.exports["f"](1000, 0)
    monkeypatch.setattr(compiling, "in_worker", lambda *order: replies.append(in_worker(*order)) or replies[-1])
    instances[0][0].exports["f"](1000, 1)
    assert [reply is None for reply in replies[:2]] == [True, False]


def test_a_function_that_is_too_large_whole_has_its_hot_part_compiled():
    cold = "(local.set $sum (i32.eqz (local.get $sum)))" * 200
    module = wasm.Module(wasmtime.wat2wasm(TWO_MODES.replace("(then ", f"(then {cold}")))
    policy = dataclasses.replace(EAGER, largest_function=20)
    assert module.instantiate(engine=policy).exports["f"](1000, 0) == 500_500
    assert module.code_for(policy).compiled == {0}


@pytest.mark.parametrize(
    ("body", "tests"),
    [
        ("(drop (i32.load P)) (drop (i32.load offset=8 P))", 1),
        ("(i32.store offset=8 P (i32.const 1)) (drop (i32.load (i32.add P (i32.const 8))))", 1),
        ("(i32.store offset=8 P (i32.const 1)) (drop (i32.load (i32.add P (i32.const 9))))", 2),
        ("(i32.store offset=8 P (i32.const 1)) (drop (i32.load (i32.add P (i32.const -4))))", 2),
        ("(i32.store P (i32.const 1)) (i32.store offset=8 P (i32.const 2))", 2),
        ("(i32.load P) (i32.div_u (i32.const 0)) (i32.load offset=8 P) drop drop", 2),
        ("(drop (i32.load P)) (loop (br_if 0 (local.tee 0 (i32.load P))))", 2),
        ("(if (i32.and P (i32.const 1)) (then (drop (i64.load P)))) (drop (i64.load P))", 2),
        ("(drop (i32.load (i32.const 65532)))", 0),
        ("(drop (i32.load (i32.const 65533)))", 1),
    ],
)  # fmt: skip
def test_a_bounds_test_is_left_out_only_if_nothing_could_tell(body, tests):
    body = body.replace("P", "(local.get 0)")
    module = wasm.Module(wasmtime.wat2wasm(f'(memory (export "memory") 1) (func (export "f") (param i32) {body})'))
    interpreted, native = (module.instantiate(engine=engine) for engine in ("interpreter", "native"))
    for address in (0, 3, *range(65_522, 65_538), -4, -8):
        assert outcome(native, address) == outcome(interpreted, address)
    assert emit_unit(module.structure, [Part(0)]).count("icmp ugt") == tests
