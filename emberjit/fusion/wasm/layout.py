"""Lays out what the translator is asked for, what it works with, and what it outputs."""

from __future__ import annotations

from typing import Final

from emberc.wasm.layout import ModuleWorkspace, StackOp
from emberkit.structs import I32, U16, U32, Struct, Words, inline, overlay
from emberkit.workspace.layout import Vector

IS_CONSTANT: Final = -1
"""The slot of an operand that is in none."""
NO_PRODUCER: Final = -1


class HostWords(Words):
    """Points to words that the host holds."""

    OUTSIDE = True


class TranslationOrder(Struct):
    """Says what to translate, and how. Its address is the job's option."""

    OUTSIDE = True
    function: int
    signatures: HostWords
    """For each type of the module, the number that an indirect call compares."""
    is_counted: int
    """Whether each straight run of code starts with a step that counts."""
    notes_origins: int
    """Whether the steps are for a listing, and so are not paired."""
    notes_visits: int
    """Whether each straight run of code starts as `UNVISITED`."""


class DraftStep(Struct):
    """Holds a `WasmStep` while it may still change."""

    opcode: U16
    a: U16
    b: U16
    target: U16
    low: I32
    high: I32
    constant: int = overlay("low")
    small: I32 = overlay("b")


class StackValue(Struct):
    """Says where a value on the operand stack is: in its own slot, in a local's, or nowhere, as a constant."""

    slot: int
    constant: int


class LabelSteps(Struct):
    """Locates the steps that belong to a label."""

    start: U32
    end: U32
    """Just past the last jump to it."""
    edge: U32
    """The steps that move values into place for it, in the last `br_table` that needed some."""


class LoopSteps(Struct):
    """Gives a loop's range of steps."""

    start: U32
    end: U32


class StraightRun(Struct):
    """Locates the start of some straight code. Every value is in its own slot there, so a call can change tiers."""

    step: U32
    instruction: U32


class PackedSteps(Struct):
    """Heads a translated function."""

    steps: Vector = inline()
    loops: Vector = inline()
    """In the order of their heads."""
    runs: Vector = inline()
    origins: Vector = inline()
    """For each step, the byte of the module that it came from, if that was asked for."""
    parameter_count: int
    local_count: int
    slot_count: int
    price: int
    size: int
    """These two are as in `PackedCode`."""
    workspace_bytes: int
    """How much memory translating took."""


class StepWorkspace(ModuleWorkspace):
    """Holds the translator's state, after that of the validator, which runs first in the same job."""

    order: TranslationOrder
    made: PackedSteps = inline()
    op: StackOp
    values: StackValue
    height: int
    """How many `values` there are."""
    first_spare: int
    """The first of the slots above the stack's, for constants that have no place in a step."""
    places: LabelSteps
    jumps: Vector = inline()
    """The index of each step whose `low` is still the number of a label."""
    producer: int
    """The opcode of the instruction that made the last step, if that step sets a slot and nothing jumps past it."""
    is_reachable: bool
