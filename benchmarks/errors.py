"""What errors, tracebacks and `debug.getinfo` cost, beside PUC Lua. Run as a module, it prints every figure."""

import time
from collections.abc import Callable

from lupa import lua54  # type: ignore[import-untyped]

import emberjit as ej

OPERATIONS = {
    "runtime_error": "return subject.missing.field",
    "call_of_nil": "subject:missing()",
    "bad_argument": "string.rep(subject)",
    "bad_library_argument": "table.insert(subject.proxy, 5, 0)",
    "traceback": "local _ = debug.traceback('message')",
    "getinfo": "local _ = debug.getinfo(1)",
    "getinfo_line": "local _ = debug.getinfo(1, 'Sl')",
    "getinfo_name": "local _ = debug.getinfo(0, 'n')",
}
FILLER = "if subject.never then " + "do local x = subject.a; subject.b = x + 1 end\n" * 5000 + "end"
SHAPES = {
    "small": "{operation}",
    "start_of_large": "do {operation} end {filler}",
    "end_of_large": "{filler} {operation}",
}
"""Where the operation stands. The filler is never run."""

SOURCE = """
local function work(subject) {body} end
local subject = {{ proxy = setmetatable({{}}, {{ __len = rawlen }}) }}
function repeat_work(count) for _ = 1, count do pcall(work, subject) end end
"""
LEAST_SECONDS = 0.02
TRIALS = 3


def nanoseconds(repeat: Callable[[int], object]) -> float:
    """Returns the best process time of one pass, over runs that are long enough to measure."""

    def seconds(count: int) -> float:
        start = time.process_time()
        repeat(count)
        return time.process_time() - start

    count = 16
    while seconds(count) < LEAST_SECONDS:
        count *= 2
    return min(seconds(count) for _ in range(TRIALS)) / count * 1e9


class Errors:
    params = (list(OPERATIONS), list(SHAPES))
    param_names = ("operation", "shape")

    def setup(self, operation: str, shape: str) -> None:
        source = SOURCE.format(body=SHAPES[shape].format(operation=OPERATIONS[operation], filler=FILLER))
        self.vm = ej.VM(limits=ej.Limits(fuel=None))
        self.vm.run(source)
        runtime = lua54.LuaRuntime()
        runtime.execute(source)
        self.theirs = runtime.globals().repeat_work

    def ours(self, count: int) -> None:
        self.vm.call("repeat_work", count)

    def track_ratio_to_puc(self, operation: str, shape: str) -> float:
        return nanoseconds(self.ours) / nanoseconds(self.theirs)


def main() -> None:
    print(f"{'ns':38}{'emberjit':>10}{'PUC Lua':>10}{'ratio':>8}{'fuel':>8}")
    for operation in OPERATIONS:
        for shape in SHAPES:
            case = Errors()
            case.setup(operation, shape)
            ours = nanoseconds(case.ours)
            theirs = nanoseconds(case.theirs)
            case.ours(100)
            fuel = case.vm.usage.fuel // 100
            print(f"{operation:22}{shape:16}{ours:10.0f}{theirs:10.0f}{ours / theirs:8.2f}{fuel:8}")


if __name__ == "__main__":
    main()
