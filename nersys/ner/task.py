"""Training a span model on gold or soft labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from torch import Tensor

from nersys.config.schema import Recipe
from nersys.data.batching import Batch, Examples, Shards
from nersys.data.decoding import Decoder
from nersys.data.scoring import title_counts
from nersys.data.spans import Ints, Record, SpanTable
from nersys.data.tables import to_table
from nersys.ner.model import Schema, SpanModel
from nersys.nn.heads import Targets
from nersys.nn.pretrained import Pretrained
from nersys.training.device import to_device
from nersys.training.supervised import Supervised


def examples_for(model: SpanModel, texts: Sequence[str], spans: SpanTable) -> Examples:
    """Spans wider than the head's band cannot be targets; the data stage reports how many there are."""
    return Examples(model.tokenizer.encode(texts), spans[spans.end - spans.start <= model.schema.max_width].sorted())


def gold_shards(model: SpanModel, records: Sequence[Record]) -> Shards[Examples]:
    spans = SpanTable.from_records(records, model.schema.labels)
    return Shards.of(examples_for(model, [record.text for record in records], spans))


@dataclass(frozen=True)
class SpanTask(Supervised[Record, Batch]):
    model: SpanModel
    shards: Shards[Examples]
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

    def dev_counts(self) -> Ints:
        candidates = self.model.find([record.text for record in self.dev], self.decoder.threshold)
        predicted = self.decoder(candidates).to_spans(len(self.dev), self.model.schema.labels)
        return title_counts([record.spans for record in self.dev], predicted)

    def predictions(self, records: Sequence[Record]) -> pa.Table:
        texts = [record.text for record in records]
        return to_table(texts, self.model.find(texts, floor=0.01), self.model.schema.labels)


def teacher_task(
    schema: Schema,
    decoder: Decoder,
    recipe: Recipe,
    pretrained: Pretrained,
    train: Sequence[Record],
    dev: Sequence[Record],
    seed: int,
) -> SpanTask:
    model = SpanModel.start(recipe, schema, pretrained, [record.text for record in train])
    return SpanTask(model, gold_shards(model, train), dev, decoder, seed)
