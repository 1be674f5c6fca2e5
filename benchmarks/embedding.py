"""What copies of a VM cost, and how much memory VMs take. Run as a module, it prints every figure."""

import multiprocessing
import resource
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import emberjit as ej

SOURCE = """
function apply(f) return function() return f(1) end end
"""
IDLE_VMS = 10_000
RUNS = 100_000
MEGABYTE = 1 << 20

Operations = dict[str, Callable[[], object]]


def copy_operations() -> Operations:
    vm = ej.VM({"host": abs})
    vm.run(SOURCE)
    snapshot = vm.snapshot()
    return {"fork": vm.fork, "snapshot": vm.snapshot, "restore": lambda: ej.restore(snapshot, {"host": abs})}


def microseconds(operation: Callable[[], object]) -> float:
    timer = timeit.Timer(operation, timer=time.process_time)
    count = max(timer.autorange()[0] // 4, 1)
    return min(timer.repeat(5, count)) / count * 1e6


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / MEGABYTE


class Copies:
    params = (["fork", "snapshot", "restore"],)
    param_names = ("operation",)

    def setup(self, operation: str) -> None:
        self.operation = copy_operations()[operation]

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
    for name, operation in copy_operations().items():
        print(f"{name:26}{microseconds(operation):8.2f} µs", flush=True)
    for name in vars(Footprint):
        if name.startswith("track_"):
            process = multiprocessing.Process(target=_print_footprint, args=(name,))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
