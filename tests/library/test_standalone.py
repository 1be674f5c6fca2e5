"""What `emberjit run` adds to a VM."""

import io
import random
import time

import lupa.lua54
import pytest

import emberjit as ej
from emberjit.cli.standalone import StandaloneVM


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "secret.lua").write_text("return 'secret'")
    folder = tmp_path / "project"
    (folder / "tools").mkdir(parents=True)
    (folder / "link.lua").symlink_to(tmp_path / "secret.lua")
    (folder / "tools" / "init.lua").write_text("#!shell\nreturn ...")
    (folder / "tools" / "sum.ember").write_text("return x or 3, 4")
    return folder


@pytest.fixture
def run(folder):
    def run(source, *arguments, **options):
        vm = StandaloneVM("main.lua", arguments, folder, **options)
        result = vm._port.call(vm._driver.code_of(ej.compile(source, "main.lua")), *arguments)
        vm.close()
        return result

    return run


def test_arguments(run):
    assert run("return arg[0], #arg, arg[2], ...", "a", "b") == ("main.lua", 2, "b", "a", "b")


@pytest.mark.parametrize(
    "formats",
    [
        "",
        "'L', 'l', '*a', 'a', 'l'",
        "'n', 'n', 'n', 'n', 'n', 'n'",
        "0, 3, 70000, 70000, 0",
        "'x'",
        "{}",
        "'*line', 'all'",
        "'*'",
        "''",
    ],
)
@pytest.mark.parametrize(
    "text",
    ["", "one\n\ntwo", " 12 -0x1Fp1\n.5e+1 7.e 8", "0x 1", "1 -2.5\n3. 4 5e1 6", "9" * 201, "z" * 99999 + "\nend"],
    ids=len,
)
def test_reading_agrees_with_puc(run, folder, text, formats):
    (folder / "data").write_text(text)
    source = f"""
        local file <close> = io.open([[{folder / "data"}]])
        local results = table.pack(pcall(load("return (...):read({formats}), 0", "=chunk"), file))
        file:seek("set")
        local all = table.pack(select(2, pcall(function() return file:read({formats}) end)))
        return file:seek(), results[1], results[2], table.unpack(all, 1, results[1] and all.n or 0)"""
    assert run(source) == lupa.lua54.LuaRuntime().execute(source)


def test_standard_streams(run, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"3 rest\na\nb")))
    results = run("""
        local write = io.write
        write(io.read("n", "L")):write("|")
        io.output(io.stderr)
        for line in io.lines() do write(line, 1.0) end
        io.output(io.stdout):write("end")
        return type(io.stdin), io.type(io.stderr), io.type(1), select(2, io.stdout:close()), io.stdin:write("x")""")
    assert results == ("userdata", "file", None, "cannot close standard file", None, "Bad file descriptor", 9)
    assert tuple(capsys.readouterr()) == ("3 rest\n|end", "a1b1")


def test_errors_count_towards_the_output_limit(run, capsys):
    with pytest.raises(ej.LimitExceeded, match="output"):
        run("while true do io.stderr:write('abc') end", limits=ej.Limits(output=10))
    assert capsys.readouterr().err == "abcabcabca"


def test_lines_closes_its_file(run):
    assert run("""
        local step, _, _, file = io.lines("tools/init.lua")
        return step(), step(), step(), io.type(file), select(2, pcall(step))""") == (
        "#!shell",
        "return ...",
        None,
        "closed file",
        "file is already closed",
    )


def test_code_in_the_folder(run):
    assert run("return require('tools.sum'), require('tools')") == (3, "tools", "./tools/init.lua")
    assert run("package.path = 'tools/?.ember' return (require('sum'))") == 3
    assert run("return loadfile('tools/sum.ember', 't', { x = 1 })(), dofile('tools/../tools/sum.ember')") == (1, 3, 4)


@pytest.mark.parametrize("name", ["../secret.lua", "link.lua", "tools/../../secret.lua", "{parent}/secret.lua"])
@pytest.mark.parametrize("call", ["dofile(%s)", "assert(loadfile(%s))", "io.lines(%s)", "assert(io.open(%s))"])
def test_files_outside_the_folder_are_refused(run, folder, name, call):
    with pytest.raises(ej.ScriptError, match="outside the script's folder"):
        run(call % f"[[{name.format(parent=folder.parent)}]]")


def test_a_loop_of_links_does_not_hide_a_link_that_leaves(run, folder):
    (folder / "loop").symlink_to("loop")
    (folder / "indirect").symlink_to("loop/../link.lua")
    for name in ("loop/../link.lua", "indirect", "loop"):
        assert run("return (io.open(...)), (loadfile(...)), (package.searchpath('', ...))", name) == (None,) * 3


def test_a_name_tells_nothing_of_what_exists_outside(run, folder):
    (folder.parent / "project2").mkdir()
    (folder.parent / "project2" / "data").touch()
    (folder / "dangling").symlink_to(folder.parent / "absent")
    for name in ("../project2/data", f"{folder}2/data", f"{folder}2/absent", "dangling", "link.lua/below"):
        refusal = f"{name}: outside the script's folder; --root FOLDER names a wider one"
        assert run("return io.open(...)", name) == (None, refusal, 13)
    for detour in ("project2", "absent"):
        assert run("return dofile(...)", f"../{detour}/../project/tools/sum.ember") == (3, 4)


def test_a_name_may_follow_links_within_the_folder_or_start_from_the_working_directory(run, folder, monkeypatch):
    (folder / "alias").symlink_to("tools")
    monkeypatch.chdir(folder.parent)
    assert run("return dofile('alias/sum.ember'), dofile('project/tools/sum.ember')") == (3, 3, 4)


def test_flushing_reaches_the_file_at_once_and_only_when_there_is_output(run):
    class Recorder(io.RawIOBase):
        def writable(self):
            return True

        def write(self, data):
            written.append(bytes(data))
            return len(data)

    written = []
    stream = io.BufferedWriter(Recorder())
    run("io.write('a', 'b') io.flush() io.flush() print('c') io.stdout:flush() io.write('d')", stdout=stream)
    assert written == [b"ab", b"c\n", b"d"]


def test_require_stays_in_the_folder_and_nothing_is_written(run, folder):
    assert run("package.path = '../?.lua;?.lua' return pcall(require, 'secret'), (pcall(require, 'link'))") == (
        False,
        False,
    )
    assert run("return io.open('new', 'w')") == (None, "new: files can only be read", 13)
    assert not (folder / "new").exists()


@pytest.mark.parametrize(("arguments", "status", "last"), [("", 0, ""), ("false", 1, ""), ("7, true", 7, "closed\n")])
def test_exit(run, capsys, arguments, status, last):
    with pytest.raises(SystemExit) as caught:
        run(f"""
            kept = setmetatable({{}}, {{ __gc = function() print('closed') end }})
            io.write('x') pcall(os.exit, {arguments or "nil"})""")
    assert (caught.value.code, capsys.readouterr().out) == (status, f"x{last}")


def test_closing_runs_finalizers_in_reverse_and_warns(run, capsys):
    run("""
        warn("unseen") warn("@on") warn("a", "b")
        kept = {}
        for i = 1, 3 do kept[i] = setmetatable({}, { __gc = function() io.write(i) assert(i ~= 2, "two") end }) end""")
    assert tuple(capsys.readouterr()) == ("321", "Lua warning: ab\nLua warning: error in __gc (main.lua:4: two)\n")


def test_an_error_object_gives_its_own_message(folder):
    program = ej.compile("error(setmetatable({}, { __tostring = function() return 'described' end }))")
    with pytest.raises(ej.ScriptError) as caught:
        StandaloneVM("main.lua", (), folder).run_main(program, ())
    assert (caught.value.message, caught.value.frames[-1].function) == ("described", "main chunk")


def test_time_is_local(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        source = "return os.date('%H', 0), os.date('!%H', 0), os.time({ year = 1970, month = 1, day = 1, hour = 3 })"
        results = run(source), ej.run(source)
    time.tzset()
    assert results == (("02", "00", 3600), ("00", "00", 10800))


def test_locale_and_environment(run):
    assert run("return os.setlocale(), os.setlocale('fr_FR'), os.getenv('PATH')") == ("C", None, None)


def test_upvalues(run):
    assert run("""
        local a, b = 1, 2
        local function f() return a end
        local function g() return b end
        local name, shared = debug.setupvalue(f, 1, 5), debug.upvalueid(f, 1) == debug.upvalueid(g, 1)
        debug.upvaluejoin(g, 1, f, 1)
        return name, shared, g(), debug.upvalueid(f, 1) == debug.upvalueid(g, 1), debug.getupvalue(g, 1)
        """) == ("a", False, 5, True, "b", 5)


def test_library_functions_show_no_upvalues(run):
    assert run("""
        local count = 0
        for _, module in pairs { _G, io, os, debug, package.searchers, getmetatable(io.stdin).__index } do
          for _, f in pairs(module) do
            if type(f) == "function" then
              assert(debug.getinfo(f).what == "C" and not debug.getupvalue(f, 1))
              assert(not debug.setupvalue(f, 1, 0) and not pcall(debug.upvaluejoin, f, 1, f, 1))
              count = count + 1
            end
          end
        end
        return count > 40""")


def test_hooks_can_be_cleared_but_not_set(run):
    assert run("debug.sethook(debug.gethook()) return pcall(debug.sethook, print, 'l')") == (
        False,
        "hooks are not supported",
    )


def test_an_iterator_has_a_lasting_upvalue_id(run):
    assert run("""
        local step = string.gmatch("x", "x")
        return type(debug.upvalueid(step, 1)), debug.upvalueid(step, 1) == debug.upvalueid(step, 1)
        """) == ("userdata", True)


def test_metatables_of_other_types(run):
    assert run("""
        local function name(value) return value.name end
        debug.setmetatable(1, { __index = { name = "first" } })
        local before = name(2.5)
        debug.setmetatable(1, { __index = { name = "second" } })
        local locked = setmetatable({}, { __metatable = "locked" })
        return before, name(2.5), debug.getmetatable(locked).__metatable""") == ("first", "second", "locked")


def test_what_files_return_and_raise(run):
    assert run("return io.flush(), io.stdout:flush()") == (True, True)
    assert run("return pcall(io.lines, 'absent')") == (False, "cannot open file 'absent' (No such file or directory)")
    assert (
        run("local file = io.open('tools/init.lua') getmetatable(file).__gc(file) return io.type(file)")
        == "closed file"
    )
    assert run("return pcall(getmetatable(io.stdin).__close)")[1].endswith("(FILE* expected, got no value)")


def test_the_results_of_a_main_chunk_are_not_converted(folder):
    vm = StandaloneVM("main.lua", (), folder)
    vm.run_main(ej.compile("list = {} for i = 1, 100000 do list[i] = i end"), ())
    vm.run_main(ej.compile("return list, coroutine.running()"), ())
    assert vm.usage.fuel < 1000


def test_frames_do_not_show_the_names_of_the_librarys_own_helpers(run):
    with pytest.raises(ej.ScriptError) as caught:
        run("io.stderr:write({})")
    assert [str(frame) for frame in caught.value.frames] == ["[C]: in method 'write'", "main.lua:1: in main chunk"]


def test_seeks_and_reads_agree_with_puc(run, folder):
    (folder / "data").write_bytes(random.Random(1).randbytes(70_000).hex().encode())
    source = f"""
        local file, seen, state = io.open("{folder}/data"), {{}}, 1
        local function pick(...)
          state = (state * 1103515245 + 12345) % (1 << 31)
          return (select(state // 7 % select("#", ...) + 1, ...))
        end
        for index = 1, 400 do
          local position = file:seek(pick("set", "cur", "cur", "end"), pick(0, 1, -1, 100, -100, 65536, -70000, 139999))
          local text = file:read(pick(0, 1, 5, 4096, 66000)) or "end"
          seen[index] = table.concat({{ position or "refused", #text, text:sub(-8), file:seek() }}, " ")
        end
        return table.concat(seen, "|")"""
    assert run(source).split("|") == lupa.lua54.LuaRuntime().execute(source).split("|")
