"""Times large Lua programs that others wrote, against PUC Lua: once, from source, in a new VM with default options.

Every round has a process of its own, so no compiled program, native code or memory is left from an earlier one.
The programs are not in this repository. `--help` says what their folder should hold.
"""

import concurrent.futures
import importlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

import click

import emberjit as ej

from .compare import PUC, milliseconds, print_heading, print_row

FOLDER_VARIABLE: Final = "EMBERJIT_APPLICATIONS"
"""Names the folder for asv."""

_ROUNDS: Final = 2

# An embedded VM has no `os.getenv`, which several of the programs call as they load.
_PRELUDE: Final = "os.getenv = function() end\n"

_FENNEL: Final = """
local fennel, compiled = require("fennel"), {}
for index, source in ipairs(texts) do
  local options = { filename = names[index], allowedGlobals = false, ["compiler-env"] = _G }
  compiled[index] = fennel.compileString(source, options)
end
return table.concat(compiled, "\\n")
"""

_LUACHECK: Final = """
local luacheck, lines = require("luacheck"), {}
for index, warnings in ipairs(luacheck.check_strings(texts, { std = "min", max_line_length = 100 })) do
  lines[#lines + 1] = names[index]
  for _, warning in ipairs(warnings) do
    lines[#lines + 1] = ("%d:%d: %s"):format(warning.line, warning.column, luacheck.get_message(warning))
  end
end
return table.concat(lines, "\\n")
"""

_TEAL: Final = """
local tl = require("tl")
local code, result = tl.gen(texts[1], assert(tl.new_env()))
return ("%d syntax errors, %d type errors\\n%s"):format(#result.syntax_errors, #result.type_errors, code)
"""

_DEFLATE: Final = """
local deflate, report = require("LibDeflate"), {}
for index, text in ipairs(texts) do
  local packed = deflate:CompressZlib(text)
  assert(deflate:DecompressZlib(packed) == text)
  report[index] = deflate:EncodeForPrint(packed)
end
return table.concat(report, "\\n")
"""

_MARKDOWN: Final = """
local markdown, pages = require("markdown"), {}
for index, text in ipairs(texts) do pages[index] = markdown(text) end
return table.concat(pages, "\\n")
"""


class Job(NamedTuple):
    """A script that loads an application with `require`, gives it `texts`, and returns its output."""

    application: str
    """The subfolder. Each Lua file in it is a module."""
    module: str
    script: str
    inputs: str
    """A pattern for the files that are the `texts`, within the subfolder."""

    def is_in(self, folder: Path) -> bool:
        """Tells whether the folder has the application and its input."""
        return all(any((folder / self.application).glob(pattern)) for pattern in (self.module, self.inputs))


JOBS: Final = {
    "fennel": Job("fennel", "fennel.lua", _FENNEL, "src/fennel/[cpsuv]*.fnl"),
    "fennel, short": Job("fennel", "fennel.lua", _FENNEL, "src/linter.fnl"),
    "luacheck": Job("luacheck", "luacheck/init.lua", _LUACHECK, "luacheck/**/*.lua"),
    "luacheck, short": Job("luacheck", "luacheck/init.lua", _LUACHECK, "luacheck/init.lua"),
    "teal": Job("teal", "tl.lua", _TEAL, "tl.tl"),
    "teal, short": Job("teal", "tl.lua", _TEAL, "argparse.d.tl"),
    "deflate": Job("libdeflate", "LibDeflate.lua", _DEFLATE, "*.md"),
    "deflate, short": Job("libdeflate", "LibDeflate.lua", _DEFLATE, "README.md"),
    "markdown": Job("markdown", "markdown.lua", _MARKDOWN, "*.md"),
    "markdown, short": Job("markdown", "markdown.lua", _MARKDOWN, "README.md"),
}


class Material(NamedTuple):
    """All that a job reads from files."""

    script: str
    modules: dict[str, bytes]
    inputs: dict[str, list[bytes]]


def read_material(folder: Path, job: Job) -> Material:
    """Reads a job's modules and input."""
    root = folder / job.application
    modules = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".init"): path.read_bytes()
        for path in root.rglob("*.lua")
    }
    paths = sorted(root.glob(job.inputs))
    inputs = {"names": [path.name.encode() for path in paths], "texts": [path.read_bytes() for path in paths]}
    return Material(_PRELUDE + job.script, modules, inputs)


PEER_SEARCHER: Final = """
local modules, searchers = ..., package.searchers or package.loaders
searchers[2] = function(name)
  local source = modules[name]
  if source and source:sub(1, 2) == "#!" then source = "--" .. source end
  return source and assert(load(source, "@" .. name))
end
"""


def measure_round(folder: Path, name: str, engine: str) -> tuple[float, float]:
    """Runs a job once on each side, and returns our seconds and PUC Lua's. Starting the process is not counted."""
    script, modules, inputs = read_material(folder, JOBS[name])
    lupa = importlib.import_module(f"lupa.{PUC}")
    ej.VM(engine=engine)

    # PUC Lua goes first, since our compiler's worker may outlast a run. Its state stays, so we get none of its pages.
    started = time.perf_counter()
    peer = lupa.LuaRuntime(encoding=None)
    peer.execute(PEER_SEARCHER, peer.table_from({module.encode(): source for module, source in modules.items()}))
    for variable, items in inputs.items():
        peer.globals()[variable.encode()] = peer.table_from(items)
    expected = peer.execute(script)
    between = time.perf_counter()
    output = ej.run(script, inputs, modules=modules, engine=engine)
    ended = time.perf_counter()

    if output.encode("utf-8", "surrogateescape") != expected:
        raise click.ClickException(f"emberjit and PUC Lua disagree on {name}")
    return ended - between, between - started


def measure_job(folder: Path, name: str, rounds: int = _ROUNDS, engine: str = "auto") -> tuple[float, float]:
    """Returns our best time for a job and PUC Lua's, over rounds that each have a new process."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, peers = zip(
            *(pool.submit(measure_round, folder, name, engine).result() for _ in range(rounds)), strict=True
        )
    return min(ours), min(peers)


class Applications:
    """For asv, which skips a job that the folder in `FOLDER_VARIABLE` lacks."""

    params = (list(JOBS),)
    param_names = ("job",)
    timeout = 180

    def setup(self, job: str) -> None:
        if FOLDER_VARIABLE not in os.environ or not JOBS[job].is_in(Path(os.environ[FOLDER_VARIABLE])):
            raise NotImplementedError

    def track_ratio_to_puc(self, job: str) -> float:
        ours, peer = measure_job(Path(os.environ[FOLDER_VARIABLE]), job)
        return ours / peer

    vars(track_ratio_to_puc)["unit"] = "times PUC Lua"


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=_ROUNDS, show_default=True, help="The best round counts.")
@click.option("--engine", type=click.Choice(["auto", "interpreter"]), default="auto", show_default=True)
@click.argument("folder", envvar=FOLDER_VARIABLE, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", metavar="[JOBS]...", nargs=-1, type=click.Choice(list(JOBS)))
def main(rounds: int, engine: str, folder: Path, names: Sequence[str]) -> None:
    """Times the jobs, or all of them. One whose files are not in FOLDER is skipped.

    \b
    fennel/      fennel.lua, as `make` builds it, and src/, from bakpakin/Fennel
    luacheck/    src/luacheck/ of lunarmodules/luacheck, as luacheck/
    teal/        tl.lua, tl.tl and argparse.d.tl, from teal-language/tl 0.24
    libdeflate/  LibDeflate.lua and README.md, from SafeteeWoW/LibDeflate
    markdown/    markdown.lua and README.md, from mpeterv/markdown

    The last two also work on any other .md files that are put beside them, such as Fennel's manuals.
    """
    print_heading("job", "emberjit", PUC, "ratio")
    ratios = []
    for name in names or JOBS:
        job = JOBS[name]
        if not job.is_in(folder):
            print_row(name, f"skipped: it needs {job.module} and {job.inputs} in {folder / job.application}", "", "")
            continue
        ours, peer = measure_job(folder, name, rounds, engine)
        ratios.append(ours / peer)
        print_row(name, milliseconds(ours), milliseconds(peer), f"{ours / peer:.2f}")
    if ratios:
        print_row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
