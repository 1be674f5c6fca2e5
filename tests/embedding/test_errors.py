"""Errors say where, suggest what was meant, and pickle."""

import asyncio
import gc
import operator
import pickle
import sys
import threading
import weakref

import pytest

import emberjit as ej
from emberjit.runtime.memory import Memory


def failure(source, inputs=None, **options):
    with pytest.raises(ej.EmberError) as caught:
        ej.run(ej.compile(source, name="rule.ember"), inputs, **options)
    return caught.value


def test_the_family():
    assert all(issubclass(kind, ej.EmberError) for kind in (ej.CompileError, ej.VerifyError, ej.ConversionError))
    assert issubclass(ej.LimitExceeded, ej.ScriptError) and issubclass(ej.ScriptError, ej.EmberError)


def test_frames_cross_host_calls_and_coroutines():
    source = """local function inner()
        error({code = 7})
    end
    local function middle() back(inner) end
    coroutine.wrap(middle)()"""
    error = failure(source, {"back": lambda function: function()})
    assert (error.value, error.file, error.line) == ({"code": 7}, "rule.ember", 2)
    assert [frame.line for frame in error.frames] == [2, None, 4, 5]
    assert "    error({code = 7})\n" in str(error) and "rule.ember:4: in function 'middle'" in str(error)


def test_a_deep_stack_is_shown_briefly():
    error = failure("local function f() return 1 + f() end f()")
    assert error.kind == "depth" and len(error.frames) < 60 and "skipping" in str(error)


@pytest.mark.parametrize("depth", [5, 12, 13, 60])
def test_calls_that_are_left_out_are_counted(depth):
    error = failure(f"""
        local function f(n)
          if n == 0 then local _ = nil + 1 end
          table.sort({{ 1, 2, 3, 4, 5, 6, 7, 8, 9 }}, function() f(n - 1) end)
        end
        f({depth})""")
    assert sum(frame.skipped or 1 for frame in error.frames) == 3 * depth + 2


def test_a_huge_message_is_shown_briefly():
    error = failure("error(('x'):rep(1e6), 0)")
    assert len(error.value) == 10**6 and len(str(error)) < 20_000


@pytest.mark.parametrize(
    ("source", "meant"),
    [
        ("pritn(1)", "print"),
        ("return math.flor(1)", "floor"),
        ("return order.totl * 2", "total"),
        ("return 1 < order.Total", "total"),
        ("return ordr.total", "order"),
        ("local s = 'a' return s:uper()", "upper"),
        ("local o = setmetatable({}, {__index = order}) return (function() return o.totl .. '' end)()", "total"),
        ("coroutine.wrap(function() pritn(1) end)()", "print"),
        ("back(function() pritn(1) end)", "print"),
        ("zzzzzz()", None),
        ("pcall(function() pritn() end) error('other')", None),
    ],
)
def test_hints(source, meant):
    error = failure(source, {"order": {"total": 1}, "back": lambda function: function()})
    assert error.hint == (meant and f"did you mean '{meant}'?")
    assert ("did you mean" in str(error)) == bool(meant) and "did you mean" not in error.value


def test_calling_a_missing_function():
    vm = ej.VM()
    vm.run("function handle() end")
    with pytest.raises(ej.ScriptError, match="did you mean 'handle'"):
        vm.call("handel", 1)


@pytest.mark.parametrize(
    "source", ["x = = 1", "pritn()", "while true do end", "return {[{}] = 1}", "f({[{}] = 1})", "error()"]
)
def test_errors_pickle(source):
    with pytest.raises(ej.EmberError) as caught:
        ej.run(source, {"f": print}, limits=ej.Limits(fuel=10_000))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), vars(copy)) == (type(caught.value), str(caught.value), vars(caught.value))


def test_any_value_pickles():
    source = (
        "local t = {} for i = 1, 2e4 do t = {t} end local e = {deep = t, f = f, g = function() end} e.e = e error(e)"
    )
    error = failure(source, {"f": lambda: 0})
    value = pickle.loads(pickle.dumps(error)).value
    assert value["e"] is value and value["g"] == "<Ember function>" and "lambda" in value["f"]
    deep, depth = value["deep"], 0
    while deep:
        deep, depth = deep[0], depth + 1
    assert depth == 20_000 and "table value" in repr(error)


def test_a_value_that_python_has_no_form_for():
    assert failure("error({[{}] = 1})").value == "(error object is a table value)"


def error_object(body):
    return f"error(setmetatable({{code = 7}}, {{__tostring = function(self) calls = (calls or 0) + 1 {body} end}}))"


@pytest.mark.parametrize("route", ["{}", "back(function() {} end)", "coroutine.wrap(function() {} end)()"])
def test_an_error_object_words_itself_once(route):
    vm = ej.VM({"back": lambda function: function()})
    with pytest.raises(ej.ScriptError) as caught:
        vm.run(route.format(error_object("return 'code ' .. self.code")))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.message, error.value, error.line, vm.globals["calls"]) == ("code 7", {"code": 7}, 1, 1)
    assert str(error).startswith("code 7\n")


@pytest.mark.parametrize("body", ["error(self)", "return {}", "error({[{}] = 1})", "coroutine.yield()", "wait()"])
def test_an_error_object_that_cannot_word_itself(body):
    error = failure(error_object(body), {"wait": ej.deferred(print)})
    assert (error.message, error.value) == ("(error object is a table value)", {"code": 7})


def test_wording_an_error_is_within_the_limits():
    vm = ej.VM(limits=ej.Limits(fuel=10_000))
    with pytest.raises(ej.LimitExceeded):
        vm.run(error_object("while true do end"))
    assert vm.run("return calls") == 1


FAILURES = [
    "error('stop')",
    "pritn()",
    "while true do end",
    "local t = {} while true do t = {t} end",
    "fail()",
    "back(error)",
    "back(function() while true do end end)",
    "strange()",
    "back({[{}] = 1})",
    "wait()",
    "interrupt()",
    "return {[{}] = 1}",
    error_object("return 'stop'"),
]


def throw(error):
    raise error


@pytest.fixture
def heaps(monkeypatch):
    """Weak references to every array that a VM uses. Python's cycle collector is off meanwhile."""
    ej.run("")
    used, use = [], Memory._use
    monkeypatch.setattr(Memory, "_use", lambda self, array: (used.append(weakref.ref(array)), use(self, array)))
    gc.disable()
    yield used
    gc.enable()


def live_bytes(heaps):
    return sum(array.nbytes for reference in heaps if (array := reference()) is not None)


HOST = {
    "fail": lambda: 1 / 0,
    "back": operator.call,
    "strange": object,
    "wait": ej.deferred(print),
    "interrupt": lambda: throw(KeyboardInterrupt),
}
SMALL = ej.Limits(fuel=5_000_000, memory=4 << 20)
HOARD = "hoard = ('x'):rep(1 << 20) "


@pytest.mark.parametrize("source", FAILURES)
@pytest.mark.parametrize("run", [ej.VM.run, lambda vm, source: asyncio.run(caught_async(vm, source))])
def test_a_failed_vm_is_freed_at_once(heaps, run, source):
    try:
        run(ej.VM(HOST, limits=SMALL), HOARD + source)
    except (ej.EmberError, KeyboardInterrupt):
        pass
    assert heaps and live_bytes(heaps) == 0


async def caught_async(vm, source):
    try:
        await vm.run_async(source)
    except (ej.EmberError, KeyboardInterrupt):
        pass


@pytest.mark.parametrize("source", [each for each in FAILURES if "back(function" not in each])
def test_an_error_that_is_kept_holds_no_heap(heaps, source):
    """A host function's frame rightly keeps the VM of an Ember function that it was given."""
    with pytest.raises((ej.EmberError, KeyboardInterrupt)) as caught:
        ej.run(HOARD + source, HOST, limits=SMALL)
    assert caught.value.__traceback__ and live_bytes(heaps) < 1 << 16


def test_a_function_in_an_error_outlives_its_run():
    assert failure("local n = 5 error({retry = function() return n end})").value["retry"]() == 5


@pytest.mark.parametrize(
    "body",
    [
        "return t.missing.field",
        "t:missing()",
        "string.rep(t)",
        "table.insert(setmetatable({}, { __len = rawlen }), 5, 0)",
        "package.searchers[1](t)",
        "debug.getinfo(1, 'flnSrtuL')",
        "xpcall(error, debug.traceback)",
    ],
)
def test_no_python_runs_for_a_caught_error_or_for_debug(body):
    vm = ej.VM(engine="interpreter")
    vm.run(f"local t = {{}} function work(n) for _ = 1, n do pcall(function() {body} end) end end")
    vm.call("work", 2000)
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        vm.call("work", 2000)
    finally:
        sys.setprofile(None)
    assert len(calls) < 2000


def test_a_message_that_needs_a_larger_array():
    source = "local t = setmetatable({}, { __name = ('n'):rep(3e6) }) return select(2, pcall(function() t() end))"
    assert ej.run(ej.compile(source, name="s")) == f"s:1: attempt to call a {'n' * 3_000_000} value (upvalue 't')"
    vm = ej.VM(limits=ej.Limits(memory=4_000_000))
    with pytest.raises(ej.LimitExceeded, match="memory"):
        vm.run(source)
    assert vm.run("return pcall(next)") == (False, "bad argument #1 to 'next' (table expected, got no value)")


def test_a_later_runtime_error_has_no_cause_and_a_later_host_error_no_hint():
    def refuse():
        raise ej.HostError("attempt")

    assert failure("pcall(refuse) pritn()", {"refuse": refuse}).__cause__ is None
    source = "local function call(t) t.acton() end pcall(call, { action = 1 }) call({ action = 1, acton = refuse })"
    assert failure(source, {"refuse": refuse}).hint is None


def test_an_error_pickles_whatever_it_holds():
    lock = threading.Lock()
    with pytest.raises(ej.ScriptError) as caught:
        ej.run("error {coroutine.create(print), lock, 3}", {"lock": ej.expose(lock)})
    assert pickle.loads(pickle.dumps(caught.value)).value == ["<Ember coroutine>", repr(lock), 3]
