"""Emits the built-ins that are done in place. Each costs the fuel that its kernel would."""

from collections.abc import Callable
from typing import Final

from emberc.ir.graph import Op
from emberjit.abi import codes
from emberjit.abi.codes import NEXT_PAIR
from emberjit.abi.layout import String, Table
from emberjit.abi.prices import LIBRARY_FUEL, VALUES_SHIFT
from emberjit.native.effects import metatables
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.calls import extra_arguments, extra_count, slots_on
from emberjit.native.emission.comparisons import compare_numbers
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.ssa import IN_ARRAY, NOTHING, STACK, SsaValue, ssa_value
from emberjit.native.emission.tables import has_no_metatable, header_field, root, surely_lacks
from emberjit.native.passes.builtins import C_FUNCTIONS
from emberjit.native.types import ANY, BUILTIN, FLOAT, INTEGER, NIL, SHORT_STRING
from emberkit.llvm_writer import offset_of

_INTEGER_LIMIT: Final = "0x43E0000000000000"
"""2 ** 63 as a float."""


def _intrinsic(*names: str) -> Callable[[Callable[..., SsaValue | tuple[SsaValue, ...]]], None]:
    """Registers the emitter of some built-ins. It takes the short name and the arguments, and returns the results."""

    def register(compute: Callable[..., SsaValue | tuple[SsaValue, ...]]) -> None:
        @emits("intrinsic", variants=names)
        def emit(emitter: Emitter, op: Op) -> SsaValue | tuple[SsaValue, ...]:
            return compute(emitter, op.variant.rpartition(".")[2], *emitter.operands(op))

    return register


@_intrinsic("math.sqrt")
def _square_root(emitter: Emitter, _: str, x: SsaValue) -> SsaValue:
    return ssa_value(FLOAT, emitter.call("llvm.sqrt.f64", "double", f"double {emitter.as_float(x)}"))


@_intrinsic(*C_FUNCTIONS)
def _c_function(emitter: Emitter, name: str, x: SsaValue) -> SsaValue:
    emitter.charge(LIBRARY_FUEL)
    return ssa_value(
        FLOAT, emitter.call(name, "double", f"double {emitter.as_float(x)}", attributes="nobuiltin memory(none)")
    )


@_intrinsic("math.floor", "math.ceil")
def _round(emitter: Emitter, name: str, x: SsaValue) -> SsaValue:
    if x.types == INTEGER:
        return x
    is_integer = emitter.has_type(x, INTEGER)
    whole = emitter.call(f"llvm.{name}.f64", "double", f"double {emitter.with_type(x, FLOAT).payload}")
    fits = emitter.compare("olt", emitter.call("llvm.fabs.f64", "double", f"double {whole}"), _INTEGER_LIMIT, "double")
    emitter.require(emitter.either(is_integer, fits), "no integer")
    return ssa_value(INTEGER, emitter.select(is_integer, emitter.bits(x), emitter.put(f"fptosi double {whole} to i64")))


@_intrinsic("math.abs")
def _absolute(emitter: Emitter, _: str, x: SsaValue) -> SsaValue:
    whole = ssa_value(INTEGER, emitter.call("llvm.abs.i64", "i64", f"i64 {emitter.bits(x)}", "i1 false"))
    real = ssa_value(FLOAT, emitter.call("llvm.fabs.f64", "double", f"double {emitter.with_type(x, FLOAT).payload}"))
    return (
        whole
        if x.types == INTEGER
        else real
        if x.types == FLOAT
        else emitter.choose(emitter.has_type(x, INTEGER), whole, real)
    )


@_intrinsic("math.min", "math.max")
def _extreme(emitter: Emitter, name: str, best: SsaValue, *others: SsaValue) -> SsaValue:
    for other in others:
        best = emitter.choose(
            compare_numbers(emitter, "lt", *((other, best) if name == "min" else (best, other))), other, best
        )
    return best


@_intrinsic("type")
def _type_name(emitter: Emitter, _: str, value: SsaValue) -> SsaValue:
    return ssa_value(SHORT_STRING, root(emitter, "words", emitter.integer("add", value.tag, codes.FIRST_TYPE_NAME)))


@_intrinsic("string.byte")
def _byte(emitter: Emitter, _: str, text: SsaValue, position: SsaValue) -> SsaValue:
    string = emitter.heap(text.payload)
    index = emitter.integer("sub", position.payload, 1)
    emitter.require(emitter.compare("ult", index, emitter.get(string, String, "length")), "outside the string")
    return ssa_value(
        INTEGER, emitter.load(emitter.at(emitter.at(string, offset_of(String, "text")), index), "B", ("String.text",))
    )


@_intrinsic("setmetatable")
def _set_metatable(emitter: Emitter, _: str, subject: SsaValue, given: SsaValue) -> SsaValue:
    table = emitter.heap(subject.payload)
    metatable = emitter.heap(given.payload)
    rare = emitter.new_label()
    done = Join(emitter, [])
    emitter.require(has_no_metatable(emitter, table), "second metatable")
    flags = emitter.get(metatable, Table, "flags")
    may_be_weak = emitter.has_bits(emitter.get(metatable, Table, "names"), 1 << codes.ON_MODE)
    emitter.go_unless(emitter.either(emitter.has_bits(flags, codes.WATCHED), emitter.negate(may_be_weak)), rare)
    emitter.go_unless(emitter.negate(emitter.has_bits(emitter.get(table, Table, "flags"), codes.WATCHED)), rare)
    emitter.go_unless(emitter.negate(emitter.has_bits(emitter.get(metatable, Table, "names"), 1 << codes.ON_GC)), rare)
    touch(emitter, table)
    emitter.set(metatable, Table, flags=emitter.integer("or", flags, codes.WATCHED))
    emitter.set(table, Table, metatable=given.payload)
    done.arrive()
    emitter.begin(rare)
    is_set = emitter.compare("ne", emitter.kernel("native_set_metatable", "i64", f"ptr {table}", f"ptr {metatable}"), 0)
    emitter.require(is_set, "heap", is_routine=True, is_last=True)
    done.arrive()
    done.enter()
    emitter.had_effect(metatables)
    return subject


@_intrinsic("select.count")
def _select_count(emitter: Emitter, _: str) -> SsaValue:
    emitter.pay(emitter.integer("lshr", count := extra_count(emitter), VALUES_SHIFT))
    return ssa_value(INTEGER, count)


@_intrinsic("select.one")
def _select_one(emitter: Emitter, _: str, position: SsaValue) -> SsaValue:
    count = extra_count(emitter)
    index = emitter.integer("sub", position.payload, 1)
    emitter.require(emitter.compare("ult", index, count), "outside the arguments")
    emitter.pay(
        emitter.integer(
            "add",
            emitter.integer("lshr", count, VALUES_SHIFT),
            emitter.integer("lshr", emitter.integer("sub", count, index), VALUES_SHIFT),
        )
    )
    return emitter.value_at(slots_on(emitter, extra_arguments(emitter, count), index), STACK)


@_intrinsic("ipairs")
def _ipairs(emitter: Emitter, _: str, subject: SsaValue) -> tuple[SsaValue, ...]:
    return ssa_value(BUILTIN, codes.BUILTIN_IPAIRS_STEP), subject, ssa_value(INTEGER, 0)


@_intrinsic("pairs")
def _pairs(emitter: Emitter, _: str, subject: SsaValue) -> tuple[SsaValue, ...]:
    emitter.require(surely_lacks(emitter, emitter.heap(subject.payload), codes.ON_PAIRS), "metamethod")
    return ssa_value(BUILTIN, codes.BUILTIN_NEXT), subject, NOTHING


@_intrinsic("_ipairs_step")
def _ipairs_step(emitter: Emitter, _: str, subject: SsaValue, control: SsaValue) -> tuple[SsaValue, ...]:
    table = emitter.heap(subject.payload)
    at_end = emitter.new_label()
    done = Join(emitter, [INTEGER | NIL, ANY])
    length = header_field(emitter, subject, "length")
    array = emitter.heap(header_field(emitter, subject, "array"))
    emitter.go_unless(emitter.compare("ult", control.payload, length), at_end, is_rare=False)
    element = emitter.value_at(slots_on(emitter, array, control.payload), IN_ARRAY)
    emitter.go_unless(emitter.compare("ne", element.tag, codes.NIL), at_end)
    done.arrive(ssa_value(INTEGER, emitter.integer("add", control.payload, 1)), element)
    emitter.begin(at_end)
    is_plain = has_no_metatable(emitter, table)
    unusual = emitter.new_label()
    emitter.go_unless(emitter.both(is_plain, emitter.compare("ule", control.payload, length)), unusual)
    done.arrive(NOTHING, NOTHING)
    emitter.begin(unusual)
    has_ended = emitter.kernel("ends_list", "i64", f"ptr {table}", f"i64 {emitter.integer('add', control.payload, 1)}")
    emitter.require(emitter.compare("ne", has_ended, 0), "metamethod")
    done.arrive(NOTHING, NOTHING)
    return tuple(done.enter())


@_intrinsic("next")
def _next(emitter: Emitter, _: str, subject: SsaValue, control: SsaValue) -> tuple[SsaValue, ...]:
    """Emits a step of `pairs`. Like the interpreter, it keeps its cursor in the slot of the control value."""
    top = emitter.origin.top
    emitter.set_state(fuel=emitter.settle_fuel())
    arguments = (
        f"ptr {emitter.heap(subject.payload)}",
        *emitter.split(control),
        f"ptr {emitter.slot(top - 2)}",
        f"ptr {emitter.slot(top)}",
    )
    outcome = emitter.kernel("native_next", "i64", *arguments)
    emitter.require(emitter.compare("ne", outcome, 0), "unusual key")
    emitter.fuel = emitter.state("fuel")
    emitter.test_fuel()
    found = emitter.compare("eq", outcome, NEXT_PAIR)
    pair = [emitter.value_at(emitter.slot(top + index), STACK) for index in range(2)]
    return tuple(emitter.or_nil(found, value) for value in pair)
