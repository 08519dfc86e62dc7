"""Span losses. Each is a sum, so that micro-batches and workers add up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Targets(NamedTuple):
    """Entries of a `SpanTable` on the device."""

    row: Tensor
    start: Tensor
    width: Tensor  # the span's length less one
    label: Tensor
    prob: Tensor


class SpanScores(NamedTuple):
    none: Tensor  # [batch, length, band]: log-probability that the span is no entity
    target: Tensor  # [targets]: log-probability of each target's label
    distributions: list[tuple[Tensor, Tensor]]  # for R-Drop: log-probabilities [..., classes], with weights [...]
    classes: Callable[[Tensor, Tensor, Tensor], Tensor]  # of rows, starts and widths: [n, none and the labels]


def covered(targets: Targets, batch: int, length: int) -> Tensor:
    """Which characters [batch, length] lie in a target."""
    edges, ones = targets.prob.new_zeros(batch, length + 1), torch.ones_like(targets.prob)
    edges.index_put_((targets.row, targets.start), ones, accumulate=True)
    edges.index_put_((targets.row, targets.start + targets.width + 1), -ones, accumulate=True)
    return edges.cumsum(dim=1)[:, :-1] > 0


def split_trust(trust: Tensor) -> tuple[Tensor, Tensor]:
    """Each title's trust that it has no other entities at all, and the types [batch, labels] ruled out beyond that."""
    least = trust.amin(dim=1)
    return least, trust > least[:, None]


def span_weights(valid: Tensor, targets: Targets, trust: Tensor) -> Tensor:
    """Of each valid span: 1 if it touches a target, and else its title's `trust` that it has no other entities."""
    batch, length, band = valid.shape
    touched = F.pad(covered(targets, batch, length), (0, band - 1)).unfold(1, band, 1).cumsum(dim=-1) > 0
    return valid * torch.where(touched, 1.0, trust[:, None, None])


def poly(log_prob: Tensor, epsilons: Sequence[float]) -> Tensor:
    """Poly-N: `-log p + sum of epsilon_j (1 - p)^j`."""
    loss = -log_prob
    for power, epsilon in enumerate(epsilons, start=1):
        loss = loss + epsilon * (1 - log_prob.exp()) ** power if epsilon else loss
    return loss


def span_loss(scores: SpanScores, weights: Tensor, targets: Targets, epsilons: Sequence[float]) -> Tensor:
    """The Poly-N loss of each span, weighted, in expectation over its target distribution."""
    none = weights.float().index_put((targets.row, targets.start, targets.width), -targets.prob, accumulate=True)
    return (none.clamp(min=0) * poly(scores.none, epsilons)).sum() + (
        targets.prob * poly(scores.target, epsilons)
    ).sum()


def exclusion_loss(scores: SpanScores, weights: Tensor, ruled_out: Tensor, epsilons: Sequence[float]) -> Tensor:
    """The Poly-N loss of each span's being none, or of any type but those that its title has `ruled_out`."""
    row, start, width = ((weights > 0) & ruled_out.any(dim=1)[:, None, None]).nonzero().T
    allowed = scores.classes(row, start, width).masked_fill(F.pad(ruled_out, (1, 0))[row], -torch.inf)
    return (weights[row, start, width] * poly(allowed.logsumexp(dim=-1), epsilons)).sum()


def rdrop_loss(distributions: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """The symmetric KL between the two halves of a doubled batch."""
    total = distributions[0][0].new_zeros(())
    for log_probs, weights in distributions:
        p, q = log_probs.chunk(2)
        total = total + (((p.exp() - q.exp()) * (p - q)).sum(dim=-1) * weights.chunk(2)[0]).sum() / 2
    return total
