"""Builds the state of an instance: links its imports, and fills in its own memories, tables, globals and tags."""

import ctypes
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from emberc.wasm.layout import FROM_FUNCTION, FROM_GLOBAL
from emberc.wasm.operations import INSTRUCTIONS
from emberc.wasm.structure import Import, Initializer
from emberc.wasm.types import REFERENCES, Bounds, GlobalType, Signature
from emberjit.abi.wasm.bridge import WasmAccount
from emberjit.abi.wasm.layout import WasmInstance
from emberjit.errors import ConversionError
from emberjit.limits import Limits
from emberjit.wasm.conversion import Holder
from emberjit.wasm.exceptions import Tag
from emberjit.wasm.externs import Global, Memory, MemoryQuota, Table
from emberjit.wasm.function_instances import FunctionInstance, FunctionRecords
from emberjit.wasm.functions import Function
from emberjit.wasm.requests import Storage, Trap
from emberjit.wasm.runs import CallLimits
from emberjit.wasm.tiers.code import ModuleCode
from emberkit.errors import EmberError
from emberkit.structs import plain_fields

Imports = Mapping[str, Mapping[str, Any]]

_CLASSES: Final = {"function": Function, "table": Table, "memory": Memory, "global": Global, "tag": Tag}
_PlainAccount: Final[Any] = plain_fields(WasmAccount)
_PlainInstance: Final[Any] = plain_fields(WasmInstance)


class LinkError(EmberError):
    """An import is missing, or is not of the type that the module asks for."""


def _fits(given: Any, wanted: Signature | Bounds | GlobalType) -> bool:
    """Tests whether the type of what is given satisfies an import."""
    if not isinstance(wanted, Bounds):
        return bool(given == wanted)
    is_bounded = wanted.most is None or (given.most is not None and given.most <= wanted.most)
    return bool(given.element == wanted.element and given.least >= wanted.least and is_bounded)


def _carries_functions(kind: Signature | Bounds | GlobalType) -> bool:
    """Tests whether a `funcref`, whose instance must be kept alive, can pass through something of this type."""
    return "funcref" in ((*kind.parameters, *kind.results) if isinstance(kind, Signature) else kind)


class Store(Holder):
    """Holds an instance's functions, tables, memories, globals and tags, and the record that machine code reads."""

    def __init__(self, code: ModuleCode, imports: Imports, limits: Limits) -> None:
        super().__init__()
        self.code = code
        self.account = _PlainAccount()
        self.set_limits(limits)
        self.quota = MemoryQuota(limits.whole("memory"))
        self._record = _PlainInstance()
        self.address = ctypes.addressof(self._record)
        self.functions = FunctionRecords(self)
        self._spaces: dict[str, list[Any]] = {space: [] for space in _CLASSES}
        """The items of each index space. Of the functions, only the imported ones are listed."""
        for each in code.module.imports:
            self._spaces[each.space].append(self._link(each, imports))
        try:
            self._allocate()
        except MemoryError:
            raise limits.exceeded("memory") from None
        try:
            self._fill()
        except Trap as trap:
            raise trap.error() from None

    def set_limits(self, limits: Limits) -> None:
        """Replaces the limits of the calls that begin from now on."""
        allowed = CallLimits(limits)
        self.account.allowance, self.allowed = ctypes.addressof(allowed.record), allowed

    def extern(self, space: str, index: int) -> Any:
        """Returns a function, table, memory, global or tag in the form that Python may hold."""
        items = self._spaces[space]
        item = items[index] if index < len(items) else self.functions.at(index)
        if isinstance(item, FunctionInstance):
            return Function(item)
        is_imported = isinstance(item, Function) or id(item) in self.kept
        if not is_imported and _carries_functions(item.type):
            return item.as_part_of(self)
        return item

    def _link(self, wanted: Import, imports: Imports) -> Any:
        """Finds what is given for an import and checks its type, or raises `LinkError`."""
        place = f"the import {wanted.module[:100]!r} {wanted.name[:100]!r}"
        try:
            given = imports[wanted.module][wanted.name]
        except KeyError:
            raise LinkError(f"{place} is missing: it is a {wanted.space} of {wanted.wanted}") from None
        except TypeError:
            raise LinkError(f"{place} cannot be looked up: imports are as in {{'env': {{'log': print}}}}") from None
        if wanted.space == "function" and callable(given) and not isinstance(given, Function):
            return self.functions.at(len(self._spaces["function"]), given)
        if isinstance(wanted.wanted, GlobalType) and isinstance(given, numbers.Real):
            try:
                given = Global(wanted.wanted.kind, given)
            except ConversionError as error:
                raise LinkError(f"{place} does not fit: {error}") from None
        if not isinstance(given, _CLASSES[wanted.space]):
            raise LinkError(f"{place} must be a {wanted.space}, not a {type(given).__name__}")
        extern: Any = given
        if not _fits(extern.type, wanted.wanted):
            raise LinkError(f"{place} must be a {wanted.space} of {wanted.wanted}, not of {extern.type}")
        if _carries_functions(wanted.wanted):
            self.exchange_with(extern.owner if isinstance(extern, Function) else extern)
        return extern

    def _allocate(self) -> None:
        """Makes what the module defines itself, after its imports. A module with no memory gets an empty one."""
        module = self.code.module
        functions, tables, memories, cells, tags = self._spaces.values()
        self.functions.addresses[: len(functions)] = [each.address for each in functions]
        for bounds in module.tables[len(tables) :]:
            tables.append(Table(str(bounds.element), bounds.least, bounds.most, _quota=self.quota))
        for least, most, _ in (module.memories or [Bounds(0, 0)])[len(memories) :]:
            memories.append(Memory(least, most, _quota=self.quota))
        for declared, initializer in zip(module.globals[len(cells) :], module.initializers, strict=True):
            cells.append(cell := Global(declared.kind, None if declared.kind in REFERENCES else 0, declared.is_mutable))
            cell.write(self._evaluate(initializer))
        self._make_tags(tags)
        self.storage = Storage(module.data, memories, tables, cells, self.quota)
        record = self._record
        record.linear = memories[0].address
        record.functions = self.functions.addresses.ctypes.data
        record.records = self.functions.start
        record.bodies = ctypes.addressof(self.code.bodies)
        record.quota = ctypes.addressof(self.quota.record)
        record.tables = self._list_addresses(tables)
        record.globals = self._list_addresses(cells)
        record.memories = self._list_addresses(memories)
        record.tags = self._list_addresses(tags)

    def _make_tags(self, tags: list[Tag]) -> None:
        """Adds the module's own tags to the imported ones. Each is named as it is exported, or else by its index."""
        module = self.code.module
        if own := module.tags[len(tags) :]:
            names = {index: name for name, (space, index) in reversed(module.exports.items()) if space == "tag"}
            for signature in own:
                tags.append(tag := Tag(*signature.parameters, name=names.get(len(tags), f"tag #{len(tags)}")))
                if _carries_functions(signature):
                    self.exchange_with(tag)

    def _list_addresses(self, items: Sequence[Any]) -> int:
        """Makes a C array of the items' addresses, and returns its address."""
        self.keep(addresses := (ctypes.c_int64 * len(items))(*(each.address for each in items)))
        return ctypes.addressof(addresses)

    def _evaluate(self, initializer: Initializer) -> int:
        """Computes the word of a constant expression."""
        source, number = initializer
        if source == "bits":
            return number
        if source == "terms":
            return self._calculate(self.code.module.terms_of(initializer))
        return int(
            self.functions.addresses[number] if source == "function" else self._spaces[source][number].cell.value
        )

    def _calculate(self, terms: Sequence[Initializer]) -> int:
        """Computes a constant expression that has arithmetic."""
        stack: list[int] = []
        for term in terms:
            if term.source == "operator":
                kind, verb = INSTRUCTIONS[term.number].name.split(".")
                stack[-2:] = [getattr(operator, verb)(*stack[-2:]) % (1 << int(kind[1:]))]
            else:
                stack.append(self._evaluate(term))
        return stack[0]

    def _evaluate_elements(self) -> np.ndarray:
        """Computes the word of each element of every segment, all at once."""
        elements = self.code.module.elements
        words = np.zeros(len(elements), np.uint64)
        of_globals = np.array([each.cell.value for each in self._spaces["global"]], np.uint64)
        for source, values in ((FROM_FUNCTION, self.functions.addresses), (FROM_GLOBAL, of_globals)):
            chosen = elements["source"] == source
            words[chosen] = values[elements["number"][chosen]]
        return words

    def _fill(self) -> None:
        """Copies each active segment into its table or memory, and drops it. One that does not fit traps."""
        module = self.code.module
        storage = self.storage
        words = self._evaluate_elements() if module.element_segments else np.zeros(0, np.uint64)
        storage.elements += [words[segment.contents] for segment in module.element_segments]
        storage.segments += [segment.contents for segment in module.data_segments]
        for index, (contents, target, start) in enumerate(module.element_segments):
            if start is not None:
                operands = self._evaluate(start), 0, contents.stop - contents.start
                storage.carry_out("table.init", target, index, operands)
                storage.carry_out("elem.drop", index, 0)
        storage.fill_memories(module.data_segments, self._evaluate)
