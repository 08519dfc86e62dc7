"""Multi-class GlobalPointer: a query and a key for each class, and a softmax over "none" and the types."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.nn.heads import Head, band_scores
from nersys.nn.losses import SpanScores, Targets


class GlobalPointer(Head):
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
        return SpanScores(log_probs[..., 0], target, [(log_probs, valid)], lambda *span: log_probs[span])

    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        log_probs = self.log_probs(hidden)
        spans = (valid & (1 - log_probs[..., 0].exp() > floor)).nonzero()
        return spans, log_probs[spans[:, 0], spans[:, 1], spans[:, 2]][:, 1:].exp()
