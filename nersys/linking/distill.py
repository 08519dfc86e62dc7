"""Soft labels from the teachers, and the student's mix of those and gold labels."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from nersys.data.batching import Shards, spread
from nersys.data.corpus import Corpus
from nersys.data.splits import turns
from nersys.inference.linking.documents import (
    Belief,
    Document,
    beliefs_in,
    certain,
    documents_in,
    documents_table,
    mixed,
)
from nersys.linking.config import LinkRecipe
from nersys.linking.examples import LinkExamples
from nersys.linking.model import LinkModel
from nersys.linking.task import LinkData, LinkTask
from nersys.nn.pretrained import Pretrained


def ensemble(votes: Sequence[Sequence[Belief]]) -> list[Belief]:
    """For each mention of a text, the mean of what each voter believes."""
    return [mixed(beliefs, [1] * len(beliefs)) for beliefs in zip(*votes, strict=True)]


def soft_labels(per_text: int | None, teachers: Sequence[LinkModel], shard: pa.Table) -> pa.Table:
    documents = documents_in(shard)
    votes: list[list[list[Belief]]] = [[] for _ in documents]
    for teacher, rows in zip(teachers, turns(len(documents), len(teachers), per_text), strict=True):
        for row, verdicts in zip(rows, teacher.decide([documents[row] for row in rows]), strict=True):
            votes[row].append([verdict.belief for verdict in verdicts])
    return documents_table(documents, [ensemble(text) for text in votes])


def student_task(
    data: LinkData,
    recipe: LinkRecipe,
    pretrained: Pretrained,
    out_of_fold: pa.Table,
    gold_weight: float,
    soft: Corpus,
    dev: Sequence[Document],
    seed: int,
) -> LinkTask:
    train, weights = documents_in(out_of_fold), (gold_weight, 1 - gold_weight)
    model = data.start(recipe, pretrained, train)
    targets = [
        [mixed([certain(span.label), belief], weights) for span, belief in zip(document.spans, beliefs, strict=True)]
        for document, beliefs in zip(train, beliefs_in(out_of_fold), strict=True)
    ]
    gold, names = data.examples(model, train, targets), list(soft.sizes)
    parts = spread(len(gold), 1, len(names))

    def load(shard: int) -> LinkExamples:
        examples = [gold[i] for i in parts[shard]]
        if names:
            table = soft.folder.read_table(names[shard])
            for document, beliefs in zip(documents_in(table), beliefs_in(table), strict=True):
                examples.append(list(zip(model.finder.questions(document), beliefs, strict=True)))
        return LinkExamples(examples, model.featurizer, model.finder.kb)

    sizes = [len(part) + size for part, size in zip(parts, soft.sizes.values() or [0], strict=True)]
    return LinkTask(model, Shards(sizes, load), dev, seed)
