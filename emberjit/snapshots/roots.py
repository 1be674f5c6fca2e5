"""The last pass of a restore: points the VM's state at the objects that were written."""

import itertools

from emberjit.abi import codes, layout
from emberjit.abi.items import Item
from emberjit.abi.layout import SPARE_SLOTS, Entry, Finalizer, Table, Thread
from emberjit.snapshots.planning import RestorePlan
from emberjit.snapshots.records import ACTIONS, Kind, require
from emberjit.snapshots.threads import ACTIVE, PlannedThread
from emberjit.snapshots.writing import Heap

_LARGEST_STEP_DEBT = 1 << 40
_ENTRIES_PER_FALLBACK = 16
"""More than all that the table of fallbacks can take while it grows."""


def room_for_roots(plan: RestorePlan) -> int:
    """Returns the most bytes that `set_roots` can allocate."""
    builtins = plan.driver.memory.kernels.builtin_names
    return len(plan.state_items) * Finalizer.SIZE + _ENTRIES_PER_FALLBACK * len(builtins) * Entry.SIZE


def set_roots(heap: Heap) -> None:
    """Makes the written objects the VM's threads, globals and library, and restores its counts."""
    _link_threads(heap)
    _set_references(heap)
    state = heap.memory.state
    stored = heap.plan.state
    state.seed = stored.seed
    state.identities = stored.identities % (1 << 32)
    state.collector_stopped = bool(stored.collector_stopped)
    state.step_debt = min(max(stored.step_debt, 0), _LARGEST_STEP_DEBT)
    state.output_allowed = max(state.output_limit - stored.output_written, 0)
    for index, bits in enumerate(stored.random):
        state.random[index] = bits
    state.run_start = 0
    state.fuel = 0
    state.fuel_granted = stored.fuel_spent


def _link_threads(heap: Heap) -> None:
    """Links the active threads, which are one chain of resumers down to the main one, apart from parked tasks."""
    plan = heap.plan
    state = heap.memory.state
    chain = [plan.number_of(plan.roots.thread, Kind.THREAD)]
    main = plan.number_of(plan.roots.main_thread, Kind.THREAD)
    while chain[-1] != main:
        require(len(chain) <= codes.MOST_NESTED, "coroutines resume one another")
        chain.append(plan.number_of(plan.threads[chain[-1]].resumer, Kind.THREAD))
    expected = dict.fromkeys(chain, codes.NORMAL) | {chain[0]: codes.RUNNING}
    active = {number: thread.status for number, thread in plan.threads.items() if thread.status in ACTIVE}
    parked = [number for number, status in active.items() if status == codes.NORMAL and number not in expected]
    expected |= dict.fromkeys(parked, codes.NORMAL)
    require(active == expected and (plan.state.is_paused or len(chain) == 1), "a coroutine has the wrong status")
    _link_parked(heap, parked)
    threads = {number: Thread(heap.memory.view, heap.places.item(number, 1)) for number in chain}
    for outer, inner in itertools.pairwise(reversed(chain)):
        resumer = threads[outer]
        thread = threads[inner]
        thread.resumer = resumer
        thread.nesting = resumer.nesting + 1
        thread.depth_beneath = resumer.depth_beneath + len(plan.threads[outer].stack.frames) - 1
    state.thread = threads[chain[0]]
    state.main_thread = threads[main]
    state.main_thread.barriers += 1
    state.finalizing = any(codes.FOR_FINALIZERS in plan.threads[number].markers for number in chain)
    _set_next_step(heap, plan.threads[chain[0]])


def _link_parked(heap: Heap, parked: list[int]) -> None:
    """Links the threads of the tasks that wait. The kernel checks a whole chain before it wakes one."""
    view = heap.memory.view
    for number in parked:
        planned = heap.plan.threads[number]
        require(codes.FOR_FINALIZERS not in planned.markers, "finalizers are suspended")
        Thread(view, heap.places.item(number, 1)).resumer = Thread(view, heap.offset_of(planned.resumer, Kind.THREAD))


def _set_next_step(heap: Heap, running: PlannedThread) -> None:
    """Sets what the kernel does first when the VM is resumed."""
    state = heap.memory.state
    stored = heap.plan.state
    used = len(running.stack.slots)
    thread = state.thread
    action = ACTIONS[stored.action]
    if not stored.is_paused:
        require(action == codes.INVOKE and used == 1 and not running.to_close, "an idle VM has a call under way")
    elif action in (codes.INVOKE, codes.DELIVER):
        require(running.stack.floor <= stored.callee <= used - (action == codes.INVOKE), "a call has no callee")
    state.action = action
    state.progress = running.stack.progress
    state.host_calls = stored.is_paused
    state.top = thread.top
    state.frame = thread.frame
    state.base = thread.stack
    state.callee = thread.stack + min(max(stored.callee, 0), used)
    state.stack_limit = thread.stack + (thread.stack_size - SPARE_SLOTS)
    state.frame_limit = thread.frames


def _table(heap: Heap, item: Item) -> Table:
    return Table(heap.memory.view, heap.offset_of(item, Kind.TABLE))


def _set_references(heap: Heap) -> None:
    """Sets the error, the globals, the modules, the string metatable, the finalizers and the Lua fallbacks."""
    plan = heap.plan
    memory = heap.memory
    state = heap.memory.state
    roots = plan.roots
    listed = plan.state_items[len(plan.roots) :]
    heap.write(state.error, heap.translate([roots.error]))
    state.globals = _table(heap, roots.globals)
    memory.loaded_modules().table = _table(heap, roots.loaded_modules)
    state.overflow = layout.String(memory.view, heap.offset_of(roots.overflow, Kind.STRING, optional=True))
    metatable = _table(heap, roots.string_metatable)
    (state.metatables + codes.STRING).table = (state.metatables + codes.LONG_STRING).table = metatable
    memory.kernels.watch_metatable(memory.address, metatable.offset)
    fallbacks = listed[: 2 * plan.state.fallback_count]
    finalized = listed[2 * plan.state.fallback_count :]
    state.finalizers = _chain_finalizers(heap, finalized[: plan.state.finalizer_count])
    state.due_finalizers = _chain_finalizers(heap, finalized[plan.state.finalizer_count :])
    # This release's own fallbacks stay for the built-ins that the snapshot has none for.
    for builtin, fallback in zip(fallbacks[::2], fallbacks[1::2], strict=True):
        heap.write(state.immediates, heap.translate([fallback]))
        memory.kernels.set_fallback_at(
            memory.address, heap.offset_of(builtin, Kind.BUILTIN) + 1, state.immediates.offset
        )


def _chain_finalizers(heap: Heap, tables: list[Item]) -> Finalizer:
    """Marks tables to be finalized, and returns the first link of their chain."""
    first = Finalizer(heap.memory.view, 0)
    for item in reversed(tables):
        heap.plan.check_time()
        finalizer = Finalizer(heap.memory.view, heap.take(Finalizer.SIZE))
        finalizer.kind = codes.FINALIZER
        finalizer.table = _table(heap, item)
        finalizer.next = first
        finalizer.table.flags |= codes.FINALIZABLE
        first = finalizer
    return first
