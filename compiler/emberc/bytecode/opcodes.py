"""The base instruction set. This table drives the verifier, the text form, statistics and the reference page.

An instruction is one int64: the opcode in bits 0-7, the unsigned operand `a` in bits 8-31, and the signed
operand `b` in bits 32-63. An operand that an opcode does not use is zero.

A function's locals are the bottom of its operand stack. It starts with its parameters in slots 0, 1, ...; a
local is declared by leaving a value on the stack, and ends when that slot is popped.
"""

from enum import Enum
from typing import Final, NamedTuple

OPEN: Final = -1
"""As a result count: every result, as an open list that counts as one slot."""

MAX_SLOTS: Final = 4000
MAX_UPVALUES: Final = 255
MAX_RECORD_KEYS: Final = 32
MAX_SHORT_STRING: Final = 40

NILS_PER_FUEL_SHIFT: Final = 4
"""`LOAD_NIL` costs a further unit of fuel for every 16 nils."""

WATCHED_NAMES: Final = (b"__index", b"__mode")
"""Caches depend on these fields, so no fast path may store to them."""


class Operand(Enum):
    """What an operand means, and so how it is checked and printed."""

    NONE = "unused"
    INTEGER = "a signed 32-bit integer"
    COUNT = "a number of slots"
    RESULTS = "a number of results, or `open` for all of them"
    BENEATH = "the number of slots left beneath the instruction's operands"
    SLOT = "a stack slot, counted from the function's first parameter"
    UPVALUE = "an index into the function's upvalues"
    CONSTANT = "a number or a string in the constant pool"
    NAME = "a string in the constant pool"
    KEYS = "a list of distinct short strings in the constant pool"
    FUNCTION = "a later function of the program"
    TARGET = "a jump distance, counted from the next instruction"


class Flow(Enum):
    """Where control goes after an instruction."""

    NEXT = "next"
    BRANCH = "branch"
    JUMP = "jump"
    EXIT = "exit"


class Opcode(NamedTuple):
    """One row of the table. `pops` and `pushes` are a number, or a formula over the operands."""

    name: str
    a: Operand
    b: Operand
    pops: int | str
    pushes: int | str
    summary: str
    flow: Flow
    takes_open: bool
    only_moves: bool


OPCODES: Final[list[Opcode]] = []


def _define(
    name: str,
    pops: int | str,
    pushes: int | str,
    summary: str,
    *,
    a: Operand = Operand.NONE,
    b: Operand = Operand.NONE,
    flow: Flow = Flow.NEXT,
    takes_open: bool = False,
    only_moves: bool = False,
) -> int:
    """Adds a row to `OPCODES`, and returns its number."""
    OPCODES.append(Opcode(name, a, b, pops, pushes, summary, flow, takes_open, only_moves))
    return len(OPCODES) - 1


def encode(opcode: int, a: int = 0, b: int = 0) -> int:
    """Packs an opcode and its operands into an instruction."""
    return opcode | a << 8 | b << 32


def decode(instruction: int) -> tuple[int, int, int]:
    """Unpacks an instruction into its opcode, `a` and `b`."""
    return instruction & 0xFF, instruction >> 8 & 0xFFFFFF, instruction >> 32


_COUNT = Operand.COUNT
_SLOT = Operand.SLOT
_NAME = Operand.NAME
_TARGET = Operand.TARGET
_UPVALUE = Operand.UPVALUE
_RESULTS = Operand.RESULTS
_BENEATH = Operand.BENEATH

# Stored files hold these numbers, so new opcodes go at the end.
# fmt: off
LOAD_NIL = _define("LOAD_NIL", 0, "a", "Push `a` nils.", a=_COUNT, only_moves=True)
LOAD_FALSE = _define("LOAD_FALSE", 0, 1, "Push false.", only_moves=True)
LOAD_TRUE = _define("LOAD_TRUE", 0, 1, "Push true.", only_moves=True)
LOAD_INT = _define("LOAD_INT", 0, 1, "Push the integer `b`.", b=Operand.INTEGER, only_moves=True)
LOAD_CONST = _define("LOAD_CONST", 0, 1, "Push constant `b`.", b=Operand.CONSTANT, only_moves=True)
POP = _define("POP", "a", 0, "Drop `a` slots.", a=_COUNT, only_moves=True)
GET_LOCAL = _define("GET_LOCAL", 0, 1, "Push a copy of slot `a`.", a=_SLOT, only_moves=True)
SET_LOCAL = _define("SET_LOCAL", 1, 0, "Pop a value into slot `a`.", a=_SLOT, only_moves=True)

MAKE_CELL = _define("MAKE_CELL", 0, 0, "Replace slot `a` with a new cell that holds its value.", a=_SLOT)
GET_CELL = _define("GET_CELL", 0, 1, "Push the value of the cell in slot `a`.", a=_SLOT)
SET_CELL = _define("SET_CELL", 1, 0, "Pop a value into the cell in slot `a`.", a=_SLOT)
GET_UPVALUE = _define("GET_UPVALUE", 0, 1, "Push the value of upvalue `a`.", a=_UPVALUE)
SET_UPVALUE = _define("SET_UPVALUE", 1, 0, "Pop a value into upvalue `a`.", a=_UPVALUE)
GET_GLOBAL = _define("GET_GLOBAL", 0, 1, "Push field `b` of upvalue `a`, which is `_ENV`.",
                     a=_UPVALUE, b=_NAME)
SET_GLOBAL = _define("SET_GLOBAL", 1, 0, "Pop a value into field `b` of upvalue `a`.", a=_UPVALUE, b=_NAME)
CLOSURE = _define("CLOSURE", 0, 1, "Push a closure of function `b`, sharing the cells that it captures.",
                  b=Operand.FUNCTION)

GET_FIELD = _define("GET_FIELD", 1, 1, "`t` becomes `t[b]`.", b=_NAME)
SET_FIELD = _define("SET_FIELD", 2, 0, "`t v`: set `t[b] = v`.", b=_NAME)
GET_INDEX = _define("GET_INDEX", 2, 1, "`t k` becomes `t[k]`.")
SET_INDEX = _define("SET_INDEX", 3, 0, "`t k v`: set `t[k] = v`.")
GET_METHOD = _define("GET_METHOD", 1, 2, "`t` becomes `t[b] t`.", b=_NAME)
NEW_LIST = _define("NEW_LIST", "a", 1, "Make a table of `a` values, at keys 1 to `a`.", a=_COUNT)
NEW_LIST_OPEN = _define("NEW_LIST_OPEN", "a", 1, "`NEW_LIST` whose last slot is an open list.",
                        a=_COUNT, takes_open=True)
NEW_RECORD = _define("NEW_RECORD", "a", 1, "Make a table of `a` values, at the `a` keys of list `b`.",
                     a=_COUNT, b=Operand.KEYS)
EXTEND = _define("EXTEND", "a+1", 1, "Store `a` values in the table beneath them, from key `b` on.",
                 a=_COUNT, b=Operand.INTEGER)
EXTEND_OPEN = _define("EXTEND_OPEN", "a+1", 1, "`EXTEND` whose last slot is an open list.",
                      a=_COUNT, b=Operand.INTEGER, takes_open=True)

ADD = _define("ADD", 2, 1, "`x + y`")
SUB = _define("SUB", 2, 1, "`x - y`")
MUL = _define("MUL", 2, 1, "`x * y`")
MOD = _define("MOD", 2, 1, "`x % y`")
POW = _define("POW", 2, 1, "`x ^ y`")
DIV = _define("DIV", 2, 1, "`x / y`")
IDIV = _define("IDIV", 2, 1, "`x // y`")
BAND = _define("BAND", 2, 1, "`x & y`")
BOR = _define("BOR", 2, 1, "`x | y`")
BXOR = _define("BXOR", 2, 1, "`x ~ y`")
SHL = _define("SHL", 2, 1, "`x << y`")
SHR = _define("SHR", 2, 1, "`x >> y`")
NEG = _define("NEG", 1, 1, "`-x`")
BNOT = _define("BNOT", 1, 1, "`~x`")
NOT = _define("NOT", 1, 1, "`not x`")
LEN = _define("LEN", 1, 1, "`#x`")
CONCAT = _define("CONCAT", "a", 1, "Join `a` values, two or more, from the right.", a=_COUNT)
EQ = _define("EQ", 2, 1, "`x == y`")
NE = _define("NE", 2, 1, "`x ~= y`")
LT = _define("LT", 2, 1, "`x < y`")
LE = _define("LE", 2, 1, "`x <= y`")
GT = _define("GT", 2, 1, "`x > y`")
GE = _define("GE", 2, 1, "`x >= y`")

JUMP = _define("JUMP", 0, 0, "Drop `a` slots and jump. The code after it is verified at the depth before it.",
               a=_COUNT, b=_TARGET, flow=Flow.JUMP)
JUMP_IF_FALSE = _define("JUMP_IF_FALSE", 1, 0, "Pop a value, and jump if it is nil or false.",
                        b=_TARGET, flow=Flow.BRANCH)
JUMP_IF_TRUE = _define("JUMP_IF_TRUE", 1, 0, "Pop a value, and jump unless it is nil or false.",
                       b=_TARGET, flow=Flow.BRANCH)
AND = _define("AND", 1, 0, "If the top is nil or false, jump and keep it. Otherwise pop it.",
              b=_TARGET, flow=Flow.BRANCH)
OR = _define("OR", 1, 0, "If the top is nil or false, pop it. Otherwise jump and keep it.",
             b=_TARGET, flow=Flow.BRANCH)
FOR_PREPARE = _define("FOR_PREPARE", 3, 4, "`start limit step`: push the variable; jump if no pass is due.",
                      b=_TARGET, flow=Flow.BRANCH)
FOR_LOOP = _define("FOR_LOOP", 4, 4, "Step the numeric loop in the top four slots; jump if a pass is due.",
                   b=_TARGET, flow=Flow.BRANCH)
FOR_IN_CALL = _define("FOR_IN_CALL", "a+4", "a+4",
                      "`f state control closing` and `a` variables: set these to `f(state, control)`.",
                      a=_COUNT)
FOR_IN_LOOP = _define("FOR_IN_LOOP", "a+4", "a+4",
                      "Unless the first of the `a` variables is nil, copy it to `control` and jump.",
                      a=_COUNT, b=_TARGET, flow=Flow.BRANCH)
MARK_CLOSE = _define("MARK_CLOSE", 0, 0, "Make slot `a` a to-be-closed variable.", a=_SLOT)
CLOSE = _define("CLOSE", 0, 0, "Close the to-be-closed variables in slot `a` and above.", a=_SLOT)

VARARG = _define("VARARG", 0, "b", "Push `b` of the extra arguments.", b=_RESULTS)
CALL = _define("CALL", "a+1", "b", "Call the function beneath `a` arguments, for `b` results.",
               a=_COUNT, b=_RESULTS)
CALL_OPEN = _define("CALL_OPEN", "a+1", "b", "`CALL` whose last argument slot is an open list.",
                    a=_COUNT, b=_RESULTS, takes_open=True)
TAIL_CALL = _define("TAIL_CALL", "a+1", 0, "Replace this call with that of the function below `a` arguments.",
                    a=_COUNT, b=_BENEATH, flow=Flow.EXIT)
TAIL_CALL_OPEN = _define("TAIL_CALL_OPEN", "a+1", 0, "`TAIL_CALL` whose last argument slot is an open list.",
                         a=_COUNT, b=_BENEATH, flow=Flow.EXIT, takes_open=True)
RETURN = _define("RETURN", "a", 0, "Close any to-be-closed variables, and return `a` values.",
                 a=_COUNT, b=_BENEATH, flow=Flow.EXIT)
RETURN_OPEN = _define("RETURN_OPEN", "a", 0, "`RETURN` whose last slot is an open list.",
                      a=_COUNT, b=_BENEATH, flow=Flow.EXIT, takes_open=True)
# fmt: on
