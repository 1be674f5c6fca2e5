"""What the loops of decoding and encoding share."""

from typing import Final

from emberjit.abi.codes import COLLECT, INVOKE
from emberjit.abi.layout import State
from emberjit.kernels.faults import fault, string_fault
from emberjit.kernels.heap.strings import finish_text
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import literal_bytes, literal_length

DEEPEST: Final = 1000
"""How many arrays and objects may lie within one another."""
TOO_DEEP: Final = f"arrays and objects are nested more than {DEEPEST} deep"

OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT, COMMA, COLON, NEWLINE = b"[]{},:\n"


@inline
def starts_with_word(text: Bytes, word: str) -> bool:
    """Tells whether the text starts with a constant. It reads no further than the first difference."""
    for index in range(literal_length(word)):
        if text[index] != literal_bytes(word)[index]:
            return False
    return True


@inline
def undo_step(vm: State, fuel_at_start: int, fuel_before_step: int) -> int:
    """Refunds a step that lacked room, and returns the status with which to try it again.

    `COLLECT` refunds the whole call. So if earlier steps were done, the call pauses, and the next one starts here.
    """
    vm.fuel = fuel_before_step
    return COLLECT if fuel_before_step == fuel_at_start else INVOKE


@inline
def text_fault(vm: State) -> int:
    """Records a fault whose message is the text that has been built. May return `COLLECT`."""
    return string_fault(vm, "{text}", finish_text(vm))


@kernel
def damaged_json(vm: State) -> int:
    """Records the fault of a private built-in that was given what the library never gives it."""
    return fault(vm, "the state of a json function is damaged")
