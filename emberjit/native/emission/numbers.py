"""Emits arithmetic, bitwise operators and numeric loops."""

import functools
import math
from collections.abc import Sequence
from typing import Final, Self

from emberc.bytecode.opcodes import POP, decode
from emberc.ir.graph import Op, Operand
from emberc.operators import BITWISE, OPERATORS, Operator
from emberjit.abi.codes import NEXT
from emberjit.native.effects import RESULT
from emberjit.native.emission.calls import place
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import has_finished, run_kernel, slow_path
from emberjit.native.emission.ssa import STACK, SsaValue, ssa_value
from emberjit.native.inference import operator_type, result_types
from emberjit.native.types import ANY, BOOLEAN, FLOAT, INTEGER, NUMBER
from emberkit.expressions import Expression

_FLOAT_KERNELS: Final = {"mod": "ember_float_modulo", "pow": "ember_float_power"}
_RELATIONS: Final = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq"}
_LOOP_SLOTS: Final = 4


def _exact_reciprocal(constant: object) -> float | None:
    """Returns 1 / constant if that is a power of two, so that multiplying by it is the same as dividing."""
    if not isinstance(constant, int | float):
        return None
    divisor = float(constant)  # Lua rounds an integer first, where Python would divide by its exact value.
    return 1 / divisor if abs(math.frexp(divisor)[0]) == 0.5 and 1e-300 < abs(divisor) < 1e300 else None


class _Scalar(Expression):
    """An operand of a recipe, as the emitter names it. A float constant's value is hidden from LLVM, but not here."""

    def __init__(self, emitter: Emitter, text: str, kind: str = "i64", constant: object = None) -> None:
        self._emitter = emitter
        self.text = text
        self.kind = kind
        self.constant = constant
        self.is_float = kind == "double"

    def _wrap(self, text: str, kind: str | None = None) -> Self:
        return type(self)(self._emitter, text, kind or self.kind)

    def like(self, other: Self | float) -> Self:
        if isinstance(other, Expression):
            return other
        return self._wrap(self._emitter.float_constant(other) if self.is_float else str(other))

    def apply(self, instruction: str, other: Self | float) -> Self:
        right = self.like(other)
        if instruction == "fdiv" and (reciprocal := _exact_reciprocal(right.constant)):
            return self * reciprocal
        return self._wrap(self._emitter.put(f"{instruction} {self.kind} {self.text}, {right.text}"))

    def intrinsic(self, name: str, *others: Self | float) -> Self:
        texts = self.text, *(self.like(each).text for each in others)
        return self._wrap(self._emitter.call(f"llvm.{name}.f64", "double", *(f"double {each}" for each in texts)))

    def compare(self, relation: str, other: Self | float) -> Self:
        prefix = "o" if self.is_float else "" if relation == "==" else "s"
        predicate = prefix + _RELATIONS[relation]
        return self._wrap(self._emitter.compare(predicate, self.text, self.like(other).text, self.kind), "i1")

    def is_below(self, limit: int) -> Self:
        return self._wrap(self._emitter.compare("ult", self.text, limit), "i1")

    def choose(self, chosen: Self, otherwise: Self | float) -> Self:
        return chosen._wrap(self._emitter.select(self.text, chosen.text, chosen.like(otherwise).text, chosen.kind))

    @property
    def bits(self) -> Self:
        return self._wrap(self._emitter.put(f"bitcast {self.kind} {self.text} to i64"), "i64")

    def __neg__(self) -> Self:
        if not self.is_float:
            return self.like(0) - self
        return self._wrap(self._emitter.fenced(self._emitter.put(f"fneg double {self._emitter.fenced(self.text)}")))


def _remainder(emitter: Emitter, operator: Operator, x: _Scalar, y: _Scalar) -> SsaValue:
    """Computes `x % y` for a positive variable. An index that wraps is mostly in range, and needs no division."""
    assert operator.by_positive
    divides = emitter.new_label()
    done = Join(emitter, [INTEGER])
    emitter.go_unless(emitter.compare("ult", x.text, y.text), divides, is_rare=False)
    done.arrive(ssa_value(INTEGER, x.text))
    emitter.begin(divides)
    done.arrive(ssa_value(INTEGER, operator.by_positive(x, y).text))
    return done.enter()[0]


def _on_integers(emitter: Emitter, operator: Operator, values: Sequence[SsaValue]) -> SsaValue:
    """Applies an operator to integers. A division leaves native code unless its divisor is positive."""
    operands = [_Scalar(emitter, value.payload) for value in values]
    if operator.by_positive:
        x, y = operands
        if not y.text.isdigit() or y.text == "0":
            emitter.require((y > 0).text, "divisor not positive")
            if operator.name == "mod":
                return _remainder(emitter, operator, x, y)
        elif (divisor := int(y.text)).bit_count() == 1:
            # Division by a power of two splits the bits: the low ones are the remainder, and the rest the quotient.
            return ssa_value(
                INTEGER, (x & divisor - 1 if operator.name == "mod" else x >> divisor.bit_length() - 1).text
            )
    recipe = operator.by_positive or operator.on_integers
    assert recipe
    return ssa_value(INTEGER, recipe(*operands).text)


def _on_floats(emitter: Emitter, operator: Operator, values: Sequence[SsaValue]) -> SsaValue:
    operands = [_Scalar(emitter, emitter.as_float(value), "double", value.constant) for value in values]
    if operator.float_fuel:
        emitter.pay(operator.float_fuel(*operands).text)
    if operator.on_floats:
        return ssa_value(FLOAT, operator.on_floats(*operands).text)
    x, y = operands
    if operator.name == "pow" and y.constant == 2:
        return ssa_value(FLOAT, (x * x).text)
    kernel = _FLOAT_KERNELS[operator.name]
    return ssa_value(
        FLOAT, emitter.call(kernel, "double", f"double {x.text}", f"double {y.text}", attributes="memory(none)")
    )


def _calculate(emitter: Emitter, operator: Operator, values: Sequence[SsaValue]) -> SsaValue:
    """Applies an operator to numbers, with a branch if their types do not settle that of the result."""
    x, y = values[0], values[-1]
    types = operator_type(operator, x.types, y.types)
    if types != NUMBER:
        return (_on_integers if types == INTEGER else _on_floats)(emitter, operator, values)
    floats = emitter.new_label()
    done = Join(emitter, [NUMBER])
    fuel = emitter.settle_fuel()
    emitter.go_unless(emitter.both_have_type(x, y, INTEGER), floats, is_rare=False)
    done.arrive(_on_integers(emitter, operator, values))
    emitter.begin(floats)
    emitter.fuel = fuel
    done.arrive(_on_floats(emitter, operator, values))
    return done.enter()[0]


@emits(*OPERATORS, variants=("number",))
def _operator_on_numbers(emitter: Emitter, op: Op) -> SsaValue:
    values = emitter.operands(op)
    calculate = functools.partial(_calculate, emitter, OPERATORS[op.name], values)
    if operator_type(OPERATORS[op.name], values[0].types, values[-1].types) != INTEGER:
        return calculate()
    # With one name for a key that is worked out twice, what is known of its element serves both.
    return emitter.recall((RESULT, " ".join(value.payload for value in values), op.name), calculate)


@emits(*OPERATORS, variants=("", "plain"))
def _any_operator(emitter: Emitter, op: Op) -> list[SsaValue]:
    """Emits an operator whose operands may be anything: the commonest case in place, and the rest by the slow path."""
    operator = OPERATORS[op.name]
    values = emitter.operands(op)
    x, y = values[0], values[-1]
    usual = INTEGER if op.name in BITWISE or operator.by_positive else NUMBER
    rare = emitter.new_label()
    done = Join(emitter, [ANY])
    fuel = emitter.settle_fuel()
    if x.types & usual and y.types & usual and op.name != "pow":
        emitter.go_unless(emitter.both_have_type(x, y, usual), rare)
        if operator.by_positive:
            emitter.go_unless(emitter.compare("sgt", y.payload, 0), rare)
        done.arrive(_calculate(emitter, operator, [emitter.with_type(value, value.types & usual) for value in values]))
        emitter.begin(rare)
        emitter.fuel = fuel
    done.arrive(slow_path(emitter, op, "bitwise" if op.name in BITWISE else "arithmetic", (x, y), operator.event))
    return done.enter()


def _prepare_integers(emitter: Emitter, start: SsaValue, limit: SsaValue, step: SsaValue) -> tuple[SsaValue, ...]:
    """Starts a loop over integers. As in the interpreter, the limit becomes the counter's exact last value."""
    if step.constant in (1, -1):
        runs = emitter.compare("sle" if step.constant == 1 else "sge", start.payload, limit.payload)
        return start, limit, step, start, emitter.boolean(runs)
    emitter.require(emitter.compare("ne", step.payload, 0), "step of zero")
    # The shift gives 0 or -1, so this is the step's sign: 1 or -1.
    sign = emitter.integer("or", emitter.integer("ashr", step.payload, 63), 1)
    distance = emitter.integer("mul", emitter.integer("sub", limit.payload, start.payload), sign)
    excess = emitter.integer("urem", distance, emitter.integer("mul", step.payload, sign))
    exact = emitter.integer("sub", limit.payload, emitter.integer("mul", excess, sign))
    # If LLVM's strength reduction can see how this was made, it divides again in every pass of the loop.
    hidden = emitter.fenced(emitter.put(f"bitcast i64 {exact} to double"))
    last = ssa_value(INTEGER, emitter.put(f"bitcast double {hidden} to i64"))
    rising, falling = (emitter.compare(relation, start.payload, limit.payload) for relation in ("sle", "sge"))
    return (
        start,
        last,
        step,
        start,
        emitter.boolean(emitter.select(emitter.compare("sgt", step.payload, 0), rising, falling, "i1")),
    )


@emits("for_prepare")
def _for_prepare(emitter: Emitter, op: Op) -> tuple[SsaValue, ...]:
    values = emitter.operands(op)
    top = emitter.origin.top
    if all(value.types == INTEGER for value in values):
        return _prepare_integers(emitter, *values)
    place(emitter, top, values)
    status = run_kernel(emitter, "prepare_loop", [f"ptr {emitter.slot(top)}"], 0, 0)
    emitter.require(has_finished(emitter, status), "slow path")
    emitter.test_fuel()
    *types, _ = result_types(op, [value.types for value in values])
    state = (emitter.value_at(emitter.slot(top + index), STACK, each) for index, each in enumerate(types))
    return *state, emitter.boolean(emitter.compare("eq", status, NEXT))


def _step_integers(emitter: Emitter, counter: SsaValue, limit: SsaValue, step: SsaValue) -> tuple[SsaValue, SsaValue]:
    stepped = emitter.integer("add", counter.payload, emitter.bits(step))
    return ssa_value(INTEGER, stepped), emitter.boolean(emitter.compare("ne", counter.payload, emitter.bits(limit)))


def _step_floats(emitter: Emitter, *state: SsaValue) -> tuple[SsaValue, SsaValue]:
    counter, limit, step = (emitter.with_type(value, FLOAT).payload for value in state)
    stepped = emitter.put(f"fadd double {counter}, {step}")
    rises = emitter.compare("ogt", step, "0.0", "double")
    under, over = (emitter.compare(relation, stepped, limit, "double") for relation in ("ole", "oge"))
    return ssa_value(FLOAT, stepped), emitter.boolean(emitter.select(rises, under, over, "i1"))


def require_prepared(emitter: Emitter, state: Sequence[Operand]) -> None:
    """Guards that a loop's counter, limit and step have one type, which hand-written code need not ensure."""
    counter, *others = map(emitter.read, state)
    for other in others:
        emitter.require(emitter.compare("eq", counter.tag, other.tag), "loop not prepared")


def _drops_its_slots(emitter: Emitter) -> bool:
    """Tells whether the loop's slots are popped right after it, so that nothing can read them."""
    opcode, count, _ = decode(int(emitter.job.program.code[emitter.origin.offset + 1]))
    return opcode == POP and count >= _LOOP_SLOTS


@emits("for_step")
def _for_step(emitter: Emitter, op: Op) -> tuple[SsaValue, ...]:
    if op.origin not in emitter.prepared_steps:
        require_prepared(emitter, op.operands)
    counter, limit, step = emitter.operands(op)
    counter = emitter.expect(counter, NUMBER)
    if counter.types != NUMBER:
        stepped, goes_on = (_step_integers if counter.types == INTEGER else _step_floats)(emitter, counter, limit, step)
    else:
        floats = emitter.new_label()
        done = Join(emitter, [NUMBER, BOOLEAN])
        emitter.go_unless(emitter.has_type(counter, INTEGER), floats)
        done.arrive(*_step_integers(emitter, counter, limit, step))
        emitter.begin(floats)
        done.arrive(*_step_floats(emitter, counter, limit, step))
        stepped, goes_on = done.enter()
    if not _drops_its_slots(emitter):
        # The interpreter does not take the last step, and what follows could tell.
        emitter.require(emitter.is_true(goes_on), "end of a loop", is_routine=True)
    return stepped, stepped, goes_on
