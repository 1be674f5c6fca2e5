"""Refreshes the generated tables of the bytecode reference: `python -m emberc.bytecode.reference [PAGE]`."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from emberc import limits
from emberc.bytecode.opcodes import MAX_SLOTS, MAX_UPVALUES, OPCODES, Operand
from emberc.bytecode.rules import RULES

_SECTION = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def refresh(page: str) -> str:
    """Rewrites what lies between each `<!-- generated: NAME -->` and the next `<!-- end -->`."""
    tables = {"operands": _operands(), "opcodes": _opcodes(), "rules": _rules(), "limits": _limits()}
    return _SECTION.sub(lambda match: match[1] + tables[match[2]] + match[3], page)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _kind(operand: Operand) -> str:
    return "" if operand is Operand.NONE else operand.name.lower()


def _operands() -> str:
    return _table(["kind", "meaning"], [(_kind(each), each.value) for each in Operand if _kind(each)])


def _opcodes() -> str:
    return _table(
        ["number", "name", "a", "b", "pops", "pushes", "effect"],
        [
            (number, f"`{row.name}`", _kind(row.a), _kind(row.b), row.pops, row.pushes, row.summary)
            for number, row in enumerate(OPCODES)
        ],
    )


def _rules() -> str:
    return _table(["rule", "requirement"], [(int(rule), text) for rule, text in RULES.items()])


def _limits() -> str:
    rows = {
        "bytes of source": limits.MAX_SOURCE_BYTES,
        "nested blocks and expressions": limits.MAX_NESTING,
        "locals in scope in one function": limits.MAX_LOCALS,
        "upvalues of one function": MAX_UPVALUES,
        "upvalues of all functions together": limits.MAX_CAPTURES,
        "expressions in one argument, value or `return` list": limits.MAX_LIST_LENGTH,
        "stack slots of one function": MAX_SLOTS,
        "constants of one program": limits.MAX_CONSTANTS,
        "instructions of one program": limits.MAX_INSTRUCTIONS,
    }
    return _table(["what", "at most"], [(what, f"{limit:,}") for what, limit in rows.items()])


if __name__ == "__main__":
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "docs/bytecode.md")
    path.write_text(refresh(path.read_text("utf-8")), "utf-8")
