"""The host's side of the kernel that loops over rows."""

import ctypes
import itertools
from collections.abc import Callable
from typing import IO, Any, Final, cast

import numpy as np

from emberjit.abi import rows
from emberjit.abi.codes import GO, OUT_OF_FUEL, OUT_OF_MEMORY
from emberjit.abi.layout import CARD_SHIFT, NO_CARD
from emberjit.abi.rows import KNOWN_STRINGS, STAGED_ROWS, KnownString, RowLoop, RowSource, StagedValue
from emberjit.batches.data.table import Column, Data
from emberjit.batches.options import Options
from emberjit.batches.rows.images import BatchVM, Image, as_one_value
from emberjit.batches.rows.outcomes import FIELD, ErrorStore, Outcomes
from emberjit.batches.watch import Watch
from emberjit.errors import ConversionError, ScriptError
from emberjit.limits import LimitReached
from emberjit.runtime.code import Code
from emberjit.runtime.values.kinds import Function
from emberkit.structs import WORD, plain_fields

_LEAST_ROOM: Final = 256 << 10
_MOST_STRINGS: Final = 1 << 14
_MOST_FIELDS: Final = 1 << 16
_TEXT_BYTES: Final = 1 << 20
_ITEMS_PER_ROW: Final = 32
"""Few rows get small buffers, which are quicker to make."""

_Loop: Final = plain_fields(RowLoop)
_Source: Final = plain_fields(RowSource)
_Cache: Final = ctypes.c_char * (KNOWN_STRINGS * KnownString.SIZE)
_FORMS: Final = {"b": rows.BOOLEAN, "i": rows.SIGNED, "u": rows.UNSIGNED, "f": rows.FLOAT32}
_WIDE_FORMS: Final = {"i": rows.INT64, "f": rows.FLOAT64}


def _address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.ctypes.data


def _describe(source: Any, column: Column) -> None:
    values, kind = column.values, column.values.dtype.kind
    source.values, source.stride, source.item_bits = _address(values), values.strides[0], 8 * values.itemsize
    source.missing, source.tags = _address(column.missing), _address(column.tags)
    if column.strings is None:
        source.form = (_WIDE_FORMS if source.item_bits == 64 else _FORMS)[kind]
    else:
        source.form, strings = rows.TEXT if column.tags is None else rows.MIXED, column.strings
        source.offsets, source.text = _address(strings.offsets), _address(strings.text)
        source.text_size = len(strings.text)


def _holds_function(value: Any) -> bool:
    queue, seen = [value], set[int]()
    for item in queue:
        if type(item) in (list, tuple, dict) and id(item) not in seen:
            seen.add(id(item))
            queue += [*item, *item.values()] if type(item) is dict else item
    return Function in map(type, queue)


class RowRunner:
    """One thread's copy of an image."""

    def __init__(self, image: Image, options: Options, watch: Watch, stdout: IO[Any] | None) -> None:
        pristine = image.memory.raw
        # A row that does not collect cannot have passed the memory limit.
        pile = max(_LEAST_ROOM, pristine.free)
        room = min(pile, (pristine.memory_limit - pristine.live) & -WORD)
        memory = image.memory.copy(pile + room)
        memory.handles.pin()
        self._image, self._watch = image, watch
        self._vm = BatchVM(memory, options, options.limits, stdout)
        self._cards = np.zeros((pristine.strings >> CARD_SHIFT) + 1, np.uint32)
        memory.raw.boundary, memory.raw.card_links = pristine.strings, _address(self._cards)
        memory.raw.last_card = NO_CARD
        self._arguments, self._results = _Cache(), _Cache()
        self._sources: Any = (_Source * len(image.columns))()
        for source, entry in zip(self._sources, image.entries, strict=False):
            source.entry = entry
        loop: Any = _Loop()
        loop.pristine, loop.room, loop.most_free = image.memory.address, room, pristine.free + pile
        loop.collections, loop.entry_fuel = pristine.collections, image.entry_fuel
        loop.sources, loop.source_count = ctypes.addressof(self._sources), len(image.columns)
        loop.arguments, loop.results = ctypes.addressof(self._arguments), ctypes.addressof(self._results)
        self._stage = np.empty(STAGED_ROWS * (len(image.columns) + 1) * StagedValue.SIZE, np.uint8)
        loop.stage = _address(self._stage)
        loop.sets_globals = options.function is None
        self._loop = loop
        for code in memory.handles.objects:
            if type(code) is Code:
                self._vm.driver.observer.adopt(code)

    def run(
        self, data: Data, first_row: int, part: Outcomes, errors: ErrorStore | None, is_wanted: Callable[[], bool]
    ) -> None:
        """Runs the pending rows. Without a store for errors, it ends at the first that fails."""
        loop, driver, memory = self._loop, self._vm.driver, self._vm.memory
        self._aim(data, first_row, part)
        loop.marks_failures = errors is not None
        with self._watch.timing(driver.meter):
            loop.slice_fuel = driver.meter.slice_fuel
            while loop.row < loop.stop and not self._watch.is_over and is_wanted():
                row, loop.first_object = loop.row, len(part.objects)
                loop.interpret = ctypes.cast(cast(Any, driver.dispatch_loop()), ctypes.c_void_p).value
                status = self._serve(memory.kernels.run_rows(memory.address, ctypes.addressof(loop)))
                self._drain(part)
                if status != GO and not self._finish_row(status, part, errors) and errors is None:
                    break
                self._watch.advance(loop.row - row)
        if loop.is_running:
            driver.abandon()
            loop.is_running, loop.collections = False, -1
        else:
            driver.observer.end_run()

    def _aim(self, data: Data, first_row: int, part: Outcomes) -> None:
        loop = self._loop
        for source, name in zip(self._sources, self._image.columns, strict=True):
            _describe(source, data.columns[name])
        loop.row, loop.stop, loop.first_row, loop.staged_count = 0, data.rows, first_row, 0
        loop.tags, loop.payloads, loop.fuel = _address(part.tags), _address(part.payloads), _address(part.fuel)
        ctypes.memset(self._results, 0, len(self._results))
        if loop.field_capacity < (items := min(_ITEMS_PER_ROW * data.rows, _MOST_FIELDS)):
            loop.field_capacity, loop.string_capacity = items, min(2 * items, _MOST_STRINGS)
            loop.text_capacity = min(_ITEMS_PER_ROW * items, _TEXT_BYTES)
            self._fields, self._text = np.empty(items, FIELD), np.empty(loop.text_capacity, np.uint8)
            self._text_ends = np.empty(loop.string_capacity + 1, np.int64)
            self._text_ends[0] = 0
            loop.fields, loop.text, loop.text_ends = map(_address, (self._fields, self._text, self._text_ends))

    def _serve(self, status: int) -> int:
        """Returns `GO` if the kernel can go on by itself, or else the status that the row must be finished from."""
        driver = self._vm.driver
        try:
            if status == OUT_OF_FUEL:
                driver.meter.check()
            return GO if driver.serve_routine(status) else status
        except LimitReached as limit:
            return OUT_OF_MEMORY if limit.kind == "memory" else OUT_OF_FUEL

    def _drain(self, part: Outcomes) -> None:
        loop = self._loop
        if loop.string_count:
            ends = self._text_ends[: loop.string_count + 1].tolist()
            text = self._text[: ends[-1]].tobytes()
            if text.isascii():
                whole = text.decode()
                part.objects += [whole[start:end] for start, end in itertools.pairwise(ends)]
            else:
                pieces = (text[start:end] for start, end in itertools.pairwise(ends))
                part.objects += [piece.decode("utf-8", "surrogateescape") for piece in pieces]
        if loop.field_count:
            part.fields.append(self._fields[: loop.field_count].copy())
        loop.string_count = loop.field_count = 0

    def _finish_row(self, status: int, part: Outcomes, errors: ErrorStore | None) -> bool:
        """Says whether it succeeded."""
        loop, driver, row = self._loop, self._vm.driver, self._loop.row
        try:
            value = as_one_value(self._vm.finish_call(status))
            if _holds_function(value):
                raise ConversionError("a function cannot outlive its row", "result")
        except (ScriptError, ConversionError) as error:
            error.__traceback__ = error.__context__ = None  # They lead to the VM.
            kept = errors.keep(error) if errors else error
            part.fail((0, row), kept or error, is_kept=kept is not None)
        else:
            part.succeed(row, value)
        part.fuel[0, row] = driver.meter.spent
        driver.anchors.forget()
        loop.row, loop.is_running = row + 1, False
        return bool(part.tags[0, row] < rows.FIRST_FAILURE)
