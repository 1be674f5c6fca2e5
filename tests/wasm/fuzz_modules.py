"""Changes bytes of some modules, and takes each mutant through the validator, the translator and both tiers.

    python tests/wasm/fuzz_modules.py SEED COUNT

It prints how many mutants of each module ended in each way. Any disagreement is a failure, and so is a crash.
"""

import collections
import faulthandler
import random
import sys

import numpy as np
import wasmtime

from emberjit import Limits, ScriptError, TierPolicy, VerifyError, wasm
from emberjit.fusion.wasm.translation import translate

HEADER_SIZE = 8
LIMITS = Limits(fuel=20_000, memory=1 << 20, depth=100)
COMPILING = ["native", TierPolicy(threshold=0, sample_fuel=50, background=False)]

VARIED = """(module
  (type $step (func (param i32) (result i32)))
  (memory 1 2) (table $table 3 8 funcref) (global $total (mut i64) (i64.const 1))
  (data $text "passive") (data (i32.const 8) "active") (elem (i32.const 0) $twice $count) (elem $spare func $twice)
  (func $twice (type $step) (i32.shl (local.get 0) (i32.const 1)))
  (func $count (type $step) (local f64)
    (loop (local.set 1 (f64.add (local.get 1) (f64.convert_i32_s (i32.load8_u offset=8 (local.get 0)))))
      (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))
    (return_call $twice (i32.trunc_f64_s (local.get 1))))
  (func $pair (result i32 i64) (i32.const 3) (global.get $total))
  (func (export "f") (result i32)
    (memory.init $text (i32.const 1) (i32.const 2) (i32.const 3)) (data.drop $text)
    (memory.copy (i32.const 20) (i32.const 0) (i32.const 12)) (memory.fill (i32.const 40) (i32.const 7) (i32.const 9))
    (table.init $spare (i32.const 2) (i32.const 0) (i32.const 1))
    (drop (table.grow (table.get (i32.const 1)) (memory.grow (i32.const 1))))
    (block (block (call $pair) (global.set $total) (br_table 0 1 0)) (i64.store (i32.const 0) (global.get $total)))
    (call_indirect (type $step) (i32.const 5) (i32.const 3))))"""

BRANCHING = """(module (import "a" "b" (global $given funcref)) (import "a" "c" (func $host (param i64)))
  (type $two (func (param i32 i32) (result i32 i32))) (table 2 funcref) (table $others 1 externref) (memory 1)
  (elem funcref (global.get $given) (ref.func $host) (ref.null func)) (elem declare func $moves)
  (func $moves (type $two) (local i64 f32)
    (block $outer (result i32 i32) i32.const 1
      (block $inner (result i32 i32) i32.const 2 local.get 0 local.get 1
        (loop $again (type $two) (br_if $outer (i64.lt_s (local.get 2) (i64.const 0x100000000)))
          (br_table $inner $again $outer $inner (local.tee 1 (i32.load (i32.add (local.get 0) (local.get 1))))))
        drop)
      (if (type $two) (ref.is_null (ref.func $moves)) (then (return_call_indirect (type $two) (i32.const 1))))
      (select) (i32.const 3)))
  (func (param externref) (result i32)
    (table.fill $others
      (i32.const 0) (select (result externref) (local.get 0) (local.get 0) (i32.const 1)) (i32.const 1))
    (table.copy (i32.const 0) (i32.const 1) (table.size $others)) (elem.drop 0)
    (f32.store (i32.const 4) (f32.demote_f64 (f64.const 1.5)))
    memory.size i32.const 1 i32.const 2 i32.const 3 i32.const 4 i32.const 5 i32.const 6 i32.const 7 i32.const 8
    i32.const 9 call $moves i32.add (if (result i32) (then unreachable select) (else i32.const 1)) return))"""

THROWING = """(module
  (type $step (func (param i32) (result i32)))
  (tag $plain) (tag $one (param i32)) (tag $mixed (param i64 f32 funcref)) (tag $wrap (param exnref))
  (global $last (mut exnref) (ref.null exn)) (table $steps funcref (elem $choose $clean)) (table $saved 2 4 exnref)
  (func $choose (type $step)
    (block (block (block (block (br_table 0 1 2 3 (local.get 0))) (throw $plain)) (throw $one (i32.const 7)))
      (throw $mixed (i64.const 9) (f32.const 1.5) (ref.func $choose)))
    (i32.div_u (i32.const 12) (local.get 0)))
  (func $clean (type $step) (local exnref)
    (local.set 1 (block $caught (result exnref)
      (return (try_table (result i32) (catch_all_ref $caught) (call $choose (local.get 0))))))
    (global.set $last (local.get 1)) (table.set $saved (i32.const 1) (local.get 1))
    (throw_ref (local.get 1)))
  (func (export "f") (result i32) (local $round i32) (local $sum i32)
    (loop $again
      (local.set $round (i32.add (local.get $round) (i32.const 1)))
      (local.get $sum)
      (block $number (result i32)
        (block $several (result i64 f32 funcref exnref)
          (i32.sub (local.get $round) (i32.const 1))
          (try_table (type $step) (catch $one $number) (catch_ref $mixed $several)
            (try_table (type $step) (catch $plain $again) (call_indirect $steps (type $step) (i32.const 1))))
          (br $number))
        (table.grow $saved (i32.const 1)) drop drop drop i32.wrap_i64)
      (local.set $sum (i32.add))
      (br_if $again (i32.lt_u (local.get $round) (i32.const 5))))
    (table.copy $saved $saved (i32.const 0) (i32.const 2) (i32.const 1))
    (table.fill $saved (i32.const 1) (global.get $last) (i32.const 2))
    (block $end (try_table (catch_all $end)
      (throw_ref (block $inner (result exnref)
        (try_table (catch $wrap $inner) (throw $wrap (table.get $saved (i32.const 0)))) unreachable))))
    (local.get $sum)))"""

MEMORIES = """(module (memory $a 1 2) (memory $b 1 3) (memory $c 0) (table 9 funcref)
  (global $sum i64 (i64.sub (i64.mul (i64.const 6) (i64.const 7)) (i64.add (i64.const 1) (i64.const 2))))
  (data (memory $b) (i32.add (i32.const 3) (i32.mul (i32.const 2) (i32.const 4))) "second") (data $text "passive")
  (elem (i32.sub (i32.const 9) (i32.const 1)) $size)
  (func $size (result i32) (i32.add (memory.size $b) (memory.grow $c (i32.const 2))))
  (func (export "f") (result i64) (local i32)
    (drop (call_indirect (result i32) (i32.const 8)))
    (memory.init $c $text (i32.const 70000) (i32.const 1) (i32.const 5))
    (memory.copy $a $c (i32.const 4) (i32.const 70000) (i32.const 8))
    (memory.fill $b (i32.const 0) (i32.const 3) (i32.const 5))
    (drop (i64.atomic.rmw16.cmpxchg_u $b offset=2 (i32.const 0) (i64.const 0x303) (i64.const 9))) atomic.fence
    (i32.atomic.store8 $b (i32.const 5) (i32.atomic.rmw.sub $a (i32.const 4) (i32.const 1)))
    (loop (i32.store16 $c offset=9 (local.get 0) (i32.load8_s $b (i32.add (local.get 0) (i32.const 2))))
      (br_if 0 (i32.lt_u (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const 20))))
    (i64.add (i64.xor (i64.load $c (i32.const 16)) (i64.load $a (i32.const 2))) (global.get $sum))))"""

SEEDS = {"varied": VARIED, "branching": BRANCHING, "throwing": THROWING, "memories": MEMORIES}


def mutate(original, chance):
    data = bytearray(original)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at, other = chance.randrange(HEADER_SIZE, len(data)), chance.randrange(len(data))
        if chance.random() < 0.2:
            data[at : at + 3] = data[other : other + chance.choice([2, 3, 3, 4])]
        else:
            data[at] = chance.choice([chance.randrange(256), chance.randrange(4), data[other], data[at] ^ 1])
    return data


def translate_everything(data):
    """Takes a module through every kernel. Under EMBERJIT_CHECKED=1, a stray access ends the process."""
    try:
        module = wasm.Module(data).structure
    except VerifyError as error:
        assert 0 <= error.offset <= len(data)
        return 0
    for index in module.defined:
        module.name_of(index)
        made = translate(module, index, np.arange(len(module.types)), is_counted=index % 2, notes_origins=True)
        assert len(made.steps) == len(made.origins) > 0
        assert made.steps["a"].max() < made.header.slot_count
    return 1


def outcome(module, engine):
    """Returns how a module's `f` ends, with its result or its stack trace, and its fuel."""
    try:
        instance = module.instantiate(limits=LIMITS, engine=engine)
        call = instance.exports["f"]
    except (ScriptError, wasm.LinkError, KeyError) as error:
        return "not started", str(error)
    try:
        return "returned", repr(call()), instance.usage.fuel
    except (ScriptError, TypeError) as error:
        return type(error).__name__, str(error), instance.usage.fuel


def without_names(data):
    """Cuts off the name section, which comes last, so that every change falls on something that matters."""
    return bytes(data[: data.rindex(b"\0", 0, data.rindex(b"\4name"))])


def run_mutants(text, chance, count, native_share):
    """Runs each mutant that is accepted, which wasmtime must accept too, and counts the ways in which they end."""
    original = without_names(wasmtime.wat2wasm(text))
    config = wasmtime.Config()
    config.wasm_exceptions = True
    peer = wasmtime.Engine(config)
    endings = collections.Counter()
    for _ in range(count):
        data = mutate(original, chance)
        try:
            module = wasm.Module(data)
        except VerifyError:
            endings["refused"] += 1
            continue
        wasmtime.Module.validate(peer, data)
        translate_everything(data)
        interpreted = outcome(module, "interpreter")
        endings[interpreted[0]] += 1
        if chance.random() < native_share:
            assert outcome(module, chance.choice(COMPILING)) == interpreted, data.hex()
    return endings


if __name__ == "__main__":
    faulthandler.enable()
    for name, text in SEEDS.items():
        print(name, dict(run_mutants(text, random.Random(int(sys.argv[1])), int(sys.argv[2]), native_share=0.2)))
