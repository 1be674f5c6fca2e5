"""The stack, register and accumulator machines must be indistinguishable from the interpreter."""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import emberjit as ej
from emberjit.lab.machines.designs import instructions_of, operations_of, translate
from emberjit.lab.machines.loops.forms import REGISTER_FORMS
from emberjit.policy import DESIGNS

TESTS = Path(__file__).parent.parent
CORPUS = {path.relative_to(TESTS).as_posix(): path for path in sorted((TESTS / "language").rglob("*.ember"))}
SAMPLE = list(CORPUS)[::4]
LIMITS = ej.Limits(fuel=50_000_000, depth=1000)

# Values wait in the accumulator, or in no register at all, while calls, metamethods and collections come between.
BUSY = ej.compile(
    """
    local meta = {}
    local function box(n) return setmetatable({ n = n }, meta) end
    local function open(x) return type(x) == "table" and x.n or x end
    function meta.__add(x, y) return box(open(x) + open(y)) end
    function meta.__unm(x) return box(-x.n) end
    function meta.__bnot(x) return box(~x.n) end
    function meta.__lt(x, y) return open(x) < open(y) end
    function meta.__concat(x, y) return open(x) .. "," .. open(y) end
    function meta.__index(_, key) return key .. "?" end
    local function list(...) return { ... } end
    local next_square = coroutine.wrap(function() for i = 1, 9 do coroutine.yield(i * i) end end)
    for i = 1, 3 do
      local copy, made = i, box(i)
      local total = 1 + -(made + 2) + ~box(copy)
      local either = made.missing and box(5) or box(6)
      total = either > total and total + next_square() or nil
      if total ~= nil and 2 < either then list(i, total)[1] = either end
      print(total.n, either .. made, #list(box(1), list(2, 3)), (made > 1) == (1 < made), made[i .. "th"])
      print(pcall(function() return -(list() + 1) end))
    end
    local words = { "pear", "fig", "apple" }
    table.sort(words, function(a, b) return #a < #b end)
    return table.concat(words, " ")
    """,
    name="busy",
)


@pytest.fixture(params=DESIGNS)
def design(request):
    return request.param


def outcome(program, engine, drive=ej.VM.run, limits=LIMITS):
    """`drive` may give another VM, which has finished the run."""
    output, message = io.BytesIO(), None
    vm = ej.VM(engine=engine, stdout=output, limits=limits)
    try:
        last = drive(vm, program)
        vm = last if isinstance(last, ej.VM) else vm
    except ej.ScriptError as error:
        message = str(error)
    return output.getvalue(), message, vm.usage.fuel


def always_collecting(vm, program):
    state = vm._driver.memory.state
    state.stress, state.heap_limit = True, state.free
    vm.run(program)


def always_pausing(vm, program):
    vm.start(program)
    for pauses in itertools.count():
        if vm.resume(fuel=pauses // 2000):
            break
        vm._driver.memory.collect()


def always_forking(vm, program):
    vm.start(program)
    while not vm.resume(fuel=0):
        vm = vm.fork()
    return vm


@pytest.mark.parametrize("name", SAMPLE)
def test_the_language(design, name):
    source = CORPUS[name].read_bytes()
    program, compared = ej.compile(source, name="test"), 2 if b"-- watches the collector" in source else 3
    expected = outcome(program, "interpreter")[:compared]
    for drive in (ej.VM.run, always_collecting, always_pausing):
        assert outcome(program, design, drive)[:compared] == expected


@pytest.mark.parametrize("drive", [ej.VM.run, always_collecting, always_pausing, always_forking])
def test_interruptions(design, drive):
    expected = outcome(BUSY, "interpreter")
    assert expected[1] is None
    assert outcome(BUSY, design, drive) == expected


def test_a_snapshot_moves_between_any_two_engines():
    engines = [*DESIGNS, "interpreter"]
    route = itertools.cycle(itertools.chain(*itertools.product(engines, repeat=2), engines[:1]))

    def always_moving(vm, program):
        vm.start(program)
        while not vm.resume(fuel=0):
            vm = ej.restore(vm.snapshot(), engine=next(route), stdout=vm._driver.output.stream, limits=LIMITS)
        return vm

    assert outcome(BUSY, "accumulator", always_moving) == outcome(BUSY, "interpreter")


def test_pauses_come_at_the_same_fuel(design):
    def pauses(engine):
        vm = ej.VM(engine=engine)
        vm.start("local function f(x) return x + 1 end local i = 0 repeat i = f(i) until i > 40 return i")
        return [vm.usage.fuel for _ in iter(lambda: vm.resume(fuel=7), True)], vm.result

    assert pauses(design) == pauses("interpreter")


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("while true do pcall(function() while true do end end) end", "fuel"),
        ("local list while true do list = { list, ('x'):rep(1000) } end", "memory"),
        ("local function down() return 1 + down() end down()", "depth"),
        ("while true do print('more') end", "output"),
    ],
)
def test_limits(design, source, kind):
    limits = ej.Limits(fuel=2_000_000, memory=1 << 20, depth=100, output=1000)
    with pytest.raises(ej.LimitExceeded) as caught:
        ej.run(source, engine=design, limits=limits, stdout=io.BytesIO())
    assert caught.value.kind == kind


def test_calls_to_and_from_the_host(design):
    vm = ej.VM({"apply": lambda function, x: function(x) * 2}, engine=design, modules={"half": "return 0.5"})
    vm.run("function area(w, h) return w * h * require('half') + apply(load('return ... + 1'), w) end")
    assert vm.call("area", 3, 4) == 14.0


def test_a_switch_runs_the_same_code():
    assert outcome(BUSY, ej.Machine("accumulator", "switch"), always_pausing) == outcome(BUSY, "interpreter")


def test_code_has_only_the_forms_that_its_loop_has():
    long_name = "x" * 50
    sources = [path.read_bytes() for path in CORPUS.values()] + [f"{long_name} = {long_name}"]
    programs = [ej.compile(source) for source in sources]

    def forms(design):
        images = (translate(design, program) for program in programs)
        return {each.form for image in images for function in operations_of(design, image) for each in function}

    assert forms("register") <= set(REGISTER_FORMS)
    assert forms("stack") <= {*REGISTER_FORMS, "NOTHING"}


def body(design, statement):
    program = ej.compile(f"local up return function(a, b, t) {statement} end")
    return [text for _, text in instructions_of(design, program)[1] if text != "RETURN_NONE"]


@pytest.mark.parametrize(
    ("statement", "register", "accumulator"),
    [
        ("a = b + 1", ["ADD_RI r0, r1, 1"], ["LDAR r1", "ADD_AI 1", "STAR r0"]),
        (
            "a = 1 - b",
            ["LOAD r3, 1", "SUB_RR r0, r3, r1"],
            ["LDA_CONSTANT 1", "STAR r3", "LDAR r1", "SUB_RA r3", "STAR r0"],
        ),
        (
            "t.x = a + b * b",
            ["MUL_RR r5, r1, r1", "ADD_RR r4, r0, r5", 'SET_FIELD_RR r2, "x", r4'],
            ["LDAR r1", "MUL_RA r1", "ADD_RA r0", 'STA_FIELD_R r2, "x"'],
        ),
        (
            "a = t.x b = b * a",
            ['GET_FIELD_R r0, r2, "x"', "MUL_RR r1, r1, r0"],
            ['LDA_FIELD_R r2, "x"', "STAR r0", "MUL_RA r1", "STAR r1"],
        ),
        (
            "a(b, t)",
            ["MOVE r4, r1", "MOVE r5, r2", "MOVE r3, r0", "CALL r3, r3.., 2, 0"],
            ["MOVE r4, r1", "MOVE r5, r2", "MOVE r3, r0", "CALL r3, r3.., 2, 0"],
        ),
        (
            "if a > b then a = b end",
            ["UNLESS_LT_RR r1, r0, to 2", "MOVE r0, r1"],
            ["LDAR r1", "GT_RA r0", "UNLESS_TRUE_A to 4", "MOVE r0, r1"],
        ),
        (
            "return a or b",
            ["OR r3, r0, to 2", "MOVE r3, r1", "RETURN_R r3"],
            ["LDAR r0", "IF_TRUE_A to 3", "LDAR r1", "RETURN_A"],
        ),
        (
            "return up[1]",
            ["GET_UPVALUE r3, u0", "GET_INDEX_RI r3, r3, 1", "RETURN_R r3"],
            ["LDA_UPVALUE u0", "STAR r3", "LDA_CONSTANT 1", "LDA_INDEX_RA r3", "RETURN_A"],
        ),
    ],
)
def test_each_design_has_its_own_style(statement, register, accumulator):
    assert (body("register", statement), body("accumulator", statement)) == (register, accumulator)


def test_a_bad_machine_is_refused():
    with pytest.raises(ValueError, match="design must be one of 'stack', 'register', 'accumulator', not 'tape'"):
        ej.Machine("tape")
    with pytest.raises(ValueError, match="dispatch must be one of 'goto', 'switch', not 'call'"):
        ej.Machine("stack", "call")


def test_counts_and_history_come_from_the_interpreter():
    source = "table.sort({ 2, 1 }, function(a, b) return a < b end) error('stop')"
    with pytest.raises(ej.ScriptError, match="stop") as caught:
        ej.run(source, engine="accumulator", history=5)
    assert caught.value.history is not None
    assert ej.count_instructions("return 1", engine="accumulator").by_opcode == {"LOAD_INT": 1, "RETURN": 1}


def test_the_core_does_not_import_the_machines():
    check = "import sys, emberjit.cli; emberjit.run('return 1'); print([m for m in sys.modules if '.lab' in m])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"
