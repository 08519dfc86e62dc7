"""A batch of titles as one array of characters, in which names are found whatever their case, width and spacing."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from functools import cache

import numpy as np
from ahocorasick_rs import AhoCorasick
from numpy.typing import NDArray

from nersys.data.spans import Bools, Ints, SpanTable
from nersys.data.tokenizer import code_points, fold, fold_text

SYMBOL, SEPARATOR, LETTER, DIGIT, CHINESE = range(5)  # kinds of character; CHINESE is any script but Latin
_SEPARATORS = " .-_·•・'’&"
_SKIPPED = re.compile(f"(?<![0-9])[{re.escape(_SEPARATORS)}]|[{re.escape(_SEPARATORS)}](?![0-9])")
_KIND_SHIFT = 24


def search_key(folded: str) -> str:
    """`li-ning`, `li ning` and `lining` have one key. A separator counts only between digits, as in `2.5`."""
    return _SKIPPED.sub("", folded)


def name_key(name: str) -> str:
    return search_key(fold_text(name))


def _kind(char: str) -> int:
    if char.isalnum():
        return DIGIT if "0" <= char <= "9" else LETTER if ord(char) < 0x250 else CHINESE
    return SEPARATOR if char in _SEPARATORS else SYMBOL


@cache
def _table() -> NDArray[np.uint32]:
    return np.zeros(0x110000, np.uint32)  # each character's kind and folded code, filled as characters are met


def _characters(text: str) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    codes, table = code_points(text), _table()
    if not (packed := table.take(codes)).all():
        for code in np.unique(codes[packed == 0]).tolist():
            table[code] = ord(folded := fold(chr(code))) | _kind(folded) << _KIND_SHIFT
        table[0xD800:0xE000] = 0xFFFD  # half of a UTF-16 pair cannot be searched
        packed = table.take(codes)
    return packed & ((1 << _KIND_SHIFT) - 1), (packed >> _KIND_SHIFT).astype(np.uint8)


class Titles:
    """A position counts characters from the start of the batch. A line break stands before and after each title."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.count, self.text = len(texts), "\n".join(["", *texts, ""])
        breaks = np.cumsum([0, *(len(text) + 1 for text in texts)])
        self.first = breaks + 1
        codes, self.kind = _characters(self.text)
        codes[breaks], self.kind[breaks] = ord("\n"), SYMBOL
        separators = np.flatnonzero(self.kind == SEPARATOR)
        between = separators[(self.kind[separators - 1] == DIGIT) & (self.kind[separators + 1] == DIGIT)]
        self.kind[between] = np.where(codes[between] == ord("."), DIGIT, SYMBOL)
        self._searched = np.flatnonzero(self.kind != SEPARATOR)
        self._keys = codes.take(self._searched).tobytes().decode("utf-32-le")

    def find(self, names: AhoCorasick) -> tuple[Ints, Ints, Ints]:
        """The index, start and end of every occurrence of a key, in order of their ends."""
        matches = names.find_matches_as_indexes(self._keys, overlapping=True)
        name, start, end = (
            np.fromiter(itertools.chain.from_iterable(matches), np.int64, 3 * len(matches)).reshape(-1, 3).T
        )
        return name, self._searched[start], self._searched[end - 1] + 1

    def rows(self, positions: Ints) -> Ints:
        return self.first.searchsorted(positions, "right") - 1

    def place(self, spans: SpanTable) -> SpanTable:
        """The spans with positions for their offsets."""
        return spans.moved(spans.row, self.first[spans.row])

    def quote(self, start: Ints, end: Ints) -> list[str]:
        return [self.text[a:b] for a, b in zip(start.tolist(), end.tolist(), strict=True)]

    def splits_word(self, positions: Ints) -> Bools:
        """Whether each lies between two Latin letters or inside a number."""
        kind = self.kind[positions]
        return (kind == self.kind[positions - 1]) & ((kind == LETTER) | (kind == DIGIT))

    def joins_number(self, positions: Ints) -> Bools:
        """Whether each lies between a Latin letter and a digit, as in `peak|2013` and `2|xl`."""
        return self.kind[positions] * self.kind[positions - 1] == LETTER * DIGIT

    def joins_chinese(self, positions: Ints) -> Bools:
        return (self.kind[positions] == CHINESE) & (self.kind[positions - 1] == CHINESE)
