"""`load`, `require` and `package`."""

import lupa.lua54
import pytest

import emberjit as ej


@pytest.mark.parametrize(
    "source",
    [
        "return load('return 1 +')",
        "return load('x = ', '=name')",
        "return load('x x', '@' .. ('long/'):rep(30))",
        "return load('x x', '=' .. ('n'):rep(70))",
        "return load('\\nx x')",
        *(f"return load('x x' .. (' '):rep({length}))" for length in range(40, 44)),
        "return load('#!shell')",
        "return load('return 1', 'chunk', 'b')",
        "return load('\\27Lua', 'chunk', 't')",
        "return load('return ...')(1, 2)",
        "return load('return x', 'chunk', 't', { x = 5 })()",
        "return pcall(load('return x', 'chunk', 't', nil))",
        "local p = { 'return ', 4, '2' } return load(function() return table.remove(p, 1) end)()",
        "local p = { 'x x' } return load(function() return table.remove(p) end)",
        "return pcall(load, function() error('unreadable', 0) end)",
        "return pcall(load, {})",
        "return pcall(load, 'x = 1', {})",
        "return load(12)",
        "return pcall(warn)",
        "return pcall(warn, 'a', {})",
        "package.preload.m = function(...) return table.concat({ ... }, ' ') end return require('m')",
        "package.preload.m = function() end require('m') return require('m')",
        "package.preload.m = function() package.loaded.m = 7 end return (require('m'))",
        "package.preload.m = function() return false end return (require('m'))",
        "package.searchers = { function(n) return 'no ' .. n end, function() end } return pcall(require, 'm')",
        "package.searchers = nil return pcall(require, 'm')",
        "return require('string') == string, package.loaded._G == _G, package.config",
    ],
)
def test_agrees_with_puc(source):
    assert ej.run(source) == lupa.lua54.LuaRuntime().execute(source)


def test_binary_chunks_are_refused():
    assert ej.run("return load('\\27Lua')") == (None, "attempt to load a binary chunk (only text can be loaded)")


def test_loading_costs_the_same_whether_or_not_it_is_cached():
    vm, costs = ej.VM(), []
    for _ in range(2):
        vm.run("load(('only_in_this_test = 1 '):rep(50))")
        costs.append(vm.usage.fuel)
    assert costs[0] == costs[1] > 2000 + 50 * 3


def test_a_source_too_large_for_the_fuel_is_not_compiled():
    with pytest.raises(ej.LimitExceeded, match="fuel"):
        ej.run("load(('x = 1 '):rep(5e6))", limits=ej.Limits(fuel=10**7))


def test_modules_come_as_text_files_or_programs(tmp_path):
    (tmp_path / "b.lua").write_text("return require('a') + 1")
    modules = {"a": "runs = (runs or 0) + 1 return 1", "b": tmp_path / "b.lua", "c": ej.compile("return ...")}
    assert ej.run("return require('b'), require('a'), require('c'), runs", modules=modules) == (2, 1, "c", 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "module 'absent' not found:\n\tno field package.preload['absent']"),
        ("broken", "error loading module 'broken':\n\tbroken:1: unexpected symbol near <eof>"),
        ("lost", "error loading module 'lost':\n\tNo such file or directory"),
        ("ping", "too many nested requires (does module 'ping' require itself?)"),
    ],
)
def test_a_module_that_cannot_be_loaded(name, message, tmp_path):
    modules = {"broken": "x =", "lost": tmp_path / "lost.lua", "ping": "require 'pong'", "pong": "require 'ping'"}
    assert message in ej.run(f"return select(2, pcall(require, '{name}'))", modules=modules)


def test_an_embedded_vm_has_nothing_that_reaches_outside(tmp_path):
    from emberjit.cli.standalone import StandaloneVM

    StandaloneVM(None, [], tmp_path)
    vm = ej.VM()
    assert {name: sorted(vm.globals[name]) for name in ("io", "os", "debug")} == {
        "io": ["write"],
        "os": ["clock", "date", "difftime", "time"],
        "debug": ["getinfo", "traceback"],
    }
    assert vm.run("return arg or dofile or loadfile or package.searchpath") is None
