"""Code for table constructors. One instruction makes the table from its leading items, and the rest are stored."""

from typing import Final, cast

from emberc.bytecode import opcodes as op
from emberc.bytecode.opcodes import MAX_RECORD_KEYS
from emberc.codegen.kernels.emitter import emit, set_results
from emberc.codegen.kernels.expressions import push_value, refresh_operand
from emberc.codegen.kernels.pool import keys_index, string_index
from emberc.codegen.state import CodeGenerator
from emberc.syntax import tree
from emberc.syntax.kernels.nodes import is_multiple
from emberc.syntax.kernels.symbols import buffer_byte, buffer_symbol, spelling_of, symbol_for_buffer
from emberc.syntax.tree import Constructor, Literal, Pair, SyntaxNode
from emberkit.structs import Words
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import local
from emberkit.workspace.kernels.running import spend

_ITEMS_PER_STORE: Final = 50
"""Positional items are stored in groups of PUC Lua's size, which decides who wins when keys collide."""
_NOT_A_NAME: Final = -1


@inline
def _name_of(space: CodeGenerator, item: SyntaxNode) -> int:
    """Returns the symbol of an item's key, if that is a constant string."""
    if item.kind == tree.PAIR and cast(Pair, item).key.kind == tree.STRING:
        return cast(Literal, cast(Pair, item).key).symbol
    return _NOT_A_NAME


@inline
def _leading_names(space: CodeGenerator, item: SyntaxNode, names: Words) -> int:
    """Lists the keys that `NEW_RECORD` can set, and returns how many there are."""
    count = 0
    while item and count < MAX_RECORD_KEYS:
        name = _name_of(space, item)
        if name == _NOT_A_NAME or spelling_of(space, name).size > op.MAX_SHORT_STRING:
            break
        for index in range(count):
            if names[index] == name:
                return count
        names[count] = name
        count += 1
        item = item.next
    return count


@inline
def _leading_positions(space: CodeGenerator, item: SyntaxNode) -> int:
    """Returns how many items `NEW_LIST` can store. Those that a later key might hit wait for their group."""
    count = 0
    while item and item.kind != tree.PAIR and count < _ITEMS_PER_STORE:
        count += 1
        item = item.next
    while item and 0 < count < _ITEMS_PER_STORE:
        spend(space, 1)
        if item.kind == tree.PAIR and _name_of(space, item) == _NOT_A_NAME:
            return 0
        item = item.next
    return count


@inline
def _push_record(space: CodeGenerator, item: SyntaxNode, names: Words, count: int) -> SyntaxNode:
    """Makes a table of `count` named items, and returns the item after them."""
    for _ in range(count):
        push_value(space, cast(Pair, item).value)
        item = item.next
    for index in range(count):
        buffer_byte(space, spelling_of(space, names[index]).size)
        buffer_symbol(space, names[index])
    emit(space, op.NEW_RECORD, 1 - count, count, keys_index(space, symbol_for_buffer(space)))
    return item


@kernel
def push_positional(space: CodeGenerator, item: SyntaxNode) -> bool:
    """Pushes a positional item, and returns whether it is an open list, as a last call or `...` is."""
    push_value(space, item)
    if item.next or not is_multiple(item):
        return False
    set_results(space, op.OPEN)
    return True


@inline
def _store_pair(space: CodeGenerator, pair: Pair, table_slot: int) -> None:
    name = _name_of(space, pair)
    emit(space, op.GET_LOCAL, 1, table_slot, 0)
    if name == _NOT_A_NAME:
        push_value(space, pair.key)
    calls = space.call_count
    push_value(space, pair.value)
    space.line = pair.line
    if name != _NOT_A_NAME:
        emit(space, op.SET_FIELD, -2, 0, string_index(space, name))
        return
    if calls != space.call_count:
        refresh_operand(space, pair.key, space.depth - 2, False)
    emit(space, op.SET_INDEX, -3, 0, 0)


@kernel
def push_constructor(space: CodeGenerator, node: Constructor) -> None:
    """Emits a table constructor, which leaves the table on the stack."""
    space.line = node.line
    slot = space.depth
    item = node.items
    stored = 0
    is_open = False
    names = local(Words, MAX_RECORD_KEYS)
    # A record holds its values on the stack, so one that is nested deep is filled field by field.
    name_count = _leading_names(space, item, names) if slot < op.MAX_SLOTS // 2 else 0
    if name_count > 0:
        item = _push_record(space, item, names, name_count)
    else:
        stored = _leading_positions(space, item)
        for _ in range(stored):
            is_open = push_positional(space, item)
            item = item.next
        emit(space, op.NEW_LIST_OPEN if is_open else op.NEW_LIST, 1 - stored, stored, 0)

    waiting = 0
    while item:
        if item.kind == tree.PAIR:
            _store_pair(space, cast(Pair, item), slot)
        else:
            is_open = push_positional(space, item)
            waiting += 1
        item = item.next
        if waiting == _ITEMS_PER_STORE or (waiting > 0 and not item):
            emit(space, op.EXTEND_OPEN if is_open else op.EXTEND, -waiting, waiting, stored + 1)
            stored += waiting
            waiting = 0
