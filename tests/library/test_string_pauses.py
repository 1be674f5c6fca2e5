"""String functions under pauses, collections and limits."""

import struct

import pytest
from string_checks import run_in_slices, stressed_vm

import emberjit as ej
from emberjit.abi.codes import BUILTIN, BUILTIN_RESUME_SEARCH, BUILTIN_RESUME_SUBSTITUTION

SEARCHES = [
    "return ('a'):rep(9):find('(a*)(a-)a*()b')",
    "return (('ab'):rep(30) .. 'c'):match('(.-)([ab]?)(b*)%f[c](c)$')",
    "return (('a'):rep(200) .. 'ba'):find(('a'):rep(100) .. 'ba', 1, true)",
    "return ('((a)(b) '):rep(20):match('(%b()) %(%(a.*%1 $')",
    "return ('ab'):rep(9000):find('^[' .. ('x'):rep(40) .. 'ab]+()')",
    "return ('ab'):rep(30):match(('(.)'):rep(32))",
    "local all = '' for k, v in ('key = value; '):rep(9):gmatch('(%w+) = (%w+)') do all = all .. v .. k end return all",
    "return ('one two three '):rep(9):gsub('(%a)(%a*)()', '%2%1%3')",
    "return ('one two three '):rep(9):gsub('%a*', { one = 1, three = ('3'):rep(50) })",
    "return (('k'):rep(45) .. ' '):rep(9):gsub('%a+', { [('k'):rep(45)] = 'long' })",
    "return ('one two three '):rep(9):gsub('(%a)(%a+)', function(a, b) return a ~= 'o' and b:upper() .. a end)",
    "return pcall(string.gsub, ('word '):rep(50) .. 'bad', '%a+', { word = ('w'):rep(30), bad = {} })",
    "return pcall(string.find, ('a'):rep(50) .. 'b', 'a-b[')",
]
OTHERS = [
    "return ('%5s|%-8.3f|%q|%d|%.2s'):format(12, 2.5, 'a\\n', '7', 1234.5), ('x'):rep(50, 1), ('Ab'):rep(30):upper()",
    "return ('%s %5s %d'):format(setmetatable({}, { __tostring = function() return 'it' end }), 1.5, 3)",
    "return string.unpack('s1zc3i2d', string.pack('s1zc3i2d', 'first', 12.5, 'ab', '3', 1))",
    "return string.unpack(('s1'):rep(40), ('\\2ab\\1c'):rep(20))",
    "return utf8.char(utf8.codepoint(('é€'):rep(30), 1, -1)), string.char(('abc'):rep(30):byte(1, -1)):reverse()",
    "return select(2, pcall(string.format, '%y', 1)), select(2, pcall(function() return 'a' * 2 end))",
]


def uncut(source):
    vm = ej.VM()
    return vm.run(source), vm.usage.fuel


@pytest.mark.parametrize("source", SEARCHES)
def test_a_search_pauses_without_changing_its_result_or_fuel(source):
    expected = uncut(source)
    for fuel in (0, 1, 7, 50, 333):
        assert run_in_slices(ej.VM(), source, fuel)[:2] == expected
    assert run_in_slices(ej.VM(), source, 1)[2] > 15


@pytest.mark.parametrize("source", SEARCHES + OTHERS)
def test_collections_change_neither_result_nor_fuel(source):
    expected = uncut(source)
    for fuel in (None, 11):
        vm = stressed_vm()
        before = vm._driver.memory.state.collections
        assert run_in_slices(vm, source, fuel)[:2] == expected
        assert vm._driver.memory.state.collections > before + 1


def test_a_fork_finishes_a_paused_substitution_on_its_own():
    vm = ej.VM()
    vm.start("return ('ab '):rep(500):gsub('(a)(b)', '%2%1')")
    assert not vm.resume(fuel=2000)
    child = vm.fork()
    assert vm.resume() and child.resume()
    assert vm.result == child.result == ("ba " * 500, 500)


@pytest.mark.parametrize("function", ["match(pattern)", "gsub(pattern, '%2%1')", "gsub(pattern, string.len)"])
def test_a_damaged_paused_search_is_refused_or_harmless(function):
    paused = ej.VM(limits=ej.Limits(fuel=200_000))
    paused.start(f"local pattern = '(a*)([ab]-)a*c' return ('a'):rep(14):rep(2, 'dc'):{function}")
    paused.resume(fuel=300)
    state = paused._driver.memory.state
    assert state.callee.tag == BUILTIN
    assert state.callee.integer in (BUILTIN_RESUME_SEARCH, BUILTIN_RESUME_SUBSTITUTION)
    saved, refusals = (state.top - 1).string, 0
    for offset in range(saved.text.offset, saved.text.offset + saved.length, 8):
        for number in (-(2**63), -2, -1, 0, 3, 25, 2**31, 2**63 - 1):
            vm = paused.fork()
            struct.pack_into("q", vm._driver.memory.view, offset, number)
            try:
                vm.resume()
            except ej.ScriptError as error:
                refusals += "damaged" in str(error)
    assert refusals > saved.length // 8


@pytest.mark.parametrize(
    "source",
    [
        "return ('x'):rep(1e9)",
        "return ('a'):rep(50):match(('a-'):rep(25) .. '%d')",
        "return ('a'):rep(1e6):find('[' .. ('b'):rep(1e6) .. 'a]*c')",
        "return ('a'):rep(1e6):find('[' .. ('b'):rep(1e6) .. ']')",
        "return ('a'):rep(1e6):find('%f[' .. ('b'):rep(1e6) .. ']')",
        "return ('('):rep(1e6):find('%b()')",
        "return ('a'):rep(1e6):find('(a*)%1%d')",
        "return ('a'):rep(2e6):find(('a'):rep(1e6) .. 'ba', 1, true)",
        "return ('a'):rep(1e6):gsub('', ('%0'):rep(1e6))",
        "return ('a'):rep(1e4):gsub('.', ('b'):rep(1e4))",
        "for _ in ('a'):rep(1e6):gmatch('.-b') do end",
        "local big = ('b'):rep(1e6) while true do pcall(string.gsub, 'aaac', '.', { a = big, c = {} }) end",
        "local big = ('b'):rep(1e6) while true do pcall(string.format, '%s%s%d', big, big, big) end",
        "return string.format(('%.1s'):rep(1e5), copies(('b'):rep(4e6)))",
        "return string.format(('%.99f'):rep(1e5), copies(1e308))",
        "return string.char(copies((' '):rep(4e6) .. 1))",
        "return string.pack(('b'):rep(1e5), copies((' '):rep(4e6) .. 1))",
        "local text = ('\\x80'):rep(4e6) while true do utf8.offset(text, 0, -1) end",
    ],
)
def test_endless_work_reaches_a_limit(source):
    copies = "local function copies(x) local all = {} for i = 1, 1e5 do all[i] = x end return table.unpack(all) end "
    with pytest.raises(ej.LimitExceeded):
        ej.run(copies + source, limits=ej.Limits(fuel=3_000_000, memory=32 << 20))


@pytest.mark.parametrize(
    "expression",
    [
        "('ab'):rep(1 << 30)",
        "('ab'):rep(math.maxinteger, 'c')",
        "(''):rep(math.maxinteger, 'c')",
        "('a'):rep(3000):gsub('.', { a = ('b'):rep(1e6) })",
        "('a'):rep(3000):gsub('.', ('b'):rep(1e6))",
        "('a'):rep(1e6):gsub('.+', ('%0'):rep(3000))",
        "string.pack('c2000000000c2000000000', '', '')",
    ],
)
def test_a_huge_result_is_an_error_before_it_is_a_limit(expression):
    source = f"return pcall(function() return {expression} end)"
    for fuel in (None, 1000):
        vm = ej.VM(limits=ej.Limits(fuel=20_000_000, memory=32 << 20))
        assert run_in_slices(vm, source, fuel)[0] == (False, "script:1: resulting string too large")
