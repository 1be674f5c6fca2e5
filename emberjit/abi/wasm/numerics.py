"""Defines each numeric instruction as LLVM text. Both the interpreter and native code are made from it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final

from emberc.wasm.operations import INTEGER_RELATIONS, Numeric
from emberjit.abi.wasm.layout import NOT_A_NUMBER, OVERFLOW, ZERO_DIVISOR

Put = Callable[[str], str]
"""Adds an instruction, and gives the name of its result."""

LLVM_TYPES: Final = {
    "i32": "i32",
    "i64": "i64",
    "f32": "float",
    "f64": "double",
    "funcref": "i64",
    "externref": "i64",
    "exnref": "i64",
}

# A recipe is a list of instructions, with these blanks:
#   {x}, {y}   the operands                  {0}, {1}, ...  the results of its earlier instructions
#   {t}, {s}   the LLVM types that it works in and that its source has
#   {r}, {p}   the WebAssembly types of its result and its parameter, which end the names of LLVM's intrinsics
#   {mask}     the width in bits less one, since a shift's count wraps around
_BOTH: Final = "{t} {x}, {y}"
_AS_NUMBER: Final = "zext i1 {0} to i32"
_INTEGER_RECIPES: Final = {
    **{verb: [f"{verb} {_BOTH}"] for verb in ("add", "sub", "mul", "and", "or", "xor")},
    **{verb: [f"{own} {_BOTH}"] for verb, own in (("div_s", "sdiv"), ("div_u", "udiv"), ("rem_u", "urem"))},
    **{
        verb: ["and {t} {y}, {mask}", own + " {t} {x}, {0}"]
        for verb, own in (("shl", "shl"), ("shr_s", "ashr"), ("shr_u", "lshr"))
    },
    # "lt_s" is LLVM's "slt".
    **{verb: [f"icmp {verb[3:]}{verb[:2]} {_BOTH}", _AS_NUMBER] for verb in INTEGER_RELATIONS},
    **{f"extend{n}_s": [f"trunc {{t}} {{x}} to i{n}", f"sext i{n} {{0}} to {{t}}"] for n in (8, 16, 32)},
    # The least integer by -1 overflows in LLVM. A divisor of 1 gives the same remainder, 0.
    "rem_s": ["icmp eq {t} {y}, -1", "select i1 {0}, {t} 1, {t} {y}", "srem {t} {x}, {1}"],
    "rotl": ["call {t} @llvm.fshl.{r}({t} {x}, {t} {x}, {t} {y})"],
    "rotr": ["call {t} @llvm.fshr.{r}({t} {x}, {t} {x}, {t} {y})"],
    "clz": ["call {t} @llvm.ctlz.{r}({t} {x}, i1 false)"],
    "ctz": ["call {t} @llvm.cttz.{r}({t} {x}, i1 false)"],
    "popcnt": ["call {t} @llvm.ctpop.{r}({t} {x})"],
    "wrap_": ["trunc {s} {x} to {t}"],
    "extend__s": ["sext {s} {x} to {t}"],
    "extend__u": ["zext {s} {x} to {t}"],
}
_FLOAT_RECIPES: Final = {
    **{verb: [f"f{verb} {_BOTH}"] for verb in ("add", "sub", "mul", "div")},
    **{
        verb: [f"fcmp {'u' if verb == 'ne' else 'o'}{verb} {{s}} {{x}}, {{y}}", _AS_NUMBER]
        for verb in ("eq", "ne", "lt", "gt", "le", "ge")
    },
    **{
        verb: [f"call {{t}} @llvm.{own}.{{r}}({{t}} {{x}})"]
        for verb, own in {"abs": "fabs", "nearest": "roundeven", "ceil": "ceil", "floor": "floor"}.items()
    },
    **{verb: [f"call {{t}} @llvm.{verb}.{{r}}({{t}} {{x}})"] for verb in ("trunc", "sqrt")},
    **{  # The sum quietens a signalling NaN, which LLVM's own might pass on.
        verb: [
            f"call {{t}} @llvm.{verb}imum.{{r}}({{t}} {{x}}, {{t}} {{y}})",
            f"fadd {_BOTH}",
            f"fcmp uno {_BOTH}",
            "select i1 {2}, {t} {1}, {t} {0}",
        ]
        for verb in ("min", "max")
    },
    "neg": ["fneg {t} {x}"],
    "copysign": ["call {t} @llvm.copysign.{r}({t} {x}, {t} {y})"],
}
_CONVERSION_RECIPES: Final = {
    **{f"trunc__{sign}": [f"fpto{sign}i {{s}} {{x}} to {{t}}"] for sign in "su"},
    **{f"trunc_sat__{sign}": [f"call {{t}} @llvm.fpto{sign}i.sat.{{r}}.{{p}}({{s}} {{x}})"] for sign in "su"},
    **{f"convert__{sign}": [f"{sign}itofp {{s}} {{x}} to {{t}}"] for sign in "su"},
    "promote_": ["fpext {s} {x} to {t}"],
    # Without the fence a promotion and a demotion would cancel, and leave a NaN signalling.
    "demote_": ["call {s} @llvm.arithmetic.fence.{p}({s} {x})", "fptrunc {s} {0} to {t}"],
    "reinterpret_": ["bitcast {s} {x} to {t}"],
}


def _verb(numeric: Numeric) -> str:
    """Returns the key of a recipe, which is the name without its types: "trunc__s" for "i32.trunc_f64_s"."""
    return numeric.name[4:].replace(numeric.parameters[0], "")


def compute(put: Put, numeric: Numeric, operands: Sequence[str]) -> str:
    """Emits an instruction, and returns its result. The operands must have passed `trap_conditions`."""
    source = numeric.parameters[0]
    result = numeric.result
    verb = _verb(numeric)
    recipe = _CONVERSION_RECIPES.get(verb) or (_INTEGER_RECIPES if source[0] == "i" else _FLOAT_RECIPES)[verb]
    own = LLVM_TYPES[source if verb in INTEGER_RELATIONS else result]
    words = {"t": own, "s": LLVM_TYPES[source], "r": result, "p": source, "mask": int(result[1:]) - 1}
    results: list[str] = []
    for line in recipe:
        results.append(put(line.format(*results, x=operands[0], y=operands[-1], **words)))
    return results[-1]


def trap_conditions(put: Put, numeric: Numeric, operands: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Emits the test of each condition on which an instruction traps, and yields it with the trap."""
    source = numeric.parameters[0]
    verb = _verb(numeric)
    x = operands[0]
    y = operands[-1]
    kind = LLVM_TYPES[source]
    half_range = 1 << (int(numeric.result[1:]) - 1)
    if verb.startswith(("div_", "rem_")):
        yield put(f"icmp eq {kind} {y}, 0"), ZERO_DIVISOR
    if verb == "div_s":
        is_least = put(f"icmp eq {kind} {x}, {-half_range}")
        negates = put(f"icmp eq {kind} {y}, -1")
        yield put(f"and i1 {is_least}, {negates}"), OVERFLOW
    if verb.startswith("trunc__"):
        yield put(f"fcmp uno {kind} {x}, {x}"), NOT_A_NUMBER
        least = -half_range if verb.endswith("s") else 0
        whole = put(f"call {kind} @llvm.trunc.{source}({kind} {x})")
        yield put(f"fcmp olt {kind} {whole}, {least}.0"), OVERFLOW
        yield put(f"fcmp oge {kind} {whole}, {least + 2 * half_range}.0"), OVERFLOW


def from_word(put: Put, kind: str, word: str) -> str:
    """Emits the conversion of a slot's word to a typed value."""
    bits = put(f"trunc i64 {word} to i32") if kind.endswith("32") else word
    return put(f"bitcast i{kind[1:]} {bits} to {LLVM_TYPES[kind]}") if kind in ("f32", "f64") else bits


def to_word(put: Put, kind: str, value: str) -> str:
    """Emits the conversion of a typed value to a slot's word."""
    bits = put(f"bitcast {LLVM_TYPES[kind]} {value} to i{kind[1:]}") if kind in ("f32", "f64") else value
    return put(f"zext i32 {bits} to i64") if kind.endswith("32") else bits
