"""The last pass of a restore: points the VM's state at the objects that were written."""

import itertools

from emberjit.abi import codes, layout
from emberjit.abi.items import Item
from emberjit.abi.layout import SPARE_SLOTS, Entry, Finalizer, Table, Thread
from emberjit.runtime.values.anchors import loaded_modules
from emberjit.snapshots.planning import RestorePlan
from emberjit.snapshots.records import ACTIONS, Kind, require
from emberjit.snapshots.threads import ACTIVE, PlannedThread
from emberjit.snapshots.writing import Heap

_ENTRIES_PER_FALLBACK = 16
"""More than all that the table of fallbacks can take while it grows."""


def room_for_roots(plan: RestorePlan) -> int:
    builtins = plan.driver.memory.kernels.bundle.builtins
    return len(plan.state_items) * Finalizer.SIZE + _ENTRIES_PER_FALLBACK * len(builtins) * Entry.SIZE


def set_roots(heap: Heap) -> None:
    _link_threads(heap)
    _set_references(heap)
    state, stored = heap.memory.state, heap.plan.state
    state.seed, state.identities = stored.seed, stored.identities % (1 << 32)
    state.collector_stopped = bool(stored.collector_stopped)
    state.output_allowed = max(state.output_limit - stored.output_written, 0)
    for index, bits in enumerate(stored.random):
        state.random[index] = bits
    state.run_start, state.fuel, state.fuel_granted = 0, 0, stored.fuel_spent


def _link_threads(heap: Heap) -> None:
    """The active threads must be exactly one chain of resumers, from the running one down to the main one."""
    plan, state = heap.plan, heap.memory.state
    chain, main = [plan.number_of(plan.roots.thread, Kind.THREAD)], plan.number_of(plan.roots.main_thread, Kind.THREAD)
    while chain[-1] != main:
        require(len(chain) <= codes.MOST_NESTED, "coroutines resume one another")
        chain.append(plan.number_of(plan.threads[chain[-1]].resumer, Kind.THREAD))
    expected = dict.fromkeys(chain, codes.NORMAL) | {chain[0]: codes.RUNNING}
    active = {number: thread.status for number, thread in plan.threads.items() if thread.status in ACTIVE}
    require(active == expected and (plan.state.is_paused or len(chain) == 1), "a coroutine has the wrong status")
    threads = {number: Thread(heap.memory.view, heap.places.item(number, 1)) for number in chain}
    for outer, inner in itertools.pairwise(reversed(chain)):
        resumer, thread = threads[outer], threads[inner]
        thread.resumer, thread.nesting = resumer, resumer.nesting + 1
        thread.depth_beneath = resumer.depth_beneath + len(plan.threads[outer].stack.frames) - 1
    state.thread, state.main_thread = threads[chain[0]], threads[main]
    state.main_thread.barriers += 1
    state.finalizing = any(codes.FOR_FINALIZERS in plan.threads[number].markers for number in chain)
    _set_next_step(heap, plan.threads[chain[0]])


def _set_next_step(heap: Heap, running: PlannedThread) -> None:
    state, stored, used = heap.memory.state, heap.plan.state, len(running.stack.slots)
    thread, action = state.thread, ACTIONS[stored.action]
    if not stored.is_paused:
        require(action == codes.INVOKE and used == 1 and not running.to_close, "an idle VM has a call under way")
    elif action in (codes.INVOKE, codes.DELIVER):
        require(running.stack.floor <= stored.callee <= used - (action == codes.INVOKE), "a call has no callee")
    state.action, state.progress, state.host_calls = action, running.stack.progress, stored.is_paused
    state.top, state.frame, state.base = thread.top, thread.frame, thread.stack
    state.callee = thread.stack + min(max(stored.callee, 0), used)
    state.stack_limit, state.frame_limit = thread.stack + (thread.stack_size - SPARE_SLOTS), thread.frames


def _table(heap: Heap, item: Item) -> Table:
    return Table(heap.memory.view, heap.offset_of(item, Kind.TABLE))


def _set_references(heap: Heap) -> None:
    plan, memory, state = heap.plan, heap.memory, heap.memory.state
    roots, listed = plan.roots, plan.state_items[len(plan.roots) :]
    heap.write(state.error, heap.translate([roots.error]))
    state.globals, loaded_modules(memory).table = _table(heap, roots.globals), _table(heap, roots.loaded_modules)
    state.overflow = layout.String(memory.view, heap.offset_of(roots.overflow, Kind.STRING, optional=True))
    metatable = _table(heap, roots.string_metatable)
    (state.metatables + codes.STRING).table = (state.metatables + codes.LONG_STRING).table = metatable
    memory.kernels.watch_metatable(memory.address, metatable.offset)
    fallbacks, finalized = listed[: 2 * plan.state.fallback_count], listed[2 * plan.state.fallback_count :]
    state.finalizers = _chain_finalizers(heap, finalized[: plan.state.finalizer_count])
    state.due_finalizers = _chain_finalizers(heap, finalized[plan.state.finalizer_count :])
    # This release's own fallbacks stay for the built-ins that the snapshot has none for.
    for builtin, fallback in zip(fallbacks[::2], fallbacks[1::2], strict=True):
        heap.write(state.immediates, heap.translate([fallback]))
        memory.kernels.set_fallback_at(
            memory.address, heap.offset_of(builtin, Kind.BUILTIN) + 1, state.immediates.offset
        )


def _chain_finalizers(heap: Heap, tables: list[Item]) -> Finalizer:
    first = Finalizer(heap.memory.view, 0)
    for item in reversed(tables):
        heap.plan.check_time()
        finalizer = Finalizer(heap.memory.view, heap.take(Finalizer.SIZE))
        finalizer.kind, finalizer.table, finalizer.next = codes.FINALIZER, _table(heap, item), first
        finalizer.table.flags |= codes.FINALIZABLE
        first = finalizer
    return first
