"""Code that spans lines reports the same lines as in PUC Lua, wherever the line breaks fall."""

import io
import random

import pytest

import emberjit as ej

# Every operation on `spy` prints the line that is running. One of them gives nil, so that a later one fails.
SPY = """
local meta, countdown, print, getinfo = {}, 0, print, debug.getinfo
local spy = setmetatable({}, meta)
local events = "index newindex call add sub mul div mod pow idiv band shl concat unm bnot len lt le close"
for event in events:gmatch "%a+" do
  meta["__" .. event] = function()
    local caller = getinfo(2, "l")
    print(event, caller and caller.currentline)
    countdown = countdown - 1
    if countdown ~= 0 then return spy end
  end
end
local function report(message) print(message, getinfo(2, "l").currentline) end
local function try(body)
  for steps = 0, 6 do
    countdown = steps * steps
    xpcall(body, report, spy, spy)
  end
end
local xpcall, up, _ENV = xpcall, spy, spy
"""

GRAMMAR = {
    "PREFIX": ["a", "up", "global", "global", "( VALUE )", "TARGET", "TARGET", "CALL"],
    "TARGET": ["global", "PREFIX . field", "PREFIX . field", "PREFIX [ VALUE ]", "PREFIX [ 1 ]", "PREFIX [ 'key' ]"],
    "CALL": ["PREFIX ARGUMENTS", "PREFIX : method ARGUMENTS"],
    "ARGUMENTS": ["( )", "( LIST )", "( LIST )", "'text'", "[[two\nlines]]", "TABLE"],
    "TABLE": ["{ }", "{ ITEM }", "{ ITEM , ITEM }", "{ ITEM ; ITEM , }"],
    "ITEM": ["ANY", "ANY", "name = ANY", "[ VALUE ] = ANY"],
    "LIST": ["ANY", "ANY , LIST"],
    "ANY": ["VALUE", "VALUE", "VALUE", "TABLE", "not VALUE", "VALUE COMPARE VALUE", "1 COMPARE VALUE", "..."],
    "VALUE": ["PREFIX"] * 6 + ["VALUE JOIN VALUE"] * 2 + ["VALUE JOIN 2", "2 JOIN VALUE", "SIGN VALUE", "nil or VALUE"],
    "JOIN": ["+", "-", "*", "/", "%", "^", "//", "&", "<<", "..", "..", "and", "or"],
    "COMPARE": ["<", "<=", ">", ">=", "=="],
    "SIGN": ["-", "~", "#"],
    "CLOSING": ["local c < close > = VALUE ;"],
    "STATEMENT": [
        "CALL",
        "TARGET = LIST",
        "TARGET , TARGET = LIST",
        "local x , y = LIST",
        "local _ENV = VALUE ; STATEMENT",
        "function global ( ) end",
        "function global . field : method ( ) end",
        "if ANY then STATEMENT ; elseif ANY then STATEMENT ; end",
        "do CLOSING STATEMENT end",
        "do CLOSING return LIST ; end",
        "do return LIST end",
        "while ANY do CLOSING break end",
        "while a do CLOSING if ANY then break end break ; end",
        "repeat CLOSING until VALUE or a",
        "repeat CLOSING break until ANY",
        "for i = VALUE , VALUE do end",
        "for i = 1 , 2 , ANY do end",
        "for i = 1 , 2 do CLOSING if ANY then break end end",
        "for k in VALUE , VALUE , nil , VALUE do CLOSING break end",
        "for k in VALUE , nil , nil , a do goto out end",
        "do do CLOSING goto on end ; :: on :: ; end",
        "do CLOSING goto on ; :: on :: ; end",
        "do local again = a :: back :: CLOSING if again then again = nil goto back end end",
    ],
    "BODY": ["do STATEMENT ; STATEMENT end :: out :: ; CLOSING", "do STATEMENT end :: out :: CLOSING :: last ::"],
}
DEEPEST = 7


def tokens(rng, symbol, depth=0):
    """Past a depth it takes each symbol's first form, which leads to no recursion."""
    if symbol not in GRAMMAR:
        return [symbol]
    form = rng.choice(GRAMMAR[symbol]) if depth < DEEPEST else GRAMMAR[symbol][0]
    return [token for part in form.split(" ") for token in tokens(rng, part, depth + 1)]


def scattered_program(seed):
    rng = random.Random(seed)
    bodies = ("".join(token + rng.choice(" \n\n") for token in tokens(rng, "BODY")) for _ in range(20))
    return SPY + "".join(f"try(function(a, ...) {body} end)\n" for body in bodies)


@pytest.mark.parametrize("seed", range(10))
def test_operations_and_errors_report_the_lines_of_puc_lua(puc_lua, seed):
    source = scattered_program(seed)
    output = io.StringIO()
    ej.run(ej.compile(source, name="test"), stdout=output)
    assert output.getvalue().splitlines() == puc_lua(source).lines


def test_a_traceback_has_the_line_of_each_call_in_a_chain():
    source = "local chain = {}\nfunction chain:on() return self end\nfunction chain:fail()\nerror\n'no'\nend\n"
    with pytest.raises(ej.ScriptError) as caught:
        ej.run(source + "chain\n:on()\n:fail()\n:on()")
    assert caught.value.line == 5
    assert [frame.line for frame in caught.value.frames if frame.file] == [5, 9]
