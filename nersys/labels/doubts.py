"""Likely label errors: where a run's out-of-fold predictions contradict its training labels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nersys.data.spans import Record, Span, SpanTable, overlap

_UNLIKELY = 0.003  # stands in for the probabilities that were too small to store


class Doubt(NamedTuple):
    row: int
    given: Span | None  # none for an entity that seems to be missing
    suggested: Span | None  # none for a label that seems to be no entity
    score: float  # the log-odds of the suggestion, halved where it moves boundaries, which are more a matter of taste

    def describe(self, text: str) -> str:
        given, suggested = (
            f"{text[span.start : span.end]} [{span.label}]" if span else "no entity"
            for span in (self.given, self.suggested)
        )
        return f"{given} → {suggested}"


def _of_title(row: int, gold: Sequence[Span], chances: dict[Span, float]) -> Iterator[Doubt]:
    def odds(chance: float, against: float) -> float:
        return math.log((chance + _UNLIKELY) / (against + _UNLIKELY))

    for span in gold:
        near = {other: chance for other, chance in chances.items() if overlap(span, other) and other not in gold}
        own = chances.get(span, 0.0)
        here = {other: chance for other, chance in near.items() if other[:2] == span[:2]}
        options: list[tuple[float, Span | None]] = [(odds(chance, own), other) for other, chance in here.items()]
        options += [(odds(chance, own + sum(here.values())) / 2, o) for o, chance in near.items() if o not in here]
        options.append((odds(max(0.0, 1 - own - sum(near.values())), own + sum(near.values())) / 2, None))
        score, suggested = max(options, key=lambda option: option[0])
        yield Doubt(row, span, suggested, score)
    for span, chance in chances.items():
        if chance > 0.5 and not any(overlap(span, other) for other in gold):
            yield Doubt(row, None, span, odds(chance, 1 - chance) / 2)


def rank_doubts(records: Sequence[Record], out_of_fold: SpanTable, labels: Sequence[str]) -> list[Doubt]:
    """Each label that another reading beats, and each entity that seems to be missing, the clearest first."""
    chances: dict[int, dict[Span, float]] = defaultdict(dict)
    for (row, start, end, label), chance in zip(out_of_fold.entries(), out_of_fold.prob.tolist(), strict=True):
        chances[row][Span(start, end, labels[label])] = chance
    doubts = (doubt for row, record in enumerate(records) for doubt in _of_title(row, record.spans, chances[row]))
    return sorted((doubt for doubt in doubts if doubt.score > 0), key=lambda doubt: -doubt.score)
