"""Copies small functions into their callers, behind a test of which function the callee is.

An inlined function keeps the slots that it would have had, so leaving native code inside it only takes pushing
its frame. An arithmetic metamethod is first turned into a call, and a tail call to the function itself into a loop.
"""

from typing import Final

from emberc.ir.graph import Block, Graph, Op
from emberc.ir.lowering import ALL, FLAG, Scope, lower
from emberc.operators import ARITHMETIC
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.native import types
from emberjit.native.job import ONE, UnitJob, moves
from emberjit.native.passes.pruning import prune

_LARGEST_CALLEE: Final = 130
_LARGEST_GRAPH: Final = 600
"""In operations, of which about half are charges, checkpoints and moves."""
_SIZE_OF_A_CALL: Final = 24
_OPERATIONS_PER_SHARE: Final = 100_000
"""A call that is one in a thousand of the profiled instructions may grow by a hundred operations."""
_LONGEST_SOURCE: Final = 400
_MOST_SLOTS: Final = 64
_MOST_WORK_PER_CALL: Final = 150
"""A function that runs more instructions than this for each call gains too little."""
_DEEPEST: Final = 5
_RARE: Final = 100
"""A call that runs this many times less often than the function's busiest instruction is left alone."""


def _callers(scope: Scope) -> list[int]:
    return [scope.function, *(_callers(scope.caller.scope) if scope.caller else ())]


class _Inliner:
    """Inlines the calls of a graph, and those of the bodies that it brings in, until the graph is full."""

    def __init__(self, graph: Graph, job: UnitJob) -> None:
        self.job = job
        self.start = graph.entry.successors[0]
        self.pending = graph.blocks()
        self.size = sum(len(block.ops) for block in self.pending)
        self.depths: dict[Op, int] = {}

    def run(self) -> None:
        """Goes through the blocks, and inlines each call and arithmetic metamethod that it can."""
        for block in self.pending:
            for index, op in enumerate(block.ops):
                if op.name in ARITHMETIC and len(op.operands) == 2:
                    self._expose_metamethod(block, index)
                elif op.name in ("call", "tail_call") and self._inline(block, index):
                    break

    def _expose_metamethod(self, block: Block, index: int) -> None:
        """Turns arithmetic that has only been seen on tables into a call of the metamethod."""
        op = block.ops[index]
        seen = self.job.seen(block.ops[index], 0)
        if seen.calls_only_closures and seen.others == types.TABLE:
            left, right = op.operands
            top = op.origin.top
            block.ops[index : index + 1] = [
                self.job.guard(op, left, types.TABLE),
                *moves((top + 2, top + 1), (right, left)),
                Op("metamethod", (top,), (top + 1,), ARITHMETIC[op.name].event, op.origin),
                self.job.guard(op, top, types.CLOSURE),
                Op("call", op.results, range(top, top + 3), None, op.origin),
            ]

    def _is_hot(self, op: Op) -> bool:
        profile = self.job.profile
        function = self.job.site_of(op).scope.function
        return bool(self.job.seen(op).times * _RARE >= profile.counts[profile.span_of(function)].max())

    def _body(self, scope: Scope, op: Op) -> Graph | None:
        """Lowers a callee, or returns None if it is unfit to inline."""
        job = self.job
        function = self.job.program.functions[scope.function]
        if function.is_vararg or function.end - function.start > _LONGEST_SOURCE:
            return None
        if job.program.max_depths[scope.function] > _MOST_SLOTS:
            return None
        if job.profile.work_of(scope.function) > _MOST_WORK_PER_CALL * job.profile.calls_of(scope.function):
            return None
        if _callers(job.site_of(op).scope).count(scope.function) > (scope.function == job.root.function):
            return None
        body = lower(job.program, scope)
        if "prune" in job.passes:
            prune(body, job)
        blocks = body.blocks()
        size = sum(len(block.ops) for block in blocks)
        worth = _OPERATIONS_PER_SHARE * job.seen(op).times / job.profile.total
        if size > min(_SIZE_OF_A_CALL + worth, _LARGEST_CALLEE) or self.size + size > _LARGEST_GRAPH:
            return None
        return body if scope.caller is None or all(map(self._can_return_inline, blocks)) else None

    def _can_return_inline(self, block: Block) -> bool:
        last = block.ops[-1]
        if last.name not in ("return", "tail_call"):
            return True
        if self.job.ends_in_list(block.ops, len(block.ops) - 1):
            return False
        return (
            last.name == "return" or self.job.seen(last).calls_only_closures or self.job.seen(last).calls_only_builtins
        )

    def _inline(self, block: Block, index: int) -> bool:
        """Replaces a call with a test for each callee seen, and their bodies. Tells whether it did."""
        job = self.job
        op = block.ops[index]
        seen = job.seen(op)
        depth = self.depths.get(op, 0)
        is_tail = op.name == "tail_call"
        if not seen.calls_only_closures or seen.calls_unknown or op.detail == ALL or job.ends_in_list(block.ops, index):
            return False
        if depth >= _DEEPEST or not self._is_hot(op):
            return False
        if is_tail and job.program.functions[op.origin.scope.function].is_vararg:
            return False
        rest = Block(block.ops[index + 1 :])
        base = op.origin.scope.base if is_tail else op.origin.top + 1
        targets = {}
        for function in seen.functions:
            scope = Scope(function, base, None if is_tail else op.origin)
            if (
                is_tail
                and scope == job.root
                and not job.is_loop_entry
                and not job.program.functions[function].is_vararg
            ):
                targets[function] = self._passing(op, scope, self.start)
            elif body := self._body(scope, op):
                targets[function] = self._passing(op, scope, body.entry)
                self._adopt(body, op, rest, depth + 1)
        if not targets:
            return False
        if len(targets) == len(seen.functions):
            fallback = Block([Op("exit", detail="another function", origin=job.site_of(op))])
        else:
            fallback = Block([op] if is_tail else [op, Op("jump", targets=[rest])])
        for function, target in reversed(targets.items()):
            test = Op("is_function", (FLAG,), op.operands[:1], function)
            fallback = Block([test, Op("branch", (), (FLAG,), targets=[target, fallback])])
        block.ops[index:] = [job.guard(op, op.operands[0], types.CLOSURE), *fallback.ops]
        job.inlined.update(targets)
        self.pending += [] if is_tail else [rest]
        return True

    def _passing(self, op: Op, scope: Scope, start: Block) -> Block:
        """Makes a block that moves the arguments into the callee's slots, and jumps to `start`."""
        slots = range(scope.base - 1, scope.base + self.job.program.functions[scope.function].parameters)
        return Block([*moves(slots, op.operands), Op("jump", targets=[start])])

    def _adopt(self, body: Graph, call: Op, rest: Block, depth: int) -> None:
        """Makes a callee's blocks part of the graph, with its returns leading to `rest`."""
        for block in body.blocks():
            if call.name == "call" and block.ops[-1].name in ("return", "tail_call"):
                block.ops[-1:] = self._returning(block.ops[-1], call, rest)
            self.size += len(block.ops)
            self.depths.update(dict.fromkeys(block.ops, depth))
            self.pending.append(block)

    def _returning(self, end: Op, call: Op, rest: Block) -> list[Op]:
        """Returns what takes the place of an inlined return or tail call."""
        job = self.job
        onward = Op("jump", targets=[rest])
        values = end.operands
        if end.name == "return":
            if call.detail == ONE and len(values) != 1:
                return [Op("exit", detail="not one result", origin=job.site_of(call))]
            fuel = len(values) >> VALUES_SHIFT
            payment = [Op("charge", detail=fuel)] if fuel else []
            return [*payment, *moves(call.results, values), onward]
        if job.seen(end).calls_only_builtins:
            guard = job.guard(end, values[0], types.BUILTIN | types.BOUND)
            return [guard, Op("call", call.results, values, call.detail, end.origin), onward]
        # The inlined function's frame is gone, so its caller makes this call itself.
        slots = range(call.origin.top, call.origin.top + len(values))
        moved = Op("call", call.results, slots, call.detail, call.origin)
        job.sites[moved] = end.origin
        return [job.guard(end, values[0], types.CLOSURE), *moves(slots, values), moved, onward]


def inline_calls(graph: Graph, job: UnitJob) -> None:
    """Inlines the hot calls of small functions."""
    _Inliner(graph, job).run()
