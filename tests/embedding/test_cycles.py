"""Reference cycles that pass through Python and a VM are collected, and nothing that a script can reach is."""

import asyncio
import gc
import random
import threading
import weakref

import numpy as np
import pytest

import emberjit as ej

CLOSURE = "return function() return notify() end"


@pytest.fixture(autouse=True)
def only_new_objects():
    """Makes full collections quick, and leaves it to each test when they come."""
    gc.freeze()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def vm_with(body=CLOSURE, before="", inputs=None):
    vm = ej.VM(inputs, tables="live")
    vm.run(f"{before}\nfunction make(notify) {body} end")
    return vm


class Session:
    def __init__(self, vm, number=1):
        self.number = number
        self.data = np.zeros(1)  # Python's collector does not track it, so its weak references tell of a real freeing.
        self.handle = vm.call("make", self.notify)

    def notify(self):
        return self.number


def dropped(vm, count=5, kind=Session):
    return [weakref.ref(kind(vm).data) for _ in range(count)]


def alive(references):
    return sum(each() is not None for each in references)


@pytest.mark.parametrize(
    ("body", "use"),
    [
        (CLOSURE, lambda handle: handle()),
        ("return {inner = {{notify}}}", lambda handle: handle["inner"][1][1]()),
        ("local t = {f = notify} t.t = t return t", lambda handle: handle["t"]["f"]()),
        ("return setmetatable({}, {__index = function() return notify() end})", lambda handle: handle["x"]),
        ("return {[notify] = true, get = function(t) for k, v in pairs(t) do if v == true then return k() end end end}",
         lambda handle: handle.call("get")),
        ("local c = coroutine.create(function() return notify(coroutine.yield()) end) coroutine.resume(c) return c",
         lambda handle: handle.resume()),
        ("return coroutine.wrap(function() return notify() end)", lambda handle: handle()),
        ("local t = notify for _ = 1, 5000 do t = {t, {}} end return t", None),
        ("local key = {} private[key] = notify return function() return private[key]() end", lambda handle: handle()),
        ("local a, b = {}, {} private[b] = notify private[a] = b return function() return private[private[a]]() end",
         lambda handle: handle()),
    ],
)  # fmt: skip
def test_one_collection_frees_what_was_dropped_and_keeps_the_rest(body, use):
    vm = vm_with(body, "private = setmetatable({}, {__mode = 'k'})")
    kept = Session(vm, 7).handle
    gone = dropped(vm)
    gc.collect()
    assert alive(gone) == 0
    gc.collect()
    assert use is None or use(kept) == 7


def test_an_exposed_object_that_holds_its_own_table():
    vm = vm_with("return {owner = notify, get = function(t) return t.owner.number end}")

    class Entity:
        def __init__(self, vm):
            self.number = 3
            self.data = np.zeros(1)
            self.handle = vm.call("make", ej.expose(self, read=["number"]))

    for _ in range(3):  # New entities take the addresses of those that were freed.
        kept = Entity(vm).handle
        gone = dropped(vm, kind=Entity)
        gc.collect()
        assert alive(gone) == 0
        assert kept.call("get") == 3


def test_sessions_that_share_an_upvalue_go_together():
    vm = vm_with(before="function share(f) return function() return f() end end")
    first = Session(vm, 5)
    second = vm.call("share", first.handle)
    gone = [weakref.ref(first.data)]
    del first
    gc.collect()
    assert second() == 5
    del second
    gc.collect()
    assert alive(gone) == 0


def test_what_a_global_leads_to_stays_until_that_is_cleared():
    vm = vm_with("latest = function() return notify() end return latest")
    references = dropped(vm)
    gc.collect()
    gc.collect()
    assert [each() is not None for each in references] == [False] * 4 + [True]
    assert vm.call("latest") == 1
    gc.collect()
    vm.globals["latest"] = None
    gc.collect()
    assert alive(references) == 0


@pytest.mark.parametrize("mode", ["k", "v", "kv"])
def test_weak_tables_lose_what_was_freed(mode):
    entry = "seen[#seen + 1] = f" if mode == "v" else "seen[f] = f"
    vm = vm_with(
        f"local function f() return notify() end {entry} return f", f"seen = setmetatable({{}}, {{__mode = '{mode}'}})"
    )
    kept = Session(vm, 7)
    gone = dropped(vm)
    gc.collect()
    assert alive(gone) == 0
    assert vm.run("local sum = 0 for _, f in pairs(seen) do sum = sum + f() end return sum") == kept.number


def test_a_finalizer_can_still_call_the_host():
    vm = vm_with("return setmetatable({}, {__gc = function() log = log .. notify() end})", "log = ''")
    gone = [weakref.ref(Session(vm, number).data) for number in (1, 2)]
    kept = Session(vm, 9)
    gone.append(weakref.ref(Session(vm, 3).data))
    gc.collect()
    gc.collect()
    assert vm.run("collectgarbage() return log") == "321"
    gc.collect()
    assert alive(gone) == 0
    del kept
    gc.collect()
    assert vm.run("collectgarbage() return log") == "3219"


def test_a_large_heap_is_searched_again_within_a_few_collections():
    vm = vm_with(before="large = {} for i = 1, 1500000 do large[i] = {i} end")
    kept = Session(vm)
    gc.collect()
    gone = dropped(vm)
    for _ in range(3):
        gc.collect()
    assert (alive(gone), kept.handle()) == (0, 1)


def test_a_script_notices_nothing_while_no_cycle_is_dropped():
    def outcome(collect):
        vm = vm_with(before="weak = setmetatable({{}}, {__mode = 'v'})")
        kept = Session(vm)
        vm.call(vm.run("return function(f) setmetatable({}, {__gc = function() ran = f() end}) end"), lambda: 1)
        collect()
        return vm.run("return #weak, ran, collectgarbage('count')"), vm.usage.fuel, kept.handle()

    assert outcome(gc.collect) == outcome(int)


def test_a_paused_vm_keeps_what_its_stack_holds():
    vm = vm_with(before="function spin(f) for _ = 1, 1000 do end return f() end")
    gone = dropped(vm)
    vm.start(vm.globals["spin"], Session(vm, 4).handle)
    assert not vm.resume(100)
    gc.collect()
    assert alive(gone) == 0
    assert vm.resume()
    assert vm.result == 4


def test_a_fork_keeps_what_its_own_globals_lead_to():
    vm = vm_with("latest = function() return notify() end return latest")
    references = dropped(vm, 1)
    fork = vm.fork()
    vm.run("latest = nil")
    gc.collect()
    assert fork.call("latest") == 1
    del fork
    gc.collect()
    assert alive(references) == 0
    assert vm.fork().run("return 1") == 1
    assert vm.snapshot()


def test_a_cycle_through_two_vms():
    vms = vm_with(), vm_with()
    first, second = Session(vms[0], 1), Session(vms[1], 2)
    first.handle, second.handle = second.handle, first.handle
    gone = [weakref.ref(first.data), weakref.ref(second.data)]
    del second
    gc.collect()
    assert (first.handle(), alive(gone)) == (2, 2)
    del first
    gc.collect()
    assert alive(gone) == 0


def test_a_whole_vm_goes_with_its_cycles():
    vm = vm_with()
    gone = [*dropped(vm), weakref.ref(vm)]
    del vm
    gc.collect()
    assert alive(gone) == 0


def test_finalizers_that_use_the_vm_do_not_keep_each_other_for_ever():
    results = []

    class Closing(Session):
        def __del__(self):
            results.append(self.handle())

    vm = vm_with()
    gone = dropped(vm, kind=Closing)
    gc.collect()
    assert results == [1] * 5
    later = dropped(vm, kind=Closing)
    gc.collect()
    assert alive(gone) == 0
    gc.collect()
    gc.collect()
    assert (alive(later), results) == (0, [1] * 10)


def test_a_finalizer_may_bring_a_handle_back():
    saved = []

    class Saving(Session):
        def __del__(self):
            saved.append(self.handle)

    vm = vm_with()
    gone = dropped(vm)
    Saving(vm, 8)
    gc.collect()
    assert (alive(gone), saved[0]()) == (0, 8)


def test_a_call_while_the_cycles_are_being_taken_apart_meets_none_of_them():
    vm = vm_with(
        "local function f() return notify() end seen[f] = true return f", "seen = setmetatable({}, {__mode = 'k'})"
    )
    total = vm.run("return function() local sum = 0 for f in pairs(seen) do sum = sum + f() end return sum end")
    kept = Session(vm, 100)
    sums = []
    references = [weakref.ref(Session(vm).data, lambda _: sums.append(total())) for _ in range(5)]
    gc.collect()
    assert (alive(references), sums) == (0, [kept.number] * 5)


def test_a_collection_beneath_a_host_function():
    def collect():
        gone = dropped(vm)
        gc.collect()
        return alive(gone)

    vm = vm_with(inputs={"collect": collect, "new": lambda: Session(vm, 6).handle})
    assert vm.run("local f = new() return collect(), f()") == (0, 6)


def test_collections_around_and_within_an_async_run():
    async def collect():
        gone = dropped(vm)
        gc.collect()
        return alive(gone)

    vm = vm_with(inputs={"collect": collect})
    gone = dropped(vm)
    gc.collect()
    assert (alive(gone), asyncio.run(vm.run_async("return collect()"))) == (0, 0)


def test_another_thread_may_run_the_vm_meanwhile():
    vm = vm_with(before="function spin(f) for _ = 1, 50000 do end return f() end")
    references, results = [], []

    def work():
        for number in range(200):
            session = Session(vm, number)
            references.append(weakref.ref(session.data))
            results.append(vm.call("spin", session.handle))

    class Slow:
        def __del__(self):
            thread.join(0.0005)

    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        slow = Slow()
        slow.itself = slow
        del slow
        gc.collect()
    gc.collect()
    gc.collect()
    assert (results, alive(references)) == (list(range(200)), 0)


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_unreachable_part_of_a_random_graph_is_freed(seed):
    generator = random.Random(seed)
    vm = vm_with(
        "return {notify = notify}",
        """local private = setmetatable({}, {__mode = 'k'})
        function link(how, from, to)
          if how == 0 then from[#from + 1] = to
          elseif how == 1 then from[to] = true
          elseif how == 2 then from[#from + 1] = function() return to end
          else private[from] = {to, private[from]} end
        end""",
    )
    sessions = [Session(vm, number) for number in range(30)]
    edges = [(generator.randrange(30), generator.randrange(30)) for _ in range(35)]
    for source, target in edges:
        if (how := generator.randrange(5)) == 4:
            setattr(sessions[source], f"to_{target}", sessions[target])
        else:
            vm.call("link", how, sessions[source].handle, sessions[target].handle)
    references = [weakref.ref(each.data) for each in sessions]
    vm.globals["root"] = sessions[0].handle
    kept = sessions[1].handle
    del sessions
    reached = {0, 1}
    for _ in edges:
        reached |= {target for source, target in edges if source in reached}
    gc.collect()
    assert {number for number, each in enumerate(references) if each() is not None} == reached
    assert (kept["notify"](), vm.run("return root.notify()")) == (1, 0)
