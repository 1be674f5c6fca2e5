"""Patterns, and the string functions that use them."""
