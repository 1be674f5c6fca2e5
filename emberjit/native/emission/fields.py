"""Emits reads and writes of fields, whose names are constant."""

from typing import Final

from emberc.ir.graph import Constant, Op
from emberjit.abi import codes, feedback
from emberjit.abi.codes import ON_INDEX, ON_NEWINDEX
from emberjit.abi.layout import METHOD_CACHE_LINES, CachedMethod, Entry, Site, State, Table
from emberjit.native.effects import ENTRY, FIELD, changed_by
from emberjit.native.emission.barrier import touch
from emberjit.native.emission.emitter import Emitter, Join, emits
from emberjit.native.emission.slow import slow_path
from emberjit.native.emission.ssa import ANYWHERE, IN_ENTRY, NOTHING, SsaValue
from emberjit.native.emission.tables import (
    expected_at,
    finish_store,
    found_at,
    read_anyhow,
    root,
    surely_lacks,
    take_found,
)
from emberjit.native.job import Access
from emberjit.native.types import ANY, NIL
from emberkit.llvm_writer import Region, offset_of

_NAME_BITS: Final = 63
_PROTOTYPE: Final = feedback.IN_PROTOTYPE | feedback.PAST_PROTOTYPE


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


def _cached_method(emitter: Emitter, metatable: str, site: str, otherwise: str) -> str:
    """Returns the offset of the value that the method cache has for a name. If it has none, goes to `otherwise`."""
    name = emitter.get(site, Site, "name", is_fixed=True)
    # Offsets are multiples of eight, so the low three bits say nothing. The line is the even one of its pair.
    index = emitter.integer(
        "and", emitter.integer("lshr", emitter.integer("xor", metatable, name), 3), METHOD_CACHE_LINES - 2
    )
    line = emitter.at(emitter.at("%vm", offset_of(State, "methods")), emitter.integer("mul", index, CachedMethod.SIZE))
    for field, wanted in (("metatable", metatable), ("name", name), ("epoch", emitter.state("epoch"))):
        emitter.go_unless(emitter.compare("eq", emitter.get(line, CachedMethod, field), wanted), otherwise)
    return emitter.get(line, CachedMethod, "value")


class _Search:
    """Emits, in place, each of the ways in which a table's field has been found. A kernel has the others."""

    def __init__(self, emitter: Emitter, op: Op) -> None:
        self.emitter = emitter
        self.op = op
        self.facts = op.detail.facts
        self.region = entry_region(op.detail.name)
        self.table = emitter.heap(emitter.first(op).payload)
        self.site = own_site(emitter)
        self.done = Join(emitter, [ANY])
        self.rare = emitter.new_label()
        self.missing = emitter.new_label()

    def in_entry(self, entry: str) -> None:
        """Takes the value of the table's own entry, unless it is nil."""
        is_ever_empty = self.facts & feedback.EMPTY
        found_at(self.emitter, self.done, entry, self.region, self.missing if is_ever_empty else self.rare)

    def anywhere(self) -> None:
        """Looks where the field last was, and otherwise tests that the table has no such entry."""
        emitter = self.emitter
        if self.facts & (feedback.OWN | feedback.EMPTY):
            elsewhere = emitter.new_label()
            self.in_entry(_hinted_entry(emitter, self.table, self.site, elsewhere))
            emitter.begin(elsewhere)
        if self.facts & feedback.NO_ENTRY:
            self._require_absence(self.table)
        emitter.go(self.missing if self.facts & feedback.NO_ENTRY else self.rare)

    def finish(self) -> SsaValue:
        """Emits the search beyond the table and the call of the kernel, and returns what was found."""
        emitter = self.emitter
        if self.facts & (feedback.EMPTY | feedback.NO_ENTRY):
            emitter.begin(self.missing)
            metatable = emitter.get(self.table, Table, "metatable")
            if self.facts & (feedback.ABSENT | _PROTOTYPE):
                self._end_without(metatable)
            if self.facts & _PROTOTYPE:
                self._in_prototype(metatable)
            self._in_cache(metatable) if self.facts & feedback.INHERITED else emitter.go(self.rare)
        emitter.begin(self.rare)
        return take_found(emitter, self.op, self.done, _find_field(emitter, self.table, self.site))

    def _require_absence(self, table: str) -> None:
        emitter = self.emitter
        may_be_there = emitter.has_bits(emitter.get(table, Table, "names"), name_bit(emitter, self.site))
        emitter.go_unless(emitter.negate(may_be_there), self.rare)

    def _end_without(self, metatable: str) -> None:
        """Gives nil if there is no metatable."""
        emitter = self.emitter
        inherits = emitter.new_label()
        emitter.go_unless(emitter.compare("eq", metatable, 0), inherits, is_rare=False)
        self.done.arrive(NOTHING)
        emitter.begin(inherits)

    def _in_cache(self, metatable: str) -> None:
        """Takes what the method cache has. The VM's shared nil there says that the whole chain lacks the name."""
        emitter = self.emitter
        found = _cached_method(emitter, metatable, self.site, self.rare)
        if self.op.detail.expects & NIL:
            is_there = emitter.new_label()
            emitter.go_unless(emitter.compare("eq", found, offset_of(State, "nil")), is_there, is_rare=False)
            self.done.arrive(NOTHING)
            emitter.begin(is_there)
        found_at(emitter, self.done, emitter.heap(found), ANYWHERE, self.rare)

    def _in_prototype(self, metatable_offset: str) -> None:
        """Searches on from the `__index` of a metatable that holds nothing else. For any other, it goes on here."""
        emitter = self.emitter
        other = emitter.new_label()
        metatable = emitter.heap(metatable_offset)
        emitter.go_unless(emitter.compare("eq", emitter.get(metatable, Table, "named"), 1), other)
        only = emitter.heap(emitter.get(metatable, Table, "entries"))
        emitter.go_unless(
            emitter.compare("eq", emitter.get(only, Entry, "key"), root(emitter, "words", ON_INDEX)), other
        )
        index = emitter.value_at(only, ANYWHERE)
        emitter.go_unless(emitter.compare("eq", index.tag, codes.TABLE), other)
        prototype = emitter.heap(index.payload)
        if self.facts & feedback.IN_PROTOTYPE:
            elsewhere = emitter.new_label()
            found_at(
                emitter, self.done, _hinted_entry(emitter, prototype, self.site, elsewhere), self.region, self.rare
            )
            emitter.begin(elsewhere)
        if self.facts & feedback.PAST_PROTOTYPE:
            self._require_absence(prototype)
            beyond = emitter.get(prototype, Table, "metatable")
            self._end_without(beyond)
            self._in_cache(beyond)
        else:
            emitter.go(self.rare)
        emitter.begin(other)


def _find_field(emitter: Emitter, table: str, site: str) -> str:
    return emitter.kernel("native_field", "ptr", f"ptr {table}", f"ptr {site}")


@emits("get_field", variants=("at",))
def _get_field_at(emitter: Emitter, op: Op) -> SsaValue:
    subject = emitter.first(op)
    access = op.detail
    fact = FIELD, subject.payload, access.name
    may_be_nil = fact not in emitter.known or emitter.known[fact].types & NIL
    entry = _usual_entry(emitter, subject, access)
    if access.facts & feedback.EMPTY and may_be_nil:
        search = _Search(emitter, op)
        search.in_entry(entry)
        return search.finish()
    value = emitter.recall(fact, lambda: expected_at(emitter, entry, entry_region(access.name), access.expects))
    return emitter.expect(value, access.expects)


@emits("get_field", variants=("table",))
def _get_field(emitter: Emitter, op: Op) -> SsaValue:
    search = _Search(emitter, op)
    search.anywhere()
    return search.finish()


@emits("get_field", variants=("string",))
def _get_string_method(emitter: Emitter, op: Op) -> SsaValue:
    site = own_site(emitter)
    done = Join(emitter, [ANY])
    rare = emitter.new_label()
    found = _cached_method(emitter, root(emitter, "metatables", codes.STRING), site, rare)
    found_at(emitter, done, emitter.heap(found), ANYWHERE, rare)
    emitter.begin(rare)
    return take_found(emitter, op, done, emitter.kernel("native_string_field", "ptr", f"ptr {site}"))


@emits("get_field", variants=("", "plain"))
def _get_any_field(emitter: Emitter, op: Op) -> SsaValue:
    name = emitter.read(Constant(op.detail))
    site = emitter.site_of(op.detail)
    return read_anyhow(emitter, op, emitter.first(op), name, lambda table: _find_field(emitter, table, site))


def _can_overwrite(emitter: Emitter, table: str, entry: str, access: Access) -> str:
    """Tests that a store in an entry has no `__newindex` to call, and no cache to invalidate."""
    is_there = emitter.compare("ne", emitter.tag_at(entry, entry_region(access.name or b"")), codes.NIL)
    if not access.facts & feedback.EMPTY:
        return is_there
    is_watched = emitter.has_bits(emitter.get(table, Table, "flags"), codes.WATCHED)
    return emitter.either(is_there, emitter.both(emitter.negate(is_watched), surely_lacks(emitter, table, ON_NEWINDEX)))


@emits("set_field", variants=("at",))
def _set_field_at(emitter: Emitter, op: Op) -> None:
    subject, value = emitter.operands(op)
    fact = FIELD, subject.payload, op.detail.name
    table = emitter.heap(subject.payload)
    entry = _usual_entry(emitter, subject, op.detail)
    region = entry_region(op.detail.name)
    old = emitter.known.get(fact)
    if old is None or old.types & NIL:
        emitter.require(_can_overwrite(emitter, table, entry, op.detail), "field is nil")
    touch(emitter, table, entry)
    if old is None or old.tag != value.tag:
        emitter.store_tag(entry, region, value)
    emitter.store_payload(entry, region, value)
    emitter.had_effect(changed_by(op))
    emitter.known[fact] = value


@emits("set_field", variants=("table",))
def _set_field(emitter: Emitter, op: Op) -> None:
    subject, value = emitter.operands(op)
    site = own_site(emitter)
    done = Join(emitter, [])
    rare = emitter.new_label()
    table = emitter.heap(subject.payload)
    if op.detail.facts & (feedback.OWN | feedback.EMPTY):
        entry = _hinted_entry(emitter, table, site, rare)
        emitter.go_unless(_can_overwrite(emitter, table, entry, op.detail), rare)
        touch(emitter, table, entry)
        emitter.store_value(entry, entry_region(op.detail.name), value)
        done.arrive()
        emitter.begin(rare)
    stored = emitter.kernel("native_put_field", "i64", f"ptr {table}", f"ptr {site}", *emitter.split(value))
    finish_store(emitter, op, done, stored)


@emits("set_field", variants=("", "plain"))
def _set_any_field(emitter: Emitter, op: Op) -> None:
    subject, value = emitter.operands(op)
    slow_path(emitter, op, "set_index", (subject, emitter.read(Constant(op.detail)), value))
