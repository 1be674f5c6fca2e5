"""The instruction sets of the register and accumulator machines. Both keep the layout of fused code."""

from typing import Final, NamedTuple

from emberjit.fusion.forms import ARITHMETIC, BITWISE, CALLS, FORMS

_NOT_IN_LUA: Final = frozenset((
    *("MOVE_TWO", "GET_INDEX_UI", "SET_INDEX_UIR", "SET_INDEX_UIV", "LEN_U", "SHR_IR", "RETURN_V", "NOTHING", "ENTER"),
    *(f"{name}_{operands}" for name in ("SUB", "MOD", "POW", "DIV", "IDIV") for operands in ("IR", "FR")),
    *(f"{name}_{source}" for name in CALLS for source in "RU"),
))  # fmt: skip

REGISTER_FORMS: Final = tuple(form for form in FORMS if form not in _NOT_IN_LUA)
"""The fused forms that Lua 5.4 has an instruction for. They keep their numbers."""


class Conversion(NamedTuple):
    """What a register instruction becomes on the accumulator machine. In a suffix, A is the accumulator."""

    form: str
    takes: str = ""
    """The field whose operand is in the accumulator instead."""
    gives: bool = True
    """Whether the result goes to the accumulator, and not to register `a`."""


WITH_RESULTS: Final = ("CALL", "CALL_OPEN", "VARARG")
"""These are converted only where they give a single result."""

CONVERSIONS: Final = {
    "LOAD": Conversion("LDA_CONSTANT"),
    "LOAD_STRING": Conversion("LDA_STRING"),
    "GET_CELL": Conversion("LDA_CELL"),
    "GET_UPVALUE": Conversion("LDA_UPVALUE"),
    "SET_CELL": Conversion("STA_CELL", "c", gives=False),
    "SET_UPVALUE": Conversion("STA_UPVALUE", "c", gives=False),
    **{f"GET_FIELD_{table}": Conversion(f"LDA_FIELD_{table}") for table in "RU"},
    **{f"GET_INDEX_{table}R": Conversion(f"LDA_INDEX_{table}A", "c") for table in "RU"},
    **{f"SET_FIELD_{table}R": Conversion(f"STA_FIELD_{table}", "c", gives=False) for table in "RU"},
    **{f"SET_INDEX_{table}RR": Conversion(f"STA_INDEX_{table}R", "c", gives=False) for table in "RU"},
    **{f"{name}_RR": Conversion(f"{name}_RA", "c") for name in ARITHMETIC + BITWISE},
    **{f"{name}_RI": Conversion(f"{name}_AI", "b") for name in ARITHMETIC + BITWISE},
    **{name: Conversion(f"{name}_RA", "c") for name in ("EQ", "NE", "LT", "LE", "GT", "GE")},
    **{name: Conversion(f"{name}_A", "b") for name in ("NEG", "BNOT", "NOT")},
    **{name: Conversion(f"LDA_{name}") for name in ("CLOSURE", "NEW_LIST", "NEW_LIST_OPEN", "NEW_RECORD", "CONCAT")},
    **{name: Conversion(f"LDA_{name}") for name in WITH_RESULTS},
    "LEN_R": Conversion("LDA_LEN"),
    "IF_TRUE": Conversion("IF_TRUE_A", "b", gives=False),
    "UNLESS_TRUE": Conversion("UNLESS_TRUE_A", "b", gives=False),
    "IF_EQ_RT": Conversion("IF_NIL_A", "b", gives=False),
    "UNLESS_EQ_RT": Conversion("UNLESS_NIL_A", "b", gives=False),
    "RETURN_R": Conversion("RETURN_A", "b", gives=False),
}

UNCONVERTED: Final = (
    *("MOVE", "LOAD_NILS", "MAKE_CELL", "GET_METHOD", "EXTEND", "MARK_CLOSE", "CLOSE", "JUMP"),
    *("FOR_PREPARE", "FOR_LOOP", "FOR_IN_CALL", "FOR_IN_LOOP", "TAIL_CALL", "TAIL_CALL_OPEN", "RETURN_NONE", "RETURN"),
    *WITH_RESULTS,
)

ACCUMULATOR_FORMS: Final = ("LDAR", "STAR", *(each.form for each in CONVERSIONS.values()), *UNCONVERTED)
"""Whenever the accumulator holds a value that is needed, field `c` names its home: the register that it stands for.

A slow path finds the value there, or leaves it there, and so does the collector. So neither knows of an accumulator.
"""
