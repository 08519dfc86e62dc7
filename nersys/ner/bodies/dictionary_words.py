"""The dictionary words in a title, as the flat and lattice bodies read them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nersys.data.lexicon import Lexicon
from nersys.data.tokenizer import Tokenizer
from nersys.data.traditional import simplify
from nersys.ner.bodies.base import Body, Features
from nersys.ner.bodies.network import BodyNetwork, Started
from nersys.nn.embeddings import VECTOR_SIZE, vector_table
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.vectors import Vectors

WORD_LENGTHS = range(2, 13)
_BUCKETS, _HASHED_SIZE = 2**15, 16


class Words(NamedTuple):
    """The matches in a batch, in row order."""

    row: Tensor
    first: Tensor
    last: Tensor
    vectors: Tensor


class WordReader(nn.Module):
    """Most words of a list are never seen in training, so a word's vector draws on its list and its characters too."""

    def __init__(self, tokenizer: Tokenizer, lists: Sequence[Sequence[str]]) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.lexicon = Lexicon([[word for word in words if len(word) in WORD_LENGTHS] for words in lists])
        self.buckets = np.array([zlib.crc32(word.encode()) % _BUCKETS for word in self.lexicon.words], np.int64)
        self.kinds, self.hashed = vector_table(len(lists)), nn.Embedding(_BUCKETS, _HASHED_SIZE)
        nn.init.zeros_(self.hashed.weight)
        self.mix = nn.Linear(2 * VECTOR_SIZE + _HASHED_SIZE, VECTOR_SIZE)

    def forward(self, ids: Tensor, lengths: Tensor, characters: Tensor) -> Words:
        rows = zip(ids.tolist(), lengths.tolist(), strict=True)
        found = self.lexicon.find([self.tokenizer.decode(row[:length]) for row, length in rows]).sorted()
        columns = found.row, found.start, found.end - 1, self.lexicon.kinds[found.label], self.buckets[found.label]
        row, first, last, kind, bucket = (torch.from_numpy(column).to(ids.device) for column in columns)
        parts = [characters[row, first], characters[row, last], self.hashed(bucket)]
        return Words(row, first, last, self.mix(torch.cat(parts, dim=-1)) + self.kinds(kind))


class DictionaryNetwork(BodyNetwork):
    @classmethod
    def start(cls, config: Body, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        lists = [list(map(simplify, words)) for words in features.dictionaries]
        return cls.on_vectors(config, Vectors.load(features.vectors["characters"]), lists)
