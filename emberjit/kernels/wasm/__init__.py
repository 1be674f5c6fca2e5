"""The WebAssembly interpreter, and what native code calls. An extension, built on first use."""
