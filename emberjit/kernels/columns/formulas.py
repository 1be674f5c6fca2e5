"""Translates formulas, which are single expressions, from tokens to column code.

A search makes thousands of them at a time, and running one takes less time than Python would need to read it.
"""

from __future__ import annotations

from typing import Final, cast

from emberc.bytecode import opcodes
from emberjit.abi.column_jobs import (
    AS_FLOATS,
    AS_PREDICTION,
    CONSTANT,
    DEFINED_WORD,
    END_OF_FORMULA,
    FLOATS,
    IN_ACCUMULATOR,
    IN_MEMORY,
    INTEGERS,
    MATH_FUNCTION,
    MATH_TABLE,
    MOST_ARGUMENTS,
    MOST_SHARED_CALLS,
    NO_FORMULA,
    REFUSED,
    TYPE_BITS,
    CallShape,
    FormulaRule,
    FormulaToken,
    Refusal,
    Template,
    Term,
    Translated,
    Translation,
)
from emberjit.abi.columns import FORMS, IMMEDIATE, MOST_SLOTS, REVERSED, ColumnInstruction, Operation
from emberjit.kernels.columns.writing import END, FINISH, LOAD, STORE, add_output, start_output, write_column_code
from emberkit import structs
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import bits_of, float_from_bits, float_function, shifted
from emberkit.workspace.kernels.containers import extend, take
from emberkit.workspace.kernels.running import clear_state, spend
from emberkit.workspace.layout import Vector, Workspace

_TO_FLOAT: Final = Operation.TO_FLOAT.value
_SIN, _COS, _EXP, _LOG = (Operation[name].value for name in ("SIN", "COS", "EXP", "LOG"))
_MOST_DEPTH: Final = MOST_SLOTS // 2
"""Each position on the stack has a slot for its value, and in the second half one for its mask."""
_CALL_LENGTH: Final = 3
"""A shared call loads a column, applies the function, and stores the result."""
_MOST_INSTRUCTIONS: Final = 40_000
"""In one formula. The clock is read only between formulas."""

_sin, _cos, _exp, _log = map(float_function, ("sin", "cos", "exp", "log"))


class Translator(Workspace):
    """The state of `translate_job`."""

    request: Translation
    globals: Term
    fields: Term
    templates: Template
    stack: Term
    holder: int
    """The position on the stack of the term in the accumulator, or -1."""
    fuel: int
    varying_fuel: int
    code: Vector = structs.inline()
    calls: Vector = structs.inline()
    lacking: Vector = structs.inline()
    refusals: Vector = structs.inline()


@inline
def _write(space: Translator, operation: int, form: int, operand: int) -> None:
    write_column_code(space, space.code, operation, form, operand)


@inline
def _write_with(space: Translator, operation: int, form: int, term: Term) -> None:
    """Writes an instruction whose operand is a term."""
    _write(space, operation, form | IMMEDIATE if term.kind == CONSTANT else form, term.payload)


@inline
def _set_term(term: Term, kind: int, value_type: int, payload: int) -> None:
    term.kind = kind
    term.type = value_type
    term.payload = payload


@inline
def _copy_term(target: Term, source: Term) -> None:
    _set_term(target, source.kind, source.type, source.payload)


@inline
def _is_value(term: Term) -> bool:
    return IN_ACCUMULATOR <= term.kind and term.kind <= CONSTANT


@inline
def _free_accumulator(space: Translator) -> None:
    """Makes the term in the accumulator wait in the slot of its position."""
    if space.holder >= 0:
        waiting = space.stack + space.holder
        waiting.kind = IN_MEMORY
        waiting.payload = -1 - space.holder
        _write(space, STORE, 0, waiting.payload)


@inline
def _note_result(space: Translator, position: int, value_type: int) -> None:
    """Notes that the accumulator has the term at a position."""
    _set_term(space.stack + position, IN_ACCUMULATOR, value_type, 0)
    space.holder = position


@inline
def _hold(space: Translator, position: int) -> None:
    """Brings a term into the accumulator."""
    if space.holder != position:
        _free_accumulator(space)
        _write_with(space, LOAD, 0, space.stack + position)
        _note_result(space, position, (space.stack + position).type)


@inline
def _make_float(space: Translator, position: int) -> None:
    term = space.stack + position
    if term.type == INTEGERS and term.kind == CONSTANT:
        term.payload = bits_of(float(term.payload))
    elif term.type == INTEGERS:
        _hold(space, position)
        _write(space, _TO_FLOAT, 0, 0)
    term.type = FLOATS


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
def _share_call(space: Translator, operation: int, term: Term) -> bool:
    """Makes a call on a bare column into a column of its own, since it recurs all over a population."""
    first = space.request.first_shared
    if term.kind != IN_MEMORY or term.payload < 0 or term.payload >= first:
        return False
    for index in range(MOST_SHARED_CALLS):
        if index * _CALL_LENGTH == space.calls.count:
            write_column_code(space, space.calls, LOAD, 0, term.payload)
            write_column_code(space, space.calls, operation, 0, 0)
            write_column_code(space, space.calls, STORE, 0, first + index)
        call = cast(ColumnInstruction, space.calls.items) + index * _CALL_LENGTH
        if call.operand == term.payload and (call + 1).opcode == operation * FORMS:
            term.payload = first + index
            return True
    return False


@inline
def _operation_for(rule: FormulaRule, left: Term, right: Term) -> int:
    """Returns the one operation that does a rule on these terms, or `REFUSED`."""
    if left.type > INTEGERS or right.type > INTEGERS or (left.type != right.type and not rule.converts):
        return REFUSED
    is_on_integers = left.type == INTEGERS and right.type == INTEGERS and rule.on_integers != AS_FLOATS
    return rule.on_integers if is_on_integers else rule.on_floats


@kernel
def apply_formula_rule(space: Translator, number: int, depth: int, result: int) -> bool:
    """Translates an operator or a call by the rule of this number, or returns false if the formula must be refused.

    Its arguments are the top of the stack, and its value goes to the position `result`.
    """
    rule = space.request.rules + number
    first, last = depth - rule.arguments, depth - 1
    left, right = space.stack + first, space.stack + last
    if not (_is_value(left) and _is_value(right)):
        return False
    operation = _operation_for(rule, left, right)
    if operation == REFUSED:
        return apply_template(space, number, first, depth, result)
    if operation == rule.on_floats:
        space.varying_fuel += rule.varying_fuel
        _make_float(space, first)
        _make_float(space, last)
    space.fuel += rule.fuel
    if first == last and rule.fuel > 0 and (_fold_call(operation, left) or _share_call(space, operation, left)):
        _copy_term(space.stack + result, left)
        return True
    if first == last:
        _hold(space, first)
        _write(space, operation, 0, 0)
    elif space.holder == last:
        _write_with(space, operation, REVERSED, left)
    else:
        _hold(space, first)
        _write_with(space, operation, 0, right)
    _note_result(space, result, left.type)
    return True


@inline
def _mask_slot(position: int) -> int:
    return -1 - _MOST_DEPTH - position


@inline
def _copy_template(space: Translator, template: Template, first: int, depth: int, result: int) -> None:
    """Writes a template's code, with the arguments in place, and its slots beyond those of the stack."""
    _free_accumulator(space)
    for index in range(template.length):
        instruction = cast(ColumnInstruction, template + 1) + index
        operation, form, operand = instruction.opcode // FORMS, instruction.opcode % FORMS, instruction.operand
        argument = first + (operand - 1) // 2
        if form & IMMEDIATE or operand == 0:
            _write(space, operation, form, operand)
        elif operand < 0:
            _write(space, operation, form, operand - depth)
        elif operation == STORE or operand % 2 == 0:
            _write(space, operation, form, _mask_slot(result if operation == STORE else argument))
        elif index > 0 or argument != space.holder:  # It starts with a load, which may be needless.
            _write_with(space, operation, form, space.stack + argument)
    space.varying_fuel += template.most_fuel
    _note_result(space, result, template.type)


@kernel
def apply_template(space: Translator, callee: int, first: int, depth: int, result: int) -> bool:
    """Translates a call whose arguments start at the position `first`. It tells the host of a lacking template."""
    types = 0
    for position in range(first, depth):
        types |= (space.stack + position).type << (TYPE_BITS * (position - first))
    template = space.templates
    while template < cast(Template, space.context + space.context_size):
        if template.callee == callee and template.types == types:
            if template.length == 0 or depth + template.slots > _MOST_DEPTH:
                return False
            _copy_template(space, template, first, depth, result)
            return True
        template = shifted(template + 1, template.length * ColumnInstruction.SIZE)
    lacking = cast(CallShape, extend(space, space.lacking, CallShape.SIZE, 1))
    lacking.callee = callee
    lacking.types = types
    return False


@inline
def _apply_function(space: Translator, function: Term, count: int, depth: int, result: int) -> bool:
    if function.kind == DEFINED_WORD:
        return apply_template(space, function.payload, depth - count, depth, result)
    if function.kind != MATH_FUNCTION or count < 1 or count > MOST_ARGUMENTS:
        return False
    return apply_formula_rule(space, function.payload + count - 1, depth, result)


@inline
def _finish_formula(space: Translator, depth: int) -> bool:
    if depth != 1 or not _is_value(space.stack):
        return False
    if space.stack.type > INTEGERS and not apply_template(space, AS_PREDICTION, 0, 1, 0):
        return False
    if space.request.predicts:
        _make_float(space, 0)
    _hold(space, 0)
    _write(space, FINISH, 0, 0)
    return True


@inline
def _translate_formula(space: Translator, token: FormulaToken) -> bool:
    """Translates one formula, or returns false if it is not one that this route takes."""
    depth = 0
    while depth < _MOST_DEPTH and token.opcode != NO_FORMULA:
        opcode, count, payload = token.opcode, token.count, token.payload
        token += 1
        top = space.stack + depth
        space.fuel += 1
        if opcode == opcodes.GET_GLOBAL:
            _copy_term(top, space.globals + payload)
            if top.kind != MATH_TABLE and not _is_value(top):
                return False
            depth += 1
        elif opcode == opcodes.LOAD_CONST or opcode == opcodes.LOAD_INT:
            _set_term(top, CONSTANT, INTEGERS if opcode == opcodes.LOAD_INT else FLOATS, payload)
            depth += 1
        elif opcode == opcodes.GET_FIELD and (top - 1).kind == MATH_TABLE:
            _copy_term(top - 1, space.fields + payload)
        elif opcode == opcodes.CALL and space.request.is_postfix:
            if not _apply_function(space, space.fields + payload, count, depth, depth - count):
                return False
            space.fuel += 2  # Its source has to fetch the function.
            depth -= count - 1
        elif opcodes.CALL <= opcode and opcode <= opcodes.TAIL_CALL_OPEN:
            is_last = opcode >= opcodes.TAIL_CALL
            if not (is_last or payload == 1 or payload == opcodes.OPEN):
                return False
            if not _apply_function(space, top - (count + 1), count, depth, depth - count - 1):
                return False
            depth -= count
            if is_last:
                return _finish_formula(space, depth)
        elif opcode == opcodes.RETURN or opcode == opcodes.RETURN_OPEN or opcode == END_OF_FORMULA:
            return (count == 1 or opcode == END_OF_FORMULA) and _finish_formula(space, depth)
        else:
            rule = space.request.rules + opcode
            if rule.arguments == 0 or not apply_formula_rule(space, opcode, depth, depth - rule.arguments):
                return False
            depth -= rule.arguments - 1
    return False


@inline
def _output_translation(space: Translator) -> None:
    call_count = space.calls.count // _CALL_LENGTH
    if call_count > 0:
        write_column_code(space, space.calls, END, 0, 0)
    code_size = space.code.count * ColumnInstruction.SIZE
    calls_size = space.calls.count * ColumnInstruction.SIZE
    refusals_size = space.refusals.count * Refusal.SIZE
    lacking_size = space.lacking.count * CallShape.SIZE
    size = code_size + calls_size + lacking_size + refusals_size
    translated = cast(Translated, start_output(space, Translated.SIZE, size))
    translated.code_size = code_size
    translated.calls_size = calls_size
    translated.call_count = call_count
    translated.lacking_size = lacking_size
    translated.type = space.stack.type
    translated.fuel = space.fuel
    translated.varying_fuel = space.varying_fuel
    add_output(space, space.code.items, code_size)
    add_output(space, space.calls.items, calls_size)
    add_output(space, space.lacking.items, lacking_size)
    add_output(space, space.refusals.items, refusals_size)


@kernel
def translate_job(space: Translator) -> None:
    """Translates each formula of its input, whose tokens were verified, or checked by `Population`."""
    clear_state(space, Translator.SIZE)
    space.request = cast(Translation, space.context)
    space.globals = cast(Term, space.request + 1)
    space.fields = space.globals + space.request.global_count
    space.templates = cast(Template, space.fields + space.request.field_count)
    space.stack = cast(Term, take(space, _MOST_DEPTH * Term.SIZE))
    token = cast(FormulaToken, space.input)
    number = 0
    while token < cast(FormulaToken, space.input + space.input_size):
        start = space.code.count
        space.holder = -1
        space.fuel = 0
        space.varying_fuel = 0
        is_done = _translate_formula(space, token) and space.code.count - start <= _MOST_INSTRUCTIONS
        while token.opcode != END_OF_FORMULA:
            token += 1
        # Any program that might come near its limit is planned alone, with its exact fuel.
        if not is_done or token.payload + space.fuel + space.varying_fuel > space.request.fuel_limit:
            space.code.count = start
            refusal = cast(Refusal, extend(space, space.refusals, Refusal.SIZE, 1))
            refusal.number = number
            refusal.position = start * ColumnInstruction.SIZE
        spend(space, 1 + space.code.count - start)
        token += 1
        number += 1
    _output_translation(space)
