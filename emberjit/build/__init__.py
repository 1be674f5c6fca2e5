"""From LLVM's text to running machine code, and the building of the kernels.

`llvm` makes object files, `linker` joins them, `loader` puts them in `arenas`, and `cache` keeps them on disk. None of
those knows what the code is for. `bundle`, `builder` and `launcher` use them to build the kernels.
"""
