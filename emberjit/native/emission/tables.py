"""Reading and writing tables."""

from typing import Final

from emberc.ir.graph import Constant, Op
from emberjit.abi import codes, feedback
from emberjit.abi.codes import INVOKE, ON_LEN, ON_NEWINDEX
from emberjit.abi.layout import METHOD_CACHE_LINES, CachedMethod, Entry, Root, Site, State, String, Table, Value
from emberjit.fusion.forms import LIVE_OPEN
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.calls import place, slots_on
from emberjit.native.emission.emitter import ENTRY, FIELD, Emitter, Join, emits
from emberjit.native.emission.slow import after_store, has_finished, run_kernel, slow_path
from emberjit.native.emission.ssa import ANYWHERE, IN_ARRAY, IN_ENTRY, NOTHING, STACK, Held, held
from emberjit.native.inference import result_types
from emberjit.native.job import Access
from emberjit.native.types import ANY, INTEGER, NIL, STRING, only_tag
from emberkit.llvm_writer import Region, offset_of

_NAME_BITS: Final = 63


def nothing_known(kind: str, name: object) -> bool:
    return False


def root(e: Emitter, field: str, index: str | int) -> str:
    """One of the state's `words` or `metatables`."""
    return e.get(e.at(e.at("%vm", offset_of(State, field)), e.integer("mul", index, Root.SIZE)), Root, "target")


def surely_lacks(e: Emitter, table: str, event: int) -> str:
    """With no metatable, this reads the state's own bytes, and ignores them."""
    metatable = e.get(table, Table, "metatable")
    has_name = e.has_bits(e.get(e.heap(metatable), Table, "names"), 1 << event)
    return e.either(e.compare("eq", metatable, 0), e.negate(has_name))


def _has_no_metatable(e: Emitter, table: str) -> str:
    return e.compare("eq", e.get(table, Table, "metatable"), 0)


def entry_region(name: bytes) -> Region:
    return (*IN_ENTRY, name.hex())


def own_site(e: Emitter) -> str:
    """The interpreter's own for this instruction, so that both keep one cache."""
    job = e.job
    place = job.profile.place_doing(e.origin.scope.function, e.origin.offset)
    return e.site(job.code.instruction_at(job.code.prepared.address + place).site)


def _hinted_entry(e: Emitter, table: str, site: str, otherwise: str) -> str:
    index = e.get(site, Site, "hint")
    e.go_unless(e.compare("ult", index, e.get(table, Table, "named")), otherwise, is_rare=False)
    entry = e.at(e.heap(e.get(table, Table, "entries")), e.integer("mul", index, Entry.SIZE))
    is_same = e.compare("eq", e.get(entry, Entry, "key"), e.get(site, Site, "name", is_fixed=True))
    e.go_unless(is_same, otherwise, is_rare=False)
    return entry


def _usual_entry(e: Emitter, subject: Held, access: Access) -> str:
    key = ENTRY, subject.payload, access.name
    if key not in e.known:
        table, name = e.heap(subject.payload), e.read(Constant(access.name)).payload
        # With no name, the key stands for the first entry, and how many are known to be there.
        first = e.known.get((ENTRY, subject.payload, None))
        if first is None or int(first.tag) <= access.place:
            e.require(e.compare("ult", access.place, e.get(table, Table, "named")), "field has moved")
            entries = first.payload if first else e.heap(e.get(table, Table, "entries"))
            first = e.known[ENTRY, subject.payload, None] = Held(0, str(access.place + 1), entries)
        entry = e.at(first.payload, access.place * Entry.SIZE)
        e.require(e.compare("eq", e.get(entry, Entry, "key"), name), "field has moved")
        e.known[key] = Held(0, "", entry)
    return e.known[key].payload


def _expected_at(e: Emitter, pointer: str, region: Region, types: int) -> Held:
    """Tests the tag first, so that the payload is loaded in its own type."""
    if only_tag(types) is None:
        return e.expect(e.value_at(pointer, region), types)
    e.expect(Held(ANY, e.tag_at(pointer, region)), types)
    return e.value_at(pointer, region, types)


@emits("get_field", variants=("at",))
def _get_field_at(e: Emitter, op: Op) -> None:
    subject, access = e.read(op.operands[0]), op.detail
    key = FIELD, subject.payload, access.name
    if key not in e.known:
        e.known[key] = _expected_at(e, _usual_entry(e, subject, access), entry_region(access.name), access.expects)
    e.give(op, e.expect(e.known[key], access.expects))


@emits("set_field", variants=("at",))
def _set_field_at(e: Emitter, op: Op) -> None:
    (subject, value), stored = e.operands(op), op.detail.name
    entry, region = _usual_entry(e, subject, op.detail), entry_region(stored)
    old = e.known.get((FIELD, subject.payload, stored))
    if old is None or old.types & NIL:
        e.require(e.compare("ne", e.tag_at(entry, region), codes.NIL), "field is nil")
    touch(e, e.heap(subject.payload), entry)
    if old is None or old.tag != value.tag:
        e.store_tag(entry, region, value)
    e.store_payload(entry, region, value)
    e.had_effect(lambda kind, name: kind == FIELD and name == stored)
    e.known[FIELD, subject.payload, stored] = value


def _found_at(e: Emitter, done: Join, pointer: str, region: Region, otherwise: str) -> None:
    value = e.value_at(pointer, region)
    e.go_unless(e.compare("ne", value.tag, codes.NIL), otherwise)
    done.arrive(value)


def _try_method_cache(e: Emitter, done: Join, metatable: str, site: str, otherwise: str) -> None:
    name = e.get(site, Site, "name", is_fixed=True)
    index = e.integer("and", e.integer("lshr", e.integer("xor", metatable, name), 3), METHOD_CACHE_LINES - 2)
    line = e.at(e.at("%vm", offset_of(State, "methods")), e.integer("mul", index, CachedMethod.SIZE))
    for field, wanted in (("metatable", metatable), ("name", name), ("epoch", e.state("epoch"))):
        e.go_unless(e.compare("eq", e.get(line, CachedMethod, field), wanted), otherwise)
    _found_at(e, done, e.heap(e.get(line, CachedMethod, "value")), ANYWHERE, otherwise)


def _take_found(e: Emitter, op: Op, done: Join, pointer: str) -> None:
    e.require(e.compare("ne", pointer, "%vm", "ptr"), "metamethod")
    done.arrive(e.value_at(pointer, ANYWHERE))
    e.give(op, e.expect(done.enter()[0], op.detail.expects))


@emits("get_field", variants=("table", "string"))
def _get_field(e: Emitter, op: Op) -> None:
    """Tries, in place, each of the ways that have worked before."""
    subject, facts, site = e.read(op.operands[0]), op.detail.facts, own_site(e)
    done, rare, table = Join(e, [ANY]), e.new_label(), e.heap(subject.payload)
    if op.variant == "string":
        _try_method_cache(e, done, root(e, "metatables", codes.STRING), site, rare)
    else:
        if facts & feedback.OWN:
            elsewhere = e.new_label()
            entry = _hinted_entry(e, table, site, elsewhere)
            _found_at(e, done, entry, entry_region(op.detail.name), rare)
            e.begin(elsewhere)
        bit = e.integer("shl", 1, e.integer("and", e.get(site, Site, "bit", is_fixed=True), _NAME_BITS))
        e.go_unless(e.negate(e.has_bits(e.get(table, Table, "names"), bit)), rare)
        metatable = e.get(table, Table, "metatable")
        if facts & feedback.ABSENT:
            inherits = e.new_label()
            e.go_unless(e.compare("eq", metatable, 0), inherits, is_rare=False)
            done.arrive(NOTHING)
            e.begin(inherits)
        _try_method_cache(e, done, metatable, site, rare) if facts & feedback.INHERITED else e.go(rare)
    e.begin(rare)
    _take_found(e, op, done, e.kernel("native_field", "ptr", *e.split(subject), f"ptr {site}"))


def _finish_store(e: Emitter, done: Join, stored: str) -> None:
    e.require(e.compare("ne", stored, 0), "store needs the interpreter", is_routine=True, is_last=True)
    done.arrive()
    done.enter()
    e.had_effect(lambda kind, name: kind in (ENTRY, FIELD))


@emits("set_field", variants=("table",))
def _set_field(e: Emitter, op: Op) -> None:
    (subject, value), site, region = e.operands(op), own_site(e), entry_region(op.detail.name)
    done, rare, table = Join(e, []), e.new_label(), e.heap(subject.payload)
    if op.detail.facts & feedback.OWN:
        entry = _hinted_entry(e, table, site, rare)
        e.go_unless(e.compare("ne", e.tag_at(entry, region), codes.NIL), rare)
        touch(e, table, entry)
        e.store_value(entry, region, value)
        done.arrive()
        e.begin(rare)
    _finish_store(e, done, e.kernel("native_put_field", "i64", f"ptr {table}", f"ptr {site}", *e.split(value)))


def element_at(e: Emitter, table: str, index: str) -> str:
    return slots_on(e, e.heap(e.get(table, Table, "array")), index)


def _store_element(e: Emitter, table: str, element: str, value: Held) -> None:
    touch(e, table, element)
    e.store_value(element, IN_ARRAY, value)


def _array_element(e: Emitter, table: str, key: Held) -> str:
    index = e.integer("sub", e.expect(key, INTEGER).payload, 1)
    e.require(e.compare("ult", index, e.get(table, Table, "length")), "outside the array")
    return element_at(e, table, index)


def _require_settled(e: Emitter, table: str, element: str) -> None:
    """A nil element would bring in a metamethod."""
    onward = e.new_label()
    e.go_unless(e.negate(_has_no_metatable(e, table)), onward, is_rare=False)
    e.require(e.compare("ne", e.tag_at(element, IN_ARRAY), codes.NIL), "metamethod")
    e.go(onward)
    e.begin(onward)


@emits("get_index", variants=("array",))
def _get_element(e: Emitter, op: Op) -> None:
    subject, key = e.operands(op)
    element = _array_element(e, table := e.heap(subject.payload), key)
    if op.detail.expects & NIL:
        _require_settled(e, table, element)
    e.give(op, _expected_at(e, element, IN_ARRAY, op.detail.expects))


@emits("set_index", variants=("array",))
def _set_element(e: Emitter, op: Op) -> None:
    subject, key, value = e.operands(op)
    element = _array_element(e, table := e.heap(subject.payload), key)
    _require_settled(e, table, element)
    _store_element(e, table, element, value)
    e.had_effect(nothing_known)


@emits("get_index", variants=("table",))
def _get_index(e: Emitter, op: Op) -> None:
    (subject, key), done, other = e.operands(op), Join(e, [ANY]), e.new_label()
    table = e.heap(subject.payload)
    if key.types & INTEGER:
        e.go_unless(e.has_type(key, INTEGER), other, is_rare=False)
        index = e.integer("sub", key.payload, 1)
        e.go_unless(e.compare("ult", index, e.get(table, Table, "length")), other, is_rare=False)
        _found_at(e, done, element_at(e, table, index), IN_ARRAY, other)
        e.begin(other)
    _take_found(e, op, done, e.kernel("native_element", "ptr", f"ptr {table}", *e.split(key)))


def _try_append(e: Emitter, table: str, index: str, value: Held, otherwise: str) -> None:
    length = e.get(table, Table, "length")
    e.go_unless(e.both(e.compare("eq", index, length), e.negate(e.has_type(value, NIL))), otherwise, is_rare=False)
    e.go_unless(e.compare("ult", length, e.get(table, Table, "array_capacity")), otherwise)
    e.go_unless(e.negate(e.has_bits(e.get(table, Table, "flags"), codes.HAS_INDEXES)), otherwise)
    _store_element(e, table, element_at(e, table, index), value)
    border, longer = e.get(table, Table, "border"), e.integer("add", length, 1)
    e.set(table, Table, border=e.select(e.compare("eq", border, length), longer, border), length=longer)


@emits("set_index", variants=("table",))
def _set_index(e: Emitter, op: Op) -> None:
    (subject, key, value), done, other, outside = e.operands(op), Join(e, []), e.new_label(), e.new_label()
    table = e.heap(subject.payload)
    if key.types & INTEGER:
        e.go_unless(e.both(e.has_type(key, INTEGER), surely_lacks(e, table, ON_NEWINDEX)), other, is_rare=False)
        index = e.integer("sub", key.payload, 1)
        e.go_unless(e.compare("ult", index, e.get(table, Table, "length")), outside, is_rare=False)
        _store_element(e, table, element_at(e, table, index), value)
        done.arrive()
        e.begin(outside)
        _try_append(e, table, index, value, other)
        done.arrive()
        e.begin(other)
    _finish_store(e, done, e.kernel("native_put", "i64", f"ptr {table}", *e.split(key), *e.split(value)))


@emits("get_field", "set_field", "get_index", "set_index", variants=("", "plain"))
def _any_access(e: Emitter, op: Op) -> None:
    values = e.operands(op)
    if op.name.endswith("field"):
        values.insert(1, e.read(Constant(op.detail)))
    result = slow_path(e, op, f"{op.name[:3]}_index", values)
    e.give(op, *[result] * len(op.results))


@emits("len", variants=("string",))
def _string_length(e: Emitter, op: Op) -> None:
    e.give(op, held(INTEGER, e.get(e.heap(e.read(op.operands[0]).payload), String, "length")))


@emits("len", variants=("table",))
def _table_length(e: Emitter, op: Op) -> None:
    table, done, rare = e.heap(e.read(op.operands[0]).payload), Join(e, [INTEGER]), e.new_label()
    e.require(surely_lacks(e, table, ON_LEN), "metamethod")
    border = e.get(table, Table, "border")
    e.go_unless(e.both(e.compare("eq", border, e.get(table, Table, "length")), e.compare("ne", border, 0)), rare)
    e.go_unless(e.compare("ne", e.tag_at(element_at(e, table, e.integer("sub", border, 1)), IN_ARRAY), codes.NIL), rare)
    done.arrive(held(INTEGER, border))
    e.begin(rare)
    done.arrive(held(INTEGER, e.kernel("native_length", "i64", f"ptr {table}")))
    e.give(op, *done.enter())


@emits("len", variants=("", "plain"))
def _any_length(e: Emitter, op: Op) -> None:
    subject, done, other = e.read(op.operands[0]), Join(e, [ANY]), e.new_label()
    if subject.types & STRING:
        e.go_unless(e.has_type(subject, STRING), other, is_rare=False)
        done.arrive(held(INTEGER, e.get(e.heap(subject.payload), String, "length")))
        e.begin(other)
    done.arrive(slow_path(e, op, "length", (subject,)))
    e.give(op, *done.enter())


@emits("metamethod")
def _metamethod(e: Emitter, op: Op) -> None:
    place(e, op.operands[0], e.operands(op))  # type: ignore[arg-type]
    e.give(
        op, e.value_at(e.kernel("metamethod", "ptr", f"ptr {e.slot(op.results[0] + 1)}", f"i64 {op.detail}"), ANYWHERE)
    )


@emits("concat", variants=("", "plain"))
def _concat(e: Emitter, op: Op) -> None:
    """A `__concat` is called by the interpreter, which knows how to go on with the other operands."""
    values, top = e.operands(op), e.origin.top
    place(e, top, values)
    status = run_kernel(e, "concatenate", [f"ptr {e.slot(top + len(values))}"], 0, len(values) * Value.SIZE)
    if not op.variant:
        calls, onward = e.new_label(), e.new_label()
        e.branch(e.compare("eq", status, INVOKE), calls, onward, (1, 2000))
        e.begin(calls)
        e.leave_waiting(status)
        e.begin(onward)
    e.require(e.compare("ne", status, codes.COLLECT), "heap", is_routine=True)
    e.require(has_finished(e, status), "slow path")
    e.test_fuel()
    e.give(op, e.value_at(e.slot(top), STACK, *result_types(op, ())))


@emits("extend")
def _extend(e: Emitter, op: Op) -> None:
    values, top = e.operands(op), e.origin.top
    e.set("%vm", State, top=e.offset(slots_on(e, e.slot(top), place(e, top, values))))
    status = run_kernel(e, "extend_list", [f"ptr {e.slot(top + 1)}", f"i64 {op.detail}"], 0, LIVE_OPEN)
    e.require(has_finished(e, status), "heap", is_routine=True, is_last=True)
    after_store(e, status)
