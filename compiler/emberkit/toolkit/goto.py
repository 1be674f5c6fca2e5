"""The two ways to dispatch, neither of which Python can spell: computed goto, and one switch.

Each defines the decorated function as this loop, with every handler inlined:

    while (status := handlers[opcode](*arguments)) == go_on:
        opcode = fetch(*arguments)
    return status

Its first parameter is the first opcode, and the rest are the arguments. Opcodes may share a handler.
The `hot` handlers, if any are named, get the first choice of processor registers.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Final, cast

from llvmlite import ir
from numba.core import cgutils

from emberkit.toolkit.functions import F, Kernel, intrinsic
from emberkit.toolkit.pointers import I64, POINTER

_HOT_WEIGHT: Final = 100

_Step = Callable[..., int]
_Jump = Callable[[Any, Any, list[Any], list[Any]], Callable[[Any], object]]
"""Fills in the block that jumps to one of the handlers' blocks, and gives the way to aim it at an opcode."""


def computed_goto(fetch: _Step, handlers: Sequence[_Step], go_on: int, hot: Collection[_Step] = ()) -> Callable[[F], F]:
    """Defines a loop in which each handler ends in an indirect jump of its own: LLVM copies one into all of them."""
    return _loop(fetch, handlers, go_on, hot, _jump_to_label)


def one_switch(fetch: _Step, handlers: Sequence[_Step], go_on: int, hot: Collection[_Step] = ()) -> Callable[[F], F]:
    """Defines a loop in which every handler goes back to the same indirect jump."""
    return _loop(fetch, handlers, go_on, hot, _jump_by_switch)


def _weigh(jump: Any, targets: Iterable[Any], hot: list[Any]) -> None:
    if hot:
        weights = [ir.IntType(32)(_HOT_WEIGHT if target in hot else 1) for target in targets]
        jump.set_metadata("prof", jump.module.add_metadata(["branch_weights", *weights]))


def _jump_to_label(builder: Any, jumping: Any, blocks: list[Any], hot: list[Any]) -> Callable[[Any], object]:
    addresses = [ir.BlockAddress(builder.function, each) for each in blocks]
    labels = cgutils.global_constant(builder.module, "labels", ir.ArrayType(POINTER, len(blocks))(addresses))
    label = cgutils.alloca_once(builder, POINTER)
    with builder.goto_block(jumping):
        jump = builder.branch_indirect(builder.load(label))
    for block in dict.fromkeys(blocks):
        jump.add_destination(block)
    _weigh(jump, dict.fromkeys(blocks), hot)
    return lambda opcode: builder.store(builder.load(builder.gep(labels, [I64(0), opcode], inbounds=True)), label)


def _jump_by_switch(builder: Any, jumping: Any, blocks: list[Any], hot: list[Any]) -> Callable[[Any], object]:
    chosen = cgutils.alloca_once(builder, I64)
    impossible = builder.append_basic_block()
    with builder.goto_block(impossible):
        builder.unreachable()
    with builder.goto_block(jumping):
        switch = builder.switch(builder.load(chosen), impossible)
    for opcode, block in enumerate(blocks):
        switch.add_case(I64(opcode), block)
    _weigh(switch, [impossible, *blocks], hot)
    return lambda opcode: builder.store(opcode, chosen)


def _loop(fetch: _Step, handlers: Sequence[_Step], go_on: int, hot: Collection[_Step], jump: _Jump) -> Callable[[F], F]:
    def emit(builder: Any, first_opcode: Any, *arguments: Any) -> Any:
        jumping, leave = builder.append_basic_block(), builder.append_basic_block()
        blocks = {handler: builder.append_basic_block() for handler in dict.fromkeys(handlers)}
        status = cgutils.alloca_once(builder, I64)
        aim_at = jump(builder, jumping, [blocks[handler] for handler in handlers], [blocks[each] for each in hot])
        aim_at(first_opcode)
        builder.branch(jumping)
        for handler, block in blocks.items():
            builder.position_at_end(block)
            builder.store(outcome := cast(Kernel, handler).call(builder, *arguments), status)
            builder.cbranch(builder.icmp_signed("==", outcome, I64(go_on)), own := builder.append_basic_block(), leave)
            builder.position_at_end(own)
            aim_at(cast(Kernel, fetch).call(builder, *arguments))
            builder.branch(jumping)
        builder.position_at_end(leave)
        return builder.load(status)

    return intrinsic(emit)
