"""A network that reads each character beside the fixed vectors of the pairs and words that begin and end there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.data.traditional import with_traditional
from nersys.ner.bodies.base import Features, WordLists
from nersys.ner.bodies.convolutional import Convolutional
from nersys.ner.bodies.network import Started, inherit_characters
from nersys.ner.bodies.ngram import NgramBody
from nersys.ner.bodies.ngram.vectors import ENCODED, LONGEST, PAIRS, WORDS
from nersys.nn.embeddings import VECTOR_SCALE
from nersys.nn.encoder import BiLstm, length_mask
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.vectors import Vectors, principal_components
from nersys.storage import Folder

_CHARACTER_SIZE = 256
_PRIME = 2**31 - 1
_MULTIPLIERS = [pow(48271, 5 * place + 3, _PRIME) for place in range(LONGEST)]
_SLOTS_A_NGRAM = 8
_WEIGHTS, _VOCABULARY = "weights.safetensors", "characters.json"


def own_ids(own: Tokenizer, encoders: Tokenizer) -> Tensor:
    """For each id of the encoder's tokenizer, that of its character in `own`."""
    ids = torch.full((encoders.size,), own.unknown)
    ids[list(encoders.vocabulary.values())] = torch.from_numpy(with_traditional(own).encode([*encoders.vocabulary]).ids)
    ids[encoders.unknown] = own.unknown
    return ids


class Ngrams(nn.Module):
    """Finds listed strings by their hashes, in tensor operations alone, so that the lookup is part of the graph.

    Of two strings that share a slot, the one listed first is found. That costs one in sixteen, mostly late in the list.
    """

    multipliers: Tensor
    slots: Tensor  # a row for each remainder of a hash
    hashes: Tensor  # of each row

    def __init__(self, tokenizer: Tokenizer, ngrams: Sequence[str], size: int) -> None:
        super().__init__()
        tokens = tokenizer.encode(["", *ngrams])
        self.longest = max(1, int(tokens.lengths.max()))
        # Rows go by length, so that the largest of several is the longest string. Row 0 stands for none.
        self.order = np.argsort(tokens.lengths, kind="stable")
        lengths, multipliers = tokens.lengths[self.order], np.array(_MULTIPLIERS[: self.longest])
        codes = (tokens.padded(self.order, np.zeros_like(lengths), lengths) + 2) * (
            np.arange(lengths.max()) < lengths[:, None]
        )
        hashes = codes @ multipliers[: codes.shape[1]] % _PRIME
        slots, rows = np.zeros(_SLOTS_A_NGRAM * len(hashes) + 1, np.int32), np.argsort(self.order)[1:]
        taken, first = np.unique(hashes[rows] % len(slots), return_index=True)
        slots[taken] = rows[first]
        for name, array in {"multipliers": multipliers, "slots": slots, "hashes": hashes.astype(np.int32)}.items():
            self.register_buffer(name, torch.from_numpy(array))
        self.vectors = nn.Embedding.from_pretrained(torch.zeros(len(hashes), size))

    def fill(self, vectors: Tensor) -> None:
        """Take a vector for each listed string."""
        self.vectors.weight.data = F.pad(vectors, (0, 0, 1, 0))[self.order]

    def rows(self, ids: Tensor, inside: Tensor) -> Tensor:
        """[batch, length, 2]: the longest string that begins at each character, and the longest that ends there."""
        size, offsets = self.longest, torch.arange(self.longest, device=ids.device)
        places = torch.arange(ids.shape[1], device=ids.device)[:, None]
        codes = F.pad((ids + 1) * inside, (0, size)) + 1  # 1, beyond a title's end, is in no string
        hashes = (codes[:, places + offsets] * self.multipliers).cumsum(dim=-1) % _PRIME
        rows = self.slots[hashes % len(self.slots)].long()
        beginning = rows * (self.hashes[rows] == hashes)  # [batch, start, length - 1]
        ending = F.pad(beginning.flatten(1), (size * size, 0))[:, (places + size - offsets) * size + offsets]
        return torch.stack([beginning, ending], dim=2).amax(dim=-1)

    def forward(self, ids: Tensor, inside: Tensor) -> Tensor:
        vectors: Tensor = self.vectors(self.rows(ids, inside))
        return vectors.flatten(2)


class NgramNetwork(Convolutional):
    def __init__(self, config: NgramBody, tokenizer: Tokenizer, lists: WordLists) -> None:
        super().__init__(config.width, config.dilations, config.dropout)
        pairs, words = lists
        self.characters = nn.Embedding(tokenizer.size, _CHARACTER_SIZE)
        nn.init.normal_(self.characters.weight, std=VECTOR_SCALE)
        self.pairs = Ngrams(tokenizer, pairs, config.vector_size)
        self.words = Ngrams(tokenizer, words, 2 * config.vector_size)  # from counts, and from the encoder
        self.mix = nn.Linear(_CHARACTER_SIZE + 6 * config.vector_size, config.width)
        self.before_lstm = nn.LayerNorm(config.width) if config.lstm else None
        self.lstm = BiLstm(config.width, config.width // 2, 1) if config.lstm else None

    @classmethod
    def start(cls, config: NgramBody, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        pairs, words, encoded = (Vectors.load(features.vectors["ngrams"] / kind) for kind in (PAIRS, WORDS, ENCODED))
        tokenizer = Tokenizer.from_texts([*texts, *2 * pairs.tokens, *2 * words.tokens])
        body = cls(config, tokenizer, lists := [pairs.tokens, words.tokens])
        inherit_characters(body.characters.weight, tokenizer, pretrained)
        of_pairs, *of_words = (
            torch.from_numpy(principal_components(vectors.values, config.vector_size))
            for vectors in (pairs, words, encoded)
        )
        body.pairs.fill(of_pairs)
        body.words.fill(torch.cat(of_words, dim=1))
        if config.mlm.epochs and (mlm := features.vectors.get(config.mlm_kind)):
            body.load_pretrained(tokenizer, mlm)
        return Started(body, tokenizer, lists)

    def save_pretrained(self, tokenizer: Tokenizer, out: Folder) -> None:
        trained = {name: weight.data for name, weight in self.named_parameters() if weight.requires_grad}
        out.write(_WEIGHTS, safetensors.torch.save(trained))
        out.write_json(_VOCABULARY, tokenizer.to_json())

    def load_pretrained(self, tokenizer: Tokenizer, folder: Folder) -> None:
        """Each fold has a vocabulary of its own, so the characters are matched by name."""
        weights, theirs = safetensors.torch.load(folder.read(_WEIGHTS)), Tokenizer(**folder.read_json(_VOCABULARY))
        shared = [(i, theirs.vocabulary[char]) for char, i in tokenizer.vocabulary.items() if char in theirs.vocabulary]
        ours, rows = map(list, zip((tokenizer.unknown, theirs.unknown), *shared, strict=True))
        self.characters.weight.data[ours] = weights.pop("characters.weight")[rows]
        self.load_state_dict(weights, strict=False)

    def embed(self, ids: Tensor, lengths: Tensor, inside: Tensor) -> Tensor:
        vectors = torch.cat([self.embedded(self.characters(ids)), self.pairs(ids, inside), self.words(ids, inside)], -1)
        mixed: Tensor = self.mix(self.dropout(vectors))
        return mixed

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        inside = length_mask(ids, lengths)
        x = self.convolve(self.embed(ids, lengths, inside), inside, lengths)
        if self.lstm is not None and self.before_lstm is not None:
            x = x + self.lstm(self.dropout(self.before_lstm(x)), lengths)
        return self.dropout.forward(self.norm(x))
