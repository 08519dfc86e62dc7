"""Soft labels from the teachers, and the student's mix of those and gold labels."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from nersys.data.batching import Examples, Shards, spread
from nersys.data.corpus import Corpus
from nersys.data.crops import crop
from nersys.data.decoding import Decoder
from nersys.data.mixing import mix
from nersys.data.spans import Record, SpanTable, are_whole
from nersys.data.splits import turns
from nersys.data.tables import from_table, to_table
from nersys.export.frozen import ready_on
from nersys.ner.bodies.base import Features
from nersys.ner.config import DistillConfig, Recipe
from nersys.ner.model import SpanModel
from nersys.ner.schema import Schema
from nersys.ner.task import SpanTask, examples_for
from nersys.nn.pretrained import Pretrained
from nersys.training.device import device_of

_VOCABULARY_TITLES = 100_000


def soft_labels(config: DistillConfig, teachers: Sequence[SpanModel], shard: pa.Table) -> pa.Table:
    """The mean probabilities of the teachers whose turn each title is."""
    texts, found = shard["text"].to_pylist(), []
    for teacher, rows in zip(teachers, turns(len(texts), len(teachers), config.teachers_per_title), strict=True):
        spans = teacher.find([texts[row] for row in rows.tolist()], config.min_prob)
        found.append(spans.moved(rows[spans.row]))
    mean = SpanTable.mean(found, min(config.teachers_per_title or len(teachers), len(teachers)))
    return to_table(texts, mean[mean.prob >= config.min_prob], teachers[0].schema.labels)


def mixed_labels(weight: float, min_prob: float, teachers: Sequence[SpanModel], shard: pa.Table) -> pa.Table:
    """The soft labels of `shard`, with one more teacher's at that weight."""
    (teacher,) = teachers
    if teacher.recipe.body.trains_encoder:
        ready_on(teacher.get_submodule("body.encoder"), device_of(teacher))
    texts, earlier = from_table(shard, labels := teacher.schema.labels)
    mixed = mix(earlier, teacher.find(texts, min_prob), weight)
    return to_table(texts, mixed[mixed.prob >= min_prob], labels)


def student_shards(
    model: SpanModel,
    gold: Sequence[Record],
    out_of_fold: SpanTable,
    soft: Corpus,
    config: DistillConfig,
) -> Shards[Examples]:
    """Each shard of soft labels with an equal part of the labelled titles."""
    labels = model.schema.labels
    given = SpanTable.from_records(gold, labels)
    # Where partial labels say nothing, the out-of-fold predictions get the full weight.
    unsaid = ~are_whole(gold, labels)[out_of_fold.row, out_of_fold.label] & ~out_of_fold.touching(given)
    weighted = [(given, config.gold_weight), (out_of_fold[~unsaid], 1 - config.gold_weight), (out_of_fold[unsaid], 1)]
    targets = SpanTable.concat([spans.times(weight) for spans, weight in weighted]).sorted()
    names, parts = list(soft.sizes), spread(len(gold), config.gold_repeats, len(soft.sizes))

    def load(shard: int) -> Examples:
        texts, spans = [gold[i].text for i in parts[shard]], targets.of_rows(parts[shard])
        if names:
            more, labelled = from_table(soft.folder.read_table(names[shard]), labels)
            texts, spans = texts + more, SpanTable.concat([spans, labelled.moved(labelled.row + len(texts))])
        more, labelled = crop(texts, spans, round(config.crops * len(texts)), shard)
        return examples_for(model, texts + more, SpanTable.concat([spans, labelled.moved(labelled.row + len(texts))]))

    sizes = [len(part) + size for part, size in zip(parts, soft.sizes.values() or [0], strict=True)]
    return Shards([size + round(config.crops * size) for size in sizes], load)


def student_task(
    recipe: Recipe,
    config: DistillConfig,
    seed: int,
    schema: Schema,
    decoder: Decoder,
    pretrained: Pretrained,
    train: Sequence[Record],
    dev: Sequence[Record],
    out_of_fold: SpanTable,
    soft: Corpus,
    real: Corpus,
    features: Features,
) -> SpanTask:
    """The vocabulary comes from `real` titles, because recombined ones would leave no character rare."""
    texts = [record.text for record in train] + real.first(config.titles).sample(_VOCABULARY_TITLES)
    model = SpanModel.start(recipe, schema, pretrained, texts, features)
    shards = student_shards(model, train, out_of_fold, soft, config)
    return SpanTask(model, shards, dev, decoder, seed, features)
