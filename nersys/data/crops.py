"""Parts of titles, as shoppers type them: a few words, in any order, with the labels that they had in the title."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence

import numpy as np

from nersys.data.spans import SpanTable, ragged_range

_MOST_ADJACENT, _MOST_SHUFFLED = 6, 4  # pieces
_ADJACENT, _SPACED = 0.3, 0.6
_LIKELY = 0.5


def _pieces(text: str, starts: Sequence[int], ends: Sequence[int], probs: Sequence[float]) -> list[tuple[int, int]]:
    """The text cut wherever an entity probably begins or ends, and probably none goes on."""
    opening, closing, crossing = ([0.0] * (len(text) + 1) for _ in range(3))
    for start, end, prob in zip(starts, ends, probs, strict=True):
        opening[start] += prob
        closing[end] += prob
        for place in range(start + 1, end):
            crossing[place] += prob
    cuts = [i for i in range(1, len(text)) if max(opening[i], closing[i]) >= _LIKELY > crossing[i]]
    return list(itertools.pairwise([0, *cuts, len(text)]))


def crop(texts: Sequence[str], spans: SpanTable, count: int, seed: int) -> tuple[list[str], SpanTable]:
    """`count` texts, each a stretch of one title or a few of its pieces shuffled. `spans` must be ordered by row."""
    rng, crops = random.Random(seed), list[str]()
    firsts = np.searchsorted(spans.row, np.arange(len(texts) + 1))
    starts, ends, probs = spans.start.tolist(), spans.end.tolist(), spans.prob.tolist()
    parts = []  # the title, its part's start and end, the crop, and the part's place in it
    for row in itertools.islice(itertools.cycle(rng.sample(range(len(texts)), len(texts))), count):
        text, own = texts[row], slice(firsts[row], firsts[row + 1])
        pieces = _pieces(text, starts[own], ends[own], probs[own])
        if rng.random() < _ADJACENT:
            stretch = pieces[rng.randrange(len(pieces)) :][: rng.randint(1, _MOST_ADJACENT)]
            chosen = [(stretch[0][0], stretch[-1][1])]
        else:
            words = [(start, end) for start, end in pieces if not text[start:end].isspace()] or pieces
            chosen = rng.sample(words, min(len(words), rng.randint(2, _MOST_SHUFFLED)))
        gap, place = " " * (rng.random() < _SPACED), 0
        for start, end in chosen:
            parts.append((row, start, end, len(crops), place))
            place += end - start + len(gap)
        crops.append(gap.join(text[start:end] for start, end in chosen))
    title, first, last, target, at = np.array(parts, np.int64).reshape(-1, 5).T
    counts = np.diff(firsts)[title]
    found, part = spans[ragged_range(firsts[title], counts)], np.repeat(np.arange(len(title)), counts)
    inside = (found.start >= first[part]) & (found.end <= last[part])
    return crops, found.moved(target[part], (at - first)[part])[inside]
