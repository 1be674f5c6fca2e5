"""The verifier's rules, on which the kernels rely for memory safety.

What a slot holds (a cell, a table, a loop's state, a variable still to be closed) is not their concern.
"""

from enum import IntEnum
from typing import Final

from emberc import limits
from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import MAX_SLOTS

NO_OFFSET: Final = -1
NO_RULE: Final = 0
RULE_NUMBERS: Final = 100
"""The last detail of a refusal is `offset * RULE_NUMBERS + rule`."""


class Rule(IntEnum):
    """The verifier's rules, by the numbers that a `VerifyError` gives."""

    TILING = 1
    SIGNATURE = 2
    POOL = 3
    DEBUG = 4
    OPCODE = 5
    UNUSED = 6
    COUNT = 7
    CONSTANT = 8
    UPVALUE = 9
    SLOT = 10
    UNDERFLOW = 11
    OVERFLOW = 12
    TARGET = 13
    JOIN = 14
    BALANCE = 15
    ENDING = 16
    OPEN_LIST = 17
    VARARG = 18
    FOR_IN = 19
    CLOSURE = 20


RULES = {
    Rule.TILING: (
        "The functions tile the code in order, and none is empty. There are at most "
        f"{limits.MAX_INSTRUCTIONS:,} instructions."
    ),
    Rule.SIGNATURE: (
        f"A function has at most {limits.MAX_PARAMETERS} parameters and {op.MAX_UPVALUES} upvalues. The "
        "first takes `...` and has exactly one upvalue."
    ),
    Rule.POOL: (
        f"The pool holds at most {limits.MAX_CONSTANTS:,} distinct constants: 64-bit integers, floats "
        f"other than NaN, strings, and lists of 1 to {op.MAX_RECORD_KEYS} distinct keys of at most "
        f"{op.MAX_SHORT_STRING} bytes."
    ),
    Rule.DEBUG: ("Debug information is in range: each instruction has a line, and each local lies in its function."),
    Rule.OPCODE: "The opcode is known.",
    Rule.UNUSED: "An operand that the opcode does not use is zero.",
    Rule.COUNT: (
        "Counts make sense. `CONCAT` joins two values or more, a generic `for` has a variable, `EXTEND` "
        "starts at key 1 or later, and a number of results is `open` or not negative."
    ),
    Rule.CONSTANT: ("A constant operand names an entry of the right kind. `NEW_RECORD` has as many values as keys."),
    Rule.UPVALUE: "An upvalue operand names an upvalue of the function.",
    Rule.SLOT: "A slot operand lies below the depth that remains after the instruction's pops.",
    Rule.UNDERFLOW: "No instruction pops more slots than the stack holds.",
    Rule.OVERFLOW: f"The stack never holds more than {MAX_SLOTS:,} slots.",
    Rule.TARGET: "A jump stays inside its function.",
    Rule.JOIN: (
        "Every way to an instruction arrives with the same depth. Code after a `JUMP` or an exit takes "
        "the depth of an earlier jump to it, or else the depth before that `JUMP`, or that exit's `b`."
    ),
    Rule.BALANCE: "Exits are balanced: the depth is the slots popped plus `b`.",
    Rule.ENDING: "A function ends with a `JUMP` or an exit.",
    Rule.OPEN_LIST: (
        "An open list is consumed by the very next instruction. That is an `_OPEN` one with `a` of 1 or "
        "more, which appears nowhere else and is no jump target."
    ),
    Rule.VARARG: "`VARARG` appears only in a function that takes `...`.",
    Rule.FOR_IN: (
        "`FOR_IN_CALL` and `FOR_IN_LOOP` appear only as a pair, in that order and with the same `a`. The "
        "second is no jump target."
    ),
    Rule.CLOSURE: ("`CLOSURE` names a later function, whose captures are slots or upvalues that exist at that point."),
}
