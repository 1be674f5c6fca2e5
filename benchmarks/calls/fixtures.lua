-- What the calls in the other two files work on. This text goes before each of them.
local short, sentence = "hello world", ("the quick brown fox, 42 jumps; "):rep(3)
local long, accented = sentence:rep(100), ("naïve café €5 "):rep(3)
local long_accented, packed = accented:rep(100), string.pack("<i4dz", 7, 0.5, "name")
local few, many, words, scratch, record = { 3, 1, 2, 5, 4 }, {}, {}, {}, { a = 1, b = 2, c = 3, hello = "bye" }
for i = 1, 1000 do many[i], words[i] = i * 7919 % 1009, "w" .. i * 7919 % 1009 end
local function nothing() end
local function identity(...) return ... end
local function greater(a, b) return a > b end
local function copy(list) return table.move(list, 1, #list, 1, {}) end
local function populate(count)
  local tables = {}
  for i = 1, count do tables[i] = { i } end
  return tables
end
local function yields() while true do coroutine.yield(1) end end
local function proxy(list)
  return setmetatable({}, { __index = list, __newindex = list, __len = function() return #list end })
end
local class = {
  __tostring = function() return "object" end,
  __pairs = function() return next, record end,
  __lt = function() return true end,
  __close = nothing,
}
local object, few_by_proxy, many_by_proxy = setmetatable({}, class), proxy(copy(few)), proxy(copy(many))
local finalized = { __gc = nothing }
local thread, generator = coroutine.create(yields), coroutine.wrap(yields)
package.preload.module = function() return record end
local function upvalues() return short end
local file = io.open and assert(io.open(folder .. "/numbers.txt"))
