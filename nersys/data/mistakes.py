"""What kind of mistake each wrong or missing span is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from nersys.data.scoring import SpanLists
from nersys.data.spans import Span, overlap

KINDS = ("type", "boundary", "missed", "spurious")


class Mistake(NamedTuple):
    kind: str
    gold: Span | None
    predicted: Span | None


def mistakes(gold: Collection[Span], predicted: Collection[Span]) -> Iterator[Mistake]:
    """One for each gold span that was not found, and one for each wrong prediction that touches none of those."""
    lost, wrong = sorted(set(gold) - set(predicted)), sorted(set(predicted) - set(gold))
    for span in lost:
        near = [other for other in wrong if overlap(span, other)]
        if same := [other for other in near if other[:2] == span[:2]]:
            yield Mistake("type", span, same[0])
        else:
            yield Mistake("boundary", span, near[0]) if near else Mistake("missed", span, None)
    for span in wrong:
        if not any(overlap(span, other) for other in lost):
            yield Mistake("spurious", None, span)


def confusions(gold: SpanLists, predicted: SpanLists) -> Counter[tuple[str, str]]:
    """How often each gold type was given another type, on the right characters."""
    found = (mistake for pair in zip(gold, predicted, strict=True) for mistake in mistakes(*pair))
    return Counter((m.gold.label, m.predicted.label) for m in found if m.kind == "type" and m.gold and m.predicted)
