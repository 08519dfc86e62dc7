"""Precision against recall: what each threshold on the scores would give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nersys.data.scoring import SpanLists
from nersys.data.spans import Bools, Ints, SpanTable

type Doubles = NDArray[np.float64]

PRECISIONS = (0.8, 0.9, 0.95, 0.99)  # at which tables give the recall
_Z_95 = 1.96
_POINTS = 50  # of a stored curve, besides those at `PRECISIONS`


def wilson(right: ArrayLike, total: ArrayLike, z: float = _Z_95) -> tuple[Doubles, Doubles]:
    """The ends of Wilson's interval for a share."""
    k, n = np.asarray(right, np.float64), np.asarray(total, np.float64)
    half = z * np.sqrt(k * (n - k) / np.maximum(n, 1) + z * z / 4)
    return np.maximum(k + z * z / 2 - half, 0) / (n + z * z), np.minimum((k + z * z / 2 + half) / (n + z * z), 1)


class Shares(TypedDict):
    precision: float
    recall: float
    f1: float
    support: int
    precision_interval: list[float]  # both at 95%
    recall_interval: list[float]


def shares(right: int, given: int, gold: int) -> Shares:
    return Shares(
        precision=right / max(given, 1),
        recall=right / max(gold, 1),
        f1=2 * right / max(given + gold, 1),
        support=gold,
        precision_interval=[float(end) for end in wilson(right, given)],
        recall_interval=[float(end) for end in wilson(right, gold)],
    )


class Point(TypedDict):
    threshold: float
    precision: float
    recall: float


class Outcomes(NamedTuple):
    """Scored answers, and how many right ones there were to find."""

    scores: Doubles
    right: Bools
    gold: int

    @classmethod
    def concat(cls, parts: Sequence[Outcomes]) -> Outcomes:
        scores = np.concatenate([np.zeros(0), *(part.scores for part in parts)])
        right = np.concatenate([np.zeros(0, bool), *(part.right for part in parts)])
        return cls(scores, right, sum(part.gold for part in parts))

    def sweep(self) -> tuple[Doubles, Ints, Ints]:
        """Each distinct score from the highest down, with how many answers reach it and how many of those are right."""
        scores, place, counts = np.unique(-self.scores, return_inverse=True, return_counts=True)
        return -scores, np.cumsum(counts), np.cumsum(np.bincount(place[self.right], minlength=len(scores)))

    def at(self, threshold: float) -> Shares:
        given = self.scores >= threshold
        return shares(min(int(self.right[given].sum()), self.gold), int(given.sum()), self.gold)

    def curve(self) -> list[Point]:
        """Evenly spaced points, and the last that reaches each of `PRECISIONS`."""
        thresholds, given, right = self.sweep()
        kept = set(np.linspace(0, len(given) - 1, min(_POINTS, len(given))).round().astype(int).tolist())
        kept.update(i for wanted in PRECISIONS for i in np.flatnonzero(right / given >= wanted)[-1:].tolist())
        rows = np.stack([thresholds, right / given, right / max(self.gold, 1)], axis=1)[sorted(kept)].tolist()
        return [Point(threshold=threshold, precision=precision, recall=recall) for threshold, precision, recall in rows]


def outcomes_by_type(gold: SpanLists, found: SpanTable, labels: Sequence[str]) -> dict[str, Outcomes]:
    wanted = {(row, *span) for row, spans in enumerate(gold) for span in spans}
    right = np.array([(row, a, b, labels[label]) in wanted for row, a, b, label in found.entries()], bool)
    support = [label for *_, label in wanted]
    scores = found.prob.astype(np.float64).round(4)
    return {
        label: Outcomes(scores[found.label == i], right[found.label == i], support.count(label))
        for i, label in enumerate(labels)
    }


def curves(gold: SpanLists, found: SpanTable, labels: Sequence[str]) -> dict[str, list[Point]]:
    """For each type that has gold spans, the commonest first."""
    return curves_of(outcomes_by_type(gold, found, labels))


def curves_of(by_type: dict[str, Outcomes]) -> dict[str, list[Point]]:
    return {label: own.curve() for label, own in sorted(by_type.items(), key=lambda item: -item[1].gold) if own.gold}


def curve_rows(by_type: dict[str, list[Point]]) -> list[list[str]]:
    """A table of the best recall at each of `PRECISIONS`, with its threshold."""

    def best(curve: list[Point], wanted: float) -> str:
        reached = [point for point in curve if point["precision"] >= wanted]
        return f"{reached[-1]['recall']:.3f} ({reached[-1]['threshold']:.4f})" if reached else "not reached"

    header = ["Type: recall (threshold)", *(f"at precision {wanted:.2f}" for wanted in PRECISIONS)]
    return [header, *([label, *(best(curve, wanted) for wanted in PRECISIONS)] for label, curve in by_type.items())]
