"""When to collect, and how large the heap may grow before the next time."""

from typing import Final

from emberjit.abi.codes import GO, GROW, OUT_OF_MEMORY, RETRY
from emberjit.abi.layout import HEAP_START, State
from emberjit.kernels.heap.collector import capacity_to_collect, collect
from emberkit.toolkit.functions import inline, kernel

_GROWTH: Final = 2
"""The room after a collection, as a multiple of what survived it."""
_MOST_SPARE: Final = 4 << 20
"""Small heaps grow to this much room, over which the fixed cost of a collection does not show."""


@inline
def _ask_for_capacity(vm: State, heap_end: int) -> int:
    """Returns `GROW`, for the host to enlarge the VM's memory until a heap that ends here can be collected."""
    vm.wanted_capacity = capacity_to_collect(heap_end)
    return GROW


@inline
def _leave_room(vm: State, need: int) -> int:
    """Sets where the next collection starts, and returns `RETRY` or `GROW`.

    Near the memory limit the heap stops at 11/8 of it, so that it and its copy stay within three times.
    """
    used = vm.free - HEAP_START
    room = min(max(_GROWTH * (used + need), vm.spare), vm.memory_limit + 3 * (vm.memory_limit >> 3) - used)
    vm.heap_limit = vm.free + (need if vm.stress else max(room, need))
    # Growing copies the heap, which is cheapest now, before it has filled with garbage again.
    return _ask_for_capacity(vm, vm.heap_limit) if capacity_to_collect(vm.heap_limit) > vm.capacity else RETRY


@kernel
def collect_and_measure(vm: State) -> int:
    """Collects on request. Returns the priced size of what survives, or `GROW` if the memory must grow first."""
    if capacity_to_collect(vm.free) > vm.capacity:
        return _ask_for_capacity(vm, vm.free)
    vm.string_count = 0
    priced_size = collect(vm)
    vm.heap_limit = max(vm.heap_limit, vm.free)
    vm.collected_at = -1
    return priced_size


@kernel
def collect_now(vm: State) -> int:
    """Collects because the host asked. Returns `GO`, or `GROW` if the memory must grow first."""
    return GROW if collect_and_measure(vm) == GROW else GO


@kernel
def make_room(vm: State) -> int:
    """Answers `COLLECT` with `RETRY`, `GROW` or `OUT_OF_MEMORY`."""
    need = vm.need
    fuel_spent = vm.fuel_granted - vm.fuel
    if fuel_spent == vm.collected_at:
        # The step that failed last time has failed again, so it needs all that it allocated on the way, too.
        need += vm.free - vm.free_after_collection
    if vm.need > vm.memory_limit:
        return OUT_OF_MEMORY
    if vm.collector_stopped and vm.free - HEAP_START + vm.weight + need <= vm.memory_limit:
        return _leave_room(vm, need)
    if capacity_to_collect(vm.free) > vm.capacity:
        return _ask_for_capacity(vm, vm.free)
    collect(vm)
    vm.collected_at = fuel_spent
    vm.free_after_collection = vm.free
    if vm.live + need > vm.memory_limit:
        vm.heap_limit = vm.free
        return OUT_OF_MEMORY
    vm.peak = max(vm.peak, vm.live + vm.need)
    vm.spare = min(2 * vm.spare, _MOST_SPARE)
    return _leave_room(vm, need)
