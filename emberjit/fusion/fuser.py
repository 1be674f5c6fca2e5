"""Translates base code to fused code, in one pass over each function.

Pushes become operands, a following `SET_LOCAL` becomes the destination, a comparison takes in the jump after
it, and `POP` disappears. Wherever paths meet, every slot holds its own value, just as in base code.
"""

from collections.abc import Callable
from typing import ClassVar, Final

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import MAX_SHORT_STRING, OPCODES, Operand
from emberc.bytecode.parts import Prototype
from emberc.bytecode.program import Program
from emberc.watching import checkpoint, with_checkpoints
from emberjit.abi import codes
from emberjit.fusion import forms
from emberjit.fusion.forms import FORM, INSTRUCTION, LIVE_OPEN, SLOT_BYTES, UPVALUE_BYTES
from emberjit.fusion.operands import Note, OperandStack, Trace, tag_and_payload

_ONE, _TWO, _THREE, _FOUR = (count * SLOT_BYTES for count in range(1, 5))
_MOST_NOTES: Final = 16
"""Notes are searched at every store, so their number is kept small."""
_JUMPS: Final = frozenset(number for number, row in enumerate(OPCODES) if row.b is Operand.TARGET)
_TAKES_OPEN: Final = frozenset(number for number, row in enumerate(OPCODES) if row.takes_open)
_NAMES: Final = [row.name for row in OPCODES]
_COMPARISONS: Final = {op.LT: "LT", op.LE: "LE", op.GT: "LT", op.GE: "LE"}

Rule = Callable[["Fuser", int, int, int], None]
_RULES: dict[int, Rule] = {}


def _translates(*opcodes: int) -> Callable[[Rule], Rule]:
    """A rule is given the instruction's operands, and the first free slot before it."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(opcodes, rule))
        return rule

    return register


class Fuser(OperandStack):
    rules: ClassVar[dict[int, Rule]] = _RULES

    def __init__(
        self, program: Program, opcodes: list[int], a: list[int], b: list[int], entries: list[int], fusing: bool
    ) -> None:
        super().__init__()
        self.program, self.opcodes, self.a, self.b = program, opcodes, a, b
        self.entries, self.fusing = entries, fusing
        self.targets = {at + 1 + b[at] for at, opcode in enumerate(opcodes) if opcode in _JUMPS}

    def translate(self, function: Prototype, constant_upvalues: list[bool], address: int, trace: Trace | None) -> bytes:
        """`address` is where in the image the first instruction will be."""
        opcodes, a, b, depths, notes = self.opcodes, self.a, self.b, self.program.depths, self.notes
        self.constant_upvalues, self.address = constant_upvalues, address
        self.output, self.unpaired_move = [], None
        self.jumps: list[tuple[int, int]] = []
        self.closes = op.MARK_CLOSE in opcodes[function.start : function.end]
        # A stale value in the slot of a named variable would stay alive for as long as the variable does.
        declarations = {local.start for local in function.locals}
        labels, rules, self.at = {}, self.rules, function.start
        while (at := self.at) < function.end:
            checkpoint()
            opcode, top = opcodes[at], depths[at] * SLOT_BYTES
            if trace:
                trace.notes[at] = notes.copy()
            if notes and (at in self.targets or at in declarations or len(notes) > _MOST_NOTES):
                self.progress, self.live = at - function.start, LIVE_OPEN if opcode in _TAKES_OPEN else top
                self.fill_from(0)
            if at in self.targets:
                labels[at], self.unpaired_move = len(self.output), None
            self.progress, self.live = at + 1 - function.start, LIVE_OPEN if opcode in _TAKES_OPEN else top
            rules[opcode](self, a[at], b[at], top)
            if not self.fusing:
                self.fill_from(0)
                self.unpaired_move = None
            self.at += 1
        for index, target in with_checkpoints(self.jumps):
            *fields, _, refund = INSTRUCTION.unpack(self.output[index])
            self.output[index] = INSTRUCTION.pack(*fields, (labels[target] - index) * INSTRUCTION.size, refund)
        if trace:
            trace.labels.update({at: address + index * INSTRUCTION.size for at, index in labels.items()})
        return b"".join(self.output)

    def _next_is(self, *opcodes: int) -> bool:
        return self.opcodes[self.at + 1] in opcodes and self.fusing and self.at + 1 not in self.targets

    def _destination(self, slot: int) -> int:
        """Where a result goes: to its slot, or to the local that the next instruction would move it to."""
        if self.opcodes[self.at + 1] == op.SET_LOCAL and self.fusing and self.at + 1 not in self.targets:
            self.at += 1
            slot = self.a[self.at] * SLOT_BYTES
            self.before_writing(slot)
        return slot

    def _jump(self, form: str, a: int = 0, b: int = 0, c: int = 0, results: int = 0, integer: int = 0) -> None:
        """Emits the jump of the current base instruction."""
        self.fill_from(0)
        distance = self.b[self.at]
        self.jumps.append((len(self.output), self.at + 1 + distance))
        self.emit(FORM[form], a, b, c, results, integer, 0, distance)

    def _take_pair(self, top: int, usable: str) -> tuple[Note, Note]:
        """Two operands, of which at most one is a constant."""
        right = self.take(top - _ONE, usable)
        return self.take(top - _TWO, usable if right[0] == "R" else "R"), right

    def _take_value(self, slot: int) -> tuple[str, int, int]:
        """The letter, `c` and `integer` of a value to store or return."""
        note = self.take(slot, "RIFT")
        return ("R", note[1], 0) if note[0] == "R" else ("V", *tag_and_payload(note))

    def _take_key(self, slot: int) -> Note:
        note = self.notes.get(slot)
        return self.take(slot, "RI" if note and note[0] == "I" and abs(note[1]) < 1 << 31 else "R")

    def _name_in_slot(self, name: bytes, slot: int) -> int:
        self.live = slot + _ONE
        self.write(slot, ("S", name), results=0)
        return slot

    def _name(self, constant: int) -> bytes:
        name = self.program.pool[constant]
        assert isinstance(name, bytes)
        return name

    # Variables and constants

    @_translates(op.LOAD_NIL)
    def _load_nil(self, count: int, _: int, top: int) -> None:
        if count == 1:
            self.notes[top] = "T", codes.NIL
        else:
            self.emit(FORM["LOAD_NILS"], top, count=count)

    @_translates(op.LOAD_FALSE, op.LOAD_TRUE)
    def _load_boolean(self, _a: int, _b: int, top: int) -> None:
        self.notes[top] = "T", codes.TRUE if self.opcodes[self.at] == op.LOAD_TRUE else codes.FALSE

    @_translates(op.LOAD_INT)
    def _load_int(self, _: int, integer: int, top: int) -> None:
        self.notes[top] = "I", integer

    @_translates(op.LOAD_CONST)
    def _load_const(self, _: int, constant: int, top: int) -> None:
        value = self.program.pool[constant]
        if type(value) is bytes:
            self.shared_site(value)  # Native code may need it, even if this code never does.
        self.notes[top] = "S" if type(value) is bytes else "F" if type(value) is float else "I", value

    @_translates(op.POP)
    def _pop(self, count: int, _: int, top: int) -> None:
        self.drop(top - count * SLOT_BYTES)
        if not self.fusing:
            self.emit(FORM["NOTHING"], 0)

    @_translates(op.GET_LOCAL)
    def _get_local(self, slot: int, _: int, top: int) -> None:
        self.notes[top] = self.notes.get(slot * SLOT_BYTES) or ("R", slot * SLOT_BYTES)

    @_translates(op.SET_LOCAL)
    def _set_local(self, slot: int, _: int, top: int) -> None:
        note = self.take(top - _ONE, "RUIFTS")
        self.before_writing(slot * SLOT_BYTES)
        self.write(slot * SLOT_BYTES, note)

    @_translates(op.MAKE_CELL, op.MARK_CLOSE, op.CLOSE)
    def _act_on_slot(self, slot: int, _: int, top: int) -> None:
        self.fill_from(0)
        self.emit(FORM[_NAMES[self.opcodes[self.at]]], slot * SLOT_BYTES, results=forms.START_AGAIN)

    @_translates(op.GET_CELL)
    def _get_cell(self, slot: int, _: int, top: int) -> None:
        cell = self.fill(slot * SLOT_BYTES)
        self.emit(FORM["GET_CELL"], self._destination(top), cell)

    @_translates(op.SET_CELL)
    def _set_cell(self, slot: int, _: int, top: int) -> None:
        self.emit(FORM["SET_CELL"], 0, self.fill(slot * SLOT_BYTES), self.take_slot(top - _ONE))

    @_translates(op.GET_UPVALUE)
    def _get_upvalue(self, index: int, _: int, top: int) -> None:
        if self.constant_upvalues[index] or self._next_is(op.GET_FIELD, op.LEN):
            self.notes[top] = "U", index * UPVALUE_BYTES
        else:
            self.emit(FORM["GET_UPVALUE"], self._destination(top), index * UPVALUE_BYTES)

    @_translates(op.SET_UPVALUE)
    def _set_upvalue(self, index: int, _: int, top: int) -> None:
        self.emit(FORM["SET_UPVALUE"], 0, index * UPVALUE_BYTES, self.take_slot(top - _ONE))

    @_translates(op.CLOSURE)
    def _closure(self, _: int, child: int, top: int) -> None:
        for capture in self.program.functions[child].captures:
            if capture.is_local:
                self.fill(capture.index * SLOT_BYTES)
        target = self._destination(top)
        here = self.address + len(self.output) * INSTRUCTION.size
        self.emit(FORM["CLOSURE"], target, integer=self.entries[child] - here)

    # Tables

    def _read_name(self, subject: Note, name: bytes, slot: int, top: int) -> None:
        kind, table = subject
        if len(name) <= MAX_SHORT_STRING:
            self.emit(FORM["GET_FIELD_" + kind], self._destination(slot), table, site=self.new_site(name))
        else:
            key = self._name_in_slot(name, top)
            self.emit(FORM[f"GET_INDEX_{kind}R"], self._destination(slot), table, key)

    def _write_name(self, subject: Note, name: bytes, top: int) -> None:
        (kind, table), (value_kind, value, payload) = subject, self._take_value(top - _ONE)
        if len(name) <= MAX_SHORT_STRING and name not in op.WATCHED_NAMES:
            form = FORM[f"SET_FIELD_{kind}{value_kind}"]
            self.emit(form, 0, table, value, forms.DISCARD, payload, self.new_site(name))
        else:
            key = self._name_in_slot(name, top)
            self.emit(FORM[f"SET_INDEX_{kind}R{value_kind}"], key, table, value, forms.DISCARD, payload)

    @_translates(op.GET_GLOBAL)
    def _get_global(self, index: int, name: int, top: int) -> None:
        self._read_name(("U", index * UPVALUE_BYTES), self._name(name), top, top)

    @_translates(op.SET_GLOBAL)
    def _set_global(self, index: int, name: int, top: int) -> None:
        self._write_name(("U", index * UPVALUE_BYTES), self._name(name), top)

    @_translates(op.GET_FIELD)
    def _get_field(self, _: int, name: int, top: int) -> None:
        self._read_name(self.take(top - _ONE, "RU"), self._name(name), top - _ONE, top)

    @_translates(op.SET_FIELD)
    def _set_field(self, _: int, name: int, top: int) -> None:
        self._write_name(self.take(top - _TWO, "RU"), self._name(name), top)

    @_translates(op.GET_METHOD)
    def _get_method(self, _: int, constant: int, top: int) -> None:
        subject, name, self.live = self.take_slot(top - _ONE), self._name(constant), top + _ONE
        if len(name) <= MAX_SHORT_STRING:
            self.emit(FORM["GET_METHOD"], top - _ONE, subject, site=self.new_site(name))
        else:
            self.emit(FORM["MOVE"], top, subject)
            self.emit(FORM["GET_INDEX_RR"], top - _ONE, top, self._name_in_slot(name, top + _ONE))

    @_translates(op.GET_INDEX)
    def _get_index(self, _a: int, _b: int, top: int) -> None:
        (kind, table), (key_kind, key) = self.take(top - _TWO, "RU"), self._take_key(top - _ONE)
        slot, count = (key, 0) if key_kind == "R" else (0, key)
        self.emit(FORM[f"GET_INDEX_{kind}{key_kind}"], self._destination(top - _TWO), table, slot, count=count)

    @_translates(op.SET_INDEX)
    def _set_index(self, _a: int, _b: int, top: int) -> None:
        (kind, table), (key_kind, key) = self.take(top - _THREE, "RU"), self._take_key(top - _TWO)
        value_kind, value, payload = self._take_value(top - _ONE)
        slot, count = (key, 0) if key_kind == "R" else (0, key)
        self.emit(FORM[f"SET_INDEX_{kind}{key_kind}{value_kind}"], slot, table, value, forms.DISCARD, payload, 0, count)

    @_translates(op.NEW_LIST, op.NEW_LIST_OPEN, op.CONCAT)
    def _gather(self, count: int, _: int, top: int) -> None:
        first, form = top - count * SLOT_BYTES, FORM[_NAMES[self.opcodes[self.at]]]
        self.fill_from(first)
        self.emit(form, self._destination(first), first, results=forms.CONCATENATE, count=count)

    @_translates(op.NEW_RECORD)
    def _new_record(self, count: int, constant: int, top: int) -> None:
        first, keys = top - count * SLOT_BYTES, self.program.pool[constant]
        assert isinstance(keys, tuple)
        self.fill_from(first)
        first_site, *_ = map(self.new_site, keys)
        self.emit(FORM["NEW_RECORD"], self._destination(first), first, site=first_site, count=count)

    @_translates(op.EXTEND, op.EXTEND_OPEN)
    def _extend(self, count: int, first_key: int, top: int) -> None:
        first = top - count * SLOT_BYTES
        self.fill_from(first - _ONE)
        self.emit(FORM["EXTEND"], 0, first, integer=first_key)

    # Operators

    @_translates(*range(op.ADD, op.SHR + 1))
    def _binary(self, _a: int, _b: int, top: int) -> None:
        opcode = self.opcodes[self.at]
        suffix, b, c, integer = _place(*self._take_pair(top, "RIF" if opcode < op.BAND else "RI"))
        self.emit(FORM[f"{_NAMES[opcode]}_{suffix}"], self._destination(top - _TWO), b, c, 1, integer)

    @_translates(op.NEG, op.BNOT, op.NOT)
    def _unary(self, _a: int, _b: int, top: int) -> None:
        form, operand = FORM[_NAMES[self.opcodes[self.at]]], self.take_slot(top - _ONE)
        self.emit(form, self._destination(top - _ONE), operand)

    @_translates(op.LEN)
    def _length(self, _a: int, _b: int, top: int) -> None:
        kind, subject = self.take(top - _ONE, "RU")
        self.emit(FORM["LEN_" + kind], self._destination(top - _ONE), subject)

    def _branch(self, test: str, negated: bool, b: int, c: int, integer: int) -> None:
        self.at += 1
        if (self.opcodes[self.at] == op.JUMP_IF_TRUE) != negated:
            self._jump("IF_" + test, 0, b, c, forms.JUMP_ON_TRUE, integer)
        else:
            self._jump("UNLESS_" + test, 0, b, c, forms.JUMP_ON_FALSE, integer)

    @_translates(*_COMPARISONS)
    def _order(self, _a: int, _b: int, top: int) -> None:
        opcode, branches = self.opcodes[self.at], self._next_is(op.JUMP_IF_FALSE, op.JUMP_IF_TRUE)
        left, right = self._take_pair(top, "RIF" if branches else "R")
        suffix, b, c, integer = _place(left, right) if opcode in (op.LT, op.LE) else _place(right, left)
        if branches:
            self._branch(f"{_COMPARISONS[opcode]}_{suffix}", False, b, c, integer)
        else:
            self.emit(FORM[_COMPARISONS[opcode]], self._destination(top - _TWO), b, c, forms.KEEP_TRUTH)

    @_translates(op.EQ, op.NE)
    def _equality(self, _a: int, _b: int, top: int) -> None:
        negated = self.opcodes[self.at] == op.NE
        if not self._next_is(op.JUMP_IF_FALSE, op.JUMP_IF_TRUE):
            left, right = self.take_slot(top - _TWO), self.take_slot(top - _ONE)
            form, results = ("NE", forms.KEEP_NEGATION) if negated else ("EQ", forms.KEEP_TRUTH)
            self.emit(FORM[form], self._destination(top - _TWO), left, right, results)
            return
        first, second = self._take_pair(top, "RITS")
        (_, slot), (kind, other) = (first, second) if first[0] == "R" else (second, first)
        if kind == "S" and len(other) > MAX_SHORT_STRING:
            kind, other = "R", self._name_in_slot(other, top)
        c, integer = (other, 0) if kind in "RT" else (0, other if kind == "I" else self.shared_site(other))
        self._branch("EQ_R" + kind, negated, slot, c, integer)

    # Control

    @_translates(op.JUMP)
    def _always_jump(self, count: int, _: int, top: int) -> None:
        self._jump("JUMP")

    @_translates(op.JUMP_IF_FALSE, op.JUMP_IF_TRUE)
    def _test(self, _a: int, _b: int, top: int) -> None:
        form = "IF_TRUE" if self.opcodes[self.at] == op.JUMP_IF_TRUE else "UNLESS_TRUE"
        self._jump(form, 0, self.take_slot(top - _ONE))

    @_translates(op.AND, op.OR)
    def _short_circuit(self, _a: int, _b: int, top: int) -> None:
        tested, is_or = self.take_slot(top - _ONE), self.opcodes[self.at] == op.OR
        if tested == top - _ONE:
            self._jump("IF_TRUE" if is_or else "UNLESS_TRUE", 0, tested)
        else:
            self._jump("OR" if is_or else "AND", top - _ONE, tested)

    @_translates(op.FOR_PREPARE)
    def _for_prepare(self, _a: int, _b: int, top: int) -> None:
        self._jump("FOR_PREPARE", top - _THREE)

    @_translates(op.FOR_LOOP)
    def _for_loop(self, _a: int, _b: int, top: int) -> None:
        self._jump("FOR_LOOP", top - _FOUR)

    @_translates(op.FOR_IN_CALL)
    def _for_in_call(self, count: int, _: int, top: int) -> None:
        first = top - count * SLOT_BYTES
        self.fill_from(0)
        self.emit(FORM["FOR_IN_CALL"], first, first - _FOUR, results=count)

    @_translates(op.FOR_IN_LOOP)
    def _for_in_loop(self, count: int, _: int, top: int) -> None:
        self._jump("FOR_IN_LOOP", top - count * SLOT_BYTES)

    # Calls

    @_translates(op.VARARG)
    def _vararg(self, _: int, results: int, top: int) -> None:
        self.emit(FORM["VARARG"], self._destination(top) if results == 1 else top, results=results)

    @_translates(op.CALL, op.CALL_OPEN, op.TAIL_CALL, op.TAIL_CALL_OPEN)
    def _call(self, count: int, results: int, top: int) -> None:
        opcode, callee = self.opcodes[self.at], top - (count + 1) * SLOT_BYTES
        self.fill_from(callee + _ONE)
        kind, source = self.take(callee, "RU")
        if opcode in (op.TAIL_CALL, op.TAIL_CALL_OPEN):
            results = forms.RETURN_THEM
            self.drop(0)
        target = self._destination(callee) if results == 1 else callee
        form = _NAMES[opcode] if (kind, source) == ("R", callee) else f"{_NAMES[opcode]}_{kind}"
        self.emit(FORM[form], target, callee, count, results, count=source)

    @_translates(op.RETURN, op.RETURN_OPEN)
    def _return(self, count: int, _: int, top: int) -> None:
        first = top - count * SLOT_BYTES
        if count > 1 or self.closes or self.live == LIVE_OPEN:
            self.fill_from(first)
            self.emit(FORM["RETURN"], 0, first, results=forms.START_AGAIN, count=count)
        elif count == 0:
            self.emit(FORM["RETURN_NONE"], 0)
        else:
            kind, value, payload = self._take_value(first)
            self.emit(FORM["RETURN_" + kind], 0, value, value, integer=payload)
        self.drop(0)


def _place(left: Note, right: Note) -> tuple[str, int, int, int]:
    """The suffix, `b`, `c` and `integer` for two numeric operands."""
    suffix = left[0] + right[0]
    if suffix == "RR":
        return suffix, left[1], right[1], 0
    if left[0] == "R":
        return suffix, left[1], 0, tag_and_payload(right)[1]
    return suffix, 0, right[1], tag_and_payload(left)[1]
