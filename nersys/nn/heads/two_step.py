"""One pointer says whether a span is an entity; only spans that may be are then given a type."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.nn.heads import Head, band_scores
from nersys.nn.losses import SpanScores, Targets


class TwoStep(Head):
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

        def classes(*span: Tensor) -> Tensor:
            typed = entity[span][:, None] + self.type_logits(hidden, *span).log_softmax(dim=-1)
            return torch.cat([none[span][:, None], typed], dim=1)

        return SpanScores(none, target, [(torch.stack([none, entity], dim=-1), valid), (types, targets.prob)], classes)

    def candidates(self, hidden: Tensor, valid: Tensor, floor: float) -> tuple[Tensor, Tensor]:
        entity = self.entity_logits(hidden).sigmoid()
        spans = (valid & (entity > floor)).nonzero()
        row, start, width = spans[:, 0], spans[:, 1], spans[:, 2]
        return spans, entity[row, start, width][:, None] * self.type_logits(hidden, row, start, width).softmax(dim=-1)
