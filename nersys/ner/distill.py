"""Soft labels from the teachers, and the student's mix of those and gold labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nersys.config.schema import DistillConfig
from nersys.data.batching import Examples, Shards
from nersys.data.spans import Record, SpanTable
from nersys.data.tables import from_table
from nersys.ner.model import SpanModel
from nersys.ner.task import examples_for
from nersys.storage import Folder


def soft_labels(teachers: Sequence[SpanModel], texts: Sequence[str], config: DistillConfig) -> SpanTable:
    """The mean of the teachers' probabilities. Title i is labelled by teachers i, i + 1, ... in turn."""
    per_title = min(config.teachers_per_title or len(teachers), len(teachers))
    found = []
    for i, teacher in enumerate(teachers):
        rows = np.flatnonzero((i - np.arange(len(texts))) % len(teachers) < per_title)
        spans = teacher.find([texts[row] for row in rows.tolist()], config.min_prob)
        found.append(spans.moved(rows[spans.row]))
    mean = SpanTable.mean(found, per_title)
    return mean[mean.prob >= config.min_prob]


def student_shards(
    model: SpanModel,
    gold: Sequence[Record],
    out_of_fold: SpanTable,
    soft: Folder,
    sizes: dict[str, int],
    config: DistillConfig,
) -> Shards:
    """Each shard of soft labels with an equal part of the labelled titles, so that both are seen throughout."""
    labels = model.schema.labels
    weighted = [(SpanTable.from_records(gold, labels), config.gold_weight), (out_of_fold, 1 - config.gold_weight)]
    targets = SpanTable.concat([replace(t, prob=t.prob * np.float32(weight)) for t, weight in weighted]).sorted()
    names = list(sizes)
    parts = np.array_split(
        np.tile(np.random.default_rng(0).permutation(len(gold)), config.gold_repeats), len(names) or 1
    )

    def load(shard: int) -> Examples:
        texts, spans = [gold[i].text for i in parts[shard]], targets.of_rows(parts[shard])
        if names:
            more, labelled = from_table(soft.read_table(names[shard]), labels)
            texts, spans = texts + more, SpanTable.concat([spans, labelled.moved(labelled.row + len(texts))])
        return examples_for(model, texts, spans)

    return Shards([len(part) + size for part, size in zip(parts, sizes.values() or [0], strict=True)], load)
