"""The titles most worth labelling next: those that a model is unsure of, each for another reason."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Sequence

from nersys.data.spans import Entity
from nersys.data.tokenizer import fold_text, title_key
from nersys.formats.source import Row

_POOL = 20  # titles kept for each that is wanted
_UNTAGGED = 0.3  # the doubt about a character that is in no entity
_OVERHEAD = 20  # what opening a title costs its reader, in characters


def doubts_by_pair(text: str, entities: Sequence[Entity]) -> dict[str, float]:
    """The doubt about each pair of neighbouring characters, for each character that must be read."""
    folded = fold_text(text)
    doubt = [_UNTAGGED * char.isalnum() for char in folded]
    for entity in entities:
        doubt[entity["start"] : entity["end"]] = [1 - entity["score"]] * (entity["end"] - entity["start"])
    return {folded[i : i + 2]: min(doubt[i : i + 2]) / (len(text) + _OVERHEAD) for i in range(len(text) - 1)}


def choose(tagged: Iterable[Row], count: int, known: Collection[str] = ()) -> list[Row]:
    """Greedily, each pair of characters counting only for the first title with it. `known` holds keys to leave out."""
    pool: list[tuple[float, int, str, Row]] = []
    pooled: set[str] = set()
    for i, row in enumerate(tagged):
        if (key := title_key(row.text)) and key not in known and key not in pooled:
            pooled.add(key)
            heapq.heappush(pool, (sum(doubts_by_pair(row.text, row.columns["entities"]).values()), -i, key, row))
            if len(pool) > _POOL * count:
                pooled.remove(heapq.heappop(pool)[2])
    queue = sorted((-gain, -i, row) for gain, i, _, row in pool)
    chosen: list[Row] = []
    seen: set[str] = set()
    while queue and len(chosen) < count:
        _, i, row = heapq.heappop(queue)
        pairs = doubts_by_pair(row.text, row.columns["entities"])
        gain = sum(doubt for pair, doubt in pairs.items() if pair not in seen)
        if queue and gain < -queue[0][0]:  # gains only fall, so the others' old ones are bounds
            heapq.heappush(queue, (-gain, i, row))
        else:
            chosen.append(row)
            seen.update(pairs)
    return chosen
