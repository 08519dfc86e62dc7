"""The ngram network, with the frozen encoder's states added to the input of its convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.data.traditional import simplify
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.bodies.contextual import ContextualBody
from nersys.ner.bodies.contextual.reader import Reader
from nersys.ner.bodies.network import Started
from nersys.ner.bodies.ngram.network import NgramNetwork, own_ids
from nersys.nn.pretrained import Pretrained


class ContextualNetwork(NgramNetwork):
    """It takes the encoder's ids, since the encoder knows characters that are too rare here to have an embedding."""

    longest = 0  # its reader works on the host, so no CUDA graph can replay it
    own_ids: Tensor
    reader: Reader

    def __init__(self, config: ContextualBody, tokenizer: Tokenizer, lists: WordLists) -> None:
        *ngrams, characters = lists
        own = Tokenizer({char: i for i, char in enumerate(characters, start=1)}, unknown=0)
        super().__init__(config, own, ngrams)
        self.config = config
        self.register_buffer("own_ids", own_ids(own, tokenizer))
        self.states = nn.Parameter(torch.zeros(config.width, config.components))

    @classmethod
    def start(cls, config: Any, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        plain, own, ngrams = NgramNetwork.start(config, pretrained, list(map(simplify, texts)), features)
        body = cls(config, tokenizer := pretrained.tokenizer(), lists := [*ngrams, list(own.vocabulary)])
        body.load_state_dict(plain.state_dict(), strict=False)
        return Started(body, tokenizer, lists)

    def attach(self, features: Features) -> None:
        assert features.encoder
        *earlier, last = self.config.layers
        reader = Reader(Pretrained(features.encoder), last, features.vectors[self.config.kind], earlier)
        self.reader = features.shared.setdefault(self.config.kind, reader)
        self.reader.will_read(self.config.layer)

    def embed(self, ids: Tensor, lengths: Tensor, inside: Tensor) -> Tensor:
        states = self.dropout(self.reader(ids, lengths, self.config.layer))
        weights = self.states[:, : states.shape[-1]]  # a narrow encoder has fewer components than were asked for
        return super().embed(self.own_ids[ids], lengths, inside) + F.linear(states, weights)
