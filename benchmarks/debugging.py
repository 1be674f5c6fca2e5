"""The debugger: running to a breakpoint against the plain interpreter, and the time of each kind of move."""

import time
from collections.abc import Callable

import emberjit as ej
from emberjit.lab.debugging import Debugger

LONG_RUN = """\
local function fib(n)
  if n < 2 then return n end
  return fib(n - 1) + fib(n - 2)
end
local seen = {}
for i = 1, 3000000 do
  seen[i % 1000] = i * i
end
local result = fib(30)
return result
"""
LOOP_LINE, LAST_LINE = 7, 10


def stopped_at(line: int, condition: str | None = None) -> Debugger:
    debugger = Debugger(LONG_RUN)
    debugger.break_at(line, condition=condition)
    debugger.proceed()
    return debugger


class Debugging:
    def setup(self) -> None:
        self.debugger = stopped_at(LAST_LINE)

    def time_proceed(self) -> None:
        stopped_at(LAST_LINE)

    def time_back_and_forth(self) -> None:
        self.debugger.back()
        self.debugger.step()


def seconds(work: Callable[[], object], count: int = 1) -> float:
    started = time.process_time()
    for _ in range(count):
        work()
    return (time.process_time() - started) / count


def main() -> None:
    stopped_at(LOOP_LINE)
    plain = seconds(lambda: ej.run(LONG_RUN, engine="interpreter"))
    print("ratio to the interpreter")
    print(f"{seconds(lambda: stopped_at(LAST_LINE)) / plain:8.2f}  proceed to the last line")
    print(f"{seconds(lambda: stopped_at(LOOP_LINE, 'i < 0')) / plain:8.2f}  the same, past 3 million tests of i < 0")
    debugger = stopped_at(LAST_LINE)
    times = {
        "the first back": seconds(debugger.back),
        "each back after it": seconds(debugger.back, 100),
        "step": seconds(debugger.step, 100),
        "evaluate": seconds(lambda: debugger.evaluate("1 + 1"), 100),
        "a condition on numbers": seconds(lambda: stopped_at(LOOP_LINE, "i % 5000 == 0")) / 5000,
        "a condition on a table": seconds(lambda: stopped_at(LOOP_LINE, "seen[999]")) / 1000,
    }
    print("milliseconds")
    for name, each in times.items():
        print(f"{1000 * each:8.3f}  {name}")


if __name__ == "__main__":
    main()
