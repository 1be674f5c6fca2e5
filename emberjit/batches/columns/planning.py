"""Makes column code for one program, by the quick route if it is a formula, and remembers it."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from emberc import Program
from emberc.bytecode.opcodes import MAX_SHORT_STRING
from emberjit.abi.codes import FLOAT, INTEGER, NIL, STRING
from emberjit.abi.columns import Operation
from emberjit.abi.prices import BYTES_PER_FUEL, OBJECT_FUEL
from emberjit.abi.results import PENDING
from emberjit.batches.columns import formulas
from emberjit.batches.columns.code import pack_code
from emberjit.batches.columns.feeding import Feed, Filling
from emberjit.batches.columns.kernel import host_kernel
from emberjit.batches.columns.labels import Labels
from emberjit.batches.columns.names import ColumnSource, Layout, Meaning, Stored, column_meaning, global_meaning
from emberjit.batches.columns.nodes import ALL, ColumnStore, NeedsRows
from emberjit.batches.columns.semantics import BOOLEAN, Value, constant, only
from emberjit.batches.columns.tracing import MOST_CALLS_DEEP, Tracer
from emberjit.batches.data.table import Data
from emberjit.batches.names.usage import usage_of
from emberjit.batches.values.store import Contents
from emberjit.fusion.image import fuse
from emberjit.limits import Limits
from emberkit.errors import BuildError

_PAYLOADS, _TAGS, _FUEL = range(3)
_ROWS_AT_ONCE: Final = 1 << 19
"""This bounds the memory that matching strings takes."""

_PUSHED_VALUES: Final = 2
_PLANS_PER_PROGRAM: Final = 8
_AMPLE_MEMORY: Final = 4 << 20
_AMPLE_DEPTH: Final = 2 * MOST_CALLS_DEEP


class _Stopped(Exception):
    """Ends a job whose batch is over."""


class ColumnProgram(NamedTuple):
    """A program as column code, with the columns that it reads."""

    code: bytes
    layout: Layout
    tag: int | None
    fuel: int | None
    """This and the tag are None where they differ from row to row."""
    labels: Contents | None = None
    """What the payloads of strings and of several results refer to."""

    def run(
        self,
        data: Data,
        start: int,
        stop: int,
        tags: np.ndarray,
        payloads: np.ndarray,
        fuel: np.ndarray,
        is_over: Callable[[], bool] = bool,
    ) -> None:
        """Fills the arrays, whose first elements are for row `start`. A row that fails gets the tag `PENDING`."""

        def check() -> None:
            if is_over():
                raise _Stopped

        with contextlib.suppress(_Stopped):
            for first in range(start, stop, _ROWS_AT_ONCE):
                check()
                last = min(first + _ROWS_AT_ONCE, stop)
                rows = slice(first - start, last - start)
                fillings = [
                    Filling(payloads[rows], _PAYLOADS),
                    Filling(tags[rows], _TAGS, self.tag),
                    Filling(fuel[rows], _FUEL, self.fuel),
                ]
                Feed(self.layout, data if last - first == data.rows else data[first:last], check).store(
                    self.code, fillings
                )


class _Request(NamedTuple):
    """All that a plan depends on, besides its program."""

    function: str | None
    variables: tuple[tuple[str, Meaning], ...]
    columns: tuple[tuple[str, Meaning], ...]
    fuel_limit: float
    predicts: bool


_plans: weakref.WeakKeyDictionary[Program, dict[Hashable, ColumnProgram | str]] = weakref.WeakKeyDictionary()


def tight_limit(limits: Limits) -> str | None:
    """Names a limit that rules out the column kernel, which counts neither memory nor depth."""
    if limits.memory is not None and limits.memory < _AMPLE_MEMORY:
        return f"the memory limit is under {_AMPLE_MEMORY >> 20} MiB"
    if limits.depth is not None and limits.depth < _AMPLE_DEPTH:
        return f"the depth limit is under {_AMPLE_DEPTH}"
    return None


def fuel_limit(limits: Limits) -> float:
    """Returns the limit on fuel, which is infinite if there is none."""
    return np.inf if limits.fuel is None else limits.fuel


def plan(
    program: Program,
    function: str | None,
    data: Data,
    inputs: Mapping[str, Any] | None,
    limits: Limits,
    predicts: bool = False,
) -> ColumnProgram | str:
    """Returns a program's column code, or the reason why it has to run by rows.

    Code that `predicts` only leaves a float in the accumulator.
    """
    if reason := tight_limit(limits):
        return reason
    visible = data if function is None else None
    reads = usage_of(program).reads
    variables = tuple((name, global_meaning(name, visible, inputs or {}, not predicts)) for name in reads)
    columns = (
        () if function is None else tuple((name, column_meaning(name, data, not predicts)) for name in data.columns)
    )
    request = _Request(function, variables, columns, fuel_limit(limits), predicts)
    known = _plans.setdefault(program, {})
    planned = known.get(request)
    if planned is None:
        try:
            planned = _as_formula(program, request) or _Planner(program, request).plan()
        except NeedsRows as unsupported:
            planned = str(unsupported)
        if len(known) >= _PLANS_PER_PROGRAM:
            known.clear()
        known[request] = planned
    if not isinstance(planned, str):
        try:
            host_kernel()
        except BuildError as failure:
            return f"the column kernel cannot be made: {failure}"
    return planned


def _entry_fuel(program: Program, function: str | None) -> int:
    """Returns what a tape charges to push the chunk or the function, and one more value."""
    if function is not None:
        return _PUSHED_VALUES + _string_fuel(function.encode("utf-8", "surrogateescape"))
    strings = program.name.encode("utf-8", "surrogateescape"), *fuse(program).strings
    return _PUSHED_VALUES + OBJECT_FUEL + sum(map(_string_fuel, strings))


def _string_fuel(text: bytes) -> int:
    return OBJECT_FUEL + len(text) // BYTES_PER_FUEL


def _as_formula(program: Program, request: _Request) -> ColumnProgram | None:
    """Translates a program that is a single expression of fixed cost, and returns None for any other."""
    has_strings = any(isinstance(meaning, Stored) and meaning.kind == STRING for _, meaning in request.variables)
    if request.function is not None or request.predicts or has_strings:
        return None
    layout = Layout()
    gathered = formulas.gather([program])
    meanings = dict(request.variables)
    translated = formulas.translate(gathered, [meanings.get(name) for name in gathered.globals], layout)
    if translated.refusals or translated.varying_fuel:
        return None
    fuel = _entry_fuel(program, None) + translated.fuel + 1
    if fuel > request.fuel_limit:
        return None
    return ColumnProgram(translated.code, layout, INTEGER if translated.is_integer else FLOAT, fuel)


class _Planner:
    """Makes column code by tracing a program."""

    def __init__(self, program: Program, request: _Request) -> None:
        self._request = request
        self._layout = Layout()
        self._variables = dict(request.variables)
        self._program = program
        self._tracer = Tracer(program, self._read_global)
        self._labels = Labels(self._tracer)

    def _read_global(self, name: str) -> Value:
        return self._value(name, self._variables.get(name, f"it reads the global `{name}` indirectly"))

    def _value(self, name: str, meaning: Meaning) -> Value:
        if isinstance(meaning, str):
            raise NeedsRows(meaning)
        if not isinstance(meaning, Stored):
            return meaning
        value = only(meaning.kind, self._load(ColumnSource(name), meaning.kind == BOOLEAN))
        if meaning.kind == STRING:  # A long one has prices of its own, so its row goes the other way.
            self._tracer.fail(self._tracer.order("lt", constant(MAX_SHORT_STRING), self._length(name)))
        if meaning.has_missing:
            return self._tracer.select(self._load(ColumnSource(name, is_missing=True), True), only(NIL), value)
        return value

    def _length(self, name: str) -> Value:
        return only(INTEGER, self._load(ColumnSource(name, is_length=True), False))

    def _load(self, source: ColumnSource, is_mask: bool) -> Any:
        node = self._tracer.make(Operation.LOAD, self._layout.place(source))
        return self._tracer.make(Operation.INTEGER_NEG, node) if is_mask else node

    def _pay_for_strings(self, parameters: Sequence[str], arguments: Sequence[Value]) -> None:
        """Charges for each argument that is a string."""
        tracer = self._tracer
        cases = [(name, case) for name, value in zip(parameters, arguments, strict=True) for case in value]
        for name, case in cases:
            if case.kind == STRING:
                # A negative count shifts right, which divides the length by `BYTES_PER_FUEL`.
                shift = 1 - BYTES_PER_FUEL.bit_length()
                extra = tracer.make(Operation.SHIFT_LEFT, self._length(name)[0].payload, shift)
                price = tracer.make(Operation.INTEGER_ADD, extra, OBJECT_FUEL)
                tracer.varying_charges.append(tracer.both(price, case.mask))
                tracer.most_fuel += _string_fuel(bytes(MAX_SHORT_STRING))

    def _call(self) -> Value:
        tracer = self._tracer
        name = self._request.function
        function = tracer.main
        arguments = []
        if name is not None:
            function = tracer.set_up(name)
            columns = dict(self._request.columns)
            arguments = [
                self._value(each, columns.get(each, f"its parameter `{each}` is no column"))
                for each in tracer.parameters(function)
            ]
            self._pay_for_strings(tracer.parameters(function), arguments)
        tracer.charge(_entry_fuel(self._program, name) + len(arguments))
        merge = None if self._request.predicts else self._labels.as_one_value
        result, *others = tracer.call(function, arguments, merge) or [only(NIL)]
        if others:
            raise NeedsRows("it returns several values")
        return result

    def plan(self) -> ColumnProgram:
        """Traces the program, and returns it as code for the column kernel."""
        tracer = self._tracer
        result = self._call()
        fuel = tracer.fuel()
        tracer.path = ALL
        self._layout.words = tuple(tracer.words)
        if tracer.most_fuel > self._request.fuel_limit:
            tracer.fail(tracer.order("lt", constant(int(self._request.fuel_limit)), only(INTEGER, fuel)))
        if self._request.predicts:
            return ColumnProgram(pack_code(tracer.write([], tracer.prediction(result))), self._layout, FLOAT, None)
        tag, payload = self._labels.tag_and_payload(result)
        tag = tracer.choose(tracer.failed, PENDING, tag)
        outputs = [
            ColumnStore(word, column) for word, column in ((tag, _TAGS), (fuel, _FUEL)) if not isinstance(word, int)
        ]
        code = pack_code(tracer.write(outputs, payload))
        fixed_tag, fixed_fuel = (word if isinstance(word, int) else None for word in (tag, fuel))
        return ColumnProgram(code, self._layout, fixed_tag, fixed_fuel, self._labels.contents())
