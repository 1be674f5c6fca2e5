"""Writes the text form. The assembler reads it back to an equal program."""

import re
from collections.abc import Iterator

from emberc.bytecode.opcodes import OPCODES, OPEN, Operand, decode
from emberc.bytecode.parts import PoolEntry, Prototype, encode_name
from emberc.bytecode.program import Program

POOL_OPERANDS = (Operand.CONSTANT, Operand.NAME, Operand.KEYS)

_NEEDS_ESCAPE = re.compile(r'[^ -~]|["\\]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_LONGEST_INLINE = 80
"""A longer constant is written once and then named by its index, so that the text stays linear in size."""


def quote(data: bytes) -> str:
    """Writes a Lua string literal in printable ASCII."""
    escaped = _NEEDS_ESCAPE.sub(
        lambda match: _ESCAPES.get(match[0]) or f"\\x{ord(match[0]):02x}", data.decode("latin-1")
    )
    return f'"{escaped}"'


def literal(entry: PoolEntry) -> str:
    """Writes a constant as the assembler reads it."""
    if isinstance(entry, tuple):
        return f"[{' '.join(map(quote, entry))}]"
    return quote(entry) if isinstance(entry, bytes) else repr(entry)


def signature(function: Prototype) -> str:
    """Writes a function's number of parameters, and "..." if it takes more."""
    return f"{function.parameters} ..." if function.is_vararg else str(function.parameters)


def disassemble(program: Program) -> str:
    """Returns a program's text form."""
    return "".join(f"{line}\n" for line in _Writer(program).lines())


def _quote_name(name: str) -> str:
    return quote(encode_name(name))


class _Writer:
    """Writes the text form of one program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.code = [decode(instruction) for instruction in program.code.tolist()]
        self.source_lines: list[int] = program.lines.tolist()
        self.literals = [literal(entry) for entry in program.pool]

    def lines(self) -> Iterator[str]:
        """Yields the name, the constants, each function, and the source."""
        program = self.program
        yield f".name {_quote_name(program.name)}"
        for text in self.literals[: self._constants_to_declare()]:
            yield f".constant {text}"
        for index, function in enumerate(program.functions):
            yield ""
            yield from self._function(index, function)
        if program.source:
            yield ""
        for line in program.source.splitlines(keepends=True):
            yield f".source {quote(line)}"

    def _constants_to_declare(self) -> int:
        """Returns how many constants to declare: all, unless the instructions alone would rebuild the pool."""
        pool = self.program.pool
        used = list(dict.fromkeys(b for opcode, _, b in self.code if OPCODES[opcode].b in POOL_OPERANDS))
        is_implied = used == list(range(len(pool))) and all(len(text) <= _LONGEST_INLINE for text in self.literals)
        return 0 if is_implied else len(pool)

    def _function(self, index: int, function: Prototype) -> Iterator[str]:
        offsets = range(function.start, function.end)
        marked = {edge for local in function.locals for edge in (local.start, local.end)}
        for offset in offsets:
            opcode, _, b = self.code[offset]
            if OPCODES[opcode].b is Operand.TARGET:
                marked.add(offset + 1 + b)
        labels = {offset: f"L{number}" for number, offset in enumerate(sorted(marked), 1)}

        yield f".function {_function_label(index)} {signature(function)}"
        if function.name or function.line or function.last_line:
            yield f".defined {_quote_name(function.name)} {function.line} {function.last_line}"
        for name, is_local, position in function.captures:
            yield f".capture {_quote_name(name)} {'slot' if is_local else 'upvalue'} {position}"
        for name, slot, start, end in function.locals:
            yield f".local {_quote_name(name)} {slot} {labels[start]} {labels[end]}"
        line = 0
        for offset in offsets:
            if offset in labels:
                yield f"{labels[offset]}:"
            if self.source_lines[offset] != line:
                line = self.source_lines[offset]
                yield f".line {line}"
            yield self._instruction(offset, labels)
        if function.end in labels:
            yield f"{labels[function.end]}:"

    def _instruction(self, offset: int, labels: dict[int, str]) -> str:
        opcode, a, b = self.code[offset]
        row = OPCODES[opcode]
        words = [row.name] if row.a is Operand.NONE else [row.name, str(a)]
        if row.b in POOL_OPERANDS:
            words.append(self.literals[b] if len(self.literals[b]) <= _LONGEST_INLINE else f"#{b}")
        elif row.b is Operand.TARGET:
            words.append(labels[offset + 1 + b])
        elif row.b is Operand.FUNCTION:
            words.append(_function_label(b))
        elif row.b is not Operand.NONE:
            words.append("open" if row.b is Operand.RESULTS and b == OPEN else str(b))
        return f"    {' '.join(words)}"


def _function_label(index: int) -> str:
    return f"f{index}" if index else "main"
