-- loading one source: fuel
local source = ("x = 1 "):rep(2000)
while true do load(source) end

-- loading small sources: fuel
for index = 1, math.huge do load("return " .. index) end

-- loading small errors: fuel
for index = 1, math.huge do load("?" .. index) end

-- loading dense sums: fuel
for index = 1, math.huge do load("return " .. index .. ("+a"):rep(5000)) end

-- loading dense calls: fuel
for index = 1, math.huge do load("a=" .. index .. " f" .. ("{}"):rep(5000)) end

-- loading dense negations: fuel
for index = 1, math.huge do load("b=" .. index .. (" a=" .. ("#"):rep(150) .. "a"):rep(50)) end

-- loading many functions: fuel
for index = 1, math.huge do load("a=" .. index .. (" a=function()end"):rep(1000)) end

-- loading deep captures: fuel
local names = {}
for index = 1, 150 do names[index] = "v" .. index end
local list = table.concat(names, ",")
local source = ("return function() "):rep(90) .. "return " .. list .. (" end"):rep(90)
for index = 1, math.huge do load("local " .. list .. "=" .. index .. " " .. source) end

-- loading jumps out of many scopes: fuel
local source = ("do local a <close> "):rep(150) .. ("goto e "):rep(3000) .. ("end "):rep(150) .. "::e::"
for index = 1, math.huge do load("a=" .. index .. " " .. source) end

-- loading deep nesting: fuel
for index = 1, math.huge do load("a=" .. index .. "+" .. ("f{"):rep(195) .. ("}"):rep(195)) end

-- loading a large source: fuel
local source = "return a" .. ("+a"):rep(30000)
while true do load(source .. "+" .. math.random(1 << 40)) end

-- loading line ends: fuel
for index = 1, math.huge do load(("\r"):rep(10000) .. index) end

-- loading blank lines: fuel
for index = 1, math.huge do load(("\n"):rep(1 << 20) .. index) end

-- loading stray bytes: fuel
for index = 1, math.huge do load(("\xff"):rep(1 << 20) .. index) end

-- loading malformed numbers: fuel
for index = 1, math.huge do load(("1z"):rep(20000) .. index) end

-- loading a huge source: fuel or memory
load(("x=1 "):rep(1 << 22))

-- loading under a long name: fuel or memory
local name = ("n"):rep(1 << 22)
while true do load("", name) end

-- loading in a long mode: fuel
local mode = ("\xff"):rep(1 << 22)
while true do load("", "name", mode) end

-- a reader without end: fuel or memory
load(function() return " " end)

-- chunks that are kept: fuel or memory
local all = {}
for index = 1, math.huge do all[index] = load("return " .. index) end

-- hot loops in new chunks: fuel
local body = ("a = a * 3 % 7 + i "):rep(50)
for index = 1, math.huge do load("local a = " .. index .. " for i = 1, 3000 do " .. body .. " end")() end

-- missing modules: fuel
while true do pcall(require, "absent") end

-- runtime errors: fuel
local function fail() return absent.field end
while true do pcall(fail) end

-- bad arguments: fuel
local function fail() string.rep() end
while true do pcall(fail) end

-- errors about a large metatable: fuel
local meta = {}
for index = 1, 1000 do meta["k" .. index] = true end
local subject = setmetatable({}, meta)
local function fail() return subject < subject end
while true do pcall(fail) end

-- errors about a long __name: fuel
local subject = setmetatable({}, { __name = ("\xff"):rep(1 << 20) })
local function fail() return subject + 1 end
while true do pcall(fail) end

-- errors about a long field: fuel
local fail = load("return _G['" .. ("\xff"):rep(50000) .. "'].x")
while true do pcall(fail) end

-- errors beneath many values: fuel
local fail = load("local " .. ("a,"):rep(190) .. "a = 1 " .. ("local b = 1 "):rep(5) .. "return x.y.z")
while true do pcall(fail) end

-- errors at a deep level: fuel
local function dive(depth) if depth > 0 then return 1 + dive(depth - 1) end while true do pcall(error, "", 1 << 30) end end
dive(150000)

-- handlers that fail: fuel
local function fail() return nil + 1 end
while true do xpcall(fail, fail) end

-- tracebacks: fuel
while true do debug.traceback() end

-- tracebacks of a deep stack: fuel
local function dive(depth) if depth > 0 then return 1 + dive(depth - 1) end while true do debug.traceback() end end
dive(150000)

-- tracebacks with a long message: fuel
local message = ("\xff"):rep(1 << 20)
while true do debug.traceback(message) end

-- tracebacks among many modules: fuel
for index = 1, 20000 do package.loaded["m" .. index] = {} end
while true do debug.traceback() end

-- tracebacks among many aliases: fuel
local function trace() while true do debug.traceback() end end
for index = 1, 20000 do _G["f" .. index] = trace end
trace()

-- tracebacks with long names: fuel
local name = ("n"):rep(1 << 17)
load("local function " .. name .. "(depth) while depth == 0 do debug.traceback() end " .. name .. "(depth - 1) end " .. name .. "(20)")()

-- tracebacks through library calls: fuel
local function dive(depth)
  while depth == 0 do debug.traceback() end
  string.gsub("x", "x", function() dive(depth - 1) end)
end
dive(50)

-- getinfo: fuel
while true do debug.getinfo(1) end

-- getinfo with long options: fuel
local options = ("L"):rep(1 << 20)
while true do debug.getinfo(1, options) end

-- the clock: fuel
while true do os.clock() os.time() end

-- dates: fuel
local form = ("%c"):rep(1000)
while true do os.date(form) end

-- long date formats: fuel
local form = ("x"):rep(1 << 20)
while true do os.date(form) end

-- times: fuel
while true do os.time({ year = 2000, month = 1, day = 1 }) end

-- long warnings: fuel
local text = ("x"):rep(1 << 20)
while true do warn(text) end
