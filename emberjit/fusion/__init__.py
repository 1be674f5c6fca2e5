"""Fusion: base code in, superinstructions for the dispatch kernel out. The result is derived, never stored."""
