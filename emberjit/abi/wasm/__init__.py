"""Defines what WebAssembly's host, interpreter and native code agree on."""
