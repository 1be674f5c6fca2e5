"""Keeps the values that rows give, and converts them to arrays, Python objects and Arrow."""
