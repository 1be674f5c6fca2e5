"""Converts stored values to the Python objects that `run` gives, an array of them at a time."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Final

import numpy as np

from emberjit.abi.codes import FALSE, FLOAT, INTEGER, TRUE
from emberjit.abi.results import BINARY, DICT, LIST, MOMENT, MOMENT_FORM, MOMENT_ZONE, OBJECT, RECORD, SEVERAL, TEXT
from emberjit.batches.values.store import Cells, Store
from emberjit.runtime.values.moments import unpack_moment
from emberkit.properties import cached_property

_SHORT_ON_AVERAGE: Final = 32
"""Longer strings are decoded one by one, which takes no second copy of them all."""


def _decode(text: memoryview) -> str:
    return str(text, "utf-8", "surrogateescape")


def object_array(items: Iterable[Any], count: int) -> np.ndarray:
    """Makes an array of objects. `np.array` would look inside those that are lists."""
    return np.fromiter(items, object, count)


def _is_table(tags: np.ndarray) -> np.ndarray:
    return (tags >= LIST) & (tags <= RECORD)


def _places_by(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Yields each distinct key, with the places that have it."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), slice(None)
    elif len(keys):
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[places[0]]), places


class ObjectMaker:
    """Makes the objects for one store. A string that it holds once is one object, and so is a table within a table."""

    def __init__(self, store: Store, strings: type) -> None:
        self._store = store
        self._gives_bytes = strings is bytes

    def objects(self, cells: Cells) -> np.ndarray:
        """Converts values to an array of objects, with None for nil or a failure."""
        objects = np.empty(len(cells.tags), object)
        for tag, places in _places_by(cells.tags):
            payloads = cells.payloads[places]
            objects[places] = self._containers(tag, payloads) if LIST <= tag <= SEVERAL else self._leaves(tag, payloads)
        return objects

    def _leaves(self, tag: int, payloads: np.ndarray) -> Any:
        """Converts values of one tag that hold no others."""
        if tag in (INTEGER, FLOAT):
            return payloads if tag == INTEGER else payloads.view(np.float64)
        if tag in (TEXT, BINARY, OBJECT):
            return (self._kept if tag == OBJECT else self._strings).take(payloads)
        if tag == MOMENT:
            return self._moments(payloads)
        return tag == TRUE if tag in (FALSE, TRUE) else None

    @cached_property
    def _kept(self) -> np.ndarray:
        return object_array(self._store.objects, len(self._store.objects))

    @cached_property
    def _strings(self) -> np.ndarray:
        text = self._store.text
        ends = self._store.text_ends
        count = len(ends) - 1
        pieces: Iterable[Any]
        if len(text) <= _SHORT_ON_AVERAGE * count and text.all():
            # No string has a zero byte, so zeros can part them, and one call splits them all.
            parted = np.zeros(len(text) + count, np.uint8)
            is_text = np.ones(len(parted), bool)
            is_text[ends[1:] + np.arange(count)] = False
            parted[is_text] = text
            pieces = bytes(parted).split(b"\0") if self._gives_bytes else _decode(parted.data).split("\0")
        else:
            view = text.data
            views = (view[start:end] for start, end in itertools.pairwise(ends.tolist()))
            pieces = map(bytes, views) if self._gives_bytes else map(_decode, views)
        return object_array(pieces, count)

    def _moments(self, runs: np.ndarray) -> np.ndarray:
        items = self._store.items
        words = items.payloads[runs[:, None] + np.arange(1, MOMENT_FORM + 1)]
        zones = self.objects(items.at(runs + MOMENT_ZONE))
        return object_array(map(unpack_moment, words.view(f"V{words[0].nbytes}").ravel().tolist(), zones), len(runs))

    def _containers(self, tag: int, runs: np.ndarray) -> np.ndarray:
        """Converts tables of one tag, or several results."""
        if tag == SEVERAL and self._store.header.item_count < len(runs):  # Rows share them, and so may share tuples.
            is_used = np.bincount(runs).astype(bool)
            distinct = np.flatnonzero(is_used)
            shared: np.ndarray = self._containers(tag, distinct).take((is_used.cumsum() - 1).take(runs))
            return shared
        made = object_array(self._filled(tag, runs), len(runs))
        if self._inner is not None:
            is_inner = self._inner[0][runs]
            made[is_inner] = self._inner[1][runs[is_inner]]
        return made

    @cached_property
    def _inner(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Whether each item starts a table that lies in another, and if so its object. None if there is no such table.

        They are all made empty and then filled, so depth and cycles need no care.
        """
        tags, payloads = self._store.items
        places = np.flatnonzero(_is_table(tags))
        if not len(places):
            return None
        kinds = np.zeros(len(tags), np.uint8)
        kinds[payloads[places]] = np.minimum(tags[places], DICT)
        tables = np.empty(len(tags), object)
        lists, dicts = np.flatnonzero(kinds == LIST), np.flatnonzero(kinds == DICT)
        tables[lists] = object_array(([] for _ in range(len(lists))), len(lists))
        tables[dicts] = object_array(({} for _ in range(len(dicts))), len(dicts))
        inner = vars(self)["_inner"] = kinds != 0, tables
        collections.deque(map(list.extend, tables[lists], self._filled(LIST, lists)), 0)
        collections.deque(map(dict.update, tables[dicts], self._filled(DICT, dicts)), 0)
        return inner

    def _items(self, places: np.ndarray) -> np.ndarray:
        """Converts the items at a matrix of places."""
        cells = self._store.items.at(places.ravel())
        if (cells.tags == cells.tags[0]).all() and cells.tags[0] in (INTEGER, FLOAT):
            return np.reshape(self._leaves(cells.tags[0], cells.payloads), places.shape)
        is_table = _is_table(cells.tags)
        objects = self.objects(cells.only(~is_table))
        if self._inner is not None:
            objects[is_table] = self._inner[1][cells.payloads[is_table]]
        return objects.reshape(places.shape)

    def _filled(self, tag: int, runs: np.ndarray) -> Iterable[Any]:
        """Makes a new container for each run. Those of one length are made together."""
        made = np.empty(len(runs), object)
        for length, places in _places_by(self._store.items.payloads[runs]):
            own = runs[places]
            containers = self._of_length(tag, own, length)
            if len(own) == len(runs):
                return containers
            made[places] = object_array(containers, len(own))
        return made

    def _of_length(self, tag: int, runs: np.ndarray, length: int) -> Iterable[Any]:
        if not length:
            return ([] if tag == LIST else {} for _ in range(len(runs)))
        if tag == SEVERAL and length < len(runs):
            return zip(*(self._items(runs + (position + 1)).tolist() for position in range(length)), strict=True)
        if tag in (LIST, SEVERAL):
            lists: list[Any] = self._items(runs[:, None] + np.arange(1, length + 1)).tolist()
            return lists if tag == LIST else map(tuple, lists)
        keys = runs[:, None] + np.arange(1, length, 2)
        return map(dict, map(zip, self._items(keys).tolist(), self._items(keys + 1).tolist()))
