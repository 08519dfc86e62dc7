"""A weighted mean of two models' probabilities, and the weight that suits some gold labels best."""

from __future__ import annotations

import numpy as np

from nersys.data.spans import SpanTable


def _sum(*terms: tuple[SpanTable, float]) -> SpanTable:
    return SpanTable.mean([spans.times(factor) for spans, factor in terms], 1)


def mix(first: SpanTable, second: SpanTable, weight: float) -> SpanTable:
    """`weight` is that of `second`."""
    return _sum((first, 1 - weight), (second, weight))


def best_weight(first: SpanTable, second: SpanTable, gold: SpanTable) -> float:
    """That of the least squared error, which is steadier than F1 on a few titles."""
    # Each sum has all three tables, so that their entries line up.
    step = _sum((first, -1), (second, 1), (gold, 0)).prob
    error = _sum((first, -1), (second, 0), (gold, 1)).prob
    return float(np.clip(step @ error / (step @ step or 1), 0, 1))
