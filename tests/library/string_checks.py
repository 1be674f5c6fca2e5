"""Runs the same calls here and on PUC Lua, and describes what they give in a form that can be compared."""

import math

import lupa.lua54

import emberjit as ej

PRELUDE = b"""
local function describe(...)
  local parts = {}
  for index = 1, select("#", ...) do
    local value = select(index, ...)
    if value ~= value then value = "nan"
    elseif math.type(value) == "float" then
      value = "float " .. table.concat({ string.pack("d", value):byte(1, -1) }, ".")
    elseif type(value) == "string" then value = "'" .. value .. "'"
    end
    parts[index] = tostring(value)
  end
  return table.concat(parts, ", ")
end
function all(step, ...)
  local found = {}
  for a, b, c in step, ... do found[#found + 1] = describe(a, b, c) end
  return table.concat(found, "; ")
end
function attempt(expression)
  return describe(pcall(assert(load("return select(1, " .. expression .. ")", "=case"))))
end
"""


def literal(value):
    if isinstance(value, str):
        value = value.encode("latin-1")
    if isinstance(value, bytes):
        return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03}" for b in value) + '"'
    if value is None or isinstance(value, bool):
        return {None: "nil", True: "true", False: "false"}[value]
    if isinstance(value, int):
        return hex(value % 2**64)
    return value.hex() if math.isfinite(value) else "1e999" if value > 0 else "-1e999"


def call(function, *arguments):
    return f"{function}({', '.join(map(literal, arguments))})"


def assert_like_puc(expressions):
    vm, peer = ej.VM(), lupa.lua54.LuaRuntime(encoding=None)
    vm.run(PRELUDE)
    peer.execute(PRELUDE, name="=script")
    differences = []
    for expression in expressions:
        ours = vm.call("attempt", expression).encode("utf-8", "surrogateescape")
        theirs = peer.globals().attempt(expression.encode())
        if ours != theirs:
            differences.append(f"{expression}\n  gives {ours}\n  not   {theirs}")
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(differences[:10])


def stressed_vm():
    """A VM that collects at every allocation."""
    vm = ej.VM()
    state = vm._driver.memory.state
    state.stress, state.heap_limit = True, state.free
    return vm


def run_in_slices(vm, source, fuel):
    """Gives the result, the total fuel, and the number of pauses."""
    vm.start(source)
    pauses = 0
    while not vm.resume(fuel=fuel):
        pauses += 1
    return vm.result, vm.usage.fuel, pauses
