"""The small language that kernels are written in. All use of Numba's private API is in this package.

A kernel is a typed Python function over `int` (64 bits, wrapping), `float`, `bool`, string literals and
pointers to structs (`emberkit.structs`). It raises no exception and allocates no Python object. One that
follows references takes its `ArenaHeader` as its first parameter, since references are offsets from there.
"""
