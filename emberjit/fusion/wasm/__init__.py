"""Translates a WebAssembly function's stack code to the interpreter's fused steps."""
