"""Runs any program, one row at a time, on threads or on an executor."""
