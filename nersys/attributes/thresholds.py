"""Choosing an attribute's threshold, and saying what it reaches."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from nersys.attributes.attribute import DEFAULT_THRESHOLD
from nersys.data.tradeoff import Outcomes, wilson

_CONFIDENCE = 1.2816  # standard errors: a precision counts as reached when it holds with 90% confidence
_FEWEST_FOR_F1 = 100  # known values; on fewer, the best threshold is mostly chance

type Verdict = Literal["reached", "too little data", "out of reach"]


class Choice(NamedTuple):
    threshold: float
    verdict: Verdict | None = None  # on the precision that was asked for


def fewest_values(precision: float) -> int:
    """How many values, all of them right, it takes to show `precision`."""
    return int(np.ceil(_CONFIDENCE**2 * precision / (1 - precision)))


def for_f1(outcomes: Outcomes) -> Choice:
    thresholds, given, right = outcomes.sweep()
    if outcomes.gold < _FEWEST_FOR_F1 or not right.any():
        return Choice(DEFAULT_THRESHOLD)
    # Examples that are all found with high scores are no reason to refuse a new title's lower one.
    return Choice(min(float(thresholds[np.argmax(right / (given + outcomes.gold))]), 0.5))


def for_precision(outcomes: Outcomes, precision: float) -> Choice:
    """The lowest threshold that shows `precision` or, if none does, the one that comes nearest."""
    thresholds, given, right = outcomes.sweep()
    if not len(thresholds):
        return Choice(
            DEFAULT_THRESHOLD, "too little data" if outcomes.gold < fewest_values(precision) else "out of reach"
        )
    low, high = wilson(right, given, _CONFIDENCE)
    if (low >= precision).any():
        return Choice(float(thresholds[low >= precision][-1]), "reached")
    nearest = int(np.argmax(low))
    return Choice(float(thresholds[nearest]), "too little data" if high[nearest] >= precision else "out of reach")
