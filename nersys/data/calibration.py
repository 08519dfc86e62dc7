"""Scores that say how often an entity is right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nersys.data.spans import Bools, Record, SpanTable, are_whole

type Doubles = NDArray[np.float64]
LEVELS = 10_000  # a score has four decimals
_BINS = 10
_PRIOR = 20  # entities, which are as right as the network says, that each bin starts with
_FOLDS = 5


def uncalibrated() -> Doubles:
    return np.arange(LEVELS + 1) / LEVELS


def calibration_error(scores: NDArray[np.floating], right: Bools, bins: int = 10) -> float:
    """The expected calibration error, over bins of equal width."""
    gaps = np.bincount(np.minimum((scores * bins).astype(np.int64), bins - 1), scores - right, bins)
    return float(np.abs(gaps).sum() / max(len(scores), 1))


def outcomes(entities: SpanTable, gold: Sequence[Record], labels: Sequence[str]) -> tuple[SpanTable, Bools]:
    """The entities that `gold` could show to be wrong, and which of those are right."""
    entities = entities[entities.row < len(gold)]
    entities = entities[are_whole(gold, labels)[entities.row, entities.label]]
    right = [(start, end, labels[label]) in gold[row].spans for row, start, end, label in entities.entries()]
    return entities, np.array(right, np.bool_)


def _curve(probs: Doubles, right: Bools, threshold: float, at: Doubles) -> Doubles:
    """A rising line from the threshold, through the accuracy of each tenth of the entities."""
    bins = [part for part in np.array_split(np.argsort(probs), _BINS) if len(part)]
    said = np.array([threshold, *(probs[part].mean() for part in bins)])
    counts, hits = np.array([(0, 0), *((len(part), right[part].sum()) for part in bins)]).T
    true = np.maximum((hits + _PRIOR * said) / (counts + _PRIOR), threshold)
    rising = (np.maximum.accumulate(true) + np.minimum.accumulate(true[::-1])[::-1]) / 2
    # A little of the network's own score keeps the order of entities where the line is flat.
    return 0.98 * np.interp(at, said, rising) + 0.02 * at


def calibrate(entities: SpanTable, right: Bools, threshold: float) -> Doubles:
    """The score of each probability, in steps of 1 / LEVELS.

    The threshold stays where it is, so the same entities pass it. Scores change only if that clearly lowers their
    squared error on titles that the change was not fitted to.
    """
    scores, probs, fold = uncalibrated(), entities.prob.astype(np.float64), entities.row % _FOLDS
    fitted = probs.copy()
    for held_out in (fold == i for i in range(_FOLDS)):
        fitted[held_out] = _curve(probs[~held_out], right[~held_out], threshold, probs[held_out])
    gains = np.bincount(entities.row, (probs - right) ** 2 - (fitted - right) ** 2)
    if gains.sum() > 2 * np.sqrt((gains**2).sum()):
        above = scores >= threshold
        scores[above] = _curve(probs, right, threshold, scores[above]).round(4)
    return scores
