"""The kinds of token, and the symbols that every compile starts with."""

from typing import Final

SPELLINGS: Final[list[str]] = []
"""How each kind is written."""


def _define(spellings: str) -> range:
    """Numbers some more kinds."""
    first = len(SPELLINGS)
    SPELLINGS.extend(spellings.split())
    return range(first, len(SPELLINGS))


AND, BREAK, DO, ELSE, ELSEIF, END, FALSE, FOR = _define("and break do else elseif end false for")
FUNCTION, GOTO, IF, IN, LOCAL, NIL, NOT = _define("function goto if in local nil not")
OR, REPEAT, RETURN, THEN, TRUE, UNTIL, WHILE = _define("or repeat return then true until while")
KEYWORD_COUNT: Final = len(SPELLINGS)

OPEN_PARENTHESIS, CLOSE_PARENTHESIS, OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET = _define("( ) { } [ ]")
COMMA, SEMICOLON, COLON, DOUBLE_COLON, DOT, DOUBLE_DOT, ELLIPSIS = _define(", ; : :: . .. ...")
EQUALS, LESS, GREATER = _define("= < >")
_define("+ - * / // % ^ # & ~ | << >> == ~= <= >=")  # Only tables refer to these.

NAME, INTEGER, FLOAT, STRING, STRAY, END_OF_SOURCE = _define("<name> <integer> <float> <string> <stray> <eof>")

FIRST_SYMBOLS: Final = (*SPELLINGS[:KEYWORD_COUNT], "", "_ENV", "self", "(for state)", "const", "close")
"""A *symbol* is the number of a distinct name or string. That of a keyword is also its kind."""
NO_NAME, ENVIRONMENT, SELF, LOOP_STATE, CONST, CLOSE = range(KEYWORD_COUNT, len(FIRST_SYMBOLS))
