"""Undoing a row, so that the next one starts from the state that set-up left."""

from typing import Final, cast

from emberjit.abi.layout import BYTE_VALUES, CARD_BYTES, CARD_SHIFT, HEAP_START, NO_CARD, State, Table, Thread
from emberjit.abi.rows import KNOWN_STRINGS, KnownString, RowLoop
from emberjit.kernels.batches.writing import forget_seen
from emberjit.kernels.heap.strings import grow_string_table
from emberkit.structs import WORD, Bytes, HalfWords, Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import byte_span, fill_bytes, likely, move_bytes, pointer_to, shifted, unlikely

_ROOTS_START: Final = State.FIELDS["error"].offset
_ROOTS_BYTES: Final = State.FIELDS["characters"].offset - _ROOTS_START
_RESTORED_BYTES: Final = CARD_BYTES + Table.SIZE
"""What was touched may start at the very end of its card."""


@inline
def _copy_back(vm: State, pristine: State, start: int, count: int) -> None:
    move_bytes(cast(Bytes, vm) + start, cast(Bytes, pristine) + start, count)


@kernel
def undo_changes(vm: State, pristine: State) -> None:
    """Copies the dirty cards, the roots and the main thread back from the pristine copy of the VM."""
    links = pointer_to(HalfWords, vm.card_links)
    card = vm.last_card
    while card != NO_CARD:
        start = card << CARD_SHIFT
        following = links[card]
        if likely(start + _RESTORED_BYTES <= vm.boundary):
            _copy_back(vm, pristine, start, _RESTORED_BYTES)
        else:
            _copy_back(vm, pristine, start, vm.boundary - start)
        links[card] = 0
        card = following
    _copy_back(vm, pristine, _ROOTS_START, _ROOTS_BYTES)
    _copy_back(vm, pristine, byte_span(vm, vm.main_thread), Thread.SIZE)
    vm.weight = pristine.weight
    vm.collector_stopped = pristine.collector_stopped
    vm.finalizing = False
    vm.last_card = NO_CARD
    vm.epoch += 1


@kernel
def forget_offsets(vm: State, loop: RowLoop) -> None:
    """Drops all that the loop has staged or cached, since the objects have moved or gone."""
    fill_bytes(pointer_to(Bytes, loop.arguments), 0, KNOWN_STRINGS * KnownString.SIZE)
    forget_seen(vm, loop.writer)
    loop.staged_count = 0
    loop.staged_collections = vm.collections


@kernel
def undo_everything(vm: State, loop: RowLoop) -> None:
    """Copies the whole heap back. That drops the garbage, and with it every string that is staged or cached."""
    pristine = pointer_to(State, loop.pristine)
    string_slots = vm.string_mask + 1
    vm.free = pristine.free
    vm.live = pristine.live
    vm.spare = pristine.spare
    vm.collected_at = -1
    undo_changes(vm, pristine)
    _copy_back(vm, pristine, HEAP_START, pristine.free - HEAP_START)
    vm.strings = shifted(cast(Words, vm), vm.boundary)
    vm.string_mask = pristine.string_mask
    vm.string_count = pristine.string_count
    if vm.string_mask + 1 < string_slots and 2 * WORD * string_slots <= loop.most_free - vm.free:
        # The next rows will make as many strings, and growing the table in one step spares most of the work.
        vm.heap_limit = loop.most_free
        grow_string_table(vm, string_slots)
    fill_bytes(vm.characters, 0, BYTE_VALUES * HalfWords.SIZE)
    forget_offsets(vm, loop)
    loop.collections = vm.collections


@inline
def undo_row(vm: State, loop: RowLoop) -> bool:
    """Undoes the last row, and tells whether there was anything to undo.

    Only the table of strings, and stale slots, still refer to its garbage.
    """
    pristine = pointer_to(State, loop.pristine)
    vm.identities = pristine.identities
    if unlikely(vm.collections != loop.collections or vm.free > loop.most_free):
        undo_everything(vm, loop)
    elif vm.last_card != NO_CARD:
        undo_changes(vm, pristine)
    else:
        return False
    return True
