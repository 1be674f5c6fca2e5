"""Native code reasons about constants, and must come to the interpreter's results, bit for bit."""

import itertools
import random
import struct

import pytest
import wasmtime
from observing import BLIND, assert_same, eager

import emberjit as ej

INTEGERS = [0, 1, -1, 2, -2, 3, 63, 64, -63, -64, 1 << 31, 1 << 32, 1 << 62, -(1 << 63), (1 << 63) - 1]
INTEGERS += [sign * ((1 << power) + off) for sign in (1, -1) for power in (53, 54, 62) for off in (-1, 0, 1)]
FLOATS = "0.0 (-0.0) 1.0 (-1.0) 2.0 0.5 0.1 3.0 1e999 (-1e999) 5e-324 0x1p-1022 0x1p-1023 0x1p1023 0x1p53 0x1p63"
# A hexadecimal literal wraps around, so it is a constant even when it is negative.
CONSTANTS = [f"0x{number % (1 << 64):x}" for number in INTEGERS] + [*FLOATS.split(), "(-0x1p63)", "(0/0)", "(-(0/0))"]
FOLDED = ["(i - i)", "(i - i - 1)", "(i // i)", "math.sqrt(i - i)", "math.abs(i * 0)"]
"""The emitter takes these for variables, but LLVM can work them out."""
OPERATORS = "+ - * / // % ^ < <= > >= == ~= & | ~ << >>".split()
FUNCTIONS = "- ~ math.floor math.ceil math.abs math.sqrt math.sin math.log ('abc'):byte".split()

POLICIES = pytest.mark.parametrize(
    "policy",
    [ej.TierPolicy(at_first_call=True, background=False), eager(llvm_level=1), eager(llvm_level=2)],
    ids=["blind", "quick passes", "full passes"],
)

DRIVER = """
local function bits(ok, v)
  return math.type(v) == "float" and ("%%016x"):format(("i8"):unpack(("d"):pack(v))) or tostring(v)
end
local values = {%s}
for _, case in ipairs {%s} do
  for _, x in ipairs(values) do print(bits(pcall(case, x, 3))) end
end"""


def random_case(choose):
    constant, other = choose(CONSTANTS), choose(CONSTANTS + FOLDED * 4)
    left, right = choose([("x", constant), (constant, "x"), ("x", other), (constant, other), (other, constant)])
    operator = choose(OPERATORS)
    if operator in "+*" and "0/0" in left + right:
        operator = "-"  # The sign of a sum or product of two NaNs is left open.
    return choose(
        [
            *[f"return {left} {operator} {right}"] * 5,
            f"return {choose(FUNCTIONS)}({other})",
            f"return math.{choose(['min', 'max'])}({left}, {right})",
            f"local t = {{1, 2, 3}} t[{other}] = x return t[{constant}] or #t",
            f"local n, v = 0 for j = {left}, {right}, {other} do n, v = n + 1, j if n == 3 then break end end return v",
        ]
    )


def assert_cases_agree(cases, values, policy):
    """Each case runs until it is hot, where it can without an error, and then on every value."""
    functions = ", ".join(f"hot(function(x, i) {case} end)" for case in cases)
    warming = (
        f"local function hot(f) for _ = 1, 3000 do if not pcall(f, {values[0]}, 3) then break end end return f end"
    )
    source = warming + DRIVER % (", ".join(values), functions)
    seen, _ = assert_same(source, policy, runs=1, limits=ej.Limits(fuel=100_000_000))
    assert seen.error is None


@POLICIES
@pytest.mark.parametrize("seed", range(2))
def test_random_uses_of_edge_constants(seed, policy):
    choose = random.Random(seed).choice
    assert_cases_agree([random_case(choose) for _ in range(40)], [["5", "0.25"][seed % 2], *CONSTANTS], policy)


@POLICIES
def test_an_integer_divisor_is_rounded_first(policy):
    divisors = [(1 << 53) + 1, (1 << 54) - 1, (1 << 62) + 511, (1 << 63) - 1, (1 << 63) + 1]
    cases = [f"return x {operator} 0x{divisor:x}" for divisor in divisors for operator in ("/", "//")]
    assert_cases_agree(cases, ["1.0", "3.0", "0x1p62", "1"], policy)


@POLICIES
def test_a_nan_keeps_its_sign_where_llvm_knows_an_integer(policy):
    cases = [f"return {left} / {right}" for left, right in itertools.product(FOLDED[::3], repeat=2)]
    cases += ["return x * (i - i - 1)", "return x / (i - i - 1)", "return x - (i - i)", "return math.sqrt(i - i - 1)"]
    assert_cases_agree(cases, ["1.5", "0/0", "-(0/0)", "(('d'):unpack(('i8'):pack(0x7ff0000000000001)))"], policy)


def test_blind_code_without_passes_agrees():
    choose = random.Random(99).choice
    assert_cases_agree([random_case(choose) for _ in range(40)], CONSTANTS, BLIND)


@pytest.mark.parametrize(("kind", "whole", "form"), [("f32", "i32", "<fi"), ("f64", "i64", "<dq")])
def test_webassembly_floats_agree(kind, whole, form):
    def bits(number):
        return struct.unpack(form[::2], struct.pack(form[:2], number))[0]

    constants = [f"(F.const {each})" for each in "0 -0 1 -1 2 0.1 inf -inf 0x1p-127 0x1p127".split()]
    constants += [
        "(local.get 1)",
        "(F.sub (F.const 3) (F.const 2))",
        "(F.floor (F.const -0.5))",
        "(F.convert_i32_s (i32.const -1))",
        f"(F.reinterpret_I (I.const {bits(1)}))",
        f"(I.store (i32.const 0) (I.const {bits(1)})) (F.load (i32.const 0))",
    ]
    x, choose = "(F.reinterpret_I (local.get 0))", random.Random(0).choice
    cases = [f"{x} {each} F.{verb}" for each in constants for verb in ("sub", "mul", "div")]
    cases += [f"{choose(constants)} {choose(constants)} F.{choose(['sub', 'mul', 'div', 'min'])}" for _ in range(30)]
    cases += ["(F.div (F.const 0) (local.get 1))", "(F.sqrt (F.const -2))", f"(F.sub (F.const 2) (F.neg {x}))"]
    body = " ".join(f"(I.reinterpret_F (block (result F) {case}))" for case in cases)
    text = f'(module (memory 1) (func (export "f") (param I) (result {"I " * len(cases)}) (local F) {body}))'
    module = ej.wasm.Module(bytes(wasmtime.wat2wasm(text.replace("F", kind).replace("I", whole))))
    interpreted, native = (module.instantiate(engine=engine).exports["f"] for engine in ("interpreter", "native"))
    signalling = bits(float("inf")) + 1
    for argument in (signalling, 1, *map(bits, (0.0, -0.0, 1.5, float("inf"), float("nan"), -float("nan")))):
        assert dict(zip(cases, native(argument), strict=True)) == dict(zip(cases, interpreted(argument), strict=True))
