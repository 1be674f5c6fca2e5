"""What one compilation knows, and what its passes share. The table of operations is in `operations.py`."""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from emberc.bytecode.opcodes import OPCODES
from emberc.ir.graph import Constant, Op, Operand
from emberc.ir.lowering import ALL, Origin, Scope
from emberjit.native.feedback import ProgramFeedback, Seen
from emberjit.native.types import ANY, NUMBER, Types, worth_guarding
from emberjit.policy import Pass

ONE: Final = "one"
"""The detail of a `call` whose open list is expected to hold exactly one value."""


class UnitJob:
    """The compilation of one function, from its start or from one of its loops."""

    def __init__(
        self,
        profile: ProgramFeedback,
        function: int,
        start: int,
        builtins: Sequence[str],
        passes: Sequence[str | Pass],
        failures: Counter[int],
        speculates: bool,
    ) -> None:
        self.profile = profile
        self.code = profile.code
        self.program = profile.code.program
        self.root = Scope(function)
        self.start = start
        self.builtins = builtins
        self.passes = passes
        self.is_loop_entry = start != self.program.functions[function].start
        self.failures = failures
        """How many earlier compilations had to be given up because of a guard at each offset."""
        self.speculates = speculates
        self.sites: dict[Op, Origin] = {}
        """For a tail call that was moved into its caller: where it came from."""
        self.inlined: set[int] = set()
        self.called: dict[int, None] = {}
        """The functions that it has been seen to call, and has not inlined."""
        self.callees: dict[Op, int] = {}
        """The function that each `call.known` calls."""

    @property
    def function(self) -> str:
        """The name of the function that is being compiled."""
        return self.code.title(self.root.function)

    def line_of(self, op: Op) -> int | None:
        """Returns the source line that an operation came from, or None if it has no origin."""
        site = self.site_of(op)
        return site and self.program.line_at(site.offset)

    def site_of(self, op: Op) -> Origin:
        """Returns where an operation came from, which is where its feedback lies."""
        site: Origin = self.sites.get(op, op.origin)
        return site

    def seen(self, op: Op, tolerance: int = 1) -> Seen:
        """Returns an operation's feedback, or none once guesses about it have failed more than `tolerance` times."""
        site = self.site_of(op)
        if site is None or not self.speculates or self.failures[site.offset] > tolerance:
            return Seen()
        return self.profile.at(site.scope.function, site.offset)

    def expectation(self, site: Origin, times: int, tags: int) -> int:
        """Returns the types to guard for a value that has had these tags. Only a number's are worth much risk."""
        failures = self.failures[site.offset]
        is_wise = failures <= 1 if tags & NUMBER else not failures and self.profile.is_sure(times)
        return worth_guarding(tags) if is_wise else ANY

    def guard(self, op: Op, operand: Operand, types: int) -> Op:
        """Makes a guard that one of an operation's operands has one of these types."""
        return Op("guard", (), (operand,), Types(types), self.site_of(op))

    def opcode_of(self, op: Op) -> int:
        """Returns the opcode of the base instruction that an operation came from."""
        return int(self.program.code[self.site_of(op).offset]) & 0xFF

    def ends_in_list(self, ops: Sequence[Op], index: int) -> bool:
        """Tells whether the last operand of the operation at `index` is an open list."""
        if not OPCODES[self.opcode_of(ops[index])].takes_open:
            return False
        last = ops[index].operands[-1]
        return next((op.detail == ALL for op in reversed(ops[:index]) if last in op.results), False)


class Access(NamedTuple):
    """The detail of a specialised table operation."""

    name: bytes | None
    place: int
    facts: int
    expects: Types

    def __str__(self) -> str:
        return f"{self.name!r} at {self.place}, {self.expects}" if self.name else str(self.expects)


def moves(targets: Sequence[int], sources: Sequence[Operand]) -> list[Op]:
    """Makes the moves from sources to targets, in order, with nil for a target that has no source."""
    padded = [*sources, *[Constant(None)] * len(targets)]
    return [
        Op("move", (target,), (source,)) for target, source in zip(targets, padded, strict=False) if target != source
    ]
