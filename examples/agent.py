"""An agent's script calls three tools at once, and then waits for approval. Another process finishes it.

python examples/agent.py start trip.snapshot
python examples/agent.py approve trip.snapshot
"""

import argparse
import asyncio
from pathlib import Path
from typing import Any

import emberjit as ej

SCRIPT = """
local task = require "task"
local flight, hotel, forecast = task.gather(
  function() return tools.find_flight(city) end,
  function() return tools.find_hotel(city, nights) end,
  function() return tools.forecast(city) end)

local total = flight.price + hotel.price
local summary = ("%s and %s in %s (%s), for %d"):format(flight.name, hotel.name, city, forecast, total)
if not user.approve(summary) then return "nothing was booked" end

local references = { task.gather(
  function() return tools.book(flight.name) end,
  function() return tools.book(hotel.name) end) }
return "booked " .. table.concat(references, " and ")
"""

LATENCY = 0.05
"""Stands for a trip to a service. The calls of one `gather` spend it together."""


async def find_flight(city: str) -> dict[str, Any]:
    return await asyncio.sleep(LATENCY, {"name": f"flight {city[:3].upper()}1", "price": 240})


async def find_hotel(city: str, nights: int) -> dict[str, Any]:
    return await asyncio.sleep(LATENCY, {"name": "a room", "price": 90 * nights})


async def forecast(city: str) -> str:
    return await asyncio.sleep(LATENCY, "sunny")


async def book(name: str) -> str:
    return await asyncio.sleep(LATENCY, f"{name} (confirmed)")


@ej.deferred
def approve(summary: str) -> None:
    """The VM pauses here, and the answer comes by `reply`."""


HOST = {
    "tools": {"find_flight": find_flight, "find_hotel": find_hotel, "forecast": forecast, "book": book},
    "user": {"approve": approve},
}


async def advance(vm: ej.VM, saved: Path) -> None:
    if await vm.resume_async():
        saved.unlink(missing_ok=True)
        print(vm.result)
        return
    partial = saved.with_suffix(".part")
    partial.write_bytes(vm.snapshot())
    partial.replace(saved)
    for call in vm.calls:
        print(f"waiting at {call.path}: {call.args[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("start", "approve", "refuse"))
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    if arguments.step == "start":
        vm = ej.VM({**HOST, "city": "Lisbon", "nights": 3})
        vm.start(SCRIPT)
    else:
        vm = ej.restore(arguments.file.read_bytes(), HOST)
        vm.reply(arguments.step == "approve")
    asyncio.run(advance(vm, arguments.file))


if __name__ == "__main__":
    main()
