"""Training ELMo's language model on the words of the titles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nersys.data.batching import Batch, Examples, Shards, group_by_length
from nersys.data.tokenizer import fold_text
from nersys.data.traditional import simplify
from nersys.data.words import Vocabulary, segment
from nersys.errors import NersysError
from nersys.ner.bodies.lstm.network import ELMO_WEIGHTS, BiLm
from nersys.pretrain.vectors import Vectors
from nersys.storage import Folder
from nersys.training.device import to_device

_WINDOW = 128  # words


class BiLmTask:
    def __init__(
        self, words: Vectors, texts: Sequence[str], held_out: Sequence[str], batch_size: int, seed: int
    ) -> None:
        self.model, self.batch_size, self.seed = BiLm(len(words.tokens)), batch_size, seed
        self.model.words.weight.data[1:] = torch.tensor(words.values)

        def examples(titles: Sequence[str]) -> Examples:
            if not (cut := [found for title in titles if len(found := segment(simplify(fold_text(title)))) > 1]):
                raise NersysError("ELMo needs titles of two or more words.")
            return Examples(Vocabulary(words.tokens).encode(cut))

        self.shards, held = Shards.of(examples(texts)), examples(held_out)
        groups = group_by_length(held.lengths, 64, np.random.default_rng(0))
        self.held_out = [held.batch(titles, _WINDOW) for titles in groups]

    def steps_per_epoch(self) -> int:
        return self.shards.steps_per_epoch(self.batch_size)

    def batches(self, skip: int) -> Iterator[Batch]:
        return self.shards.batches(self.batch_size, _WINDOW, self.seed, skip)

    def normaliser(self, batch: Batch) -> float:
        return 2.0 * int((batch.lengths - 1).sum())

    def loss(self, forward: Callable[..., Tensor], batch: Batch, progress: float, clean: bool = True) -> Tensor:
        return forward(*to_device(self.model, batch.ids, batch.lengths))

    def evaluate(self) -> dict[str, float]:
        total = sum(self.loss(self.model, batch, 0).item() for batch in self.held_out)
        return {"lm_loss": total / sum(map(self.normaliser, self.held_out))}

    def save(self, folder: Folder) -> None:
        folder.write(ELMO_WEIGHTS, safetensors.torch.save(self.model.state_dict()))
