"""Loading a large WebAssembly module, beside wasmtime's validation of it. It needs clang and wasi-libc."""

import functools
from pathlib import Path
from typing import Final

import click
import wasmtime

from emberjit import wasm
from emberjit.fusion.wasm.translation import translate

from .compare import best_times, milliseconds, print_heading, print_row
from .wasm import built

SIZE: Final = 11_000_000
PEER: Final = "wasmtime validate"

_CUSTOM_SECTION: Final = 0
_FUNCTION_SECTION: Final = 3
_CODE_SECTION: Final = 10
_PREAMBLE_BYTES: Final = 8


def _write_number(number: int) -> bytes:
    return bytes([number & 0x7F | 0x80]) + _write_number(number >> 7) if number >> 7 else bytes([number])


def _read_number(data: bytes) -> tuple[int, bytes]:
    """Returns the LEB128 number that some bytes start with, and the rest of them."""
    size = next(at for at, byte in enumerate(data, 1) if not byte & 0x80)
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data[:size])), data[size:]


@functools.cache
def large_module() -> bytes:
    """Repeats the functions of a C program and its library, until their code comes to `SIZE` bytes."""
    program = built("numerals")
    sections = {}
    rest = program[_PREAMBLE_BYTES:]
    while rest:
        size, after = _read_number(rest[1:])
        sections[rest[0]] = after[:size]
        rest = after[size:]
    sections.pop(_CUSTOM_SECTION, None)
    copies = SIZE // len(sections[_CODE_SECTION])
    for number in (_FUNCTION_SECTION, _CODE_SECTION):
        count, items = _read_number(sections[number])
        sections[number] = _write_number(count * copies) + items * copies
    parts = (bytes([number]) + _write_number(len(contents)) + contents for number, contents in sections.items())
    return program[:_PREAMBLE_BYTES] + b"".join(parts)


def _instantiate(data: bytes) -> None:
    module = wasm.Module(data)
    imports: dict[str, dict[str, object]] = {}
    for wanted in module.imports:
        imports.setdefault(wanted.module, {})[wanted.name] = print
    module.instantiate(imports)


def _translate_all(module: wasm.Module) -> None:
    signatures = module.code_for("interpreter").signatures
    for index in module.structure.defined:
        translate(module.structure, index, signatures)


def loading_times(data: bytes, rounds: int = 5) -> dict[str, float]:
    """Times each job in processor seconds, so wasmtime gains nothing from its threads."""
    jobs = {
        PEER: functools.partial(wasmtime.Module.validate, wasmtime.Engine(), data),
        "load": functools.partial(wasm.Module, data),
        "and instantiate": functools.partial(_instantiate, data),
        "translate all": functools.partial(_translate_all, wasm.Module(data)),
    }
    return best_times(jobs, rounds)


def track_loading_against_wasmtime() -> float:
    times = loading_times(large_module())
    return times["load"] / times[PEER]


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="The best round counts.")
@click.argument("paths", metavar="[MODULES]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(rounds: int, paths: tuple[Path, ...]) -> None:
    """Each column after wasmtime's time is a ratio to it. With no module, one of 11 MB is made."""
    columns = ("load", "and instantiate", "translate all")
    print_heading("module", "bytes", PEER, *columns)
    for name, data in [(path.name, path.read_bytes()) for path in paths] or [("repeated C", large_module())]:
        times = loading_times(data, rounds)
        ratios = (f"{times[column] / times[PEER]:.2f}" for column in columns)
        print_row(name, f"{len(data):,}", milliseconds(times[PEER]), *ratios)


if __name__ == "__main__":
    main()
