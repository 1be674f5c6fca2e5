"""Implements the WebAssembly interpreter, and what native code calls. It is an extension, built on first use."""
