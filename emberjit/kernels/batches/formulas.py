"""Translates formulas, which are single expressions of one type, from base code to column code.

A search makes thousands of them at a time, and running one takes less time than Python would need to read it.
"""
# mypy: disable-error-code="empty-body"

from typing import Final

from emberc.bytecode import opcodes
from emberjit.abi.columns import (
    AS_FLOATS,
    CONSTANT,
    FORMS,
    IMMEDIATE,
    IN_ACCUMULATOR,
    IN_MEMORY,
    MATH_FUNCTION,
    MATH_TABLE,
    MOST_ARGUMENTS,
    MOST_SHARED_CALLS,
    MOST_SLOTS,
    REFUSED,
    REVERSED,
    FormulaRule,
    Operation,
    Term,
    TranslatedFormula,
    Translation,
)
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import bits_of, float_from_bits, float_function

_LOAD: Final = Operation.LOAD.value
_STORE: Final = Operation.STORE.value
_FINISH: Final = Operation.FINISH.value
_TO_FLOAT: Final = Operation.TO_FLOAT.value
_SIN, _COS, _EXP, _LOG = (Operation[name].value for name in ("SIN", "COS", "EXP", "LOG"))


_sin, _cos, _exp, _log = map(float_function, ("sin", "cos", "exp", "log"))


@inline
def _write(job: Translation, operation: int, form: int, operand: int) -> None:
    job.output[2 * job.written] = operation * FORMS + form
    job.output[2 * job.written + 1] = operand
    job.written += 1


@inline
def _write_with(job: Translation, operation: int, form: int, term: Term) -> None:
    """Writes an instruction whose operand is a term."""
    _write(job, operation, form | IMMEDIATE if term.kind == CONSTANT else form, term.payload)


@inline
def _copy_term(target: Term, source: Term) -> None:
    target.kind = source.kind
    target.is_integer = source.is_integer
    target.payload = source.payload


@inline
def _is_numeric(term: Term) -> bool:
    return IN_ACCUMULATOR <= term.kind and term.kind <= CONSTANT


@inline
def _hold(job: Translation, position: int) -> None:
    """Brings a term into the accumulator. The one that was there waits in the slot of its position."""
    if job.holder == position:
        return
    if job.holder >= 0:
        waiting = job.stack + job.holder
        waiting.kind = IN_MEMORY
        waiting.payload = -1 - job.holder
        _write(job, _STORE, 0, waiting.payload)
    _write_with(job, _LOAD, 0, job.stack + position)
    (job.stack + position).kind = IN_ACCUMULATOR
    job.holder = position


@inline
def _make_float(job: Translation, position: int) -> None:
    term = job.stack + position
    if term.is_integer and term.kind == CONSTANT:
        term.payload = bits_of(float(term.payload))
    elif term.is_integer:
        _hold(job, position)
        _write(job, _TO_FLOAT, 0, 0)
    term.is_integer = 0


@inline
def _fold_call(operation: int, term: Term) -> bool:
    """Works out a common call on a constant now. Tells whether it did."""
    if term.kind != CONSTANT or not (operation == _SIN or operation == _COS or operation == _EXP or operation == _LOG):
        return False
    x = float_from_bits(term.payload)
    y = _sin(x) if operation == _SIN else _cos(x) if operation == _COS else _exp(x) if operation == _EXP else _log(x)
    term.payload = bits_of(y)
    return True


@inline
def _share_call(job: Translation, operation: int, term: Term) -> bool:
    """Makes a call on a bare column into a column of its own, since it recurs all over a population."""
    if not job.is_for_score or term.kind != IN_MEMORY or term.payload < 0 or term.payload >= job.first_shared:
        return False
    for index in range(MOST_SHARED_CALLS):
        if index == job.shared_count:
            job.shared[2 * index] = operation
            job.shared[2 * index + 1] = term.payload
            job.shared_count = index + 1
        if job.shared[2 * index] == operation and job.shared[2 * index + 1] == term.payload:
            term.payload = job.first_shared + index
            return True
    return False


@kernel
def apply_formula_rule(
    job: Translation, outcome: TranslatedFormula, rule: FormulaRule, depth: int, result: int
) -> bool:
    """Translates an operator or a call, or returns false if the formula must be refused.

    Its arguments are the top of the stack, and its value goes to the position `result`.
    """
    first, last = depth - rule.arguments, depth - 1
    left, right = job.stack + first, job.stack + last
    if not (_is_numeric(left) and _is_numeric(right)):
        return False
    operation = rule.on_integers
    if not (left.is_integer and right.is_integer) or operation == AS_FLOATS:
        if left.is_integer != right.is_integer and not rule.converts:
            return False
        operation = rule.on_floats
        outcome.varying_fuel += rule.varying_fuel
        _make_float(job, first)
        _make_float(job, last)
    if operation == REFUSED:
        return False
    outcome.fuel += rule.fuel
    if first == last and rule.fuel > 0 and (_fold_call(operation, left) or _share_call(job, operation, left)):
        _copy_term(job.stack + result, left)
        return True
    if first == last:
        _hold(job, first)
        _write(job, operation, 0, 0)
    elif job.holder == last:
        _write_with(job, operation, REVERSED, left)
    else:
        _hold(job, first)
        _write_with(job, operation, 0, right)
    value = job.stack + result
    value.kind = IN_ACCUMULATOR
    value.is_integer = left.is_integer
    job.holder = result
    return True


@inline
def _apply_function(
    job: Translation, outcome: TranslatedFormula, function: Term, count: int, depth: int, result: int
) -> bool:
    if function.kind != MATH_FUNCTION or count < 1 or count > MOST_ARGUMENTS:
        return False
    return apply_formula_rule(job, outcome, job.rules + (function.payload + count - 1), depth, result)


@inline
def _finish_formula(job: Translation, outcome: TranslatedFormula, depth: int) -> bool:
    if depth != 1 or not _is_numeric(job.stack):
        return False
    if job.is_for_score:
        _make_float(job, 0)
    _hold(job, 0)
    _write(job, _FINISH, 0, 0)
    outcome.is_integer = job.stack.is_integer
    return True


@inline
def _translate_formula(job: Translation, outcome: TranslatedFormula, start: int, end: int, pool: Term) -> bool:
    """Translates one formula, or returns false if it is not one that this route takes."""
    depth = 0
    for at in range(start, end):
        word = job.code[at]
        opcode, a, b = word & 0xFF, word >> 8 & 0xFFFFFF, word >> 32
        top = job.stack + depth
        outcome.fuel += 1
        if opcode == opcodes.GET_GLOBAL:
            _copy_term(top, job.variables + (pool + b).payload)
            if top.kind != MATH_TABLE and not _is_numeric(top):
                return False
            depth += 1
        elif opcode == opcodes.LOAD_CONST:
            _copy_term(top, pool + b)
            depth += 1
        elif opcode == opcodes.LOAD_INT:
            top.kind = CONSTANT
            top.is_integer = 1
            top.payload = b
            depth += 1
        elif opcode == opcodes.GET_FIELD and (top - 1).kind == MATH_TABLE:
            _copy_term(top - 1, job.fields + (pool + b).payload)
        elif opcode == opcodes.CALL and job.is_postfix:
            if not _apply_function(job, outcome, job.fields + (pool + b).payload, a, depth, depth - a):
                return False
            outcome.fuel += 2  # Its source has to fetch the function.
            depth -= a - 1
        elif opcodes.CALL <= opcode and opcode <= opcodes.TAIL_CALL_OPEN:
            is_last = opcode >= opcodes.TAIL_CALL
            if not (is_last or b == 1 or b == opcodes.OPEN):
                return False
            if not _apply_function(job, outcome, top - (a + 1), a, depth, depth - a - 1):
                return False
            depth -= a
            if is_last:
                return _finish_formula(job, outcome, depth)
        elif opcode == opcodes.RETURN or opcode == opcodes.RETURN_OPEN:
            return a == 1 and _finish_formula(job, outcome, depth)
        else:
            rule = job.rules + opcode
            if rule.arguments == 0 or not apply_formula_rule(job, outcome, rule, depth, depth - rule.arguments):
                return False
            depth -= rule.arguments - 1
        if depth == MOST_SLOTS:
            return False
    outcome.fuel += 1
    return _finish_formula(job, outcome, depth)


@kernel
def translate_formulas(job: Translation) -> int:
    """Translates each formula of a job, and returns the number of instructions written.

    The code was verified, or checked by `Population`.
    """
    for index in range(job.count):
        outcome = job.outcomes + index
        pool = job.pool + job.pool_starts[index]
        outcome.start = job.written
        job.holder = -1
        if not _translate_formula(job, outcome, job.bounds[index], job.bounds[index + 1], pool):
            job.written = outcome.start
            outcome.start = REFUSED
    return job.written
