"""Span losses. Each is a sum, so that micro-batches and workers add up."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from nersys.nn.heads import SpanScores, Targets


def poly(log_prob: Tensor, epsilons: Sequence[float]) -> Tensor:
    """Poly-N: `-log p + sum of epsilon_j (1 - p)^j`."""
    loss = -log_prob
    for power, epsilon in enumerate(epsilons, start=1):
        loss = loss + epsilon * (1 - log_prob.exp()) ** power
    return loss


def span_loss(scores: SpanScores, valid: Tensor, targets: Targets, epsilons: Sequence[float]) -> Tensor:
    """The Poly-N loss of each valid span, in expectation over its target distribution."""
    none = valid.float().index_put((targets.row, targets.start, targets.width), -targets.prob, accumulate=True)
    return (none.clamp(min=0) * poly(scores.none, epsilons)).sum() + (
        targets.prob * poly(scores.target, epsilons)
    ).sum()


def rdrop_loss(scores: SpanScores) -> Tensor:
    """The symmetric KL between the two halves of a doubled batch."""
    total = scores.none.new_zeros(())
    for log_probs, weights in scores.distributions:
        p, q = log_probs.chunk(2)
        total = total + (((p.exp() - q.exp()) * (p - q)).sum(dim=-1) * weights.chunk(2)[0]).sum() / 2
    return total
