"""A small Forth whose data stack is a ring of eight machine registers."""

from emberjit.lab.forth.compiler import compile
from emberjit.lab.forth.defining import primitive
from emberjit.lab.forth.listing import disassemble, variants
from emberjit.lab.forth.program import ForthProgram
from emberjit.lab.forth.runner import run

__all__ = ["ForthProgram", "compile", "disassemble", "primitive", "run", "variants"]
