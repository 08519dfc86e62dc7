"""The compact network: character and bigram embeddings under gated, dilated convolutions."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.bodies.compact import CompactBody
from nersys.ner.bodies.convolutional import Convolutional
from nersys.ner.bodies.network import Started, inherit_characters
from nersys.nn.encoder import length_mask
from nersys.nn.pretrained import Pretrained

_BIGRAM_MULTIPLIER = 40503  # 2**16 over the golden ratio, which spreads neighbouring ids evenly


class CompactNetwork(Convolutional):
    def __init__(self, config: CompactBody, tokenizer: Tokenizer, words: WordLists = ()) -> None:
        super().__init__(config.width, config.dilations, config.dropout)
        self.characters = nn.Embedding(tokenizer.size, config.width)
        self.bigrams = nn.Embedding(config.bigram_buckets, config.bigram_size)
        nn.init.normal_(self.characters.weight, std=0.1)
        nn.init.normal_(self.bigrams.weight, std=0.01)
        self.mix = nn.Linear(2 * config.bigram_size, config.width, bias=False)

    @classmethod
    def start(cls, config: CompactBody, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        started = super().start(config, pretrained, texts, features)
        inherit_characters(started.body.characters.weight, started.tokenizer, pretrained)
        return started

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        inside = length_mask(ids, lengths)
        framed = F.pad((ids + 1) * inside, (1, 1))  # 0 stands for either end of the title
        pairs = self.bigrams((framed[:, :-1] * _BIGRAM_MULTIPLIER + framed[:, 1:]) % self.bigrams.num_embeddings)
        x = self.mix(torch.cat([pairs[:, :-1], pairs[:, 1:]], dim=-1))
        x = self.dropout.forward(self.embedded(x + self.characters(ids).to(x.dtype)))
        return self.dropout.forward(self.norm(self.convolve(x, inside, lengths)))
