"""`emberjit debug`, at a terminal and for an editor."""

import functools
import importlib.metadata
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from emberjit.cli import commands

ROOT = Path(__file__).parents[2]
MAIN = """\
local prices = require "prices"
local order = {name = io.read(), items = {3, 4}, big = {}}
for i = 1, 2500 do order.big[i] = i end
print("Content-Length: 5", ...)
io.stderr:write("warned\\n")
local total = prices.sum(order.items)
return total + order.tax
"""
PRICES = """\
local M = {}
function M.sum(items)
  local sum = 0
  for _, item in ipairs(items) do
    sum = sum + item
  end
  return sum
end
return M
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)
    Path("app").mkdir()
    Path("app/main.lua").write_text(MAIN)
    Path("app/prices.lua").write_text(PRICES)
    Path("name.txt").write_text("Ada\n")


def debug(*words, typed=""):
    return CliRunner().invoke(commands, ["debug", *words], input=typed, catch_exceptions=False)


def test_a_session_at_a_terminal():
    typed = (
        "b prices.lua:5 if item == 4\nc\nlocals\nwhere\nup\np order.name\nback\n\nrewind\nc\ndelete\nc\nc\nfoo\np 1 +\n"
    )
    result = debug("--stdin", "name.txt", "app/main.lua", "x", typed=typed)
    assert result.exit_code == 1 and result.stderr == "warned\n" and result.stdout.count("Length: 5\tx\n") == 1
    for part in (
        "Breakpoint 1 at prices.lua:5 if item == 4, once that file is loaded",
        "items = {3, 4}\nsum = 3\n_ = 2\nitem = 4\n",
        "   1  app/main.lua:6: in main chunk",
        '(debug) p order.name\n"Ada"',
        ">    4    for _, item in ipairs(items) do\n(debug) \n./prices.lua:5",
        "This is the start of the script.",
        "Uncaught error: app/main.lua:7: attempt to perform arithmetic on a nil value (field 'tax')",
        "The script has ended, with status 1.",
        "There is no command 'foo'",
    ):
        assert part in result.stdout


def test_the_script_ends_as_it_does_under_run():
    Path("exit.lua").write_text("print(io.read())\nos.exit(7)")
    result = debug("exit.lua", typed="c\nback\nc\n")
    assert result.exit_code == 7 and "nil\n" in result.stdout and ">    2  os.exit(7)" in result.stdout
    Path("late.lua").write_text("kept = setmetatable({}, {__gc = function() print('finalized') end})")
    assert debug("late.lua", typed="c\nback\nc\n").stdout.count("\nfinalized\n") == 1


def test_wrong_uses_are_refused():
    assert "Give a FILE" in debug().stderr and "launch request" in debug("--dap", "app/main.lua").stderr
    result = debug("--dap", typed="hello\n")
    assert result.exit_code == 1 and "Debug Adapter Protocol" in result.stderr


def test_the_manual_shows_a_real_session(monkeypatch):
    monkeypatch.chdir(ROOT)
    session = Path("docs/debugging.md").read_text().partition("$ emberjit debug examples/tax.lua\n")[2].split("```")[0]
    typed = "".join(line.removeprefix("(debug) ") for line in session.splitlines(True) if line.startswith("(debug)"))
    assert typed and debug("examples/tax.lua", typed=typed).stdout == session


def test_run_reports_its_history_after_success():
    result = CliRunner().invoke(commands, ["run", "--history", "9", "-e", "print(6 * 7)"])
    assert (result.exit_code, result.stdout) == (0, "42\n") and "call print(42)" in result.stderr


@functools.cache
def validator(name):
    """Returns what checks one kind of message against the protocol's own schema, which debugpy ships."""
    (file,) = (each for each in importlib.metadata.files("debugpy") if each.name == "debugProtocol.json")
    return jsonschema.Draft4Validator({**json.loads(file.read_text("utf-8")), "$ref": f"#/definitions/{name}"})


def check(message):
    name = message.get("command") or message["event"]
    name = "Error" if message.get("success") is False else name[0].upper() + name[1:]
    validator(name + message["type"].title()).validate(message)
    return message


class Client:
    def __init__(self, process):
        self.process = process
        self.numbers = itertools.count(1)
        self.received = itertools.count(1)
        self.events = []

    def read(self):
        name, length = self.process.stdout.readline().split()
        assert (name, self.process.stdout.readline()) == (b"Content-Length:", b"\r\n")
        message = check(json.loads(self.process.stdout.read(int(length))))
        assert message["seq"] == next(self.received)
        return message

    def ask(self, command, succeeds=True, **arguments):
        request = check({"seq": next(self.numbers), "type": "request", "command": command, "arguments": arguments})
        data = json.dumps(request).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
        self.process.stdin.flush()
        while (message := self.read())["type"] == "event":
            self.events.append(message)
        assert (message["request_seq"], message["success"]) == (request["seq"], succeeds), message
        return message["body"] if succeeds else message["message"]

    def wait_for(self, event):
        while (message := self.read())["event"] != event:
            assert message["event"] == "output", message
            self.events.append(message)
        return message["body"]

    def move(self, command):
        self.ask(command, threadId=1)
        return self.stop()

    def stop(self):
        reason = self.wait_for("stopped")["reason"]
        frame = self.ask("stackTrace", threadId=1)["stackFrames"][0]
        return reason, frame["source"]["name"], frame["line"]

    def children(self, parent, **page):
        found = self.ask("variables", variablesReference=parent["variablesReference"], **page)["variables"]
        return {each["name"]: each for each in found}

    def output(self, category):
        bodies = (each["body"] for each in self.events if each["event"] == "output")
        return "".join(body["output"] for body in bodies if body["category"] == category)


@pytest.fixture
def client(project):
    command = ["timeout", "120", sys.executable, "-m", "emberjit", "debug", "--dap"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        client = Client(process)
        assert client.ask("initialize", adapterID="emberjit", supportsVariablePaging=True)["supportsStepBack"]
        client.wait_for("initialized")
        yield client
        client.ask("disconnect")
        assert process.wait() == 0


def test_a_session_with_an_editor(client):
    assert "No such file" in client.ask("launch", succeeds=False, program="absent.lua")
    wanted = [{"line": 5, "condition": "item == 4"}, {"line": 6}, {"line": 99}, {"line": 3, "condition": "="}]
    verdicts = client.ask("setBreakpoints", source={"path": os.path.abspath("app/prices.lua")}, breakpoints=wanted)
    assert [each.get("line") for each in verdicts["breakpoints"]] == [5, 7, None, None]
    client.ask("launch", program="app/main.lua", args=["é"], stdin="name.txt", stopOnEntry=True)
    client.ask("configurationDone")
    assert client.stop() == ("entry", "main.lua", 1)
    assert client.move("next") == ("step", "main.lua", 2)
    assert client.move("continue") == ("breakpoint", "prices.lua", 5)
    assert client.ask("threads")["threads"][0]["id"] == 1
    assert client.ask("evaluate", expression="sum + item", frameId=1)["result"] == "7"
    assert "nil value" in client.ask("evaluate", succeeds=False, expression="sum + item", frameId=2)

    variables = client.children(client.ask("scopes", frameId=2)["scopes"][0])
    order = client.children(variables["order"])
    assert (order["name"]["value"], variables["...[1]"]["value"]) == ('"Ada"', '"é"')
    assert [each["value"] for each in client.children(order["items"]).values()] == ["3", "4"]
    assert order["big"]["indexedVariables"] == 2500
    assert [*client.children(order["big"], filter="indexed", start=2400, count=2)] == ["[2401]", "[2402]"]
    assert "[1001]" in client.children(client.children(order["big"])["(more)"])

    assert client.move("stepBack") == ("step", "prices.lua", 4)
    assert client.move("reverseContinue") == ("entry", "main.lua", 1)
    assert client.move("stepIn") == ("step", "prices.lua", 1)
    assert client.move("stepOut") == ("step", "main.lua", 2)
    client.ask("setBreakpoints", source={"path": os.path.abspath("app/prices.lua")}, breakpoints=[])
    assert client.move("continue") == ("exception", "main.lua", 7)
    assert "field 'tax'" in client.ask("exceptionInfo", threadId=1)["description"]
    assert "not supported" in client.ask("restartFrame", succeeds=False, frameId=1)
    client.ask("continue", threadId=1)
    assert client.wait_for("exited")["exitCode"] == 1 and client.wait_for("terminated") == {}
    assert client.output("stdout") == "Content-Length: 5\té\n" and client.output("stderr").startswith("warned\napp/")


def test_an_editor_runs_a_script_without_debugging(client):
    client.ask("setBreakpoints", source={"path": os.path.abspath("app/prices.lua")}, breakpoints=[{"line": 5}])
    client.ask("launch", program="app/main.lua", args=["é"], stdin="name.txt", stopOnEntry=True, noDebug=True)
    client.ask("configurationDone")
    assert client.wait_for("exited")["exitCode"] == 1 and "field 'tax'" in client.output("stderr")


def test_an_editor_pauses_a_script_and_sets_breakpoints_as_it_runs(client):
    Path("spin.lua").write_text(
        "local n = #io.read('a')\nlocal add = load('return ... + 1')\nwhile true do\n n = add(n)\nend"
    )
    source = {"path": os.path.abspath("spin.lua")}
    client.ask("launch", program="spin.lua")
    client.ask("configurationDone")
    client.ask("setBreakpoints", source=source, breakpoints=[{"line": 4, "condition": "n > 1000"}])
    assert client.stop() == ("breakpoint", "spin.lua", 4)
    assert client.move("stepIn")[0] == "step"
    loaded = client.ask("stackTrace", threadId=1)["stackFrames"][0]["source"]
    assert client.ask("source", sourceReference=loaded["sourceReference"])["content"] == "return ... + 1"
    client.ask("setBreakpoints", source=source, breakpoints=[])
    client.ask("continue", threadId=1)
    assert client.move("pause")[0] == "pause"
    client.ask("continue", threadId=1)
