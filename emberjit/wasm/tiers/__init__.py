"""Makes a module's runnable code: steps for the interpreter, and LLVM IR for the native tier."""
