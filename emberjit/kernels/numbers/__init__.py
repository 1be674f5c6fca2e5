"""Lua's arithmetic, and numbers as text."""
