"""What is measured."""

from pathlib import Path
from typing import Final

import emberc
import emberjit as ej
from emberjit.fusion.image import fuse

_HERE: Final = Path(__file__).parent
_COPIES_COMPILED: Final = 10

GROUPS: Final = {
    group: {path.stem: path for path in sorted((_HERE / group).glob("*.lua"))} for group in ("workloads", "programs")
}
"""Each script returns a result that depends on all of its work."""

SCRIPTS: Final = {name: path for scripts in GROUPS.values() for name, path in scripts.items()}

FIRST_RESULT: Final = "import emberjit; emberjit.run('return 1')"

SIZES: Final = (100_000, 1_000_000)

SCALING: Final = {
    "appending": "local list = {} for i = 1, size do list[#list + 1] = i end return #list",
    "table.concat": "local list = {} for i = 1, size do list[i] = 'word' end return #table.concat(list, ' ')",
    "gsub": "return #string.rep('one two ', size):gsub('t%a+', '<%0>')",
    "hash insertion": "local map = {} for i = 1, size do map[i * 7919] = i end return map[7919 * size]",
    "collection": """
        local list
        for i = 1, size do list = { list } end
        for _ = 1, 5 do collectgarbage() end
        return #list""",
}
"""Each does work in proportion to `size`."""


def scaling_source(job: str, size: int) -> bytes:
    return f"local size = {size} {SCALING[job]}".encode()


def large_source() -> bytes:
    """The workloads as the functions of one file. They never change, so neither does this."""
    functions = [b"_ = function()\n%s\nend\n" % path.read_bytes() for path in GROUPS["workloads"].values()]
    return b"".join(functions * _COPIES_COMPILED)


def compile_fully(source: bytes) -> None:
    """From source to verified and fused code, with no cache."""
    fuse(emberc.compile(source, "large.lua"))


def warm_up(program: ej.Program, engine: str = "auto") -> object:
    """Runs a program once, and waits for the compilation that this has started."""
    vm = ej.VM(engine=engine)
    result = vm.run(program)
    vm.tiering  # noqa: B018 - reading the report is what waits
    return result
