"""Confident learning (Northcutt et al. 2021): the gold answers that the out-of-fold predictions contradict."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nersys.inference.linking.documents import Belief, is_nil, right_answers
from nersys.inference.linking.scoring import is_right

_SURE = 0.8  # where the mean confidence of a class is close to 1, even a plain mistake would seldom reach it


class Doubt(NamedTuple):
    mention: int
    suggestion: str
    margin: float  # how much likelier it is than the gold answer


def _class(answer: str) -> str:
    """An entity has too few examples for a threshold of its own, so all links share one."""
    return right_answers(answer)[0] if is_nil(answer) else ""


def doubts(labels: Sequence[str], beliefs: Sequence[Belief], cap: float) -> list[Doubt]:
    """The mentions for which another answer reaches the mean self-confidence of its class, the clearest first.

    A gold entity that was no candidate cannot be judged.
    """
    confidence = {
        i: sum(chance for answer, chance in belief.items() if is_right(answer, label))
        for i, (label, belief) in enumerate(zip(labels, beliefs, strict=True))
        if is_nil(label) or label in belief
    }
    by_class = defaultdict(list)
    for i, chance in confidence.items():
        by_class[_class(labels[i])].append(chance)
    # A class that the model mostly misses is rare or hard, not mislabelled, and gives no ground for either side.
    thresholds = {name: mean for name, chances in by_class.items() if (mean := statistics.fmean(chances)) >= 0.5}
    found = []
    for i, chance in confidence.items():
        best = max(beliefs[i], key=beliefs[i].__getitem__)
        judged = _class(labels[i]) in thresholds and _class(best) in thresholds
        if judged and not is_right(best, labels[i]) and beliefs[i][best] >= min(thresholds[_class(best)], _SURE):
            found.append(Doubt(i, best, beliefs[i][best] - chance))
    return sorted(found, key=lambda doubt: -doubt.margin)[: int(cap * len(labels))]
