"""Alters snapshots record by record, reseals them, and restores and runs them.

    python tests/embedding/fuzz_snapshots.py FIRST_SEED COUNT

Each must be refused, or run to an end within its limits. It prints each seed first, so a crash shows which it was.
"""

import collections
import contextlib
import faulthandler
import io
import random
import sys

from pausing import EVERYWHERE, TASK_INPUTS, new_objects, started, step, tasks_half_answered

import emberjit as ej
from emberjit.snapshots.format import Records, encode, seal, unseal
from emberjit.snapshots.records import REFERENCE, Kind, Record

LIMITS = ej.Limits(fuel=200_000, memory=4 << 20, depth=300)
EDGES = (0, 1, -1, 2, 3, -2, -3, -4, -5, -6, -7, -8, 8, 9, 255, 1 << 16, 1 << 31, 1 << 32, 2**63 - 1, -(2**63))
LONGEST_CASE = 20


def records_of(snapshot):
    stored = Records(unseal(snapshot, 1 << 30))
    return [Record(kind, list(numbers), list(values), text) for kind, numbers, values, text in stored]


def corpus():
    """A snapshot at each marked place, and at some between."""
    vm, found, count = started(EVERYWHERE, io.BytesIO()), {}, 0
    while not step(vm, 0):
        count += 1
        if (place := vm.globals["here"] or bool(vm.pending) or count // 12) not in found:
            found[place] = records_of(vm.snapshot())
    return [*found.values(), records_of(vm.snapshot()), *with_tasks()]


def with_tasks():
    vm = tasks_half_answered()
    while vm.paused:
        yield records_of(vm.snapshot())
        if vm.calls:
            vm.calls[-1].reply("answer")
        vm.resume(300)


def restore(snapshot):
    return ej.restore(snapshot, TASK_INPUTS, objects=new_objects(), limits=LIMITS, stdout=io.BytesIO())


def other_number(chooser, number):
    near = max(-(2**63), min(number + chooser.choice((-4, -3, -2, -1, 1, 2, 3, 4)), 2**63 - 1))
    return chooser.choice((near, near, near, chooser.choice(EDGES), chooser.randrange(60)))


def any_of_kind(chooser, records, kind):
    return chooser.choice([number for number, record in enumerate(records) if record.kind == kind] or [0])


def other_value(chooser, records):
    if chooser.random() < 0.6:
        return [REFERENCE, any_of_kind(chooser, records, chooser.choice(list(Kind)))]
    return [chooser.choice((0, 1, 2, 3, 3, 3, 4, 5, 6)), chooser.choice(EDGES)]


def alter(chooser, records):
    wanted = chooser.choice([*Kind, Kind.CALL, Kind.STATE, Kind.BOUND, Kind.TABLE, *[Kind.THREAD] * 12])
    number = any_of_kind(chooser, records, wanted)
    if wanted == Kind.THREAD:
        number = max(number, any_of_kind(chooser, records, wanted), key=lambda each: len(records[each].numbers))
    kind, numbers, values, text = records[number]
    numbers, values, way = list(numbers), list(values), chooser.randrange(20)
    at, pair = chooser.randrange(len(numbers) or 1), 2 * chooser.randrange(len(values) // 2 or 1)
    sibling = records[any_of_kind(chooser, records, kind)]
    if way < 7 and numbers:
        numbers[at] = other_number(chooser, numbers[at])
    elif way < 14 and values:
        values[pair : pair + 2] = other_value(chooser, records)
    elif way == 14:
        values[pair : pair + 2 * chooser.randrange(3)] = other_value(chooser, records) * chooser.randrange(3)
    elif way == 15:
        numbers += [chooser.randrange(30)] * chooser.randrange(1, 4)
    elif way == 16 and kind == Kind.THREAD and len(numbers) > 5:
        at = 3 + 3 * chooser.randrange((len(numbers) - 3) // 3)
        frame = numbers[at : at + 3]
        numbers[at : at + 3] = frames = chooser.choice(([], [*frame, -chooser.randint(1, 8), *frame[1:]]))
        numbers[2] += 1 if frames else -1
    elif way == 17:
        kind = chooser.choice(list(Kind))
    elif way == 18:
        kind, numbers, values, text = sibling
    else:
        text = records[any_of_kind(chooser, records, Kind.BUILTIN)].text if kind == Kind.BOUND else sibling.text
    records[number] = Record(kind, numbers, values, text)


def mutant(chooser, originals):
    records = list(chooser.choice(originals))
    for _ in range(chooser.choice((1, 1, 2, 3))):
        with contextlib.suppress(OverflowError):
            alter(chooser, records)
    if chooser.random() > 0.03:
        return encode(records)
    body = bytearray(unseal(encode(records), 1 << 30))
    body[chooser.randrange(len(body))] = chooser.randrange(256)
    return seal(bytes(body[: chooser.choice((len(body), chooser.randrange(len(body))))]))


def try_out(chooser, snapshot):
    try:
        vm = restore(snapshot)
    except (ej.VerifyError, ej.ConversionError, ej.LimitExceeded):
        return "refused"
    with contextlib.suppress(ej.EmberError):
        vm._driver.memory.state.stress = chooser.random() < 0.1
        if vm.paused and not step(vm, chooser.randrange(50)) and chooser.random() < 0.1:
            vm = restore(vm.fork().snapshot())
        while vm.paused:
            step(vm)
    with contextlib.suppress(ej.EmberError):
        vm.run("collectgarbage() for _, value in pairs(_G) do pcall(tostring, value) end")
    return "ran"


def main(first, count):
    originals, outcomes = corpus(), collections.Counter()
    faulthandler.enable()
    for seed in range(first, first + count):
        print(seed, flush=True)
        faulthandler.dump_traceback_later(LONGEST_CASE, exit=True)
        chooser = random.Random(seed)
        outcomes[try_out(chooser, mutant(chooser, originals))] += 1
    print(outcomes["refused"], "refused,", outcomes["ran"], "ran")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
