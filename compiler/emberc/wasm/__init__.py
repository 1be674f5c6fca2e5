"""Translates WebAssembly from a binary module, through typed stack code, to three-address IR."""
