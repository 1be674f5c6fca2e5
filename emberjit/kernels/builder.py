"""Builds a bundle. It runs as a process of its own, so that Numba is never imported beside a running VM."""

import sys
from pathlib import Path
from typing import Final

import emberc
from emberjit.abi.bundle import BUILDER, CORE, PACKAGE, WASM, Bundle, file_name, is_checked
from emberjit.abi.codes import KNOWN_BUILTINS
from emberjit.fusion.image import fuse
from emberkit.toolkit.building import Recipe, build_kernels
from emberkit.toolkit.functions import KERNELS

_DISPATCH_LOOPS: Final = (".loop", ".instrumented")


def build(name: str) -> Bundle:
    """Builds the core's bundle, with the compiled Ember library, or an extension's."""
    excluded = (WASM, BUILDER) if name == CORE else ()
    objects, linked, exports = build_kernels(Recipe((name,), is_checked(), excluded, _DISPATCH_LOOPS))
    if name != CORE:
        return Bundle(objects, tuple(linked or ()), [], {}, exports)
    builtins = {symbol.removeprefix("builtin_") for symbol in KERNELS if symbol.startswith("builtin_")}
    library = {}
    for path in sorted((PACKAGE / "stdlib").glob("*.ember")):
        program = emberc.compile(path.read_bytes(), path.name)
        library[path.stem] = program.to_bytes(), tuple(fuse(program, is_library=True))
    names = [*KNOWN_BUILTINS, *sorted(builtins.difference(KNOWN_BUILTINS))]
    return Bundle(objects, tuple(linked or ()), names, library, exports)


if __name__ == "__main__":
    _target = Path(sys.argv[1])
    _name = sys.argv[2]
    _bundle = build(_name)
    if file_name(_name) != _target.name:
        sys.exit("emberjit's source changed during the build")
    _bundle.save(_target)
