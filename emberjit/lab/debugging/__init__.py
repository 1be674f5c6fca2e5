"""A debugger that can step back.

`debugger` is its face. It stops the interpreter with `traps` at the starts of `lines`, and moves along a `timeline`, on
which one of its `runs` is the real one. The others start from checkpoints of the `past`, and have their calls of the
host answered from a record (`answers`). The front ends are `terminal` and `adapter`.
"""

from emberjit.lab.debugging.debugger import Debugger
from emberjit.lab.debugging.traps import Breakpoint
from emberjit.runtime.diagnostics.frames import CallFrame
from emberjit.runtime.diagnostics.inspection import ValueView

__all__ = ["Breakpoint", "CallFrame", "Debugger", "ValueView"]
