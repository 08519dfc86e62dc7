"""Masked-language-model training on titles."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from nersys.config.schema import PretrainConfig
from nersys.data.batching import Batch, Examples, Shards, group_by_length
from nersys.data.spans import Ints
from nersys.data.tokenizer import Tokenizer
from nersys.nn.dropout import use_cheap_dropout
from nersys.nn.encoder import transformer_inputs
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.masking import Masker
from nersys.storage import Folder
from nersys.training.device import to_device

_LIKE_BERT = ("bert", "nezha", "roberta", "ernie")  # in whose layers no position reads another after the attention


class MaskedNetwork(nn.Module):
    """It reads the encoder's ids, which a corpus is stored in."""

    tokenizer: Tokenizer
    mask_id: int
    characters: Ints  # the ids that a random replacement is drawn from

    @abstractmethod
    def forward(self, ids: Tensor, lengths: Tensor, row: Tensor, column: Tensor, truth: Tensor) -> Tensor:
        """The summed loss at the masked positions."""

    @abstractmethod
    def save(self, out: Folder) -> None: ...


class MaskedLm(MaskedNetwork):
    """A transformers masked LM whose head runs on the masked positions only, as does most of its last layer."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.pretrained, self.network, self.tokenizer = pretrained, pretrained.masked_lm(), pretrained.tokenizer()
        self.mask_id = self.network.config.mask_token_id
        self.characters = np.array(sorted(self.tokenizer.vocabulary.values()))
        use_cheap_dropout(self.network)

    def save(self, out: Folder) -> None:
        self.pretrained.save_with(self.network, out / "encoder")

    def _keeping(self, row: Tensor, position: Tensor) -> RemovableHandle:
        def after_attention(_: nn.Module, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(state[row, position][None] for state in states)

        def before_head(_: nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[row, position][None]

        base = self.network.base_model
        if base.config.model_type in _LIKE_BERT:
            return base.encoder.layer[-1].attention.output.register_forward_pre_hook(after_attention)
        # Each architecture names its head differently, but all of them read the base model's output.
        return base.register_forward_hook(before_head)

    def forward(self, ids: Tensor, lengths: Tensor, row: Tensor, column: Tensor, truth: Tensor) -> Tensor:
        with self._keeping(row, column + 1):
            logits = self.network(**transformer_inputs(self.network, ids, lengths)).logits[0]
        return F.cross_entropy(logits.float(), truth, reduction="sum")


class MlmTask:
    def __init__(
        self,
        model: MaskedNetwork,
        shards: Shards[Examples],
        held_out: Sequence[str],
        config: PretrainConfig,
        batch_size: int,
        window: int,
        seed: int,
    ) -> None:
        self.model, self.shards, self.batch_size, self.window, self.seed = model, shards, batch_size, window, seed
        self.masker = Masker(model.mask_id, model.characters, config.mask_rate, config.max_ngram)
        # The held-out masks never change, so losses compare across steps and phases.
        rng, examples = np.random.default_rng(0), Examples(model.tokenizer.encode(held_out))
        groups = group_by_length(examples.tokens.lengths, 32, rng)
        self.held_out = [self.masker(examples.batch(titles, window), rng) for titles in groups]

    def steps_per_epoch(self) -> int:
        return self.shards.steps_per_epoch(self.batch_size)

    def batches(self, skip: int) -> Iterator[Batch]:
        for step, batch in enumerate(self.shards.batches(self.batch_size, self.window, self.seed, skip), start=skip):
            yield self.masker(batch, np.random.default_rng([self.seed, step]))

    def normaliser(self, batch: Batch) -> float:
        return len(batch.targets)

    def loss(self, forward: Callable[..., Tensor], batch: Batch, progress: float, clean: bool = True) -> Tensor:
        targets = batch.targets
        return forward(*to_device(self.model, batch.ids, batch.lengths, targets.row, targets.start, targets.label))

    def evaluate(self) -> dict[str, float]:
        total = sum(self.loss(self.model, batch, 0).item() for batch in self.held_out)
        return {"mlm_loss": total / sum(map(self.normaliser, self.held_out))}
