"""A log-linear ranker. The mentions of a group compete with each other, and with "none of them", whose logit is 0."""

from __future__ import annotations

import numpy as np

from nersys.data.spans import Bools, Floats, Ints
from nersys.data.tradeoff import Doubles

_PRIOR_PRECISION = 2.0  # of a normal prior around the default weights, which a few examples should barely move
_STEPS = 30


def softmax(logits: Doubles, group: Ints) -> Doubles:
    odds = np.exp(logits)
    return odds / (1 + np.bincount(group, odds)[group])


def loss(logits: Doubles, group: Ints, right: Bools) -> float:
    """The negative log-likelihood that each group picks one of its right mentions, or none if it has none."""
    odds = np.exp(logits)
    wanted = np.bincount(group, odds * right)
    return float(np.log1p(np.bincount(group, odds)).sum() - np.log(wanted[wanted > 0]).sum())


def fit(features: Floats, offsets: Doubles, group: Ints, right: Bools, prior: Doubles) -> Doubles:
    """The weights that minimise `loss(features @ weights + offsets)` under the prior, by Newton's method.

    `group` must be sorted.
    """
    x, weights = features.astype(np.float64), prior
    firsts = np.flatnonzero(np.diff(group, prepend=-1))

    def objective(weights: Doubles) -> float:
        return loss(x @ weights + offsets, group, right) + _PRIOR_PRECISION / 2 * ((weights - prior) ** 2).sum()

    value = objective(weights)
    for _ in range(_STEPS):
        chance = softmax(x @ weights + offsets, group)
        wanted = chance * right / np.maximum(np.bincount(group, chance * right)[group], 1e-300)
        gradient = (chance - wanted) @ x + _PRIOR_PRECISION * (weights - prior)
        weighted = x * chance[:, None]
        means = np.add.reduceat(weighted, firsts)
        step = np.linalg.solve(weighted.T @ x - means.T @ means + _PRIOR_PRECISION * np.eye(len(prior)), gradient)
        with np.errstate(over="ignore", invalid="ignore"):
            while not (lower := objective(weights - step)) <= value:
                step /= 2
        weights, gain, value = weights - step, value - lower, lower
        if gain < 1e-5 * value:
            break
    return weights
