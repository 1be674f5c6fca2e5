"""The table of distinct names and strings, and the buffer in which one is put together."""

from typing import Final, cast

from emberc.syntax.state import Lexer, SymbolFacts
from emberc.syntax.tokens import FIRST_SYMBOLS
from emberkit.structs import Bytes
from emberkit.toolkit.functions import inline, kernel
from emberkit.toolkit.intrinsics import fill_bytes
from emberkit.toolkit.lookups import lookup_table
from emberkit.workspace.kernels.containers import (
    copy_in_slices,
    extend,
    grow_vector,
    intern_text,
    interned,
    item_at,
    take,
)
from emberkit.workspace.layout import Interned

_FIRST_CAPACITY: Final = 64

_FIRST_TEXTS: Final = "".join(f"{text}\0" for text in FIRST_SYMBOLS).encode()
_FIRST_TEXTS_SIZE: Final = len(_FIRST_TEXTS)
_byte_of_first_texts = lookup_table(_FIRST_TEXTS)


@inline
def facts_of(space: Lexer, symbol: int) -> SymbolFacts:
    """Returns what is known of a symbol. The pointer goes stale when another is added."""
    return cast(SymbolFacts, item_at(space, space.symbols, SymbolFacts.SIZE, symbol))


@inline
def spelling_of(space: Lexer, symbol: int) -> Interned:
    """Returns a symbol's text. The pointer goes stale when another is added."""
    return interned(space, space.texts, symbol)


@inline
def symbol_for(space: Lexer, text: Bytes, size: int) -> int:
    """Returns the symbol for some bytes that will stay where they are."""
    symbol = intern_text(space, space.texts, text, size)
    if symbol == space.symbols.count:
        fill_bytes(extend(space, space.symbols, SymbolFacts.SIZE, 1), 0, SymbolFacts.SIZE)
    return symbol


@kernel
def add_first_symbols(space: Lexer) -> None:
    """Makes the table of symbols, with the texts whose numbers are fixed."""
    grow_vector(space, space.symbols, SymbolFacts.SIZE, _FIRST_CAPACITY)
    grow_vector(space, space.texts.entries, Interned.SIZE, _FIRST_CAPACITY)
    texts = cast(Bytes, take(space, _FIRST_TEXTS_SIZE))
    start = 0
    for at in range(_FIRST_TEXTS_SIZE):
        texts[at] = _byte_of_first_texts(at)
        if texts[at] == 0:
            symbol_for(space, texts + start, at - start)
            start = at + 1


@kernel
def buffer_byte(space: Lexer, byte: int) -> None:
    """Appends a byte to the text that is being put together."""
    cast(Bytes, extend(space, space.buffer, 1, 1))[0] = byte


@kernel
def buffer_source(space: Lexer, start: int, end: int) -> None:
    """Adds a part of the source to the buffer."""
    copy_in_slices(space, extend(space, space.buffer, 1, end - start), space.input + start, end - start)


@kernel
def buffer_symbol(space: Lexer, symbol: int) -> None:
    """Adds a symbol's text to the buffer."""
    text = spelling_of(space, symbol)
    copy_in_slices(space, extend(space, space.buffer, 1, text.size), text.start, text.size)


@kernel
def symbol_for_buffer(space: Lexer) -> int:
    """Returns the symbol for what is in the buffer, and empties that."""
    size = space.buffer.count
    known = space.symbols.count
    symbol = symbol_for(space, space.buffer.items, size)
    if symbol == known:
        kept = cast(Bytes, take(space, size))
        copy_in_slices(space, kept, space.buffer.items, size)
        spelling_of(space, symbol).start = kept
    space.buffer.count = 0
    return symbol
