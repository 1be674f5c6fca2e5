"""Order and equality."""

from typing import Final

from emberc.ir.graph import Op
from emberjit.abi import codes
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import slow_path
from emberjit.native.emission.ssa import Held
from emberjit.native.emission.tables import surely_lacks
from emberjit.native.types import BOOLEAN, FLOAT, INTEGER, LONG_STRING, NO_PAYLOAD, NUMBER, TABLE, USERDATA, within

_EXACT_FLOATS: Final = 1 << 53


def _as_exact_float(e: Emitter, value: Held) -> str:
    if value.types != FLOAT and not (isinstance(value.constant, int) and abs(value.constant) <= _EXACT_FLOATS):
        is_small = e.compare("ult", e.integer("add", value.payload, _EXACT_FLOATS), 2 * _EXACT_FLOATS)
        e.require(e.either(e.has_type(value, FLOAT), is_small), "integer too large for a float")
    return e.as_float(value)


def compare_numbers(e: Emitter, relation: str, x: Held, y: Held) -> str:
    """The relation is "lt", "le" or "eq"."""
    on_integers = relation if relation == "eq" else f"s{relation}"
    if x.types == y.types == INTEGER:
        return e.compare(on_integers, x.payload, y.payload)
    if FLOAT in (x.types, y.types):
        return e.compare(f"o{relation}", _as_exact_float(e, x), _as_exact_float(e, y), "double")
    floats, done = e.new_label(), Join(e, [BOOLEAN])
    e.go_unless(e.both(e.has_type(x, INTEGER), e.has_type(y, INTEGER)), floats, is_rare=False)
    done.arrive(e.boolean(e.compare(on_integers, x.payload, y.payload)))
    e.begin(floats)
    done.arrive(e.boolean(e.compare(f"o{relation}", _as_exact_float(e, x), _as_exact_float(e, y), "double")))
    return e.is_true(done.enter()[0])


@emits("lt", "le", variants=("number",))
def _order_of_numbers(e: Emitter, op: Op) -> None:
    e.give(op, e.boolean(compare_numbers(e, op.name, *e.operands(op))))


@emits("lt", "le", variants=("", "plain"))
def _order(e: Emitter, op: Op) -> None:
    (x, y), done = e.operands(op), Join(e, [BOOLEAN])
    for types in (INTEGER, FLOAT):
        if x.types & y.types & types:
            other = e.new_label()
            e.go_unless(e.both(e.has_type(x, types), e.has_type(y, types)), other, is_rare=False)
            done.arrive(e.boolean(compare_numbers(e, op.name, e.with_type(x, types), e.with_type(y, types))))
            e.begin(other)
    done.arrive(
        e.boolean(e.is_true(slow_path(e, op, "order", (x, y), codes.ON_LT if op.name == "lt" else codes.ON_LE)))
    )
    e.give(op, *done.enter())


def _identical(e: Emitter, x: Held, y: Held) -> str:
    if not x.types & y.types:
        return "false"
    same_tag = e.compare("eq", x.tag, y.tag)
    if within(x.types & y.types, NO_PAYLOAD):
        return same_tag
    same_bits = e.compare("eq", e.bits(x), e.bits(y))
    return e.both(
        same_tag, e.either(same_bits, e.has_type(x, NO_PAYLOAD)) if x.types & y.types & NO_PAYLOAD else same_bits
    )


def _needs_more_than_identity(e: Emitter, x: Held, y: Held) -> str:
    shared = x.types & y.types & (LONG_STRING | USERDATA)
    unusual = e.both(e.has_type(x, shared), e.has_type(y, shared)) if shared else "false"
    if x.types & NUMBER and y.types & NUMBER and (x.types | y.types) & FLOAT:
        either_float = e.either(e.has_type(x, FLOAT), e.has_type(y, FLOAT))
        unusual = e.either(unusual, e.both(either_float, e.both(e.has_type(x, NUMBER), e.has_type(y, NUMBER))))
    return unusual


def _equal(e: Emitter, op: Op, x: Held, y: Held) -> str:
    if within(x.types | y.types, NUMBER) and op.variant:
        return compare_numbers(e, "eq", x, y)
    unusual, may_be_tables = _needs_more_than_identity(e, x, y), x.types & y.types & TABLE
    if unusual == "false" and not may_be_tables:
        return _identical(e, x, y)
    rare, simple, done = e.new_label(), e.new_label(), Join(e, [BOOLEAN])
    e.go_unless(e.negate(unusual), rare)
    if may_be_tables:
        e.go_unless(e.both(e.has_type(x, TABLE), e.has_type(y, TABLE)), simple, is_rare=False)
        e.go_unless(e.both(*(surely_lacks(e, e.heap(each.payload), codes.ON_EQ) for each in (x, y))), rare)
    e.go(simple)
    e.begin(simple)
    done.arrive(e.boolean(_identical(e, x, y)))
    e.begin(rare)
    done.arrive(e.boolean(e.is_true(slow_path(e, op, "equality", (x, y)))))
    return e.is_true(done.enter()[0])


@emits("eq", "ne", variants=("", "plain"))
def _equality(e: Emitter, op: Op) -> None:
    equal = _equal(e, op, *e.operands(op))
    e.give(op, e.boolean(equal if op.name == "eq" else e.negate(equal)))
