"""Training a span model on gold or soft labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from torch import Tensor

from nersys.data.batching import Batch, Examples, Shards
from nersys.data.decoding import Decoder
from nersys.data.scoring import title_counts
from nersys.data.spans import Floats, Ints, Record, SpanTable, are_partial, are_whole, judged
from nersys.data.splits import FEWEST_DEV
from nersys.data.tables import to_table
from nersys.ner.augmentation import Augmenter
from nersys.ner.bodies.base import Features
from nersys.ner.config import AugmentConfig, Recipe
from nersys.ner.model import SpanModel
from nersys.ner.schema import Schema
from nersys.nn.losses import Targets
from nersys.nn.pretrained import Pretrained
from nersys.pretrain.vectors import Vectors
from nersys.training.device import to_device
from nersys.training.supervised import Supervised


def examples_for(model: SpanModel, texts: Sequence[str], spans: SpanTable) -> Examples:
    """Spans wider than the head's band cannot be targets; the data stage reports how many there are."""
    return Examples(model.tokenizer.encode(texts), spans[spans.end - spans.start <= model.schema.max_width].sorted())


def trust_in(records: Sequence[Record], labels: Sequence[str], unmatched_weight: float) -> Floats:
    """[records, labels]: how far a title's lack of further entities of a type counts.

    A title that is whole for some types says nothing of the rest, so long as other titles are whole for those.
    """
    whole = are_whole(records, labels)
    silent = whole.any(axis=1, keepdims=True) & whole.any(axis=0).all()
    return np.where(whole, 1, np.where(silent, 0, unmatched_weight)).astype(np.float32)


def gold_shards(model: SpanModel, records: Sequence[Record]) -> Shards[Examples]:
    labels = model.schema.labels
    examples = examples_for(model, [record.text for record in records], SpanTable.from_records(records, labels))
    if are_partial(records).any():
        examples = replace(examples, trust=trust_in(records, labels, model.recipe.unmatched_weight))
    return Shards.of(examples)


@dataclass(frozen=True)
class SpanTask(Supervised[Record, Batch]):
    model: SpanModel
    shards: Shards[Examples]
    dev: Sequence[Record]
    decoder: Decoder
    seed: int
    features: Features = Features()  # noqa: RUF009

    def steps_per_epoch(self) -> int:
        return self.shards.steps_per_epoch(self.model.recipe.batch_size)

    @cached_property
    def _augmenter(self) -> Augmenter:
        config, schema = self.model.recipe.augment, self.model.schema
        synonyms = Vectors.load(self.features.vectors["words"]).synonyms() if config.synonyms else {}
        return Augmenter(config, self.model.tokenizer, synonyms, schema.window, schema.max_width)

    def batches(self, skip: int) -> Iterator[Batch]:
        batches = self.shards.batches(self.model.recipe.batch_size, self.model.schema.window, self.seed, skip)
        if self.model.recipe.augment == AugmentConfig():
            return batches
        return (self._augmenter(b, np.random.default_rng([self.seed, step])) for step, b in enumerate(batches, skip))

    def normaliser(self, batch: Batch) -> float:
        # Batches are grouped by length, so dividing by their characters would favour the entities of short titles.
        return 64.0 * self.model.recipe.batch_size

    def loss(self, forward: Callable[..., Tensor], batch: Batch, progress: float, clean: bool = True) -> Tensor:
        row, start, end, label, prob = batch.targets.columns
        ids, lengths, *targets = to_device(
            self.model, batch.ids, batch.lengths, row, start, end - start - 1, label, prob
        )
        rdrop = self.model.recipe.rdrop  # on the clean pass only, which spares each adversarial pass its second draw
        trust = [] if batch.trust is None else to_device(self.model, batch.trust)
        weight = rdrop.weight if clean and progress >= rdrop.start else 0.0
        return forward(ids, lengths, Targets(*targets), weight, *trust)

    def dev_can_select(self) -> bool:
        # The best agreement with word lists comes from learning them by heart.
        labelled = all(not record.partial or record.whole_for for record in self.dev)
        return labelled and len(self.dev) >= FEWEST_DEV

    def has_second_round(self) -> bool:
        return bool(self.model.recipe.pseudo.titles)

    def pseudo_labelled(self) -> list[Record]:
        config, corpus, labels = self.model.recipe.pseudo, self.features.unlabeled, self.model.schema.labels
        texts = corpus.sample(config.titles)[: config.titles] if corpus else []
        found = self.decoder(self.model.find(texts, self.decoder.threshold))
        sure, doubted = (
            found[keep].to_spans(len(texts), labels)
            for keep in (found.prob >= config.confidence, found.prob < config.confidence)
        )
        titles = zip(texts, sure, doubted, strict=True)
        return [Record(text, tuple(kept), bool(rest)) for text, kept, rest in titles if len(kept) > len(rest)]

    def dev_counts(self) -> Ints:
        candidates = self.model.find([record.text for record in self.dev], self.decoder.threshold)
        predicted = self.decoder(candidates).to_spans(len(self.dev), self.model.schema.labels)
        return title_counts([record.spans for record in self.dev], judged(self.dev, predicted))

    def predictions(self, records: Sequence[Record]) -> pa.Table:
        texts = [record.text for record in records]
        return to_table(texts, self.model.find(texts, floor=0.01), self.model.schema.labels)


def teacher_task(
    schema: Schema,
    decoder: Decoder,
    features: Features,
    recipe: Recipe,
    pretrained: Pretrained,
    train: Sequence[Record],
    dev: Sequence[Record],
    seed: int,
) -> SpanTask:
    model = SpanModel.start(recipe, schema, pretrained, [record.text for record in train], features)
    return SpanTask(model, gold_shards(model, train), dev, decoder, seed, features)
