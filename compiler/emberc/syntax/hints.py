"""Explains the syntax errors that come from the habits of other languages, such as `n += 1`."""

import re
from typing import Final

from emberc.errors import CompileError
from emberc.source import as_text, with_plain_line_ends

_REACH: Final = 400
"""How many bytes either side of the fault are looked at."""
_LONGEST_QUOTE: Final = 60

_STRING: Final = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_STRING_OR_COMMENT: Final = re.compile(rf"({_STRING})|--.*")
_TARGET: Final = re.compile(r"(?<![\w.\]):])[A-Za-z_]\w*(?:\.\w+|\[[^\[\]\n]*\])*(?=\s*\Z)")
_COMPOUND: Final = re.compile(r"(\.\.|//|<<|>>|[-+*/%^&|])=(?!=)(.*)")
_OPERAND: Final = re.compile(rf"\s*(#?[\w.]+|{_STRING})\s*(?:;|--|end\b|$)")
_CONTINUE: Final = re.compile(r"(?:^|;|\b(?:then|else|do)\b)\s*continue\s*\Z", re.MULTILINE)
_SLASH_COMMENT: Final = re.compile(r"(?:^|[;,({]|\b(?:then|else|do|end)\b)\s*//|//\s*\w+[\s,:]+\w")
"""Either `//` has nothing to divide, or words follow it."""

_SLASHES: Final = "a comment starts with --, and // divides"
_SPELLINGS: Final = {
    "!==": "write ~= for 'not equal'",
    "!=": "write ~= for 'not equal'",
    "<>": "write ~= for 'not equal'",
    "===": "write == for 'equal'",
    "&&": "write 'and' for &&",
    "||": "write 'or' for ||",
    "**": "write ^ for a power",
    "/*": "a long comment is written --[[ like this ]]",
    "!": "write 'not' for !",
}


def with_hint(error: CompileError, source: bytes, position: int) -> CompileError:
    """Returns the error of a fault at this position, with any hint after its message. Its `brief` stays as it is."""
    if " near " not in error.message or error.message.startswith(("unfinished", "malformed", "invalid")):
        return error
    before = as_text(with_plain_line_ends(source[max(position - _REACH, 0) : position])).removeprefix("\ufeff")
    after = as_text(with_plain_line_ends(source[position : position + _REACH])).partition("\n")[0]
    hint = _hint(_STRING_OR_COMMENT.sub(lambda found: found[1] or "", before), after, error.message)
    if hint is None:
        return error
    place = error.file, error.line, error.column, error.source_line
    return CompileError(f"{error.message} ({hint})", *place, error.brief, error.incomplete)


def _hint(before: str, after: str, message: str) -> str | None:
    """Chooses a hint from the code before the refused token, without comments, and the line from that token on."""
    # The parser takes `// a note` for a division and the start of a statement, so it may stop on the next line.
    line = _STRING_OR_COMMENT.sub('""', before.rstrip().rpartition("\n")[2])
    is_same_line = "\n" not in before[len(before.rstrip()) :]
    if _SLASH_COMMENT.search(line + " " + after.partition(" ")[0] if is_same_line and "//" in line else line):
        return _SLASHES
    if message.startswith("syntax error"):
        if _CONTINUE.search(before):
            return "Lua has no continue: write goto continue, and put ::continue:: last in the loop's body"
        if compound := _COMPOUND.match(after):
            return _written_out(f"{compound[1]}=", before, compound[1], compound[2])
        if after.startswith("++"):
            return _written_out("++", before, "+", "1")
    if after.startswith("//"):
        return _SLASHES
    for spelling, hint in _SPELLINGS.items():
        # The token that is refused may be the whole spelling, or its end.
        for split in range(len(spelling)):
            if before.endswith(spelling[:split]) and after.startswith(spelling[split:]):
                return hint
    return None


def _written_out(spelling: str, before: str, operator: str, rest: str) -> str:
    """Shows a compound assignment as a plain one, in the author's own names where those are short and simple."""
    target = found[0] if (found := _TARGET.search(before)) and len(found[0]) <= _LONGEST_QUOTE // 2 else "x"
    operand = found[1] if (found := _OPERAND.match(rest)) and len(found[1]) <= _LONGEST_QUOTE // 2 else "(...)"
    return f"Lua has no {spelling}: write {target} = {target} {operator} {operand}"
