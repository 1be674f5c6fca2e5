"""What embedding costs, beside lupa where it has the same operation. Run as a module, it prints every figure."""

import itertools
import multiprocessing
import operator
import resource
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lupa import lua54  # type: ignore[import-untyped]

import emberjit as ej

SOURCE = """
function add(a, b) return a + b end
function call_host(count) local host = host for i = 1, count do host(i, 2) end end
function size(list) return #list end
function apply(f) return function() return f(1) end end
"""
SCALAR_RULE = """local total = price * count
if member then total = total * 0.9 end
if total > %d then
  return total - 5
end
local fee = count > 3 and 0 or 4.5
return total + fee"""
ORDER_RULE = """local total = 0
for _, item in ipairs(order.items) do
  total = total + item.price * item.count
end
if order.member then total = total * 0.9 end
if total > %d then return total - 5 end
return total + order.shipping"""
SCALARS = {"price": 2.5, "count": 4, "member": True}
ITEMS = [{"price": 2.5, "count": 4}, {"price": 10.0, "count": 1}]
ORDER = {"id": 7, "member": True, "country": "NZ", "shipping": 4.5, "items": ITEMS}
THRESHOLDS = itertools.count()
"""Each rule gets the next, so that no cache has its source."""
HOST_CALLS = 1000
IDLE_VMS = 10_000
RUNS = 100_000
MEGABYTE = 1 << 20

Operations = dict[str, Callable[[], object]]


def ember_operations() -> Operations:
    vm, numbers = ej.VM({"host": operator.add}), list(range(100_000))
    vm.run(SOURCE)
    snapshot, other = vm.snapshot(), vm.fork()
    return {
        "call": lambda: vm.call("add", 1, 2),
        "host_calls": lambda: vm.call("call_host", HOST_CALLS),
        "new_vm": ej.VM,
        "new_rule": lambda: ej.run(SCALAR_RULE % next(THRESHOLDS), SCALARS),
        "new_rule_on_order": lambda: ej.run(ORDER_RULE % next(THRESHOLDS), {"order": ORDER}),
        "long_list": lambda: other.call("size", numbers),
        "fork": vm.fork,
        "snapshot": vm.snapshot,
        "restore": lambda: ej.restore(snapshot, {"host": operator.add}),
    }


def run_in_lupa(source: str, inputs: dict[str, Any]) -> object:
    runtime = lua54.LuaRuntime()
    names = runtime.globals()
    for name, value in inputs.items():
        names[name] = runtime.table_from(value, recursive=True) if isinstance(value, dict) else value
    return runtime.execute(source)


def lupa_operations() -> Operations:
    runtime, numbers = lua54.LuaRuntime(), list(range(100_000))
    runtime.globals().host = operator.add
    runtime.execute(SOURCE)
    add, call_host, size = (runtime.globals()[name] for name in ("add", "call_host", "size"))
    return {
        "call": lambda: add(1, 2),
        "host_calls": lambda: call_host(HOST_CALLS),
        "new_vm": lua54.LuaRuntime,
        "new_rule": lambda: run_in_lupa(SCALAR_RULE % next(THRESHOLDS), SCALARS),
        "new_rule_on_order": lambda: run_in_lupa(ORDER_RULE % next(THRESHOLDS), {"order": ORDER}),
        "long_list": lambda: size(runtime.table_from(numbers)),
    }


def microseconds(operation: Callable[[], object]) -> float:
    timer = timeit.Timer(operation, timer=time.process_time)
    count = max(timer.autorange()[0] // 4, 1)
    return min(timer.repeat(5, count)) / count * 1e6


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / MEGABYTE


class Boundary:
    params = (["call", "host_calls", "new_vm", "new_rule", "new_rule_on_order", "long_list"],)
    param_names = ("operation",)

    def setup(self, operation: str) -> None:
        self.ours, self.theirs = ember_operations()[operation], lupa_operations()[operation]

    def time_emberjit(self, operation: str) -> None:
        self.ours()

    def track_ratio_to_lupa(self, operation: str) -> float:
        return microseconds(self.ours) / microseconds(self.theirs)

    vars(track_ratio_to_lupa)["unit"] = "times lupa's"


class Copies:
    params = (["fork", "snapshot", "restore"],)
    param_names = ("operation",)

    def setup(self, operation: str) -> None:
        self.operation = ember_operations()[operation]

    def time_small_vm(self, operation: str) -> None:
        self.operation()


def _growth(step: Callable[[int], Any]) -> float:
    """Over the runs that follow a tenth as many, which fill the caches."""
    for index in range(RUNS // 10):
        step(-index)
    before = resident_megabytes()
    for index in range(RUNS):
        step(index)
    return resident_megabytes() - before


class Footprint:
    timeout = 300

    def setup(self) -> None:
        self.vm = ej.VM()
        self.vm.run(SOURCE)

    def track_idle_vms(self) -> float:
        before, vms = resident_megabytes(), [ej.VM() for _ in range(IDLE_VMS)]
        for vm in vms:
            vm.run("for i = 1, 1000 do last = {i, tostring(i)} end")
        return resident_megabytes() - before

    def track_growth_in_new_vms(self) -> float:
        return _growth(lambda index: ej.run(f"return {index}"))

    def track_growth_in_one_vm(self) -> float:
        return _growth(lambda index: self.vm.run(f"return {index}"))

    def track_growth_passing_functions(self) -> float:
        return _growth(lambda index: self.vm.call("apply", lambda number: number + index)())

    vars(track_idle_vms)["unit"] = vars(track_growth_passing_functions)["unit"] = "MB"
    vars(track_growth_in_new_vms)["unit"] = vars(track_growth_in_one_vm)["unit"] = "MB"


def _print_footprint(name: str) -> None:
    footprint = Footprint()
    footprint.setup()
    print(f"{name.removeprefix('track_'):26}{getattr(footprint, name)():8.1f} MB", flush=True)


def main() -> None:
    peer = lupa_operations()
    for name, operation in ember_operations().items():
        beside = f"   lupa {microseconds(peer[name]):8.2f} µs" if name in peer else ""
        print(f"{name:26}{microseconds(operation):8.2f} µs{beside}", flush=True)
    for name in vars(Footprint):
        if name.startswith("track_"):
            process = multiprocessing.Process(target=_print_footprint, args=(name,))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
