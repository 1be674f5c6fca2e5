"""Putting runtime errors into words, and reading the stack for tracebacks."""
