"""Arithmetic, bitwise operators and numeric loops."""

import math
from collections.abc import Sequence
from typing import Final

from emberc.bytecode.opcodes import POP, decode
from emberc.ir.graph import Op, Operand
from emberc.ir.lowering import ARITHMETIC, BITWISE
from emberjit.abi import codes
from emberjit.abi.codes import NEXT
from emberjit.native.emission.calls import place
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import has_finished, run_kernel, slow_path
from emberjit.native.emission.ssa import STACK, Held, held
from emberjit.native.inference import arithmetic_type, result_types
from emberjit.native.types import ANY, BOOLEAN, FLOAT, INTEGER, NUMBER

_BITWISE: Final = {"band": "and", "bor": "or", "bxor": "xor"}
_ALWAYS_INLINE: Final = ("add", "sub", "mul", "div")
_LOOP_SLOTS: Final = 4


def _event(op: Op) -> int:
    event: int = getattr(codes, f"ON_{op.name.upper()}")
    return event


def _on_integers(e: Emitter, name: str, x: str, y: str) -> str:
    if name == "neg":
        return e.integer("sub", 0, x)
    if name not in ("mod", "idiv"):
        return e.integer(name, x, y)
    if not y.isdigit() or y == "0":
        e.require(e.compare("sgt", y, 0), "divisor not positive")
    elif int(y).bit_count() == 1:
        return e.integer("and", x, int(y) - 1) if name == "mod" else e.integer("ashr", x, int(y).bit_length() - 1)
    if name == "mod":
        rest = e.integer("srem", x, y)
        return e.integer("add", rest, e.integer("and", y, e.integer("ashr", rest, 63)))
    sign = e.integer("ashr", x, 63)
    return e.integer("xor", e.integer("udiv", e.integer("xor", x, sign), y), sign)


def _exact_reciprocal(constant: object) -> float | None:
    """Gives 1 / constant if that is a power of two, so that multiplying by it is the same as dividing."""
    if not isinstance(constant, int | float):
        return None
    divisor = float(constant)  # Lua rounds an integer first, where Python would divide by its exact value.
    return 1 / divisor if abs(math.frexp(divisor)[0]) == 0.5 and 1e-300 < abs(divisor) < 1e300 else None


def _divide(e: Emitter, x: Held, y: Held) -> str:
    if reciprocal := _exact_reciprocal(y.constant):
        return e.put(f"fmul double {e.as_float(x)}, {e.float_constant(reciprocal)}")
    return e.put(f"fdiv double {e.as_float(x)}, {e.as_float(y)}")


def _float_modulo(e: Emitter, x: str, y: str) -> str:
    magnitudes = (
        e.put(f"bitcast double {e.call('llvm.fabs.f64', 'double', f'double {each}')} to i64") for each in (x, y)
    )
    steps = e.integer("ashr", e.integer("sub", *magnitudes), 53)
    e.pay(e.select(e.compare("sgt", steps, 0), steps, 0))
    return e.call("ember_float_modulo", "double", f"double {x}", f"double {y}", attributes="memory(none)")


def _on_floats(e: Emitter, name: str, x: Held, y: Held) -> str:
    if name in ("div", "idiv"):
        return _divide(e, x, y) if name == "div" else e.call("llvm.floor.f64", "double", f"double {_divide(e, x, y)}")
    left, right = e.as_float(x), e.as_float(y)
    if name == "neg":
        return e.fenced(e.put(f"fneg double {e.fenced(left)}"))
    if name == "mod":
        return _float_modulo(e, left, right)
    if name == "pow" and y.constant != 2:
        return e.call("ember_float_power", "double", f"double {left}", f"double {right}", attributes="memory(none)")
    return e.put(f"fmul double {left}, {left}" if name == "pow" else f"f{name} double {left}, {right}")


def calculate(e: Emitter, name: str, x: Held, y: Held) -> Held:
    """Both are numbers."""
    types = arithmetic_type(name, x.types, y.types)
    if types != NUMBER:
        return held(
            types, _on_integers(e, name, x.payload, y.payload) if types == INTEGER else _on_floats(e, name, x, y)
        )
    floats, done, fuel = e.new_label(), Join(e, [NUMBER]), e.settle_fuel()
    e.go_unless(e.both(e.has_type(x, INTEGER), e.has_type(y, INTEGER)), floats, is_rare=False)
    done.arrive(held(INTEGER, _on_integers(e, name, x.payload, y.payload)))
    e.begin(floats)
    e.fuel = fuel
    done.arrive(held(FLOAT, _on_floats(e, name, x, y)))
    return done.enter()[0]


@emits(*ARITHMETIC, "neg", variants=("number",))
def _arithmetic_on_numbers(e: Emitter, op: Op) -> None:
    values = e.operands(op)
    e.give(op, calculate(e, op.name, values[0], values[-1]))


def _shift_left(e: Emitter, x: str, count: str) -> str:
    back = e.integer("sub", 0, count)
    right = e.select(e.compare("ult", back, 64), e.integer("lshr", x, back), 0)
    return e.select(e.compare("ult", count, 64), e.integer("shl", x, count), right)


def _combine_bits(e: Emitter, name: str, x: str, y: str) -> Held:
    if name in ("shl", "shr"):
        return held(INTEGER, _shift_left(e, x, y if name == "shl" else e.integer("sub", 0, y)))
    return held(INTEGER, e.integer("xor", x, -1) if name == "bnot" else e.integer(_BITWISE[name], x, y))


@emits(*BITWISE, "bnot", variants=("number",))
def _bitwise_on_integers(e: Emitter, op: Op) -> None:
    values = e.operands(op)
    e.give(op, _combine_bits(e, op.name, values[0].payload, values[-1].payload))


@emits(*ARITHMETIC, *BITWISE, "neg", "bnot", variants=("", "plain"))
def _any_operator(e: Emitter, op: Op) -> None:
    """Without feedback, the commonest case is still tried in place."""
    values, is_bitwise = e.operands(op), op.name in BITWISE or op.name == "bnot"
    x, y, usual = values[0], values[-1], INTEGER if is_bitwise or op.name in ("mod", "idiv") else NUMBER
    rare, done, fuel = e.new_label(), Join(e, [ANY]), e.settle_fuel()
    if x.types & usual and y.types & usual and op.name != "pow":
        e.go_unless(e.both(e.has_type(x, usual), e.has_type(y, usual)), rare)
        if op.name in ("mod", "idiv"):
            e.go_unless(e.compare("sgt", y.payload, 0), rare)
        left, right = e.with_type(x, x.types & usual), e.with_type(y, y.types & usual)
        done.arrive(
            _combine_bits(e, op.name, x.payload, y.payload) if is_bitwise else calculate(e, op.name, left, right)
        )
        e.begin(rare)
        e.fuel = fuel
    done.arrive(slow_path(e, op, "bitwise" if is_bitwise else "arithmetic", (x, y), _event(op)))
    e.give(op, *done.enter())


def _prepare_integers(e: Emitter, start: Held, limit: Held, step: Held) -> tuple[Held, ...]:
    """As in the interpreter, the limit becomes the counter's exact last value."""
    if step.constant in (1, -1):
        runs = e.compare("sle" if step.constant == 1 else "sge", start.payload, limit.payload)
        return start, limit, step, start, e.boolean(runs)
    e.require(e.compare("ne", step.payload, 0), "step of zero")
    sign = e.integer("or", e.integer("ashr", step.payload, 63), 1)
    distance = e.integer("mul", e.integer("sub", limit.payload, start.payload), sign)
    excess = e.integer("urem", distance, e.integer("mul", step.payload, sign))
    last = held(INTEGER, e.integer("sub", limit.payload, e.integer("mul", excess, sign)))
    rising, falling = (e.compare(relation, start.payload, limit.payload) for relation in ("sle", "sge"))
    return start, last, step, start, e.boolean(e.select(e.compare("sgt", step.payload, 0), rising, falling, "i1"))


@emits("for_prepare")
def _for_prepare(e: Emitter, op: Op) -> None:
    values, top = e.operands(op), e.origin.top
    if all(value.types == INTEGER for value in values):
        e.give(op, *_prepare_integers(e, *values))
        return
    place(e, top, values)
    status = run_kernel(e, "prepare_loop", [f"ptr {e.slot(top)}"], 0, 0)
    e.require(has_finished(e, status), "slow path")
    e.test_fuel()
    *types, _ = result_types(op, [value.types for value in values])
    state = (e.value_at(e.slot(top + index), STACK, each) for index, each in enumerate(types))
    e.give(op, *state, e.boolean(e.compare("eq", status, NEXT)))


def _step_integers(e: Emitter, counter: Held, limit: Held, step: Held) -> tuple[Held, Held]:
    stepped = e.integer("add", counter.payload, e.bits(step))
    return held(INTEGER, stepped), e.boolean(e.compare("ne", counter.payload, e.bits(limit)))


def _step_floats(e: Emitter, *state: Held) -> tuple[Held, Held]:
    counter, limit, step = (e.with_type(value, FLOAT).payload for value in state)
    stepped, rises = e.put(f"fadd double {counter}, {step}"), e.compare("ogt", step, "0.0", "double")
    under, over = (e.compare(relation, stepped, limit, "double") for relation in ("ole", "oge"))
    return held(FLOAT, stepped), e.boolean(e.select(rises, under, over, "i1"))


def require_prepared(e: Emitter, state: Sequence[Operand]) -> None:
    """Hand-written code may not have given a loop's counter, limit and step one type."""
    counter, *others = map(e.read, state)
    for other in others:
        e.require(e.compare("eq", counter.tag, other.tag), "loop not prepared")


def _drops_its_slots(e: Emitter) -> bool:
    opcode, count, _ = decode(int(e.job.program.code[e.origin.offset + 1]))
    return opcode == POP and count >= _LOOP_SLOTS


@emits("for_step")
def _for_step(e: Emitter, op: Op) -> None:
    if op.origin not in e.prepared_steps:
        require_prepared(e, op.operands)
    counter, limit, step = e.operands(op)
    counter = e.expect(counter, NUMBER)
    if counter.types != NUMBER:
        stepped, goes_on = (_step_integers if counter.types == INTEGER else _step_floats)(e, counter, limit, step)
    else:
        floats, done = e.new_label(), Join(e, [NUMBER, BOOLEAN])
        e.go_unless(e.has_type(counter, INTEGER), floats)
        done.arrive(*_step_integers(e, counter, limit, step))
        e.begin(floats)
        done.arrive(*_step_floats(e, counter, limit, step))
        stepped, goes_on = done.enter()
    if not _drops_its_slots(e):
        # The interpreter does not take the last step, and what follows could tell.
        e.require(e.is_true(goes_on), "end of a loop", is_routine=True)
    e.give(op, stepped, stepped, goes_on)
