"""Writes the column kernel as LLVM IR, for the vector unit at hand. Only a process that finds none cached needs it."""
