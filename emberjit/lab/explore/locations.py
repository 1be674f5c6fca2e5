"""Carries marks of source lines through LLVM, into its optimised IR and the assembly."""

import re
from collections.abc import Iterator
from typing import Final

from emberjit.lab.explore.page import Row
from emberkit.llvm_writer import LINE_MARK
from emberkit.worker.calls import list_module

_UNIT, _FILE, _VERSION, _TYPE, _FIRST_FREE = range(1_000_000, 1_000_005)
_DEBUG_INFORMATION: Final = f"""
!llvm.dbg.cu = !{{!{_UNIT}}}
!llvm.module.flags = !{{!{_VERSION}}}
!{_UNIT} = distinct !DICompileUnit(language: DW_LANG_C, file: !{_FILE}, emissionKind: LineTablesOnly)
!{_FILE} = !DIFile(filename: "script", directory: "")
!{_VERSION} = !{{i32 2, !"Debug Info Version", i32 3}}
!{_TYPE} = !DISubroutineType(types: !{{}})
"""
_FUNCTION: Final = f"file: !{_FILE}, type: !{_TYPE}, spFlags: DISPFlagDefinition, unit: !{_UNIT}"

_DEFINITION: Final = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL)
_LOCATION: Final = re.compile(r"^(!\d+) = !DILocation\(line: (\d+)", re.MULTILINE)
_LOCATED_AT: Final = re.compile(r"!dbg (!\d+)")
_ANNOTATIONS: Final = re.compile(r",? ![a-z.]+ !\d+| #\d+| +; preds = .*")
_ASSEMBLY_LOCATION: Final = re.compile(r"\s+\.loc\s+\d+ (\d+)")
_ASSEMBLY_BLOCK: Final = re.compile(r"\.?LBB\w+:")


def _with_debug_locations(module: str) -> str:
    """Turns marks of lines into debug information, which LLVM carries through its passes to the assembly."""
    nodes: dict[str, str] = {}

    def node(text: str) -> str:
        return nodes.setdefault(text, f"!{_FIRST_FREE + len(nodes)}")

    texts = []
    line = 0
    scope = ""
    for text in module.split("\n"):
        if text.startswith("define "):
            line = 0
            scope = node(f'distinct !DISubprogram(name: "f{len(nodes)}", {_FUNCTION})')
            texts.append(f"{text.removesuffix('{')}!dbg {scope} {{")
        elif text.startswith(LINE_MARK):
            line = int(text.removeprefix(LINE_MARK))
        elif text.startswith(" "):
            texts.append(f"{text}, !dbg {node(f'!DILocation(line: {line}, scope: {scope})')}")
        else:
            texts.append(text)
    return "\n".join([*texts, _DEBUG_INFORMATION, *(f"{name} = {text}" for text, name in nodes.items())])


def _llvm_rows(module: str) -> Iterator[Row]:
    lines = dict(_LOCATION.findall(module))
    for text in filter(None, "\n".join(_DEFINITION.findall(module)).split("\n")):
        location = _LOCATED_AT.search(text)
        yield Row(_ANNOTATIONS.sub("", text), int(lines.get(location[1], 0)) if location else 0)


def _assembly_rows(assembly: str) -> Iterator[Row]:
    line = 0
    for text in assembly.split("\n"):
        if location := _ASSEMBLY_LOCATION.match(text):
            line = int(location[1])
        elif _ASSEMBLY_BLOCK.match(text):
            yield Row(text)
        elif text.startswith("\t") and text[1].isalpha():
            mnemonic, _, operands = text.strip().partition("\t")
            yield Row(f"  {mnemonic:8} {operands}".rstrip(), line)


def llvm_and_assembly(marked: str, level: int) -> tuple[list[Row], list[Row]]:
    """Compiles a module that has marks of lines, and returns the rows of its optimised IR and of its assembly."""
    module = _with_debug_locations(marked)
    optimised, assembly = (list_module(module, level, form) for form in ("llvm", "assembly"))
    return [*_llvm_rows(optimised)], [*_assembly_rows(assembly)]
