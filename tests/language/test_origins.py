"""Lines and variable names for runtime errors, compared with PUC Lua's messages."""

import random
import re
from pathlib import Path

import pytest
from lupa import lua54

import emberc
import emberjit as ej
from emberc.bytecode import opcodes as op
from emberjit.runtime.diagnostics.origins import Origins

# Source that fails at the last instruction with this opcode, and the operand to blame.
FAILURES = [
    ("local x\nreturn x.y", op.GET_FIELD, 0),
    ("local x\nlocal function f() return x end\nreturn #x", op.LEN, 0),
    ("local u\nreturn (function()\nreturn -u end)()", op.NEG, 0),
    ("local a = 1\nreturn a\n+\nmissing", op.ADD, 1),
    ("local t = {}\nt.tax.rate =\n1", op.SET_FIELD, 0),
    ("local t, k = {}, 'x'\nreturn t[k].y", op.GET_FIELD, 0),
    ("local t = {}\nreturn t[1000].y", op.GET_FIELD, 0),
    ("local t = {}\nreturn t[1].y", op.GET_FIELD, 0),
    ("local t = {}\nt:m(1, a and b or c, {1, x = 2})", op.CALL, 0),
    ("local t\nt\n:m()", op.GET_METHOD, 0),
    ("return missing(...)", op.TAIL_CALL_OPEN, 0),
    ("return 'a' ..\nmissing ..\n'b'", op.CONCAT, 1),
    ("return ('abc')()", op.TAIL_CALL, 0),
    ("local _ENV = {}\nreturn x.y", op.GET_FIELD, 0),
    ("return _ENV.x.y", op.GET_FIELD, 0),
    ("_ENV = nil\nreturn x", op.GET_GLOBAL, 0),
    ("local t = {}\nt.a.b, t.c = 1, 2", op.SET_FIELD, 0),
    ("return (a or b).c", op.GET_FIELD, 0),
    ("return (a and b) + 1", op.ADD, 0),
    ("return (print == 1).c", op.GET_FIELD, 0),
    ("do local old end\nreturn type(1)()", op.TAIL_CALL, 0),
    ("for k in\n3\ndo\nend", op.FOR_IN_CALL, 0),
    ("function a.b()\nend", op.SET_FIELD, 0),
]


def origins_in(program, function):
    driver = ej.VM()._driver
    return Origins(driver.memory.kernels, driver.code_of(program), function)


@pytest.mark.parametrize(("source", "opcode", "operand"), FAILURES)
def test_lines_and_names_are_puc_luas(source, opcode, operand):
    message = lua54.LuaRuntime().eval("function(s) return (select(2, pcall(load(s, '=test')))) end")(source)
    named = re.search(r"\(([a-z ]+) '(.*)'\)$", message)
    program = emberc.compile(source.encode(), "test")
    offset = max(offset for offset, word in enumerate(program.code.tolist()) if word & 0xFF == opcode)
    function = max(number for number, each in enumerate(program.functions) if each.start <= offset)
    assert origins_in(program, function).operand(offset, operand) == (named and named.groups())
    assert message.startswith(f"test:{program.lines[offset]}:")


def test_any_operand_of_any_instruction_can_be_asked_about():
    kinds = set()
    for path in sorted((Path(__file__).parents[1] / "compiler" / "programs").glob("*.lua")):
        program = emberc.compile(path.read_bytes(), "test")
        for number, function in enumerate(program.functions):
            origins = origins_in(program, number)
            for offset in range(function.start, function.end):
                kinds |= {(origins.operand(offset, operand) or [None])[0] for operand in range(-1, 4)}
    assert kinds == {None, "local", "global", "field", "method", "upvalue", "constant", "for iterator"}


def expression(generator, depth):
    """Makes an expression of the kinds that decide whether a value has a name. It never fails by itself."""
    if depth == 0:
        return generator.choice(["t", "g", "t.t", "t[key]", "t:get()"])
    x, y, z = (expression(generator, generator.randrange(depth)) for _ in range(3))
    forms = [f"({x} or {y})", f"({x} and {y})", f"({x} and {y} or {z})", f"(not {x} and {y} or {z})", f"{x}.t"]
    return generator.choice([*forms, f"{x}:get({y})", f"{x}[{y} and key]"])


@pytest.mark.parametrize("seed", range(4))
def test_names_among_ands_and_ors_are_puc_luas(agreed, seed):
    generator = random.Random(seed)
    uses = ["return {}.no.x", "return 1 + {}", "return {} .. 'a'", "{}()", "{}:no({})", "return #({} and {}.no)"]
    bodies = (generator.choice(uses).format(expression(generator, 3), expression(generator, 2)) for _ in range(40))
    outcome = agreed(
        "local t, key = {}, 't' t.t, g = t, t function t:get() return self end\n"
        + "\n".join(f"print(pcall(function() local t = t if key then ; {body} end end))" for body in bodies)
    )
    assert len(outcome.lines) == 40


def fuel_of_error(before="t.x = t.y", after="", arguments=""):
    vm = ej.VM()
    vm.run(f"function f(t, never) if never then {before} end t.missing(never and {{ {arguments} }}) {after} end")
    vm.run("pcall(f, {})")
    return vm.usage.fuel


def test_an_error_costs_little_unless_its_search_is_long():
    least = fuel_of_error()
    assert least < 100
    assert fuel_of_error(before="t.x = t.y " * 5000) == fuel_of_error(after="do local x end " * 5000) == least
    assert 1000 < fuel_of_error(before="do local x end " * 5000) - least < 5000
    assert 1000 < fuel_of_error(arguments="t.x, " * 2500) - least < 5000
