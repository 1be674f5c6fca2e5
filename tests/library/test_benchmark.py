"""The benchmark of the library leaves no function out."""

import re
from pathlib import Path

from emberjit.cli.standalone import StandaloneVM

CALLS = Path(__file__).parents[2] / "benchmarks" / "calls"

EVERY_NAME = """
local names = {}
local function add(prefix, library)
  for name, value in pairs(library) do
    if type(value) == "function" then names[#names + 1] = prefix .. name end
  end
end
for name, library in pairs(package.loaded) do add(name == "_G" and "" or name .. ".", library) end
add(":", getmetatable(io.stdout).__index)
return names"""


def test_every_function_is_timed(tmp_path):
    text = "".join((CALLS / name).read_text() for name in ("embedded.lua", "standalone.lua"))
    used = set(re.findall(r":\w+(?=\()|[\w.]+(?=[(,])", text))
    names = set(StandaloneVM(None, (), tmp_path).run(EVERY_NAME))
    assert {"print", "utf8.len", "io.lines", ":seek"} <= names
    assert names - used == {"os.exit"}
