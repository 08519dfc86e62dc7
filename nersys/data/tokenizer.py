"""One token for each code point, so that a token's index is its offset."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nersys.data.spans import Ints, ragged_range

CHINESE = re.compile("[\u3400-\u9fff]")
SURROGATE = re.compile("[\ud800-\udfff]")  # half of a UTF-16 pair, which no file can hold
_UNSEEN = -1


def fold(char: str) -> str:
    """The one character that the model reads for `char`: lower case, half width, and a space for anything invisible."""
    if unicodedata.category(char) in ("Cc", "Cf", "Zs", "Zl", "Zp"):
        return " "
    folded = unicodedata.normalize("NFKC", char)
    return (folded if len(folded) == 1 else char).lower()[0]


class _FoldTable(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = fold(chr(code))
        return self[code]


_FOLD = _FoldTable()


def fold_text(text: str) -> str:
    return text.translate(_FOLD)


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


@cache
def _folded_codes() -> NDArray[np.uint32]:
    return np.zeros(0x110000, np.uint32)  # filled as characters are met; none folds to 0


def fold_texts(texts: Sequence[str]) -> list[str]:
    """As `fold_text`, and several times as fast for many."""
    codes, table = code_points("".join(texts)), _folded_codes()
    for code in np.unique(codes[table[codes] == 0]).tolist():
        table[code] = ord(_FOLD[code])
    joined = table[codes].tobytes().decode("utf-32-le", "surrogatepass")
    return [joined[a:b] for a, b in itertools.pairwise(itertools.accumulate(map(len, texts), initial=0))]


def title_key(text: str) -> str:
    """Two titles with the same key are copies: they differ at most in case, width and spacing."""
    return fold_text(text).replace(" ", "")


@dataclass(frozen=True)
class Tokens:
    """The token ids of many titles, end to end."""

    ids: Ints
    lengths: Ints

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    def padded(self, rows: Ints, offsets: Ints, lengths: Ints) -> Ints:
        """A matrix with `lengths[i]` ids of title `rows[i]` from `offsets[i]` on in row i, then zeros."""
        inside = np.arange(lengths.max()) < lengths[:, None]
        matrix = np.zeros(inside.shape, np.int64)
        matrix[inside] = self.ids[ragged_range(self.starts[rows] + offsets, lengths)]
        return matrix


class Tokenizer:
    """Looks up folded characters in a vocabulary, through a table indexed by code point."""

    def __init__(self, vocabulary: Mapping[str, int], unknown: int) -> None:
        self.vocabulary = dict(vocabulary)
        self.unknown = unknown
        self._table = np.full(0x110000, _UNSEEN, np.int32)

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Tokenizer:
        """A vocabulary of the characters seen twice or more. The rest teach the model what an unknown one is."""
        counts = Counter(fold_text("".join(texts)))
        chars = sorted(char for char, count in counts.items() if count > 1)
        return cls({char: i for i, char in enumerate(chars, start=1)}, unknown=0)

    @property
    def size(self) -> int:
        return max([self.unknown, *self.vocabulary.values()]) + 1

    def encode(self, texts: Sequence[str]) -> Tokens:
        codes = code_points("".join(texts))
        ids = self._table[codes]
        if ids.min(initial=0) == _UNSEEN:
            for code in np.unique(codes[ids == _UNSEEN]).tolist():
                self._table[code] = self.vocabulary.get(_FOLD[code], self.unknown)
            ids = self._table[codes]
        return Tokens(ids.astype(np.int64), np.fromiter(map(len, texts), np.int64, len(texts)))

    @cached_property
    def _characters(self) -> dict[int, str]:
        """Of those that share an id, the first."""
        return {i: char for char, i in reversed(self.vocabulary.items()) if i != self.unknown}

    def decode(self, ids: Iterable[int]) -> str:
        """The folded text, with U+FFFD for each unknown character."""
        return "".join([self._characters.get(i, "\ufffd") for i in ids])

    def to_json(self) -> dict[str, Any]:
        return {"vocabulary": self.vocabulary, "unknown": self.unknown}

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.vocabulary, self.unknown)  # the table refills itself
