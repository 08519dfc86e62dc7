"""The ngram network as a masked language model. A masked character reads as unknown, and is in no listed string."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.data.traditional import simplify
from nersys.ner.bodies.base import Features
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.bodies.ngram.network import NgramNetwork, own_ids
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.task import MaskedNetwork
from nersys.storage import Folder


class NgramLm(MaskedNetwork):
    own_ids: Tensor

    def __init__(self, config: NgramBody, pretrained: Pretrained, texts: Sequence[str], vectors: Folder) -> None:
        super().__init__()
        features = Features({"ngrams": vectors})
        self.body, self.own, _ = NgramNetwork.start(config, pretrained, list(map(simplify, texts)), features)
        self.head = nn.Linear(self.body.width, self.own.size)
        self.tokenizer = pretrained.tokenizer()
        self.register_buffer("own_ids", own_ids(self.own, self.tokenizer))
        self.mask_id, self.characters = self.tokenizer.unknown, np.flatnonzero(self.own_ids != self.own.unknown)

    def forward(self, ids: Tensor, lengths: Tensor, row: Tensor, column: Tensor, truth: Tensor) -> Tensor:
        hidden = self.body(self.own_ids[ids], lengths)
        masked = torch.index_select(hidden.flatten(0, 1), 0, row * ids.shape[1] + column)
        return F.cross_entropy(self.head(masked).float(), self.own_ids[truth], reduction="sum")

    def save(self, out: Folder) -> None:
        assert isinstance(self.body, NgramNetwork)
        self.body.save_pretrained(self.own, out)
