"""The accumulator machine's loop: the core's handlers, with the accumulator in place of some of their operands.

No pointer to the accumulator ever leaves inlined code, so LLVM keeps its tag and payload in processor registers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from emberjit.abi.codes import GO, NIL, ON_LE, ON_LT
from emberjit.abi.layout import State, Value
from emberjit.fusion.forms import ARITHMETIC, BITWISE
from emberjit.kernels.heap.tagged import copy
from emberjit.kernels.interpreter import arithmetic, branches, calls, constructors, fields, variables
from emberjit.kernels.interpreter.loop import fetch_opcode, make_loop
from emberjit.kernels.interpreter.registers import (
    FIRST,
    HANDLERS,
    SECOND,
    STORED_KEY,
    Handler,
    Operand,
    Registers,
    advance,
    jump_after,
    slot_a,
    slot_b,
    slot_c,
)
from emberjit.lab.machines.loops.forms import ACCUMULATOR_FORMS, CONVERSIONS, UNCONVERTED, WITH_RESULTS
from emberkit.toolkit.functions import inline

_LONG_HANDLERS: Final = (
    "FOR_IN_CALL",
    "CALL",
    "CALL_OPEN",
    "TAIL_CALL",
    "TAIL_CALL_OPEN",
    "VARARG",
    "GET_METHOD",
    "LOAD_NILS",
)


@inline
def _accumulator(vm: State, cpu: Registers) -> Value:
    return cpu.accumulator


@inline
def _spill(vm: State, cpu: Registers) -> Value:
    """Copies the accumulator to its home, the slot that it stands for, where a slow path can reach it."""
    copy(slot_c(vm, cpu), cpu.accumulator)
    return slot_c(vm, cpu)


@inline
def _fetch_on_entry(vm: State, cpu: Registers, is_plain: bool) -> int:
    """Reloads the accumulator from its home, and returns the opcode.

    If the accumulator is not needed, this loads something from the frame that nothing will look at.
    """
    copy(cpu.accumulator, slot_c(vm, cpu))
    return cpu.pc.opcode


def _then_load(handler: Handler) -> Handler:
    """Wraps a handler that leaves a single result in the frame, to load that into the accumulator."""

    @inline
    def run_and_load(vm: State, cpu: Registers) -> int:
        status = handler(vm, cpu)
        if status == GO:
            copy(cpu.accumulator, slot_c(vm, cpu))
        return status

    return run_and_load


def _then_forget(handler: Handler) -> Handler:
    """Wraps a long handler to clear the accumulator, since keeping it would leave LLVM short of registers."""

    @inline
    def run_and_forget(vm: State, cpu: Registers) -> int:
        status = handler(vm, cpu)
        cpu.accumulator.tag, cpu.accumulator.integer = NIL, 0
        return status

    return run_and_forget


def _test_for_nil(sense: bool) -> Handler:
    """Makes a handler that jumps if the accumulator is nil, or with a false `sense` if it is not."""

    @inline
    def test(vm: State, cpu: Registers) -> int:
        return jump_after(vm, cpu, 1) if (cpu.accumulator.tag == NIL) == sense else advance(cpu)

    return test


def _converted_handlers() -> dict[str, Handler]:
    """Returns the handlers that use the accumulator, under the names of the register forms that they stand for."""
    operand = Operand(_accumulator, _spill)
    register = FIRST["R"]
    store_truth = branches.store_truth(_accumulator)
    handlers = {
        "LOAD": variables.load_handler(_accumulator),
        "LOAD_STRING": variables.load_string_handler(_accumulator),
        "GET_CELL": variables.get_cell_handler(_accumulator),
        "SET_CELL": variables.set_cell_handler(_accumulator),
        "GET_UPVALUE": variables.move_handler(_accumulator, FIRST["U"].read),
        "SET_UPVALUE": variables.set_upvalue_handler(_accumulator),
        "CLOSURE": variables.closure_handler(_accumulator),
        "NEW_LIST": constructors.list_handler(_accumulator),
        "NEW_RECORD": constructors.record_handler(_accumulator),
        "LEN_R": arithmetic.length_handler(_accumulator, slot_b),
        "NEG": arithmetic.negation_handler(_accumulator, *operand),
        "BNOT": arithmetic.complement_handler(_accumulator, *operand),
        "NOT": arithmetic.not_handler(_accumulator, _accumulator),
        "CONCAT": HANDLERS["CONCAT"],
        "EQ": branches.equality_handler(operand, store_truth),
        "NE": branches.equality_handler(operand, branches.store_truth(_accumulator, False)),
        "LT": branches.order_handler(ON_LT, register, operand, store_truth),
        "LE": branches.order_handler(ON_LE, register, operand, store_truth),
        "GT": branches.order_handler(ON_LT, operand, register, store_truth),
        "GE": branches.order_handler(ON_LE, operand, register, store_truth),
        "IF_TRUE": branches.truth_test_handler(_accumulator, True),
        "UNLESS_TRUE": branches.truth_test_handler(_accumulator, False),
        "IF_EQ_RT": _test_for_nil(True),
        "UNLESS_EQ_RT": _test_for_nil(False),
        "RETURN_R": calls.return_handler(_accumulator),
        **{form: _then_load(HANDLERS[form]) for form in (*WITH_RESULTS, "NEW_LIST_OPEN")},
    }
    for name in ARITHMETIC + BITWISE:
        factory = arithmetic.arithmetic_handler if name in ARITHMETIC else arithmetic.bitwise_handler
        handlers[f"{name}_RR"] = factory(name, _accumulator, register, operand)
        handlers[f"{name}_RI"] = factory(name, _accumulator, operand, SECOND["I"])
    for table in "RU":
        read = FIRST[table].read
        handlers[f"GET_FIELD_{table}"] = fields.get_field_handler(_accumulator, read)
        handlers[f"SET_FIELD_{table}R"] = fields.set_field_handler(read, operand)
        handlers[f"GET_INDEX_{table}R"] = fields.get_index_handler(_accumulator, read, operand)
        handlers[f"SET_INDEX_{table}RR"] = fields.set_index_handler(read, STORED_KEY["R"], operand)
    return handlers


def accumulator_loop(style: Callable[..., Any]) -> Callable[[State], int]:
    """Makes the accumulator machine's loop, in this style of dispatch."""
    converted = _converted_handlers()
    handlers = {
        **{form: HANDLERS[form] for form in UNCONVERTED},
        **{conversion.form: converted[form] for form, conversion in CONVERSIONS.items()},
        **{form: _then_load(HANDLERS[form]) for form in ("RETURN", "RETURN_NONE")},
        **{form: _then_forget(HANDLERS[form]) for form in _LONG_HANDLERS},
        "LDAR": variables.move_handler(_accumulator, slot_b),
        "STAR": variables.move_handler(slot_a, _accumulator),
    }
    # Without the hint, LLVM makes room for the accumulator by keeping `pc` in memory.
    hinted = partial(style, hot=[handlers["LDAR"], handlers["STAR"]])
    return make_loop(fetch_opcode, _fetch_on_entry, handlers, ACCUMULATOR_FORMS, hinted)
