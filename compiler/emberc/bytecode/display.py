"""Bytecode for reading: each instruction with its offset and stack depth, under its source line."""

from collections.abc import Iterator

from emberc.bytecode.disassembler import POOL_OPERANDS, literal, signature
from emberc.bytecode.opcodes import OPCODES, OPEN, Operand, decode
from emberc.bytecode.origins import local_name
from emberc.bytecode.parts import Prototype
from emberc.bytecode.program import Program
from emberc.source import clip, printable

_WIDEST_OPERAND = 48
_WIDEST_SOURCE = 100
_OPCODE_WIDTH = max(len(row.name) for row in OPCODES)


def listing(program: Program) -> str:
    return "\n".join(_Listing(program).lines())


def _title(program: Program, index: int) -> str:
    function, file = program.functions[index], _shown(program.name, _WIDEST_SOURCE)
    if index == 0:
        return f"main chunk <{file}>"
    name = f" {_shown(function.name, _WIDEST_OPERAND)}" if function.name else ""
    return f"function {index}{name} <{file}:{function.line}>"


def heading(program: Program, index: int) -> str:
    function = program.functions[index]
    return (
        f"{_title(program, index)}: parameters {signature(function)}, "
        f"upvalues {len(function.captures)}, slots {program.max_depths[index]}"
    )


def source_notes(program: Program) -> dict[int, str]:
    """What stands above the instructions of each line."""
    texts = {line: (program.source_line(line) or "").strip() for line in set(program.lines.tolist())}
    return {line: f"  -- {line}: {_shown(text, _WIDEST_SOURCE)}".rstrip() for line, text in texts.items()}


class _Listing:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.literals = [clip(literal(entry), _WIDEST_OPERAND) for entry in program.pool]
        self.source = source_notes(program)

    def lines(self) -> Iterator[str]:
        program = self.program
        for index, function in enumerate(program.functions):
            yield heading(program, index)
            yield "  offset depth"
            shown = 0
            for offset in range(function.start, function.end):
                line = int(program.lines[offset])
                if line and line != shown:
                    yield self.source[line]
                shown = line
                yield f"  {offset:6} {program.depths[offset]:5}  {self._instruction(function, offset)}"
            yield ""

    def _instruction(self, function: Prototype, offset: int) -> str:
        opcode, a, b = decode(int(self.program.code[offset]))
        row = OPCODES[opcode]
        operands = [] if row.a is Operand.NONE else [str(a)]
        if row.a is Operand.SLOT and (name := local_name(self.program, offset, a)):
            operands.append(f"({_shown(name, _WIDEST_OPERAND)})")
        elif row.a is Operand.UPVALUE and row.b is Operand.NONE:
            operands.append(f"({_shown(function.captures[a].name, _WIDEST_OPERAND)})")
        if row.b in POOL_OPERANDS:
            operands.append(self.literals[b])
        elif row.b is Operand.TARGET:
            operands.append(f"to {offset + 1 + b}")
        elif row.b is Operand.FUNCTION:
            operands.append(_title(self.program, b))
        elif row.b is not Operand.NONE:
            operands.append("open" if row.b is Operand.RESULTS and b == OPEN else str(b))
        return f"{row.name:{_OPCODE_WIDTH}} {' '.join(operands)}".rstrip()


def _shown(text: str, width: int) -> str:
    return printable(clip(text, width))
