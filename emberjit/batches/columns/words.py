"""A string reaches the column kernel as a number: its place among the program's own strings, which are its words."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from emberjit.batches.data.column import Strings

NO_WORD: Final = 0
MOST_WORDS: Final = 100

_PIECE: Final = 8
_FIRST_BYTES: Final = np.array([(1 << 8 * count) - 1 for count in range(_PIECE + 1)], np.uint64)


def _pieces(text: np.ndarray, starts: np.ndarray) -> Any:
    """Reads the eight bytes at each start as one number."""
    if len(text) < _PIECE:
        text = np.pad(text, (0, _PIECE))
    last = len(text) - _PIECE
    windows: Any = np.ndarray(last + 1, "<u8", text.data, strides=(1,))
    if starts.max(initial=0) <= last:
        return windows[starts]
    inside = np.minimum(starts, last)
    return windows[inside] >> (8 * (starts - inside)).astype(np.uint64)


def match(strings: Strings, codes: np.ndarray, words: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each code, the number of its word from 1, and its length. A missing value's code may be anything."""
    codes = codes.astype(np.intp)
    starts = strings.offsets.take(codes, mode="clip")
    lengths = strings.offsets.take(codes + 1, mode="clip") - starts
    heads = _pieces(strings.text, starts) & _FIRST_BYTES.take(lengths, mode="clip")
    numbers = np.zeros(len(codes), np.uint8)
    short_lengths = np.minimum(lengths, 255).astype(np.uint8)
    for number, word in enumerate(words, NO_WORD + 1):
        is_word = (heads == int.from_bytes(word[:_PIECE], "little")) & (short_lengths == len(word))
        for at in range(_PIECE, len(word), _PIECE):
            rows = np.flatnonzero(is_word)
            piece = word[at : at + _PIECE]
            found = _pieces(strings.text, starts[rows] + at) & _FIRST_BYTES[len(piece)]
            is_word[rows] = found == int.from_bytes(piece, "little")
        numbers += is_word.view(np.uint8) * np.uint8(number)
    return numbers, lengths
