"""`collectgarbage("step")` does work, and costs fuel, in proportion to its size."""

import pytest

import emberjit as ej

HEAP = "live = {} for index = 1, size do live[index] = { index } end collectgarbage() "


def frames(size, count, argument=0):
    """Gives the fuel and the collections that a number of steps take, over a heap of `size` tables."""
    vm = ej.VM({"size": size})
    vm.run(HEAP)
    before = vm._driver.memory.state.collections
    vm.run(f"for _ = 1, {count} do collectgarbage('step', {argument}) end")
    return vm.usage.fuel, vm._driver.memory.state.collections - before


def test_a_larger_heap_is_collected_less_often():
    (small_fuel, small_count), (large_fuel, large_count) = frames(5_000, 256), frames(80_000, 256)
    assert small_count >= 8 * large_count > 0
    assert large_fuel == pytest.approx(small_fuel, rel=0.01)


def test_fuel_follows_the_size_of_the_step():
    assert frames(20_000, 100, 16)[0] == pytest.approx(4 * frames(20_000, 100, 4)[0], rel=0.05)
    assert frames(20_000, 1, 1 << 50)[0] < frames(20_000, 100)[0]


def test_fuel_is_the_same_whenever_the_heap_is_collected(run):
    source = """
        local live = {}
        for index = 1, 16 do live[index] = ("x"):rep(10000) end
        local cycles = 0
        for frame = 1, 60 do
          live[17 + frame % 3] = { frame }
          if collectgarbage("step", frame % 2 * 20) then cycles = cycles + 1 end
        end
        print(cycles > 5 and cycles < 20)"""
    assert run(ej.compile(source, name="test")).lines == ["true"]


def test_a_snapshot_keeps_the_progress():
    source = HEAP + "local count = 1 while not collectgarbage('step', 8) do count = count + 1 end return count"
    vm = ej.VM({"size": 1600})
    vm.start(source)
    for _ in range(100):
        if vm.resume(5000):
            break
        vm = ej.restore(vm.snapshot())
    assert vm.result == ej.run(source, {"size": 1600}) > 10


def fuel_of_a_collection(coroutine_count, depth):
    vm = ej.VM({"count": coroutine_count, "depth": depth})
    vm.run("""
        local function down(n) return n > 0 and 1 + down(n - 1) or 0 end
        kept = {}
        for index = 1, count do
          kept[index] = coroutine.wrap(function() down(depth) coroutine.yield() end)
          kept[index]()
        end""")
    vm.run("collectgarbage()")
    return vm.usage.fuel


def test_unused_room_in_stacks_is_free_until_it_is_most_of_the_heap():
    assert fuel_of_a_collection(1, 1) == fuel_of_a_collection(1, 1000)
    assert fuel_of_a_collection(100, 1000) > 3 * fuel_of_a_collection(100, 1)
