"""Where a script's fuel goes. Every unit is counted, so a profile is exact, and the same on every run."""

import dataclasses
import functools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from emberc import Program
from emberc.source import clip, printable
from emberjit.abi.codes import CLOSURE
from emberjit.abi.layout import Closure
from emberjit.abi.recording import FUEL_PLANE, NO_BUILTIN, OVERFLOW, ROOT
from emberjit.errors import ConversionError, ScriptError
from emberjit.fusion.forms import INSTRUCTION
from emberjit.runtime.diagnostics.counting import InstructionCounts
from emberjit.runtime.diagnostics.recorder import Names, Recorder
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.sources import Source, as_program
from emberjit.vm import VM, start_counting
from emberkit.structs import WORD

_WIDEST_TEXT: Final = 70
_SPEEDSCOPE_SCHEMA: Final = "https://www.speedscope.app/file-format-schema.json"


class Subroutine(NamedTuple):
    """Identifies a function in a profile. The library's functions, and the host's, have no file."""

    name: str
    file: str | None = None
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{_shown(self.name)}  {_shown(place)}" if place and self.name != f"<{place}>" else _shown(self.name)


OUTSIDE: Final = Subroutine("(outside the script)")
"""Loading the chunk, and passing it its arguments."""
OTHER_PATHS: Final = Subroutine("(other paths)")
"""Stands for the callers, once a run has had too many different stacks."""


class FunctionCost(NamedTuple):
    """The fuel that one function spent, over all its calls."""

    function: Subroutine
    fuel: int
    total: int
    """With all that it called."""
    calls: int


class LineCost(NamedTuple):
    """The fuel that one line spent, with that of the built-ins which it called."""

    file: str | None
    line: int
    fuel: int
    source_line: str


@dataclasses.dataclass
class CallNode:
    """A function, as reached by one path."""

    function: Subroutine
    fuel: int = 0
    calls: int = 0
    total: int = 0
    callees: dict[Subroutine, "CallNode"] = dataclasses.field(default_factory=dict, repr=False)

    def walk(self) -> Iterator[tuple["CallNode", bool]]:
        """Gives each call with True, then its callees from the costliest down, and then itself again with False."""
        pending = [(self, True)]
        while pending:
            yield (step := pending.pop())
            if step[1]:
                pending.append((step[0], False))
                pending += [(callee, True) for callee in sorted(step[0].callees.values(), key=lambda each: each.total)]


def _shown(text: str) -> str:
    return printable(clip(text, _WIDEST_TEXT))


@dataclasses.dataclass(frozen=True)
class Profile:
    """Where a run's fuel went. `functions` and `lines` each add up to `fuel`, and have the costliest first."""

    name: str
    fuel: int
    functions: list[FunctionCost] = dataclasses.field(repr=False)
    lines: list[LineCost] = dataclasses.field(repr=False)
    tree: CallNode = dataclasses.field(repr=False)
    counts: InstructionCounts = dataclasses.field(repr=False)
    error: ScriptError | None
    """What ended the run early."""

    def report(self, rows: int = 20) -> str:
        """Returns tables of the costliest functions and lines."""
        width = max(len(f"{self.fuel:,}"), len("calls"))
        whole = self.fuel or 1

        def share(fuel: int) -> str:
            return f"{fuel:{width},} {fuel / whole:6.1%}"

        def rest(costs: Sequence[FunctionCost | LineCost]) -> list[str]:
            return [f"{share(sum(cost.fuel for cost in costs))}  in {len(costs):,} more"] if costs else []

        text = [
            f"{self.fuel:,} fuel",
            "",
            f"{'own':>{width}}{'':7}  {'total':>{width}}{'':7}  {'calls':>{width}}  function",
        ]
        for cost in self.functions[:rows]:
            text.append(f"{share(cost.fuel)}  {share(cost.total)}  {cost.calls:{width},}  {cost.function}")
        text += [*rest(self.functions[rows:]), "", f"{'fuel':>{width}}{'':7}  line"]
        for file, line, fuel, source in self.lines[:rows]:
            place = OUTSIDE if file is None else f"{_shown(file)}:{line or '?'}  {_shown(source.strip())}"
            text.append(f"{share(fuel)}  {place}".rstrip())
        return "\n".join([*text, *rest(self.lines[rows:])])

    def __str__(self) -> str:
        return self.report() + (f"\n\nended early: {_shown(self.error.message)}" if self.error else "")

    def to_speedscope(self) -> dict[str, Any]:
        """Returns the tree in speedscope's format: a span for each path, in fuel, and not in the order of the run."""
        numbers: dict[Subroutine, int] = {}
        events = []
        spent = 0
        for call, opens in self.tree.walk():
            spent += 0 if opens else call.fuel
            number = numbers.setdefault(call.function, len(numbers))
            events.append({"type": "O" if opens else "C", "frame": number, "at": spent})
        frames = [
            {"name": printable(name)} | ({"file": printable(file), "line": line} if file else {})
            for name, file, line in numbers
        ]
        title = f"{printable(self.name)}, in fuel"
        spans = {"type": "evented", "name": title, "unit": "none", "startValue": 0, "endValue": spent, "events": events}
        heading = {"$schema": _SPEEDSCOPE_SCHEMA, "name": title, "exporter": "emberjit"}
        return {**heading, "shared": {"frames": frames}, "profiles": [spans]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that speedscope opens."""
        Path(path).write_text(json.dumps(self.to_speedscope()), "ascii")


class Profiler:
    """Records the fuel of a VM, whose engine must be the interpreter, and which holds no script's code yet."""

    def __init__(self, vm: VM) -> None:
        self._recorder = start_counting(vm, Recorder)
        self._memory = self._recorder.memory
        self.codes = self._recorder.codes
        """All that the run has loaded, the program first."""
        self.builtins = self._memory.kernels.builtin_names

    def profile(self, program: Program, run: Callable[[Program], object]) -> Profile:
        """Calls `run`, which runs the program in the VM, and returns its profile."""
        error = None
        self._recorder.start_profile()
        try:
            run(program)
        except ScriptError as failure:
            error = failure
        nodes, unplaced_fuel = self._recorder.end_profile()
        tree, totals = self._tree(nodes)
        lines = [*_line_costs(self.codes), LineCost(None, 0, unplaced_fuel, "")]
        lines = sorted((cost for cost in lines if cost.fuel), key=lambda cost: -cost.fuel)
        functions = _function_costs(tree, totals)
        return Profile(program.name, tree.total, functions, lines, tree, self._recorder.counts(), error)

    def _tree(self, nodes: np.ndarray) -> tuple[CallNode, Counter[Subroutine]]:
        """Builds the call tree, and gives the totals that were counted apart from it.

        The library's inner workings are folded into the function that the script called.
        """
        memory = self._memory
        names = Names(memory, {*self.codes, *(each for each in memory.handles.objects if type(each) is Code)})
        fallbacks = {
            Closure(memory.view, closure).function_address: names.public_builtin(key - 1)
            for (_, key), (tag, closure) in memory.pairs_in(memory.state.fallbacks)
            if tag == CLOSURE
        }
        root = CallNode(OUTSIDE, int(nodes[ROOT]["fuel"]))
        root.callees[OTHER_PATHS] = CallNode(OTHER_PATHS, int(nodes[OVERFLOW]["fuel"]))
        calls = [root, root.callees[OTHER_PATHS]]
        totals = Counter[Subroutine]()
        records = nodes[["address", "builtin", "parent", "calls", "fuel", "total"]]
        for address, builtin, parent, count, fuel, total in records[OVERFLOW + 1 :].tolist():
            call = calls[parent]
            code = names.code_at(address)
            if builtin != NO_BUILTIN:
                function = Subroutine(names.builtin_called_at(address, builtin))
            elif not code.is_library:
                function = Subroutine(names.function_at(address), code.name, code.function_at(address).line)
            elif call.function.file is None and parent != OVERFLOW:
                function = call.function
                count = 0
            elif fallback := fallbacks.get(address):
                function, count = Subroutine(fallback), 0  # The built-in's call has been counted.
            else:
                function = Subroutine(names.function_at(address))
            # Functions of one name and line may call each other, so their sum could be too high.
            totals[function] = max(totals[function], total)
            if function is not call.function and (parent != OVERFLOW or count or fuel):
                call = call.callees.setdefault(function, CallNode(function))
            call.fuel = call.fuel + fuel
            call.calls = call.calls + count
            calls.append(call)
        if not calls[OVERFLOW].callees:
            del root.callees[OTHER_PATHS]
        for call, opens in root.walk():
            call.total = 0 if opens else call.fuel + sum(callee.total for callee in call.callees.values())
        return root, totals


def _function_costs(tree: CallNode, counted: Counter[Subroutine]) -> list[FunctionCost]:
    """Sums the tree by function. A recursive one's total counts only its outermost calls.

    The `counted` totals make up for the paths that the tree has no room for.
    """
    own, totals, calls, running = (Counter[Subroutine]() for _ in range(4))
    for call, opens in tree.walk():
        function = call.function
        running[function] += 1 if opens else -1
        if opens:
            own[function] += call.fuel
            calls[function] += call.calls
        elif not running[function]:
            totals[function] += call.total
    totals |= counted
    return [FunctionCost(function, fuel, totals[function], calls[function]) for function, fuel in own.most_common()]


def _line_costs(codes: Sequence[Code]) -> list[LineCost]:
    costs = Counter[tuple[str, int, str]]()
    for code in codes:
        counters = code.prepared.plane(FUEL_PLANE).view(np.int64)[:: INSTRUCTION.size // WORD]
        for number in np.flatnonzero(counters).tolist():
            line = int(code.program.lines[code.offset_at(code.prepared.address + number * INSTRUCTION.size)])
            costs[code.name, line, code.program.source_line(line) or ""] += int(counters[number])
    return [LineCost(file, line, fuel, source) for (file, line, source), fuel in costs.items()]


def run_to_end(vm: VM, program: Program) -> None:
    """Runs a program and drops its results, which therefore need have no form in Python."""
    try:
        vm.run(program)
    except ConversionError as error:
        if isinstance(error, ScriptError):
            raise


def profile(code: Source | Program, inputs: Mapping[str, Any] | None = None, **options: Any) -> Profile:
    """Runs a chunk as `run` does, but more slowly. If it fails or reaches a limit, that is the profile's `error`."""
    options["engine"] = "interpreter"
    vm = VM(inputs, **options)
    return Profiler(vm).profile(as_program(code), functools.partial(run_to_end, vm))
