"""Emits reads and writes of tables, and the operators `#` and `..`."""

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
from emberjit.native.emission.ssa import ANYWHERE, IN_ARRAY, IN_ENTRY, NOTHING, STACK, SsaValue, ssa_value
from emberjit.native.inference import result_types
from emberjit.native.job import Access
from emberjit.native.types import ANY, INTEGER, NIL, STRING, only_tag
from emberkit.llvm_writer import Region, offset_of

_NAME_BITS: Final = 63


def nothing_known(kind: str, name: object) -> bool:
    """Tells `had_effect` that an effect changes none of the known values."""
    return False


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


def entry_region(name: bytes) -> Region:
    """Returns the alias region of the fields of this name, which no field of another name overlaps."""
    return (*IN_ENTRY, name.hex())


def name_bit(emitter: Emitter, site: str) -> str:
    """Returns the bit that stands for a site's name in a table's filter of names."""
    return emitter.integer("shl", 1, emitter.integer("and", emitter.get(site, Site, "bit", is_fixed=True), _NAME_BITS))


def own_site(emitter: Emitter) -> str:
    """Returns the interpreter's `Site` for this instruction, so that both tiers keep one cache."""
    job = emitter.job
    place = job.profile.place_doing(emitter.origin.scope.function, emitter.origin.offset)
    return emitter.at(emitter.sites, job.code.instruction_at(job.code.prepared.address + place).site)


def _hinted_entry(emitter: Emitter, table: str, site: str, otherwise: str) -> str:
    """Returns the entry where the site last found its name, and goes to `otherwise` if it is not there."""
    index = emitter.get(site, Site, "hint")
    emitter.go_unless(emitter.compare("ult", index, emitter.get(table, Table, "named")), otherwise, is_rare=False)
    entry = emitter.at(emitter.heap(emitter.get(table, Table, "entries")), emitter.integer("mul", index, Entry.SIZE))
    is_same = emitter.compare("eq", emitter.get(entry, Entry, "key"), emitter.get(site, Site, "name", is_fixed=True))
    emitter.go_unless(is_same, otherwise, is_rare=False)
    return entry


def _usual_entry(emitter: Emitter, subject: SsaValue, access: Access) -> str:
    """Returns the entry where profiling always found the field, behind a guard that it is still there."""
    key = ENTRY, subject.payload, access.name
    if key not in emitter.known:
        table = emitter.heap(subject.payload)
        name = emitter.read(Constant(access.name)).payload
        # With no name, the key stands for the first entry, and how many are known to be there.
        first = emitter.known.get((ENTRY, subject.payload, None))
        if first is None or int(first.tag) <= access.place:
            emitter.require(emitter.compare("ult", access.place, emitter.get(table, Table, "named")), "field has moved")
            entries = first.payload if first else emitter.heap(emitter.get(table, Table, "entries"))
            first = emitter.known[ENTRY, subject.payload, None] = SsaValue(0, str(access.place + 1), entries)
        entry = emitter.at(first.payload, access.place * Entry.SIZE)
        emitter.require(emitter.compare("eq", emitter.get(entry, Entry, "key"), name), "field has moved")
        emitter.known[key] = SsaValue(0, "", entry)
    return emitter.known[key].payload


def _expected_at(emitter: Emitter, pointer: str, region: Region, types: int) -> SsaValue:
    """Loads a value behind a guard of its type. The tag comes first, so that the payload is loaded in its own type."""
    if only_tag(types) is None:
        return emitter.expect(emitter.value_at(pointer, region), types)
    emitter.expect(SsaValue(ANY, emitter.tag_at(pointer, region)), types)
    return emitter.value_at(pointer, region, types)


@emits("get_field", variants=("at",))
def _get_field_at(emitter: Emitter, op: Op) -> SsaValue:
    subject = emitter.first(op)
    access = op.detail
    key = FIELD, subject.payload, access.name
    if key not in emitter.known:
        emitter.known[key] = _expected_at(
            emitter, _usual_entry(emitter, subject, access), entry_region(access.name), access.expects
        )
    return emitter.expect(emitter.known[key], access.expects)


@emits("set_field", variants=("at",))
def _set_field_at(emitter: Emitter, op: Op) -> None:
    subject, value = emitter.operands(op)
    stored = op.detail.name
    entry = _usual_entry(emitter, subject, op.detail)
    region = entry_region(stored)
    old = emitter.known.get((FIELD, subject.payload, stored))
    if old is None or old.types & NIL:
        emitter.require(emitter.compare("ne", emitter.tag_at(entry, region), codes.NIL), "field is nil")
    touch(emitter, emitter.heap(subject.payload), entry)
    if old is None or old.tag != value.tag:
        emitter.store_tag(entry, region, value)
    emitter.store_payload(entry, region, value)
    emitter.had_effect(lambda kind, name: kind == FIELD and name == stored)
    emitter.known[FIELD, subject.payload, stored] = value


def _found_at(emitter: Emitter, done: Join, pointer: str, region: Region, otherwise: str) -> None:
    """Takes a value to `done`, or goes to `otherwise` if it is nil."""
    value = emitter.value_at(pointer, region)
    emitter.go_unless(emitter.compare("ne", value.tag, codes.NIL), otherwise)
    done.arrive(value)


def _try_method_cache(emitter: Emitter, done: Join, metatable: str, site: str, otherwise: str) -> None:
    name = emitter.get(site, Site, "name", is_fixed=True)
    # Offsets are multiples of eight, so the low three bits say nothing. The line is the even one of its pair.
    index = emitter.integer(
        "and", emitter.integer("lshr", emitter.integer("xor", metatable, name), 3), METHOD_CACHE_LINES - 2
    )
    line = emitter.at(emitter.at("%vm", offset_of(State, "methods")), emitter.integer("mul", index, CachedMethod.SIZE))
    for field, wanted in (("metatable", metatable), ("name", name), ("epoch", emitter.state("epoch"))):
        emitter.go_unless(emitter.compare("eq", emitter.get(line, CachedMethod, field), wanted), otherwise)
    _found_at(emitter, done, emitter.heap(emitter.get(line, CachedMethod, "value")), ANYWHERE, otherwise)


def _take_found(emitter: Emitter, op: Op, done: Join, pointer: str) -> SsaValue:
    """Finishes a read with the pointer that a kernel found. A null one means that a metamethod must run."""
    emitter.require(emitter.compare("ne", pointer, "%vm", "ptr"), "metamethod")
    done.arrive(emitter.value_at(pointer, ANYWHERE))
    return emitter.expect(done.enter()[0], op.detail.expects)


@emits("get_field", variants=("table", "string"))
def _get_field(emitter: Emitter, op: Op) -> SsaValue:
    """Reads a field by trying, in place, each of the lookups that have worked before."""
    subject = emitter.first(op)
    facts = op.detail.facts
    site = own_site(emitter)
    done = Join(emitter, [ANY])
    rare = emitter.new_label()
    table = emitter.heap(subject.payload)
    if op.variant == "string":
        _try_method_cache(emitter, done, root(emitter, "metatables", codes.STRING), site, rare)
    else:
        if facts & feedback.OWN:
            elsewhere = emitter.new_label()
            entry = _hinted_entry(emitter, table, site, elsewhere)
            _found_at(emitter, done, entry, entry_region(op.detail.name), rare)
            emitter.begin(elsewhere)
        bit = name_bit(emitter, site)
        emitter.go_unless(emitter.negate(emitter.has_bits(emitter.get(table, Table, "names"), bit)), rare)
        metatable = emitter.get(table, Table, "metatable")
        if facts & feedback.ABSENT:
            inherits = emitter.new_label()
            emitter.go_unless(emitter.compare("eq", metatable, 0), inherits, is_rare=False)
            done.arrive(NOTHING)
            emitter.begin(inherits)
        _try_method_cache(emitter, done, metatable, site, rare) if facts & feedback.INHERITED else emitter.go(rare)
    emitter.begin(rare)
    return _take_found(emitter, op, done, emitter.kernel("native_field", "ptr", *emitter.split(subject), f"ptr {site}"))


def _finish_store(emitter: Emitter, done: Join, stored: str) -> None:
    emitter.require(emitter.compare("ne", stored, 0), "store needs the interpreter", is_routine=True, is_last=True)
    done.arrive()
    done.enter()
    emitter.had_effect(lambda kind, name: kind in (ENTRY, FIELD))


@emits("set_field", variants=("table",))
def _set_field(emitter: Emitter, op: Op) -> None:
    subject, value = emitter.operands(op)
    site = own_site(emitter)
    region = entry_region(op.detail.name)
    done = Join(emitter, [])
    rare = emitter.new_label()
    table = emitter.heap(subject.payload)
    if op.detail.facts & feedback.OWN:
        entry = _hinted_entry(emitter, table, site, rare)
        emitter.go_unless(emitter.compare("ne", emitter.tag_at(entry, region), codes.NIL), rare)
        touch(emitter, table, entry)
        emitter.store_value(entry, region, value)
        done.arrive()
        emitter.begin(rare)
    _finish_store(
        emitter, done, emitter.kernel("native_put_field", "i64", f"ptr {table}", f"ptr {site}", *emitter.split(value))
    )


def element_at(emitter: Emitter, table: str, index: str) -> str:
    """Returns the address of an element of the array part, counted from zero."""
    return slots_on(emitter, emitter.heap(emitter.get(table, Table, "array")), index)


def _store_element(emitter: Emitter, table: str, element: str, value: SsaValue) -> None:
    touch(emitter, table, element)
    emitter.store_value(element, IN_ARRAY, value)


def _array_element(emitter: Emitter, table: str, key: SsaValue) -> str:
    index = emitter.integer("sub", emitter.expect(key, INTEGER).payload, 1)
    emitter.require(emitter.compare("ult", index, emitter.get(table, Table, "length")), "outside the array")
    return element_at(emitter, table, index)


def _require_settled(emitter: Emitter, table: str, element: str) -> None:
    """Guards that an element is not a nil which could bring in a metamethod."""
    onward = emitter.new_label()
    emitter.go_unless(emitter.negate(has_no_metatable(emitter, table)), onward, is_rare=False)
    emitter.require(emitter.compare("ne", emitter.tag_at(element, IN_ARRAY), codes.NIL), "metamethod")
    emitter.go(onward)
    emitter.begin(onward)


@emits("get_index", variants=("array",))
def _get_element(emitter: Emitter, op: Op) -> SsaValue:
    subject, key = emitter.operands(op)
    element = _array_element(emitter, table := emitter.heap(subject.payload), key)
    if op.detail.expects & NIL:
        _require_settled(emitter, table, element)
    return _expected_at(emitter, element, IN_ARRAY, op.detail.expects)


@emits("set_index", variants=("array",))
def _set_element(emitter: Emitter, op: Op) -> None:
    subject, key, value = emitter.operands(op)
    element = _array_element(emitter, table := emitter.heap(subject.payload), key)
    _require_settled(emitter, table, element)
    _store_element(emitter, table, element, value)
    emitter.had_effect(nothing_known)


def _array_index(emitter: Emitter, table: str, key: SsaValue, otherwise: str) -> str:
    """Returns an integer key's index from zero, and goes to `otherwise` if that is outside the array part."""
    index = emitter.integer("sub", key.payload, 1)
    emitter.go_unless(emitter.compare("ult", index, emitter.get(table, Table, "length")), otherwise, is_rare=False)
    return index


@emits("get_index", variants=("table",))
def _get_index(emitter: Emitter, op: Op) -> SsaValue:
    subject, key = emitter.operands(op)
    done = Join(emitter, [ANY])
    other = emitter.new_label()
    table = emitter.heap(subject.payload)
    if key.types & INTEGER:
        emitter.go_unless(emitter.has_type(key, INTEGER), other, is_rare=False)
        index = _array_index(emitter, table, key, other)
        _found_at(emitter, done, element_at(emitter, table, index), IN_ARRAY, other)
        emitter.begin(other)
    return _take_found(emitter, op, done, emitter.kernel("native_element", "ptr", f"ptr {table}", *emitter.split(key)))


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
    _finish_store(
        emitter, done, emitter.kernel("native_put", "i64", f"ptr {table}", *emitter.split(key), *emitter.split(value))
    )


@emits("get_field", "set_field", "get_index", "set_index", variants=("", "plain"))
def _any_access(emitter: Emitter, op: Op) -> list[SsaValue]:
    values = emitter.operands(op)
    if op.name.endswith("field"):
        values.insert(1, emitter.read(Constant(op.detail)))
    result = slow_path(emitter, op, f"{op.name[:3]}_index", values)
    return [result] * len(op.results)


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
