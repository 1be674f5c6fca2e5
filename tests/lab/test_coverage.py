"""Line and branch coverage, from Python and as LCOV."""

import gc
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberjit.lab.coverage import Coverage, measure

GRADE = """\
function grade(score)
  if score >= 50 then
    return "pass"
  elseif score < 0 then
    error("negative")
  end
  return "fail"
end
"""
LOOPS = """\
local n = 0
while n < 3 and n >= 0 do
  n = n + 1
end
for i = 1, 4 do
  if i == 3 then
    break
  end
end
for _ in pairs({}) do
  n = 0
end
repeat
  n = n - 1
until n == 0
return nil or n
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def only(coverage):
    (file,) = coverage.files.values()
    return file


def emberjit(*words):
    return CliRunner().invoke(commands, words, catch_exceptions=False)


def test_loops_count_each_test_and_an_end_is_no_line():
    file = only(measure(LOOPS))
    assert file.lines == {1: 1, 2: 4, 3: 3, 5: 3, 6: 3, 10: 1, 11: 0, 14: 3, 15: 3, 16: 1}
    assert file.branches[:6] == [(2, 3, 1), (2, 3, 0), (5, 3, 0), (6, 1, 2), (10, 0, 1), (15, 1, 2)]


def test_counts_add_up_over_runs_forks_and_vms_that_are_gone():
    coverage = Coverage()
    for _ in range(70):
        ej.run("if x then\n  return 1\nend", {"x": True}, engine=coverage)
    gc.collect()
    assert only(coverage).lines == {1: 70, 2: 70}
    vm = ej.VM(engine=(coverage := Coverage()))
    vm.run(GRADE)
    assert (vm.call("grade", 60), vm.fork().call("grade", 10)) == ("pass", "fail")
    file = only(coverage)
    assert (file.missed_lines, file.missed_branches, file.functions) == ([5], [(4, 0, 1)], {(1, "grade"): 2})


def test_forks_on_several_threads_lose_no_counts():
    vm = ej.VM(engine=(coverage := Coverage()))
    vm.run("function spin()\nfor i = 1, 300000 do\nif i % 3 == 0 then\nlast = i\nend end end")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda fork: fork.call("spin"), [vm.fork() for _ in range(4)]))
    file = only(coverage)
    assert (file.lines[4], file.branches) == (400_000, [(2, 1_200_000, 4), (3, 400_000, 800_000)])


def test_each_row_of_a_batch_counts_once_even_if_it_fails():
    coverage = Coverage()
    scores = {"score": [70, 10, -1, 80] * 500}
    ej.batch(GRADE, scores, function="grade", arguments=["score"], on_error="collect", threads=2, engine=coverage)
    assert only(coverage).branches == [(2, 1000, 1000), (4, 500, 500)]
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="no executor"):
        ej.batch(GRADE, scores, engine=coverage, executor=pool)


def test_results_and_fuel_are_the_same():
    plain, counted = ej.VM(), ej.VM(engine=Coverage())
    assert (plain.run(LOOPS), plain.usage.fuel) == (counted.run(LOOPS), counted.usage.fuel)


def test_the_command_adds_to_its_file_until_a_source_changes():
    Path("grade.lua").write_bytes(b"\xef\xbb\xbf" + GRADE.replace("\n", "\r\n").encode())
    Path("main.lua").write_text("require 'grade'\ngrade(tonumber(...))\n")
    statuses = [emberjit("run", "--coverage", "out.lcov", "main.lua", score).exit_code for score in ("60", "-1")]
    assert statuses == [0, 1]
    grade, main, _ = Path("out.lcov").read_text().split("end_of_record")
    expected = f"SF:{Path('grade.lua').resolve()} FNDA:2,grade DA:2,2 DA:5,1 DA:7,0 BRDA:2,0,0,1 BRDA:4,0,1,0 BRH:3"
    assert set(expected.split()) <= set(grade.split()) and "DA:2,2" in main
    Path("main.lua").write_text("require 'grade'\nos.exit(7)\n")
    assert emberjit("run", "--coverage", "out.lcov", "main.lua").exit_code == 7
    grade, main, _ = Path("out.lcov").read_text().split("end_of_record")
    assert "DA:1,3" in grade and "DA:2,1" in main


def test_another_file_is_not_overwritten():
    Path("main.lua").write_text("print('ran')")
    result = emberjit("run", "--coverage", "main.lua", "main.lua")
    assert (result.exit_code, result.stdout, Path("main.lua").read_text()) == (1, "", "print('ran')")
    assert "something other than emberjit's coverage" in result.stderr
    assert "needs a regular file" in emberjit("run", "--coverage", os.devnull, "main.lua").stderr


def test_webassembly_is_refused():
    with pytest.raises(ValueError, match="only Lua"):
        ej.wasm.Module(b"\0asm\1\0\0\0").instantiate(engine=Coverage())


@pytest.mark.skipif(not shutil.which("genhtml"), reason="needs genhtml, from lcov")
def test_genhtml_shows_files_and_sources_that_had_none():
    Path("my loops.lua").write_text(LOOPS)
    coverage = measure(Path("my loops.lua"))
    ej.run(GRADE + "grade(1)", engine=coverage)
    coverage.save("out.lcov")
    done = subprocess.run(["genhtml", "--branch-coverage", "-o", "html", "out.lcov"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "(14 of 17 lines)" in done.stdout
