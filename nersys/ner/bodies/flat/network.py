"""FLAT: a transformer over the characters and the dictionary words among them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.ner.bodies.dictionary_words import DictionaryNetwork, WordReader
from nersys.ner.bodies.flat import FlatBody
from nersys.nn.dropout import Dropout
from nersys.nn.embeddings import VECTOR_SIZE, vector_table
from nersys.nn.encoder import length_mask

_HEAD_SIZE, _RELATION_SIZE, _FURTHEST = 16, 32, 32


class FlatLayer(nn.Module):
    """Transformer-XL's attention, with a vector for how each two tokens lie to each other."""

    def __init__(self, heads: int, dropout: float) -> None:
        super().__init__()
        width = heads * _HEAD_SIZE
        self.inputs, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.relation_keys = nn.Parameter(torch.randn(heads, _HEAD_SIZE, _RELATION_SIZE) * _RELATION_SIZE**-0.5)
        self.biases = nn.Parameter(torch.zeros(2, heads, 1, _HEAD_SIZE))
        self.feed = nn.Sequential(nn.Linear(width, 3 * width), nn.ReLU(), nn.Linear(3 * width, width))
        self.norms, self.dropout = nn.ModuleList(nn.LayerNorm(width) for _ in range(2)), Dropout(dropout)

    def forward(self, x: Tensor, relations: Tensor, present: Tensor) -> Tensor:
        query, key, value = self.inputs(x).unflatten(-1, (3, -1, _HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        by_place = torch.einsum("bhir,bijr->bhij", (query + self.biases[1]) @ self.relation_keys, relations)
        scores = (query + self.biases[0]) @ key.transpose(-1, -2) + by_place  # unscaled, which makes it sharper
        read = scores.masked_fill(~present[:, None, None], -1e4).softmax(dim=-1) @ value
        x = self.norms[0](x + self.dropout(self.output(read.transpose(1, 2).flatten(2))))
        out: Tensor = self.norms[1](x + self.dropout(self.feed(x)))
        return out


class FlatNetwork(DictionaryNetwork):
    """Li et al. 2020: characters and words are all tokens, each with a first and a last position."""

    def __init__(self, config: FlatBody, tokenizer: Tokenizer, lists: Sequence[Sequence[str]]) -> None:
        super().__init__()
        self.width = config.heads * _HEAD_SIZE
        self.characters, self.words = vector_table(tokenizer.size), WordReader(tokenizer, lists)
        self.project, self.dropout = nn.Linear(VECTOR_SIZE, self.width), Dropout(config.dropout)
        self.distances = nn.Parameter(torch.randn(4, _RELATION_SIZE, _RELATION_SIZE) * _RELATION_SIZE**-0.5)
        self.layers = nn.ModuleList(FlatLayer(config.heads, config.dropout) for _ in range(config.layers))

    def _relations(self, first: Tensor, last: Tensor) -> Tensor:
        """ReLU of a linear map of the sinusoids of the four distances. Each distance is mapped once, and looked up."""
        steps = torch.arange(_RELATION_SIZE // 2, device=first.device) / (_RELATION_SIZE // 2)
        angles = torch.arange(-_FURTHEST, _FURTHEST + 1, device=first.device)[:, None] * (1.5 * _FURTHEST**-steps)
        tables = (torch.cat([angles.sin(), angles.cos()], dim=-1) @ self.distances).float()
        gaps = torch.stack([a[:, :, None] - b[:, None] for a in (first, last) for b in (first, last)], dim=-1)
        # Few sets of four distances occur, so each is summed once.
        size, powers = 2 * _FURTHEST + 1, torch.arange(4, device=first.device)
        codes, places = ((gaps.clamp(-_FURTHEST, _FURTHEST) + _FURTHEST) * size**powers).sum(-1).unique(False, True)
        return F.embedding(places, tables[powers, codes[:, None] // size**powers % size].sum(dim=1).relu())

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        characters, (batch, length) = self.characters(ids), ids.shape
        words = self.words(ids, lengths, characters)
        counts = torch.bincount(words.row, minlength=batch)
        slots = length_mask(ids.new_empty(batch, int(counts.max())), counts)

        def joined(of_characters: Tensor, of_words: Tensor) -> Tensor:
            empty = of_characters.new_zeros(*slots.shape, *of_words.shape[1:])
            return torch.cat([of_characters, empty.index_put((slots,), of_words.to(empty.dtype))], dim=1)

        positions = torch.arange(length, device=ids.device).expand(batch, length)
        relations = self._relations(joined(positions, words.first), joined(positions, words.last))
        x = self.project(self.dropout(joined(characters, words.vectors)))
        for layer in self.layers:
            x = layer(x, relations, torch.cat([length_mask(ids, lengths), slots], dim=1))
        return self.dropout.forward(x[:, :length])
