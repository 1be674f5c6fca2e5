"""Emits tests of order and equality."""

from typing import Final

from emberc.ir.graph import Op
from emberjit.abi import codes
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import slow_path
from emberjit.native.emission.ssa import SsaValue
from emberjit.native.emission.tables import surely_lacks
from emberjit.native.types import BOOLEAN, FLOAT, INTEGER, LONG_STRING, NO_PAYLOAD, NUMBER, TABLE, USERDATA, within

_EXACT_FLOATS: Final = 1 << 53


def _as_exact_float(emitter: Emitter, value: SsaValue) -> str:
    """Converts a number to a float, and leaves native code if that could round it."""
    if value.types != FLOAT and not (isinstance(value.constant, int) and abs(value.constant) <= _EXACT_FLOATS):
        # Moving the range up to start at zero lets one unsigned comparison test both ends.
        is_small = emitter.compare("ult", emitter.integer("add", value.payload, _EXACT_FLOATS), 2 * _EXACT_FLOATS)
        emitter.require(emitter.either(emitter.has_type(value, FLOAT), is_small), "integer too large for a float")
    return emitter.as_float(value)


def compare_numbers(emitter: Emitter, relation: str, x: SsaValue, y: SsaValue) -> str:
    """Compares two numbers exactly, by the relation "lt", "le" or "eq"."""
    on_integers = relation if relation == "eq" else f"s{relation}"
    if x.types == y.types == INTEGER:
        return emitter.compare(on_integers, x.payload, y.payload)
    if FLOAT in (x.types, y.types):
        return emitter.compare(f"o{relation}", _as_exact_float(emitter, x), _as_exact_float(emitter, y), "double")
    floats = emitter.new_label()
    done = Join(emitter, [BOOLEAN])
    emitter.go_unless(emitter.both_have_type(x, y, INTEGER), floats, is_rare=False)
    done.arrive(emitter.boolean(emitter.compare(on_integers, x.payload, y.payload)))
    emitter.begin(floats)
    done.arrive(
        emitter.boolean(
            emitter.compare(f"o{relation}", _as_exact_float(emitter, x), _as_exact_float(emitter, y), "double")
        )
    )
    return emitter.is_true(done.enter()[0])


@emits("lt", "le", variants=("number",))
def _order_of_numbers(emitter: Emitter, op: Op) -> SsaValue:
    return emitter.boolean(compare_numbers(emitter, op.name, *emitter.operands(op)))


@emits("lt", "le", variants=("", "plain"))
def _order(emitter: Emitter, op: Op) -> list[SsaValue]:
    x, y = emitter.operands(op)
    done = Join(emitter, [BOOLEAN])
    for types in (INTEGER, FLOAT):
        if x.types & y.types & types:
            other = emitter.new_label()
            emitter.go_unless(emitter.both_have_type(x, y, types), other, is_rare=False)
            done.arrive(
                emitter.boolean(
                    compare_numbers(emitter, op.name, emitter.with_type(x, types), emitter.with_type(y, types))
                )
            )
            emitter.begin(other)
    event = codes.ON_LT if op.name == "lt" else codes.ON_LE
    done.arrive(emitter.boolean(emitter.is_true(slow_path(emitter, op, "order", (x, y), event))))
    return done.enter()


def _identical(emitter: Emitter, x: SsaValue, y: SsaValue) -> str:
    if not x.types & y.types:
        return "false"
    same_tag = emitter.compare("eq", x.tag, y.tag)
    if within(x.types & y.types, NO_PAYLOAD):
        return same_tag
    same_bits = emitter.compare("eq", emitter.bits(x), emitter.bits(y))
    return emitter.both(
        same_tag,
        emitter.either(same_bits, emitter.has_type(x, NO_PAYLOAD)) if x.types & y.types & NO_PAYLOAD else same_bits,
    )


def _needs_more_than_identity(emitter: Emitter, x: SsaValue, y: SsaValue) -> str:
    """Tests whether two values that are not tables could be equal although their bits differ."""
    shared = x.types & y.types & (LONG_STRING | USERDATA)
    unusual = emitter.both_have_type(x, y, shared) if shared else "false"
    if x.types & NUMBER and y.types & NUMBER and (x.types | y.types) & FLOAT:
        either_float = emitter.either(emitter.has_type(x, FLOAT), emitter.has_type(y, FLOAT))
        unusual = emitter.either(unusual, emitter.both(either_float, emitter.both_have_type(x, y, NUMBER)))
    return unusual


def _equal(emitter: Emitter, op: Op, x: SsaValue, y: SsaValue) -> str:
    if within(x.types | y.types, NUMBER) and op.variant:
        return compare_numbers(emitter, "eq", x, y)
    unusual = _needs_more_than_identity(emitter, x, y)
    may_be_tables = x.types & y.types & TABLE
    if unusual == "false" and not may_be_tables:
        return _identical(emitter, x, y)
    rare = emitter.new_label()
    simple = emitter.new_label()
    done = Join(emitter, [BOOLEAN])
    emitter.go_unless(emitter.negate(unusual), rare)
    if may_be_tables:
        emitter.go_unless(emitter.both_have_type(x, y, TABLE), simple, is_rare=False)
        emitter.go_unless(
            emitter.both(*(surely_lacks(emitter, emitter.heap(each.payload), codes.ON_EQ) for each in (x, y))), rare
        )
    emitter.go(simple)
    emitter.begin(simple)
    done.arrive(emitter.boolean(_identical(emitter, x, y)))
    emitter.begin(rare)
    done.arrive(emitter.boolean(emitter.is_true(slow_path(emitter, op, "equality", (x, y)))))
    return emitter.is_true(done.enter()[0])


@emits("eq", "ne", variants=("", "plain"))
def _equality(emitter: Emitter, op: Op) -> SsaValue:
    equal = _equal(emitter, op, *emitter.operands(op))
    return emitter.boolean(equal if op.name == "eq" else emitter.negate(equal))
