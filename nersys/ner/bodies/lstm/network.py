"""A BiLSTM over character vectors, word vectors or ELMo, and ELMo's language model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from nersys.data.spans import ragged_range
from nersys.data.tokenizer import Tokenizer
from nersys.data.words import Vocabulary, segment
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.bodies.lstm import LstmBody
from nersys.ner.bodies.network import BodyNetwork, Started
from nersys.nn.dropout import Dropout
from nersys.nn.embeddings import VECTOR_SIZE, vector_table
from nersys.nn.encoder import BiLstm, Lstm, length_mask, reverser
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.vectors import Vectors, without_latin

ELMO_WEIGHTS = "weights.safetensors"
_COMMON_WORDS = 500, 4000  # where the softmax's clusters begin


class BiLm(nn.Module):
    """Two LSTM layers that predict the next word, and two that predict the one before. Ids go by frequency."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.words = vector_table(words + 1)
        self.lstms = nn.ModuleList(Lstm(VECTOR_SIZE, VECTOR_SIZE) for _ in range(4))
        cutoffs = [count for count in _COMMON_WORDS if count < words] or [1]
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(VECTOR_SIZE, words + 1, cutoffs, div_value=2)

    def layers(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """[3, batch, length, both directions]: the words' vectors, then the states of each layer."""
        vectors = self.words(ids)
        reverse, forwards, backwards = reverser(vectors, lengths), [vectors], [vectors]
        for layer in (0, 1):  # the second is residual
            forwards.append(self.lstms[layer](forwards[-1])[0] + layer * forwards[-1])
            backwards.append(reverse(self.lstms[2 + layer](reverse(backwards[-1]))[0]) + layer * backwards[-1])
        return torch.cat([torch.stack(forwards), torch.stack(backwards)], dim=-1)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """The summed loss of both directions."""
        forwards, backwards = self.layers(ids, lengths)[-1].float().chunk(2, dim=-1)
        pairs = length_mask(ids, lengths)[:, 1:]
        states = torch.cat([forwards[:, :-1][pairs], backwards[:, 1:][pairs]])
        with torch.autocast(ids.device.type, enabled=False):
            loss: Tensor = -self.softmax(states, torch.cat([ids[:, 1:][pairs], ids[:, :-1][pairs]])).output.sum()
        return loss


class Elmo(nn.Module):
    """A learned mix of the layers of a frozen language model."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.model = BiLm(words).requires_grad_(False)
        self.shares, self.scale = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.ones(1))

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        layers = self.model.layers(ids, lengths)
        return self.scale * (self.shares.softmax(dim=0)[:, None, None, None] * layers).sum(dim=0)


class WordFeatures(nn.Module):
    """For each character, the vector of its word and of its place there: inside, first, last or alone."""

    def __init__(self, tokenizer: Tokenizer, words: Sequence[str], elmo: bool) -> None:
        super().__init__()
        self.tokenizer, self.vocabulary, self.width = tokenizer, Vocabulary(words), (1 + elmo) * VECTOR_SIZE + 16
        self.vectors, self.places = Elmo(len(words)) if elmo else vector_table(len(words) + 1), nn.Embedding(4, 16)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        rows = zip(ids.tolist(), lengths.tolist(), strict=True)
        titles = [segment(self.tokenizer.decode(row[:length])) for row, length in rows]
        tokens, sizes = self.vocabulary.encode(titles), np.array([len(word) for title in titles for word in title])
        offsets = ragged_range(np.zeros_like(sizes), sizes)
        places = (offsets == 0) + 2 * (offsets == np.repeat(sizes - 1, sizes))
        padded = tokens.padded(np.arange(len(titles)), np.zeros_like(tokens.lengths), tokens.lengths)
        words, counts, repeats, place = (
            torch.from_numpy(array).to(ids.device) for array in (padded, tokens.lengths, sizes, places)
        )
        vectors = self.vectors(words, counts) if isinstance(self.vectors, Elmo) else self.vectors(words)
        spread = vectors[length_mask(words, counts)].repeat_interleave(repeats, dim=0).float()
        features = torch.cat([spread, self.places(place)], dim=-1)
        return features.new_zeros(*ids.shape, self.width).index_put((length_mask(ids, lengths),), features)


class RecurrentNetwork(BodyNetwork):
    def __init__(self, config: LstmBody, tokenizer: Tokenizer, lists: WordLists) -> None:
        super().__init__()
        self.characters = vector_table(tokenizer.size)
        self.words = WordFeatures(tokenizer, lists[0], config.vectors == "elmo") if lists else None
        self.width = 2 * config.size
        self.project = nn.Linear(VECTOR_SIZE + (self.words.width if self.words else 0), self.width)
        self.lstm = BiLstm(self.width, config.size, config.layers)
        self.dropout = Dropout(config.dropout)

    @classmethod
    def start(cls, config: LstmBody, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        kind, stored = config.vectors, features.vectors
        if kind == "random":
            tokenizer = without_latin(Tokenizer.from_texts([*texts, "0a0a"]))
            return Started(cls(config, tokenizer, ()), tokenizer)
        if kind in ("folded", "characters"):
            started = cls.on_vectors(config, Vectors.load(stored[kind]), ())
            return started._replace(tokenizer=without_latin(started.tokenizer)) if kind == "folded" else started
        words = Vectors.load(stored["words"])
        started = cls.on_vectors(config, Vectors.load(stored["characters"]), [words.tokens])
        if kind == "elmo":
            weights = safetensors.torch.load(stored["elmo"].read(ELMO_WEIGHTS))
            started.body.get_submodule("words.vectors.model").load_state_dict(weights)
        else:
            started.body.get_parameter("words.vectors.weight").data[1:] = torch.tensor(words.values)
        return started

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        vectors = torch.cat([self.characters(ids), *([self.words(ids, lengths)] if self.words else [])], dim=-1)
        return self.dropout.forward(self.lstm(self.project(self.dropout(vectors)), lengths))
