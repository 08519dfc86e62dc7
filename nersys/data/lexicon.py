"""Finding the words of large lists in titles, with Aho-Corasick."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick

from nersys.data.spans import Bools, SpanTable
from nersys.data.tokenizer import CHINESE, code_points, fold_text

_BRACKETS = re.compile(r"[()\[\]【】]")
_LATIN = np.array([chr(code).isalnum() for code in range(0x250)] + [False])


class Listed(NamedTuple):
    """A row of a list of values."""

    name: str
    aliases: tuple[str, ...] = ()


def split_entry(entry: str) -> list[str]:
    """The folded words that an entry such as `法雷奥（VALEO）` or `吊带/背心` stands for."""
    parts = [
        " ".join(word.split())
        for part in _BRACKETS.split(fold_text(entry))
        for word in (part.split("/") if CHINESE.search(part) else [part])  # `1/2` and `AC/DC` are whole
    ]
    words = [part for part in parts if any(char.isalnum() for char in part)]
    return [word for word in words if len(word) > 1 or len(words) == 1]  # the 男 of `男/女鞋` is no word


def names_in(entry: str) -> list[str]:
    """As `split_entry`, but a half of one Chinese character counts, as in `红（red）`."""
    halves = (half.strip() for half in _BRACKETS.split(fold_text(entry)))
    return list(dict.fromkeys([*split_entry(entry), *filter(CHINESE.fullmatch, halves)]))


def _inside_latin(text: str) -> Bools:
    """For each offset, whether it falls inside a Latin word or a number, as in `p|20` and `2.|5`."""
    codes = code_points(f" {text}  ")
    latin, digit = _LATIN[np.minimum(codes, len(_LATIN) - 1)], (codes >= ord("0")) & (codes <= ord("9"))
    latin[1:-1] |= (codes[1:-1] == ord(".")) & digit[:-2] & digit[2:]
    return latin[:-2] & latin[1:-1]


class Lexicon:
    """Lists of folded words. A word that is in several belongs to the first."""

    def __init__(self, lists: Sequence[Iterable[str]]) -> None:
        kinds = {word: kind for kind, words in reversed(list(enumerate(lists))) for word in words}
        self.words, self.kinds = list(kinds), np.array(list(kinds.values()), np.int64)
        self._automaton = AhoCorasick(self.words, store_patterns=False)

    def find(self, folded: Sequence[str], more: SpanTable | None = None) -> SpanTable:
        """Every match, labelled with its index in `words`, and those of `more`, unless it cuts a Latin word."""
        text, sizes = "\n".join(folded), np.fromiter(map(len, folded), np.int64, len(folded)) + 1
        matches = self._automaton.find_matches_as_indexes(text, overlapping=True)
        word, start, end = np.fromiter(itertools.chain.from_iterable(matches), np.int64).reshape(-1, 3).T
        first = np.cumsum(sizes) - sizes
        row = np.searchsorted(first, start, side="right") - 1
        spans = SpanTable(row, start - first[row], end - first[row], word, np.ones(len(row), np.float32))
        spans, inside = SpanTable.concat([spans, more]) if more else spans, _inside_latin(text)
        return spans[~inside[first[spans.row] + spans.start] & ~inside[first[spans.row] + spans.end]]


def longest_first(spans: SpanTable) -> SpanTable:
    """No overlaps: the longest span wins, then the leftmost, then the one listed first."""
    reach = np.zeros(spans.row.max(initial=0) + 1, np.int64)
    np.maximum.at(reach, spans.row, spans.end)
    start, width = (np.cumsum(reach) - reach)[spans.row] + spans.start, spans.end - spans.start
    owner = np.full(reach.sum(), -1)  # of each character
    for size in np.flatnonzero(np.bincount(width))[::-1].tolist():
        same = np.flatnonzero(width == size)
        # What is taken is longer, so it cannot lie within.
        same = same[(owner[start[same]] < 0) & (owner[start[same] + size - 1] < 0)]
        same = same[np.argsort(start[same], kind="stable")]
        places, keep, end = start[same], np.ones(len(same), bool), 0
        clashes = np.flatnonzero(np.diff(places) < size) + 1
        for i, before, own in zip(
            clashes.tolist(), places[clashes - 1].tolist(), places[clashes].tolist(), strict=True
        ):
            end = before + size if keep[i - 1] else end
            keep[i] = own >= end
        owner[places[keep, None] + np.arange(size)] = same[keep, None]
    return spans[owner[(np.diff(owner, prepend=-1) != 0) & (owner >= 0)]]
