"""Arithmetic, bitwise operators and numeric loops."""

import math
from collections.abc import Sequence
from typing import Final, Self

from emberc.bytecode.opcodes import POP, decode
from emberc.ir.graph import Op, Operand
from emberc.operators import BITWISE, OPERATORS, Operator
from emberjit.abi.codes import NEXT
from emberjit.native.emission.calls import place
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import has_finished, run_kernel, slow_path
from emberjit.native.emission.ssa import STACK, Held, held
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

    def __init__(self, e: Emitter, text: str, kind: str = "i64", constant: object = None) -> None:
        self._emitter = e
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


def _on_integers(e: Emitter, operator: Operator, values: Sequence[Held]) -> Held:
    """Applies an operator to integers. A division leaves native code unless its divisor is positive."""
    operands = [_Scalar(e, value.payload) for value in values]
    if operator.by_positive:
        x, y = operands
        if not y.text.isdigit() or y.text == "0":
            e.require((y > 0).text, "divisor not positive")
        elif (divisor := int(y.text)).bit_count() == 1:
            # Division by a power of two splits the bits: the low ones are the remainder, and the rest the quotient.
            return held(INTEGER, (x & divisor - 1 if operator.name == "mod" else x >> divisor.bit_length() - 1).text)
    recipe = operator.by_positive or operator.on_integers
    assert recipe
    return held(INTEGER, recipe(*operands).text)


def _on_floats(e: Emitter, operator: Operator, values: Sequence[Held]) -> Held:
    operands = [_Scalar(e, e.as_float(value), "double", value.constant) for value in values]
    if operator.float_fuel:
        e.pay(operator.float_fuel(*operands).text)
    if operator.on_floats:
        return held(FLOAT, operator.on_floats(*operands).text)
    x, y = operands
    if operator.name == "pow" and y.constant == 2:
        return held(FLOAT, (x * x).text)
    kernel = _FLOAT_KERNELS[operator.name]
    return held(FLOAT, e.call(kernel, "double", f"double {x.text}", f"double {y.text}", attributes="memory(none)"))


def _calculate(e: Emitter, operator: Operator, values: Sequence[Held]) -> Held:
    """Applies an operator to numbers, with a branch if their types do not settle that of the result."""
    x, y = values[0], values[-1]
    types = operator_type(operator, x.types, y.types)
    if types != NUMBER:
        return (_on_integers if types == INTEGER else _on_floats)(e, operator, values)
    floats, done, fuel = e.new_label(), Join(e, [NUMBER]), e.settle_fuel()
    e.go_unless(e.both(e.has_type(x, INTEGER), e.has_type(y, INTEGER)), floats, is_rare=False)
    done.arrive(_on_integers(e, operator, values))
    e.begin(floats)
    e.fuel = fuel
    done.arrive(_on_floats(e, operator, values))
    return done.enter()[0]


@emits(*OPERATORS, variants=("number",))
def _operator_on_numbers(e: Emitter, op: Op) -> None:
    e.give(op, _calculate(e, OPERATORS[op.name], e.operands(op)))


@emits(*OPERATORS, variants=("", "plain"))
def _any_operator(e: Emitter, op: Op) -> None:
    """Emits an operator whose operands may be anything: the commonest case in place, and the rest by the slow path."""
    operator = OPERATORS[op.name]
    values = e.operands(op)
    x, y = values[0], values[-1]
    usual = INTEGER if op.name in BITWISE or operator.by_positive else NUMBER
    rare, done, fuel = e.new_label(), Join(e, [ANY]), e.settle_fuel()
    if x.types & usual and y.types & usual and op.name != "pow":
        e.go_unless(e.both(e.has_type(x, usual), e.has_type(y, usual)), rare)
        if operator.by_positive:
            e.go_unless(e.compare("sgt", y.payload, 0), rare)
        done.arrive(_calculate(e, operator, [e.with_type(value, value.types & usual) for value in values]))
        e.begin(rare)
        e.fuel = fuel
    done.arrive(slow_path(e, op, "bitwise" if op.name in BITWISE else "arithmetic", (x, y), operator.event))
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
