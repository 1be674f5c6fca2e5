"""The arrays of VMs that have grown: how often they are copied, and who may reuse them."""

import resource
import subprocess
import sys

import pytest

import emberjit as ej
from emberjit.runtime.memory import Memory
from emberjit.runtime.pages import larger_array

MEBIBYTE = 1 << 20
HOARD = "hoard = {} for i = 1, count do hoard[i] = {i} end return #hoard"


@pytest.mark.parametrize("wanted", [4096, MEBIBYTE, 64 * MEBIBYTE, 65 * MEBIBYTE])
@pytest.mark.parametrize("most", [0, 3 * MEBIBYTE + 1, 200 * MEBIBYTE])
def test_an_array_is_within_its_bounds(wanted, most):
    size = len(larger_array(wanted, most))
    assert wanted <= size <= max(wanted, most) and size % 8 == 0


@pytest.mark.parametrize("view_of", [lambda array: array, lambda array: array[8:], lambda array: array.data.cast("q")])
def test_pages_are_not_reused_while_any_view_of_them_is_left(view_of):
    view = view_of(larger_array(MEBIBYTE, 2 * MEBIBYTE))
    view[0] = 1
    larger_array(MEBIBYTE, 2 * MEBIBYTE)[:] = 2
    assert view[0] == 1


def test_the_next_vm_touches_few_new_pages():
    ej.run(HOARD, {"count": 50_000}, engine="interpreter")
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    ej.run(HOARD, {"count": 50_000}, engine="interpreter")
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 400  # The heap has over 1,000.


def test_growing_copies_less_than_the_final_heap(monkeypatch):
    copied, grow = [], Memory.grow
    monkeypatch.setattr(Memory, "grow", lambda memory: (copied.append(memory.raw.free), grow(memory)))
    vm = ej.VM({"count": 600_000}, engine="interpreter")
    assert vm.run(HOARD) == 600_000
    assert sum(copied) < vm.usage.memory / 2


def test_a_vm_grows_where_address_space_is_short():
    script = f"""
import resource, emberjit as ej
vm = ej.VM({{"count": 20_000}}, engine="interpreter")
room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (40 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
print(vm.run({HOARD!r}))
try:
    vm.run("while true do hoard = {{hoard}} end")
except ej.LimitExceeded as error:
    print(error.kind)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["20000", "memory"]


def test_room_to_spare_does_not_stop_a_fork():
    script = """
import os
from emberjit.runtime.pages import larger_array
gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
arrays = [larger_array(100 << 20, 1 << 30) for _ in range(2 * gibibytes + 2)]
if os.fork():
    os.wait()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
