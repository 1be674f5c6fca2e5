"""From typed Python or LLVM text to machine code in this process. Nothing here knows what the code is for."""
