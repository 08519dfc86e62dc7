"""Words, as jieba cuts them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nersys.data.tokenizer import Tokens


def segment(folded: str) -> list[str]:
    """Words that add up to the text."""
    import rjieba  # which loads its dictionary

    words: list[str] = rjieba.cut(folded)
    return words


class Vocabulary:
    """Ids from 1 for the given words, and 0 for any other."""

    def __init__(self, words: Sequence[str]) -> None:
        self._ids = {word: i for i, word in enumerate(words, start=1)}

    def encode(self, titles: Sequence[Sequence[str]]) -> Tokens:
        ids = [self._ids.get(word, 0) for title in titles for word in title]
        return Tokens(np.array(ids, np.int64), np.array([len(title) for title in titles], np.int64))
