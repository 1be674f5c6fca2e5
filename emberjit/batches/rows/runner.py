"""Drives the kernel that loops over rows."""

import ctypes
import itertools
from collections.abc import Callable
from typing import IO, Any, Final, cast

import numpy as np

from emberjit.abi import rows
from emberjit.abi.codes import GO, OUT_OF_FUEL, OUT_OF_MEMORY
from emberjit.abi.layout import CARD_SHIFT, NO_CARD
from emberjit.abi.rows import KNOWN_STRINGS, STAGED_ROWS, KnownString, RowLoop, RowSource, StagedValue
from emberjit.batches.data.column import Column
from emberjit.batches.data.table import Data
from emberjit.batches.options import Options
from emberjit.batches.rows.images import BatchDriver, RowImage
from emberjit.batches.rows.outcomes import FIELD, ErrorStore, Outcomes
from emberjit.batches.watch import Watch
from emberjit.errors import ConversionError, ScriptError
from emberjit.limits import LimitReached
from emberjit.runtime.loading.slabs import known_codes
from emberjit.runtime.values.kinds import Function
from emberjit.vm import as_one_value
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
"""The kernel's form for each of numpy's kinds: boolean, signed, unsigned and float. Wide ones have 64 bits."""


def _address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.ctypes.data


def _describe(source: Any, column: Column) -> None:
    """Fills in the record by which the kernel reads a column."""
    values = column.values
    kind = column.values.dtype.kind
    source.values = _address(values)
    source.stride = values.strides[0]
    source.item_bits = 8 * values.itemsize
    source.missing = _address(column.missing)
    source.tags = _address(column.tags)
    if column.strings is None:
        source.form = (_WIDE_FORMS if source.item_bits == 64 else _FORMS)[kind]
    else:
        source.form = rows.TEXT if column.tags is None else rows.MIXED
        strings = column.strings
        source.offsets = _address(strings.offsets)
        source.text = _address(strings.text)
        source.text_size = len(strings.text)


def _holds_function(value: Any) -> bool:
    """Says whether a result is an Ember function, or has one anywhere inside it."""
    queue = [value]
    seen = set[int]()
    for item in queue:
        if type(item) in (list, tuple, dict) and id(item) not in seen:
            seen.add(id(item))
            queue += [*item, *item.values()] if type(item) is dict else item
    return Function in map(type, queue)


class RowRunner:
    """Runs rows on one thread's copy of an image."""

    def __init__(self, image: RowImage, options: Options, watch: Watch, stdout: IO[Any] | None) -> None:
        pristine = image.memory.raw
        # A row that does not collect cannot have passed the memory limit.
        pile = max(_LEAST_ROOM, pristine.free)
        room = min(pile, (pristine.memory_limit - pristine.live) & -WORD)  # Rounded down to whole words.
        memory = image.memory.copy(pile + room)
        memory.handles.pin()
        self._image = image
        self._watch = watch
        self._driver = BatchDriver(memory, options, options.limits, stdout)
        self._cards = np.zeros((pristine.strings >> CARD_SHIFT) + 1, np.uint32)
        memory.raw.boundary = pristine.strings
        memory.raw.card_links = _address(self._cards)
        memory.raw.last_card = NO_CARD
        self._arguments = _Cache()
        self._results = _Cache()
        self._sources: Any = (_Source * len(image.columns))()
        for source, entry in zip(self._sources, image.entries, strict=False):
            source.entry = entry
        loop: Any = _Loop()
        loop.pristine = image.memory.address
        loop.room = room
        loop.most_free = pristine.free + pile
        loop.collections = pristine.collections
        loop.entry_fuel = image.entry_fuel
        loop.sources = ctypes.addressof(self._sources)
        loop.source_count = len(image.columns)
        loop.arguments = ctypes.addressof(self._arguments)
        loop.results = ctypes.addressof(self._results)
        self._stage = np.empty(STAGED_ROWS * (len(image.columns) + 1) * StagedValue.SIZE, np.uint8)
        loop.stage = _address(self._stage)
        loop.sets_globals = options.function is None
        self._loop = loop
        for code in known_codes(memory):
            self._driver.observer.adopt(code)

    def run(
        self, data: Data, first_row: int, part: Outcomes, errors: ErrorStore | None, is_wanted: Callable[[], bool]
    ) -> None:
        """Runs the pending rows. Without a store for errors, it ends at the first that fails."""
        loop = self._loop
        driver = self._driver
        memory = self._driver.memory
        self._point_at(data, first_row, part)
        loop.marks_failures = errors is not None
        with self._watch.timing(driver.meter):
            loop.slice_fuel = driver.meter.slice_fuel
            while loop.row < loop.stop and not self._watch.is_over and is_wanted():
                row = loop.row
                loop.first_object = len(part.objects)
                loop.interpret = ctypes.cast(cast(Any, driver.dispatch_loop()), ctypes.c_void_p).value
                status = self._serve(memory.kernels.run_rows(memory.address, ctypes.addressof(loop)))
                self._drain(part)
                if status != GO and not self._finish_row(status, part, errors) and errors is None:
                    break
                self._watch.advance(loop.row - row)
        if loop.is_running:
            driver.abandon()
            loop.is_running = False
            loop.collections = -1
        else:
            driver.observer.end_run()

    def _point_at(self, data: Data, first_row: int, part: Outcomes) -> None:
        """Points the kernel at these rows and at the arrays for their outcomes, and sizes its buffers."""
        loop = self._loop
        for source, name in zip(self._sources, self._image.columns, strict=True):
            _describe(source, data.columns[name])
        loop.row = 0
        loop.stop = data.rows
        loop.first_row = first_row
        loop.staged_count = 0
        loop.tags = _address(part.tags)
        loop.payloads = _address(part.payloads)
        loop.fuel = _address(part.fuel)
        ctypes.memset(self._results, 0, len(self._results))
        if loop.field_capacity < (items := min(_ITEMS_PER_ROW * data.rows, _MOST_FIELDS)):
            loop.field_capacity = items
            loop.string_capacity = min(2 * items, _MOST_STRINGS)
            loop.text_capacity = min(_ITEMS_PER_ROW * items, _TEXT_BYTES)
            self._fields = np.empty(items, FIELD)
            self._text = np.empty(loop.text_capacity, np.uint8)
            self._text_ends = np.empty(loop.string_capacity + 1, np.int64)
            self._text_ends[0] = 0
            loop.fields, loop.text, loop.text_ends = map(_address, (self._fields, self._text, self._text_ends))

    def _serve(self, status: int) -> int:
        """Returns `GO` if the kernel can go on by itself, or else the status that the row must be finished from."""
        driver = self._driver
        try:
            if status == OUT_OF_FUEL:
                driver.meter.check()
            return GO if driver.serve_routine(status) else status
        except LimitReached as limit:
            return OUT_OF_MEMORY if limit.kind == "memory" else OUT_OF_FUEL

    def _drain(self, part: Outcomes) -> None:
        """Moves the strings and fields that rows have returned out of the kernel's buffers."""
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
        """Ends in Python a row that the kernel could not, and says whether it succeeded."""
        loop = self._loop
        driver = self._driver
        row = self._loop.row
        try:
            value = as_one_value(driver.finish(status))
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
        loop.row = row + 1
        loop.is_running = False
        return bool(part.tags[0, row] < rows.FIRST_FAILURE)
