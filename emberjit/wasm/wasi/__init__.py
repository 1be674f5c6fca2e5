"""Implements WASI preview 1, but for sockets, on a file system in memory."""
