"""The verifier: one linear pass with a depth counter. The kernels rely on its rules for memory safety.

What a slot holds (a cell, a table, a loop's state, a variable still to be closed) is not its concern.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NoReturn

from emberc import limits
from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import MAX_SLOTS, OPCODES, OPEN, Flow, Operand
from emberc.bytecode.parts import PoolEntry, Prototype, identity
from emberc.errors import VerifyError
from emberc.watching import with_checkpoints


class Rule(IntEnum):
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


_UNKNOWN = -1
_STOPS = frozenset(number for number, row in enumerate(OPCODES) if row.flow in (Flow.JUMP, Flow.EXIT))
_TAKES_OPEN = frozenset(number for number, row in enumerate(OPCODES) if row.takes_open)
_MAKES_RESULTS = frozenset(number for number, row in enumerate(OPCODES) if row.b is Operand.RESULTS)
_LEAST_A = {op.CONCAT: 2, op.FOR_IN_CALL: 1, op.FOR_IN_LOOP: 1}
_LEAST_B = {op.EXTEND: 1, op.EXTEND_OPEN: 1} | dict.fromkeys(_MAKES_RESULTS, OPEN)

# What an instruction needs from its surroundings. Plain integers compare fastest.
_NOTHING, _SLOT, _NAME, _GLOBAL, _UPVALUE, _CONSTANT, _TARGET, _MORE = range(8)
_NEEDS = {
    (Operand.SLOT, Operand.NONE): _SLOT,
    (Operand.NONE, Operand.NAME): _NAME,
    (Operand.UPVALUE, Operand.NAME): _GLOBAL,
    (Operand.UPVALUE, Operand.NONE): _UPVALUE,
    (Operand.NONE, Operand.CONSTANT): _CONSTANT,
    (Operand.NONE, Operand.TARGET): _TARGET,
    (Operand.NONE, Operand.NONE): _NOTHING,
    (Operand.NONE, Operand.INTEGER): _NOTHING,
    (Operand.COUNT, Operand.NONE): _NOTHING,
    (Operand.COUNT, Operand.INTEGER): _NOTHING,
    (Operand.COUNT, Operand.RESULTS): _NOTHING,
}


def stack_effect(opcode: int, a: int, b: int) -> tuple[int, int]:
    """The slots that an instruction pops and pushes when it does not jump. An open list is one slot."""
    row = OPCODES[opcode]
    return _evaluate(row.pops, a, b), _evaluate(row.pushes, a, b)


def _evaluate(formula: int | str, a: int, b: int) -> int:
    if isinstance(formula, int):
        return formula
    if formula == "b":
        return 1 if b == OPEN else b
    return a + int(formula.removeprefix("a") or 0)


def verify(
    code: Sequence[int], lines: Sequence[int], pool: Sequence[PoolEntry], functions: Sequence[Prototype]
) -> tuple[list[int], list[int]]:
    """Return the depth before each instruction and the greatest depth of each function, or raise."""
    _check_tiling(functions, len(code))
    _check_pool(pool)
    if len(lines) != len(code) or min(lines) < 0 or max(lines) > limits.MAX_LINE:
        _refuse(Rule.DEBUG, "the line table does not give each instruction a line")
    for index, function in with_checkpoints(enumerate(functions)):
        _check_record(index, function)
    walk = _Walk(code, pool, functions)
    return walk.depths, [walk.check_function(index) for index in range(len(functions))]


def _refuse(rule: Rule, message: str, offset: int | None = None) -> NoReturn:
    raise VerifyError(message, int(rule), offset)


def _check_tiling(functions: Sequence[Prototype], size: int) -> None:
    if not functions or size > limits.MAX_INSTRUCTIONS:
        _refuse(Rule.TILING, "there are too many instructions" if functions else "there is no function")
    end = 0
    for index, function in enumerate(functions):
        if function.start != end:
            _refuse(Rule.TILING, f"function {index} does not start at offset {end}")
        if function.end <= end:
            _refuse(Rule.TILING, f"function {index} is empty")
        end = function.end
    if end != size:
        _refuse(Rule.TILING, f"the functions cover {end} instructions of {size}")


def _check_pool(pool: Sequence[PoolEntry]) -> None:
    if len(pool) > limits.MAX_CONSTANTS:
        _refuse(Rule.POOL, "there are too many constants")
    for index, entry in with_checkpoints(enumerate(pool)):
        if type(entry) is not bytes and not _is_number_or_keys(entry):
            _refuse(Rule.POOL, f"constant {index} is not a valid number, string or key list")
    if len(set(map(identity, pool))) != len(pool):
        _refuse(Rule.POOL, "a constant appears twice")


def _is_number_or_keys(entry: object) -> bool:
    if type(entry) is int:
        return limits.MIN_INTEGER <= entry <= limits.MAX_INTEGER
    if type(entry) is float:
        return not math.isnan(entry)
    return (
        type(entry) is tuple
        and all(type(key) is bytes and len(key) <= op.MAX_SHORT_STRING for key in entry)
        and 1 <= len(entry) == len(set(entry)) <= op.MAX_RECORD_KEYS
    )


def _check_record(index: int, function: Prototype) -> None:
    if not 0 <= function.parameters <= limits.MAX_PARAMETERS:
        _refuse(Rule.SIGNATURE, f"function {index} has {function.parameters} parameters")
    if len(function.captures) > op.MAX_UPVALUES:
        _refuse(Rule.SIGNATURE, f"function {index} has {len(function.captures)} upvalues")
    if index == 0 and (len(function.captures) != 1 or not function.is_vararg):
        _refuse(Rule.SIGNATURE, "the main function must take `...` and have exactly one upvalue")
    for capture in function.captures:
        if not 0 <= capture.index < (MAX_SLOTS if capture.is_local else op.MAX_UPVALUES):
            _refuse(Rule.CLOSURE, f"a capture of function {index} is out of range")
    if not (0 <= function.line <= limits.MAX_LINE and 0 <= function.last_line <= limits.MAX_LINE):
        _refuse(Rule.DEBUG, f"the lines of function {index} are out of range")
    first, last = function.start, function.end
    for name, slot, start, end in function.locals:
        if not (0 <= slot < MAX_SLOTS and first <= start <= end <= last):
            _refuse(Rule.DEBUG, f"local '{name}' of function {index} is out of range")


@lru_cache(maxsize=1 << 12)
def _inspect(instruction: int) -> tuple[int, int, int, int, int]:
    """Check what an instruction shows by itself. Return `a`, `b`, its pops, its pushes and its needs."""
    opcode, a, b = op.decode(instruction)
    if opcode >= len(OPCODES) or not limits.MIN_INTEGER <= instruction <= limits.MAX_INTEGER:
        _refuse(Rule.OPCODE, f"unknown instruction {instruction:#x}")
    row = OPCODES[opcode]
    if (a and row.a is Operand.NONE) or (b and row.b is Operand.NONE):
        _refuse(Rule.UNUSED, f"{row.name} has an operand that it does not use")
    if a < _LEAST_A.get(opcode, a) or b < _LEAST_B.get(opcode, b):
        _refuse(Rule.COUNT, f"an operand of {row.name} is too small")
    if row.takes_open and not a:
        _refuse(Rule.OPEN_LIST, f"{row.name} has no slot for its open list")
    is_paired = row.takes_open or opcode == op.FOR_IN_CALL or _opens_list(instruction)
    return a, b, *stack_effect(opcode, a, b), _MORE if is_paired else _NEEDS.get((row.a, row.b), _MORE)


def _opens_list(instruction: int) -> bool:
    return instruction >> 32 == OPEN and instruction & 0xFF in _MAKES_RESULTS


class _Walk:
    """The pass over the code. Its checks raise without an offset, and `check_function` adds it."""

    def __init__(self, code: Sequence[int], pool: Sequence[PoolEntry], functions: Sequence[Prototype]) -> None:
        self.code = code
        self.pool = pool
        self.functions = functions
        self.depths = [_UNKNOWN] * len(code)
        self.names = {index for index, entry in enumerate(pool) if type(entry) is bytes}
        self.captured: dict[int, tuple[int, int]] = {}

    def check_function(self, index: int) -> int:
        code, depths, names, function = self.code, self.depths, self.names, self.functions[index]
        upvalues = len(function.captures)
        depth = deepest = function.parameters
        try:
            for offset in with_checkpoints(range(function.start, function.end)):
                a, b, pops, pushes, needs = _inspect(code[offset])
                promised = depths[offset]
                if promised == _UNKNOWN:
                    depths[offset] = depth
                elif promised != depth:
                    if code[offset - 1] & 0xFF not in _STOPS:
                        _refuse(Rule.JOIN, f"the depth is {depth}, but a jump arrives with {promised}")
                    depth = promised
                if pops > depth:
                    _refuse(Rule.UNDERFLOW, f"{pops} slots are popped from a stack of {depth}")
                depth -= pops

                if needs == _NOTHING:
                    pass
                elif needs == _SLOT:
                    if a >= depth:
                        _refuse(Rule.SLOT, f"slot {a} is not in a stack of {depth}")
                elif needs <= _UPVALUE:
                    if needs != _UPVALUE and b not in names:
                        _refuse(Rule.CONSTANT, f"constant {b} is not a string of the pool")
                    if needs != _NAME and a >= upvalues:
                        _refuse(Rule.UPVALUE, f"the function has no upvalue {a}")
                elif needs == _CONSTANT:
                    if not 0 <= b < len(self.pool) or type(self.pool[b]) is tuple:
                        _refuse(Rule.CONSTANT, f"constant {b} is not a number or a string of the pool")
                elif needs == _TARGET:
                    keeps_value = code[offset] & 0xFF in (op.AND, op.OR)
                    self._check_jump(function, offset + 1 + b, depth + pushes + keeps_value)
                else:
                    self._check_more(index, offset, depth, pushes)

                depth += pushes
                if depth > deepest:
                    deepest = depth
                    if depth > MAX_SLOTS:
                        _refuse(Rule.OVERFLOW, f"the stack grows to {depth} slots")
            if code[offset] & 0xFF not in _STOPS:
                _refuse(Rule.ENDING, "control runs off the end of the function")
        except VerifyError as error:
            raise VerifyError(error.message, error.rule, offset) from None
        return deepest

    def _check_jump(self, function: Prototype, target: int, depth: int) -> None:
        if not function.start <= target < function.end:
            _refuse(Rule.TARGET, f"the jump to offset {target} leaves its function")
        landing = self.code[target] & 0xFF
        if landing in _TAKES_OPEN or landing == op.FOR_IN_LOOP:
            rule = Rule.FOR_IN if landing == op.FOR_IN_LOOP else Rule.OPEN_LIST
            _refuse(rule, f"a jump lands on {OPCODES[landing].name}")
        known = self.depths[target]
        if known == _UNKNOWN:
            self.depths[target] = depth
        elif known != depth:
            _refuse(Rule.JOIN, f"the jump arrives with depth {depth} where the depth is {known}")

    def _check_more(self, index: int, offset: int, beneath: int, pushes: int) -> None:
        """Check the rarer instructions. `beneath` is the depth after the instruction's pops."""
        code, function = self.code, self.functions[index]
        opcode, a, b = op.decode(code[offset])
        # The previous function ends with a jump or an exit, so it cannot pass for half of a pair.
        previous = code[offset - 1] if offset else op.JUMP
        following = code[offset + 1] & 0xFF if offset + 1 < function.end else None
        row = OPCODES[opcode]

        if row.takes_open and not _opens_list(previous):
            _refuse(Rule.OPEN_LIST, f"{row.name} does not follow an open list")
        if b == OPEN and opcode in _MAKES_RESULTS and following not in _TAKES_OPEN:
            _refuse(Rule.OPEN_LIST, "the next instruction does not consume this open list")

        if row.b is Operand.BENEATH:
            if b != beneath:
                _refuse(Rule.BALANCE, f"{row.name} leaves {beneath} slots beneath it, but says {b}")
        elif opcode == op.JUMP:
            if a > beneath:
                _refuse(Rule.UNDERFLOW, f"{a} slots are dropped from a stack of {beneath}")
            self._check_jump(function, offset + 1 + b, beneath - a)
        elif opcode == op.CLOSURE:
            self._check_closure(index, b, beneath)
        elif opcode == op.NEW_RECORD:
            keys = self.pool[b] if 0 <= b < len(self.pool) else None
            if type(keys) is not tuple or len(keys) != a:
                _refuse(Rule.CONSTANT, f"constant {b} is not a list of {a} keys")
        elif opcode == op.VARARG:
            if not function.is_vararg:
                _refuse(Rule.VARARG, "the function does not take `...`")
        elif opcode == op.FOR_IN_CALL:
            if following != op.FOR_IN_LOOP:
                _refuse(Rule.FOR_IN, "FOR_IN_CALL is not followed by FOR_IN_LOOP")
        elif opcode == op.FOR_IN_LOOP:
            if previous != op.encode(op.FOR_IN_CALL, a):
                _refuse(Rule.FOR_IN, f"FOR_IN_LOOP {a} does not follow FOR_IN_CALL {a}")
            self._check_jump(function, offset + 1 + b, beneath + pushes)

    def _check_closure(self, index: int, inner: int, depth: int) -> None:
        if not index < inner < len(self.functions):
            _refuse(Rule.CLOSURE, f"function {inner} is not a later function")
        if inner not in self.captured:
            captures = self.functions[inner].captures
            self.captured[inner] = (
                max([capture.index for capture in captures if capture.is_local], default=-1),
                max([capture.index for capture in captures if not capture.is_local], default=-1),
            )
        slot, upvalue = self.captured[inner]
        if slot >= depth:
            _refuse(Rule.CLOSURE, f"function {inner} captures slot {slot} of a stack of {depth}")
        if upvalue >= len(self.functions[index].captures):
            _refuse(Rule.CLOSURE, f"function {inner} captures upvalue {upvalue}, which does not exist")
