"""The compact network: character and bigram embeddings under gated, dilated convolutions."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.config.schema import CompactBody, NgramBody
from nersys.nn.dropout import Dropout
from nersys.nn.encoder import length_mask

_BIGRAM_MULTIPLIER = 40503  # 2**16 over the golden ratio, which spreads neighbouring ids evenly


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


class Convolutional(nn.Module):
    """What follows the embeddings, in the bodies that are small enough for a CPU."""

    def __init__(self, config: CompactBody | NgramBody) -> None:
        super().__init__()
        self.width = config.width
        self.embedded = nn.Identity()
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(GatedBlock(config.width, d, config.dropout) for d in config.dilations)
        self.topic = nn.Linear(config.width, config.width)
        self.norm = nn.LayerNorm(config.width)

    @property
    def inputs(self) -> tuple[nn.Module, int]:
        """The module that gives the input embeddings, and how many positions come before the first character."""
        return self.embedded, 0

    def convolve(self, x: Tensor, inside: Tensor, lengths: Tensor) -> Tensor:
        mask = inside[..., None].to(x.dtype)
        for i, block in enumerate(self.blocks):
            if i == len(self.blocks) // 2:  # what the whole title is about decides many types
                mean = (x * mask).sum(dim=1, keepdim=True) / lengths[:, None, None].to(x.dtype)
                x = x + self.topic(mean)
            x = block(x, mask)
        return x


class CompactNetwork(Convolutional):
    def __init__(self, config: CompactBody, vocabulary_size: int) -> None:
        super().__init__(config)
        self.characters = nn.Embedding(vocabulary_size, config.width)
        self.bigrams = nn.Embedding(config.bigram_buckets, config.bigram_size)
        nn.init.normal_(self.characters.weight, std=0.1)
        nn.init.normal_(self.bigrams.weight, std=0.01)
        self.mix = nn.Linear(2 * config.bigram_size, config.width, bias=False)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        inside = length_mask(ids, lengths)
        framed = F.pad((ids + 1) * inside, (1, 1))  # 0 stands for either end of the title
        pairs = self.bigrams((framed[:, :-1] * _BIGRAM_MULTIPLIER + framed[:, 1:]) % self.bigrams.num_embeddings)
        x = self.mix(torch.cat([pairs[:, :-1], pairs[:, 1:]], dim=-1))
        x = self.dropout.forward(self.embedded(x + self.characters(ids).to(x.dtype)))
        return self.dropout.forward(self.norm(self.convolve(x, inside, lengths)))
