"""The write barrier, by which a batch learns what a row has changed of the state that set-up left.

That state lies below `vm.boundary`, which is zero outside batches, and is divided into cards. Every change to an
existing object must touch its place, unless it only fills a cache that stays true.
"""

from emberjit.abi.layout import CARD_BYTES, CARD_SHIFT, State, Thread
from emberkit.structs import HalfWords, Struct
from emberkit.toolkit.functions import inline
from emberkit.toolkit.intrinsics import byte_span, pointer_to, unlikely


@inline
def _list_card(vm: State, card: int) -> None:
    """Adds a card to the linked list of dirty cards, unless it is there already."""
    links = pointer_to(HalfWords, vm.card_links)
    if links[card] == 0:
        links[card] = vm.last_card
        vm.last_card = card


@inline
def is_older(vm: State, place: Struct) -> bool:
    """Tells whether a place belongs to the state that a batch's set-up left."""
    return unlikely(byte_span(vm, place) < vm.boundary)


@inline
def touch(vm: State, place: Struct) -> None:
    """Notes a change to the bytes from here on: as many as a table's own fields take, at most."""
    if is_older(vm, place):
        _list_card(vm, byte_span(vm, place) >> CARD_SHIFT)


@inline
def touch_all(vm: State, start: Struct, end: Struct) -> None:
    """Notes a change to the bytes from `start` to `end`."""
    if is_older(vm, start):
        for card in range(byte_span(vm, start) >> CARD_SHIFT, (byte_span(vm, end) >> CARD_SHIFT) + 1):
            _list_card(vm, card)


@inline
def touch_thread(vm: State, thread: Thread) -> None:
    """Notes that a coroutine is about to run. A card that holds only its stack tells whether it has run before."""
    if is_older(vm, thread.stack):
        if pointer_to(HalfWords, vm.card_links)[(byte_span(vm, thread.stack) + CARD_BYTES) >> CARD_SHIFT] == 0:
            touch_all(vm, thread, thread.stack + thread.stack_size)


@inline
def touch_roots(vm: State) -> None:
    """Notes a change to the `State` that would outlast the row. Any dirty card brings all of that back."""
    touch(vm, vm.main_thread)
