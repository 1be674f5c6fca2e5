"""The state of an instance: its imports linked, and its own memory, tables and globals filled in."""

import ctypes
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from emberc.wasm.structure import REFERENCES, Bounds, GlobalType, Import, Initializer, Signature
from emberjit.abi.wasm.layout import FIRST_TRAP, TRAPS, WasmInstance
from emberjit.errors import ConversionError, ScriptError
from emberjit.limits import Limits
from emberjit.wasm.conversion import Holder
from emberjit.wasm.externs import Global, Memory, MemoryQuota, Table
from emberjit.wasm.function_instances import FunctionInstance
from emberjit.wasm.functions import Function
from emberjit.wasm.requests import Storage, Trap
from emberjit.wasm.runs import CallLimits, limit_error
from emberjit.wasm.tiers.code import ModuleCode
from emberkit.errors import EmberError
from emberkit.structs import plain_fields

Imports = Mapping[str, Mapping[str, Any]]

_CLASSES: Final = {"function": Function, "table": Table, "memory": Memory, "global": Global}
_PlainInstance: Final[Any] = plain_fields(WasmInstance)


class LinkError(EmberError):
    """An import is missing, or is not of the type that the module asks for."""


def _fits(given: Any, wanted: Signature | Bounds | GlobalType) -> bool:
    if not isinstance(wanted, Bounds):
        return bool(given == wanted)
    is_bounded = wanted.most is None or (given.most is not None and given.most <= wanted.most)
    return bool(given.element == wanted.element and given.least >= wanted.least and is_bounded)


def _carries_references(kind: Signature | Bounds | GlobalType) -> bool:
    return not REFERENCES.isdisjoint((*kind.parameters, *kind.results) if isinstance(kind, Signature) else kind)


class Store(Holder):
    def __init__(self, code: ModuleCode, imports: Imports, limits: Limits) -> None:
        super().__init__()
        self.code, self.allowed, self.fuel_used = code, CallLimits(limits), 0
        self.allowance, self._record = MemoryQuota(limits.memory), _PlainInstance()
        self.address = ctypes.addressof(self._record)
        self._spaces: dict[str, list[Any]] = {space: [] for space in _CLASSES}
        for each in code.module.imports:
            self._spaces[each.space].append(self._link(each, imports))
        try:
            self._allocate()
        except MemoryError:
            raise limit_error("memory", limits) from None
        try:
            self._fill()
        except Trap as trap:
            raise ScriptError(message := TRAPS[trap.status - FIRST_TRAP], message) from None

    def extern(self, space: str, index: int) -> Any:
        """Gives a function, table, memory or global in the form that Python may hold."""
        item = self._spaces[space][index]
        if isinstance(item, FunctionInstance):
            return Function(item)
        is_imported = isinstance(item, Function) or id(item) in self.kept
        if not is_imported and _carries_references(item.type):
            return item.as_part_of(self)
        return item

    def _link(self, wanted: Import, imports: Imports) -> Any:
        place = f"the import {wanted.module[:100]!r} {wanted.name[:100]!r}"
        try:
            given = imports[wanted.module][wanted.name]
        except KeyError:
            raise LinkError(f"{place} is missing: it is a {wanted.space} of {wanted.wanted}") from None
        except TypeError:
            raise LinkError(f"{place} cannot be looked up: imports are as in {{'env': {{'log': print}}}}") from None
        if wanted.space == "function" and callable(given) and not isinstance(given, Function):
            self.code.module.names.setdefault(len(self._spaces["function"]), wanted.name)
            return FunctionInstance(self, len(self._spaces["function"]), given)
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
        if _carries_references(wanted.wanted):
            self.exchange_with(extern.owner if isinstance(extern, Function) else extern)
        return extern

    def _allocate(self) -> None:
        module, (functions, tables, memories, cells) = self.code.module, self._spaces.values()
        functions += [FunctionInstance(self, index) for index in module.bodies]
        for bounds in module.tables[len(tables) :]:
            tables.append(Table(str(bounds.element), bounds.least, bounds.most, _allowance=self.allowance))
        if not memories:
            least, most, _ = module.memories[0] if module.memories else Bounds(0, 0)
            memories.append(Memory(least, most, _allowance=self.allowance))
        for declared, initializer in zip(module.globals[len(cells) :], module.initializers, strict=True):
            cells.append(cell := Global(declared.kind, None if declared.kind in REFERENCES else 0, declared.is_mutable))
            cell.cell.value = self._evaluate(initializer)
        record, self.storage = self._record, Storage(memories[0], tables)
        record.linear = memories[0].address
        record.functions, record.tables, record.globals = map(self._list_addresses, (functions, tables, cells))

    def _list_addresses(self, items: Sequence[Any]) -> int:
        self.keep(addresses := (ctypes.c_int64 * len(items))(*(each.address for each in items)))
        return ctypes.addressof(addresses)

    def _evaluate(self, initializer: Initializer) -> int:
        source, number = initializer
        if source == "bits":
            return number
        item = self._spaces[source][number]
        return int(item.address if source == "function" else item.cell.value)

    def _fill(self) -> None:
        module, storage = self.code.module, self.storage
        storage.elements += [
            np.array([self._evaluate(each) for each in segment.contents], np.uint64) for segment in module.elements
        ]
        storage.segments += [np.frombuffer(segment.contents, np.uint8) for segment in module.segments]
        for segments, copy, drop in (
            (module.elements, "table.init", "elem.drop"),
            (module.segments, "memory.init", "data.drop"),
        ):
            for index, segment in enumerate(segments):
                if segment.start is not None:
                    words = self._evaluate(segment.start), 0, len(segment.contents)
                    first = segment.target if segment.element else index
                    storage.carry_out(copy, first, index, words, lambda _: None)
                    storage.carry_out(drop, index, 0, (), lambda _: None)
