"""Drives the kernel that loops over rows."""

import ctypes
import functools
from collections.abc import Callable
from typing import IO, Any, Final, NamedTuple, cast

import numpy as np

from emberc.source import as_bytes
from emberjit.abi.codes import GO, OUT_OF_FUEL, OUT_OF_MEMORY
from emberjit.abi.layout import CARD_SHIFT, NO_CARD
from emberjit.abi.results import FOR_THE_HOST, MISFIT, NEEDS_ROOM, TOO_HEAVY
from emberjit.abi.rows import KNOWN_STRINGS, STAGED_ROWS, KnownString, RowLoop, StagedValue
from emberjit.batches.data.sources import Describer, SourceRecord, address_of
from emberjit.batches.options import Options
from emberjit.batches.rows.groups import Rows
from emberjit.batches.rows.images import BatchDriver, RowImage
from emberjit.batches.rows.outcomes import ErrorStore, Outcomes, cut_short
from emberjit.batches.rows.pool import Pool
from emberjit.batches.rows.writer import Writer
from emberjit.batches.values.store import Store, joined
from emberjit.batches.watch import Watch
from emberjit.errors import ConversionError, LimitExceeded, ScriptError
from emberjit.limits import SLICE_FUEL, UNLIMITED, LimitReached
from emberjit.runtime.driver import as_one_value
from emberjit.runtime.loading.slabs import known_codes
from emberjit.runtime.values.live import Handle
from emberkit.structs import WORD, plain_fields

_LEAST_ROOM: Final = 256 << 10
_MOST_IDLE_GROWTH: Final = 32 << 20
"""A runner whose array has grown by more than this, and by more than its image, is not kept for further rows."""
_DRAWS_AT_ONCE: Final = 1024

_Loop: Final = plain_fields(RowLoop)
_Cache: Final = ctypes.c_char * (KNOWN_STRINGS * KnownString.SIZE)


def _holds_function(value: Any) -> bool:
    """Says whether a result is an Ember function, or has one anywhere inside it."""
    queue = [value]
    seen = set[int]()
    for item in queue:
        if type(item) in (list, tuple, dict) and id(item) not in seen:
            seen.add(id(item))
            queue += [*item, *item.values()] if type(item) is dict else item
    return any(isinstance(item, Handle) for item in queue)


class Assignment(NamedTuple):
    """Says which rows a runner is to run, and where their outcomes go."""

    rows: Rows
    part: Outcomes
    watch: Watch
    errors: ErrorStore | None
    """Without it, rows after one that fails are passed over."""
    pool: Pool
    drawn: int = 0
    """What earlier rows are known to have drawn from the pool."""
    is_wanted: Callable[[], bool] = lambda: True
    is_trial: bool = False
    """Whether to leave the rest of the rows pending once a slice of fuel is spent, or a row needs the host."""
    first_reported: int = UNLIMITED
    """From this row on, every failure has its error worked out."""


class RowRunner:
    """Runs rows on a copy of an image, for one thread at a time."""

    def __init__(self, image: RowImage, options: Options, stdout: IO[Any] | None, pile: int = 0) -> None:
        """Copies the image, with room for at least a `pile` of garbage."""
        pristine = image.memory.raw
        # A row that does not collect cannot have passed the memory limit.
        pile = max(_LEAST_ROOM, pristine.free, pile)
        room = min(max(_LEAST_ROOM, pristine.free), (pristine.memory_limit - pristine.live) & -WORD)  # Whole words.
        self.memory = memory = image.memory.copy(pile + room)
        memory.handles.pin()
        self._image = image
        self._largest_idle = len(memory.array) + max(_MOST_IDLE_GROWTH, 4 * pristine.free)
        self.driver = BatchDriver(memory, options, options.limits, stdout)
        self._cards = np.zeros((pile >> CARD_SHIFT) + 1, np.uint32)
        memory.raw.boundary = pristine.strings
        memory.raw.card_links = address_of(self._cards)
        memory.raw.last_card = NO_CARD
        self.writer = Writer(options.returns)
        self._describer = Describer(memory)
        self._arguments = _Cache()
        self.sources: Any = (SourceRecord * len(image.columns))()
        for source, entry in zip(self.sources, image.entries, strict=False):
            source.entry = entry
        self._names = joined([*map(as_bytes, image.columns)])
        self._stage = np.empty(STAGED_ROWS * (len(image.columns) + 1) * StagedValue.SIZE, np.uint8)
        self.loop = loop = cast(Any, _Loop())
        self.loop_address = ctypes.addressof(loop)
        loop.pristine = image.memory.address
        loop.room = room
        loop.most_free = pristine.free + pile
        loop.collections = loop.staged_collections = pristine.collections
        loop.entry_fuel = image.entry_fuel
        loop.sources = ctypes.addressof(self.sources)
        loop.source_count = len(image.columns)
        loop.names, loop.name_ends = map(address_of, self._names)
        loop.arguments = ctypes.addressof(self._arguments)
        loop.stage = address_of(self._stage)
        loop.writer = self.writer.address
        loop.free_weight = options.free_weight
        loop.sets_globals = options.function is None
        for code in known_codes(memory):
            self.driver.observer.adopt(code)

    @property
    def is_large(self) -> bool:
        """Whether some row has made it take far more memory than it started with."""
        return len(self.memory.array) > self._largest_idle or self.writer.is_large

    def run(self, work: Assignment) -> None:
        """Runs the pending rows."""
        loop = self.loop
        driver = self.driver
        watch = work.watch
        self.point_at(work)
        watch.attach(driver.meter)
        try:
            loop.slice_fuel = driver.meter.slice_fuel
            last_fuel = self.memory.fuel_spent + SLICE_FUEL if work.is_trial else UNLIMITED
            while not watch.is_over and work.is_wanted():
                row = loop.row
                status = self._run_slice(work)
                if status != GO and not work.is_trial:
                    self._finish_row(status, work)
                watch.advance(loop.row - row)
                if loop.row == loop.stop or (work.is_trial and (status != GO or self.memory.fuel_spent > last_fuel)):
                    break
        finally:
            watch.detach(driver.meter)
        if loop.draw_count:
            self._take_draws(work.part)
        if loop.is_running or loop.row < loop.stop:
            driver.abandon()
            loop.is_running = loop.ending = 0
            loop.collections = -1
        else:
            driver.observer.end_run()

    def point_at(self, work: Assignment) -> None:
        """Points the kernel at the rows, and at the arrays for their outcomes."""
        loop = self.loop
        data, loop.first_row, groups = work.rows
        part = work.part
        self._describer.describe_all(self.sources, [data.columns[name] for name in self._image.columns])
        self.writer.point_at(part.store)
        loop.interpret = self.driver.dispatch_loop().address
        loop.row = loop.staged_count = loop.draw_capacity = loop.has_been_to_host = 0
        loop.stop = data.rows
        loop.last_wanted = UNLIMITED
        # A failure that is only marked is run again for its error, which would count it twice.
        loop.marked_rows = work.first_reported if work.errors and not self.driver.observer.unfuses else 0
        loop.stops_at_failure = work.errors is None
        loop.tags = address_of(part.tags)
        loop.payloads = address_of(part.payloads)
        loop.fuel = address_of(part.fuel)
        loop.is_scan = groups is not None
        if groups:
            loop.numbers, loop.starts_group = map(address_of, groups)

    def _run_slice(self, work: Assignment) -> int:
        """Runs the kernel. Returns `GO` if it can go on by itself, or else the status to finish the row from."""
        driver = self.driver
        status = self.memory.kernels.run_rows(self.memory.address, self.loop_address)
        self.resolve_handles(work.part.store)
        try:
            if status == NEEDS_ROOM:
                self._make_room(work)
            elif status != GO:
                if status == OUT_OF_FUEL:
                    driver.meter.check()
                if not driver.serve_routine(status):
                    return status
                self.loop.interpret = driver.dispatch_loop().address
        except LimitReached as limit:
            return OUT_OF_MEMORY if limit.kind == "memory" else OUT_OF_FUEL
        return GO

    def resolve_handles(self, store: Store) -> None:
        """Has the store keep the host's objects that results refer to, before the VM lets go of them."""
        if self.writer.header.has_handles:
            self.writer.header.has_handles = 0
            store.resolve_handles(self.memory.handles.objects)

    def _make_room(self, work: Assignment) -> None:
        """Answers `NEEDS_ROOM`."""
        loop = self.loop
        self.writer.make_room(work.part.store)
        if loop.draw_count == loop.draw_capacity and self.writer.header.weight > loop.free_weight:
            self._take_draws(work.part)
            self._draws = np.empty((_DRAWS_AT_ONCE, 2), np.int64)
            loop.draws = address_of(self._draws)
            loop.draw_capacity = _DRAWS_AT_ONCE
            loop.pool = work.pool.size - work.drawn - work.part.drawn

    def _take_draws(self, part: Outcomes) -> None:
        if self.loop.draw_count:
            part.add_draws(self._draws[: self.loop.draw_count].copy())
            self.loop.draw_count = 0

    def _record_results(self, work: Assignment) -> bool:
        """Stores the results of a row that the host has run to its end. Returns False if only Python can take them."""
        memory = self.memory
        while (status := memory.kernels.record_results(memory.address, self.loop_address)) == NEEDS_ROOM:
            self._make_room(work)
        self.resolve_handles(work.part.store)
        if status == OUT_OF_FUEL:
            self.driver.meter.pay(self.writer.header.price)
        elif status == MISFIT:
            raise self.writer.misfit(work.part.store)
        elif status == TOO_HEAVY:
            raise LimitExceeded(f"{self.driver.meter.limits.exceeded('memory').message} by the result", "memory")
        return status != FOR_THE_HOST

    def _finish_row(self, status: int, work: Assignment) -> None:
        """Goes on in Python with a row that the kernel could not end."""
        loop = self.loop
        driver = self.driver
        part = work.part
        row = loop.row
        try:
            results = driver.finish_row(status, functools.partial(self._record_results, work))
            if loop.row == row:
                if _holds_function(value := as_one_value(results)):
                    raise ConversionError("a function cannot outlive its row", "result")
                part.tags[0, row], part.payloads[0, row] = part.store.add(value)
        except (ScriptError, ConversionError) as error:
            error.__traceback__ = error.__context__ = None  # They lead to the VM.
            kept = work.errors.keep(error) if work.errors and row != work.first_reported else error
            if kept is None and self.memory.handles.reaches_host:
                kept = cut_short(error)  # To run the row again would repeat its calls.
            part.fail((0, row), kept or error, is_kept=kept is not None)
            if not work.errors:
                loop.last_wanted = loop.first_row + (int(work.rows.groups.numbers[row]) if work.rows.groups else row)
        part.fuel[0, row] = driver.meter.spent
        part.hosted[0] = part.hosted.get(0, 0) + 1
        if loop.is_scan:
            loop.has_been_to_host = True
            self.memory.recover()
        driver.port.revoke_handles()
        loop.interpret = driver.dispatch_loop().address
        loop.row = row + 1
        loop.is_running = False
