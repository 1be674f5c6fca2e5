"""A string reaches the column kernel as a number: its place among the program's own strings, which are its words."""

from typing import Final

NO_WORD: Final = 0
MOST_WORDS: Final = 100
