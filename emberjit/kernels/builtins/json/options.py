"""The options of `json.encode`."""

from typing import Final

from emberc.numbers.numerals import SPACE, TAB
from emberjit.abi.codes import COLLECT, FALSE, GO, INTEGER, NIL, TABLE
from emberjit.abi.layout import State, String, Value
from emberjit.abi.prices import VALUES_SHIFT
from emberjit.kernels.builtins.json.steps import starts_with_word
from emberjit.kernels.builtins.strings.pieces import add_repeated
from emberjit.kernels.faults import bad_argument, bad_value, wrong_type
from emberjit.kernels.heap.strings import begin_text, finish_text
from emberjit.kernels.heap.tagged import copy, is_string, is_true, pay, set_object, set_table
from emberjit.kernels.tables.lookup import END, next_pair, normal_bits, normal_tag
from emberjit.kernels.tables.updates import new_table
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import below, literal_length, local

WIDEST_INDENT: Final = 32

_OPTIONS: Final = 1
"""Which argument they are."""
_BAD_INDENT: Final = f"indent must be 0 to {WIDEST_INDENT}, or a string of that many spaces or tabs"
_USUAL_KEYS: Final = 16


@inline
def _is_called(vm: State, key: Value, name: str) -> bool:
    return is_string(key) and key.string.length == literal_length(name) and starts_with_word(key.string.text, name)


@inline
def _is_blank(string: String) -> bool:
    for index in range(string.length):
        if string.text[index] != SPACE and string.text[index] != TAB:
            return False
    return True


@inline
def _read_indent(vm: State, option: Value, indent: Value) -> int:
    if is_string(option) and option.string.length <= WIDEST_INDENT and _is_blank(option.string):
        copy(indent, option)
        return GO
    if normal_tag(option) != INTEGER or not below(normal_bits(option), WIDEST_INDENT + 1):
        return GO if option.tag == FALSE else bad_argument(vm, _OPTIONS, _BAD_INDENT)
    begin_text(vm)
    add_repeated(vm, SPACE, normal_bits(option))
    spaces = finish_text(vm)
    if not spaces:
        return COLLECT
    set_object(vm, indent, spaces)
    return GO


@inline
def _read_option(vm: State, key: Value, option: Value, indent: Value, heaps: Value) -> int:
    if _is_called(vm, key, "indent"):
        return _read_indent(vm, option, indent)
    if not is_string(key):
        return bad_value(vm, _OPTIONS, "an option's name cannot be a {type}", key)
    if not _is_called(vm, key, "sort_keys"):
        return bad_value(vm, _OPTIONS, "unknown option '{text}'; the options are indent and sort_keys", key)
    if is_true(option):
        table = new_table(vm, _USUAL_KEYS, 0)
        if not table:
            return COLLECT
        set_table(vm, heaps, table)
    return GO


@kernel
def read_json_options(vm: State, args: Value, indent: Value, heaps: Value) -> int:
    """Sets the two fields of an `Encoding` that depend on the options. Returns `GO`, `COLLECT` or `FAULT`."""
    options = args + _OPTIONS
    indent.tag = heaps.tag = NIL
    if options.tag != TABLE:
        return GO if options.tag == NIL else wrong_type(vm, _OPTIONS, "table")
    pay(vm, options.table.length + options.table.used >> VALUES_SHIFT)
    pair = local(Value, 2)
    position = next_pair(vm, options.table, 0, pair)
    while position != END:
        status = _read_option(vm, pair, pair + 1, indent, heaps)
        if status != GO:
            return status
        position = next_pair(vm, options.table, position, pair)
    return GO
