"""What crossing between Python and a script costs, beside lupa. Run as a module, it prints every figure."""

import itertools
import sys
import time
import timeit
from typing import Any, Final, NamedTuple

from lupa import lua54  # type: ignore[import-untyped]

import emberjit as ej
from examples import game_loop

SOURCE: Final = """
state = {hits = 7}
plugin = {count = 0}
function plugin:bump(by) self.count = self.count + by return self.count end
function add(a, b) return a + b end
function same(x) return x end
function size(list) return #list end
function repeat_call(host, x, count) for _ = 1, count do host(x) end end
function wound(player, count) for _ = 1, count do player.hp = player.hp - 1 end end
function total(order)
  local sum = order.shipping
  for _, item in ipairs(order.items) do sum = sum + item.price * item.count end
  return sum
end
local records = {}
for i = 1, 5000 do records[i] = {id = i, name = "item " .. i, price = i / 4, in_stock = i % 3 > 0} end
function all_records() return records end
"""
SMALL_RULE: Final = "return price * count"
SCALAR_RULE: Final = """local total = price * count
if member then total = total * 0.9 end
if total > %d then
  return total - 5
end
local fee = count > 3 and 0 or 4.5
return total + fee"""
ORDER_RULE: Final = """local total = 0
for _, item in ipairs(order.items) do
  total = total + item.price * item.count
end
if order.member then total = total * 0.9 end
if total > %d then return total - 5 end
return total + order.shipping"""
SCALARS: Final = {"price": 2.5, "count": 4, "member": True}
ITEMS: Final = [{"sku": f"A-{number}", "price": 2.5 * number, "count": number} for number in range(1, 9)]
ORDER: Final = {"id": 7, "member": True, "country": "NZ", "shipping": 4.5, "items": ITEMS}
REPEATS: Final = 1000


class Case(NamedTuple):
    """One operation, as a statement for each side."""

    title: str
    ours: str
    lupas: str
    count: int = 1
    """How many times the statement does it."""


CASES: Final = {
    "call": Case("`vm.call` with two numbers", "vm.call('add', 1, 2.5)", "add(1, 2.5)"),
    "call_with_string": Case("`vm.call` with a string", "vm.call('same', 'hello, world')", "same('hello, world')"),
    "call_by_handle": Case("A call through a `Function`", "add(1, 2.5)", "add(1, 2.5)"),
    "method": Case("A call of a table's method", "plugin.call('bump', 1)", "plugin.bump(plugin, 1)"),
    "host_call": Case("A host call with a number", *["repeat_call(host, 1, REPEATS)"] * 2, REPEATS),
    "host_call_with_string": Case("A host call with a string", *["repeat_call(host, 'hello', REPEATS)"] * 2, REPEATS),
    "attribute": Case("Reading and writing an object's attribute", *["wound(player, REPEATS)"] * 2, REPEATS),
    "order": Case(
        "A call with an order of eight items", "vm.call('total', ORDER)", "total(lua.table_from(ORDER, recursive=True))"
    ),
    "integers_in": Case("100,000 integers in", "vm.call('size', numbers)", "size(lua.table_from(numbers))"),
    "records_out": Case(
        "5,000 records out", "vm.call('all_records')", "[dict(record.items()) for record in all_records().values()]"
    ),
    "field": Case('`vm.globals["state"]["hits"]`', "vm.globals['state']['hits']", "names['state']['hits']"),
    "run_program": Case(
        "`run` of a small `Program`, against `execute` in a used state",
        "ej.run(program, SCALARS)",
        "lua.execute(SMALL_RULE)",
    ),
    "new_rule": Case(
        "`run` of a new seven-line rule, against a new state",
        "ej.run(SCALAR_RULE % next(serials), SCALARS)",
        "run_in_lupa(SCALAR_RULE % next(serials), SCALARS)",
    ),
    "new_rule_on_order": Case(
        "The same, with that order",
        "ej.run(ORDER_RULE % next(serials), {'order': ORDER})",
        "run_in_lupa(ORDER_RULE % next(serials), {'order': ORDER})",
    ),
    "game_frame": Case("A frame of examples/game_loop.py, with 5,000 entities", "game.frame()", "game.frame()"),
    "new_vm": Case("A new VM", "ej.VM()", "lua54.LuaRuntime()"),
}
_SERIALS: Final = itertools.count()
"""Each new rule gets the next, so that no cache has its source."""


class Player:
    def __init__(self) -> None:
        self.hp = 100.0


class LupaGame:
    """The same game on lupa. It looks `update` up once, which is the quickest way there."""

    def __init__(self) -> None:
        lua = lua54.LuaRuntime()
        names = lua.globals()
        names.world = world = game_loop.World()
        names.play_sound = world.play_sound
        lua.execute(game_loop.BEHAVIOUR)
        self.entities = [names.spawn(*point) for point in game_loop.starting_points()]
        self.update = self.entities[0].update

    def frame(self) -> list[float]:
        return [self.update(entity, game_loop.FRAME_SECONDS) for entity in self.entities]


def run_in_lupa(source: str, inputs: dict[str, Any]) -> object:
    runtime = lua54.LuaRuntime()
    names = runtime.globals()
    for name, value in inputs.items():
        names[name] = runtime.table_from(value, recursive=True) if isinstance(value, dict) else value
    return runtime.execute(source)


def _namespace(names: Any, **own: Any) -> dict[str, Any]:
    """Returns what the statements of one side can use, given its script's globals."""
    names["host"] = lambda value: value
    handles = {name: names[name] for name in ("plugin", "add", "same", "size", "total", "all_records", "wound", "host")}
    shared = {"numbers": list(range(100_000)), "serials": _SERIALS, "repeat_call": names["repeat_call"]}
    return globals() | handles | shared | own | {"names": names}


def timers(case: Case) -> tuple[timeit.Timer, timeit.Timer]:
    """Returns a timer for each side, with new VMs. Python's collector stays on, as it is for users."""
    vm = ej.VM()
    vm.run(SOURCE)
    player = ej.expose(Player(), read=["hp"], write=["hp"])
    ours = _namespace(vm.globals, vm=vm, player=player, program=ej.compile(SMALL_RULE), game=game_loop.Game())
    lua = lua54.LuaRuntime()
    lua.execute(f"{SOURCE} price, count = 2.5, 4")
    lupas = _namespace(lua.globals(), lua=lua, player=Player(), game=LupaGame())
    set_up = "import gc; gc.enable()"
    return (
        timeit.Timer(case.ours, set_up, time.thread_time, ours),
        timeit.Timer(case.lupas, set_up, time.thread_time, lupas),
    )


def seconds(case: Case, rounds: int = 9) -> tuple[float, float]:
    """Returns the median time of the operation on each side, which take turns."""
    sides = timers(case)
    number = max(int(0.02 * 10 / sides[1].timeit(10)), 1)
    sides[0].timeit(number)
    ours, lupas = zip(*([side.timeit(number) for side in sides] for _ in range(rounds)), strict=True)
    return sorted(ours)[rounds // 2] / number / case.count, sorted(lupas)[rounds // 2] / number / case.count


class Boundary:
    params = (list(CASES),)
    param_names = ("operation",)

    def track_ratio_to_lupa(self, operation: str) -> float:
        ours, lupas = seconds(CASES[operation])
        return ours / lupas

    def track_nanoseconds(self, operation: str) -> float:
        return seconds(CASES[operation])[0] * 1e9

    vars(track_ratio_to_lupa)["unit"] = "times lupa's"
    vars(track_nanoseconds)["unit"] = "ns"


def main() -> None:
    for name in sys.argv[1:] or CASES:
        ours, lupas = seconds(CASES[name])
        print(
            f"{CASES[name].title:64}{ours * 1e6:10.3f} µs   lupa {lupas * 1e6:10.3f} µs{ours / lupas:7.2f}", flush=True
        )


if __name__ == "__main__":
    main()
