"""Everything that a host can see of a run, to compare between engines."""

import dataclasses
import io
import itertools
from typing import NamedTuple

import emberjit as ej

LIMITS = ej.Limits(fuel=3_000_000, depth=300)
BLIND = ej.TierPolicy(at_first_call=True, threshold=1 << 60, background=False, check_ir=True, llvm_level=0)
EAGER = ej.TierPolicy(threshold=0, sample_fuel=30_000, profile_fuel=4000, background=False, check_ir=True, llvm_level=0)


def eager(**changes):
    return dataclasses.replace(EAGER, **changes)


def hot(body, before="", passes=3000):
    """The body's `sum` is printed."""
    return f"local sum = 0 {before}\nfor i = 1, {passes} do\n{body}\nend print(sum)"


class _PlannedHere(ej.TierPolicy):
    pass


def planned_here(policy):
    """A subclass plans in the caller's process, where a test can patch the passes."""
    return _PlannedHere(**dataclasses.asdict(policy))


class Seen(NamedTuple):
    output: list[bytes]
    error: str | None
    """With its traceback."""
    fuel: int
    pauses: list[int]
    snapshots: list[bytes]


def finish(vm, output, slices=(), snapshot_every=0):
    """Runs a started VM to its end, pausing after each of the slices in turn."""
    error, pauses, snapshots = None, [], []
    try:
        for fuel in itertools.cycle(slices or [None]):
            if vm.resume(fuel=fuel):
                break
            pauses.append(vm.usage.fuel)
            if snapshot_every and len(pauses) % snapshot_every == 0:
                snapshots.append(vm.snapshot())
    except ej.ScriptError as failure:
        error = str(failure)
    return Seen(output.getvalue().split(b"\n"), error, vm.usage.fuel, pauses, snapshots)


def observe(program, engine, limits=LIMITS, is_stressed=False, inputs=None, **pausing):
    """Gives what was seen, and the report."""
    vm = ej.VM(inputs, stdout=(output := io.BytesIO()), limits=limits, engine=engine)
    if is_stressed:
        state = vm._driver.memory.state
        state.stress, state.heap_limit = True, state.free
    vm.start(program)
    seen, report = finish(vm, output, **pausing), vm.tiering
    assert not [each for each in report.refusals if each.reason.startswith("failed")], str(report)
    return seen, report


def difference(expected, actual):
    """The first one, in a few words."""
    for field, wanted, got in zip(Seen._fields, expected, actual, strict=True):
        if wanted != got:
            if isinstance(wanted, list):
                at, (wanted, got) = next(
                    each for each in enumerate(itertools.zip_longest(wanted, got)) if len(set(each[1])) > 1
                )
                field = f"{field}[{at}]"
            return f"{field}: {wanted!r:.400} became {got!r:.400}"
    return None


def assert_no_difference(expected, actual):
    assert not (found := difference(expected, actual)), found


def future_of(snapshot, engine, limits=LIMITS, **_):
    return finish(ej.restore(snapshot, stdout=(output := io.BytesIO()), limits=limits, engine=engine), output)


def assert_same(source, policy, runs=2, **options):
    """Runs one `Program` several times, since native code outlasts its VM. Gives what was seen, and the last report."""
    program = source if isinstance(source, ej.Program) else ej.compile(source, name="test")
    expected, _ = observe(program, "interpreter", **options)
    for _ in range(runs):
        actual, report = observe(program, policy, **options)
        differing = [pair for pair in zip(expected.snapshots, actual.snapshots, strict=False) if pair[0] != pair[1]]
        assert_no_difference(expected, actual._replace(snapshots=expected.snapshots))
        # A snapshot may hold dead slots, whose contents are anyone's. What becomes of it must be the same.
        for wanted, got in differing[:2]:
            assert_no_difference(future_of(wanted, "interpreter", **options), future_of(got, "interpreter", **options))
    for snapshot in actual.snapshots[:1]:
        assert_no_difference(future_of(snapshot, "interpreter", **options), future_of(snapshot, policy, **options))
    assert report.compilations, "nothing was compiled"
    return expected, report
