"""Writes a formula's tokens as Lua source, which is what defines the formula's results and fuel."""

import re
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import decode
from emberc.limits import MIN_INTEGER
from emberc.operators import OPERATORS, UNARY_PRECEDENCE
from emberc.source import as_bytes
from emberjit.batches.columns.definitions import Definition
from emberjit.batches.columns.rules import SYMBOLS
from emberjit.batches.scoring.tokens import ARITIES, Entry

_MOST_NESTED: Final = 150
"""A deeper part of a formula becomes a local, since the compiler takes 200 levels."""

_RESERVED: Final = """
    and break do else elseif end false for function goto if in local nil not or repeat return then true until while
""".split()

_POWER: Final = OPERATORS["pow"].precedence
_ATOM: Final = _POWER + 1


class _Text(NamedTuple):
    """Holds the source of an expression, with its operator's precedence and the depth to which it nests."""

    text: str
    precedence: int = _ATOM
    nesting: int = 0

    def at_least(self, precedence: int) -> "_Text":
        """Adds parentheses unless it binds this tightly already."""
        return self if self.precedence >= precedence else _Text(f"({self.text})", _ATOM, self.nesting + 1)


def _number(value: float) -> _Text:
    """Writes a constant so that Lua reads the same number."""
    if value == MIN_INTEGER and isinstance(value, int):
        return _Text("0x8000000000000000")  # In decimal it would be read as a float.
    text = repr(value).replace("inf", "1e999")
    return _Text(text, UNARY_PRECEDENCE, 1) if text.startswith("-") else _Text(text)


def _global(name: str) -> _Text:
    """Writes a read of a global, through `_ENV` if its name is no Lua name."""
    if name.isascii() and name.isidentifier() and name not in _RESERVED and name != "_ENV":
        return _Text(name)
    quoted = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03d" % byte[0][0], as_bytes(name))
    return _Text(f'_ENV["{quoted.decode()}"]', _ATOM, 1)


def _apply(opcode: int, operands: list[_Text]) -> _Text:
    """Writes an operator with its operands. Only `^` groups to the right."""
    symbol, precedence = SYMBOLS[opcode]
    right = operands[-1].at_least(precedence + (precedence != _POWER))
    if len(operands) == 1:
        return _Text(symbol + right.text, precedence, right.nesting + 1)
    left = operands[0].at_least(precedence + (precedence == _POWER))
    return _Text(f"{left.text} {symbol} {right.text}", precedence, max(left.nesting, right.nesting + 1))


def _new_local(name: str, taken: set[str]) -> str:
    """Returns a name like this one that hides no other, and notes that it is taken."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _call(function: str, operands: Collection[_Text]) -> _Text:
    arguments = ", ".join(each.text for each in operands)
    return _Text(f"{function}({arguments})", _ATOM, max((each.nesting for each in operands), default=0) + 1)


def write_source(tokens: list[int], entries: Sequence[Entry]) -> str:
    """Writes the chunk for one member. The words that it uses become locals."""
    instructions = [*map(decode, tokens)]
    taken = {*_RESERVED, *(str(entries[b]) for opcode, _, b in instructions if opcode == op.GET_GLOBAL)}
    called = dict.fromkeys(entries[b] for opcode, _, b in instructions if opcode == op.CALL)
    words = {each: _new_local(each.name, taken) for each in called if isinstance(each, Definition)}
    # One statement declares them all, so that none of them hides a global from another.
    lines = [f"local {', '.join(words.values())} = {', '.join(each.source for each in words)}"] if words else []
    stack: list[_Text] = []
    for opcode, count, b in instructions:
        first = len(stack) - count - ARITIES[opcode]
        operands = stack[first:]
        stack[first:] = []
        if opcode in SYMBOLS:
            part = _apply(opcode, operands)
        elif isinstance(entry := b if opcode == op.LOAD_INT else entries[b], Definition):
            part = _call(words[entry], operands)
        elif not isinstance(entry, str):
            part = _number(entry)
        else:
            part = _global(entry) if opcode == op.GET_GLOBAL else _call(f"math.{entry}", operands)
        if part.nesting > _MOST_NESTED:
            name = _new_local(f"part{len(lines) + 1}", taken)
            lines.append(f"local {name} = {part.text}")
            part = _Text(name)
        stack.append(part)
    return "\n".join([*lines, f"return {stack[0].text}"])
