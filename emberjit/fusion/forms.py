"""The fused instruction set: what the dispatch kernel runs. It is never stored, and may change freely.

The verifier knows the stack depth at every instruction, so a fused instruction names its slots outright and
the kernel keeps no stack pointer. A form's suffix says where its operands are, in order:

    R  a slot: the first in `b`, the second in `c`, and the key of a store in `a`
    U  an upvalue, in `b`
    I  an integer, in `integer`; as a key, in `count`
    F  a float, in `integer`
    V  any constant but a string: its tag in `c` and its payload in `integer`
    S  a short string, whose site is in `integer`
    T  nil, false or true, whose tag is in `c`

The result goes to slot `a`. Slots, upvalues, sites and jumps are all counted in bytes.
"""

import struct
from typing import Final

from emberc import operators
from emberjit.abi.layout import FunctionHeader, Instruction, Site, Upvalue, Value
from emberkit.structs import codec_of

INSTRUCTION: Final = struct.Struct("<H" + codec_of(Instruction).format[3:])
"""Packs the fields of an `Instruction` in order, with the two copies of its opcode as one number.

`progress` is the number of base instructions from the function's start through this one. Fuel is kept with that
added, so straight-line code pays nothing as it runs, and a jump corrects the sum by its `refund`. `live` is
the stack depth before the instruction, for the collector.
"""

FUNCTION: Final = codec_of(FunctionHeader)
"""Packs the `FunctionHeader` that precedes a function's instructions."""

SLOT_BYTES: Final = Value.SIZE
SITE_BYTES: Final = Site.SIZE
UPVALUE_BYTES: Final = Upvalue.SIZE
SCRATCH_SLOTS: Final = 6
"""Room above a frame's operands for a long name, a metamethod and its arguments."""

LIVE_OPEN: Final = 0xFFFF
"""As `live`: the stack ends in an open list."""

# `results` is how many results of a call the instruction keeps at slot `a`, or one of these.
KEEP_ALL: Final = -1
DISCARD: Final = -2
JUMP_ON_TRUE: Final = -3
JUMP_ON_FALSE: Final = -4
KEEP_TRUTH: Final = -5
KEEP_NEGATION: Final = -6
CONCATENATE: Final = -7
START_AGAIN: Final = -8
RETURN_THEM: Final = -9
FILLS: Final = 0x7FFF
"""It calls nothing, and only writes out a value that base code has already pushed or stored."""

ARITHMETIC: Final = tuple(name.upper() for name, each in operators.ARITHMETIC.items() if each.arity == 2)
BITWISE: Final = tuple(name.upper() for name, each in operators.BITWISE.items() if each.arity == 2)
NUMBER_OPERANDS: Final = ("RR", "RI", "IR", "RF", "FR")
INTEGER_OPERANDS: Final = ("RR", "RI", "IR")
CALLS: Final = ("CALL", "CALL_OPEN", "TAIL_CALL", "TAIL_CALL_OPEN")
"""With a suffix, a call first fetches its function from the slot or upvalue in `count`."""
SENSES: Final = ("IF", "UNLESS")

FORMS: Final = (
    *("MOVE", "MOVE_TWO", "LOAD", "LOAD_NILS", "LOAD_STRING"),
    *("MAKE_CELL", "GET_CELL", "SET_CELL", "GET_UPVALUE", "SET_UPVALUE", "CLOSURE"),
    *("GET_FIELD_R", "GET_FIELD_U", "GET_METHOD"),
    *(f"SET_FIELD_{operands}" for operands in ("RR", "RV", "UR", "UV")),
    *(f"GET_INDEX_{operands}" for operands in ("RR", "RI", "UR", "UI")),
    *(f"SET_INDEX_{operands}" for operands in ("RRR", "RRV", "RIR", "RIV", "URR", "URV", "UIR", "UIV")),
    *("NEW_LIST", "NEW_LIST_OPEN", "NEW_RECORD", "EXTEND"),
    *(f"{name}_{operands}" for name in ARITHMETIC for operands in NUMBER_OPERANDS),
    *(f"{name}_{operands}" for name in BITWISE for operands in INTEGER_OPERANDS),
    *("NEG", "BNOT", "NOT", "LEN_R", "LEN_U", "CONCAT", "EQ", "NE", "LT", "LE"),
    *(f"{sense}_{name}_{operands}" for sense in SENSES for name in ("LT", "LE") for operands in NUMBER_OPERANDS),
    *(f"{sense}_EQ_{operands}" for sense in SENSES for operands in ("RR", "RI", "RS", "RT")),
    *("JUMP", "IF_TRUE", "UNLESS_TRUE", "AND", "OR"),
    *("FOR_PREPARE", "FOR_LOOP", "FOR_IN_CALL", "FOR_IN_LOOP", "MARK_CLOSE", "CLOSE"),
    *(name + source for name in CALLS for source in ("", "_R", "_U")),
    *("RETURN_NONE", "RETURN_R", "RETURN_V", "RETURN", "VARARG", "NOTHING", "ENTER"),
)

FORM: Final = {name: number << 8 | number for number, name in enumerate(FORMS)}
"""An opcode is written twice, so that one copy can be replaced with `ENTER`, which runs native code."""
