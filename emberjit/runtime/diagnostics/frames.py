"""The calls that a paused script has under way, with their variables."""

from typing import Any, Final

import numpy as np

from emberc.bytecode.parts import ENVIRONMENT
from emberjit.abi.codes import CONTINUE, THREAD
from emberjit.abi.layout import Block, Frame, Site, Thread
from emberjit.fusion.forms import SLOT_BYTES, UPVALUE_BYTES
from emberjit.fusion.trace import Note, tag_and_payload
from emberjit.runtime.diagnostics import stack
from emberjit.runtime.diagnostics.inspection import Copier, Heap, ValueView
from emberjit.runtime.loading.code import Code
from emberjit.runtime.loading.slabs import code_behind
from emberkit.properties import cached_property
from emberkit.structs import WORD

_BLOCK_WORD: Final = Frame.FIELDS["block"].offset // WORD


class CallFrame:
    """One call of a script's function, as it was when the script stopped."""

    def __init__(self, heap: Heap, thread: int, offset: int) -> None:
        """Describes the frame at this offset of the array, which belongs to the thread at that one."""
        self.heap = heap
        self._thread = thread
        self._offset = offset

    @property
    def _frame(self) -> Frame:
        return Frame(self.heap.memory.view, self._offset)

    @cached_property
    def code(self) -> Code:
        """The program that the function is a part of."""
        return stack.code_of(self.heap.memory, self._frame)

    @cached_property
    def offset(self) -> int:
        """The base instruction that it waits at, or will do next."""
        state = self.heap.memory.state
        if state.action == CONTINUE and self._frame + 1 == state.frame:
            return sum(stack.pause_offset(self.heap.memory, self.code, self._frame))
        return self.code.offset_at(self._frame.address)

    @property
    def function(self) -> str:
        """The function's name, or "main chunk", or else where it is defined."""
        return self.code.title(self.code.index_at(self._frame.address))

    @property
    def file(self) -> str:
        """What messages call its source."""
        return self.code.name

    @property
    def line(self) -> int:
        """The line that it is on, or 0 if the program has no lines."""
        return self.code.program.line_at(self.offset)

    @property
    def source_line(self) -> str | None:
        """The text of that line."""
        return self.code.program.source_line(self.line)

    @property
    def coroutine(self) -> ValueView | None:
        """The coroutine that the call is in, or None in the main thread."""
        is_main = self._thread == self.heap.memory.raw.main_thread
        return None if is_main else ValueView(self.heap, (THREAD, self._thread))

    @cached_property
    def locals(self) -> dict[str, Any]:
        """Copies of the local variables in scope, as `ValueView.to_python` makes them."""
        return Copier().copy_all(self.local_views())

    @cached_property
    def upvalues(self) -> dict[str, Any]:
        """Copies of the variables that the function has captured, apart from `_ENV`."""
        return Copier().copy_all({name: view for name, view in self.upvalue_views().items() if name != ENVIRONMENT})

    def local_views(self) -> dict[str, ValueView]:
        """Returns the local variables in scope. Of two with one name, the inner one counts."""
        code = self.code
        frame = self._frame
        notes = code.notes.before(self.offset, frame.address - code.prepared.address)
        return {
            name: self._noted(notes[slot * SLOT_BYTES])
            if slot * SLOT_BYTES in notes
            else self.heap.view(frame.base + slot)
            for name, slot in slots_in_scope(code, code.index_at(frame.address), self.offset).items()
        }

    def upvalue_views(self) -> dict[str, ValueView]:
        """Returns the variables that the function has captured."""
        return self.heap.view(self._frame.base - 1).upvalues

    def vararg_views(self) -> list[ValueView]:
        """Returns the values of `...`, which lie beneath their count and the closure."""
        if not self.code.function_at(self._frame.address).is_vararg:
            return []
        count = self._frame.base - 2
        return [self.heap.view(count - back) for back in range(count.integer, 0, -1)]

    def _noted(self, note: Note) -> ValueView:
        """Finds the value of a slot that fused code has not written yet."""
        kind, source = note
        frame = self._frame
        if kind == "R":
            return self.heap.view(frame.base + source // SLOT_BYTES)
        if kind == "U":
            return self.heap.view(((frame.base - 1).closure.upvalues + source // UPVALUE_BYTES).cell.value)
        if kind == "S":
            site = Site(self.heap.memory.view, frame.block.sites.offset + self.code.prepared.string_sites[source])
            return ValueView(self.heap, (site.name.kind, site.name.offset))
        return ValueView(self.heap, tag_and_payload(note))

    def __str__(self) -> str:
        return f"{self.file}:{self.line or '?'}: in {self.function}"

    def __repr__(self) -> str:
        return f"<CallFrame {self}>"


def slots_in_scope(code: Code, function: int, offset: int) -> dict[str, int]:
    """Returns the slot of each named local at an instruction. The verifier does not check them, so this does."""
    depth = code.program.depths[offset]
    variables = code.program.function(function).locals
    in_scope = (each for each in variables if each.start <= offset < each.end and 0 <= each.slot < depth)
    return {each.name: each.slot for each in in_scope if not each.name.startswith("(")}


def frames_in(heap: Heap, thread: Thread) -> list[CallFrame]:
    """Returns a thread's calls of the script's own functions, innermost first."""
    memory = heap.memory
    first = thread.frames.offset
    words = memory.array[first : first + stack.depth_of(memory, thread) * Frame.SIZE].view(np.int64)
    blocks = words[_BLOCK_WORD :: Frame.SIZE // WORD].tolist()
    own = {block for block in set(blocks) if block and not code_behind(memory, Block(memory.view, block)).is_library}
    indexes = range(len(blocks) - 1, -1, -1)
    return [CallFrame(heap, thread.offset, first + at * Frame.SIZE) for at in indexes if blocks[at] in own]


def all_frames(heap: Heap) -> list[CallFrame]:
    """Returns the frames of the running coroutine, and then of those that have resumed it."""
    return [frame for thread in stack.active_threads(heap.memory) for frame in frames_in(heap, thread)]
