"""The host's side of the verifier. `rules` says what it demands, and `kernels` has the code that checks it."""

from collections.abc import Mapping, Sequence
from typing import Final

from emberc.bytecode.opcodes import OPCODES, OPEN
from emberc.bytecode.packing import Packer
from emberc.bytecode.parts import PoolEntry, Prototype, decode_name
from emberc.bytecode.rules import NO_OFFSET, RULE_NUMBERS, Rule
from emberc.errors import VerifyError
from emberc.limits import INTEGERS
from emberc.recipes import COMPILER
from emberc.watching import checkpoint
from emberkit.workspace.jobs import Job, JobFailed, finish

_VERIFY: Final = Job(COMPILER, "verify_job", expansion=8)


def verify(packed: bytes, originals: Mapping[int, int] | None = None) -> bytes:
    """Returns a packed program with its depths filled in, or raises `VerifyError`."""
    try:
        return finish(_VERIFY.steps(packed), checkpoint)
    except JobFailed as failure:
        raise verify_error(failure, originals) from None


def verify_parts(
    code: Sequence[int], lines: Sequence[int], pool: Sequence[PoolEntry], functions: Sequence[Prototype]
) -> bytes:
    """Packs a program's parts, which may hold anything, and verifies the result."""
    packer = Packer(code, lines, pool, functions)
    too_wide = next((offset for offset, word in enumerate(code) if int(word) not in INTEGERS), len(code))
    try:
        packed = verify(packer.pack(), packer.originals)
    except VerifyError as error:
        if error.offset is None or error.offset < too_wide:
            raise
    if too_wide < len(code):
        raise VerifyError(f"unknown instruction {code[too_wide]:#x}", int(Rule.OPCODE), too_wide)
    return packed


def verify_error(failure: JobFailed, originals: Mapping[int, int] | None = None) -> VerifyError:
    """Words a refusal. `originals` has the numbers that did not fit their fields, by what stood in for them."""
    *numbers, place = failure.details
    offset, rule = divmod(place, RULE_NUMBERS)
    if originals and offset == NO_OFFSET:
        numbers = [originals.get(number, number) for number in numbers]
    opcode = OPCODES[numbers[0]].name if "{opcode}" in failure.message else ""
    message = failure.message.format(*numbers, opcode=opcode, name=decode_name(failure.quoted))
    return VerifyError(message, rule or None, None if offset == NO_OFFSET else offset)


def stack_effect(opcode: int, a: int, b: int) -> tuple[int, int]:
    """Returns the slots that an instruction pops and pushes when it does not jump. An open list is one slot."""
    row = OPCODES[opcode]
    return _evaluate(row.pops, a, b), _evaluate(row.pushes, a, b)


def _evaluate(formula: int | str, a: int, b: int) -> int:
    if isinstance(formula, int):
        return formula
    if formula == "b":
        return 1 if b == OPEN else b
    return a + int(formula.removeprefix("a") or 0)
