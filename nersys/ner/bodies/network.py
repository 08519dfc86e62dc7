"""What the network of every body provides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nersys.data.tokenizer import Tokenizer
from nersys.ner.bodies.base import Features, WordLists
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.vectors import Vectors, principal_components


class Started(NamedTuple):
    """An untrained body, and what is saved beside its weights."""

    body: BodyNetwork
    tokenizer: Tokenizer
    words: WordLists = ()


class BodyNetwork(nn.Module):
    """Takes `ids` and `lengths` to a state of `width` a character. Built from settings, a tokenizer and words."""

    width: int
    characters: nn.Embedding  # the table that FGM and PGD perturb

    @classmethod
    def start(cls, config: Any, pretrained: Pretrained, texts: Sequence[str], features: Features) -> Started:
        """With its starting weights. By default those are random, and the vocabulary is that of `texts`."""
        return Started(cls(config, tokenizer := Tokenizer.from_texts(texts), ()), tokenizer)

    @classmethod
    def blank(cls, config: Any, tokenizer: Tokenizer, words: WordLists, transformer: Any) -> BodyNetwork:
        """To load saved weights into."""
        return cls(config, tokenizer, words)

    @classmethod
    def on_vectors(cls, config: Any, characters: Vectors, words: WordLists) -> Started:
        """With word2vec's characters as its vocabulary and their vectors as its embeddings."""
        tokenizer = Tokenizer({char: i for i, char in enumerate(characters.tokens, start=1)}, unknown=0)
        body = cls(config, tokenizer, words)
        body.characters.weight.data[1:] = torch.tensor(characters.values)
        return Started(body, tokenizer, words)

    def attach(self, features: Features) -> None:
        """Take what it reads at each step but does not save."""

    def transformer(self) -> dict[str, Any] | None:
        """The settings of the transformer in it, which `blank` gets back."""
        return None

    @property
    def inputs(self) -> tuple[nn.Module, int]:
        """The module that gives the input embeddings, and how many positions come before the first character."""
        return self.characters, 0


@torch.no_grad()
def inherit_characters(table: Tensor, tokenizer: Tokenizer, pretrained: Pretrained) -> None:
    """Start each character that the encoder knows from the principal components of its embedding there."""
    ours, theirs = tokenizer.vocabulary, pretrained.tokenizer().vocabulary
    shared = [char for char in ours if char in theirs]
    if len(shared) > 1:
        vectors = pretrained.masked_lm(layers=1).get_input_embeddings().weight[[theirs[char] for char in shared]]
        components = torch.from_numpy(principal_components(vectors.numpy(), min(*vectors.shape, table.shape[1])))
        table[[ours[char] for char in shared], : components.shape[1]] = components * table.std() / components.std()
