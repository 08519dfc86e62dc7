"""Training a span model on gold or soft labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nersys.data.batching import Batch, Examples, Shards
from nersys.data.decoding import Decoder
from nersys.data.scoring import micro_f1
from nersys.data.spans import Record, Span, SpanTable
from nersys.ner.model import SpanModel
from nersys.nn.heads import Targets
from nersys.training.adversarial import Adversary
from nersys.training.checkpoints import Checkpoints
from nersys.training.device import to_device
from nersys.training.engine import TorchEngine
from nersys.training.loop import Trainer


def examples_for(model: SpanModel, texts: Sequence[str], spans: SpanTable) -> Examples:
    """Spans wider than the head's band cannot be targets; the data stage reports how many there are."""
    return Examples(model.tokenizer.encode(texts), spans[spans.end - spans.start <= model.schema.max_width].sorted())


def gold_shards(model: SpanModel, records: Sequence[Record]) -> Shards:
    spans = SpanTable.from_records(records, model.schema.labels)
    return Shards.of(examples_for(model, [record.text for record in records], spans))


@dataclass(frozen=True)
class SpanTask:
    model: SpanModel
    shards: Shards
    dev: Sequence[Record]
    decoder: Decoder
    seed: int

    def steps_per_epoch(self) -> int:
        return self.shards.steps_per_epoch(self.model.recipe.batch_size)

    def batches(self, skip: int) -> Iterator[Batch]:
        return self.shards.batches(self.model.recipe.batch_size, self.model.schema.window, self.seed, skip)

    def normaliser(self, batch: Batch) -> float:
        # Batches are grouped by length, so dividing by their characters would favour the entities of short titles.
        return 64.0 * self.model.recipe.batch_size

    def loss(self, forward: Callable[..., Tensor], batch: Batch, progress: float, clean: bool = True) -> Tensor:
        row, start, end, label, prob = batch.targets.columns
        ids, lengths, *targets = to_device(
            self.model, batch.ids, batch.lengths, row, start, end - start - 1, label, prob
        )
        rdrop = self.model.recipe.rdrop  # on the clean pass only, which spares each adversarial pass its second draw
        return forward(ids, lengths, Targets(*targets), rdrop.weight if clean and progress >= rdrop.start else 0.0)

    def predict_dev(self) -> list[list[Span]]:
        candidates = self.model.find([record.text for record in self.dev], self.decoder.threshold)
        return self.decoder(candidates).to_spans(len(self.dev), self.model.schema.labels)

    def evaluate(self) -> dict[str, float]:
        return {"f1": micro_f1([record.spans for record in self.dev], self.predict_dev())}

    def trainer(self, dtype: torch.dtype, checkpoints: Checkpoints | None = None) -> Trainer:
        model, recipe = self.model, self.model.recipe
        adversary = Adversary(model, model.body.characters.weight, recipe.attack, recipe.awp)
        return Trainer(self, TorchEngine(model, recipe, dtype), recipe, self.seed, adversary, checkpoints)
