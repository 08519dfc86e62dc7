"""Networks that read the dictionary words in a title beside its characters: FLAT and Lattice LSTM."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.config.schema import FlatBody, LatticeBody
from nersys.data.lexicon import Lexicon
from nersys.data.tokenizer import Tokenizer
from nersys.nn.dropout import Dropout
from nersys.nn.encoder import length_mask, reverser
from nersys.nn.recurrent import VECTOR_SIZE, vector_table

_WORD_LENGTHS = range(2, 13)
_BUCKETS, _HASHED_SIZE = 2**15, 16
_HEAD_SIZE, _RELATION_SIZE, _FURTHEST = 16, 32, 32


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
        self.lexicon = Lexicon([[word for word in words if len(word) in _WORD_LENGTHS] for words in lists])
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


class FlatNetwork(nn.Module):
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


class LatticeLstm(nn.Module):
    """Zhang and Yang 2018, in one direction, for a whole batch at a time."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.character_input, self.character_state = nn.Linear(VECTOR_SIZE, 4 * size), nn.Linear(size, 3 * size, False)
        self.word_input, self.word_state = nn.Linear(VECTOR_SIZE, 3 * size), nn.Linear(size, 3 * size, False)
        self.link = nn.Linear(size, size, False)

    def forward(self, characters: Tensor, words: Words) -> Tensor:
        batch, length, _ = characters.shape
        order, counts = words.last.argsort(stable=True), torch.bincount(words.last, minlength=length).tolist()
        columns = words.row, words.last - words.first, self.word_input(words.vectors)
        ending = zip(*(column[order].split(counts) for column in columns), strict=True)
        states = [characters.new_zeros(batch, 2 * self.size)]  # h and c side by side
        for x, (row, back, word) in zip(self.character_input(characters).unbind(dim=1), ending, strict=True):
            (h, c), (own, link) = states[-1].chunk(2, dim=-1), x.split([3 * self.size, self.size], dim=-1)
            gate, output, new = (own + self.character_state(h)).float().chunk(3, dim=-1)
            gate, new = gate.sigmoid(), new.tanh()
            cell = torch.lerp(c, new, gate)
            if len(row) or len(states) == length:  # at least once, since DDP needs a gradient for every weight
                h_first, c_first = torch.stack(states[-_WORD_LENGTHS[-1] :])[-back, row].chunk(2, dim=-1)
                admit, keep, value = (word + self.word_state(h_first)).float().chunk(3, dim=-1)
                word_cell = keep.sigmoid() * c_first + admit.sigmoid() * value.tanh()
                share, own_share = (link[row] + self.link(word_cell)).float().sigmoid().exp(), gate.exp()
                total = own_share.index_add(0, row, share)
                mixed = (own_share * new).index_add(0, row, share * word_cell) / total
                cell = torch.where(total > own_share, mixed, cell)
            states.append(torch.cat([output.sigmoid() * cell.tanh(), cell], dim=-1))
        return torch.stack(states[1:], dim=1)[..., : self.size]


class LatticeNetwork(nn.Module):
    def __init__(self, config: LatticeBody, tokenizer: Tokenizer, lists: Sequence[Sequence[str]]) -> None:
        super().__init__()
        self.width = 2 * config.size
        self.characters, self.words = vector_table(tokenizer.size), WordReader(tokenizer, lists)
        self.forwards, self.backwards = LatticeLstm(config.size), LatticeLstm(config.size)
        self.dropout = Dropout(config.dropout)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        characters = self.dropout(self.characters(ids))
        words, reverse = self.words(ids, lengths, characters), reverser(ids, lengths)
        end = lengths[words.row] - 1
        mirrored = words._replace(first=end - words.last, last=end - words.first)
        states = [self.forwards(characters, words), reverse(self.backwards(reverse(characters), mirrored))]
        return self.dropout.forward(torch.cat(states, dim=-1))
