"""The built-ins that are done in place. Each costs the fuel that its kernel would."""

from collections.abc import Callable
from typing import Final

from emberc.ir.graph import Op
from emberjit.abi import codes
from emberjit.abi.codes import NEXT_PAIR
from emberjit.abi.layout import State, String, Table
from emberjit.abi.prices import LIBRARY_FUEL, VALUES_SHIFT
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.calls import extra_arguments, extra_count, slots_on
from emberjit.native.emission.comparisons import compare_numbers
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.ssa import IN_ARRAY, NOTHING, STACK, Held, held
from emberjit.native.emission.tables import element_at, nothing_known, root, surely_lacks
from emberjit.native.passes.builtins import C_FUNCTIONS
from emberjit.native.types import ANY, BUILTIN, FLOAT, INTEGER, NIL, SHORT_STRING
from emberkit.llvm_writer import offset_of

_INTEGER_LIMIT: Final = "0x43E0000000000000"


def _intrinsic(*names: str) -> Callable[[Callable[..., Held | tuple[Held, ...]]], None]:
    """The decorated function takes the built-in's short name and its arguments, and gives its results."""

    def register(compute: Callable[..., Held | tuple[Held, ...]]) -> None:
        @emits("intrinsic", variants=names)
        def emit(e: Emitter, op: Op) -> None:
            results = compute(e, op.variant.rpartition(".")[2], *e.operands(op))
            e.give(op, *([results] if isinstance(results, Held) else results))

    return register


@_intrinsic("math.sqrt")
def _square_root(e: Emitter, _: str, x: Held) -> Held:
    return held(FLOAT, e.call("llvm.sqrt.f64", "double", f"double {e.as_float(x)}"))


@_intrinsic(*C_FUNCTIONS)
def _c_function(e: Emitter, name: str, x: Held) -> Held:
    e.charge(LIBRARY_FUEL)
    return held(FLOAT, e.call(name, "double", f"double {e.as_float(x)}", attributes="nobuiltin memory(none)"))


@_intrinsic("math.floor", "math.ceil")
def _round(e: Emitter, name: str, x: Held) -> Held:
    if x.types == INTEGER:
        return x
    is_integer = e.has_type(x, INTEGER)
    whole = e.call(f"llvm.{name}.f64", "double", f"double {e.with_type(x, FLOAT).payload}")
    fits = e.compare("olt", e.call("llvm.fabs.f64", "double", f"double {whole}"), _INTEGER_LIMIT, "double")
    e.require(e.either(is_integer, fits), "no integer")
    return held(INTEGER, e.select(is_integer, e.bits(x), e.put(f"fptosi double {whole} to i64")))


@_intrinsic("math.abs")
def _absolute(e: Emitter, _: str, x: Held) -> Held:
    whole = held(INTEGER, e.call("llvm.abs.i64", "i64", f"i64 {e.bits(x)}", "i1 false"))
    real = held(FLOAT, e.call("llvm.fabs.f64", "double", f"double {e.with_type(x, FLOAT).payload}"))
    return whole if x.types == INTEGER else real if x.types == FLOAT else e.choose(e.has_type(x, INTEGER), whole, real)


@_intrinsic("math.min", "math.max")
def _extreme(e: Emitter, name: str, best: Held, *others: Held) -> Held:
    for other in others:
        best = e.choose(compare_numbers(e, "lt", *((other, best) if name == "min" else (best, other))), other, best)
    return best


@_intrinsic("type")
def _type_name(e: Emitter, _: str, value: Held) -> Held:
    return held(SHORT_STRING, root(e, "words", e.integer("add", value.tag, codes.FIRST_TYPE_NAME)))


@_intrinsic("string.byte")
def _byte(e: Emitter, _: str, text: Held, position: Held) -> Held:
    string, index = e.heap(text.payload), e.integer("sub", position.payload, 1)
    e.require(e.compare("ult", index, e.get(string, String, "length")), "outside the string")
    return held(INTEGER, e.load(e.at(e.at(string, offset_of(String, "text")), index), "B", ("String.text",)))


@_intrinsic("setmetatable")
def _set_metatable(e: Emitter, _: str, subject: Held, given: Held) -> Held:
    table, metatable, rare, done = e.heap(subject.payload), e.heap(given.payload), e.new_label(), Join(e, [])
    e.require(e.compare("eq", e.get(table, Table, "metatable"), 0), "second metatable")
    e.go_unless(e.has_bits(e.get(metatable, Table, "flags"), codes.WATCHED), rare)
    e.go_unless(e.negate(e.has_bits(e.get(table, Table, "flags"), codes.WATCHED)), rare)
    e.go_unless(e.negate(e.has_bits(e.get(metatable, Table, "names"), 1 << codes.ON_GC)), rare)
    touch(e, table)
    e.set(table, Table, metatable=given.payload)
    done.arrive()
    e.begin(rare)
    is_set = e.compare("ne", e.kernel("native_set_metatable", "i64", f"ptr {table}", f"ptr {metatable}"), 0)
    e.require(is_set, "heap", is_routine=True, is_last=True)
    done.arrive()
    done.enter()
    e.had_effect(nothing_known)
    return subject


@_intrinsic("select.count")
def _select_count(e: Emitter, _: str) -> Held:
    e.pay(e.integer("lshr", count := extra_count(e), VALUES_SHIFT))
    return held(INTEGER, count)


@_intrinsic("select.one")
def _select_one(e: Emitter, _: str, position: Held) -> Held:
    count, index = extra_count(e), e.integer("sub", position.payload, 1)
    e.require(e.compare("ult", index, count), "outside the arguments")
    e.pay(
        e.integer(
            "add",
            e.integer("lshr", count, VALUES_SHIFT),
            e.integer("lshr", e.integer("sub", count, index), VALUES_SHIFT),
        )
    )
    return e.value_at(slots_on(e, extra_arguments(e, count), index), STACK)


@_intrinsic("ipairs")
def _ipairs(e: Emitter, _: str, subject: Held) -> tuple[Held, ...]:
    return held(BUILTIN, codes.BUILTIN_IPAIRS_STEP), subject, held(INTEGER, 0)


@_intrinsic("pairs")
def _pairs(e: Emitter, _: str, subject: Held) -> tuple[Held, ...]:
    e.require(surely_lacks(e, e.heap(subject.payload), codes.ON_PAIRS), "metamethod")
    return held(BUILTIN, codes.BUILTIN_NEXT), subject, NOTHING


@_intrinsic("_ipairs_step")
def _ipairs_step(e: Emitter, _: str, subject: Held, control: Held) -> tuple[Held, ...]:
    table, at_end, done = e.heap(subject.payload), e.new_label(), Join(e, [INTEGER | NIL, ANY])
    length = e.get(table, Table, "length")
    e.go_unless(e.compare("ult", control.payload, length), at_end, is_rare=False)
    element = e.value_at(element_at(e, table, control.payload), IN_ARRAY)
    e.go_unless(e.compare("ne", element.tag, codes.NIL), at_end)
    done.arrive(held(INTEGER, e.integer("add", control.payload, 1)), element)
    e.begin(at_end)
    is_plain = e.compare("eq", e.get(table, Table, "metatable"), 0)
    e.require(e.both(is_plain, e.compare("ule", control.payload, length)), "metamethod")
    done.arrive(NOTHING, NOTHING)
    return tuple(done.enter())


@_intrinsic("next")
def _next(e: Emitter, _: str, subject: Held, control: Held) -> tuple[Held, ...]:
    """Like the interpreter, it keeps its cursor in the slot of the control value."""
    top = e.origin.top
    e.set("%vm", State, fuel=e.settle_fuel())
    arguments = f"ptr {e.heap(subject.payload)}", *e.split(control), f"ptr {e.slot(top - 2)}", f"ptr {e.slot(top)}"
    outcome = e.kernel("native_next", "i64", *arguments)
    e.require(e.compare("ne", outcome, 0), "unusual key")
    e.fuel = e.state("fuel")
    e.test_fuel()
    found, pair = e.compare("eq", outcome, NEXT_PAIR), [e.value_at(e.slot(top + index), STACK) for index in range(2)]
    return tuple(value._replace(tag=e.select(found, value.tag, codes.NIL)) for value in pair)
