"""The built-in functions. Those that must call back hand the call to a Lua fallback in `emberjit/stdlib/*.ember`."""
