import contextlib
import threading

import pytest

import emberc
import emberjit
from emberc import limits
from emberkit.workspace.jobs import OutOfRoom, finish

NESTINGS = {
    "parentheses": ("x = ", "(", "1", ")"),
    "calls": ("x = ", "f(", "1", ")"),
    "methods": ("x = ", "o:m{", "", "}"),
    "keys": ("x = ", "{1, [1] = ", "1", "}"),
    "records": ("x = ", "{" + "".join(f"k{index} = 1, " for index in range(31)) + "last = ", "1", "}"),
    "indices": ("x = ", "t[", "1", "]"),
    "unary": ("x = ", "- ", "y", ""),
    "power": ("x = ", "y ^ ", "y", ""),
    "concatenation": ("x = ", "y .. ", "y", ""),
    "conditions": ("x = ", "f{[", "y", "] = 1} == 1 and y or y"),
    "blocks": ("", "do ", "", " end"),
    "branches": ("", "if x then ", "", " end"),
    "loops": ("", "while x do ", "", " end"),
    "functions": ("local u ", "function f() ", "u = 1", " end"),
    "targets": ("x", ", x", " = 1", ""),
}
LENGTH = 10_000
CHAINS = {
    "sum": "return x" + " + x" * LENGTH,
    "comparisons": "return x" + " == x" * LENGTH,
    "and-or": "return x" + " and x or x" * LENGTH,
    "condition": "if x" + " or x and x" * LENGTH + " then end",
    "fields": "return x" + ".y[1]" * LENGTH,
    "calls": "x" + "():m''" * LENGTH,
    "function name": "function x" + ".y" * LENGTH + "() end",
    "elseifs": "if x then" + " elseif x then f()" * 5000 + " end",
    "table": "return {" + "".join(f"{index}.5," for index in range(200_000)) + "}",
    "gotos": "".join(f"goto l{n} " for n in range(LENGTH)) + "".join(f"::l{n}:: " for n in range(LENGTH)),
    "numerals": f"return {'9' * 500_000}, 0x{'f' * 500_000}, 0.{'1' * 500_000}, 0x1.{'1' * 500_000}",
    "comments": "--[=\n" * 100_000,
    "escapes": "return '" + r"\n\z " * 100_000 + "'",
}
REPETITIONS = {
    "spaces": (b"", b" ", b""),
    "line endings": (b"", b"\r\n", b""),
    "first line": (b"#", b"x", b""),
    "comment": (b"--", b"x", b""),
    "zeros in a comment": (b"--", b"\0", b""),
    "long comment": (b"--[[", b"]=", b"]]"),
    "bracket": (b"x = [", b"=", b""),
    "long string": (b"x = [[", b"ab\r", b"]]"),
    "string": (b"x = '", b"x", b"'"),
    "escapes": (b"x = '", b"\\65", b"'"),
    "code point": (b"x = '\\u{", b"0", b"}'"),
    "name": (b"x = ", b"y", b""),
    "numeral": (b"x = 0.", b"1", b""),
    "lines before a fault": (b"", b"\n", b"@"),
    "fields": (b"return x", b".y", b""),
    "calls": (b"x", b"()", b""),
    "sum": (b"return x", b"+x", b""),
    "function name": (b"function x", b".y", b"() end"),
    "items": (b"return {", b"x,", b"[1]=1}"),
    "gotos": (b"", b"goto a ", b"::a::"),
    "labels": (b"", b"do ::a:: goto a end ", b""),
    "locals": (b"", b"do local a, b, c end ", b""),
    "functions": (b"local u ", b"function f() u = 1 end ", b""),
}
"""Each is a start, a piece to repeat, and an end."""


def nested(kind, levels):
    start, opening, middle, closing = NESTINGS[kind]
    return (start + opening * levels + middle + closing * levels).encode()


def test_nesting_up_to_the_limit_compiles_on_a_small_stack():
    def work():
        compiled.extend(emberc.compile(source, "test").packed for source in sources)

    sources, compiled = [nested(kind, limits.MAX_NESTING - 3) for kind in NESTINGS], []
    expected = [emberc.compile(source, "test").packed for source in sources]
    usual = threading.stack_size(128 << 10)
    try:
        (thread := threading.Thread(target=work)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert compiled == expected


@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting_past_the_limit_is_refused(kind):
    with pytest.raises(emberc.CompileError, match=r"too many nested levels \(limit is 200\)"):
        emberc.compile(nested(kind, 1000), "test")


def pauses_in(source):
    pauses = []
    with contextlib.suppress(emberc.CompileError):
        finish(emberc.compile_steps(source, "test"), lambda: pauses.append(1))
    return len(pauses)


@pytest.mark.parametrize("kind", REPETITIONS)
def test_a_compile_pauses_in_proportion_to_its_source(kind):
    start, piece, end = REPETITIONS[kind]
    fewer, more = (pauses_in(start + piece * (size // len(piece)) + end) for size in (1 << 20, 1 << 22))
    # A job that outgrows its first workspace starts again, so the counts are not exactly in proportion.
    assert 1 <= fewer and 2 * fewer <= more <= 8 * (fewer + 1)


@pytest.mark.parametrize("kind", REPETITIONS)
def test_a_compile_takes_memory_in_proportion_to_its_source(kind):
    start, piece, end = REPETITIONS[kind]
    source = start + piece * (100_000 // len(piece)) + end
    with contextlib.suppress(emberc.CompileError):
        assert finish(emberc.compile_steps(source, "test", most_bytes=120 * len(source))).source == source


def test_upvalues_count_against_the_memory_of_a_compile():
    names = ",".join(f"v{index}" for index in range(190))
    source = f"local {names} " + ("function f() " * 190 + f"return {names}" + " end " * 190) * 10
    assert len(emberc.compile(source.encode(), "test").functions[-1].captures) == 190
    with pytest.raises(OutOfRoom):
        finish(emberc.compile_steps(source.encode(), "test", most_bytes=4 << 20))


def test_a_name_is_stored_once_however_often_it_is_captured():
    name = b"n" * 100_000
    source = b"local " + name + b" function f() " * 150 + b"return " + name + b" end" * 150
    program = emberc.compile(source, "test")
    assert len(program.packed) < 2 * len(name)
    assert len({id(function.captures[-1].name) for function in program.functions[1:]}) == 1


def test_an_error_unpacks_only_the_functions_on_the_stack():
    program = emberc.compile(b"local t = {} " + b"function f() return t end " * 100 + b"return t.x.y", "test")
    with pytest.raises(emberjit.ScriptError, match="field 'x'"):
        emberjit.run(program)
    assert "functions" not in vars(program)
    assert tuple(map(program.function, range(101))) == program.functions
    with pytest.raises(IndexError):
        program.function(101)


@pytest.mark.parametrize("kind", CHAINS)
def test_long_chains_need_no_recursion(kind):
    assert emberc.compile(CHAINS[kind].encode(), "test").max_depths[0] <= 51


@pytest.mark.parametrize("start", [b"x = [[", b"--[==[", b"x = '", b"x = [" + b"=" * 100_000 + b"["])
def test_long_unfinished_tokens(start):
    with pytest.raises(emberc.CompileError, match="unfinished"):
        emberc.compile(start + b"[[]=" * 500_000, "test")


def test_upvalues(syntax_error):
    def source(count):
        names = [f"v{index}" for index in range(count)]
        outer, inner = ", ".join(names[:150]), ", ".join(names[150:])
        innermost = f"function() return {'+'.join(names)} end"
        return f"local {outer} return function() local {inner} return {innermost} end"

    assert len(emberc.compile(source(255).encode(), "test").functions[2].captures) == 255
    with pytest.raises(emberc.CompileError) as caught:
        emberc.compile(source(256).encode(), "test")
    assert caught.value.brief.encode() == syntax_error(source(256).encode())


def test_slots():
    assert emberc.compile(b"f(" + b"1, " * 254 + b"1)", "test").max_depths == [256]
    for source in (b"f(" + b"1, " * 255 + b"1)", (b"f(" + b"1, " * 200) * 30 + b"1" + b")" * 30):
        with pytest.raises(emberc.CompileError, match="too many registers"):
            emberc.compile(source, "test")


def test_source_size():
    with pytest.raises(emberc.CompileError, match="source is too large"):
        emberc.compile(bytes(limits.MAX_SOURCE_BYTES + 1), "test")
