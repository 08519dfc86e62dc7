"""Lattice LSTM: a BiLSTM with a shortcut along each dictionary word."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.ner.bodies.dictionary_words import WORD_LENGTHS, DictionaryNetwork, WordReader, Words
from nersys.ner.bodies.lattice import LatticeBody
from nersys.nn.dropout import Dropout
from nersys.nn.embeddings import VECTOR_SIZE, vector_table
from nersys.nn.encoder import reverser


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
                h_first, c_first = torch.stack(states[-WORD_LENGTHS[-1] :])[-back, row].chunk(2, dim=-1)
                admit, keep, value = (word + self.word_state(h_first)).float().chunk(3, dim=-1)
                word_cell = keep.sigmoid() * c_first + admit.sigmoid() * value.tanh()
                share, own_share = (link[row] + self.link(word_cell)).float().sigmoid().exp(), gate.exp()
                total = own_share.index_add(0, row, share)
                mixed = (own_share * new).index_add(0, row, share * word_cell) / total
                cell = torch.where(total > own_share, mixed, cell)
            states.append(torch.cat([output.sigmoid() * cell.tanh(), cell], dim=-1))
        return torch.stack(states[1:], dim=1)[..., : self.size]


class LatticeNetwork(DictionaryNetwork):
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
