"""New titles from the parts of labelled ones, for the teachers to label where real titles are few."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nersys.data.spans import Record

_SWAP, _BLEND, _SPLICE = 0.3, 0.2, 0.5


def _pieces(record: Record) -> list[tuple[str, str | None]]:
    """The text cut at its entities, each piece with its label."""
    pieces: list[tuple[str, str | None]] = []
    reached = 0
    for start, end, label in sorted(record.spans):
        if start >= reached:
            pieces += [(record.text[reached:start], None), (record.text[start:end], label)]
            reached = end
    return [piece for piece in [*pieces, (record.text[reached:], None)] if piece[0]]


def recombine(records: Sequence[Record], count: int, seed: int) -> Iterator[str]:
    """Titles with entities swapped for others of their type or blended with them, and some with another's ending."""
    rng, titles = random.Random(seed), [_pieces(record) for record in records]
    distinct: dict[str | None, dict[str, None]] = defaultdict(dict)  # so that rare entities come up as often
    for title in titles:
        for text, label in title:
            distinct[label][text] = None
    words = {label: list(texts) for label, texts in distinct.items()}

    def vary(text: str, label: str | None) -> str:
        draw = rng.random()
        if label is None or draw > _SWAP + _BLEND:
            return text
        other = rng.choice(words[label])
        # A blend is a word that the student has never seen, as many of those that it meets later will be.
        return other if draw < _SWAP else text[: (len(text) + 1) // 2] + other[len(other) // 2 :]

    for i in range(count):
        title = titles[i % len(titles)]
        if rng.random() < _SPLICE:
            other, share = rng.choice(titles), rng.random()
            title = title[: round(share * len(title))] + other[round(share * len(other)) :]
        yield "".join(vary(*piece) for piece in title)
