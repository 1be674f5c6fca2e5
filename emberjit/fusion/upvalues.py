"""Finds the upvalues that no code assigns. Those can be read late, at the instruction that uses them."""

from collections.abc import Sequence

from emberc.bytecode.opcodes import CLOSURE, MAKE_CELL, SET_CELL, SET_UPVALUE
from emberc.bytecode.parts import Prototype
from emberc.watching import with_checkpoints

_RELEVANT = frozenset((CLOSURE, SET_CELL, SET_UPVALUE))


def constant_upvalues(
    functions: Sequence[Prototype], opcodes: list[int], a: list[int], b: list[int], targets: set[int]
) -> list[list[bool]]:
    """For each function, and each of its upvalues. Variables that share a slot are taken together."""
    constant = [[True] * len(function.captures) for function in functions]
    children: list[set[int]] = [set() for _ in functions]
    assigned_slots: list[set[int]] = [set() for _ in functions]

    def sets_new_cell(at: int) -> bool:
        """As a recursive `local function` does: once, and before anything can read it."""
        is_straight = at not in targets and at - 1 not in targets
        return is_straight and opcodes[at - 2 : at] == [MAKE_CELL, CLOSURE] and a[at - 2] == a[at]

    for index in with_checkpoints(reversed(range(len(functions)))):
        start, own = functions[index].start, constant[index]
        for at in [at for at in range(start, functions[index].end) if opcodes[at] in _RELEVANT]:
            if opcodes[at] == CLOSURE:
                children[index].add(b[at])
            elif opcodes[at] == SET_UPVALUE:
                own[a[at]] = False
            elif not (at >= start + 2 and sets_new_cell(at)):
                assigned_slots[index].add(a[at])
        for child in children[index]:
            for capture, is_constant in zip(functions[child].captures, constant[child], strict=True):
                if is_constant:
                    continue
                if capture.is_local:
                    assigned_slots[index].add(capture.index)
                else:
                    own[capture.index] = False

    for index, own in with_checkpoints(enumerate(constant)):
        for child in children[index]:
            for number, capture in enumerate(functions[child].captures):
                if capture.index in assigned_slots[index] if capture.is_local else not own[capture.index]:
                    constant[child][number] = False
    return constant
