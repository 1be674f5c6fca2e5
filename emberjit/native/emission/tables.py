"""Emits reads and writes of tables by a key, and the operators `#` and `..`."""

from collections.abc import Callable

from emberc.ir.graph import Op
from emberjit.abi import codes, feedback
from emberjit.abi.codes import INVOKE, ON_LEN, ON_NEWINDEX
from emberjit.abi.layout import Root, State, String, Table, Value
from emberjit.fusion.forms import LIVE_OPEN
from emberjit.native.effects import ELEMENT, HEADER, PLACE, Fact, changed_by
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.calls import place, slots_on
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import after_store, has_finished, run_kernel, slow_path
from emberjit.native.emission.ssa import ANYWHERE, IN_ARRAY, STACK, SsaValue, ssa_value
from emberjit.native.inference import result_types
from emberjit.native.types import ANY, INTEGER, NIL, STRING, TABLE, only_tag
from emberkit.llvm_writer import Region, offset_of


def root(emitter: Emitter, field: str, index: str | int) -> str:
    """Loads one of the state's `words` or `metatables`."""
    return emitter.get(
        emitter.at(emitter.at("%vm", offset_of(State, field)), emitter.integer("mul", index, Root.SIZE)), Root, "target"
    )


def surely_lacks(emitter: Emitter, table: str, event: int) -> str:
    """Tests that the filter of names rules out a metamethod.

    With no metatable, this reads the state's own bytes, and ignores them.
    """
    metatable = emitter.get(table, Table, "metatable")
    has_name = emitter.has_bits(emitter.get(emitter.heap(metatable), Table, "names"), 1 << event)
    return emitter.either(emitter.compare("eq", metatable, 0), emitter.negate(has_name))


def has_no_metatable(emitter: Emitter, table: str) -> str:
    return emitter.compare("eq", emitter.get(table, Table, "metatable"), 0)


def expected_at(emitter: Emitter, pointer: str, region: Region, types: int) -> SsaValue:
    """Loads a value behind a guard of its type. The tag comes first, so that the payload is loaded in its own type."""
    if only_tag(types) is None:
        return emitter.expect(emitter.value_at(pointer, region), types)
    emitter.expect(SsaValue(ANY, emitter.tag_at(pointer, region)), types)
    return emitter.value_at(pointer, region, types)


def found_at(emitter: Emitter, done: Join, pointer: str, region: Region, otherwise: str) -> None:
    """Takes a value to `done`, or goes to `otherwise` if it is nil."""
    value = emitter.value_at(pointer, region)
    emitter.go_unless(emitter.compare("ne", value.tag, codes.NIL), otherwise)
    done.arrive(value)


def take_found(emitter: Emitter, op: Op, done: Join, pointer: str) -> SsaValue:
    """Finishes a read with the pointer that a kernel found. A null one means that a metamethod must run."""
    emitter.require(emitter.compare("ne", pointer, "%vm", "ptr"), "metamethod")
    done.arrive(emitter.value_at(pointer, ANYWHERE))
    return emitter.expect(done.enter()[0], op.detail.expects)


def finish_store(emitter: Emitter, op: Op, done: Join, stored: str) -> None:
    """Finishes a store with a kernel's answer to whether it could do it."""
    emitter.require(emitter.compare("ne", stored, 0), "store needs the interpreter", is_routine=True, is_last=True)
    done.arrive()
    done.enter()
    emitter.had_effect(changed_by(op))


def element_at(emitter: Emitter, table: str, index: str) -> str:
    """Returns the address of an element of the array part, counted from zero."""
    return slots_on(emitter, emitter.heap(emitter.get(table, Table, "array")), index)


def _store_element(emitter: Emitter, table: str, element: str, value: SsaValue) -> None:
    touch(emitter, table, element)
    emitter.store_value(element, IN_ARRAY, value)


def header_field(emitter: Emitter, subject: SsaValue, field: str) -> str:
    """Loads a field of a `Table`, unless it is known."""
    table = subject.payload
    return emitter.recall(
        (HEADER, table, field), lambda: ssa_value(INTEGER, emitter.get(emitter.heap(table), Table, field))
    ).payload


def _array_element(emitter: Emitter, subject: SsaValue, key: SsaValue) -> tuple[str, Fact]:
    """Returns the address of an element, behind a guard that it is in the array, and the fact of what it holds."""
    position = emitter.expect(key, INTEGER).payload
    about = f"{subject.payload} {position}"

    def locate() -> SsaValue:
        index = emitter.integer("sub", position, 1)
        emitter.require(emitter.compare("ult", index, header_field(emitter, subject, "length")), "outside the array")
        return SsaValue(0, "", slots_on(emitter, emitter.heap(header_field(emitter, subject, "array")), index))

    return emitter.recall((PLACE, about, None), locate).payload, (ELEMENT, about, None)


def _require_settled(emitter: Emitter, subject: SsaValue, element: str) -> None:
    """Guards that an element is not a nil which could bring in a metamethod."""
    metatable = header_field(emitter, subject, "metatable")
    onward = emitter.new_label()
    emitter.go_unless(emitter.compare("ne", metatable, 0), onward, is_rare=False)
    emitter.require(emitter.compare("ne", emitter.tag_at(element, IN_ARRAY), codes.NIL), "metamethod")
    emitter.go(onward)
    emitter.begin(onward)


@emits("get_index", variants=("array",))
def _get_element(emitter: Emitter, op: Op) -> SsaValue:
    subject, key = emitter.operands(op)
    expects = op.detail.expects
    element, fact = _array_element(emitter, subject, key)
    if expects & NIL and (fact not in emitter.known or emitter.known[fact].types & NIL):
        _require_settled(emitter, subject, element)
    return emitter.expect(emitter.recall(fact, lambda: expected_at(emitter, element, IN_ARRAY, expects)), expects)


@emits("set_index", variants=("array",))
def _set_element(emitter: Emitter, op: Op) -> None:
    subject, key, value = emitter.operands(op)
    element, fact = _array_element(emitter, subject, key)
    old = emitter.known.get(fact)
    if old is None or old.types & NIL:
        _require_settled(emitter, subject, element)
    touch(emitter, emitter.heap(subject.payload), element)
    if old is None or old.tag != value.tag:
        emitter.store_tag(element, IN_ARRAY, value)
    emitter.store_payload(element, IN_ARRAY, value)
    emitter.had_effect(changed_by(op))
    emitter.known[fact] = value


def _array_index(emitter: Emitter, table: str, key: SsaValue, otherwise: str) -> str:
    """Returns an integer key's index from zero, and goes to `otherwise` if that is outside the array part."""
    index = emitter.integer("sub", key.payload, 1)
    emitter.go_unless(emitter.compare("ult", index, emitter.get(table, Table, "length")), otherwise, is_rare=False)
    return index


def _find_element(emitter: Emitter, table: str, key: SsaValue) -> str:
    return emitter.kernel("native_element", "ptr", f"ptr {table}", *emitter.split(key))


@emits("get_index", variants=("table",))
def _get_index(emitter: Emitter, op: Op) -> SsaValue:
    subject, key = emitter.operands(op)
    done = Join(emitter, [ANY])
    other = emitter.new_label()
    table = emitter.heap(subject.payload)
    if key.types & INTEGER:
        length, array = (header_field(emitter, subject, field) for field in ("length", "array"))
        is_usual = bool(op.detail.facts & feedback.IN_ARRAY)
        emitter.go_unless(emitter.has_type(key, INTEGER), other, is_rare=False)
        index = emitter.integer("sub", key.payload, 1)
        emitter.go_unless(emitter.compare("ult", index, length), other, is_rare=is_usual)
        found_at(emitter, done, slots_on(emitter, emitter.heap(array), index), IN_ARRAY, other)
        emitter.begin(other)
    return take_found(emitter, op, done, _find_element(emitter, table, key))


def _try_append(emitter: Emitter, table: str, index: str, value: SsaValue, otherwise: str) -> None:
    length = emitter.get(table, Table, "length")
    emitter.go_unless(
        emitter.both(emitter.compare("eq", index, length), emitter.negate(emitter.has_type(value, NIL))),
        otherwise,
        is_rare=False,
    )
    emitter.go_unless(emitter.compare("ult", length, emitter.get(table, Table, "array_capacity")), otherwise)
    emitter.go_unless(
        emitter.negate(emitter.has_bits(emitter.get(table, Table, "flags"), codes.HAS_INDEXES)), otherwise
    )
    _store_element(emitter, table, element_at(emitter, table, index), value)
    border = emitter.get(table, Table, "border")
    longer = emitter.integer("add", length, 1)
    emitter.set(
        table, Table, border=emitter.select(emitter.compare("eq", border, length), longer, border), length=longer
    )


@emits("set_index", variants=("table",))
def _set_index(emitter: Emitter, op: Op) -> None:
    subject, key, value = emitter.operands(op)
    done = Join(emitter, [])
    other = emitter.new_label()
    outside = emitter.new_label()
    table = emitter.heap(subject.payload)
    if key.types & INTEGER:
        emitter.go_unless(
            emitter.both(emitter.has_type(key, INTEGER), surely_lacks(emitter, table, ON_NEWINDEX)),
            other,
            is_rare=False,
        )
        index = _array_index(emitter, table, key, outside)
        _store_element(emitter, table, element_at(emitter, table, index), value)
        done.arrive()
        emitter.begin(outside)
        _try_append(emitter, table, index, value, other)
        done.arrive()
        emitter.begin(other)
    stored = emitter.kernel("native_put", "i64", f"ptr {table}", *emitter.split(key), *emitter.split(value))
    finish_store(emitter, op, done, stored)


def read_anyhow(emitter: Emitter, op: Op, subject: SsaValue, key: SsaValue, find: Callable[[str], str]) -> SsaValue:
    """Reads from any value. `find` calls the kernel that does for most tables, and the slow path has the rest."""
    done = Join(emitter, [ANY])
    other = emitter.new_label()
    fuel = emitter.settle_fuel()
    if subject.types & TABLE:
        emitter.go_unless(emitter.has_type(subject, TABLE), other, is_rare=False)
        pointer = find(emitter.heap(subject.payload))
        emitter.go_unless(emitter.compare("ne", pointer, "%vm", "ptr"), other)
        done.arrive(emitter.value_at(pointer, ANYWHERE))
        emitter.begin(other)
        emitter.fuel = fuel
    done.arrive(slow_path(emitter, op, "get_index", (subject, key)))
    return done.enter()[0]


@emits("get_index", variants=("", "plain"))
def _get_any_index(emitter: Emitter, op: Op) -> SsaValue:
    subject, key = emitter.operands(op)
    return read_anyhow(emitter, op, subject, key, lambda table: _find_element(emitter, table, key))


@emits("set_index", variants=("", "plain"))
def _set_any_index(emitter: Emitter, op: Op) -> None:
    slow_path(emitter, op, "set_index", emitter.operands(op))


@emits("len", variants=("string",))
def _string_length(emitter: Emitter, op: Op) -> SsaValue:
    return ssa_value(INTEGER, emitter.get(emitter.heap(emitter.first(op).payload), String, "length"))


@emits("len", variants=("table",))
def _table_length(emitter: Emitter, op: Op) -> list[SsaValue]:
    table = emitter.heap(emitter.first(op).payload)
    done = Join(emitter, [INTEGER])
    rare = emitter.new_label()
    emitter.require(surely_lacks(emitter, table, ON_LEN), "metamethod")
    border = emitter.get(table, Table, "border")
    emitter.go_unless(
        emitter.both(
            emitter.compare("eq", border, emitter.get(table, Table, "length")), emitter.compare("ne", border, 0)
        ),
        rare,
    )
    emitter.go_unless(
        emitter.compare(
            "ne", emitter.tag_at(element_at(emitter, table, emitter.integer("sub", border, 1)), IN_ARRAY), codes.NIL
        ),
        rare,
    )
    done.arrive(ssa_value(INTEGER, border))
    emitter.begin(rare)
    done.arrive(ssa_value(INTEGER, emitter.kernel("native_length", "i64", f"ptr {table}")))
    return done.enter()


@emits("len", variants=("", "plain"))
def _any_length(emitter: Emitter, op: Op) -> list[SsaValue]:
    subject = emitter.first(op)
    done = Join(emitter, [ANY])
    other = emitter.new_label()
    if subject.types & STRING:
        emitter.go_unless(emitter.has_type(subject, STRING), other, is_rare=False)
        done.arrive(ssa_value(INTEGER, emitter.get(emitter.heap(subject.payload), String, "length")))
        emitter.begin(other)
    done.arrive(slow_path(emitter, op, "length", (subject,)))
    return done.enter()


@emits("metamethod")
def _metamethod(emitter: Emitter, op: Op) -> SsaValue:
    place(emitter, op.operands[0], emitter.operands(op))  # type: ignore[arg-type]
    return emitter.value_at(
        emitter.kernel("metamethod", "ptr", f"ptr {emitter.slot(op.results[0] + 1)}", f"i64 {op.detail}"), ANYWHERE
    )


@emits("concat", variants=("", "plain"))
def _concat(emitter: Emitter, op: Op) -> SsaValue:
    """Emits `..`. A `__concat` is called by the interpreter, which knows how to go on with the other operands."""
    values = emitter.operands(op)
    top = emitter.origin.top
    place(emitter, top, values)
    status = run_kernel(emitter, "concatenate", [f"ptr {emitter.slot(top + len(values))}"], 0, len(values) * Value.SIZE)
    if not op.variant:
        with emitter.rarely_unless(emitter.compare("ne", status, INVOKE)):
            emitter.leave_waiting(status)
    emitter.require(emitter.compare("ne", status, codes.COLLECT), "heap", is_routine=True)
    emitter.require(has_finished(emitter, status), "slow path")
    emitter.test_fuel()
    return emitter.value_at(emitter.slot(top), STACK, *result_types(op, ()))


@emits("extend")
def _extend(emitter: Emitter, op: Op) -> None:
    values = emitter.operands(op)
    top = emitter.origin.top
    emitter.set_state(top=emitter.offset(slots_on(emitter, emitter.slot(top), place(emitter, top, values))))
    status = run_kernel(emitter, "extend_list", [f"ptr {emitter.slot(top + 1)}", f"i64 {op.detail}"], 0, LIVE_OPEN)
    emitter.require(has_finished(emitter, status), "heap", is_routine=True, is_last=True)
    after_store(emitter, status)
