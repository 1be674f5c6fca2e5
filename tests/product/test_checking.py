"""`emberjit check`, the hints in syntax errors, and `stubs`."""

import dataclasses
import datetime
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(*words, source=None):
    return CliRunner().invoke(commands, ["check", *words], input=source, catch_exceptions=False)


def warnings(source, *options):
    return [each["message"] for each in json.loads(check("--json", *options, "-", source=source).stdout)]


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("return string.fromat('')", "unknown field 'string.fromat' (did you mean 'string.format'?)"),
        ("return ('%d'):fromat(1)", "unknown field 'string.fromat' (did you mean 'string.format'?)"),
        (
            "local m = math return function() return m.flor end",
            "unknown field 'math.flor' (did you mean 'math.floor'?)",
        ),
        ("function f() n = 1 return n end", "assignment to undeclared global 'n' (is 'local' missing?)"),
        ("local total = 0 totl = 1 return total", "assignment to undeclared global 'totl' (did you mean 'total'?)"),
        ("do local a = 1 print(a) end return a", "undefined global 'a' (the local of that name is not in scope here)"),
        ("local a = 1 a = 2", "unused local 'a'"),
        ("local a = 1 local a = 2 return a", "unused local 'a'"),
        ("local function helper() end", "unused local 'helper'"),
    ],
)
def test_mistakes_are_warned_of(source, warning):
    assert warnings(source) == [warning]


@pytest.mark.parametrize(
    "source",
    [
        "count = 0 function bump() count = count + 1 end",
        "function string.trim(s) return s end return string.trim('')",
        "local string = {fromat = 1} return string.fromat",
        "return table.unpack or unpack, math.pow and math.pow(2, 3)",
        "local ok, problem = pcall(print) return problem",
        "local _unused = 1 for key, value in pairs({}) do end return function(parameter) end",
        "local file <close> = nil",
        "local limit <const> = 5 return limit",
        "local _ENV = {x = 1} return x",
    ],
)
def test_idioms_are_not(source):
    assert warnings(source) == []


def test_json_has_errors_and_warnings_with_their_places():
    Path("bad.lua").write_text("x = = 1")
    Path("rule.lua").write_bytes(b"\xef\xbb\xbf-- A rule\r\nlocal spare = {\r\n  1,\r\n}\r\n")
    result = check("--json", "bad.lua", "rule.lua")
    assert (result.exit_code, result.stderr) == (1, "")
    assert [[*each.values()] for each in json.loads(result.stdout)] == [
        ["bad.lua", 1, 5, "error", "syntax", None, "unexpected symbol near '='"],
        ["rule.lua", 2, None, "warning", "unused-local", "spare", "unused local 'spare'"],
    ]
    options = [], ["--strict"], ["--strict", "--ignore", "unused-local"]
    assert [check(*each, "rule.lua").exit_code for each in options] == [0, 1, 0]


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("n += 1", "write n = n + 1"),
        ("t.a[i] ..= 'x'", "write t.a[i] = t.a[i] .. 'x'"),
        ("n *= a + b", "write n = n * (...)"),
        ("n++", "write n = n + 1"),
        ("if a != b then end", "write ~="),
        ("if a && b then end", "write 'and'"),
        ("for i = 1, 2 do\n  if i then continue end\nend", "goto continue"),
        ("while x do\n  continue\n  print(1)\nend", "goto continue"),
        ("// a note", "a comment starts with --"),
        ("x = 1 // the first one\ny = 2", "a comment starts with --"),
    ],
)
def test_syntax_errors_explain_other_languages(source, hint):
    with pytest.raises(ej.CompileError) as caught:
        ej.compile(source)
    assert hint in caught.value.message
    assert hint not in ej.run("return select(2, load(source))", {"source": source})


@pytest.mark.parametrize("source", ["x = a // b\ny = = 1", "x = '!=' 1", "x = -- n += 1\n)"])
def test_other_errors_get_no_hint(source):
    with pytest.raises(ej.CompileError) as caught:
        ej.compile(source)
    assert caught.value.message.endswith("'")


@dataclasses.dataclass
class Player:
    name: str
    password: str = "secret"

    def say(self, text: str) -> None:
        pass


async def search(query: str, end: int | None = None, *tags: str) -> list[dict[str, float]]:
    """Finds things.

    @return nothing ]] os.exit()
    """


def test_stubs_describe_the_host_without_its_values():
    player = ej.expose(Player("Ada", "secret"), read=["name"], call=["say"])
    inputs = {"api": {"search": search, "odd key": "secret"}, "player": player, "today": datetime.date(2026, 1, 2)}
    text = ej.stubs(inputs)
    for part in (
        "---Finds things.\n---\n---\\@return nothing ]] os.exit()\n---@async\n---@param query string\n",
        "---@param end_? integer|nil\n---@param ... string\n---@return table<string, number>[]\n",
        "function api.search(query, end_, ...) end",
        '---@type string\napi["odd key"] = nil',
        "---Read-only.\n---@type string\nplayer.name = nil",
        "function player:say(text) end",
        "---@type emberjit.Moment\ntoday = nil",
    ):
        assert part in text
    assert text.startswith("---@meta\n") and "secret" not in text and "password" not in text
    Path("host.lua").write_text(text)
    assert warnings("api.serch(today.year, player.password) player:say(player.name)", "--globals", "host.lua") == [
        "unknown field 'api.serch' (did you mean 'api.search'?)",
        "unknown field 'player.password'",
    ]
