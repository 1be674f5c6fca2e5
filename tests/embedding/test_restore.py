"""What `restore` rebinds, what it refuses, and the limits that it keeps to."""

import functools
import io
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from fuzz_snapshots import records_of

import emberjit as ej
from emberjit.cli.standalone import StandaloneVM
from emberjit.snapshots.format import encode, seal
from emberjit.snapshots.records import REFERENCE, WITHHELD, Kind, Record

LIBRARY = Path(ej.__file__).parent / "stdlib"


def snapshot_after(source, inputs=None):
    vm = ej.VM(inputs)
    vm.run(source)
    return vm.snapshot()


def test_a_restored_vm_saves_the_same():
    snapshot = snapshot_after("t = {1, a = {}, [print] = coroutine.wrap(print)} function f() return t end")
    assert ej.restore(snapshot).snapshot() == snapshot


def test_functions_rebind_by_path():
    long_names = ["x" * 50 + middle + "x" * 50 for middle in "ab"]
    snapshot = snapshot_after("kept, f = f, nil", {"f": abs, "api": dict(zip(long_names, (min, max), strict=True))})
    vm = ej.restore(snapshot, {"f": str, "api": dict(zip(long_names, (int, float), strict=True)), "other": 1})
    assert vm.run(f"return kept, api.{long_names[0]}, api.{long_names[1]}, f, other") == (str, int, float, None, None)
    with pytest.raises(ej.ConversionError, match=r"^f: the snapshot needs this host function"):
        ej.restore(snapshot, {"api": dict.fromkeys(long_names, int)})


def close():
    return "account"


class Ticket:
    def close(self):
        return "ticket"


def closer(text):
    def close():
        return text

    return close


def test_a_function_that_came_as_a_result_rebinds_to_the_same_function():
    snapshot = snapshot_after("a, b = get(1), get(2) get = nil", {"get": lambda which: min if which == 1 else close})
    assert ej.restore(snapshot, {"min": min, "api": {"shut": close}}).run("return a, b") == (min, close)
    with pytest.raises(ej.ConversionError, match=r"^result of get \((min|close)\): the snapshot needs"):
        ej.restore(snapshot, {"min": int, "close": str})
    vm = ej.restore(snapshot, named := {"result of get (min)": int, "result of get (close)": str})
    assert ej.restore(vm.snapshot(), named).run("return a, b") == (int, str)


@pytest.mark.parametrize("namesake", [close, Ticket().close, closer("account")])
@pytest.mark.parametrize("held", [Ticket().close, closer("ticket"), ej.deferred(close), lambda: "ticket"])
def test_a_namesake_is_never_bound(held, namesake):
    inputs = {"get": lambda: {"close": held}, "close": namesake, "<lambda>": lambda: 0}
    snapshot = snapshot_after("ticket = get()", inputs)
    with pytest.raises(ej.ConversionError, match="needs this host function") as caught:
        ej.restore(snapshot, inputs)
    assert caught.value.path == "result of get['close']"
    assert ej.restore(snapshot, inputs | {caught.value.path: held}).run("return ticket.close") is held


def test_a_path_among_the_globals_has_no_substitute():
    with pytest.raises(ej.ConversionError, match=r"^api\['close'\]: "):
        ej.restore(snapshot_after("", {"api": {"close": close}}), {"close": close})


def test_a_result_that_is_also_a_global_rebinds_with_it():
    ticket = Ticket()
    snapshot = snapshot_after("kept, get = get()", {"get": lambda: ticket.close, "finish": ticket.close})
    assert ej.restore(snapshot, {"finish": close}).run("return kept()") == "account"


def as_version_1(snapshot):
    """Takes the qualified names out."""
    is_host = lambda record: record.kind == Kind.HOST_FUNCTION  # noqa: E731
    return encode([each._replace(values=each.values[:2]) if is_host(each) else each for each in records_of(snapshot)])


def test_version_1_has_only_the_bare_name_of_a_result():
    snapshot = as_version_1(snapshot_after("kept, get = get()", {"get": lambda: close}))
    assert ej.restore(snapshot, {"close": close}).run("return kept") is close
    with pytest.raises(ej.ConversionError, match=r"^result of get: "):
        ej.restore(snapshot, {"close": print})
    inputs = {"get": lambda: Ticket().close, "close": close}
    with pytest.raises(ej.ConversionError, match=r"^result of get: "):
        ej.restore(as_version_1(snapshot_after("kept = get()", inputs)), inputs)


@pytest.mark.parametrize("make", [lambda: np.zeros(1), lambda: lambda: 0])
def test_two_things_of_one_name_are_not_saved_as_one(make):
    with pytest.raises(ej.ConversionError, match="result of get: the VM holds two"):
        snapshot_after("a, b = get(), get()", {"get": make})


def test_arrays_rebind_with_their_dtype_and_shape():
    snapshot = snapshot_after("row = x[2]", {"x": ej.writable(np.zeros((2, 3)))})
    array = np.zeros((3, 2)).T
    ej.restore(snapshot, {"x": ej.writable(array)}).run("row[3] = 5")
    assert array[1, 2] == 5
    for wrong in (None, array, ej.writable(array.T), ej.writable(array.astype("f4"))):
        with pytest.raises(ej.ConversionError, match=r"^x: "):
            ej.restore(snapshot, {"x": wrong})


def test_a_reply_may_come_before_or_after_the_snapshot():
    inputs = {"api": {"ask": ej.deferred(lambda: 0)}}
    vm = ej.VM(inputs)
    vm.start("return api.ask(function() return 2 end).n")
    vm.resume()
    after = ej.restore(vm.snapshot(), inputs)
    assert (after.pending.name, repr(after.pending.args[0])) == ("ask", "<Ember function>")
    for each in (vm, after):
        each.reply({"n": 1})
    before = ej.restore(vm.snapshot(), inputs)
    assert before.pending is None and before.resume() and after.resume() and before.result == after.result == 1


def test_half_a_character_of_output_is_kept():
    vm = ej.VM({"wait": ej.deferred(print)}, stdout=(output := io.StringIO()))
    vm.start(r"io.write('\xc3') wait() io.write('\xa9')")
    vm.resume()
    vm = ej.restore(vm.snapshot(), {"wait": print}, stdout=output)
    vm.reply()
    assert vm.resume() and output.getvalue() == "é"


def test_the_limits_are_the_callers():
    vm = ej.VM(limits=ej.Limits(fuel=None))
    vm.start("t = {} for i = 1, 3e4 do t[i] = {} end while true do end")
    vm.resume(fuel=5_000_000)
    snapshot = vm.snapshot()
    for kind, limit in (("fuel", 6_000_000), ("memory", 1 << 20), ("seconds", 0)):
        with pytest.raises(ej.LimitExceeded) as caught:
            ej.restore(snapshot, limits=ej.Limits(**{kind: limit})).resume()
        assert caught.value.kind == kind


@pytest.mark.parametrize("element", ["i", "'s' .. i", "function() return i end"])
def test_what_fitted_in_a_limit_is_restored_in_it(element):
    vm = ej.VM()
    vm.run(f"t = {{}} for i = 1, 5000 do t[i] = {element} end")
    vm.run("")
    assert ej.restore(vm.snapshot(), limits=ej.Limits(memory=vm.usage.memory + 20_000)).run("return #t") == 5000


def bombs(records):
    program = next(record for record in records if record.kind == Kind.PROGRAM)
    name = [REFERENCE, len(records)]
    yield seal(bytes(64 << 20))
    yield encode([*records, Record(Kind.TABLE, [0, 0, 0, 0, 1 << 30, 0], [0, 0])])
    yield encode([*records, *[Record(Kind.TABLE, [0, 0, 0, 0, 1 << 15, 0], [0, 0])] * 10_000])
    yield encode([*records, Record(Kind.STRING, [], [], bytes(1 << 19)), *[program._replace(values=name * 2)] * 100])
    yield encode([*records, *[Record(Kind.THREAD, [0, 4, 0], [0] * 4)] * 30_000])
    yield encode([*records, Record(Kind.THREAD, [0, 4, 0], [0] * 400_000)])


def test_a_small_snapshot_cannot_take_much_memory():
    for bomb in bombs(records_of(ej.VM().snapshot())):
        tracemalloc.start()
        try:
            with pytest.raises(ej.LimitExceeded, match="memory"):
                ej.restore(bomb, limits=ej.Limits(memory=1 << 20))
            assert tracemalloc.get_traced_memory()[1] < 12 << 20
        finally:
            tracemalloc.stop()


def test_damage_is_named():
    snapshot = ej.VM().snapshot()
    cases = {
        "not an emberjit snapshot": (b"", b"\x80\x04pickle", ej.compile("").to_bytes()),
        "cut short": (snapshot[:5], snapshot[:-1], snapshot + b"x", seal(b"")),
        "format version 3": (snapshot[:8] + b"\3" + snapshot[9:],),
    }
    for complaint, inputs in cases.items():
        for data in inputs:
            with pytest.raises(ej.VerifyError, match=complaint):
                ej.restore(data)


@pytest.mark.parametrize(
    ("extra", "complaint"),
    [
        ([Record(Kind.TABLE, [0, 0, 0, 0, 0, 2], [0, 0, 3, 9, 2, 0, 3, 9, 0, 0])], "bad key"),
        ([Record(Kind.TABLE, [0, 0, 0, 0, 0, 1], [0, 0, 3, 1, 2, 0])], "bad key"),
        ([Record(Kind.TABLE, [0, 0, 0, 0, 0, 1], [0, 0, 4, 0, 2, 0])], "bad key"),
        ([Record(Kind.TABLE, [0, 0, 0, 0, 0, 0], [3, 4096])], "metatable"),
        ([Record(Kind.CELL, [7], [0, 0])] * 5, "share an identity"),
        ([Record(Kind.CELL, [0], [REFERENCE, 0])], "no record"),
        ([Record(Kind.BOUND, [0], [], b"_gate")], "wrong number of fields"),
        ([Record(Kind.SERVICE, [0], [], b"_open")], "embedded VM lacks"),
        ([Record(Kind.BOUND, [0], [3, 1 << 40], b"_host_call")], "embedded VM lacks"),
        *[([Record(Kind.BUILTIN, [], [], name.encode())], "embedded VM lacks") for name in sorted(WITHHELD)],
    ],
)
def test_forged_records(extra, complaint):
    with pytest.raises(ej.VerifyError, match=complaint):
        ej.restore(encode(records_of(ej.VM().snapshot()) + extra))


def test_a_snapshot_may_name_a_built_in_by_its_former_name():
    saved = ej.VM()
    saved.run("renamed = math.ult")
    records = [
        record._replace(text=b"_twin") if (record.kind, record.text) == (Kind.BUILTIN, b"math.ult") else record
        for record in records_of(saved.snapshot())
    ]
    with pytest.raises(ej.ScriptError, match="a number value cannot have a fallback"):
        ej.restore(encode(records)).run("renamed(1, 2)")


def test_whatever_only_the_command_line_uses_is_withheld():
    uses = {path.stem: set(re.findall(r"private\.(\w+)", path.read_text())) for path in LIBRARY.glob("*.ember")}
    names = {f"_{name}" for name in uses.pop("standalone").difference(*uses.values())}
    trusting = {"_host_call", "_set_userdata_metatable"}
    assert names & set(ej.VM()._driver.memory.kernels.builtin_names) == WITHHELD - trusting


def test_the_command_lines_vm_cannot_be_carried_over(tmp_path):
    with pytest.raises(ej.VerifyError):
        ej.restore(StandaloneVM(None, [], tmp_path).snapshot())


def test_altered_snapshots_are_refused_or_run_safely():
    fuzzer = Path(__file__).with_name("fuzz_snapshots.py")
    finished = subprocess.run([sys.executable, fuzzer, "0", "500"], capture_output=True, text=True)
    last_line = finished.stdout.splitlines()[-1]
    assert finished.returncode == 0, f"seed {last_line}\n{finished.stderr}"
    assert min(map(int, re.findall(r"\d+", last_line))) > 100


def test_long_strings_keep_the_addresses_that_they_have_shown():
    vm = ej.VM()
    vm.run("one, other = ('x'):rep(50), ('x'):rep(50)")
    vm.run("function show() return ('%p'):format(one), ('%p'):format(other) end")
    shown = vm.call("show")
    restored = ej.restore(vm.snapshot())
    assert shown[0] != shown[1] and restored.call("show") == shown


def defined_by_exec(answer):
    scope = {"__name__": __name__, "ANSWER": answer}
    exec("def close(): return ANSWER", scope)
    return scope["close"]


def wrapper_and_wrapped():
    def close():
        return 2

    @functools.wraps(close)
    def wrapper():
        return 1

    return wrapper, close


@pytest.mark.parametrize(("held", "namesake"), [(defined_by_exec(1), defined_by_exec(2)), wrapper_and_wrapped()])
def test_a_function_is_not_found_by_a_borrowed_name(held, namesake):
    inputs = {"get": lambda: held, "close": namesake}
    vm = ej.VM(inputs)
    vm.run("held = get()")
    with pytest.raises(ej.ConversionError, match="result of get"):
        ej.restore(vm.snapshot(), inputs)
