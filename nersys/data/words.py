"""Words, as jieba cuts them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from nersys.data.spans import Record
from nersys.data.tokenizer import Tokens, fold_text


def segment(folded: str) -> list[str]:
    """Words that add up to the text."""
    import rjieba  # which loads its dictionary

    words: list[str] = rjieba.cut(folded)
    return words


def without_fragments(record: Record) -> Record:
    """A match of one character, such as the 灯 of 灯泡, is nearly always wrong unless it is a word, and no digit."""
    text, spans, *_ = record
    if all(end - start > 1 for start, end, _ in spans):
        return record
    edges = {0, *itertools.accumulate(map(len, segment(fold_text(text))))}
    kept = (s for s in spans if s.end - s.start > 1 or ({s.start, s.end} <= edges and not text[s.start].isdigit()))
    return record._replace(spans=tuple(kept))


class Vocabulary:
    """Ids from 1 for the given words, and 0 for any other."""

    def __init__(self, words: Sequence[str]) -> None:
        self._ids = {word: i for i, word in enumerate(words, start=1)}

    def encode(self, titles: Sequence[Sequence[str]]) -> Tokens:
        ids = [self._ids.get(word, 0) for title in titles for word in title]
        return Tokens(np.array(ids, np.int64), np.array([len(title) for title in titles], np.int64))
