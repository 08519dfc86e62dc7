"""Span heads. Both score only a band of spans, indexed [batch, start, width - 1]."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.nn.losses import SpanScores, Targets, span_loss, span_weights


class Head(nn.Module):
    """Built from the body's width, the number of labels, the band and `head.size`."""

    def loss(
        self, hidden: Tensor, valid: Tensor, targets: Targets, trust: Tensor | None, poly: Sequence[float]
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The summed loss, and the distributions that R-Drop compares."""
        scores: SpanScores = self(hidden, valid, targets)
        weights = valid if trust is None else span_weights(valid, targets, trust)
        return span_loss(scores, weights, targets, poly), scores.distributions

    @abstractmethod
    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        """The spans [n, 3] that are entities with a chance above `floor`, and their label probabilities [n, labels]."""


def band_mask(length: int, lengths: Tensor, band: int) -> Tensor:
    """Which spans end inside their title."""
    ends = torch.arange(length, device=lengths.device)[:, None] + torch.arange(band, device=lengths.device)
    return ends < lengths[:, None, None]


def rope(x: Tensor) -> Tensor:
    """Rotate [..., length, size] by position, pairing element i with element i + size / 2."""
    first, second = x.chunk(2, dim=-1)
    half = int(first.shape[-1])
    frequencies = 10000 ** -(torch.arange(half, device=x.device) / half)
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def band_scores(query: Tensor, key: Tensor, band: int) -> Tensor:
    """`query[i] . key[i + w]` under RoPE: [..., length, size] twice gives [..., length, band]."""
    length = query.shape[-2]
    square = rope(query) @ F.pad(rope(key), (0, 0, 0, band)).transpose(-1, -2)  # [..., length, length + band]
    # Reading the square with rows one longer shifts row i left by i.
    sheared = F.pad(square.flatten(-2), (0, length)).reshape(*square.shape[:-1], -1)
    return sheared[..., :band].float() * int(query.shape[-1]) ** -0.5


class GlobalPointer(Head):
    """Multi-class GlobalPointer: a query and a key for each class, and a softmax over "none" and the types."""

    def __init__(self, width: int, labels: int, band: int, size: int) -> None:
        super().__init__()
        self.band, self.classes, self.size = band, labels + 1, size
        self.project = nn.Linear(width, self.classes * 2 * size)
        # Nearly all spans are no entity; starting there spares the first steps a huge gradient.
        self.prior = nn.Parameter(F.pad(torch.full((labels,), -6.0), (1, 0)))

    def log_probs(self, hidden: Tensor) -> Tensor:
        projected = self.project(hidden).view(hidden.shape[0], -1, self.classes, 2 * self.size).transpose(1, 2)
        query, key = projected.chunk(2, dim=-1)  # [batch, classes, length, size]
        logits = band_scores(query, key, self.band) + self.prior[:, None, None]
        return logits.permute(0, 2, 3, 1).log_softmax(dim=-1)

    def forward(self, hidden: Tensor, valid: Tensor, targets: Targets) -> SpanScores:
        log_probs = self.log_probs(hidden)
        target = log_probs[targets.row, targets.start, targets.width, targets.label + 1]
        return SpanScores(log_probs[..., 0], target, [(log_probs, valid)])

    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        log_probs = self.log_probs(hidden)
        spans = (valid & (1 - log_probs[..., 0].exp() > floor)).nonzero()
        return spans, log_probs[spans[:, 0], spans[:, 1], spans[:, 2]][:, 1:].exp()


class TwoStep(Head):
    """One pointer says whether a span is an entity; only spans that may be are then given a type."""

    def __init__(self, width: int, labels: int, band: int, size: int) -> None:
        super().__init__()
        self.band, self.size = band, size
        self.pointer = nn.Linear(width, 2 * size)
        self.prior = nn.Parameter(-1.5 - torch.arange(band).sqrt())
        self.types = nn.Linear(width, 3 * labels)
        self.width_types = nn.Parameter(torch.zeros(band, labels))

    def entity_logits(self, hidden: Tensor) -> Tensor:
        query, key = self.pointer(hidden).chunk(2, dim=-1)
        return band_scores(query, key, self.band) + self.prior

    def type_logits(self, hidden: Tensor, row: Tensor, start: Tensor, width: Tensor) -> Tensor:
        """The sum of what the span's first character says, what its last says, and the mean of what all of them say."""
        opening, closing, inner = self.types(hidden).float().chunk(3, dim=-1)  # [batch, length, labels]
        sums = inner.cumsum(dim=1)
        first = row * hidden.shape[1] + start
        before = torch.stack([opening, inner - sums], dim=2).flatten(0, 1).index_select(0, first)
        after = torch.stack([closing, sums], dim=2).flatten(0, 1).index_select(0, first + width)
        ends, total = (before + after).unbind(dim=1)
        return ends + total / (width + 1)[:, None] + self.width_types.index_select(0, width)

    def forward(self, hidden: Tensor, valid: Tensor, targets: Targets) -> SpanScores:
        logits = self.entity_logits(hidden)
        entity, none = F.logsigmoid(logits), F.logsigmoid(-logits)
        types = self.type_logits(hidden, targets.row, targets.start, targets.width).log_softmax(dim=-1)
        target = entity[targets.row, targets.start, targets.width] + types.gather(1, targets.label[:, None])[:, 0]
        return SpanScores(none, target, [(torch.stack([none, entity], dim=-1), valid), (types, targets.prob)])

    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        entity = self.entity_logits(hidden).sigmoid()
        spans = (valid & (entity > floor)).nonzero()
        row, start, width = spans[:, 0], spans[:, 1], spans[:, 2]
        return spans, entity[row, start, width][:, None] * self.type_logits(hidden, row, start, width).softmax(dim=-1)
