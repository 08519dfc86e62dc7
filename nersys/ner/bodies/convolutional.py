"""Gated, dilated convolutions, for the bodies that are small enough for a CPU."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.ner.bodies.network import BodyNetwork
from nersys.nn.dropout import Dropout
from nersys.nn.encoder import Replayable


def _taps(x: Tensor, dilation: int) -> Tensor:
    """Each position beside its two neighbours, which turns a convolution into one matrix product."""
    padded = F.pad(x, (0, 0, dilation, dilation))
    return torch.cat([padded[:, : -2 * dilation], x, padded[:, 2 * dilation :]], dim=-1)


class GatedBlock(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Linear(3 * width, 2 * width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # Padding must read as zeros, exactly like the space beyond the ends of a title that runs alone.
        gated = F.glu(self.convolution(_taps(self.norm(x) * mask, self.dilation)))
        return x + self.dropout.forward(gated)


class Convolutional(BodyNetwork, Replayable):
    """What follows the embeddings."""

    def __init__(self, width: int, dilations: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.width = width
        self.embedded = nn.Identity()
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(GatedBlock(width, d, dropout) for d in dilations)
        self.topic = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    @property
    def inputs(self) -> tuple[nn.Module, int]:
        return self.embedded, 0

    def convolve(self, x: Tensor, inside: Tensor, lengths: Tensor) -> Tensor:
        mask = inside[..., None].to(x.dtype)
        for i, block in enumerate(self.blocks):
            if i == len(self.blocks) // 2:  # what the whole title is about decides many types
                mean = (x * mask).sum(dim=1, keepdim=True) / lengths[:, None, None].to(x.dtype)
                x = x + self.topic(mean)
            x = block(x, mask)
        return x
