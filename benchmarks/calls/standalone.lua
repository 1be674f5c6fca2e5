-- Each line is a call to time under `emberjit run`. `folder` holds a file of many numbers, one to a line.
debug.gethook()
debug.getmetatable(object)
debug.getupvalue(upvalues, 1)
debug.sethook()
debug.setmetatable(object, class)
debug.setupvalue(upvalues, 1, short)
debug.upvalueid(upvalues, 1)
debug.upvaluejoin(upvalues, 1, upvalues, 1)
dofile(folder .. "/module.lua")
loadfile(folder .. "/module.lua")
package.searchpath("module", folder .. "/?.lua")
io.close(io.open(folder .. "/numbers.txt"))
io.open(folder .. "/numbers.txt"):close()
io.flush()
io.write(short) io.flush()
io.output():flush()
io.stdout:setvbuf("full")
io.stdout:write(short, i, "\n")
io.write(short, i, "\n")
io.type(file)
for _ in io.lines(folder .. "/numbers.txt") do end
for _ in io.lines(folder .. "/numbers.txt", "n") do end
file:seek("set") for _ in file:lines("L") do end
file:seek("set") io.input(file) while io.read() do end
file:seek("set") io.input(file) while io.read("n") do end
file:seek("set") while file:read("l") do end
file:seek("set") while file:read("n", "n") do end
file:seek("set") while file:read(1) do end
file:seek("set") while file:read(4096) do end
file:seek("set") file:read("a")
file:seek("set", 100) file:read(4)
file:seek()
os.date("%Y-%m-%d %H:%M:%S %Z", i * 9973)
os.date("*t", i * 9973)
os.getenv("ABSENT")
os.setlocale()
os.time({ year = 2024, month = 6, day = i % 28 })
warn("unseen")
