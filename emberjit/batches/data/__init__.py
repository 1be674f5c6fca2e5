"""Converts the caller's table to the form that the kernels read."""
