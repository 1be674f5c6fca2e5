"""Writes the parts of a native function: its frame, its operations on storage, and its calls."""
