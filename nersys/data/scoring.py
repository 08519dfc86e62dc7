"""Entity-level scores: a prediction is right when its start, end and label all match a gold span."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nersys.data.spans import Ints, Span

type SpanLists = Sequence[Collection[Span]]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def title_counts(gold: SpanLists, predicted: SpanLists) -> Ints:
    """Right, predicted and gold spans of each title, as a [titles, 3] matrix."""
    pairs = zip(map(set, gold), map(set, predicted), strict=True)
    return np.array([(len(g & p), len(p), len(g)) for g, p in pairs], np.int64).reshape(-1, 3)


def f1_of(totals: NDArray[Any]) -> NDArray[np.float64]:
    return 2 * totals[..., 0] / np.maximum(totals[..., 1] + totals[..., 2], 1)


def micro_f1(gold: SpanLists, predicted: SpanLists) -> float:
    return float(f1_of(title_counts(gold, predicted).sum(axis=0)))


def _scores(right: int, predicted: int, gold: int) -> dict[str, Any]:
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(gold, 1),
        "f1": float(f1_of(np.array([right, predicted, gold]))),
        "support": gold,
    }


class TypeCounts:
    """Right, predicted and gold answers of each type, added up over any number of batches."""

    def __init__(self) -> None:
        self.right, self.found, self.wanted = Counter[str](), Counter[str](), Counter[str]()

    def add(self, gold: SpanLists, predicted: SpanLists) -> None:
        for g, p in zip(map(set, gold), map(set, predicted), strict=True):
            for counter, spans in ((self.right, g & p), (self.found, p), (self.wanted, g)):
                counter.update([span.label for span in spans])

    def count(self, label: str, right: int, found: int, wanted: int) -> None:
        self.right[label] += right
        self.found[label] += found
        self.wanted[label] += wanted

    def of(self, label: str) -> tuple[int, int, int]:
        return self.right[label], self.found[label], self.wanted[label]

    def scores(self) -> dict[str, Any]:
        """Micro precision, recall and F1, and the same under "per_type" for each label."""
        labels = sorted(self.found.keys() | self.wanted.keys(), key=lambda label: (-self.wanted[label], label))
        per_type = {label: _scores(*self.of(label)) for label in labels}
        return {**_scores(self.right.total(), self.found.total(), self.wanted.total()), "per_type": per_type}


def score(gold: SpanLists, predicted: SpanLists) -> dict[str, Any]:
    (counts := TypeCounts()).add(gold, predicted)
    return counts.scores()


def bootstrap(counts: Ints, baseline: Ints | None = None, draws: int = 2000) -> Interval:
    """F1 with its 95% interval over resampled titles or, given `baseline`, the paired gain in F1 over it."""
    both = np.hstack([counts, np.zeros_like(counts) if baseline is None else baseline])
    # Titles with equal counts are interchangeable, so a draw only says how many of each kind it holds.
    kinds, sizes = np.unique(both, axis=0, return_counts=True)
    rng, kinds = np.random.default_rng(0), kinds.astype(np.float64)
    batches = (rng.multinomial(len(both), sizes / len(both), min(100, draws - i)) for i in range(0, draws, 100))
    totals = np.vstack([sizes @ kinds, *(drawn @ kinds for drawn in batches)])
    gains = f1_of(totals[:, :3]) - f1_of(totals[:, 3:])
    return Interval(float(gains[0]), *np.quantile(gains[1:], [0.025, 0.975]).tolist())


def latency_penalty(milliseconds: float) -> float:
    """What GAIIC 2022 multiplied F1 by: 1 up to 360 ms a title, then a 2000th less for each further millisecond."""
    return min(1.0, max(0.0, 1 - (milliseconds - 360) / 2000))
