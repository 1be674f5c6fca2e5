"""Makes the handler of each form from the parts in `steps.py` and the meanings in `numerics.py`."""

from typing import Any, Final, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from emberc.wasm.operations import ACCESSES, NUMERICS
from emberjit.abi.codes import GO
from emberjit.abi.wasm import numerics
from emberjit.abi.wasm.forms import CONSTANT, JUMP_IF_CONSTANT, JUMP_IF_SLOT, PLAIN, SLOT
from emberjit.kernels.wasm import control, steps
from emberkit.toolkit.pointers import I64

_LAST_OPERANDS: Final = {
    SLOT: steps.slot_b,
    CONSTANT: steps.constant,
    JUMP_IF_SLOT: steps.slot_b,
    JUMP_IF_CONSTANT: steps.small_constant,
}


class _Line(ir.Instruction):  # type: ignore[misc]
    """Adds an instruction that is given as text to llvmlite's builder."""

    def __init__(self, builder: Any, text: str) -> None:
        super().__init__(builder.block, I64, "", [])
        self._text = text
        builder._insert(self)

    def descr(self, pieces: list[str]) -> None:
        pieces.append(self._text)


class _Composed(NamedTuple):
    """Stands for the handler of a numeric or memory form, and emits it where the dispatch loop inlines it."""

    name: str
    mode: str

    def call(self, builder: Any, now: Any) -> Any:
        def use(part: Any, *arguments: Any) -> Any:
            return part.call(builder, now, *arguments)

        if access := ACCESSES.get(self.name):
            added = use(steps.slot_b if self.mode == SLOT else steps.addend)
            size = I64(access.size)
            signed_mask = I64((1 << int(access.kind[1:])) - 1 if access.is_signed else 0)
            return use(steps.store, added, size) if access.is_store else use(steps.load, added, size, signed_mask)

        def put(text: str) -> str:
            return str(_Line(builder, text).get_reference())

        numeric = NUMERICS[self.name]
        sources = zip(numeric.parameters, (steps.slot_a, _LAST_OPERANDS[self.mode]), strict=False)
        operands = [numerics.from_word(put, kind, use(part).get_reference()) for kind, part in sources]
        status = cgutils.alloca_once(builder, I64)
        done = builder.append_basic_block()
        for condition, trap in numerics.trap_conditions(put, numeric, operands):
            with builder.if_then(ir.FormattedConstant(ir.IntType(1), condition), likely=False):
                builder.store(use(steps.trap, I64(trap)), status)
                builder.branch(done)
        word = ir.FormattedConstant(
            I64, numerics.to_word(put, numeric.result, numerics.compute(put, numeric, operands))
        )
        builder.store(use(steps.set_result if self.mode in (SLOT, CONSTANT) else steps.jump_if, word), status)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(status)


class Pair(NamedTuple):
    """Stands for the handler that runs two others in turn. The first neither jumps nor calls, but it may trap."""

    first: Any
    second: Any

    def call(self, builder: Any, now: Any) -> Any:
        status = cgutils.alloca_once(builder, I64)
        builder.store(outcome := self.first.call(builder, now), status)
        with builder.if_then(builder.icmp_signed("==", outcome, I64(GO))):
            builder.store(self.second.call(builder, now), status)
        return builder.load(status)


def handler_of(name: str, mode: str) -> Any:
    """Returns the handler of a form: one written in `steps.py` or `control.py`, or one composed here."""
    return (vars(steps) | vars(control))[f"do_{name.replace('.', '_')}"] if name in PLAIN else _Composed(name, mode)
